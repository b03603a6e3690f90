"""Communities of high modularity: Louvain's method, moving many nodes at once."""

import numpy as np
from scipy import sparse

SWEEP_COUNT = 12


def detect_communities(adjacency: sparse.csr_array, rng: np.random.Generator) -> np.ndarray:
    """Return a community index for each node of a symmetric adjacency matrix."""
    assignment = np.arange(adjacency.shape[0])
    while adjacency.nnz:
        members = _encode_one_hot(groups := _move_nodes(adjacency, rng))
        if members.shape[1] == len(groups):
            break
        assignment = groups[assignment]
        adjacency = sparse.csr_array(members.T @ adjacency @ members)
    return assignment


def _move_nodes(adjacency: sparse.csr_array, rng: np.random.Generator) -> np.ndarray:
    degrees = adjacency.sum(axis=1, dtype=np.float64)
    degree_shares = degrees / degrees.sum()
    groups = np.arange(len(degrees))
    # A tiny self-loop makes each node's current group a candidate, and the winner of ties.
    edges = sparse.csr_array(adjacency + sparse.diags_array(1e-6 - adjacency.diagonal()))
    for _ in range(SWEEP_COUNT):
        # If all nodes moved at once, neighbours would swap groups indefinitely.
        moving_nodes = np.flatnonzero(rng.random(len(groups)) < 0.5)
        group_weights = edges[moving_nodes] @ _encode_one_hot(groups)
        starts, lengths = group_weights.indptr[:-1], np.diff(group_weights.indptr)
        node, group = np.repeat(moving_nodes, lengths), group_weights.indices
        group_shares = np.bincount(groups, degree_shares)[group] - degree_shares[node] * (
            group == groups[node]
        )
        gains = group_weights.data - degrees[node] * group_shares
        is_best = gains == np.repeat(np.maximum.reduceat(gains, starts), lengths)
        groups[moving_nodes] = np.maximum.reduceat(np.where(is_best, group, -1), starts)
    return np.unique(groups, return_inverse=True)[1]


def _encode_one_hot(groups: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(groups)), groups, np.arange(len(groups) + 1)))


def compute_group_means(points: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return the mean of each point's group, with the shape of `points`."""
    sums = _encode_one_hot(groups).T @ points
    return (sums[groups] / np.bincount(groups)[groups, None]).astype(points.dtype)
