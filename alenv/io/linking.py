"""Resolve the ids in edge tables and foreign keys to nodes, as the table schemas specify."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd

from alenv.graph.relations import EdgeType, add_reverse_edges
from alenv.io import names, nodes
from alenv.io.options import NO_COLUMN, format_option
from alenv.io.schema import ColumnSchema, ForeignKey, Schema
from alenv.io.table import Table, filter_tables
from alenv.io.values import MISSING_MARKERS, map_distinct, split_cell, to_text_array
from alenv.utils.errors import InputError
from alenv.utils.text import format_list

MAX_RELATIONS = 4
"""Between two node types. Each gives a meta-path, and only a few meta-paths are followed."""


@dataclass(frozen=True)
class EdgeRows:
    """The rows of one table that are edges of one relation.

    Attributes:
        table: The edge table or node table.
        rows: Positions in `table`, shape (edge_count,).
        sources: Index of each edge's source within its node type, shape (edge_count,).
        destinations: The same for the destinations.
        weight_column: Column of `table` with the weights.
    """

    table: Table
    rows: np.ndarray
    sources: np.ndarray
    destinations: np.ndarray
    weight_column: str | None = None

    @property
    def frame(self) -> pd.DataFrame:
        """The edges' attribute columns."""
        return self.table.drop_columns(self.table.schema.key_columns).frame.iloc[self.rows]


@dataclass
class LinkedTables:
    """Tables aligned with numbered nodes.

    Attributes:
        ids: For each node type, the ids of the listed nodes, then of those that only edges name.
        attributes: For each type that has a table, one row per node, without key columns.
        node_tables: The same with key columns.
        edge_rows: The rows behind each relation.
        dangling: By table and column, the endpoint and rows with ids that no node table lists.
        descriptions: How each table was used.
        warnings: Rows that gave no edge, and merged relations.
    """

    ids: dict[str, np.ndarray] = field(default_factory=dict)
    attributes: dict[str, Table] = field(default_factory=dict)
    node_tables: dict[str, Table] = field(default_factory=dict)
    edge_rows: dict[EdgeType, list[EdgeRows]] = field(default_factory=dict)
    dangling: dict[tuple[str, str], tuple[EdgeEnd, np.ndarray]] = field(default_factory=dict)
    descriptions: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def node_counts(self) -> dict[str, int]:
        """The number of nodes of each type."""
        return {node_type: len(ids) for node_type, ids in self.ids.items()}


@dataclass
class EdgeEnd:
    """One end of every edge in a table: `ids`, in the type or id space given by `spaces`."""

    table: Table
    column: str
    ids: np.ndarray
    spaces: np.ndarray | str

    @cached_property
    def groups(self) -> list[tuple[str, np.ndarray | slice, np.ndarray, np.ndarray]]:
        """For each space: its name, its rows, an index into its distinct ids, and those ids."""
        groups = nodes.group_rows(self.spaces).items()
        factorized = ((space, rows, pd.factorize(self.ids[rows])) for space, rows in groups)
        return [(space, rows, codes, ids) for space, rows, (codes, ids) in factorized]

    @property
    def blanks(self) -> set[str]:
        """The cells that name no node, unless a node table lists them."""
        return {"", *MISSING_MARKERS}.difference(self.table.schema.literal_ids)


type _EdgeList = tuple[EdgeEnd, EdgeEnd, str, str | None]
"""Source, destination, default relation and weight column."""


def link_tables(tables: Sequence[Table], label_columns: Sequence[str]) -> LinkedTables:
    """Number the nodes, and resolve every edge and foreign key.

    Args:
        tables: Tables with complete schemas.
        label_columns: Columns that must not differ between the rows of one node.
    """
    linked, index, parts = LinkedTables(), nodes.NodeIndex(), defaultdict(list)
    parents = filter_tables(tables, "nodes")
    for table in parents:
        for node_type, part in nodes.index_nodes(table, index, label_columns).items():
            parts[node_type].append(part)
    edge_lists = [x for t in filter_tables(tables, "edges") for x in _list_table_edges(t, parents)]
    edge_lists += [edges for table in parents for edges in _list_key_edges(table, parents)]
    endpoints = [endpoint for edges in edge_lists for endpoint in edges[:2]]
    for table in parents:
        last = table.get_ids(table.key)[-1]
        others = (end for end in endpoints if end.column != end.table.schema.primary_key)
        is_footer = nodes.FOOTER.fullmatch(last) and not table.declared_key
        if is_footer and not any(last in end.ids for end in others):
            raise InputError(f"{table.locate_row(-1)}: {last!r} is not a node. Delete the row.")
    _add_unlisted_nodes(index, endpoints)
    linked.ids = {node_type: to_text_array(ids) for node_type, ids in index.ids.items()}
    for node_type, type_tables in parts.items():
        count = len(linked.ids[node_type])
        linked.attributes[node_type] = nodes.stack_node_tables(type_tables, count, keep_keys=False)
        linked.node_tables[node_type] = nodes.stack_node_tables(type_tables, count, keep_keys=True)
    for edges in edge_lists:
        _add_edge_rows(linked, edges, *(_find_nodes(linked, index, end) for end in edges[:2]))
    _merge_relations(linked)
    for table in filter_tables(tables, "attributes"):
        endpoint = _make_endpoint(table, next(iter(table.schema.foreign_keys)), parents)
        _join_attributes(linked, endpoint, _find_nodes(linked, index, endpoint))
    return linked


