"""The cost of a round of each task, beside classification with as many outputs."""

import time
from typing import Any

import gymnasium

import alenv
from benchmarks.formatting import format_duration, format_ratio
from benchmarks.tasks.study import Study, Table

SIZES = (3_000, 100_000)
ROUNDS, REPEATS = 15, 3
CASES: dict[str, tuple[int, dict[str, Any]]] = {
    "search": (2, {"task": "search"}),
    "regression": (2, {"task": "regression"}),
    "multi-label": (8, {"task": "multi-label"}),
    "assisted": (8, {"oracle": "assisted"}),
}
"""The classes of the graph, and the arguments. Classification has at least two outputs."""


def measure_round_cost(study: Study) -> Table:
    """CPU time of a round of ten questions by the default agent, and its ratio to `classify`."""
    table: Table = {name: {} for name in CASES}
    for nodes in (400,) if study.quick else SIZES:
        for name, (classes, arguments) in CASES.items():
            label_kind = alenv.make_task(arguments.get("task", "classify")).label_kind
            source = f"synthetic(nodes={nodes}, classes={classes})"
            graphs = alenv.load_graph(source, label_kind=label_kind), alenv.load_graph(source)
            envs = _make_environment(graphs[0], **arguments), _make_environment(graphs[1])
            # Interleaved, so that a change in the load affects both equally.
            times = [
                [_time_round(env) for env in envs] for _ in range(1 if study.quick else REPEATS)
            ]
            task_time, classify_time = map(min, zip(*times, strict=True))
            table[name][f"{nodes:,} nodes"] = (
                f"{format_duration(task_time)}, {format_ratio(task_time / classify_time)}"
            )
    return table


def _make_environment(graph: alenv.Graph, **arguments: Any) -> gymnasium.Env:
    schedule = {"initial_labels": 10, "batch_size": 10, "budget": 160}
    return gymnasium.make("alenv/BatchActiveLearning-v0", graph=graph, **schedule, **arguments)


def _time_round(env: gymnasium.Env) -> float:
    rounds = alenv.rollout(env, alenv.make_agent("default"), 0)
    next(rounds)
    started = time.process_time()
    for _ in range(ROUNDS):
        next(rounds)
    return (time.process_time() - started) / ROUNDS
