"""Direction, weights and signs, written by another library in each form, are read back."""

import sqlite3
from contextlib import closing

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from torch_geometric.data import Data, HeteroData
from torch_geometric.utils import from_networkx

from alenv import InputError, build_graph, load_graph
from alenv.graph import Hop

COUNT = 9


def make_network(graph_class):
    """A ring with chords. The nodes 0 and 1 rate each other with opposite signs."""
    rng, sample = np.random.default_rng(0), graph_class()
    sample.add_nodes_from(f"n{node}" for node in range(COUNT))
    for a, b in [(1, 0), *((n, (n + step) % COUNT) for n in range(COUNT) for step in (1, 3))]:
        sample.add_edge(f"n{a}", f"n{b}", weight=float(rng.choice([-2.5, -1, 0.25, 3, 40])))
    sample.add_weighted_edges_from([("n1", "n0", -3.0), ("n0", "n1", 3.0)])
    return sample


def to_edge_list(sample):
    return nx.to_pandas_edgelist(sample)


def write_text(sample, name="edges.csv", **style):
    to_edge_list(sample).to_csv(name, index=False, **style)
    return name


def write_parquet(sample):
    to_edge_list(sample).to_parquet("edges.parquet")
    return "edges.parquet"


def write_neo4j(sample):
    pd.DataFrame({"id:ID": list(sample)}).to_csv("nodes.csv", index=False)
    return write_text(sample, header=[":START_ID", ":END_ID", "weight:double"]) and "."


def write_database(sample):
    with closing(sqlite3.connect("g.db")) as connection:
        connection.execute("create table people (id text primary key)")
        connection.execute(
            "create table rates (a references people, b references people, rating real)"
        )
        connection.executemany("insert into people values (?)", [[node] for node in sample])
        connection.executemany("insert into rates values (?, ?, ?)", sample.edges(data="weight"))
        connection.commit()
    return "g.db"


def make_markup_writer(suffix):
    return lambda sample: getattr(nx, f"write_{suffix}")(sample, f"g.{suffix}") or f"g.{suffix}"


def write_npz(sample):
    actual = nx.to_scipy_sparse_array(sample, format="coo")
    np.savez("g.npz", edge_index=[actual.row, actual.col], edge_weight=actual.data)
    return "g.npz"


def to_pyg(sample, **names):
    data = from_networkx(sample)
    return Data(edge_index=data.edge_index, num_nodes=COUNT, **dict.fromkeys(names, data.weight))


EDGE_LIST_FORMATS = {
    "CSV": write_text,
    "German Excel": lambda sample: write_text(sample, sep=";", decimal=","),
    "no header": lambda sample: write_text(sample, "g.txt", sep=" ", header=False),
    "Parquet": write_parquet,
    "Neo4j": write_neo4j,
    "SQLite": write_database,
    "frame": to_edge_list,
    "frames": lambda m: {"people": pd.DataFrame({"id": list(m)}), "rates": to_edge_list(m)},
}
DIRECTED_FORMATS = {
    **{suffix: make_markup_writer(suffix) for suffix in ("graphml", "gml", "gexf")},
    "matrix": lambda sample: nx.to_pandas_adjacency(sample).to_csv("g.csv") or "g.csv",
    "matrix frame": nx.to_pandas_adjacency,
    "networkx": lambda sample: sample,
    "SciPy": nx.to_scipy_sparse_array,
    "save_npz": lambda m: sparse.save_npz("g.npz", nx.to_scipy_sparse_array(m)) or "g.npz",
    "npz": write_npz,
    "PyG weight": from_networkx,
    "PyG edge_weight": lambda sample: to_pyg(sample, edge_weight=True),
    "PyG edge_attr": lambda sample: to_pyg(sample, edge_attr=True),
    "PyG adj_t": lambda m: Data(adj_t=torch.tensor(nx.to_numpy_array(m).T).to_sparse()),
    "to_pyg": lambda sample: load_graph(sample).to_pyg(),
}
CASES = [(file_format, nx.DiGraph) for file_format in EDGE_LIST_FORMATS | DIRECTED_FORMATS]
CASES += [(file_format, nx.Graph) for file_format in DIRECTED_FORMATS]


@pytest.mark.parametrize(("file_format", "graph_class"), CASES)
def test_weights_round_trip(tmp_path, monkeypatch, file_format, graph_class):
    monkeypatch.chdir(tmp_path)
    sample = make_network(graph_class)
    graph = load_graph((EDGE_LIST_FORMATS | DIRECTED_FORMATS)[file_format](sample))
    order = [node if isinstance(node, str) else f"n{node}" for node in graph.ids.tolist()]
    expected = nx.to_numpy_array(sample, order)
    (weights,), (get_edges,) = graph.weights.values(), graph.relations.values()
    assert np.array_equal(weights.toarray(), expected)
    assert np.array_equal(get_edges.toarray(), (expected != 0) | (expected.T != 0))


def test_unweighted_direction_is_kept():
    arrows = [(0, 1), (1, 2), (2, 1)]
    (weights,) = load_graph(nx.DiGraph(arrows)).weights.values()
    assert sorted(zip(*weights.nonzero(), strict=True)) == arrows
    assert load_graph(nx.Graph(arrows)).weights == {}


def test_weight_column_option():
    table = pd.DataFrame({"from": [0, 1], "to": [1, 0], "weight": [2, "much"], "calls": [5, 7]})
    with pytest.raises(InputError, match="the weight 'much'"):
        load_graph(table, weight_column="weight")
    (weights,) = load_graph(table, weight_column="calls").weights.values()
    assert weights.toarray().tolist() == [[0, 5], [7, 0]]
    assert load_graph(table, weight_column="none").weights == {}


def test_reverse_edges_do_not_double_weights_and_other_types_keep_their_features():
    data = HeteroData()
    data["user"].x, data["film"].x = torch.eye(2), torch.arange(3.0)[:, None]
    index, stars = torch.tensor([[0, 0, 1], [0, 2, 1]]), torch.tensor([5.0, -1, 2])
    data["user", "rates", "film"].update({"edge_index": index, "edge_weight": stars})
    data["film", "rev_rates", "user"].update({"edge_index": index.flip(0), "edge_weight": stars})
    first = load_graph(data, target="user")
    for graph in (first, load_graph(first.to_pyg(), target="user")):
        weights = graph.weights[Hop("film", "rates", "user")]
        assert weights.T.toarray().tolist() == [[5, 0, -1], [0, 2, 0]]
        assert graph.other_features["film"].tolist() == [[0], [1], [2]]


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4), st.integers(-3, 3)), max_size=25))
def test_repeated_edges_are_summed_and_self_loops_dropped(edge_list):
    edge_list = [*edge_list, (5, 0, 1)]
    expected = nx.MultiDiGraph()
    expected.add_weighted_edges_from(edge for edge in edge_list if edge[0] != edge[1])
    expected.add_nodes_from(range(6))
    graph = build_graph({"node": 6}, {("node", "edge", "node"): np.transpose(edge_list)})
    (weights,), (get_edges,) = graph.weights.values(), graph.relations.values()
    assert np.array_equal(weights.toarray(), nx.to_numpy_array(expected, range(6)))
    assert np.array_equal(
        get_edges.toarray(), nx.to_numpy_array(nx.Graph(expected), range(6), weight=None)
    )
    rows = np.array([5, 2, 0])
    (part,) = graph.subgraph(rows).weights.values()
    assert np.array_equal(part.toarray(), weights.toarray()[np.ix_(rows, rows)])
