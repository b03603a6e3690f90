"""ALG: the largest effective receptive field (Zhang et al. 2021)."""

from collections import deque

import numpy as np

from alenv import View, percentile, top, validate_integer

from .._shared import CLASSIFICATION_TASKS, compute_entropy, get_two_hop_features
from ._influence import InfluenceAgent
from ._kmeans import compute_density


class ALG(InfluenceAgent):
    """Greedily cover the most node weight within two hops, under equal class quotas.

    As the budget is spent, a node's weight moves from its representativeness to the committee's
    disagreement about it.

    Args:
        committee: Number of past rounds whose classifiers form the committee.
        candidates: Number of most central pool nodes that are considered.
    """

    tasks = CLASSIFICATION_TASKS

    def __init__(self, committee: int = 4, candidates: int = 2048) -> None:
        super().__init__(candidates)
        validate_integer("committee", committee, 2)
        self.committee = int(committee)

    def reset(self, view: View, rng: np.random.Generator) -> None:
        super().reset(view, rng)
        self._representativeness = compute_density(
            get_two_hop_features(view.graph), view.num_classes, rng
        )
        self._committee_outputs: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=self.committee)

    def select(self, view: View, n: int) -> np.ndarray:
        self._committee_outputs.append((view.probabilities, compute_entropy(view.probabilities)))
        nodes = self.select_candidates(view, n)
        receptive_fields = self.get_influence(view, nodes).sign()
        uncovered_weights = self.compute_node_weights(view)
        uncovered_weights[self.get_influence(view, view.labelled).indices] = 0
        predictions = view.probabilities[nodes].argmax(axis=1)
        class_counts = np.bincount(view.labels, minlength=view.num_classes)
        quota = (len(view.labelled) + n) / view.num_classes
        is_available = np.ones(len(nodes), bool)
        selected = []
        for _ in range(n):
            is_eligible = is_available & (class_counts < quota)[predictions]
            gains = np.where(
                is_eligible if is_eligible.any() else is_available,
                receptive_fields @ uncovered_weights,
                -np.inf,
            )
            (best_index,) = top(gains, 1, self.rng)
            selected.append(best_index)
            is_available[best_index] = False
            class_counts[predictions[best_index]] += 1
            uncovered_weights[receptive_fields[[best_index]].indices] = 0
        return nodes[selected]

    def compute_node_weights(self, view: View) -> np.ndarray:
        """Return each node's weight in the coverage objective, of shape (node_count,)."""
        predictions, entropies = zip(*self._committee_outputs, strict=True)
        # The Jensen-Shannon divergence: the members' mean distance from their consensus.
        disagreement = compute_entropy(np.mean(predictions, axis=0)) - np.mean(entropies, axis=0)
        # Representativeness counts alone at first, and disagreement at the end of the budget.
        share = float(np.cos(np.pi / 2 * view.progress))
        return share * self._representativeness + (1 - share) * percentile(disagreement)
