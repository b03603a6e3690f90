"""Models of annotator errors, fitted to the answers and the classifier's held-out predictions.

A node is *cross-checked* if it has a trusted label or several answers. The labels of the latter,
and the confusion matrices, are fitted by expectation maximisation (Dawid and Skene 1979). The
classifier alone is not a cross-check, since it has learnt the annotator's own errors.

On any other node, with q the tempered prediction, the odds that the answer a is wrong are

    r  max(q(y), y other than a) / q(a).

Each annotator has one r for the answers that the classifier agrees with and one for the others,
fitted to the cross-checked nodes. The residual, such as two swapped classes, is added to all
answers of the same stratum. Since the odds depend on q, checks need not be a random sample.
"""

from typing import NamedTuple

import numpy as np

from alenv.utils.arrays import softmax

ITERATION_COUNT = 6
TEMPERING = 0.7
"""The exponent that gives q."""
PRIOR_ODDS = 0.3
"""r before any check: where the classifier is undecided, about three answers in four are right."""
ODDS_CORRELATION = 0.6
"""Of an annotator's two values of log r, each of which has unit variance given the other."""
PRIOR_ANSWER_COUNT = 5.0
"""A stratum needs this many checks to count as much as the annotator's overall record."""
TRUSTED_ERROR_ODDS = 0.05
"""The odds that a trusted label is wrong where the classifier is undecided."""
OUTLIER_WIDTH = 3
"""The residual of a wrong number is this many times that of a right one."""
MAD_TO_STD = 1.4826


class NoisyAnswers(NamedTuple):
    """L labelled nodes, and the A answers about them from S noisy annotators."""

    is_trusted: np.ndarray
    """Shape (L,): whether the node has a trusted label."""
    labels: np.ndarray
    """Shape (L, C): that label, where there is one."""
    node_indices: np.ndarray
    """Shape (A,): each answer's index among the L nodes."""
    annotators: np.ndarray
    """Shape (A,), from 0 to S."""
    values: np.ndarray
    """Shape (A, C)."""
    annotator_count: int

    def sum_by_node(self, values: np.ndarray) -> np.ndarray:
        return _sum_by_group(self.node_indices, values, len(self.is_trusted))

    def sum_by_annotator(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.annotators, values, self.annotator_count)

    def override_trusted(self, values: np.ndarray) -> np.ndarray:
        """Replace the rows of `values`, of shape (L, C), that have a trusted label."""
        return np.where(self.is_trusted[:, None], self.labels, values)

    @property
    def answer_counts(self) -> np.ndarray:
        """Shape (L,)."""
        return np.bincount(self.node_indices, minlength=len(self.is_trusted))

    @property
    def votes(self) -> np.ndarray:
        """Shape (L, C): the mean of each node's answers, or its trusted label if it has none."""
        counts = self.answer_counts[:, None]
        return np.where(counts > 0, self.sum_by_node(self.values) / counts.clip(1), self.labels)


class AnnotatorFit(NamedTuple):
    """The fields that `AggregatedLabels` shares are documented there."""

    beliefs: np.ndarray
    training_labels: np.ndarray
    """Shape (L, C): the beliefs without the classifier, which would otherwise count twice."""
    accuracy: np.ndarray
    confusions: np.ndarray
    residual_error: np.ndarray
    """Shape (S,): the fraction of answers that mislead once the confusions are known."""


class ReviewedAnswers(NamedTuple):
    """A answers, trusted or noisy, with what else is known about their nodes."""

    held_out: np.ndarray
    """Shape (A, C): the node's prediction from the other nodes' labels."""
    values: np.ndarray
    """Shape (A, C)."""
    beliefs: np.ndarray
    """Shape (A, C): the node's label, given all evidence."""
    is_noisy: np.ndarray
    has_trusted_label: np.ndarray
    z_scores: np.ndarray | None
    """Shape (A,), for numbers: the classifier's standardised residual of the node, if any."""


def compute_odds_against(prior: np.ndarray, answered: np.ndarray) -> np.ndarray:
    """Return how strongly each row of `prior`, of shape (A, C), contradicts its answered class."""
    is_answered = np.arange(prior.shape[1]) == answered[:, None]
    best_other = np.where(is_answered, 0, prior).max(axis=1, initial=0)
    return ((best_other + 1e-6) / (prior[is_answered] + 1e-6)) ** TEMPERING


