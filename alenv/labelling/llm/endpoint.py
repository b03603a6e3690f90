"""A client for an OpenAI-compatible chat completions endpoint."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any
from urllib.parse import urlsplit

import openai

from alenv.io.options import format_option
from alenv.utils.errors import InputError
from alenv.utils.text import truncate_text

OPENAI_HOST, OPENAI_KEY_VARIABLE = "api.openai.com", "OPENAI_API_KEY"
MIN_KEY_LENGTH = 6
"""A shorter key is a placeholder, and redacting it would corrupt replies."""
_KEY_ADVICE = (
    "Check the key, and name its environment variable with {key_option}; by default "
    f"{OPENAI_KEY_VARIABLE} goes only to {OPENAI_HOST}"
)
_ADVICE_BY_STATUS = {
    401: _KEY_ADVICE,
    403: _KEY_ADVICE,
    404: "Check the model's name and the endpoint, which often ends in /v1",
    429: "Wait, then run the same command to resume",
}
_PROMPT_ERROR_STATUSES = (400, 408, 413, 422)
_UNSUPPORTED_FIELD_STATUSES = (400, 422, 500, 501)
_INCOMPLETE_FINISH_REASONS = ("length", "error", "abort")


class RequestError(InputError):
    """A failure of one request, which the next prompt may not meet."""

    status: int | None = None


class Endpoint:
    """Send prompts to one model at one URL. Redirects are not followed.

    OpenAI's key, organization, project and custom headers in the environment go only to OpenAI.

    Args:
        url: The base URL, such as `http://localhost:8080/v1`.
        model: The model's name at that endpoint.
        key_variable: The environment variable with the key to send, whatever the endpoint.
        request_fields: Further fields of each request. A field set to None is left out.
        timeout: Seconds to wait for one reply.
        retries: Retries after a rate limit, a timeout or a server error.

    Raises:
        InputError: If the URL or the key is invalid.
    """

    def __init__(
        self,
        url: str,
        model: str,
        key_variable: str | None,
        request_fields: Mapping[str, object],
        timeout: float,
        retries: int,
    ) -> None:
        base_url = _normalize_url(url)
        is_openai = is_openai_url(base_url)
        if key_variable is not None and key_variable not in os.environ:
            raise InputError(
                f"{format_option('key_variable')} must name an environment variable that is set."
            )
        key_variable = key_variable or (OPENAI_KEY_VARIABLE if is_openai else None)
        self._key = os.environ.get(key_variable, "").strip() if key_variable else ""
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError("The key in the environment must be printable ASCII.")
        self._model, self._request_fields, self._retries = model, dict(request_fields), retries
        # None until the endpoint has accepted or refused a JSON schema.
        self._supports_schema: bool | None = False if "response_format" in request_fields else None
        with nullcontext() if is_openai else _hide_openai_variables():
            self._client = openai.OpenAI(
                base_url=base_url,
                api_key=self._key or "none",  # The client needs one, and local servers take any.
                timeout=timeout,
                max_retries=retries,
                http_client=openai.DefaultHttpxClient(follow_redirects=False),
            )

    def request_reply(self, prompt: str, schema: Mapping[str, object]) -> str:
        """Return the model's complete reply. An incomplete one is requested once more.

        Args:
            prompt: The user message.
            schema: The JSON schema of the reply, for endpoints that support structured output.

        Raises:
            RequestError: If this request failed, or its reply was cut off.
            InputError: If the failure would affect every request.
        """
        for _ in range(2 if self._retries else 1):
            choice = self._request_choice(prompt, schema)
            finish_reason = getattr(choice, "finish_reason", None)
            if finish_reason not in _INCOMPLETE_FINISH_REASONS:
                # What a content filter leaves is not an answer, and asking again would not help.
                return (
                    "" if finish_reason == "content_filter" else self._redact(_get_content(choice))
                )
        raise RequestError(
            f"The reply was cut off (finish_reason={finish_reason!r}). Raise max_tokens, or the "
            "server's limit."
        )

    def _request_choice(self, prompt: str, schema: Mapping[str, object]) -> object:
        if self._supports_schema is not False:
            json_schema = {"name": "label", "strict": True, "schema": schema}
            response_format = {"type": "json_schema", "json_schema": json_schema}
            try:
                choice = self._send_request(prompt, {"response_format": response_format})
            except RequestError as error:
                if self._supports_schema or error.status not in _UNSUPPORTED_FIELD_STATUSES:
                    raise
            else:
                self._supports_schema = True
                return choice
        choice = self._send_request(prompt, {})
        self._supports_schema = False
        return choice

    def _send_request(self, prompt: str, fields: Mapping[str, object]) -> object:
        fields = {**fields, **self._request_fields}
        try:
            completion = self._client.chat.completions.create(
                model=self._model,
                messages=[{"role": "user", "content": prompt}],
                extra_body={name: value for name, value in fields.items() if value is not None},
            )
        except openai.APITimeoutError:
            raise RequestError(
                "The endpoint timed out. For a slow model, raise the timeout."
            ) from None
        except openai.APIConnectionError as error:
            cause = self._format_cause(error.__cause__)
            raise InputError(f"Cannot reach the endpoint: {cause}. Check its URL.") from None
        except openai.APIStatusError as error:
            raise self._convert_status_error(error) from None
        except openai.APIError, ValueError:
            completion = None
        # The client does not validate the structure of a response.
        if not isinstance(choices := getattr(completion, "choices", None), list):
            raise RequestError(
                "The reply is not a chat completion. Check the endpoint, which often ends in /v1."
            )
        return next(iter(choices), None)

    def _convert_status_error(self, error: openai.APIStatusError) -> InputError:
        status = error.status_code
        advice = _ADVICE_BY_STATUS.get(status, "Check the endpoint, the model and the settings")
        advice = advice.format(key_option=format_option("key_variable"))
        cause = self._format_cause(error.body or error.response.reason_phrase)
        message = f"The endpoint answered {status}: {cause}. {advice}."
        if status < 500 and status not in _PROMPT_ERROR_STATUSES:
            return InputError(message)
        request_error = RequestError(message)
        request_error.status = status
        return request_error

    def _redact(self, text: str) -> str:
        """Remove the key, which servers quote when they refuse it."""
        return text.replace(self._key, "[key]") if len(self._key) >= MIN_KEY_LENGTH else text

    def _format_cause(self, cause: object) -> str:
        message = cause.get("message", cause) if isinstance(cause, dict) else cause
        return truncate_text(self._redact(str(message)), 200).rstrip(".")


def is_openai_url(url: str) -> bool:
    """Return whether the URL is OpenAI's API, or one of its regional hosts, over HTTPS."""
    parts = urlsplit(url)
    return parts.scheme == "https" and f".{parts.hostname}".endswith(f".{OPENAI_HOST}")


@contextmanager
def _hide_openai_variables() -> Iterator[None]:
    """The client reads its defaults from the environment when it is constructed."""
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("OPENAI_")}
    try:
        yield
    finally:
        os.environ.update(hidden)


def _normalize_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not url.isprintable() or "@" in parts.netloc:
        raise InputError("The endpoint must be like http://localhost:8080/v1, with no password.")
    return url.rstrip("/").removesuffix("/chat/completions")


def _get_content(choice: Any) -> str:
    content = getattr(getattr(choice, "message", None), "content", "")
    if isinstance(content, list):
        return "".join(str(part.get("text", "")) for part in content if isinstance(part, dict))
    return content if isinstance(content, str) else ""
