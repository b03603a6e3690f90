"""`LoadResult`: a graph, with what its source says about the nodes."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from alenv.graph import Graph
from alenv.graph.relations import EdgeType
from alenv.io.options import format_option
from alenv.io.schema import REQUESTED, Schema
from alenv.utils.errors import InputError
from alenv.utils.text import format_list

if TYPE_CHECKING:
    import pandas as pd

    from alenv.io.linking import EdgeRows
    from alenv.io.table import Table

LABELS, LABEL_LINK = "the labels", "it is the label"
CLASS_TABLE, ALENV_OUTPUT = "it lists the classes", "an output of alenv"
_EXPECTED_REASONS = (LABELS, LABEL_LINK, CLASS_TABLE, ALENV_OUTPUT, REQUESTED)
"""Reasons that `summarize_unused` omits."""


class UnusedPart(NamedTuple):
    """A file, table, node type or relation that is unused, or only its column `column`."""

    owner: str
    reason: str
    column: str = ""


@dataclass(frozen=True)
class LoadResult:
    """A graph and a report on how it was loaded. Sources without tables fill few of the fields.

    Attributes:
        graph: The graph.
        schema: The schema that it was built from.
        files: Files that were read.
        table_descriptions: How each table was used.
        warnings: Rows that were dropped, and uncertain inferences.
        unused_parts: Files, tables, relations and other types' columns that are unused.
        ignored_columns: Columns of the target type that are not features, with reasons.
        feature_columns: For each node type, a description of each feature column.
        node_ids: For each node type, its ids as text.
        node_names: For each node type with a column of names, that column as text.
        node_tables: For each node type with a table, all columns, with one row per node.
        edge_rows: The table rows behind each relation.
        class_names: Name for each key of the table that the label column references.
        label_origin: Where the graph's labels come from.
        label_files: Label files in the source's directory.
        label_options: The options that apply to label files too.
    """

    graph: Graph
    schema: Schema | None = None
    files: Sequence[Path] = ()
    table_descriptions: Sequence[str] = ()
    warnings: Sequence[str] = ()
    unused_parts: Sequence[UnusedPart] = ()
    ignored_columns: Mapping[str, str] = field(default_factory=dict)
    feature_columns: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    node_ids: Mapping[str, np.ndarray] = field(default_factory=dict)
    node_names: Mapping[str, np.ndarray] = field(default_factory=dict)
    node_tables: Mapping[str, Table] = field(default_factory=dict)
    edge_rows: Mapping[EdgeType, Sequence[EdgeRows]] = field(default_factory=dict)
    class_names: Mapping[str, str] = field(default_factory=dict)
    label_origin: str = ""
    label_files: Sequence[Path] = ()
    label_options: Mapping[str, Any] = field(default_factory=dict)

    @property
    def label_column(self) -> str | None:
        """The label column, if there is exactly one."""
        columns = self.schema.label_columns if self.schema else ()
        return columns[0] if len(columns) == 1 else None

    @property
    def text_model(self) -> str | None:
        """The sentence model that encoded the text."""
        return self.schema.text_model if self.schema else None

    @property
    def target_table(self) -> pd.DataFrame | None:
        """All source columns of the target nodes, in row order."""
        table = self.node_tables.get(self.graph.target)
        return None if table is None else table.frame

    @cached_property
    def captions(self) -> dict[str, np.ndarray]:
        """For each node type, each id followed by the node's name if it has one."""
        captions = dict(self.node_ids)
        for node_type, names in self.node_names.items():
            ids = self.node_ids[node_type]
            captions[node_type] = np.where((names == "") | (names == ids), ids, ids + " " + names)
        return captions

    def get_display_columns(self, node_type: str) -> dict[str, np.ndarray]:
        """Return the columns to show about nodes of a type, as text. None reveals a label."""
        columns = self.schema.columns.get(node_type, {}) if self.schema else {}
        return {
            name: self.node_tables[node_type].get_text(name)
            for name, column in columns.items()
            if column.role != "ignored" and column.type != "vector"
        }

    @property
    def unused(self) -> dict[str, str]:
        """The reason for each unused part, with columns grouped as in `orders (date, note)`."""
        groups = defaultdict(list)
        for owner, reason, column in self.unused_parts:
            groups[owner, reason].append(column)
        return {_format_part(owner, group, 200): why for (owner, why), group in groups.items()}

    def summarize_unused(self) -> str:
        """Return one line that names what the graph leaves unused, or "" if nothing."""
        ignored = [(self.graph.target, why, name) for name, why in self.ignored_columns.items()]
        groups = defaultdict(list)
        for owner, reason, column in (*ignored, *self.unused_parts):
            for path in self.files[:1]:
                owner = owner.removeprefix(f"{path}, table ").removeprefix(f"{path.parent}{os.sep}")
            if reason not in _EXPECTED_REASONS:
                groups[owner].append(column)
        items = [_format_part(owner, columns, 3) for owner, columns in groups.items()]
        items[5:] = [f"and {len(items) - 5:,} more"] if len(items) > 6 else items[5:]
        return f"Not used: {'; '.join(items)}. `alenv info` says why." if items else ""


def _format_part(owner: str, columns: Sequence[str], max_count: int) -> str:
    return f"{owner} ({format_list(columns, max_count)})" if all(columns) else owner


class AmbiguousTargetError(InputError):
    """Several node types could be the target. `counts` has the size of each."""

    def __init__(self, counts: Mapping[str, int]) -> None:
        self.counts = counts
        choices = ", ".join(f"{name} ({count:,})" for name, count in counts.items())
        super().__init__(
            f"Pass the node type to label as {format_option('target')}: one of {choices}."
        )

    def __reduce__(self) -> tuple[type, tuple[Mapping[str, int]]]:
        return type(self), (self.counts,)
