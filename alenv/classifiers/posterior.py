"""The Gaussian posterior of a linear model, and what one more label would do to it.

A node with the basis column x has the variance x' S x. Its label, observed with noise v, subtracts
s s' from the covariance S, where s = S x / sqrt(x' S x + v). With M the weighted mean of y y' over
the nodes y, their mean variance then falls by x' S M S x / (x' S x + v).

Every array may have a leading batch axis of episodes.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from alenv.utils.arrays import (
    Array,
    dot_rows,
    gather_rows,
    get_namespace,
    is_tensor,
    move_to_device_of,
    sum_outer_products,
)
from alenv.utils.batches import SHARED, map_in_blocks

NODE_SAMPLE_SIZE = 4096
"""Sums over the graph run over a sample of at most this many nodes."""
BLOCK_SIZE = 512
"""Candidates whose products fit in the processor's cache."""
LOOKAHEAD_NOISE = 0.3


@dataclass(frozen=True, eq=False)
class Posterior:
    """The posterior of one output, within R directions. It implements `PosteriorProtocol`.

    Attributes:
        basis: Shape (R, N).
        covariance: Of the coefficients of `basis`, shape (R, R).
        sample: Rows of the node sample over which sums on the graph are taken.
        sample_basis: `basis[:, sample]`.
        trust: Probability, given the labels, that the graph predicts them.
        view_weights: The fitted weight of each kernel, by name.
    """

    basis: Array
    covariance: Array
    sample: np.ndarray | slice = field(metadata=SHARED)
    sample_basis: Array
    trust: Array
    view_weights: dict[str, float]

    def select_rows(self, rows: np.ndarray) -> Posterior:
        basis = self.basis.take(rows, axis=1)
        return replace(self, basis=basis, sample=slice(None), sample_basis=basis)

    def lookahead(self, importance: Array | None, candidates: np.ndarray | None) -> Lookahead:
        points = self.basis if candidates is None else self.basis.take(candidates, axis=1)
        if importance is None:
            return Lookahead(points, self.covariance, None)
        moments = map_in_blocks(_compute_moments, self.sample_basis, importance)
        return Lookahead(points, self.covariance, moments)


class Lookahead:
    """For each candidate, how much its label would lower the weighted mean variance of all nodes.

    A Gaussian's variance does not depend on the label, so queries can be assumed one by one.
    No array is modified in place, so shallow copies are independent.
    """

    def __init__(self, points: Array, covariance: Array, moments: Array | None) -> None:
        self._points, self._covariance, self._moments = points, covariance, moments
        self.variance = map_in_blocks(_evaluate_quadratic_form, covariance, points)
        if moments is not None:
            matrix = covariance @ moments @ covariance
            self._numerator = map_in_blocks(_evaluate_quadratic_form, matrix, points)

    @property
    def reduction(self) -> Array:
        return self._numerator.clip(min=0) / (self.variance + LOOKAHEAD_NOISE)

    def assume(self, candidate: Array) -> None:
        """Apply the rank-one update for a label of `candidate`; -1 stands for none."""
        xp = get_namespace(self._points)
        index = (candidate if is_tensor(candidate) else np.asarray(candidate))[..., None]
        step = gather_rows(self._points.mT, index) @ self._covariance
        step /= xp.sqrt(gather_rows(self.variance[..., None], index) + LOOKAHEAD_NOISE)
        step *= move_to_device_of(index[..., None] >= 0, step)
        covariances = (step @ self._points)[..., 0, :]
        if self._moments is not None:
            weighted_step = step @ self._moments
            overlap = (weighted_step @ self._covariance @ self._points)[..., 0, :]
            change = covariances * (covariances * (step * weighted_step).sum(axis=-1) - 2 * overlap)
            self._numerator = self._numerator + change
        self.variance = self.variance - covariances * covariances
        self._covariance = self._covariance - sum_outer_products(step, step)


def _compute_moments(points: Array, weights: Array) -> Array:
    """The mean of w x x' over the columns x with the weights w."""
    weighted = points * get_namespace(weights).sqrt(weights / weights.shape[-1])[..., None, :]
    return weighted @ weighted.mT


def _evaluate_quadratic_form(matrix: Array, points: Array) -> Array:
    """x' A x for each column x."""
    if is_tensor(points):
        return (matrix @ points).mul_(points).sum(dim=-2)
    blocks = (
        points[..., start : start + BLOCK_SIZE] for start in range(0, points.shape[-1], BLOCK_SIZE)
    )
    return np.concat([dot_rows((matrix @ x).mT, x.mT) for x in blocks], axis=-1)
