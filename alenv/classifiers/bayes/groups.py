"""Partitions of the target nodes whose members may share a label, such as copies or albums."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from alenv.classifiers.columns import COUNTS
from alenv.classifiers.inputs import list_input_blocks
from alenv.graph import Graph
from alenv.graph.cache import compute_digest
from alenv.graph.metapaths import Hop, Metapath, format_metapath
from alenv.graph.order import get_shuffled_ranks

MIN_GROUP_COUNT = 20
"""The feature maps already separate fewer groups than this."""
MIN_SINGLE_PARENT_SHARE = 0.9
"""A hop is many-to-one if this share of its linked sources has exactly one destination."""
MIN_DISTINCT_SHARE = 0.05
"""With fewer distinct feature rows, equal rows are combinations of categories, not copies."""
MAX_GROUP_SHARE = 0.2
"""A group with a larger share of the nodes is a default value, such as an unknown album."""
MAX_COLUMN_GROUPINGS = 4
"""Each grouping adds to the time of a fit, so only the most homogeneous columns are used."""
MAX_COLUMN_HOMOGENEITY = 0.99
"""A feature block with a higher intraclass correlation encodes the grouping's column itself."""
COPIES = "copies"

type KeyFunction = partial[np.ndarray | None]
"""Returns one key for each node, -1 if ungrouped, or None."""


