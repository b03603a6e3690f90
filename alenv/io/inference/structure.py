"""Infer the structural columns of edge and node tables: endpoints, weights, ids and types."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from alenv.io import names
from alenv.io.inference import roles
from alenv.io.inference.keys import find_named_endpoints
from alenv.io.inference.layout import infer_headers, infer_layout
from alenv.io.names import DIRECTION, INDEX, normalize_name
from alenv.io.nodes import find_first_rows, get_node_types, group_rows
from alenv.io.options import NO_COLUMN, LoadOptions, format_option
from alenv.io.readers.grids import format_layout_advice
from alenv.io.schema import ForeignKey
from alenv.io.table import Source, Table, filter_tables, format_columns
from alenv.io.values import MISSING_MARKERS, split_cell
from alenv.utils.errors import InputError
from alenv.utils.text import format_list

_DIRECTIONS = {"directed", "undirected", "mixed", "mutual", ""}
"""Values of Gephi's `Type` column."""
_TIME_RANGES = [(1800, 2100), (1.8e7, 2.1e7), *((1e8 * u, 5e9 * u) for u in (1, 1e3, 1e6, 1e9))]
"""Years, dates such as 20240131, and Unix times in seconds to nanoseconds."""


def infer_structure(source: Source, options: LoadOptions) -> None:
    """Complete the schema of every table in `source`, replacing matrices by edge lists."""
    roles.infer_roles_from_names(source.tables)
    source.tables = infer_headers(source.tables, options)
    if source.is_directory:
        passed = {Path(path) for path in options.nodes if isinstance(path, str | Path)}
        roles.remove_non_graph_files(source, [t for t in source.tables if t.path not in passed])
    tables = source.tables
    roles.infer_roles(tables, options)
    for position, table in enumerate(tables):
        table.schema.unknown_ids = options.unknown_ids
        if table.schema.role == "edges":
            if len(table.schema.foreign_keys) < 2:
                tables[position] = infer_layout(table, options)
            _infer_edge_columns(tables[position], options)
        elif table.schema.role == "nodes" and table.key == INDEX and table.declared_key:
            tables[position], key = table.with_composite(table.declared_key)
            table.schema.assign("declared in the database", primary_key=key)
    edge_tables, node_tables = filter_tables(tables, "edges"), filter_tables(tables, "nodes")
    if not edge_tables and not any(table.schema.foreign_keys for table in node_tables):
        raise InputError(
            f"{source.name} holds no edge list, and no column other than the label references "
            "another table. Name the table of edges 'edges', pass the columns that link rows as "
            f"{format_option('links')}, or pass the graph's file itself."
        )
    untyped = [(table, column) for table in edge_tables for column in table.schema.endpoints]
    untyped = [
        (table, column) for table, column in untyped if column not in table.schema.foreign_keys
    ]
    edge_ids = set().union(*(table.get_distinct(c) for table, c in untyped if node_tables))
    for table in node_tables:
        _infer_node_columns(table, node_tables, edge_ids, options)
    _infer_endpoint_types(untyped, node_tables, options)
    if not node_tables and not options.bipartite:
        _infer_literal_ids(edge_tables, options)
    validate_options(options, tables)


def validate_options(options: LoadOptions, tables: Sequence[Table]) -> None:
    """Raise `InputError` if an option names a column that no suitable table has."""
    for option in ("from_column", "to_column", "relation_column", "weight_column", "ignore"):
        validate_columns(options, option, tables)
    for option in ("id_column", "type_column", "label_column", "features"):
        validate_columns(options, option, filter_tables(tables, "nodes", "attributes"))


