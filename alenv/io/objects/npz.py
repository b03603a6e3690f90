"""Read npz files: gnn-benchmark's CSR parts, an array of edges, or a SciPy sparse matrix."""

import zlib
from itertools import starmap
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np
from scipy import sparse

from alenv.graph import build_graph
from alenv.graph.relations import EdgeType, extract_edges
from alenv.io.load_result import LoadResult, UnusedPart
from alenv.io.objects.arrays import ArrayStore
from alenv.utils.errors import InputError
from alenv.utils.memory import validate_memory

_FEATURE_NAMES = ("attr_matrix", "node_features", "features", "x")
_LABEL_NAMES = ("labels", "node_labels", "label", "y")
_EDGE_TYPE = ("node", "edge", "node")


def read_npz(path: Path, label_kind: str | None = None) -> LoadResult:
    """Read a graph with one node type. Raises `InputError` for pickles and unknown layouts."""
    try:
        with ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        validate_memory(2 * size, f"Reading {path}", "Pass a smaller graph.")
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            store = ArrayStore(arrays.files, arrays.__getitem__)
            features = _take_csr_matrix(store, "attr")
            features = store.take_array(*_FEATURE_NAMES) if features is None else features
            edges, count = _take_edges(path, store, features)
            labels = store.take_labels(_LABEL_NAMES, count, label_kind)
            split = store.take_split(count)
    except InputError:
        raise
    except (OSError, EOFError, ValueError, LookupError, TypeError, BadZipFile, zlib.error) as error:
        raise InputError(
            f"Cannot read {path} as a graph: {error}. An npz file needs an array `edges` of node "
            "pairs, or adj_data, adj_indices, adj_indptr and adj_shape, and no pickled objects."
        ) from None
    graph = build_graph(
        {"node": count}, edges, features=features, labels=labels, split=split, name=path.stem
    )
    unused = [*starmap(UnusedPart, store.unused.items())]
    return LoadResult(graph, files=[path], unused_parts=unused, label_origin=str(path))


def _take_edges(path: Path, store: ArrayStore, features: Any) -> tuple[dict[EdgeType, Any], int]:
    """Return the `edges` of `build_graph`, and the node count."""
    if name := store.find_name("edges", "edge_index"):
        pairs = store.take_array(name)
        if pairs.ndim != 2 or 2 not in pairs.shape:
            raise ValueError(f"`{name}` has shape {pairs.shape}")
        pairs = pairs.T if len(pairs) != 2 or (name, pairs.shape[1]) == ("edges", 2) else pairs
        edges = store.take_edges(_EDGE_TYPE, pairs)
        for rows in (features, store.peek_array(*_LABEL_NAMES)):
            if rows is not None and rows.ndim and rows.shape[0] > 1:
                return edges, rows.shape[0]
        return edges, int(pairs.max(initial=0)) + 1
    if store.find_name("format") and store.find_name("shape"):
        adjacency, store.unused = sparse.load_npz(path), {}
    elif (adjacency := _take_csr_matrix(store, "adj")) is None:
        raise ValueError(f"it has only {', '.join(store.names[:20]) or 'nothing'}")
    if adjacency.shape[0] != adjacency.shape[1]:
        raise InputError(f"The adjacency in {path} has shape {adjacency.shape}; it must be square.")
    return {_EDGE_TYPE: extract_edges(adjacency)}, adjacency.shape[0]


def _take_csr_matrix(store: ArrayStore, name: str) -> sparse.csr_array | None:
    for prefix in (f"{name}_", f"{name}_matrix."):
        if store.find_name(prefix + "data"):
            *parts, shape = (
                store.take_array(prefix + p) for p in ("data", "indices", "indptr", "shape")
            )
            if any(part is None for part in (*parts, shape)):
                raise ValueError(f"a part beside {prefix}data is missing")
            matrix = sparse.csr_array(tuple(parts), shape=tuple(shape))
            matrix.check_format()
            return matrix
    return None
