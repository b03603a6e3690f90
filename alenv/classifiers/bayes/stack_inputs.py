"""Inputs of the stacked learners: raw columns and their means over each node's neighbourhood."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from alenv.classifiers.bayes.directed import list_directed_relations
from alenv.classifiers.bayes.learners import select_columns
from alenv.classifiers.bayes.neighbourhood_scores import average_neighbours
from alenv.classifiers.columns import replace_sentinels, standardise_columns
from alenv.classifiers.inputs import list_input_blocks, node_inputs
from alenv.graph import Graph
from alenv.utils.arrays import to_dense

MAX_RAW_COLUMNS = 100
MAX_SIDES = 2
"""Directed relations beyond the first add no columns."""
MAX_ENTRIES = 2**26
"""Of one set of input columns for all nodes. A large graph gets fewer raw columns."""
MIN_RAW_COLUMNS = 8


@dataclass(frozen=True, eq=False)
class StackInputs:
    """Builds the learners' input columns for all N nodes of `graph`."""

    graph: Graph

    @cached_property
    def raw(self) -> np.ndarray | sparse.csr_array:
        """Own features, beside `node_inputs` if there are none or other node types have some."""
        features = self.graph.features
        if features is None:
            return node_inputs(self.graph)
        if not any(block.route for block in list_input_blocks(self.graph)):
            return features
        if isinstance(features, np.ndarray):
            return np.hstack([features, node_inputs(self.graph)])
        return sparse.hstack([features, sparse.csr_array(node_inputs(self.graph))], format="csr")

    @cached_property
    def _directed_adjacencies(self) -> list[sparse.csr_array]:
        matrices = [
            abs(relation.matrix).sign()
            for relation in list_directed_relations(self.graph)
            if relation.is_within_type
        ]
        return matrices[:MAX_SIDES]

    @property
    def _block_count(self) -> int:
        return 3 + len(self._directed_adjacencies)

    def select_columns(self, nodes: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return the raw columns that correlate most with `targets`, shape (len(nodes), C)."""
        affordable = MAX_ENTRIES // (self.graph.num_nodes * self._block_count)
        count = np.clip(affordable, MIN_RAW_COLUMNS, MAX_RAW_COLUMNS)
        return select_columns(self.raw[nodes], targets, count)

    def build_blocks(self, columns: np.ndarray) -> np.ndarray:
        """Return the `columns` and their neighbourhood means, shape (N, block count, columns)."""
        values = to_dense(self.raw[:, columns])
        blocks = np.empty((len(values), self._block_count, len(columns)), np.float32)
        blocks[:, 0] = values = standardise_columns(replace_sentinels(values), limit=np.inf)
        blocks[:, 1] = average_neighbours(self.graph, values)
        blocks[:, 2] = average_neighbours(self.graph, blocks[:, 1])
        for index, adjacency in enumerate(self._directed_adjacencies, 3):
            blocks[:, index] = adjacency @ values / np.maximum(adjacency.sum(axis=1), 1)[:, None]
        return blocks

    def build_counts(self, nodes: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return each node's log degrees and the sums of its direct neighbours' `labels`."""
        values = np.zeros((self.graph.num_nodes, labels.shape[1]), np.float32)
        values[nodes] = labels
        operators = self.graph.operators
        degrees = [operator.degrees for operator in operators]
        degrees += [adjacency.sum(axis=1) for adjacency in self._directed_adjacencies]
        # A longer meta-path returns to its start, and would reveal a node's own label.
        sums = [operator.count(values) for operator in operators if len(operator.hops) == 1]
        return np.column_stack([*np.log1p(degrees), *([sum(sums)] if sums else [])])
