"""The problem: all that is fixed for an episode. It holds no label."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from alenv.classifiers import (
    Classifier,
    PosteriorProtocol,
    Prediction,
    TrainingLabels,
    get_surrogate_classifier,
)
from alenv.core.annotations import AnnotationLog
from alenv.core.tasks import Task
from alenv.graph import Graph
from alenv.graph.neighbours import find_strongest_neighbours
from alenv.graph.pagerank import compute_pagerank_percentile
from alenv.utils.arrays import Array, make_read_only

LabelWeights = Callable[[Graph, np.ndarray, np.ndarray], np.ndarray]
"""Maps the graph, the labelled nodes and their soft labels to a loss weight for each node."""


class Schedule(NamedTuple):
    """How many labels an episode starts with, queries in each round, and may acquire in total."""

    initial_labels: int
    batch_size: int
    budget: int


DEFAULT_SCHEDULE = Schedule(10, 15, 85)
"""The schedule of the MetRA paper."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Problem(ABC):
    """The nodes to label, the task and the budget.

    In a batch, every array and per-episode number has a leading batch axis.
    """

    task: Task
    pool: Array
    """Shape (*batch, node_count): whether each node can be queried."""
    batch_size: Array | int
    """The number of queries in a round."""
    budget: Array | float
    """The total cost that may be spent; infinite if there is no limit."""
    price: Array | float = 1.0
    """The lowest cost of a query."""
    prices: np.ndarray | None = None
    """Shape (*batch, node_count, K), if the oracle reveals it: each node's first K costs."""
    noisy_annotator_count: int = 0
    """The number of annotators that are known to make errors."""
    seed: Array | int
    """Seeds the classifier and the replacement of invalid queries."""
    label_weights: LabelWeights | None = None

    has_fixed_embeddings = False
    """Whether the embeddings are independent of the annotations."""

    @property
    @abstractmethod
    def graph(self) -> Graph:
        """The problem's nodes and edges, without labels."""

    @abstractmethod
    def get_centrality(self) -> Array:
        """Return the percentile of each node's PageRank, with shape (*batch, node_count)."""

    @abstractmethod
    def neighbour_mean(self, x: Array) -> Array:
        """Average `x` (*batch, node_count, width) over each node and its meta-path neighbours."""

    @abstractmethod
    def propagate(self, x: Array) -> list[Array]:
        """Apply one GCN step to `x` (*batch, node_count, width) along each meta-path."""

    @abstractmethod
    def get_neighbours(self, count: int) -> Array:
        """Return (*batch, node_count, count): each node's strongest neighbours, then -1."""

    @abstractmethod
    def get_metapath_neighbours(self, count: int) -> Array:
        """Return (*batch, metapath_count, node_count, count): neighbours by meta-path, then -1."""

    @abstractmethod
    def fit_model(
        self,
        annotations: AnnotationLog,
        previous_model: Any = None,
        new_answers: AnnotationLog | None = None,
    ) -> Any:
        """Fit the classifier.

        Args:
            annotations: All labels to fit on.
            previous_model: An earlier result of this method, which may be reused.
            new_answers: If given, `previous_model` was fitted on all annotations but these.

        Returns:
            The model, which only `predict` interprets.
        """

    @abstractmethod
    def predict(self, model: Any) -> Prediction:
        """Return the prediction of a result of `fit_model` for the problem's nodes."""

    @abstractmethod
    def compute_surrogate_posterior(self, annotations: AnnotationLog) -> PosteriorProtocol:
        """Return the posterior of `bayes`, for a classifier that has none."""

    @abstractmethod
    def compute_loo_predictions(
        self, annotations: AnnotationLog, previous_fit: Any = None
    ) -> tuple[np.ndarray, Any]:
        """Compute leave-one-out predictions for the labelled nodes.

        Args:
            annotations: Labels to fit on.
            previous_fit: Second result of the last call, reused for an incremental update.

        Returns:
            Predictions of shape (*batch, labelled_count, class_count), and the fit.
        """

    def get_training_labels(self, annotations: AnnotationLog) -> TrainingLabels:
        """Convert a single episode's annotations to the arguments of `Classifier.fit`."""
        current = annotations.current
        nodes = make_read_only(current.nodes[: current.counts])
        soft_labels = make_read_only(self.task.trim_columns(current.values[: current.counts]))
        weights = current.weights[: current.counts].astype(np.float32)
        if self.label_weights:
            weights *= self.label_weights(self.graph, nodes, soft_labels)
        # Seeding by the label count keeps agents paired, and makes a resumed session repeatable.
        rng = np.random.default_rng([int(self.seed), len(nodes)])
        return TrainingLabels(nodes, soft_labels, weights, rng)


@dataclass(frozen=True, eq=False, kw_only=True)
class WholeGraphProblem(Problem):
    """All target nodes of the classifier's graph. The model is the classifier's `Prediction`."""

    classifier: Classifier

    @property
    def graph(self) -> Graph:
        return self.classifier.graph

    def get_centrality(self) -> np.ndarray:
        return compute_pagerank_percentile(self.graph)

    def neighbour_mean(self, x: Array) -> Array:
        return self.graph.neighbour_mean(x)

    def propagate(self, x: Array) -> list[Array]:
        return [operator.propagate(x) for operator in self.graph.operators]

    def get_neighbours(self, count: int) -> np.ndarray:
        return self.graph.neighbours(count)

    def get_metapath_neighbours(self, count: int) -> np.ndarray:
        return find_metapath_neighbours(self.graph, count)

    def fit_model(
        self,
        annotations: AnnotationLog,
        previous_model: Any = None,
        new_answers: AnnotationLog | None = None,
    ) -> Prediction:
        prediction = _fit_classifier(
            self.classifier, self.get_training_labels(annotations), previous_model
        )
        if not prediction.lazy:  # Validates the shape, and that no value is NaN.
            name = type(self.classifier).__name__
            self.task.pad_columns(prediction.probabilities, self.graph.num_nodes, name)
        return prediction

    def predict(self, model: Prediction) -> Prediction:
        return model

    def compute_surrogate_posterior(self, annotations: AnnotationLog) -> PosteriorProtocol:
        surrogate = get_surrogate_classifier(self.classifier)
        posterior = surrogate.fit(*self.get_training_labels(annotations)).posterior
        assert posterior is not None
        return posterior

    def compute_loo_predictions(
        self, annotations: AnnotationLog, previous_fit: Any = None
    ) -> tuple[np.ndarray, Any]:
        surrogate = get_surrogate_classifier(self.classifier)
        prediction: Any = _fit_classifier(
            surrogate, self.get_training_labels(annotations), previous_fit
        )
        return prediction.loo_predictions, prediction


def find_metapath_neighbours(graph: Graph, count: int) -> np.ndarray:
    """Return (metapath_count, node_count, count): the strongest neighbours by meta-path, or -1."""
    return graph.derived(
        f"metapath-neighbours-v1-{count}", partial(_stack_neighbours, graph, count)
    )


def _stack_neighbours(graph: Graph, count: int) -> np.ndarray:
    return np.stack([find_strongest_neighbours([operator], count) for operator in graph.operators])


def _fit_classifier(
    classifier: Classifier, labels: TrainingLabels, previous_fit: Prediction | None
) -> Prediction:
    if previous_fit is None:
        return classifier.fit(*labels)
    return classifier.refit(previous_fit, labels)
