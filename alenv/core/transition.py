"""The transition from one state to the next: the only code that knows budgets and valid queries.

    create_state -> add_queries, until the round is full -> apply_answers -> add_queries -> ...

Each function takes a single episode or a batch, in which node -1 is padding. The arrays are NumPy
arrays or tensors. With tensors no value is read on the host: work that NumPy skips when no episode
needs it (see `may_be_true`) is done under a mask, and padding is kept until `truncate_padding`.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from alenv.core.annotations import AnnotationLog
from alenv.core.label_aggregation import AggregatedLabels, aggregate_labels
from alenv.core.problem import Problem
from alenv.utils.arrays import (
    PADDING,
    Array,
    compact_indices,
    copy_array,
    gather_rows,
    get_namespace,
    is_tensor,
    make_batch_index,
    make_range,
    make_read_only,
    may_be_true,
    scatter,
)
from alenv.utils.counter_rng import hash_counters
from alenv.utils.errors import InputError
from alenv.utils.threads import limit_threads

COST_TOLERANCE = 1e-6
"""Costs given in single precision still add up to a whole budget."""


@dataclass(frozen=True, eq=False)
class State:
    """All that changes in an episode. It is immutable, so a copy costs nothing."""

    annotations: AnnotationLog
    model: Any
    """The result of `Problem.fit_model` for the annotations."""
    pending: Array
    """Shape (*batch, width): the queries of this round, which have no answer yet."""
    mask: Array
    """Shape (*batch, node_count): whether each node may be queried."""
    round_size: Array
    """Shape (*batch,): the number of queries in this round; 0 once the episode is over."""
    replaced: Array
    """Shape (*batch,): the number of invalid queries so far."""
    aggregated: AggregatedLabels | None = None
    """The aggregated answers, if the problem has noisy annotators."""

    @property
    def training_labels(self) -> AnnotationLog:
        """The labels that the model was fitted on."""
        return self.aggregated.training_labels if self.aggregated else self.annotations

    @property
    def pending_count(self) -> Array:
        """Shape (*batch,): the number of pending queries."""
        return (self.pending >= 0).sum(axis=-1)

    @property
    def is_round_full(self) -> Array:
        """Shape (*batch,): whether the round has all its queries and waits for the answers."""
        return (self.pending_count == self.round_size) & (self.round_size > 0)


@limit_threads()
def create_state(
    problem: Problem, annotations: AnnotationLog, previous_state: State | None = None
) -> State:
    """Fit the model on `annotations` and start a round.

    Args:
        problem: What is fixed for the episode.
        annotations: All answers so far.
        previous_state: Any earlier state of the same whole graph, whose fit may be reused.
    """
    mask = _set_mask(problem.pool, annotations.nodes, annotations.settled, False)
    round_size = count_allowed_queries(problem, annotations, mask, problem.batch_size)
    model, aggregated = _fit_model(problem, annotations, previous_state)
    pending, replaced = annotations.nodes[..., :0], get_namespace(mask).zeros_like(round_size)
    return State(annotations, model, pending, mask, round_size, replaced, aggregated)


def count_allowed_queries(
    problem: Problem, annotations: AnnotationLog, mask: Array, requested_count: Array | int
) -> Array:
    """Return `requested_count`, reduced to what the pool `mask` and the budget allow."""
    xp = get_namespace(mask)
    affordable = xp.ceil((problem.budget - annotations.spent - COST_TOLERANCE) / problem.price)
    available = xp.minimum(requested_count, mask.sum(axis=-1))
    return xp.astype(xp.minimum(available, affordable.clip(min=0)), xp.int64)


def is_within_budget(spent: Array | float, budget: Array | float) -> Array:
    """Return whether the cost `spent` is at most `budget`, up to rounding."""
    return spent <= budget + COST_TOLERANCE


def check_queries(mask: Array, nodes: Array) -> Array:
    """Check each query.

    Args:
        mask: Shape (*batch, node_count): the pool.
        nodes: Shape (*batch, query_count).

    Returns:
        Shape (*batch, query_count): whether the node is in the pool and repeats no earlier query.

    Raises:
        InputError: A node is out of range. On a GPU this is PyTorch's device-side assertion.
    """
    is_valid = _look_up_checked(mask, nodes)
    if nodes.shape[-1] > 1:
        xp = get_namespace(nodes)
        order = make_batch_index(xp.argsort(nodes, axis=-1, stable=True))
        ordered, is_first = nodes[order], xp.ones_like(is_valid)
        is_first[..., 1:] = ordered[..., 1:] != ordered[..., :-1]
        is_valid[order] &= is_first
    return is_valid


def add_queries(problem: Problem, state: State, nodes: Array, replace_invalid: bool) -> State:
    """Add as many queries as the round has room for.

    Args:
        problem: Its seed determines the replacements.
        state: The state before the queries.
        nodes: Shape (*batch, query_count).
        replace_invalid: Whether an invalid query is replaced by a random valid one. Otherwise it
            raises, which takes one host read.

    Raises:
        InputError: A node is out of range, or is invalid while `replace_invalid` is false.
    """
    xp, is_valid = get_namespace(nodes), check_queries(state.mask, nodes)
    is_within_round = (
        make_range(nodes.shape[-1], nodes) < (state.round_size - state.pending_count)[..., None]
    )
    is_invalid = is_within_round & ~is_valid
    if not replace_invalid and is_invalid.any():
        queries = nodes[is_invalid.any(axis=-1)][0].tolist()
        raise InputError(f"The queries {queries} repeat a node or hold one outside the pool.")
    nodes = xp.where(is_within_round & is_valid, nodes, PADDING)
    if replace_invalid and may_be_true(is_invalid):
        nodes = _sample_replacements(problem, state, nodes, is_invalid)
        state = replace(state, replaced=state.replaced + is_invalid.sum(axis=-1))
    return add_pending(state, nodes)


def add_pending(state: State, nodes: Array) -> State:
    """Make the valid queries `nodes` (*batch, count) pending, whatever the round size."""
    pending = compact_indices(get_namespace(nodes).concat([state.pending, nodes], axis=-1))
    return replace(state, pending=pending, mask=make_read_only(scatter(state.mask, nodes, False)))


def clear_pending(state: State, episode_mask: Array = np.True_) -> State:
    """Return the pending queries to the pool, in the episodes where `episode_mask` is true."""
    is_cleared = (state.pending >= 0) & episode_mask[..., None]
    pending = get_namespace(is_cleared).where(is_cleared, PADDING, state.pending)
    mask = _set_mask(state.mask, state.pending, is_cleared, True)
    return replace(state, pending=compact_indices(pending), mask=mask)


@limit_threads()
def apply_answers(problem: Problem, state: State, answers: AnnotationLog) -> State:
    """End the rounds that are full, and refit the model.

    An answer beyond the budget is dropped with those after it, and ends the episode.

    Args:
        problem: What is fixed for the episode.
        state: A state in which at least one round is full.
        answers: The answers to the pending queries of those rounds; padding for other episodes.
    """
    xp, round_ended = get_namespace(state.mask), state.is_round_full
    spent = state.annotations.spent[..., None] + answers.costs.cumsum(axis=-1)
    is_affordable = is_within_budget(spent, xp.asarray(problem.budget)[..., None])
    answers, state = answers.select(is_affordable), clear_pending(state, round_ended)
    annotations = state.annotations.concatenate(answers)
    mask = _set_mask(state.mask, answers.nodes, answers.settled, False)
    next_size = count_allowed_queries(problem, annotations, mask, problem.batch_size)
    round_size = xp.where(round_ended, next_size * is_affordable.all(axis=-1), state.round_size)
    model, aggregated = _fit_model(problem, annotations, state, answers)
    return State(annotations, model, state.pending, mask, round_size, state.replaced, aggregated)


def truncate_padding(state: State, max_annotations: int, max_pending: int) -> State:
    """Drop the columns beyond two upper bounds, which hold only padding."""
    annotations = state.annotations.truncate(max_annotations)
    return replace(state, annotations=annotations, pending=state.pending[..., :max_pending])


def _fit_model(
    problem: Problem,
    annotations: AnnotationLog,
    previous_state: State | None,
    new_answers: AnnotationLog | None = None,
) -> tuple[Any, AggregatedLabels | None]:
    model = previous_state.model if previous_state else None
    if not problem.noisy_annotator_count:
        return problem.fit_model(annotations, model, new_answers), None
    previous_aggregated = previous_state.aggregated if previous_state else None
    aggregated = aggregate_labels(problem, annotations, previous_aggregated)
    return problem.fit_model(aggregated.training_labels, model), aggregated


def _look_up_checked(mask: Array, nodes: Array) -> Array:
    """Return `mask` at `nodes`, refusing negative indices too."""
    node_count = mask.shape[-1]
    if is_tensor(nodes):
        try:  # `gather` checks the range on the device.
            return mask.gather(-1, nodes)
        except IndexError, RuntimeError:
            if not nodes.is_cpu:
                raise
    if (is_outside := (nodes < 0) | (nodes >= node_count)).any():
        raise InputError(f"Node {nodes[is_outside][0]} is out of range: 0 to {node_count - 1}.")
    return gather_rows(mask, nodes)


def _sample_replacements(problem: Problem, state: State, nodes: Array, is_invalid: Array) -> Array:
    """Fill the entries `is_invalid` of `nodes` with distinct random nodes of the pool."""
    xp, is_free, nodes = get_namespace(nodes), scatter(state.mask, nodes, False), copy_array(nodes)
    counters = state.replaced[..., None] + is_invalid.cumsum(axis=-1)
    random_bits = hash_counters(xp.asarray(problem.seed)[..., None], counters)
    for index in range(nodes.shape[-1]):
        column = slice(index, index + 1)
        if may_be_true(is_invalid[..., column]):
            free_counts = xp.cumulative_sum(is_free, axis=-1, dtype=xp.int32)
            rank = random_bits[..., column] % free_counts[..., -1:].clip(min=1)
            sampled = (free_counts <= rank).sum(axis=-1, keepdims=True)
            nodes[..., column] = xp.where(is_invalid[..., column], sampled, nodes[..., column])
            is_free = scatter(is_free, nodes[..., column], False)
    return nodes


def _set_mask(mask: Array, nodes: Array, is_selected: Array, value: bool) -> Array:
    """Return a copy of `mask` with `value` at the selected entries of `nodes`."""
    selected_nodes = get_namespace(nodes).where(is_selected, nodes, PADDING)
    return make_read_only(scatter(mask, selected_nodes, value))