def validate_columns(options: LoadOptions, option: str, tables: Sequence[Table]) -> None:
    """Raise `InputError` if `option` names a column that none of `tables` has."""
    value = getattr(options, option)
    valid = [None, NO_COLUMN]
    valid += [INDEX] if option == "id_column" else []
    valid += ["id" for table in tables if table.unit == "node"]  # Markup stores it as `~id`.
    for name in value if isinstance(value, list) else [value]:
        if name not in valid and not any(table.resolve_column(name) for table in tables):
            subject = f"{tables[0].origin} has no" if len(tables) == 1 else "no table has a"
            problem = f"{subject} column {name!r}. {format_columns(tables)}"
            if not tables:
                problem = f"this needs a node table. Pass one as {format_option('nodes')}."
            raise InputError(f"{format_option(option, name)}: {problem}")


def find_weight_column(
    table: Table, options: LoadOptions, excluded: Collection[str | None] = ()
) -> str | None:
    """Return the requested weight column, or else a numeric one with a conventional name."""
    excluded = {*excluded, *table.resolve_columns(options.ignore)}
    if options.weight_column is not None:
        column = table.resolve_column(options.weight_column)
        return None if column in excluded else column
    for column in (
        table.find_columns(names.WEIGHT_NAMES) if table.has_header else table.columns[2:3]
    ):
        if column not in excluded:
            numbers, failed = table.get_numbers(column)
            numbers = numbers[~np.isnan(numbers)]
            is_time = (low <= numbers.min() and numbers.max() <= high for low, high in _TIME_RANGES)
            if len(numbers) > failed.sum() and (table.has_header or not any(is_time)):
                return column
    return None


def _infer_edge_columns(table: Table, options: LoadOptions) -> None:
    schema, ignored = table.schema, table.resolve_columns(options.ignore)
    if not schema.endpoints:
        _infer_endpoints(table, options)
    schema.endpoint_type_columns = table.find_column_pair(names.ENDPOINT_TYPE_NAMES)
    # A link table or a Neo4j file holds one relation, unless a column says otherwise.
    if schema.foreign_keys or normalize_name(schema.endpoints[0]) == ":startid":
        schema.relation = names.get_table_subject(table.name)

    def is_direction(column: str) -> bool:
        return {*map(str.lower, {*table.get_text(column)})} <= _DIRECTIONS

    schema.direction_columns = [*filter(is_direction, table.resolve_columns([DIRECTION, "type"]))]
    requested = options.relation_column
    candidates = (
        table.resolve_columns([requested])
        if requested
        else table.find_columns(names.RELATION_NAMES)
    )
    candidates = [c for c in candidates if c not in (*schema.key_columns, *ignored)]
    if column := next((column for column in candidates if not is_direction(column)), None):
        schema.assign("named like a relation, or requested", relation_column=column)
    if column := find_weight_column(table, options, schema.key_columns):
        schema.assign("numbers named like a weight, or requested", weight_column=column)


def _infer_endpoints(table: Table, options: LoadOptions) -> None:
    schema = table.schema
    if endpoints := find_named_endpoints(table, options):
        schema.assign("named like endpoints, or requested", endpoints=endpoints)
    elif len(schema.foreign_keys) > 1:
        schema.assign("its foreign keys", endpoints=[*schema.foreign_keys])
    else:
        schema.assign("the first two columns", endpoints=_find_endpoints(table, options))


def _find_endpoints(table: Table, options: LoadOptions) -> list[str]:
    if not (columns := table.columns):
        raise InputError(f"{table.origin} is empty. An edge list needs two columns of node ids.")
    for name in ("from_column", "to_column"):
        validate_columns(options, name, [table])
    if len(columns) == 3 and columns[0] in (*names.SAVED_INDEX_NAMES, "index"):
        columns = columns[1:]
    has_names = table.find_column([*names.LABEL_NAMES, *names.DISPLAY_NAMES])
    if len(columns) < 2 or (table.find_column(names.ID_NAMES) and has_names):
        raise InputError(
            f"{table.origin} is not an edge list: its columns are {format_list(columns)}. Pass "
            f"the table with two columns of node ids as the graph and this one as "
            f"{format_option('nodes')}, or pass the columns that link its rows as "
            f"{format_option('links')}."
        )
    if len(columns) > 2 and table.has_header and not table.schema.layout:
        raise InputError(
            f"{table.origin}: cannot tell which columns hold the endpoints of an edge. Pass "
            f"{format_option('from_column')} and {format_option('to_column')}, from: "
            f"{format_list(columns, 30)}. If each row is a node, pass the columns that link it as "
            f"{format_option('links')}. {format_layout_advice()}"
        )
    return columns[:2]


