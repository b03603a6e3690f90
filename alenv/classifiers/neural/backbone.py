"""The base class of the published backbones."""

from collections.abc import Callable

import numpy as np

from alenv.classifiers.base import Inductive
from alenv.classifiers.inputs import join_blocks, list_input_blocks, node_inputs
from alenv.utils.arrays import unit_rows


class Backbone[Model](Inductive[Model]):
    """An inductive classifier on scaled node features."""

    def compute_inputs(self) -> np.ndarray:
        """Return dense input rows, normalised and centred; shape (N, at most 256)."""
        if self.seen is None:
            rows = seen = unit_rows(node_inputs(self.graph))
        else:
            rows = unit_rows(join_blocks(list_input_blocks(self.graph), self.seen))
            seen = rows[self.seen]
        rows -= seen.mean(axis=0, dtype=np.float64).astype(np.float32)
        return rows

    def get_or_compute(self, key: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
        """Return `compute()`, cached with the graph under `key` unless it depends on `seen`."""
        if self.seen is not None:
            return compute()
        return self.graph.derived(f"backbone-v3-{key}", compute)
