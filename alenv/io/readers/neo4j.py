"""The conventions of Neo4j's CSV files: header files, composite ids and APOC's single table."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from alenv.io.names import normalize_name
from alenv.io.readers import files
from alenv.io.schema import TableSchema
from alenv.io.table import Table

HEADER_WORD = re.compile(r"[\W_]headers?(?![a-z])|^headers?[\W_]", re.IGNORECASE)


def find_header_files(paths: Sequence[Path]) -> dict[Path, Path]:
    """Map `people.csv` or `people-part1.csv` to `people-header.csv`, if that has one line."""
    header_files: dict[Path, Path] = {}
    for header in paths:
        name, is_header = HEADER_WORD.subn("", files.get_stem(header))
        if is_header and header.is_file() and header.stat().st_size < 100_000:
            with files.open_file(header) as file:
                is_header = len(file.read().strip(b"\0\r\n").splitlines()) == 1
            part = re.compile(re.escape(name) + r"([\W_]+(part)?[\W_]*\d+|[\W_]data)?")
            header_files |= {
                p: header for p in paths if is_header and part.fullmatch(files.get_stem(p))
            }
    return header_files


def join_composite_ids(table: Table) -> Table:
    """Concatenate the parts of an id that has several columns."""
    fields = [normalize_name(cell) for cell in table.first_row if ":" in cell]
    for field in (":id", ":startid", ":endid"):
        if fields.count(field) > 1:
            table = table.with_header(True)
            first, *others = parts = [c for c in table.columns if normalize_name(c) == field]
            ids = np.add.reduce([*map(table.get_text, parts)])
            table = table.with_column(first, ids).drop_columns(others)
    return table


def split_apoc_export(table: Table) -> tuple[Table, Table | None]:
    """Return the edge rows and the node rows of an APOC export; any other table and None."""
    if not {"_id", "_start", "_end"} <= set(table.first_row):
        return table, None
    table = table.with_header(True)
    table.schema.assign_default("the rows of an APOC export with _start", role="edges")
    is_edge, tail = table.get_text("_start") != "", table.columns[table.columns.index("_start") :]
    edge_columns = {name for name in tail if not any(table.get_text(name)[~is_edge])}
    edges = table.select_rows(is_edge).drop_columns(set(table.columns) - edge_columns)
    nodes = table.select_rows(~is_edge).drop_columns(edge_columns)
    return edges, replace(nodes, schema=TableSchema("nodes")) if len(nodes) else None
