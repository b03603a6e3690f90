"""How the cost of the estimate and of a job with `max_error` grows with the problem."""

import json
import time
from collections.abc import Callable

import numpy as np

import alenv
from benchmarks.formatting import format_ratio
from benchmarks.tasks.study import Study, Table

BASE_SIZES = {"nodes": 5000, "labels": 200, "groups": 200}
QUICK_SIZES = {"nodes": 300, "labels": 20, "groups": 10}
CLASS_COUNT, MAX_ERROR, REPEATS = 4, 0.2, 3


def measure_scaling(study: Study) -> Table:
    """CPU time after the fit, at ten times one size, divided by that at the base sizes."""
    sizes, repeats = (QUICK_SIZES, 1) if study.quick else (BASE_SIZES, REPEATS)
    _time_steps(*QUICK_SIZES.values(), 1)  # Loads the libraries.
    base_times = _time_steps(*sizes.values(), repeats)
    table = {}
    for name in study.select(sizes):
        times = _time_steps(*(sizes | {name: 10 * sizes[name]}).values(), repeats)
        table[f"10x {name}"] = {
            step: format_ratio(seconds / base_times[step]) for step, seconds in times.items()
        }
    return table


def _time_steps(
    node_count: int, label_count: int, group_count: int, repeats: int
) -> dict[str, float]:
    rng = np.random.default_rng(0)
    groups = rng.integers(group_count, size=node_count)
    labels = groups % CLASS_COUNT
    graph = alenv.build_graph(
        {"row": node_count, "group": group_count},
        {("row", "in", "group"): (np.arange(node_count), groups)},
        "row",
        features=3 * np.eye(CLASS_COUNT)[labels] + rng.normal(size=(node_count, CLASS_COUNT)),
    )
    learner = alenv.ActiveLearner(graph, max_error=MAX_ERROR)
    learner.teach(range(label_count), labels[:label_count])
    learner.predict()

    def draw_audit() -> None:
        learner.set_audit_state(None)
        learner.query(1)
        assert learner.get_audit_state()

    def resume_audit() -> None:
        learner.set_audit_state(json.loads(json.dumps(learner.get_audit_state())))
        learner.get_row_statuses()

    def query_and_forecast() -> None:
        learner.skip(learner.query(1))
        learner.forecast_label_count()

    steps: dict[str, Callable[[], object]] = {
        "estimate": learner.estimate,
        "forecast": learner.forecast_label_count,
        "draw an audit": draw_audit,
        "resume": resume_audit,
        "query and forecast in an audit": query_and_forecast,
    }
    # The mean includes the first call, which fills the caches of a fit.
    return {name: _time_calls(step, repeats) for name, step in steps.items()}


def _time_calls(function: Callable[[], object], repeats: int) -> float:
    start = time.process_time()
    for _ in range(repeats):
        function()
    return time.process_time() - start
