"""Explicit meta-path neighbours, for the networks that need a list of edges."""

from collections.abc import Sequence
from functools import reduce
from operator import matmul
from typing import Any

import numpy as np
from scipy import sparse

from alenv.graph.operators import PathOperator

MAX_EXACT_PAIRS = 30_000_000
"""A meta-path with more node pairs than this is estimated from random walks."""
WALKS_PER_NEIGHBOUR = 4
BLOCK_ENTRIES = 2**21


def find_strongest_neighbours(operators: Sequence[PathOperator], count: int) -> np.ndarray:
    """Find each node's `count` neighbours with the largest weights in the mean of D^-1 M.

    Returns:
        Rows of shape (node_count, count), padded with -1. Ties are broken by the lower row.
    """
    node_count, walk_count = len(operators[0].degrees), WALKS_PER_NEIGHBOUR * count
    pairs = [
        np.minimum(operator.degrees, node_count, dtype=np.float64).sum() for operator in operators
    ]
    is_exact = [total <= MAX_EXACT_PAIRS for total in pairs]
    entries = sum(
        t if exact else node_count * walk_count for t, exact in zip(pairs, is_exact, strict=True)
    )
    strongest, rng = np.full((node_count, count), -1, np.int64), np.random.default_rng(0)
    for rows in np.array_split(
        np.arange(node_count), min(int(entries // BLOCK_ENTRIES) + 1, node_count)
    ):
        weights: Any = 0
        for operator, exact in zip(operators, is_exact, strict=True):
            counts = (
                _count_paths(operator, rows)
                if exact
                else _estimate_path_counts(operator, rows, walk_count, rng)
            )
            weights += sparse.diags_array(1 / (operator.degrees[rows] + 1.0)) @ counts
        weights.sort_indices()
        weights = weights.tocoo()
        off_diagonal = rows[weights.row] != weights.col
        sources, destinations = weights.row[off_diagonal], weights.col[off_diagonal]
        order = np.lexsort((-weights.data[off_diagonal].astype(np.float32), sources))
        ranks = np.arange(len(sources)) - np.searchsorted(sources, np.arange(len(rows)))[sources]
        keep_mask = ranks < count
        strongest[rows[sources[keep_mask]], ranks[keep_mask]] = destinations[order[keep_mask]]
    return strongest


def _count_paths(operator: PathOperator, rows: np.ndarray) -> sparse.csr_array:
    """Compute these `rows` of the path count matrix M exactly."""

    def multiply_hops(hops: Sequence[sparse.sparray]) -> sparse.csr_array:
        return reduce(matmul, hops[1:], sparse.csr_array(hops[0])[rows])

    if operator.symmetric:
        return multiply_hops(operator.hops)
    return (
        multiply_hops(operator.hops) + multiply_hops([hop.T for hop in reversed(operator.hops)])
    ) / 2


def sample_neighbours(operator: PathOperator, walk_count: int) -> sparse.csr_array:
    """Return the square boolean matrix of the nodes that `walk_count` walks from each reach."""
    return (
        _estimate_path_counts(
            operator, np.arange(len(operator.degrees)), walk_count, np.random.default_rng(0)
        )
        > 0
    )


def _estimate_path_counts(
    operator: PathOperator, rows: np.ndarray, walk_count: int, rng: np.random.Generator
) -> sparse.csr_array:
    """Estimate these `rows` of M from `walk_count` walks each, by systematic sampling.

    Each walk carries an offset in [0, 1). At a hop, the integer part of offset * degree selects the
    neighbour and the fractional part is the next offset. So every destination with a probability of
    at least 1 / `walk_count` is found.
    """
    sources = np.repeat(np.arange(len(rows), dtype=np.int32), walk_count)
    destinations = np.repeat(rows, walk_count)
    offsets = ((rng.random((len(rows), 1)) + np.arange(walk_count)) / walk_count).ravel()
    paths = np.full(len(destinations), 1 / walk_count, np.float32)
    for hop in map(sparse.csr_array, operator.hops):
        degrees = hop.indptr[destinations + 1] - hop.indptr[destinations]
        has_neighbours = degrees > 0
        offsets, choices = np.modf(offsets[has_neighbours] * degrees[has_neighbours])
        choices = np.minimum(choices.astype(np.int32), degrees[has_neighbours] - 1)
        sources = sources[has_neighbours]
        destinations = hop.indices[hop.indptr[destinations[has_neighbours]] + choices]
        paths = paths[has_neighbours] * degrees[has_neighbours]
    return sparse.csr_array(
        (paths, (sources, destinations)), shape=(len(rows), len(operator.degrees))
    )
