"""Available memory, and checks that reject an operation before it exhausts memory."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from alenv.utils.errors import InputError

CGROUP_MEMBERSHIP_PATH, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
POLL_INTERVAL_SECONDS = 0.02
"""No process fills more than about 100 MB of new memory in this time."""


class _CgroupFiles(NamedTuple):
    """File names of one version of Linux's control groups."""

    mount: str
    limit: str
    usage: str
    prefix: str
    """Prefix of the keys in `memory.stat` that include descendant groups."""


_VERSION_1 = _CgroupFiles("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_")
_VERSION_2 = _CgroupFiles("", "memory.max", "memory.current", "")


def get_available_memory() -> int:
    """Return the bytes that can be allocated without swapping, within any container limit."""
    import psutil

    return min([psutil.virtual_memory().available, *_iterate_cgroup_free_bytes()])


def validate_memory(bytes_needed: float, operation: str, remedy: str) -> None:
    """Check that an operation fits in the available memory.

    Args:
        bytes_needed: Estimated peak allocation.
        operation: Subject of the error message, such as "Finding 50 eigenvectors".
        remedy: Sentence that tells the user what would fit.

    Raises:
        InputError: If `bytes_needed` exceeds `get_available_memory()`.
    """
    if bytes_needed > (free := get_available_memory()):
        raise InputError(
            f"{operation} needs about {bytes_needed / 1e9:,.1f} GB of memory, "
            f"and {free / 1e9:,.1f} GB are free. {remedy}"
        )


def _iterate_cgroup_free_bytes() -> Iterator[int]:
    """Yield the free bytes of this process's control group and of each ancestor."""
    try:
        lines = CGROUP_MEMBERSHIP_PATH.read_text(
            encoding="utf-8", errors="surrogateescape"
        ).splitlines()
    except OSError:  # Not Linux.
        return
    for _, controllers, name in (line.split(":", 2) for line in lines):
        if controllers and "memory" not in controllers.split(","):
            continue
        files, group = _VERSION_1 if controllers else _VERSION_2, PurePosixPath(name.lstrip("/"))
        # A container sees its own group at the top, whatever the host calls it.
        for level in (group, *group.parents):
            with suppress(OSError, ValueError):  # No such group here, or its limit is `max`.
                yield _read_free_bytes(CGROUP_ROOT / files.mount / level, files)


def _read_free_bytes(group: Path, files: _CgroupFiles) -> int:
    limit, usage = (int((group / name).read_bytes()) for name in (files.limit, files.usage))
    statistics = {}
    with suppress(OSError):
        lines = (group / "memory.stat").read_text(encoding="ascii").splitlines()
        statistics = {name: int(value) for name, value in map(str.split, lines)}
    limit = min(limit, statistics.get("hierarchical_memory_limit", limit))
    # The usage counts cached files, which the kernel drops before it runs out.
    cached = sum(statistics.get(f"{files.prefix}{age}_file", 0) for age in ("active", "inactive"))
    return max(limit - max(usage - cached, 0), 0)


@contextmanager
def track_peak_memory() -> Iterator[Callable[[], int]]:
    """Yield a function that returns the peak growth of private memory since entry, in bytes."""
    import psutil

    process, stop_event = psutil.Process(), threading.Event()

    def get_private_bytes() -> int:
        memory = process.memory_info()
        return memory.rss - getattr(memory, "shared", 0)  # Processes share mapped files.

    start = peak = get_private_bytes()

    def get_peak_growth() -> int:
        nonlocal peak
        peak = max(get_private_bytes(), peak)
        return peak - start

    def poll_memory() -> None:
        while not stop_event.wait(POLL_INTERVAL_SECONDS):
            get_peak_growth()

    threading.Thread(target=poll_memory, daemon=True).start()
    try:
        yield get_peak_growth
    finally:
        stop_event.set()
