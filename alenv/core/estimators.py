"""Estimators of the score on unlabelled nodes, from held-out predictions for labelled ones.

Queried labels are no random sample: they are the hard nodes. Their held-out accuracy h therefore
only corrects the mean confidence m of the other nodes. With c the mean confidence of the held-out
predictions and L their number, the accuracy v is estimated by

    logit(v) = logit(m + 0.15 (h - c) L / (L + 100) - d) + u (logit m - logit c) - 0.07.

The factor u is that of `selection_bias`. Any part of h - c beyond two standard errors counts in
full.

The term d stands for errors that held-out predictions hide, and the interval extends by d further
down. Queries cluster around a wrong prediction until it is corrected, so d is 0.35 of the
overconfidence of predictions from earlier labels alone. With two classes, 0.3 m (1 - m) is added.
All factors were fitted on the tuning graphs.

Numbers and sets are scored on their held-out predictions, with a bootstrap interval.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, ndtri

from alenv.classifiers.missing_classes import (
    MissingShare,
    estimate_missing_share,
    mark_missing_classes,
)
from alenv.classifiers.selection_bias import (
    BINARY_OVERCONFIDENCE,
    OVERCONFIDENCE,
    compute_bias_factor,
    compute_confidence_gap,
)
from alenv.core.metrics import Metric
from alenv.utils.errors import InputError

LEVEL = 0.9
Z_SCORE = float(ndtri((1 + LEVEL) / 2))
EXCESS_WEIGHT, EXCESS_HALF_COUNT, EXCESS_SIGMAS = 0.15, 100, 2
"""`bayes` is calibrated on the same predictions, so a small h - c is mostly noise."""
PREQUENTIAL_WEIGHT, PREQUENTIAL_HALF_COUNT = 0.35, 30
MAX_REPEAT_EXCESS = 0.25
"""If consecutive labels are equal this much more often than by chance, they were sorted."""
UPPER_MARGIN = 0.025
"""Added to the upper limit. On an easy graph, the queries remove the last doubtful nodes."""
SAMPLING_VARIANCE, MODEL_VARIANCE, UNSEEN_VARIANCE = 1.1, 0.006, 0.15
"""The variance of v is v (1 - v) (1.1 / L + 0.006 + 0.15 u²), where the fraction u of labels that
are alone in their class stands for the classes not yet seen (Good 1953)."""
GROUP_VARIANCE = 3
"""Nodes of one group are wrong together. 1 would be exact if the groups were certain."""
TYPICAL_LABEL_COUNT, TYPICAL_LABEL_BIAS = 30, 0.25
"""The first queries are typical nodes, which hide how mixed the rest is. The lower limit falls by
the second number times the gain over chance, fading over the first number of labels."""
SIGNAL_SIGMAS, HARD_LABEL_GAP = 3, 0.5
"""Fitted kernel weights can make held-out predictions look this much better than a constant on
pure noise. The test is skipped at a larger confidence gap, where the labels are hard nodes."""
MIN_NOISE_LABELS, NOISE_CONFIDENCE_DIFFERENCE = 100, 0.05
"""Random label noise makes m exceed c by up to the second number, although the labels are no harder
than the other nodes. Below the first number of labels, the interval is wide enough for that."""
RECALL_SAMPLING_VARIANCE, RECALL_MODEL_VARIANCE = 0.7, 0.03
"""The variance of a recall r is r (1 - r) (0.7 / its labels + 0.03)."""
RECALL_UPPER_MARGIN = 0.05
PAIR_ERROR_LOG_STD, PAIR_PRIOR_ERRORS = 0.7, 3.0
BOOTSTRAP_WIDENING = 1.5
"""The bootstrap treats the labels as a random sample, which makes its interval too narrow."""
HYPERPARAMETER_COUNT = 15
"""About this many kernel weights are fitted on all labels. As in Akaike's criterion, held-out
errors are then too small by up to twice their number over that of the labels."""
MAX_BOOTSTRAP_LABELS, BOOTSTRAP_RESAMPLES = 2000, 200


class Interval(NamedTuple):
    """An estimate with the limits of its 90% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Estimate:
    """The estimated score of the predictions.

    Attributes:
        value: The score on the unlabelled nodes. For pairs it covers all candidates.
        low: The lower limit of its 90% interval.
        high: The upper limit.
        majority: The score of a constant prediction: the largest class, or for pairs True.
        metric: `accuracy`, `R²`, `average precision`, or for pairs the `precision` of True.
        recalls: For each class, the fraction of its unlabelled nodes that are predicted as it.
        recall_intervals: The limits of each recall's 90% interval.
        recall: For pairs, the recall of True over all candidates.
        sample_size: The number of independent labels behind the estimate.
    """

    value: float
    low: float
    high: float
    majority: float
    metric: str = "accuracy"
    recalls: dict[Hashable, float] = field(default_factory=dict)
    recall_intervals: dict[Hashable, tuple[float, float]] = field(default_factory=dict)
    recall: Interval | None = None
    sample_size: int = 0


