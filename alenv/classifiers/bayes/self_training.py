"""Self-training: the unlabelled nodes' predictions are fed back as weak labels.

It works on the basis coefficients W, with the covariance S. The predictions P of n nodes with the
basis columns B count as k labels in all. Since B B' / n = I, they move W by

    S inv(S + I / k) (B P / n - W).
"""

from typing import NamedTuple

import numpy as np

from alenv.utils.arrays import softmax

PSEUDO_LABELS_PER_CLASS, MAX_PSEUDO_LABELS = 8, 64
"""More would outweigh the real labels when classes are many."""
PSEUDO_SHARPNESS = 6
"""For outputs scaled to a root mean square of 1, this gives nearly hard labels."""
SINKHORN_STEPS = 3
"""It is stopped early, since the labels' class shares are only a rough estimate."""
MAX_LABELS = 300
"""The strength decays from half this label count on. Beyond it, no graph gained accuracy."""
MIN_SKILL, FULL_SKILL = -0.1, 0.3
"""The share of the majority class's errors that held-out predictions avoid. Below the first,
self-training only did harm; above the second, it helped.
"""


class Coefficients(NamedTuple):
    """Basis weights of shape (R, C) and class offsets of shape (C,)."""

    basis_weights: np.ndarray
    offsets: np.ndarray

    @property
    def rms(self) -> float:
        """The root mean square of the outputs."""
        return float(np.sqrt(sum(np.vdot(part, part) for part in self) / len(self.offsets)))

    def compute_outputs(self, basis: np.ndarray) -> np.ndarray:
        """Return the outputs, shape (C, n), of `basis` columns of shape (R, n)."""
        return self.basis_weights.T.astype(np.float32) @ basis + self.offsets[:, None]


def compute_self_training_strength(held_out: np.ndarray, labels: np.ndarray) -> float:
    """Return a strength from 0 to 1, given labels (L, C) and their held-out outputs (C, L)."""
    if not len(labels):
        return 0.0
    accuracy = labels[np.arange(len(labels)), held_out.argmax(axis=0)].mean()
    majority_share = labels.mean(axis=0).max()
    skill = (accuracy - majority_share) / max(1 - majority_share, 1e-3)
    decay = min(max(2 - 2 * len(labels) / MAX_LABELS, 0), 1)
    return decay * float(np.interp(skill, (MIN_SKILL, FULL_SKILL), (0, 1)))


def self_train(
    initial: Coefficients,
    covariance: np.ndarray,
    basis: np.ndarray,
    counts: np.ndarray,
    rounds: int,
) -> tuple[np.ndarray, float]:
    """Run `rounds` of self-training.

    Args:
        initial: The supervised solution.
        covariance: S, shape (R, R).
        basis: B, shape (R, n).
        counts: Label count of each class, shape (C,).
        rounds: Number of rounds.

    Returns:
        The shift of the basis weights, and the factor that undoes the confidence which it adds.
    """
    class_count, current = len(counts), initial
    if initial.rms < 1e-9:
        return np.zeros_like(initial.basis_weights), 1.0
    pseudo_noise = np.eye(len(basis)) / min(
        PSEUDO_LABELS_PER_CLASS * class_count, MAX_PSEUDO_LABELS
    )
    gain = np.linalg.solve(covariance + pseudo_noise, covariance).T
    outputs = first = initial.compute_outputs(basis)
    for _ in range(rounds):
        pseudo_labels = _match_class_shares(
            softmax(outputs * (PSEUDO_SHARPNESS / current.rms), 0), counts
        )
        pseudo_labels -= (1 / class_count + initial.offsets)[:, None]
        shift = gain @ (basis @ pseudo_labels.T / basis.shape[1] - initial.basis_weights)
        current = Coefficients(initial.basis_weights + shift, initial.offsets)
        outputs = current.compute_outputs(basis)
    before, after = (max(float(each.max(axis=0).mean()), 1e-9) for each in (first, outputs))
    return current.basis_weights - initial.basis_weights, before / after


def _match_class_shares(pseudo_labels: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Scale toward the labels' class shares, so that no class vanishes."""
    target_shares = ((counts + 1) / (counts + 1).sum()).astype(np.float32)
    count = pseudo_labels.shape[1]
    by_class, by_node = np.ones(len(counts), np.float32), np.ones(count, np.float32)
    for _ in range(SINKHORN_STEPS):
        by_class *= target_shares / (by_class * (pseudo_labels @ by_node) / count + 1e-6)
        by_node = 1 / (by_class @ pseudo_labels)
    return pseudo_labels * by_node * by_class[:, None]
