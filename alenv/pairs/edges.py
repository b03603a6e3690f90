"""Pair graphs whose targets are the existing edges of one relation."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from alenv.graph import Hop
from alenv.graph.labels import EncodedLabels
from alenv.graph.pair_set import EDGE, PairEndpoint, PairSet
from alenv.io.load_result import LoadResult
from alenv.pairs.construction import build_pair_graph
from alenv.utils.errors import InputError, make_unknown_name_error

SIGN, WEIGHT = "sign", "weight"
"""Label columns that any weighted relation offers, whatever its weight column is called."""
MIN_THRESHOLD_LABELS = 12
"""With fewer labels, an unrelated column often separates the classes by chance."""


class EdgeTable(NamedTuple):
    """The edges of one relation, in input order."""

    relation: Hop
    """Oriented as in the input."""
    sources: np.ndarray
    destinations: np.ndarray
    frame: pd.DataFrame
    """The edges' attribute columns."""
    weight_column: str | None


def collect_edges(result: LoadResult, relation: Hop) -> EdgeTable:
    """List the edges of `relation` from its table rows or, without tables, from its matrix."""
    edge_types = [key for key in result.edge_rows if relation.traverses(Hop(*key))]
    if edge_types:
        parts = result.edge_rows[edge_types[0]]
        return EdgeTable(
            Hop(*edge_types[0]),
            np.concatenate([part.sources for part in parts]),
            np.concatenate([part.destinations for part in parts]),
            pd.concat([part.frame for part in parts], ignore_index=True),
            parts[0].weight_column,
        )
    graph = result.graph
    if relation in graph.weights:
        edges = graph.weights[relation].tocoo()
        return EdgeTable(relation, edges.row, edges.col, pd.DataFrame({WEIGHT: edges.data}), WEIGHT)
    matrix = graph.relations[relation]
    edges = sparse.coo_array(
        sparse.triu(matrix) if relation.source == relation.destination else matrix
    )
    return EdgeTable(relation, edges.row, edges.col, pd.DataFrame(index=range(edges.nnz)), None)


def build_edge_result(
    result: LoadResult,
    edges: EdgeTable,
    endpoints: Mapping[str, PairEndpoint],
    label_column: str | None,
    load_table: Callable[[pd.DataFrame, str | None], LoadResult],
) -> LoadResult:
    """Build the pair graph of `edges`. No relation of it has weights or signs.

    Args:
        result: The loaded graph of the ends.
        edges: The edges to label.
        endpoints: The ids and display columns of each node type.
        label_column: Column of `edges.frame` with the labels, `SIGN`, `WEIGHT`, or None to infer.
        load_table: Loads a frame as a node table with a label column. It parses the labels,
            encodes the other columns and excludes copies of the label.

    Returns:
        The result of `load_table`, with the pair graph as its graph.

    Raises:
        InputError: If `label_column` does not exist.
    """
    frame, weight_column = edges.frame, edges.weight_column
    names = {name.casefold(): name for name in frame} | {name: name for name in frame}
    label_column = label_column and names.get(
        label_column, names.get(label_column.casefold(), label_column)
    )
    if label_column and label_column not in frame:
        if not weight_column or label_column not in (SIGN, WEIGHT):
            extra_names = (SIGN, WEIGHT) if weight_column else ()
            raise make_unknown_name_error("edge column", label_column, {*frame, *extra_names})
        weights = pd.to_numeric(frame[weight_column], errors="coerce")
        signs = np.sign(weights).map({-1: "negative", 0: "zero", 1: "positive"})
        frame = frame.drop(columns=weight_column)
        frame[label_column] = signs if label_column == SIGN else weights
    table = load_table(frame, label_column)
    if thresholded := _find_thresholded_columns(frame, table):
        table = load_table(frame.drop(columns=thresholded), table.label_column)
        reasons = dict.fromkeys(thresholded, "the label is a threshold on it")
        table = replace(table, ignored_columns={**table.ignored_columns, **reasons})

    left, right = endpoints[edges.relation.source], endpoints[edges.relation.destination]
    is_shared = left is right and left.table is not None
    column_pairs = tuple((name, name) for name in left.table) if is_shared else ()  # type: ignore[union-attr]
    row_graph = table.graph
    if row_graph.num_nodes != len(frame):
        raise InputError(f"Only {row_graph.num_nodes} of the {len(frame)} edge rows could be read.")
    display_columns = table.get_display_columns(row_graph.target)
    pair_set = PairSet(
        EDGE,
        left,
        right,
        edges.sources,
        edges.destinations,
        column_pairs,
        pd.DataFrame(display_columns) if display_columns else None,
    )
    graph = build_pair_graph(
        pair_set,
        row_graph.features,
        name=f"{result.graph.name}-edges",
        labels=EncodedLabels(row_graph.labels, row_graph.classes, row_graph.label_kind),
        blocks=row_graph.blocks.get(row_graph.target, ()),
        end_graph=result.graph,
    )
    return replace(table, graph=graph)


def _find_thresholded_columns(frame: pd.DataFrame, table: LoadResult) -> list[str]:
    """Find numeric columns whose ranges determine the class, as a rating determines its sign."""
    graph, columns = table.graph, []
    if graph.labels is None or graph.labels.ndim > 1 or len(graph.classes) < 2:
        return []
    for name in frame.columns.difference([table.label_column]):
        values = pd.to_numeric(frame[name], errors="coerce")[graph.has_label].dropna()
        ranges = values.groupby(graph.labels[values.index]).agg(["min", "max"]).sort_values("min")
        is_separated = (ranges["min"].to_numpy()[1:] > ranges["max"].to_numpy()[:-1]).all()
        if len(values) >= MIN_THRESHOLD_LABELS and len(ranges) > 1 and is_separated:
            columns.append(name)
    return columns
