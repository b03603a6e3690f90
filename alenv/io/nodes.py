"""Number the nodes of each type and gather their columns, as the table schemas specify."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import count

import numpy as np
import pandas as pd

from alenv.io import names
from alenv.io.options import NO_COLUMN, format_option
from alenv.io.table import Table
from alenv.io.values import map_distinct, split_cell, to_text
from alenv.utils.errors import InputError
from alenv.utils.text import format_list

MAX_TYPES_PER_COLUMN = 50
UNKNOWN, AMBIGUOUS, EMPTY = -1, -2, -3
TYPE_SHIFT = 32
"""A node key is `type_code << TYPE_SHIFT | index within the type`, or a negative code above."""
INDEX_MASK = (1 << TYPE_SHIFT) - 1
FOOTER = re.compile(r"(grand )?totals?:?|```", re.IGNORECASE)


class NodeIndex:
    """Maps ids to node keys, within a node type, an id space, or "" for all nodes."""

    def __init__(self) -> None:
        self.ids: dict[str, list[str]] = {}
        self._spaces: dict[str, dict[str, int]] = defaultdict(dict)
        self._pending: dict[str, list[dict[str, int]]] = defaultdict(list)

    def add(self, ids: Sequence[str], node_type: str, *spaces: str) -> None:
        """Append nodes to `node_type`, and make them visible in `spaces` too."""
        existing = self.ids.setdefault(node_type, [])
        start = list(self.ids).index(node_type) << TYPE_SHIFT | len(existing)
        keys = dict(zip(ids, count(start)))
        existing.extend(ids)
        for space in {"", node_type, *spaces}:
            self._pending[space].append(keys)

    def get_keys(self, space: str) -> dict[str, int]:
        """Return the key of each id in `space`. It is built on demand, as few spaces are used."""
        merged = self._spaces[space]
        for keys in self._pending.pop(space, ()):
            merged |= keys | dict.fromkeys(merged.keys() & keys.keys(), AMBIGUOUS)
        return merged

    def find(self, ids: np.ndarray, space: str, blanks: Collection[str]) -> np.ndarray:
        """Return the key of each id: `EMPTY` for unlisted `blanks`, and `UNKNOWN` for others."""
        get_key = self.get_keys(space).get
        return np.array([get_key(x, EMPTY if x in blanks else UNKNOWN) for x in ids], np.int64)


def group_rows(types: np.ndarray | str) -> dict[str, np.ndarray | slice]:
    """Return the rows of each node type, in order of appearance."""
    if isinstance(types, str):
        return {types: slice(None)}
    codes, distinct = pd.factorize(types)
    if len(distinct) > MAX_TYPES_PER_COLUMN:
        raise InputError(
            f"A column holds {len(distinct):,} node types ({format_list(distinct, 3)}); the limit "
            f"is {MAX_TYPES_PER_COLUMN}. If it is an attribute, pass "
            f"{format_option('type_column', NO_COLUMN)}."
        )
    return {name: codes == code for code, name in enumerate(distinct)}


def get_node_types(table: Table) -> tuple[np.ndarray | str, list[str]]:
    """Return the type of each row or of all rows, and the further Neo4j labels of some rows."""
    if not (column := table.schema.type_column):
        return table.node_type, []
    cells, preferred = table.get_text(column), table.schema.preferred_type
    is_neo4j = names.normalize_name(column) in (*names.DECLARED_TYPE_NAMES, "labels")
    if not is_neo4j and cells[0][:1] != ":":
        advice = f", or pass {format_option('type_column', NO_COLUMN)}"
        table.validate_filled(cells == "", f"node type in {column!r}", advice)
        return cells, []
    labels = {cell: split_cell(cell, ";:") or [table.node_type] for cell in set(cells)}
    chosen = {
        cell: preferred if preferred in node_types else node_types[0]
        for cell, node_types in labels.items()
    }
    further = {label for cell in labels for label in labels[cell] if label != chosen[cell]}
    return map_distinct(cells, chosen.__getitem__), sorted(further)


def find_first_rows(table: Table, types: np.ndarray | str = "") -> np.ndarray:
    """Return, for each row, the position of the first row of the same node."""
    codes = pd.factorize(table.get_ids(table.key))[0]
    if not isinstance(types, str):
        codes = pd.factorize(codes * len(table) + pd.factorize(types)[0])[0]
    return np.unique(codes, return_index=True)[1][codes]


def index_nodes(table: Table, index: NodeIndex, label_columns: Sequence[str]) -> dict[str, Table]:
    """Add the nodes of a node table to `index`, and return one row per node for each type."""
    key = table.key
    table.validate_filled(table.get_ids(key) == "", f"id in {key!r}")
    types, further = get_node_types(table)
    table.unread.update(dict.fromkeys(further, "a second type of some nodes; it can be the target"))
    first_rows = find_first_rows(table, types)
    if not (is_first := first_rows == np.arange(len(table))).all():
        varying = _find_varying_columns(table, first_rows, label_columns)
        table.unread.update(dict.fromkeys(varying, "differs between the rows of one node"))
        table = table.drop_columns(varying).select_rows(is_first)
        types = types if isinstance(types, str) else types[is_first]
    parts = {}
    for node_type, rows in group_rows(types).items():
        parts[node_type] = part = table if isinstance(rows, slice) else table.select_rows(rows)
        ids = table.get_ids(key)[rows]
        if node_type in index.ids:
            for row in np.flatnonzero(index.find(ids, node_type, ()) >= 0)[:1]:
                raise InputError(
                    f"{part.locate_row(row)}: the {node_type} {ids[row]!r} is also in another "
                    "node table. Keep one row for it."
                )
        index.add(ids.tolist(), node_type, table.node_type, names.get_id_space(key))
    return parts


def _find_varying_columns(table: Table, first_rows: np.ndarray, labels: Sequence[str]) -> list[str]:
    """A node may be repeated with other values only in a table with one row per link."""
    key, varying = table.key, []
    distinct = pd.Index(map_distinct(table.get_series(key).drop_duplicates(), to_text))
    for text in distinct[distinct.duplicated()][:1] if table.in_memory else ():
        raise InputError(f"In {table.origin}, two different ids read {text!r}. Change one of them.")
    protected = [*table.resolve_columns(labels)] or [table.find_column(names.LABEL_NAMES) or ""]
    for name in table.drop_columns(table.schema.key_columns).columns:
        cells = table.get_text(name)
        for row in np.flatnonzero(cells != cells[first_rows])[:1]:
            if name in protected or not table.schema.row_per_link:
                first = first_rows[row]
                raise InputError(
                    f"{table.locate_row(row)}: node {table.get_ids(key)[row]!r} has {name} "
                    f"{cells[row]!r}, but {cells[first]!r} in {table.unit} "
                    f"{table.frame.index[first]}. Keep one of the two."
                )
            varying.append(name)
    return varying


def stack_node_tables(parts: Sequence[Table], node_count: int, keep_keys: bool) -> Table:
    """Concatenate the tables of one node type, padded with empty rows to `node_count`."""
    frames = []
    for part in parts:
        keys = [] if keep_keys else part.schema.key_columns
        if names.normalize_name(key := str(part.schema.primary_key)) in ("name", "title"):
            keys = [name for name in keys if name != key]  # Such ids are text to learn from too.
        frames.append(part.drop_columns(keys).frame)
    if len(frames) > 1 or len(frames[0]) < node_count:
        frames = [*map(make_nullable, frames)]
    frame = pd.concat(frames, ignore_index=True).reindex(range(node_count))
    columns = names.make_unique_names(map(names.strip_value_type, frame.columns))
    return replace(parts[0], frame=frame.set_axis(columns, axis=1), raw=None)


def make_nullable(frame: pd.DataFrame) -> pd.DataFrame:
    """Convert integer and boolean columns, which missing rows would turn into floats."""
    nullable = {"i": "Int64", "u": "UInt64", "b": "boolean"}
    return frame.astype(
        {c: nullable[t.kind] for c, t in frame.dtypes.items() if t.kind in nullable}
    )
