"""A single table whose columns name other nodes."""

import pandas as pd
import pytest

from alenv import InputError, load_graph

SONGS = "song,singer,year,tags,style\n"
SONGS += "s1,Al,1990,x|y,pop\ns2,,1991,y,\ns3,Al,1995,,folk\ns4,NA,1990,z,pop\n"


def test_flat_table(load, list_neighbours):
    result = load({"t.csv": SONGS}, "t.csv", links=["singer", "tags"], label_column="style")
    assert (result.graph.target, result.graph.labels.tolist()) == ("song", [1, -1, 0, 1])
    assert list_neighbours(result, "singer") == [["Al"], [], ["Al"], []]
    assert list_neighbours(result, "tags") == [["x", "y"], ["y"], [], ["z"]]
    assert list(result.feature_columns[result.graph.target]) == ["year"]


@pytest.mark.parametrize("options", [{"bipartite": True}, {"label_column": "style"}])
def test_flat_table_with_endpoint_options(load, list_neighbours, options):
    result = load({"t.csv": SONGS}, "t.csv", from_column="song", to_column="singer", **options)
    assert list_neighbours(result, "singer") == [["Al"], [], ["Al"], []]


def test_flat_table_with_a_row_for_each_link(load, list_neighbours):
    files = {"t.csv": "user,item,stars,team\nu1,a,5,x\nu1,b,2,x\nu2,b,1,y\n"}
    endpoints = {"from_column": "user", "to_column": "item"}
    result = load(files, "t.csv", label_column="team", **endpoints)
    assert list_neighbours(result, "item") == [["a", "b"], ["b"]]
    assert result.unused["t.csv (stars)"] == "differs between the rows of one node"
    with pytest.raises(InputError, match="node 'u1' has stars '2', but '5'"):
        load({}, "t.csv", label_column="stars", **endpoints)


@pytest.mark.parametrize("gap", ["", "NA"])
def test_empty_endpoint_keeps_node(load, get_edges, gap):
    result = load(
        {"g.csv": f"child,parent\n1,2.0\n2,3.0\n3,\n4,{gap}\n".replace(".0", ".0" * (not gap))},
        "g.csv",
    )
    assert result.graph.ids.tolist() == ["1", "2", "3", "4"]
    assert get_edges(result) == [("1", "2"), ("2", "3")]


def test_labels_of_edges_are_not_those_of_nodes(load):
    files = {"t.csv": "a,b,label\n1,2,x\n2,3,y\n3,1,x\n"}
    assert load(files, "t.csv", from_column="a", to_column="b").graph.labels is None


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("body", [f"the printer number {n % 5} is on fire {n}" for n in range(24)]),
        ("price", [n * 1.5 for n in range(24)]),
        ("colour", ["red", "blue"] * 12),
        ("shop_id", [1, 2, 3] * 8),
    ],
)
def test_flat_table_without_key_uses_row_numbers(load, name, cells):
    frame = pd.DataFrame(
        {name: cells, "buyer": list("abcd") * 6, "label": list("xxyy") * 3 + [""] * 12}
    )
    result = load({"t.csv": frame.to_csv(index=False)}, "t.csv", links="buyer")
    assert result.graph.ids.tolist() == [str(row) for row in range(2, 26)]
    assert (name in result.feature_columns["t"]) == (name != "shop_id")


def test_flat_frame_with_repeated_index_uses_positions():
    part = pd.DataFrame({"price": [1.5, 2.5], "buyer": ["a", "b"]})
    assert load_graph(pd.concat([part, part]), links="buyer").ids.tolist() == [0, 1, 2, 3]
