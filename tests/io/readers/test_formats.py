"""What the manuals of Neo4j, GraphML, GEXF, GML and Gephi allow."""

import bz2
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from scipy import sparse

from alenv import ActiveLearner, InputError, load_graph
from alenv.labelling.summary import format_summary

EDGES = {"edges.csv": "from,to\na,b\nb,c\n"}
PATH = [("a", "b"), ("b", "c")]


@pytest.mark.parametrize(
    "text",
    [
        "b,a,c\na,b\n",
        "a,b\nb,c,a\n",
        "b a c\na b\nc b\n",
        "a b b\nb a c\nc b b\n",
        "a;b;;\nb;a;c;a\nc;b;;\n",
    ],
)
def test_adjacency_list_requires_layout_option(load, get_edges, text):
    with pytest.raises(InputError, match="--layout adjacency"):
        load({"g.csv": text}, "g.csv")
    assert get_edges(load({}, "g.csv", layout="adjacency")) == PATH


def test_neighbour_ids_are_not_weights(load):
    rows = [f"{n} {(n + 1) % 20} {(n + 7) % 20}\n" for n in range(20)]
    with pytest.raises(InputError, match="--layout adjacency"):
        load({"g.txt": "".join(rows)}, "g.txt")
    weighted = "".join(f"{n} {(n + 1) % 20} {n % 3 + 1}\n" for n in range(20))
    assert sum(load({"g.txt": weighted}, "g.txt").graph.edge_counts.values()) == 20


def test_triples(load, get_edges):
    with pytest.raises(InputError, match="--relation-column 2 --to-column 3"):
        load({"g.tsv": "a\tlikes\tb\nb\tlikes\tc\n"}, "g.tsv")
    assert get_edges(load({}, "g.tsv", from_column=1, relation_column=2, to_column=3)) == PATH


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        (";a;b;c;d\na;0;0,5;0;0\nb;0;0;2;0\nc;0;0;0;0\nd;0;0;0;0\n", "abcd"),
        ("name,a,b,c,d\nb,1,0,1,0\na,0,1,0,0\nc,0,1,0,0\nd,0,0,0,0\n", "abcd"),
        ("a,b,c,d\n0,1,0,0\n1,0,1,0\n0,1,0,0\n0,0,0,0\n", "abcd"),
        ("0 1 0 0\n0 0 1 0\n0 0 0 0\n0 0 0 0\n", "0123"),
        ("0,1,2,3\n0,1,0,0\n1,0,1,0\n0,1,0,0\n0,0,0,0\n", "0123"),
        (",0,1,2,3\n0,0,1.0,0,0\n1,1.0,0,1.0,0\n2,0,1.0,0,0\n3,0,0,0,0\n", "0123"),
    ],
)
def test_matrices(load, get_edges, text, ids):
    result = load({"g.csv": text}, "g.csv")
    assert result.graph.ids.tolist() == list(ids)
    assert get_edges(result) == [(ids[0], ids[1]), (ids[1], ids[2])]


def test_bipartite_matrix(load, get_neighbours):
    with pytest.raises(InputError, match="--layout matrix"):
        load({"g.csv": ",x,y,z,w\na,1,0,0,1\nb,0,0,1,1\n"}, "g.csv")
    result = load({}, "g.csv", layout="matrix", bipartite=True, target="row")
    assert get_neighbours(result, "column") == {"a": {"x", "w"}, "b": {"z", "w"}}


def test_adjacency_list_with_comments_and_header(load, get_edges):
    nx.write_adjlist(nx.path_graph("abc"), "g.adjlist")
    titled = load(
        {"g.csv": "sep=;\nMy graph\n\nNode;Neighbours\nb;a;c\n"}, "g.csv", layout="adjacency"
    )
    for result in (load({}, "g.adjlist"), titled):
        assert (get_edges(result), result.graph.num_nodes) == (PATH, 3)


def test_sif(load, get_edges):
    result = load({"g.sif": "b pd a c\nd\n"}, "g.sif")
    assert (get_edges(result), result.graph.num_nodes) == (PATH, 4)


