"""Convert PyG's `Data` and `HeteroData`."""

import re
from typing import Any

import numpy as np
from scipy import sparse

from alenv.graph import build_graph
from alenv.graph.build import choose_target
from alenv.graph.relations import EdgeType, extract_edges
from alenv.io.load_result import LoadResult, UnusedPart
from alenv.io.objects.arrays import ArrayStore
from alenv.utils.errors import InputError, make_unknown_name_error

_EDGE_LIKE_NAME = re.compile(r"edge.*index|^edges?$|^adj|^face$|^src$")
_NODE_LEVEL_NAMES = ("x", "pos", "n_id", "node_id", "node_type", "batch")


def convert_pyg(
    data: Any, target: str | None, label: str | None = None, label_kind: str | None = None
) -> LoadResult:
    """Convert `data`. `label` names the node attribute with the labels, if it is not `y`."""
    if hasattr(data, "node_types"):
        node_stores = {name: _wrap_store(store) for name, store in data.node_items()}
        edge_stores = {edge_type: _wrap_store(store) for edge_type, store in data.edge_items()}
        stores = node_stores | {"-".join(name): store for name, store in edge_stores.items()}
    else:
        stores = node_stores = {"node": _wrap_store(data, label or "")}
        if stores["node"].find_name("x_s", "x_t"):
            raise InputError("A Data with x_s or x_t has two sets of nodes. Pass a HeteroData.")
        destination = "hyperedge" if type(data).__name__ == "HyperGraphData" else "node"
        edge_stores, target = {("node", "edge", destination): stores["node"]}, target or "node"
    attributes = {name for store in node_stores.values() for name in store.names}
    if label is not None and label not in attributes:
        raise make_unknown_name_error("node attribute", label, attributes)
    label = label or "y"
    counts = {
        name: n for name, store in node_stores.items() if (n := _get_node_count(store)) is not None
    }
    sized_types = set(counts)
    edges: dict[tuple[str, str, str], Any] = {}
    labelled_types = [name for name, store in node_stores.items() if store.find_name(label)]
    for name in set(labelled_types) - sized_types:
        counts[name] = (np.shape(node_stores[name].peek_array(label)) or (0,))[0]
    for edge_type, store in edge_stores.items():
        relations, shape = _take_edges(edge_type, store)
        edges |= relations
        for name, count in zip(edge_type[::2], shape, strict=True):
            if name not in sized_types:
                counts[name] = max(counts.get(name, 0), count)
    if not any(counts.values()):
        raise InputError("The graph has no nodes.")
    target = choose_target(counts, target, labelled_types)
    store = node_stores.get(target) or _wrap_store({})
    # The attribute that holds the labels is not a feature of any type.
    features = {
        n: s.take_array("x") for n, s in node_stores.items() if label != "x" and s.find_name("x")
    }
    graph = build_graph(
        counts,
        edges,
        target,
        features=features,
        blocks={name: _take_blocks(node_stores[name], x) for name, x in features.items()},
        labels=store.take_labels([label], counts[target], label_kind),
        split=store.take_split(counts[target]),
    )
    unused = [UnusedPart(n, why, key) for n, s in stores.items() for key, why in s.unused.items()]
    return LoadResult(graph, unused_parts=unused)


def _wrap_store(store: Any, label: str = "") -> ArrayStore:
    values = {name: store[name] for name in store.keys() if store[name] is not None}  # noqa: SIM118
    return ArrayStore(values, lambda name: _to_array(values[name]), label)


def _take_blocks(store: ArrayStore, features: Any) -> list[tuple[str, int]]:
    """Return what `to_pyg` wrote, unless `x` now has another width."""
    blocks = [(k, int(n)) for k, n in re.findall(r"(\w+):(\d+)", str(store.take_array("x_blocks")))]
    return blocks if features.shape[1:] == (sum(width for _, width in blocks),) else []


def _get_node_count(store: ArrayStore) -> int | None:
    if store.find_name("num_nodes"):
        return int(store.take_array("num_nodes"))
    rows = store.peek_array(*_NODE_LEVEL_NAMES)
    return None if rows is None else rows.shape[0]


def _take_edges(
    edge_type: EdgeType, store: ArrayStore
) -> tuple[dict[EdgeType, Any], tuple[int, ...]]:
    """Return the `edges` of `build_graph`, and the node count that they need at each end."""
    if not (name := store.find_name("edge_index", "adj_t", "adj")):
        for other in filter(_EDGE_LIKE_NAME.search, store.names):
            raise InputError(
                f"The edges of {'-'.join(edge_type)} seem to be in {other!r}, which is not "
                "read. Store them as edge_index."
            )
        return {edge_type: np.empty((2, 0), int)}, (0, 0)
    array = store.take_array(name)
    if name != "edge_index" or sparse.issparse(array):
        if array.ndim != 2:
            raise InputError(f"{name} must be a matrix, but has shape {array.shape}.")
        matrix = array.T if name == "adj_t" else array
        return {edge_type: extract_edges(matrix)}, matrix.shape
    if array.ndim != 2 or len(array) != 2:
        raise InputError(f"edge_index must have 2 rows, not shape {array.shape}. Transpose it.")
    return store.take_edges(edge_type, array), tuple(
        int(row.max()) + 1 if len(row) else 0 for row in array
    )


def _to_array(tensor: Any) -> Any:
    if hasattr(tensor, "to_scipy"):  # torch_sparse's SparseTensor
        return tensor.to_scipy(layout="coo")
    if not hasattr(tensor, "detach"):
        return tensor if sparse.issparse(tensor) else np.asarray(tensor)
    tensor = tensor.as_tensor() if hasattr(tensor, "as_tensor") else tensor  # PyG's EdgeIndex
    tensor = tensor.detach().cpu()
    tensor = tensor.float() if tensor.element_size() < 4 and tensor.is_floating_point() else tensor
    if "sparse" not in str(tensor.layout):
        return tensor.numpy()
    entries = tensor.to_sparse_coo().coalesce()
    values = entries.values().numpy()
    # `ToSparseTensor` may store a vector of attributes for each edge, which is not a weight.
    values = values.ravel() if values.size == len(values) else np.ones(len(values))
    return sparse.coo_array(
        (values, entries.indices().numpy()), tensor.shape[: entries.sparse_dim()]
    )
