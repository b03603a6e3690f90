"""TypiClust: typical nodes of clusters that have no label (Hacohen et al. 2022).

typicality(x) = 1 / (mean distance from x to its K nearest neighbours in its cluster)
"""

import numpy as np

from alenv import Agent, View, top, validate_integer

from .._shared import get_two_hop_features, sample_rows
from ._kmeans import assign_clusters, compute_squared_distances

# As in the authors' code: no more clusters than this, and none so small that density means nothing.
MAX_CLUSTERS = 500
MIN_CLUSTER_SIZE = 6
MAX_COMPARED_POINTS = 2048
"""Typicality takes all pairs of a cluster, so a larger one is sampled."""


class TypiClust(Agent):
    """Fit as many clusters as there will be labels, and select the most typical node of each.

    Clusters with the fewest labels come first, and among those the largest.

    Args:
        neighbours: K in the definition of typicality.
    """

    def __init__(self, neighbours: int = 20) -> None:
        validate_integer("neighbours", neighbours, 1)
        self.neighbours = neighbours

    def select(self, view: View, n: int) -> np.ndarray:
        # An oracle can leave a node both labelled and in the pool.
        nodes = np.union1d(view.pool, view.labelled)
        points = get_two_hop_features(view.graph)[nodes]
        clusters = assign_clusters(points, min(len(view.labelled) + n, MAX_CLUSTERS), self.rng)
        sizes, is_available = np.bincount(clusters), view.mask[nodes]
        label_counts = np.bincount(clusters[np.isin(nodes, view.labelled)], minlength=len(sizes))
        selected = []
        for _ in range(n):
            cluster = min(
                np.unique(clusters[is_available]),
                key=lambda c: (sizes[c] < MIN_CLUSTER_SIZE, label_counts[c], -sizes[c]),
            )
            members = sample_rows(
                np.flatnonzero(is_available & (clusters == cluster)), MAX_COMPARED_POINTS, self.rng
            )
            (densest,) = top(
                -sum_neighbour_distances(points[members], self.neighbours), 1, self.rng
            )
            selected.append(members[densest])
            is_available[selected[-1]] = False
            label_counts[cluster] += 1
        return nodes[selected]


def sum_neighbour_distances(points: np.ndarray, neighbours: int) -> np.ndarray:
    """Sum each point's distances to its nearest neighbours: at most half of all points."""
    count = min(neighbours, len(points) // 2)
    # The nearest is the point itself, which adds nothing.
    nearest = np.partition(compute_squared_distances(points, points), count, axis=1)[:, : count + 1]
    return np.sqrt(nearest).sum(axis=1)
