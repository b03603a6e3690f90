"""Encode typed columns as a feature matrix of blocks: numbers, categories, text and vectors.

Blocks are not scaled here. Classifiers standardise and weight the blocks.
"""

from collections.abc import Callable, Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from alenv.graph import FeatureBlock, cache
from alenv.io import values
from alenv.io.schema import ColumnSchema
from alenv.io.table import Table
from alenv.utils.arrays import to_dense, unit_rows
from alenv.utils.errors import InputError

CATEGORY_WIDTH = 128
TEXT_WIDTH = 256
MAX_WORDS = 20_000
MAX_CATEGORIES = 1_000
MAX_MEASUREMENTS = 256
"""A table with more numeric columns and no others is one matrix, such as a bag of words."""
MAX_FAILURE_RATE = 0.25
"""Share of the non-missing cells that may fail to parse as the column's type."""

type Encoder = Callable[[np.ndarray], np.ndarray]


def parse_text(text: np.ndarray, column: ColumnSchema) -> np.ndarray:
    """Parse normalized cells as the numeric type of `column`, with NaN where that fails."""
    if column.type == "number":
        return values.parse_numbers(text, column.decimal_comma, column.unit)
    if column.type == "date":
        return values.parse_dates(text, column.day_first)
    return (values.parse_vectors if column.type == "vector" else values.parse_durations)(text)


def find_failures(parsed: np.ndarray) -> np.ndarray:
    """Return a mask of the cells for which `parse_text` gave no number."""
    return np.isnan(parsed).reshape(len(parsed), -1).all(axis=1)


def get_typed_values(series: pd.Series) -> tuple[str, np.ndarray] | None:
    """Return the column type and the float values of a series whose dtype fixes them, or None."""
    series = series.dt.start_time if isinstance(series.dtype, pd.PeriodDtype) else series
    if series.dtype.kind in "biuf":
        return "number", series.to_numpy(float, na_value=np.nan)
    if series.dtype.kind == "m":
        return "duration", series.dt.total_seconds().to_numpy(float, na_value=np.nan)
    if isinstance(series.dtype, np.dtypes.DateTime64DType | pd.DatetimeTZDtype):
        times = series.dt.tz_localize(None).to_numpy("M8[us]")
        return "date", (times - np.datetime64(0, "us")) / np.timedelta64(1, "D")
    present = series.dropna() if series.dtype == object else series.iloc[:0]
    if len(present) and np.ndim(present.iloc[0]) and len({*map(np.shape, present)}) == 1:
        rows = np.array(present.tolist())
        if rows.ndim == 2 and rows.size and isinstance(rows.flat[0], Number | np.bool_):
            vectors = np.full((len(series), rows.shape[1]), np.nan, np.float32)
            vectors[series.notna()] = rows
            return "vector", vectors
    return None


def parse_column(table: Table, name: str, column: ColumnSchema) -> np.ndarray:
    """Return a column as strings (category, text) or floats with NaN (the other types).

    Raises:
        InputError: If too many cells do not have the type in `column`.
    """
    if column.type in ("category", "text"):
        return table.get_text(name)
    if (typed := get_typed_values(table.get_series(name))) and typed[0] == column.type:
        return typed[1]
    cells = table.get_text(name)
    is_plain = column.type == "number" and not column.decimal_comma
    if is_plain and (numbers := values.parse_plain_numbers(cells)) is not None:
        return numbers
    codes, text = pd.factorize(values.normalize_text(cells))
    parsed, present = parse_text(text, column), values.find_present(text)
    failed = (present & find_failures(parsed))[codes]
    if failed.sum() > MAX_FAILURE_RATE * present[codes].sum():
        raise InputError(
            f"{table.origin}: the schema gives the column {name!r} the type {column.type!r}, but "
            f"it holds {cells[failed][0][:60]!r}. Correct the data or the column's `type`."
        )
    return parsed[codes]


