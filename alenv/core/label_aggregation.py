"""Aggregation of noisy answers into one weighted training label for each node.

An annotator's errors are correlated across similar nodes, so they do not average out. With the
residual error e and m answers for each class, an answer gets the training weight

    w = 1 / (1 / MAX_WEIGHT + CORRELATED_ERROR e² m),

which bounds the total weight of all of them. One more answer adds w² / MAX_WEIGHT to that total.

Unchecked answers cannot reveal e, so they are also compared with a reference classifier that is
fitted to the trusted labels alone. Let s be the slope of labels regressed on its predictions. The
ratio of an annotator's s to that of the trusted labels is about 1 if the annotator is right, and 0
if its answers are constant or random. An annotator with a clearly low ratio is ignored.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from alenv.core.annotations import FIRST_NOISY_ANNOTATOR, AnnotationLog, TrainingLog
from alenv.core.annotator_models import AnnotatorFit, NoisyAnswers
from alenv.core.fallback_answers import find_fallback_answers
from alenv.core.problem import Problem
from alenv.core.tasks import Task
from alenv.utils.arrays import sample_rows
from alenv.utils.batches import index_batch, stack_batch

MAX_WEIGHT, CORRELATED_ERROR = 0.7, 10.0
"""Chosen on the validation nodes of five graphs, with twelve recorded and simulated annotators."""
TRUSTED_LABELS_PER_CLASS = 6
"""With fewer trusted labels, noisy answers are only partly down-weighted."""
MAX_ANSWERS_PER_CLASS = 50
"""Further answers keep their weight, since the errors of some annotators do average out."""
MIN_REFERENCE_LABELS, MAX_REFERENCE_LABELS = 10, 500
MIN_UNCHECKED_FRACTION = 0.1
"""Fewer unchecked answers, relative to the trusted labels, are not worth a reference fit."""
POPULATION_SAMPLE_SIZE = 500
MIN_SLOPE_RATIO = 0.4
"""In simulations, annotators below this ratio lowered the accuracy and those above raised it."""


@dataclass(frozen=True, eq=False)
class AggregatedLabels:
    """For the L labelled nodes, in the order of `View.labelled`, and the S noisy annotators."""

    training_labels: TrainingLog
    """What the classifier is fitted on."""
    beliefs: np.ndarray
    """Shape (L, C): each node's label, given all its answers and the other nodes' labels."""
    accuracy: np.ndarray
    """Shape (S,): the fraction of an annotator's answers that are right; for numbers, their R²."""
    confusions: np.ndarray
    """Shape (S, C, C): for a true class, the probability of each answer. For sets it is (S, 2, 2),
    and for numbers (S, 2), with the mean and the standard deviation of the error."""
    answer_values: np.ndarray
    """Shape (S,): the training weight that one more answer adds, where a trusted label adds 1."""
    is_informative: np.ndarray
    """Shape (S,): False for an annotator that is ignored."""
    model: Any = None
    """The classifier fits behind these labels, which the next aggregation may reuse."""


@dataclass(frozen=True, eq=False)
class _Reference:
    """The classifier fitted to trusted labels alone."""

    predictions: np.ndarray
    """Shape (L, C), held out where the node has a trusted label."""
    population_mean: np.ndarray
    model: Any


@dataclass(frozen=True, eq=False)
class _Fits:
    votes: Any
    reference: _Reference | None


def aggregate_labels(
    problem: Problem, annotations: AnnotationLog, previous: AggregatedLabels | None = None
) -> AggregatedLabels:
    """Aggregate the answers of a single episode or of a batch.

    Args:
        problem: Supplies the task and the held-out predictions.
        annotations: All answers.
        previous: An earlier result for this problem, whose fits may be reused.
    """
    fits = (previous and previous.model) or _Fits(None, None)
    is_batch = annotations.nodes.ndim > 1
    episodes = [(problem.task, annotations)]
    if is_batch:
        indices = range(len(annotations.nodes))
        episodes = [(index_batch(problem.task, i), index_batch(annotations, i)) for i in indices]
    combine = stack_batch if is_batch else lambda parts: parts[0]
    inputs = [(*pair, _collect_answers(*pair, problem.noisy_annotator_count)) for pair in episodes]
    # Trusted labels do not replace answers here, so a check changes nothing in this fit.
    votes = [_build_training_log(task, log, answers.votes, 1.0) for task, log, answers in inputs]
    held_out, model = problem.compute_loo_predictions(combine(votes), fits.votes)
    # Batches simulate annotators that are better than chance, and could not afford the fit.
    reference = None if is_batch else _fit_reference(problem, *inputs[0][1:], fits.reference)
    priors = zip(inputs, held_out if is_batch else [held_out], strict=True)
    results = [_aggregate_episode(*episode, prior, reference) for episode, prior in priors]
    return replace(combine(results), model=_Fits(model, reference))


