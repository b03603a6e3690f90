"""IGP: information gain propagation, with yes/no questions (Zhang et al. 2022)."""

import numpy as np
from scipy import sparse

from alenv import View, YesNoQuestion, top

from .._shared import CLASSIFICATION_TASKS, compute_entropy
from ._influence import InfluenceAgent


class IGP(InfluenceAgent):
    """Query where the answer is expected to reduce the entropy of two-hop propagated labels most.

    A node that was never queried holds the uniform label. Within a batch, a selected node holds its
    expected answer.

    Args:
        candidates: Number of most central pool nodes that are considered.
    """

    tasks = CLASSIFICATION_TASKS

    oracle = "yes-no"

    def __init__(self, candidates: int = 32) -> None:
        super().__init__(candidates)

    def select(self, view: View, n: int) -> np.ndarray:
        labels = np.full(view.probabilities.shape, 1 / view.num_classes, np.float32)
        labels[view.labelled] = view.soft_labels
        propagated = view.graph.neighbour_mean(view.graph.neighbour_mean(labels))
        nodes = self.select_candidates(view, n)
        influence, question = self.get_influence(view, nodes), YesNoQuestion.about(view, nodes)
        p_yes = question.chance[:, None]
        shifts = p_yes * question.if_yes + (1 - p_yes) * question.if_no - labels[nodes]
        selected: list[int] = []
        for _ in range(n):
            gains = compute_expected_gains(propagated, influence, labels[nodes], question)
            gains[selected] = -np.inf
            selected.append(top(gains, 1, self.rng)[0])
            row = influence[selected[-1:]]
            propagated[row.indices] += row.data[:, None] * shifts[selected[-1]]
        return nodes[selected]


def compute_expected_gains(
    propagated: np.ndarray, influence: sparse.csr_array, labels: np.ndarray, question: YesNoQuestion
) -> np.ndarray:
    """For each row of `influence`, return the expected reduction of `propagated`'s entropy."""
    lengths = np.diff(influence.indptr)
    before = propagated.take(influence.indices, axis=0)
    reductions = compute_entropy(before)
    for probability, answer in (
        (question.chance, question.if_yes),
        (1 - question.chance, question.if_no),
    ):
        after = before + influence.data[:, None] * np.repeat(answer - labels, lengths, axis=0)
        reductions -= np.repeat(probability, lengths) * compute_entropy(after)
    return sparse.csr_array((reductions, influence.indices, influence.indptr), influence.shape).sum(
        axis=1
    )
