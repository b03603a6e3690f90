from dataclasses import replace

import networkx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from alenv import ActiveLearner, Agent, InputError


def run_queries(graph, truth, rounds=4, **arguments):
    learner, queried = ActiveLearner(graph, **arguments), []
    for _ in range(rounds):
        nodes = learner.query(6)
        learner.teach(nodes, truth[nodes])
        queried += nodes.tolist()
    return learner, queried


def test_learns_from_zero_labels(small_graph):
    learner, queried = run_queries(small_graph, small_graph.labels)
    assert len(set(queried)) == 24
    assert (learner.predict() == small_graph.labels).mean() > 0.55
    assert learner.predict()[queried].tolist() == small_graph.labels[queried].tolist()
    np.testing.assert_allclose(learner.predict_proba().sum(axis=1), 1)


def test_graph_labels_are_never_read(small_graph):
    scrambled = replace(small_graph, labels=np.roll(small_graph.labels, 1))
    first, second = (run_queries(graph, small_graph.labels) for graph in (small_graph, scrambled))
    assert first[1] == second[1]
    assert np.array_equal(first[0].predict_proba(), second[0].predict_proba())
    assert first[0].view.graph.labels is None


def test_user_ids_new_classes_corrections_and_forget():
    learner = ActiveLearner(networkx.path_graph(["007", "7", "x", "y", "z"]))
    learner.teach(["007"], ["pear"])
    assert set(learner.predict()) == {"pear"}
    learner.teach(["z"], ["apple"])
    assert learner.classes == ("apple", "pear")
    assert sorted(learner.query(9)) == ["7", "x", "y"]
    learner.teach(["007"], ["fig"])
    learner.forget(["z"])
    assert learner.labels == {"007": "fig"}
    assert "z" in learner.query(4)


def test_integer_id_matches_its_text_unless_the_graph_has_both():
    learner = ActiveLearner(networkx.path_graph(["2299", "007", 5, "6", 6]))
    learner.teach([2299, "5", 6], ["a", "b", "c"])
    assert learner.labels == {"2299": "a", 5: "b", 6: "c"}
    with pytest.raises(InputError, match="Unknown node id 7"):
        learner.teach([7], ["a"])


@settings(max_examples=3)
@given(
    boundaries=st.lists(st.integers(0, 40), max_size=5),
    agent=st.sampled_from(["random", "variance"]),
)
def test_result_is_independent_of_teach_call_boundaries(small_graph, boundaries, agent):
    whole, parts = ActiveLearner(small_graph, agent), ActiveLearner(small_graph, agent)
    whole.teach(range(40), small_graph.labels[:40])
    for nodes in np.split(np.arange(40), sorted(boundaries)):
        parts.query(2)
        parts.teach(nodes, small_graph.labels[nodes])
    assert whole.view.round == parts.view.round == 2
    assert np.array_equal(whole.view.columns("rich"), parts.view.columns("rich"))
    assert np.array_equal(whole.query(5), parts.query(5))


def test_among_exclude_and_budget(small_graph):
    learner = ActiveLearner(small_graph, budget=4)
    learner.teach([1], ["a"])
    assert sorted(learner.query(3, among=np.arange(4), exclude=[2])) == [0, 3]
    assert len(learner.query(3, among=[])) == 0
    learner.teach(learner.query(10), ["a", "b", "c"])
    assert len(learner.query(1)) == 0


def test_declared_classes_fix_the_columns(small_graph):
    learner = ActiveLearner(small_graph, classes=["z", "a", "m"])
    learner.teach([5], ["a"])
    assert learner.predict_proba()[5].tolist() == [0, 1, 0]
    with pytest.raises(InputError, match="Unknown class 'q'"):
        learner.teach([6], ["q"])


@pytest.mark.parametrize(
    ("nodes", "labels", "message"),
    [
        ([1, 9999], ["a", "b"], "Unknown node id 9999"),
        ([1, 2], ["a"], "2 nodes and 1 labels"),
        ([1, 1], ["a", "b"], "two labels"),
        ([1, 2], ["a", float("nan")], "missing"),
        ([1, 2], np.eye(2), "one-hot rows"),
        ([1, 2], [[1, 0], [0, 1]], "one class for each"),
        ([[1, 2]], ["a"], "Unknown node id"),
        (1, "a", "Expected a list"),
    ],
)
def test_invalid_teach_call_records_nothing(small_graph, nodes, labels, message):
    learner = ActiveLearner(small_graph)
    with pytest.raises(InputError, match=message):
        learner.teach(nodes, labels)
    assert learner.labels == {}
    with pytest.raises(InputError, match="at least one label"):
        learner.predict()


