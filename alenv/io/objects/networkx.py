"""Convert networkx graphs. Node attributes are inferred like the columns of a node table."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from alenv.graph.build import choose_target
from alenv.graph.labels import SETS, EncodedLabels, InvalidLabelsError, encode_labels
from alenv.io.build import build_result
from alenv.io.inference.labels import find_label_columns, find_label_like_columns, holds_classes
from alenv.io.inference.leaks import exclude_leaks
from alenv.io.inference.structure import find_weight_column, validate_columns
from alenv.io.inference.target import infer_attribute_columns
from alenv.io.label_values import find_multilabel_cell, parse_labels, parse_sets
from alenv.io.linking import EdgeRows, LinkedTables
from alenv.io.load_result import LoadResult
from alenv.io.names import DIRECTION
from alenv.io.options import NO_COLUMN, LoadOptions
from alenv.io.readers.frames import read_records
from alenv.io.schema import Schema, TableSchema
from alenv.io.table import Source, Table
from alenv.io.values import to_text_array
from alenv.utils.errors import make_unknown_name_error

_MIN_NODES_TO_DETECT_NAMES = 20

type _Records = Sequence[dict[Any, Any]]


def convert_networkx(
    graph: Any,
    target: str | None,
    label: str | Sequence[str] | None = None,
    features: Sequence[str] = (),
    ignore: Sequence[str] = (),
    weight_column: str | None = None,
    text_model: str | None = None,
    label_kind: str | None = None,
) -> LoadResult:
    """Convert `graph`. `label` names the attribute with the labels, or one indicator per class."""
    keys = list(label) if isinstance(label, list | tuple) else [label]
    keys = [key for key in keys if key not in (None, NO_COLUMN)]
    options = LoadOptions(
        features=features, ignore=ignore, weight_column=weight_column, label_kind=label_kind
    )
    attributes = {key for _, values in graph.nodes(data=True) for key in values}
    for key in set(keys) - attributes:
        raise make_unknown_name_error("node attribute", key, attributes)
    reserved = {*keys, *options.features, *options.ignore}
    type_key = next((key for key in ("node_type", "type") if key in attributes - reserved), "")
    members: dict[str, list[Any]] = defaultdict(list)
    for node, node_type in graph.nodes(data=type_key, default="node"):
        members[str(node_type)].append(node)
    records = {name: [graph.nodes[node] for node in nodes] for name, nodes in members.items()}
    label_keys = set(keys) or {"y", "label", "class"}
    labelled = [
        name
        for name, type_records in records.items()
        if any(label_keys & row.keys() for row in type_records)
    ]
    target = choose_target(members, target, labelled)

    linked, vectors = LinkedTables(), {}
    for name, type_records in records.items():
        linked.ids[name] = to_text_array(map(str, members[name]))
        if vector_key := "" if options.features else _find_vector_key(type_records, reserved):
            blank = next(
                np.zeros_like(row[vector_key]) for row in type_records if vector_key in row
            )
            vectors[name] = [row.get(vector_key, blank) for row in type_records]
        rows = [
            {k: v for k, v in row.items() if k not in (type_key, vector_key)}
            for row in type_records
        ]
        linked.attributes[name] = read_records(rows, name, "the graph", "node")
    linked.node_tables = linked.attributes
    tables = [*linked.attributes.values()]
    for option in ("features", "ignore"):
        validate_columns(options, option, tables)
    tables.append(_add_edges(graph, members, linked, options))
    if label is None:
        keys = [*_find_label_keys(linked.attributes[target], options)]
    try:
        labels = _encode_node_labels(records[target], linked.attributes[target], keys, label_kind)
    except InvalidLabelsError as error:
        linked.attributes[target].unread[str(keys[0])] = f"not labels. {error}"
        labels = EncodedLabels()
    schema = Schema(target=target, label_columns=[*map(str, keys)], text_model=text_model)
    infer_attribute_columns(linked, schema, options)
    exclude_leaks(linked, schema, [labels], options.features)
    for column in (column for name in vectors for column in schema.columns[name].values()):
        if column.role == "feature":
            column.role, column.reason = "display", "another attribute holds the feature vector"
    source = Source(str(graph.name) or "graph", tables)
    return build_result(source, linked, schema, labels, members[target], vectors)


def _add_edges(
    graph: Any, members: Mapping[str, Sequence[Any]], linked: LinkedTables, options: LoadOptions
) -> Table:
    """Fill `linked.edge_rows`, and return the table of edge attributes."""
    indexes = {node: (name, i) for name, nodes in members.items() for i, node in enumerate(nodes)}
    edges = list(graph.edges(data=True))
    direction = {DIRECTION: "directed" if graph.is_directed() else "undirected"}
    table = read_records([row | direction for *_, row in edges], "edges", "edges", "edge")
    validate_columns(options, "weight_column", [table])
    weight = find_weight_column(table, options)
    schema = TableSchema(
        "edges", relation_column="type", weight_column=weight, direction_columns=[DIRECTION]
    )
    table, groups = replace(table, schema=schema), defaultdict(list)
    for number, (source, destination, row) in enumerate(edges):
        (source_type, a), (destination_type, b) = indexes[source], indexes[destination]
        groups[source_type, str(row.get("type", "edge")), destination_type].append((number, a, b))
    for edge_type, group in groups.items():
        rows, sources, destinations = np.array(group).T
        linked.edge_rows[edge_type] = [EdgeRows(table, rows, sources, destinations, weight)]
    return table


def _find_vector_key(records: _Records, reserved: set[Any]) -> str:
    """Return the attribute that holds ready-made features, or ""."""
    for key in ("x", "features", "feat"):
        if key not in reserved and np.ndim(next((row[key] for row in records if key in row), 0)):
            return key
    return ""


def _find_label_keys(table: Table, options: LoadOptions) -> list[str]:
    candidates = {*find_label_like_columns(table)} - {*options.features, *options.ignore}
    for key in filter(candidates.__contains__, ("y", "label")):
        if len(table) < _MIN_NODES_TO_DETECT_NAMES or holds_classes(table.get_text(key)):
            return [key]
    return find_label_columns(table, options)


def _encode_node_labels(
    records: _Records, table: Table, keys: Sequence[Any], label_kind: str | None
) -> EncodedLabels:
    """Values keep their types. Only text such as `Comedy|Romance` is parsed like a cell."""
    if len(keys) != 1:
        return parse_labels(table, [*map(str, keys)], label_kind, ()) if keys else EncodedLabels()
    values = [row.get(keys[0]) for row in records]
    if str(keys[0]) in table.frame and all(
        isinstance(value, str | float | None) for value in values
    ):
        cells = table.get_text(str(keys[0]))
        if label_kind == SETS or find_multilabel_cell(set(cells) - {""}):
            return parse_sets(cells)
    return encode_labels(values, len(values), label_kind)
