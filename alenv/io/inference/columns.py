"""Infer the type of an attribute column, and whether it is a feature."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from alenv.io import names, values
from alenv.io.features import MAX_FAILURE_RATE, find_failures, get_typed_values, parse_text
from alenv.io.inference.labels import find_label_like_columns, holds_classes
from alenv.io.options import LoadOptions, format_option
from alenv.io.schema import REQUESTED, ColumnSchema
from alenv.io.table import Table

NOT_CLASSES = "names or measurements, not classes"
_MIN_ROWS_FOR_UNIQUENESS = 20
"""With fewer rows, distinct values are no sign of an identifier."""
_GEPHI_DRAWING_ATTRIBUTES = ("r", "g", "b", "x", "y", "z", "size")
_SPLIT = "train|training|val|valid|validation|dev|test"


def infer_columns(
    table: Table, options: LoadOptions, excluded: Collection[str] = ()
) -> dict[str, ColumnSchema]:
    """Return the schema of each column of `table` that is not in `excluded`."""
    requested, ignored = (set(table.resolve_columns(x)) for x in (options.features, options.ignore))
    label_like, columns = find_label_like_columns(table), {}
    is_from_gephi = table.unit == "node" and table.path and {"r", "g", "b"} <= {*table.columns}
    for name in (name for name in table.columns if name not in excluded):
        key = names.normalize_name(name)
        if name in ignored or key == ":ignore":
            column = ColumnSchema("ignored", reason=REQUESTED)
        elif name in requested:
            column = infer_column(table, name, is_requested=True)
        elif is_from_gephi and name in _GEPHI_DRAWING_ATTRIBUTES:
            column = ColumnSchema("ignored", reason="for drawing")
        elif name in label_like or key == ":label":
            is_typed = get_typed_values(table.get_series(name)) is not None
            column = ColumnSchema("display", reason=NOT_CLASSES)
            if is_typed or holds_classes(table.get_text(name)):
                column = ColumnSchema("ignored", reason="named like labels")
        elif requested:
            column = ColumnSchema("display", reason=REQUESTED)
        elif name in names.SAVED_INDEX_NAMES:
            column = ColumnSchema("display", reason="a row index")
        elif names.is_id_name(name):
            column = ColumnSchema("display", reason=f"an id; {format_option('links')} links it")
        elif _is_split(table, name):
            column = ColumnSchema("ignored", reason="a train/test split")
        else:
            column = infer_column(table, name)
        columns[name] = column
    return columns


def _is_split(table: Table, name: str) -> bool:
    """Such as DGL's `train_mask`, or a column `split` with `train` and `test`."""
    if (key := names.normalize_name(name)) in ("split", "set"):
        return all(re.fullmatch(_SPLIT, cell.lower()) for cell in table.get_distinct(name))
    return bool(re.fullmatch(rf"({_SPLIT})(masks?\d*|set|idx)|is(train|val|test)", key))


def infer_column(table: Table, name: str, is_requested: bool = False) -> ColumnSchema:
    """Infer a column's type from its dtype or its cells. A requested one may look like an id."""
    series = table.get_series(name)
    column_type, numbers = get_typed_values(series) or ("number", None)
    if column_type == "vector" and numbers is not None:
        return ColumnSchema(type="vector", reason=f"{numbers.shape[1]} numbers")
    cells = table.get_text(name) if numbers is None else numbers
    codes, distinct = pd.factorize(cells, use_na_sentinel=False)
    if len(distinct) < 2 and not values.to_text(distinct[0]):
        return ColumnSchema("ignored", reason="empty")
    if len(distinct) < 2:
        is_name = names.normalize_name(name) in ("name", "title")
        return ColumnSchema("display" if is_name else "ignored", reason="the same for every node")
    if isinstance(series.dtype, pd.CategoricalDtype):
        return ColumnSchema(type="category", reason=f"{series.nunique():,} values")
    if numbers is None:
        is_code = any(cell[:1] == "0" and cell[1:].isdecimal() for cell in distinct[:1000])
        if is_code or (numbers := values.parse_plain_numbers(distinct)) is None:
            text = values.normalize_text(distinct)
            parsed = None if is_code else _infer_written_type(text, np.bincount(codes), table)
            return parsed or _infer_text_type(text[codes], is_requested)
        numbers = numbers[codes]
    if not np.isfinite(numbers).any():
        return ColumnSchema("ignored", reason="empty")
    if column_type == "number" and not is_requested and _is_serial(numbers):
        return ColumnSchema("display", reason="looks like an identifier")
    return ColumnSchema(type=column_type)  # type: ignore[arg-type]


