"""The cost of an audit and of its review, as the classifier's error probabilities predict it.

Nothing here affects the validity of the bound. The true error probabilities are modelled as the
classifier's times an unknown scale. The sampled errors from position j on are then Poisson
distributed, and the cut lies at or before j if they number at most c.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, pdtr

from alenv.core.certification.bound import FIRST_LOOK_SHARE, Audit

MEDIAN_SCALE, LOG_SCALE_WIDTH = 0.45, 0.35
"""The prior of the scale is a Student's t on its logarithm. Active learning labels the hard rows,
so a classifier that is calibrated on its labels overstates the errors of the other rows."""
SCALE_GRID = MEDIAN_SCALE * np.exp(np.linspace(-2.5, 6.5, 91))
SCALE_QUANTILE_COUNT = 9
POSITION_COUNT = 128
"""Distributions over the cut are evaluated at this many positions, denser near the start."""
TOLERATED_ERROR_COUNTS = np.unique(np.geomspace(1, 2000, 30).round().astype(int)) - 1
MAX_COST_RATIO = 1.05
"""The search over c ends once the expected cost has risen to this multiple of its minimum."""
FORECAST_QUANTILES = (0.05, 0.95)


class LabelForecast(NamedTuple):
    """The number of further labels that a job needs, with an approximate 90% interval."""

    value: int
    low: int
    high: int


class CostDistribution(NamedTuple):
    """A distribution of the number of further labels."""

    label_counts: np.ndarray
    """Shape (J,), ascending."""
    cdf: np.ndarray
    """Shape (J,): the probability that each count suffices. The last is 1."""

    @property
    def mean(self) -> float:
        return float(self.label_counts[0] + (1 - self.cdf[:-1]) @ np.diff(self.label_counts))

    def add_labels(self, count: int) -> CostDistribution:
        return self._replace(label_counts=self.label_counts + count)

    def to_forecast(self) -> LabelForecast:
        value = round(self.mean)
        low, high = self.label_counts[np.searchsorted(self.cdf, FORECAST_QUANTILES)].round()
        return LabelForecast(value, min(int(low), value), max(int(high), value))


class AuditPlan(NamedTuple):
    """The cheapest audit of some predictions."""

    tolerated_errors: int
    sample_size: float
    """The binomial approximation, which is slightly above the exact size."""
    cost: CostDistribution
    """The sample and the review together."""


def add_unexplained_errors(error_probabilities: np.ndarray, mean: float) -> np.ndarray:
    """Raise the mean of descending probabilities by `mean`, the confident rows the least."""
    return np.minimum(error_probabilities + np.linspace(2 * mean, 0, len(error_probabilities)), 1)


def infer_scales(observed_errors: float = 0, expected_errors: float = 0) -> np.ndarray:
    """Return equally likely values of the scale, given Poisson evidence or none."""
    deviations = np.log(SCALE_GRID / MEDIAN_SCALE) / LOG_SCALE_WIDTH
    log_density = -2.5 * np.log1p(deviations**2 / 4)
    log_density += observed_errors * np.log(SCALE_GRID) - expected_errors * SCALE_GRID
    density = np.exp(log_density - log_density.max())
    levels = (np.arange(SCALE_QUANTILE_COUNT) + 0.5) / SCALE_QUANTILE_COUNT
    return np.interp(levels, (density.cumsum() - density / 2) / density.sum(), SCALE_GRID)


def plan_audit(
    error_probabilities: np.ndarray,
    scales: np.ndarray,
    skip_rate: float,
    error_limit: int,
    failure_probability: float,
) -> AuditPlan:
    """Choose the first look's tolerated error count c that minimises the expected number of labels.

    Args:
        error_probabilities: Shape (P,), descending, with P > `error_limit`.
        scales: From `infer_scales`.
        skip_rate: The expected fraction of samples that get no label.
        error_limit: K.
        failure_probability: The audit's share.
    """
    size = len(error_probabilities)
    positions = _select_positions(size)
    tails = _sum_tails(error_probabilities)[positions]
    errors = np.minimum(scales[:, None] * tails + skip_rate * (size - positions), size - positions)
    level = 1 - FIRST_LOOK_SHARE * failure_probability
    plans: dict[float, AuditPlan] = {}
    for tolerated in TOLERATED_ERROR_COUNTS[TOLERATED_ERROR_COUNTS + error_limit < size].tolist():
        rate = float(betaincinv(tolerated + 1, error_limit + 1, level))
        label_counts = rate * size + (1 - rate) * np.minimum(positions, size - error_limit)
        cost = CostDistribution(label_counts, pdtr(tolerated, rate * errors).mean(axis=0))
        plans[cost.mean] = AuditPlan(tolerated, rate * size, cost)
        if min(plans) <= rate * size or cost.mean > MAX_COST_RATIO * min(plans):
            break
    return plans[min(plans)]


def forecast_audit(
    audit: Audit, is_labelled: np.ndarray, is_wrong: np.ndarray, is_skipped: np.ndarray, slack: int
) -> CostDistribution:
    """Predict the labels that complete an audit and its review.

    Args:
        audit: The audit.
        is_labelled: Shape (P,): whether each position has a label.
        is_wrong: Shape (P,): whether that label contradicts the frozen prediction.
        is_skipped: Shape (P,): whether the position will get no label.
        slack: The errors that the job allows beyond the audit's limit and the rows outside it.
    """
    size = len(audit.rows)
    is_sample = np.zeros(size, bool)
    is_sample[audit.sample] = True
    is_open = ~is_labelled & ~is_skipped
    positions, is_answered = _select_positions(size), is_sample & is_labelled
    scales = infer_scales(is_wrong[is_answered].sum(), audit.error_probabilities[is_answered].sum())
    open_samples = _sum_tails(is_sample & is_open)[positions]
    expected = _sum_tails(audit.error_probabilities * (is_sample & is_open))[positions]
    tolerated_errors = audit.looks[audit.look_index].tolerated_errors
    remaining = tolerated_errors - _sum_tails(is_sample & (is_wrong | is_skipped))[positions]
    cdf = pdtr(remaining.clip(0), np.minimum(scales[:, None] * expected, open_samples))

    # Skipped rows count as errors, so the review goes on until it has corrected as many.
    is_reviewable = is_open & ~is_sample
    skips = is_skipped.sum() - _sum_tails(is_skipped & ~is_sample)[positions]
    deficits = skips - _sum_tails(is_wrong & ~is_sample)[positions] - slack
    yields = np.minimum(np.median(scales) * audit.error_probabilities, 1) * is_reviewable
    corrected = np.append(0, yields.cumsum())
    ends = np.searchsorted(corrected, corrected[positions] + deficits.clip(0)).clip(positions, size)
    reviews = np.append(0, is_reviewable.cumsum())[ends] + deficits.clip(max=0)
    label_counts = open_samples[0] + np.maximum.accumulate(reviews.clip(0))
    return CostDistribution(label_counts, cdf.mean(axis=0) * (remaining >= 0))


def _select_positions(size: int) -> np.ndarray:
    return np.unique((np.linspace(0, 1, POSITION_COUNT) ** 2 * size).round().astype(np.int64))


def _sum_tails(values: np.ndarray) -> np.ndarray:
    """Return the sums from each index on, and a final zero."""
    return np.append(values[::-1].cumsum()[::-1], 0)