@dataclass(frozen=True, eq=False, kw_only=True)
class Evidence:
    """E held-out predictions with their labels, and the predictions for M of the target nodes."""

    held_out: np.ndarray
    """Shape (E, C)."""
    labels: np.ndarray
    """Shape (E, C)."""
    weights: np.ndarray
    """Shape (E,). They sum to the number of independent labels."""
    is_verified: bool
    """False if the labels are lone noisy answers, which count as one label together."""
    predictions: np.ndarray
    """Shape (M, C)."""
    group_sizes: np.ndarray
    """Shape (M,): how many target nodes are in the same group, and so are wrong together."""
    target_count: int
    training_labels: np.ndarray
    """Shape (L, C): all labels in the order taught."""
    trusted_counts: np.ndarray
    """Shape (C,): the nodes of each class that have a trusted label."""
    is_self_calibrated: bool
    """Whether the classifier was calibrated on `held_out`."""
    predict_prequential: Callable[[], np.ndarray | None]
    """Predicts each of the last training labels from the labels before it."""
    measure_novelty: Callable[[], float]
    """Above one half if the targets are further from the labels than these are from each other."""
    is_representative: bool = True
    """False if the labels' calibration says nothing about the other nodes'."""

    @property
    def sample_size(self) -> int:
        return max(round(self.weights.sum()), 1) if self.is_verified else 1


def estimate_accuracy(evidence: Evidence, names: Sequence[Hashable], order: slice) -> Estimate:
    """Estimate the accuracy and each class's recall, by the module docstring's formula.

    Args:
        evidence: For a single-label task.
        names: The class of each column.
        order: The order in which the recalls are listed.
    """
    predictions, count = evidence.predictions, evidence.sample_size
    class_count, confidence = predictions.shape[1], predictions.max(axis=1)
    mean_confidence = confidence.mean()
    held_out_confidence = np.average(evidence.held_out.max(axis=1), weights=evidence.weights)
    correction, hidden = _compute_corrections(evidence, held_out_confidence)
    if class_count == 2:
        hidden += BINARY_OVERCONFIDENCE * mean_confidence * (1 - mean_confidence)
    log_odds = logit(np.clip(mean_confidence + correction - hidden, 1 / class_count, 0.999))
    gap = compute_confidence_gap(mean_confidence, held_out_confidence)
    factor = compute_bias_factor(count, len(np.unique(evidence.labels.argmax(axis=1))))
    log_odds += factor * gap * evidence.is_self_calibrated - OVERCONFIDENCE
    value = float(expit(log_odds))

    low, high = compute_wilson_interval(value, 1 / _compute_relative_variance(evidence))
    gain = max(value - 1 / class_count, 0)
    low -= hidden + TYPICAL_LABEL_BIAS * gain * np.exp(-count / TYPICAL_LABEL_COUNT)
    if gap < HARD_LABEL_GAP and evidence.is_representative:
        low = min(low, _bound_without_signal(evidence))
    if count >= MIN_NOISE_LABELS and evidence.is_representative:
        low = min(low, _bound_with_label_noise(evidence, mean_confidence - held_out_confidence))
    missing, max_missing = _estimate_missing_share(evidence, len(names))
    accuracy = Interval(
        value * (1 - missing), max(low, 0) * (1 - max_missing), min(high + UPPER_MARGIN, 1)
    )

    recalls = _estimate_recalls(evidence, value)
    by_name = dict([*zip(names, recalls, strict=False)][order])
    return Estimate(
        float(accuracy.value),
        float(accuracy.low),
        float(accuracy.high),
        majority=min(float(predictions.mean(axis=0).max()), accuracy.value),
        recalls={name: recall.value for name, recall in by_name.items()},
        recall_intervals={name: (recall.low, recall.high) for name, recall in by_name.items()},
        sample_size=count,
    )


def _compute_corrections(evidence: Evidence, confidence: float) -> tuple[float, float]:
    """Return the term in h - c and the term d of the module's formula. `confidence` is c."""
    if not evidence.is_representative:
        return 0.0, 0.0
    excess = _compute_excess_accuracy(evidence.held_out, evidence.labels, evidence.weights)
    if not evidence.is_self_calibrated:
        return excess, 0.0
    count = evidence.sample_size
    noise = EXCESS_SIGMAS * (confidence * max(1 - confidence, 0) / count) ** 0.5
    insignificant = float(np.clip(excess, -noise, noise))
    significant, weight = (
        excess - insignificant,
        EXCESS_WEIGHT * count / (count + EXCESS_HALF_COUNT),
    )
    hidden = PREQUENTIAL_WEIGHT * _measure_overconfidence(evidence, min(significant, 0))
    return significant + weight * insignificant, hidden


