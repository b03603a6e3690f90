"""Read one table, for callers that do not build a graph from it."""

import os
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from alenv.io.inference.layout import infer_headers
from alenv.io.options import LoadOptions
from alenv.io.readers.frames import read_dataframe
from alenv.io.sources import SourceReader
from alenv.io.table import Table, filter_tables


def read_table(
    path: Path,
    header: bool | None = None,
    expected_columns: Sequence[str] = (),
    encoding: str = "utf-8",
) -> Table:
    """Read delimited text, Parquet, or the first sheet of a workbook.

    Args:
        path: The file.
        header: Whether text has a header row. The default is to infer that.
        expected_columns: Names that identify the header row.
        encoding: Encoding of text.
    """
    options = LoadOptions(label_column=expected_columns, encoding=encoding)
    reader = SourceReader(options, {})
    reader.read_file(path)
    table = filter_tables(reader.source.tables, None, "edges")[0]
    return infer_headers([table], options)[0] if header is None else table.with_header(header)


def read_frame(
    source: str | os.PathLike[str] | pd.DataFrame, encoding: str = "utf-8"
) -> pd.DataFrame:
    """Return a table file or a frame as a frame with a default index. Empty text becomes NaN."""
    if isinstance(source, pd.DataFrame):
        table = read_dataframe(source, "frame", "the frame")
    else:
        table = read_table(Path(source), encoding=encoding)
    is_text = table.dialect and table.dialect.separator
    return (table.frame.mask(table.frame == "") if is_text else table.frame).reset_index(drop=True)
