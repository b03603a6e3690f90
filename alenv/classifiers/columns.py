"""The types of feature columns, and the scaling that suits each."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from alenv.graph import FeatureBlock
from alenv.utils.arrays import to_dense

MEASUREMENTS, COUNTS, VECTOR, TEXT = COLUMN_TYPES = ("measurements", "counts", "vector", "text")
"""Individually meaningful numbers; flags, categories or words; dense embeddings; and unit-length
rows from a text model."""
MAX_MEASUREMENTS = 50
MAX_INPUT_COLUMNS = 256
SPARSE_DENSITY = 0.4
MAX_COUNT_RATIO = 10
"""Among counts, a column whose entries are this many times the median size is a measurement."""
LONG_TAIL_RATIO = 50
"""A column whose maximum is this many times its median, as with view counts, gets a logarithm."""
MAX_Z_SCORE = 4
MAX_SENTINELS, MIN_REGULAR_VALUES = 3, 4
"""At most three distinct values at each end of a column are sentinels, and four must remain."""
SENTINEL_GAP = 5
"""A sentinel is separated from the other values by this many times their range."""
MANY_VALUES = 20
"""Beside this many distinct non-negative values, a single repeated negative one is a sentinel."""
MAX_IMPUTED_SHARE = 0.2
"""A more frequent sentinel is likely to be informative, so it stays distinguishable."""

type Rows = np.ndarray | slice
type Matrix = np.ndarray | sparse.csr_array


def group_columns(features: Matrix, blocks: Sequence[FeatureBlock]) -> np.ndarray:
    """Return each column's group and its index into `COLUMN_TYPES`, shape (2, column_count)."""
    if not blocks:
        return np.stack([_infer_column_types(features)] * 2)
    by_kind = {"numbers": MEASUREMENTS, "categories": COUNTS, "vector": VECTOR, "text": TEXT}
    types = [
        VECTOR
        if block.kind == "numbers" and block.width > MAX_MEASUREMENTS
        else by_kind[block.kind]
        for block in blocks
    ]
    table = [range(len(blocks)), list(map(COLUMN_TYPES.index, types))]
    return np.repeat(table, [block.width for block in blocks], axis=1)


def _infer_column_types(features: Matrix) -> np.ndarray:
    nonzero_counts = (features != 0).sum(axis=0)
    is_flag = (features == 1).sum(axis=0) == nonzero_counts
    is_signed = (features < 0).sum(axis=0) > 0
    is_count = ~is_signed & (nonzero_counts < SPARSE_DENSITY * features.shape[0])
    if (is_count & ~is_flag).sum() > MAX_MEASUREMENTS:
        # A bag of words, whose most frequent words fill their columns.
        sizes = abs(features).sum(axis=0, dtype=np.float64) / np.maximum(nonzero_counts, 1)
        median_size = np.median(sizes[is_count & (nonzero_counts > 0)])
        is_flag |= ~is_signed & (sizes < MAX_COUNT_RATIO * median_size)
    other_type = MEASUREMENTS if (~is_flag).sum() <= MAX_MEASUREMENTS else VECTOR
    return np.where(is_flag, COLUMN_TYPES.index(COUNTS), COLUMN_TYPES.index(other_type))


def scale_columns(columns: Matrix, column_type: str, seen: Rows = slice(None)) -> np.ndarray:
    """Scale columns of one type and reduce them to at most 256 dense ones.

    Args:
        columns: Shape (N, column_count).
        column_type: One of `COLUMN_TYPES`.
        seen: The rows from which every statistic is taken.
    """
    if column_type == COUNTS:
        columns = apply_tf_idf(columns, seen)
    elif column_type != TEXT:
        columns = _compress_long_tails(replace_sentinels(to_dense(columns), seen), seen)
        columns = standardise_columns(columns, seen)
    return reduce_width(columns, seen)


