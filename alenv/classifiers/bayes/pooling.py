"""How the stacked learners are trained and combined with `bayes`, for classes and for numbers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy.special import log_softmax, softmax

from alenv.classifiers.bayes.fit import Fit
from alenv.classifiers.bayes.learners import (
    ClassifierAdapter,
    Inputs,
    Predictor,
    RegressorAdapter,
    train_perceptron,
    train_ridge,
    train_trees,
)
from alenv.classifiers.bayes.regression import RegressionLink
from alenv.classifiers.inputs import compute_linear_inputs
from alenv.graph import Graph

MIN_TREE_LABELS = 300
"""With fewer labels, trees and the perceptron gained nothing on the tuning graphs."""
MIN_RIDGE_LABELS = 12
MAX_CLASSES, MIN_CLASS_LABELS = 20, 10
"""Trees cost time for each class. Rarer classes are merged, and `bayes` tells them apart. If
they hold most labels, no learner is tried."""
MIN_PROBABILITY = 1e-3
"""Added before logarithms, so that one learner cannot rule a class out."""
PENALTY = 8
"""Shrinks the weights toward `bayes` alone, which matters with a few hundred labels."""
MIN_WEIGHT = 0.03
"""A learner with less weight is not trained on all labels."""
MIN_Z_SCORE, MIN_LOG_LIKELIHOOD_RATIO = 1.5, 3.0
"""The out-of-fold gain that classes and numbers need. Near the second, weights are shrunk."""

type Trainer = Callable[[Inputs, np.ndarray], Predictor]
"""Trains on the inputs of the labels in a mask of shape (L,)."""


class Pool(ABC):
    """The M learners that suit a fit, and the rule that combines their outputs with its own.

    Attributes:
        trainers: One for each learner; empty if the labels are too few.
        encoded_labels: The L labels in the learners' K output columns, shape (L, K).
    """

    trainers: Sequence[Trainer]
    encoded_labels: np.ndarray

    @abstractmethod
    def can_train(self, mask: np.ndarray) -> bool:
        """Return whether the labels in `mask` vary."""

    def build_raw_columns(self, graph: Graph) -> np.ndarray:
        """Return `Inputs.raw` for all N nodes."""
        return np.empty((graph.num_nodes, 0))

    @abstractmethod
    def encode_base(self, base: np.ndarray) -> np.ndarray:
        """Turn predictions of `bayes`, shape (n, C), into `Inputs.base`, shape (n, K)."""

    @abstractmethod
    def fit_weights(
        self, base: np.ndarray, outputs: np.ndarray, mask: np.ndarray
    ) -> np.ndarray | None:
        """Fit M + 1 weights to out-of-fold predictions, shapes (L, C) and (M, L, K).

        Returns:
            The weights, `bayes` first, or None if their gain on the labels in `mask` may be chance.
        """

    @abstractmethod
    def combine(
        self, base: np.ndarray, outputs: Sequence[np.ndarray], weights: np.ndarray
    ) -> np.ndarray:
        """Return the combined predictions, shape (n, C)."""


class ClassPool(Pool):
    """A weighted geometric mean, whose weights minimise the log loss and so also calibrate it."""

    def __init__(self, fit: Fit) -> None:
        counts = fit.labels.sum(axis=0)
        frequent = np.argsort(-counts, kind="stable")[:MAX_CLASSES]
        frequent = np.sort(frequent[counts[frequent] >= MIN_CLASS_LABELS])
        self._columns = np.full(len(counts), len(frequent))
        self._columns[frequent] = np.arange(len(frequent))
        self._merge = np.eye(self._columns.max() + 1)[self._columns]
        self.encoded_labels = fit.labels @ self._merge
        self._classes = self.encoded_labels.argmax(axis=1)
        self._weights = fit.weights * self.encoded_labels.max(axis=1)
        is_covered = 2 * counts[frequent].sum() >= counts.sum()
        is_useful = is_covered and len(fit.nodes) >= MIN_TREE_LABELS
        learners = (train_trees, train_perceptron) if is_useful else ()
        self.trainers = [partial(self._train, learner) for learner in learners]

    def _train(
        self, learner: Callable[..., Predictor], inputs: Inputs, mask: np.ndarray
    ) -> Predictor:
        return learner(ClassifierAdapter(), inputs, self._classes[mask], self._weights[mask])

    def can_train(self, mask: np.ndarray) -> bool:
        return bool(np.ptp(self._classes[mask]))

    def encode_base(self, base: np.ndarray) -> np.ndarray:
        return np.log(base @ self._merge + 1e-9)

    def _stack_scores(self, base: np.ndarray, outputs: Sequence[np.ndarray]) -> np.ndarray:
        return np.stack([self.encode_base(base), *np.log(np.add(outputs, MIN_PROBABILITY))])

    def fit_weights(
        self, base: np.ndarray, outputs: np.ndarray, mask: np.ndarray
    ) -> np.ndarray | None:
        from scipy.optimize import minimize

        scores = self._stack_scores(base[mask], list(outputs[:, mask]))
        label_weights = self._weights[mask, None]
        targets = self.encoded_labels[mask] * label_weights

        def compute_losses(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            logs = log_softmax(np.tensordot(weights, scores, 1), axis=1)
            errors = np.exp(logs) * label_weights - targets
            return -(logs * targets).sum(axis=1), np.tensordot(scores, errors)

        def compute_objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
            losses, gradient = compute_losses(weights)
            deviation = weights - np.eye(len(weights))[0]
            return (
                losses.sum() + PENALTY * deviation @ deviation / 2,
                gradient + PENALTY * deviation,
            )

        def fit_within(upper_bound: float) -> np.ndarray:
            bounds = [(0.1, 2), *[(0, upper_bound)] * len(outputs)]
            weights = minimize(compute_objective, np.eye(len(scores))[0], jac=True, bounds=bounds).x
            return weights * (weights >= MIN_WEIGHT)

        weights = fit_within(2)
        # The baseline has its own best temperature, so that calibration alone is no gain.
        gains = compute_losses(fit_within(0))[0] - compute_losses(weights)[0]
        return weights if gains.sum() > MIN_Z_SCORE * gains.std() * len(gains) ** 0.5 else None

    def combine(
        self, base: np.ndarray, outputs: Sequence[np.ndarray], weights: np.ndarray
    ) -> np.ndarray:
        merged = softmax(np.tensordot(weights, self._stack_scores(base, outputs), 1), axis=1)
        within = base + 1e-12
        return within * (merged / (within @ self._merge))[:, self._columns]


class NumberPool(Pool):
    """A convex combination in the labels' units that minimises the squared error.

    Ridge regression is fitted to the labels and, if there is a transform, to their transform too.
    """

    def __init__(self, fit: Fit) -> None:
        link = fit.links[-1]
        assert isinstance(link, RegressionLink)
        self._link, self.encoded_labels = link, fit.solver.targets
        self._labels = np.where(link.is_outlier, link(self.encoded_labels.T)[0], fit.labels[:, 0])
        self._weights = fit.weights
        self.trainers = []
        if len(fit.nodes) >= MIN_RIDGE_LABELS:
            learners: list[Callable[..., Predictor]] = [train_ridge] * bool(link.transform.scale)
            if len(fit.nodes) >= MIN_TREE_LABELS:
                nonlinear = train_trees, train_perceptron
                learners += [partial(learner, RegressorAdapter()) for learner in nonlinear]
            self.trainers = [self._train_linear, *(partial(self._train, each) for each in learners)]

    def _train_linear(self, inputs: Inputs, mask: np.ndarray) -> Predictor:
        mask_without_outliers = ~self._link.is_outlier[mask]
        inputs = Inputs(*(array[mask_without_outliers] for array in inputs))
        mask = mask & ~self._link.is_outlier
        return train_ridge(inputs, self._labels[mask], self._weights[mask])

    def _train(
        self, learner: Callable[..., Predictor], inputs: Inputs, mask: np.ndarray
    ) -> Predictor:
        predict = learner(inputs, self.encoded_labels[mask, 0], self._weights[mask])
        targets = self.encoded_labels[mask]
        errors = targets - predict(inputs)
        link = self._link.calibrate(targets, errors, np.zeros_like(errors.T))
        # A logarithmic model extrapolates exponentially, so its outputs stay near the labels'.
        return lambda new: link(predict(new).clip(targets.min() - 1, targets.max() + 1))

    def can_train(self, mask: np.ndarray) -> bool:
        return bool(np.ptp(self._labels[mask]))

    def build_raw_columns(self, graph: Graph) -> np.ndarray:
        return compute_linear_inputs(graph)

    def encode_base(self, base: np.ndarray) -> np.ndarray:
        return self._link.transform.apply(base)

    def fit_weights(
        self, base: np.ndarray, outputs: np.ndarray, mask: np.ndarray
    ) -> np.ndarray | None:
        from scipy.optimize import nnls

        errors = np.stack([base, *outputs])[:, :, 0].clip(min=self._link.lower_bound) - self._labels
        errors *= np.sqrt(self._weights) * ~self._link.is_outlier
        errors = errors[:, mask]
        errors /= np.linalg.norm(errors[0]) or 1
        # Normalised, the solution with a row of ones minimises the error on the simplex.
        design = np.vstack([errors.T, np.ones(len(errors))])
        weights = nnls(design, np.append(np.zeros(errors.shape[1]), 1))[0]
        weights *= weights >= MIN_WEIGHT * weights.sum()
        weights /= weights.sum()
        # Squared errors are too heavy-tailed for a z-test, so the Gaussian likelihood is compared.
        error_ratio = (np.square(weights @ errors).sum() + 1e-12) / (errors[0] @ errors[0] + 1e-12)
        log_ratio = -mask.sum() / 2 * np.log(error_ratio)
        if log_ratio <= MIN_LOG_LIKELIHOOD_RATIO:
            return None
        shrinkage = MIN_LOG_LIKELIHOOD_RATIO / log_ratio
        return (1 - shrinkage) * weights + shrinkage * np.eye(len(weights))[0]

    def combine(
        self, base: np.ndarray, outputs: Sequence[np.ndarray], weights: np.ndarray
    ) -> np.ndarray:
        return np.tensordot(weights, np.stack([base, *outputs]).clip(min=self._link.lower_bound), 1)
