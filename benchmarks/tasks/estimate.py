"""How often the 90% intervals of `estimate()` contain the truth, on the default agent's queries."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

import alenv
from benchmarks.tasks.study import Study, Table

GRAPHS = (
    *("chinook", "cora", "dblp", "acm", "photo", "citeseer", "pubmed", "aminer"),
    *("cora_70", "actor", "squirrel", "minesweeper", "tolokers", "roman_empire"),
    *("arxiv_titles", "physics", "citeseer_text", "cora_authors", "twitch"),
)
EARLY, LATE, STOP, RECALLS = "20 to 100 labels", "200 to 400", "first 95%", "recalls"
OMITTED, OMITTED_LABEL_COUNTS = "a class omitted", (40, 100, 250)
COLUMN_BY_LABEL_COUNT = {20: EARLY, 40: EARLY, 100: EARLY, 200: LATE, 300: LATE, 400: LATE}
BATCH_SIZE, STOPPING_ESTIMATE = 20, 0.95


class Check(NamedTuple):
    """One interval, the truth that it should contain, and the table's column that counts it."""

    column: str
    low: float
    truth: float
    high: float
    value: float


def measure_estimate_coverage(study: Study) -> Table:
    """Intervals that contain the truth; in brackets, their mean width and the mean error."""
    table = {}
    for name in study.select(GRAPHS):
        graph = study.load_graph(name)
        max_labels = BATCH_SIZE if study.quick else max(COLUMN_BY_LABEL_COUNT)
        seeds = range(study.seed_count)
        runs = [_run_estimates(graph, seed, max_labels) for seed in seeds]
        runs += [_run_with_omitted_class(graph, seed) for seed in seeds]
        checks = pd.DataFrame([check for run in runs for check in run])
        table[name] = dict.fromkeys([EARLY, LATE, STOP, RECALLS, OMITTED], "") | {
            str(column): f"{rows.truth.between(rows.low, rows.high).sum()} of {len(rows)} "
            f"({100 * (rows.high - rows.low).mean():.0f}, "
            f"{100 * (rows.value - rows.truth).mean():+.0f})"
            for column, rows in checks.groupby("column")
        }
    return table


def _run_estimates(graph: alenv.Graph, seed: int, max_labels: int) -> Iterator[Check]:
    """Yield the checks of one run. Runs with an odd `seed` declare the classes."""
    assert graph.labels is not None
    truth, has_stopped = graph.labels, False
    classes = range(len(graph.classes)) if seed % 2 else None
    learner = alenv.ActiveLearner(graph, classes=classes, seed=seed)
    for count in range(BATCH_SIZE, max_labels + 1, BATCH_SIZE):
        nodes = learner.query(BATCH_SIZE, among=graph.ids[graph.has_label])
        learner.teach(nodes, truth[graph.rows(nodes)])
        estimate, is_target = learner.estimate(), learner.view.mask & graph.has_label
        is_correct = learner.predict(refine=False) == truth
        interval = estimate.low, is_correct[is_target].mean(), estimate.high, estimate.value
        if not has_stopped and estimate.value >= STOPPING_ESTIMATE:
            has_stopped = True
            yield Check(STOP, *interval)
        if count in COLUMN_BY_LABEL_COUNT:
            yield Check(COLUMN_BY_LABEL_COUNT[count], *interval)
            for name, (low, high) in estimate.recall_intervals.items():
                if (is_member := is_target & (truth == name)).any():
                    recall = float(np.mean(is_correct[is_member]))
                    yield Check(RECALLS, low, recall, high, estimate.recalls[name])


def _run_with_omitted_class(graph: alenv.Graph, seed: int) -> Iterator[Check]:
    """Yield the checks for random labels of all declared classes but a random one."""
    assert graph.labels is not None
    truth, rng = graph.labels, np.random.default_rng([seed, 1])
    pool = rng.permutation(
        np.flatnonzero(graph.has_label & (truth != rng.integers(truth.max() + 1)))
    )
    learner = alenv.ActiveLearner(graph, classes=range(len(graph.classes)))
    for start, end in pairwise((0, *OMITTED_LABEL_COUNTS)):
        learner.teach(graph.ids[pool[start:end]], truth[pool[start:end]])
        estimate, is_target = learner.estimate(), learner.view.mask & graph.has_label
        accuracy = (learner.predict(refine=False) == truth)[is_target].mean()
        yield Check(OMITTED, estimate.low, accuracy, estimate.high, estimate.value)
