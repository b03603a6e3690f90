"""Every mean, gain, confidence interval and test that alenv reports about an evaluation.

The input is one array for each graph, of shape (training_count, seed_count, ...), with NaN for a
missing episode. The estimate is the mean over graphs of the mean over seeds and trainings.

Its error has two sources. Seeds are independent across graphs. One training is evaluated on every
graph, so its deviation does not average out over graphs. With G graphs,

    v_g = var over seeds of (mean over trainings) / (S_g G^2)      f_g = S_g - 1
    v_t = var over trainings of (mean over seeds and graphs) / K   f_t = K - 1
    V   = v_t + sum of v_g        f = V^2 / sum of v^2 / f         (Welch-Satterthwaite)

Two trainings often agree by chance. Then v_t is too small and f too large, and Welch's test alone
rejects a true null hypothesis up to 13% of the time. So a difference must also pass the t-test
over the trainings, which is exact when they dominate the error:

    half width = max(t(f) sqrt(V), t(f_t) sqrt(v_t))               p = the larger p-value

Both v_g and v_t contain the noise of single episodes, so where that dominates, the interval of an
agent with several trainings is conservative.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

CONFIDENCE = 0.95
ZERO_VARIANCE = 1e-24
"""A smaller variance is rounding error, for scores of about 1."""


class VarianceComponent(NamedTuple):
    """An estimated variance of a mean, with its degrees of freedom."""

    value: np.ndarray
    degrees_of_freedom: np.ndarray


class MeanEstimate(NamedTuple):
    """A mean and its error. All arrays have the trailing shape of the scores."""

    value: np.ndarray
    total_variance: VarianceComponent
    training_variance: VarianceComponent

    @property
    def half_width(self) -> np.ndarray:
        """Half the width of the confidence interval; NaN if a graph has a single seed."""
        quantile = (1 + CONFIDENCE) / 2
        widths = [
            np.sqrt(variance) * stdtrit(degrees_of_freedom, quantile)
            for variance, degrees_of_freedom in (self.total_variance, self.training_variance)
        ]
        return np.maximum(*widths)

    @property
    def p_value(self) -> np.ndarray:
        """The two-sided p-value against a mean of zero. It agrees with `half_width`."""
        magnitude = np.where(self.value**2 <= ZERO_VARIANCE, 0, np.abs(self.value))
        p_values = [
            2 * stdtr(degrees_of_freedom, -magnitude / np.sqrt(variance.clip(ZERO_VARIANCE)))
            for variance, degrees_of_freedom in (self.total_variance, self.training_variance)
        ]
        return np.maximum(*p_values)


def estimate_mean(scores: Sequence[np.ndarray]) -> MeanEstimate:
    """Estimate one agent's mean score.

    Args:
        scores: For each graph, an array of shape (training_count, seed_count, ...).
    """
    seed_means = [average_present(graph_scores, axis=0) for graph_scores in scores]
    return _combine(seed_means, _compute_training_variance(_average_by_training(scores)))


def estimate_gain(scores: Sequence[np.ndarray], baseline: Sequence[np.ndarray]) -> MeanEstimate:
    """Estimate an agent's gain over the baseline, on the seeds that both have.

    If both have the same training seeds, their trainings are paired too. Otherwise the two
    variances add, with the smaller degrees of freedom.

    Args:
        scores: For each graph, an array of shape (training_count, seed_count, ...).
        baseline: The baseline's scores, of the same shapes.
    """
    seed_gains = [
        average_present(agent_scores, axis=0) - average_present(baseline_scores, axis=0)
        for agent_scores, baseline_scores in zip(scores, baseline, strict=True)
    ]
    # Adding zero or NaN masks the seeds that only one of the two has.
    agent_means, baseline_means = (
        _average_by_training(
            [part + 0 * gain for part, gain in zip(parts, seed_gains, strict=True)]
        )
        for parts in (scores, baseline)
    )
    paired = _compute_training_variance(agent_means - baseline_means)
    first, second = map(_compute_training_variance, (agent_means, baseline_means))
    unpaired = first.value + second.value, np.minimum(first[1], second[1])
    is_paired = (np.isnan(agent_means) == np.isnan(baseline_means)).all(axis=0)
    variance = VarianceComponent(
        *(np.where(is_paired, *pair) for pair in zip(paired, unpaired, strict=True))
    )
    return _combine(seed_gains, variance)


def estimate_paired_gain(scores: np.ndarray, baseline: np.ndarray) -> tuple[float, float]:
    """Return the gain and half its interval, from two score arrays of shape (seed_count,)."""
    gain = estimate_gain([scores[None]], [baseline[None]])
    return float(gain.value), float(gain.half_width)


def compute_area(curves: np.ndarray, budget_points: np.ndarray) -> np.ndarray:
    """Compute the mean height of learning curves by the trapezoid rule.

    Args:
        curves: Scores of shape (..., point_count).
        budget_points: The ascending label counts, of shape (point_count,).

    Returns:
        Areas of shape (...); NaN if there is only one point.
    """
    return np.trapezoid(curves, budget_points) / (np.ptp(budget_points) or np.nan)


def adjust_p_values(p_values: np.ndarray) -> np.ndarray:
    """Apply Holm's correction: the i-th smallest of m is multiplied by m - i + 1, monotonically.

    NaN stands for a test that was not made, and does not count.
    """
    order = np.argsort(p_values)[: np.count_nonzero(~np.isnan(p_values))]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)


def average_present(values: np.ndarray, axis: int | tuple[int, ...]) -> np.ndarray:
    """Compute `np.nanmean`, without its warning where every value is NaN."""
    counts = np.count_nonzero(~np.isnan(values), axis=axis)
    return np.nansum(values, axis=axis) / np.where(counts > 0, counts, np.nan)


def _average_by_training(scores: Sequence[np.ndarray]) -> np.ndarray:
    return np.mean([average_present(graph_scores, axis=1) for graph_scores in scores], axis=0)


def _compute_variance_of_mean(values: np.ndarray) -> VarianceComponent:
    """Along the first axis; NaN with fewer than two values."""
    counts = np.count_nonzero(~np.isnan(values), axis=0)
    degrees_of_freedom = np.where(counts > 1, counts - 1, np.nan)
    squares = np.nansum((values - average_present(values, axis=0)) ** 2, axis=0)
    return VarianceComponent(squares / degrees_of_freedom / counts, degrees_of_freedom)


def _compute_training_variance(training_means: np.ndarray) -> VarianceComponent:
    """A single training contributes no variance: the estimate is then about that training."""
    variance, degrees_of_freedom = _compute_variance_of_mean(training_means)
    is_single = np.isnan(variance)
    return VarianceComponent(
        np.where(is_single, 0, variance), np.where(is_single, np.inf, degrees_of_freedom)
    )


def _combine(
    seed_means: Sequence[np.ndarray], training_variance: VarianceComponent
) -> MeanEstimate:
    strata = [values / len(seed_means) for values in seed_means]
    parts = [*map(_compute_variance_of_mean, strata), training_variance]
    total = np.sum([part.value for part in parts], axis=0)
    squares = np.sum([part.value**2 / part.degrees_of_freedom for part in parts], axis=0)
    varies = total > ZERO_VARIANCE
    degrees_of_freedom = np.where(varies, total**2 / np.where(varies, squares, 1), np.inf)
    value = np.sum([average_present(values, axis=0) for values in strata], axis=0)
    return MeanEstimate(value, VarianceComponent(total, degrees_of_freedom), training_variance)
