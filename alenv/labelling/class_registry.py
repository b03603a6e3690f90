"""The classes of a session, each with one spelling."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence

from alenv.io.label_values import canonicalize_label, normalize_class
from alenv.utils.errors import InputError

MAX_CLASS_LENGTH = 200
BINARY_ALIASES = dict.fromkeys(("yes", "y", "1", "match"), "True")
BINARY_ALIASES |= dict.fromkeys(("no", "n", "0", "no match", "non-match"), "False")
"""Other words for the two classes of a match or link graph."""

type Renames = Sequence[tuple[str, str]]


class ClassRegistry:
    """Map every spelling of a class to the first one seen: `RED` to `red`, `1.0` to `1`.

    Args:
        declared: Classes that exist before any label has them. They stay distinct even if they
            differ only in case.
        names_by_key: If labels are foreign keys, the class name for each key.
        renames: The old and new name of each renamed class, oldest first. They apply to `declared`.
        is_binary: Whether the only classes are `False` and `True`, which have `BINARY_ALIASES`.

    Attributes:
        classes: The classes as an ordered set.
        merged_spellings: The class for each other spelling that was registered.
    """

    def __init__(
        self,
        declared: Iterable[str],
        names_by_key: Mapping[str, str],
        renames: Renames = (),
        is_binary: bool = False,
    ) -> None:
        self._is_binary, names_by_key = is_binary, BINARY_ALIASES if is_binary else names_by_key
        self._exact_names = {*(declared := list(declared))}
        self._renames = renames
        self._names_by_key = {canonicalize_label(k): name for k, name in names_by_key.items()}
        self.classes: dict[str, None] = {}
        self.merged_spellings: dict[str, str] = {}
        self._by_canonical_name: dict[str, str] = {}
        for name in declared:
            self._add(self._apply_renames(name, renames))

    def find(self, text: str) -> str | None:
        """Return the existing class that the text names, if any."""
        name = self._resolve_key(normalize_class(text.strip()))
        return (
            name if name in self.classes else self._by_canonical_name.get(canonicalize_label(name))
        )

    def resolve_input(self, text: str) -> str:
        """Return the existing class that the text names, or else the text as a new class.

        Raises:
            InputError: If it is not a valid class name.
        """
        return self.find(text) or validate_class_name(self._validate_new_class(text))

    def register(self, text: str, renames: Renames = ()) -> str:
        """Return the class for a label source's text, and add it if it is new.

        Args:
            text: A class as the source spells it.
            renames: The renames that the source does not reflect.

        Raises:
            InputError: If the registry is binary and the text is neither class.
        """
        name = self._resolve_key(text)
        name = self._apply_renames(name, renames) if name == text else name
        if (existing := self.find(name)) is None:
            self._add(self._validate_new_class(name))
            return name
        if existing.casefold() == name.casefold() and existing != name:
            self.merged_spellings[name] = existing
        return existing

    def get_current_name(self, text: str) -> str:
        """Return the class that the text names now, or named before a rename."""
        return self.find(text) or self._apply_renames(text, self._renames)

    def _apply_renames(self, name: str, renames: Renames) -> str:
        for old_name, new_name in renames:
            is_variant = canonicalize_label(name) == canonicalize_label(old_name)
            if name == old_name or (is_variant and not {name, old_name} <= self._exact_names):
                name = new_name
        return name

    def find_similar_pairs(self) -> Iterator[tuple[str, str]]:
        """Yield undeclared classes that differ only in spaces, hyphens, underscores or width."""
        first_names: dict[str, str] = {}
        for name in self.classes:
            key = re.sub(
                r"(?<=\w)[\s_-]+(?=\D)", "", unicodedata.normalize("NFKC", name).casefold()
            )
            first_name = first_names.setdefault(key, name)
            if first_name != name and not {first_name, name} <= self._exact_names:
                yield first_name, name

    def _validate_new_class(self, text: str) -> str:
        if self._is_binary:
            raise InputError(
                f"A pair's label must be yes or no (True or False); got {text[:60]!r}."
            )
        return text

    def _resolve_key(self, text: str) -> str:
        name = None if text in self.classes else self._names_by_key.get(canonicalize_label(text))
        return text if name is None else self._apply_renames(name, self._renames)

    def _add(self, name: str) -> None:
        self.classes[name] = None
        self._by_canonical_name.setdefault(canonicalize_label(name), name)


def has_control_characters(text: str) -> bool:
    """Return whether the text has control characters or lone surrogates, which no file can hold."""
    return any(unicodedata.category(character) in ("Cc", "Cs") for character in text)


def validate_class_name(text: str) -> str:
    """Return the text as a class name.

    Raises:
        InputError: If it is empty, too long or not printable.
    """
    name = normalize_class(text.strip())
    if not 0 < len(name) <= MAX_CLASS_LENGTH or has_control_characters(name):
        raise InputError(f"A class name must have 1 to {MAX_CLASS_LENGTH} printable characters.")
    return name
