"""Measure speed and memory on one thread, and print Markdown tables as the rows come."""

import os
import platform
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks import devices, plugins, rounds, scale, team, training
from benchmarks.arguments import make_parser
from benchmarks.harness import TINY_GRAPH, Harness


def measure_interfaces(harness: Harness) -> None:
    print("\n## Interfaces", flush=True)
    if harness.is_quick:
        from benchmarks import interfaces

        return interfaces.main([TINY_GRAPH, "--repeats", "1", "--no-workers"])
    graph = TINY_GRAPH if harness.is_missing("cora") else "cora"
    command = [sys.executable, Path(__file__).with_name("interfaces.py"), graph, "--repeats", "20"]
    harness.failure_count += bool(subprocess.run(command).returncode)


SECTIONS = {
    "round": rounds.compare_with_pyg,
    "label": rounds.compare_with_graphlearning,
    "sampled": training.measure_sampled_env,
    "metra": training.measure_metra_training,
    "workers": training.measure_workers,
    "interfaces": measure_interfaces,
    "scale": scale.measure_default_agent,
    "scale-others": scale.measure_other_methods,
    "agents": plugins.measure_agents,
    "classifiers": plugins.measure_classifiers,
    "serve": team.measure_serving,
    "gpu": devices.compare_with_cpu,
}


def main(arguments: list[str] | None = None) -> None:
    parser = make_parser("benchmarks", __doc__, SECTIONS)
    parser.add_argument("--limit", type=int, default=600, help="seconds for one measurement")
    options = parser.parse_args(arguments)
    # Every measurement is made in a new process, which reads these as it starts.
    for library in ("OMP", "OPENBLAS", "MKL"):
        os.environ[f"{library}_NUM_THREADS"] = "1"
    print(
        f"# alenv benchmarks\n\n{os.cpu_count()} {platform.machine()} cores, "
        f"{psutil.virtual_memory().total / 1e9:.0f} GB, Python {platform.python_version()}. "
        "Wall-clock times on one thread; memory is a process's peak resident size."
    )
    if options.quick:
        print("\nQuick mode: tiny graphs in one process. The figures mean nothing.")
    with TemporaryDirectory(prefix="alenv-benchmarks-") as directory:
        harness = Harness(Path(directory), options.quick, options.limit)
        for name in options.parts:
            start_time = time.perf_counter()
            harness.use_cache("shared")
            SECTIONS[name](harness)
            print(f"[{name} took {time.perf_counter() - start_time:.0f} s]", file=sys.stderr)
    sys.exit(f"{harness.failure_count} measurements failed." if harness.failure_count else 0)


if __name__ == "__main__":
    main()
