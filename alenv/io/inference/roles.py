"""Infer which tables hold nodes, edges, further attributes, classes or labels."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace

from alenv.io import names
from alenv.io.inference import keys
from alenv.io.inference.labels import find_label_like_columns
from alenv.io.load_result import ALENV_OUTPUT, LABEL_LINK
from alenv.io.names import INDEX, get_entity_name, is_same_noun
from alenv.io.options import NO_COLUMN, LoadOptions, format_option
from alenv.io.schema import REQUESTED, ForeignKey
from alenv.io.table import Source, Table, filter_tables
from alenv.io.values import are_numbers

_OUTPUT_HEADERS = (
    ["node", "label", "confidence"],
    ["node", "label", "low", "high"],
    *(["node", "label", "guess", fourth] for fourth in ("confidence", "low", "given")),
)


def infer_roles_from_names(tables: Sequence[Table]) -> None:
    """Set the role of tables with names such as `edges` or `nodes`."""
    for table in tables:
        role = None if table.schema.role else names.get_table_role(table.name)
        # In a database, a table such as `links` may hold entities.
        is_pairs = len(table.columns) == 2 or table.find_column_pair(names.ENDPOINT_NAMES)
        if role == "nodes" or (role == "edges" and (is_pairs or not table.schema.key_columns)):
            table.schema.assign("from its name", role=role)


def remove_non_graph_files(source: Source, candidates: Sequence[Table]) -> None:
    """Move label files, outputs and empty files among `candidates` out of `source.tables`."""
    node_table_count = sum(table.schema.role == "nodes" for table in source.tables)
    for table in candidates:
        header, name = [*map(names.normalize_name, table.columns)], table.name.lower()
        is_nodes = table.schema.role == "nodes" and (len(header) > 2 or node_table_count == 1)
        is_named = names.get_table_role(name) == "labels" and not keys.is_class_table(table)
        if not table.path or table.origin != str(table.path) or name in ("nodes", "edges"):
            continue
        if any(header[: len(start)] == start for start in _OUTPUT_HEADERS):
            table.schema.assign(ALENV_OUTPUT, role="unused")
        elif not is_nodes and (is_named or {"node", "label"} <= {*header}):
            table.schema.assign("named like a label file, or has its columns", role="labels")
        elif not len(table):
            table.schema.assign("empty", role="unused")
    source.remove_skipped_tables()


def infer_roles(tables: list[Table], options: LoadOptions) -> None:
    """Set the keys and the role in each table's schema."""
    if len(tables) == 1:
        _infer_single_table(tables[0], options)
    layouts = [layout[0] for layout in {(table.node_type, *table.columns) for table in tables}]
    for table in [t for t in tables if layouts.count(t.node_type) > 1 and not t.schema.role]:
        table.schema.node_type = table.name  # `part-1` and `part-2` differ in their columns.
    referenced = _get_referenced_types(tables)
    for table in (table for table in tables if not table.schema.role):
        is_needed = table.node_type in referenced or _is_requested(table, options)
        endpoints = keys.find_named_endpoints(table, options)
        if not is_needed and keys.are_endpoints(table, endpoints, tables):
            table.schema.assign("its columns are named like endpoints", role="edges")
        elif table.find_column(names.DECLARED_ID_NAMES[:2]):
            table.schema.assign("it declares node ids", role="nodes")
    keys.infer_keys(tables, options)
    exclude_class_tables(tables, options)
    referenced = _get_referenced_types(tables)
    for table in (table for table in tables if table.schema.role in (None, "nodes")):
        schema, is_referenced = table.schema, table.node_type in referenced
        is_open = not (schema.role or is_referenced)
        if is_open and not _is_requested(table, options) and _is_link_table(table):
            schema.assign("its rows link two or more foreign keys", role="edges")
            schema.assign("its foreign keys", endpoints=[*schema.foreign_keys])
        elif is_open and not is_target(table, options.target) and _is_one_to_one(table, tables):
            schema.assign("at most one row for each row of another table", role="attributes")
        elif schema.foreign_keys or is_referenced:
            schema.assign("it has or is referenced by a foreign key", role="nodes")
            schema.node_type, schema.primary_key = table.node_type, table.key
    _infer_remaining_roles(tables, options)


