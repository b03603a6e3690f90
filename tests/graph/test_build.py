import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from alenv import InputError, build_graph
from alenv.graph import Hop
from alenv.utils import memory

LINK = ("n", "e", "n")


def build_chain(**parts):
    return build_graph({"n": 4}, {LINK: ([0, 1, 2], [1, 2, 3])}, **parts)


@given(st.lists(st.tuples(st.integers(0, 7), st.integers(0, 7)), max_size=30))
def test_edges_are_undirected_without_repeats_or_loops(pairs):
    graph = build_graph({"n": 8}, {LINK: np.array(pairs, int).reshape(-1, 2).T})
    expected = np.zeros((8, 8))
    for a, b in pairs:
        expected[a, b] = expected[b, a] = a != b
    adjacency = graph.adjacency(Hop("n", None, "n"))
    assert np.array_equal(adjacency.toarray(), expected)
    assert adjacency.nnz == expected.sum() == 2 * sum(graph.edge_counts.values())


@pytest.mark.parametrize("back", ["rev_writes", "written_by"])
def test_relation_and_its_reverse_are_merged(back):
    forth = {("author", "writes", "paper"): ([0, 1, 1], [0, 0, 2])}
    both = forth | {("paper", back, "author"): ([0, 0, 2], [0, 1, 1])}
    one_way, two_way = (build_graph({"author": 2, "paper": 3}, e, "paper") for e in (forth, both))
    assert list(two_way.edge_counts.values()) == [3]
    assert one_way.fingerprint == two_way.fingerprint


def test_distinct_relations_between_two_types_are_not_merged():
    edges = {("user", "buys", "item"): ([0], [0]), ("user", "views", "item"): ([0, 1], [0, 1])}
    graph = build_graph({"user": 2, "item": 2}, edges, "user")
    assert graph.adjacency(Hop("user", "buys", "item")).toarray().tolist() == [[1, 0], [0, 0]]
    assert graph.adjacency(Hop("user", None, "item")).toarray().tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize(
    ("labels", "classes", "codes"),
    [
        ([7, -1, 3, 7], (3, 7), [1, -1, 0, 1]),
        (np.array([[1.0], [np.nan], [0.0], [1.0]]), (0, 1), [1, -1, 0, 1]),
        (["b", "", None, "a"], ("a", "b"), [1, -1, -1, 0]),
        (pd.array(["b", pd.NA, "a", "b"]), ("a", "b"), [1, -1, 0, 1]),
        (np.array([b"x", b"y", b"", b"x"]), ("x", "y"), [0, 1, -1, 0]),
        ([np.int64(2), np.float32(1), "2", 2], (1, 2, "2"), [1, 0, 2, 1]),
        ([True, False, None, True], (False, True), [1, 0, -1, 1]),
    ],
)
def test_labels_are_encoded_as_class_indices(labels, classes, codes):
    graph = build_chain(labels=labels)
    assert (graph.classes, graph.labels.tolist()) == (classes, codes)
    assert list(map(type, graph.classes)) == list(map(type, classes))


def test_all_missing_labels_and_empty_features_become_none():
    graph = build_chain(labels=[None] * 4, features=np.zeros((4, 0)))
    assert graph.labels is None
    assert graph.features is None


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"features": [[0, 1], [0, 1], [0, np.nan], [0, 1]]}, "row 2, column 1"),
        ({"features": sparse.csr_array(np.diag([1, np.inf, 1, 1]))}, "row 1, column 1"),
        ({"features": np.zeros((3, 2))}, "4 rows"),
        ({"features": [[1], [1, 2], [1], [1]]}, "equally many"),
        ({"features": list("abcd")}, "numbers"),
        ({"labels": [0, 1]}, "one to each"),
        ({"labels": 2 * np.eye(4)}, "flags"),
        ({"labels": [0, 1, np.float32(0.5), 1], "label_kind": "classes"}, "fractions"),
        ({"labels": [[0], [0, 1], [1], [1]], "label_kind": "classes"}, "multi-label"),
        ({"labels": [{}, {}, {}, {}]}, "an integer or text"),
        ({"features": {"m": np.eye(4)}}, "Unknown node type 'm'"),
        ({"features": np.eye(4), "blocks": {"n": [("text", 3)]}}, "add up to its 4"),
        ({"ids": list("abca")}, "distinct ids"),
        ({"ids": list("abc")}, "distinct ids"),
        ({"split": {"validation": [0], "test": [4]}}, "names node 4"),
        ({"split": {"validation": [True, False, False, False], "test": [3]}}, "row numbers"),
        ({"target": "m"}, "Unknown target type"),
    ],
)
def test_bad_node_data_is_refused(parts, message):
    with pytest.raises(InputError, match=message):
        build_chain(**parts)


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ({LINK: ([0], [4])}, "names node 4"),
        ({LINK: ([-1], [1])}, "names node -1"),
        ({LINK: ([0.5], [1])}, "row numbers"),
        ({LINK: (["a"], ["b"])}, "row numbers"),
        ({LINK: ([0, 1], [1])}, "two rows"),
        ({LINK: ([0], [1], [np.nan])}, "weights"),
        ({LINK: [(0, 1), (1, 2), (2, 3)]}, "two rows"),
        ({("n", "e", "m"): ([0], [0])}, "Unknown node type 'm'"),
    ],
)
def test_bad_edges_are_refused(edges, message):
    with pytest.raises(InputError, match=message):
        build_graph({"n": 4}, edges)


