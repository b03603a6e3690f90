"""Scores of predictions against true labels. The reward is the gain in one of them.

Every metric takes predictions of shape (*batch, node_count, class_count) and labels of shape
(*batch, node_count), or flags shaped like the predictions, and returns shape (*batch,). Both
arguments are NumPy arrays, or both are tensors. A metric's name is its value for `reward=`.

A soft metric counts the probability of a class where the plain one counts the predicted class. It
changes with every label, so its gain is less noisy.
"""

from collections.abc import Callable

import numpy as np

from alenv.utils.arrays import (
    Array,
    argmax_by_column,
    gather_rows,
    get_namespace,
    is_tensor,
    make_range,
)

Metric = Callable[[Array, Array], Array]
MIN_REWARD_STD = 1e-4
"""Rewards that differ by less within a group are not scaled up to unit size."""


def accuracy(probabilities: Array, labels: Array) -> Array:
    """The share of correct predictions. It equals Micro-F1, since each node has one class."""
    return _average(_predict_classes(probabilities) == labels)


def soft_accuracy(probabilities: Array, labels: Array) -> Array:
    """The mean probability of the true class."""
    return _average(_select_true_class(probabilities, labels))


def balanced_accuracy(probabilities: Array, labels: Array) -> Array:
    """The mean recall of the classes that occur in `labels`."""
    is_correct = _predict_classes(probabilities) == labels
    return _average_recalls(is_correct, labels, probabilities.shape[-1])


def soft_balanced_accuracy(probabilities: Array, labels: Array) -> Array:
    """The mean probability of the true class, with equal weight for each class that occurs."""
    true_probabilities = _select_true_class(probabilities, labels)
    return _average_recalls(true_probabilities, labels, probabilities.shape[-1])


def macro_f1(probabilities: Array, labels: Array) -> Array:
    """The mean F1 of the classes. scikit-learn's input checks alone take as long as a round."""
    predictions, width = _predict_classes(probabilities), probabilities.shape[-1]
    sizes = _sum_by_class(labels, width) + _sum_by_class(predictions, width)
    return _average_ratios(2 * _sum_by_class(labels, width, predictions == labels), sizes)


def soft_macro_f1(probabilities: Array, labels: Array) -> Array:
    """The mean F1 of the classes that occur, with probabilities in place of counts."""
    width = probabilities.shape[-1]
    hits = _sum_by_class(labels, width, _select_true_class(probabilities, labels))
    sizes = _sum_by_class(labels, width)
    return _average_ratios(2 * hits, (sizes > 0) * (sizes + probabilities.sum(axis=-2)))


def log_likelihood(probabilities: Array, labels: Array) -> Array:
    """The mean logarithm of the probability of the true class."""
    return _average(get_namespace(labels).log(_select_true_class(probabilities, labels) + 1e-12))


def r2(means: Array, values: Array) -> Array:
    """The share of the variance of `values` that one column of predictions explains."""
    xp = get_namespace(values)
    error, variance = ((means[..., 0] - values) ** 2).mean(axis=-1), xp.var(values, axis=-1)
    return xp.where(variance > 0, 1 - error / xp.where(variance > 0, variance, 1), error == 0)[()]


def average_precision(probabilities: Array, flags: Array) -> Array:
    """Average precision over all pairs of node and class: scikit-learn's `average="micro"`."""
    xp = get_namespace(flags)
    scores, is_true = (part.reshape(*flags.shape[:-2], -1) for part in (probabilities, flags > 0))
    order = xp.argsort(-scores, axis=-1, stable=False)
    scores, is_true = gather_rows(scores, order), gather_rows(is_true, order)
    ranks = make_range(scores.shape[-1], scores)
    precision = xp.astype(is_true.cumsum(axis=-1), xp.float64) / (ranks + 1)
    # Tied scores all get the precision at the last of them.
    is_last = (scores != xp.roll(scores, -1, axis=-1)) | (ranks == len(ranks) - 1)
    last_ties = _accumulate_minimum_backwards(xp.where(is_last, ranks, len(ranks)))
    total = (gather_rows(precision, last_ties) * is_true).sum(axis=-1)
    return total / is_true.sum(axis=-1).clip(min=1)


def brier_gain(probabilities: Array, flags: Array) -> Array:
    """One minus the squared error of the flags, relative to that of predicting no class."""
    errors = ((probabilities - flags) ** 2).sum(axis=(-2, -1), dtype=get_namespace(flags).float64)
    return 1 - errors / flags.sum(axis=(-2, -1)).clip(min=1)


def advantages(rewards: Array, counted: Array | None = None) -> Array:
    """Standardise rewards within each group.

    Among episodes that run one round from the same state, this isolates the effect of the queries.

    Args:
        rewards: NumPy array or tensor of shape (..., group_size).
        counted: Weights or a mask of the same shape, for the mean and the standard deviation.

    Returns:
        The rewards minus their mean, over their standard deviation, along the last axis.
    """
    rewards = rewards if is_tensor(rewards) else np.asarray(rewards)

    def compute_mean(values: Array) -> Array:
        if counted is None:
            return values.mean(axis=-1, keepdims=True)
        return (values * counted).sum(axis=-1, keepdims=True) / counted.sum(axis=-1, keepdims=True)

    centred = rewards - compute_mean(rewards)
    return centred / (get_namespace(rewards).sqrt(compute_mean(centred**2)) + MIN_REWARD_STD)


def _average(values: Array) -> Array:
    return values.mean(axis=-1, dtype=get_namespace(values).float64)


def _predict_classes(probabilities: Array) -> Array:
    return argmax_by_column(probabilities.mT)


def _select_true_class(probabilities: Array, labels: Array) -> Array:
    xp = get_namespace(labels)
    return xp.take_along_axis(probabilities.mT, labels[..., None, :], axis=-2)[..., 0, :]


def _sum_by_class(labels: Array, width: int, values: Array | None = None) -> Array:
    """Return (*batch, width): each class's number of nodes, or the sum of their `values`."""
    if is_tensor(labels):  # PyTorch's bincount reads the largest label on the host.
        terms = make_range(width, labels)[:, None] == labels[..., None, :]
        terms = terms if values is None else terms * values[..., None, :]
        return terms.sum(dim=-1).double()
    rows = labels.reshape(-1, labels.shape[-1])
    bins = (rows + width * np.arange(len(rows))[:, None]).ravel()
    sums = np.bincount(bins, None if values is None else values.ravel(), len(rows) * width)
    return sums.reshape(*labels.shape[:-1], width)


def _average_recalls(hits: Array, labels: Array, width: int) -> Array:
    return _average_ratios(_sum_by_class(labels, width, hits), _sum_by_class(labels, width))


def _average_ratios(hits: Array, sizes: Array) -> Array:
    return (hits / sizes.clip(min=1)).sum(axis=-1) / (sizes > 0).sum(axis=-1)


def _accumulate_minimum_backwards(values: Array) -> Array:
    if is_tensor(values):
        return values.flip(-1).cummin(-1).values.flip(-1)
    return np.minimum.accumulate(values[..., ::-1], axis=-1)[..., ::-1]


CLASSIFICATION_METRICS: tuple[Metric, ...] = (
    accuracy,
    soft_accuracy,
    balanced_accuracy,
    soft_balanced_accuracy,
    macro_f1,
    soft_macro_f1,
    log_likelihood,
)
BUILT_IN_METRICS = (*CLASSIFICATION_METRICS, r2, average_precision, brier_gain)
