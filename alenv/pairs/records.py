"""Reading the tables of a match graph, and the known matches between them."""

import os
import re
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from alenv.graph.pair_set import PairEndpoint
from alenv.io.options import TableSource, format_option
from alenv.io.single_table import read_frame, read_table
from alenv.pairs.text_vectors import format_cells
from alenv.utils.errors import InputError, make_unknown_name_error

_ID_NAME = r"(?i:(.*[\W_])?id)|.*[a-z]I[dD]"
"""`id`, `Entity Id`, `customer_id` or `CustomerID`, but not `paid`."""


def read_records(
    source: TableSource,
    node_type: str,
    id_column: str | None,
    ignore: Collection[str],
    encoding: str,
) -> PairEndpoint:
    """Read one table of records.

    Args:
        source: A table file or a frame.
        node_type: Name of the records' type in the graph and in messages.
        id_column: Column of ids. The default is `id`, else a first column of distinct values that
            is named like an id, else the row numbers.
        ignore: Columns to drop.
        encoding: Encoding of a text file.

    Returns:
        The ids, and the other non-empty columns.

    Raises:
        InputError: If an id is missing or repeated, or there is nothing to compare.
    """
    if not isinstance(source, pd.DataFrame | str | os.PathLike):
        raise InputError(f"The {node_type} table must be a frame or a path; got {type(source)}.")
    frame = read_frame(source, encoding)
    origin = f"The {node_type} table" if isinstance(source, pd.DataFrame) else str(source)
    names = {name.casefold(): name for name in frame}
    if id_column and id_column.casefold() not in names:
        raise make_unknown_name_error(f"id column of the {node_type} table", id_column, frame)
    key = names.get((id_column or "id").casefold())
    if (
        not key
        and names
        and re.fullmatch(_ID_NAME, frame.columns[0])
        and frame.iloc[:, 0].is_unique
    ):
        key = frame.columns[0]
    ids = frame.pop(key) if key else frame.index.to_series()
    if (is_invalid := ids.isna() | ids.duplicated()).any():
        row = int(is_invalid.argmax())
        problem = "has no id" if pd.isna(ids[row]) else f"repeats the id '{ids[row]}'"
        raise InputError(
            f"{origin}: record {row + 1} {problem} in the column {key!r}. Correct it, or pass "
            f"another {format_option('id_column')}."
        )
    ignored = {name.casefold() for name in ignore}
    keep = [name for name in frame if name.casefold() not in ignored and frame[name].notna().any()]
    if not keep:
        raise InputError(f"{origin} has no values to compare besides its ids.")
    return PairEndpoint(node_type, ids.to_numpy(object), frame[keep])


def read_matches(
    source: TableSource, left: PairEndpoint, right: PairEndpoint, encoding: str
) -> sparse.csr_array:
    """Read two columns of matching ids, with or without a header, as a matrix over the records."""
    if isinstance(source, pd.DataFrame):
        frame, has_header = source, False
    else:
        frame, has_header = read_table(Path(source), False, encoding=encoding).frame, True
    if frame.shape[1] != 2:
        raise InputError(f"matches must have two columns of ids; got {frame.shape[1]} columns.")
    rows = np.stack(
        [
            pd.Index(format_cells(pd.Series(end.ids))).get_indexer(format_cells(cells))
            for end, (_, cells) in zip((left, right), frame.items(), strict=True)
        ]
    )
    start = int(has_header and (rows[:, :1] < 0).all())
    for side, row in np.argwhere(rows[:, start:] < 0)[:1]:
        raise InputError(
            f"matches names the id '{frame.iloc[start + row, side]}', which the "
            f"{(left, right)[side].node_type} table does not have."
        )
    shape = len(left.ids), len(right.ids)
    return sparse.csr_array((np.ones(len(frame) - start), rows[:, start:]), shape)
