"""Read grids of cells: delimited text, worksheets, adjacency lists and matrices.

The separator, the title rows and the layout come from the table's schema. The first row of a grid
stays data until `Table.with_header` is called.
"""

import csv
import io
import re
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from alenv.io.names import SAVED_INDEX_NAMES, make_unique_names
from alenv.io.options import format_option
from alenv.io.readers import files
from alenv.io.table import Dialect, Table
from alenv.io.values import coerce_numbers, map_distinct, to_text_array
from alenv.utils.csv_text import unescape_formula
from alenv.utils.errors import InputError

MAX_COLUMNS = 20_000
HIDDEN, ABOVE_TABLE = "hidden", "above the table"
_COMMENT = re.compile(r"[#%]+(\s|$)|%%|sep=.$")
_NETWORKX_WEIGHT = re.compile(r"[{ ]'weight': (?:np\.\w+\()?([^,})]+)")

csv.field_size_limit(files.MAX_TABLE_BYTES)


def format_layout_advice() -> str:
    """Return advice for a file whose rows are not single edges."""
    return (
        "For an adjacency list (a node, then its neighbours) pass "
        f"{format_option('layout', 'adjacency')}; for a matrix, "
        f"{format_option('layout', 'matrix')}."
    )


def iterate_lines(text: str) -> Iterator[str]:
    """Yield the lines of `text` with their endings, without copying all of it."""
    return (match[0] for match in re.finditer(r".*\n|.+", text))


def split_comments(text: str) -> tuple[list[str], str]:
    """Return the leading comments and empty lines, and the rest of `text`."""
    comments = []
    for line in iterate_lines(text):
        if line.strip() and not _COMMENT.match(line):
            break
        comments.append(line)
    return comments, text[sum(map(len, comments)) :]


def split_rows(text: str, separator: str) -> Iterator[list[str]]:
    """Yield the stripped cells of each row."""
    lines = (line.strip(" \n") for line in iterate_lines(text))
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return ([cell.strip() for cell in row] for row in rows)


def split_comment_header(comments: list[str], separator: str) -> list[str]:
    """Return the cells of the last comment, where SNAP and NumPy write the header."""
    return next(split_rows("".join(comments[-1:]).lstrip("#% "), separator), [])


def parse_delimited(table: Table, text: str) -> Table:
    """Return `table` with the cells of `text`, as strings."""
    schema, (comments, body) = table.schema, split_comments(text)
    separator, title_count = schema.separator or ",", schema.title_rows or 0
    *titles, first_row = [*islice(split_rows(body, separator), title_count + 1)] or [[]]
    if not first_row:
        return table
    if len(first_row) > MAX_COLUMNS:
        raise InputError(f"{table.origin} has more than {MAX_COLUMNS:,} columns. Save it as npz.")
    if any(re.search(r":\w+(\(.*\))?\{[^}]*$", cell) for cell in first_row):
        problem = f"a header with {separator!r} within braces needs double quotes"
        raise InputError(f"{table.origin}: {problem}.")
    dialect = Dialect(separator, (), len(comments), titles)
    is_networkx = schema.layout == "networkx"
    grid = _parse_networkx_edges(body) if is_networkx else _parse_csv(table, body, dialect)
    cells = np.frompyfunc(str.strip, 1, 1)(np.where(pd.isna(grid), "", grid))
    for column in (column for column in cells.T if "'" in "".join(column)):
        column[:] = map_distinct(column, unescape_formula)
    table = _fill_table(table, cells, (cells != "").any(axis=1), dialect)
    if schema.header != "comment":
        return table
    return rename_columns(table, split_comment_header(comments, separator), "its last comment")


def rename_columns(table: Table, header: list[str], header_origin: str) -> Table:
    """Return a grid without a header row, with the column names in `header`."""
    if len(table.columns) > len(header):
        raise InputError(f"{table.origin} has more columns than {header_origin}. Name them there.")
    names = make_unique_names(header)[: len(table.columns)]
    dialect = table.dialect and table.dialect._replace(columns=names)
    frame = table.frame.set_axis(names, axis=1)
    return replace(table, frame=frame, has_header=True, dialect=dialect, raw=None)


