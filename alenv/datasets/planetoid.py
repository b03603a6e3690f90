"""Cora, Citeseer and PubMed with the public split of Yang et al. (ICML 2016)."""

import pickle
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from alenv.datasets.download import fetch_files, report_damaged_files
from alenv.graph import Graph, build_graph
from alenv.utils.errors import InputError

BASE_URL = (
    "https://raw.githubusercontent.com/kimiyoung/planetoid/"
    "af6abf468a772cc055bec88c52e4d6f51b7c37e3/data"
)
TRAINING_NODES_PER_CLASS = 20
VALIDATION_NODE_COUNT = 500


def load_cora() -> Graph:
    """Load the Cora citation graph."""
    return _load_named_graph("cora")


def load_citeseer() -> Graph:
    """Load the Citeseer citation graph."""
    return _load_named_graph("citeseer")


def load_pubmed() -> Graph:
    """Load the PubMed citation graph."""
    return _load_named_graph("pubmed")


class _ArrayUnpickler(pickle.Unpickler):
    """The upstream files are pickles. This builds arrays and lists, and rejects other globals."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            "csr_matrix": sparse.csr_matrix,
            "_reconstruct": np.empty(0).__reduce__()[0],
            "ndarray": np.ndarray,
            "dtype": np.dtype,
            "defaultdict": defaultdict,
            "list": list,
        }
        if name not in allowed:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}")
        return allowed[name]


def _load_pickle(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            return _ArrayUnpickler(file, encoding="latin1").load()
    except (pickle.UnpicklingError, EOFError) as error:
        raise InputError(f"{path} is not a Planetoid file: {error}.") from None


def _load_named_graph(name: str) -> Graph:
    files = [f"ind.{name}.{part}" for part in ("allx", "ally", "tx", "ty", "graph", "test.index")]
    directory = fetch_files(name, BASE_URL, files)
    with report_damaged_files(directory):
        other_x, other_y, test_x, test_y, neighbours = (
            _load_pickle(directory / f) for f in files[:-1]
        )
        test = np.loadtxt(directory / files[-1], dtype=np.int64)
    # Citeseer's test range has gaps: nodes with neither features nor a label.
    count = test.max() + 1
    rows = np.concatenate([np.arange(len(other_y)), test])
    stacked = sparse.vstack([other_x, test_x]).tocoo()
    features = sparse.coo_array(
        (stacked.data, (rows[stacked.row], stacked.col)), shape=(count, stacked.shape[1])
    )
    labels = np.full(count, -1)
    labels[rows] = np.vstack([other_y, test_y]).argmax(axis=1)
    edges = np.array([(node, other) for node, others in neighbours.items() for other in others])
    validation = TRAINING_NODES_PER_CLASS * other_y.shape[1] + np.arange(VALIDATION_NODE_COUNT)
    return build_graph(
        {"paper": int(count)},
        {("paper", "cites", "paper"): edges.T},
        features=features,
        labels=labels,
        split={"validation": validation, "test": np.sort(test)},
        name=name,
        weighted=False,  # The lists of neighbours repeat some by mistake.
    )