def _compute_relative_variance(evidence: Evidence) -> float:
    """Return the variance of the accuracy v, divided by v (1 - v)."""
    singleton_fraction = (np.bincount(evidence.labels.argmax(axis=1)) == 1).sum() / len(
        evidence.labels
    )
    variance = SAMPLING_VARIANCE / evidence.sample_size + MODEL_VARIANCE
    variance += UNSEEN_VARIANCE * singleton_fraction**2
    if evidence.target_count:
        errors = 1 - evidence.predictions.max(axis=1) + 1e-6
        peer_count = np.average(evidence.group_sizes - 1, weights=errors)
        variance += (1 + GROUP_VARIANCE * peer_count) / evidence.target_count
    return float(variance)


def _bound_without_signal(evidence: Evidence) -> float:
    """Return the lower limit for a constant prediction, or 1 if the classifier clearly beats it."""
    weights, count = evidence.weights / evidence.weights.sum(), evidence.sample_size
    hits = evidence.labels[np.arange(len(weights)), evidence.held_out.argmax(axis=1)]
    majority = min(float((weights @ evidence.labels).max()), 1)
    if weights @ hits > majority + SIGNAL_SIGMAS * (majority * (1 - majority) / count) ** 0.5:
        return 1.0
    # The largest of several shares is biased upwards, so only half of the labels are counted.
    return compute_wilson_interval(majority, count / 2)[0]


def _bound_with_label_noise(evidence: Evidence, confidence_difference: float) -> float:
    """Return the held-out accuracy's lower limit, raised as far as the labels are harder nodes."""
    hits = evidence.labels[np.arange(len(evidence.labels)), evidence.held_out.argmax(axis=1)]
    accuracy = min(float(np.average(hits, weights=evidence.weights)), 1)
    allowance = 2 * max(confidence_difference - NOISE_CONFIDENCE_DIFFERENCE, 0)
    return compute_wilson_interval(accuracy, evidence.sample_size)[0] + allowance


def _compute_excess_accuracy(
    predictions: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None
) -> float:
    """Return the accuracy minus the mean confidence."""
    hits = labels[np.arange(len(labels)), predictions.argmax(axis=1)]
    return float(np.average(hits - predictions.max(axis=1), weights=weights))


def _measure_overconfidence(evidence: Evidence, counted_excess: float) -> float:
    """Return the overconfidence of the prequential predictions, beyond `counted_excess`."""
    if (predictions := evidence.predict_prequential()) is None:
        return 0.0
    label_count = len(evidence.training_labels)
    labels = evidence.training_labels[-len(predictions) :]
    classes = labels.argmax(axis=1)
    repeats_by_chance = np.square(np.bincount(classes) / len(classes)).sum()
    if (classes[1:] == classes[:-1]).mean() > repeats_by_chance + MAX_REPEAT_EXCESS:
        return 0.0
    excess = max(counted_excess - _compute_excess_accuracy(predictions, labels), 0)
    return excess * label_count / (label_count + PREQUENTIAL_HALF_COUNT)


def _estimate_missing_share(evidence: Evidence, class_count: int) -> MissingShare:
    counts = evidence.training_labels[:, :class_count].sum(axis=0)
    if not (evidence.is_representative and mark_missing_classes(counts).any()):
        return MissingShare(0.0, 0.0)
    return estimate_missing_share(counts, evidence.measure_novelty())


def _estimate_recalls(evidence: Evidence, accuracy: float) -> list[Interval]:
    """Estimate each recall from the probabilities, shifted in log odds as the `accuracy` is."""
    predictions, confidence = evidence.predictions, evidence.predictions.max(axis=1)
    hits = np.bincount(predictions.argmax(axis=1), confidence, predictions.shape[1])
    expected = (hits / np.maximum(predictions.sum(axis=0), 1e-9)).clip(max=1)
    shift = compute_confidence_gap(accuracy, confidence.mean())
    label_counts = evidence.weights @ evidence.labels
    is_predicted = np.arange(predictions.shape[1]) == evidence.held_out.argmax(axis=1)[:, None]
    held_out = evidence.weights @ (evidence.labels * is_predicted) / (label_counts + 0.5)
    intervals = []
    for column, recall in enumerate(expit(logit(expected) + shift).tolist()):
        variance = RECALL_SAMPLING_VARIANCE / max(label_counts[column], 0.5) + RECALL_MODEL_VARIANCE
        # Small probabilities on many other nodes inflate a rare class's size, and so understate
        # its recall. Its held-out recall then gives the upper limit.
        upper = max(recall, float(held_out[column]))
        low, high = (compute_wilson_interval(x, 1 / variance) for x in (recall, upper))
        intervals.append(
            Interval((recall + upper) / 2, low[0], min(high[1] + RECALL_UPPER_MARGIN, 1))
        )
    return intervals


