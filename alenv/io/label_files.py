"""Label files: a column of node ids and a column of labels, among any others."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from alenv.io import names
from alenv.io.label_values import clean_labels, map_spellings, normalize_class
from alenv.io.options import LoadOptions, format_option
from alenv.io.single_table import read_table
from alenv.io.table import Dialect, Table
from alenv.io.values import are_numbers
from alenv.utils.errors import InputError
from alenv.utils.text import format_list

ANNOTATOR_COLUMN, SETTLES_COLUMN = "by", "settles"
BULK_COLUMN, AUDIT_COLUMN = "bulk_id", "audit_sample"
OPTIONAL_COLUMNS = (ANNOTATOR_COLUMN, SETTLES_COLUMN, BULK_COLUMN, AUDIT_COLUMN)
MODEL_PREFIX = "model: "
"""The prefix of the annotator of a model-labelled row."""
_FALSE_CELLS = ("", "no", "n", "false", "0")

type AnnotationKey = tuple[str, str, bool]


class Annotation(NamedTuple):
    """One row of a label file.

    Attributes:
        node: The node id as text.
        label: The label as text; empty if the row is not filled in.
        annotator: Who answered, if recorded.
        settles: Whether the label overrules the node's other labels.
        bulk_id: Shared by the rows of one bulk answer; otherwise empty.
        is_audit_sample: Whether the node was drawn for an audit.
        origin: The file or column that holds the row.
        position: The row number as a spreadsheet shows it; 0 if there is none.
    """

    node: str
    label: str
    annotator: str = ""
    settles: bool = False
    bulk_id: str = ""
    is_audit_sample: bool = False
    origin: str = ""
    position: int = 0

    @property
    def cells(self) -> tuple[str, str, str, bool, str, bool]:
        """The fields that are stored in the row."""
        return self[:6]

    @property
    def content(self) -> Annotation:
        """The annotation without its location."""
        return Annotation(*self.cells)

    @property
    def key(self) -> AnnotationKey:
        """What identifies an answer when its label is corrected."""
        return self.node, self.annotator, self.settles

    @property
    def optional_cells(self) -> dict[str, str]:
        """The text of each of `OPTIONAL_COLUMNS`."""
        cells = self.annotator, "yes" * self.settles, self.bulk_id, "yes" * self.is_audit_sample
        return dict(zip(OPTIONAL_COLUMNS, cells, strict=True))

    @property
    def is_model_labelled(self) -> bool:
        return self.annotator.startswith(MODEL_PREFIX)

    @property
    def source_name(self) -> str:
        """The annotator, or else the origin."""
        return self.annotator or self.origin

    @property
    def location(self) -> str:
        return f"{self.origin}, row {self.position}" if self.position else self.origin


@dataclass(frozen=True)
class LabelTable:
    """A parsed label file.

    Attributes:
        table: All of its columns.
        origin: Its name in messages.
        node_column: The column of node ids.
        label_column: The column of labels.
        node_ids: The ids of the graph's target nodes.
        unlabelled: The cells that stand for no label.
    """

    table: Table
    origin: str
    node_column: str
    label_column: str
    node_ids: Collection[str]
    unlabelled: Sequence[str]

    @property
    def dialect(self) -> Dialect:
        """The layout of a delimited text file."""
        assert self.table.dialect
        return self.table.dialect

    @cached_property
    def rows(self) -> list[Annotation]:
        """Every row, filled in or not."""
        table = self.table
        if not table.columns:
            return []
        annotators, settles, bulk_ids, audit_flags = (
            table.get_text(column)
            if (column := self.find_optional_column(name))
            else [""] * len(table)
            for name in OPTIONAL_COLUMNS
        )
        return list(
            map(
                Annotation,
                (_match_node(cell, self.node_ids) for cell in table.get_text(self.node_column)),
                clean_labels(table.get_text(self.label_column), self.unlabelled),
                annotators,
                map(_parse_flag, settles),
                bulk_ids,
                map(_parse_flag, audit_flags),
                [self.origin] * len(table),
                table.frame.index.tolist() if table.dialect else range(1, len(table) + 1),
                strict=True,
            )
        )

    @property
    def annotations(self) -> list[Annotation]:
        """The rows that are filled in."""
        return [row for row in self.rows if row.label]

    def find_optional_column(self, name: str) -> str | None:
        """Return the file's name for a column, unless that column holds the ids or the labels."""
        column = self.table.find_column([names.normalize_name(name)])
        return None if column in (self.node_column, self.label_column) else column

    def describe_header(self) -> str:
        """Return a warning if the first row was taken for a header but may be a label."""
        columns = self.table.columns
        if not self.table.has_header or len(columns) != 2 or _has_known_name(columns):
            return ""
        return f"The first row of {self.origin} is taken for a header: {format_list(columns)}."

    def validate_not_predictions(self) -> None:
        """Raise `InputError` if the table is an output of `alenv predict`."""
        table, columns = self.table, ""
        if len(self.annotations) < len(self.node_ids) / 2:
            return
        if table.columns[:3] == ["node", "label", "confidence"]:
            is_predicted = any(cell.startswith("0.") for cell in table.get_text("confidence"))
            columns = "column confidence" * is_predicted
        elif table.columns[:4] == ["node", "label", "low", "high"]:
            is_predicted = bool((table.get_text("low") != table.get_text("high")).any())
            columns = "columns low and high" * is_predicted
        if columns:
            raise InputError(
                f"{self.origin} holds predictions, not labels. To take them as correct, delete "
                f"the {columns}."
            )


