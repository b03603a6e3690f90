"""A user's own PyG module as a classifier."""

import inspect
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy import sparse
from scipy.linalg import block_diag
from torch import Tensor

from alenv.classifiers.inputs import node_inputs, scale_measurements
from alenv.classifiers.neural import heterogeneous
from alenv.classifiers.neural.trainer import Forward, NeuralClassifier
from alenv.graph import Graph
from alenv.graph.neighbours import sample_neighbours
from alenv.utils import memory
from alenv.utils.arrays import rotate_columns, unit_rows
from alenv.utils.errors import InputError, validate_integer


class _TargetLogits(torch.nn.Module):
    """Extracts and validates the target nodes' logits from the output of `module`."""

    def __init__(self, module: torch.nn.Module, class_count: int) -> None:
        super().__init__()
        self.module, self.class_count = module, class_count

    def forward(self, graph: Graph, *arguments: object) -> Tensor:
        logits = self.module(*arguments)
        logits = logits.get(graph.target, ()) if isinstance(logits, Mapping) else logits
        shape = tuple(getattr(logits, "shape", ()))
        row_counts = graph.num_nodes, sum(graph.node_counts.values())
        if len(shape) != 2 or shape[0] not in row_counts or shape[1] < self.class_count:
            raise InputError(
                f"{type(self.module).__name__} must return logits of shape "
                f"{(graph.num_nodes, self.class_count)} for {graph.target!r}; got shape {shape}."
            )
        # A learner may not have met every class yet.
        return logits[: graph.num_nodes, : self.class_count]


