"""Detect columns whose values repeat the labels, whatever they are called."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from alenv.graph.labels import NUMBERS, SETS, EncodedLabels
from alenv.io import names
from alenv.io.label_values import detect_separator, parse_set
from alenv.io.values import are_numbers, coerce_numbers, map_distinct, to_text, to_text_array
from alenv.utils.arrays import to_dense

_MIN_SURPRISAL = 7.0
"""In nats: an unrelated column matches the labels this well once in a thousand tables."""
_MAX_STALE_RATE = 0.1
"""A column that spells the classes themselves is a copy even if this share of it differs."""
_MAX_ERROR_RATE = 0.01
"""The same for any other column."""
_MIN_DISTINCT_NUMBERS = 10
"""This many numbers are not in the order of the labels by chance."""
_SAMPLE_SIZE = 500


def get_max_copy_values(class_count: int) -> int:
    """Return how many distinct values a copy may have: a few spellings of each class."""
    return 3 * class_count + 2


def is_named_like_copy(column: str) -> bool:
    """Such as `old_label`. A column called just `label` may hold names; see `holds_classes`."""
    has_word = not {"label", "labels"}.isdisjoint(names.split_words(column))
    return has_word and names.normalize_name(column) not in names.LABEL_NAMES


def find_copies(labels: EncodedLabels, columns: Mapping[str, Any]) -> list[str]:
    """Return the columns that repeat the labels.

    Args:
        labels: Labels of some nodes, none of which is missing.
        columns: An array or series of the same nodes for each column.
    """
    values = np.asarray(labels.values)
    if labels.kind == SETS:
        found = [name for name, cells in columns.items() if _copies_sets(_fold_text(cells), labels)]
    elif labels.kind == NUMBERS and len(np.unique(values)) >= _MIN_DISTINCT_NUMBERS:
        found = [name for name, cells in columns.items() if _copies_numbers(cells, values)]
    else:
        classes = values if labels.kind == NUMBERS else to_text_array(labels.classes)[values]
        return _find_class_copies(_fold_text(classes), columns)
    return [name for name in columns if name in found or is_named_like_copy(name)]


def find_indicator_copies(labels: EncodedLabels, candidates: Any) -> np.ndarray:
    """Return which columns of a 0/1 matrix equal a class's indicator too often for chance."""
    indicators = np.asarray(labels.values, np.float32)
    sizes, total = indicators.sum(axis=0), len(indicators)
    errors = candidates.sum(axis=0)[:, None] + sizes - 2 * to_dense(candidates.T @ indicators)
    rarer = np.minimum(sizes, total - sizes)
    surprisal = -(rarer - 1) * np.log(rarer.clip(1) / total)
    return ((errors <= _MAX_ERROR_RATE * rarer) & (surprisal >= _MIN_SURPRISAL)).any(axis=1)


def _fold_text(cells: Any) -> np.ndarray:
    return map_distinct(cells, lambda cell: to_text(cell).casefold())


def _copies_numbers(cells: Any, labels: np.ndarray) -> bool:
    """Whether the cells mostly equal the labels or are monotonic in them, as a logarithm is."""
    step = max(1, len(cells) // _SAMPLE_SIZE)
    numbers = coerce_numbers(_fold_text(cells[::step]))[0]
    numbers, labels = numbers[~np.isnan(numbers)], labels[::step][~np.isnan(numbers)]
    if min(len(np.unique(numbers)), len(np.unique(labels))) < _MIN_DISTINCT_NUMBERS:
        return False
    steps = [np.diff(signed[np.lexsort([signed, labels])]) for signed in (numbers, -numbers)]
    is_equal = np.isclose(numbers, labels, rtol=1e-4, atol=0).mean() >= 1 - _MAX_STALE_RATE
    return is_equal or any((s < 0).sum() <= _MAX_ERROR_RATE * (s > 0).sum() for s in steps)


def _copies_sets(cells: np.ndarray, labels: EncodedLabels) -> bool:
    """Whether the cells are one class's indicator, or name some of each node's classes."""
    distinct, classes = set(cells) - {""}, _fold_text(to_text_array(labels.classes))
    rows = np.flatnonzero(cells != "")
    separator, indicators = detect_separator(distinct), np.asarray(labels.values)
    sample = rows[:: max(1, len(rows) // 100)]
    is_subset = [
        {*parse_set(cells[r], separator)} <= {*classes[indicators[r] == 1]} for r in sample
    ]
    if len(distinct) > 1 and np.mean(is_subset) >= 1 - _MAX_STALE_RATE:
        return True
    flag = cells == min(distinct, default="")
    return 0 < len(distinct) <= 2 and bool(
        find_indicator_copies(labels, np.c_[flag, ~flag] * 1.0).any()
    )


def _find_class_copies(labels: np.ndarray, columns: Mapping[str, Any]) -> list[str]:
    """Find renamed or renumbered classes, or one indicator for each class.

    A column that determines the class with many more values than classes is a true feature.
    """
    codes, classes = pd.factorize(labels)
    min_surprisal = _MIN_SURPRISAL + np.log(max(len(columns), 1))
    copies, indicators = [], {}
    for name, values in columns.items() if len(classes) > 1 else ():
        if len({*map(str, values[:_SAMPLE_SIZE].tolist())}) > get_max_copy_values(len(classes)):
            continue
        cells = _fold_text(values)
        filled = (cells != "") & (cells != "nan") & (cells != "na")
        counts = _count_pairs(codes[filled], cells[filled])
        if counts.max(axis=1, initial=0).sum() < (1 - 2 * _MAX_STALE_RATE) * counts.sum():
            continue
        is_spelled = filled.sum() > 1 and not are_numbers(classes)
        if (
            {"label", "labels"} & {*names.split_words(name)}
            or (is_spelled and (cells != labels)[filled].mean() <= _MAX_STALE_RATE)
            or _is_bijection(counts, min_surprisal)
            or _is_bijection(_count_pairs(codes, cells), min_surprisal)
        ):
            copies.append(name)
        elif len(set(cells)) == 2:
            code_sets = {*codes[cells != cells[0]]}, {*codes[cells == cells[0]]}
            smaller_set = min(code_sets, key=len)
            code = min(smaller_set)
            if _is_bijection(_count_pairs(codes == code, cells), min_surprisal):
                indicators[name] = classes[code]
    is_one_hot = len(indicators) == len(set(indicators.values())) >= len(classes) - 1
    return copies + [
        name
        for name, label in indicators.items()
        if is_one_hot
        or (not label.isdigit() and names.normalize_name(label) in names.normalize_name(name))
    ]


def _count_pairs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the contingency table of two arrays."""
    (rows, row_values), (columns, column_values) = pd.factorize(first), pd.factorize(second)
    counts = np.zeros((len(row_values), len(column_values)))
    np.add.at(counts, (rows, columns), 1)
    return counts


def _is_bijection(counts: np.ndarray, min_surprisal: float) -> bool:
    """Whether a contingency table pairs values one to one, on too many rows for chance."""
    if not counts.size or not len({*counts.argmax(axis=1)}) == len(counts) == counts.shape[1]:
        return False
    paired, total = counts.max(axis=1), counts.sum()
    surprisal = -((paired - 1) * np.log(paired / total)).sum()
    return bool(paired.sum() >= (1 - _MAX_ERROR_RATE) * total and surprisal >= min_surprisal)
