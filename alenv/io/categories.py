"""Category codes of the columns whose repeated values may define groups of rows."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from alenv.io import values
from alenv.io.schema import ColumnSchema
from alenv.io.table import Table
from alenv.utils.arrays import make_read_only

MAX_DISTINCT_SHARE = 0.5
"""In a column with more distinct values for each row, few rows share a value."""


def encode_categories(table: Table, columns: Mapping[str, ColumnSchema]) -> dict[str, np.ndarray]:
    """Encode the features that are categories or repeated texts.

    Args:
        table: One row per node.
        columns: Schema of each column to consider.

    Returns:
        For each such column, codes of shape (row_count,), with -1 for a missing value.
    """
    categories = {}
    for name, column in columns.items():
        if column.role == "feature" and column.type in ("category", "text"):
            codes, distinct = pd.factorize(values.normalize_text(table.get_text(name)))
            if len(distinct) <= MAX_DISTINCT_SHARE * len(codes):
                codes = np.where(values.find_present(distinct)[codes], codes, -1)
                categories[name] = make_read_only(codes.astype(np.int32))
    return categories
