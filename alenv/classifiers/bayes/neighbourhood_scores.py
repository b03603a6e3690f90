"""Unnormalised z-scores, for classes that depend on magnitudes at a node or around it."""

import numpy as np

from alenv.classifiers.columns import MAX_MEASUREMENTS, standardise_columns
from alenv.classifiers.inputs import list_input_blocks, node_inputs
from alenv.graph import Graph
from alenv.graph.spectral import compute_principal_components

LEADING_COLUMNS = 16
"""Principal components of features that are too wide to use directly."""
MAX_COLUMNS = 64


def has_measurements(graph: Graph) -> bool:
    """Return whether any input block is narrow enough to use directly."""
    return any(block.width <= MAX_MEASUREMENTS for block in list_input_blocks(graph))


def compute_neighbourhood_scores(graph: Graph) -> np.ndarray:
    """Return z-scores, their one- and two-hop means and log degrees, of mean square norm 1."""

    def compute() -> np.ndarray:
        narrow = [
            block.compute_rows()
            for block in list_input_blocks(graph)
            if block.width <= MAX_MEASUREMENTS
        ]
        node_scores = (
            np.hstack(narrow)
            if narrow
            else compute_principal_components(node_inputs(graph), LEADING_COLUMNS)
        )
        one_hop = average_neighbours(graph, node_scores := standardise_columns(node_scores))
        degrees = [np.log1p(operator.degrees)[:, None] for operator in graph.operators]
        scores = standardise_columns(
            np.hstack([node_scores, one_hop, average_neighbours(graph, one_hop), *degrees])
        )
        if scores.shape[1] > MAX_COLUMNS:
            scores = compute_principal_components(scores, MAX_COLUMNS)
        return scores / np.float32(
            max(np.square(scores).sum(dtype=np.float64) / len(scores), 1) ** 0.5
        )

    return graph.derived("bayes-measures-v2", compute)


def average_neighbours(graph: Graph, x: np.ndarray) -> np.ndarray:
    """Return the mean of `x` over each node's neighbours, averaged over the meta-paths."""
    means = (op.count(x) / np.maximum(op.degrees, 1)[:, None] for op in graph.operators)
    return sum(means, np.zeros_like(x)) / len(graph.operators)
