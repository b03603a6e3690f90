"""Write a table as CSV, Parquet, a workbook or an SQLite file."""

import io
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from numbers import Real
from pathlib import Path

import pandas as pd

from alenv.io.readers.files import is_plain_text
from alenv.io.values import to_text
from alenv.utils.csv_text import format_csv
from alenv.utils.errors import InputError
from alenv.utils.outputs import write_outputs

SQLITE_SUFFIXES = (".sqlite", ".sqlite3", ".db")
SQLITE_TABLE = "predictions"
SHEET_SUFFIXES = (".xlsx",)
"""The formats, besides CSV, of a table that a person fills in."""
PREDICTION_SUFFIXES = (".parquet", *SHEET_SUFFIXES, *SQLITE_SUFFIXES)
MAX_WORKBOOK_ROWS, MAX_WORKBOOK_COLUMNS, MAX_WORKBOOK_CELL_LENGTH = 2**20, 2**14, 2**15 - 1
MAX_WORKBOOK_INTEGER = 10**15
"""Spreadsheets keep 15 significant digits, so larger integers are written as text."""
MAX_SQLITE_COLUMNS = 2_000


def validate_table_suffix(path: Path, suffixes: Iterable[str] = ()) -> None:
    """Raise `InputError` unless the name is that of a CSV file or has one of `suffixes`."""
    if not is_plain_text(path) and path.suffix.lower() not in suffixes:
        choices = ", ".join([".csv", *suffixes])
        raise InputError(f"Cannot write a table as {path}. The name must end in one of: {choices}.")


def write_table(table: pd.DataFrame, path: Path, encoding: str = "utf-8") -> None:
    """Write a table in the format that the suffix names: Parquet, workbook, SQLite or else CSV.

    Raises:
        InputError: If the path may not be replaced, or the table exceeds the format's limits.
    """
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        content = _convert_objects(table, keep_dates=True).to_parquet(index=False)
    elif suffix in SHEET_SUFFIXES:
        content = _serialize_workbook(table)
    elif suffix in SQLITE_SUFFIXES:
        content = _serialize_database(table)
    else:
        content = format_csv(table).encode(encoding, errors="replace")
    write_outputs({path: content})


def _convert_objects(table: pd.DataFrame, keep_dates: bool = False) -> pd.DataFrame:
    """Convert to text the columns whose values have no common type, or one that SQLite lacks."""
    supported_types = ["string", "bytes", "integer", "floating", "boolean", "empty"]
    supported_types += [
        "date",
        "datetime",
        "datetime64",
        "time",
        "timedelta64",
        "decimal",
    ] * keep_dates
    table = table.copy(deep=False)
    for name, values in table.items():
        if pd.api.types.infer_dtype(values) not in supported_types:
            table[name] = values.astype(object).map(to_text, na_action="ignore")
    return table


def _serialize_database(table: pd.DataFrame) -> bytes:
    if len(table.columns) > MAX_SQLITE_COLUMNS:
        raise InputError(
            f"SQLite holds at most {MAX_SQLITE_COLUMNS:,} columns. Write Parquet or CSV."
        )
    with closing(sqlite3.connect(":memory:")) as database:
        _convert_objects(table).to_sql(SQLITE_TABLE, database, index=False)
        return database.serialize()


def _serialize_workbook(table: pd.DataFrame) -> bytes:
    """Write each cell with its type, so that no text becomes a formula, a link or a number."""
    from xlsxwriter import Workbook

    if len(table) >= MAX_WORKBOOK_ROWS or len(table.columns) > MAX_WORKBOOK_COLUMNS:
        raise InputError(
            f"A workbook holds at most {MAX_WORKBOOK_ROWS - 1:,} rows and {MAX_WORKBOOK_COLUMNS:,} "
            "columns. Write Parquet or CSV."
        )
    with Workbook(buffer := io.BytesIO(), {"in_memory": True}) as workbook:
        sheet, text_format = workbook.add_worksheet(), workbook.add_format({"num_format": "@"})
        sheet.freeze_panes(1, 0)
        for column, (name, values) in enumerate(_convert_objects(table).items()):
            if name == "label" and not pd.api.types.is_numeric_dtype(values):
                sheet.set_column(column, column, None, text_format)  # A typed 007 stays 007.
            sheet.write_string(0, column, str(name))
            for row, value in values.reset_index(drop=True).dropna().astype(object).items():
                if isinstance(value, bool):
                    sheet.write_boolean(row + 1, column, value)
                elif isinstance(value, Real) and abs(float(value)) < MAX_WORKBOOK_INTEGER:
                    sheet.write_number(row + 1, column, value)
                elif len(text := str(value)) > MAX_WORKBOOK_CELL_LENGTH:
                    raise InputError(
                        f"Column {name!r} has a text of {len(text):,} characters; a workbook cell "
                        f"holds {MAX_WORKBOOK_CELL_LENGTH:,}. Write Parquet or CSV."
                    )
                elif text:
                    sheet.write_string(row + 1, column, text)
    return buffer.getvalue()