def collect_edges(linked: LinkedTables, schema: Schema) -> dict[EdgeType, tuple[np.ndarray, ...]]:
    """Return the `edges` argument of `build_graph`, without the excluded relations."""
    edges = {}
    for edge_type, parts in linked.edge_rows.items():
        if edge_type not in schema.excluded_relations:
            arrays = [*np.hstack([(part.sources, part.destinations) for part in parts])]
            weights = np.concatenate([_get_weights(part, schema) for part in parts])
            undirected = np.concatenate([*map(_is_undirected, parts)]) & (
                edge_type[0] == edge_type[2]
            )
            arrays += [weights] if (weights != 1).any() else []
            edges[edge_type] = add_reverse_edges(arrays, undirected)
    return edges


def _get_weights(edges: EdgeRows, schema: Schema) -> np.ndarray:
    """An edge without a weight has 1. Labels and ignored columns of nodes are never weights."""
    table, column = edges.table, edges.weight_column or ""
    name = names.strip_value_type(column)
    usage = schema.columns.get(table.node_type, {}).get(name, ColumnSchema())
    is_hidden = name in schema.label_columns or usage.role == "ignored"
    if not column or (is_hidden and table.schema.role == "nodes"):
        return np.ones(len(edges.rows))
    weights, failed = table.get_numbers(column)
    for row in edges.rows[failed[edges.rows]][:1]:
        raise InputError(
            f"{table.locate_row(row)}: the weight {table.get_text(column)[row][:60]!r} in "
            f"{column!r} is not a number. Correct it, or pass "
            f"{format_option('weight_column', NO_COLUMN)}."
        )
    return np.nan_to_num(weights[edges.rows], nan=1)


def _is_undirected(edges: EdgeRows) -> np.ndarray:
    undirected = np.zeros(len(edges.rows), bool)
    for column in edges.table.schema.direction_columns:
        cells = map_distinct(edges.table.get_text(column)[edges.rows], str.lower)
        undirected = np.where(cells == "", undirected, np.isin(cells, ("undirected", "mutual")))
    return undirected


def _list_table_edges(table: Table, parents: Sequence[Table]) -> Iterator[_EdgeList]:
    """Yield the edges of an edge table: one list for each pair of endpoints."""
    schema, relation = table.schema, table.schema.relation or names.DEFAULT_RELATION
    endpoints = [_make_endpoint(table, column, parents) for column in schema.endpoints]
    for end, column in zip(endpoints, schema.endpoint_type_columns, strict=False):
        end.spaces = table.get_text(column)
        table.validate_filled((end.spaces == "") & (end.ids != ""), f"node type in {column!r}")
    stripped = [end for end in endpoints if end.ids is not table.get_text(end.column)]
    stripped = [end for end in stripped if end.column not in schema.foreign_keys]
    if stripped and any(node.endswith(".0") for end in endpoints for node in end.ids):
        for end in stripped:  # Ids such as 1.0 and 1.1 are not integers after all.
            end.ids = table.get_text(end.column)
    for source, destination in combinations(endpoints, 2):
        yield source, destination, relation, schema.weight_column


