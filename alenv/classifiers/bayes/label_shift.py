"""Class priors for labels that were chosen by their class, such as 40 positives and 40 negatives.

Such labels are a random sample of each class, but not of the graph. With m_c the mean held-out
prediction of the labels of class c, the graph's mean prediction is then the sum of p_c m_c, which
determines the graph's class shares p (Lipton et al. 2018).

Queries also shift the class shares, but they are chosen by their inputs, and need no correction.
They differ in that no reweighting of their classes makes their predictions look like the graph's.
"""

from dataclasses import replace

import numpy as np

from alenv.classifiers.bayes.fit import Fit
from alenv.classifiers.bayes.kernel_weights import PRIOR_OFFSET

MIN_CLASS_LABELS, MAX_CLASSES = 8, 50
"""The mean prediction of a class with fewer labels is too uncertain."""
THRESHOLDS, LIST_THRESHOLDS = (2.5, 1.0), (1.5, 1.6)
"""The least z-score between the labels' and the graph's mean prediction, and the largest
Kolmogorov-Smirnov statistic after reweighting. The second pair applies to labels that are sorted by
class or equally many in each, which suggests that they were collected by class."""
SCORE_NOISE = 3.0
"""Strong smoothing gives the scores little variance."""
RESAMPLE_COUNT = 64
SUM_PENALTY = 10
"""Weight of the equation that the shares sum to 1."""
MIN_RATIO = 0.04
"""No class is suppressed by more, since shares near zero cannot be told apart."""


def estimate_prior_ratios(fit: Fit, sample: np.ndarray) -> np.ndarray | None:
    """Estimate each class's share of the graph over its share of the labels.

    Args:
        fit: A fit to classes.
        sample: Rows of random nodes.

    Returns:
        Ratios of shape (C,), or None unless the labels were evidently chosen by their class.
    """
    is_present = fit.labels.sum(axis=0) >= 0.5
    labels = fit.labels[:, is_present].astype(np.float64)
    counts = labels.sum(axis=0)
    if not 2 <= len(counts) <= MAX_CLASSES or counts.min() < MIN_CLASS_LABELS:
        return None
    is_list = np.ptp(counts) < 0.5 or np.count_nonzero(np.diff(labels.argmax(axis=1))) < len(counts)
    min_z_score, max_statistic = LIST_THRESHOLDS if is_list else THRESHOLDS

    def complete_sample(held_out: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Replace the scores of the sample's labelled nodes by their held-out ones."""
        parts = scores[~np.isin(sample, fit.nodes)], held_out[np.isin(fit.nodes, sample)]
        return held_out, np.vstack(parts)

    held_out, scores = complete_sample(*_compute_prior_scores(fit, labels, sample))
    within_class = held_out - labels @ (labels.T @ held_out / counts[:, None])
    variances = within_class.var(axis=0) / len(labels) + scores.var(axis=0) / len(scores)
    if (np.square(scores.mean(axis=0) - held_out.mean(axis=0)) <= min_z_score**2 * variances).all():
        return None
    class_ratios = _estimate_ratios(labels, held_out, scores.mean(axis=0))
    pairs = [(held_out, scores)]
    if not is_list:
        # Queries show best in the model's own predictions. Held-out ones have no self-training.
        predictions = replace(fit, function=fit.solver.build_function()).predict(sample)
        pairs.append(complete_sample(fit.predict_held_out(), predictions))
    for pair in pairs:
        columns = (np.column_stack([each, each.max(axis=1)]).T for each in pair)
        for label_scores, sample_scores in zip(*columns, strict=True):
            if (
                _compute_ks_statistic(label_scores, labels @ class_ratios, sample_scores)
                > max_statistic
            ):
                return None
    ratios = np.full(len(is_present), class_ratios.min())
    ratios[is_present] = class_ratios
    return ratios


def _compute_prior_scores(
    fit: Fit, labels: np.ndarray, sample: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels' leave-one-out scores and the sample's, at the prior kernel weights.

    Fitted weights make held-out classes look further apart than they are, which biases the shares.
    """
    maps = fit.mixture.feature_maps
    scales = np.sqrt(np.append(maps.prior_column_weights, PRIOR_OFFSET))
    design, targets = maps.stacked[fit.nodes] * scales, labels - 1 / labels.shape[1]
    gains = np.linalg.solve(design.T @ design + SCORE_NOISE * np.eye(len(scales)), design.T)
    coefficients, leverages = gains @ targets, np.einsum("ld,dl->l", design, gains)[:, None]
    held_out = (design @ coefficients - leverages * targets) / (1 - leverages)
    return held_out, maps.stacked[sample] * scales @ coefficients


def _estimate_ratios(labels: np.ndarray, held_out: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Return the geometric mean of the solutions over a Bayesian bootstrap of the labels."""
    from scipy.optimize import nnls

    rng, log_ratios = np.random.default_rng(0), []
    for _ in range(RESAMPLE_COUNT):
        weighted = labels * rng.exponential(size=(len(labels), 1))
        class_means = held_out.T @ weighted / weighted.sum(axis=0)
        design = np.vstack([class_means, np.full(len(mean), SUM_PENALTY)])
        shares = nnls(design, np.append(mean, SUM_PENALTY))[0]
        log_ratios.append(np.log(np.maximum(shares / labels.mean(axis=0), MIN_RATIO)))
    return np.exp(np.mean(log_ratios, axis=0))


def _compute_ks_statistic(values: np.ndarray, weights: np.ndarray, others: np.ndarray) -> float:
    """Return the largest gap between two distribution functions, times the root sample size."""
    order, weights = np.argsort(values), weights / weights.sum()
    cdf = np.cumsum(weights[order]) - weights[order] / 2
    other_cdf = np.searchsorted(np.sort(others), values[order]) / len(others)
    return float(np.abs(cdf - other_cdf).max() / np.sqrt(weights @ weights + 1 / len(others)))
