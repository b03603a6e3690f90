"""Apply a stored schema to freshly read tables, with keyword arguments overriding its fields."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from alenv.io import names
from alenv.io.inference import roles
from alenv.io.inference.columns import infer_column
from alenv.io.inference.keys import apply_link
from alenv.io.inference.layout import convert_to_edges, infer_headers
from alenv.io.inference.structure import validate_options
from alenv.io.linking import LinkedTables
from alenv.io.options import NO_COLUMN, LoadOptions
from alenv.io.schema import REQUESTED, ColumnSchema, Schema
from alenv.io.table import Source, Table, filter_tables, format_columns
from alenv.utils.errors import InputError, make_unknown_name_error
from alenv.utils.text import format_list

_NOT_IN_SCHEMA = "not in the schema"


def apply_table_schemas(source: Source, schema: Schema, options: LoadOptions) -> None:
    """Prepare the tables of `source` as their stored schemas specify, and skip any others.

    Raises:
        InputError: If the schema names a table or a column that the source lacks.
    """
    if not schema.tables:
        raise InputError("The schema has no tables. Start from one that alenv inferred.")
    for name, table_schema in schema.tables.items():
        if name not in source.schemas and table_schema.role not in (None, "labels", "unused"):
            found = format_list(source.schemas, 30)
            raise InputError(
                f"The source has no table {name!r}, which the schema names. It has: {found}."
            )
    source.tables = infer_headers(source.tables, options)
    table_names = {id(table_schema): name for name, table_schema in schema.tables.items()}
    if source.is_directory:
        new_tables = [table for table in source.tables if id(table.schema) not in table_names]
        roles.remove_non_graph_files(source, new_tables)
    for table in source.tables:
        if id(table.schema) not in table_names or not table.schema.role:
            table.schema.assign(_NOT_IN_SCHEMA, role="unused")
    source.remove_skipped_tables()
    source.tables = [_prepare_table(table_names[id(t.schema)], t, options) for t in source.tables]
    for link in options.links:
        apply_link(link, source.tables)
    labels = options.label_column or schema.label_columns or [NO_COLUMN]
    roles.exclude_class_tables(source.tables, replace(options, label_column=labels))
    validate_options(options, source.tables)
    parents = {table.node_type: table for table in filter_tables(source.tables, "nodes")}
    for name, table_schema in schema.tables.items():
        for column, key in table_schema.foreign_keys.items():
            field = f"tables.{name}.foreign_keys.{column}"
            if key.references in parents:
                _validate_columns(parents[key.references], [key.column], field)
            elif key.column:
                raise make_unknown_name_error(f"node type in {field}:", key.references, parents)


def _prepare_table(name: str, table: Table, options: LoadOptions) -> Table:
    schema = table.schema
    if schema.role == "edges" and (options.layout or schema.layout) == "matrix":
        table = convert_to_edges(table)
    for parts in list(schema.composite_columns.values()):
        _validate_columns(table, parts, f"tables.{name}.composite_columns")
        table, _ = table.with_composite(parts)
    _override_fields(table, options)
    weights = [schema.weight_column, *(key.weight_column for key in schema.foreign_keys.values())]
    _validate_columns(table, [*schema.key_columns, *weights, schema.name_column], f"tables.{name}")
    is_valid, required = {
        "edges": (len(schema.endpoints) > 1, "two endpoints"),
        "attributes": (len(schema.foreign_keys) == 1, "exactly one foreign key"),
    }.get(str(schema.role), (bool(schema.primary_key and len(table)), "a primary_key and a row"))
    if not is_valid:
        raise InputError(f'The role "{schema.role}" of {table.origin} needs {required}.')
    return table


def _override_fields(table: Table, options: LoadOptions) -> None:
    schema, ignored = table.schema, table.resolve_columns(options.ignore)
    for field in ("relation_column" if schema.role == "edges" else "type_column", "weight_column"):
        name = getattr(options, field)
        if name == NO_COLUMN or table.resolve_column(name) or getattr(schema, field) in ignored:
            setattr(schema, field, table.resolve_column(name))
    for column, key in list(schema.foreign_keys.items()):
        if options.weight_column is not None:
            key.weight_column = table.resolve_column(options.weight_column)
        if column in ignored and schema.role == "nodes":
            del schema.foreign_keys[column]
    endpoints = table.resolve_columns(filter(None, (options.from_column, options.to_column)))
    if schema.role == "edges" and len(endpoints) == 2:
        schema.endpoints = endpoints
    elif schema.role == "nodes" and (key_column := table.resolve_column(options.id_column)):
        schema.primary_key = schema.primary_key if key_column in schema.foreign_keys else key_column
    schema.unknown_ids = options.unknown_ids or schema.unknown_ids


def _validate_columns(table: Table, columns: Iterable[str | None], field: str) -> None:
    for column in columns:
        if column not in (None, names.INDEX) and column not in table.frame:
            raise InputError(
                f"{table.origin} has no column {column!r}, which the schema names in {field}. "
                + format_columns([table])
            )


def apply_column_schemas(linked: LinkedTables, schema: Schema, options: LoadOptions) -> None:
    """Check `schema.columns` against the data, add new columns as ignored, and apply the options.

    Raises:
        InputError: If the data lacks a feature or label column of the schema.
    """
    stored, schema.columns = schema.columns, {}
    unused_types = {
        table_schema.node_type
        for table_schema in schema.tables.values()
        if table_schema.role != "nodes"
    }
    for node_type in stored.keys() - linked.attributes.keys() - unused_types:
        raise make_unknown_name_error("node type in the schema's columns:", node_type, linked.ids)
    if schema.label_columns and schema.target not in linked.attributes:
        raise InputError(f"The schema has label_columns, but {schema.target!r} has no table.")
    for node_type, table in linked.attributes.items():
        labels: Sequence[str] = schema.label_columns if node_type == schema.target else ()
        old = stored.get(node_type, {})
        features = [name for name, column in old.items() if column.role == "feature"]
        _validate_columns(table, labels, "label_columns")
        _validate_columns(linked.node_tables[node_type], features, f"columns.{node_type}")
        requested, ignored = (table.resolve_columns(x) for x in (options.features, options.ignore))
        schema.columns[node_type] = columns = {}
        for name in (name for name in table.columns if name not in labels):
            column = old.get(name, ColumnSchema("ignored", reason=_NOT_IN_SCHEMA))
            if name in ignored:
                column = ColumnSchema("ignored", reason=REQUESTED)
            elif name in requested:
                column.role = "feature"
            elif options.features and column.role == "feature":
                column = ColumnSchema("display", reason=REQUESTED)
            needs_type = column.role == "feature" and not column.type
            columns[name] = infer_column(table, name, is_requested=True) if needs_type else column
