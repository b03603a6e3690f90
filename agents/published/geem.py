"""GEEM: graph expected error minimisation (Regol et al. 2020)."""

import numpy as np
from scipy.special import expit

from alenv import Agent, View, top, validate_integer

from .._shared import CLASSIFICATION_TASKS, get_two_hop_features, sample_rows, validate_fraction

FINALISTS_PER_QUERY = 3
CHUNK_ENTRIES = 2**17


class GEEM(Agent):
    """Select the node whose label minimises the expected risk of a logistic model on SGC features.

    Within a batch, a selected node takes its predicted label.

    Args:
        candidates: Pool nodes that are sampled and scored in each round.
        evaluated: Nodes that are sampled in each round to estimate the risk.
        penalty: L2 penalty of the logistic model.
    """

    tasks = CLASSIFICATION_TASKS

    def __init__(self, candidates: int = 384, evaluated: int = 1024, penalty: float = 0.1) -> None:
        validate_integer("candidates", candidates, 1)
        validate_integer("evaluated", evaluated, 1)
        validate_fraction("penalty", penalty)
        self.candidates, self.evaluated, self.penalty = candidates, evaluated, penalty

    def select(self, view: View, n: int) -> np.ndarray:
        def get_inputs(nodes: np.ndarray) -> np.ndarray:
            return np.pad(
                get_two_hop_features(view.graph)[nodes], ((0, 0), (0, 1)), constant_values=1
            )

        unlabelled = np.ones(view.graph.num_nodes, bool)
        unlabelled[view.labelled] = False
        evaluated = get_inputs(
            sample_rows(np.flatnonzero(unlabelled | view.mask), self.evaluated, self.rng)
        )
        nodes = sample_rows(view.pool, max(self.candidates, n), self.rng)
        model = OneVsRestLogistic(get_inputs(view.labelled), view.soft_labels, self.penalty)
        selected = []
        for remaining in range(n, 0, -1):
            risks = model.compute_expected_risks(get_inputs(nodes), evaluated)
            ranked = nodes[top(-risks, min(FINALISTS_PER_QUERY * n, len(nodes)), self.rng)]
            selected.append(ranked[0])
            nodes = ranked[1:]
            if remaining > 1:
                model.add_predicted(get_inputs(ranked[:1]))
        return np.array(selected)


class OneVsRestLogistic:
    """One-vs-rest logistic regression that keeps its Hessians for the lookahead."""

    def __init__(self, inputs: np.ndarray, targets: np.ndarray, penalty: float) -> None:
        self._inputs, self._targets, self._penalty = inputs, targets, penalty
        self.weights = np.zeros((targets.shape[1], inputs.shape[1]), np.float32)
        self._fit()

    def add_predicted(self, row: np.ndarray) -> None:
        """Refit with one more input, of shape (1, dimension), labelled with its predicted class."""
        target = np.eye(len(self.weights), dtype=np.float32)[(row @ self.weights.T).argmax(axis=1)]
        self._inputs = np.concatenate([self._inputs, row])
        self._targets = np.concatenate([self._targets, target])
        self._fit()

    def _fit(self) -> None:
        """Newton's method on all classes at once, from the present weights."""
        x, prior = self._inputs, self._penalty * np.eye(self.weights.shape[1], dtype=np.float32)
        for _ in range(30):
            p = expit(self.weights @ x.T)
            self._hessians = (x.T * (p * (1 - p))[:, None]) @ x + prior
            gradients = (p - self._targets.T) @ x + self._penalty * self.weights
            steps = np.linalg.solve(self._hessians, gradients[..., None])[..., 0]
            # A full step can overshoot where the curvature is low, so no logit moves more than 2.
            logit_changes = np.abs(steps @ x.T).max(axis=1, keepdims=True, initial=0)
            self.weights -= steps / np.maximum(logit_changes / 2, 1)
            if logit_changes.max() < 0.05:
                break

    def compute_expected_risks(self, candidates: np.ndarray, evaluated: np.ndarray) -> np.ndarray:
        """1 minus the mean top probability after a refit, averaged over each candidate's labels.

        A refit takes the loss on earlier labels as quadratic and the new label's loss as it is.
        That leaves one unknown for each class: how far its weights move along one direction.
        """
        directions = candidates @ np.linalg.inv(self._hessians)
        variances = np.einsum("ckd,kd->ck", directions, candidates)
        logits = self.weights @ candidates.T
        if_negative, if_positive = -_solve_step(-logits, variances), _solve_step(logits, variances)
        current_logits = (self.weights @ evaluated.T)[:, None]
        confidence = np.empty_like(logits)
        size = max(1, CHUNK_ENTRIES // current_logits.size)
        for start in range(0, len(candidates), size):
            chunk = np.s_[:, start : start + size]
            covariances = directions[chunk] @ evaluated.T
            confidence[chunk] = _compute_mean_confidence(
                _sigmoid(current_logits + covariances * if_negative[chunk][..., None]),
                _sigmoid(current_logits + covariances * if_positive[chunk][..., None]),
            )
        probabilities = expit(logits)
        return 1 - (probabilities * confidence).sum(axis=0) / probabilities.sum(axis=0)


def _solve_step(logits: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """The root of a = 1 - sigmoid(logit + variance a), by bisection: the step for a target of 1."""
    step = np.full_like(logits, 0.5)
    for halving in range(2, 16):
        step += np.sign(_sigmoid(-logits - variances * step) - step) / 2**halving
    return step


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    # NumPy's exp is vectorised, and several times faster than SciPy's expit.
    return 1 / (1 + np.exp(np.minimum(-logits, 80)))


def _compute_mean_confidence(if_negative: np.ndarray, if_positive: np.ndarray) -> np.ndarray:
    """For each class y: the mean top probability if y alone takes its `if_positive` score."""
    best, prefix_max, suffix_max = if_positive.copy(), if_negative[0].copy(), if_negative[-1].copy()
    for y in range(1, len(best)):
        np.maximum(best[y], prefix_max, out=best[y])
        np.maximum(prefix_max, if_negative[y], out=prefix_max)
        np.maximum(best[-1 - y], suffix_max, out=best[-1 - y])
        np.maximum(suffix_max, if_negative[-1 - y], out=suffix_max)
    return (best / (if_negative.sum(axis=0) - if_negative + if_positive)).mean(axis=-1)
