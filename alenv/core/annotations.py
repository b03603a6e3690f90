"""The annotation log: every answer of an episode, in order. No label is stored anywhere else."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from alenv.utils.arrays import (
    PADDING,
    Array,
    get_compaction_order,
    get_namespace,
    is_tensor,
    make_batch_index,
    may_be_true,
)
from alenv.utils.batches import index_batch, stack_batch

USER_ANNOTATOR, ORACLE_ANNOTATOR, FIRST_NOISY_ANNOTATOR = range(3)
"""Annotator ids: labels that the user or the protocol provided; the oracle's answers; and, from
`FIRST_NOISY_ANNOTATOR` up, the annotators that are known to make errors."""
COST_DIGITS = 9
"""Sums of costs are rounded to this many digits, so that three thirds equal exactly one label."""


@dataclass(frozen=True, eq=False)
class AnnotationLog:
    """Annotations as parallel arrays of shape (*batch, annotation_count).

    In a batch, a shorter log ends in padding: its node is -1 and its other fields are zero.
    """

    nodes: Array
    values: Array
    """Shape (*batch, annotation_count, task.width): the answers as the task encodes them."""
    annotator_ids: Array
    rounds: Array
    """The round of each answer; 0 for the initial labels."""
    costs: Array
    settled: Array
    """Whether the answer removed its node from the pool."""
    weights: Array
    """1, or 0 for an abstention."""

    @classmethod
    def from_fields(
        cls,
        nodes: Array,
        values: Array,
        annotator_ids: Array | int,
        rounds: Array | int,
        costs: Array | float = 1.0,
        settled: Array | bool = True,
        weights: Array | float = 1.0,
    ) -> AnnotationLog:
        """Build a log from fields that broadcast against `nodes`, with zeros where a node is -1."""
        xp, is_real = get_namespace(nodes), nodes >= 0
        real_as_float = xp.astype(is_real, xp.float64)
        return cls(
            nodes,
            values * is_real[..., None],
            is_real * annotator_ids,
            is_real * rounds,
            real_as_float * costs,
            is_real & settled,
            real_as_float * weights,
        )

    @cached_property
    def counts(self) -> Array:
        """Shape (*batch,): the number of annotations."""
        return (self.nodes >= 0).sum(axis=-1)

    @cached_property
    def spent(self) -> Array:
        """Shape (*batch,): the total cost."""
        return self.costs.sum(axis=-1).round(decimals=COST_DIGITS)

    @cached_property
    def round(self) -> Array:
        """Shape (*batch,): the number of finished rounds."""
        is_empty = not self.rounds.shape[-1]
        return self.counts if is_empty else get_namespace(self.rounds).amax(self.rounds, axis=-1)

    @property
    def columns(self) -> dict[str, Array]:
        """The fields by name."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def concatenate(self, later: AnnotationLog) -> AnnotationLog:
        """Return this log followed by `later`, with all padding moved to the end."""
        xp, axis = get_namespace(self.nodes), self.nodes.ndim - 1
        pairs = zip(self.columns.values(), later.columns.values(), strict=True)
        joined = AnnotationLog(*(xp.concat(pair, axis=axis) for pair in pairs))
        is_real = joined.nodes >= 0
        if not may_be_true(~is_real):
            return joined
        index = make_batch_index(get_compaction_order(is_real))
        return AnnotationLog(*(column[index] for column in joined.columns.values()))

    def select(self, keep_mask: Array) -> AnnotationLog:
        """Return the annotations where `keep_mask` (*batch, annotation_count) is true."""
        if not may_be_true(~keep_mask):
            return self
        index = make_batch_index(get_compaction_order(keep_mask))
        nodes, *others = (column[index] for column in self.columns.values())
        return self.from_fields(
            get_namespace(nodes).where(keep_mask[index], nodes, PADDING), *others
        )

    def truncate(self, length: int) -> AnnotationLog:
        """Return the first `length` entries of each episode."""
        if length >= self.nodes.shape[-1]:
            return self
        index = (slice(None),) * (self.nodes.ndim - 1) + (slice(length),)
        return AnnotationLog(*(column[index] for column in self.columns.values()))

    @cached_property
    def current(self) -> AnnotationLog:
        """One answer for each labelled node, in the order of the nodes' first answers.

        It is the latest that is not an abstention, and is a noisy annotator's only if all are.
        """
        # A log of tensors is written by the perfect oracle, which answers once for each node.
        if is_tensor(self.nodes):
            return self
        has_label = self.weights > 0
        if ((self.settled & has_label) == (self.nodes >= 0)).all():
            return self
        if self.nodes.ndim > 1:
            return stack_batch([index_batch(self, i).current for i in range(len(self.nodes))])
        (indices,) = has_label.nonzero()
        _, first_indices, node_groups = np.unique(
            self.nodes[indices], return_index=True, return_inverse=True
        )
        is_exact = self.annotator_ids[indices] < FIRST_NOISY_ANNOTATOR
        best_priorities = np.zeros(len(first_indices), np.int64)
        np.maximum.at(best_priorities, node_groups, indices + len(has_label) * is_exact)
        selected = best_priorities[first_indices.argsort()] % len(has_label)
        return AnnotationLog(*(column[selected] for column in self.columns.values()))


class TrainingLog(AnnotationLog):
    """One label for each node, with its weight in the classifier's loss."""

    @property
    def current(self) -> AnnotationLog:  # type: ignore[override]
        """The log itself."""
        return self