@pytest.mark.parametrize(("agent", "reason"), [("mab", "validation labels"), ("igp", "oracle")])
def test_agents_that_need_an_environment_are_refused(small_graph, agent, reason):
    with pytest.raises(InputError, match=reason):
        ActiveLearner(small_graph, agent)


def test_duplicate_selection_is_rejected(small_graph):
    class Repeating(Agent):
        def select(self, view, n):
            return np.zeros(n, int)

    with pytest.raises(InputError, match="distinct nodes"):
        ActiveLearner(small_graph, Repeating).query(2)


@pytest.mark.parametrize("task", ["classify", "multi-label", "search(positive='a')", "regression"])
def test_predict_without_labels_is_refused(small_graph, task):
    learner = ActiveLearner(
        small_graph, task=task, classes=None if task == "regression" else ["a", "b"]
    )
    with pytest.raises(InputError, match="at least one label"):
        learner.predict()


def test_rename_class_merges_in_labels_annotators_and_declared_classes(small_graph):
    learner = ActiveLearner(small_graph, classes=["red", "rde", "blue"])
    learner.teach([0, 1, 2], ["red", "rde", "blue"])
    learner.teach([3, 4], ["rde", None], by="model")
    learner.rename_class("rde", "red")
    learner.rename_class("blue", "green")
    assert learner.classes == ("red", "green")
    assert learner.labels == {0: "red", 1: "red", 2: "green"}
    assert learner.labels_by("model") == {3: "red", 4: None}
    for old, new, message in (
        ("x", "y", "Unknown class"),
        ("red", "", "one class"),
        ("red", "green", "one declared"),
    ):
        with pytest.raises(InputError, match=message):
            learner.rename_class(old, new)


def test_rename_class_in_sets_and_in_the_search_target(small_graph):
    learner = ActiveLearner(small_graph, task="multi-label")
    learner.teach([0, 1, 2], [["a", "b"], ["b", "c"], []])
    learner.rename_class("b", "a")
    assert learner.labels == {0: ["a"], 1: ["a", "c"], 2: []}
    learner = ActiveLearner(small_graph, task="search(positive='a')")
    learner.teach([0, 1, 2], ["a", "b", "c"])
    learner.rename_class("a", "z")
    assert learner.labels == {0: "z", 1: "b", 2: "c"} and learner.view.labels.tolist() == [1, 0, 0]


def test_group_answer_labels_all_nodes_and_counts_once(small_graph):
    labels = small_graph.labels
    members = 100 + np.flatnonzero(labels[100:] == 0)[:40]
    grouped, single = ActiveLearner(small_graph, budget=25), ActiveLearner(small_graph)
    for learner, nodes in (grouped, members), (single, members[:1]):
        learner.teach(range(20), labels[:20])
        learner.teach(nodes, labels[nodes], group=True)
    grouped.teach([0], labels[:1])  # A correction re-encodes the log.
    assert len(grouped.labels) == 60 and (grouped.predict_proba(members)[:, 0] == 1).all()
    np.testing.assert_allclose(*(x.predict_proba(range(100)) for x in (grouped, single)), atol=1e-5)
    assert grouped.estimate().sample_size == 21
    assert len(grouped.query(10)) == 4 and not len(grouped.query(10, among=members))
    grouped.forget(members[:2])
    assert grouped.view.labelled[20:].tolist() == [members[2]]
    with pytest.raises(InputError, match="equal labels"):
        grouped.teach([50, 51], [0, 1], group=True)


def test_skipped_nodes_are_not_queried_and_a_label_ends_the_skip(small_graph):
    learner = ActiveLearner(small_graph)
    learner.skip([1, 2])
    learner.teach([2], ["a"])
    assert learner.skipped == [1] and learner.query(5, among=[1, 2, 3]).tolist() == [3]


def test_equal_labels_in_other_spellings_are_one_class(small_graph):
    learner = ActiveLearner(small_graph)
    learner.teach(range(6), [1, "1.0", "007", "7", "1.10", "1.1"])
    learner.teach([6, 7], [1.0, 7])
    assert learner.classes == (1, "007", "1.1", "1.10", "7")
    learner = ActiveLearner(small_graph, task="search(positive=1)")
    learner.teach(range(4), ["1.0", "0.0", "TRUE", "10"])
    assert learner.view.labels.tolist() == [1, 0, 1, 0]
