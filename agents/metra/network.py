"""The HGNN Q-network (Eq. 1 to 3).

With X the node states and A_k the normalised adjacency of meta-path k, self-loops included:

    z_i^k = activation((A_k X)_i W)      Eq. 1, with W shared by all K meta-paths
    z_i = mean over k of z_i^k           Eq. 2
    Q_i = z_i w + c
    Q = mean over the b queries of Q_i   Eq. 3

A_k X has no parameters, so a node's K rows of it are all that the network needs of the graph.
The weights are a NumPy array and the gradient is written out: the network has about a hundred
weights, and autograd takes ten times as long as their arithmetic.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
from array_api_compat import array_namespace

from alenv import View

from .._shared import Array, match_array_type

MAX_STANDARD_SCORE = 3
"""Inputs are clipped so that no outlier drives the network beyond its training range."""
MIN_STD = 1e-5


class QNetwork(ABC):
    """One GCN layer shared by the meta-paths, their mean, and a linear head.

    Args:
        weights: W, w and c in one matrix with `width` columns, as `split_weights` reads it.
            The network holds a copy.
    """

    def __init__(self, weights: np.ndarray) -> None:
        self.weights = np.array(weights, np.float32)

    @staticmethod
    @abstractmethod
    def initialise_weights(state_count: int, width: int, rng: np.random.Generator) -> np.ndarray:
        """Return the weights of an untrained network."""

    @classmethod
    @abstractmethod
    def build_inputs(cls, view: View, states: Sequence[str]) -> Array:
        """Return every node's input rows, of shape (*batch, node_count, path_count, input_count).

        In memory the node axis comes last, where NumPy and PyTorch process it fastest.
        """

    @classmethod
    def propagate_states(cls, view: View, states: Sequence[str]) -> tuple[Array, list[Array]]:
        """Return X and each A_k X, transposed. X holds the states and an unlabelled flag."""
        xp = array_namespace(view.mask)
        columns = [match_array_type(view.state(name), view.mask) for name in states]
        # Not `view.mask`, which is also false for unlabelled nodes that are held out.
        columns.append(xp.astype(~view.known_mask, xp.float32))
        propagated = view.propagate(xp.stack(columns, axis=-1))
        return xp.stack(columns, axis=-2), [each.mT for each in propagated]

    @staticmethod
    @abstractmethod
    def split_weights(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return views of W (input_count, width), w (width,) and c, which has one entry or none."""

    @staticmethod
    @abstractmethod
    def activate(values: Array) -> Array:
        """Apply the activation function."""

    @staticmethod
    @abstractmethod
    def differentiate_activation(outputs: np.ndarray) -> np.ndarray:
        """Return the derivative of the activation function, given its `outputs`."""

    @property
    def input_count(self) -> int:
        """The length of an input row."""
        return len(self.split_weights(self.weights)[0])

    def embed(self, rows: np.ndarray, row_weights: np.ndarray) -> np.ndarray:
        """Return a weighted sum of z_i^k, of shape (..., width).

        Args:
            rows: Inputs of shape (..., row_count, input_count).
            row_weights: Broadcastable to (..., row_count). The head is linear, so the mean over a
                node's K rows gives Eq. 2, and the mean over the b K rows of a round gives Eq. 3.
        """
        hidden = self._compute_hidden(rows).reshape(-1, *rows.shape[:-1])
        return np.moveaxis(np.vecdot(hidden, row_weights), 0, -1)

    def forward(
        self, rows: np.ndarray, row_weights: np.ndarray
    ) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        """Compute Q-values for the arguments of `embed`.

        Returns:
            The Q-values, of shape (...), and the backward pass: a function from the derivative of
            a loss by them to its gradient, which has the shape of `weights`.
        """
        (_, head, bias), hidden = self.split_weights(self.weights), self._compute_hidden(rows)

        def backward(d_values: np.ndarray) -> np.ndarray:
            gradient = np.zeros_like(self.weights)
            d_layer, d_head, d_bias = self.split_weights(gradient)
            d_rows = (d_values[..., None] * row_weights).ravel()
            slopes = self.differentiate_activation(hidden) * d_rows
            d_layer[:] = (slopes @ rows.reshape(len(d_rows), -1)).T * head
            d_head[:], d_bias[:] = hidden @ d_rows, d_values.sum()
            return gradient

        row_values = (head @ hidden).reshape(rows.shape[:-1])
        return np.vecdot(row_values, row_weights) + bias.sum(), backward

    def _compute_hidden(self, rows: np.ndarray) -> np.ndarray:
        """Return z_i^k of all rows, transposed, since NumPy is slow along a short last axis."""
        layer = self.split_weights(self.weights)[0]
        return self.activate(layer.T @ rows.reshape(-1, len(layer)).T)

    def compute_values(self, inputs: Array) -> Array:
        """Return Q_i, of shape (*batch, node_count), for the result of `build_inputs`."""
        xp, (layer, head, bias) = array_namespace(inputs), self.split_weights(self.weights)
        columns = xp.moveaxis(inputs, -3, -1)
        hidden = self.activate(match_array_type(layer.T, inputs) @ columns)
        values = match_array_type(head[None] / inputs.shape[-2], inputs) @ hidden
        return values.sum(axis=(-3, -2)) + float(bias.sum())


