"""All feature maps of a graph side by side, and a small basis that summarises them."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from joblib import cpu_count

from alenv.classifiers.bayes.feature_map_specs import (
    DEFAULT_WIDTH,
    MIN_EIGENVECTORS,
    FeatureMapSpec,
    build_feature_map_specs,
    reduce_to_feature_map,
)
from alenv.classifiers.inputs import list_input_blocks
from alenv.classifiers.posterior import NODE_SAMPLE_SIZE
from alenv.graph import Graph
from alenv.graph.operators import preload_torch
from alenv.graph.order import get_shuffled_rows
from alenv.graph.spectral import OVERSAMPLING_COLUMNS, WORKING_ARRAY_COUNT, compute_gram_matrix
from alenv.utils import memory

BASIS_COLUMNS = 64
MIN_THREADED_NODES = 10_000
"""On a smaller graph, threads would spend their time waiting for each other."""


@dataclass(frozen=True, eq=False)
class FeatureMaps:
    """V feature maps with D columns in all, and a basis of R directions.

    Attributes:
        priors: Each map's weight before any label is seen. They sum to 1.
        widths: Shape (V,).
        stacked: The maps, then a column of ones; shape (N, D + 1).
        to_basis: Shape (R, D + 1), with `basis = to_basis @ stacked.T`.
        basis: Orthogonal rows of mean square 1, shape (R, N).
        loadings: Shape (D + 1, R); `loadings @ basis` is the projection of `stacked.T`.
        sample: Rows of the node sample over which sums on the graph are taken.
        sample_basis: `basis[:, sample]`.
    """

    priors: dict[str, float]
    widths: np.ndarray
    stacked: np.ndarray
    to_basis: np.ndarray
    basis: np.ndarray
    loadings: np.ndarray
    sample: np.ndarray | slice
    sample_basis: np.ndarray

    @cached_property
    def embeddings(self) -> np.ndarray:
        """The leading columns of the main feature map."""
        return np.ascontiguousarray(self.stacked[:, : min(self.widths[0], DEFAULT_WIDTH)])

    @property
    def prior_column_weights(self) -> np.ndarray:
        """The prior weight of each column's feature map, shape (D,)."""
        return np.repeat(list(self.priors.values()), self.widths)

    def __getitem__(self, name: str) -> np.ndarray:
        index = list(self.priors).index(name)
        start = self.widths[:index].sum()
        return self.stacked[:, start : start + self.widths[index]]


def prepare_feature_maps(graph: Graph, columns: int | None) -> FeatureMaps:
    """Compute the feature maps of `graph`, or load them from the cache. For `columns`, see `Bayes`.

    Raises:
        InputError: If they would not fit in memory.
    """
    specs, key = build_feature_map_specs(graph, columns), f"bayes-v4-{columns}"
    priors = np.array([spec.prior for spec in specs]) / sum(spec.prior for spec in specs)
    widths = np.array([spec.width for spec in specs])
    stacked = graph.derived(f"{key}-views", lambda: _compute_stacked(graph, specs))
    # A map with a small prior must still be in the basis, since the labels may choose it.
    column_weights = np.append(np.repeat(priors + 1 / len(specs), widths), 0)
    maps = graph.derived(
        f"{key}-maps", lambda: _compute_basis_maps(stacked, np.sqrt(column_weights))
    )
    basis = graph.derived(f"{key}-basis", lambda: maps[0] @ stacked.T)
    sample: np.ndarray | slice = slice(None)
    sample_basis = basis
    if graph.num_nodes > NODE_SAMPLE_SIZE:
        sample = np.sort(get_shuffled_rows(graph)[:NODE_SAMPLE_SIZE])
        sample_basis = graph.derived(f"{key}-sample", lambda: basis[:, sample])
    priors_by_name = {spec.name: float(prior) for spec, prior in zip(specs, priors, strict=True)}
    return FeatureMaps(
        priors_by_name, widths, stacked, maps[0], basis, maps[1].T, sample, sample_basis
    )


def _compute_stacked(graph: Graph, specs: list[FeatureMapSpec]) -> np.ndarray:
    """Compute each map on one thread, so that the result does not depend on the thread count."""

    def fill_columns(spec: FeatureMapSpec, output: np.ndarray) -> np.ndarray:
        output[:] = reduce_to_feature_map(spec.compute(previous_maps), spec.width)
        return output

    end_columns = np.cumsum([spec.width for spec in specs])
    thread_count = _choose_thread_count(graph, int(end_columns[-1]))
    stacked = np.ones((graph.num_nodes, end_columns[-1] + 1), np.float32)
    previous_maps: dict[str, Callable[[], np.ndarray]] = {}
    preload_torch(graph.num_nodes)
    with ThreadPoolExecutor(thread_count) as pool:
        for spec, end in zip(specs, end_columns, strict=True):
            output = stacked[:, end - spec.width : end]
            previous_maps[spec.name] = pool.submit(fill_columns, spec, output).result
        try:
            for wait in previous_maps.values():
                wait()
        finally:
            pool.shutdown(cancel_futures=True)
    return stacked


def _choose_thread_count(graph: Graph, width: int) -> int:
    """Return as many threads as cores and memory allow; raise if even one would not fit."""
    input_width = min(sum(block.width for block in list_input_blocks(graph)), 256)
    stored_bytes = 4 * (width + BASIS_COLUMNS + input_width)
    working_bytes = (
        4 * WORKING_ARRAY_COUNT * max(input_width, MIN_EIGENVECTORS + OVERSAMPLING_COLUMNS)
    )
    max_node_count = memory.get_available_memory() // (stored_bytes + working_bytes)
    memory.validate_memory(
        (stored_bytes + working_bytes) * graph.num_nodes,
        f"Preparing bayes for {graph.num_nodes:,} nodes",
        f"About {max_node_count:,} nodes would fit, or more with fewer meta-paths.",
    )
    if graph.num_nodes < MIN_THREADED_NODES:
        return 1
    # Half of the available memory is left to other workers.
    affordable_threads = (memory.get_available_memory() // graph.num_nodes - stored_bytes) // (
        2 * working_bytes
    )
    return max(min(cpu_count(), affordable_threads), 1)


def _compute_basis_maps(stacked: np.ndarray, column_weights: np.ndarray) -> np.ndarray:
    """Return `to_basis` and the transposed `loadings`, from the maps' principal components."""
    moments = compute_gram_matrix(stacked) / len(stacked)
    eigenvalues, axes = np.linalg.eigh(column_weights[:, None] * moments * column_weights)
    eigenvalues, axes = eigenvalues[::-1][:BASIS_COLUMNS], axes[:, ::-1][:, :BASIS_COLUMNS]
    scales = np.where(eigenvalues > 1e-7, np.maximum(eigenvalues, 1e-7) ** -0.5, 0)
    to_basis = (axes * scales).T * column_weights
    return np.stack([to_basis, to_basis @ moments]).astype(np.float32)
