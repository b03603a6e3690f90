"""The heterogeneous graph attention network (Wang et al. 2019), from PyG's `HANConv`."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from alenv.classifiers.neural.trainer import Forward, HiddenLayerClassifier
from alenv.graph import Graph
from alenv.graph.neighbours import sample_neighbours
from alenv.utils.errors import InputError, validate_integer
from alenv.utils.pyg import HANConv, Linear

MAX_CHUNK_SIZE = 2**15


class HANNetwork(torch.nn.Module):
    """`HANConv` and a linear head. Centres are a separate node type, so only they attend."""

    def __init__(
        self, columns: int, width: int, class_count: int, paths: int, heads: int, dropout: float
    ) -> None:
        super().__init__()
        self.edge_types = [("neighbour", f"path{index}", "centre") for index in range(paths)]
        metadata = (["neighbour", "centre"], self.edge_types)
        self.attention = HANConv(columns, width, metadata, heads, dropout=dropout)
        self.attention.proj["centre"] = self.attention.proj["neighbour"]
        self.head = Linear(width, class_count)

    def forward(self, neighbours: Tensor, centres: Tensor, edges: list[Tensor]) -> Tensor:
        x = {"neighbour": neighbours, "centre": centres}
        hidden = self.attention(x, dict(zip(self.edge_types, edges, strict=True)))
        return self.head(hidden["centre"])


@dataclass(kw_only=True)
class HAN(HiddenLayerClassifier):
    """Attention over each meta-path's neighbours, then over the meta-paths.

    Args:
        heads: Attention heads; they must divide `width`.
        neighbours: Maximum neighbours of a node on each meta-path, besides itself.
    """

    heads: int = 8
    neighbours: int = 16

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_integer("heads", self.heads, 1)
        validate_integer("neighbours", self.neighbours, 1)
        if self.width % self.heads:
            raise InputError(f"width ({self.width}) must be a multiple of heads ({self.heads}).")

    def prepare(self, graph: Graph) -> None:
        self._inputs = self.get_or_compute("rows", self.compute_network_inputs)
        loops = sparse.eye_array(graph.num_nodes, dtype=bool, format="csr")
        self._paths = [sample_neighbours(op, self.neighbours) + loops for op in graph.operators]

    def create_network(self, class_count: int) -> torch.nn.Module:
        columns, paths = self._inputs.shape[1], len(self._paths)
        return HANNetwork(columns, self.width, class_count, paths, self.heads, self.dropout)

    def build_forward(self, nodes: np.ndarray) -> Forward:
        paths = [path[nodes].tocoo() for path in self._paths]
        receptive_field = np.unique(np.concatenate([path.col for path in paths]))
        edges = [
            self.to_tensor(np.stack([np.searchsorted(receptive_field, p.col), p.row]))
            for p in paths
        ]
        neighbours = self.to_tensor(self._inputs[receptive_field])
        centres = self.to_tensor(self._inputs[nodes])
        return lambda network: network(neighbours, centres, edges)

    def compute_logits(self, network: torch.nn.Module) -> Tensor:
        # Semantic attention averages over the centres at hand, so each chunk is a random sample.
        order = np.random.default_rng(0).permutation(self.graph.num_nodes)
        chunks = np.array_split(order, len(order) // MAX_CHUNK_SIZE + 1)
        logits = torch.cat([self.build_forward(chunk)(network) for chunk in chunks])
        return logits[self.to_tensor(np.argsort(order))]