class PaperQNetwork(QNetwork):
    """The equations as printed, with ReLU. The inputs are A_k X and a 1 for the layer's bias."""

    @staticmethod
    def initialise_weights(state_count: int, width: int, rng: np.random.Generator) -> np.ndarray:
        # The distribution of torch.nn.Linear. The last row holds c and zeros.
        layer = rng.uniform(-1, 1, (state_count + 2, width)) / np.sqrt(state_count + 1)
        head = rng.uniform(-1, 1, width) / np.sqrt(width)
        return np.vstack([layer, head, np.zeros(width)]).astype(np.float32)

    @classmethod
    def build_inputs(cls, view: View, states: Sequence[str]) -> Array:
        node_states, propagated = cls.propagate_states(view, states)
        xp = array_namespace(node_states)
        paths = [
            xp.concat([rows, xp.ones_like(node_states[..., :1, :])], axis=-2) for rows in propagated
        ]
        return xp.moveaxis(xp.stack(paths, axis=-3), -1, -3)

    @staticmethod
    def split_weights(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return weights[:-2], weights[-2], weights[-1, :1]

    @staticmethod
    def activate(values: Array) -> Array:
        return values.clip(min=0)

    @staticmethod
    def differentiate_activation(outputs: np.ndarray) -> np.ndarray:
        return outputs > 0


class StandardisedQNetwork(QNetwork):
    """Reads X beside A_k X, both standardised over the nodes, with tanh and c = 0.

    A dense meta-path averages a node's own states away, and standard scores have the same range
    in every graph and round.
    """

    @staticmethod
    def initialise_weights(state_count: int, width: int, rng: np.random.Generator) -> np.ndarray:
        # A zero head has no preference to unlearn.
        input_count = 2 * (state_count + 1)
        layer = rng.normal(0, input_count**-0.5, (input_count, width))
        return np.vstack([layer, np.zeros(width)]).astype(np.float32)

    @classmethod
    def build_inputs(cls, view: View, states: Sequence[str]) -> Array:
        node_states, propagated = cls.propagate_states(view, states)
        xp, node_count = array_namespace(node_states), node_states.shape[-1]
        shape = (*node_states.shape[:-2], len(propagated), 2, *node_states.shape[-2:])
        inputs = xp.empty(shape, dtype=xp.float32, device=node_states.device)
        inputs[..., 0, :, :] = node_states[..., None, :, :]
        for path_index, rows in enumerate(propagated):
            inputs[..., path_index, 1, :, :] = rows
        inputs = _standardise(inputs)
        inputs[..., 0, -1, :] = 1  # A candidate's own flag is always 1; it carries the bias.
        return xp.moveaxis(inputs.reshape(*shape[:-3], -1, node_count), -1, -3)

    @staticmethod
    def split_weights(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return weights[:-1], weights[-1], weights[-1, :0]

    @staticmethod
    def activate(values: Array) -> Array:
        return array_namespace(values).tanh(values)

    @staticmethod
    def differentiate_activation(outputs: np.ndarray) -> np.ndarray:
        return 1 - outputs * outputs


class DegreeFreeQNetwork(StandardisedQNetwork):
    """Divides A_k X by the row sums of A_k, which removes the node's degree from its inputs.

    A network that sees degrees learns to query hubs. Where hubs have other classes than the rest,
    as in many heterophilous graphs, the labels then misrepresent the graph.
    """

    @classmethod
    def propagate_states(cls, view: View, states: Sequence[str]) -> tuple[Array, list[Array]]:
        node_states, propagated = super().propagate_states(view, states)
        ones = array_namespace(node_states).ones_like(node_states[..., 0, :, None])
        row_sums = view.get_or_compute("gcn row sums", lambda: view.propagate(ones))
        return node_states, [
            rows / sums.mT for rows, sums in zip(propagated, row_sums, strict=True)
        ]


NETWORKS: dict[str, type[QNetwork]] = {
    "degree-free": DegreeFreeQNetwork,
    "standardised": StandardisedQNetwork,
    "paper": PaperQNetwork,
}


def _standardise(rows: Array) -> Array:
    """Standardise the last axis, overwriting `rows`. A constant row keeps its value."""
    xp, means = array_namespace(rows), rows.mean(axis=-1, keepdims=True)
    rows -= means
    stds = xp.sqrt(xp.vecdot(rows, rows) / rows.shape[-1])[..., None]
    rows /= xp.where(stds > MIN_STD, stds, 1)
    rows += means * (stds <= MIN_STD)
    return rows.clip(-MAX_STANDARD_SCORE, MAX_STANDARD_SCORE)
