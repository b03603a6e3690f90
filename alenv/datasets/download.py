"""Locate a named graph's files: under `ALENV_DATA`, else in the cache, else by download."""

import os
import shutil
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path

from filelock import FileLock

from alenv.utils.errors import InputError
from alenv.utils.files import get_cache_directory, write_atomically

CHECKSUMS = {
    name: checksum
    for checksum, name in map(
        str.split, (files(__package__) / "sha256.txt").read_text().splitlines()
    )
}
_ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError)


def find_local_directory(name: str, file_names: Iterable[str]) -> Path | None:
    """Return `$ALENV_DATA/<name>` if it holds all of `file_names`, or None."""
    if root := os.environ.get("ALENV_DATA"):
        directory = Path(root, name).expanduser()
        if all((directory / file).is_file() for file in file_names):
            return directory
    return None


def fetch_files(name: str, url: str, file_names: list[str]) -> Path:
    """Return a directory with `file_names`, downloading them from under `url` if necessary."""
    if directory := find_local_directory(name, file_names):
        return directory
    for file in file_names:
        _download_file(name, f"{url}/{file}")
    return get_cache_directory() / name


def fetch_archive(name: str, url: str, file_names: list[str]) -> Path:
    """Return a directory with `file_names`, from the zip archive at `url` if necessary."""
    if directory := find_local_directory(name, file_names):
        return directory
    directory = get_cache_directory() / name

    def find_missing_files() -> list[str]:
        return [file for file in file_names if not (directory / file).is_file()]

    if find_missing_files():
        # One process downloads; the others wait and find nothing missing.
        with FileLock(get_cache_directory() / f"{name}.lock"):
            if members := find_missing_files():
                _extract_archive(_download_file(name, url), members)
    return directory


@contextmanager
def report_damaged_files(directory: Path) -> Iterator[None]:
    """Convert parsing errors inside the block to an `InputError` that names `directory`."""
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, LookupError, *_ARCHIVE_ERRORS) as error:
        raise InputError(
            f"A file in {directory} is damaged ({error}). Replace it, or delete the directory "
            "to have the graph downloaded."
        ) from None


def _extract_archive(path: Path, members: list[str]) -> None:
    """The archive stays if the disk fills up, so that it need not be downloaded again."""
    try:
        with zipfile.ZipFile(path) as archive:
            for member in members:
                with (
                    write_atomically(path.parent / member) as temporary_path,
                    temporary_path.open("wb") as copy,
                ):
                    shutil.copyfileobj(archive.open(member), copy)
    except (KeyError, *_ARCHIVE_ERRORS) as error:
        path.unlink()
        raise InputError(f"The download {path.name} is damaged ({error}). Try again.") from None
    path.unlink()


def _download_file(name: str, url: str) -> Path:
    import pooch

    file = url.rpartition("/")[2]
    checksum = CHECKSUMS.get(f"{name}/{file}")
    try:
        return Path(
            pooch.retrieve(url, checksum, file, get_cache_directory() / name, progressbar=True)
        )
    except (OSError, ValueError) as error:
        reason = "its checksum is wrong" if isinstance(error, ValueError) else type(error).__name__
        raise InputError(
            f"Cannot download {url} ({reason}). "
            f"Put the graph's files in a directory {name}/ and set ALENV_DATA to its parent."
        ) from None
