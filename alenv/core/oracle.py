"""The oracle plug-in interface."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from alenv.classifiers.base import CLASSES, FLAGS, NUMBERS
from alenv.core.tasks import Task
from alenv.core.view import View
from alenv.graph import Graph
from alenv.utils.errors import InputError

PROBABILITY_SUM_TOLERANCE = 1e-3
MIN_CLASS_PROBABILITY = 1e-6
"""Zero is reserved for the classes that an answer excluded, however certain the classifier is."""


def _parse_distributions(soft_labels: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    rows = np.array(soft_labels, np.float32)
    sums = rows.sum(axis=-1)
    is_normalised = (abs(sums - 1) < PROBABILITY_SUM_TOLERANCE) | (sums == 0)
    if rows.ndim != 2 or (rows < 0).any() or not is_normalised.all():
        raise InputError(
            "Answer.soft_labels must be rows of probabilities that sum to 1, "
            "or rows of zeros to abstain."
        )
    return rows, sums == 0


def _parse_values(values: ArrayLike, dtype: DTypeLike) -> tuple[np.ndarray, np.ndarray]:
    rows = np.array(values, dtype)
    return rows, np.isnan(rows.sum(axis=-1))


_PARSERS: dict[str, Callable[[ArrayLike], tuple[np.ndarray, np.ndarray]]] = {
    CLASSES: _parse_distributions,
    FLAGS: partial(_parse_values, dtype=np.float32),
    NUMBERS: partial(_parse_values, dtype=np.float64),
}
"""By `Task.output`: from an oracle's rows to a validated array and the mask of abstentions."""


@dataclass(init=False, eq=False)
class Answer:
    """An oracle's answers to a round's queries.

    Args:
        soft_labels: Shape (query_count, class_count). For classes, each row sums to 1, or is all
            zeros where the oracle abstains. For flags and numbers, a row of NaN abstains.
        cost: The cost of each answer, or one cost for all.
        settled: Whether the node leaves the pool; otherwise it may be queried again.
        source: 0 for an answer that is taken as correct, else the noisy annotator that gave it,
            from 1 to `Oracle.noisy_annotator_count`.
        output: The task's `output`: "classes", "flags" or "numbers".

    Raises:
        InputError: A row of classes is not a distribution, or a cost is not positive.
    """

    soft_labels: np.ndarray
    cost: np.ndarray
    settled: np.ndarray
    source: np.ndarray
    abstains: np.ndarray

    def __init__(
        self,
        soft_labels: ArrayLike,
        cost: ArrayLike = 1.0,
        settled: ArrayLike = True,
        source: ArrayLike = 0,
        output: str = CLASSES,
    ) -> None:
        rows, self.abstains = _PARSERS[output](soft_labels)
        rows[self.abstains] = 0
        self.soft_labels, self.cost = rows, np.full(len(rows), cost, np.float64)
        self.settled = np.full(len(rows), settled, bool)
        self.source = np.full(len(rows), source, np.int64)
        if not (self.cost > 0).all():
            raise InputError(f"Answer.cost must be > 0; got cost={self.cost.min():g}.")

    @classmethod
    def exact(cls, labels: ArrayLike, num_classes: int, cost: ArrayLike = 1.0) -> Answer:
        """Build settled one-hot answers.

        Args:
            labels: Class indices of shape (query_count,).
            num_classes: The number of columns.
            cost: The cost of each answer, or one cost for all.

        Returns:
            The answers, in the order of `labels`.
        """
        return cls(np.arange(num_classes) == np.asarray(labels)[:, None], cost)


class YesNoQuestion(NamedTuple):
    """For each node: is it of the most probable class that no answer has excluded?"""

    chance: np.ndarray
    """Shape (query_count,): the predicted probability of a yes."""
    if_yes: np.ndarray
    """Shape (query_count, class_count): the soft labels after a yes."""
    if_no: np.ndarray
    """Shape (query_count, class_count): the soft labels after a no."""

    @classmethod
    def about(cls, view: View, nodes: np.ndarray) -> YesNoQuestion:
        """Build the questions that the `yes-no` oracle would answer.

        Args:
            view: The view of a single episode.
            nodes: Nodes of the pool, of shape (query_count,).

        Returns:
            One question for each of `nodes`.
        """
        belief = np.maximum(view.probabilities[nodes], MIN_CLASS_PROBABILITY)
        _, node_indices, label_indices = np.intersect1d(nodes, view.labelled, return_indices=True)
        belief[node_indices] *= view.soft_labels[label_indices] > 0
        if_yes = np.eye(view.num_classes, dtype=belief.dtype)[belief.argmax(axis=1)]
        others = belief * (1 - if_yes)
        if_no = others / np.maximum(others.sum(axis=1, keepdims=True), 1e-30)
        return cls(belief.max(axis=1) / belief.sum(axis=1), if_yes, if_no)


class Oracle(ABC):
    """A simulated annotator. Subclasses implement `ask`.

    Attributes:
        tasks: The names of the tasks that it supports; None for all.
        noisy_annotator_count: How many annotators behind it make errors, at a rate to be learnt.
        task: The episode's task. Like the following, it is set by `start_episode`.
        labels: The true label of every node, in the form of `Graph.labels`.
        num_classes: The episode's number of classes.
        rng: The episode's random stream.
        recorded: The result of `load_recorded_answers`, for the episode's nodes.
    """

    tasks: tuple[str, ...] | None = ("classify", "search")
    noisy_annotator_count = 0

    task: Task
    labels: np.ndarray
    num_classes: int
    rng: np.random.Generator
    recorded: np.ndarray | None

    def load_recorded_answers(self, graph: Graph) -> np.ndarray | None:
        """Return the answers recorded for `graph` in the form of `Graph.labels`, or None."""
        return None

    def start_episode(
        self, task: Task, labels: np.ndarray, rng: np.random.Generator, recorded: np.ndarray | None
    ) -> None:
        """Store `task`, `labels`, `rng` and `recorded` as attributes, at each reset."""
        self.task, self.labels, self.rng, self.recorded = task, labels, rng, recorded
        self.num_classes = int(task.classes)

    @property
    def price(self) -> float:
        """The lowest cost of a query. It determines the size of the last round."""
        return 1.0

    @property
    def prices(self) -> np.ndarray | None:
        """Shape (node_count, K): the costs of each node's first K queries, if agents see them."""
        return None

    @abstractmethod
    def ask(self, nodes: np.ndarray, view: View) -> Answer:
        """Answer one round's queries.

        Args:
            nodes: The queried rows, of shape (query_count,).
            view: The episode before this round's queries.

        Returns:
            One answer for each node, in order.
        """

    def get_true_answer(self, nodes: np.ndarray, cost: ArrayLike = 1.0) -> Answer:
        """Return the true labels of `nodes` (query_count,) at `cost`, for any task."""
        rows = self.task.trim_columns(self.task.encode_graph_labels(self.labels[nodes]))
        return Answer(rows, cost, output=self.task.output)


type OracleLike = str | type[Oracle] | Oracle
"""A name with settings, a class or an instance."""


class PerfectOracle(Oracle):
    """Give the true label at a cost of 1."""

    tasks = None

    def ask(self, nodes: np.ndarray, view: View) -> Answer:
        return self.get_true_answer(nodes)