def estimate_precision_and_recall(evidence: Evidence, positive_column: int) -> Estimate:
    """Estimate both for the class in `positive_column`, over labelled and unlabelled nodes.

    The expected false positives and false negatives are scaled by the held-out predictions' ratio
    of observed to expected errors. Their counts are taken as log-normal.
    """
    probabilities = evidence.predictions[:, positive_column]
    is_positive, scale = probabilities > 0.5, evidence.target_count / len(probabilities)
    held_out = evidence.held_out[:, positive_column]
    observed = evidence.weights @ ((held_out > 0.5) != (evidence.labels[:, positive_column] > 0.5))
    expected = evidence.weights @ np.minimum(held_out, 1 - held_out)
    ratio = (observed + PAIR_PRIOR_ERRORS) / (expected + PAIR_PRIOR_ERRORS)
    log_std = np.hypot(PAIR_ERROR_LOG_STD, (observed + 1) ** -0.5)

    def bound_errors(error_probabilities: np.ndarray) -> np.ndarray:
        """Return the count of errors, its upper limit and its lower limit."""
        count, size = ratio * scale * error_probabilities.sum(), scale * len(error_probabilities)
        high, low = count * np.exp(Z_SCORE * log_std), count * np.exp(-Z_SCORE * log_std)
        poisson = Z_SCORE * np.sqrt([high + 1, low])
        return np.clip([count, high + poisson[0], low - poisson[1]], 0, size)

    false_positives = bound_errors(1 - probabilities[is_positive])
    false_negatives = bound_errors(probabilities[~is_positive])
    predicted_count = evidence.trusted_counts[positive_column] + scale * is_positive.sum()
    true_positives = predicted_count - false_positives
    precision = true_positives / max(predicted_count, 1)
    recall = true_positives / np.maximum(true_positives + false_negatives, 1)
    candidate_count = evidence.trusted_counts.sum() + evidence.target_count
    value, low, high = precision.tolist()
    return Estimate(
        value,
        low,
        high,
        majority=float((true_positives[0] + false_negatives[0]) / max(candidate_count, 1)),
        metric="precision",
        recall=Interval(*recall.tolist()),
        sample_size=evidence.sample_size,
    )


def estimate_metric(
    evidence: Evidence, labels: np.ndarray, metric: Metric, name: str, minimum: float
) -> Estimate:
    """Score the held-out predictions, with a widened bootstrap interval.

    Args:
        evidence: For any task.
        labels: `evidence.labels` in the form that `metric` takes.
        metric: The score, which is at most 1.
        name: Its name for users.
        minimum: Its lowest possible value.

    Raises:
        InputError: If the evidence consists of lone noisy answers.
    """
    if not evidence.is_verified:
        raise InputError(
            f"Estimating {name} requires labels taught without `by`, or nodes that two annotators "
            "have answered."
        )
    rng, probabilities = np.random.default_rng(0), evidence.weights / evidence.weights.sum()
    if np.ptp(probabilities):
        indices = rng.choice(len(labels), MAX_BOOTSTRAP_LABELS, p=probabilities)
    else:
        indices = rng.permutation(len(labels))[:MAX_BOOTSTRAP_LABELS]
    held_out, labels = evidence.held_out[indices], labels[indices]
    constant = np.broadcast_to(evidence.labels[indices].mean(axis=0), held_out.shape)
    value, size = float(metric(held_out, labels)), min(evidence.sample_size, len(indices))
    resamples = rng.integers(len(indices), size=(BOOTSTRAP_RESAMPLES, size))
    scores = [metric(held_out[resample], labels[resample]) for resample in resamples]
    offsets = np.quantile(scores, [(1 - LEVEL) / 2, (1 + LEVEL) / 2]) - np.median(scores)
    optimism = (
        (1 - value) * 2 * HYPERPARAMETER_COUNT / (evidence.sample_size + HYPERPARAMETER_COUNT)
    )
    low, high = np.clip(value + BOOTSTRAP_WIDENING * offsets - [optimism, 0], minimum, 1).tolist()
    majority = float(metric(constant, labels))
    return Estimate(value, low, high, majority, name, sample_size=evidence.sample_size)


def compute_wilson_interval(proportion: float, trials: float) -> tuple[float, float]:
    """Return Wilson's (1927) 90% interval. SciPy's accepts only integer counts."""
    shrinkage = Z_SCORE**2 / trials
    half_width = np.sqrt(shrinkage * proportion * (1 - proportion) + shrinkage**2 / 4)
    low, high = (np.array([-half_width, half_width]) + proportion + shrinkage / 2) / (1 + shrinkage)
    return float(np.clip(low, 0, proportion)), float(np.clip(high, proportion, 1))
