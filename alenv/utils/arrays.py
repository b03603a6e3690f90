"""Array functions that several layers share.

Parameters of type `Array` take NumPy arrays and PyTorch tensors. For tensors, no function except
`to_numpy` reads a value on the host, so none synchronises with a GPU.
"""

import sys
from types import ModuleType
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

type Array = Any
"""A NumPy array or a PyTorch tensor. The two share no precise static type."""
PADDING = -1
"""Fills the unused entries of index arrays. Other arrays are padded with zeros."""
MAX_LAPACK_SIZE = 512
"""SciPy's LAPACK wrappers hold the GIL, unlike NumPy's products. A larger matrix would stall every
other thread, such as those of a server, for more than a few milliseconds."""
CACHE_BLOCK_ENTRIES = 2**15
"""The size of an intermediate result that stays in the processor's cache."""


# Array libraries and devices


def is_tensor(value: object) -> bool:
    """Return whether `value` is a PyTorch tensor, without importing PyTorch."""
    if type(value) is np.ndarray:
        return False
    # `Tensor` is missing while another thread is still importing PyTorch.
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def get_namespace(array: Array) -> ModuleType:
    """Return the array API namespace of `array`: NumPy for anything but a tensor."""
    if not is_tensor(array):
        return np
    from array_api_compat import torch

    return torch


def move_to_device_of(values: Array, reference: Array) -> Array:
    """Return `values` in the array library and on the device of `reference`."""
    if not is_tensor(reference):
        return to_numpy(values)
    if is_tensor(values):
        return values.to(reference.device)
    return get_namespace(reference).asarray(np.array(values), device=reference.device)


def to_numpy(array: Array) -> np.ndarray:
    """Convert a tensor on any device to a NumPy array.

    Args:
        array: A tensor, or a NumPy array, which is returned unchanged.

    Returns:
        An array of the same shape, detached from autograd. It shares memory with a CPU tensor.
    """
    return array.numpy(force=True) if is_tensor(array) else array


def copy_array(array: Array) -> Array:
    """Return a writable copy of `array` on the same device."""
    return array.clone() if is_tensor(array) else array.copy()


def make_read_only(array: Array) -> Array:
    """Return a view of `array` that cannot be written to. PyTorch has no such flag."""
    if is_tensor(array):
        return array
    view = array.view()
    view.flags.writeable = False
    return view


def to_dense(matrix: np.ndarray | sparse.sparray) -> np.ndarray:
    """Return `matrix` as a dense array."""
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def to_column_major(matrix: Array) -> Array:
    """Return `matrix` with contiguous columns, which speeds up products with a few rows."""
    return (matrix.mT.contiguous() if is_tensor(matrix) else np.ascontiguousarray(matrix.mT)).mT


def may_be_true(mask: Array) -> bool:
    """Return `mask.any()` for a NumPy array, and True for a tensor, which is not read.

    Use it to skip work that has no effect where `mask` is false.
    """
    return is_tensor(mask) or bool(mask.any())


# Indexing


def make_range(count: int, reference: Array) -> Array:
    """Return 0 to `count` - 1 in the array library and on the device of `reference`."""
    return get_namespace(reference).arange(count, device=reference.device)


def make_batch_index(indices: Array) -> tuple[Array, ...]:
    """Return the index that selects `indices` (*batch, count) from each episode's own array."""
    return (
        (indices,) if indices.ndim == 1 else (make_range(len(indices), indices)[:, None], indices)
    )


def gather_rows(array: Array, indices: Array) -> Array:
    """Select entries from each episode's own array.

    Args:
        array: Shape (*batch, length, ...), with at most one batch axis.
        indices: Shape (*batch, count). -1 selects the last entry.

    Returns:
        Shape (*batch, count, ...).
    """
    return array[make_batch_index(move_to_device_of(indices, array))]


def scatter(array: Array, indices: Array, values: Array | float) -> Array:
    """Return a copy of `array` with `values` written along its last axis.

    Args:
        array: Shape (*batch, length).
        indices: Shape (*batch, count). Entries equal to `PADDING` are ignored.
        values: A scalar, or an array of the shape of `indices`.
    """
    xp, length = get_namespace(array), array.shape[-1]
    # The padding is written to one additional column, which is dropped.
    extended = xp.concat([array, array[..., :1]], axis=-1)
    if is_tensor(array):
        extended.scatter_(-1, move_to_device_of(indices, array) % (length + 1), values)
    else:
        extended[make_batch_index(indices)] = values
    return extended[..., :length]


