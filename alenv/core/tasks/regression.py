"""The task `regression`."""

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from math import isfinite
from typing import Any, Self

import numpy as np
from scipy.special import stdtrit

from alenv.classifiers import Prediction
from alenv.classifiers.base import NUMBERS
from alenv.core import annotator_models, estimators, metrics
from alenv.core.annotator_models import AnnotatorFit, NoisyAnswers, ReviewedAnswers
from alenv.core.estimators import Estimate, Evidence
from alenv.core.tasks.base import DEFAULT_INTERVAL_LEVEL, Task
from alenv.graph import Graph
from alenv.utils.arrays import Array, get_namespace
from alenv.utils.errors import InputError, validate_range


@dataclass(frozen=True, eq=False, kw_only=True)
class Regression(Task[float]):
    """One number for each node. An encoded label is a row with that number alone."""

    name, label_kind, output = "regression", "numbers", NUMBERS
    columns, main_score = ("r2", "rmse", "coverage"), "r2"
    metrics, reward, soft_reward = (metrics.r2,), "r2", "r2"
    prediction_bounds, has_classes = (-1e38, 1e38), False

    def encode_graph_labels(self, labels: Array) -> Array:
        xp = get_namespace(labels)
        return xp.astype(labels[..., None], xp.float64)

    def compute_uncertainty(self, probabilities: Array, std: Array | None) -> Array:
        """Return the standard deviation, relative to the largest."""
        std = _validate_std(std)[..., 0]
        return std / get_namespace(std).amax(std, axis=-1, keepdims=True).clip(1e-30)

    def compute_certainty(self, probabilities: Array) -> Array:
        """Return zeros, since squared error counts equally at every node."""
        xp = get_namespace(probabilities)
        return xp.zeros_like(probabilities[..., 0], dtype=xp.float32)

    def predict_interval(
        self, prediction: Prediction, rows: np.ndarray, training_labels: np.ndarray, level: float
    ) -> tuple[np.ndarray, np.ndarray]:
        validate_range("level", level, 0.01, 0.999)
        if np.ptp(training_labels) and (limits := prediction.compute_interval(rows, level)):
            return limits
        std = None if prediction.std is None else prediction.std[rows]
        means = np.asarray(prediction.get_probabilities(rows), np.float64)
        return _compute_student_interval(means, std, training_labels, level)

    def compute_label_mask(self, labels: np.ndarray) -> np.ndarray:
        return ~np.isnan(labels)

    def compute_scores(
        self,
        probabilities: np.ndarray,
        std: np.ndarray | None,
        labels: np.ndarray,
        training_labels: np.ndarray,
    ) -> dict[str, float]:
        level = DEFAULT_INTERVAL_LEVEL
        low, high = _compute_student_interval(probabilities, std, training_labels, level)
        return {
            "r2": float(metrics.r2(probabilities, labels)),
            "rmse": float(np.sqrt(np.mean((probabilities[:, 0] - labels) ** 2))),
            "coverage": float(np.mean((low <= labels) & (labels <= high))),
        }

    def with_names(self, names: Sequence[Hashable]) -> Self:
        return self.with_size(1, 1)

    def validate_classes(self, classes: Sequence[Hashable] | None) -> None:
        if classes is not None:
            raise InputError("task='regression' has no classes; omit them.")

    def validate_label(self, label: Any, node: Hashable) -> float:
        try:
            if isfinite(number := float(label)):
                return number
        except TypeError, ValueError, OverflowError:
            pass
        raise InputError(f"The label of node {node!r} is {label!r}, which is not a finite number.")

    def collect_classes(self, labels: Iterable[float]) -> set[Hashable]:
        return set()

    def map_classes(self, label: float, function: Callable[[Hashable], Hashable]) -> Hashable:
        return label

    def with_classes(
        self, observed: Collection[Hashable], declared: tuple[Hashable, ...] | None
    ) -> Self:
        return self.with_names(())

    def encode_labels(self, labels: Sequence[float]) -> np.ndarray:
        return self.encode_graph_labels(np.array(labels, np.float64))

    def decode_labels(self, rows: np.ndarray) -> np.ndarray:
        return rows[:, 0].astype(np.float64)

    def validate_predictable(self) -> None:
        pass

    def validate_probabilities(self) -> None:
        raise InputError(
            f"predict_proba() requires classes, which task={self.name!r} has none of. "
            "Use predict() and predict_interval()."
        )

    def estimate_score(self, evidence: Evidence, graph: Graph) -> Estimate:
        labels = evidence.labels[:, 0]
        return estimators.estimate_metric(evidence, labels, self.metrics[0], "R²", -np.inf)

    def fit_annotators(self, answers: NoisyAnswers, prior: np.ndarray) -> AnnotatorFit:
        return annotator_models.fit_number_annotators(answers, prior)

    def center_labels(self, labels: np.ndarray, population_mean: np.ndarray) -> np.ndarray:
        """Subtract the mean of `labels`, which removes the annotator's bias."""
        return labels - labels.mean(axis=0)

    def detect_label_errors(self, answers: ReviewedAnswers) -> tuple[np.ndarray, np.ndarray]:
        return annotator_models.detect_number_errors(answers)


def _compute_student_interval(
    means: np.ndarray, std: np.ndarray | None, training_labels: np.ndarray, level: float
) -> tuple[np.ndarray, np.ndarray]:
    """Use Student's t, as `std` is estimated. Until two labels differ, the limits are infinite."""
    half_width = np.full(len(means), np.inf)
    if len(training_labels) and np.ptp(training_labels):
        half_width = stdtrit(len(training_labels) - 1, (1 + level) / 2) * _validate_std(std)[:, 0]
    return means[:, 0] - half_width, means[:, 0] + half_width


def _validate_std(std: Array | None) -> Array:
    if std is None:
        raise InputError("A classifier for task='regression' must set Prediction.std.")
    return std