def read_labels(
    path: Path,
    node_ids: Collection[str],
    label_column: str | None = None,
    options: LoadOptions | None = None,
) -> LabelTable:
    """Read a label file: delimited text, Parquet or a workbook.

    Args:
        path: The file.
        node_ids: The ids of the target nodes, which help to recognise a header.
        label_column: The graph's label column, which the file may use in place of `label`.
        options: The encoding and the cells that stand for no label.

    Raises:
        InputError: If the file is not a table, or its two columns cannot be identified.
    """
    options = options or LoadOptions()
    table = read_table(path, expected_columns=OPTIONAL_COLUMNS, encoding=options.encoding)
    if not table.columns:
        return LabelTable(table, str(path), "node", "label", node_ids, ())
    if dialect := table.dialect:
        for number, row in enumerate(dialect.title_rows, start=dialect.comment_line_count + 1):
            if any(row[1:]) and row[0] in node_ids:
                raise InputError(
                    f"{path}, row {number}: node {row[0]!r} is above the table, or has another "
                    "number of cells than the rows below. Move it, or quote its class."
                )
        if len(table.columns) == 2 and _detect_header(table, node_ids) != table.has_header:
            table = table.with_header(not table.has_header)
    columns = _find_columns(table, label_column)
    return LabelTable(table, str(path), *columns, node_ids, options.unlabelled)


def _find_columns(table: Table, graph_label_column: str | None) -> tuple[str, str]:
    node = table.find_column(["node", *names.ID_NAMES])
    label = (
        table.find_column(names.LABEL_NAMES[:1])
        or table.resolve_column(graph_label_column)
        or table.find_column(names.LABEL_NAMES)
    )
    columns, optional_names = list(table.columns), {*map(names.normalize_name, OPTIONAL_COLUMNS)}
    while len(columns) > 2 and names.normalize_name(columns[-1]) in optional_names:
        columns.pop()
    others = [name for name in columns if name not in (node, label)]
    if len(columns) == 2 and (
        len(table.columns) == 2 or names.normalize_name(columns[1]) != ANNOTATOR_COLUMN
    ):
        node = node or others.pop(0)
        label = label or others.pop(0)
    elif label and not node and len(id_columns := [*filter(names.is_id_name, others)]) == 1:
        node = id_columns[0]
    if not (node and label):
        raise InputError(
            f"{table.origin} needs the columns node and label, but has: "
            f"{format_list(table.columns)}. Name them in its first row."
        )
    return node, label


def _detect_header(table: Table, node_ids: Collection[str]) -> bool:
    """For two columns, return whether the first row is neither a label nor a mistyped one."""
    headerless = table.with_header(False)
    if len(headerless.columns) != 2:  # One of the columns has only a name.
        return table.has_header
    nodes, labels = map(headerless.get_text, headerless.columns)
    has_pandas_names = (nodes[0], labels[0]) == ("0", "1") and "1" not in labels[1:]
    if has_pandas_names and not are_numbers(labels[1:]):
        return True
    if _match_node(nodes[0], node_ids) in node_ids:
        return names.is_id_name(nodes[0]) and _has_known_name([labels[0]])
    if _has_known_name([nodes[0], labels[0]]) or not nodes[0]:
        return True
    return labels[0] not in labels[1:] and not any(map(str.isdigit, nodes[0]))


