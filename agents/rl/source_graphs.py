"""Varied graphs to train a transferable policy on: subgraphs of real ones, and synthetic ones."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse

from alenv import Graph, InputError, build_graph, load_graph

FILE_WEIGHTS = {
    "sources/amazon_computers.npz": 14,
    "sources/coauthor_physics.npz": 10,
    "files/arxiv_structure.npz": 16,
    "sources/squirrel.npz": 3,
    "sources/tolokers.npz": 2,
    "wild/minesweeper.npz": 1,
    "wild/blogcatalog.npz": 2,
    "wild/humloc.npz": 2,
}
"""The relative number of subgraphs from each file. The last five are heterophilous or noisy."""
SYNTHETIC_WEIGHT = 5
"""Low, since these graphs reward a preference for hubs that real graphs do not."""
GROUPED_WEIGHT = 5
"""As in a database: rows come in small groups of one class, so one label determines a group."""
MIN_NODE_COUNT, MAX_NODE_COUNT = 1024, 2048
MIN_CLASS_COUNT, MAX_CLASS_COUNT = 4, 24
MAX_IMBALANCE = 1.0
"""Class sizes are scaled by log-normal factors whose sigma is uniform from 0 to this."""
MERGE_PROBABILITY = NOISE_PROBABILITY = FEATURELESS_PROBABILITY = 0.15
"""How often a subgraph has its classes merged, its labels made noisy, or its features removed."""
MAX_LABEL_NOISE = 0.25
GROWTH_STEP_COUNT = 12


def generate_source_graphs(data_directory: Path, count: int, seed: int = 0) -> list[Graph]:
    """Generate labelled graphs of at most 2,048 target nodes.

    Args:
        data_directory: Holds the files of `FILE_WEIGHTS`.
        count: Number of graphs.
        seed: Determines all of them.

    Returns:
        The graphs in random order. Each has the name of its source.

    Raises:
        InputError: If a file is missing.
    """
    if missing := [name for name in FILE_WEIGHTS if not (data_directory / name).is_file()]:
        raise InputError(f"{data_directory} lacks the source graphs {', '.join(missing)}.")
    rng, graphs = np.random.default_rng(seed), []
    weights = np.array([*FILE_WEIGHTS.values(), SYNTHETIC_WEIGHT, GROUPED_WEIGHT])
    counts = np.diff(np.round(count * np.cumsum([0, *weights]) / weights.sum())).astype(int)
    for name, graph_count in zip(FILE_WEIGHTS, counts, strict=False):
        if graph_count:
            generate = make_subgraph_generator(load_graph(data_directory / name))
            graphs += [generate(rng) for _ in range(graph_count)]
    graphs += [generate_synthetic_graph(rng) for _ in range(counts[-2])]
    graphs += [generate_grouped_graph(rng) for _ in range(counts[-1])]
    return [graphs[index] for index in rng.permutation(count)]


def make_subgraph_generator(graph: Graph) -> Callable[[np.random.Generator], Graph]:
    """Return a function that samples a subgraph of a graph with one node type, and varies it."""
    labels = np.asarray(graph.labels)
    if labels.ndim > 1:
        # Of label sets, only those with exactly one class are used.
        labels = np.where(labels.sum(axis=1) == 1, labels.argmax(axis=1), -1)
    return partial(_sample_subgraph, graph, graph.untyped()[0], labels)


def _sample_subgraph(
    graph: Graph, adjacency: sparse.csr_array, labels: np.ndarray, rng: np.random.Generator
) -> Graph:
    rows = _grow_region(adjacency, _draw_node_weights(labels, rng), rng)
    endpoints = np.stack(adjacency[rows][:, rows].nonzero())
    endpoints, features = endpoints[:, endpoints[0] < endpoints[1]], None
    if graph.features is not None and rng.random() > FEATURELESS_PROBABILITY:
        # Fewer edges and feature columns give tasks of varied difficulty.
        edge_count, column_count = endpoints.shape[1], graph.features.shape[1]
        keep_mask = rng.random(edge_count) * edge_count < len(rows) * rng.uniform(1.5, 8)
        kept_column_count = max(int(column_count * 10 ** rng.uniform(-1, 0)), 32)
        columns = np.sort(rng.permutation(column_count)[:kept_column_count])
        endpoints, features = endpoints[:, keep_mask], graph.features[rows][:, columns]
    edges, classes = {("node", "edge", "node"): endpoints}, _perturb_labels(labels[rows], rng)
    return build_graph(
        {"node": len(rows)}, edges, features=features, labels=classes, name=graph.name
    )


def _draw_node_weights(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Keep a random subset of the classes, and return each node's sampling weight."""
    sizes = np.bincount(labels[labels >= 0])
    order = rng.choice(len(sizes), np.count_nonzero(sizes), False, sizes / sizes.sum())
    required_count = np.searchsorted(sizes[order].cumsum(), MIN_NODE_COUNT) + 1
    classes = order[: max(rng.integers(MIN_CLASS_COUNT, MAX_CLASS_COUNT + 1), required_count)]
    # The extra entry is the weight of a missing label, -1.
    weights = np.zeros(len(sizes) + 1)
    # A growing region favours large classes, which would leave the others a node or two.
    factors = rng.lognormal(0, MAX_IMBALANCE * rng.random(), len(classes))
    weights[classes] = factors / np.sqrt(sizes[classes])
    return weights[labels]


