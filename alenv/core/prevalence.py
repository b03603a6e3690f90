"""Probabilities of the positive class that hold for the whole graph, whichever nodes were labelled.

A node with the classifier's logit s is positive with probability p(s) = expit(a s + b). The mean of
p over the graph is the prevalence m. The labels, with their held-out logits, are modelled as an
imported list followed by queries:

- A query was selected by its logit, and has the likelihood p(s), or 1 - p(s).
- An entry of the list was selected by its class, so its likelihood is divided by m, or 1 - m
  (Lancaster and Imbens 1996). The list's class ratio is that of a random sample or arbitrary, with
  equal prior probability.

a and m are their posterior means on a grid.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, gammaln, log_expit, logit

POSITIVE = 1
"""The column of the target class."""
PRIOR_PREVALENCE, PREVALENCE_LOG_STD = 0.07, 0.9
"""The log-normal prior of m: two searches in three are for 3 to 17% of the nodes."""
PRIOR_LOGIT_STD, LOGIT_STD_LOG_STD = 2.5, 0.7
"""The same for the standard deviation of a s. That of s means nothing if all labels are equal."""
PREVALENCE_GRID = np.geomspace(1e-3, 0.9, 40)
LOGIT_STD_GRID = PRIOR_LOGIT_STD * np.geomspace(0.1, 8, 14)
QUANTILE_COUNT = 128
"""This many quantiles represent the graph's logits."""
QUERY_RANK = 0.55
"""Negatives of a list rank below the graph's median. Those of a search rank near its top."""
QUERY_WEIGHT = 0.4
"""Queries lie at the top of the logits, and say less about the rest. This and the priors gave the
least squared error over 15 classes of ten graphs."""
BISECTION_STEPS = 14


class PrevalenceCorrection(NamedTuple):
    """The map from the classifier's probabilities, of shape (node_count, 2), to p(s)."""

    slope: float
    offset: float

    def __call__(self, probabilities: np.ndarray) -> np.ndarray:
        positive = expit(self.slope * _compute_logits(probabilities) + self.offset)
        return np.stack([1 - positive, positive], axis=1)


def fit_prevalence_correction(
    population: np.ndarray, held_out: np.ndarray, labels: np.ndarray
) -> PrevalenceCorrection:
    """Fit a and b of the module docstring.

    Args:
        population: Shape (sample_size, 2): held-out predictions for random nodes.
        held_out: Shape (labelled_count, 2): those for the labelled nodes, in the order taught.
        labels: Shape (labelled_count, 2).
    """
    label_logits, is_positive = _compute_logits(held_out), labels[:, POSITIVE] > 0.5
    levels = (np.arange(QUANTILE_COUNT) + 0.5) / QUANTILE_COUNT
    quantiles = np.quantile(_compute_logits(population), levels)
    ranks = np.searchsorted(quantiles, label_logits) / QUANTILE_COUNT
    list_length = _infer_list_length(ranks, is_positive)
    slopes, prevalences = LOGIT_STD_GRID[:, None] / (quantiles.std() + 1e-3), PREVALENCE_GRID
    offsets = _solve_offsets(slopes[..., None] * quantiles, prevalences)
    positives, negatives = is_positive[:list_length].sum(), (~is_positive[:list_length]).sum()
    # Positives alone cannot distinguish a rare class from a classifier that knows only its core.
    list_weight = min((negatives + 1) / (positives + 1), 1)
    label_weights = np.where(np.arange(len(labels)) < list_length, list_weight, QUERY_WEIGHT)
    logits = slopes[..., None] * label_logits + offsets[..., None]
    log_density = log_expit(np.where(is_positive, 1, -1) * logits) @ label_weights
    as_random_sample = positives * np.log(prevalences) + negatives * np.log1p(-prevalences)
    as_arbitrary = gammaln(positives + 1) + gammaln(negatives + 1) - gammaln(list_length + 2)
    log_density += list_weight * np.logaddexp(0, as_arbitrary - as_random_sample)
    log_density -= (np.log(prevalences / PRIOR_PREVALENCE) / PREVALENCE_LOG_STD) ** 2 / 2
    log_density -= (np.log(LOGIT_STD_GRID[:, None] / PRIOR_LOGIT_STD) / LOGIT_STD_LOG_STD) ** 2 / 2
    density = np.exp(log_density - log_density.max())
    slope, prevalence = (
        np.exp((density * np.log(grid)).sum() / density.sum()) for grid in (slopes, prevalences)
    )
    return PrevalenceCorrection(slope, float(_solve_offsets(slope * quantiles, prevalence)))


def _compute_logits(probabilities: np.ndarray) -> np.ndarray:
    logs = np.log(probabilities.astype(np.float64) + 1e-12)
    return logs[:, POSITIVE] - logs[:, 1 - POSITIVE]


def _infer_list_length(ranks: np.ndarray, is_positive: np.ndarray) -> int:
    """Return the index from which the negatives rank like queries."""
    evidence = np.cumsum(np.append(0, ~is_positive * (QUERY_RANK - ranks)))
    return len(ranks) - int(evidence[::-1].argmax())


def _solve_offsets(logits: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Return the offsets that give the probabilities along the last axis these `means`."""
    low, high = logit(means) - logits.max(axis=-1), logit(means) - logits.min(axis=-1)
    for _ in range(BISECTION_STEPS):
        middle = (low + high) / 2
        is_above = expit(logits + middle[..., None]).mean(axis=-1) > means
        low, high = np.where(is_above, low, middle), np.where(is_above, middle, high)
    return (low + high) / 2
