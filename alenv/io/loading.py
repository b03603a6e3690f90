"""Run the three stages: read tables, infer or apply a `Schema`, and build the graph."""

import os
from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from alenv.graph.labels import CLASSES, EncodedLabels, InvalidLabelsError
from alenv.io.build import build_result
from alenv.io.inference import overrides, target
from alenv.io.inference.leaks import exclude_leaks
from alenv.io.inference.structure import infer_structure
from alenv.io.label_files import read_resolved_labels
from alenv.io.label_values import infer_label_kind, parse_labels
from alenv.io.linking import LinkedTables, link_tables
from alenv.io.load_result import LoadResult
from alenv.io.options import LoadOptions
from alenv.io.schema import Schema
from alenv.io.sources import SourceReader
from alenv.io.table import Source, Table
from alenv.utils.errors import InputError
from alenv.utils.text import format_list


class PreparedTables(NamedTuple):
    """The input of `build_result`, and where the labels come from."""

    source: Source
    linked: LinkedTables
    schema: Schema
    labels: EncodedLabels
    label_origin: str


def load_tables(
    data: Any,
    options: LoadOptions,
    schema: Schema | None = None,
    label_files: Sequence[Path] | None = None,
) -> LoadResult:
    """Load a graph from a file, a directory, a frame or a dict of frames.

    Args:
        data: The source.
        options: Overrides for the schema.
        schema: A stored schema, which is not modified. The default is to infer one.
        label_files: Label files that the caller reads itself; here they only reveal leaks. If
            None, a directory's only label file replaces a missing label column.
    """
    prepared = prepare_tables(data, options, schema, label_files)
    result = build_result(prepared.source, prepared.linked, prepared.schema, prepared.labels)
    return replace(result, label_origin=prepared.label_origin)


def prepare_tables(
    data: Any, options: LoadOptions, stored: Schema | None, label_files: Sequence[Path] | None
) -> PreparedTables:
    """Read the tables and complete the schema. The arguments are those of `load_tables`."""
    schema = deepcopy(stored) or Schema()
    options = _merge_options(schema, options)
    source = SourceReader(options, schema.tables).read_source(data)
    if stored:
        overrides.apply_table_schemas(source, schema, options)
    else:
        infer_structure(source, options)
        schema.tables = source.schemas

    linked = link_tables(source.tables, options.label_column or schema.label_columns)
    schema.target, schema.reasons["target"] = target.infer_target(source.tables, linked, options)
    if not stored or options.label_column or schema.target != stored.target:
        target.infer_label_columns(linked, schema, options)
    if stored:
        overrides.apply_column_schemas(linked, schema, options)
    else:
        target.infer_unknown_ids(linked, schema)
        target.infer_attribute_columns(linked, schema, options)

    labels, origin = _parse_label_columns(linked, schema, options.label_kind)
    # A stored schema already accounts for its label columns, possibly with the user's corrections.
    is_checked = stored and (stored.target, stored.label_columns) == (
        schema.target,
        schema.label_columns,
    )
    label_sets = [] if is_checked else [labels]
    if label_files is None and labels.values is None and len(source.label_files) == 1:
        origin = str(source.label_files[0])
        labels = _read_label_files(source.label_files, source, linked, schema, options)
        label_sets.append(labels)
    elif paths := [path for path in label_files or () if path.is_file()]:
        lenient = replace(options, unlabelled=[*options.unlabelled, ""])
        with suppress(InputError):  # The caller reads these files too, and reports their faults.
            label_sets.append(_read_label_files(paths, Source(""), linked, schema, lenient))
    if label_sets:
        exclude_leaks(linked, schema, label_sets, options.features)
    return PreparedTables(source, linked, schema, labels, origin)


def _merge_options(schema: Schema, options: LoadOptions) -> LoadOptions:
    """Fill unset options from the schema, and record the others in it."""
    options = replace(
        options,
        nodes=options.nodes or schema.node_files,
        target=options.target or schema.target,
        unlabelled=options.unlabelled or schema.unlabelled,
        encoding=options.encoding if options.encoding != "utf-8" else schema.encoding or "utf-8",
        text_model=options.text_model or schema.text_model,
    )
    schema.node_files = [str(path) for path in options.nodes if isinstance(path, str | os.PathLike)]
    schema.unlabelled, schema.text_model = list(options.unlabelled), options.text_model
    schema.encoding = None if options.encoding == "utf-8" else options.encoding
    return options


def _parse_label_columns(
    linked: LinkedTables, schema: Schema, requested_kind: str | None
) -> tuple[EncodedLabels, str]:
    if not (columns := schema.label_columns):
        return EncodedLabels(), ""
    table = linked.attributes[str(schema.target)]
    origin = f"column{'s' * (len(columns) > 1)} {format_list(map(repr, columns))} of {table.origin}"
    label_kind = schema.label_kind if requested_kind in (None, CLASSES) else requested_kind
    try:
        labels = parse_labels(table, columns, label_kind, schema.unlabelled, schema.label_separator)
        return labels, origin
    except InvalidLabelsError as error:
        linked.warnings.append(f"The {origin} is not used. {error}")
        return EncodedLabels(), ""


def _read_label_files(
    paths: Sequence[Path],
    source: Source,
    linked: LinkedTables,
    schema: Schema,
    options: LoadOptions,
) -> EncodedLabels:
    ids = linked.ids[str(schema.target)]
    cells: dict[str, str] = {}
    rows = {node: row for row, node in enumerate(ids)}
    for path in paths:
        label_column = next(iter(schema.label_columns), None)
        resolved, disputed = read_resolved_labels(path, rows, label_column, options)
        cells |= {node: row.label for node, row in resolved.items()}
        if disputed:
            source.unread[f"the labels of {format_list(disputed, 5)}"] = f"they disagree in {path}"
    frame = pd.DataFrame({"label": [cells.get(node, "") for node in ids]})
    table = Table("labels", format_list(paths), frame)
    label_kind = infer_label_kind(table.get_text("label"), options.label_kind)
    return parse_labels(table, ["label"], label_kind, options.unlabelled)
