"""Kernel weights and noise correlations, fitted by marginal likelihood.

With K the weighted sum of all kernels, offsets and noise included, and A = inv(K) Y, one step of
MacKay's (1992) fixed-point iteration sets the weight w of the kernel G, with prior weight p, to

    (w tr(A' G A) n / tr(Y' A) + strength p) / (tr(inv(K) G) + strength).

That is the fit which G explains over the degrees of freedom which it uses, under a gamma prior.

The noise is correlated within groups. With B_g the same-group kernel of the grouping g and r_g its
share, the noise matrix of labels with weight 1 is

    (1 - sum of r_g) I + sum of r_g B_g.

If no two labels share a group this is I, so a grouping changes nothing until they do.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas
from scipy.special import expit, logit, softmax

from alenv.utils.arrays import invert_positive_definite

PRIOR_OFFSET, PRIOR_NOISE = 0.03, 0.5
"""Prior variances of the class offsets and of the noise."""
MIN_NOISE, MAX_OFFSET = 1e-3, 10.0
"""Nearly constant labels would otherwise make K singular."""
KERNEL_STRENGTH, OFFSET_STRENGTH, NOISE_STRENGTH = 3.0, 7.0, 6.0
"""Strength of each variance's prior."""
TRUST_SLOPE, PRIOR_TRUST = 2.5, 2.0
"""In log odds. The evidence counts more than once, so that a poor kernel misleads few queries."""
MIN_STEPS, MAX_STEPS, LABELS_PER_STEP = 3, 8, 30
"""Early stopping keeps the weights near their priors while labels are few."""
SMOOTHING_HALF_LIFE = 150
"""The label count at which half of the extra smoothing remains."""
GROUP_FRACTIONS = np.array([0, 0.15, 0.4, 0.7, 0.92])
"""Candidate fractions of the remaining noise that one grouping explains."""
WEAK_GROUP_PRIOR = np.array([0.8, 0.14, 0.04, 0.01, 0.01])
STRONG_GROUP_PRIOR = np.array([0.02, 0.02, 0.06, 0.2, 0.7])
"""Priors over `GROUP_FRACTIONS`, mixed according to a grouping's homogeneity and evidence."""
HOMOGENEITY_RANGE, STRONG_GROUP_PROBABILITIES = (0.05, 0.4), (0.1, 0.95)
MAX_GROUP_SHARE = 0.96
"""Some noise stays independent, so that conflicting labels in one group keep K invertible."""


class KernelWeights(NamedTuple):
    """The fitted variances.

    Attributes:
        kernels: Weight of each kernel; they sum to 1.
        offset: Variance of the class offsets.
        noise: Variance of the noise, group effects included.
        evidence: Log odds of the labels under the model, against labels that ignore the graph.
    """

    kernels: np.ndarray
    offset: float
    noise: float
    evidence: float

    @property
    def trust(self) -> float:
        """Probability that the graph predicts the labels."""
        return float(expit(TRUST_SLOPE * self.evidence + PRIOR_TRUST))


def smooth_noise(fitted_noise: float, label_count: int = 0) -> float:
    """Raise the fitted noise: ranking classes needs more smoothing than explaining labels does."""
    decay = 1 + (label_count / SMOOTHING_HALF_LIFE) ** 2
    return 0.1 + fitted_noise + (0.15 + 0.5 * fitted_noise) / decay


def compute_independent_noise(weights: np.ndarray, group_share: float) -> np.ndarray:
    """Return each label's relative noise variance that remains beside the group effects."""
    return np.maximum(1 / weights - group_share, (1 - group_share) / weights)


def build_noise_matrix(
    weights: np.ndarray, group_matrices: Sequence[np.ndarray], shares: np.ndarray
) -> np.ndarray:
    """Return the relative noise covariance of L labels, shape (L, L)."""
    matrix = np.diag(compute_independent_noise(weights, shares.sum()))
    for share, group_matrix in zip(shares, group_matrices, strict=True):
        np.add(matrix, share, out=matrix, where=group_matrix)
    return matrix


