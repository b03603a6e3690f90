"""The built-in family of source graphs, which needs no download."""

import numpy as np

from alenv.datasets import load_graph
from alenv.graph import Graph

METAPATHS = (["item-item"], ["item-tag-item"], ["item-item", "item-tag-item"], None)
"""From a plain graph to all three node types, whose hubs are uninformative."""


def make_random_graph(rng: np.random.Generator, label_kind: str = "classes") -> Graph:
    """Generate a graph with random classes, balance, homophily, node types and features."""
    features = int(rng.choice([0, 16, 32, 64]))
    return load_graph(
        "synthetic",
        metapaths=METAPATHS[rng.integers(len(METAPATHS))],
        label_kind=label_kind,
        nodes=1000,
        classes=int(rng.integers(2, 8)),
        features=features,
        degree=int(rng.integers(4, 10)),
        # Without features, only the edges can predict the classes.
        homophily=rng.uniform(0.3 if features else 0.6, 0.9),
        imbalance=rng.uniform(0, 1.2),
        signal=rng.uniform(1, 2.5),
        seed=int(rng.integers(2**32)),
    )