def _infer_endpoint_types(
    endpoints: Sequence[tuple[Table, str]], node_tables: Sequence[Table], options: LoadOptions
) -> None:
    """An endpoint without a foreign key may declare an id space, or be named after a type."""
    types = [name for table in node_tables for name in group_rows(get_node_types(table)[0])]
    types += filter(None, (names.get_id_space(table.key) for table in node_tables))
    for table, column in endpoints:
        entity = names.get_entity_name(column)
        similar = (name for name in types if len({*types}) > 1 and names.is_same_noun(name, entity))
        space = entity if options.bipartite else names.get_id_space(column) or next(similar, "")
        if (space or table.schema.endpoint_type_columns) and types == [names.DEFAULT_NODE_TYPE]:
            raise InputError(
                f"The edges name node types, but {node_tables[0].origin} does not. Add a column "
                f"called type, or pass yours as {format_option('type_column')}."
            )
        if space and not table.schema.endpoint_type_columns:
            table.schema.foreign_keys[column] = ForeignKey(space, reason="from its name")


def _infer_literal_ids(tables: Sequence[Table], options: LoadOptions) -> None:
    """Without a node table, `NA` is a node unless it is among numbers and at one end only."""
    for table in tables:
        sources, destinations = map(table.get_ids, table.schema.endpoints[:2])
        markers = MISSING_MARKERS.intersection(sources) | MISSING_MARKERS.intersection(destinations)
        ids = set.union(*map(table.get_distinct, table.schema.endpoints)) if markers else ()
        are_counts = options.from_column or all(x.isdecimal() and x == str(int(x)) for x in ids)
        for marker in sorted(markers):
            is_source, is_destination = sources == marker, destinations == marker
            if not are_counts or (
                (is_source & ~is_destination).any() and (is_destination & ~is_source).any()
            ):
                table.schema.literal_ids.append(marker)


def _infer_node_columns(
    table: Table, tables: Sequence[Table], edge_ids: set[str], options: LoadOptions
) -> None:
    """`edge_ids` are those of the endpoints that do not say which table they reference."""
    schema = table.schema
    if not len(table):
        raise InputError(f"{table.origin} lists no nodes. Export it again, or remove it.")
    key = _find_id_column(table, edge_ids, options, is_alone=len(tables) == 1)
    if key != schema.primary_key:
        schema.assign("it holds the ids that the edges use, or was requested", primary_key=key)
    # Files such as nodes-1.csv and nodes-2.csv are parts of one table.
    has_siblings = len({re.sub(r"\d+", "", other.name) for other in tables}) > 1
    # Where each table is a type, or no edge list mixes types, `type` is an attribute.
    is_untyped = bool(edge_ids) or schema.node_type in ("", names.DEFAULT_NODE_TYPE)
    name = names.get_table_subject(table.name) or table.name
    is_named = has_siblings or names.is_same_noun(options.target or "", name)
    default = name if is_named else names.DEFAULT_NODE_TYPE
    schema.node_type = names.get_declared_type(key) or schema.node_type or default
    if column := _find_type_column(table, options, is_untyped and not has_siblings):
        schema.assign("named like a node type, or requested", type_column=column)
        schema.preferred_type = options.target
    if schema.foreign_keys:
        is_repeated = (first_rows := find_first_rows(table)) != np.arange(len(table))
        schema.row_per_link = bool(options.links or options.from_column) and bool(is_repeated.any())
        labels = table.resolve_columns(options.label_column)
        column = find_weight_column(table, options, [*schema.key_columns, *labels])
        cells = table.get_text(column or key)
        # Unless requested, a column that is constant for each node is that node's attribute.
        is_per_link = options.weight_column or (cells != cells[first_rows]).any()
        references = [foreign_key.references for foreign_key in schema.foreign_keys.values()]
        schema.weight_column = column if len({*references}) < len(references) else None
        for foreign_key in schema.foreign_keys.values():
            foreign_key.weight_column = column if is_per_link else None


