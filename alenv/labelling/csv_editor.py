"""Edit the text of a label file. Records that no change affects keep their bytes."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from alenv.io.label_files import OPTIONAL_COLUMNS, Annotation, AnnotationKey, LabelTable
from alenv.utils.csv_text import escape_formula

HEAD_ROW_COUNT = 256
"""The reader infers the separator and the header from the first 200 lines, so a row beyond this
many cannot change how the file is read."""
_PLAIN_CELL = re.compile(r"(-?\w([\w .:-]*\w)?)?")
"""A cell without quotes, separators or comment signs."""


class RowEdit(NamedTuple):
    """The effect of one write.

    Attributes:
        rows: For each position that changed, its new row, or None if the row was deleted.
        old_rows: The rows that were at those positions.
        new_columns: The columns that were added.
    """

    rows: dict[int, Annotation | None]
    old_rows: list[Annotation]
    new_columns: list[str]


class CsvEditor:
    """The text of a label file, split into CSV records. An edit visits only the rows it changes.

    A row keeps its `position` when a row above it is deleted.

    Args:
        labels: The parsed file.
        text: Its text, with the original line endings.

    Attributes:
        rows: The current rows by position, in file order.
    """

    def __init__(self, labels: LabelTable, text: str) -> None:
        dialect, self._origin = labels.dialect, labels.origin
        self._separator = dialect.separator
        self.set_layout(labels)
        self._byte_order_mark = "\ufeff" * text.startswith("\ufeff")
        lines = list(io.StringIO(text.removeprefix(self._byte_order_mark), newline=""))
        self._line_ending = _get_line_ending(lines[0]) or "\n"
        comment_count = dialect.comment_line_count
        records = [*lines[:comment_count], *self._split_records(lines[comment_count:])]
        self.rows = {row.position: row for row in labels.rows}
        title_count = comment_count + len(dialect.title_rows)
        # A file may have no header, or have it in a comment.
        header_count = int(title_count + 1 not in self.rows)
        self._titles = "".join(records[:title_count])
        self._header = "".join(records[title_count : title_count + header_count])
        first_position = title_count + header_count + 1
        self._records = dict(enumerate(records[first_position - 1 :], first_position))
        self._first_position = first_position
        self._positions_by_node: defaultdict[str, list[int]] = defaultdict(list)
        for position, row in self.rows.items():
            self._positions_by_node[row.node].append(position)

    def set_layout(self, labels: LabelTable) -> None:
        """Take the column names from a parse of the current text or of its head."""
        self._columns = list(labels.dialect.columns)
        self._node_column, self._label_column = labels.node_column, labels.label_column
        self._find_column = labels.find_optional_column
        self._optional_columns = {n: self._find_column(n) or n for n in OPTIONAL_COLUMNS}

    def format_text(self, record_count: int | None = None) -> str:
        """Return the text, or only as far as the first `record_count` records below the header."""
        records = islice(self._records.values(), record_count)
        return "".join([self._byte_order_mark, self._titles, self._header, *records])

    def get_head(self) -> tuple[str, list[Annotation]]:
        """Return the text that decides how the file is read, and the rows in it."""
        positions = islice(self._records, HEAD_ROW_COUNT)
        return self.format_text(HEAD_ROW_COUNT), [self.rows[p] for p in positions if p in self.rows]

    def is_plain_append(self, edit: RowEdit) -> bool:
        """Return whether the edit only appended rows that cannot change how the file is read."""
        if edit.old_rows or edit.new_columns or self._separator == " ":
            return False
        has_standard_header = self._header.startswith(f"node{self._separator}label")
        records = (self._records[position].rstrip("\r\n") for position in edit.rows)
        cells = (cell for record in records for cell in record.split(self._separator))
        return has_standard_header and all(map(_PLAIN_CELL.fullmatch, cells))

    def apply(
        self,
        added: Sequence[Annotation],
        removed: Sequence[Annotation],
        extra_cells: Mapping[str, str],
    ) -> RowEdit:
        """Add and remove rows, as `LabelFile.write` describes."""
        edit = RowEdit({}, [], [])
        freed_positions: defaultdict[AnnotationKey, list[int]] = defaultdict(list)
        for content in dict.fromkeys(row.content for row in removed):
            positions = self._positions_by_node[content.node]
            freed_positions[content.key] += [
                p for p in positions if self.rows[p].cells == content.cells
            ]
        for row in added:
            cells = self._map_cells(row, extra_cells)
            for column in (name for name in cells if cells[name] and name not in self._columns):
                self._add_column(column)
                edit.new_columns.append(column)
            position = (
                freed_positions[row.key].pop(0)
                if freed_positions[row.key]
                else self._find_blank_row(row)
            )
            if position is None:
                position = self._add_record(row.node)
                cells[self._node_column] = row.node
            self._set_row(position, row, cells, edit)
        for (node, *_), positions in freed_positions.items():
            for position in positions:
                blank_row = Annotation(node, "")
                self._set_row(position, blank_row, self._map_cells(blank_row, {}), edit)
        return edit

    def _find_blank_row(self, row: Annotation) -> int | None:
        """Return an unlabelled row of the node that is this annotator's, or else nobody's."""
        rows = [self.rows[position] for position in self._positions_by_node[row.node]]
        keys = row.key, Annotation(row.node, "").key
        return next((r.position for k in keys for r in rows if r.key == k and not r.label), None)

    def _add_record(self, node: str) -> int:
        last_position = next(reversed(self._records), None)
        if last_position is None:
            self._header = self._terminate_record(self._header)
        else:
            self._records[last_position] = self._terminate_record(self._records[last_position])
        position = self._first_position if last_position is None else last_position + 1
        self._records[position] = ""
        self._positions_by_node[node].append(position)
        return position

    def _set_row(
        self, position: int, row: Annotation, new_cells: Mapping[str, str], edit: RowEdit
    ) -> None:
        """Change cells by column name. A record left with only its node id is deleted."""
        cells = self._split_cells(self._records[position])
        cells += [""] * (len(self._columns) - len(cells))
        for index, column in enumerate(self._columns):
            if column in new_cells:
                cells[index] = escape_formula(new_cells[column])
        if position in self.rows:
            edit.old_rows.append(self.rows[position])
        if sum(map(bool, cells)) > 1:
            self._records[position] = _format_record(cells, self._separator) + self._line_ending
            self.rows[position] = Annotation(*row.cells, self._origin, position)
        else:
            del self._records[position]
            self.rows.pop(position, None)
            self._positions_by_node[row.node].remove(position)
        edit.rows[position] = self.rows.get(position)

    def _add_column(self, name: str) -> None:
        if not self._header:
            names = {self._node_column: "node", self._label_column: "label"}
            header = _format_record([names.get(c, c) for c in self._columns], self._separator)
            self._header = header + self._line_ending
        self._columns.append(name)
        self._header = self._append_cell(self._header, name)
        empty_cell = '""' if self._separator == " " else ""
        for position in self.rows:
            self._records[position] = self._append_cell(self._records[position], empty_cell)

    def _append_cell(self, record: str, cell: str) -> str:
        body = record.rstrip("\r\n")
        padding = self._separator * (len(self._columns) - len(self._split_cells(record)))
        return body + padding + cell + record[len(body) :]

    def _map_cells(self, row: Annotation, extra_cells: Mapping[str, str]) -> dict[str, str]:
        """Return a row's cells, other than the node id, by the file's column names."""
        cells = {self._optional_columns[name]: cell for name, cell in row.optional_cells.items()}
        cells |= {self._find_column(name) or name: cell for name, cell in extra_cells.items()}
        cells.pop(self._node_column, None)
        return cells | {self._label_column: row.label}

    def _terminate_record(self, record: str) -> str:
        return record + self._line_ending if record and not _get_line_ending(record) else record

    def _split_records(self, lines: Sequence[str]) -> Iterator[str]:
        reader = csv.reader(lines, delimiter=self._separator, skipinitialspace=True)
        start = 0
        for _ in reader:
            yield "".join(lines[start : reader.line_num])
            start = reader.line_num

    def _split_cells(self, record: str) -> list[str]:
        separator = self._separator
        body = record.rstrip(" \r\n" if separator == " " else "\r\n")
        # Without quotes or spaces to skip, the result equals that of the slower csv.reader.
        if '"' not in body and f"{separator} " not in separator + body:
            return body.split(separator)
        lines = io.StringIO(body, newline="")
        return next(csv.reader(lines, delimiter=separator, skipinitialspace=True), [])


def _format_record(cells: Iterable[str], separator: str) -> str:
    text, cells = io.StringIO(), list(cells)
    # In a file separated by spaces, the reader would take an unquoted comma for the separator.
    if separator == " " and not all(cell.isalnum() for cell in cells):
        csv.writer(text, delimiter=separator, quoting=csv.QUOTE_ALL).writerow(cells)
    else:
        csv.writer(text, delimiter=separator).writerow(cells)
    return text.getvalue().removesuffix("\r\n")


def _get_line_ending(record: str) -> str:
    return record[len(record.rstrip("\r\n")) :]
