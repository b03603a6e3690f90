"""Node ids keep their text in files and their types in frames."""

import numpy as np
import pandas as pd
import pytest

from alenv import ActiveLearner, InputError, load_graph
from alenv.datasets import load_source


def test_ids_with_a_decimal_point_stay(load, get_edges):
    result = load({"g.csv": "from,to\n1.0,1.1\n2.0,1.0\n"}, "g.csv")
    assert get_edges(result) == [("1.0", "1.1"), ("1.0", "2.0")]


def test_frames_keep_their_own_ids_and_classes():
    edges = pd.DataFrame({"source": ["7", "8", "9"], "target": [8.0, 9.0, np.nan]})
    nodes = pd.DataFrame({"y": [1, None, 0], "v": [*np.eye(3)]}, index=[9, 7, 8])
    graph = load_graph(edges, nodes=nodes)
    assert (graph.ids.tolist(), graph.classes) == ([9, 7, 8], (0, 1))
    assert graph.untyped()[0].toarray().tolist() == [[0, 0, 1], [0, 0, 1], [1, 1, 0]]
    assert graph.features.tolist() == np.eye(3).tolist()
    assert sorted(ActiveLearner(edges.astype(float), "random").query(3)) == [7, 8, 9]
    assert list(nodes.columns) == ["y", "v"]


def test_frame_index_serves_as_ids(get_edges):
    edges, nodes = pd.DataFrame([(0, 2), (1, 2)]), pd.DataFrame({"age": [2, 2, 1], "y": [-1, 1, 1]})
    result = load_source(edges, nodes=nodes)
    assert get_edges(result) == [(0, 2), (1, 2)]
    assert result.graph.labels.tolist() == [0, 1, 1]
    graph = load_graph({"users": nodes, "likes": pd.DataFrame({"user_id": [0, 2], "song_id": 9})})
    assert graph.node_counts == {"users": 3, "song": 1}


def test_frames_with_nullable_categorical_and_date_columns():
    nodes = pd.DataFrame(
        {
            "id": pd.array([2**60 + 1, 2**60 + 2, 3], "Int64"),
            "born": pd.to_datetime(["1970-01-02", None, "1970-01-06"]),
            "team": pd.Categorical(["a", None, "b"]),
            "parent_id": pd.array([3, 3, None], "Int64"),
        }
    )
    graph = load_graph(nodes, label_column="team", links="parent_id")
    assert graph.ids.tolist() == [2**60 + 1, 2**60 + 2, 3]
    assert (graph.features.ravel().tolist(), graph.labels.tolist()) == ([1, 3, 5], [0, -1, 1])
    assert sum(graph.edge_counts.values()) == 2


def test_ids_with_equal_text_raise():
    with pytest.raises(InputError, match="two different ids read '7'"):
        load_graph(pd.DataFrame([(7, 8)]), nodes=pd.DataFrame({"id": [7, "7", 8]}))
