"""The text of a regression label."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from math import isfinite
from typing import Any

import numpy as np
import pandas as pd

from alenv.core.learner import ActiveLearner
from alenv.graph import Graph
from alenv.graph.labels import NUMBERS
from alenv.io.options import format_option
from alenv.io.values import to_text, to_text_array
from alenv.labelling.formats.classes import (
    REPLY_DECORATION,
    CellError,
    ClassFormat,
    get_single_part,
)
from alenv.labelling.predictions import IntervalPredictions, Predictions, round_number
from alenv.utils.errors import InputError

HISTOGRAM_BIN_COUNT = 8
_AMBIGUOUS_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
"""The mark may be a decimal mark or a thousands separator."""


class NumberFormat(ClassFormat):
    """A number for each node, with a decimal point or comma and no thousands separator."""

    name = label_kind = required_kind = NUMBERS
    input_help, quoting_help = "a number", ""
    question = "Estimate the number for this {item}. Reply with the number alone."
    reliability_template = "R\u00b2 about {:.2f}"

    def parse_column(self, cells: Iterable[str], is_complete: bool = False) -> dict[str, str]:
        try:
            labels = self.parse_cells(dict.fromkeys(cells), ())
        except CellError as error:
            hint = (
                f" If it stands for no label, pass {format_option('unlabelled', error.cell[:60])}."
            )
            is_ambiguous = _AMBIGUOUS_NUMBER.fullmatch(error.cell)
            raise CellError(error.cell, f"{error}{'' if is_ambiguous else hint}") from None
        if any("," in cell for cell in labels):
            for cell in filter(_AMBIGUOUS_NUMBER.fullmatch, labels):
                raise _make_ambiguity_error(cell)
        return labels

    def parse_cells(self, cells: Iterable[str], column: Collection[str]) -> dict[str, str]:
        return {cell: to_text(_parse_number(cell)) for cell in cells}

    def format_cells(self, labels: Iterable[str], other_cells: Collection[str]) -> dict[str, str]:
        has_decimal_comma, cells = "," in "".join(other_cells), {}
        for label in labels:
            if label in self.unlabelled:
                raise InputError(f"{label!r} means no label. Skip the node instead.")
            is_ambiguous = has_decimal_comma and _AMBIGUOUS_NUMBER.fullmatch(label)
            cells[label] = f"{label}0" if is_ambiguous else label
        return cells

    def parse_input(self, parts: Sequence[str], resolve_class: Callable[[str], str]) -> str:
        return self.to_label(_parse_number(get_single_part(parts).strip()))

    def describe_menu(self, menu: Sequence[str]) -> list[str]:
        return []

    def validate_question(self, classes: Sequence[str], instructions: str) -> None:
        if not instructions:
            raise InputError(f"Say with {format_option('instructions')} which number to estimate.")

    def parse_reply(self, parts: Sequence[str], resolve_class: Callable[[str], str]) -> str:
        bare_parts = [part.strip(REPLY_DECORATION).rstrip(".") for part in parts]
        return self.parse_input(bare_parts, resolve_class)

    def to_value(self, label: str) -> float:
        return float(label)

    def to_label(self, value: Any) -> str:
        return to_text(float(value))

    def format_prediction(self, value: Any) -> str:
        return self.to_label(round_number(value))

    def list_classes(self, label: str) -> Sequence[str]:
        return []

    def map_classes(self, label: str, convert: Callable[[str], str]) -> str:
        return label

    def list_initial_classes(
        self, declared: Sequence[str], key_names: Collection[str]
    ) -> list[str]:
        if declared:
            raise InputError("regression has no classes, so none can be declared or described.")
        return []

    def build_histogram(
        self, label_counts: Counter[str], classes: Sequence[str]
    ) -> list[tuple[str, int]]:
        from matplotlib.ticker import MaxNLocator

        if len(label_counts) <= HISTOGRAM_BIN_COUNT:
            return sorted(label_counts.items(), key=lambda entry: float(entry[0]))
        values = list(map(float, label_counts.elements()))
        edges = MaxNLocator(HISTOGRAM_BIN_COUNT).tick_values(min(values), max(values))
        counts = np.histogram(np.clip(values, edges[0], edges[-1]), edges)[0]
        texts = [f"{edge:.10g}" for edge in np.round(edges, 12)]
        return [(f"{texts[i]} to {texts[i + 1]}", int(count)) for i, count in enumerate(counts)]

    def accepts_graph_labels(self, graph: Graph) -> bool:
        return True

    def describe_graph_labels(self, graph: Graph, class_names: Mapping[str, str]) -> Iterator[str]:
        values = np.asarray(graph.labels)[graph.has_label]
        task_option = format_option("task", "regression")
        yield f"numbers from {values.min():g} to {values.max():g}, for {task_option}"

    def list_graph_labels(self, graph: Graph) -> list[str]:
        return list(map(self.to_label, np.asarray(graph.labels)[graph.has_label]))

    def build_json_schema(self, classes: Sequence[str]) -> dict[str, object]:
        return {"type": "number"}

    def create_empty_predictions(self, row_count: int) -> Predictions:
        bounds = dict.fromkeys(("low", "high"), np.full(row_count, np.nan))
        return IntervalPredictions(
            to_text_array([""] * row_count), bounds, np.empty((row_count, 0))
        )

    def predict(
        self, learner: ActiveLearner, nodes: list[object] | None, refine: bool
    ) -> Predictions:
        labels = to_text_array(
            map(self.format_prediction, learner.predict(nodes, refine=refine).tolist())
        )
        low, high = learner.predict_interval(nodes, refine=refine)
        return IntervalPredictions(labels, {"low": low, "high": high}, np.empty((len(labels), 0)))

    def validate_probabilities(self) -> None:
        raise InputError(f"regression has no classes. Leave out {format_option('probabilities')}.")

    def mark_unchanged(
        self, previous: np.ndarray, table: pd.DataFrame, get_class: Callable[[str], str]
    ) -> np.ndarray:
        values = np.array([float(label or "nan") for label in previous])
        return (table["low"].to_numpy() <= values) & (values <= table["high"].to_numpy())

    def find_supporting_labels(self, output: np.ndarray, soft_labels: np.ndarray) -> np.ndarray:
        mean = soft_labels.mean()
        return (soft_labels[:, 0] > mean) == (output[0] > mean)


def _parse_number(cell: str) -> float:
    text = cell.replace("\N{MINUS SIGN}", "-")
    if "," in text and _AMBIGUOUS_NUMBER.fullmatch(text):
        raise _make_ambiguity_error(cell)
    text = re.sub(r"(?<=\d),(?=\d)", ".", text)
    if re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", text, re.I) and isfinite(float(text)):
        return float(text)
    raise CellError(cell, f"{cell[:60]!r} is not a number such as -1234.5.")


def _make_ambiguity_error(cell: str) -> CellError:
    return CellError(cell, f"{cell!r} is ambiguous. Write {re.sub('[.,]', '', cell)} or {cell}0.")
