import networkx
import pytest

from alenv import InputError, load_graph
from alenv.datasets import load_source
from alenv.graph.metapaths import format_metapath

EDGES = {"edges.csv": "from,to\n0,1\n1,2\n"}


def test_id_column_is_inferred_from_edges(load):
    result = load({**EDGES, "people.csv": "id,age,new_id\n71,30,2\n72,41,0\n73,52,1\n74,9,3\n"})
    assert result.graph.ids.tolist() == ["2", "0", "1", "3"]
    assert result.graph.features.ravel().tolist() == [30, 41, 52, 9]


def test_ambiguous_id_column_raises(load):
    with pytest.raises(InputError, match=r"nodes.csv, row 3: .*'1' or '2'.*--id-column"):
        load({**EDGES, "nodes.csv": "id,new_id\n0,0\n1,2\n2,1\n"})
    assert load({}, id_column="new_id").graph.ids.tolist() == ["0", "2", "1"]


def test_unknown_ids(load, get_edges):
    with pytest.raises(InputError, match=r"edges.csv, row 3: the id '2' is not in nodes.csv"):
        load({**EDGES, "nodes.csv": "id,age,rank\n1,5,0\n0,7,1\n22,9,2\n"})
    assert get_edges(load({}, unknown_ids="drop")) == [("0", "1")]
    graph = load({}, unknown_ids="keep", features=["age"]).graph
    assert dict(zip(graph.ids, graph.features.ravel(), strict=True))["2"] == 7


@pytest.mark.parametrize(
    ("nodes", "options", "message"),
    [
        ("id,class\n0,a\n1,b\n2,a\n1,a\n", {}, "row 5: node '1' has class 'a', but 'b' in row 3"),
        ("id,n\n0,1\n1,1\n2,1\nTotal,3\n", {}, "row 5: 'Total' is not a node"),
        ("id,n\n00,7\n01,7\n02,7\n", {}, "No column of nodes.csv holds the ids"),
        ("id,n\n0,1\n1,1\n2,1\n", {"label_column": "m"}, "no column 'm'. Choose from: id, n"),
        ("id,n\n0,1\n1,1\n2,1\n", {"label_column": "n", "features": "n"}, "cannot be a feature"),
        ("id,type\n0,a\n1,b\n2,b\n", {}, r"--target: one of a \(1\), b \(2\)"),
        ("id\n0\n1\n2\n", {"colour": "red"}, "Its settings: nodes"),
    ],
)
def test_invalid_node_table_raises(load, nodes, options, message):
    with pytest.raises(InputError, match=message):
        load({**EDGES, "nodes.csv": nodes}, **options)


def test_type_column_can_be_an_attribute(load):
    files = {**EDGES, "nodes.csv": "id,type\n0,a\n1,b\n2,b\n2,b\n"}
    assert load(files, target="b").graph.node_counts == {"a": 1, "b": 2}
    assert load({}, type_column="none").graph.node_counts == {"node": 3}
    assert load({}, label_column="type").graph.classes == ("a", "b")


WRITES = "1,1\n1,2\n2,2\n3,2\n"
TYPED = {
    "bipartite": ({"edges.csv": "author_id,paper_id\n" + WRITES}, {"bipartite": True}),
    "type columns": (
        {"edges.csv": "src,dst,src_type,dst_type\n" + WRITES.replace("\n", ",author,paper\n")},
        {},
    ),
    "Neo4j": (
        {
            "a.csv": "aId:ID(A),name:string,:LABEL\n1,x,author;person\n2,y,author\n3,z,author\n",
            "p.csv": ":ID(P),:LABEL\n1,paper\n2,paper\n",
            "w.csv": ":START_ID(A),:END_ID(P),:TYPE\n" + WRITES.replace("\n", ",WROTE\n"),
        },
        {},
    ),
    "a table for each type": (
        {
            "author.csv": "id,age\n1,30\n2,40\n3,35\n",
            "paper.csv": "paper_id,year\n1,2001\n2,2002\n",
            "wrote.csv": "author_id,paper_id\n" + WRITES,
        },
        {},
    ),
    "APOC": (
        {
            "all.csv": "_id,_labels,_start,_end,_type\n1,:author,,,\n2,:author,,,\n3,:author,,,\n"
            "4,:paper,,,\n5,:paper,,,\n,,1,4,W\n,,1,5,W\n,,2,5,W\n,,3,5,W\n"
        },
        {"source": "all.csv"},
    ),
}


