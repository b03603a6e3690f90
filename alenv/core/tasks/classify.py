"""The task `classify`."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from alenv.classifiers.base import CLASSES
from alenv.core import annotator_models, estimators, metrics
from alenv.core.annotator_models import AnnotatorFit, NoisyAnswers, ReviewedAnswers
from alenv.core.estimators import Estimate, Evidence
from alenv.core.tasks.base import Task
from alenv.graph import Graph
from alenv.graph.build import convert_label_kind
from alenv.graph.label_keys import get_label_key
from alenv.graph.labels import is_missing
from alenv.utils.arrays import Array, compute_margin, dot_rows, get_namespace
from alenv.utils.errors import InputError

FALSE_KEY, TRUE_KEY = get_label_key(False), get_label_key(True)


@dataclass(frozen=True, eq=False, kw_only=True)
class Classification(Task[Hashable]):
    """One class for each node. An encoded label is a row of class probabilities."""

    name, label_kind, output = "classify", "classes", CLASSES
    columns: ClassVar[tuple[str, ...]] = ("micro_f1", "macro_f1")
    main_score, is_single_label = "micro_f1", True
    metrics, reward, soft_reward = metrics.CLASSIFICATION_METRICS, "accuracy", "soft_accuracy"

    def encode_graph_labels(self, labels: Array) -> Array:
        xp = get_namespace(labels)
        columns = xp.arange(self.width, device=labels.device)
        return xp.astype(columns == labels[..., None], xp.float32)

    def compute_uncertainty(self, probabilities: Array, std: Array | None) -> Array:
        """Return the entropy divided by log C."""
        xp, by_class = get_namespace(probabilities), probabilities.mT
        counts = xp.asarray(self.classes, dtype=xp.float32, device=probabilities.device)
        terms = by_class + 1e-12
        xp.log(terms, out=terms)
        return dot_rows(probabilities, terms.mT) * (-1 / xp.log(counts[..., None]))

    def compute_certainty(self, probabilities: Array) -> Array:
        """Return the largest probability minus the second largest."""
        return compute_margin(probabilities.mT)

    def bind_to_graph(self, graph: Graph) -> tuple[Self, np.ndarray]:
        graph = convert_label_kind(graph, self.label_kind)
        if graph.labels is None or len(graph.classes) < 2:
            raise InputError(
                f"{graph.name} needs labels of two or more classes to simulate an oracle. "
                "To label a graph yourself, use ActiveLearner or `alenv label`."
            )
        return super().bind_to_graph(graph)

    def compute_label_mask(self, labels: np.ndarray) -> np.ndarray:
        return labels >= 0

    def compute_scores(
        self,
        probabilities: np.ndarray,
        std: np.ndarray | None,
        labels: np.ndarray,
        training_labels: np.ndarray,
    ) -> dict[str, float]:
        by_name = {"micro_f1": metrics.accuracy, "macro_f1": metrics.macro_f1}
        return {name: float(metric(probabilities, labels)) for name, metric in by_name.items()}

    def get_default_classes(self, graph: Graph) -> tuple[Hashable, ...] | None:
        return self.validate_classes(graph.default_classes)

    def validate_label(self, label: object, node: Hashable) -> Hashable:
        if not isinstance(label, Hashable):
            raise InputError(
                f"The label of node {node!r} is a {type(label).__name__}. Pass one class for "
                "each node; for one-hot rows, that is labels.argmax(axis=1). For several "
                "classes, use task='multi-label'."
            )
        if is_missing(label):
            raise InputError(f"The label of node {node!r} is missing. Omit the node.")
        return label

    def encode_labels(self, labels: Sequence[Hashable]) -> np.ndarray:
        columns = {name: column for column, name in enumerate(self.names)}
        return self.encode_graph_labels(np.array([columns[label] for label in labels], np.int64))

    def select_named_columns(self, rows: np.ndarray) -> np.ndarray:
        rows = super().select_named_columns(rows)
        rows = np.where(rows.any(axis=1, keepdims=True), rows, 1.0)
        return rows / rows.sum(axis=1, keepdims=True)

    def decode_labels(self, rows: np.ndarray) -> np.ndarray:
        has_one_type = len({type(name) for name in self.names}) == 1
        names = np.array(self.names, dtype=None if has_one_type else object)
        return names[rows[:, : len(names)].argmax(axis=1)]

    def get_positive_columns(self, graph: Graph) -> np.ndarray | None:
        keys = list(map(get_label_key, self.names))
        if graph.pair_set is None or not {*keys} <= {FALSE_KEY, TRUE_KEY}:
            return None
        return np.arange(self.width) == (keys.index(TRUE_KEY) if TRUE_KEY in keys else -1)

    def validate_error_bound(self) -> None:
        pass

    def mark_predicted_classes(self, probabilities: np.ndarray) -> np.ndarray:
        return np.arange(probabilities.shape[1]) == probabilities.argmax(axis=1)[:, None]

    def compute_error_probabilities(self, probabilities: np.ndarray) -> np.ndarray:
        # Unlike 1 - max, the sum of the others still ranks rows whose confidence rounds to 1.
        return np.where(self.mark_predicted_classes(probabilities), 0, probabilities).sum(axis=1)

    def estimate_score(self, evidence: Evidence, graph: Graph) -> Estimate:
        estimate = estimators.estimate_accuracy(evidence, self.names, self.order)
        columns = self.get_positive_columns(graph)
        if columns is None or not columns.any():
            return estimate
        return estimators.estimate_precision_and_recall(evidence, int(columns.argmax()))

    def fit_annotators(self, answers: NoisyAnswers, prior: np.ndarray) -> AnnotatorFit:
        return annotator_models.fit_class_annotators(answers, prior)

    def order_confusions(self, confusions: np.ndarray) -> np.ndarray:
        count = len(self.names)
        return confusions[:, :count, :count][:, self.order, self.order]

    def detect_label_errors(self, answers: ReviewedAnswers) -> tuple[np.ndarray, np.ndarray]:
        return annotator_models.detect_class_errors(answers, answers.held_out, answers.values)
