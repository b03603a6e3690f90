"""A seeded generator of heterogeneous graphs of any size."""

from math import inf
from numbers import Real

import numpy as np

from alenv.graph import Graph, build_graph
from alenv.graph.labels import NUMBERS, SETS, validate_label_kind
from alenv.utils import memory
from alenv.utils.errors import InputError, validate_integer

COMMUNITIES_PER_CLASS = 3
HUB_COUNT = 50


def synthetic(
    nodes: int = 2000,
    classes: int = 4,
    features: int = 32,
    degree: int = 4,
    homophily: float = 0.5,
    imbalance: float = 0.5,
    signal: float = 1.0,
    seed: int = 0,
    label_kind: str | None = None,
) -> Graph:
    """Generate items to label, linked to other items, to many small tags and to one random hub.

    Args:
        nodes: Number of items.
        classes: Number of classes, each made of three communities.
        features: Number of feature columns.
        degree: Number of edges per item.
        homophily: Share of the edges that stay in a community; the rest are random.
        imbalance: Class sizes are proportional to `rank ** -imbalance`.
        signal: Norm of a class's mean feature vector, against noise of 1 in each column.
        seed: Seed of the generator.
        label_kind: With `"numbers"`, the label is a community's level plus a linear function of
            the features plus noise. With `"sets"`, each community has up to two more classes.

    Raises:
        InputError: If a setting is out of range, or the graph would not fit in memory.
    """
    validate_integer("classes", classes, 2)
    validate_integer("nodes", nodes, max(classes, 10))
    validate_integer("degree", degree, 3)
    validate_integer("features", features, 0)
    validate_integer("seed", seed, 0)
    validate_label_kind(label_kind)
    _validate_number("homophily", homophily, 1)
    _validate_number("imbalance", imbalance)
    _validate_number("signal", signal)
    bytes_per_node = 9 * features + 60 * degree + 100
    memory.validate_memory(
        nodes * bytes_per_node,
        f"A synthetic graph of {nodes:,} nodes",
        f"With these features and edges, "
        f"{memory.get_available_memory() // bytes_per_node:,} nodes would fit.",
    )
    rng = np.random.default_rng(seed)
    shares = np.repeat(np.arange(1.0, classes + 1) ** -imbalance, COMMUNITIES_PER_CLASS)
    shares *= rng.uniform(0.3, 1, len(shares))
    shares /= shares.sum()
    community = rng.choice(len(shares), nodes, p=shares)
    activity = rng.lognormal(0, 0.7, nodes)

    def sample_edges(
        items: np.ndarray, node_communities: np.ndarray, popularity: np.ndarray
    ) -> np.ndarray:
        """Link each item to a node drawn by `popularity`, often from the same community."""
        order = np.argsort(node_communities, kind="stable")
        cumulative_weights = np.concatenate([[0], np.cumsum(popularity[order])])
        bounds = cumulative_weights[
            np.searchsorted(node_communities[order], np.arange(len(shares) + 1))
        ]
        low, high = bounds[community[items]], bounds[community[items] + 1]
        is_internal = (rng.random(len(items)) < homophily) & (high > low)
        draws = rng.uniform(
            np.where(is_internal, low, 0), np.where(is_internal, high, cumulative_weights[-1])
        )
        return np.stack([items, order[_find_bins(cumulative_weights[1:-1], draws)]])

    def sample_items(edges: int) -> np.ndarray:
        return _find_bins(np.cumsum(activity / activity.sum())[:-1], rng.random(edges))

    tag_count, edge_count = max(nodes // 2, 1), nodes * (degree - 1) // 2
    tag_community = rng.choice(len(shares), tag_count, p=shares)
    edges = {
        ("item", "links", "item"): sample_edges(sample_items(edge_count), community, activity),
        ("item", "has", "tag"): sample_edges(
            sample_items(edge_count), tag_community, rng.lognormal(0, 0.7, tag_count)
        ),
        ("item", "in", "hub"): np.stack([np.arange(nodes), rng.integers(HUB_COUNT, size=nodes)]),
    }
    labels = community // COMMUNITIES_PER_CLASS
    centres = np.repeat(rng.standard_normal((classes, features)), COMMUNITIES_PER_CLASS, axis=0)
    centres += rng.standard_normal(centres.shape)
    centres *= signal / np.sqrt(max(features, 1))
    values = rng.standard_normal((nodes, features), dtype=np.float32)
    values += centres.astype(np.float32)[community]
    counts = {"item": nodes, "tag": tag_count, "hub": HUB_COUNT}
    if label_kind == NUMBERS:
        labels = _generate_numbers(rng, community, values)
    elif label_kind == SETS:
        labels = _generate_sets(rng, community, classes)
    return build_graph(
        counts, edges, "item", features=values, labels=labels, name="synthetic", weighted=False
    )


def _generate_numbers(
    rng: np.random.Generator, community: np.ndarray, values: np.ndarray
) -> np.ndarray:
    levels = rng.standard_normal(community.max() + 1)
    slope = rng.standard_normal(values.shape[1]) / np.sqrt(max(values.shape[1], 1))
    return levels[community] + 0.5 * values @ slope + 0.3 * rng.standard_normal(len(community))


def _generate_sets(rng: np.random.Generator, community: np.ndarray, classes: int) -> np.ndarray:
    items, indicators = np.arange(len(community)), np.zeros((len(community), classes), np.int8)
    for share in (0.8, 0.3):
        extra_classes = rng.integers(classes, size=community.max() + 1)
        indicators[items, extra_classes[community]] |= rng.random(len(items)) < share
    indicators[items, community // COMMUNITIES_PER_CLASS] = 1
    return indicators


def _find_bins(bounds: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Return the interval of each draw. Sorted searching avoids a cache miss per probe."""
    order, bins = np.argsort(draws), np.empty(len(draws), np.int32)
    bins[order] = np.searchsorted(bounds, draws[order], side="right")
    return bins


def _validate_number(name: str, value: object, maximum: float = inf) -> None:
    if not (isinstance(value, Real) and 0 <= float(value) <= maximum and value != inf):
        span = "of at least 0" if maximum == inf else f"from 0 to {maximum}"
        raise InputError(f"{name} must be a number {span}, not {value!r}.")