def fit_kernel_weights(
    matrices: Sequence[np.ndarray],
    targets: np.ndarray,
    weights: np.ndarray,
    priors: np.ndarray,
    noise_matrix: np.ndarray,
) -> KernelWeights:
    """Fit the variances of V kernels, of the offsets and of the noise.

    Args:
        matrices: V kernel matrices of shape (L, L).
        targets: Centred labels, shape (L, C).
        weights: Loss weights, shape (L,).
        priors: Prior kernel weights that sum to 1, shape (V,).
        noise_matrix: Result of `build_noise_matrix`.

    Returns:
        The fitted variances, or the priors if the labels are too few or constant.
    """
    count, output_count = targets.shape
    if not _is_informative(targets):
        return KernelWeights(priors, PRIOR_OFFSET, PRIOR_NOISE, 0.0)
    stacked = np.empty((len(priors) + 2, count, count), np.float32)
    for index, matrix in enumerate([*matrices, np.ones(1), noise_matrix]):
        stacked[index] = matrix
    kernels = stacked.reshape(len(stacked), -1)
    strengths = np.array([*[KERNEL_STRENGTH] * len(priors), OFFSET_STRENGTH, NOISE_STRENGTH])
    variances = prior_variances = np.array([*priors, PRIOR_OFFSET, PRIOR_NOISE])
    for _ in range(np.clip(count // LABELS_PER_STEP + 2, MIN_STEPS, MAX_STEPS)):
        offset_ratio = variances[-2] / variances[-1]
        covariance = (variances.astype(np.float32) @ kernels).reshape(count, count)
        inverse, log_determinant = invert_positive_definite(covariance.astype(np.float64))
        dual = inverse @ targets
        quadratic_form = np.vdot(targets, dual)
        factors = np.stack([dual @ dual.T * (count / quadratic_form), inverse], dtype=np.float32)
        explained, freedom = (factors.reshape(2, -1) @ kernels.T).clip(min=0)
        variances = (variances * explained + strengths * prior_variances) / (freedom + strengths)
        variances /= variances[:-2].sum()
        variances[-2:] = min(variances[-2], MAX_OFFSET), max(variances[-1], MIN_NOISE)
    # The null model has offsets and independent noise. The overall scale is fitted in both.
    inflation, totals = 1 + weights.sum() * offset_ratio, weights @ targets
    null_quadratic_form = weights @ np.square(targets).sum(axis=1)
    null_quadratic_form -= offset_ratio / inflation * totals @ totals
    null_log_determinant = np.log(inflation) - np.log(weights).sum()
    evidence = (
        null_log_determinant
        - log_determinant
        + count * np.log(null_quadratic_form / quadratic_form)
    )
    return KernelWeights(
        variances[:-2], variances[-2], variances[-1], evidence * max(output_count - 1, 1) / 2
    )


def fit_group_shares(
    signal: np.ndarray,
    group_matrices: Sequence[np.ndarray],
    priors: Sequence[np.ndarray],
    targets: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """Estimate the share of the noise that each grouping explains.

    Coarser groupings take their fraction of the noise first, and finer ones of the remainder. Each
    fraction in turn is set to its posterior mean over `GROUP_FRACTIONS`, given the others.

    Args:
        signal: Kernel matrix divided by the noise variance, shape (L, L).
        group_matrices: Same-group kernels of shape (L, L), finest first.
        priors: Result of `compute_group_prior` for each.
        targets: Centred labels, shape (L, C).
        weights: Loss weights, shape (L,).

    Returns:
        One share for each grouping; they sum to at most `MAX_GROUP_SHARE`.
    """
    fractions = np.array([prior @ GROUP_FRACTIONS for prior in priors])

    def score_fraction(index: int, fraction: float) -> float:
        fractions[index] = fraction
        covariance = build_noise_matrix(weights, group_matrices, _break_stick(fractions))
        covariance += signal
        return compute_log_likelihood(covariance, targets)

    for index, (matrix, prior) in enumerate(zip(group_matrices, priors, strict=True)):
        if matrix.sum() > len(matrix):
            scores = [score_fraction(index, fraction) for fraction in GROUP_FRACTIONS]
            posterior = softmax(np.array(scores) + np.log(prior))
            fractions[index] = posterior @ GROUP_FRACTIONS
    return _break_stick(fractions)


def compute_log_likelihood(covariance: np.ndarray, targets: np.ndarray) -> float:
    """Return the log marginal likelihood of `targets` at the best scale, up to a constant."""
    if not _is_informative(targets):
        return 0.0
    lower = np.linalg.cholesky(covariance)
    quadratic_form = np.square(blas.dtrsm(1, lower.T, targets, trans_a=True)).sum()
    # One-hot labels carry about two numbers' worth of evidence, however many classes there are.
    evidence_weight = np.clip(targets.shape[1] - 1, 1, 2)
    return -evidence_weight * (
        np.log(lower.diagonal()).sum() + len(targets) * np.log(quadratic_form) / 2
    )


def _is_informative(targets: np.ndarray) -> bool:
    return len(targets) >= 3 and np.abs(targets).max() >= 1e-6


def compute_group_prior(homogeneity: float, log_odds: float) -> np.ndarray:
    """Return the prior over `GROUP_FRACTIONS`, given indirect evidence that groups share labels.

    Args:
        homogeneity: `Grouping.homogeneity`.
        log_odds: By how much the groups' mean features explain the labels better than the nodes'.
    """
    strong = np.interp(homogeneity, HOMOGENEITY_RANGE, STRONG_GROUP_PROBABILITIES)
    strong = np.nan_to_num(strong, nan=np.mean(STRONG_GROUP_PROBABILITIES))
    strong = expit(logit(strong) + log_odds)
    return strong * STRONG_GROUP_PRIOR + (1 - strong) * WEAK_GROUP_PRIOR


def _break_stick(fractions: np.ndarray) -> np.ndarray:
    remainders = np.append(np.cumprod(1 - fractions[::-1])[::-1][1:], 1)
    shares = fractions * remainders
    return shares * min(MAX_GROUP_SHARE / max(shares.sum(), 1e-9), 1)
