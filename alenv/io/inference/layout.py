"""Infer whether text has a header row, and whether an edge table is a matrix."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import compress

import numpy as np

from alenv.io import names
from alenv.io.options import LoadOptions, format_option
from alenv.io.readers import grids
from alenv.io.schema import REQUESTED
from alenv.io.table import Table
from alenv.io.values import MISSING_MARKERS, are_numbers
from alenv.utils.errors import InputError

_SAMPLE_SIZE = 2_000
_MAX_EDGE_LIST_WIDTH = 4
"""Without a header: two endpoints, a weight and a time."""


def infer_headers(tables: Sequence[Table], options: LoadOptions) -> list[Table]:
    """Return the tables with the first row of text as column names wherever it is a header."""

    @cache
    def get_id_cells(table: Table) -> set[str]:
        cells = zip(table.columns, table.first_row, strict=False)
        columns = [c for i, (c, cell) in enumerate(cells) if i < 3 or names.is_id_name(cell)]
        return {cell for column in columns for cell in table.get_text(column)[bool(table.raw) :]}

    def is_known_id(table: Table, cell: str) -> bool:
        return any(cell in get_id_cells(other) for other in tables if other is not table)

    for table in (table for table in tables if table.raw):
        is_known = names.is_known_header(table.first_row, options.expected_columns)
        role = table.schema.role
        if options.header is not None and (role == "edges" or not (role or is_known)):
            table.schema.assign(REQUESTED, header=options.header)
        elif table.schema.header is None:
            header, reason = _detect_header(table, options, partial(is_known_id, table))
            table.schema.assign(reason, header=header)
    return [table.with_header(bool(table.schema.header)) for table in tables]


def _detect_header(
    table: Table, options: LoadOptions, is_known_id: Callable[[str], bool]
) -> tuple[bool, str]:
    first_row, role = table.first_row, table.schema.role
    is_known = names.is_known_header(first_row, options.expected_columns)
    body = [table.get_text(column)[1:] for column in table.columns]
    pairs = [*zip(first_row, body, strict=True)][:100]
    recurs = [bool(cell) and any(cell in c for c in (*body[:2], cells)) for cell, cells in pairs]
    id_names = [cell for cell in first_row if names.is_id_name(cell) and not re.search(r"\d", cell)]
    if is_known or (id_names and not any(recurs)):
        return True, "it has conventional column names"
    if len(table) == 1:
        return False, "it is the only row"
    # For each of the first two columns whose ids another table has: whether it has the first too.
    is_linked = [np.mean([*map(is_known_id, cells[:50])]) > 0.5 for cells in body[:2]]
    found_flags = [*map(is_known_id, compress(first_row, is_linked))]
    if (
        found_flags
        and all(found_flags)
        and first_row[0]
        and (len(found_flags) == 2 or role != "edges")
    ):
        return False, "another table has the ids in the first row"
    if not any(recurs) and not any(are_numbers([cell]) for cell in first_row if cell):
        named = (cells[:200] for cell, cells in pairs if cell and cell not in MISSING_MARKERS)
        if any(any(cells) and are_numbers(cells) for cells in named):
            return True, "the first row has text above numbers"
        has_repeats = any(len(set(cells)) < len(cells) for cells in body) and role != "edges"
        is_strict = options.unknown_ids in (None, "refuse")
        if (
            found_flags
            and not any(found_flags)
            and (is_strict if len(found_flags) == 2 else has_repeats)
        ):
            return True, "no other table has the ids in the first row"
    get_shape = partial(re.sub, r"\d+", "0")
    shapes = Counter(get_shape(x) for cells in body[:2] for x in cells[:_SAMPLE_SIZE] if x)
    matches_body = any(recurs[:2]) or any(shapes[get_shape(cell)] for cell in first_row[:2])
    if not first_row[0] or (not matches_body and max(shapes.values(), default=0) > 1):
        return True, "the first row is unlike the others"
    return False, "the first row is like the others"


def infer_layout(table: Table, options: LoadOptions) -> Table:
    """Return an edge table with one edge in each row.

    Raises:
        InputError: If the first two columns would give only some of the table's edges.
    """
    is_settled = (
        options.layout or options.from_column or table.find_column_pair(names.ENDPOINT_NAMES)
    )
    if options.layout == "matrix" or (not is_settled and _is_matrix(table)):
        table.schema.assign(REQUESTED if options.layout else "a square of numbers", layout="matrix")
        return convert_to_edges(table)
    if not is_settled and _has_further_ids(table):
        source = format_option("from_column", 1)
        pair = f"{source} {format_option('to_column', 2)}"
        triple = f"{source} {format_option('relation_column', 2)} {format_option('to_column', 3)}"
        raise InputError(
            f"{table.origin} has more than two node ids in a row, so it is not a plain edge list. "
            f"{grids.format_layout_advice()} For an edge list, number its columns: {pair}, or for "
            f"triples {triple}."
        )
    return table


def convert_to_edges(matrix: Table) -> Table:
    """Return a matrix as an edge list, inferring `matrix_ids` if its schema lacks that."""
    matrix_ids = _find_matrix_ids(grids.get_matrix_cells(matrix))
    matrix.schema.assign_default("from the first row and column", matrix_ids=matrix_ids)
    return grids.convert_matrix(matrix)


def _find_matrix_ids(grid: np.ndarray) -> str:
    top, side = grid[0], grid[:, 0]
    has_corner = not top[0] or not are_numbers(top[:1])
    if {*top[1:]} == {*side[1:]} and len({*top[1:]}) == len(top) - 1 > 2 - has_corner:
        return "both"
    is_counter = [*top] == [*map(str, range(len(top)))]
    if len(side) == len(top) + 1 and (has_corner or is_counter):
        return "header"
    return "both" if has_corner else "none"


def _is_matrix(table: Table) -> bool:
    width = len(table.columns)
    if width < 3 or abs(len(table) - width) > 1:
        return False
    grid = grids.get_matrix_cells(table)
    row_ids, column_ids, weights = grids.split_matrix(grid, _find_matrix_ids(grid))
    if weights is None or {*row_ids} != {*column_ids} or len(row_ids) != len(column_ids):
        return False
    is_plain = bool(np.isin(weights, (0, 1)).all() or (weights == weights.T).all())
    return is_plain or width > _MAX_EDGE_LIST_WIDTH or len(column_ids) < width


def _has_further_ids(table: Table) -> bool:
    """Whether a table without a header has node ids beyond its first two columns."""
    title_rows = table.dialect.title_rows if table.dialect else ()
    if table.has_header or len(table.columns) < (2 if title_rows else 3):
        return False
    first, second, *extra_columns = (
        table.get_text(column)[:_SAMPLE_SIZE] for column in table.columns
    )
    ids = set.union(*map(table.get_distinct, table.columns[:2]))
    one_row_each = len(set(first)) == len(first)
    gap_count = sum("" in cells for cells in extra_columns)
    is_binary = {*first, *second} <= {"0", "1", "0.0", "1.0"}
    is_wide = len(table.columns) > _MAX_EDGE_LIST_WIDTH and (one_row_each or is_binary)
    if gap_count > 1 or is_wide or any(len(ids & {*row}) > 1 for row in title_rows):
        return True
    for values in (set(cells) - {""} for cells in extra_columns):
        if not are_numbers(values):
            is_triple = (
                len(extra_columns) == 1
                and len(values) > len({*second})
                and not {*first} & {*second}
            )
            if (gap_count and one_row_each) or is_triple or len(ids & values) > len(values) / 2:
                return True
        # Small weights equal ids by chance, but they repeat.
        is_varied = gap_count or len(ids & values) > max(len(first) / 3, 3)
        if one_row_each and is_varied and all(map(str.isdigit, values)):
            return True
    return False
