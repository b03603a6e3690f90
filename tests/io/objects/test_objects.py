import networkx as nx
import numpy as np
import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.data.hypergraph_data import HyperGraphData
from torch_geometric.datasets import KarateClub
from torch_geometric.transforms import ToUndirected
from torch_geometric.utils import to_torch_coo_tensor

from alenv import ActiveLearner, InputError, load_graph
from alenv.datasets import load_source
from alenv.graph.metapaths import format_metapath

EDGES = torch.tensor([[0, 1, 1, 2], [1, 0, 2, 2]])
PATH = [[0, 1, 0, 0], [1, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 0]]
X = torch.arange(8.0).reshape(4, 2)


def to_matrix_rows(graph):
    return graph.untyped()[0].toarray().tolist()


@pytest.mark.parametrize(
    "parts",
    [
        {"edge_index": EDGES, "x": X},
        {"edge_index": EdgeIndex(EDGES), "x": X.bfloat16()},
        {"edge_index": EDGES.int(), "x": X.clone().requires_grad_()},
        {"adj_t": to_torch_coo_tensor(EDGES, size=4), "x": X.to_sparse()},
    ],
)
def test_pyg_data(parts):
    masks = {"val_mask": torch.arange(4) == 1, "test_mask": torch.arange(4) > 1}
    graph = load_graph(Data(y=torch.tensor([[1], [0], [-1], [1]]), **masks, **parts))
    assert to_matrix_rows(graph) == PATH
    assert np.array_equal(graph.features @ np.eye(2), X.numpy())
    assert graph.labels.tolist() == [1, 0, -1, 1]
    assert (graph.split["validation"].tolist(), graph.split["test"].tolist()) == ([1], [2, 3])
    assert graph.rows(torch.tensor([3, 1])).tolist() == [3, 1]


@pytest.mark.parametrize(
    ("parts", "nodes"),
    [
        ({"edge_index": EDGES}, 3),
        ({"edge_index": EDGES, "num_nodes": 9}, 9),
        ({"edge_index": EDGES, "y": torch.arange(5)}, 5),
        ({"x": X}, 4),
        ({"y": torch.arange(5)}, 5),
    ],
)
def test_pyg_node_count_is_inferred(parts, nodes):
    assert load_graph(Data(**parts)).num_nodes == nodes


def make_bibliography():
    data = HeteroData()
    data["author"].y = torch.tensor([0, 1, 1])
    data["paper"].x = X
    data["author", "writes", "paper"].edge_index = torch.tensor([[0, 1, 1], [0, 0, 3]])
    data["paper", "in", "venue"].edge_index = torch.tensor([[0, 3], [1, 1]])
    return data


def test_heterodata_targets_the_labelled_type_with_or_without_reverse_edges():
    graph = load_graph(make_bibliography())
    assert graph.node_counts == {"author": 3, "paper": 4, "venue": 2}
    assert graph.metapaths == load_graph(graph, metapaths=["APA", "APVPA"]).metapaths
    assert graph.features is None
    assert load_graph(ToUndirected()(make_bibliography())).fingerprint == graph.fingerprint


def test_heterodata_takes_another_target_and_is_left_unchanged():
    data = make_bibliography()
    graph = load_graph(data, target="paper")
    assert (graph.labels, graph.features.shape) == (None, (4, 2))
    assert load_graph(data, target="venue").num_nodes == 2
    assert data.node_types == ["author", "paper"]


@pytest.mark.parametrize("graph_class", [nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph])
def test_networkx_keeps_ids_and_fills_gaps(graph_class):
    source = graph_class()
    source.add_nodes_from([("007", {"label": "spy", "x": [1, 2]}), "7", (7, 7)])
    source.add_node(7, label="number", x=np.array([3, 4]))
    source.add_edges_from([("007", "7"), ("7", "007"), ("007", "7"), ((7, 7), "7"), (7, 7)])
    graph = load_graph(source)
    assert to_matrix_rows(graph) == PATH
    assert graph.ids.tolist() == ["007", "7", (7, 7), 7]
    assert graph.features.tolist() == [[1, 2], [0, 0], [0, 0], [3, 4]]
    assert (graph.classes, graph.labels.tolist()) == (("number", "spy"), [1, -1, -1, 0])


