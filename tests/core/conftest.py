import numpy as np
import pytest

import alenv


@pytest.fixture(scope="session")
def grouped_problem():
    """A graph and its labels: rows in 150 groups of uneven size, which their features identify."""
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(150), rng.geometric(0.1, 150))
    labels = rng.integers(5, size=150)[groups]
    labels = np.where(rng.random(len(groups)) < 0.01, (labels + 1) % 5, labels)
    features = rng.normal(size=(150, 6))[groups] + 0.5 * rng.normal(size=(len(groups), 6))
    edges = {("row", "in", "group"): (np.arange(len(groups)), groups)}
    graph = alenv.build_graph({"row": len(groups), "group": 150}, edges, "row", features=features)
    return graph, labels
