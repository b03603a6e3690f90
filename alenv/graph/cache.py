"""Derived arrays on disk, addressed by content and shared between processes by memory mapping."""

import hashlib
import os
import time
import zlib
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from scipy import sparse

from alenv.utils.arrays import make_read_only
from alenv.utils.errors import InputError
from alenv.utils.files import get_cache_directory, write_atomically
from alenv.utils.fingerprint import fingerprint_function
from alenv.utils.threads import limit_threads

MIN_STORED_COMPUTE_SECONDS = 0.02
"""A faster computation costs less than reading its file."""
DEFAULT_LIMIT_GB = 20
"""Enough for a few graphs of a million nodes."""
STALE_FILE_SECONDS = 24 * 3600
"""No living process still needs a lock or temporary file of this age."""


def compute_digest(parts: Iterable[Any]) -> str:
    """Hash arrays, sparse matrices and plain values to 32 hexadecimal digits."""
    hasher = hashlib.sha256()
    for part in parts:
        if sparse.issparse(part):
            structure = (part.indptr.astype(np.int64), part.indices.astype(np.int64))
            hasher.update(compute_digest([part.shape, *structure, part.data]).encode())
        elif isinstance(part, np.ndarray):
            hasher.update(repr((part.shape, part.dtype.str)).encode())
            hasher.update(np.ascontiguousarray(part).data)
        else:
            hasher.update(repr(part).encode())
    return hasher.hexdigest()[:32]


def get_or_compute(key: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """Return `compute()`, from the disk if the same code has stored it under `key` before."""
    return load_or_store(compute_digest([key, fingerprint_function(compute)]), compute)


def load_or_store(name: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """Return the read-only entry `name`, computed by one process while the others wait.

    A cache that is damaged, full or read-only costs time and nothing else.
    """
    path, limit = get_cache_directory() / "derived" / f"{name}.npy", _get_size_limit()
    if (array := _read_entry(path)) is not None:
        return array
    with ExitStack() as stack:
        with suppress(OSError):
            stack.enter_context(FileLock(path.with_suffix(".lock")))
        if (array := _read_entry(path)) is not None:
            return array
        # The bits must not depend on which process happened to compute them.
        with limit_threads():
            start_time = time.perf_counter()
            array = np.ascontiguousarray(compute())
            elapsed = time.perf_counter() - start_time
        if elapsed > MIN_STORED_COMPUTE_SECONDS and array.nbytes < limit:
            with suppress(OSError):
                _write_entry(path, array, limit)
                return _map_array(path)
        return make_read_only(array)


def _get_size_limit() -> float:
    text = os.environ.get("ALENV_CACHE_GB") or DEFAULT_LIMIT_GB
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 1e9
    raise InputError(f"ALENV_CACHE_GB must be a number of gigabytes, such as 5, not {text!r}.")


def _write_entry(path: Path, array: np.ndarray, limit: float) -> None:
    for abandoned in path.parent.glob(f".*.{path.name}"):  # by a killed writer
        abandoned.unlink()
    _evict_entries(path.parent, limit - array.nbytes)
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.save(file, array, allow_pickle=False)
        file.write(_compute_crc(array))
    _mark_used(path)
    _evict_entries(path.parent, limit)  # Others may have written meanwhile.


def _evict_entries(directory: Path, max_bytes: float) -> None:
    """Remove the least recently used entries until the rest fit into `max_bytes`.

    A process that has mapped a file keeps its content after the removal. Windows refuses to remove
    such a file, and the next entry is removed instead.
    """
    entries = []
    for entry in os.scandir(directory):
        with suppress(OSError):  # Another process has just removed it.
            status = entry.stat()
            if entry.name.endswith(".npy") and not entry.name.startswith("."):
                entries.append((status.st_mtime_ns, status.st_size, entry.path))
            elif entry.name.endswith((".npy", ".lock")) and _is_stale(status):
                Path(entry).unlink()
    total = sum(size for _, size, _ in entries)
    for _, size, path in sorted(entries):
        if total <= max_bytes:
            break
        with suppress(OSError):
            Path(path).unlink(missing_ok=True)
            total -= size


def _is_stale(status: os.stat_result) -> bool:
    return time.time() - status.st_mtime > STALE_FILE_SECONDS


def _mark_used(path: Path) -> None:
    """Update the modification time, since many file systems keep no access time."""
    with suppress(OSError):
        os.utime(path, ns=(time.time_ns(),) * 2)


def _map_array(path: Path) -> np.ndarray:
    # joblib would send a `np.memmap` to a worker as a file name, which eviction can leave dangling.
    return np.asarray(np.load(path, mmap_mode="r").data)


def _compute_crc(array: np.ndarray) -> bytes:
    layout = zlib.crc32(repr((array.shape, array.dtype.str)).encode())
    return zlib.crc32(array.data, layout).to_bytes(4)


def _read_entry(path: Path) -> np.ndarray | None:
    # A damaged header makes NumPy's parser raise nearly anything.
    with suppress(Exception), path.open("rb") as file:
        array = _map_array(path)
        file.seek(-4, 2)
        if file.read() == _compute_crc(array):
            _mark_used(path)
            return array
    return None
