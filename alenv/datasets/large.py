"""Reddit (Hamilton et al. 2017) and ogbn-arxiv (Hu et al. 2020)."""

import numpy as np
from scipy import sparse

from alenv.datasets.download import fetch_archive, report_damaged_files
from alenv.graph import Graph, build_graph

REDDIT_URL = "https://data.dgl.ai/dataset/reddit.zip"
ARXIV_URL = "https://snap.stanford.edu/ogb/data/nodeproppred/arxiv.zip"


def load_reddit() -> Graph:
    """Load Reddit posts, linked by shared commenters."""
    directory = fetch_archive("reddit", REDDIT_URL, ["reddit_data.npz", "reddit_graph.npz"])
    with report_damaged_files(directory), np.load(directory / "reddit_data.npz") as nodes:
        edges = sparse.load_npz(directory / "reddit_graph.npz").tocoo()
        part = nodes["node_types"]
        return build_graph(
            {"post": len(part)},
            {("post", "shares_commenter", "post"): (edges.row, edges.col)},
            features=nodes["feature"],
            labels=nodes["label"],
            split={"validation": np.flatnonzero(part == 2), "test": np.flatnonzero(part == 3)},
            name="reddit",
        )


def load_ogbn_arxiv() -> Graph:
    """Load the directed citation graph of arXiv papers."""
    parts = ("raw/edge", "raw/node-feat", "raw/node-label", "split/time/valid", "split/time/test")
    files = [f"arxiv/{part}.csv.gz" for part in parts]
    directory = fetch_archive("ogbn-arxiv", ARXIV_URL, files)
    with report_damaged_files(directory):
        edges, features, labels, validation, test = (
            np.loadtxt(
                directory / file, np.float32 if "feat" in file else np.int64, delimiter=",", ndmin=2
            )
            for file in files
        )
    return build_graph(
        {"paper": len(labels)},
        {("paper", "cites", "paper"): edges.T},
        features=features,
        labels=labels,
        split={"validation": validation.ravel(), "test": test.ravel()},
        name="ogbn-arxiv",
    )
