"""Infer the target type, its label columns and the schema of every attribute column."""

from collections.abc import Sequence

from alenv.graph.build import choose_target
from alenv.io import names
from alenv.io.inference.columns import NOT_CLASSES, infer_columns
from alenv.io.inference.labels import find_label_columns
from alenv.io.inference.roles import is_target
from alenv.io.label_values import clean_labels, detect_separator, infer_label_kind
from alenv.io.linking import LinkedTables
from alenv.io.load_result import AmbiguousTargetError
from alenv.io.options import NO_COLUMN, LoadOptions, format_option
from alenv.io.schema import REQUESTED, Schema
from alenv.io.table import Table, filter_tables
from alenv.utils.errors import InputError
from alenv.utils.text import format_list


def infer_target(
    tables: Sequence[Table], linked: LinkedTables, options: LoadOptions
) -> tuple[str, str]:
    """Return the node type to label, and the reason.

    Raises:
        InputError: If the requested type does not exist, or several types are equally likely.
    """
    counts, target, node_tables = linked.node_counts, options.target, filter_tables(tables, "nodes")
    if not counts:
        raise InputError(
            f"{format_list(t.origin for t in tables)} lists no edges. Export it again."
        )
    if target is not None:
        similar = {name for name in counts if names.is_same_noun(name, target)}
        similar = similar or counts.keys() & {
            t.node_type for t in node_tables if is_target(t, target)
        }
        is_alias = target not in counts and len(similar) == 1
        return choose_target(counts, similar.pop() if is_alias else target), REQUESTED
    if len(counts) == 1:
        return next(iter(counts)), "the only node type"

    def has_labels(table: Table) -> bool:
        return any(any(table.get_text(column)) for column in find_label_columns(table, options))

    keyed = {t.node_type for t in node_tables if t.key != names.INDEX or len(node_tables) == 1}
    total = sum(counts.values())
    for reason, types in {
        "the only type with labels": [n for n, t in linked.attributes.items() if has_labels(t)],
        "the only type with a table": [n for n in counts if keyed == {n}],
        "nine nodes in ten have this type": [n for n in counts if counts[n] >= 0.9 * total],
    }.items():
        if len(types) == 1:
            return types[0], reason
    raise AmbiguousTargetError(counts)


def infer_unknown_ids(linked: LinkedTables, schema: Schema) -> None:
    """Let the foreign keys of a database drop unknown ids, except in the target's table."""
    for name, table in schema.tables.items():
        is_link_table = (
            table.role == "edges" and table.relation and names.get_table_role(name) != "edges"
        )
        is_other_type = table.role == "nodes" and table.node_type != schema.target
        is_other_type = is_other_type and not table.type_column
        has_keys = any(key.column for key in table.foreign_keys.values()) or table.composite_columns
        if has_keys and not table.unknown_ids and (is_link_table or is_other_type):
            table.assign("not the target's table", unknown_ids="drop")
    for end, rows in linked.dangling.values():
        # Many unknown ids suggest a wrong join, and a row with a label must not be lost.
        is_minor = len(rows) < len(end.table) / 4 and not end.table.resolve_columns(
            schema.label_columns
        )
        if end.table.schema.role == "attributes" and is_minor and not end.table.schema.unknown_ids:
            end.table.schema.assign("few ids are unknown", unknown_ids="drop")


def infer_label_columns(linked: LinkedTables, schema: Schema, options: LoadOptions) -> None:
    """Set `schema.label_columns`, from the options or from conventional names."""
    table = linked.attributes.get(str(schema.target))
    for name in options.label_column:
        if name != NO_COLUMN and (table is None or not table.resolve_column(name)):
            raise InputError(
                f"{format_option('label_column', name)}: the nodes of type {schema.target!r} have "
                f"no such column, apart from their ids. Check it and {format_option('target')}."
            )
    schema.label_columns = [] if table is None else find_label_columns(table, options)
    schema.reasons["label_columns"] = REQUESTED if options.label_column else "named like labels"
    schema.label_kind = schema.label_separator = None
    for name in schema.label_columns:
        if table is None:
            break
        if name in table.resolve_columns(options.features):
            raise InputError(f"The column {name!r} holds the labels and cannot be a feature.")
        cells = clean_labels(table.get_text(name), schema.unlabelled)
        if len(schema.label_columns) == 1 and any(cells):
            requested = options.label_kind
            schema.label_kind = infer_label_kind(cells, requested, table.prefers_decimal_comma)
            if schema.label_kind == "sets" and (separator := detect_separator(cells)) in "".join(
                cells
            ):
                schema.label_separator = separator
                schema.reasons["label_separator"] = "the first of | ; , that the cells hold"


def infer_attribute_columns(linked: LinkedTables, schema: Schema, options: LoadOptions) -> None:
    """Set `schema.columns`, and warn if a column named like labels holds too many values."""
    for node_type, table in linked.attributes.items():
        labels = schema.label_columns if node_type == schema.target else ()
        schema.columns[node_type] = infer_columns(table, options, labels)
    for name, column in schema.columns.get(str(schema.target), {}).items():
        if column.reason == NOT_CLASSES and not (schema.label_columns or options.label_column):
            linked.warnings.append(
                f"Most values of the column {name!r} differ, so they are not read as classes. "
                f"If they are, pass {format_option('label_column', name)}."
            )
