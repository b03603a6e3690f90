"""The labels and skips of an `ActiveLearner`, addressed by the user's node ids."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from alenv.core.tasks import Task
from alenv.core.tasks.base import UserLabel
from alenv.core.user_labels import UserLabels
from alenv.graph import Graph
from alenv.utils.errors import InputError

type Nodes = Iterable[Hashable]


class LabelRecorder:
    """Records labels and skips. It fits no model.

    Args:
        graph: The graph, without labels.
        user_labels: The initial labels, with the task and the declared classes.
    """

    def __init__(self, graph: Graph, user_labels: UserLabels) -> None:
        self.graph = graph
        self._is_skipped = np.zeros(graph.num_nodes, bool)
        self._set_labels(user_labels)

    @property
    def task(self) -> Task:
        """The task, with a column for each class known so far."""
        return self._user_labels.task

    @property
    def classes(self) -> tuple[Hashable, ...]:
        """The classes, in the order of the columns of `predict_proba`."""
        return self.task.names[self.task.order]

    @property
    def labels(self) -> dict[Hashable, UserLabel]:
        """The trusted labels, by node id."""
        return self.labels_by(None)

    def labels_by(self, by: Hashable) -> dict[Hashable, UserLabel]:
        """Return the annotator `by`'s labels by node id. The label None is an abstention."""
        user_labels = self._user_labels
        indices = np.flatnonzero(user_labels.log.annotator_ids == user_labels.get_annotator_id(by))
        nodes = self.graph.ids[user_labels.log.nodes[indices]].tolist()
        return dict(zip(nodes, (label for *_, label in user_labels.decode(indices)), strict=True))

    @property
    def skipped(self) -> list[Hashable]:
        """The ids of the skipped nodes."""
        return self.graph.ids[self._is_skipped].tolist()

    def teach(
        self, nodes: Nodes, labels: Iterable[object], by: Hashable = None, group: bool = False
    ) -> None:
        """Record labels for any nodes. An annotator's second label for a node replaces its first.

        Args:
            nodes: Node ids.
            labels: For each node a class, a number or a list of classes, as the task requires.
            by: The name of an annotator that can be wrong, such as a model or one of several
                people. Its answers cost no budget, and a missing label is an abstention.
            group: Whether the nodes share one trusted answer. All get its label, but it counts once
                for the classifier, the estimate and the budget.

        Raises:
            InputError: If a node or a label is invalid. Nothing is recorded then.
        """
        nodes = convert_to_list(nodes)
        labels = convert_to_list(labels, squeeze=not self.task.is_multi_label)
        if len(nodes) != len(labels):
            raise InputError(f"teach() got {len(nodes)} nodes and {len(labels)} labels.")
        _validate_annotator(by)
        rows = self.graph.rows(nodes)
        entries = self._user_labels.parse_entries(nodes, rows, labels, by, group)
        self._set_labels(self._user_labels.add(entries))

    def forget(self, nodes: Nodes, by: Hashable = None) -> None:
        """Remove labels that `teach` recorded.

        Args:
            nodes: Node ids. Those without such a label are ignored.
            by: The annotator whose labels are removed; None for the trusted labels.
        """
        _validate_annotator(by)
        self._set_labels(self._user_labels.remove(self._get_rows(nodes), by))

    def skip(self, nodes: Nodes) -> None:
        """Never query `nodes` again, because nobody can label them.

        Skipped nodes count against an error bound. A trusted label ends a skip.
        """
        self._set_skipped(self._get_rows(nodes), True)

    def unskip(self, nodes: Nodes) -> None:
        """Make skipped `nodes` eligible for queries again."""
        self._set_skipped(self._get_rows(nodes), False)

    def _get_rows(self, nodes: Nodes | None) -> np.ndarray:
        if nodes is None:
            return np.arange(self.graph.num_nodes)
        return self.graph.rows(convert_to_list(nodes))

    def _validate_has_labels(self, caller: str) -> None:
        if not self._user_labels.log.weights.any():
            raise InputError(
                f"{caller} requires at least one label for task={self.task.name!r}; "
                "call teach() first."
            )

    def _set_labels(self, user_labels: UserLabels) -> None:
        self._user_labels = user_labels
        self._set_skipped(np.empty(0, np.int64), False)

    def _set_skipped(self, rows: np.ndarray, value: bool) -> None:
        is_skipped, log = self._is_skipped.copy(), self._user_labels.log
        is_skipped[rows] = value
        is_skipped[log.nodes[log.settled]] = False
        self._is_skipped = is_skipped


def _validate_annotator(by: object) -> None:
    if by is not None and (not isinstance(by, str | int) or by == ""):
        raise InputError(f"by must be the name of an annotator, such as 'gpt'; got by={by!r}.")


def convert_to_list(values: Iterable[Any], squeeze: bool = True) -> list[Any]:
    """Convert arrays, tensors and their scalars to Python values, which hash by value."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise InputError(f"Expected a list, such as [{values!r}]; got {values!r}.")
    if isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype != object:
        return list(values.tolist())
    return [
        (value.squeeze() if squeeze else value).tolist() if hasattr(value, "squeeze") else value
        for value in values
    ]