def is_target(table: Table, target: str | None) -> bool:
    """Whether `target` names the table, its node type or its primary key."""
    key = table.schema.primary_key
    key_name = get_entity_name(key) if key and key not in table.schema.foreign_keys else ""
    aliases = (table.node_type, table.name, key_name)
    return target is not None and any(is_same_noun(target, alias) for alias in aliases)


def exclude_class_tables(tables: Sequence[Table], options: LoadOptions) -> None:
    """If the label is a foreign key, remove it and every other link to the table of classes."""
    requested = next(iter(options.label_column), None)
    labels = {t: t.resolve_column(requested, names.LABEL_NAMES[:3]) for t in tables}
    holders = [table for table in tables if labels[table] and table.schema.role != "edges"]
    classes: dict[str, tuple[ForeignKey, str]] = {}
    for table in [table for table in holders if is_target(table, options.target)] or holders:
        if key := table.schema.foreign_keys.pop(label := str(labels[table]), None):
            table.unread[f"the link to {key.references}"] = LABEL_LINK
            classes |= {key.references: (key, label)} if key.references != table.node_type else {}
            if table.schema.primary_key:
                table.schema.assign("it has the label column", role="nodes")
    for table in tables:
        schema = table.schema
        removed = [c for c, key in schema.foreign_keys.items() if key.references in classes]
        for key in map(schema.foreign_keys.pop, removed):
            table.unread[f"the link to {key.references}"] = "it leads to the classes"
        if table.node_type in classes:
            key, schema.referenced_by = classes[table.node_type]
            schema.assign("the label references it", role="classes", foreign_keys={})
            schema.primary_key = key.column or table.key
            schema.name_column = _find_name_column(table)
        elif removed and table not in holders and (schema.role == "edges" or table.key == INDEX):
            schema.assign("it links to the classes", role="unused", foreign_keys={})


def _find_name_column(table: Table) -> str | None:
    others = table.drop_columns(table.schema.key_columns).columns
    texts = (c for c in others if not names.is_id_name(c) and not are_numbers(table.get_text(c)))
    return table.find_column(names.DISPLAY_NAMES[:4]) or next(filter(table.is_unique, texts), None)


def _get_referenced_types(tables: Sequence[Table]) -> set[str]:
    return {key.references for table in tables for key in table.schema.foreign_keys.values()}


def _is_requested(table: Table, options: LoadOptions) -> bool:
    """Whether the user means to label the table's rows."""
    if options.target:
        return is_target(table, options.target)
    return bool(table.resolve_columns(options.label_column))


def _is_link_table(table: Table) -> bool:
    """Whether its rows are links, though they may have an id and a date or an amount."""
    schema = table.schema
    if not schema.primary_key:
        return len(schema.foreign_keys) > 1
    is_entity = bool(table.find_column(names.DISPLAY_NAMES) or find_label_like_columns(table))
    is_entity = is_entity or table.node_type in _get_referenced_types([table])
    return len(schema.foreign_keys) == 2 and table.key != INDEX and not is_entity


def _is_one_to_one(table: Table, tables: Sequence[Table]) -> bool:
    if len(table.schema.foreign_keys) != 1:
        return False
    ((column, key),) = table.schema.foreign_keys.items()
    if not {*table.declared_key} <= {*table.schema.composite_columns.get(column, [column])}:
        return False
    has_parent = any(other.node_type == key.references for other in tables)
    return has_parent and table.schema.primary_key in (None, column) and table.is_unique(column)


def _infer_remaining_roles(tables: Sequence[Table], options: LoadOptions) -> None:
    """Tables that neither names nor keys explain are edge lists, node tables or unused."""
    remaining = [table for table in tables if not table.schema.role]
    keyed = [t for t in filter_tables(tables, None, "nodes") if remaining and t.key != INDEX]
    known_ids = {node for table in keyed for node in table.get_ids(table.key)}
    has_edges = any(t.schema.role == "edges" or t.schema.foreign_keys for t in tables)
    for table in remaining:
        if _is_edge_list(table, known_ids, has_edges):
            table.schema.assign("its rows are pairs of node ids", role="edges")
    has_edge_list = any(t.schema.role == "edges" and not t.schema.foreign_keys for t in tables)
    has_node_table = any(t.schema.role == "nodes" and not t.schema.node_type for t in tables)
    for table in (table for table in remaining if not table.schema.role):
        if len(table) and ((has_edge_list and not has_node_table) or _is_requested(table, options)):
            table.schema.assign("it lists the nodes of the edges", role="nodes")
        else:
            advice = f"no column links it to the graph; see {format_option('links')}"
            table.schema.assign(advice, role="unused")


