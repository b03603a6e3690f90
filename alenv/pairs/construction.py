"""The one construction of a pair graph: each target node is a pair, linked to its two ends."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from alenv.graph import Graph, build_graph
from alenv.graph.labels import EncodedLabels
from alenv.graph.pair_set import EDGE, PairSet
from alenv.utils.arrays import make_read_only

ID_SEPARATOR = "~"
"""Joins the ends' ids. No CSV dialect, label list or spreadsheet formula gives it a meaning."""


def build_pair_graph(
    pair_set: PairSet,
    features: np.ndarray | sparse.csr_array | None,
    *,
    name: str,
    labels: EncodedLabels | None = None,
    blocks: Iterable[tuple[str, int]] = (),
    end_graph: Graph | None = None,
) -> Graph:
    """Build the graph whose target nodes are the pairs of `pair_set`.

    Args:
        pair_set: The ends of N pairs.
        features: Features of the pairs, of shape (N, feature_count). In a match or link graph,
            column 0 must be the log odds of the class True before any label is known.
        name: Name of the graph in results.
        labels: True labels of the pairs, for simulations.
        blocks: (kind, width) of consecutive columns of `features`.
        end_graph: The graph of the ends, whose features and relations are included.

    Returns:
        The graph, with `pair_set` attached.
    """
    left_type, right_type = pair_set.left.node_type, pair_set.right.node_type
    node_counts = {left_type: len(pair_set.left.ids), right_type: len(pair_set.right.ids)}
    edges: dict[tuple[str, str, str], Sequence[np.ndarray]] = {}
    all_features, all_blocks = {}, {}
    if end_graph:
        node_counts |= end_graph.node_counts
        all_features = {end_graph.target: end_graph.features, **end_graph.other_features}
        all_blocks = dict(end_graph.blocks)
        for (source, relation, destination), matrix in end_graph.relations.items():
            edges[source, str(relation), destination] = matrix.nonzero()

    target = "pair"
    while target in node_counts:
        target += "_"
    rows = np.arange(len(pair_set.left_rows))
    if pair_set.has_one_node_type and pair_set.kind != EDGE:
        end_rows = np.concatenate([pair_set.left_rows, pair_set.right_rows])
        edges[target, "end", left_type] = np.tile(rows, 2), end_rows
    else:
        edges[target, "left", left_type] = rows, pair_set.left_rows
        edges[target, "right", right_type] = rows, pair_set.right_rows
    graph = build_graph(
        node_counts | {target: len(rows)},
        edges,
        target,
        features=all_features | {target: features},
        labels=labels,
        ids=_make_pair_ids(pair_set),
        name=name,
        blocks=all_blocks | {target: blocks},
        weighted=False,
    )
    return replace(graph, pair_set=pair_set)


def encode_membership(pair_set: PairSet, true_pairs: sparse.sparray) -> EncodedLabels:
    """Label each pair True if it is a nonzero of the (left_count, right_count) `true_pairs`."""
    if pair_set.has_one_node_type:
        true_pairs = true_pairs + true_pairs.T
    is_true = sparse.csr_array(true_pairs)[pair_set.left_rows, pair_set.right_rows] != 0
    return EncodedLabels(make_read_only(is_true.astype(np.int64)), (False, True))


def deduplicate_pairs(
    left_rows: np.ndarray, right_rows: np.ndarray, is_unordered: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Sort pairs and drop repeats. If `is_unordered`, keep only pairs with left < right."""
    if is_unordered:
        keep_mask = left_rows != right_rows
        left_rows, right_rows = np.sort([left_rows[keep_mask], right_rows[keep_mask]], axis=0)
    base = int(right_rows.max(initial=0)) + 1
    return np.divmod(np.unique(left_rows.astype(np.int64) * base + right_rows), base)


def _make_pair_ids(pair_set: PairSet) -> np.ndarray:
    """Ids depend only on the ends' ids, so a label file stays valid when candidates change."""
    import pandas as pd

    def escape_ids(ids: np.ndarray) -> np.ndarray:
        texts = (str(node).replace("%", "%25").replace(ID_SEPARATOR, "%7E") for node in ids)
        return np.fromiter(texts, object)

    left_ids = escape_ids(pair_set.left.ids) + ID_SEPARATOR
    ids = left_ids[pair_set.left_rows] + escape_ids(pair_set.right.ids)[pair_set.right_rows]
    if pair_set.kind == EDGE:
        # Parallel edges are numbered from the second on, in input order.
        repeats = pd.Series(ids).groupby(ids).cumcount().to_numpy()
        suffixes = [f"{ID_SEPARATOR}{repeat + 1}" for repeat in repeats[repeats > 0]]
        ids[repeats > 0] += np.array(suffixes, object)
    return ids