@pytest.mark.parametrize(("files", "options"), TYPED.values(), ids=TYPED)
def test_typed_graphs(load, files, options):
    graph = load(files, target="author", **options).graph
    assert graph.ids.tolist() == ["1", "2", "3"]
    assert [format_metapath(path) for path in graph.metapaths] == ["author-paper-author"]
    assert graph.adjacency(graph.metapaths[0][0]).toarray().tolist() == [[1, 1], [0, 1], [0, 1]]


def test_id_shared_by_two_types(load):
    with pytest.raises(InputError, match="row 2: nodes of several types have the id '0'"):
        load({**EDGES, "nodes.csv": "id,type\n0,a\n0,b\n1,a\n2,b\n"}, target="a")


def test_label_files_and_outputs_are_not_node_tables(load):
    files = {
        **EDGES,
        "README.txt": "About this graph",
        "out.csv": "node,label,confidence\n0,a,1\n1,a,0.6\n2,a,0.5\n",
        "predicted_labels.csv": "node,label,confidence\n0,a,1\n",
        "mine.csv": "node,label\n2,b\n",
    }
    graph = load(files).graph
    assert (graph.ids.tolist(), graph.features) == (["0", "1", "2"], None)
    assert (graph.classes, graph.labels.tolist()) == (("b",), [-1, -1, 0])
    assert load({}, labelling=True).graph.labels is None


@pytest.mark.parametrize("suffix", ["graphml", "gml"])
def test_markup_written_by_networkx(load, get_edges, suffix):
    written = networkx.MultiDiGraph([("007", "7"), ("007", "7"), ("7", "é"), ("é", "7")])
    networkx.set_node_attributes(written, {"007": 1.5, "7": 2.5, "é": 4.0}, "size")
    networkx.set_node_attributes(written, {"007": "a"}, "class")
    getattr(networkx, f"write_{suffix}")(written, f"g.{suffix}")
    result = load({}, f"g.{suffix}")
    assert get_edges(result) == [("007", "7"), ("7", "é")]
    assert result.graph.features.ravel().tolist() == [1.5, 2.5, 4]
    assert result.graph.labels.tolist() == [0, -1, -1]


@pytest.mark.parametrize(
    ("name", "nodes", "edges", "classes"),
    [
        ("actor.npz", 7600, 26659, 5),
        ("amazon_photo.npz", 7650, 119081, 8),
        ("arxiv_structure.npz", 169343, 1157799, 40),
        ("twitch", 7126, 35324, 0),
        ("airports", 1190, 13599, 4),
        ("air_routes", 3504, 32496, 0),
        ("air-routes-small-latest.graphml", 46, 695, 0),
        ("polblogs.gml", 1490, 16715, 2),
        ("Wiki-Vote.txt", 7115, 100762, 0),
    ],
)
def test_real_files_load_without_flags(data, monkeypatch, name, nodes, edges, classes):
    monkeypatch.setattr("alenv.io.build.encode_features", lambda *_: (None, ()))  # For speed.
    graph = load_graph(data / "files" / name)
    assert (graph.num_nodes, sum(graph.edge_counts.values())) == (nodes, edges)
    assert len(graph.classes) == classes


def test_twitch_uses_neither_its_ids_nor_its_label(data):
    result = load_source(data / "files/twitch", label_column="mature")
    assert list(result.feature_columns[result.graph.target]) == ["days", "views", "partner"]
    assert result.graph.classes == ("False", "True")
