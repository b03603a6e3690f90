"""The classifier interface. N is the node count, L the label count and C the output count."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from alenv.classifiers.posterior import NODE_SAMPLE_SIZE
from alenv.graph import Graph
from alenv.utils.arrays import Array, gather_rows, sample_rows
from alenv.utils.batches import move_to_host
from alenv.utils.device import Device

CLASSES, FLAGS, NUMBERS = "classes", "flags", "numbers"
"""The output types: one of C classes, any of C binary flags, or one number."""


class LookaheadProtocol(Protocol):
    """The effect that labelling each candidate would have on the posterior."""

    variance: Array
    """Posterior variance of each candidate, shape (*batch, candidate_count)."""

    @property
    def reduction(self) -> Array:
        """Decrease of the nodes' weighted mean variance by each candidate's label."""

    def assume(self, candidate: int | Array) -> None:
        """Condition on the candidate with this index, or on none if it is -1."""


class PosteriorProtocol(Protocol):
    """The uncertainty of a prediction."""

    @property
    def trust(self) -> float | Array:
        """Probability, given the labels, that the graph predicts them."""

    @property
    def sample(self) -> np.ndarray | slice:
        """Rows of the node sample over which sums on the graph are taken."""

    def select_rows(self, rows: np.ndarray) -> Self:
        """Return the posterior of `rows` alone."""

    def lookahead(
        self, importance: Array | None, candidates: np.ndarray | None
    ) -> LookaheadProtocol:
        """Start a lookahead.

        Args:
            importance: Weight of each node of `sample`. With None, only variances are computed.
            candidates: Rows of the candidates, or None for all nodes.

        Returns:
            The lookahead, with one entry for each candidate.
        """


@dataclass(frozen=True, eq=False)
class Prediction:
    """The result of a fit.

    Attributes:
        probabilities: Shape (N, C). For flags the columns are independent; for numbers the only
            column is the mean.
        embeddings: Node representations that agents may use, shape (N, width).
        posterior: The uncertainty. Without it, agents get that of a surrogate `bayes`.
        model: The fitted model of an `Inductive` classifier.
        std: For numbers, the standard deviation of each label around its mean, shape (N, 1).
        loo_predictions: Leave-one-out predictions of the labelled nodes, shape (L, C).
    """

    probabilities: Array
    embeddings: Array
    posterior: PosteriorProtocol | None = None
    model: Any = None
    std: Array | None = None
    loo_predictions: np.ndarray | None = None

    lazy: ClassVar[bool] = False
    """Whether rows are computed on demand."""

    def get_probabilities(self, rows: Array | slice) -> Array:
        """Return `probabilities[rows]`. A lazy prediction computes only those rows."""
        return self.probabilities.mT[..., rows].mT

    def compute_attributions(self, row: int) -> np.ndarray | None:
        """Return each label's contribution to the prediction of `row`, shape (L,), or None."""
        return None

    def predict_prequential(self, count: int) -> np.ndarray | None:
        """Predict each of the last `count` labelled nodes from the labels before it.

        Returns:
            Predictions of shape (count, C), or None if the classifier cannot compute them.
        """
        return None

    @property
    def groups(self) -> np.ndarray | None:
        """Group of each node, shape (N,), or None if no groups share their labels."""
        return None

    @property
    def group_loo_predictions(self) -> np.ndarray | None:
        """Like `loo_predictions`, with each label's whole group held out; None without groups."""
        return None

    @property
    def loo_z_scores(self) -> np.ndarray | None:
        """For numbers, robustly standardised leave-one-out residuals of shape (L,), or None."""
        return None

    def refine(self) -> Prediction:
        """Return the final prediction, which may take seconds. Queries do not use it.

        Returns:
            A prediction with the same interface; by default this one.
        """
        return self

    def correct_confidence(self, rows: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """Allow for what held-out labels cannot show. Applied to what users are shown.

        Args:
            rows: Shape (n,).
            probabilities: Their predictions, shape (n, class_count).

        Returns:
            Probabilities with the same top classes; by default the same ones.
        """
        return probabilities

    def compute_interval(
        self, rows: np.ndarray, level: float
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Compute prediction intervals for numbers.

        Args:
            rows: Node rows, shape (n,).
            level: Probability that an interval contains the label.

        Returns:
            Lower and upper bounds of shape (n,), or None if they follow from `std` alone.
        """
        return None

    def select_rows(self, rows: np.ndarray) -> Prediction:
        """Return the prediction of `rows` alone."""
        posterior = self.posterior and self.posterior.select_rows(rows)
        std = None if self.std is None else self.std[rows]
        return Prediction(self.get_probabilities(rows), self.embeddings[rows], posterior, std=std)


class TrainingLabels(NamedTuple):
    """The arguments of `Classifier.fit`."""

    nodes: np.ndarray
    soft_labels: np.ndarray
    weights: np.ndarray
    rng: np.random.Generator


class Classifier(ABC):
    """Base class of classifiers, which predict every target node from the labels so far."""

    graph: Graph
    """The graph, without labels. Set before `prepare`, as is `device`."""
    device: Device
    supported_outputs: ClassVar[tuple[str, ...]] = (CLASSES,)
    output: str = CLASSES
    """The requested one of `supported_outputs`. Set before `prepare`."""

    def prepare(self, graph: Graph) -> None:  # noqa: B027
        """Precompute whatever needs no labels. Called once for each graph.

        Args:
            graph: The graph, without labels.
        """

    @abstractmethod
    def fit(
        self,
        nodes: np.ndarray,
        soft_labels: np.ndarray,
        weights: np.ndarray,
        rng: np.random.Generator,
    ) -> Prediction:
        """Fit from scratch.

        Args:
            nodes: Rows of the labelled nodes, shape (L,). L may be zero.
            soft_labels: Their labels, shape (L, C). A class may have no label.
            weights: Their loss weights, shape (L,).
            rng: The only source of randomness that the fit may use.

        Returns:
            The prediction for all N target nodes.
        """

    def refit(self, previous: Prediction, labels: TrainingLabels) -> Prediction:
        """Return the result of `fit`, reusing what still holds of a previous prediction.

        Args:
            previous: Any earlier prediction of this classifier.
            labels: The arguments of `fit`.
        """
        return self.fit(*labels)

    def fit_many(self, fits: Sequence[TrainingLabels], rows: np.ndarray) -> list[Prediction]:
        """Run several independent fits with the same class count.

        Args:
            fits: The arguments of each fit.
            rows: The rows that each fit predicts, shape (len(fits), row_count).

        Returns:
            One prediction of `row_count` rows for each fit.
        """
        pairs = zip(fits, rows, strict=True)
        return [self.fit(*labels).select_rows(fit_rows) for labels, fit_rows in pairs]


class IncrementalClassifier[Model](Classifier):
    """A classifier with one fixed input row for each node, updated a few labels at a time.

    `Model` is the type of its fitted model. Every array may have a leading batch axis of episodes.
    """

    rows: Array
    """Input rows on the device, shape (N, D). Set by `prepare`, as is `embeddings`."""
    embeddings: Array

    @abstractmethod
    def create_prior(self, present: Array, unlabelled: Array) -> Model:
        """Return the model without labels.

        Args:
            present: Whether each output column is in use, shape (*batch, C).
            unlabelled: Input rows of a fixed node sample, shape (*batch, sample_size, D).
        """

    @abstractmethod
    def update_model(
        self, model: Model, rows: Array, soft_labels: Array, weights: Array, unlabelled: Array
    ) -> Model:
        """Return the model after L further labels.

        Args:
            model: The model so far, which is not modified.
            rows: Input rows of the labelled nodes, shape (*batch, L, D).
            soft_labels: Shape (*batch, L, C).
            weights: Loss weights, shape (*batch, L).
            unlabelled: As for `create_prior`.
        """

    @abstractmethod
    def predict_probabilities(self, model: Model, rows: Array) -> Array:
        """Apply `model` to input `rows` (*batch, n, D); the result has shape (*batch, n, C)."""

    @abstractmethod
    def compute_posterior(self, model: Model, rows: Array) -> PosteriorProtocol:
        """Return the posterior of `model` for input `rows` of shape (*batch, n, D)."""

    def predict_std(self, model: Model, rows: Array) -> Array | None:
        """Return `Prediction.std` of `model` for input `rows`, or None."""
        return None

    def fit(
        self,
        nodes: np.ndarray,
        soft_labels: np.ndarray,
        weights: np.ndarray,
        rng: np.random.Generator,
    ) -> Prediction:
        put = self.device.put
        sample = gather_rows(self.rows, sample_rows(len(self.rows), NODE_SAMPLE_SIZE))
        model = self.create_prior(np.ones(soft_labels.shape[1], bool), sample)
        model = self.update_model(
            model, gather_rows(self.rows, nodes), put(soft_labels), put(weights), sample
        )
        probabilities = self.predict_probabilities(model, self.rows)
        posterior, std = (
            self.compute_posterior(model, self.rows),
            self.predict_std(model, self.rows),
        )
        return move_to_host(Prediction(probabilities, self.embeddings, posterior, std=std))


class Inductive[Model](Classifier):
    """A classifier whose fitted `Model` also applies to nodes that were unseen in training."""

    seen: np.ndarray | None = None
    """If set, the model is trained on the subgraph of these rows, and `prepare` must take
    statistics, such as a mean, from them alone.
    """

    @abstractmethod
    def train(
        self,
        nodes: np.ndarray,
        soft_labels: np.ndarray,
        weights: np.ndarray,
        rng: np.random.Generator,
    ) -> Model:
        """Fit a model.

        Args:
            nodes: Rows of the labelled nodes, shape (L,). L may be zero.
            soft_labels: Their labels, shape (L, C). A class may have no label.
            weights: Their loss weights, shape (L,).
            rng: The only source of randomness that the fit may use.

        Returns:
            A model that holds no reference to the graph.
        """

    @abstractmethod
    def predict(self, model: Model) -> Prediction:
        """Apply a model to this classifier's graph.

        Args:
            model: A result of `train`, possibly on another graph.

        Returns:
            The prediction for all target nodes, with `model` set.
        """

    def fit(
        self,
        nodes: np.ndarray,
        soft_labels: np.ndarray,
        weights: np.ndarray,
        rng: np.random.Generator,
    ) -> Prediction:
        return self.predict(self.train(nodes, soft_labels, weights, rng))