def _infer_written_type(text: np.ndarray, counts: np.ndarray, table: Table) -> ColumnSchema | None:
    """Find a numeric type for distinct normalized cells, each of which occurs `counts` times."""
    present = values.find_present(text)
    text, counts = text[present], counts[present]
    rows = np.repeat(np.arange(len(text)), counts)
    sample = text[rows[:: max(1, len(rows) // 200)]]
    parseable = [any(map(str.isdigit, cell)) or cell in values.BOOLEANS for cell in sample]
    if sum(parseable) <= len(sample) / 2:
        return None
    units = Counter(match[1] for match in map(values.UNIT_PATTERN.search, sample) if match)
    is_scaled = "k" in units and units.keys() <= values.MAGNITUDES.keys()
    unit = "k" if is_scaled else max(units, key=units.__getitem__, default="")
    candidates = [ColumnSchema(type="number", unit=unit, decimal_comma=x) for x in (False, True)]
    candidates += [ColumnSchema(type="date", day_first=x) for x in (False, True)]
    # With several units, as in `5 min` and `2 h`, a duration loses no value.
    candidates.insert(0 if len(units) > 1 else len(candidates), ColumnSchema(type="duration"))
    if all(re.search(r"[\[{;,]|\..* ", cell) for cell in sample):
        candidates.append(ColumnSchema(type="vector"))
    for column in (c for c in candidates if find_failures(parse_text(sample, c)).mean() < 0.5):
        if column.type == "number":
            default = table.prefers_decimal_comma
            column.decimal_comma = values.detect_decimal_comma(text, default, unit)
        parsed = parse_text(text, column)
        if column.type == "date":
            swapped = parse_text(text, other := replace(column, day_first=not column.day_first))
            if (gain := np.isnan(parsed).sum() - np.isnan(swapped).sum()) > 0:
                column, parsed = other, swapped
            elif gain == 0 and not np.array_equal(parsed, swapped, equal_nan=True):
                reason = (
                    "day and month unclear; write 2024-01-31, or set role and day_first in a schema"
                )
                return ColumnSchema("display", "date", reason=reason)
        failure_count = counts[failed := find_failures(parsed)].sum()
        if failure_count <= MAX_FAILURE_RATE * counts.sum():
            notes = [column.unit and f"in {column.unit}", "decimal comma" * column.decimal_comma]
            notes += [f"{width} numbers" for width in parsed.shape[1:]]
            notes += [
                f"{failure_count:,} taken as missing, such as {x[:30]!r}" for x in text[failed][:1]
            ]
            return replace(column, reason=", ".join(filter(None, notes)))
    return None


def _is_serial(numbers: np.ndarray) -> bool:
    """Whether they are nearly distinct integers that count the rows, or are long and equally so."""
    are_integers = np.isfinite(numbers).all() and not (numbers % 1).any()
    if len(numbers) < _MIN_ROWS_FOR_UNIQUENESS or not are_integers:
        return False
    low, high = numbers.min(), numbers.max()
    is_fixed_width = low >= 1e6 and len(str(int(low))) == len(str(int(high)))
    is_dense = high - low < 1.5 * len(numbers)
    return (is_dense or is_fixed_width) and len(np.unique(numbers)) >= 0.98 * len(numbers)


def _infer_text_type(text: np.ndarray, is_requested: bool) -> ColumnSchema:
    filled = text[text != ""]
    distinct = pd.unique(filled)
    sample = distinct[:: max(1, len(distinct) // 500)]
    word_count = np.mean([len(re.findall(values.WORD_PATTERN, cell)) for cell in sample])
    is_prose = np.mean([bool(re.search(rf"[\s,;|{values.IDEOGRAPHS}]", x)) for x in sample]) > 0.5
    repeats = len(distinct) <= len(filled) / 2 and (word_count < 3 or len(distinct) <= 20)
    if not repeats and (is_prose or is_requested):
        return ColumnSchema(type="text")
    if len(distinct) <= 0.8 * len(filled):
        return ColumnSchema(type="category", reason=f"{len(distinct):,} values")
    return ColumnSchema("display", reason="nearly every value differs, as in an identifier")
