"""The defaults on every real graph, through `ActiveLearner`.

A random third of the labelled nodes, at most 2,500, is the test set, and the rest is the pool.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from joblib import Memory, Parallel, delayed
from sklearn.metrics import f1_score, roc_auc_score

import alenv
from benchmarks.accuracy.graphs import HELD_OUT_FILES, load_real_graph
from benchmarks.accuracy.study import Study
from benchmarks.accuracy.tables import format_table

RANDOM_LABELS = (
    ("pubmed", 400),
    ("pubmed", 2000),
    ("roman_empire", 2000),
    ("tolokers", 2000),
    ("minesweeper", 2000),
    ("cora", 1800),
    ("cora_70", 500),
    ("arxiv_titles", 1000),
)
BUDGETS, CALIBRATION_BUDGETS = (25, 50, 100, 200, 400), (200, 400)
MAX_TEST_NODES, INITIAL_LABELS, BIN_COUNT = 2500, 3, 10


def run_episode(
    name: str, agent: str, seed: int, budgets: Sequence[int], refine: bool
) -> list[dict[str, Any]]:
    """Return the test scores at each budget. `refine` is as in `ActiveLearner.predict`."""
    graph = load_real_graph(name)
    assert graph.labels is not None
    # A separate stream: the plain seed 0 gives the order that placed minesweeper's mines.
    known = np.random.default_rng([seed, 1]).permutation(np.flatnonzero(graph.labels >= 0))
    test, pool = np.split(known, [min(len(known) // 3, MAX_TEST_NODES)])
    outside = np.delete(graph.ids, pool).tolist()
    learner, rows, count = alenv.ActiveLearner(graph, agent, seed=seed), [], 0
    for budget in (budget for budget in budgets if budget <= len(pool)):
        while count < budget:
            if agent == "random" or not count:
                nodes = pool[count : budget if agent == "random" else INITIAL_LABELS]
            else:
                size = min(max(count // 5, 5), budget - count)
                nodes = graph.rows(learner.query(size, exclude=outside).tolist())
            learner.teach(graph.ids[nodes], graph.labels[nodes])
            count += len(nodes)
        scores = compute_scores(learner, graph.ids[test], graph.labels[test], refine)
        rows.append({"graph": name, "agent": agent, "seed": seed, "labels": budget, **scores})
    return rows


def compute_scores(
    learner: alenv.ActiveLearner, nodes: np.ndarray, truth: np.ndarray, refine: bool
) -> dict[str, float]:
    probabilities = learner.predict_proba(nodes, refine)
    predictions = learner.predict(nodes, refine)
    confidence = probabilities.max(axis=1)
    bins = np.minimum(confidence * BIN_COUNT, BIN_COUNT - 1).astype(int)
    is_binary = len(set(truth)) == len(learner.classes) == 2
    return {
        "accuracy": (predictions == truth).mean(),
        "confidence": confidence.mean(),
        "macro_f1_or_auc": roc_auc_score(truth, probabilities[:, 1])
        if is_binary
        else f1_score(truth, predictions, average="macro"),
        "confident": (confidence >= 0.99).mean(),
        "confident_errors": ((confidence >= 0.99) & (predictions != truth)).mean(),
        "calibration_error": abs(np.bincount(bins, confidence - (predictions == truth))).sum()
        / len(bins),
    }


def _run_episodes(
    study: Study, plans: Iterable[tuple[str, str, Sequence[int]]], refine: bool
) -> pd.DataFrame:
    run_cached: Callable[..., Any] = Memory(study.out / "curves", verbose=0).cache(run_episode)
    runs = Parallel(study.workers or -1)(
        delayed(run_cached)(name, agent, seed, budgets, refine)
        for (name, agent, budgets), seed in product(plans, range(study.curve_seeds))
    )
    rows = pd.DataFrame(row for run in runs for row in run)
    measured = rows.columns[4:]
    return rows.assign(**{column: 100 * rows[column].astype(float) for column in measured})


def measure_classifier(study: Study) -> str:
    """From random labels: Micro-F1, and Macro-F1 or, with two classes, the area under the ROC."""
    selected = [row for row in RANDOM_LABELS if row[0] in study.graphs] or [(study.graphs[0], 50)]
    runs = _run_episodes(
        study, ((name, "random", (count,)) for name, count in selected), refine=True
    )
    means = runs.groupby(["graph", "labels"], sort=False)[["accuracy", "macro_f1_or_auc"]].mean()
    return format_table(
        {
            f"{name}, {count:,} labels": {"Micro-F1": f"{a:.1f}", "Macro-F1 or AUC": f"{b:.1f}"}
            for (name, count), a, b in means.itertuples()
        }
    )


def compare_queries(study: Study) -> str:
    """The default's lead over random queries, and over random queries with twice the labels."""
    agents = (("default", BUDGETS), ("random", (*BUDGETS, 2 * BUDGETS[-1])))
    plans = ((name, *agent) for name in study.graphs for agent in agents)
    means = _run_episodes(study, plans, refine=False).pivot_table(
        "accuracy", ["agent", "graph"], "labels"
    )
    default, random = means.loc["default"].dropna(axis=1, how="all"), means.loc["random"]
    leads = (default - random)[default.columns].rename(columns="{:,}".format)
    leads["Against twice the labels"] = (default - random.rename(columns=lambda n: n // 2)).mean(
        axis=1
    )
    leads = leads.loc[list(study.graphs)].rename(
        lambda name: name + " †" * (name in HELD_OUT_FILES)
    )
    leads.loc["Mean"] = leads.mean()
    return format_table(leads.map("{:+.1f}".format, na_action="ignore").fillna("").T.to_dict())


def measure_calibration(study: Study) -> str:
    """Measure the final predictions' confidences after the default agent's queries, in percent."""
    plans = ((name, "default", CALIBRATION_BUDGETS) for name in study.graphs)
    runs = _run_episodes(study, plans, refine=True).drop(columns="agent")
    means = runs.groupby("graph", sort=False).mean()
    table = {
        "Accuracy": means["accuracy"],
        "Mean confidence": means["confidence"],
        "Calibration error": means["calibration_error"],
        "Rows at confidence 0.99": means["confident"],
        "Wrong among them": 100 * means["confident_errors"] / means["confident"],
    }
    cells = pd.DataFrame(table).map("{:.1f}".format, na_action="ignore").fillna("")
    return format_table(cells.T.to_dict())
