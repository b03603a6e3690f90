"""The text of a multi-label label."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from alenv.graph import Graph
from alenv.graph.labels import SETS
from alenv.io.label_values import detect_separator, parse_set
from alenv.io.options import format_option
from alenv.io.values import to_text_array
from alenv.labelling.formats.classes import ClassFormat, describe_class_counts


class SetFormat(ClassFormat):
    """Any number of classes for each node, as in `Comedy|Romance`, or `[]` for none."""

    name = label_kind = required_kind = SETS
    input_help = "classes or their numbers with | between them, or [] for none"
    question = (
        "Which classes is this {item} in? Reply with them alone, with | between them, or with [] "
        "for none:{options}"
    )

    def parse_column(self, cells: Iterable[str], is_complete: bool = False) -> dict[str, str]:
        distinct_cells = dict.fromkeys(cells)
        self._validate_no_marker(distinct_cells, is_complete)
        return self.parse_cells(distinct_cells, distinct_cells)

    def parse_cells(self, cells: Iterable[str], column: Collection[str]) -> dict[str, str]:
        separator = detect_separator(column)
        return {cell: self.to_label(parse_set(cell, separator)) for cell in cells}

    def parse_input(self, parts: Sequence[str], resolve_class: Callable[[str], str]) -> str:
        return self.to_label(map(resolve_class, parts))

    def split_input(self, text: str) -> Sequence[str]:
        return self.to_value(text)

    def list_reply_splits(self, text: str) -> list[Sequence[str]]:
        parts = text.splitlines() if "\n" in text else parse_set(text.strip("`*."))
        return [[text], parts] if parts or text == "[]" else [[text]]

    def to_value(self, label: str) -> list[str]:
        return list(parse_set(label, "|"))

    def to_label(self, value: Any) -> str:
        classes = sorted(set(map(str, value)))
        label = "|".join(classes)
        return label if classes and self.to_value(label) == classes else _format_json(classes)

    def split_label(self, label: str) -> Sequence[str]:
        return self.to_value(label)

    def list_classes(self, label: str) -> Sequence[str]:
        return self.to_value(label)

    def map_classes(self, label: str, convert: Callable[[str], str]) -> str:
        return self.to_label(map(convert, self.to_value(label)))

    def describe_graph_labels(self, graph: Graph, class_names: Mapping[str, str]) -> Iterator[str]:
        counts = np.asarray(graph.labels)[graph.has_label].sum(axis=0)
        mean_size = counts.sum() / graph.has_label.sum()
        task_option = format_option("task", "multi-label")
        yield f"sets of {mean_size:.1f} classes on average, for {task_option}"
        yield describe_class_counts(graph, counts, class_names)

    def list_graph_labels(self, graph: Graph) -> list[str]:
        classes = to_text_array(map(str, graph.classes))
        return [
            self.to_label(classes[row > 0]) for row in np.asarray(graph.labels)[graph.has_label]
        ]

    def build_json_schema(self, classes: Sequence[str]) -> dict[str, object]:
        return {"type": "array", "items": super().build_json_schema(classes)}

    def predicts_one_class(self, classes: Sequence[object]) -> bool:
        return False

    def _compute_confidence(
        self, labels: np.ndarray, classes: Sequence[str], probabilities: np.ndarray
    ) -> np.ndarray:
        """Return the mean probability of each set's classes, or that of having no class."""
        columns = {name: index for index, name in enumerate(classes)}
        indices = {label: [columns[name] for name in self.to_value(label)] for label in set(labels)}
        return np.array(
            [
                row[indices[label]].mean() if indices[label] else (1 - row).prod()
                for label, row in zip(labels, probabilities, strict=True)
            ]
        )

    def _list_spellings(self, label: str) -> list[str]:
        classes = self.to_value(label)
        # `Arts, crafts` would become two classes once the last cell with a | is removed.
        first = label if [*parse_set(label)] == classes else _format_json(classes)
        return [first, ";".join(classes), ",".join(classes), _format_json(classes)]

    def _is_read_back(
        self, cells: Sequence[str], labels: list[str], other_cells: Collection[str]
    ) -> bool:
        column = [*other_cells, *cells]
        if [*self.parse_cells(cells, column).values()] != labels:
            return False
        return detect_separator(column) == detect_separator(other_cells) or (
            self.parse_cells(other_cells, column) == self.parse_cells(other_cells, other_cells)
        )


def _format_json(classes: Sequence[str]) -> str:
    return json.dumps(classes, ensure_ascii=False)
