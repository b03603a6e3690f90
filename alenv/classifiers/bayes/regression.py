"""The link for numbers: a fitted transform of skewed targets, and the removal of outliers.

The transform is T(y) = asinh(y / s), which is linear for |y| < s and logarithmic beyond. If T(y) is
normal with mean m and variance v, then y has the mean s sinh(m) exp(v / 2).
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from alenv.classifiers.bayes.kernel_weights import PRIOR_NOISE, PRIOR_OFFSET
from alenv.classifiers.bayes.links import Link, LooPredictor
from alenv.utils.arrays import invert_positive_definite, sample_rows

MIN_LABELS = 10
"""Fewer labels show neither skew nor outliers."""
RELATIVE_SCALES = (2.0, 0.5, 0.03)
"""Candidates for s, relative to the median magnitude of the nonzero labels."""
MIN_LOG_LIKELIHOOD_GAIN, MIN_GAIN_PER_LABEL = 3.0, 0.1
"""What a transform must gain over the identity, in nats, since it biases the predicted mean."""
MAX_ERROR_RATIO = 1.15
"""A transform may raise the leave-one-out squared error of the labels by at most this factor."""
OUTLIER_Z_SCORE, MIN_OUTLIER_DEVIATION = 5, 2.5
"""An outlier's residual is this many standard deviations of the residuals, and of the labels. The
second excludes labels that the model merely fits badly."""
MAX_OUTLIER_SHARE = 0.05
"""More outliers than this are a heavy tail."""
MIN_EXPLAINED_SHARE = 0.15
"""An extreme label is no outlier if other extreme labels predict this share of its residual."""
MAX_OUTLIER_PASSES = 6
MAX_CHECKED_LABELS, EXTREME_LABELS = 1000, 200
"""Of many labels, a sample and the most extreme ones are checked."""
MAX_LOG_VARIANCE = 4.0
"""Bounds the factor exp(v / 2), which a few large residuals would dominate."""


@dataclass(frozen=True)
class Transform:
    """T(y) = asinh(y / scale), or the identity if `scale` is None."""

    scale: float | None = None

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Return T(values) in double precision."""
        values = np.asarray(values, np.float64)
        return np.arcsinh(values / self.scale) if self.scale else values

    def invert(self, values: np.ndarray) -> np.ndarray:
        """Return the inverse of T at `values`."""
        return self.scale * np.sinh(values.clip(-300, 300)) if self.scale else values

    def compute_slope(self, values: np.ndarray) -> np.ndarray:
        """Return the derivative of the inverse of T at T(values)."""
        return np.hypot(values, self.scale) if self.scale else np.ones(np.shape(values))


@dataclass(frozen=True)
class RegressionLink(Link):
    """The mean of a label whose transform is normal around `mean + std f`.

    Attributes:
        transform: T.
        mean: Mean of the transformed labels.
        std: Standard deviation of the transformed labels.
        residual_variance: Held-out mean squared error of the transformed labels.
        lower_bound: 0 if enough labels are all non-negative, else minus infinity.
        is_outlier: Labels that the fit ignores, shape (L,).
    """

    transform: Transform = Transform()
    mean: float = 0.0
    std: float = 1.0
    residual_variance: float = 0.0
    lower_bound: float = -np.inf
    is_outlier: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))

    def select_transform(
        self, labels: np.ndarray, compute_kernel: Callable[[], np.ndarray]
    ) -> tuple[Self, np.ndarray]:
        values = labels[:, 0].astype(np.float64)
        if len(values) < MIN_LABELS or not np.ptp(values):
            return type(self)().encode(labels)
        kernel = compute_kernel() + PRIOR_OFFSET + PRIOR_NOISE * np.eye(len(values))
        inverse = invert_positive_definite(kernel)[0]

        def predict_loo(targets: np.ndarray, indices: np.ndarray) -> np.ndarray:
            return (targets - inverse @ targets / inverse.diagonal()[:, None])[indices]

        link = type(self)(_select_transform(values, inverse))
        link, targets = link.encode(labels, predict_loo)
        if link.is_outlier.any():  # They favour a logarithm, so choose again without them.
            inlier_mask = ~link.is_outlier
            inlier_inverse = invert_positive_definite(kernel[np.ix_(inlier_mask, inlier_mask)])[0]
            link = type(self)(_select_transform(values[inlier_mask], inlier_inverse))
            link, targets = link.encode(labels, predict_loo)
        return link, targets

    def encode(
        self, labels: np.ndarray, predict_loo: LooPredictor | None = None
    ) -> tuple[Self, np.ndarray]:
        values, is_outlier = self.transform.apply(labels), np.zeros(len(labels), bool)
        if predict_loo and len(values) >= MIN_LABELS:
            values, is_outlier = _replace_outliers(values, predict_loo)
        mean, std = _compute_moments(values)
        is_non_negative = len(labels) >= MIN_LABELS and labels[~is_outlier].min() >= 0
        link = type(self)(self.transform, mean, std, 0, 0 if is_non_negative else -np.inf)
        return replace(link, is_outlier=is_outlier), (values - mean) / std

    def calibrate(self, labels: np.ndarray, targets: np.ndarray, held_out: np.ndarray) -> Self:
        squared_error = np.square(targets - held_out.T).sum() / max(len(targets), 1)
        return replace(self, residual_variance=float(squared_error * self.std**2))

    def __call__(self, outputs: np.ndarray) -> np.ndarray:
        values = self.transform.invert(self.mean + self.std * outputs.astype(np.float64))
        if self.transform.scale:
            values = values * np.exp(min(self.residual_variance, MAX_LOG_VARIANCE) / 2)
        return values.clip(min=self.lower_bound)


