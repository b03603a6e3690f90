"""Instructions for annotators and descriptions of the classes, in a TOML file."""

import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import tomlkit

from alenv.utils.errors import InputError
from alenv.utils.files import write_atomically


@dataclass(frozen=True)
class Guidelines:
    """What annotators and language models are told.

    Attributes:
        text: General instructions.
        descriptions: The description of each class that has one.
    """

    text: str = ""
    descriptions: Mapping[str, str] = field(default_factory=dict)

    def rename_classes(self, get_name: Callable[[str], str]) -> Guidelines:
        """Return a copy with each description under the name that `get_name` gives its class."""
        renamed = {get_name(name): text for name, text in self.descriptions.items()}
        # After a merge, the description of the class that remains takes precedence.
        renamed |= {name: text for name, text in self.descriptions.items() if name in renamed}
        return replace(self, descriptions=renamed)


def find_guidelines_path(label_paths: Sequence[Path]) -> Path | None:
    """Return the first guidelines file beside a label file, or else where the first would be."""
    paths = [path.with_name(f"{path.name}.guide.toml") for path in label_paths]
    return max(paths, key=Path.exists, default=None)


def read_guidelines(path: Path) -> Guidelines:
    """Read a file with the text `guidelines` and the table `classes`, both optional.

    Raises:
        InputError: If the file is not UTF-8 TOML of that structure.
    """
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise InputError(f"{path} is not a TOML file in UTF-8: {error}.") from None
    text, descriptions = content.pop("guidelines", ""), content.pop("classes", {})
    values = [text, *descriptions.values()] if isinstance(descriptions, dict) else [None]
    if content or not all(isinstance(value, str) for value in values):
        raise InputError(
            f'{path} may hold only `guidelines = "..."` and, under `[classes]`, lines such as '
            '`"class name" = "description"`.'
        )
    return Guidelines(text.strip(), descriptions)


def write_guidelines(path: Path, guidelines: Guidelines) -> None:
    """Write guidelines. The comments of an existing file remain."""
    document = tomlkit.parse(path.read_text(encoding="utf-8-sig") if path.exists() else "")
    document["guidelines"] = guidelines.text
    classes = document.setdefault("classes", {})
    for name in classes.keys() - guidelines.descriptions.keys():
        del classes[name]
    classes.update(guidelines.descriptions)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(tomlkit.dumps(document), encoding="utf-8")
