"""Where episodes run: in this process, in local worker processes, or on Ray."""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import cloudpickle
import joblib
import numpy as np
from joblib.externals.loky import get_reusable_executor
from joblib.externals.loky.backend import resource_tracker

from alenv.experiments.episode import EpisodeKey, EpisodeResult, EvaluationContext, Failure
from alenv.experiments.inputs import drop_derived_arrays
from alenv.utils import memory
from alenv.utils.errors import InputError, validate_integer
from alenv.utils.source_code import get_edit_count
from alenv.utils.threads import limit_threads, set_environment_variable

MIN_MAPPED_BYTES = 1 << 16
"""Smaller arrays are pickled inline."""
IDLE_WORKER_BYTES = 400e6
"""An interpreter with NumPy, SciPy and PyTorch loaded, plus a margin."""
WORKER_START_SECONDS = 2.0
CACHE_VARIABLES = ("ALENV_CACHE", "ALENV_CACHE_GB")
WORKER_DIED = Failure("Its worker process died. If memory ran out, use fewer workers.")

type Outcome = tuple[EpisodeKey, EpisodeResult | Failure]


class WorkerPool(NamedTuple):
    count_workers: Callable[[], int]
    is_explicit: bool
    """Whether the caller chose the workers. If not, they start only for a long evaluation."""
    is_ray: bool


@contextmanager
def open_worker_pool(
    workers: int | None = None, ray_address: str | None = None
) -> Iterator[WorkerPool]:
    """Configure `joblib.Parallel()` to use these workers, with one thread each.

    Args:
        workers: The number of processes. By default one for each core, as far as they fit in
            memory if each grows as much as this process does inside the block.
        ray_address: The Ray cluster to use instead of local processes.
    """
    if workers is not None:
        validate_integer("workers", workers, 1)
    with ExitStack() as stack:
        stack.enter_context(limit_threads())
        if ray_address:
            from alenv.experiments.ray_backend import connect_to_ray

            options: dict[str, Any] = {"backend": stack.enter_context(connect_to_ray(ray_address))}
        else:
            # joblib reuses its workers across calls as long as these arguments are equal.
            variables = {name: os.environ.get(name) for name in CACHE_VARIABLES}
            arguments = (os.getpid(), Path.cwd(), list(sys.path), variables, get_edit_count())
            options = {"backend": "loky", "initializer": _initialise_worker, "initargs": arguments}
            stack.callback(_stop_workers_in_child_process)
        stack.enter_context(joblib.parallel_config(n_jobs=workers or -1, **options))
        max_count = joblib.effective_n_jobs(None)
        if workers or ray_address:
            yield WorkerPool(lambda: max_count, True, bool(ray_address))
            return
        get_growth = stack.enter_context(memory.track_peak_memory())

        def count_workers() -> int:
            fitting_count = int(memory.get_available_memory() / (IDLE_WORKER_BYTES + get_growth()))
            return max(1, min(max_count, fitting_count))

        stack.enter_context(joblib.parallel_config(n_jobs=count_workers(), **options))
        yield WorkerPool(count_workers, False, False)