def test_gephi_tables(load, get_edges):
    files = {
        "g [Nodes].csv": "Id,Label,timeset,modularity_class\na,Ann,,0\nb,Bo,,1\nc,Cy,,0\n",
        "g [Edges].csv": "Source,Target,Type,Kind,Id,Label,Weight\n"
        "a,b,Directed,x,0,,1\nb,c,Directed,y,1,,2\n",
    }
    result = load(files)
    assert (get_edges(result), result.graph.labels) == (PATH, None)
    assert {hop.relation for hop in result.graph.relations} == {"x", "y"}
    assert "(Id, Label): edges keep only a weight" in format_summary(result)


def test_neo4j_import_headers(load, get_neighbours):
    files = {
        "cast.csv": 'first:ID(P),no:ID(P),"v:vector{coordinateType:float,dimensions:2}",'
        "at:point{crs:WGS-84},:IGNORE,:IGNORE,:LABEL\n"
        "a,1,1;2,,x,p,Actor;Person\na,2,3;4,,y,q,Person\n",
        "films.csv": '"id:ID(F){label:Film,id-type:int}",genres:string[]\n1,a;b\n2,b\n',
        "acted_in.csv": ":START_ID(P),:END_ID(F),roles:string[]\na1,2,Neo\n",
        "directed.csv": ":START_ID(P),:END_ID(F)\na2,1\n",
    }
    result = load(files, target="Person")
    assert get_neighbours(result, "Film") == {"a1": {"2"}, "a2": {"1"}}
    assert result.graph.features.tolist() == [[1, 2], [3, 4]]
    assert {hop.relation for hop in result.graph.relations} == {"acted_in", "directed"}
    assert "cast.csv (Actor)" in result.unused
    with pytest.raises(InputError, match="within braces needs double quotes"):
        load({"films.csv": files["films.csv"].replace('"', "")})


def test_graph_data_science_export(load, get_neighbours):
    files = {
        "nodes_Paper_header.csv": ":ID,v:double[]\n",
        "nodes_Paper_0.csv": "0,1.0;2.0\n",
        "nodes_Paper_1.csv": "1,3.0;4.0\n",
        "nodes_Venue_header.csv": ":ID\n",
        "nodes_Venue_0.csv": "2\n",
        "relationships_IN_header.csv": ":START_ID,:END_ID\n",
        "relationships_IN_0.csv": "0,2\n",
    }
    result = load(files, target="Paper")
    assert get_neighbours(result, "Venue") == {"0": {"2"}, "1": set()}
    assert result.graph.features.tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    "nodes",
    [
        "nodeId,labels\na,City\nb,City\nc,Land\n",
        "nodeId,nodeLabels\na,['City']\nb,['City']\nc,['Land']\n",
        "id,labels\na,:City\nb,:City:Port\nc,:Land\n",
        'id(n),labels(n)\na,[City]\nb,"[City, Port]"\nc,[Land]\n',
    ],
)
def test_neo4j_labels_are_node_types(load, nodes):
    graph = load({**EDGES, "nodes.csv": nodes}, target="City").graph
    assert (graph.node_counts, graph.labels) == ({"City": 2, "Land": 1}, None)


def format_graphml(body, keys=""):
    space = 'xmlns="http://graphml.graphdrawing.org/xmlns" xmlns:y="urn:y"'
    graph = f'<graph edgedefault="directed">{body}</graph>'
    return {"g.graphml": f"<graphml {space}>{keys}{graph}</graphml>"}


def test_graphml_attributes(load):
    keys = """<key id="w" attr.name="size" attr.type="double"><default>7</default></key>
        <key id="class" for="node"/><key id="gap" for="node" attr.name="class" attr.type="float"/>
        <key id="look" for="node" yfiles.type="nodegraphics"/>"""
    body = """<edge source="a" target="b"/><node id="a"><data key="class">x</data></node>
        <node id="b"><data key="gap">NaN</data><data key="w">1E-2</data></node>
        <node id="c"><data key="look"><y:Shape><y:NodeLabel>Cy</y:NodeLabel></y:Shape></data>
        <data key="class">x</data></node>"""
    result = load(format_graphml(body, keys), "g.graphml", label_column="class")
    assert result.graph.labels.tolist() == [0, -1, 0]
    assert result.graph.features.ravel().tolist() == pytest.approx([7, 0.01, 7])
    assert "g.graphml (nodegraphics)" in result.unused


