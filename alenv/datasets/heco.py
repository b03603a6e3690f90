"""ACM, DBLP and AMiner as published with HeCo (Wang et al., KDD 2021)."""

import numpy as np
from scipy import sparse

from alenv.datasets.download import fetch_files, report_damaged_files
from alenv.graph import Graph, build_graph

BASE_URL = (
    "https://raw.githubusercontent.com/liun-online/HeCo/"
    "20e8ca2042838877b2c815279920218b6bbea1db/data"
)


def load_acm() -> Graph:
    """Load ACM: papers, authors and subjects."""
    return _load_named_graph(
        "acm", "paper", {"pa.txt": "author", "ps.txt": "subject"}, "p_feat.npz"
    )


def load_dblp() -> Graph:
    """Load DBLP: authors, papers, terms and venues."""
    edge_files = {"pa.txt": "author", "pt.txt": "term", "pc.txt": "venue"}
    return _load_named_graph("dblp", "author", edge_files, "a_feat.npz")


def load_aminer() -> Graph:
    """Load AMiner: papers, authors and references, without features."""
    return _load_named_graph("aminer", "paper", {"pa.txt": "author", "pr.txt": "reference"})


def _load_named_graph(
    name: str, target: str, edge_files: dict[str, str], features: str | None = None
) -> Graph:
    """`edge_files` maps each edge file to the type that it joins papers to."""
    file_names = ["labels.npy", *edge_files, *([features] if features else [])]
    directory = fetch_files(name, f"{BASE_URL}/{name}", file_names)
    with report_damaged_files(directory):
        pairs = {
            node_type: np.loadtxt(directory / file, np.int64, ndmin=2).T
            for file, node_type in edge_files.items()
        }
        counts = {node_type: int(pair[1].max()) + 1 for node_type, pair in pairs.items()}
        matrix = sparse.load_npz(directory / features) if features else None
        labels = np.load(directory / "labels.npy")
    counts["paper"] = max(int(pair[0].max()) for pair in pairs.values()) + 1
    return build_graph(
        counts,
        {("paper", "has", node_type): pair for node_type, pair in pairs.items()},
        target,
        features=matrix,
        labels=labels,
        name=name,
    )