def fit_class_annotators(answers: NoisyAnswers, prior: np.ndarray) -> AnnotatorFit:
    """Fit the model of the module docstring. `prior` has shape (L, C)."""
    answered, prior = answers.values.argmax(axis=1), prior.astype(np.float64)
    is_checked = answers.is_trusted | (answers.answer_counts > 1)
    beliefs = answers.override_trusted(answers.votes)

    def compute_log_likelihood(confusions: np.ndarray) -> np.ndarray:
        return answers.sum_by_node(np.log(confusions[answers.annotators, :, answered]))

    for _ in range(ITERATION_COUNT if (is_checked & ~answers.is_trusted).any() else 0):
        confusions = _estimate_confusions(answers, beliefs * is_checked[:, None], answered)[1]
        posterior = softmax(np.log(prior + 1e-6) + compute_log_likelihood(confusions))
        beliefs = answers.override_trusted(posterior)
    (unchecked,) = (~is_checked[answers.node_indices]).nonzero()
    posteriors = _infer_from_single_answers(answers, prior, answered, beliefs, is_checked)
    beliefs[answers.node_indices[unchecked]] = posteriors[unchecked]
    accuracy, confusions = _estimate_confusions(answers, beliefs, answered)
    # The class prior is uniform here, or a rare class would never become a training label.
    likeliest = compute_log_likelihood(confusions).argmax(axis=1)
    training_labels = answers.override_trusted(np.arange(prior.shape[1]) == likeliest[:, None])
    residual_error = 1 - confusions.max(axis=1).mean(axis=1)
    return AnnotatorFit(beliefs, training_labels, accuracy, confusions, residual_error)


