"""The graph type. A plain graph is the case of one node type and one meta-path of length one."""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import sparse

from alenv.graph import cache
from alenv.graph.labels import CLASSES, EncodedLabels
from alenv.graph.metapaths import Hop, Metapath, format_metapath, reverse_metapath
from alenv.graph.neighbours import find_strongest_neighbours
from alenv.graph.operators import PathOperator
from alenv.graph.pair_set import EDGE, PairSet
from alenv.graph.relations import freeze_matrix
from alenv.utils.arrays import Array, make_read_only
from alenv.utils.errors import InputError, validate_integer
from alenv.utils.threads import limit_threads

if TYPE_CHECKING:
    import pandas as pd
    from torch_geometric.data import Data, HeteroData

BLOCK_KINDS = ("numbers", "categories", "text", "vector")


class FeatureBlock(NamedTuple):
    """`width` consecutive feature columns of one `kind`, which is one of `BLOCK_KINDS`."""

    kind: str
    width: int


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """An immutable graph with one node type to label. Create it with `load_graph` or `build_graph`.

    Target nodes are addressed by row, from 0 to `num_nodes` - 1. N below is `num_nodes`.
    """

    name: str
    """Name of the graph in results."""
    node_counts: Mapping[str, int]
    """Number of nodes of each type."""
    relations: Mapping[Hop, sparse.csr_array]
    """0/1 matrices, each stored in one direction; symmetric within one node type."""
    target: str
    """The node type to label."""
    metapaths: tuple[Metapath, ...]
    """Sequences of hops from the target type back to it."""
    features: np.ndarray | sparse.csr_array | None
    """Target nodes' features, of shape (N, feature_count)."""
    ids: np.ndarray
    """The user's id of each target node, of shape (N,)."""
    labels: np.ndarray | None = None
    """By `label_kind`: indices into `classes` of shape (N,), with -1 for missing; numbers of
    shape (N,), with NaN for missing; or indicators of shape (N, class_count), with a row of -1."""
    classes: tuple[Hashable, ...] = ()
    """The class names that `labels` refers to."""
    split: Mapping[str, np.ndarray] | None = None
    """The public `validation` and `test` rows, if the graph has them."""
    label_kind: str = CLASSES
    """`classes`, `numbers` or `sets`."""
    weights: Mapping[Hop, sparse.csr_array] = field(default_factory=dict)
    """Matrices of the directed or weighted relations, with the hop's sources as rows. Signs are
    kept, repeated edges are summed and self-loops are dropped."""
    other_features: Mapping[str, np.ndarray | sparse.csr_array] = field(default_factory=dict)
    """The features of the node types other than the target."""
    blocks: Mapping[str, tuple[FeatureBlock, ...]] = field(default_factory=dict)
    """For each node type whose features came from a table, the groups of its columns."""
    pair_set: PairSet | None = None
    """The two ends of each target node, if the target nodes are pairs."""
    categories: Mapping[str, np.ndarray] = field(default_factory=dict)
    """For the target table's categorical feature columns, codes of shape (N,); -1 is missing."""
    _memo: dict[str, Any] = field(default_factory=dict, init=False)

    @property
    def num_nodes(self) -> int:
        """The number of target nodes."""
        return self.node_counts[self.target]

    @property
    def pairs(self) -> "pd.DataFrame | None":
        """For a pair graph, the ids of each pair's ends in the columns `left` and `right`."""
        return self.pair_set.frame if self.pair_set else None

    @property
    def default_classes(self) -> tuple[bool, bool] | None:
        """(False, True) in match and link graphs, whose classes are known without labels."""
        return (False, True) if self.pair_set and self.pair_set.kind != EDGE else None

    @property
    def has_label(self) -> np.ndarray:
        """Boolean mask of shape (N,): the target nodes that have a label."""
        if self.labels is None:
            return np.zeros(self.num_nodes, bool)
        return EncodedLabels(self.labels, self.classes, self.label_kind).known

    @property
    def edge_counts(self) -> dict[Hop, int]:
        """The number of undirected edges in each relation."""
        return {
            hop: matrix.nnz // (2 if hop.source == hop.destination else 1)
            for hop, matrix in self.relations.items()
        }

    def __repr__(self) -> str:
        paths = ", ".join(map(format_metapath, self.metapaths))
        return f"Graph({self.name!r}, {self.num_nodes} of {self.target!r}, meta-paths {paths})"

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in _TRANSIENT_ATTRIBUTES}

    def __deepcopy__(self, memo: dict[int, Any]) -> Graph:
        """Gymnasium deep-copies an environment's arguments; a graph never changes."""
        return self

    def without_labels(self) -> Graph:
        """Return a copy that holds no labels, classes or split, and shares the derived arrays."""
        unlabelled = replace(self, labels=None, classes=(), split=None, label_kind=CLASSES)
        vars(unlabelled).update(_memo=self._memo, operators=self.operators)
        return unlabelled

    def adjacency(self, hop: Hop) -> sparse.sparray:
        """Return the binary adjacency matrix of one hop.

        Args:
            hop: Source type, relation and destination type. A relation of None merges all
                relations between the two types.

        Returns:
            Sparse matrix of shape (source_count, destination_count).
        """
        parts = [
            matrix if relation.source == hop.source else matrix.T
            for relation, matrix in self.relations.items()
            if hop.traverses(relation)
        ]
        if len(parts) == 1:
            return parts[0]
        shape = (self.node_counts[hop.source], self.node_counts[hop.destination])
        return sum(parts, sparse.csr_array(shape, dtype=np.float32)).sign()

    @cached_property
    def operators(self) -> tuple[PathOperator, ...]:
        """One operator for each meta-path."""
        return tuple(
            PathOperator(
                [self.adjacency(hop) for hop in path], symmetric=path == reverse_metapath(path)
            )
            for path in self.metapaths
        )

    def propagate(self, x: Array) -> Array:
        """Apply one GCN step, averaged over the meta-paths.

        Args:
            x: Array or tensor of shape (N,) or (N, column_count).

        Returns:
            D^-1/2 (M + I) D^-1/2 x, in the shape of `x`, where M counts meta-path instances.
        """
        return self._average_over_metapaths(PathOperator.propagate, x)

    def neighbour_mean(self, x: Array) -> Array:
        """Average over each node and its neighbours, then over the meta-paths.

        Args:
            x: Array or tensor of shape (N,) or (N, column_count).

        Returns:
            D^-1 (M + I) x, in the shape of `x`, where M counts meta-path instances.
        """
        return self._average_over_metapaths(PathOperator.mean, x)

    def _average_over_metapaths(self, step: Callable[..., Array], x: Array) -> Array:
        total = step(self.operators[0], x)
        for operator in self.operators[1:]:
            total += step(operator, x)
        total /= len(self.operators)
        return total

    def neighbours(self, count: int) -> np.ndarray:
        """Find each node's neighbours with the largest weights in `neighbour_mean`.

        Args:
            count: Number of neighbours for each node.

        Returns:
            Rows of shape (N, count), padded with -1.

        Raises:
            InputError: If `count` is not a positive integer.
        """
        validate_integer("neighbours", count, 1)
        recipe = f"neighbours-v1-{count}"
        return self.derived(recipe, lambda: find_strongest_neighbours(self.operators, count))

    def to_pyg(self) -> "Data | HeteroData":
        """Convert to a PyG `Data`, or to `HeteroData` if there are several node or edge types."""
        from alenv.graph.export import to_pyg

        return to_pyg(self)

    def subgraph(self, rows: np.ndarray, graph_type: type[Graph] | None = None) -> Graph:
        """Build the subgraph on some target nodes, without labels.

        Args:
            rows: Target nodes to keep. They keep their ids.
            graph_type: `Graph` or a subclass to instantiate.

        Returns:
            A graph whose target nodes are renumbered in the order of `rows`.
        """

        def select_rows(matrices: Mapping[Hop, sparse.csr_array]) -> dict[Hop, sparse.csr_array]:
            parts = {}
            for hop, matrix in matrices.items():
                matrix = matrix[rows] if hop.source == self.target else matrix
                matrix = matrix[:, rows] if hop.destination == self.target else matrix
                if matrix.nnz:
                    parts[hop] = freeze_matrix(matrix)
            return parts

        return (graph_type or Graph)(
            self.name,
            {**self.node_counts, self.target: len(rows)},
            select_rows(self.relations),
            self.target,
            self.metapaths,
            None if self.features is None else freeze_matrix(self.features[rows]),
            make_read_only(self.ids[rows]),
            weights=select_rows(self.weights),
            other_features=self.other_features,
            blocks=self.blocks,
            pair_set=self.pair_set and self.pair_set.select_rows(rows),
            categories={name: codes[rows] for name, codes in self.categories.items()},
        )

    def untyped(self) -> tuple[sparse.csr_array, slice]:
        """Merge all node and edge types.

        Returns:
            The adjacency matrix of all nodes, and the slice of the target nodes in it.
        """
        types = [self.target, *sorted(set(self.node_counts) - {self.target})]
        blocks = [[self.adjacency(Hop(a, None, b)) for b in types] for a in types]
        return sparse.block_array(blocks, format="csr"), slice(0, self.num_nodes)

    @property
    def fingerprint(self) -> str:
        """A hash of edges, weights, meta-paths and features; labels and names are excluded."""
        if "fingerprint" not in self._memo:
            relations, *other_parts = (
                [part for item in sorted(mapping.items()) for part in item]
                for mapping in (self.relations, self.weights, self.other_features, self.blocks)
            )
            schema = [sorted(self.node_counts.items()), self.target, self.metapaths]
            parts = chain(schema, relations, [self.features], *other_parts)
            self._memo["fingerprint"] = cache.compute_digest(parts)
        return self._memo["fingerprint"]

    def derived(self, recipe: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
        """Compute an array that depends only on the graph, or load it from the cache.

        Args:
            recipe: Cache key with a name, a version and every setting, such as `"basis-v1-m50"`.
            compute: Function that computes the array on a cache miss.

        Returns:
            The read-only array.
        """
        if recipe not in self._memo:
            self._memo[recipe] = cache.get_or_compute(
                cache.compute_digest([self.fingerprint, recipe]), compute
            )
        return self._memo[recipe]

    @cached_property
    def _row_by_id(self) -> dict[Hashable, int]:
        return {node: row for row, node in enumerate(self.ids.tolist())}

    def rows(self, ids: Iterable[Hashable]) -> np.ndarray:
        """Look up the rows of node ids.

        Args:
            ids: Values of `Graph.ids`.

        Returns:
            Integer rows of shape (len(ids),).

        Raises:
            InputError: If an id is not in the graph.
        """
        ids = ids.tolist() if hasattr(ids, "tolist") else ids  # Tensors hash by identity.
        return np.array([self._find_row(node) for node in ids], dtype=np.int64)

    def _find_row(self, node: object) -> int:
        """An integer and its decimal string name the same node, unless the graph has both."""
        node = node.item() if isinstance(node, np.generic) else node
        candidates = [node] if isinstance(node, Hashable) else []
        if type(node) is int:
            candidates.append(str(node))
        elif isinstance(node, str) and re.fullmatch(r"0|-?[1-9][0-9]{0,30}", node):
            candidates.append(int(node))
        for candidate in candidates:
            if candidate in self._row_by_id:
                return self._row_by_id[candidate]
        raise InputError(
            f"Unknown node id {node!r}: "
            f"ids of type {self.target!r} look like {self.ids[:1].tolist()[0]!r}."
        )


class TransientGraph(Graph):
    """A graph that lasts one episode. Its derived arrays are cached in memory only."""

    def derived(self, recipe: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
        if recipe not in self._memo:
            self._memo[recipe] = make_read_only(limit_threads()(compute)())
        return self._memo[recipe]


_TRANSIENT_ATTRIBUTES = ("operators", "_row_by_id")