def _find_type_column(table: Table, options: LoadOptions, is_mixed: bool) -> str | None:
    if options.type_column is not None:
        return table.resolve_column(options.type_column)
    column = table.find_column([*names.DECLARED_TYPE_NAMES, "nodetype", *["type"] * is_mixed])
    if (labels := table.find_column(["labels"])) and normalize_name(column or "type") == "type":
        # Neo4j's word for types, if the values or the id column are Neo4j's too.
        values = table.get_distinct(labels)
        is_neo4j = all(v[0] == ":" or (v[0] == "[" and len(split_cell(v)) < 2) for v in values)
        if values and (is_neo4j or {"nodeId", "elementId", "identity"} & {*table.columns}):
            column = labels
    requested = table.resolve_columns((*options.label_column, *options.features, *options.ignore))
    return None if column in (*requested, *table.schema.foreign_keys) else column


def _find_id_column(table: Table, edge_ids: set[str], options: LoadOptions, is_alone: bool) -> str:
    """Find the column that the edges refer to, which need not be the one called `id`."""
    if table.unit == "node":  # See `infer_markup_id`.
        return table.key
    if options.id_column == INDEX and not table.schema.primary_key:
        return INDEX
    foreign_keys, requested = table.schema.foreign_keys, table.resolve_column(options.id_column)
    if requested and (is_alone or requested not in foreign_keys):
        return requested
    if declared := table.find_column(names.DECLARED_ID_NAMES):
        return declared
    key = table.schema.primary_key or table.find_column(names.ID_NAMES)
    if key and not (is_alone and edge_ids):
        return key
    columns = [name for name in table.columns if name not in foreign_keys]
    id_columns = [name for name in columns if names.is_id_name(name) or name == table.index_column]
    columns += [INDEX] if table.index_column == INDEX and not key else []
    hits = {name: len(edge_ids & table.get_distinct(name)) for name in id_columns}
    if not hits or (is_alone and max(hits.values()) < len(edge_ids) / 2):
        others = {c: len(edge_ids.intersection(table.get_ids(c))) for c in columns if c not in hits}
        # Among small numbers, a count or a rank matches some ids by chance.
        hits = others if not hits or len(edge_ids) in others.values() else hits
    if not edge_ids and not id_columns:
        return INDEX
    if not (best := max(hits.values(), default=0)) and edge_ids:
        advice = f" For its rowids or row numbers, pass {format_option('id_column', INDEX)}."
        advice = "" if table.dialect else advice
        raise InputError(
            f"No column of {table.origin} holds the ids that the edges use, such as "
            f"{min(edge_ids)!r}. Ids must be spelled alike in both tables.{advice}"
        )
    best_columns = [name for name, count in hits.items() if count == best]
    first, *rivals = [*filter(table.is_unique, best_columns)] or best_columns
    for rival in rivals if first != table.index_column else ():
        for row in np.flatnonzero(table.get_text(rival) != table.get_text(first))[:1]:
            values = " or ".join(repr(table.get_text(name)[row]) for name in (first, rival))
            raise InputError(
                f"{table.locate_row(row)}: the id could be {values}, as the edges fit the columns "
                f"{first} and {rival} equally well. Choose one with {format_option('id_column')}."
            )
    return first