def test_a_typed_graph_needs_a_target():
    with pytest.raises(InputError, match="one of a, b"):
        build_graph({"a": 1, "b": 1}, {})


def test_huge_node_numbers_are_refused_before_allocating(monkeypatch):
    monkeypatch.setattr(memory, "get_available_memory", lambda: 10**9)
    with pytest.raises(InputError, match="without gaps"):
        build_graph({"n": 10**12}, {LINK: ([0], [10**12 - 1])})
    with pytest.raises(InputError, match="without gaps"):
        build_graph({"n": 10**12}, {})


def test_a_graph_keeps_read_only_copies():
    features, ids, test = np.ones((4, 2), np.float32), np.arange(4), np.array([3], np.int32)
    graph = build_chain(features=features, ids=ids, split={"validation": [2], "test": test})
    features[:] = ids[:] = test[:] = 0
    assert (graph.features.min(), graph.ids[3], graph.split["test"][0]) == (1, 3, 3)
    (relation,) = graph.relations.values()
    assert not any(a.flags.writeable for a in (graph.features, graph.ids, relation.data))


def test_fingerprint_depends_only_on_content():
    same = build_graph(
        {"n": 4}, {LINK: ([2, 1, 3, 0], [3, 2, 3, 1])}, labels=[0, 1, 0, 1], name="x"
    )
    assert same.fingerprint == build_chain().fingerprint
    others = [
        build_chain(),
        build_chain(features=np.eye(4)),
        build_chain(features=2 * np.eye(4)),
        build_chain(features=sparse.eye_array(4) * 3),
        build_graph({"n": 4}, {LINK: ([0, 1, 1], [1, 2, 3])}),
        build_graph({"n": 4}, {LINK: ([1, 1, 2], [0, 2, 3])}),
        build_graph({"n": 4}, {LINK: ([0, 1, 2], [1, 2, 3], [1, 1, 2])}),
        build_chain(features=np.eye(4), blocks={"n": [("text", 4)]}),
        build_graph({"n": 5}, {LINK: ([0, 1, 2], [1, 2, 3])}),
    ]
    assert len({graph.fingerprint for graph in others}) == len(others)


def test_ids_map_to_rows():
    graph = build_chain(ids=["007", "7", 7, (1, 2)])
    assert graph.rows([7, (1, 2), "007"]).tolist() == [2, 3, 0]
    with pytest.raises(InputError, match="Unknown node id '07'"):
        graph.rows(["07"])


def test_without_labels_removes_every_label():
    graph = build_chain(labels=["secret", "other"] * 2, split={"validation": [0], "test": [1]})
    hidden = graph.without_labels()
    assert b"secret" in pickle.dumps(graph)
    assert b"secret" not in pickle.dumps(hidden)
    assert (hidden.labels, hidden.split, hidden.fingerprint) == (None, None, graph.fingerprint)


def test_graph_pickles_and_deepcopy_returns_it(small_graph):
    x = np.arange(small_graph.num_nodes, dtype=np.float32)
    arrived = pickle.loads(pickle.dumps(small_graph))
    assert np.array_equal(arrived.propagate(x), small_graph.propagate(x))
    assert copy.deepcopy({"graph": small_graph})["graph"] is small_graph
