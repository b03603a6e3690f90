"""A joblib backend on Ray. Unlike Ray's own, it streams results and survives a lost worker."""

import logging
import socket
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from joblib import ParallelBackendBase

from alenv.utils.errors import InputError
from alenv.utils.threads import limit_threads

try:
    import ray
except ImportError:
    raise InputError("Running on Ray requires the extra: pip install 'alenv[ray]'.") from None

CONNECT_TIMEOUT_SECONDS = 10


class RayBackend(ParallelBackendBase):
    supports_retrieve_callback = True

    def __init__(self) -> None:
        super().__init__(nesting_level=0)
        self._remote_call = ray.remote(num_cpus=1)(_call_on_one_thread)

    def effective_n_jobs(self, n_jobs: int) -> int:
        cores = n_jobs if n_jobs > 0 else int(ray.cluster_resources().get("CPU", 1))
        return max(cores, 2)  # With one, joblib would keep the work in this process.

    def submit(self, func: Callable[[], Any], callback: Any = None) -> Future[Any]:
        future = self._remote_call.remote(func).future()
        future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, future: Future[Any]) -> Any:
        try:
            return future.result()
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None
        except ray.exceptions.RayError as error:  # Ray has tried the task on other workers, too.
            raise BrokenExecutor(str(error)) from None


def _call_on_one_thread(function: Callable[[], Any]) -> Any:
    with limit_threads():
        return function()


@contextmanager
def connect_to_ray(address: str) -> Iterator[RayBackend]:
    """Join the cluster, unless the caller has done so already."""
    if ray.is_initialized():
        yield RayBackend()
        return
    try:
        if address != "auto":
            # Ray itself tries a dead address for many minutes.
            parts = urlsplit(address if "//" in address else f"//{address}")
            if not (parts.hostname and parts.port):
                raise ValueError("it is neither HOST:PORT nor auto")
            socket.create_connection((parts.hostname, parts.port), CONNECT_TIMEOUT_SECONDS).close()
        modules = _list_user_modules()
        runtime = {"py_modules": modules} if modules else None
        ray.init(address, runtime_env=runtime, logging_level=logging.ERROR)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach Ray at {address!r} ({error}). Check the address and access to it."
        ) from None
    try:
        yield RayBackend()
    finally:
        ray.shutdown()


def _list_user_modules() -> list[str]:
    """List the imported files of the working directory, which other machines lack."""
    files = (vars(m).get("__file__") for n, m in list(sys.modules.items()) if m and n[0] != "_")
    return [file for file in files if file and Path(file).parent == Path.cwd()]
