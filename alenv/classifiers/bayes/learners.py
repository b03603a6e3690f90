"""The scikit-learn models that are stacked on `bayes`, behind one function signature.

Each function trains on L labelled rows and returns a `Predictor`. All are deterministic.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from alenv.classifiers.columns import MAX_Z_SCORE, Matrix

TREE_SETTINGS = {
    "max_iter": 60,
    "learning_rate": 0.1,
    "max_leaf_nodes": 12,
    "max_features": 0.25,
    "max_bins": 31,
    "l2_regularization": 1.0,
    "early_stopping": False,
    "random_state": 0,
}
"""On the tuning graphs, more trees and bins took twice the time for at most half a point."""
MAX_TREE_COLUMNS = 2000
"""Divided by the class count, since each class has trees of its own."""
PERCEPTRON_SETTINGS = {"hidden_layer_sizes": (128,), "alpha": 1.0, "learning_rate_init": 3e-3}
PERCEPTRON_EPOCHS, PERCEPTRON_MAX_EXAMPLES = 30, 200_000
"""Many labels need fewer epochs."""
RIDGE_PENALTIES = np.geomspace(1e-3, 1e5, 17)


class Inputs(NamedTuple):
    """The inputs of n nodes.

    Attributes:
        raw: Columns for ridge regression.
        columns: Selected columns, neighbourhood means and counts, shape (n, d).
        base: Log probabilities, or the transformed number, from `bayes`, shape (n, C).
    """

    raw: np.ndarray
    columns: np.ndarray
    base: np.ndarray


type Predictor = Callable[[Inputs], np.ndarray]
"""Gives probabilities of shape (n, C), or numbers of shape (n, 1)."""


class Adapter(ABC):
    """Creates and applies scikit-learn's estimators for one type of target."""

    @abstractmethod
    def create_trees(self) -> Any:
        """Return untrained boosted trees."""

    @abstractmethod
    def create_perceptron(self, targets: np.ndarray) -> tuple[Any, dict[str, np.ndarray]]:
        """Return an untrained perceptron and the further arguments of its `partial_fit`."""

    @abstractmethod
    def encode_targets(self, targets: np.ndarray, output_count: int) -> np.ndarray:
        """Convert `targets` of shape (L,) to shape (L, output_count)."""

    @abstractmethod
    def predict(self, model: Any, rows: np.ndarray, output_count: int) -> np.ndarray:
        """Apply a trained `model`; the result has shape (len(rows), output_count)."""


class ClassifierAdapter(Adapter):
    """For class indices."""

    def create_trees(self) -> Any:
        from sklearn.ensemble import HistGradientBoostingClassifier

        return HistGradientBoostingClassifier(**TREE_SETTINGS)

    def create_perceptron(self, targets: np.ndarray) -> tuple[Any, dict[str, np.ndarray]]:
        from sklearn.neural_network import MLPClassifier

        model = MLPClassifier(**PERCEPTRON_SETTINGS, random_state=np.random.RandomState(0))
        return model, {"classes": np.unique(targets)}

    def encode_targets(self, targets: np.ndarray, output_count: int) -> np.ndarray:
        return np.eye(output_count)[targets]

    def predict(self, model: Any, rows: np.ndarray, output_count: int) -> np.ndarray:
        probabilities = np.zeros((len(rows), output_count))
        probabilities[:, model.classes_] = model.predict_proba(rows)
        return probabilities


class RegressorAdapter(Adapter):
    """For numbers."""

    def create_trees(self) -> Any:
        from sklearn.ensemble import HistGradientBoostingRegressor

        return HistGradientBoostingRegressor(**TREE_SETTINGS)

    def create_perceptron(self, targets: np.ndarray) -> tuple[Any, dict[str, np.ndarray]]:
        from sklearn.neural_network import MLPRegressor

        return MLPRegressor(**PERCEPTRON_SETTINGS, random_state=np.random.RandomState(0)), {}

    def encode_targets(self, targets: np.ndarray, output_count: int) -> np.ndarray:
        return targets[:, None]

    def predict(self, model: Any, rows: np.ndarray, output_count: int) -> np.ndarray:
        return model.predict(rows)[:, None]


def select_columns(rows: Matrix, targets: np.ndarray, count: int) -> np.ndarray:
    """Return the `count` columns of `rows` that correlate most with `targets`, shape (L, C)."""
    rows, targets = rows.astype(np.float64), targets - targets.mean(axis=0)
    scatter = (rows * rows).sum(axis=0) - rows.sum(axis=0) ** 2 / len(targets)
    explained = np.square(rows.T @ targets) @ (1 / (np.square(targets).sum(axis=0) + 1))
    return np.sort(np.argsort(-explained / (abs(scatter) + 1e-9), kind="stable")[:count])


def train_trees(
    adapter: Adapter, inputs: Inputs, targets: np.ndarray, weights: np.ndarray
) -> Predictor:
    """Train boosted trees on the columns and the outputs of `bayes`.

    Args:
        adapter: Selects classification or regression.
        inputs: Of the L labelled nodes, with held-out outputs of `bayes`.
        targets: Class indices or numbers, shape (L,).
        weights: Loss weights, shape (L,).
    """
    model, output_count = adapter.create_trees(), inputs.base.shape[1]
    encoded = adapter.encode_targets(targets, output_count)
    selected = select_columns(inputs.columns, encoded, MAX_TREE_COLUMNS // output_count)

    def join_columns(rows: Inputs) -> np.ndarray:
        return np.hstack([rows.columns[:, selected], rows.base])

    # Equal weights are left out, since weighted quantiles make binning many times slower.
    model.fit(join_columns(inputs), targets, _drop_if_equal(weights))
    return lambda new: adapter.predict(model, join_columns(new), output_count)


def train_perceptron(
    adapter: Adapter, inputs: Inputs, targets: np.ndarray, weights: np.ndarray
) -> Predictor:
    """Train a one-layer perceptron on the columns alone. Arguments are as for `train_trees`."""
    from sklearn.preprocessing import StandardScaler

    scaler = StandardScaler().fit(inputs.columns)

    def scale_columns(rows: Inputs) -> np.ndarray:
        return scaler.transform(rows.columns).clip(-MAX_Z_SCORE, MAX_Z_SCORE).astype(np.float32)

    rows, (model, options) = scale_columns(inputs), adapter.create_perceptron(targets)
    # `fit` would warn that a fixed number of epochs has not converged.
    for _ in range(np.clip(PERCEPTRON_MAX_EXAMPLES // len(rows), 3, PERCEPTRON_EPOCHS)):
        model.partial_fit(rows, targets, sample_weight=_drop_if_equal(weights), **options)
    return lambda new: adapter.predict(model, scale_columns(new), new.base.shape[1])


def train_ridge(inputs: Inputs, targets: np.ndarray, weights: np.ndarray) -> Predictor:
    """Train ridge regression on the raw columns. Arguments are as for `train_trees`."""
    from sklearn.linear_model import RidgeCV

    rows = inputs.raw.astype(np.float64)
    ridge = RidgeCV(RIDGE_PENALTIES).fit(rows, targets, _drop_if_equal(weights))
    return lambda new: (new.raw @ ridge.coef_ + ridge.intercept_)[:, None]


def _drop_if_equal(weights: np.ndarray) -> np.ndarray | None:
    return weights if np.ptp(weights) else None