def _is_edge_list(table: Table, known_ids: set[str], has_edges: bool) -> bool:
    """Beside other edges, numbers among `known_ids` prove nothing."""
    ids, width = [*filter(names.is_id_name, table.columns)], len(table.columns)
    if table.schema.primary_key or width < 2:
        return False
    has_names = table.find_column([*names.LABEL_NAMES, *names.DISPLAY_NAMES])
    is_pairs = not table.has_header or (width == 2 and len(ids) != 1 and not has_names)
    if not known_ids:
        return is_pairs and not has_edges and (width <= 3 or abs(len(table) - width) <= 1)
    endpoint_ids = [*map(table.get_distinct, (ids if len(ids) > 1 else table.columns)[:2])]
    fits = all(len(values & known_ids) > len(values) / 2 for values in endpoint_ids)
    return (is_pairs or len(ids) > 1) and fits and not (has_edges and are_numbers(endpoint_ids[0]))


def _infer_single_table(table: Table, options: LoadOptions) -> None:
    """The only table is an edge list, unless it is flat: nodes, with columns that link them."""
    schema, endpoints = table.schema, keys.find_named_endpoints(table, options)
    schema.role = "edges"
    if options.from_column and endpoints and not options.relation_column:
        is_requested = options.label_column not in ([], [NO_COLUMN]) or options.features
        is_reversed = options.target and is_same_noun(options.target, get_entity_name(endpoints[1]))
        key, link = endpoints[::-1] if is_reversed else endpoints
        has_two_types = options.bipartite or not table.get_distinct(key) & table.get_distinct(link)
        may_be_flat = options.bipartite or find_label_like_columns(table.drop_columns(endpoints))
        if is_requested or (may_be_flat and has_two_types and table.is_unique(key)):
            schema.assign("its columns describe one endpoint", role="nodes", primary_key=key)
            schema.node_type = get_entity_name(key)
            references = get_entity_name(link if has_two_types else key)
            schema.foreign_keys[link] = ForeignKey(references, multiple=True, reason=REQUESTED)
            return
    if options.links and (options.id_column or not endpoints):
        attributes = table.drop_columns(
            table.resolve_columns(x.partition("=")[0] for x in options.links)
        )
        named_key = schema.primary_key or attributes.resolve_column(
            options.id_column, names.ID_NAMES
        )
        key = named_key or _find_flat_key(attributes, options)
        schema.assign("a flat table with link columns", role="nodes", primary_key=key)
        if key != INDEX and names.normalize_name(key) not in names.ID_NAMES:
            schema.node_type = get_entity_name(key)
    elif (len(table.columns) > 2 or schema.foreign_keys) and not (endpoints or options.layout):
        trial = replace(table, schema=deepcopy(schema))
        trial.schema.role = "nodes"
        keys.infer_keys([trial], options)
        if trial.schema.primary_key and trial.schema.foreign_keys:
            schema.assign("it has a primary key and references itself", role="nodes")


def _find_flat_key(table: Table, options: LoadOptions) -> str:
    """An id may repeat, with one row for each link, if the label is the same in those rows."""
    if not (first := keys.get_first_column(table)):
        return INDEX
    if table.is_unique(first):
        is_key = first == table.index_column or keys.is_natural_key(table, first)
    else:
        labels = table.resolve_columns(options.label_column) or find_label_like_columns(table)
        row_count = len(set(zip(*map(table.get_text, [first, *labels]), strict=True)))
        is_named = names.is_id_name(first) or is_same_noun(first, table.name)
        is_key = is_named and row_count == len(set(table.get_text(first)))
    return first if is_key else INDEX
