"""Features of the target nodes from the direction, weights and signs of edges."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from alenv.graph import Graph
from alenv.graph.metapaths import Hop, format_metapath
from alenv.graph.order import get_shuffled_ranks
from alenv.graph.spectral import compute_leading_eigenpairs

SINGULAR_VECTORS = 32


@dataclass(frozen=True, eq=False)
class DirectedRelation:
    """A directed or weighted relation, with the target nodes as its sources or destinations."""

    graph: Graph
    name: str
    hop: Hop
    from_sources: bool

    @property
    def is_within_type(self) -> bool:
        """Whether both endpoints are target nodes."""
        return self.hop.source == self.hop.destination

    @property
    def may_be_undirected(self) -> bool:
        """Whether weights are equal and no edge has a reverse, as in undirected edge lists."""
        weights = self.graph.weights[self.hop]
        if not self.is_within_type or np.ptp(weights.data):
            return False
        return weights.multiply(weights.T).nnz == np.count_nonzero(weights.diagonal())

    @cached_property
    def matrix(self) -> sparse.csr_array:
        """One row for each target node. Weights are signed logarithms, to compress long tails."""
        weights = self.graph.weights[self.hop]
        matrix = sparse.csr_array(weights if self.from_sources else weights.T, copy=True)
        matrix.eliminate_zeros()
        if matrix.nnz:
            sizes = np.abs(matrix.data)
            matrix.data = np.sign(matrix.data) * np.log1p(sizes / np.median(sizes))
        return matrix

    def compute_singular_vectors(self) -> np.ndarray:
        """Embed nodes by their shared partners, as in DI-SIM (Rohe et al. 2016)."""
        rows, columns = (
            sparse.diags_array((sums + sums.mean() + 1e-6) ** -0.5)
            for sums in (abs(self.matrix).sum(axis=axis) for axis in (1, 0))
        )
        scaled = rows @ self.matrix @ columns
        squares, vectors = compute_leading_eigenpairs(
            lambda x: scaled @ (scaled.T @ x),
            scaled.shape[0],
            SINGULAR_VECTORS,
            0,
            get_shuffled_ranks(self.graph),
        )
        return vectors * squares**2

    def compute_strengths(self) -> np.ndarray:
        """Return each node's log total weight, mean weight and mean sign, shape (N, 3)."""
        counts = np.maximum(np.diff(self.matrix.indptr), 1)
        totals = abs(self.matrix).sum(axis=1, dtype=np.float64)
        means = (self.matrix.sum(axis=1, dtype=np.float64), self.matrix.sign().sum(axis=1))
        return np.stack([np.log1p(totals), *(sums / counts for sums in means)], axis=1)


def list_directed_relations(graph: Graph) -> list[DirectedRelation]:
    """List both directions of each directed relation among target nodes, and each weighted one."""
    relations = []
    for hop, matrix in graph.weights.items():
        name = format_metapath((hop,))
        if hop.source == hop.destination == graph.target and (matrix != matrix.T).nnz:
            relations += [
                DirectedRelation(graph, f"{name} out", hop, True),
                DirectedRelation(graph, f"{name} in", hop, False),
            ]
        elif graph.target in (hop.source, hop.destination):
            relations.append(DirectedRelation(graph, name, hop, hop.source == graph.target))
    return relations