def _list_key_edges(table: Table, parents: Sequence[Table]) -> Iterator[_EdgeList]:
    """Yield the edges of the foreign keys of a node table."""
    schema = table.schema
    for column, key in schema.foreign_keys.items():
        rows = _explode(table, column)
        if schema.row_per_link and len(schema.foreign_keys) > 1:  # Rows repeat the other links.
            pairs = pd.DataFrame({0: rows.get_ids(table.key), 1: rows.get_ids(column)})
            rows = rows.select_rows(~pairs.duplicated().to_numpy())
        source = EdgeEnd(rows, table.key, rows.get_ids(table.key), nodes.get_node_types(rows)[0])
        name = names.get_entity_name(column)
        relation = names.DEFAULT_RELATION if names.is_same_noun(name, key.references) else name
        yield source, _make_endpoint(rows, column, parents), relation, key.weight_column
    # A payment joins payer and payee, which no meta-path along a single relation would show.
    for (a, first), (b, second) in combinations(schema.foreign_keys.items(), 2):
        if first.references == second.references != table.node_type:
            rows = _explode(_explode(table, a), b)
            source, destination = (_make_endpoint(rows, column, parents) for column in (a, b))
            yield source, destination, table.node_type, schema.weight_column


def _explode(table: Table, column: str) -> Table:
    """Return one row for each item of cells such as `Ann|Bo`."""
    cells = table.get_text(column)
    is_multiple = table.schema.foreign_keys[column].multiple
    items = {cell: split_cell(cell) or [""] for cell in set(cells)} if is_multiple else {}
    if all(parts == [cell] for cell, parts in items.items()):
        return table
    table = table.select_rows(np.repeat(np.arange(len(table)), [len(items[x]) for x in cells]))
    return table.with_column(column, to_text_array(item for x in cells for item in items[x]))


def _make_endpoint(table: Table, column: str, parents: Sequence[Table]) -> EdgeEnd:
    """A foreign key may reference any unique column, and is translated to the primary key."""
    ids, key = table.get_ids(column), table.schema.foreign_keys.get(column, ForeignKey(""))
    translation: dict[str, str] = {}
    for parent in parents if key.column else ():
        if parent.node_type == key.references and key.column != parent.key:
            translation |= zip(*map(parent.get_ids, (str(key.column), parent.key)), strict=True)
    if translation:  # The prefix keeps an unknown value from matching an id by chance.
        ids = map_distinct(ids, lambda x: x and translation.get(x, f"{key.column} {x}"))
    return EdgeEnd(table, column, ids, key.references)


def _add_unlisted_nodes(index: nodes.NodeIndex, endpoints: Sequence[EdgeEnd]) -> None:
    """Add the nodes of types without a table, and those that `unknown_ids` says to keep."""
    default = next(iter(index.ids), names.DEFAULT_NODE_TYPE) if len(index.ids) < 2 else ""
    unlisted: dict[str, set[str]] = defaultdict(set)
    for end in endpoints:
        for space, _, _, distinct in end.groups:
            node_type, keeps_unknown = space or default, end.table.schema.unknown_ids == "keep"
            if node_type and (keeps_unknown or not index.get_keys(node_type)):
                unlisted[node_type] |= set(distinct).difference(index.get_keys(space), end.blanks)
    for node_type, ids in sorted(unlisted.items()):
        if ids:  # Sorting by length first orders numbers, whatever the order of the edges.
            index.add(sorted(ids, key=lambda node: (len(node), node)), node_type)


def _find_nodes(linked: LinkedTables, index: nodes.NodeIndex, end: EdgeEnd) -> np.ndarray:
    keys = np.empty(len(end.ids), np.int64)
    for space, rows, codes, distinct in end.groups:
        keys[rows] = index.find(distinct, space, end.blanks)[codes]
    for row in np.flatnonzero(keys == nodes.AMBIGUOUS)[:1]:
        raise InputError(
            f"{end.table.locate_row(row)}: nodes of several types have the id {end.ids[row]!r}. "
            "Add the columns source_type and target_type, give each node a distinct id, or name "
            f"the type: {format_option('links', f'{end.column}=TYPE')}."
        )
    if len(rows := np.flatnonzero(keys == nodes.UNKNOWN)):
        linked.dangling.setdefault((end.table.origin, end.column), (end, rows))
    return keys


