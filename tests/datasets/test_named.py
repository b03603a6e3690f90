import numpy as np
import pytest

from alenv import InputError, load_graph
from alenv.graph import Hop
from alenv.utils import memory

# Table I of the MetRA paper.
TYPED = {
    "acm": (
        {"paper": 4019, "author": 7167, "subject": 60},
        {"author": 13407, "subject": 4019},
        ["PAP", "PSP"],
        (1902, 3),
    ),
    "dblp": (
        {"author": 4057, "paper": 14328, "term": 7723, "venue": 20},
        {"author": 19645, "term": 85810, "venue": 14328},
        ["APA", "APTPA", "APVPA"],
        (334, 4),
    ),
    "aminer": (
        {"paper": 6564, "author": 13329, "reference": 35890},
        {"author": 18007, "reference": 58831},
        ["PAP", "PRP"],
        (None, 4),
    ),
}


@pytest.mark.parametrize("name", TYPED)
def test_typed_graphs_equal_the_papers_table(data, name):
    nodes, edges, metapaths, (columns, classes) = TYPED[name]
    graph = load_graph(name)
    assert graph.node_counts == nodes
    assert {
        node_type: graph.adjacency(Hop("paper", None, node_type)).nnz for node_type in edges
    } == edges
    assert sum(graph.edge_counts.values()) == sum(edges.values())
    assert graph.metapaths == load_graph(graph, metapaths=metapaths).metapaths
    assert (None if graph.features is None else graph.features.shape[1]) == columns
    assert len(graph.classes) == classes


@pytest.mark.parametrize(("name", "unlabelled"), [("cora", 0), ("citeseer", 15), ("pubmed", 0)])
def test_planetoid_equals_pygs_reader(data, name, unlabelled):
    from torch_geometric.io import read_planetoid_data

    graph, reference = load_graph(name), load_graph(read_planetoid_data(str(data / name), name))
    known = graph.labels >= 0
    assert (~known).sum() == unlabelled
    assert np.array_equal(graph.labels[known], reference.labels[known])
    assert np.array_equal(graph.features.toarray(), reference.features)
    assert (graph.untyped()[0] != reference.untyped()[0]).nnz == 0
    for part in ("validation", "test"):
        assert np.array_equal(graph.split[part], reference.split[part])


def test_digits_graph_is_homophilous():
    graph = load_graph("digits")
    a, b = graph.untyped()[0].nonzero()
    assert (graph.features.shape, len(graph.classes)) == ((1797, 64), 10)
    assert (graph.labels[a] == graph.labels[b]).mean() > 0.95


def test_synthetic_is_seeded():
    fingerprints = [load_graph("synthetic", nodes=200, seed=seed).fingerprint for seed in (1, 1, 2)]
    assert fingerprints[0] == fingerprints[1] != fingerprints[2]


@pytest.mark.parametrize("homophily", [0, 0.5, 1])
def test_synthetic_degree_and_homophily(homophily):
    graph = load_graph("synthetic", nodes=5000, degree=10, homophily=homophily, features=0)
    a, b = graph.adjacency(Hop("item", None, "item")).nonzero()
    chance = ((np.bincount(graph.labels) / 5000) ** 2).sum()
    agreement = (graph.labels[a] == graph.labels[b]).mean()
    assert agreement == pytest.approx(homophily + (1 - homophily) * chance, abs=0.02)
    assert sum(graph.edge_counts.values()) == pytest.approx(50_000, rel=0.1)
    assert graph.features is None


@pytest.mark.parametrize(
    "spec",
    [
        "synthetic(nodes=3)",
        "synthetic(nodes=1e3)",
        "synthetic(nodes=20, classes=30)",
        "synthetic(homophily=2)",
        "synthetic(homophily='high')",
        "synthetic(signal=1e999)",
        "synthetic(seed=-1)",
        "synthetic(size=100)",
        "digits(neighbours=0)",
        "digits(neighbours=5000)",
    ],
)
def test_invalid_settings_raise(spec):
    with pytest.raises(InputError, match=spec.partition("(")[2].partition("=")[0]):
        load_graph(spec)


def test_synthetic_checks_memory(monkeypatch):
    monkeypatch.setattr(memory, "get_available_memory", lambda: 1_000_000)
    with pytest.raises(InputError, match=r"GB of memory.* 1,592 nodes would fit"):
        load_graph("synthetic", nodes=10**10)
    assert load_graph("synthetic", nodes=1592).num_nodes == 1592