def run_episodes(
    context: EvaluationContext, keys: list[EpisodeKey], pool: WorkerPool
) -> Generator[Outcome]:
    """Yield each episode's result or failure, in order of completion. Workers may die meanwhile."""
    completed, start_time, use_workers = 0, time.monotonic(), pool.is_explicit
    while completed < len(keys) and not (use_workers and (count := pool.count_workers()) > 1):
        yield keys[completed], context.run_episode(keys[completed])
        completed += 1
        elapsed = time.monotonic() - start_time
        remaining = elapsed / completed * (len(keys) - completed)
        use_workers = elapsed > WORKER_START_SECONDS / 2 and remaining > 3 * WORKER_START_SECONDS
    if completed == len(keys):
        return
    # Local workers map the derived arrays from the cache.
    graphs = context.graphs if pool.is_ray else drop_derived_arrays(context.graphs)
    with _share_with_workers(replace(context, graphs=graphs), pool.is_ray) as load_context:
        pending = dict.fromkeys(keys[completed:])
        yield from _run_until_worker_dies(load_context, list(pending), pending, count)
        if not pool.is_explicit:
            # An agent that had not run yet may need more memory. Two workers isolate a crash.
            count = max(count // 2, 2)
        # One worker's death ends the others. Retrying agent by agent fails only the one at fault.
        for agent in dict.fromkeys(key.agent for key in pending):
            agent_keys = [key for key in pending if key.agent == agent]
            yield from _run_until_worker_dies(load_context, agent_keys, pending, count)
        yield from ((key, WORKER_DIED) for key in pending)


def _run_until_worker_dies(
    load_context: Callable[[], EvaluationContext],
    keys: list[EpisodeKey],
    pending: dict[EpisodeKey, None],
    worker_count: int,
) -> Iterator[Outcome]:
    parallel = joblib.Parallel(worker_count, return_as="generator_unordered", batch_size=1)
    with suppress(BrokenExecutor):
        outcomes = parallel(joblib.delayed(_run_in_worker)(load_context, key) for key in keys)
        try:
            for key, outcome in outcomes:
                del pending[key]
                yield key, outcome
        finally:
            # After an error in the caller, such as a full disk, joblib warns about unused tasks.
            with warnings.catch_warnings(action="ignore"):
                outcomes.close()


def _run_in_worker(load_context: Callable[[], EvaluationContext], key: EpisodeKey) -> Outcome:
    try:
        context = load_context()
    except Exception as error:  # Such as a module that another machine lacks.
        return key, Failure.from_exception(error)
    return key, context.run_episode(key)


def _stop_workers_in_child_process() -> None:
    """On exit, a `multiprocessing` child joins its idle workers before it tells them to stop."""
    if multiprocessing.parent_process() and multiprocessing.active_children():
        get_reusable_executor(reuse=True).shutdown()


def _initialise_worker(
    parent_pid: int,
    working_directory: Path,
    import_path: list[str],
    variables: dict[str, str | None],
    edit_count: int,
) -> None:
    """`edit_count` is unused: it makes joblib replace the workers that imported edited code."""
    import psutil

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # On Ctrl-C the parent stops its workers.
    os.chdir(working_directory)
    sys.path[:] = import_path
    for name, value in variables.items():
        set_environment_variable(name, value)

    def exit_with_parent() -> None:
        # Windows does not reparent an orphan, so `os.getppid` would not change.
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(parent_pid)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()


@contextmanager
def _share_with_workers(
    context: EvaluationContext, is_ray: bool
) -> Iterator[Callable[[], EvaluationContext]]:
    """Yield a small function that loads `context` in a worker, with its arrays memory-mapped."""
    arrays: list[np.ndarray] = []

    def is_pickled_inline(buffer: pickle.PickleBuffer) -> bool:
        is_small = buffer.raw().nbytes < MIN_MAPPED_BYTES
        if not is_small:
            arrays.append(np.frombuffer(buffer.raw(), np.uint8))
        return is_small

    try:
        payload = cloudpickle.dumps(context, 5, is_pickled_inline), arrays
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(f"Cannot send this run to workers ({error}). Use one worker.") from None
    if is_ray:
        import ray

        yield partial(_load_context, ray.put(payload))
        return
    with TemporaryDirectory(prefix="alenv-", ignore_cleanup_errors=True) as directory:
        # joblib's tracker outlives a killed run, and then removes the directory.
        resource_tracker.register(directory, "folder")
        try:
            joblib.dump(payload, path := Path(directory, "shared"))
            yield partial(_load_context, path)
        finally:
            resource_tracker.unregister(directory, "folder")


_loaded_context: dict[str, EvaluationContext] = {}


def _load_context(location: object) -> EvaluationContext:
    """Load from a path or a Ray object reference, once for each worker."""
    if str(location) not in _loaded_context:
        _loaded_context.clear()
        if isinstance(location, Path):
            pickled, arrays = joblib.load(location, mmap_mode="c")
        else:
            import ray

            pickled, arrays = ray.get(location)
        _loaded_context[str(location)] = pickle.loads(pickled, buffers=arrays)
    return _loaded_context[str(location)]
