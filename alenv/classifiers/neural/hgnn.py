"""The classifier of the MetRA paper: a GCN layer for each meta-path, then semantic attention.

With X_p the inputs propagated along meta-path p,

    H_p = relu(X_p W_p),   a = softmax over p of the labelled nodes' mean of q' tanh(A' h),
    logits = (sum over p of a_p H_p) U + b.

Propagation has no parameters, so it is done once and training touches the labelled rows alone.
Each parameter has a leading axis of fits, so that many are trained at once. The
gradient is written out, because autograd takes several times as long on matrices of this size.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import prod
from typing import NamedTuple

import numpy as np

from alenv.classifiers.base import Prediction, TrainingLabels
from alenv.classifiers.inputs import node_inputs, standardise_rows
from alenv.classifiers.neural.settings import AdamClassifier
from alenv.graph import Graph
from alenv.graph.spectral import compute_principal_components
from alenv.utils.adam import Adam
from alenv.utils.arrays import Array, get_namespace, rotate_columns, softmax, to_numpy
from alenv.utils.batches import stack_batch
from alenv.utils.errors import validate_integer

INPUT_COLUMNS = 64
INPUT_SCALE = 3
ATTENTION_WIDTH = 16


class Parameters(NamedTuple):
    """The weights of several fits, stacked along the first axis."""

    convolution: Array
    attention: Array
    query: Array
    head: Array
    head_bias: Array


class PathAttention(NamedTuple):
    """The attention over meta-paths, with the intermediate values that its gradient needs."""

    shares: Array
    """a, shape (fit_count, 1, metapath_count)."""
    keys: Array
    """tanh(A' h), shape (fit_count, metapath_count, node_count, ATTENTION_WIDTH)."""
    mean_keys: Array
    """Their mean over the labelled nodes."""


@dataclass
class HGNN(AdamClassifier):
    """The classifier of the MetRA paper.

    Args:
        width: Of the hidden layer.
    """

    width: int = 64

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_integer("width", self.width, 1)

    def prepare(self, graph: Graph) -> None:
        def propagate_inputs() -> np.ndarray:
            paths = [op.propagate(node_inputs(graph)) for op in graph.operators]
            paths = [
                compute_principal_components(standardise_rows(x), INPUT_COLUMNS) for x in paths
            ]
            inputs = INPUT_SCALE * rotate_columns(np.stack(paths))
            # The column of ones carries the layer's bias.
            return np.pad(inputs, ((0, 0), (0, 0), (0, 1)), constant_values=1)

        self._inputs = self.device.put(graph.derived("hgnn-inputs-v2", propagate_inputs))

    def fit(
        self,
        nodes: np.ndarray,
        soft_labels: np.ndarray,
        weights: np.ndarray,
        rng: np.random.Generator,
    ) -> Prediction:
        return self._fit_batch(
            [TrainingLabels(nodes, soft_labels, weights, rng)], self._inputs[None]
        )[0]

    def fit_many(self, fits: Sequence[TrainingLabels], rows: np.ndarray) -> list[Prediction]:
        return self._fit_batch(fits, self._gather_inputs(rows))

    def _gather_inputs(self, rows: np.ndarray) -> Array:
        paths = np.arange(len(self._inputs))[:, None]
        return self._inputs[self.device.put(paths, None), self.device.put(rows[:, None], None)]

    def _fit_batch(self, fits: Sequence[TrainingLabels], scored_inputs: Array) -> list[Prediction]:
        put, (paths, _, columns) = self.device.put, self._inputs.shape
        sizes = paths, columns, self.width, fits[0].soft_labels.shape[1]
        initial_values = [initialise_parameters(*sizes, labels.rng) for labels in fits]
        flat_parameters = put(
            np.stack([np.concatenate(parts, axis=None) for parts in initial_values])
        )
        model = _split_parameters(flat_parameters, [part.shape for part in initial_values[0]])
        nodes = stack_batch([np.asarray(labels.nodes, np.int64) for labels in fits])
        inputs = self._gather_inputs(nodes)
        node_weights = put(_normalise_weights(nodes >= 0)[:, None, None, :])
        row_weights = _normalise_weights(
            stack_batch([np.asarray(labels.weights, float) for labels in fits])
        )
        soft_labels = stack_batch([np.asarray(labels.soft_labels, np.float32) for labels in fits])
        targets = put(soft_labels * row_weights[..., None])

        optimiser = Adam(flat_parameters, self.learning_rate, self.weight_decay)
        for _ in range(self.epochs if nodes.size else 0):
            gradients = compute_gradients(model, inputs, node_weights, targets)
            flat_gradients = [part.reshape(len(fits), -1) for part in gradients]
            optimiser.step(get_namespace(inputs).concat(flat_gradients, axis=1))

        shares = compute_path_attention(model, convolve(model, inputs), node_weights).shares
        embeddings, logits = classify(model, convolve(model, scored_inputs), shares)
        has_labels = put(row_weights.sum(axis=1)[:, None, None] > 0)
        # With the class axis last, a softmax over a few classes is several times as slow.
        by_class = softmax(np.ascontiguousarray(to_numpy(logits * has_labels).mT), axis=-2)
        return list(map(Prediction, by_class.mT, to_numpy(embeddings), strict=True))


def convolve(model: Parameters, inputs: Array) -> Array:
    """Return H, shape (fit_count, metapath_count, node_count, width)."""
    hidden = inputs @ model.convolution
    return np.maximum(hidden, 0, out=hidden) if isinstance(hidden, np.ndarray) else hidden.relu_()


def compute_path_attention(model: Parameters, hidden: Array, node_weights: Array) -> PathAttention:
    """Compute a from H. `node_weights`, of shape (fit_count, 1, 1, node_count), define the mean."""
    keys = get_namespace(hidden).tanh(hidden @ model.attention[:, None])
    mean_keys = (node_weights @ keys)[:, :, 0]
    return PathAttention(softmax(model.query @ mean_keys.mT), keys, mean_keys)


def classify(model: Parameters, hidden: Array, shares: Array) -> tuple[Array, Array]:
    """Return the embeddings and the logits."""
    fit_count, _, *shape = hidden.shape
    embeddings = (shares @ _flatten_paths(hidden)).reshape(fit_count, *shape)
    return embeddings, embeddings @ model.head + model.head_bias


def compute_gradients(
    model: Parameters, inputs: Array, node_weights: Array, targets: Array
) -> Parameters:
    """Backpropagate the loss -sum(targets * log softmax(logits)). `d_x` is its derivative by x.

    Args:
        model: The current weights.
        inputs: X of the labelled nodes, shape (fit_count, metapath_count, node_count, columns).
        node_weights: See `compute_path_attention`.
        targets: Soft labels times loss weights, shape (fit_count, node_count, class_count).

    Returns:
        The gradient of each parameter.
    """
    hidden = convolve(model, inputs)
    shares, keys, mean_keys = compute_path_attention(model, hidden, node_weights)
    embeddings, logits = classify(model, hidden, shares)

    d_logits = softmax(logits) * targets.sum(axis=-1, keepdims=True) - targets
    d_embeddings = d_logits @ model.head.mT
    d_shares = d_embeddings.reshape(len(hidden), 1, -1) @ _flatten_paths(hidden).mT
    d_scores = shares * (d_shares - shares @ d_shares.mT)
    d_projections = (1 - keys * keys) * (node_weights.mT @ (d_scores.mT @ model.query)[:, :, None])
    d_hidden = d_projections @ model.attention.mT[:, None]
    d_hidden += shares.mT[..., None] * d_embeddings[:, None]
    d_hidden *= hidden > 0
    return Parameters(
        convolution=inputs.mT @ d_hidden,
        attention=(hidden.mT @ d_projections).sum(axis=1),
        query=d_scores @ mean_keys,
        head=embeddings.mT @ d_logits,
        head_bias=d_logits.sum(axis=1, keepdims=True),
    )


def initialise_parameters(
    paths: int, columns: int, width: int, class_count: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """Draw the matrices by Glorot initialisation; the query and the bias start at zero."""
    shapes = (paths, columns, width), (width, ATTENTION_WIDTH), (width, class_count)
    convolution, attention, head = (
        (2 / sum(shape[-2:])) ** 0.5 * rng.standard_normal(shape, np.float32) for shape in shapes
    )
    query, bias = (np.zeros((1, size), np.float32) for size in (ATTENTION_WIDTH, class_count))
    return [convolution, attention, query, head, bias]


def _split_parameters(flat_parameters: Array, shapes: Sequence[tuple[int, ...]]) -> Parameters:
    """Return views of the columns of `flat_parameters`, so that one Adam step updates them all."""
    stops = accumulate(map(prod, shapes))
    parts = (
        flat_parameters[:, stop - prod(shape) : stop].reshape(-1, *shape)
        for shape, stop in zip(shapes, stops, strict=True)
    )
    return Parameters(*parts)


def _flatten_paths(hidden: Array) -> Array:
    return hidden.reshape(*hidden.shape[:2], prod(hidden.shape[2:]))


def _normalise_weights(weights: np.ndarray) -> np.ndarray:
    return (weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-30)).astype(np.float32)
