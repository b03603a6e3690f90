"""A pseudo-random order of the target nodes that is invariant to the order of the input rows.

Random values for nodes are drawn in this order, so that a shuffled file gives the same model.
"""

import numpy as np

from alenv.graph.graph import Graph
from alenv.graph.metapaths import Hop

REFINEMENT_ROUNDS = 3
"""Nodes with equal three-hop neighbourhoods are ordered by their features, then by row."""
SEED = 20_240_229
"""An uncommon seed: synthetic labels generated with the same one would correlate with the order."""


def get_shuffled_rows(graph: Graph) -> np.ndarray:
    """Return the permutation of the target rows."""

    def compute() -> np.ndarray:
        rng, keys = np.random.default_rng(SEED), [hash_neighbourhoods(graph)]
        shuffle = rng.permutation(graph.num_nodes)
        if graph.features is not None:
            keys.insert(0, graph.features @ rng.standard_normal(int(graph.features.shape[1])))
        return np.lexsort(keys)[shuffle]

    return graph.derived("shuffled-rows-v1", compute)


def get_shuffled_ranks(graph: Graph) -> np.ndarray:
    """Return each row's index in `get_shuffled_rows`."""
    return graph.derived("shuffled-places-v1", lambda: np.argsort(get_shuffled_rows(graph)))


def hash_neighbourhoods(graph: Graph) -> np.ndarray:
    """Hash each target node's neighbourhood by colour refinement (Weisfeiler and Leman 1968)."""
    from pandas.util import hash_array

    colours = {
        node_type: np.ones(count, np.uint64) for node_type, count in graph.node_counts.items()
    }
    hops: list[Hop] = sorted({*graph.relations, *map(Hop.reversed, graph.relations)})
    adjacencies = {hop: graph.adjacency(hop).astype(np.uint64) for hop in hops}
    for _ in range(REFINEMENT_ROUNDS):
        previous_colours = dict(colours)
        for hop, matrix in adjacencies.items():
            # Integer sums wrap around exactly, so they do not depend on the summation order.
            sums = matrix @ previous_colours[hop.destination]
            colours[hop.source] = hash_array(colours[hop.source] * np.uint64(31) + sums)
    return colours[graph.target]
