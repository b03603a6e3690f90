"""Read the tables and declared keys of a SQLite file, without writing to it."""

import os
import shutil
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from alenv.io.names import INDEX, make_unique_names
from alenv.io.readers import files
from alenv.io.readers.frames import drop_opaque_columns
from alenv.io.schema import ForeignKey
from alenv.io.table import Table
from alenv.io.values import map_distinct, to_text
from alenv.utils.errors import InputError

SIGNATURE = b"SQLite format 3\0"
_DECLARED = "declared in the database"


def read_sqlite(path: Path) -> tuple[list[Table], dict[str, str]]:
    """Return every ordinary table that has rows, and the reason for skipping each other."""
    tables, unread = {}, {}
    query = """select name, list.type, not wr
        from sqlite_schema as objects join pragma_table_list as list using (name)
        where name not glob 'sqlite_*' and objects.type in ('table', 'view')
        order by objects.rowid"""
    try:
        with files.open_file(path), _connect(path.resolve()) as connection:
            for name, table_type, has_rowid in connection.execute(query).fetchall():
                if table_type != "table":
                    unread[f"{path}, table {name}"] = "a view or a virtual table"
                    continue
                table = _read_table(connection, path, name, has_rowid)
                # An empty table of this name declares a graph without edges, as edges.csv does.
                if len(table) or _fold_case(name) == b"edges":
                    tables[_fold_case(name)] = table
                else:
                    unread[f"{path}, table {name}"] = "empty"
            for key in tables:
                _add_foreign_keys(connection, key, tables)
    except sqlite3.Error as error:
        raise InputError(f"Cannot read {path} as SQLite: {error}. Export it again.") from None
    return [*map(drop_opaque_columns, tables.values())], unread


@contextmanager
def _connect(path: Path) -> Iterator[sqlite3.Connection]:
    with ExitStack() as stack:
        # Reading in WAL mode (byte 18 is 2) creates files beside the database.
        with path.open("rb") as file:
            uses_wal = file.read(19)[18:] == b"\2"
        can_write = os.access(path.parent, os.W_OK, effective_ids=os.name == "posix")
        if uses_wal and not can_write and not Path(f"{path}-shm").exists():
            directory = Path(stack.enter_context(TemporaryDirectory()))
            for part in filter(Path.exists, (path, Path(f"{path}-wal"))):
                shutil.copyfile(part, directory / part.name)
            path = directory / path.name
        connection = sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)
        stack.enter_context(closing(connection))
        connection.execute("pragma trusted_schema = off")
        connection.execute("begin")  # All tables come from one snapshot.
        yield connection


def _fold_case(name: str) -> bytes:
    """SQLite compares identifiers case-insensitively in ASCII only."""
    return name.encode().lower()


def _quote(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))


def _read_table(connection: sqlite3.Connection, path: Path, name: str, has_rowid: bool) -> Table:
    """Rows are numbered by their rowid, which stays the same when other rows are deleted."""
    row_number = "_rowid_" if has_rowid else "row_number() over ()"
    cursor = connection.execute(f"select {row_number}, * from {_quote(name)}")
    # A column may mix types, and the object dtype keeps 64-bit integers beside NULL exact.
    columns = make_unique_names(column[0] for column in cursor.description[1:])
    frame = pd.DataFrame(cursor.fetchall(), columns=["", *columns], dtype=object)
    frame = frame.set_index("").rename_axis(None)
    table = Table(name, f"{path}, table {name}", frame, path=path)
    if name[-1:].isdigit():  # Unlike files, database tables do not come in numbered parts.
        table.schema.node_type = name
    if len(key := _get_primary_key(connection, name)) == 1:
        table.schema.assign(_DECLARED, primary_key=key[0])
    return replace(table, declared_key=key)


def _get_primary_key(connection: sqlite3.Connection, name: str) -> list[str]:
    query = "select name from pragma_table_xinfo(?) where pk order by pk"
    return [row[0] for row in connection.execute(query, [name])]


def _add_foreign_keys(
    connection: sqlite3.Connection, key: bytes, tables: dict[bytes, Table]
) -> None:
    query = 'select id, "table", "from", "to" from pragma_foreign_key_list(?) order by id, seq'
    declared = connection.execute(query, [tables[key].name]).fetchall()
    for _, rows in groupby(declared, key=lambda row: row[0]):
        _, (parent_name, *_), columns, referenced = map(list, zip(*rows, strict=True))
        referenced = referenced if referenced[0] else _get_primary_key(connection, parent_name)
        parent = tables.get(parent_key := _fold_case(parent_name))
        columns = _resolve_columns(tables[key], columns)
        referenced = _resolve_columns(parent, referenced) if parent else []
        if len(referenced) != len(columns):  # SQLite checks this only when a row is written.
            reason = f"{parent_name} is not a table with rows and with the referenced columns"
            tables[key].unread[f"the foreign key {'/'.join(columns)}"] = reason
            continue
        for pair in zip(columns, referenced, strict=True):
            tables[key] = _match_spelling(connection, tables[key], tables[parent_key], *pair)
        tables[parent_key], parent_column = tables[parent_key].with_composite(referenced)
        tables[key], column = tables[key].with_composite(columns)
        parent = tables[parent_key]
        if not parent.schema.primary_key:
            primary_key = parent_column if all(parent.get_text(parent_column)) else INDEX
            parent.schema.assign("referenced by a foreign key", primary_key=primary_key)
        foreign_key = ForeignKey(parent.node_type, parent_column, reason=_DECLARED)
        tables[key].schema.foreign_keys[column] = foreign_key


def _resolve_columns(table: Table, names: Sequence[str]) -> list[str]:
    columns = {_fold_case(column): column for column in table.columns}
    return [columns[key] for key in map(_fold_case, names) if key in columns]


def _match_spelling(
    connection: sqlite3.Connection, child: Table, parent: Table, column: str, referenced: str
) -> Table:
    """Replace values by the keys that they equal under the parent's affinity and collation."""
    if child.get_distinct(column) <= (keys := parent.get_distinct(referenced)):
        return child
    query = f"""select child.value, parent.value
        from (select distinct {_quote(column)} collate binary as value
            from {_quote(child.name)}) as child
        join (select distinct {_quote(referenced)} as value from {_quote(parent.name)}) as parent
        on parent.value = +child.value"""
    with suppress(sqlite3.OperationalError):  # The collation may be application-defined.
        matches = {to_text(a): to_text(b) for a, b in connection.execute(query)}
        cells = map_distinct(
            child.get_text(column), lambda x: x if x in keys else matches.get(x, x)
        )
        return child.with_column(column, cells)
    return child
