"""Meta-path adjacency as a linear operator, applied hop by hop without forming the product."""

from collections.abc import Sequence
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np
from scipy import sparse

from alenv.utils.arrays import Array, is_tensor, make_read_only, move_to_device_of

LARGE_NODE_COUNT = 50_000
"""Above this node count, the faster product saves more time than importing PyTorch takes."""
MIN_WIDE_COLUMNS, BLOCK_ROWS = 8, 2048


def preload_torch(num_nodes: int) -> None:
    """Import PyTorch before threads start, since SciPy fails while another thread imports it."""
    if num_nodes > LARGE_NODE_COUNT:
        import_module("torch")


class PathOperator:
    """The symmetric (N, N) matrix M that counts a meta-path's instances between target nodes.

    Every method takes an array or tensor `x` of shape (N,) or (N, column_count) and returns one of
    the same shape. Gradients flow through tensors.

    Args:
        hops: Sparse adjacency matrices whose product is M.
        symmetric: Whether that product is symmetric. If not, M is its symmetric part.

    Attributes:
        degrees: Row sums of M, of shape (N,). D below is diag(degrees + 1).
    """

    def __init__(self, hops: Sequence[sparse.sparray], symmetric: bool = True) -> None:
        self.hops = tuple(hops)
        self.symmetric = symmetric
        self._tensors: dict[Any, tuple[Any, ...]] = {}
        self.degrees = make_read_only(self.count(np.ones(hops[0].shape[0], np.float32)))
        self._inverse = 1 / (self.degrees + 1)
        self._inverse_root = np.sqrt(self._inverse)

    def count(self, x: Array) -> Array:
        """Compute M x."""
        x = _to_floating(x)
        hops = self._get_hop_matrices(x)
        forward = backward = x
        for hop in reversed(hops):
            forward = hop @ forward
        if self.symmetric:
            return forward
        for hop in self._get_hop_matrices(x, transposed=True):
            backward = hop @ backward
        return (forward + backward) / 2

    def _get_hop_matrices(self, x: Array, transposed: bool = False) -> tuple[Any, ...]:
        if not is_tensor(x):
            wide = x.ndim == 2 and x.shape[1] >= MIN_WIDE_COLUMNS and x.dtype == np.float32
            large = isinstance(x, np.ndarray) and len(x) > LARGE_NODE_COUNT  # not a sparse matrix
            hops = self._embedding_bag_hops if wide and large else self.hops
            return tuple(hop.T for hop in hops) if transposed else hops
        if (cache_key := (x.device, x.dtype, transposed)) not in self._tensors:
            matrices = (hop.T if transposed else hop for hop in self.hops)
            self._tensors[cache_key] = tuple(_to_sparse_tensor(matrix, x) for matrix in matrices)
        return self._tensors[cache_key]

    @cached_property
    def _embedding_bag_hops(self) -> tuple[_EmbeddingBagMatrix, ...]:
        return tuple(map(_EmbeddingBagMatrix, self.hops))

    def propagate(self, x: Array) -> Array:
        """Compute one GCN step: D^-1/2 (M + I) D^-1/2 x."""
        x = _to_floating(x)
        scale = _to_column(self._inverse_root, x)
        x = scale * x
        result = self.count(x)
        result += x
        result *= scale
        return result

    def mean(self, x: Array) -> Array:
        """Compute the mean over each node and its neighbours: D^-1 (M + I) x."""
        result = self.count(x)
        result += x
        result *= _to_column(self._inverse, result)
        return result


class _EmbeddingBagMatrix:
    """A sparse matrix that multiplies through `embedding_bag`, which prefetches dense rows.

    SciPy's product stalls on memory for each entry and takes three times as long.
    """

    def __init__(self, matrix: sparse.sparray) -> None:
        self._matrix = sparse.csr_array(matrix, dtype=np.float32, copy=True)

    @cached_property
    def T(self) -> _EmbeddingBagMatrix:
        return _EmbeddingBagMatrix(self._matrix.T)

    def __matmul__(self, x: np.ndarray) -> np.ndarray:
        import torch

        matrix = self._matrix
        parts = matrix.indices, np.require(x, requirements=["C", "W"]), matrix.indptr, matrix.data
        columns, rows, starts, weights = map(torch.from_numpy, parts)
        # In blocks, since PyTorch's large allocations cost more in page faults than the product.
        product = np.empty((matrix.shape[0], x.shape[1]), np.float32)
        for first in range(0, len(product), BLOCK_ROWS):
            offsets = starts[first : first + BLOCK_ROWS + 1]
            entries = slice(offsets[0], offsets[-1])
            product[first : first + BLOCK_ROWS] = torch.nn.functional.embedding_bag(
                columns[entries],
                rows,
                offsets[:-1] - offsets[0],
                mode="sum",
                per_sample_weights=weights[entries],
            ).numpy()
        return product


def _to_floating(x: Array) -> Array:
    return x.float() if is_tensor(x) and not x.is_floating_point() else x


def _to_sparse_tensor(matrix: sparse.sparray, reference: Any) -> Any:
    import torch

    entries = sparse.coo_array(matrix)
    # A tensor made in inference mode could never take part in a backward pass.
    with torch.inference_mode(False):
        coordinates = torch.from_numpy(np.stack(entries.coords, dtype=np.int64))
        tensor = torch.sparse_coo_tensor(
            coordinates, torch.tensor(entries.data), entries.shape, check_invariants=False
        )
        return tensor.coalesce().to(reference.device, reference.dtype)


def _to_column(vector: np.ndarray, reference: Array) -> Array:
    vector = move_to_device_of(vector, reference)
    vector = vector.to(reference.dtype) if is_tensor(vector) else vector
    return vector if reference.ndim == 1 else vector[:, None]
