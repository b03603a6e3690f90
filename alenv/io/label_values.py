"""Parse label cells as classes, numbers or sets. Label columns and label files share this."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Literal

import numpy as np

from alenv.graph.labels import (
    MAX_CLASSES,
    EncodedLabels,
    encode_indicators,
    encode_labels,
    encode_lists,
    encode_numbers,
)
from alenv.io.options import NO_COLUMN, format_option
from alenv.io.schema import LabelSeparator
from alenv.io.table import Table
from alenv.io.values import MISSING_MARKERS, coerce_numbers, is_bracketed, map_distinct, split_cell
from alenv.utils.errors import InputError

_SEPARATORS: tuple[LabelSeparator, ...] = ("|", ";", ",")
_MAX_FRACTIONAL_CLASSES = 20
"""This few fractions, if they repeat, may be classes such as the sections 1.1 and 1.2."""
_INDICATORS = dict.fromkeys(("1", "true", "yes", "y", "x"), 1.0)
_INDICATORS |= dict.fromkeys(("0", "false", "no", "n"), 0.0) | {"": np.nan}


def normalize_class(label: str) -> str:
    """Compose accents, so that text that looks equal is equal."""
    return unicodedata.normalize("NFC", label)


def canonicalize_label(label: str) -> str:
    """Return the key by which labels are compared: `RED` equals `red`, and `1.0` equals `1`."""
    return re.sub(r"^(-?\d+)[.,]0$", r"\1", normalize_class(label.casefold()))


def map_spellings(labels: Iterable[str]) -> dict[str, str]:
    """Map each label to the first one that is equal under `canonicalize_label`."""
    first: dict[str, str] = {}
    return {x: first.setdefault(canonicalize_label(x), x) for x in dict.fromkeys(labels)}


def clean_labels(cells: np.ndarray, unlabelled: Collection[str]) -> np.ndarray:
    """Normalize the cells, and empty those that are equal to a value in `unlabelled`."""
    markers = set(map(canonicalize_label, unlabelled))
    return map_distinct(
        cells, lambda x: "" if canonicalize_label(x) in markers else normalize_class(x)
    )


def find_missing_marker(
    classes: Collection[str], unlabelled: Collection[str], complete: bool
) -> tuple[str, str] | None:
    """Return a class that may mean "no label" and advice on it, or None.

    Args:
        classes: Distinct labels.
        unlabelled: Declared markers. If "" is among them, every label is a class.
        complete: Whether every node has a label, so that -1 beside 0 and 1 may be a marker.
    """
    keys = {canonicalize_label(label).lstrip("+") for label in classes}
    is_scale = "-2" in keys or keys <= ({"-1", "1"} if complete else {"-1", "0", "1"})
    for label in classes if "" not in unlabelled else ():
        if label in MISSING_MARKERS or (canonicalize_label(label) == "-1" and not is_scale):
            return label, (
                f"{label!r} may be a class or stand for no label. For no label, pass "
                f"{format_option('unlabelled', label)}; for a class, "
                f"{format_option('unlabelled', '')}."
            )
    return None


def validate_class_count(count: int, origin: str) -> None:
    """Raise `InputError` if `origin` has more than `MAX_CLASSES` classes."""
    if count > MAX_CLASSES:
        raise InputError(
            f"{origin} holds {count:,} classes; the limit is {MAX_CLASSES:,}. Check that "
            "these are classes and not names or measurements."
        )


def detect_separator(cells: Iterable[str]) -> LabelSeparator:
    """Return the separator between classes. Beside `a|b` or a list, `Arts, crafts` is one class."""
    characters = set("".join("|" if is_bracketed(cell) and cell[1:-1] else cell for cell in cells))
    return next((sign for sign in _SEPARATORS if sign in characters), _SEPARATORS[0])


def parse_set(cell: str, separator: str | None = None) -> tuple[str, ...]:
    """Return the distinct classes in a cell, in order. `[]` has none."""
    return tuple(dict.fromkeys(split_cell(cell.strip(), separator or detect_separator([cell]))))


def find_multilabel_cell(classes: Collection[str]) -> str | None:
    """Return a cell that is a list, or whose parts are classes elsewhere; or None."""
    parts = {label: split_cell(label, "".join(_SEPARATORS)) for label in classes}
    item_counts = Counter(item for items in parts.values() for item in set(items))
    for label, items in parts.items():
        is_class = [item in parts for item in items]
        is_interval = len(items) == 2 and label[1:2].isdigit()
        is_combined = len(item_counts) < len(parts) or (any if "|" in label else all)(is_class)
        if len(items) > 1 and ((is_bracketed(label) and not is_interval) or is_combined):
            return label
    return None


def infer_label_kind(
    cells: np.ndarray, requested: str | None = None, decimal_comma: bool = False
) -> Literal["classes", "numbers", "sets"]:
    """Return the kind of label that cleaned `cells` hold. `requested` settles unclear cases."""
    if requested in ("numbers", "sets"):
        return "numbers" if requested == "numbers" else "sets"
    numbers, failed = coerce_numbers(cells, decimal_comma)
    numbers = numbers[~np.isnan(numbers)]
    distinct = np.unique(numbers)
    max_fractions = min(len(numbers) / 2, MAX_CLASSES if requested else _MAX_FRACTIONAL_CLASSES)
    max_classes = max_fractions if (distinct % 1).any() else MAX_CLASSES
    if failed.sum() <= len(numbers) / 10 and len(distinct) > max_classes:
        return "numbers"
    return "sets" if find_multilabel_cell(set(cells) - {""}) else "classes"


def parse_labels(
    table: Table,
    columns: Sequence[str],
    label_kind: str | None,
    unlabelled: Collection[str],
    separator: str | None = None,
) -> EncodedLabels:
    """Encode one label column, or one indicator column per class.

    Args:
        table: One row per target node.
        columns: The label columns.
        label_kind: `classes`, `numbers` or `sets`. If None, the cells decide.
        unlabelled: Cell values that mean "no label".
        separator: Character between the classes of a set. If None, the cells decide.

    Raises:
        InputError: If a cell is not a label of that kind, or may be a missing-value marker.
    """
    if len(columns) > 1:
        flags = np.column_stack([_parse_indicator(table, name, unlabelled) for name in columns])
        is_known = ~np.isnan(flags).all(axis=1, keepdims=True)
        return encode_indicators(np.where(is_known, np.nan_to_num(flags), -1), columns)
    cells = clean_labels(table.get_text(columns[0]), unlabelled)
    origin = f"The column {columns[0]!r} of {table.origin}"
    label_kind = label_kind or infer_label_kind(cells, None, table.prefers_decimal_comma)
    if label_kind == "numbers":
        numbers, failed = coerce_numbers(cells, table.prefers_decimal_comma)
        for cell in cells[failed][:1]:
            raise InputError(
                f"{origin} holds {cell[:60]!r}, and regression needs numbers. Correct it, pass "
                f"{format_option('unlabelled', cell[:60])}, or name another label column."
            )
        return encode_numbers(numbers)
    distinct = [cell for cell in dict.fromkeys(cells) if cell]
    if marker := find_missing_marker(distinct, unlabelled, complete=all(cells)):
        disable = format_option("label_column", NO_COLUMN)
        raise InputError(f"{origin}: {marker[1]} To ignore the column, pass {disable}.")
    if label_kind == "sets":
        return parse_sets(cells, separator)
    validate_class_count(len(distinct), origin)
    spellings = map_spellings(["", *distinct])
    return encode_labels(map_distinct(cells, lambda cell: spellings.get(cell, "")), len(cells))


def parse_sets(cells: np.ndarray, separator: str | None = None) -> EncodedLabels:
    """Encode cells that each list classes. An empty cell has no label."""
    distinct = [cell for cell in dict.fromkeys(cells) if cell]
    separator = separator or detect_separator(distinct)
    lists = {cell: split_cell(cell, separator) for cell in distinct}
    classes: dict[str, str | int] = {**map_spellings(x for items in lists.values() for x in items)}
    are_integers = all(re.fullmatch(r"(0|[1-9]\d*)(\.0?)?", item) for item in classes)
    if are_integers and all(map(is_bracketed, distinct)):
        classes = {item: int(item.partition(".")[0]) for item in classes}
    return encode_lists([[classes[x] for x in lists[cell]] if cell else None for cell in cells])


def _parse_indicator(table: Table, column: str, unlabelled: Collection[str]) -> np.ndarray:
    cells = clean_labels(table.get_text(column), unlabelled)
    keys = map_distinct(cells, canonicalize_label)
    for key in sorted(set(keys) - _INDICATORS.keys())[:1]:
        cell = cells[keys == key][0][:60]
        raise InputError(
            f"Several label columns must each hold 0 or 1, but {column!r} of {table.origin} holds "
            f"{cell!r}. If that stands for no label, pass {format_option('unlabelled', cell)}."
        )
    return np.array([_INDICATORS[key] for key in keys])