def _add_edge_rows(
    linked: LinkedTables, edges: _EdgeList, sources: np.ndarray, destinations: np.ndarray
) -> None:
    source, destination, relation, weight_column = edges
    table, types = source.table, list(linked.ids)
    rows = np.flatnonzero((sources >= 0) & (destinations >= 0))
    description = f"{table.origin}: {len(rows):,} edges"
    if table.unit == "row":
        description += f" from column {source.column!r} to {destination.column!r}"
        description += "" if table.has_header else ", no header"
        _report_empty_endpoints(linked, edges, sources == nodes.EMPTY, destinations == nodes.EMPTY)
    groups = {"a": sources[rows] >> nodes.TYPE_SHIFT, "b": destinations[rows] >> nodes.TYPE_SHIFT}
    relation_names: Sequence[str] = [""]
    groups["relation"] = np.zeros(len(rows), int)
    if column := table.schema.relation_column:
        groups["relation"], relation_names = pd.factorize(table.get_text(column)[rows], sort=True)
        description += f", relations in {column!r}"
    description += f", weights in {weight_column!r}" if weight_column else ""
    linked.descriptions.append(description)
    for (a, b, code), positions in pd.DataFrame(groups).groupby(list(groups)).indices.items():
        edge_rows = rows[positions]
        indexes = sources[edge_rows] & nodes.INDEX_MASK, destinations[edge_rows] & nodes.INDEX_MASK
        parts = linked.edge_rows.setdefault(
            (types[a], relation_names[code] or relation, types[b]), []
        )
        parts.append(EdgeRows(table, edge_rows, *indexes, weight_column))


def _report_empty_endpoints(linked: LinkedTables, edges: _EdgeList, *is_empty: np.ndarray) -> None:
    """Warn of rows that give no edge. A total below the edges must not become a node."""
    table, ids = edges[0].table, edges[0].ids
    if not len(rows := np.flatnonzero(is_empty[0] | is_empty[1])):
        return
    is_prose = " " in ids[-1] and not any(" " in node for node in ids[:-1])
    is_last = rows[-1] == len(ids) - 1 and table.schema.role == "edges"
    if is_last and (nodes.FOOTER.fullmatch(ids[-1]) or is_prose):
        raise InputError(f"{table.locate_row(-1)}: {ids[-1]!r} is not a node. Delete the row.")
    end = edges[1] if is_empty[1][rows[0]] else edges[0]
    cell = repr(end.ids[rows[0]]) if end.ids[rows[0]] else "empty"
    more = f", nor from {len(rows) - 1:,} more rows" if len(rows) > 1 else ""
    location = table.locate_row(rows[0])
    linked.warnings.append(f"{location}: {end.column!r} is {cell}, so no edge comes from it{more}.")


def _merge_relations(linked: LinkedTables) -> None:
    """Sort the relations, and merge those between two types if there are too many."""
    order = {name: code for code, name in enumerate(linked.ids)}
    by_pair: dict[tuple[str, str], dict[str, list[EdgeRows]]] = defaultdict(dict)
    for a, relation, b in sorted(linked.edge_rows, key=lambda t: (order[t[0]], order[t[2]], t[1])):
        by_pair[a, b][relation] = linked.edge_rows.pop((a, relation, b))
    for (a, b), relations in by_pair.items():
        if len(relations) > MAX_RELATIONS:
            merged = f"{len(relations):,} relations from {a} to {b}"
            linked.warnings.append(f"The {merged} are merged: {format_list(relations, 30)}.")
            relations = {names.DEFAULT_RELATION: [p for parts in relations.values() for p in parts]}
        linked.edge_rows |= {(a, relation, b): parts for relation, parts in relations.items()}


def _join_attributes(linked: LinkedTables, end: EdgeEnd, keys: np.ndarray) -> None:
    table = end.table
    for row in np.flatnonzero(pd.Index(keys).duplicated() & (keys >= 0))[:1]:
        raise InputError(
            f"{table.locate_row(row)}: {end.ids[row]!r} repeats in {end.column!r}, but the role "
            '"attributes" allows one row per node. Delete the row, or infer the schema again.'
        )
    frame = nodes.make_nullable(table.drop_columns([end.column]).frame)
    for code, (node_type, ids) in enumerate(linked.ids.items()):
        if (rows := keys >> nodes.TYPE_SHIFT == code).any() and node_type in linked.attributes:
            added = frame[rows].set_axis(keys[rows] & nodes.INDEX_MASK).reindex(range(len(ids)))
            existing = linked.node_tables[node_type].frame
            added = added.rename(columns={c: f"{table.name} {c}" for c in added if c in existing})
            for by_type in (linked.attributes, linked.node_tables):
                node_table = by_type[node_type]
                by_type[node_type] = replace(node_table, frame=node_table.frame.join(added))
    linked.descriptions.append(f"{table.origin}: more columns for {end.spaces}")