def apply_tf_idf(columns: Matrix, seen: Rows = slice(None)) -> sparse.csr_array:
    """Weight counts by their inverse document frequency in `seen`, and normalise the rows."""
    from sklearn.feature_extraction.text import TfidfTransformer

    counts = sparse.csr_array(columns)
    return sparse.csr_array(TfidfTransformer().fit(counts[seen]).transform(counts))


def standardise_columns(
    columns: np.ndarray, seen: Rows = slice(None), limit: float = MAX_Z_SCORE
) -> np.ndarray:
    """Return z-scores, clipped at `limit` so that one extreme value cannot decide a class."""
    from sklearn.preprocessing import StandardScaler

    scores = StandardScaler().fit(columns[seen]).transform(columns)
    return np.clip(scores, -limit, limit, out=scores).astype(np.float32, order="C", copy=False)


def reduce_width(matrix: Matrix, seen: Rows = slice(None)) -> np.ndarray:
    """Return `matrix` as a dense array, projected by SVD if it has more than 256 columns."""
    from sklearn.utils.extmath import randomized_svd

    if matrix.shape[1] > MAX_INPUT_COLUMNS:
        # If transposed, the random initialisation would depend on the row order.
        settings = {"n_iter": 3, "random_state": 0, "transpose": False}
        matrix = matrix @ randomized_svd(matrix[seen], MAX_INPUT_COLUMNS, **settings)[2].T
    return to_dense(matrix).astype(np.float32, copy=False)


def replace_sentinels(columns: np.ndarray, seen: Rows = slice(None)) -> np.ndarray:
    """Replace isolated extreme values, such as -9999 for a missing measurement.

    A repeated one is imputed by the median. One that occurs once, or in many rows, is moved to one
    standard deviation beyond the other values.

    Args:
        columns: Shape (N, column_count).
        seen: The rows from which every statistic is taken.

    Returns:
        A copy in column-major order.
    """
    columns = np.array(columns, order="F")
    for values in columns.T:
        distinct, counts = np.unique(values[seen], return_counts=True)
        low_count = _count_sentinels(distinct)
        if len(distinct) > MANY_VALUES and distinct[0] < 0 <= distinct[1] and counts[0] > 1:
            low_count = max(low_count, 1)
        high_count = _count_sentinels(-distinct[::-1])
        if not (low_count or high_count):
            continue
        low, high = distinct[low_count], distinct[-1 - high_count]
        regular = values[seen][(low <= values[seen]) & (values[seen] <= high)]
        is_missing = (counts > 1) & (counts <= MAX_IMPUTED_SHARE * counts.sum())
        missing_values = distinct[is_missing & ((distinct < low) | (distinct > high))]
        values[np.isin(values, missing_values)] = np.median(regular)
        margin = regular.std(dtype=np.float64)
        np.clip(values, low - margin, high + margin, out=values)
    return columns


def _count_sentinels(distinct: np.ndarray) -> int:
    """Count the sentinels at the start of ascending distinct values."""
    # Sentinels at the other end must not widen the range.
    end = len(distinct) - 1 - (MAX_SENTINELS if len(distinct) > MANY_VALUES else 0)
    for count in range(min(MAX_SENTINELS, len(distinct) - MIN_REGULAR_VALUES), 0, -1):
        if distinct[count] - distinct[count - 1] > SENTINEL_GAP * (distinct[end] - distinct[count]):
            return count
    return 0


def _compress_long_tails(columns: np.ndarray, seen: Rows) -> np.ndarray:
    """Apply a logarithm, in place, to the columns that have a long tail."""
    for values in columns.T:
        sizes = np.abs(values[seen])
        if sizes.any() and sizes.max() > LONG_TAIL_RATIO * (median := np.median(sizes[sizes > 0])):
            # Logarithmic from a tenth of the median on, and linear around zero.
            values[:] = np.arcsinh(values.astype(np.float64) / median * 10)
    return columns