def test_typed_networkx():
    source = nx.MultiDiGraph()
    source.add_nodes_from(["film", "sequel"], type="movie")
    source.add_nodes_from([("ann", {"y": 0}), ("bob", {"y": 1})], type="user")
    source.add_edges_from([("ann", "film"), ("bob", "film")], type="saw")
    source.add_edge("sequel", "bob", type="liked")
    graph = load_graph(source)
    assert graph.ids.tolist() == ["ann", "bob"]
    assert list(map(format_metapath, graph.metapaths)) == [
        "user-[liked]-movie-[liked]-user",
        "user-[saw]-movie-[saw]-user",
    ]
    assert graph.operators[1].count(np.eye(2)).tolist() == [[1, 1], [1, 1]]


def test_label_attribute_is_neither_feature_nor_type():
    assert load_graph(nx.karate_club_graph(), label="club").classes == ("Mr. Hi", "Officer")
    for attribute in ("x", "type"):
        source = nx.path_graph(4)
        nx.set_node_attributes(source, {node: node % 2 for node in source}, attribute)
        graph = load_graph(source, label=attribute)
        assert (graph.features, graph.num_nodes, graph.classes) == (None, 4, (0, 1))
    assert load_graph(Data(x=torch.tensor([[0], [1]])), label="x").features is None


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (nx.Graph(), {}, "no nodes"),
        (Data(), {}, "no nodes"),
        (nx.karate_club_graph(), {"label": "clubs"}, "Did you mean 'club'"),
        (Data(x=X, genre=torch.arange(4)), {"label": "genres"}, "Did you mean 'genre'"),
        (Data(x=X, edge_index=EDGES.T), {}, "Transpose"),
        (Data(x=X[:2], edge_index=EDGES), {}, "names node 2"),
        (Data(x=X / 0, edge_index=EDGES), {}, "NaN"),
        (make_bibliography(), {"target": "authors"}, "Did you mean 'author'"),
        ({"a": "b"}, {}, "from a dict"),
    ],
)
def test_invalid_objects_raise(source, options, message):
    with pytest.raises(InputError, match=message):
        load_graph(source, **options)


@pytest.mark.parametrize(
    "parts",
    [
        {"val_mask": torch.tensor([1]), "test_mask": torch.tensor([2, 3])},
        {"val_idx": torch.tensor([1]), "test_idx": [2, 3]},
        {"val_mask": torch.tensor([0, 1, 0, 0]).byte(), "test_mask": torch.tensor([0, 0, 1, 1])},
        {"val_mask": torch.eye(4)[:, 1:3].bool(), "test_mask": torch.arange(4) > 1},
    ],
)
def test_pyg_splits(parts):
    split = load_graph(Data(x=X, **parts)).split
    assert (split["validation"].tolist(), split["test"].tolist()) == ([1], [2, 3])


def test_overlapping_split_is_ignored():
    assert load_graph(Data(x=X, val_mask=[1, 2], test_mask=[2, 3])).split is None


@pytest.mark.parametrize("y", [torch.full((4, 3), 0.5), torch.tensor([2])])
def test_pyg_invalid_labels_are_reported_as_unused(y):
    data = Data(x=X, y=y, edge_index=EDGES, edge_attr=torch.ones(4, 2))
    assert sorted(ActiveLearner(data, "random").query(4)) == [0, 1, 2, 3]
    result = load_source(data)
    assert result.graph.labels is None
    assert set(result.unused) == {"node (y)", "node (edge_attr)"}


def test_pyg_edges_under_other_names():
    assert to_matrix_rows(load_graph(Data(adj=torch.tensor(PATH)))) == PATH
    assert load_graph(Data(pos=X, edge_index=EDGES)).num_nodes == 4
    with pytest.raises(InputError, match="seem to be in 'pos_edge_index'"):
        load_graph(Data(x=X, pos_edge_index=EDGES))


