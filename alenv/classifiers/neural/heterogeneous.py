"""Inputs of PyG's heterogeneous modules: features for every node type, and typed edges."""

from collections.abc import Iterator, Mapping

import numpy as np
import torch
from scipy import sparse

from alenv.classifiers.columns import replace_sentinels, standardise_columns
from alenv.graph import Graph
from alenv.graph.metapaths import Hop
from alenv.graph.relations import EdgeType
from alenv.utils.arrays import to_dense, unit_rows
from alenv.utils.errors import InputError


def list_edge_types(graph: Graph) -> list[EdgeType]:
    """List the edge types as `Graph.to_pyg` names them, reverse ones included."""
    edge_types = []
    for source, relation, destination in graph.relations:
        edge_types.append((source, str(relation), destination))
        if source != destination:
            edge_types.append((destination, f"rev_{relation}", source))
    return edge_types


def find_module_edge_types(module: torch.nn.Module) -> list[EdgeType]:
    """List the edge types that a module was built for; empty for a homogeneous module."""

    def iterate_keys() -> Iterator[object]:
        for submodule in module.modules():
            yield from getattr(submodule, "edge_types", ())
            if isinstance(submodule, torch.nn.ModuleDict):
                yield from submodule.keys()

    # `to_hetero` joins the three names with double underscores.
    keys = (tuple(key.split("__")) if isinstance(key, str) else key for key in iterate_keys())
    return list(dict.fromkeys(key for key in keys if isinstance(key, tuple) and len(key) == 3))


def build_edge_index(graph: Graph, edge_type: EdgeType) -> np.ndarray:
    """Return the edges of one type, shape (2, edge_count).

    Loading merges a relation with its reverse, so a name that the graph lacks stands for all edges
    between the two node types.

    Raises:
        InputError: If no relation links the two node types.
    """
    source, name, destination = edge_type
    for relation in (name.removeprefix("rev_"), None):
        hop = Hop(source, relation, destination)
        if any(map(hop.traverses, graph.relations)):
            return np.stack(sparse.coo_array(graph.adjacency(hop)).coords, dtype=np.int64)
    raise InputError(
        f"The module uses the edge type {edge_type}, but the graph has {list_edge_types(graph)}."
    )


def build_other_features(graph: Graph, target_inputs: np.ndarray) -> Mapping[str, np.ndarray]:
    """Return dense features for each node type other than the target.

    A type with features keeps their width. Any other gets the normalised mean of `target_inputs`
    over its nearest target nodes, or zeros if no path leads to one.
    """
    means, frontier = {graph.target: target_inputs}, [graph.target]
    for source in frontier:  # Breadth first; the list grows during the loop.
        for node_type in sorted(graph.node_counts.keys() - means.keys()):
            adjacency = graph.adjacency(Hop(node_type, None, source))
            if adjacency.nnz:
                means[node_type] = unit_rows(adjacency @ means[source])
                frontier.append(node_type)
    features = {}
    for node_type in sorted(graph.node_counts.keys() - {graph.target}):
        if (matrix := graph.other_features.get(node_type)) is None:
            features[node_type] = means.get(node_type, np.zeros((graph.node_counts[node_type], 1)))
        elif isinstance(matrix, np.ndarray) and np.abs(matrix).max(initial=0) > 1:
            features[node_type] = standardise_columns(replace_sentinels(matrix))
        else:
            features[node_type] = to_dense(matrix)
    return {node_type: rows.astype(np.float32, copy=False) for node_type, rows in features.items()}
