"""The four tasks in `ActiveLearner`, and their scores."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

import alenv
from alenv import ActiveLearner, InputError
from alenv.core import metrics


def load_synthetic(kind):
    return alenv.load_graph("synthetic", nodes=600, features=16, homophily=0.8, label_kind=kind)


@pytest.fixture(scope="module")
def numbers():
    return load_synthetic("numbers")


@pytest.fixture(scope="module")
def sets():
    return load_synthetic("sets")


@given(seed=st.integers(0, 999), levels=st.integers(1, 50))
def test_metrics_match_scikit_learn_with_ties_and_batches(seed, levels):
    rng = np.random.default_rng(seed)
    probabilities = rng.integers(levels, size=(2, 30, 4)) / levels
    flags = rng.random((2, 30, 4)) < 0.3
    expected = [
        reference.average_precision_score(flags[i], probabilities[i], average="micro")
        for i in (0, 1)
    ]
    np.testing.assert_allclose(metrics.average_precision(probabilities, flags), expected)
    means, values = probabilities[..., :1], rng.normal(size=(2, 30))
    expected = [reference.r2_score(values[i], means[i]) for i in (0, 1)]
    np.testing.assert_allclose(metrics.r2(means, values), expected)


@pytest.mark.parametrize("classifier", ["bayes", "bayes-lite"])
def test_regression_learns_and_intervals_cover(numbers, classifier):
    learner = ActiveLearner(numbers, "default", classifier, task="regression")
    values = numbers.labels
    for _ in range(4):
        nodes = learner.query(25)
        learner.teach(nodes, values[nodes])
    rest = np.setdiff1d(numbers.ids, list(learner.labels))
    assert reference.r2_score(values[rest], learner.predict(rest)) > 0.4
    for level in (0.5, 0.9):
        low, high = learner.predict_interval(rest, level)
        assert np.mean((low <= values[rest]) & (values[rest] <= high)) == pytest.approx(
            level, abs=0.12
        )
    assert np.array_equal(learner.predict()[nodes], values[nodes])
    assert np.array_equal(*learner.predict_interval(nodes))


@pytest.mark.parametrize("classifier", ["bayes", "bayes-lite"])
def test_regression_is_invariant_to_label_units(numbers, classifier):
    plain, shifted = (
        ActiveLearner(numbers, classifier=classifier, task="regression") for _ in "ab"
    )
    plain.teach(range(40), numbers.labels[:40])
    shifted.teach(range(40), 3e6 - 1e4 * numbers.labels[:40])
    np.testing.assert_allclose((3e6 - shifted.predict()) / 1e4, plain.predict(), atol=0.01)
    widths = [np.subtract(*learner.predict_interval()) for learner in (plain, shifted)]
    np.testing.assert_allclose(widths[1] / 1e4, widths[0], rtol=0.02)


def test_intervals_cover_with_three_labels(numbers):
    covered, values = [], numbers.labels
    for nodes in np.arange(120).reshape(-1, 3):
        learner = ActiveLearner(numbers, task="regression")
        learner.teach(nodes[:1], values[nodes[:1]])
        assert np.ravel(learner.predict_interval([200])).tolist() == [-np.inf, np.inf]
        learner.teach(nodes, values[nodes])
        low, high = learner.predict_interval()
        covered.append(((low <= values) & (values <= high))[120:])
    assert 0.87 < np.mean(covered) < 0.99


def test_zero_and_the_empty_set_are_labels(numbers):
    for task, label in ("regression", 0), ("multi-label", []):
        learner = ActiveLearner(numbers, task=task)
        learner.teach([3], [label])
        assert learner.view.labelled.tolist() == [3] and learner.labels == {3: label}


def test_multi_label_accepts_lists_and_text_and_learns(sets):
    names = np.array(["a", "b", "c", "d"])
    learner = ActiveLearner(sets, task="multi-label", classes=names[::-1])
    lists = [names[flags > 0] for flags in sets.labels]
    learner.teach(range(50), lists[:50])
    learner.teach(range(50, 100), [" | ".join(label_set) for label_set in lists[50:100]])
    probabilities = learner.predict_proba()[:, ::-1]
    assert np.array_equal(probabilities[:100], sets.labels[:100])
    assert reference.average_precision_score(sets.labels[100:], probabilities[100:]) > 0.8
    assert [sorted(label_set) for label_set in learner.predict()[:100]] == list(
        map(list, lists[:100])
    )
    assert np.mean([len(label_set) for label_set in learner.predict()]) > 1.2


@pytest.mark.parametrize("start", [0, 1])
def test_search_finds_far_more_than_variance(start):
    graph = alenv.load_graph("synthetic", nodes=1500, classes=6, imbalance=1, homophily=0.8)
    labels, found = np.where(graph.labels == 5, "fraud", "ok"), {}
    for agent in "default", "variance":
        learner = ActiveLearner(graph, agent, task="search(positive='fraud')", budget=60)
        known = np.flatnonzero(labels == "fraud")[:start]
        learner.teach(known, labels[known])
        while len(nodes := learner.query(3)):
            learner.teach(nodes, labels[nodes])
        found[agent] = list(learner.labels.values()).count("fraud")
    assert found["default"] > max(2 * found["variance"], 20)


def test_search_columns_use_the_user_class_names(small_graph):
    learner = ActiveLearner(small_graph, task="search(positive=1)")
    learner.teach([0], ["1"])
    assert learner.classes == ("1", "not 1")
    learner.teach([1], ["0"])
    assert learner.classes == ("0", "1")
    learner.teach([2], ["2"])
    assert learner.predict_proba([0, 2]).tolist() == [[1, 0], [0, 1]]
    assert learner.labels == {0: "1", 1: "0", 2: "2"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task": "serch"}, "Did you mean 'search'"),
        ({"task": "search"}, "Name the class"),
        ({"task": "search(positive='x')", "classes": ["a", "b"]}, "class to search for"),
        ({"task": "regression(width=3)"}, "no setting width"),
        ({"task": "regression", "classes": ["a", "b"]}, "no classes"),
        ({"task": "regression", "agent": "badge"}, "badge does not support the task regression"),
        ({"agent": "greedy"}, "greedy does not support the task classify"),
        ({"task": "multi-label", "classifier": "sgc"}, "sgc does not support this task"),
    ],
)
def test_invalid_settings_are_refused_before_loading_the_graph(settings, message):
    with pytest.raises(InputError, match=message):
        ActiveLearner("no such graph", **settings)


@pytest.mark.parametrize(
    ("task", "label", "message"),
    [
        ("regression", "high", "not a finite number"),
        ("regression", float("inf"), "not a finite number"),
        ("regression", [1, 2], "not a finite number"),
        ("multi-label", None, r"\[\] for none"),
        ("multi-label", [["a"]], "not a list of classes"),
        ("multi-label", np.array([0, 1, 1]), "row of flags"),
    ],
)
def test_label_of_the_wrong_type_is_refused(small_graph, task, label, message):
    with pytest.raises(InputError, match=message):
        ActiveLearner(small_graph, task=task).teach([0], [label])
