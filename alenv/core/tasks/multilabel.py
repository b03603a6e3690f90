"""The task `multi-label`."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from math import log
from typing import Self

import numpy as np

from alenv.classifiers.base import FLAGS
from alenv.core import annotator_models, estimators, metrics
from alenv.core.annotator_models import AnnotatorFit, NoisyAnswers, ReviewedAnswers
from alenv.core.estimators import Estimate, Evidence
from alenv.core.tasks.base import Task
from alenv.graph import Graph
from alenv.graph.labels import is_missing
from alenv.utils.arrays import Array, get_namespace
from alenv.utils.errors import InputError

SEPARATOR = "|"
"""Separates the classes of a label that is given as text."""

type ClassSet = frozenset[Hashable]


@dataclass(frozen=True, eq=False, kw_only=True)
class MultiLabel(Task[ClassSet]):
    """A set of classes for each node. An encoded label has an indicator for each class."""

    name, label_kind, output = "multi-label", "sets", FLAGS
    columns, main_score = ("average_precision", "micro_f1", "macro_f1"), "average_precision"
    metrics = (metrics.average_precision, metrics.brier_gain)
    reward, soft_reward = "average_precision", "brier_gain"
    is_multi_label = True

    def encode_graph_labels(self, labels: Array) -> Array:
        xp, shape = get_namespace(labels), (*labels.shape[:-1], self.width)
        indicators = xp.zeros(shape, dtype=xp.float32, device=labels.device)
        indicators[..., : labels.shape[-1]] = labels > 0
        return indicators

    def compute_uncertainty(self, probabilities: Array, std: Array | None) -> Array:
        """Return the mean entropy of the indicators, in bits."""
        xp, p = get_namespace(probabilities), probabilities.clip(1e-7, 1 - 1e-7)
        nats = -(p * xp.log(p) + (1 - p) * xp.log(1 - p)).sum(axis=-1)
        counts = xp.asarray(self.classes, dtype=xp.float32, device=probabilities.device)
        return nats / (log(2) * counts[..., None])

    def compute_certainty(self, probabilities: Array) -> Array:
        """Return one minus the indicators' summed variance, relative to the largest."""
        variance = (probabilities * (1 - probabilities)).sum(axis=-1)
        largest = get_namespace(variance).amax(variance, axis=-1, keepdims=True)
        return 1 - variance / largest.clip(1e-30)

    def compute_label_mask(self, labels: np.ndarray) -> np.ndarray:
        return labels[..., 0] >= 0

    def compute_scores(
        self,
        probabilities: np.ndarray,
        std: np.ndarray | None,
        labels: np.ndarray,
        training_labels: np.ndarray,
    ) -> dict[str, float]:
        predicted, true = self.mark_predicted_classes(probabilities), labels > 0
        hits, sizes = 2 * (predicted & true).sum(axis=0), predicted.sum(axis=0) + true.sum(axis=0)
        return {
            "average_precision": float(metrics.average_precision(probabilities, labels)),
            "micro_f1": float(hits.sum() / max(sizes.sum(), 1)),
            "macro_f1": float(np.mean(hits / np.maximum(sizes, 1))),
        }

    def with_names(self, names: Sequence[Hashable]) -> Self:
        width = max(len(names), 1)
        return replace(self, classes=width, width=width, names=tuple(names))

    def validate_label(self, label: object, node: Hashable) -> ClassSet:
        if isinstance(label, str):
            return frozenset(filter(None, map(str.strip, label.split(SEPARATOR))))
        if isinstance(label, Mapping) or (not isinstance(label, Iterable) and is_missing(label)):
            raise InputError(
                f"The label of node {node!r} is {label!r}. Pass a list of classes, or [] for none."
            )
        items = label if isinstance(label, Iterable) else [label]
        names = [name.tolist() if hasattr(name, "tolist") else name for name in items]
        if not all(isinstance(name, str | int | float) and not is_missing(name) for name in names):
            raise InputError(f"The label of node {node!r} is {label!r}, not a list of classes.")
        if len(set(names)) < len(names) and set(names) <= {0, 1}:
            raise InputError(
                f"The label of node {node!r} looks like a row of flags. List its classes; "
                "for a row, those are numpy.flatnonzero(row)."
            )
        return frozenset(names)

    def collect_classes(self, labels: Iterable[ClassSet]) -> set[Hashable]:
        return set().union(*labels)

    def map_classes(self, label: ClassSet, function: Callable[[Hashable], Hashable]) -> Hashable:
        return frozenset(map(function, label))

    def encode_labels(self, labels: Sequence[ClassSet]) -> np.ndarray:
        columns = {name: column for column, name in enumerate(self.names)}
        indicators = np.zeros((len(labels), self.width), np.float32)
        for row, label in zip(indicators, labels, strict=True):
            row[[columns[name] for name in label]] = 1
        return indicators

    def decode_labels(self, rows: np.ndarray) -> np.ndarray:
        indicators = self.mark_predicted_classes(rows).tolist()
        lists = (list(compress(self.names, row)) for row in indicators)
        return np.fromiter(lists, object, len(rows))

    def validate_error_bound(self) -> None:
        pass

    def mark_predicted_classes(self, probabilities: np.ndarray) -> np.ndarray:
        """Mark the classes above one half, and further ones up to the set's expected size.

        With many classes, one half alone would leave most nodes without any.
        """
        ranks = np.argsort(-probabilities, axis=1, kind="stable").argsort(axis=1)
        return (probabilities > 0.5) | (ranks < probabilities.sum(axis=1, keepdims=True).round())

    def compute_error_probabilities(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the probability that any indicator is wrong, taking them as independent."""
        predicted = self.mark_predicted_classes(probabilities)
        return 1 - np.where(predicted, probabilities, 1 - probabilities).prod(axis=1)

    def estimate_score(self, evidence: Evidence, graph: Graph) -> Estimate:
        labels = evidence.labels > 0.5
        return estimators.estimate_metric(evidence, labels, self.metrics[0], "average precision", 0)

    def fit_annotators(self, answers: NoisyAnswers, prior: np.ndarray) -> AnnotatorFit:
        return annotator_models.fit_set_annotators(answers, prior)

    def detect_label_errors(self, answers: ReviewedAnswers) -> tuple[np.ndarray, np.ndarray]:
        held_out, values = map(annotator_models.split_indicators, answers[:2])
        return annotator_models.detect_class_errors(answers, held_out, values)
