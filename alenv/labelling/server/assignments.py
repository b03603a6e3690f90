"""Assigning different questions to annotators."""

import zlib
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from time import monotonic

import numpy as np

from alenv.labelling.server.prefetch import (
    CERTIFIED_STAGE,
    TRAINING_STAGE,
    PrefetchRequest,
    QueryPrefetcher,
)
from alenv.labelling.session import LabellingSession

SPARE_COUNT_PER_ANNOTATOR = 3
"""Queued questions for each annotator, and for each second that a plan takes."""
INITIAL_SPARE_COUNT, MAX_SPARE_COUNT = 30, 60
OVERLAP_WINDOW_SIZE = 500
"""Second opinions come from this many of the latest answers, which bounds their cost."""


@dataclass
class Assignment:
    """An annotator's open question.

    Attributes:
        node: The node, or None between questions.
        expiry_time: The `monotonic` time after which the node may go to another annotator.
        is_second_opinion: Whether another annotator had labelled the node when it was assigned.
        declined_nodes: The second opinions that this annotator skipped.
    """

    node: str | None = None
    expiry_time: float = 0.0
    is_second_opinion: bool = False
    declined_nodes: set[str] = field(default_factory=set)


class AssignmentManager:
    """Give each annotator a different node from the prefetched queries. Not thread-safe.

    Args:
        session: The session whose nodes are assigned.
        hold_seconds: Time after which an unanswered question may go to another annotator.
        overlap: The fraction of nodes that a second annotator also answers.
    """

    def __init__(self, session: LabellingSession, hold_seconds: float, overlap: float) -> None:
        self._session, self._hold_seconds, self._overlap = session, hold_seconds, overlap
        self._assignments: dict[str, Assignment] = {}
        first_request = PrefetchRequest(session.labels, (), INITIAL_SPARE_COUNT)
        self.prefetcher = QueryPrefetcher(session, first_request)

    def get_node(self, annotator: str) -> str | None:
        """Return the annotator's question if it still needs their answer."""
        assignment = self._assignments.get(annotator)
        if assignment is None or (node := assignment.node) is None:
            return None
        if assignment.is_second_opinion:
            return node if self._needs_second_opinion(node, annotator) else None
        return node if self._session.labels.is_open(node) else None

    def assign_node(self, annotator: str, node: str | None = None) -> str | None:
        """Assign a question, or renew the annotator's current one. Never waits for the model.

        Args:
            annotator: The annotator's name.
            node: An open node to assign, such as one whose answer was undone.

        Returns:
            The node, or None if none is available.
        """
        if node is None and self.prefetcher.plan.stage != CERTIFIED_STAGE:
            node = self.get_node(annotator) or self._select_node(annotator)
        for other in self._assignments.values():
            if other.node == node:
                other.node = None
        assignment = self._assignments.setdefault(annotator, Assignment())
        assignment.node, assignment.expiry_time = node, monotonic() + self._hold_seconds
        assignment.is_second_opinion = node in self._session.labels.labelled
        return node

    def list_active_annotators(self) -> list[str]:
        """Return the annotators whose last question has not expired."""
        now = monotonic()
        return [name for name, entry in self._assignments.items() if entry.expiry_time > now]

    def get_assigned_nodes(self) -> set[str]:
        """Return the questions that annotators have open and that have not expired."""
        return {node for name in self.list_active_annotators() if (node := self.get_node(name))}

    def decline_second_opinion(self, annotator: str, node: str) -> None:
        """Never again ask this annotator for a second opinion on `node`."""
        self._assignments.setdefault(annotator, Assignment()).declined_nodes.add(node)

    def update_plan(self) -> None:
        """Request a plan if the labels have changed or assignments have used up the queue."""
        prefetcher, labels = self.prefetcher, self._session.labels
        assigned_nodes, request = self.get_assigned_nodes(), prefetcher.latest_request
        is_exhausted = assigned_nodes.issuperset(prefetcher.plan.nodes)
        if request.labels is labels and not (
            is_exhausted and assigned_nodes.difference(request.assigned_nodes)
        ):
            return
        spare_count = SPARE_COUNT_PER_ANNOTATOR * max(len(self.list_active_annotators()), 1)
        spare_count = min(round(spare_count * max(prefetcher.plan_seconds, 1)), MAX_SPARE_COUNT)
        if prefetcher.plan.stage != TRAINING_STAGE:
            spare_count = MAX_SPARE_COUNT  # Their order is fixed, and they have no reserve.
        prefetcher.request_plan(PrefetchRequest(labels, sorted(assigned_nodes), spare_count))

    def _select_node(self, annotator: str) -> str | None:
        labels, plan = self._session.labels, self.prefetcher.plan
        assigned_nodes = self.get_assigned_nodes()
        for node in self._list_latest_nodes() if self._overlap else ():
            if node not in assigned_nodes and self._needs_second_opinion(node, annotator):
                return node
        for node in plan.nodes:
            if node not in assigned_nodes and labels.is_open(node):
                return node
        self.prefetcher.raise_plan_error()
        if plan.stage != TRAINING_STAGE:
            return None
        # The prefetched queries are used up. A random query is better than waiting.
        nodes = (n for n in self._shuffled_nodes if n not in assigned_nodes and labels.is_open(n))
        return next(nodes, None)

    def _list_latest_nodes(self) -> list[str]:
        """Return the nodes of the latest answers in the writable file, oldest first."""
        annotations, origin = self._session.labels.annotations, self._session.writable_origin
        nodes = (row.node for row in reversed(annotations) if row.origin == origin)
        return [*islice(nodes, OVERLAP_WINDOW_SIZE)][::-1]

    def _needs_second_opinion(self, node: str, annotator: str) -> bool:
        annotations = self._session.labels.by_node.get(node, ())
        answers = [answer for answer in annotations if not answer.is_model_labelled]
        return (
            # A hash selects the same nodes after a restart, whatever their labels.
            zlib.crc32(node.encode(errors="replace")) < self._overlap * 2**32
            and len(answers) == 1
            and answers[0].annotator not in ("", annotator)
            and not (answers[0].settles or answers[0].bulk_id)
            and node not in self._assignments.get(annotator, Assignment()).declined_nodes
        )

    @cached_property
    def _shuffled_nodes(self) -> np.ndarray:
        return np.random.default_rng(0).permutation(self._session.node_ids)
