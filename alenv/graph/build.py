"""Validate raw edges, features and labels and build a `Graph`. Every reader calls this."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from alenv.graph import metapaths as paths
from alenv.graph.graph import BLOCK_KINDS, FeatureBlock, Graph
from alenv.graph.labels import EncodedLabels, convert_labels, encode_labels
from alenv.graph.labels import is_missing as is_missing
from alenv.graph.labels import sort_classes as sort_classes
from alenv.graph.relations import (
    EdgeArrays,
    EdgeType,
    MatrixLike,
    build_relations,
    freeze_matrix,
    validate_rows,
)
from alenv.utils import memory
from alenv.utils.arrays import make_read_only
from alenv.utils.errors import InputError, make_unknown_name_error

BYTES_PER_ELEMENT = 48
"""Peak memory for each node or edge during construction."""


def build_graph(
    node_counts: Mapping[str, int],
    edges: Mapping[EdgeType, EdgeArrays],
    target: str | None = None,
    *,
    features: MatrixLike | Mapping[str, MatrixLike] | None = None,
    labels: Sequence[object] | ArrayLike | EncodedLabels | None = None,
    ids: Sequence[Hashable] | np.ndarray | None = None,
    split: Mapping[str, np.ndarray] | None = None,
    name: str = "graph",
    label_kind: str | None = None,
    blocks: Mapping[str, Iterable[tuple[str, int]]] | None = None,
    weighted: bool = True,
) -> Graph:
    """Build a graph from validated copies of its arrays.

    Args:
        node_counts: Number of nodes of each type.
        edges: Maps (source type, relation, destination type) to arrays of source rows,
            destination rows and, optionally, weights, each of shape (edge_count,).
        target: Node type to label. Optional if there is only one.
        features: Dense or sparse matrix of shape (node_count, feature_count) for the target
            type, or a mapping from node type to such a matrix.
        labels: One class, number or list of classes for each target node. None, NaN, an empty
            string and a negative class mean that the label is missing.
        ids: One distinct id for each target node. Defaults to the row numbers.
        split: Row numbers of the public `validation` and `test` nodes.
        name: Name of the graph in results.
        label_kind: `classes`, `numbers` or `sets`. Inferred from `labels` by default.
        blocks: For each node type, the (kind, width) of its consecutive feature columns.
        weighted: If False, edge directions, multiplicities and weights are dropped.

    Returns:
        The graph, with meta-paths discovered from its relations.

    Raises:
        InputError: If shapes disagree, a row is out of range, a feature is not finite, or the
            graph would not fit in memory.
    """
    target = choose_target(node_counts, target)
    row_count = node_counts[target]
    if row_count < 1:
        raise InputError(f"The graph has no nodes of the target type {target!r}.")
    _validate_sizes(node_counts, edges)
    relations, weights = build_relations(node_counts, edges, weighted)
    encoded = encode_labels(labels, row_count, label_kind)
    if not isinstance(features, Mapping) or sparse.issparse(features):  # A DOK matrix is a dict.
        features = {target: features}
    matrices = _validate_feature_matrices(features, node_counts)
    if split is not None:
        split = {
            part: make_read_only(
                validate_rows(rows, row_count, "The public split").astype(np.int64)
            )
            for part, rows in split.items()
        }
    return Graph(
        name=name,
        node_counts={node_type: int(n) for node_type, n in node_counts.items()},
        relations=relations,
        target=target,
        metapaths=paths.discover_metapaths(relations, target),
        features=matrices.get(target),
        ids=make_read_only(_validate_ids(ids, row_count)),
        labels=encoded.values,
        classes=encoded.classes,
        split=split,
        label_kind=encoded.kind,
        weights=weights,
        other_features={
            node_type: matrix for node_type, matrix in matrices.items() if node_type != target
        },
        blocks=_validate_blocks(blocks or {}, matrices),
    )


def convert_label_kind(graph: Graph, kind: str | None) -> Graph:
    """Return `graph` with labels of another `kind`. The copy shares its derived arrays."""
    labels = convert_labels(EncodedLabels(graph.labels, graph.classes, graph.label_kind), kind)
    if labels.values is graph.labels:
        return graph
    converted = replace(graph, labels=labels.values, classes=labels.classes, label_kind=labels.kind)
    vars(converted).update(_memo=graph._memo)
    return converted


def replace_metapaths(graph: Graph, metapath_specs: str | Sequence[paths.MetapathSpec]) -> Graph:
    """Return `graph` with the meta-paths that `metapath_specs` describe."""
    specs = [metapath_specs] if isinstance(metapath_specs, str) else metapath_specs
    if not specs:
        raise InputError("The list of meta-paths is empty. Omit `metapaths` to discover them.")
    parsed = (
        paths.parse_metapath(p, graph.relations, graph.node_counts, graph.target) for p in specs
    )
    return replace(graph, metapaths=tuple(dict.fromkeys(parsed)))


def choose_target(types: Iterable[str], target: str | None, labelled: Sequence[str] = ()) -> str:
    """Return `target` if given, else the only one of `types`, else the only `labelled` type."""
    types = list(types)
    if target is not None:
        if target not in types:
            raise make_unknown_name_error("target type", target, types)
        return target
    for candidates in (types, labelled):
        if len(candidates) == 1:
            return candidates[0]
    if not types:
        raise InputError("The graph has no nodes.")
    raise InputError(f"Give a target, the node type to classify: one of {', '.join(types)}.")


def _validate_sizes(node_counts: Mapping[str, int], edges: Mapping[EdgeType, EdgeArrays]) -> None:
    for edge_type, arrays in edges.items():
        is_tuple_list = type(arrays) is list and all(
            type(p) is tuple and len(p) == 2 for p in arrays
        )
        if (
            len(arrays) not in ((2,) if is_tuple_list else (2, 3))
            or len({np.shape(row) for row in arrays}) > 1
        ):
            raise InputError(
                f"The edges of {edge_type} must be two rows: sources, destinations. "
                "A third may hold their weights."
            )
    node_count = sum(map(int, node_counts.values()))
    edge_count = sum(np.size(arrays[0]) for arrays in edges.values())
    memory.validate_memory(
        BYTES_PER_ELEMENT * (node_count + edge_count),
        f"A graph of {node_count:,} nodes and {edge_count:,} edges",
        f"About {memory.get_available_memory() // BYTES_PER_ELEMENT:,} of both together would fit. "
        "Nodes must be numbered from 0 without gaps.",
    )


def _validate_ids(ids: Sequence[Hashable] | np.ndarray | None, row_count: int) -> np.ndarray:
    if ids is None:
        return np.arange(row_count)
    array = ids.copy() if isinstance(ids, np.ndarray) else np.fromiter(ids, dtype=object)
    if array.shape != (row_count,) or len(set(array.tolist())) < row_count:
        raise InputError(f"Give {row_count} distinct ids, one for each target node.")
    return array


def _validate_feature_matrices(
    features: Mapping[str, Any], counts: Mapping[str, int]
) -> dict[str, Any]:
    for node_type in features.keys() - counts.keys():
        raise make_unknown_name_error("node type", node_type, counts)
    type_suffix = {
        node_type: f" of {node_type!r}" if len(features) > 1 else "" for node_type in features
    }
    matrices = {
        node_type: _validate_feature_matrix(value, counts[node_type], type_suffix[node_type])
        for node_type, value in features.items()
    }
    return {node_type: matrix for node_type, matrix in matrices.items() if matrix is not None}


def _validate_feature_matrix(
    features: Any, row_count: int, type_suffix: str
) -> np.ndarray | sparse.csr_array | None:
    if features is None:
        return None
    try:
        if sparse.issparse(features):
            matrix = sparse.csr_array(features, dtype=np.float32, copy=True)
        else:
            matrix = np.array(features, dtype=np.float32, order="C")
            matrix = matrix[:, None] if matrix.ndim == 1 else matrix
    except TypeError, ValueError:
        raise InputError(
            f"Features{type_suffix} must be numbers, equally many for every node."
        ) from None
    if matrix.ndim != 2 or matrix.shape[0] != row_count:
        raise InputError(
            f"Features{type_suffix} have shape {matrix.shape}; {row_count} rows are needed."
        )
    if not np.isfinite(matrix.data if sparse.issparse(matrix) else matrix).all():
        entries = sparse.coo_array(matrix)
        first = np.flatnonzero(~np.isfinite(entries.data))[0]
        raise InputError(
            f"Features{type_suffix} hold NaN or infinite values, "
            f"first in row {entries.row[first]}, "
            f"column {entries.col[first]}. Fill them in or drop the column."
        )
    if matrix.shape[1] == 0:
        return None
    return freeze_matrix(matrix)


def _validate_blocks(
    blocks: Mapping[str, Iterable[tuple[str, int]]], matrices: Mapping[str, Any]
) -> dict[str, tuple[FeatureBlock, ...]]:
    validated = {
        node_type: tuple(FeatureBlock(kind, int(width)) for kind, width in value)
        for node_type, value in blocks.items()
    }
    validated = {
        node_type: type_blocks for node_type, type_blocks in validated.items() if type_blocks
    }
    for node_type, type_blocks in validated.items():
        width = matrices[node_type].shape[1] if node_type in matrices else 0
        for block in type_blocks:
            if block.kind not in BLOCK_KINDS:
                raise make_unknown_name_error("kind of block", block.kind, BLOCK_KINDS)
        if sum(block.width for block in type_blocks) != width or any(
            block.width < 1 for block in type_blocks
        ):
            raise InputError(f"The blocks of {node_type!r} must add up to its {width} features.")
    return validated
