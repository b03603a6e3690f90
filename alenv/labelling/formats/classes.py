"""The text of a label that is one class."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from alenv.core.learner import ActiveLearner
from alenv.graph import Graph
from alenv.graph.labels import CLASSES, MAX_CLASSES, NUMBERS
from alenv.io.label_values import find_missing_marker, find_multilabel_cell
from alenv.io.options import format_option
from alenv.io.values import to_text_array
from alenv.labelling.predictions import Predictions
from alenv.utils.errors import InputError
from alenv.utils.text import format_list

MAX_LISTED_CLASSES = 12
REPLY_DECORATION = " \t\r\n\"'`*_\u201c\u201d\u2018\u2019"
"""The whitespace, quotes and Markdown that a language model puts around a label."""


class CellError(InputError):
    """A cell of a label column that is not a valid label."""

    def __init__(self, cell: str, message: str) -> None:
        super().__init__(message)
        self.cell = cell


class ClassFormat:
    """One class for each node. The other formats override what differs.

    Args:
        unlabelled: The cells that stand for no label.
        positive_class: The class that a search looks for, if the task is one.

    Attributes:
        name: The key of the page's `LABEL_TYPES`.
        label_kind: The `Graph.label_kind` of these labels.
        required_kind: The kind as which a graph's label column must be read. With None the cells
            decide, so that a column of numbers or sets is reported instead of refused.
        is_binary: The argument of `ClassRegistry`, which then accepts yes and no only.
        display_names: The text on screen for each class whose name differs from it.
    """

    name = label_kind = CLASSES
    required_kind: str | None = None
    is_binary = False
    display_names: ClassVar[Mapping[str, str]] = {}
    input_help = "a class or its number, or the name of a new class"
    quoting_help = 'Double quotes make anything a class, as in "s" or "7". '
    question = "Which class is this {item} in? Reply with one of these alone:{options}"
    reliability_template = "about {:.0%} correct"

    def __init__(self, unlabelled: Collection[str] = (), positive_class: str | None = None) -> None:
        self.unlabelled, self.positive_class = unlabelled, positive_class

    def parse_column(self, cells: Iterable[str], is_complete: bool = False) -> dict[str, str]:
        """Return the label for each distinct cell of one column.

        Args:
            cells: The non-empty cells.
            is_complete: Whether every node has a label, which makes -1 likelier to be a class.

        Raises:
            CellError: If a cell is invalid or ambiguous.
        """
        labels = {cell: cell for cell in cells}
        self._validate_no_marker(labels, is_complete)
        if cell := find_multilabel_cell(labels):
            raise CellError(
                cell,
                f"cells such as {cell[:60]!r} hold several classes. Use "
                f"{format_option('task', 'multi-label')}, or "
                "join them with + to make each combination a class.",
            )
        return labels

    def parse_cells(self, cells: Iterable[str], column: Collection[str]) -> dict[str, str]:
        """Return the label for some `cells` of a `column` that is known to be valid."""
        return {cell: cell for cell in cells}

    def format_cells(self, labels: Iterable[str], other_cells: Collection[str]) -> dict[str, str]:
        """Return a cell for each label, such that these and the column's `other_cells` read back.

        Raises:
            InputError: If there are no such cells.
        """
        if not (labels := list(dict.fromkeys(labels))):
            return {}
        marker = find_missing_marker([*other_cells, *labels], self.unlabelled, complete=False)
        markers = [label for label in labels if label in self.unlabelled]
        for cell in marker[:1] if marker else markers:
            raise InputError(f"{cell!r} can mean no label. Choose another name, or skip the node.")
        for cells in zip(*map(self._list_spellings, labels), strict=True):
            if self._is_read_back(cells, labels, other_cells):
                return dict(zip(labels, cells, strict=True))
        raise InputError(
            f"{labels[0][:60]!r} would change how other labels are read. Leave out | ; and ,"
        )

    def parse_input(self, parts: Sequence[str], resolve_class: Callable[[str], str]) -> str:
        """Return the label for a person's input: one class, one number or any classes."""
        return resolve_class(get_single_part(parts))

    def split_input(self, text: str) -> Sequence[str]:
        """Split one line of input into the parts that `parse_input` takes."""
        return [text]

    def is_menu_numbered(self, menu: Sequence[str]) -> bool:
        """Return whether numbers select from the terminal's `menu`, which holds the classes."""
        return bool(menu) and not any(name.isdecimal() for name in menu)

    def describe_menu(self, menu: Sequence[str]) -> list[str]:
        """Return the lines in which the terminal offers the classes of `menu`."""
        entries = list(map(self.format_display, menu))
        if self.is_menu_numbered(menu):
            entries = [f"[{number}] {name}" for number, name in enumerate(menu, 1)]
        return ["Classes: " + ("  ".join(entries) or "none yet, so type a name")]

    def validate_question(self, classes: Sequence[str], instructions: str) -> None:
        """Raise `InputError` unless these define the `question` for a language model."""
        if len(classes) < 2:
            raise InputError(f"Name two or more classes with {format_option('classes')}.")

    def list_reply_splits(self, text: str) -> list[Sequence[str]]:
        """Return the ways to split a language model's reply into parts, in order of preference."""
        return [[text]]

    def parse_reply(self, parts: Sequence[str], resolve_class: Callable[[str], str]) -> str:
        """Like `parse_input`, for the parts of a language model's reply."""
        return self.parse_input(parts, resolve_class)

    def to_value(self, label: str) -> str | float | list[str]:
        """Return the value that a learner takes for a label."""
        return label

    def to_label(self, value: Any) -> str:
        """Return the label for a learner's value."""
        return str(value)

    def format_prediction(self, value: Any) -> str:
        """Return the label for a predicted value, without insignificant digits."""
        return self.to_label(value)

    def format_display(self, label: str) -> str:
        """Return a label as the page and the terminal show it."""
        return self.display_names.get(label, label)

    def quote_label(self, label: str) -> str:
        """Return a label for use within a message."""
        return repr(self.format_display(label))

    def split_label(self, label: str) -> Sequence[str]:
        """Return the parts from which `parse_input` gives the label."""
        return [label]

    def list_classes(self, label: str) -> Sequence[str]:
        """Return the classes that a label mentions."""
        return [label]

    def map_classes(self, label: str, convert: Callable[[str], str]) -> str:
        """Return the label with `convert` applied to each class in it."""
        return convert(label)

    def list_initial_classes(
        self, declared: Sequence[str], key_names: Collection[str]
    ) -> list[str]:
        """Return the classes that exist before any label has them.

        Args:
            declared: The classes that the user named.
            key_names: If the label is a foreign key, the names in the referenced table.

        Raises:
            InputError: If `declared` are not valid classes of this format.
        """
        self.parse_column(declared)
        return [*declared, *(key_names if len(key_names) <= MAX_CLASSES else ())]

    def complete_classes(self, classes: Sequence[str]) -> Sequence[str]:
        """Return the classes to offer, given those that are declared or in use."""
        return classes

    def select_learner_classes(self, classes: Sequence[str]) -> Sequence[str] | None:
        """Return the `classes` argument of the learner, if the user has declared `classes`."""
        return classes if len(classes) > 1 else None

    def validate_rename(self, name: str) -> None:
        """Raise `InputError` if the task depends on the name of this class."""
        if self.is_binary or name == self.positive_class:
            raise InputError(f"The task depends on the class {name!r}, so it cannot be renamed.")

    def build_histogram(
        self, label_counts: Counter[str], classes: Sequence[str]
    ) -> list[tuple[str, int]]:
        """Return the number of labels with each of `classes`, or in each range of numbers."""
        class_counts = dict.fromkeys(classes, 0)
        for label, count in label_counts.items():
            for name in self.list_classes(label):
                class_counts[name] += count
        return list(class_counts.items())

    def accepts_graph_labels(self, graph: Graph) -> bool:
        """Return whether the graph's labels suit this format, unless the user asks for them."""
        return graph.label_kind != NUMBERS

    def describe_graph_labels(self, graph: Graph, class_names: Mapping[str, str]) -> Iterator[str]:
        """Yield lines about the graph's labels, which are of this type."""
        codes = np.asarray(graph.labels)[graph.has_label]
        counts = np.bincount(codes, minlength=len(graph.classes))
        yield describe_class_counts(graph, counts, class_names)

    def list_graph_labels(self, graph: Graph) -> list[str]:
        """Return the labels of the nodes in `graph.has_label`, which are of this type."""
        codes = np.asarray(graph.labels)[graph.has_label]
        return to_text_array(map(str, graph.classes))[codes].tolist()

    def build_json_schema(self, classes: Sequence[str]) -> dict[str, object]:
        """Return the JSON schema of one label."""
        return {"type": "string", "enum": list(classes)}

    def create_empty_predictions(self, row_count: int) -> Predictions:
        """Return the predictions before the first label: empty text and NaN."""
        certainty = {"confidence": np.full(row_count, np.nan)}
        return Predictions(to_text_array([""] * row_count), certainty, np.empty((row_count, 0)))

    def predict(
        self, learner: ActiveLearner, nodes: list[object] | None, refine: bool
    ) -> Predictions:
        """Return a fitted learner's predictions for `nodes`, or for all nodes."""
        if not learner.classes:
            return self.create_empty_predictions(len(learner.graph.ids if nodes is None else nodes))
        labels = to_text_array(
            map(self.format_prediction, learner.predict(nodes, refine=refine).tolist())
        )
        classes = list(map(str, learner.classes))
        probabilities = learner.predict_proba(nodes, refine=refine)
        if self.predicts_one_class(classes):
            # Other classes may yet appear: Laplace's rule of succession.
            label_count = len(learner.view.labelled)
            probabilities = np.full((len(labels), 1), (label_count + 1) / (label_count + 2))
        confidence = self._compute_confidence(labels, classes, probabilities)
        return Predictions(labels, {"confidence": confidence}, probabilities, classes)

    def predicts_one_class(self, classes: Sequence[object]) -> bool:
        """Return whether a learner that knows only `classes` gives every node the same label."""
        return len(classes) == 1

    def validate_probabilities(self) -> None:
        """Raise `InputError` unless predictions have a probability for each class."""

    def mark_unchanged(
        self, previous: np.ndarray, table: pd.DataFrame, get_class: Callable[[str], str]
    ) -> np.ndarray:
        """Return a mask (N,) of the rows of a prediction table that agree with earlier labels.

        Args:
            previous: The earlier label of each row, or None; shape (N,).
            table: The current predictions.
            get_class: Returns the current name of a class.
        """
        labels = {label: self.map_classes(label, get_class) for label in set(previous) if label}
        return np.array([labels.get(label) for label in previous]) == table["label"].to_numpy()

    def find_supporting_labels(self, output: np.ndarray, soft_labels: np.ndarray) -> np.ndarray:
        """Return a mask (L,) of the `soft_labels` (L, C) that agree with a node's `output` (C,)."""
        column = soft_labels[:, output.argmax()]
        return column >= min(column.max(), 0.5)

    def _compute_confidence(
        self, labels: np.ndarray, classes: Sequence[str], probabilities: np.ndarray
    ) -> np.ndarray:
        columns = {name: index for index, name in enumerate(classes)}
        return probabilities[np.arange(len(labels)), [columns[label] for label in labels]]

    def _list_spellings(self, label: str) -> list[str]:
        return [label]

    def _is_read_back(
        self, cells: Sequence[str], labels: list[str], other_cells: Collection[str]
    ) -> bool:
        """Return whether `cells` are read as `labels`, and leave `other_cells` their labels."""
        is_known = all(cell in other_cells for cell in cells)
        return is_known or not find_multilabel_cell({*other_cells, *cells})

    def _validate_no_marker(self, cells: Collection[str], is_complete: bool) -> None:
        if marker := find_missing_marker(cells, self.unlabelled, is_complete):
            raise CellError(*marker)


