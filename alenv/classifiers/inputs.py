"""Dense inputs that classifiers share, computed from features or from structure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from alenv.classifiers import columns
from alenv.classifiers.columns import COLUMN_TYPES, MAX_INPUT_COLUMNS, MEASUREMENTS, Rows
from alenv.graph import Graph, PathOperator
from alenv.graph.metapaths import Metapath, format_metapath
from alenv.graph.order import get_shuffled_ranks
from alenv.graph.spectral import compute_leading_eigenpairs, compute_principal_components
from alenv.utils.arrays import to_dense, unit_rows

FULL_WEIGHT_COLUMNS = 8
"""A narrower block gets less weight, so that one price does not weigh as much as a text."""
EIGENVECTOR_COUNT = 128


@dataclass(frozen=True, eq=False)
class InputBlock:
    """A group of columns of one type, which belong to the node type at the end of `route`."""

    graph: Graph
    name: str
    column_type: str
    columns: np.ndarray
    route: Metapath = ()

    @property
    def width(self) -> int:
        """Column count after scaling."""
        return min(len(self.columns), MAX_INPUT_COLUMNS)

    def compute_rows(self, seen: np.ndarray | None = None) -> np.ndarray:
        """Return the scaled columns, averaged along the route; shape (N, width)."""
        if seen is not None:
            return self._scale_and_route(seen)
        return self.graph.derived(
            f"part-v2-{self.name}", lambda: self._scale_and_route(slice(None))
        )

    def _scale_and_route(self, seen: Rows) -> np.ndarray:
        graph = self.graph
        features: Any = graph.features
        if self.route:
            features, seen = graph.other_features[self.route[-1].destination], slice(None)
        is_whole = len(self.columns) == features.shape[1]
        rows = columns.scale_columns(
            features if is_whole else features[:, self.columns], self.column_type, seen
        )
        for hop in reversed(self.route):
            adjacency = graph.adjacency(hop)
            rows = adjacency @ rows / np.maximum(adjacency.sum(axis=1), 1)[:, None]
        return rows


def list_input_blocks(graph: Graph) -> list[InputBlock]:
    """List the target nodes' own blocks, then those of each type that a meta-path passes."""
    routes = [()] * (graph.features is not None) + [
        path[:length]
        for path in graph.metapaths
        for length in range(1, len(path) // 2 + 1)
        if path[length - 1].destination in graph.other_features
    ]
    return [block for route in dict.fromkeys(routes) for block in _list_blocks_at(graph, route)]


def _list_blocks_at(graph: Graph, route: Metapath) -> Iterator[InputBlock]:
    node_type = route[-1].destination if route else graph.target
    features = graph.other_features[node_type] if route else graph.features
    groups, type_indices = graph.derived(
        f"column-groups-v1-{node_type}",
        lambda: columns.group_columns(features, graph.blocks.get(node_type, ())),
    )
    for group, first in zip(*np.unique(groups, return_index=True), strict=True):
        column_type, indices = COLUMN_TYPES[type_indices[first]], np.flatnonzero(groups == group)
        name = column_type + f" from column {first}" * int(
            (type_indices == type_indices[first]).sum() > len(indices)
        )
        yield InputBlock(
            graph,
            f"{name} of {format_metapath(route)}" if route else name,
            column_type,
            indices,
            route,
        )


def node_inputs(graph: Graph) -> np.ndarray:
    """Return the scaled features, or eigenvectors for a graph that has none.

    Args:
        graph: The graph.

    Returns:
        A dense array of shape (node_count, at most 256), which must not be modified.
    """
    if blocks := list_input_blocks(graph):
        return join_blocks(blocks)
    return graph.derived(
        "inputs-v2", lambda: compute_spectral_embedding(graph, graph.operators, EIGENVECTOR_COUNT)
    )


def join_blocks(blocks: Sequence[InputBlock], seen: np.ndarray | None = None) -> np.ndarray:
    """Concatenate blocks. With `seen`, every statistic comes from those rows alone."""

    def compute() -> np.ndarray:
        rows = slice(None) if seen is None else seen
        matrices = [_project_to_sphere(block, seen) for block in blocks]
        matrices = [matrix - matrix[rows].mean(axis=0, dtype=np.float64) for matrix in matrices]
        routed_count = sum(bool(block.route) for block in blocks)
        weights = [
            min(block.width / FULL_WEIGHT_COLUMNS, 1) / (routed_count if block.route else 1)
            for block in blocks
        ]
        matrices = [matrix * weight**0.5 for matrix, weight in zip(matrices, weights, strict=True)]
        return columns.reduce_width(np.hstack(matrices, dtype=np.float32), rows)

    if len(blocks) == 1 and blocks[0].column_type != MEASUREMENTS:
        return blocks[0].compute_rows(seen)
    key = f"inputs-v3-{[block.name for block in blocks]}"
    return blocks[0].graph.derived(key, compute) if seen is None else compute()


def _project_to_sphere(block: InputBlock, seen: np.ndarray | None) -> np.ndarray:
    """Return unit-length rows. Beside a constant column, a measurement's size becomes an angle."""
    rows = block.compute_rows(seen)
    if block.column_type == MEASUREMENTS:
        rows = np.pad(rows, ((0, 0), (0, 1)), constant_values=block.width**0.5)
    return unit_rows(rows)


def scale_measurements(graph: Graph) -> np.ndarray:
    """Return the target nodes' own columns, dense, with z-scores in place of measurements."""
    features = np.array(to_dense(graph.features))
    for block in list_input_blocks(graph):
        if block.column_type == MEASUREMENTS and not block.route:
            features[:, block.columns] = block.compute_rows()
    return features


def compute_linear_inputs(graph: Graph) -> np.ndarray:
    """Return inputs that keep linear relations: unclipped z-scores of the own columns, if few."""
    if graph.features is None or graph.features.shape[1] > MAX_INPUT_COLUMNS:
        return node_inputs(graph)
    return columns.standardise_columns(
        columns.replace_sentinels(to_dense(graph.features)), limit=np.inf
    )


def standardise_rows(matrix: np.ndarray) -> np.ndarray:
    """Normalise, centre and again normalise the rows, so that degree and length drop out."""
    matrix = unit_rows(matrix)
    matrix -= matrix.mean(axis=0, dtype=np.float64).astype(np.float32)
    # Rows that were all alike leave only rounding noise, which must not be amplified.
    return unit_rows(matrix) if np.abs(matrix).max(initial=0) > 1e-5 else np.zeros_like(matrix)


def compute_spectral_embedding(
    graph: Graph, operators: Sequence[PathOperator], count: int
) -> np.ndarray:
    """Return leading eigenvectors of the operators' mean, scaled by eigenvalue to the fourth."""
    # Without the mean degree added, small components would take all the leading eigenvectors.
    scales = [(op.degrees + op.degrees.mean() + 1e-6)[:, None] ** -0.5 for op in operators]

    def apply_regularised(x: np.ndarray) -> np.ndarray:
        total = np.zeros_like(x)
        for operator, scale in zip(operators, scales, strict=True):
            total += operator.count(scale * x) * (scale / len(operators))
        return total

    values, vectors = compute_leading_eigenpairs(
        apply_regularised, graph.num_nodes, count, order=get_shuffled_ranks(graph)
    )
    return compute_principal_components(vectors * np.maximum(values, 0) ** 4, count)