def _estimate_confusions(
    answers: NoisyAnswers, beliefs: np.ndarray, answered: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each annotator's accuracy, and its confusions shrunk towards uniform errors."""
    class_count = beliefs.shape[1]
    cells, identity = answers.annotators * class_count + answered, np.eye(class_count)
    cell_count = answers.annotator_count * class_count
    counts = _sum_by_group(cells, beliefs[answers.node_indices], cell_count)
    counts = counts.reshape(-1, class_count, class_count).mT
    hits = counts.trace(axis1=1, axis2=2) + 1 / (1 + PRIOR_ODDS)
    accuracy = hits / (counts.sum(axis=(1, 2)) + 1)
    diagonal = accuracy[:, None, None]
    uniform = diagonal * identity + (1 - diagonal) * (1 - identity) / (class_count - 1)
    counts = counts + PRIOR_ANSWER_COUNT * uniform
    return accuracy, counts / counts.sum(axis=2, keepdims=True)


def _infer_from_single_answers(
    answers: NoisyAnswers,
    prior: np.ndarray,
    answered: np.ndarray,
    labels: np.ndarray,
    is_checked: np.ndarray,
) -> np.ndarray:
    """Return, in shape (A, C), each node's label given one answer and the prior."""
    prior, labels, is_checked = (x[answers.node_indices] for x in (prior, labels, is_checked))
    class_count = prior.shape[1]
    is_answered = np.arange(class_count) == answered[:, None]
    odds_against = compute_odds_against(prior, answered)
    sides = 2 * answers.annotators + (odds_against > 1)
    shifts, observed_errors = np.zeros(2 * answers.annotator_count), 1 - labels[is_answered]
    for _ in range(ITERATION_COUNT):
        errors = 1 - 1 / (1 + PRIOR_ODDS * np.exp(shifts[sides]) * odds_against)
        # A Newton step on log r.
        prior_means = ODDS_CORRELATION * shifts.reshape(-1, 2)[:, ::-1].ravel()
        residuals = np.bincount(sides, is_checked * (observed_errors - errors), len(shifts))
        curvature = 1 + np.bincount(sides, is_checked * errors * (1 - errors), len(shifts))
        shifts += ((prior_means - shifts + residuals) / curvature).clip(-1, 1)
    alternatives = (prior + 1e-6) ** TEMPERING * ~is_answered
    alternatives *= (errors / alternatives.sum(axis=1))[:, None]
    modelled = np.where(is_answered, 1 - errors[:, None], alternatives)
    # A stratum has one annotator, one answered class, and agreement or disagreement with the prior.
    _, strata = np.unique(sides * class_count + answered, return_inverse=True)
    check_counts = np.bincount(strata, is_checked)[:, None]
    residuals = _sum_by_group(strata, is_checked[:, None] * (labels - modelled), len(check_counts))
    corrected = modelled + (residuals / (check_counts + PRIOR_ANSWER_COUNT))[strata]
    corrected = np.maximum(corrected, modelled / 100)
    return corrected / corrected.sum(axis=1, keepdims=True)


def fit_set_annotators(answers: NoisyAnswers, prior: np.ndarray) -> AnnotatorFit:
    """Fit `fit_class_annotators` with each indicator as a node of two classes."""
    width = prior.shape[1]
    indicators = NoisyAnswers(
        answers.is_trusted.repeat(width),
        split_indicators(answers.labels),
        (answers.node_indices[:, None] * width + np.arange(width)).ravel(),
        answers.annotators.repeat(width),
        split_indicators(answers.values),
        answers.annotator_count,
    )
    fit = fit_class_annotators(indicators, split_indicators(prior))
    beliefs, training_labels = (part[:, 1].reshape(prior.shape) for part in fit[:2])
    return fit._replace(beliefs=beliefs, training_labels=training_labels)


def split_indicators(indicators: np.ndarray) -> np.ndarray:
    """Turn shape (L, C) into (L * C, 2): each indicator as the probabilities of off and on."""
    return np.stack([1 - indicators.ravel(), indicators.ravel()], axis=1)


def fit_number_annotators(answers: NoisyAnswers, prior: np.ndarray) -> AnnotatorFit:
    """Model an answer as the true value plus its annotator's bias and Gaussian noise."""
    nodes, annotators, values = answers.node_indices, answers.annotators, answers.values[:, 0]
    sum_by_annotator, is_checked = answers.sum_by_annotator, answers.is_trusted[nodes]
    answer_counts = sum_by_annotator(np.ones(len(nodes))).clip(1)
    check_counts = sum_by_annotator(is_checked)
    errors = (values - answers.labels[nodes, 0]) * is_checked
    bias = sum_by_annotator(errors) / (check_counts + 1)
    residuals = values - prior[nodes, 0]
    residuals -= (sum_by_annotator(residuals) / answer_counts)[annotators]
    # Before any check, the annotator and the classifier share the residual variance equally.
    prior_noise = sum_by_annotator(residuals**2) / answer_counts / 2
    squares = sum_by_annotator(is_checked * (errors - bias[annotators]) ** 2)
    variance = float(answers.override_trusted(answers.votes).var()) or 1.0 if len(prior) else 1.0
    noise = (squares + prior_noise) / (check_counts + 1) + 1e-9 * variance
    terms = np.stack([values - bias[annotators], np.ones(len(values))], axis=1)
    sums = answers.sum_by_node(terms * (variance / noise)[annotators, None])
    means = answers.override_trusted(sums[:, :1] / sums[:, 1:].clip(1e-30))
    accuracy, confusions = 1 - (noise + bias**2) / variance, np.stack([bias, noise**0.5], axis=1)
    return AnnotatorFit(means, means, accuracy, confusions, (noise / variance).clip(max=1) / 2)


def detect_class_errors(
    answers: ReviewedAnswers, held_out: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Implement `Task.detect_label_errors` for classes and for sets.

    Args:
        answers: The answers.
        held_out: `answers.held_out` as rows of class probabilities; for sets, several an answer,
            of which the most uncertain counts.
        values: `answers.values` in the same form.
    """
    odds = compute_odds_against(held_out, values.argmax(axis=1)).reshape(len(answers.values), -1)
    odds = TRUSTED_ERROR_ODDS * odds.max(axis=1)
    belief_errors = abs(answers.beliefs - answers.values).max(axis=1)
    probabilities = np.where(answers.is_noisy, belief_errors, odds / (1 + odds))
    is_overruled = answers.is_noisy & (probabilities > 0.5)
    return probabilities, np.where(is_overruled[:, None], answers.beliefs, answers.held_out)


def detect_number_errors(answers: ReviewedAnswers) -> tuple[np.ndarray, np.ndarray]:
    """Implement `Task.detect_label_errors` for numbers, by a mixture of two Gaussians."""
    is_overruled = answers.is_noisy & answers.has_trusted_label
    expected = np.where(is_overruled[:, None], answers.beliefs, answers.held_out)
    z_scores = standardise_residuals((answers.values - expected)[:, 0])
    if answers.z_scores is not None:
        z_scores = np.where(answers.is_noisy, z_scores, answers.z_scores)
    log_ratio = z_scores**2 * (1 - OUTLIER_WIDTH**-2) / 2
    # Compressing large ratios keeps gross outliers in order where they would all round to 1.
    odds = TRUSTED_ERROR_ODDS / OUTLIER_WIDTH * (1 + log_ratio) * np.exp(log_ratio.clip(max=8))
    odds /= 1 + log_ratio.clip(max=8)
    return odds / (1 + odds), expected


def standardise_residuals(residuals: np.ndarray) -> np.ndarray:
    """Scale by the median absolute value, which a few outliers cannot inflate."""
    scale = MAD_TO_STD * np.median(abs(residuals)) or residuals.std() or 1.0
    return residuals / scale


def _sum_by_group(groups: np.ndarray, rows: np.ndarray, group_count: int) -> np.ndarray:
    width = rows.shape[1]
    cells = (groups[:, None] * width + np.arange(width)).ravel()
    return np.bincount(cells, rows.ravel(), group_count * width).reshape(group_count, width)
