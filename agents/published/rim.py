"""RIM: reliable influence maximisation (Zhang et al. 2021)."""

import numpy as np

from alenv import Graph, View, top

from .._shared import CLASSIFICATION_TASKS, get_two_hop_features, validate_fraction
from ._influence import InfluenceAgent

RELIABILITY_STEPS = 3


class RIM(InfluenceAgent):
    """Greedily activate the most nodes.

    Args:
        accuracy: The assumed accuracy of the oracle. At 1, every label is reliable.
        threshold: A node is activated where influence times reliability exceeds this.
        candidates: Number of most central pool nodes that are considered.
    """

    tasks = CLASSIFICATION_TASKS

    def __init__(
        self, accuracy: float = 1.0, threshold: float = 0.01, candidates: int = 2048
    ) -> None:
        super().__init__(candidates)
        validate_fraction("accuracy", accuracy)
        validate_fraction("threshold", threshold)
        self.accuracy, self.threshold = accuracy, threshold

    def select(self, view: View, n: int) -> np.ndarray:
        reliability = self.label_weights(view.graph, view.labelled, view.soft_labels)
        labelled_influence = self.get_influence(view, view.labelled).tocoo()
        inactive = np.ones(view.graph.num_nodes, np.float32)
        inactive[
            labelled_influence.col[
                labelled_influence.data * reliability[labelled_influence.row] > self.threshold
            ]
        ] = 0
        nodes = self.select_candidates(view, n)
        activates = self.get_influence(view, nodes) * self.accuracy > self.threshold
        selected: list[int] = []
        for _ in range(n):
            gains = activates @ inactive
            gains[selected] = -np.inf
            selected.append(top(gains, 1, self.rng)[0])
            inactive[activates[selected[-1:]].indices] = 0
        return nodes[selected]

    def label_weights(self, graph: Graph, nodes: np.ndarray, soft_labels: np.ndarray) -> np.ndarray:
        """Return each label's probability of being correct, from its similarity to its class."""
        reliability = np.full(len(nodes), float(self.accuracy))
        if self.accuracy == 1:
            return reliability
        features, labels = get_two_hop_features(graph)[nodes], soft_labels.argmax(axis=1)
        similarity = np.clip(features @ features.T, 0, 1)
        p_correct = self.accuracy * similarity
        p_incorrect = (1 - self.accuracy) * (1 - similarity) / max(soft_labels.shape[1] - 1, 1)
        # A label's vote for itself is the oracle's accuracy, which the only label of a class keeps.
        votes = p_correct / (p_correct + p_incorrect)
        np.fill_diagonal(votes, self.accuracy)
        is_same_class = labels[:, None] == labels
        for _ in range(RELIABILITY_STEPS):
            reliability = (is_same_class * votes) @ reliability / (is_same_class @ reliability)
        return reliability
