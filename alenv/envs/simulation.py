"""Episodes against known labels: the transition, with an oracle and a reward."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from alenv.core import metrics, transition
from alenv.core.annotations import (
    FIRST_NOISY_ANNOTATOR,
    ORACLE_ANNOTATOR,
    USER_ANNOTATOR,
    AnnotationLog,
)
from alenv.core.oracle import Oracle
from alenv.core.problem import Problem
from alenv.core.snapshot import to_python_scalar
from alenv.core.view import View
from alenv.envs.settings import EnvSettings
from alenv.utils.arrays import (
    PADDING,
    Array,
    gather_rows,
    get_namespace,
    is_tensor,
    move_to_device_of,
)
from alenv.utils.batches import index_batch, stack_batch
from alenv.utils.errors import InputError


@dataclass(frozen=True, eq=False)
class GroundTruth:
    """The hidden labels, which no view can reach."""

    labels: Array
    """The labels of the problem's nodes."""
    validation_labels: Array
    oracles: np.ndarray | None
    """An object array with one oracle for each episode, or None if all are perfect."""

    def copy_oracles(self) -> GroundTruth:
        """Give each episode a separate oracle and random stream, after episodes were duplicated."""
        if self.oracles is None:
            return self
        oracles = np.empty_like(self.oracles)
        for episode, oracle in np.ndenumerate(self.oracles):
            oracles[episode] = deepcopy(oracle)
        return replace(self, oracles=oracles)


class StepBounds(NamedTuple):
    """What the host knows about a step of a batch of tensors, without reading them."""

    is_exact: bool
    """Whether all episodes have exactly these lengths, and so no padding."""
    round_may_end: bool
    max_annotations: int
    """The largest length of an annotation log after the step."""
    max_pending: int
    """The largest number of pending queries after the step."""


@dataclass(eq=False)
class Simulation:
    """One episode or a batch. A step replaces the fields' values and changes none in place."""

    settings: EnvSettings
    predict_validation: Callable[[View], Array]
    """Returns the probabilities of the validation nodes."""
    truth: GroundTruth
    problem: Problem
    state: transition.State
    score: Array = None
    """Shape (*batch,): the validation score whose gain is the reward."""
    accuracy: Array = None
    """Shape (*batch,): the task's first metric, which `info` reports as `val_accuracy`."""
    view: View = field(init=False)

    def __post_init__(self) -> None:
        self.view = View(self.problem, self.state)
        if self.score is None:
            self._update_scores()

    def step(self, nodes: Array, bounds: StepBounds | None = None) -> Array:
        """Add queries, and answer and refit where that fills a round.

        Args:
            nodes: Shape (*batch, query_count).
            bounds: For tensors, replaces the checks that would read them on the host.

        Returns:
            The reward, of shape (*batch,).
        """
        previous_score = self.score
        state = transition.add_queries(
            self.problem, self.state, nodes, self.settings.replace_invalid
        )
        is_full = state.is_round_full
        has_answers = bounds.round_may_end if bounds else is_full.any()
        if has_answers:
            state = transition.apply_answers(self.problem, state, self._get_answers(state, is_full))
        if bounds:
            state = transition.truncate_padding(state, bounds.max_annotations, bounds.max_pending)
        self.state, self.view = state, self.view.with_state(state, bool(bounds and bounds.is_exact))
        if has_answers:
            self._update_scores()
            self._record_finished(is_full)
        return self.score - previous_score

    def copy_episodes(self, origins: Array) -> None:
        """Give episode i the state of episode `origins[i]`, which must have the same problem."""
        self.view = self.view.copy_episodes(origins)
        self.state = self.view.episode_state
        self.truth = index_batch(self.truth, origins).copy_oracles()
        self.score, self.accuracy = self.score[origins], self.accuracy[origins]

    def select_episodes(self, indices: Array) -> Simulation:
        """Return the batch of the episodes `indices`, which may repeat."""
        selected = index_batch(self, indices)
        selected.truth = selected.truth.copy_oracles()
        return selected

    def get_info(self) -> dict[str, Array]:
        """Return the `info` of Gymnasium: Python scalars for one episode, arrays for a batch."""
        annotations = self.state.annotations
        info = {
            "val_accuracy": self.accuracy,
            "labels": annotations.current.counts,
            "spent": annotations.spent,
            "round": annotations.round,
            "replaced": self.state.replaced,
        }
        return {
            key: to_python_scalar(value) for key, value in (info | self.count_tallies()).items()
        }

    def count_tallies(self) -> dict[str, Array]:
        """Return the task's counts over the annotations, such as the finds of a search."""
        return self.problem.task.count_tallies(self.state.annotations, self.truth.labels)

    def _get_answers(self, state: transition.State, is_full: Array) -> AnnotationLog:
        nodes = get_namespace(is_full).where(is_full[..., None], state.pending, PADDING)
        if self.truth.oracles is None:
            rounds = state.annotations.round[..., None] + 1
            return _get_true_answers(self.problem, self.truth, nodes, ORACLE_ANNOTATOR, rounds)
        view = self.view.with_state(transition.clear_pending(state))
        if not is_full.ndim:
            return _ask_oracle(self.truth.oracles[()], nodes, view)
        pairs = enumerate(zip(self.truth.oracles, nodes, strict=True))
        return stack_batch(
            [_ask_oracle(oracle, row[row >= 0], view.episode(i)) for i, (oracle, row) in pairs]
        )

    def _update_scores(self) -> None:
        labels = self.truth.validation_labels
        probabilities = move_to_device_of(self.predict_validation(self.view), labels)
        self.accuracy = self.problem.task.metrics[0](probabilities, labels)
        terms = self.settings.reward_terms
        self.score = sum(w * self._compute_metric(metric, probabilities) for metric, w in terms)

    def _compute_metric(self, metric: metrics.Metric | str, probabilities: Array) -> Array:
        labels, task = self.truth.validation_labels, self.problem.task
        if isinstance(metric, str):
            xp = get_namespace(labels)
            return xp.astype(self.count_tallies()[metric], xp.float64)
        if metric is task.metrics[0]:
            return self.accuracy
        if metric in metrics.BUILT_IN_METRICS:
            return metric(probabilities, labels)
        # A user's metric takes one episode, without padding columns.
        scores = np.empty(np.shape(task.classes))
        for i, count in np.ndenumerate(task.classes):
            episode_labels = labels[i][:, :count] if labels[i].ndim > 1 else labels[i]
            scores[i] = float(metric(probabilities[i][:, :count], episode_labels))
        return scores

    def _record_finished(self, round_ended: Array) -> None:
        """Count the replaced queries of the episodes that just ended. Tensors are not read."""
        state = self.state
        if not is_tensor(round_ended) and (ended := round_ended & (state.round_size == 0)).any():
            query_counts = (state.annotations.annotator_ids != USER_ANNOTATOR).sum(axis=-1)
            replaced_count = int(np.sum(state.replaced * ended))
            self.settings.record_queries(int(np.sum(query_counts * ended)), replaced_count)


