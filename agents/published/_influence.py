"""Two-hop influence of labels, as sparse rows that are computed on demand."""

import numpy as np
from scipy import sparse

from alenv import Agent, Graph, View, top, validate_integer

MAX_ROW_ENTRIES = 1024
CHUNK_ENTRIES = 2**24


def compute_influence(graph: Graph, nodes: np.ndarray) -> sparse.csr_array:
    """Return a matrix whose entry (i, j) is the probability of a two-step walk j to `nodes[i]`."""
    chunk_size = max(1, CHUNK_ENTRIES // graph.num_nodes)
    identity = sparse.eye_array(graph.num_nodes, dtype=np.float32, format="csr")
    chunks = []
    for start in range(0, len(nodes), chunk_size):
        rows = identity[nodes[start : start + chunk_size]]
        for _ in range(2):
            rows = _sparsify(sparse.csr_array(graph.neighbour_mean(rows.T).T))
        chunks.append(rows)
    return sparse.vstack(chunks, format="csr")


def _sparsify(rows: sparse.csr_array) -> sparse.csr_array:
    """Drop small entries until a row has at most `MAX_ROW_ENTRIES`; hubs would make it dense."""
    lengths = np.diff(rows.indptr)
    thresholds = np.where(lengths > MAX_ROW_ENTRIES, rows.sum(axis=1) / MAX_ROW_ENTRIES, 0)
    rows.data[rows.data < np.repeat(thresholds, lengths)] = 0
    rows.eliminate_zeros()
    return rows


class InfluenceAgent(Agent):
    """Base class of agents that select among the `candidates` most central nodes by influence."""

    def __init__(self, candidates: int) -> None:
        validate_integer("candidates", candidates, 1)
        self.candidates = candidates

    def reset(self, view: View, rng: np.random.Generator) -> None:
        super().reset(view, rng)
        self._rows = sparse.csr_array((0, view.graph.num_nodes), dtype=np.float32)
        self._row_indices = np.full(view.graph.num_nodes, -1)

    def select_candidates(self, view: View, n: int) -> np.ndarray:
        """Return the `candidates` pool nodes with the highest PageRank, and at least `n`."""
        count = min(max(self.candidates, n), len(view.pool))
        return view.pool[top(view.state("pagerank")[view.pool], count, self.rng)]

    def get_influence(self, view: View, nodes: np.ndarray) -> sparse.csr_array:
        """Return `compute_influence` of `nodes`, from a cache that lasts for the episode."""
        new_nodes = np.unique(nodes[self._row_indices[nodes] < 0])
        if len(new_nodes):
            self._row_indices[new_nodes] = self._rows.shape[0] + np.arange(len(new_nodes))
            self._rows = sparse.vstack(
                [self._rows, compute_influence(view.graph, new_nodes)], format="csr"
            )
        return self._rows[self._row_indices[nodes]]
