"""Labels, weights and splits as npz files and PyG objects store them."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from alenv.graph.labels import EncodedLabels, InvalidLabelsError, encode_labels
from alenv.graph.relations import EdgeType
from alenv.utils.errors import InputError

MAX_EDGE_TYPES = 24
"""More values of `edge_type` are merged, since each relation costs a meta-path."""
_WEIGHT_NAMES = ("edge_weight", "edge_weights", "weight", "weights", "edge_attr")


class ArrayStore:
    """Named arrays that are fetched on demand. `unused` has a reason for each that never was.

    The array called `label` is never taken as the weights or types of edges.
    """

    def __init__(self, names: Iterable[str], fetch: Callable[[str], Any], label: str = "") -> None:
        self.names, self._fetch, self._label = list(names), fetch, label
        self.unused = dict.fromkeys(self.names, "not the edges, features, labels or split")

    def find_name(self, *names: str) -> str:
        """Return the first of `names` that the store has, or ""."""
        return next((name for name in names if name in self.names), "")

    def peek_array(self, *names: str) -> Any:
        """Return the first of these arrays, or None."""
        return self._fetch(name) if (name := self.find_name(*names)) else None

    def take_array(self, *names: str) -> Any:
        """Like `peek_array`, and mark the array as used."""
        self.unused.pop(self.find_name(*names), None)
        return self.peek_array(*names)

    def take_labels(
        self, names: Iterable[str], node_count: int, label_kind: str | None
    ) -> EncodedLabels:
        """Encode the labels. Values that no task accepts are reported as unused."""
        labels = self.take_array(name := self.find_name(*names))
        graph_count = len(self.peek_array("ptr")) - 1 if "ptr" in self.names else 1  # PyG's Batch
        try:
            if labels is not None and (np.shape(labels) or (1,))[0] == graph_count < node_count:
                raise InvalidLabelsError("It holds one value for each graph, not for each node.")
            return encode_labels(labels, node_count, label_kind)
        except InvalidLabelsError as error:
            self.unused[name] = f"not labels. {error}"
            return EncodedLabels()

    def take_edges(self, edge_type: EdgeType, endpoints: np.ndarray) -> dict[EdgeType, Any]:
        """Add weights to `endpoints`, of shape (2, edge_count), and split them by `edge_type`."""
        weights = self._take_edge_values(*_WEIGHT_NAMES, count=endpoints.shape[1])
        edges = (*endpoints, *([] if weights is None else [weights]))
        codes = self._take_edge_values("edge_type", "edge_types", count=endpoints.shape[1])
        distinct = () if codes is None else np.unique(codes)
        if len(distinct) > MAX_EDGE_TYPES:
            self.unused["edge_type"] = f"more than {MAX_EDGE_TYPES} relations are merged into one"
        if not 1 < len(distinct) <= MAX_EDGE_TYPES:
            return {edge_type: edges}
        source, relation, destination = edge_type
        return {
            (source, f"{relation}_{code:g}", destination): tuple(
                row[codes == code] for row in edges
            )
            for code in distinct
        }

    def _take_edge_values(self, *names: str, count: int) -> np.ndarray | None:
        values = self.peek_array(name := self.find_name(*(n for n in names if n != self._label)))
        is_one_each = name and values.shape in ((count,), (count, 1))
        if is_one_each and values.dtype.kind in "biuf" and np.isfinite(values).all():
            return self.take_array(name).ravel()
        if name:
            self.unused[name] = "not one finite number for each edge"
        return None

    def take_split(self, node_count: int) -> dict[str, np.ndarray] | None:
        """Return the `validation` and `test` rows, from masks or indexes; of several, the first."""
        for pattern in ("{}_mask", "{}_masks", "idx_{}", "{}_idx"):
            validation = self.find_name(*map(pattern.format, ("val", "valid", "validation")))
            if validation and (test := self.find_name(pattern.format("test"))):
                parts = [_to_rows(self.take_array(name), node_count) for name in (validation, test)]
                if not len(np.intersect1d(parts[0], parts[1])):
                    return dict(zip(("validation", "test"), parts, strict=True))
                self.unused[f"{validation} and {test}"] = "they share nodes"
        return None


def _to_rows(part: np.ndarray, node_count: int) -> np.ndarray:
    if part.ndim == 2:
        part = part[:, 0] if len(part) == node_count or part.shape[1] == 1 else part[0]
    if part.dtype == bool and len(part) != node_count:
        raise InputError(f"A mask of the split has {len(part):,} entries for {node_count:,} nodes.")
    is_mask = len(part) == node_count and np.isin(part, (0, 1)).all()
    return np.flatnonzero(part) if is_mask else part
