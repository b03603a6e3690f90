"""Stage 3: build the graph from linked tables and a schema, without guessing."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import starmap
from typing import Any

import numpy as np
import pandas as pd

from alenv.graph import Graph, build_graph
from alenv.graph.labels import CLASSES, EncodedLabels, encode_labels
from alenv.io.categories import encode_categories
from alenv.io.features import encode_features
from alenv.io.linking import LinkedTables, collect_edges
from alenv.io.load_result import CLASS_TABLE, LABELS, LoadResult, UnusedPart
from alenv.io.names import DISPLAY_NAMES, INDEX
from alenv.io.options import format_option
from alenv.io.schema import ColumnSchema, Schema
from alenv.io.table import Source, Table, filter_tables
from alenv.io.text_model import TextModel
from alenv.io.values import to_text, to_text_array
from alenv.utils.errors import InputError
from alenv.utils.text import format_list


def build_result(
    source: Source,
    linked: LinkedTables,
    schema: Schema,
    labels: EncodedLabels,
    ids: Sequence[Any] | np.ndarray | None = None,
    extra_features: Mapping[str, Any] | None = None,
) -> LoadResult:
    """Encode the features, build the graph, and report what it leaves unused.

    The label columns reach no feature, since they are dropped first; no relation, since they are
    attributes and not keys; and no weight, since `collect_edges` skips them.

    Args:
        source: The tables that were read.
        linked: Their nodes and edges.
        schema: A complete schema.
        labels: Labels of the target nodes.
        ids: Ids of the target nodes, to replace those of the tables.
        extra_features: Feature matrices by node type, to replace those of the tables.
    """
    target, tables = str(schema.target), source.tables
    warnings = [*_check_dangling(linked, tables), *linked.warnings]
    for name in schema.label_columns:
        schema.columns.get(target, {}).pop(name, None)
    features, blocks = _encode_all_features(linked, schema)
    if ids is None:
        keys = [(table, table.key) for table in filter_tables(tables, "nodes")]
        endpoints = [(table, column) for table in tables for column in table.schema.endpoints]
        ids = _restore_values(
            linked.ids[target], keys if target in linked.attributes else endpoints
        )
        labels = _restore_classes(labels, tables, schema.label_columns)
    graph = build_graph(
        linked.node_counts,
        collect_edges(linked, schema),
        target,
        features=features | dict(extra_features or {}),
        blocks=blocks,
        labels=labels,
        ids=ids,
        name=source.name,
    )
    if target in schema.columns and target not in (extra_features or {}):
        categories = encode_categories(linked.attributes[target], schema.columns[target])
        graph = replace(graph, categories=categories)
    paths = (table.path for table in tables if table.path and table.schema.role != "unused")
    non_features = _get_non_features(schema.columns.get(target, {}))
    return LoadResult(
        graph,
        schema,
        files=[*dict.fromkeys(paths), *source.files],
        table_descriptions=[*linked.descriptions, *_describe_node_tables(tables)],
        warnings=warnings if graph.relations else [*warnings, "No edges."],
        unused_parts=[*_find_unused(source, linked, schema, graph)],
        ignored_columns=dict.fromkeys(schema.label_columns, LABELS) | non_features,
        feature_columns={
            node_type: {n: _describe_feature(c) for n, c in columns.items() if c.role == "feature"}
            for node_type, columns in schema.columns.items()
        },
        node_ids=linked.ids,
        node_names=dict(_find_node_names(linked, schema)),
        node_tables=linked.node_tables,
        edge_rows=linked.edge_rows,
        class_names=_get_class_names(tables, schema),
        label_files=source.label_files,
    )


def _encode_all_features(
    linked: LinkedTables, schema: Schema
) -> tuple[dict[str, Any], dict[str, Any]]:
    columns = [
        column for type_columns in schema.columns.values() for column in type_columns.values()
    ]
    if schema.text_model and not any((c.role, c.type) == ("feature", "text") for c in columns):
        raise InputError(f"No feature is text, so remove {format_option('text_model')}.")
    embed = TextModel(schema.text_model) if schema.text_model else None
    features, blocks = {}, {}
    for name, type_columns in schema.columns.items():
        features[name], blocks[name] = encode_features(linked.attributes[name], type_columns, embed)
    return features, blocks


def _restore_values(texts: np.ndarray, columns: Sequence[tuple[Table, str]]) -> np.ndarray:
    """Map text back to the values of in-memory frames, such as integers."""
    originals: dict[str, Any] = {}
    for table, column in reversed(columns):
        if table.in_memory:
            values = table.get_series(column).dropna().drop_duplicates().tolist()
            values = [int(v) if type(v) is float and v.is_integer() else v for v in values]
            originals |= {to_text(value): value for value in values}
    if not originals:
        return texts
    restored = pd.Series([originals.get(text, text) for text in texts], dtype=object)
    return (restored.infer_objects() if {*map(type, restored)} == {int} else restored).to_numpy()


def _restore_classes(
    labels: EncodedLabels, tables: Sequence[Table], columns: Sequence[str]
) -> EncodedLabels:
    if labels.values is None or labels.kind != CLASSES:
        return labels
    sources = [(table, name) for table in tables for name in columns if name in table.frame]
    classes = _restore_values(to_text_array(labels.classes), sources).tolist()
    # In an array, a negative number means no label, and a fraction is not a class.
    if all(type(value) in (str, bool) or (type(value) is int and value >= 0) for value in classes):
        return encode_labels(to_text_array([*classes, ""])[labels.values], len(labels.values))
    return labels


def _check_dangling(linked: LinkedTables, tables: Sequence[Table]) -> Iterator[str]:
    """Yield a warning for each column whose unknown ids are dropped; raise for any other."""
    parents = filter_tables(tables, "nodes")
    for end, rows in linked.dangling.values():
        referenced = [table for table in parents if table.node_type == str(end.spaces)] or parents
        problem = f"{end.table.locate_row(rows[0])}: the id {end.ids[rows[0]]!r} is not in "
        problem += format_list(table.origin for table in referenced)
        problem += f" (nor are the ids of {len(rows) - 1:,} more rows)" * (len(rows) > 1)
        if end.table.schema.unknown_ids == "drop":
            yield f"{problem}. Dropped {len(rows):,} links in {end.column!r}."
            continue
        can_keep = end.table.schema.role != "attributes" and (
            len(linked.ids) == 1 or len(end.spaces)
        )
        choices = [format_option("unknown_ids", x) for x in ["keep"] * bool(can_keep) + ["drop"]]
        raise InputError(f"{problem}. Correct it, add the node, or pass {' or '.join(choices)}.")


def _describe_node_tables(tables: Sequence[Table]) -> Iterator[str]:
    for table in filter_tables(tables, "nodes"):
        count = len(table.get_distinct(table.key)) if table.schema.row_per_link else len(table)
        ids = ", ids from the rows" if table.key == INDEX else f", ids in {table.key!r}"
        types = f", types in {column!r}" if (column := table.schema.type_column) else ""
        yield f"{table.origin}: {count:,} nodes{ids * (table.unit == 'row')}{types}"


def _describe_feature(column: ColumnSchema) -> str:
    if column.type in ("date", "duration"):
        return f"number ({column.reason or column.type})"
    return f"{column.type} ({column.reason})" if column.reason else str(column.type)


def _get_non_features(columns: Mapping[str, ColumnSchema]) -> dict[str, str]:
    others = {name: column for name, column in columns.items() if column.role != "feature"}
    return {name: x.reason or f'its role is "{x.role}"' for name, x in others.items()}


def _find_node_names(linked: LinkedTables, schema: Schema) -> Iterator[tuple[str, np.ndarray]]:
    for node_type, columns in schema.columns.items():
        table = linked.attributes[node_type]
        candidates = [name for name in table.find_columns(DISPLAY_NAMES) if name in columns]
        if shown := [name for name in candidates if columns[name].role != "ignored"]:
            yield node_type, table.get_text(shown[0])


def _get_class_names(tables: Sequence[Table], schema: Schema) -> dict[str, str]:
    """Names that are empty or shared are replaced or extended by the key, so that all differ."""
    for table in filter_tables(tables, "classes"):
        if (column := table.schema.name_column) and [
            table.schema.referenced_by
        ] == schema.label_columns:
            keys, names = table.get_ids(table.key), table.get_text(column)
            is_shared = pd.Index([name.casefold() for name in names]).duplicated(keep=False)
            unique_names = np.where(is_shared, names + " (" + keys + ")", names)
            return dict(zip(keys, np.where(names == "", keys, unique_names), strict=True))
    return {}


def _find_unused(
    source: Source, linked: LinkedTables, schema: Schema, graph: Graph
) -> Iterator[UnusedPart]:
    yield from starmap(UnusedPart, source.unread.items())
    for table in source.tables:
        used, reasons = {*table.schema.key_columns, table.schema.weight_column}, {}
        if table.schema.role == "edges":
            advice = f"edges keep only a weight, set by {format_option('weight_column')}"
            reasons = {name: advice for name in table.columns if name not in used}
        elif table.schema.role == "classes":
            yield UnusedPart(table.origin, CLASS_TABLE)
        elif table.schema.role == "unused":
            yield UnusedPart(table.origin, table.schema.reasons["role"])
        for name, reason in (reasons | table.unread).items():
            yield UnusedPart(table.origin, reason, name)
    for node_type, columns in schema.columns.items():
        for name, reason in _get_non_features(columns).items():
            if node_type != graph.target and reason != "empty":
                yield UnusedPart(node_type, reason, name)
    graph_relations = {
        (hop.relation, frozenset((hop.source, hop.destination))) for hop in graph.relations
    }
    for a, name, b in linked.edge_rows:
        if (name.removeprefix("rev_"), frozenset((a, b))) not in graph_relations:
            reason = "it repeats another, or has only self-loops"
            if (a, name, b) in schema.excluded_relations:
                reason = schema.reasons.get("excluded_relations", "excluded by the schema")
            yield UnusedPart(f"the relation {name!r} from {a} to {b}", reason)