@dataclass
class PyGModule(NeuralClassifier):
    """Trains a PyG module on the whole graph. Its `forward` may take one of three forms.

    - `(x, edge_index)`: the target nodes, linked along the meta-paths.
    - `(x_dict, edge_index_dict)`, as with `to_hetero` and `HGTConv`: all node and edge types.
    - `(x, edge_index, edge_type)`, as with `RGCNConv`: all nodes, the target type first.

    Args:
        module: A module, which is copied and reset for each fit, or a callable that creates one
            from the keywords `in_channels` and `out_channels`. If it has a parameter `metadata` or
            `num_relations`, it gets that too and selects the second or third form.
        epochs: Full-batch Adam steps.
        neighbours: In the first form, the neighbours that each node samples on each meta-path of
            more than one hop.
        learning_rate: Of Adam.
        weight_decay: Of Adam.

    Raises:
        InputError: If a setting is out of range, or the module fails on the graph.
    """

    module: torch.nn.Module | Callable[..., torch.nn.Module]
    _: KW_ONLY
    epochs: int = 100
    neighbours: int = 16

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_integer("neighbours", self.neighbours, 1)

    def prepare(self, graph: Graph) -> None:
        if graph.features is None:
            x = unit_rows(rotate_columns(node_inputs(graph)))
        else:
            _validate_dense_size(*graph.features.shape)
            x = scale_measurements(graph)
        module, edge_types = self.module, []
        if isinstance(module, torch.nn.Module):
            edge_types = heterogeneous.find_module_edge_types(module)
        parameters = _list_parameters(module)
        with torch.inference_mode(False):
            if edge_types or parameters & {"metadata", "x_dict", "edge_index_dict"}:
                self._prepare_dictionaries(x, edge_types or heterogeneous.list_edge_types(graph))
            elif parameters & {"num_relations", "edge_type"}:
                self._prepare_typed_edges(x)
            else:
                self._prepare_target_graph(x)
        self._keywords: dict[str, Any] = {
            name: value
            for name, value in self._keywords.items()
            if name == "in_channels" or name in parameters
        }

    def _prepare_target_graph(self, x: np.ndarray) -> None:
        adjacency: Any = sum(
            op.hops[0] if len(op.hops) == 1 else sample_neighbours(op, self.neighbours)
            for op in self.graph.operators
        )
        edges = np.stack(sparse.coo_array(adjacency + adjacency.T).coords, dtype=np.int64)
        edges = edges[:, edges[0] != edges[1]]
        self._arguments: tuple[object, ...] = self.to_tensor(x), self.to_tensor(edges)
        self._keywords, self._description = {"in_channels": x.shape[1]}, f"{x.shape[1]} features"

    def _build_all_features(self, x: np.ndarray) -> dict[str, np.ndarray]:
        for features in self.graph.other_features.values():
            _validate_dense_size(*features.shape)
        others = heterogeneous.build_other_features(self.graph, self.compute_inputs())
        return {self.graph.target: x, **others}

    def _prepare_dictionaries(self, x: np.ndarray, edge_types: list[tuple[str, str, str]]) -> None:
        features, build = self._build_all_features(x), heterogeneous.build_edge_index
        self._arguments = (
            {node_type: self.to_tensor(rows) for node_type, rows in features.items()},
            {edge_type: self.to_tensor(build(self.graph, edge_type)) for edge_type in edge_types},
        )
        # -1 selects PyG's lazy layers, since the node types differ in width.
        self._keywords = {"in_channels": -1, "metadata": (list(features), edge_types)}
        widths = {node_type: rows.shape[1] for node_type, rows in features.items()}
        self._description = f"features of the widths {widths}"

    def _prepare_typed_edges(self, x: np.ndarray) -> None:
        features = self._build_all_features(x)
        edge_types = heterogeneous.list_edge_types(self.graph)
        shapes = np.array([rows.shape for rows in features.values()])
        _validate_dense_size(*shapes.sum(axis=0).tolist())
        offsets = dict(zip(features, shapes[:, 0].cumsum() - shapes[:, 0], strict=True))
        edges = [
            heterogeneous.build_edge_index(self.graph, edge_type)
            + np.array([[offsets[edge_type[0]]], [offsets[edge_type[2]]]])
            for edge_type in edge_types
        ]
        x = block_diag(*features.values())
        edge_index = np.hstack([np.empty((2, 0), np.int64), *edges])
        type_indices = np.repeat(np.arange(len(edges)), [each.shape[1] for each in edges])
        self._arguments = tuple(map(self.to_tensor, (x, edge_index, type_indices)))
        self._keywords = {"in_channels": x.shape[1], "num_relations": max(len(edges), 1)}
        self._description = f"{x.shape[1]} features, {len(edges)} relations"

    def create_network(self, class_count: int) -> torch.nn.Module:
        try:
            network = _TargetLogits(self._create_module(class_count), class_count)
            with torch.no_grad():  # Lazy layers take their sizes here.
                network.to(self.device.name).eval()(self.graph, *self._arguments)
        except (TypeError, RuntimeError, AttributeError, LookupError) as error:
            raise InputError(
                f"The module failed on {self._description} and {class_count} classes: {error}. "
                "Its forward must take (x, edge_index), (x_dict, edge_index_dict) or "
                "(x, edge_index, edge_type), and a class must take in_channels and out_channels."
            ) from error
        return network

    def _create_module(self, class_count: int) -> torch.nn.Module:
        if not isinstance(self.module, torch.nn.Module):
            return self.module(**self._keywords, out_channels=class_count)
        # `apply` visits children first, so a parent's own initialisation takes precedence.
        module = deepcopy(self.module)
        return module.apply(
            lambda submodule: getattr(submodule, "reset_parameters", lambda: None)()
        )

    def build_forward(self, nodes: np.ndarray) -> Forward:
        rows = self.to_tensor(nodes)
        return lambda network: network(self.graph, *self._arguments)[rows]

    def compute_logits(self, network: Any) -> Tensor:
        if self.seen is not None:
            # Layers made with cached=True would still hold the training graph.
            with self.seed_torch(np.random.default_rng(0)):
                trained, network = network, self.create_network(network.class_count)
            network.load_state_dict(trained.state_dict())
        return network(self.graph, *self._arguments)


def _list_parameters(module: torch.nn.Module | Callable[..., torch.nn.Module]) -> set[str]:
    """Return the parameter names of a module's `forward`, and of a factory itself."""
    owner = module.func if isinstance(module, partial) else module
    functions = [getattr(owner, "forward", None)]
    functions += [] if isinstance(module, torch.nn.Module) else [module]
    return {name for each in functions if each for name in inspect.signature(each).parameters}


def _validate_dense_size(row_count: int, column_count: int) -> None:
    memory.validate_memory(
        8 * row_count * column_count,
        f"A dense copy of {row_count:,} by {column_count:,} features",
        "Use fewer columns, or a built-in classifier.",
    )