@dataclass(frozen=True, eq=False)
class Grouping:
    """A partition of the N target nodes into G groups.

    Attributes:
        name: `copies`, `components of ...`, `column ...` or the many-to-one path.
        ids: Group of each node, shape (N,). Groups are numbered in a random order that does not
            depend on the row order. An ungrouped node has an id of its own.
        homogeneity: Intraclass correlation of the nodes' own features; NaN without features.
    """

    name: str
    ids: np.ndarray
    homogeneity: float

    @cached_property
    def sizes(self) -> np.ndarray:
        """Node count of each group, shape (G,)."""
        return np.bincount(self.ids)

    @cached_property
    def coverage(self) -> float:
        """Share of the nodes whose group has another member."""
        return float(self.sizes[self.sizes > 1].sum() / len(self.ids))

    def subdivides(self, other: Grouping) -> bool:
        """Return whether every group lies within one group of `other`."""
        parents = np.empty(len(self.sizes), np.int64)
        parents[self.ids] = other.ids
        return np.array_equal(parents[self.ids], other.ids)

    def compute_matrix(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the boolean same-group kernel, shape (len(rows), len(columns))."""
        return self.ids[rows, None] == self.ids[columns]

    def sum_at(self, rows: np.ndarray | slice, nodes: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Compute `compute_matrix(rows, nodes) @ values` in linear time and memory."""
        groups, indices = np.unique(self.ids[nodes], return_inverse=True)
        lookup = np.full(len(self.sizes), len(groups), np.int32)
        lookup[groups] = np.arange(len(groups))
        return sum_groups(indices, values, len(groups) + 1)[lookup[self.ids[rows]]]


def sum_groups(ids: np.ndarray, values: np.ndarray, group_count: int) -> np.ndarray:
    """Sum the rows of `values`, shape (n, d), by `ids` into shape (group_count, d)."""
    ones, pointers = np.ones(len(ids), values.dtype), np.arange(len(ids) + 1)
    return sparse.csc_array((ones, ids, pointers), shape=(group_count, len(ids))) @ values


def sum_peers(ids: np.ndarray, excluded_ids: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each row, sum the `values` of the rows with its `ids` but other `excluded_ids`."""
    pair_ids = ids.astype(np.int64) * (excluded_ids.max(initial=0) + 1) + excluded_ids
    indices = (np.unique(keys, return_inverse=True)[1] for keys in (ids, pair_ids))
    total, excluded = (sum_groups(index, values, len(ids))[index] for index in indices)
    return total - excluded


def mark_has_peer(ids: np.ndarray, excluded_ids: np.ndarray) -> np.ndarray:
    """Mark the rows for which another row has the same `ids` but other `excluded_ids`."""
    _, first, indices = np.unique(ids, return_index=True, return_inverse=True)
    return np.bincount(indices, excluded_ids != excluded_ids[first][indices])[indices] > 0


def find_groupings(graph: Graph) -> list[Grouping]:
    """Find the partitions whose groups could share a label.

    Args:
        graph: The graph; its labels are not read.

    Returns:
        Distinct groupings, finest first.
    """
    groupings: list[Grouping] = []

    def add_grouping(name: str, key: str, compute_keys: KeyFunction, is_column: bool) -> None:
        ids = graph.derived(f"groups-v2-{key}", partial(_number_groups, graph, compute_keys))
        if len(ids) and not any(np.array_equal(ids, other.ids) for other in groupings):
            compute = partial(_compute_homogeneity, graph, ids, is_column)
            homogeneity = graph.derived(f"group-homogeneity-v1-{key}", compute)
            groupings.append(Grouping(name, ids, float(homogeneity[0])))

    for name, compute_keys in _list_key_functions(graph):
        add_grouping(name, name, compute_keys, is_column=False)
    structural_count = len(groupings)
    for name, codes in graph.categories.items():
        # The graph's fingerprint covers the encoded features, but not the codes.
        key = compute_digest([codes])
        add_grouping(f"column {name}", key, partial(np.asarray, codes), is_column=True)
    columns = groupings[structural_count:]
    columns.sort(key=lambda grouping: -np.nan_to_num(grouping.homogeneity))
    groupings[structural_count:] = columns[:MAX_COLUMN_GROUPINGS]
    return sorted(groupings, key=lambda grouping: -len(grouping.sizes))


def _list_key_functions(graph: Graph) -> Iterator[tuple[str, KeyFunction]]:
    """Yield the candidates that follow from the features and the relations, with their names."""
    if graph.features is not None:
        yield COPIES, partial(_find_copies, graph.features)
    prefixes = (
        path[:length] for path in graph.metapaths for length in range(1, len(path) // 2 + 1)
    )
    for path in dict.fromkeys(prefixes):
        yield format_metapath(path), partial(_follow_path, graph, path)
    for path in graph.metapaths:
        if len(path) == 1:
            yield (
                f"components of {format_metapath(path)}",
                partial(_find_components, graph, path[0]),
            )


def _find_copies(features: np.ndarray | sparse.csr_array) -> np.ndarray | None:
    # Integer sums wrap around exactly, so equal rows get equal hashes in any summation order.
    multipliers = np.random.default_rng(0).integers(2**63, size=features.shape[1], dtype=np.uint64)
    if isinstance(features, np.ndarray):
        hashes = np.einsum("nf,f->n", features.view(f"u{features.itemsize}"), multipliers)
    else:
        bits = features.data.view(f"u{features.data.itemsize}").astype(np.uint64)
        matrix = sparse.csr_array((bits, features.indices, features.indptr), features.shape)
        hashes = matrix @ multipliers
    distinct, keys = np.unique(hashes, return_inverse=True)
    if len(distinct) < MIN_DISTINCT_SHARE * len(keys):
        return None
    return np.where(hashes == 0, -1, keys)  # Empty rows are missing data.


def _follow_path(graph: Graph, path: Metapath) -> np.ndarray | None:
    keys = np.arange(graph.num_nodes)
    for hop in path:
        adjacency = sparse.csr_array(graph.adjacency(hop))
        degrees = np.diff(adjacency.indptr)
        has_one_parent = degrees == 1
        if has_one_parent.sum() < MIN_SINGLE_PARENT_SHARE * np.count_nonzero(degrees):
            return None
        parents = np.full(len(degrees) + 1, -1)  # The last entry maps the key -1 to itself.
        parents[:-1][has_one_parent] = adjacency.indices[adjacency.indptr[:-1][has_one_parent]]
        keys = parents[keys]
    return keys


def _find_components(graph: Graph, hop: Hop) -> np.ndarray | None:
    keys = connected_components(graph.adjacency(hop), directed=False)[1]
    return keys if np.bincount(keys).max() <= MAX_GROUP_SHARE * len(keys) else None


def _number_groups(graph: Graph, compute_keys: KeyFunction) -> np.ndarray:
    """Return `Grouping.ids`, or an empty array if the keys give no useful partition."""
    if (keys := compute_keys()) is None:
        return np.empty(0, np.int64)
    positions = get_shuffled_ranks(graph)
    _, indices, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    first_positions = np.full(len(sizes), len(keys))
    np.minimum.at(first_positions, indices, positions)
    is_grouped = (keys >= 0) & (sizes[indices] <= MAX_GROUP_SHARE * len(keys))
    ids = np.unique(np.where(is_grouped, first_positions[indices], positions), return_inverse=True)
    is_useful = len(sizes) >= MIN_GROUP_COUNT and len(ids[0]) < len(keys)
    is_useful &= 2 * is_grouped.sum() >= (keys >= 0).sum()  # Else a few large groups dominate.
    return ids[1] if is_useful else np.empty(0, np.int64)


def _compute_homogeneity(graph: Graph, ids: np.ndarray, is_column: bool) -> np.ndarray:
    """Return the largest intraclass correlation among the target's feature blocks, shape (1,).

    If `is_column`, the blocks that may encode the grouping's column itself are left out.
    """
    sizes, correlations = np.bincount(ids), []
    for block in list_input_blocks(graph):
        if not block.route and not (is_column and block.column_type == COUNTS):
            rows = block.compute_rows()
            total = np.einsum("nd,nd->", rows, rows, dtype=np.float64)
            between_groups = np.square(sum_groups(ids, rows, len(sizes))).sum(axis=1) @ (1 / sizes)
            within_variance = (total - between_groups) / (len(ids) - len(sizes))
            variance = total / len(ids) - np.square(rows.mean(axis=0, dtype=np.float64)).sum()
            correlations.append(1 - within_variance / variance if variance > 1e-6 else 0)
    if is_column:
        correlations = [each for each in correlations if each < MAX_COLUMN_HOMOGENEITY]
    return np.array([max(correlations, default=np.nan)])
