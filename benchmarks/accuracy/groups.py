"""Accuracy and calibration on Chinook, whose tracks come in albums."""

from itertools import product

import numpy as np
import pandas as pd

import alenv
from benchmarks.accuracy.graphs import load_real_graph
from benchmarks.accuracy.study import Study
from benchmarks.accuracy.tables import format_table

BUDGETS, BATCH_SIZE = (100, 200, 300), 10
APPENDED_FRACTIONS = (1 / 14, 1 / 7, 2 / 7)


def score_unlabelled(learner: alenv.ActiveLearner, labels: np.ndarray) -> dict[str, float]:
    is_unlabelled = ~learner.view.known_mask
    is_correct, confidences = learner.predict() == labels, learner.predict_proba().max(axis=1)
    return {
        "Accuracy on all rows": is_correct.mean(),
        "On unlabelled rows": is_correct[is_unlabelled].mean(),
        "Their mean confidence": confidences[is_unlabelled].mean(),
    }


def label_until(learner: alenv.ActiveLearner, labels: np.ndarray, budget: int, end: int) -> None:
    """Teach the agent's queries among the first `end` rows, up to `budget` labels in all."""
    while len(learner.labels) < budget:
        nodes = learner.query(BATCH_SIZE, among=learner.graph.ids[:end])
        learner.teach(nodes, labels[learner.graph.rows(nodes)])


def load_grouped_graph(study: Study) -> tuple[alenv.Graph, np.ndarray, list[int]]:
    """Return the graph, its labels, and the budgets that fit into it."""
    graph = load_real_graph("chinook" if "chinook" in study.graphs else study.graphs[0])
    assert graph.labels is not None
    return graph, graph.labels, [budget for budget in BUDGETS if 2 * budget < graph.num_nodes]


def measure_appended_rows(study: Study) -> str:
    """The mean confidence and the accuracy on the last rows, which cannot be queried."""
    (graph, labels, budgets), rows = load_grouped_graph(study), []
    for fraction, seed in product(APPENDED_FRACTIONS, range(study.curve_seeds)):
        learner = alenv.ActiveLearner(graph, classes=range(len(graph.classes)), seed=seed)
        end = graph.num_nodes - round(fraction * graph.num_nodes)
        for budget in budgets:
            label_until(learner, labels, budget, end)
            scores = learner.predict_proba().max(axis=1), learner.predict() == labels
            rows.append((graph.num_nodes - end, budget, *(each[end:].mean() for each in scores)))
    means = 100 * pd.DataFrame(rows).groupby([0, 1]).mean()
    cells = means.apply(lambda row: "{:.0f} / {:.0f}".format(*row), axis=1).unstack()
    cells = cells.rename(index="{:,}".format, columns="{} labels".format)
    return format_table(cells.T.to_dict(), "Appended rows")


def measure_groups(study: Study) -> str:
    """Score the default agent's labels, and one random label in each album."""
    (graph, labels, budgets), rows = load_grouped_graph(study), []
    for seed in range(study.curve_seeds):
        learner = alenv.ActiveLearner(graph, classes=range(len(graph.classes)), seed=seed)
        for budget in budgets:
            label_until(learner, labels, budget, graph.num_nodes)
            rows.append({"Labels": f"{budget} selected", **score_unlabelled(learner, labels)})
        if (groups := learner.view.prediction.groups) is not None:
            order = np.random.default_rng(seed).permutation(graph.num_nodes)
            chosen = order[np.sort(np.unique(groups[order], return_index=True)[1])]
            learner = alenv.ActiveLearner(graph)
            learner.teach(graph.ids[chosen], labels[chosen])
            rows.append({"Labels": "One in each album", **score_unlabelled(learner, labels)})
    means = 100 * pd.DataFrame(rows).groupby("Labels", sort=False).mean()
    return format_table(means.map("{:.1f}".format).T.to_dict(), "Labels")
