"""GraphPart: medoids within the parts of a partition (Ma et al. 2023)."""

import numpy as np

from alenv import Agent, Graph, View, top, validate_integer

from .._shared import CLASSIFICATION_TASKS, get_two_hop_features
from ._communities import compute_group_means, detect_communities
from ._kmeans import compute_squared_distances, fit_kmeans, select_medoids


class GraphPart(Agent):
    """Allocate queries to parts in proportion to size, and select medoids in each part.

    Args:
        parts: Number of parts; by default the number of classes.
    """

    tasks = CLASSIFICATION_TASKS

    def __init__(self, parts: int | None = None) -> None:
        if parts is not None:
            validate_integer("parts", parts, 1)
        self.parts = parts

    def select(self, view: View, n: int) -> np.ndarray:
        node_parts = get_partition(
            view.graph, min(self.parts or view.num_classes, view.graph.num_nodes)
        )
        features = get_two_hop_features(view.graph)
        selected = []
        for part, count in zip(
            *np.unique(self._allocate_queries(view, node_parts, n), return_counts=True), strict=True
        ):
            nodes = np.flatnonzero(node_parts == part)
            pool = np.flatnonzero(view.mask[nodes])
            labelled = np.flatnonzero(np.isin(nodes, view.labelled))
            selected.append(
                nodes[select_medoids(features[nodes], pool, labelled, int(count), self.rng)]
            )
        return np.concatenate(selected)

    def _allocate_queries(self, view: View, node_parts: np.ndarray, n: int) -> list[int]:
        """Return the part of each query, by Sainte-Laguë's rule among parts with a pool node."""
        sizes = np.bincount(node_parts)
        label_counts = np.bincount(node_parts[view.labelled], minlength=len(sizes))
        pool_sizes = np.bincount(node_parts[view.pool], minlength=len(sizes))
        allocation = []
        for _ in range(n):
            (part,) = top((pool_sizes > 0) * sizes / (label_counts + 0.5), 1, self.rng)
            label_counts[part] += 1
            pool_sizes[part] -= 1
            allocation.append(part)
        return allocation


def get_partition(graph: Graph, parts: int) -> np.ndarray:
    """Return each node's part: communities of the untyped graph, merged by feature similarity."""

    def compute() -> np.ndarray:
        rng = np.random.default_rng(0)
        adjacency, target_rows = graph.untyped()
        means = compute_group_means(
            get_two_hop_features(graph), detect_communities(adjacency, rng)[target_rows]
        )
        return compute_squared_distances(fit_kmeans(means, parts, rng), means).argmin(axis=0)

    return graph.derived(f"graphpart-v1-{parts}", compute)
