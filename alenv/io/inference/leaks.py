"""Exclude the relations and columns, of any node type, that reveal the target's labels."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from alenv.graph.labels import NUMBERS, SETS, EncodedLabels
from alenv.graph.relations import EdgeType
from alenv.io import names
from alenv.io.inference import copies
from alenv.io.inference.copies import find_copies
from alenv.io.linking import LinkedTables
from alenv.io.schema import ColumnSchema, Schema
from alenv.io.table import Table
from alenv.io.values import to_text_array
from alenv.utils.arrays import sample_rows

COPY, ONLY_LABELLED = "a copy of the labels", "filled only for labelled nodes"
_SAMPLE_SIZE = 5_000
"""This many labelled nodes show any copy."""
_MAX_UNLABELLED_FILL = 0.05
"""How often unlabelled nodes may have a value, relative to labelled ones, in a labelling record."""

type _Route = Sequence[sparse.sparray]
"""The 0/1 matrices of the hops from the target type to another."""


def exclude_leaks(
    linked: LinkedTables,
    schema: Schema,
    label_sets: Sequence[EncodedLabels],
    requested: Collection[str] = (),
) -> None:
    """Mark leaking columns as ignored and leaking relations as excluded, in `schema`.

    Args:
        linked: The nodes and edges.
        schema: A complete schema.
        label_sets: Labels of the target nodes, from the label column and from label files.
        requested: Columns that stay features in any case.
    """
    target, label_sets = str(schema.target), [x for x in label_sets if x.values is not None]
    for labels in label_sets:
        _exclude_relations(linked, schema, labels)
    routes = _find_routes(linked, schema)
    label_names = {*map(names.normalize_name, schema.label_columns)} - {*names.DISPLAY_NAMES}
    for node_type, columns in schema.columns.items():
        table = linked.attributes[node_type]
        requested_columns = table.resolve_columns(requested)
        candidates = [
            n for n, c in columns.items() if n not in requested_columns and c.type != "vector"
        ]
        candidates = [name for name in candidates if columns[name].role != "ignored"]
        leaks = {}
        if node_type != target:  # A namesake of the label is a copy before any label shows it.
            leaks = {name: COPY for name in candidates if names.normalize_name(name) in label_names}
            leaks |= dict.fromkeys(filter(copies.is_named_like_copy, candidates), COPY)
        for labels in label_sets:
            rows, sample = _sample_labels(labels)
            if node_type == target:
                records = _find_labelling_records(table, candidates, labels.known)
                cells = {name: table.frame[name].array[rows] for name in candidates}
                leaks |= dict.fromkeys(records, ONLY_LABELLED)
                leaks |= dict.fromkeys(find_copies(sample, cells), COPY)
            for first, *later_hops in routes.get(node_type, ()):
                is_copy = partial(_is_carried_copy, route=[first[rows], *later_hops], labels=sample)
                leaks |= {name: COPY for name in candidates if is_copy(table, name)}
        columns |= {name: ColumnSchema("ignored", reason=reason) for name, reason in leaks.items()}
        for column in columns.values() if node_type not in routes else ():
            if column.role == "feature":
                column.role, column.reason = "display", "no relation leads there from the target"


def _sample_labels(labels: EncodedLabels) -> tuple[np.ndarray, EncodedLabels]:
    rows = np.flatnonzero(labels.known)
    rows = rows[sample_rows(len(rows), _SAMPLE_SIZE)]
    return rows, labels._replace(values=np.asarray(labels.values)[rows])


def _is_only_labelled(is_filled: np.ndarray, is_labelled: np.ndarray) -> bool:
    """Whether hardly any unlabelled node has a value, though many nodes are unlabelled."""
    labelled, unlabelled = is_filled[is_labelled], is_filled[~is_labelled]
    if len(unlabelled) < max(10, len(is_filled) / 10) or not labelled.any():
        return False
    limit = _MAX_UNLABELLED_FILL * labelled.mean() * min(len(labelled), len(unlabelled))
    return bool(unlabelled.sum() <= limit)


def _find_labelling_records(
    table: Table, columns: Sequence[str], is_labelled: np.ndarray
) -> list[str]:
    """Find columns that were filled in while labelling, and so say nothing about other nodes."""

    def find_filled(name: str) -> np.ndarray:
        series = table.frame[name]
        return series.notna().to_numpy() if series.dtype.kind == "f" else table.get_text(name) != ""

    found = [
        name
        for name in columns
        if not is_labelled.all() and _is_only_labelled(find_filled(name), is_labelled)
    ]
    # If the unlabelled nodes lack all of many columns, they are stubs, and the columns features.
    return [] if len(found) == len(columns) > 3 else found


def _iterate_hops(
    linked: LinkedTables, schema: Schema, node_type: str
) -> Iterator[tuple[EdgeType, str, sparse.csr_array]]:
    """Yield each relation between `node_type` and another, that type, and the matrix to it."""
    for edge_type, parts in linked.edge_rows.items():
        a, _, b = edge_type
        if (a == node_type) != (b == node_type) and edge_type not in schema.excluded_relations:
            pairs = np.hstack([(part.sources, part.destinations) for part in parts])
            other, pairs = (b, pairs) if a == node_type else (a, pairs[::-1])
            shape = len(linked.ids[node_type]), len(linked.ids[other])
            matrix = sparse.csr_array((np.ones(pairs.shape[1]), tuple(pairs)), shape)
            yield edge_type, other, matrix.sign()


def _exclude_relations(linked: LinkedTables, schema: Schema, labels: EncodedLabels) -> None:
    """Exclude relations that link each node to its classes, or that only labelled nodes have."""
    rows, sample = _sample_labels(labels)
    for edge_type, _, links in list(_iterate_hops(linked, schema, str(schema.target))):
        degrees = np.diff(links.indptr)
        if labels.kind == SETS:
            is_copy = _indicates_sets(links[rows], sample)
        else:
            is_single = labels.kind != NUMBERS and degrees.max() == 1
            is_copy = is_single and bool(find_copies(sample, {"": _find_modes(links[rows])}))
        if is_copy or (len(linked.edge_rows) > 1 and _is_only_labelled(degrees > 0, labels.known)):
            schema.excluded_relations.append(edge_type)
            reasons = {schema.reasons.get("excluded_relations"), COPY if is_copy else ONLY_LABELLED}
            schema.reasons["excluded_relations"] = ", or ".join(sorted(filter(None, reasons)))


def _find_routes(linked: LinkedTables, schema: Schema) -> dict[str, list[_Route]]:
    """For each reachable type, find a shortest route through each relation that ends there."""
    target = str(schema.target)
    routes: dict[str, list[_Route]] = {target: []}
    queue = [target] if schema.columns.keys() - {target} else []
    for position, node_type in enumerate(queue):
        for _, other, links in _iterate_hops(linked, schema, node_type):
            queue += [other] * (other not in routes)
            if queue.index(other) > position:
                routes.setdefault(other, []).append([*next(iter(routes[node_type]), ()), links])
    return routes


def _is_carried_copy(table: Table, column: str, route: _Route, labels: EncodedLabels) -> bool:
    """Whether the mode, mean, sum or set of the cells among a node's neighbours is its label."""

    def aggregate(values: Any) -> Any:
        return reduce(lambda carried, hop: hop @ carried, reversed(route), values)

    if labels.kind == NUMBERS:
        numbers = table.get_numbers(column)[0]
        totals, counts = aggregate(np.c_[np.nan_to_num(numbers), ~np.isnan(numbers)]).T
        totals[counts == 0] = np.nan
        return bool(find_copies(labels, {"sum": totals, "mean": totals / counts.clip(1)}))
    max_values = copies.get_max_copy_values(len(labels.classes))
    if labels.kind != SETS and len({*map(str, table.frame[column][:_SAMPLE_SIZE])}) > max_values:
        return False
    cells = table.get_text(column)
    (codes, distinct), filled = pd.factorize(cells), np.flatnonzero(cells != "")
    shape = (len(cells), len(distinct))
    votes = aggregate(sparse.csr_array((np.ones(len(filled)), (filled, codes[filled])), shape))
    if labels.kind == SETS and _indicates_sets(votes, labels):
        return True
    modes = np.nan_to_num(_find_modes(votes), nan=-1).astype(int)
    return bool(find_copies(labels, {"": to_text_array([*distinct, ""])[modes]}))


def _find_modes(votes: sparse.csr_array) -> np.ndarray:
    """Return the column with the most votes in each row; NaN for a tie or for none."""
    entries = votes.tocoo()
    is_top = entries.data == votes.max(axis=1).toarray().ravel()[entries.row]
    modes = np.full(votes.shape[0], np.nan)
    modes[entries.row[is_top]] = entries.col[is_top]
    return np.where(np.bincount(entries.row[is_top], minlength=len(modes)) == 1, modes, np.nan)


def _indicates_sets(links: sparse.csr_array, labels: EncodedLabels) -> bool:
    """Whether there are about as many columns as classes, and many are a class's indicator."""
    if links.shape[1] > copies.get_max_copy_values(len(labels.classes)):
        return False
    return bool(copies.find_indicator_copies(labels, links.sign()).sum() >= len(labels.classes) / 2)
