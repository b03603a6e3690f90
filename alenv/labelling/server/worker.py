"""A background thread that computes the latest requested version of each named result."""

import logging
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from alenv.utils.errors import InputError


@dataclass(frozen=True)
class TaskResult:
    """The outcome of one task.

    Attributes:
        version: The version that the task was submitted with.
        value: The return value, or None if the task raised.
        error: The exception that the task raised, if any.
        seconds: The task's duration.
    """

    version: Hashable
    value: Any
    error: Exception | None
    seconds: float

    def get_value(self) -> Any:
        """Return the task's value, or raise its exception."""
        if self.error:
            raise self.error
        return self.value


class BackgroundWorker:
    """Run tasks on one thread, so that the model which they share needs no lock.

    A task replaces any pending one with the same key, so the backlog never exceeds the number of
    keys. The thread is a daemon, unlike an executor's, so that Ctrl-C does not wait for a fit.
    """

    def __init__(self) -> None:
        self._condition = threading.Condition()
        self._pending: dict[Hashable, tuple[Hashable, Callable[[], object]]] = {}
        self._submitted_versions: dict[Hashable, Hashable] = {}
        self._results: dict[Hashable, TaskResult] = {}
        self._is_closed = False
        threading.Thread(target=self._run_tasks, daemon=True).start()

    def submit(self, key: Hashable, version: Hashable, task: Callable[[], object]) -> None:
        """Schedule `task`, unless `version` is the latest one submitted under `key`."""
        with self._condition:
            if self._submitted_versions.get(key) != version:
                self._submitted_versions[key], self._pending[key] = version, (version, task)
                self._condition.notify_all()

    def get_result(self, key: Hashable, timeout: float | None = 0) -> TaskResult | None:
        """Return the latest finished result for `key`.

        Args:
            key: A key that was passed to `submit`.
            timeout: Seconds to wait for the latest submitted version; None waits without limit.

        Returns:
            The result, which is of an earlier version after a timeout, or None if there is none.
        """

        def is_current() -> bool:
            result = self._results.get(key)
            return result is not None and result.version == self._submitted_versions[key]

        with self._condition:
            self._condition.wait_for(is_current, timeout)
            return self._results.get(key)

    def close(self) -> None:
        """Stop the thread after its current task."""
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()

    def _run_tasks(self) -> None:
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._is_closed or self._pending)
                if self._is_closed:
                    return
                key = next(iter(self._pending))
                version, task = self._pending.pop(key)
            start_time, value = perf_counter(), None
            error: Exception | None = None
            try:
                value = task()
            except InputError as exception:
                error = exception
            except Exception as exception:
                logging.getLogger(__name__).exception("Background task %r failed.", key)
                error = exception
            with self._condition:
                self._results[key] = TaskResult(version, value, error, perf_counter() - start_time)
                self._condition.notify_all()
