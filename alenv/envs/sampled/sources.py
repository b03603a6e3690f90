"""The source graphs of the sampled environment, as tables that a whole batch can index at once.

The usable nodes of each graph are ordered by a depth-first traversal and cut into runs of
`RUN_LENGTH`, so the nodes of a run tend to be neighbours. The runs are shuffled, and those of all
graphs are concatenated. A node's index in that order is its *slot*.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import matmul

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import depth_first_order

from alenv.classifiers import Classifier
from alenv.core.problem import find_metapath_neighbours
from alenv.graph import Graph, PathOperator
from alenv.graph.pagerank import compute_pagerank_percentile
from alenv.utils.arrays import (
    PADDING,
    Array,
    gather_rows,
    get_namespace,
    is_tensor,
    move_to_device_of,
    to_column_major,
)

RUN_LENGTH = 12
"""Nodes are sampled in runs. Sampled one by one, they would hardly ever be neighbours."""
NEIGHBOUR_COUNT = 8
"""Two sampled nodes are joined if one is among this many strongest neighbours of the other."""
RUNS_PER_BLOCK = 20
"""Runs whose meta-path instances are counted in one sparse product."""


class SourceGraphs:
    """Prepared graphs without labels. The tables are built on first use.

    Args:
        classifiers: One prepared classifier for each graph.
        usable_rows: For each graph, the rows that may be sampled.
        neighbour_count: The width of the table "neighbours", at least `NEIGHBOUR_COUNT`.

    Attributes:
        slot_rows: For each graph, the row of each of its slots; the last run is padded with -1.
        max_metapath_count: The largest number of meta-paths of any graph.
    """

    def __init__(
        self,
        classifiers: Sequence[Classifier],
        usable_rows: Sequence[np.ndarray],
        neighbour_count: int,
    ) -> None:
        self.classifiers = tuple(classifiers)
        self.graphs = [classifier.graph for classifier in classifiers]
        self.neighbour_count = max(neighbour_count, NEIGHBOUR_COUNT)
        self.max_metapath_count = max(len(graph.metapaths) for graph in self.graphs)
        self.slot_rows = [
            _order_in_runs(graph.neighbours(self.neighbour_count)[:, :NEIGHBOUR_COUNT], rows)
            for graph, rows in zip(self.graphs, usable_rows, strict=True)
        ]
        self._first_slots = np.cumsum([0, *map(len, self.slot_rows)])
        self._tables: dict[tuple[str, str], Array] = {}

    def look_up(self, table_name: str, indices: Array) -> Array:
        """Index a table, in the array library and on the device of `indices`.

        Args:
            table_name: One of "first_slot" and "slot_count", indexed by source, or of "row",
                "centrality", "propagation_sum", "neighbours" and "metapath_neighbours", indexed by
                slot. Neighbours are slots too.
            indices: Any shape.
        """
        key = table_name, str(indices.device) if is_tensor(indices) else "numpy"
        if key not in self._tables:
            self._tables[key] = move_to_device_of(self._build_table(table_name), indices)
        return self._tables[key][indices]

    def look_up_inputs(self, attribute: str, slots: Array) -> Array:
        """Gather `rows` or `embeddings` of an `IncrementalClassifier`, on its device."""
        key = attribute, "classifier"
        if key not in self._tables:
            pairs = zip(self.classifiers, self.slot_rows, strict=True)
            parts = [
                gather_rows(getattr(classifier, attribute), rows) for classifier, rows in pairs
            ]
            self._tables[key] = get_namespace(parts[0]).concat(parts)
        table = self._tables[key]
        return to_column_major(table[move_to_device_of(slots, table)])

    def _build_table(self, table_name: str) -> np.ndarray:
        builders: dict[str, Callable[[int], np.ndarray]] = {
            "first_slot": lambda source: self._first_slots[source, None],
            "slot_count": lambda source: np.array([len(self.slot_rows[source])]),
            "row": lambda source: self.slot_rows[source],
            "centrality": partial(self._order_by_slot, compute_pagerank_percentile),
            "propagation_sum": partial(self._order_by_slot, _sum_propagation_weights),
            "neighbours": self._find_neighbours,
            "metapath_neighbours": self._find_metapath_neighbours,
        }
        return np.concatenate(list(map(builders[table_name], range(len(self.graphs)))))

    def _order_by_slot(self, compute: Callable[[Graph], np.ndarray], source: int) -> np.ndarray:
        return compute(self.graphs[source])[self.slot_rows[source]]

    def _find_neighbours(self, source: int) -> np.ndarray:
        neighbours = self.graphs[source].neighbours(self.neighbour_count)
        return self._convert_to_slots(source, neighbours[self.slot_rows[source]])

    def _find_metapath_neighbours(self, source: int) -> np.ndarray:
        """Return (slots, meta-paths, candidates): the strongest neighbours, then those in the run.

        On a dense meta-path the strongest neighbours are rarely sampled together; a run's are.
        """
        graph, rows = self.graphs[source], self.slot_rows[source]
        shape = len(rows), self.max_metapath_count, self.neighbour_count + RUN_LENGTH
        table = np.full(shape, PADDING)
        strongest_by_path = find_metapath_neighbours(graph, self.neighbour_count)
        for path, operator in enumerate(graph.operators):
            strongest, in_run = strongest_by_path[path, rows], _find_run_neighbours(operator, rows)
            in_run[(in_run[:, :, None] == strongest[:, None]).any(axis=-1)] = PADDING
            table[:, path] = np.hstack([strongest, in_run])
        return self._convert_to_slots(source, table)

    def _convert_to_slots(self, source: int, rows: np.ndarray) -> np.ndarray:
        slot_rows = self.slot_rows[source]
        slots = np.full(self.graphs[source].num_nodes + 1, PADDING)
        slots[slot_rows] = self._first_slots[source] + np.arange(len(slot_rows))
        slots[PADDING] = PADDING
        return slots[rows]


def compute_induced_adjacency(operator: PathOperator, rows: np.ndarray) -> sparse.csr_array:
    """Return the 0/1 matrix of the pairs of distinct `rows` that a meta-path joins."""
    # The two halves of the path meet in the middle, so the full path matrix is never formed.
    hops, middle = operator.hops, (len(operator.hops) + 1) // 2
    selection = sparse.eye_array(hops[0].shape[0], dtype=np.float32, format="csr")[rows]
    forward = reduce(matmul, hops[:middle], selection)
    backward = reduce(matmul, [hop.T for hop in reversed(hops[middle:])], selection)
    counts = forward @ backward.T
    upper = sparse.triu(counts + counts.T, k=1, format="csr")
    return (upper + upper.T).sign().tocsr()


def _find_run_neighbours(operator: PathOperator, slot_rows: np.ndarray) -> np.ndarray:
    """Return (slots, RUN_LENGTH): the rows of the same run that the meta-path joins, else -1."""
    neighbours = np.full((len(slot_rows), RUN_LENGTH), PADDING)
    block_size = RUNS_PER_BLOCK * RUN_LENGTH
    for start in range(0, len(slot_rows), block_size):
        rows = slot_rows[start : start + block_size]
        first, second = compute_induced_adjacency(operator, rows).nonzero()
        same_run = first // RUN_LENGTH == second // RUN_LENGTH
        first, second = first[same_run], second[same_run]
        neighbours[start + first, second % RUN_LENGTH] = rows[second]
    return neighbours


def _sum_propagation_weights(graph: Graph) -> np.ndarray:
    return graph.propagate(np.ones(graph.num_nodes, np.float32))


def _order_in_runs(neighbours: np.ndarray, usable_rows: np.ndarray) -> np.ndarray:
    """Return `usable_rows` as shuffled runs of a traversal, padded to whole runs."""
    order = _traverse_depth_first(neighbours)
    order = order[np.isin(order, usable_rows)]
    runs = np.pad(order, (0, -len(order) % RUN_LENGTH), constant_values=PADDING)
    return np.random.default_rng(0).permutation(runs.reshape(-1, RUN_LENGTH)).ravel()


def _traverse_depth_first(neighbours: np.ndarray) -> np.ndarray:
    """Return all nodes in depth-first order, from an added root that is joined to each."""
    root = len(neighbours)
    starts, columns = np.nonzero(neighbours >= 0)
    destinations = np.append(neighbours[starts, columns], np.arange(root))
    starts = np.append(starts, np.full(root, root))
    edges = sparse.csr_array(
        (np.ones(len(destinations)), (starts, destinations)), shape=(root + 1,) * 2
    )
    return depth_first_order(edges, root, directed=False, return_predecessors=False)[1:]
