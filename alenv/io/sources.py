"""Collect the tables of a file, a directory or a dict of frames, and give each its schema.

Text cannot be split into cells without a separator, so each file is first read, then its dialect
is inferred or taken from the stored schema, and then it is parsed.
"""

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import pandas as pd

from alenv.io.inference import dialect
from alenv.io.names import get_table_role
from alenv.io.options import LoadOptions, format_option
from alenv.io.readers import files, grids, markup, neo4j, sqlite
from alenv.io.readers.frames import read_dataframe, read_parquet
from alenv.io.schema import UNUSED_ROLE, TableSchema
from alenv.io.table import Source, Table
from alenv.utils.errors import InputError

_ROLE_REASONS = {"edges": "the source's only table", "nodes": "passed as a node table"}


class SourceReader:
    """Fills a `Source`.

    Args:
        options: Overrides for the schema.
        stored: Table schemas by name, which replace those that the readers declare.
    """

    def __init__(self, options: LoadOptions, stored: Mapping[str, TableSchema]) -> None:
        self.source, self._options, self._stored = Source("graph"), options, stored
        self._node_paths = [Path(x) for x in options.nodes if isinstance(x, str | os.PathLike)]
        self._name_counts: Counter[str] = Counter()

    def read_source(self, data: object) -> Source:
        """Read `data` and the node tables in the options: paths, frames or dicts of frames."""
        source, options = self.source, self._options
        if isinstance(data, str | os.PathLike):
            self._read_path(Path(data))
        else:
            self._read_frames(data, "edges")
        for nodes in options.nodes:
            if isinstance(nodes, str | os.PathLike):
                self.read_file(Path(nodes), "nodes")
            else:
                self._read_frames(nodes, "nodes")
        source.remove_skipped_tables()
        is_text = any(table.dialect or table.unit == "line" for table in source.tables)
        if not is_text and (options.header is not None or options.layout == "adjacency"):
            both = f"{format_option('header')} and {format_option('layout', 'adjacency')}"
            raise InputError(f"{both} apply to delimited text only. Remove them.")
        return source

    def read_file(self, path: Path, role: str | None = None) -> None:
        """Read a table file, or each sheet of a workbook. `role` is that of a passed file."""
        table = Table(files.get_stem(path), str(path), pd.DataFrame(), path=path)
        suffix = files.get_suffix(path)
        if suffix in files.WORKBOOK_SUFFIXES:
            sheets = dialect.select_sheets(grids.read_workbook(path), path)
            used_count = sum(not sheet.schema.role for sheet in sheets)
            role = None if role == "edges" and used_count > 1 else role
            for sheet in [*sheets, *[table] * (not used_count)]:
                if len(sheet := self._attach_schema(sheet, role)):
                    dialect.infer_sheet_titles(sheet, self._options)
                    sheet = grids.remove_sheet_titles(sheet)
                self._add_table(sheet)
        elif files.is_parquet(path):
            self._add_table(self._attach_schema(read_parquet(path), role))
        else:
            if suffix_role := self.source.is_directory and get_table_role(suffix):
                table.schema.assign("from the file's suffix", role=suffix_role)
            self._add_table(self._parse_text(self._attach_schema(table, role), path))

    def _parse_text(self, table: Table, path: Path) -> Table:
        text = files.read_text(path, self._options.encoding)
        dialect.infer_dialect(table, text, files.get_suffix(path), self._options)
        is_adjacency_list = table.schema.layout in files.ADJACENCY_LAYOUTS.values()
        parse = grids.parse_adjacency_list if is_adjacency_list else grids.parse_delimited
        return parse(table, text)

    def _attach_schema(self, table: Table, role: str | None = None) -> Table:
        """Register the table's schema under a unique name, taking the stored one if it exists."""
        if role:
            table.schema.assign_default(_ROLE_REASONS[role], role=role)
        self._name_counts[table.name] += 1
        count, schemas = self._name_counts[table.name], self.source.schemas
        name = table.name if count == 1 else f"{table.name} ({count})"
        is_passed = role and table.origin == str(table.path) and not self.source.is_directory
        if is_passed and name not in self._stored:  # Such as this week's export.
            claimed_names = {*schemas, *map(files.get_stem, self._node_paths)}
            name = next((other for other in self._stored if other not in claimed_names), name)
        schemas[name] = self._stored.get(name, table.schema)
        return replace(table, schema=schemas[name])

    def _add_table(self, table: Table) -> None:
        table, nodes = neo4j.split_apoc_export(neo4j.join_composite_ids(table))
        self.source.tables += [table] if nodes is None else [table, self._attach_schema(nodes)]

    def _read_path(self, path: Path) -> None:
        source, options, suffix = self.source, self._options, files.get_suffix(path)
        source.name = files.get_stem(path)
        if path.is_dir() and not files.is_parquet(path):
            source.name, source.is_directory = path.resolve().name, True
            self._read_directory(path)
        elif suffix in files.SQLITE_SUFFIXES or files.has_signature(path, sqlite.SIGNATURE):
            tables, source.unread = sqlite.read_sqlite(path)
            for table in tables:
                self._add_table(self._attach_schema(table))
        elif suffix not in files.MARKUP_SUFFIXES:
            self.read_file(path, "edges")
        elif options.nodes:
            raise InputError(f"{path} already lists the nodes. Remove {format_option('nodes')}.")
        else:
            edges, nodes = map(self._attach_schema, markup.read_markup(path, options.encoding))
            dialect.infer_markup_id(nodes, options)
            source.tables = markup.replace_ids(edges, nodes)

    def _read_frames(self, frames: object, role: str) -> None:
        if isinstance(frames, pd.DataFrame):
            table = read_dataframe(frames, role, f"the frame of {role}")
            return self._add_table(self._attach_schema(table, role))
        if not isinstance(frames, Mapping):
            raise InputError(f"A node table is a path or a frame, not a {type(frames).__name__}.")
        for name, frame in frames.items():
            if not isinstance(frame, pd.DataFrame) or not isinstance(name, str):
                raise InputError(
                    f"Cannot load a graph from a dict in which {name!r} is a "
                    f"{type(frame).__name__}. Map each table's name to a pandas frame."
                )
            table = read_dataframe(frame, name, f"the frame {name!r}")
            self._add_table(self._attach_schema(table, role if role == "nodes" else None))
        return None

    def _read_directory(self, directory: Path) -> None:
        passed = {path.resolve() for path in self._node_paths}
        paths = [path for path in sorted(directory.iterdir()) if path.name[0] not in ".~"]
        paths = [path for path in paths if path.resolve() not in passed]
        stems = {path: files.get_stem(path) for path in paths if files.is_table(path)}
        header_files = neo4j.find_header_files(list(stems))
        self.source.files += dict.fromkeys(header_files.values())
        for path in (path for path in paths if path not in header_files.values()):
            stem, suffix = files.get_stem(path), files.get_suffix(path)
            role = get_table_role(suffix) or get_table_role(stem)
            if path not in stems:
                if role == "edges" and stem not in stems.values():
                    _validate_not_edges(path)
                reason = "a directory" if path.is_dir() else dialect.NOT_A_TABLE
                self.source.unread[str(path)] = reason
            elif role == "nodes" and self._options.nodes:
                self.source.unread[str(path)] = f"replaced by {format_option('nodes')}"
            elif header := header_files.get(path):
                self._read_with_header_file(path, header)
            else:
                self._read_member(path, role, [*stems.values()])

    def _read_member(self, path: Path, role: str | None, stems: list[str]) -> None:
        """Read a table file of a directory, unless it is skipped. `role` is from its name."""
        stem, source = files.get_stem(path), self.source
        stored = self._stored.get(stem) if stems.count(stem) == 1 else None
        reason = dialect.find_skip_reason(path, stems)
        if not (stored.role == "unused" if stored else reason):
            try:
                return self.read_file(path)
            except InputError as error:
                if role == "labels":  # `read_labels` reports the fault.
                    source.schemas.pop(stem, None)
                    return source.label_files.append(path)
                if stored or role or files.get_suffix(path) != ".txt":
                    raise  # It may hold edges, so it must not be skipped.
                reason = str(error).replace(str(path), "it")
        source.unread[str(path)] = reason or UNUSED_ROLE
        if stems.count(stem) == 1:
            source.schemas[stem] = TableSchema("unused", reasons={"role": reason})
        return None

    def _read_with_header_file(self, path: Path, header_path: Path) -> None:
        name = neo4j.HEADER_WORD.sub("", files.get_stem(header_path))
        table = Table(name, str(path), pd.DataFrame(), path=path)
        header = self._parse_text(replace(table, schema=TableSchema()), header_path).first_row
        table = self._parse_text(self._attach_schema(table), path)
        self._add_table(grids.rename_columns(table, header, str(header_path)))


def _validate_not_edges(path: Path) -> None:
    """Skipping edges in a form that a directory cannot hold would give a smaller graph."""
    files.validate_format(path)
    graph_suffixes = (*files.MARKUP_SUFFIXES, *files.SQLITE_SUFFIXES, ".npz")
    if path.is_dir() or files.get_suffix(path) in graph_suffixes:
        raise InputError(
            f"{path} seems to hold edges, but only the tables in the directory itself are read. "
            "Move its tables there, or move it away."
        )
