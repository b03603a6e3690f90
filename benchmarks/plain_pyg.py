"""The `hgnn` model as one would write it in PyG, trained on the whole graph."""

import warnings
from functools import reduce
from operator import matmul
from time import perf_counter

import numpy as np
import torch
from scipy import sparse
from torch import nn
from torch_geometric.nn import GCNConv

import alenv
from alenv.classifiers.neural.hgnn import ATTENTION_WIDTH
from alenv.graph import PathOperator

WIDTH = 64


class PlainHGNN(nn.Module):
    def __init__(self, features: int, paths: int, classes: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(GCNConv(features, WIDTH, normalize=False) for _ in range(paths))
        self.attention = nn.Sequential(
            nn.Linear(WIDTH, ATTENTION_WIDTH), nn.Tanh(), nn.Linear(ATTENTION_WIDTH, 1, bias=False)
        )
        self.head = nn.Linear(WIDTH, classes)

    def forward(self, x: torch.Tensor, graphs: list[torch.Tensor]) -> torch.Tensor:
        pairs = zip(self.layers, graphs, strict=True)
        hidden = torch.stack([layer(x, adjacency).relu() for layer, adjacency in pairs])
        path_weights = self.attention(hidden).mean(dim=1, keepdim=True).softmax(dim=0)
        return self.head((path_weights * hidden).sum(dim=0))


def build_adjacency(operator: PathOperator) -> torch.Tensor:
    """Build the meta-path's graph with self-loops, normalised, in CSR form."""
    counts = reduce(matmul, operator.hops)
    linked = (counts + sparse.eye_array(counts.shape[0])).sign()
    scale = sparse.diags_array(linked.sum(axis=1) ** -0.5)
    matrix = sparse.csr_array(scale @ linked @ scale, dtype=np.float32).sorted_indices()
    parts = (matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data)
    with warnings.catch_warnings(action="ignore"):  # that CSR tensors are in beta
        rows, columns, values = map(torch.from_numpy, parts)
        return torch.sparse_csr_tensor(rows, columns, values, matrix.shape)


def time_epoch(graph: alenv.Graph, nodes: np.ndarray, epochs: int) -> float:
    """Return the mean seconds of `epochs`, after a warm-up. Featureless nodes are one-hot."""
    features = sparse.eye_array(graph.num_nodes) if graph.features is None else graph.features
    x = torch.from_numpy(sparse.csr_array(features, dtype=np.float32).toarray())
    graphs = [build_adjacency(operator) for operator in graph.operators]
    labels = torch.from_numpy(np.asarray(graph.labels)[nodes])
    model = PlainHGNN(x.shape[1], len(graphs), len(graph.classes))
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
    end_times = []
    for _ in range(epochs + 1):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(x, graphs)[nodes], labels).backward()
        optimiser.step()
        end_times.append(perf_counter())
    return (end_times[-1] - end_times[0]) / epochs
