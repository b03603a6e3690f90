import pandas as pd
import pytest


@pytest.fixture(scope="session")
def build_table():
    """A results table from {(graph, agent): one curve for each seed}."""

    def build_table(curves, budget_points=(10, 20, 40), classifier="bayes"):
        rows = [
            (graph, classifier, agent, seed, labels, score, score / 2, 0.0, 0.0)
            for (graph, agent), seeds in curves.items()
            for seed, curve in enumerate(seeds)
            for labels, score in zip(budget_points, curve, strict=True)
        ]
        columns = ["graph", "classifier", "agent", "seed", "labels", "micro_f1", "macro_f1"]
        return pd.DataFrame(rows, columns=[*columns, "replaced", "seconds"])

    return build_table