def test_networkx_attributes_are_features_as_in_graphml(tmp_path):
    source = nx.path_graph(24)
    for n, values in source.nodes(data=True):
        values.update(x=n % 5, y=n % 4, label="ab"[n % 7 > 3], town="pqr"[n % 3], side=n % 7 > 3)
    nx.write_graphml(source, tmp_path / "g.graphml")
    result = load_source(source)
    assert (result.graph.classes, list(result.feature_columns[result.graph.target])) == (
        ("a", "b"),
        ["x", "y", "town"],
    )
    assert result.graph.fingerprint == load_graph(tmp_path / "g.graphml").fingerprint
    assert list(load_source(source, ignore="town").feature_columns["node"]) == ["x", "y"]


def test_networkx_invalid_labels_are_ignored():
    for labels in ([0.5, "a"], [[0.5, 1], [1, 1]]):
        source = nx.path_graph(2)
        nx.set_node_attributes(source, dict(enumerate(labels)), "y")
        graph = load_graph(source)
        assert (graph.labels, graph.features) == (None, None)


def test_table_options_raise_for_objects():
    for source in (Data(x=X), nx.path_graph(2), load_graph(Data(x=X))):
        with pytest.raises(InputError, match="bipartite"):
            load_graph(source, bipartite=True)


def test_single_graph_pyg_dataset():
    graph = load_graph(KarateClub())
    assert to_matrix_rows(graph) == nx.to_numpy_array(nx.karate_club_graph(), weight=None).tolist()


def test_edge_type_splits_relations_in_pyg_and_npz(tmp_path):
    arrays = {"edge_index": EDGES[:, :3], "edge_type": torch.tensor([4, 4, 7]), "x": X}
    np.savez(tmp_path / "g.npz", **{name: array.numpy() for name, array in arrays.items()})
    for source in (Data(**arrays), tmp_path / "g.npz"):
        relations = load_graph(source).relations.items()
        pairs = {hop.relation: np.argwhere(np.triu(m.toarray())).tolist() for hop, m in relations}
        assert pairs == {"edge_4": [[0, 1]], "edge_7": [[1, 2]]}


@pytest.mark.parametrize(
    ("y", "classes"),
    [([-1, 1, 1, -1], (-1, 1)), ([-2, -1, 1, 2], (-2, -1, 1, 2)), ([-1, 0, 1, -100], (0, 1))],
)
def test_negative_labels_are_classes_only_on_a_scale(y, classes):
    assert load_graph(Data(x=X, y=torch.tensor(y))).classes == classes


def test_pyg_label_attribute_is_no_edge_weight():
    graph = load_graph(Data(edge_index=EDGES, weight=torch.arange(1.0, 5)), label="weight")
    assert graph.fingerprint == load_graph(Data(edge_index=EDGES, num_nodes=4)).fingerprint


def test_pyg_sparse_tensor_with_attribute_vectors():
    adjacency = to_torch_coo_tensor(EDGES, torch.rand(4, 3), size=4)
    assert to_matrix_rows(load_graph(Data(x=X, adj_t=adjacency))) == PATH


def test_pyg_batch_with_graph_labels_has_no_node_labels():
    result = load_source(Batch.from_data_list([Data(x=X, y=torch.tensor([n])) for n in (0, 1)]))
    assert (result.graph.num_nodes, result.graph.labels) == (8, None)


def test_pyg_edges_between_two_node_sets():
    incidence = torch.tensor([[0, 1, 2, 2, 3], [0, 0, 0, 1, 1]])
    graph = load_graph(HyperGraphData(x=X, edge_index=incidence))
    assert graph.node_counts == {"node": 4, "hyperedge": 2}
    with pytest.raises(InputError, match="Pass a HeteroData"):
        load_graph(Data(x_s=X, x_t=X[:2], edge_index=incidence))
