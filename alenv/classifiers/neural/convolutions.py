"""`gcn`, `sage` and `appnp`: PyG's layers, with their aggregation taken out of the training loop.

Each network is a transformation of single rows between two parameter-free aggregations. The first
is computed once for the graph. Of the second, training needs the labelled nodes' rows alone, and
their nonzero columns are the receptive field. Neither forms a meta-path's adjacency.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from alenv.classifiers.neural.trainer import Forward, HiddenLayerClassifier
from alenv.graph import Graph, PathOperator
from alenv.utils import memory
from alenv.utils.errors import validate_integer, validate_range
from alenv.utils.pyg import MLP, GCNConv, SAGEConv

Aggregate = Callable[[Tensor], Tensor]
CHUNK_ENTRIES = 2**24
MIN_DENSE_FILL = 0.05
BYTES_PER_ENTRY = 30


class Convolution(HiddenLayerClassifier):
    """A network that transforms single rows between two parameter-free aggregations."""

    @abstractmethod
    def compute_first_layer_inputs(self) -> np.ndarray:
        """Return the inputs after the first aggregation, shape (N, width)."""

    def aggregate(self, x: np.ndarray) -> np.ndarray:
        """Apply the last aggregation to `x`, shape (N, width)."""
        return self.graph.propagate(x)

    def aggregate_transposed(self, x: np.ndarray) -> np.ndarray:
        """Apply the transpose of `aggregate`."""
        return self.aggregate(x)

    def prepare(self, graph: Graph) -> None:
        self._inputs = self.compute_first_layer_inputs()

    def build_forward(self, nodes: np.ndarray) -> Forward:
        rows = self._compute_aggregation_rows(nodes)
        is_reached = np.zeros(self.graph.num_nodes, bool)
        is_reached[rows.indices] = is_reached[nodes] = True
        receptive_field = np.flatnonzero(is_reached)
        rows = rows[:, receptive_field]
        if rows.nnz > MIN_DENSE_FILL * np.prod(rows.shape):
            matrix = self.to_tensor(rows.toarray())
        else:
            entries = rows.tocoo()
            indices, values = self.to_tensor(np.stack(entries.coords)), self.to_tensor(entries.data)
            matrix = torch.sparse_coo_tensor(indices, values, rows.shape, check_invariants=False)
            matrix = matrix.coalesce()
        x = self.to_tensor(self._inputs[receptive_field])
        centres = self.to_tensor(np.searchsorted(receptive_field, nodes))
        return lambda network: network(x, matrix.matmul, centres)

    def compute_logits(self, network: torch.nn.Module) -> Tensor:
        def aggregate(x: Tensor) -> Tensor:
            return self.to_tensor(self.aggregate(x.cpu().numpy()))

        return network(self.to_tensor(self._inputs), aggregate, slice(None))

    def _compute_aggregation_rows(self, nodes: np.ndarray) -> sparse.csr_array:
        size, chunks = self.graph.num_nodes, []
        step = max(CHUNK_ENTRIES // size, 1)
        for chunk in np.split(nodes, range(step, len(nodes), step)):
            indicators = np.zeros((size, len(chunk)), np.float32)
            indicators[chunk, range(len(chunk))] = 1
            chunks.append(sparse.csr_array(self.aggregate_transposed(indicators).T))
            if len(chunks) == 1:
                memory.validate_memory(
                    BYTES_PER_ENTRY * chunks[0].nnz * len(nodes) / len(chunk),
                    f"Training {type(self).__name__} on {len(nodes):,} labels",
                    "Use sgc or bayes, whose training touches the labelled rows alone.",
                )
        return sparse.vstack(chunks, format="csr")


class _TwoLayers(torch.nn.Module):
    def __init__(
        self, layer: type, columns: int, width: int, class_count: int, dropout: float
    ) -> None:
        super().__init__()
        self.first, self.second = layer(columns, width), layer(width, class_count)
        self.dropout = torch.nn.Dropout(dropout)


class GCNNetwork(_TwoLayers):
    def forward(self, x: Tensor, aggregate: Aggregate, centres: Tensor | slice) -> Tensor:
        hidden = self.dropout((self.first.lin(x) + self.first.bias).relu())
        return aggregate(self.second.lin(hidden)) + self.second.bias


class GCN(Convolution):
    """Two `GCNConv` layers (Kipf and Welling 2017)."""

    def compute_first_layer_inputs(self) -> np.ndarray:
        return self.get_or_compute("gcn", lambda: self.aggregate(self.compute_network_inputs()))

    def create_network(self, class_count: int) -> torch.nn.Module:
        return GCNNetwork(GCNConv, self._inputs.shape[1], self.width, class_count, self.dropout)


class SAGENetwork(_TwoLayers):
    def forward(self, x: Tensor, aggregate: Aggregate, centres: Tensor | slice) -> Tensor:
        means, roots = x.chunk(2, dim=1)
        hidden = self.dropout((self.first.lin_l(means) + self.first.lin_r(roots)).relu())
        neighbours = self.second.lin_l
        roots = self.second.lin_r(hidden[centres])
        return aggregate(hidden @ neighbours.weight.T) + neighbours.bias + roots


class SAGE(Convolution):
    """Two `SAGEConv` layers (Hamilton et al. 2017), with the mean over all neighbours."""

    def compute_first_layer_inputs(self) -> np.ndarray:
        def stack_means_and_roots() -> np.ndarray:
            x = self.compute_network_inputs()
            return np.hstack([self.aggregate(x), x])

        return self.get_or_compute("sage", stack_means_and_roots)

    def aggregate(self, x: np.ndarray) -> np.ndarray:
        return np.sum([op.count(x) * share for op, share in self._list_normalisers()], axis=0)

    def aggregate_transposed(self, x: np.ndarray) -> np.ndarray:
        return np.sum([op.count(x * share) for op, share in self._list_normalisers()], axis=0)

    def _list_normalisers(self) -> list[tuple[PathOperator, np.ndarray]]:
        paths = self.graph.operators
        return [(op, 1 / len(paths) / np.maximum(op.degrees, 1)[:, None]) for op in paths]

    def create_network(self, class_count: int) -> torch.nn.Module:
        return SAGENetwork(
            SAGEConv, self._inputs.shape[1] // 2, self.width, class_count, self.dropout
        )


class APPNPNetwork(torch.nn.Module):
    def __init__(self, channels: list[int], dropout: float) -> None:
        super().__init__()
        self.mlp = MLP(channels, dropout=dropout, norm=None)

    def forward(self, x: Tensor, aggregate: Aggregate, centres: Tensor | slice) -> Tensor:
        return aggregate(self.mlp(x))


@dataclass(kw_only=True)
class APPNP(Convolution):
    """A perceptron, then personalised PageRank on its logits (Gasteiger et al. 2019).

    Args:
        steps: Power iteration steps.
        restart: Restart probability.
    """

    steps: int = 10
    restart: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_integer("steps", self.steps, 0)
        validate_range("restart", self.restart, 0, 1)

    def compute_first_layer_inputs(self) -> np.ndarray:
        return self.get_or_compute("rows", self.compute_network_inputs)

    def aggregate(self, x: np.ndarray) -> np.ndarray:
        start = self.restart * x
        for _ in range(self.steps):
            x = (1 - self.restart) * self.graph.propagate(x) + start
        return x

    def create_network(self, class_count: int) -> torch.nn.Module:
        return APPNPNetwork([self._inputs.shape[1], self.width, class_count], self.dropout)