def _grow_region(
    adjacency: sparse.csr_array, weights: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Start from random nodes, and repeatedly add a weighted sample of the region's neighbours."""
    is_inside, size = np.zeros(len(weights), bool), min(MAX_NODE_COUNT, np.count_nonzero(weights))
    while (missing_count := size - int(is_inside.sum())) > 0:
        p = weights * ~is_inside * (np.minimum(adjacency @ is_inside, 1) + 1e-3)
        step_size = min(missing_count, MAX_NODE_COUNT // GROWTH_STEP_COUNT)
        is_inside[rng.choice(len(p), step_size, False, p / p.sum())] = True
    return np.flatnonzero(is_inside)


def _perturb_labels(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Renumber the classes from 0; sometimes merge them, and sometimes add label noise."""
    classes, labels = np.unique(labels, return_inverse=True)
    if len(classes) > 2 and rng.random() < MERGE_PROBABILITY:
        labels = rng.permutation(len(classes))[labels] % rng.integers(2, len(classes))
    if rng.random() < NOISE_PROBABILITY:
        rows = np.flatnonzero(rng.random(len(labels)) < rng.uniform(0, MAX_LABEL_NOISE))
        labels[rows] = rng.permutation(labels[rows])
    return labels


def generate_synthetic_graph(rng: np.random.Generator) -> Graph:
    """Generate a `synthetic` graph with random settings, heterophilous ones included."""
    return load_graph(
        "synthetic",
        metapaths=["item-item"] if rng.random() < 0.5 else None,
        nodes=MAX_NODE_COUNT,
        classes=int(rng.integers(MIN_CLASS_COUNT, MAX_CLASS_COUNT + 1)),
        features=int(rng.choice([32, 64, 128])),
        degree=int(rng.integers(4, 9)),
        homophily=rng.uniform(0.1, 0.85),
        imbalance=rng.uniform(0.5, 1.5),
        signal=rng.uniform(1, 2.5),
        seed=int(rng.integers(2**32)),
    )


def generate_grouped_graph(rng: np.random.Generator) -> Graph:
    """Generate rows in groups of one class, which features and a few large lists predict weakly."""
    class_count, group_count, list_count = rng.integers((8, 100, 4), (MAX_CLASS_COUNT, 400, 12))
    class_shares, group_sizes = (
        1 / np.arange(1, class_count + 1),
        rng.lognormal(0, 0.7, group_count),
    )
    group_classes = rng.choice(class_count, group_count, p=class_shares / class_shares.sum())
    random_lists = rng.integers(list_count, size=group_count)
    group_lists = np.where(rng.random(group_count) < 0.6, group_classes % list_count, random_lists)
    rows = np.arange(MAX_NODE_COUNT)
    groups = rng.choice(group_count, len(rows), p=group_sizes / group_sizes.sum())
    centres = rng.uniform(0.15, 0.4) * rng.normal(size=(class_count, 64))[group_classes]
    centres += rng.uniform(0, 0.6) * rng.normal(size=centres.shape)
    return build_graph(
        {"row": len(rows), "group": int(group_count), "list": int(list_count)},
        {
            ("row", "in", "group"): (rows, groups),
            ("row", "on", "list"): (rows, group_lists[groups]),
        },
        "row",
        features=centres[groups] + rng.normal(size=(len(rows), 64)),
        labels=np.unique(group_classes[groups], return_inverse=True)[1],
        name="grouped",
    )