class SearchFormat(ClassFormat):
    """The class that a search looks for, or any other."""

    def select_learner_classes(self, classes: Sequence[str]) -> None:
        return None

    def list_initial_classes(
        self, declared: Sequence[str], key_names: Collection[str]
    ) -> list[str]:
        return [str(self.positive_class), *super().list_initial_classes(declared, key_names)]

    def complete_classes(self, classes: Sequence[str]) -> Sequence[str]:
        return (*classes, f"not {self.positive_class}") if len(classes) == 1 else classes


class BinaryFormat(ClassFormat):
    """Yes or no for each pair of a match or link graph. A file holds `True` and `False`."""

    name, is_binary = "binary", True
    input_help, quoting_help = "y for yes or n for no", ""
    display_names: ClassVar[Mapping[str, str]] = {"False": "No", "True": "Yes"}

    def list_initial_classes(
        self, declared: Sequence[str], key_names: Collection[str]
    ) -> list[str]:
        return list(self.display_names)

    def select_learner_classes(self, classes: Sequence[str]) -> None:
        return None

    def is_menu_numbered(self, menu: Sequence[str]) -> bool:
        return False


def describe_class_counts(graph: Graph, counts: np.ndarray, class_names: Mapping[str, str]) -> str:
    """Return the graph's classes as text, each with its entry of `counts` (C,)."""
    classes = (
        f"{class_names.get(str(name), name)} ({count:,})"
        for name, count in zip(graph.classes, counts, strict=True)
    )
    return f"{len(counts):,} classes: {format_list(classes, MAX_LISTED_CLASSES)}"


def get_single_part(parts: Sequence[str]) -> str:
    """Return the only element of `parts`, or raise `InputError`."""
    if len(parts) != 1:
        raise InputError(f"This task takes one label for each node; got {len(parts)}.")
    return parts[0]
