"""GPA's node states and policy network.

With A one GCN step, S the node states, and a column of ones for each layer's bias:

    H = relu(A [S, 1] W1)        logits = relu(A [H, 1] W2) w

Every function takes one episode or a batch. Weights are arrays, or tensors during training.
"""

from collections.abc import Mapping

import numpy as np
from array_api_compat import array_namespace

from alenv import Graph, View

from ..._shared import Array, match_array_type

STATE_COUNT = 5
DEGREE_SCALE = 20
"""The authors' value: degrees are divided by it and capped at 1."""
MIN_PROBABILITY = 1e-10
MIN_DIVERGENCE_SCALE = 1e-4
"""Where all predictions are equal, rounding errors are not scaled up to 1."""


def initialise_weights(width: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Draw uniform weights, as the authors do. A layer's last row is its bias and starts at 0."""
    shapes = {"first": (STATE_COUNT + 1, width), "second": (width + 1, width), "head": (width,)}
    weights = {
        name: (rng.uniform(-1, 1, shape) / np.sqrt(width)).astype(np.float32)
        for name, shape in shapes.items()
    }
    weights["first"][-1] = weights["second"][-1] = 0
    return weights


def get_scaled_degrees(graph: Graph) -> np.ndarray:
    """Return each target node's degree over all edge types, scaled to at most 1."""

    def compute() -> np.ndarray:
        adjacency, target_rows = graph.untyped()
        degrees = np.diff(adjacency.indptr)[target_rows]
        return np.minimum(degrees / DEGREE_SCALE, 1).astype(np.float32)

    return graph.derived(f"scaled-degrees-v1-{DEGREE_SCALE}", compute)


def build_states(view: View, degrees: Array) -> Array:
    """Return S, of shape (*batch, node_count, 5).

    Its columns are the degree, the entropy, the two divergences, and a flag for labelled or
    pending nodes.
    """
    divergences = view.get_or_compute("gpa divergences", lambda: _compute_divergences(view))
    xp, entropy = array_namespace(view.mask), match_array_type(view.state("entropy"), view.mask)
    columns = degrees, entropy, *divergences, view.known_mask
    return xp.stack([xp.astype(column, xp.float32) for column in columns], axis=-1)


def compute_logits(weights: Mapping[str, Array], view: View, states: Array) -> Array:
    """Return logits of shape (*batch, node_count), in the array type of `weights` and `states`."""
    hidden = states
    for layer in (weights["first"], weights["second"]):
        by_path: list[Array] = view.propagate(hidden @ layer[:-1] + layer[-1])
        total: Array = sum(by_path[1:], by_path[0])
        hidden = (total / len(by_path)).clip(min=0)
    return hidden @ weights["head"]


def _compute_divergences(view: View) -> list[Array]:
    """Return the means over neighbours j of KL(p_i, p_j) and KL(p_j, p_i), over their maxima.

    Both are linear in p_j, log p_j and their product, so no loop over edges is needed.
    """
    probabilities = match_array_type(view.probabilities, view.mask)
    mean = view.problem.neighbour_mean
    xp = array_namespace(probabilities)
    logs = xp.log(probabilities.clip(min=MIN_PROBABILITY))
    negentropy = xp.vecdot(probabilities, logs)
    outward = negentropy - xp.vecdot(probabilities, mean(logs))
    inward = mean(negentropy[..., None])[..., 0] - xp.vecdot(mean(probabilities), logs)
    return [
        divergence.clip(0) / xp.max(divergence, axis=-1, keepdims=True).clip(MIN_DIVERGENCE_SCALE)
        for divergence in (outward, inward)
    ]