def encode_features(
    table: Table, columns: Mapping[str, ColumnSchema], embed: Encoder | None = None
) -> tuple[np.ndarray | None, tuple[FeatureBlock, ...]]:
    """Encode the columns whose role is `feature`.

    Args:
        table: One row per node.
        columns: Schema of each column to consider.
        embed: Maps texts to unit vectors. The default is TF-IDF followed by a truncated SVD.

    Returns:
        A float32 matrix of shape (row_count, width), or None without features; and its blocks.
    """
    parsed: dict[str | None, list[np.ndarray]] = {}
    for name, column in columns.items():
        if column.role == "feature":
            cells = parse_column(table, name, column)
            is_scalar = column.type in ("date", "duration")
            parsed.setdefault("number" if is_scalar else column.type, []).append(cells)
            if column.type == "date" and np.nansum(cells % 1):
                parsed["number"].append(cells % 1)  # Time of day, which the date would dominate.
    numbers = parsed.get("number", [])
    if len(parsed) == 1 and len(numbers) > MAX_MEASUREMENTS:
        return _impute_medians(numbers), ()
    groups: dict[str, list[np.ndarray]] = {"numbers": [], "categories": []}
    for cells in numbers:
        is_indicator = np.isin(cells[np.isfinite(cells)], (0, 1)).all()
        groups["categories" if is_indicator else "numbers"].append(cells)
    parts = [(block_kind, _impute_medians(group)) for block_kind, group in groups.items() if group]
    if categories := [*map(values.normalize_text, parsed.get("category", ()))]:
        parts.append(("categories", _encode_sorted(_encode_one_hot, categories)))
    for texts in parsed.get("text", ()):
        # A sentence model may be case-sensitive, so it gets the original text.
        vectors = (
            embed(texts) if embed else _encode_sorted(_encode_words, [values.normalize_text(texts)])
        )
        parts.append(("text", vectors))
    parts += [("vector", _impute_medians([vectors])) for vectors in parsed.get("vector", ())]
    blocks = tuple(FeatureBlock(block_kind, part.shape[1]) for block_kind, part in parts)
    return np.hstack([part for _, part in parts], dtype=np.float32) if parts else None, blocks


def _impute_medians(columns: Sequence[np.ndarray]) -> np.ndarray:
    matrix = np.column_stack(columns)
    for column in matrix.T:
        if (gaps := ~np.isfinite(column)).any():
            column[gaps] = 0 if gaps.all() else np.median(column[~gaps])
    return np.clip(matrix, -1e18, 1e18).astype(np.float32)  # Squares stay within float32.


def _encode_sorted(encode: Encoder, columns: Sequence[np.ndarray]) -> np.ndarray:
    """Encode the rows in sorted order, so that the result is independent of the file's order."""
    order = np.lexsort([pd.factorize(column, sort=True)[0] for column in columns])
    cells = np.column_stack(columns)[order]
    parts = ["table-features-v2", encode.__name__, cells.shape, cells.ravel().tolist()]
    return cache.get_or_compute(cache.compute_digest(parts), lambda: encode(cells))[order.argsort()]


def _encode_one_hot(cells: np.ndarray) -> np.ndarray:
    from sklearn.preprocessing import OneHotEncoder

    encoder = OneHotEncoder(min_frequency=2, max_categories=MAX_CATEGORIES, dtype=np.float32)
    return _reduce_width(encoder.fit_transform(cells), CATEGORY_WIDTH)


def _encode_words(cells: np.ndarray) -> np.ndarray:
    """Latent semantic analysis (Deerwester et al. 1990)."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    vectorizer = TfidfVectorizer(min_df=2, max_features=MAX_WORDS, sublinear_tf=True)
    vectorizer.set_params(token_pattern=values.WORD_PATTERN, dtype=np.float32)
    try:
        weights = vectorizer.fit_transform(cells.ravel())
    except ValueError:  # No word occurs twice.
        return np.zeros((len(cells), 1), np.float32)
    return unit_rows(_reduce_width(weights, TEXT_WIDTH))


def _reduce_width(matrix: Any, width: int) -> np.ndarray:
    from sklearn.utils.extmath import randomized_svd

    if matrix.shape[1] <= width:
        return to_dense(matrix)
    return matrix @ randomized_svd(matrix, width, n_iter=3, random_state=0)[2].T
