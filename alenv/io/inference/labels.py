"""Infer the label columns."""

import re
from collections.abc import Collection

import numpy as np

from alenv.graph.labels import MAX_CLASSES, NUMBERS
from alenv.io.label_values import canonicalize_label, clean_labels, find_multilabel_cell
from alenv.io.names import LABEL_NAMES
from alenv.io.options import LoadOptions
from alenv.io.table import Table
from alenv.io.values import MISSING_MARKERS, are_numbers


def find_label_columns(table: Table, options: LoadOptions) -> list[str]:
    """Return the requested label columns, or else the likeliest one with a conventional name."""
    if options.label_column:
        return table.resolve_columns(options.label_column)
    excluded = table.resolve_columns((*options.features, *options.ignore))
    names = [name for name in find_label_like_columns(table) if name not in excluded]
    columns = {name: clean_labels(table.get_text(name), options.unlabelled) for name in names}

    def holds_numbers(cells: np.ndarray) -> bool:
        values = set(cells) - MISSING_MARKERS
        return _are_fractions(values) or (options.label_kind == NUMBERS and are_numbers(values))

    def holds_sets(cells: np.ndarray) -> bool:
        example = find_multilabel_cell(set(cells) - {""}) or ""
        return bool(re.search(r"[|;\[]", example))  # A comma may be that of `Smith, Ann`.

    tests = [holds_numbers] * (options.label_kind == NUMBERS) + [
        holds_classes,
        holds_numbers,
        holds_sets,
    ]
    usable = [name for test in tests for name, cells in columns.items() if test(cells)]
    return sorted(usable, key=lambda name: not any(columns[name]))[:1]


def find_label_like_columns(table: Table) -> list[str]:
    """Return the columns with a conventional name for labels, except a `y` coordinate."""
    if not table.has_header and len(table.columns) == 1 and "label" in table.name.lower():
        return table.columns
    names = [*LABEL_NAMES, *["value"] * (".gml" in table.origin.lower())]
    found = {name: column for name in names if (column := table.find_column([name]))}
    if "y" in found and (x_column := table.find_column(["x"])):
        x, y = table.get_text(x_column), table.get_text(found["y"])
        is_grid = len({*y}) > 2 and len({*x}) < len(x) == len(set(zip(x, y, strict=True)))
        is_position = len(found) > 1 or _are_fractions({*y}) or len({*y}) > 20 or is_grid
        if is_position and are_numbers({*x, *y}):
            del found["y"]
    return list(found.values())


def holds_classes(cells: np.ndarray) -> bool:
    """False if nearly every node has a distinct value, as in the `label` of Gephi and GML."""
    filled = cells[cells != ""]
    distinct_count = len(set(filled))
    # Every node has a name, while usually only some have a label.
    max_share = 0.8 if len(filled) == len(cells) else 0.95
    are_names = len(filled) > 0.75 * len(cells) and distinct_count > max_share * len(filled)
    return not are_names and distinct_count <= MAX_CLASSES


def _are_fractions(values: Collection[str]) -> bool:
    return are_numbers(values) and any({".", ","} & {*canonicalize_label(v)} for v in values)
