"""The same work on a GPU and on one CPU thread."""

from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks import measurements, training
from benchmarks.formatting import format_duration, format_ratio, print_table_header
from benchmarks.harness import TINY_GRAPH, Harness, Measurements

LARGE_GRAPH = "synthetic(nodes=100000)"
TENSORS = {"output_format": "torch"}
REFIT_ROWS: list[tuple[str, int, dict[str, Any]]] = [
    ("GPU, NumPy outputs", 1024, {}),
    *(("GPU, tensors", count, TENSORS) for count in (1024, 4096, 16384, 65536)),
    ("the same, in groups of 8", 16384, TENSORS | {"group": 8}),
    ("with self-training", 16384, TENSORS | {"classifier": training.SELF_TRAINING_CLASSIFIER}),
    ('with `states="rich"`', 16384, TENSORS | {"states": "rich"}),
]
"""A title, the number of episodes in a batch, and the arguments of the sampled environment."""


def compare_with_cpu(harness: Harness) -> None:
    """Print both tables. A quick run uses PyTorch on the CPU in place of a GPU."""
    if harness.is_quick or harness.measure(_detect_gpu)["is_present"]:
        device = "cpu:0" if harness.is_quick else "cuda"
        compare_refit_rates(harness, device)
        compare_whole_graphs(harness, device)


def compare_refit_rates(harness: Harness, device: str) -> None:
    print_table_header(
        "Sampled refits on a GPU",
        "Problems of 256 nodes from Cora and DBLP, one random query a round from 10 to 40 labels, "
        "with observation, reward and resets.",
        *("Environment", "Episodes at once", "Refits a second", "Faster by"),
    )
    rows = [
        (title, count, arguments | {"device": device}) for title, count, arguments in REFIT_ROWS
    ]
    rates, episodes = [], 1 if harness.is_quick else 5
    for title, count, arguments in [
        ("one CPU thread", 64, {}),
        *rows[: 2 if harness.is_quick else None],
    ]:
        with harness.print_row(title, f"{count:,}") as cells:
            graphs = [harness.get_graph(name) for name in ("cora", "dblp")]
            num_envs = 2 if harness.is_quick else count
            rates.append(
                harness.measure(training.time_refits, graphs, arguments, episodes, num_envs)["rate"]
            )
            cells += [f"{rates[-1]:,.0f}", format_ratio(rates[-1] / rates[0])]


def compare_whole_graphs(harness: Harness, device: str) -> None:
    print_table_header(
        "Whole graphs on a GPU",
        "A round of 15 queries by `entropy`. The large graph has 100,000 nodes.",
        *("Work", "`cpu`", "`cuda`", "Faster by"),
    )
    large_graph = TINY_GRAPH if harness.is_quick else LARGE_GRAPH
    workloads: dict[str, Callable[[str, str], Measurements]] = {
        f"A round of `{classifier}` on {title}": partial(_time_round, classifier, graph)
        for classifier in (["hgnn"] if harness.is_quick else ["bayes", "hgnn", "gcn", "appnp"])
        for title, graph in (("Cora", None), ("the large graph", large_graph))
    }
    episodes = 2 if harness.is_quick else 1000
    workloads["MetRA's training on Cora, 1,000 episodes"] = partial(_time_training, episodes)
    for title, workload in workloads.items():
        with harness.print_row(title) as cells:
            cpu_seconds, gpu_seconds = (
                harness.measure(workload, harness.get_graph("cora"), name)["seconds"]
                for name in ("cpu", device)
            )
            cells += map(format_duration, (cpu_seconds, gpu_seconds))
            cells.append(format_ratio(cpu_seconds / gpu_seconds))


def _detect_gpu() -> Measurements:
    import torch

    return {"is_present": torch.cuda.is_available()}


def _time_round(
    classifier: str, graph: str | None, default_graph: str, device: str
) -> Measurements:
    result = measurements.time_environment(
        graph or default_graph, "entropy", classifier, device=device
    )
    return {"seconds": result["round"]}


def _time_training(episodes: int, graph: str, device: str) -> Measurements:
    return training.time_training(graph, "bayes", episodes, device)
