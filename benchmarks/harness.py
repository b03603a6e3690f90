"""What the speed benchmarks share: fresh processes, caches, graphs and table rows."""

import os
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from benchmarks.arguments import call_command_line

Measurements = dict[str, Any]
TINY_GRAPH = "synthetic(nodes=300)"
"""Replaces every real graph in a quick run."""
RSS_UNIT = 1 if sys.platform == "darwin" else 1024


class SkippedError(Exception):
    """A measurement needs something that is not installed."""


@dataclass
class Harness:
    """This process stays small, since a child's peak memory starts from its parent's."""

    directory: Path
    is_quick: bool
    timeout_seconds: int
    failure_count: int = 0

    def use_cache(self, name: str) -> Path:
        """Switch to the cache of this name, which is empty the first time."""
        os.environ["ALENV_CACHE"] = str(self.directory / name)
        (self.directory / name).mkdir(exist_ok=True)
        return self.directory / name

    def is_missing(self, name: str) -> bool:
        return not ("ALENV_DATA" in os.environ and Path(os.environ["ALENV_DATA"], name).exists())

    def get_graph(self, name: str) -> str:
        """Return a real graph or file under `ALENV_DATA`; if absent, the row is skipped."""
        if self.is_quick:
            return TINY_GRAPH
        if self.is_missing(name):
            raise SkippedError(f"needs $ALENV_DATA/{name}")
        return str(Path(os.environ["ALENV_DATA"], name)) if "/" in name else name

    def measure(
        self, function: Callable[..., Measurements], *arguments: Any, **options: Any
    ) -> Measurements:
        """Call `function` in a fresh process, and add that process's `peak` memory."""
        if self.is_quick:
            return _call_with_peak_memory(function, arguments, options)
        context = get_context("spawn")
        with ProcessPoolExecutor(1, context, signal.alarm, (self.timeout_seconds,)) as pool:
            return pool.submit(_call_with_peak_memory, function, arguments, options).result()

    def run_command(self, *arguments: Any) -> Measurements:
        """Measure the `seconds` and `peak` memory of one `alenv` command, start-up included."""
        if self.is_quick:
            return _call_with_peak_memory(_run_command_in_process, arguments, {})
        command_line = [sys.executable, "-m", "alenv", *map(str, arguments)]
        start_time = time.perf_counter()
        with subprocess.Popen(
            command_line,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.alarm(self.timeout_seconds),
        ) as process:
            assert process.stderr
            stderr = process.stderr.read()
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise RuntimeError(stderr[-200:] or f"wait status {status}")
        return {"seconds": time.perf_counter() - start_time, "peak": usage.ru_maxrss * RSS_UNIT}

    @contextmanager
    def print_row(self, *cells: str) -> Iterator[list[str]]:
        """Print the cells that the block appends. A failure affects only the rest of its row."""
        row = list(cells)
        try:
            yield row
        except SkippedError as reason:
            row.append(f"skipped: {reason}")
        except Exception as error:
            self.failure_count += 1
            row.append(f"failed: {error!r}".replace("|", "/"))
        print(f"| {' | '.join(row)} |", flush=True)


def _run_command_in_process(*arguments: object) -> Measurements:
    start_time = time.perf_counter()
    try:
        with Path(os.devnull).open("w") as sink, redirect_stdout(sink):
            call_command_line(*arguments)
    except SystemExit as error:
        raise RuntimeError(f"exit status {error.code}") from None
    return {"seconds": time.perf_counter() - start_time}


def _call_with_peak_memory(
    function: Callable[..., Measurements], arguments: Any, options: Any
) -> Measurements:
    measurements = function(*arguments, **options)
    return measurements | {"peak": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * RSS_UNIT}
