"""Leading eigenvectors and principal components, in a fixed number of passes over the data."""

from collections.abc import Callable, Iterator

import numpy as np

from alenv.utils import memory

Operator = Callable[[np.ndarray], np.ndarray]
WORKING_ARRAY_COUNT = 6
"""Arrays of the size of the iterated block that are allocated at the same time."""
OVERSAMPLING_COLUMNS = 16
"""Extra vectors in the block, which make the last requested ones converge faster."""


def compute_leading_eigenpairs(
    operator: Operator,
    size: int,
    count: int,
    lowest: float = -1.0,
    order: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Compute the leading eigenpairs of a symmetric operator.

    Chebyshev-filtered subspace iteration updates all vectors at once, so its cost is linear in the
    graph size and repeated eigenvalues do not stall it as they do ARPACK. The last vectors are
    approximate and depend on the random start.

    Args:
        operator: Function that multiplies a (size, column_count) array by the matrix.
        size: Number of rows of the matrix.
        count: Number of eigenpairs.
        lowest: Lower bound of the spectrum, whose upper bound must be 1.
        order: Permutation of shape (size,) applied to the rows of the random start.

    Returns:
        Descending eigenvalues of shape (count,), and eigenvectors of shape (size, count).

    Raises:
        InputError: If the iteration would not fit in memory.
    """
    width = min(size, count + OVERSAMPLING_COLUMNS)
    per_column = WORKING_ARRAY_COUNT * 4 * size
    max_count = max(memory.get_available_memory() // per_column - OVERSAMPLING_COLUMNS, 0)
    memory.validate_memory(
        per_column * width,
        f"Finding {count:,} eigenvectors of {size:,} nodes",
        f"Up to {max_count:,} would fit.",
    )
    block = np.random.default_rng(0).standard_normal((size, width), dtype=np.float32)
    values, block = _apply_rayleigh_ritz(operator, block if order is None else block[order])
    for _ in range(4 if width < size else 0):
        cutoff = max(values[-1], lowest + 0.02 * (values[0] - lowest), lowest + 1e-6)
        centre, radius = float(cutoff + lowest) / 2, float(cutoff - lowest) / 2
        # Stop before the top vectors exceed the others by more than float32 can hold.
        growth = np.arccosh(max((1 - centre) / radius, 1.001))
        previous, block = block, (operator(block) - centre * block) / radius
        for _ in range(int(min(8 / growth, 10)) - 1):
            step = operator(block)
            for rows in _iterate_slices(
                size, 1024
            ):  # Small enough for all passes to stay in cache.
                step[rows] = (step[rows] - centre * block[rows]) * (2 / radius) - previous[rows]
            previous, block = block, step
        values, block = _apply_rayleigh_ritz(operator, block)
    return values[:count], block[:, :count]


def _apply_rayleigh_ritz(operator: Operator, block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    block = block / np.maximum(np.linalg.norm(block, axis=0), 1e-30)
    squares, axes = np.linalg.eigh(compute_gram_matrix(block))
    keep_mask = squares > 1e-11 * squares[-1]
    basis = block @ (axes[:, keep_mask] / np.sqrt(squares[keep_mask])).astype(np.float32)
    values, rotation = np.linalg.eigh(basis.T @ operator(basis))
    return values[::-1], basis @ rotation[:, ::-1]


def _iterate_slices(size: int, step: int) -> Iterator[slice]:
    return (slice(start, start + step) for start in range(0, size, step))


def compute_gram_matrix(matrix: np.ndarray) -> np.ndarray:
    """Compute matrix^T matrix in float64, without a float64 copy of `matrix`."""
    chunks = (matrix[rows].astype(np.float64) for rows in _iterate_slices(len(matrix), 16384))
    return sum((chunk.T @ chunk for chunk in chunks), np.zeros((matrix.shape[1],) * 2))


def compute_principal_components(matrix: np.ndarray, count: int) -> np.ndarray:
    """Project rows on their leading right singular vectors, without centring.

    Args:
        matrix: Array of shape (row_count, column_count).
        count: Number of components.

    Returns:
        Array of shape (row_count, count), zero-padded if `count` exceeds `column_count`.
    """
    axes = np.linalg.eigh(compute_gram_matrix(matrix))[1][:, ::-1][:, :count].astype(np.float32)
    return matrix @ np.pad(axes, ((0, 0), (0, count - axes.shape[1])))
