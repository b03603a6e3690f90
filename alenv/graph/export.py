"""Conversion of a `Graph` to PyTorch Geometric."""

from math import prod
from typing import Any

import numpy as np
import torch

from alenv.graph.labels import NUMBERS
from alenv.utils import memory
from alenv.utils.arrays import to_dense
from alenv.utils.pyg import Data, HeteroData


def to_pyg(graph: Any) -> Data | HeteroData:
    """Export each edge in both directions. The reverse of a directed edge has weight 0."""
    data = HeteroData()
    for node_type, count in graph.node_counts.items():
        data[node_type].num_nodes = count
    for hop, matrix in graph.relations.items():
        source, relation, destination = hop
        endpoints = matrix.nonzero()
        edges = torch.from_numpy(np.stack(endpoints, dtype=np.int64))
        stores = {(source, relation, destination): edges}
        if source != destination:
            stores[destination, f"rev_{relation}", source] = edges.flip(0)
        for edge_type, index in stores.items():
            data[edge_type].edge_index = index
            if hop in graph.weights:
                data[edge_type].edge_weight = torch.tensor(graph.weights[hop][endpoints])
    for node_type, features in {graph.target: graph.features, **graph.other_features}.items():
        if features is not None:
            memory.validate_memory(8 * prod(features.shape), "A dense `x`", "Use fewer features.")
            data[node_type].x = torch.tensor(to_dense(features))
    for node_type, blocks in graph.blocks.items():
        data[node_type].x_blocks = " ".join(f"{kind}:{width}" for kind, width in blocks)
    nodes = data[graph.target]
    if graph.labels is not None:
        is_numbers = graph.label_kind == NUMBERS
        nodes.y = torch.tensor(graph.labels, dtype=torch.float32 if is_numbers else torch.int64)
    if graph.split:
        for part, name in (("validation", "val_mask"), ("test", "test_mask")):
            nodes[name] = torch.from_numpy(np.isin(np.arange(graph.num_nodes), graph.split[part]))
    if len(graph.node_counts) > 1 or len(graph.relations) > 1:
        return data
    no_edges = {"edge_index": torch.empty((2, 0), dtype=torch.int64)}
    return Data(**(data.edge_stores[0] if graph.relations else no_edges), **nodes)