def _fill_table(table: Table, cells: np.ndarray, is_filled: np.ndarray, dialect: Dialect) -> Table:
    row_numbers = np.arange(len(cells)) + dialect.comment_line_count + len(dialect.title_rows) + 1
    columns = [str(number + 1) for number in range(cells.shape[1])]
    frame = pd.DataFrame(cells, row_numbers, columns, dtype=object, copy=False)[is_filled]
    raw = replace(table, frame=frame, has_header=False, dialect=dialect, raw=None)
    titles = filter(None, (" ".join(row).strip()[:200] for row in dialect.title_rows))
    return replace(raw, unread=dict.fromkeys(titles, ABOVE_TABLE), raw=raw if len(raw) else None)


def _parse_csv(table: Table, body: str, dialect: Dialect) -> np.ndarray:
    try:
        return pd.read_csv(
            io.BytesIO(body.encode(errors="replace")),
            sep=r"\s+" if dialect.separator == " " else dialect.separator,
            header=None,
            skiprows=len(dialect.title_rows),
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        ).to_numpy()
    except (pd.errors.ParserError, pd.errors.EmptyDataError) as error:
        problem = f" is not a table: {str(error).strip()}"
        if match := re.search(r"Expected (\d+) fields in line (\d+), saw (\d+)", problem):
            problem = (
                f", row {int(match[2]) + dialect.comment_line_count}: {match[3]} cells, but the "
                f"table has {match[1]} columns. Put text that holds {dialect.separator!r} in "
                f"double quotes, or name every column in the header. {format_layout_advice()}"
            )
        elif match := re.search(r"EOF inside string starting at row (\d+)", problem):
            row = int(match[1]) + dialect.comment_line_count + 1
            problem = f", row {row}: a double quote is never closed. Close it."
        raise InputError(f"{table.origin}{problem}") from None


def _parse_networkx_edges(body: str) -> np.ndarray:
    """Return two endpoints and a weight, which is empty if the edge has none, for each line."""
    pairs = (([*s.split(" ", 2), ""], _NETWORKX_WEIGHT.search(s)) for s in iterate_lines(body))
    return np.array([[*row[:2], weight[1] if weight else ""] for row, weight in pairs], object)