def reaggregate_labels(
    problem: Problem, annotations: AnnotationLog, previous: AggregatedLabels, held_out: np.ndarray
) -> AggregatedLabels:
    """Repeat a single episode's aggregation with better `held_out` predictions, of shape (L, C)."""
    answers = _collect_answers(problem.task, annotations, problem.noisy_annotator_count)
    reference = previous.model and previous.model.reference
    return _aggregate_episode(
        problem.task, annotations, answers, held_out, reference, previous.is_informative
    )


def _aggregate_episode(
    task: Task,
    annotations: AnnotationLog,
    answers: NoisyAnswers,
    held_out: np.ndarray,
    reference: _Reference | None,
    is_informative: np.ndarray | None = None,
) -> AggregatedLabels:
    fit = task.fit_annotators(answers, task.trim_columns(held_out)[: len(answers.is_trusted)])
    if is_informative is None:
        is_informative = _test_annotators(task, answers, fit.training_labels, reference)
    if reference and not is_informative.all():
        fit = _discount_annotators(task, answers, fit, reference.predictions, is_informative)
    class_count = max(int(task.classes), 2)
    unchecked = answers.sum_by_annotator(~answers.is_trusted[answers.node_indices]) / class_count
    penalty = CORRELATED_ERROR * fit.residual_error**2 * unchecked
    answer_values = 1 / (MAX_WEIGHT * (1 / MAX_WEIGHT + penalty) ** 2)
    penalty *= min(answers.is_trusted.sum() / class_count / TRUSTED_LABELS_PER_CLASS, 1) ** 2
    penalty /= np.maximum(unchecked / MAX_ANSWERS_PER_CLASS, 1)
    # Rounded to powers of sqrt(2), most rounds change no weight and allow an incremental fit.
    by_annotator = is_informative * 2 ** (np.round(-2 * np.log2(1 / MAX_WEIGHT + penalty)) / 2)
    by_answer = by_annotator[answers.annotators] * ~_mark_fallback_answers(answers, reference)
    weights = answers.sum_by_node(by_answer[:, None])[:, 0].clip(max=1)
    weights = np.where(answers.is_trusted, 1, weights)
    return AggregatedLabels(
        _build_training_log(task, annotations, fit.training_labels, weights),
        task.pad_columns(fit.beliefs, len(fit.beliefs), "An annotator"),
        fit.accuracy,
        fit.confusions,
        answer_values,
        is_informative,
    )


def _fit_reference(
    problem: Problem, annotations: AnnotationLog, answers: NoisyAnswers, previous: _Reference | None
) -> _Reference | None:
    trusted_count, labelled_count = answers.is_trusted.sum(), len(answers.is_trusted)
    has_few_unchecked = labelled_count - trusted_count < MIN_UNCHECKED_FRACTION * trusted_count
    if trusted_count < MIN_REFERENCE_LABELS or has_few_unchecked:
        return None
    weights = answers.is_trusted & (answers.is_trusted.cumsum() <= MAX_REFERENCE_LABELS)
    log = _build_training_log(problem.task, annotations, answers.labels, weights)
    # Entries of weight 0 are predicted without being fitted.
    population = sample_rows(len(problem.pool), POPULATION_SAMPLE_SIZE)
    columns = {name: x[np.zeros_like(population)] for name, x in log.columns.items()}
    columns |= {"nodes": population, "weights": np.zeros(len(population))}
    log = TrainingLog(
        **{name: np.concatenate([x, columns[name]]) for name, x in log.columns.items()}
    )
    held_out, model = problem.compute_loo_predictions(log, previous and previous.model)
    predictions, of_population = np.split(problem.task.trim_columns(held_out), [labelled_count])
    return _Reference(predictions, of_population.mean(axis=0), model)