def _has_known_name(cells: Sequence[str]) -> bool:
    return any(names.is_id_name(c) or names.normalize_name(c) in names.LABEL_NAMES for c in cells)


def _match_node(cell: str, node_ids: Collection[str]) -> str:
    """Read 7.0 as node 7, unless there is a node 7.0."""
    digits = cell.removesuffix(".0")
    return digits if cell not in node_ids and digits.isdigit() and digits in node_ids else cell


def _parse_flag(cell: str) -> bool:
    return cell.lower() not in _FALSE_CELLS


def select_known_nodes(
    annotations: Sequence[Annotation], node_ids: Collection[str], drop_unknown: bool
) -> list[Annotation]:
    """Return the annotations of the nodes in the graph.

    Args:
        annotations: Rows that are filled in.
        node_ids: The ids of the target nodes.
        drop_unknown: Whether to leave out the annotations of other nodes instead of raising.

    Raises:
        InputError: If a row has no node, or an unknown one and `drop_unknown` is false.
    """
    for annotation in annotations:
        if annotation.node not in node_ids and not (drop_unknown and annotation.node):
            problem = _describe_unknown_node(annotation.node, node_ids)
            raise InputError(f"{annotation.location}: {problem}")
    return [annotation for annotation in annotations if annotation.node in node_ids]


def _describe_unknown_node(node: str, node_ids: Collection[str]) -> str:
    if not node:
        return "a label has no node. Fill in the id or delete the row."

    def simplify_id(text: str) -> str:
        return normalize_class(text).casefold().removesuffix(".0").lstrip("0")

    cause = f"{node!r} is not among the nodes to classify"
    if match := next(
        (other for other in node_ids if simplify_id(other) == simplify_id(node)), None
    ):
        return f"{cause}, but {match!r} is. Restore the id; spreadsheets keep it in a text column."
    return (
        f"{cause}, whose ids look like {next(iter(node_ids))!r}. Correct the id, delete the row, "
        f"or pass {format_option('unknown_ids', 'drop')} to leave it unused."
    )


def resolve_annotations(annotations: Sequence[Annotation]) -> Annotation | None:
    """Return the one of a node's annotations that counts, or None if they disagree.

    A label that settles overrules the others: the last such one in the first file that has any.
    """
    if len(annotations) == 1:
        return annotations[0]
    if settling := [annotation for annotation in annotations if annotation.settles]:
        return [annotation for annotation in settling if annotation.origin == settling[0].origin][
            -1
        ]
    if len({annotation.label for annotation in annotations}) > 1:
        return None
    return min(annotations, key=lambda annotation: bool(annotation.bulk_id))


def read_resolved_labels(
    path: Path,
    node_ids: Collection[str],
    label_column: str | None = None,
    options: LoadOptions | None = None,
    include_model_labels: bool = False,
) -> tuple[dict[str, Annotation], list[str]]:
    """Read a label file as one label for each node.

    Args:
        path: The file.
        node_ids: The ids of the target nodes.
        label_column: As in `read_labels`.
        options: As in `read_labels`, and what to do with unknown ids.
        include_model_labels: Whether model-labelled rows count.

    Returns:
        The annotation that counts for each labelled node, and the nodes whose labels disagree.

    Raises:
        InputError: If the file is not a valid label file for these nodes.
    """
    table = read_labels(path, node_ids, label_column, options)
    table.validate_not_predictions()
    drop_unknown = options is not None and options.unknown_ids == "drop"
    rows = select_known_nodes(table.annotations, node_ids, drop_unknown)
    spellings = map_spellings(row.label for row in rows)
    by_node = defaultdict(list)
    for row in rows:
        if include_model_labels or not row.is_model_labelled:
            by_node[row.node].append(row._replace(label=spellings[row.label]))
    resolved = {node: best for node in by_node if (best := resolve_annotations(by_node[node]))}
    return resolved, [node for node in by_node if node not in resolved]
