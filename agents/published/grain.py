"""Grain with ball diversity: diversified influence maximisation (Zhang et al. 2021).

A set S of nodes activates those on which one of them has a two-hop influence above a threshold.
A node's ball holds the nodes within a radius of it in two-hop features. Grain greedily raises

    F(S) = share of nodes that S activates + share of nodes in the balls of the activated.
"""

import numpy as np
from scipy import sparse

from alenv import Graph, View, top, validate_range

from .._shared import get_two_hop_features, sample_rows, validate_fraction
from ._influence import CHUNK_ENTRIES, InfluenceAgent
from ._kmeans import MAX_POINTS, compute_squared_distances

MAX_BALL_SHARE = 0.1
"""Above this, a few queries cover every node and the balls are no longer sparse."""
DISTANCE_TOLERANCE = 1e-5
"""Squared distances of unit rows that differ by less are equal."""


class Grain(InfluenceAgent):
    """Greedily maximise F. It reads no label and no prediction.

    Args:
        threshold: The influence above which a node is activated.
        ball: The fraction of node pairs that lie within the radius.
        candidates: Number of most central pool nodes that are considered.
    """

    def __init__(
        self, threshold: float = 0.01, ball: float = 0.002, candidates: int = 2048
    ) -> None:
        super().__init__(candidates)
        validate_fraction("threshold", threshold)
        validate_range("ball", ball, 0, MAX_BALL_SHARE)
        self.threshold, self.ball = threshold, ball

    def select(self, view: View, n: int) -> np.ndarray:
        nodes, balls = self.select_candidates(view, n), get_balls(view.graph, self.ball)
        activates = (
            self.get_influence(view, np.concatenate([nodes, view.labelled])) > self.threshold
        )
        # One column for each node to activate, then one for each node to have in a ball.
        coverage = sparse.hstack([activates, activates @ balls], format="csr")
        column_weights = np.concatenate([np.full(count, 1 / count) for count in balls.shape])
        column_weights[coverage[len(nodes) :].indices] = 0
        coverage = coverage[: len(nodes)].astype(column_weights.dtype)
        selected: list[int] = []
        while len(selected) < n:
            gains = coverage @ column_weights
            gains[selected] = -1
            selected.extend(top(gains, 1, self.rng))
            column_weights[coverage[selected[-1:]].indices] = 0
        return nodes[selected]


def get_balls(graph: Graph, share: float) -> sparse.csr_array:
    """Return a matrix whose entry (i, j) says whether node i's ball holds sampled node j."""

    def compute_pairs() -> np.ndarray:
        features = get_two_hop_features(graph)
        sampled = sample_rows(features, MAX_POINTS, np.random.default_rng(0))
        pair_distances = compute_squared_distances(sampled, sampled)[
            ~np.tri(len(sampled), dtype=bool)
        ]
        # Just inside, or a graph of many equal nodes would have them all in every ball.
        squared_radius = (
            np.quantile(pair_distances, share) - DISTANCE_TOLERANCE if len(pair_distances) else 0
        )
        chunk_size = CHUNK_ENTRIES // len(sampled)
        chunks = [
            np.argwhere(
                compute_squared_distances(features[start : start + chunk_size], sampled)
                < squared_radius
            )
            + np.array([start, 0])
            for start in range(0, len(features), chunk_size)
        ]
        return np.concatenate(chunks).astype(np.int32)

    rows, columns = graph.derived(f"grain-balls-v1-{MAX_POINTS}-{share}", compute_pairs).T
    shape = (graph.num_nodes, min(graph.num_nodes, MAX_POINTS))
    return sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape)