def test_graphml_nesting_ports_and_hyperedges(load, get_edges):
    body = """<node id="a"><port name="p"/></node>
        <node id="g"><graph><node id="b"/><node id="h"><graph><node id="c"/></graph></node>
        <edge source="b" target="c"/></graph></node><edge source="a" sourceport="p" target="b"/>
        <hyperedge><endpoint node="a"/><endpoint node="g"/><endpoint node="h"/></hyperedge>"""
    result = load(format_graphml(body), "g.graphml")
    assert get_edges(result) == sorted([*PATH, ("a", "g"), ("a", "h"), ("g", "h")])
    assert all(word in format_summary(result) for word in ("nesting", "ports", "hyperedges"))


def test_graphml_from_apoc(load):
    body = """<node id="a" labels=":Person"><data key="labels">:Person</data></node>
        <node id="b" labels=":Film"/>
        <edge source="a" target="b" label="SAW"><data key="label">SAW</data></edge>"""
    graph = load(format_graphml(body), "g.graphml", target="Person").graph
    assert (list(graph.relations), graph.labels) == ([("Film", "SAW", "Person")], None)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('<node id="a"/></graph><graph><node id="b"/>', "several graphs"),
        ('<node id="a"><locator/></node>', "in another file"),
        ('<node id="a"/><edge source="a"/>', "lacks its 'target'"),
        ("", "lists no nodes"),
    ],
)
def test_invalid_graphml_raises(load, body, message):
    with pytest.raises(InputError, match=message):
        load(format_graphml(body), "g.graphml")


def test_gexf_from_gephi(load, get_edges):
    text = """<gexf xmlns="http://gexf.net/1.3" xmlns:viz="http://gexf.net/1.3/viz"><graph>
        <attributes class="node"><attribute id="0" title="class" type="string">
        <default>x</default></attribute></attributes><nodes>
        <node id="a" label="Ann"><viz:size value="3"/></node><node id="b" label="Bo"/>
        <node id="c" label="Cy"><attvalues><attvalue for="0" value="y"/></attvalues></node></nodes>
        <edges><edge source="a" target="b" weight="2"/><edge source="b" target="c"/></edges>
        </graph></gexf>"""
    result = load({"g.gexf": text}, "g.gexf")
    assert (get_edges(result), result.graph.labels.tolist()) == (PATH, [0, 0, 1])


def test_gml_from_igraph(load, get_edges):
    text = """Creator "graph [ maker"\nVersion 1\ngraph\n[\n directed 0 # a remark ]
        node [ id 0 name "a" p 2e-03 class "R&amp;D\n#1" graphics [ x 1 ] ]
        node [ id 1 name "b" p -Inf class "R&amp;D\n#1" ] node [ id 2 name "c" p 4E-3 class NaN ]
        edge [ source 0 target 1 ] edge [ source 1 target 0 ] edge [ source 1 target 2 ] ]"""
    result = load({"g.gml": text}, "g.gml", id_column="name")
    assert get_edges(result) == PATH
    assert (result.graph.classes, result.graph.labels.tolist()) == (("R&D\n#1",), [0, 0, -1])
    assert result.graph.features.ravel().tolist() == pytest.approx([0.002, 0.003, 0.004])
    assert "g.gml (graphics)" in result.unused


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("g.net", "Export it as GraphML"),
        ("g.pkl", "could run code"),
        ("g.sqlite", "as SQLite"),
    ],
)
def test_unsupported_formats_raise(load, name, message):
    with pytest.raises(InputError, match=message):
        load({name: "1 2\n2 3\n" * 100}, name)


def test_unreadable_edge_file_in_directory_raises(load):
    files = {**EDGES, "nodes.csv": "id\na\nb\nc\n"}
    assert "map.png: not a table" in format_summary(
        load(files | {"map.png": "x", "edges.xlsx": "x"})
    )
    with pytest.raises(InputError, match=r"more_edges.xlsx as a workbook"):
        load({"more_edges.xlsx": "x"})
    Path("more_edges.xlsx").unlink()
    with pytest.raises(InputError, match=r"knows.csv is not UTF-8.*--encoding"):
        load({"knows.csv": "from,to,note\na,c,é\n".encode("cp1252")})
    assert sum(load({}, encoding="cp1252").graph.edge_counts.values()) == 3
    with pytest.raises(InputError, match="Unknown encoding 'ansi7'"):
        load({}, encoding="ansi7")


def test_bz2(load, get_edges):
    assert (
        get_edges(load({"g.csv.bz2": bz2.compress(EDGES["edges.csv"].encode())}, "g.csv.bz2"))
        == PATH
    )


