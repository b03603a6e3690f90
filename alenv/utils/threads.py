"""Single-threaded computation. The thread count changes summation order, and so some queries."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache

from threadpoolctl import LibController, ThreadpoolController

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)

_lock = threading.RLock()
_limit = ExitStack()
_nesting_depth = 0


@contextmanager
def limit_threads() -> Iterator[None]:
    """Limit BLAS, OpenMP and PyTorch to one thread, as a context manager or decorator.

    The limit applies to the whole process: the first block to enter sets it and the last to exit
    restores the previous counts. Nesting is cheap.
    """
    global _nesting_depth
    with _lock:
        if not _nesting_depth:
            _limit.enter_context(_apply_thread_limit())
        _nesting_depth += 1
    try:
        yield
    finally:
        with _lock:
            _nesting_depth -= 1
            if not _nesting_depth:
                _limit.close()


@contextmanager
def _apply_thread_limit() -> Iterator[None]:
    variables = {name: os.environ.get(name) for name in THREAD_VARIABLES}
    counts = {pool.filepath: pool.num_threads for pool in _get_thread_pools()}
    default_count = max(counts.values(), default=os.cpu_count() or 1)
    torch_count = torch.get_num_threads() if (torch := sys.modules.get("torch")) else default_count
    # A library that is loaded inside the block reads these, and gets the default count later.
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, "1"))
    _set_thread_counts(1, {}, 1)
    try:
        yield
    finally:
        for name, value in variables.items():
            set_environment_variable(name, value)
        _set_thread_counts(torch_count, counts, default_count)


def _set_thread_counts(torch_count: int, by_library: dict[str, int], default_count: int) -> None:
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(torch_count)
    for pool in _get_thread_pools():
        pool.set_num_threads(by_library.get(pool.filepath, default_count))


def _get_thread_pools() -> list[LibController]:
    return _get_controller(len(sys.modules)).lib_controllers


@lru_cache(1)
def _get_controller(modules_loaded: int) -> ThreadpoolController:
    """Scanning for libraries is slow and only an import adds one, so cache by module count."""
    return ThreadpoolController()


def set_environment_variable(name: str, value: str | None) -> None:
    """Set the environment variable `name`, or unset it if `value` is None."""
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value
