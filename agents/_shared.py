"""Helpers that several agents share."""

from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from alenv import (
    Agent,
    Graph,
    InputError,
    View,
    compute_principal_components,
    node_inputs,
    to_numpy,
    top,
    unit_rows,
)

type Array = Any
"""A NumPy array, or a tensor in a view of the sampled environment with tensor output."""

FEATURE_DIMENSION = 64
CLASSIFICATION_TASKS = ("classify", "search")
"""The tasks in which each node has exactly one class."""


def get_two_hop_features(graph: Graph) -> np.ndarray:
    """Return SGC's input, two GCN steps on the features, reduced by PCA to centred unit rows."""

    def compute() -> np.ndarray:
        rows = unit_rows(graph.propagate(graph.propagate(node_inputs(graph))))
        return unit_rows(
            compute_principal_components(
                rows - rows.mean(axis=0), min(FEATURE_DIMENSION, rows.shape[1])
            )
        )

    return graph.derived(f"two-hop-features-v1-{FEATURE_DIMENSION}", compute)


def sample_rows(rows: np.ndarray, max_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return all rows, or a random sample of `max_count` if there are more."""
    return rows if len(rows) <= max_count else rows[rng.choice(len(rows), max_count, replace=False)]


def compute_entropy(distributions: np.ndarray) -> np.ndarray:
    """Return the entropy of each row, in nats."""
    return -np.einsum("ij,ij->i", distributions, np.log(np.maximum(distributions, 1e-12)))


def validate_fraction(name: str, value: float) -> None:
    """Raise `InputError` unless 0 < `value` <= 1."""
    if not (isinstance(value, Real) and 0 < value <= 1):
        raise InputError(f"{name} must be > 0 and <= 1; got {value!r}.")


def validate_choice(name: str, value: object, choices: Sequence[str]) -> None:
    """Raise `InputError` unless `value` is one of `choices`."""
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}; got {value!r}.")


def match_array_type(array: Array, reference: Array) -> Array:
    """Return `array` as a NumPy array, or as a tensor on the device of the tensor `reference`."""
    if isinstance(reference, np.ndarray):
        return to_numpy(array)
    return array_namespace(reference).asarray(array, device=reference.device)


def select_sequentially(
    view: View, count: int, select_node: Callable[[View], np.ndarray | int]
) -> np.ndarray:
    """Call `select_node` `count` times, each time with its earlier results pending in the view."""
    nodes: list[int] = []
    for _ in range(count):
        view = view.assuming(nodes[-1]) if nodes else view
        nodes.append(int(select_node(view)))
    return np.array(nodes, np.int64)


def select_greedily(agent: Agent, view: View, count: int) -> np.ndarray:
    """Select the pool node with the highest `agent.compute_scores`, and rescore, `count` times."""

    def select_node(view: View) -> np.ndarray:
        return view.pool[top(agent.compute_scores(view)[view.pool], 1, agent.rng)[0]]

    return select_sequentially(view, count, select_node)
