"""Rivals: the other pairs that share an end with a pair."""

import numpy as np

from alenv.graph.pair_set import PairSet


def compute_rival_maxima(pair_set: PairSet, scores: np.ndarray) -> np.ndarray:
    """Find the largest score among each pair's rivals, at each of its two ends.

    Args:
        pair_set: The ends of N pairs.
        scores: Non-negative scores of shape (N,).

    Returns:
        Array of shape (2, N), with 0 where an end has no other pair. The rows are the left and
        the right end or, if both have one node type, the smaller and the larger value.
    """
    offset = 0 if pair_set.has_one_node_type else len(pair_set.left.ids)
    endpoints = np.concatenate([pair_set.left_rows, pair_set.right_rows + offset])
    scores = np.tile(scores, 2)
    largest, second_largest = np.zeros((2, offset + len(pair_set.right.ids)), scores.dtype)
    np.maximum.at(largest, endpoints, scores)
    is_largest = scores == largest[endpoints]
    np.maximum.at(second_largest, endpoints, np.where(is_largest, 0, scores))
    is_sole_largest = is_largest & (np.bincount(endpoints, is_largest)[endpoints] == 1)
    maxima = np.where(is_sole_largest, second_largest[endpoints], largest[endpoints]).reshape(2, -1)
    return np.sort(maxima, axis=0) if pair_set.has_one_node_type else maxima
