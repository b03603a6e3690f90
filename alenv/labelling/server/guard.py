"""ASGI middleware that checks each request's host, origin, token and size before routing."""

import secrets
from collections.abc import Collection
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_BODY_BYTES = 64_000
"""Enough for a label of hundreds of classes, or the guidelines."""
SECURITY_HEADERS = {
    "cache-control": "no-store",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


class RequestGuard:
    """Reject requests from other hosts or origins, without the token, or with a large body.

    The token is a query parameter and not a cookie, since browsers send cookies to every port of
    a host.

    Args:
        app: The application to protect.
        token: The secret that every request must carry.
        local_hosts: Names of this machine that the Host header may hold.
        public_hosts: Further names, each with an optional port, such as that of a reverse proxy.
    """

    def __init__(
        self, app: ASGIApp, token: str, local_hosts: Collection[str], public_hosts: Collection[str]
    ) -> None:
        self._app, self._token = app, token.encode()
        self._public_names = {parse_host_name(host) for host in public_hosts}
        self._host_names = self._public_names | {host.lower() for host in local_hosts}
        self._public_origins = {
            origin for host in public_hosts for origin in _list_origins(host.lower())
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(SECURITY_HEADERS)
            await send(message)

        app = self._app
        if rejection := self._find_rejection(HTTPConnection(scope)):
            (status_code, text), headers = rejection, {"connection": "close"}
            if scope["path"].startswith("/api/"):
                app = JSONResponse({"error": text}, status_code, headers)
            else:
                app = PlainTextResponse(text, status_code, headers)
        await app(scope, receive, send_with_headers)

    def _find_rejection(self, request: HTTPConnection) -> tuple[int, str] | None:
        """Return the status code and message for a request that fails a check."""
        headers = request.headers
        # DNS rebinding gives another site a name for this machine, but never its IP address.
        allowed_names = {*self._host_names, request.scope["server"][0]} - {None}
        if parse_host_name(headers.get("host", "")) not in allowed_names:
            return 403, "This host name is not served. Use the address that the server printed."
        if not self._is_allowed_origin(headers):
            return 403, "Requests from this origin are refused. Use the server's address."
        token = request.query_params.get("token", "").encode(errors="replace")
        if not secrets.compare_digest(token, self._token):
            return 403, "The address lacks a valid token. Open the whole address of this job."
        if "transfer-encoding" in headers:
            return 411, "A request must have a Content-Length header."
        if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return 413, f"A request body may have at most {MAX_BODY_BYTES:,} bytes."
        return None

    def _is_allowed_origin(self, headers: Headers) -> bool:
        origin = headers.get("origin")
        if origin is None or origin in {*_list_origins(headers["host"]), *self._public_origins}:
            return True
        # A proxy hides its port from the Host header. Another port of a public name could be
        # another site, so the browser must attest that the page has the origin of the request.
        is_public = parse_host_name(origin.partition("://")[2]) in self._public_names - {None}
        return is_public and headers.get("sec-fetch-site") == "same-origin"


def parse_host_name(host: str) -> str | None:
    """Return the lower-case name in `name[:port]`, or None if `host` has another form."""
    with suppress(ValueError):
        parts = urlsplit(f"//{host}")
        return parts.hostname if parts.netloc == host and "@" not in host else None
    return None


def _list_origins(host: str) -> list[str]:
    return [f"http://{host}", f"https://{host}"]
