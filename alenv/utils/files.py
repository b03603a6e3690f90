"""Atomic file writes, and the location of the cache."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import uuid4


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that durably replaces `path` once the block has succeeded.

    The file keeps its mode and group, and a symbolic link keeps pointing to it.

    Raises:
        FileExistsError: If `path` exists and is not a regular file.
    """
    path = path.resolve()
    if path.exists() and not path.is_file():
        raise FileExistsError(f"{path} is not a regular file. Give the name of one.")
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid4().hex[:12]}.{path.name}")
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        copy_permissions(path, temporary_path)
        temporary_path.replace(path)
        _sync_directory(path.parent)
    finally:
        temporary_path.unlink(missing_ok=True)


def copy_permissions(source: Path, destination: Path) -> None:
    """Give `destination` the mode and group of `source`, as far as that exists and is allowed."""
    with suppress(OSError, AttributeError):  # Windows has no chown.
        shutil.copymode(source, destination)
        os.chown(destination, -1, source.stat().st_gid)


def _sync_directory(directory: Path) -> None:
    """Make a rename survive a power failure. Windows and some file systems do not support this."""
    with suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_json(path: Path, content: Any, indent: int | None = 2) -> None:
    """Write `content` to `path` as JSON, atomically."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(content, indent=indent) + "\n", encoding="utf-8")


def get_cache_directory() -> Path:
    """Return the directory of downloads and derived arrays: `$ALENV_CACHE`, or the user cache."""
    if directory := os.environ.get("ALENV_CACHE"):
        return Path(directory).expanduser()
    from platformdirs import user_cache_path

    return user_cache_path("alenv")
