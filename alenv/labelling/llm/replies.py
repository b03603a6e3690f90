"""Find the label in a language model's reply."""

import json
import re
from collections.abc import Sequence

from alenv.io.values import to_text
from alenv.labelling.class_registry import ClassRegistry
from alenv.labelling.formats import ClassFormat
from alenv.labelling.formats.classes import REPLY_DECORATION
from alenv.utils.errors import InputError

_REASONING = re.compile(r"\A.*(</think(ing)?>|\[/THINK\])", re.DOTALL | re.IGNORECASE)
_NOUN = r"(final answer|answer|class(es)?|labels?|categor(y|ies))"
_ANSWER_PREFIX = re.compile(
    rf"\A\W*({_NOUN}\W*:|the {_NOUN} (is|are)\b:?"
    rf"|(it|(this|the) \w+) (is in|belongs (in|to))( the {_NOUN}( of)?)?\b:?)",
    re.IGNORECASE,
)
"""Small models answer in a sentence, whatever the prompt says."""
_CODE_BLOCK = re.compile(r"```(?:json)?(.*?)```", re.DOTALL)
_MARKED_ANSWER = re.compile(r"\\boxed\{(?:\\text\{)?([^{}]*)\}|<answer>(.*?)</answer>", re.DOTALL)


class ReplyParser:
    """Accept a reply only if it states exactly one label: `not fraud` mentions a class too.

    Args:
        label_format: The type of label.
        classes: The classes that were offered.
    """

    def __init__(self, label_format: ClassFormat, classes: Sequence[str]) -> None:
        self._format, self._registry = label_format, ClassRegistry(classes, {})

    def parse_reply(self, reply: str) -> str:
        """Return the label, or an empty string for an abstention."""
        text = _REASONING.sub("", reply).strip()
        if label := self._parse_text(text):
            return label
        # Every explicit answer must be valid, and all must agree.
        labels = self._parse_explicit_answers(text)
        if not labels:
            *paragraphs, last_paragraph = re.split(r"\n\s*\n", text)
            # After a colon or another label, the last paragraph may be an item of a list.
            if not any(p.endswith(":") or self._parse_text(p) for p in paragraphs):
                labels = {self._parse_text(last_paragraph)}
        return labels.pop() if len(labels) == 1 else ""

    def _parse_explicit_answers(self, text: str) -> set[str]:
        lines = text.splitlines()
        documents = (text, *_CODE_BLOCK.findall(text), *lines[-1:])
        values = (value for document in documents for value in _find_json_answers(document))
        labels = set(map(self._parse_json_value, values))
        labels.update(self._parse_text("".join(match)) for match in _MARKED_ANSWER.findall(text))
        return labels or {self._parse_text(line) for line in lines if _ANSWER_PREFIX.match(line)}

    def _parse_json_value(self, value: object) -> str:
        if isinstance(value, list):
            return self._parse_parts(list(map(to_text, value)))
        return "" if isinstance(value, dict) else self._parse_text(to_text(value))

    def _parse_text(self, text: str) -> str:
        for candidate in (text, _ANSWER_PREFIX.sub("", text).strip()):
            for parts in self._format.list_reply_splits(candidate):
                if label := self._parse_parts(parts):
                    return label
        return ""

    def _parse_parts(self, parts: Sequence[str]) -> str:
        try:
            return self._format.parse_reply(parts, self._resolve_class)
        except InputError:
            return ""

    def _resolve_class(self, text: str) -> str:
        bare_text = text.strip(REPLY_DECORATION).removeprefix("- ")
        for spelling in (text, bare_text, bare_text.rstrip(".!" + REPLY_DECORATION)):
            if name := self._registry.find(spelling):
                return name
        raise InputError(f"{text!r} is not among the classes.")


def _find_json_answers(text: str) -> list[object]:
    """Return the values of a JSON object whose keys name an answer."""
    try:
        content = json.loads(text)
    except ValueError, RecursionError:
        return []
    if not isinstance(content, dict):
        return []
    keys = [
        key
        for key in content
        if re.fullmatch(rf"{_NOUN}|value|number", key.replace("_", " "), re.I)
    ]
    return [content[key] for key in keys]