@pytest.mark.parametrize(
    ("edges", "nodes"),
    [
        ("hub,root\nn1,n2\nn2,n3\n", "id,class\nhub,a\nroot,a\nn1,b\nn2,a\nn3,b\n"),
        ("from,to\nhub,root\nn1,n2\nn2,n3\n", "hub,big\nroot,a1\nn1,b1\nn2,a1\nn3,b1\n"),
        ("boss,aide\nhub,root\nx,y\ny,z\n", "who,team\nhub,a\nroot,a\nx,b\ny,a\nz,b\n"),
    ],
)
def test_header_is_inferred_from_other_table(load, edges, nodes):
    graph = load({"edges.csv": edges, "nodes.csv": nodes}).graph
    assert (graph.num_nodes, sum(graph.edge_counts.values())) == (5, 3)


def test_npz_with_edges_and_several_splits(load):
    masks = np.eye(4, dtype=bool)
    arrays = {"val_masks": masks[[1, 2, 3]], "test_masks": masks[[3, 0, 1]], "colours": [1]}
    np.savez("g.npz", edges=[[0, 1], [0, 2]], node_labels=[0, 1, 0, 1], **arrays)
    result = load({}, "g.npz")
    assert result.graph.untyped()[0].sum(axis=0).tolist() == [2, 1, 1, 0]
    assert [rows.tolist() for rows in result.graph.split.values()] == [[1], [3]]
    assert "colours" in result.unused


@pytest.mark.parametrize("labels", [np.full((3, 2), 0.5), np.ones((3, 2, 2))])
def test_npz_invalid_labels_are_reported_as_unused(load, labels):
    np.savez("g.npz", edges=[[0, 1]], labels=labels)
    assert "labels: not labels" in format_summary(load({}, "g.npz"))
    assert len(ActiveLearner("g.npz", "random").query(3)) == 3


def test_npz_from_scipy_and_with_pickles(load, get_edges):
    sparse.save_npz("g.npz", sparse.csc_array([[0, 0, 1], [0, 0, 0], [0, 0, 0]]))
    assert get_edges(load({}, "g.npz")) == [(0, 2)]
    np.savez("g.npz", edges=[[0, 1]], labels=np.array([{}, {}]))
    with pytest.raises(InputError, match="no pickled objects"):
        load({}, "g.npz")


def test_real_arrays(data):
    graph, arrays = (
        load_graph(data / "wild/minesweeper.npz"),
        np.load(data / "wild/minesweeper.npz"),
    )
    assert sum(graph.edge_counts.values()) == len(arrays["edges"])
    assert np.array_equal(graph.split["test"], np.flatnonzero(arrays["test_masks"][0]))
    assert load_graph(data / "wild/humloc.npz").labels.shape == (3106, 14)


def test_directory_named_like_builtin_graph(load):
    Path("synthetic").mkdir()
    assert load({}, "synthetic").graph.num_nodes == 2000
    with pytest.raises(InputError, match=r"both a built-in graph and a directory.*\./synthetic"):
        load({"synthetic/edges.csv": EDGES["edges.csv"]}, "synthetic")
    sources = ["./synthetic", Path("synthetic"), "synthetic()", "synthetic(nodes=60)"]
    assert [load({}, source).graph.num_nodes for source in sources] == [3, 3, 2000, 60]


@pytest.mark.parametrize(
    "title",
    ["Friendship network 2026\n\n", "Friendship network\n", "Our friends, 2026\nby Ann\n\n"],
)
@pytest.mark.parametrize("separator", " ,")
def test_adjacency_list_title_is_skipped(load, title, separator):
    result = load(
        {"g.adjlist": title + "a b c\nb c\nc d\nd a\n".replace(" ", separator)}, "g.adjlist"
    )
    assert result.graph.ids.tolist() == list("abcd")


@pytest.mark.parametrize(
    "text",
    [
        "x y\na b c\nb c\nc a\n",
        "x y\n\na b c\nb c\nc a\n",
        "u1 7\nu2 1 2\nu3 2 3\nu4 1 3\n",
        "root 1 2\n1 2\n2 3\n3 1\n",
    ],
)
def test_first_row_of_adjacency_list_is_kept(load, text):
    assert {*load({"g.adjlist": text}, "g.adjlist").graph.ids} == {*text.split()}
