import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from torch_geometric import nn

import alenv
from alenv.classifiers.module import PyGModule
from alenv.classifiers.neural.heterogeneous import build_edge_index, list_edge_types

LABELS = np.arange(90) % 3


@pytest.fixture(scope="module")
def graph():
    """Only the papers' features predict an author's class. Venues have no features."""
    rng, authors = np.random.default_rng(0), np.repeat(np.arange(90), 2)
    features = {
        "author": rng.normal(size=(90, 2)),
        "paper": 1000 + 50 * np.eye(3)[LABELS[authors]] + 5 * rng.normal(size=(180, 3)),
    }
    edges = {
        ("author", "writes", "paper"): (authors, np.arange(180)),
        ("paper", "in", "venue"): (np.arange(180), rng.integers(5, size=180)),
    }
    counts = {"author": 90, "paper": 180, "venue": 5}
    return alenv.build_graph(counts, edges, "author", features=features)


def create_hetero_instance(graph):
    # The reverse edge types are named as in a user's HeteroData, not as alenv names them.
    pairs = [("author", "paper"), ("paper", "author"), ("paper", "venue"), ("venue", "paper")]
    metadata = list(graph.node_counts), [(source, "to", end) for source, end in pairs]
    return nn.to_hetero(nn.GraphSAGE(-1, 8, 1, 3), metadata)


class HGT(torch.nn.Module):
    def __init__(self, in_channels, out_channels, metadata):
        super().__init__()
        self.conv, self.head = nn.HGTConv(in_channels, 16, metadata), nn.Linear(16, out_channels)

    def forward(self, x_dict, edge_index_dict):
        return self.head(self.conv(x_dict, edge_index_dict)["author"])


@pytest.mark.parametrize(
    "create",
    [
        create_hetero_instance,
        lambda graph: HGT(-1, 3, graph.to_pyg().metadata()),
        lambda graph: HGT,
        lambda graph: nn.RGCNConv,
    ],
    ids=["to_hetero", "HGT instance", "HGT class", "RGCN class"],
)
def test_heterogeneous_module_learns_from_other_node_types(graph, fit_labels, create):
    spec = PyGModule(create(graph), epochs=25, learning_rate=0.05)
    predicted = fit_labels(graph, LABELS, np.arange(30), spec=spec).probabilities.argmax(axis=1)
    assert (predicted == LABELS)[30:].mean() > 0.9


def test_edges_equal_pyg_export(graph):
    expected = graph.to_pyg().edge_index_dict
    assert list_edge_types(graph) == list(expected)
    for edge_type, edges in expected.items():
        actual = build_edge_index(graph, edge_type)
        assert sorted(actual.T.tolist()) == sorted(edges.T.tolist())


def test_unknown_edge_type_is_named(graph, fit_labels):
    module = nn.HeteroConv({("author", "likes", "venue"): nn.SAGEConv(-1, 3)})
    with pytest.raises(alenv.InputError, match=r"edge type \('author', 'likes', 'venue'\)"):
        fit_labels(graph, LABELS, np.arange(3), spec=module)


def test_heterogeneous_example_learns():
    path = Path(__file__).parents[2] / "examples/heterogeneous_classifier.py"
    assert runpy.run_path(str(path), run_name="__main__")["accuracy"] > 0.7