def start_simulation(
    settings: EnvSettings,
    predict_validation: Callable[[View], Array],
    truth: GroundTruth,
    problem: Problem,
    initial_nodes: Array,
) -> Simulation:
    """Start episodes with the true labels of `initial_nodes` (*batch, count)."""
    annotations = _get_true_answers(problem, truth, initial_nodes, USER_ANNOTATOR, 0)
    state = transition.create_state(problem, annotations)
    return Simulation(settings, predict_validation, truth, problem, state)


def _get_true_answers(
    problem: Problem, truth: GroundTruth, nodes: Array, annotator_id: int, rounds: Array | int
) -> AnnotationLog:
    values = problem.task.encode_graph_labels(gather_rows(truth.labels, nodes))
    return AnnotationLog.from_fields(nodes, values, annotator_id, rounds)


def _ask_oracle(oracle: Oracle, nodes: np.ndarray, view: View) -> AnnotationLog:
    """Return the validated answers of a single episode's oracle."""
    task = view.task
    if not len(nodes):
        no_values = task.encode_graph_labels(oracle.labels[nodes])
        return AnnotationLog.from_fields(nodes, no_values, ORACLE_ANNOTATOR, 0)
    answer = oracle.ask(nodes.copy(), view)
    values = task.pad_columns(answer.soft_labels, len(nodes), "The oracle")
    if not 0 <= answer.source.min() <= answer.source.max() <= oracle.noisy_annotator_count:
        raise InputError(
            f"Answer.source must be from 0 to {oracle.noisy_annotator_count} "
            f"(noisy_annotator_count); got {answer.source.tolist()}."
        )
    noisy_ids = FIRST_NOISY_ANNOTATOR - 1 + answer.source
    annotator_ids = np.where(answer.source > 0, noisy_ids, ORACLE_ANNOTATOR)
    weights = 1.0 - answer.abstains
    return AnnotationLog.from_fields(
        nodes, values, annotator_ids, view.round + 1, answer.cost, answer.settled, weights
    )
