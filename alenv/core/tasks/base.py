"""The task: the label type with its uncertainty, scores and error models.

A label has three forms. The user's is a class, a number or a set of classes. The graph's is as in
`Graph.labels`. The encoded form is a row of `width` numbers, as is a prediction. A validated
label is the user's in hashable form, of the task's type `Label`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np

from alenv.classifiers import Prediction
from alenv.core.annotations import AnnotationLog
from alenv.core.annotator_models import AnnotatorFit, NoisyAnswers, ReviewedAnswers
from alenv.core.estimators import Estimate, Evidence
from alenv.core.metrics import Metric
from alenv.graph import Graph
from alenv.graph.build import convert_label_kind
from alenv.graph.label_keys import get_label_key
from alenv.graph.labels import sort_classes
from alenv.utils.arrays import Array, get_namespace
from alenv.utils.errors import InputError, make_unknown_name_error

DEFAULT_INTERVAL_LEVEL = 0.9
type UserLabel = Hashable | list[Hashable]
"""A label as the user gets it back: a class, a number or a list of classes."""
type Calibration = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False, kw_only=True)
class Task[Label: Hashable](ABC):
    """What is predicted for each node. Instances are immutable; `make_task` creates one.

    In shapes, `*batch` is an optional leading axis of episodes, and C the columns in use.
    """

    name: ClassVar[str]
    label_kind: ClassVar[str]
    """The `label_kind` argument of `load_graph`."""
    output: ClassVar[str]
    """The output that the classifier must support."""
    columns: ClassVar[tuple[str, ...]]
    """The scores in a results table."""
    main_score: ClassVar[str]
    """The one of `columns` by which agents are compared."""
    metrics: ClassVar[tuple[Metric, ...]]
    """The built-in validation scores. The first is `info["val_accuracy"]`."""
    reward: ClassVar[str]
    """The default reward."""
    soft_reward: ClassVar[str]
    """The reward with the lowest variance."""
    info_key: ClassVar[str] = "val_accuracy"
    """The entry of `info` whose gain is the default reward."""
    prediction_bounds: ClassVar[tuple[float, float]] = (0.0, 1.0)
    """Finite limits of every entry of a prediction."""
    has_classes: ClassVar[bool] = True
    """Whether the columns of a prediction are the probabilities of classes."""
    is_single_label: ClassVar[bool] = False
    """Whether each node has exactly one class, so that a row of a prediction sums to 1."""
    is_multi_label: ClassVar[bool] = False
    """Whether each node has a set of classes."""
    has_single_target_class: ClassVar[bool] = False
    """Whether the aim is to find the nodes of one class, whose column is 1."""

    classes: Array | int = 0
    """C; in a batch, an array with one count for each episode."""
    width: int = 0
    """The columns of an encoded label or a prediction. Those beyond `classes` hold zeros."""
    names: tuple[Hashable, ...] = ()
    """The user's name of each column, for the classes known so far."""
    order: slice = field(default_factory=lambda: slice(None))
    """Reorders the columns into the order that the user sees."""

    def validate_supported(self, task_names: Collection[str] | None, component: str) -> None:
        """Raise `InputError` unless this task is among a component's `task_names`; None is all."""
        if task_names is not None and self.name not in task_names:
            raise InputError(
                f"{component} does not support the task {self.name}; it supports "
                f"{' and '.join(task_names)}."
            )

    # Encoded labels and predictions

    def with_size(self, classes: Array | int, width: int) -> Self:
        """Return a copy with these `classes` and `width`."""
        return replace(self, classes=classes, width=width)

    @property
    def present(self) -> Array:
        """Shape (*batch, width): whether each column is in use."""
        xp = get_namespace(self.classes)
        counts = xp.asarray(self.classes)
        return xp.arange(self.width, device=counts.device) < counts[..., None]

    def trim_columns(self, rows: Array) -> Array:
        """Drop the unused columns of a single episode's `rows`. A batch is returned as it is."""
        return rows if np.ndim(self.classes) else rows[..., : int(self.classes)]

    def pad_columns(self, rows: np.ndarray, count: int, producer: str) -> np.ndarray:
        """Pad a single episode's rows from shape (count, C) to (count, width).

        Raises:
            InputError: Naming `producer`, if `rows` has another shape or contains NaN.
        """
        if rows.shape != (count, self.classes) or np.isnan(rows.sum()):
            raise InputError(
                f"{producer} must give probabilities of shape {(count, int(self.classes))} "
                f"without NaN, and gave shape {rows.shape}."
            )
        missing_count = self.width - rows.shape[1]
        return np.pad(rows, ((0, 0), (0, missing_count))) if missing_count else rows

    @abstractmethod
    def encode_graph_labels(self, labels: Array) -> Array:
        """Encode labels in the graph's form as rows of shape (*batch, node_count, width)."""

    @abstractmethod
    def compute_uncertainty(self, probabilities: Array, std: Array | None) -> Array:
        """Return an uncertainty from 0 to 1 for each row, of shape (*batch, node_count).

        Args:
            probabilities: Shape (*batch, node_count, C).
            std: Shape (*batch, node_count, 1), for numbers.
        """

    @abstractmethod
    def compute_certainty(self, probabilities: Array) -> Array:
        """Return, from 0 to 1, how certain each row of `probabilities` is; shape (*batch, N)."""

    # Simulations

    def bind_to_graph(self, graph: Graph) -> tuple[Self, np.ndarray]:
        """Return the task with the graph's classes, and the true labels in the graph's form.

        Raises:
            InputError: If the graph has no labels of this task's `label_kind`.
        """
        graph = convert_label_kind(graph, self.label_kind)
        if graph.labels is None:
            raise InputError(
                f"{graph.name} needs labels to simulate an oracle. "
                "To label a graph yourself, use ActiveLearner or `alenv label`."
            )
        return self.with_names(graph.classes), np.asarray(graph.labels)

    @abstractmethod
    def compute_label_mask(self, labels: np.ndarray) -> np.ndarray:
        """Return a mask (node_count,) of the labelled nodes, for `labels` in the graph's form."""

    def select_initial_nodes(
        self, pool: np.ndarray, labels: np.ndarray, count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Sample the nodes that an episode starts with.

        Args:
            pool: The rows to sample from, of shape (pool_size,).
            labels: All nodes' labels, in the graph's form.
            count: The number of nodes.
            rng: The source of randomness.

        Returns:
            Distinct rows of shape (count,).
        """
        return rng.choice(pool, count, replace=False)

    def mark_required_initial(self, labels: Array) -> Array | None:
        """Return which of the shuffled `labels` must be initial labels, or None if none must."""
        return None

    @abstractmethod
    def compute_scores(
        self,
        probabilities: np.ndarray,
        std: np.ndarray | None,
        labels: np.ndarray,
        training_labels: np.ndarray,
    ) -> dict[str, float]:
        """Compute the `columns` that are measured on test nodes.

        Args:
            probabilities: Shape (test_count, C).
            std: Shape (test_count, 1), for numbers.
            labels: The test nodes' labels in the graph's form.
            training_labels: Shape (labelled_count, C).

        Returns:
            The value of each such column, by name.
        """

    def count_tallies(self, annotations: AnnotationLog, labels: np.ndarray) -> dict[str, Array]:
        """Compute the `columns` that count the queries in `annotations`, given the true `labels`.

        Each is in `info` and can be the reward.
        """
        return {}

    # The user's labels

    def with_names(self, names: Sequence[Hashable]) -> Self:
        """Return a copy with a column for each of the classes `names`."""
        # With one column there would be no uncertainty to guide the first queries.
        width = max(len(names), 2)
        return replace(self, classes=width, width=width, names=tuple(names))

    def with_defaults_of(self, graph: Graph) -> Self:
        """Return a copy whose unset settings have the defaults that `graph` implies."""
        return self

    def get_default_classes(self, graph: Graph) -> tuple[Hashable, ...] | None:
        """Return the classes that `graph` declares by default, or None."""
        return None

    def validate_classes(self, classes: Sequence[Hashable] | None) -> tuple[Hashable, ...] | None:
        """Return the declared `classes` as a tuple, or raise `InputError`."""
        if classes is not None and len({*map(get_label_key, classes)}) < max(len(classes), 2):
            raise InputError(f"classes must be two or more distinct labels; got {tuple(classes)}.")
        return None if classes is None else tuple(classes)

    @abstractmethod
    def validate_label(self, label: object, node: Hashable) -> Label:
        """Return a user's label in hashable form, or raise `InputError` naming `node`."""

    def collect_classes(self, labels: Iterable[Label]) -> set[Hashable]:
        """Return the classes that occur in validated labels."""
        return set(labels)

    def map_classes(self, label: Label, function: Callable[[Hashable], Hashable]) -> Hashable:
        """Apply `function` to each class of a validated label."""
        return function(label)

    def with_renamed_class(self, old: Hashable, new: Hashable) -> Self:
        """Return a copy whose settings call the class `old` by the name `new`."""
        return self

    def with_classes(
        self, observed: Collection[Hashable], declared: tuple[Hashable, ...] | None
    ) -> Self:
        """Return a copy with columns for the `declared` classes, or else the `observed` ones.

        Raises:
            InputError: If an observed class is not declared.
        """
        if declared is not None and (undeclared := set(observed) - set(declared)):
            raise make_unknown_name_error("class", sort_classes(undeclared)[0], declared)
        return self.with_names(declared or sort_classes(observed))

    def get_storage_task(self) -> Task:
        """Return a task whose encoding keeps every distinction among this task's labels."""
        return self

    def convert_stored_labels(self, values: np.ndarray, storage_task: Task) -> np.ndarray:
        """Convert `values` that `storage_task` encoded to this task's columns."""
        return values

    @abstractmethod
    def encode_labels(self, labels: Sequence[Label]) -> np.ndarray:
        """Encode validated labels as rows of shape (label_count, width)."""

    def select_named_columns(self, rows: np.ndarray) -> np.ndarray:
        """Drop the columns of the prediction `rows` that stand for no known class."""
        return rows[:, : len(self.names) or None]

    @abstractmethod
    def decode_labels(self, rows: np.ndarray) -> np.ndarray:
        """Return the user's label for each of `rows` (N, C), a prediction or encoded labels."""

    def validate_predictable(self) -> None:
        """Raise `InputError` unless a prediction can be decoded, which takes a known class."""
        if not self.names:
            raise InputError("predict() requires at least one class; teach one, or pass classes.")

    def validate_probabilities(self) -> None:  # noqa: B027
        """Raise `InputError` unless the columns of a prediction are class probabilities."""

    def predict_interval(
        self, prediction: Prediction, rows: np.ndarray, training_labels: np.ndarray, level: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the limits that contain the values of `rows` with probability `level`.

        Args:
            prediction: The classifier's prediction.
            rows: Shape (row_count,).
            training_labels: Shape (labelled_count, 1).
            level: From 0.01 to 0.999.

        Returns:
            The lower and the upper limits, each of shape (row_count,).

        Raises:
            InputError: If the task is not regression, or `level` is out of range.
        """
        raise InputError(
            f"predict_interval() requires task='regression'; got task={self.name!r}. "
            "Use predict_proba()."
        )

    # Errors of predictions and of annotators

    def fit_calibration(
        self, get_inputs: Callable[[], tuple[np.ndarray, np.ndarray, np.ndarray]]
    ) -> Calibration | None:
        """Fit the correction for this task's selection bias, if it has one.

        Args:
            get_inputs: Computes the arguments of `prevalence.fit_prevalence_correction`.

        Returns:
            A function from probabilities (N, C) to corrected ones, or None.
        """
        return None

    def get_positive_columns(self, graph: Graph) -> np.ndarray | None:
        """If `graph` has pairs with the classes False and True, mark the column of True."""
        return None

    def validate_error_bound(self) -> None:
        """Raise `InputError` unless a bound on the fraction of wrong rows suits this task."""
        raise InputError(
            f"max_error requires the task classify or multi-label; got task={self.name!r}."
        )

    def mark_predicted_classes(self, probabilities: np.ndarray) -> np.ndarray:
        """Return which classes `decode_labels` gives each row, in the shape of `probabilities`."""
        raise NotImplementedError

    def compute_error_probabilities(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the probability (N,) that each label decoded from `probabilities` is wrong."""
        raise NotImplementedError

    @abstractmethod
    def estimate_score(self, evidence: Evidence, graph: Graph) -> Estimate:
        """Estimate the main score of the predictions on `graph` from held-out `evidence`."""

    @abstractmethod
    def fit_annotators(self, answers: NoisyAnswers, prior: np.ndarray) -> AnnotatorFit:
        """Fit the errors in `answers`, given held-out predictions `prior` of shape (L, C)."""

    def center_labels(self, labels: np.ndarray, population_mean: np.ndarray) -> np.ndarray:
        """Subtract a mean from one annotator's `labels` (L, C), to correlate them with predictions.

        `population_mean` (C,) keeps the information of an annotator that reports only one class.
        """
        return labels - population_mean

    def order_confusions(self, confusions: np.ndarray) -> np.ndarray:
        """Return `confusions` (annotator_count, C, C) with the classes in the user's order."""
        return confusions

    @abstractmethod
    def detect_label_errors(self, answers: ReviewedAnswers) -> tuple[np.ndarray, np.ndarray]:
        """Return the error probability of each of `answers`, and a prediction to suggest."""
