"""The guard against overwriting: alenv replaces a file only if it wrote that exact content."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from alenv.utils.errors import InputError
from alenv.utils.files import get_cache_directory, write_atomically

MAX_NAME_PART_BYTES = 60
"""Two parts and a directory stay within the 260 characters of a path on Windows."""


class OverwriteError(InputError):
    """An output would replace a file that alenv did not write, or that was edited since."""


def is_same_file(first: Path, second: Path) -> bool:
    """Return whether two paths name one file, through links too. Neither needs to exist."""
    both_exist = first.exists() and second.exists()
    return first.resolve() == second.resolve() or (both_exist and first.samefile(second))


def validate_replaceable(
    path: Path, inputs: Iterable[Path] = (), checksum_file: Path | None = None
) -> None:
    """Check that `path` is absent, empty, or exactly as `write_outputs` left it.

    Args:
        path: The output file.
        inputs: Files that the command reads, which are never replaced.
        checksum_file: As given to `write_outputs`.

    Raises:
        InputError: If `path` is an input or not a regular file.
        OverwriteError: If it holds any other content.
    """
    if any(is_same_file(path, other) for other in inputs):
        raise InputError(f"{path} is an input of this command. Choose another output path.")
    if not path.exists():
        return
    if not path.is_file():
        raise InputError(f"{path} is not a regular file. Choose another output path.")
    if path.stat().st_size and not _is_recorded(_hash_file(path), checksum_file):
        raise OverwriteError(
            f"{path} was edited, or alenv did not create it. Move or delete it, or choose "
            "another output path."
        )


def write_outputs(
    files: Mapping[Path, bytes], checksum_file: Path | None = None, *, overwrite: bool = False
) -> None:
    """Write files atomically and record their checksums. If one is refused, none is written.

    Args:
        files: The content of each path.
        checksum_file: Where to record the checksums, so that they travel with a directory of
            outputs. By default they are recorded in the user's cache directory.
        overwrite: Whether to replace edited and foreign files too.

    Raises:
        InputError: As `validate_replaceable`.
    """
    checksums = {path: hashlib.sha256(content).hexdigest() for path, content in files.items()}
    existing = {path: _hash_file(path) for path in files if path.is_file()}
    for path in files:
        if path not in existing or not (overwrite or existing[path] == checksums[path]):
            validate_replaceable(path, (), checksum_file)
    # Old and new checksums are recorded first, so that a crash leaves no file unaccounted for.
    if checksum_file is None:
        for receipt in map(_get_receipt_path, checksums.values()):
            with suppress(OSError):
                receipt.parent.mkdir(parents=True, exist_ok=True)
                receipt.touch()
    else:
        previous = (old for old in existing.values() if _is_recorded(old, checksum_file))
        recorded = "\n".join(sorted({*checksums.values(), *previous}))
        files = {checksum_file: recorded.encode(), **files}
    for path, content in files.items():
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(content)


def _is_recorded(checksum: str, checksum_file: Path | None) -> bool:
    if checksum_file is None:
        return _get_receipt_path(checksum).exists()
    return checksum_file.exists() and checksum.encode() in checksum_file.read_bytes().split()


def _get_receipt_path(checksum: str) -> Path:
    return get_cache_directory() / "outputs" / checksum


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def make_file_names(keys: Iterable[Iterable[str]]) -> list[str]:
    """Join the parts of each key into a distinct name that is valid on any file system."""
    names: list[str] = []
    for key in keys:
        name = "-".join(map(_slugify, key))
        while name in names:
            name += f"-{len(names) + 1}"
        names.append(name)
    return names


def _slugify(text: str) -> str:
    slug = re.sub(r"[\W_]+", "-", text.lower()).strip("-")
    return slug.encode()[:MAX_NAME_PART_BYTES].decode(errors="ignore")