def _test_annotators(
    task: Task, answers: NoisyAnswers, labels: np.ndarray, reference: _Reference | None
) -> np.ndarray:
    """Return, in shape (S,), whether the slope ratio of the module docstring may be adequate."""
    is_informative = np.ones(answers.annotator_count, bool)
    if reference is None:
        return is_informative

    def fit_slope(indices: np.ndarray) -> tuple[float, float]:
        """Return the slope and its standard error."""
        x = reference.predictions[indices] - reference.population_mean
        y = task.center_labels(labels[indices], reference.population_mean)
        products, squares = (x * y).sum(axis=1), np.square(x).sum(axis=1) + 1e-30
        slope = products.sum() / squares.sum()
        return slope, np.linalg.norm(products - slope * squares) / squares.sum()

    trusted_slope, error = fit_slope(np.flatnonzero(answers.is_trusted))
    if trusted_slope <= error:
        return is_informative  # The test has no power if the reference is uninformative.
    is_unchecked = ~answers.is_trusted[answers.node_indices]
    for annotator in range(answers.annotator_count):
        indices = answers.node_indices[is_unchecked & (answers.annotators == annotator)]
        if len(indices) >= MIN_REFERENCE_LABELS:
            slope, error = fit_slope(indices)
            is_informative[annotator] = slope + error >= MIN_SLOPE_RATIO * trusted_slope
    return is_informative


def _mark_fallback_answers(answers: NoisyAnswers, reference: _Reference | None) -> np.ndarray:
    """Return, in shape (A,), whether each answer is probably its annotator's fallback."""
    is_fallback = np.zeros(len(answers.values), bool)
    if reference is None:
        return is_fallback
    is_unchecked = ~answers.is_trusted[answers.node_indices]
    trusted = answers.labels[answers.is_trusted], reference.predictions[answers.is_trusted]
    for annotator in range(answers.annotator_count):
        mask = is_unchecked & (answers.annotators == annotator)
        predictions = reference.predictions[answers.node_indices[mask]]
        is_fallback[mask] = find_fallback_answers(answers.values[mask], predictions, *trusted)
    return is_fallback


def _discount_annotators(
    task: Task,
    answers: NoisyAnswers,
    fit: AnnotatorFit,
    predictions: np.ndarray,
    is_informative: np.ndarray,
) -> AnnotatorFit:
    """Let the reference's predictions decide the nodes that only ignored annotators answered."""
    informative_counts = answers.sum_by_node(1.0 * is_informative[answers.annotators, None])[:, 0]
    is_decided = answers.is_trusted | (informative_counts > 0)
    beliefs = np.where(is_decided[:, None], fit.beliefs, predictions)
    as_checked = answers._replace(is_trusted=np.ones_like(is_decided), labels=beliefs)
    rescored, accuracy = task.fit_annotators(as_checked, predictions), fit.accuracy.copy()
    confusions = fit.confusions.copy()
    accuracy[~is_informative] = rescored.accuracy[~is_informative]
    confusions[~is_informative] = rescored.confusions[~is_informative]
    return fit._replace(beliefs=beliefs, accuracy=accuracy, confusions=confusions)


def _collect_answers(task: Task, annotations: AnnotationLog, annotator_count: int) -> NoisyAnswers:
    current = annotations.current
    nodes = current.nodes[: current.counts]
    is_noisy = (annotations.annotator_ids >= FIRST_NOISY_ANNOTATOR) & (annotations.weights > 0)
    order = np.argsort(nodes)
    return NoisyAnswers(
        current.annotator_ids[: len(nodes)] < FIRST_NOISY_ANNOTATOR,
        task.trim_columns(current.values[: len(nodes)]),
        order[np.searchsorted(nodes, annotations.nodes[is_noisy], sorter=order)],
        annotations.annotator_ids[is_noisy] - FIRST_NOISY_ANNOTATOR,
        task.trim_columns(annotations.values[is_noisy]),
        annotator_count,
    )


def _build_training_log(
    task: Task, annotations: AnnotationLog, values: np.ndarray, weights: np.ndarray | float
) -> TrainingLog:
    columns = {name: part[: len(values)] for name, part in annotations.current.columns.items()}
    padded = task.pad_columns(values, len(values), "An annotator").astype(annotations.values.dtype)
    return TrainingLog(
        **columns | {"values": padded, "weights": np.full(len(values), weights, float)}
    )
