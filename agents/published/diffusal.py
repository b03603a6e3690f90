"""DiffusAL: diversity, uncertainty and importance from graph diffusion (Gilhuber et al. 2023).

With S the GCN step, personalised PageRank is P_a = a inv(I - (1 - a) S). The diffusion matrix is

    D = sum over the restart probabilities a of P_a, each with its rows scaled to sum to 1.

    importance(v) = the sum of column v of D
    diversity(v)  = 1 - (labels in v's k-means cluster of the rows of D X) / (all labels)
    score(v)      = entropy(v) importance(v) diversity(v)
"""

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from alenv import (
    Agent,
    Graph,
    View,
    compute_principal_components,
    node_inputs,
    top,
    validate_integer,
)

from .._shared import CLASSIFICATION_TASKS, FEATURE_DIMENSION
from ._kmeans import assign_clusters, select_medoids

# Both are the authors' settings.
RESTART_PROBABILITIES = (0.05, 0.1, 0.2)
CLUSTERS_PER_CLASS = 2
TOLERANCE = 1e-4
"""The solver's relative residual: close to what single precision can reach."""


class DiffusAL(Agent):
    """Select the best score, one node at a time. Without any label, select medoids.

    Args:
        clusters: Number of k-means clusters; by default two for each class.
    """

    tasks = CLASSIFICATION_TASKS

    def __init__(self, clusters: int | None = None) -> None:
        if clusters is not None:
            validate_integer("clusters", clusters, 1)
        self.clusters = clusters

    def select(self, view: View, n: int) -> np.ndarray:
        if not len(view.labelled):
            return select_medoids(
                get_diffused_features(view.graph), view.pool, view.labelled, n, self.rng
            )
        count = min(self.clusters or CLUSTERS_PER_CLASS * view.num_classes, view.graph.num_nodes)
        clusters = get_clusters(view.graph, count)
        label_counts = np.bincount(clusters[view.labelled], minlength=count)
        base_scores = (view.state("entropy") * get_importance(view.graph))[view.pool]
        pool_clusters = clusters[view.pool]
        selected: list[int] = []
        for _ in range(n):
            scores = base_scores * (1 - label_counts / label_counts.sum())[pool_clusters]
            scores[selected] = -np.inf
            selected.append(top(scores, 1, self.rng)[0])
            label_counts[pool_clusters[selected[-1]]] += 1
        return view.pool[selected]


def get_importance(graph: Graph) -> np.ndarray:
    """Return the column sums of D."""

    def compute() -> np.ndarray:
        # P_a is symmetric, so scaling its rows and summing its columns is one more product.
        sums = [
            _apply_pagerank(graph, a, 1 / _compute_row_sums(graph, a))
            for a in RESTART_PROBABILITIES
        ]
        return np.sum(sums, axis=0)[:, 0]

    return graph.derived("diffusal-importance-v1", compute)


def get_diffused_features(graph: Graph) -> np.ndarray:
    """Return D X, with X reduced by PCA."""

    def compute() -> np.ndarray:
        inputs = node_inputs(graph)
        # D keeps constants as they are, so centring changes no distance.
        x = compute_principal_components(
            inputs - inputs.mean(axis=0), min(FEATURE_DIMENSION, inputs.shape[1])
        )
        return np.sum(
            [
                _apply_pagerank(graph, a, x) / _compute_row_sums(graph, a)
                for a in RESTART_PROBABILITIES
            ],
            axis=0,
        )

    return graph.derived(f"diffusal-features-v1-{FEATURE_DIMENSION}", compute)


def get_clusters(graph: Graph, count: int) -> np.ndarray:
    """Return each node's cluster among `count` k-means clusters of the rows of D X."""
    return graph.derived(
        f"diffusal-clusters-v1-{FEATURE_DIMENSION}-{count}",
        lambda: assign_clusters(get_diffused_features(graph), count, np.random.default_rng(0)),
    )


def _compute_row_sums(graph: Graph, restart: float) -> np.ndarray:
    return _apply_pagerank(graph, restart, np.ones((graph.num_nodes, 1), np.float32))


def _apply_pagerank(graph: Graph, restart: float, x: np.ndarray) -> np.ndarray:
    """Return P_a x, by conjugate gradients on all columns as one vector."""

    def apply_system(flat: np.ndarray) -> np.ndarray:
        return flat - (1 - restart) * graph.propagate(flat.reshape(x.shape)).ravel()

    operator = LinearOperator((x.size, x.size), apply_system, dtype=x.dtype)
    return cg(operator, restart * x.ravel(), rtol=TOLERANCE)[0].reshape(x.shape)
