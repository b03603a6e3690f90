"""PageRank on the graph with node and edge types ignored."""

import numpy as np

from alenv.graph.graph import Graph
from alenv.utils.arrays import percentile

DAMPING = 0.85


def compute_pagerank(graph: Graph) -> np.ndarray:
    """Compute the target nodes' PageRank by power iteration, with shape (node_count,)."""

    def compute() -> np.ndarray:
        adjacency, target_rows = graph.untyped()
        adjacency = adjacency.astype(np.float64)
        transition_scale = DAMPING / np.maximum(adjacency.sum(axis=1), 1)
        rank = np.ones(len(transition_scale))
        for _ in range(200):
            previous, rank = rank, adjacency @ (transition_scale * rank) + 1 - DAMPING
            if np.abs(rank - previous).mean() < 1e-6:
                break
        # Isolated nodes restart uniformly, which only rescales the solution.
        return (rank[target_rows] / rank.sum()).astype(np.float32)

    return graph.derived("pagerank-v1", compute)


def compute_pagerank_percentile(graph: Graph) -> np.ndarray:
    """Compute the percentile rank of each target node's PageRank, from 0 to 1."""
    return graph.derived("pagerank-rank-v1", lambda: percentile(compute_pagerank(graph)))