def _compute_moments(values: np.ndarray) -> tuple[float, float]:
    if not len(values):
        return 0.0, 1.0
    deviations = values - (mean := float(values.mean()))
    return mean, float(np.vdot(deviations, deviations) / len(values)) ** 0.5 or 1.0


def _select_transform(values: np.ndarray, inverse: np.ndarray) -> Transform:
    """Maximise the marginal likelihood of `values`, given the `inverse` of their kernel matrix."""
    if not np.ptp(values):
        return Transform()
    is_nonzero = values != 0
    magnitude = float(np.median(np.abs(values[is_nonzero])))
    # Exact zeros have an unbounded density under a logarithm, so they allow no small scale.
    scales = RELATIVE_SCALES if is_nonzero.mean() > 0.9 else RELATIVE_SCALES[:-1]
    candidates = [Transform(), *(Transform(scale * magnitude) for scale in scales)]
    transformed = np.column_stack([transform.apply(values) for transform in candidates])
    centred = transformed - transformed.mean(axis=0)
    duals = inverse @ centred
    quadratic_forms, residuals = (centred * duals).sum(axis=0), duals / inverse.diagonal()[:, None]
    scores = -len(values) / 2 * np.log(quadratic_forms)
    scores -= [np.log(transform.compute_slope(values)).sum() for transform in candidates]
    scores[0] += max(MIN_LOG_LIKELIHOOD_GAIN, MIN_GAIN_PER_LABEL * len(values))
    if not scores.argmax():
        return candidates[0]
    errors = []
    for transform, labels, residual in zip(candidates, transformed.T, residuals.T, strict=True):
        link = RegressionLink(transform, residual_variance=float(residual.var()))
        errors.append(np.square(link(labels - residual) - values).sum())
    scores[np.array(errors) > MAX_ERROR_RATIO * errors[0]] = -np.inf
    return candidates[scores.argmax()]


def compute_robust_std(residuals: np.ndarray) -> float:
    """Estimate a standard deviation from the 90% quantile of |residuals|, which tolerates ties."""
    rank = int(0.9 * (residuals.size - 1))
    return float(np.partition(np.abs(residuals), rank, axis=None)[rank]) / 1.645


def _replace_outliers(
    values: np.ndarray, predict_loo: LooPredictor
) -> tuple[np.ndarray, np.ndarray]:
    """Replace isolated outliers by their leave-one-out predictions, which removes their influence.

    Returns:
        The values, shape (L, 1), and the outlier mask, shape (L,).
    """
    count, median = len(values), np.median(values)
    is_sampled, is_extreme, is_outlier = np.zeros((3, count), bool)
    is_sampled[sample_rows(count, MAX_CHECKED_LABELS)] = True
    is_extreme[np.argsort(np.abs(values[:, 0] - median))[-EXTREME_LABELS:]] = True
    (indices,) = np.nonzero(is_sampled | is_extreme)
    cleaned, checked, is_sampled = values.copy(), values[indices, 0], is_sampled[indices]

    def predict(targets: np.ndarray) -> np.ndarray:
        mean, std = _compute_moments(targets)
        return mean + std * predict_loo((targets - mean) / std, indices)[:, 0]

    min_error = MIN_OUTLIER_DEVIATION * compute_robust_std(values - median)
    predictions, is_examined = predict(cleaned), np.zeros(len(indices), bool)
    for _ in range(MAX_OUTLIER_PASSES):
        errors = np.abs(checked - predictions) * ~is_examined
        threshold = OUTLIER_Z_SCORE * compute_robust_std((checked - predictions)[is_sampled])
        threshold = max(threshold, min_error)
        if not (min_error > 0 and errors.max() > threshold):
            break
        # An outlier distorts the predictions around it, so each pass takes only the largest.
        is_suspect = errors > max(threshold, errors.max() / 2)
        without_suspects = cleaned.copy()
        without_suspects[indices[is_suspect]] = median
        baseline = predict(without_suspects)
        gaps = checked - baseline
        is_isolated = is_suspect & ((predictions - baseline) * gaps < MIN_EXPLAINED_SHARE * gaps**2)
        is_examined |= is_suspect
        is_outlier[indices[is_isolated]] = True
        cleaned[indices, 0] = np.where(is_outlier[indices], baseline, checked)
        predictions = predict(cleaned)
    if is_outlier.sum() > max(MAX_OUTLIER_SHARE * count, 2):
        return values, np.zeros(count, bool)
    return cleaned, is_outlier
