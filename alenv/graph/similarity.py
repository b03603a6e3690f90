"""Nearest-neighbour smoothing in linear time, through a sample of anchor nodes."""

import numpy as np
from scipy import sparse

from alenv.graph.operators import PathOperator

MAX_ANCHORS = 4096
ANCHORS_PER_NODE = 10
CHUNK_ROWS = 512


def build_similarity_operator(points: np.ndarray, shuffled: np.ndarray) -> PathOperator:
    """Build the operator of the meta-path node-anchor-node over each node's nearest anchors.

    Args:
        points: Unit-length rows of shape (node_count, dimension).
        shuffled: Permutation of the rows. Its first `MAX_ANCHORS` entries are the anchors.
    """
    anchors = points[shuffled[:MAX_ANCHORS]]
    count = min(ANCHORS_PER_NODE, len(anchors) // 20 + 1)
    nearest = np.empty((len(points), count), np.int32)
    for start in range(0, len(points), CHUNK_ROWS):
        similarity = points[start : start + CHUNK_ROWS] @ anchors.T
        rows = np.arange(len(similarity))
        # For so few neighbours, repeated maxima are several times faster than a partition.
        for rank in range(count):
            best = nearest[start : start + CHUNK_ROWS, rank] = similarity.argmax(axis=1)
            similarity[rows, best] = -np.inf
    popularity = np.bincount(nearest.ravel())[nearest.ravel()].astype(np.float32)
    links = sparse.csr_array(
        (popularity**-0.5, nearest.ravel(), np.arange(len(points) + 1) * count),
        shape=(len(points), len(anchors)),
    )
    return PathOperator([links, links.T])