def get_compaction_order(keep_mask: Array) -> Array:
    """Return the indices that move each row's kept entries to its front, in their order.

    Args:
        keep_mask: Shape (*batch, length).

    Returns:
        Shape (*batch, width). For NumPy, width is the largest number of kept entries. For a tensor
        it is `length`, since that number is not known on the host.
    """
    if is_tensor(keep_mask):
        return (~keep_mask).byte().argsort(dim=-1, stable=True)
    return np.argsort(~keep_mask, axis=-1, kind="stable")[..., : keep_mask.sum(axis=-1).max()]


def compact_indices(indices: Array) -> Array:
    """Move the `PADDING` in `indices` (*batch, length) to the end of each row.

    For NumPy, columns that hold only padding are dropped.
    """
    if is_tensor(indices) and indices.shape[-1] <= 1:
        return indices
    is_real = indices >= 0
    if not may_be_true(~is_real):
        return indices
    if not may_be_true(is_real):
        return indices[..., :0]
    return gather_rows(indices, get_compaction_order(is_real))


def select_smallest(values: Array, count: int) -> Array:
    """Return the indices of each row's `count` smallest values, in ascending order of index."""
    if is_tensor(values):
        return values.topk(count, largest=False, sorted=False).indices.sort().values
    return np.sort(np.argpartition(values, count - 1)[..., :count])


def sample_rows(row_count: int, max_count: int) -> np.ndarray:
    """Return all row indices, or a fixed random sample of `max_count`, in ascending order."""
    if row_count <= max_count:
        return np.arange(row_count)
    return np.sort(np.random.default_rng(0).choice(row_count, max_count, replace=False))


# Scores


def softmax(logits: Array, axis: int = -1) -> Array:
    """Convert logits to probabilities.

    Args:
        logits: Any shape.
        axis: The axis along which the probabilities sum to 1.

    Returns:
        An array of the shape of `logits`.
    """
    if is_tensor(logits):
        return logits.softmax(axis)
    weights = np.exp(logits - np.amax(logits, axis=axis, keepdims=True))
    weights /= weights.sum(axis=axis, keepdims=True)
    return weights


def percentile(values: Array) -> Array:
    """Rank values along the last axis. Ties share their mean rank, so their order has no effect.

    Args:
        values: Shape (..., count).

    Returns:
        float32 ranks from 0 to 1, of the same shape.
    """
    rank_twice = _rank_tensor_twice if is_tensor(values) else _rank_array_twice
    doubled_ranks = rank_twice(values)
    return doubled_ranks / (2 * max(doubled_ranks.shape[-1] - 1, 1))


def _rank_tensor_twice(values: Array) -> Array:
    """Return the first plus the last rank of each value's ties, with static shapes."""
    import torch

    ordered, order = values.contiguous().sort()
    first = torch.searchsorted(ordered, ordered, out_int32=True)
    last = torch.searchsorted(ordered, ordered, out_int32=True, right=True) - 1
    return torch.empty_like(first).scatter_(-1, order, first + last).float()


def _rank_array_twice(values: np.ndarray) -> np.ndarray:
    """Return the first plus the last rank of each value's ties."""
    values = np.asarray(values)
    count = values.shape[-1]
    rows = values.reshape(-1, count)
    row_starts = count * np.arange(len(rows))[:, None]
    order = (np.argsort(rows) + row_starts).reshape(-1)
    ordered = rows.reshape(-1).take(order)
    # All rows are ranked in one pass: a run of ties also ends where its row does.
    starts_run = np.ones(len(order) + 1, bool)
    starts_run[1:-1] = ordered[1:] != ordered[:-1]
    starts_run[::count] = True
    (edges,) = starts_run.nonzero()
    doubled = np.repeat(edges[:-1] + edges[1:] - 1, edges[1:] - edges[:-1])
    ranks = np.empty(len(order), np.float32)
    ranks[order] = (doubled.reshape(rows.shape) - 2 * row_starts).astype(np.float32).reshape(-1)
    return ranks.reshape(values.shape)


def compute_margin(probabilities: Array) -> Array:
    """Return the largest minus the second largest of each column of (..., classes, nodes)."""
    xp, first = get_namespace(probabilities), probabilities[..., 0, :]
    second = xp.zeros_like(first)
    for index in range(1, probabilities.shape[-2]):
        row = probabilities[..., index, :]
        first, second = xp.maximum(first, row), xp.maximum(second, xp.minimum(first, row))
    return first - second


def argmax_by_column(columns: Array) -> Array:
    """Return the index of the first largest value in each column of (..., classes, nodes)."""
    if is_tensor(columns):
        return columns.max(dim=-2).indices
    # NumPy's own argmax is slow across short columns.
    count = columns.shape[-2]
    countdown = np.arange(count, 0, -1, dtype=np.int16)[:, None]
    is_largest = columns == np.amax(columns, axis=-2, keepdims=True)
    return count - np.amax(is_largest * countdown, axis=-2).astype(np.int64)


# Linear algebra


