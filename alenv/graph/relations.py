"""Conversion of edge lists to each relation's binary matrix and, if informative, its weights."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from alenv.graph.metapaths import Hop
from alenv.utils.arrays import make_read_only
from alenv.utils.errors import InputError, make_unknown_name_error

EdgeType = tuple[str, str, str]
Matrices = dict[Hop, sparse.csr_array]
type EdgeArrays = Sequence[ArrayLike] | np.ndarray
"""Source rows, destination rows and, optionally, weights, each of shape (edge_count,)."""
type MatrixLike = ArrayLike | sparse.sparray | sparse.spmatrix


def validate_rows(values: ArrayLike, count: int, description: str) -> np.ndarray:
    """Return `values` as an integer vector. Raise `InputError` unless all are in [0, `count`)."""
    rows = np.asarray(values)
    is_integral = rows.dtype.kind in "iu" or (
        rows.dtype.kind == "f" and (rows == rows.round()).all()
    )
    if rows.ndim != 1 or not is_integral:
        raise InputError(f"{description} must give its nodes as a list of row numbers.")
    if len(rows) and (rows.min() < 0 or rows.max() >= count):
        invalid_row = rows.min() if rows.min() < 0 else rows.max()
        raise InputError(
            f"{description} names node {invalid_row}, but nodes run from 0 to {count - 1}."
        )
    return rows.astype(np.int32 if count < 2**31 else np.int64, copy=False)


def freeze_matrix[Matrix: (np.ndarray, sparse.csr_array)](matrix: Matrix) -> Matrix:
    """Make a dense or CSR matrix read-only."""
    if not sparse.issparse(matrix):
        return make_read_only(matrix)
    matrix.sum_duplicates()
    for part in (matrix.data, matrix.indices, matrix.indptr):
        part.flags.writeable = False
    return matrix


def extract_edges(matrix: MatrixLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return an adjacency matrix's sources, destinations and weights, for `build_graph`."""
    coordinates = sparse.coo_array(matrix)
    keep_mask = coordinates.data != 0
    return coordinates.row[keep_mask], coordinates.col[keep_mask], coordinates.data[keep_mask]


def add_reverse_edges(
    edges: EdgeArrays, undirected: np.ndarray | slice = slice(None)
) -> tuple[np.ndarray, ...]:
    """Append the reverse of the `undirected` edges, for a relation within one node type."""
    reversed_edges = (edges[1], edges[0], *edges[2:])
    return tuple(
        np.concatenate([a, b[undirected]]) for a, b in zip(edges, reversed_edges, strict=True)
    )


def build_relations(
    counts: Mapping[str, int], edges: Mapping[EdgeType, EdgeArrays], weighted: bool
) -> tuple[Matrices, Matrices]:
    """Build `Graph.relations` and `Graph.weights`. Duplicate relations are merged."""
    relations: Matrices = {}
    weights: Matrices = {}
    for hop, (structure, edge_weights) in _merge_edge_types(counts, edges).items():
        structure = (structure + structure.T if hop.source == hop.destination else structure).sign()
        if not structure.nnz:
            continue
        is_informative = (
            weighted
            and edge_weights.nnz
            and (edge_weights.nnz < structure.nnz or np.ptp(edge_weights.data) > 0)
        )
        for other, matrix in relations.items():
            is_duplicate = (
                other._replace(relation=None).traverses(hop) and not (matrix != structure).nnz
            )
            if is_duplicate and not (
                is_informative and _have_distinct_weights(weights.get(other), edge_weights)
            ):
                hop = other
                break
        relations.setdefault(hop, freeze_matrix(structure))
        if is_informative:
            weights.setdefault(hop, freeze_matrix(edge_weights))
    return relations, weights


def _have_distinct_weights(one: sparse.csr_array | None, other: sparse.csr_array) -> bool:
    """Compare weight matrices up to transposition, so that `cited_by` equals `cites`."""
    if one is None or not (one != other).nnz:
        return False
    return one.shape != other.T.shape or bool((one != other.T).nnz)


def _merge_edge_types(
    counts: Mapping[str, int], edges: Mapping[EdgeType, EdgeArrays]
) -> dict[Hop, tuple[sparse.csr_array, sparse.csr_array]]:
    """For each relation, return the edge count and the summed weight of each node pair."""
    merged: dict[Hop, tuple[sparse.csr_array, sparse.csr_array]] = {}
    for edge_type, arrays in sorted(edges.items(), key=lambda item: item[0][1].startswith("rev_")):
        source, relation, destination = edge_type
        hop = Hop(source, relation.removeprefix("rev_"), destination)
        is_reverse = hop.relation != relation
        structure, edge_weights = _build_matrices(edge_type, arrays, counts)
        # One direction for each pair of types lets a relation meet its own reverse.
        if source > destination or (is_reverse and source == destination):
            hop = hop.reversed()
            structure = structure.T.tocsr()
            edge_weights = edge_weights.T.tocsr()
        if hop in merged:
            previous_structure, previous_weights = merged[hop]
            if is_reverse:  # PyG's reverse edges repeat their relation, and must not double it.
                edge_weights = edge_weights - edge_weights.multiply(previous_structure.sign())
            structure = previous_structure + structure
            edge_weights = previous_weights + edge_weights
        merged[hop] = structure, edge_weights
    return merged


def _build_matrices(
    edge_type: EdgeType, arrays: EdgeArrays, counts: Mapping[str, int]
) -> tuple[sparse.csr_array, sparse.csr_array]:
    source, _, destination = edge_type
    for node_type in (source, destination):
        if node_type not in counts:
            raise make_unknown_name_error("node type", node_type, counts)
    description, shape = f"An edge of {edge_type}", (counts[source], counts[destination])
    endpoints = (
        validate_rows(arrays[0], shape[0], description),
        validate_rows(arrays[1], shape[1], description),
    )
    # Self-loops become zeros, which are then left out.
    present = ((endpoints[0] != endpoints[1]) | (source != destination)).astype(np.float32)

    def sum_by_pair(values: np.ndarray) -> sparse.csr_array:
        summed = sparse.csr_array((values, endpoints), shape=shape)
        summed.eliminate_zeros()
        return summed

    structure = sum_by_pair(present)
    if len(arrays) == 2:
        return structure, structure
    return structure, sum_by_pair(present * _validate_weights(arrays[2], edge_type))


def _validate_weights(weights: ArrayLike, edge_type: EdgeType) -> np.ndarray:
    values = np.asarray(weights)
    if values.dtype.kind not in "biuf" or not np.isfinite(values).all():
        raise InputError(f"The weights of {edge_type} must be numbers, and none NaN or infinite.")
    # Sums and squares of these stay within float32.
    return np.clip(values.astype(float), -1e18, 1e18).astype(np.float32)
