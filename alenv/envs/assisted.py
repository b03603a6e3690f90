"""The `assisted` oracle: a cheap noisy annotator in addition to the expert."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from alenv.core.oracle import Answer, Oracle
from alenv.core.tasks import Task
from alenv.core.view import View
from alenv.graph import Graph
from alenv.utils.errors import InputError, validate_range

GRAPH_PLACEHOLDER = "{graph}"
"""In the path of the answers, it stands for the name of each graph."""
ACCURACY_RANGE = 0.55, 0.98
"""The range of a simulated annotator's accuracy. A language model's was 0.68 and 0.93."""
SYSTEMATIC_SHARE_RANGE = 0.2, 0.9
"""The range of the share of its error that similar nodes have in common."""


class AssistedOracle(Oracle):
    """Answer a node's first query with a cheap label, and its second with the true one at cost 1.

    Args:
        answers: A file with the columns node and label. For a node that it lacks, the cheap
            annotator abstains. Without a file, the cheap labels are simulated.
        price: The cost of a cheap label, from 0.001 to 1.
        accuracy: The share of simulated labels that are correct; by default random in each episode.

    Raises:
        InputError: A setting is out of range, or both `answers` and `accuracy` are given.
    """

    noisy_annotator_count = 1

    def __init__(
        self,
        answers: str | os.PathLike[str] | None = None,
        price: float = 0.05,
        accuracy: float | None = None,
    ) -> None:
        validate_range("assisted: price", price, 1e-3, 1)
        if answers is not None and not isinstance(answers, str | os.PathLike):
            raise InputError(f"assisted: answers must be the path of a file, not {answers!r}.")
        if accuracy is not None:
            validate_range("assisted: accuracy", accuracy, 0, 1)
            if answers is not None:
                raise InputError(
                    "assisted: accuracy applies to simulated answers. Pass it or a file."
                )
        self.answers = None if answers is None else os.fspath(answers)
        self.cheap_price, self.accuracy = float(price), accuracy

    @property
    def price(self) -> float:
        return self.cheap_price

    @property
    def prices(self) -> np.ndarray:
        return np.tile([self.cheap_price, 1.0], (len(self.labels), 1))

    def validate_answer_files(self, graphs: Sequence[Graph]) -> None:
        """Raise `InputError` if two of `graphs` would read the same file of answers."""
        if self.answers is not None and len(set(map(self.get_answer_path, graphs))) < len(graphs):
            raise InputError(
                f"assisted: {self.answers} cannot hold the answers about several graphs. Put "
                f"{GRAPH_PLACEHOLDER} in the path, to stand for the name of each."
            )

    def get_answer_path(self, graph: Graph) -> Path | None:
        """Return the path of the answers for `graph`, or None if they are simulated."""
        if self.answers is None:
            return None
        return Path(self.answers.replace(GRAPH_PLACEHOLDER, graph.name)).expanduser()

    def load_recorded_answers(self, graph: Graph) -> np.ndarray | None:
        path = self.get_answer_path(graph)
        return None if path is None else read_recorded_classes(path, graph)

    def start_episode(
        self, task: Task, labels: np.ndarray, rng: np.random.Generator, recorded: np.ndarray | None
    ) -> None:
        super().start_episode(task, labels, rng, recorded)
        self._cheap_labels = recorded

    def ask(self, nodes: np.ndarray, view: View) -> Answer:
        if self._cheap_labels is None:
            # No query has been answered yet, so all agents with this seed get the same errors.
            self._cheap_labels = simulate_classes(self.labels, view, self.accuracy, self.rng)
        is_expert = view.asked[nodes] > 0
        classes = np.where(is_expert, self.labels[nodes], self._cheap_labels[nodes])
        cost = np.where(is_expert, 1.0, self.cheap_price)
        one_hot = np.arange(self.num_classes) == classes[:, None]
        return Answer(one_hot, cost, settled=is_expert, source=1 - is_expert)


def read_recorded_classes(path: Path, graph: Graph) -> np.ndarray:
    """Return the index of the class that the file gives each node, or -1."""
    from alenv.io.label_files import read_resolved_labels
    from alenv.io.label_values import canonicalize_label

    if not path.is_file():
        raise InputError(f"assisted: there is no file {path}.")
    rows = {str(node): row for row, node in enumerate(graph.ids.tolist())}
    answers, disputed = read_resolved_labels(path, rows, include_model_labels=True)
    if disputed:
        raise InputError(f"assisted: {path} has two labels for node {disputed[0]!r}. Keep one.")
    if not answers:
        raise InputError(f"assisted: {path} holds no answers.")
    codes = {canonicalize_label(str(name)): code for code, name in enumerate(graph.classes)}
    codes |= {str(name): code for code, name in enumerate(graph.classes)}
    recorded = np.full(graph.num_nodes, -1)
    for node, answer in answers.items():
        label, location = answer.label, answer.location
        if (code := codes.get(label, codes.get(canonicalize_label(label)))) is None:
            raise InputError(
                f"{location}: {label!r} is not a class of {graph.name}. Correct or empty the cell."
            )
        recorded[rows[node]] = code
    return recorded


def simulate_classes(
    labels: np.ndarray, view: View, accuracy: float | None, rng: np.random.Generator
) -> np.ndarray:
    """Simulate a model's labels, whose errors depend partly on the class and the embedding.

    Each node gets a random score for each class. The true class gets an offset that makes it the
    largest for the share `accuracy` of the nodes.
    """
    classes, points = view.num_classes, view.embeddings
    accuracy = rng.uniform(*ACCURACY_RANGE) if accuracy is None else accuracy
    regions = (points - points.mean(axis=0)) @ rng.standard_normal((points.shape[1], classes))
    systematic = regions / (regions.std() + 1e-12) + rng.standard_normal((classes, classes))[labels]
    systematic_share = rng.uniform(*SYSTEMATIC_SHARE_RANGE)
    noise = rng.standard_normal(systematic.shape)
    scores = (systematic_share / 2) ** 0.5 * systematic + (1 - systematic_share) ** 0.5 * noise
    is_true = np.arange(classes) == labels[:, None]
    other_scores = np.where(is_true, -np.inf, scores)
    required_offsets = other_scores.max(axis=1) - (scores * is_true).sum(axis=1)
    is_correct = required_offsets.argsort().argsort() < round(accuracy * len(labels))
    return np.where(is_correct, labels, other_scores.argmax(axis=1))