def unit_rows(matrix: np.ndarray) -> np.ndarray:
    """Scale each row to length 1.

    Args:
        matrix: Shape (rows, columns).

    Returns:
        A new matrix. Rows shorter than 1e-6 times the longest are rounding noise, and become zero.
    """
    lengths = np.sqrt(np.einsum("ij,ij->i", matrix, matrix))
    lengths[lengths <= 1e-6 * lengths.max(initial=0)] = np.inf
    return matrix / lengths[:, None]


def rotate_columns(columns: np.ndarray) -> np.ndarray:
    """Mix principal components by a fixed random rotation.

    Adam scales the step of each input column alike, which would otherwise make the weakest
    components count as much as the strongest.
    """
    noise = np.random.default_rng(0).standard_normal((columns.shape[-1],) * 2)
    return columns @ np.linalg.qr(noise).Q.astype(np.float32)


def make_identity(size: int, reference: Array) -> Array:
    """Return a float32 identity matrix in the array library and on the device of `reference`."""
    xp = get_namespace(reference)
    return xp.eye(size, dtype=xp.float32, device=reference.device)


def invert_positive_definite(matrix: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the inverse and the log determinant of a positive definite matrix."""
    if not len(matrix):
        return matrix, 0.0
    lower = np.linalg.cholesky(matrix)
    root = _invert_upper_triangular(lower.T)
    return root @ root.T, 2 * float(np.log(lower.diagonal()).sum())


def _invert_upper_triangular(matrix: np.ndarray) -> np.ndarray:
    """Invert by blocks: inv([[A, B], [0, C]]) = [[inv(A), -inv(A) B inv(C)], [0, inv(C)]]."""
    if len(matrix) <= MAX_LAPACK_SIZE:
        return lapack.dtrtri(matrix)[0]
    half, inverse = len(matrix) // 2, np.zeros(matrix.shape)
    top = inverse[:half, :half] = _invert_upper_triangular(matrix[:half, :half])
    bottom = inverse[half:, half:] = _invert_upper_triangular(matrix[half:, half:])
    inverse[:half, half:] = -top @ matrix[:half, half:] @ bottom
    return inverse


def invert_matrices(matrices: Array) -> Array:
    """Invert non-singular matrices of shape (..., size, size)."""
    if matrices.shape[-1] == 1:
        return 1 / matrices
    if not is_tensor(matrices):
        return np.linalg.inv(matrices)
    # `inv` would read the error flags on the host.
    return get_namespace(matrices).linalg.inv_ex(matrices).inverse


def sum_outer_products(left: Array, right: Array) -> Array:
    """Return `left.mT @ right` for shapes (..., count, rows) and (..., count, columns)."""
    if left.shape[-2] != 1:
        return left.mT @ right
    # For count = 1 a matrix product is several times slower.
    return left.mT * right if is_tensor(left) else np.einsum("...li,...lj->...ij", left, right)


def add_outer_products(matrix: Array, left: Array, right: Array) -> Array:
    """Return `matrix + left.mT @ right`, with one pass less over the result."""
    if is_tensor(matrix) and left.shape[-2] == 1:
        return matrix.addcmul(left.mT, right)
    result = sum_outer_products(left, right)
    result += matrix
    return result


def dot_rows(left: Array, right: Array) -> Array:
    """Return the dot product of each pair of rows of two arrays of shape (..., rows, columns)."""
    if is_tensor(left):  # PyTorch's einsum would run one matrix product for each row.
        return (left * right).sum(dim=-1)
    return np.einsum("...nd,...nd->...n", left, right)


def compute_squared_norms(points: Array) -> Array:
    """Return the squared length of each row of `points` (..., rows, columns)."""
    return dot_rows(points, points)


def compute_nearest_squared_distance(
    points: Array, centres: Array, lengths: Array | None = None
) -> Array:
    """Compute each point's squared distance to its nearest centre.

    Args:
        points: Shape (*batch, point_count, width).
        centres: Shape (*batch, centre_count, width).
        lengths: The points' squared norms, of shape (*batch, point_count), if already known.

    Returns:
        float32 distances of shape (*batch, point_count); infinite if there is no centre.
    """
    xp, (*batch_shape, count, _) = get_namespace(points), points.shape
    nearest = xp.full((*batch_shape, count), np.inf, dtype=xp.float32, device=points.device)
    if not centres.shape[-2]:
        return nearest
    scaled, offsets = -2 * centres, compute_squared_norms(centres)[..., None]
    block_size = max(CACHE_BLOCK_ENTRIES // centres.shape[-2], 512)
    for start in range(0, count, block_size):
        partial = scaled @ points[..., start : start + block_size, :].mT
        partial += offsets
        nearest[..., start : start + block_size] = xp.amin(partial, axis=-2)
    nearest += compute_squared_norms(points) if lengths is None else lengths
    return nearest.clip(min=0)