def read_workbook(path: Path) -> list[Table]:
    """Return every non-empty sheet with its cells' types. A hidden one has the role `unused`."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    def clean_cell(cell: object) -> object:
        return unescape_formula(cell.strip()) or None if isinstance(cell, str) else cell

    tables = []
    try:
        with files.open_file(path) as file:
            if zipfile.is_zipfile(file):
                size = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
                files.validate_size(path, size, files.MAX_TABLE_BYTES)
            file.seek(0)
            workbook = CalamineWorkbook.from_filelike(file)
        for sheet in workbook.sheets_metadata:
            cells = workbook.get_sheet_by_name(sheet.name, load_merged_cells=False)
            rows = [[*map(clean_cell, row)] for row in cells.to_python(skip_empty_area=False)]
            frame = pd.DataFrame(rows, range(1, len(rows) + 1), dtype=object).rename(columns=str)
            if first_row := frame.first_valid_index():
                table = Table(sheet.name, f"{path}, sheet {sheet.name}", frame.loc[first_row:])
                if sheet.visible != SheetVisibleEnum.Visible:
                    table.schema.assign(HIDDEN, role="unused")
                tables.append(replace(table, path=path))
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read {path} as a workbook: {error}. Save it again.") from None
    return tables


def remove_sheet_titles(sheet: Table) -> Table:
    """Return a result of `read_workbook` without the title rows that its schema counts."""
    title_count = sheet.schema.title_rows or 0
    dialect = Dialect("", (), sheet.frame.index[0] - 1, sheet.get_text_rows(title_count))
    cells = sheet.frame.to_numpy()[title_count:]
    return _fill_table(sheet, cells, pd.notna(cells).any(axis=1), dialect)


def list_adjacency_lines(text: str) -> dict[int, str]:
    """Return the lines that are neither empty nor comments, by line number."""
    lines = text.split("\n")
    # networkx starts with a comment behind a bare #, followed by one with the time.
    prefixes = ("```", "#") if "".join(lines[1:2]).startswith("# GMT") else "```"
    return {
        number: line
        for number, line in enumerate(lines, start=1)
        if line.strip() and not (_COMMENT.match(line) or line.startswith(prefixes))
    }


def split_adjacency_lines(lines: dict[int, str], separator: str) -> dict[int, list[str]]:
    """Return the non-empty cells of each line that has any."""
    rows = {n: [*filter(None, *split_rows(line, separator))] for n, line in lines.items()}
    return {number: cells for number, cells in rows.items() if cells}


def parse_adjacency_list(table: Table, text: str) -> Table:
    """Return lines of a node and its neighbours as an edge list. SIF has a relation in between."""
    schema, edges = table.schema, []
    rows = [*split_adjacency_lines(list_adjacency_lines(text), schema.separator or " ").items()]
    title_count, is_sif = schema.title_rows or 0, schema.layout == "sif"
    for number, (node, *others) in rows[title_count + bool(schema.header) :]:
        relation = others.pop(0) if is_sif and others else ""
        edges += [(number, node, other, relation) for other in others or [""]]
    frame = pd.DataFrame(edges, columns=["line", "source", "target", "relation"], dtype=object)
    unread = {" ".join(cells): ABOVE_TABLE for _, cells in rows[:title_count]}
    frame = frame.set_index("line").iloc[:, : 2 + is_sif]
    return replace(table, frame=frame, unit="line", unread=unread)


def get_matrix_cells(table: Table) -> np.ndarray:
    """Return all cells as text, the header included."""
    grid = np.column_stack([table.get_text(name) for name in table.columns])
    names = ["" if name in SAVED_INDEX_NAMES else name for name in table.columns]
    return np.vstack([to_text_array(names), grid]) if table.has_header else grid


def split_matrix(
    grid: np.ndarray, matrix_ids: str | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Return the row ids, the column ids and the weights (None unless all are numbers)."""
    if matrix_ids == "both":
        row_ids, column_ids, body = grid[1:, 0], grid[0, 1:], grid[1:, 1:]
    elif matrix_ids == "header" and len(grid) == grid.shape[1] + 1:
        row_ids, column_ids, body = grid[0], grid[0], grid[1:]
    else:
        row_ids, column_ids = (to_text_array(map(str, range(count))) for count in grid.shape)
        body = grid
    weights, failed = coerce_numbers(body.ravel(), decimal_comma=True)
    return row_ids, column_ids, None if failed.any() else np.nan_to_num(weights).reshape(body.shape)


def convert_matrix(table: Table) -> Table:
    """Return an adjacency matrix as an edge list with the columns `row`, `column` and `weight`."""
    row_ids, column_ids, weights = split_matrix(get_matrix_cells(table), table.schema.matrix_ids)
    if weights is None:
        raise InputError(f"{table.origin} is not a matrix: not all of its cells are numbers.")
    rows, columns = np.nonzero(weights)
    edges = {"row": row_ids[rows], "column": column_ids[columns], "weight": weights[rows, columns]}
    # Rows with one endpoint keep the nodes that have no edge.
    nodes = map(pd.DataFrame, ({"row": row_ids}, {"column": column_ids}))
    frame = pd.concat([pd.DataFrame(edges, rows), *nodes]).rename(index=lambda row: row + 1)
    return replace(table, frame=frame, has_header=True, unit="matrix row", raw=None)
