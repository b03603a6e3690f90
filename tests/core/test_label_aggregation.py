"""Noisy annotators, in `ActiveLearner`."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import alenv
from alenv import ActiveLearner, InputError


@pytest.fixture(scope="module")
def graph():
    return alenv.load_graph("synthetic", nodes=600, classes=3, features=16, homophily=0.8)


def corrupt_labels(labels, accuracy, seed):
    rng = np.random.default_rng(seed)
    wrong = rng.random(len(labels)) >= accuracy
    return (labels + wrong * rng.integers(1, 3, len(labels))) % 3


def test_annotator_accuracy_and_confusions_are_recovered(graph):
    learner, truth = ActiveLearner(graph), graph.labels
    learner.teach(range(30), truth[:30])
    learner.teach(range(300), corrupt_labels(truth, 0.95, 0)[:300], by="accurate")
    learner.teach(range(300), corrupt_labels(truth, 0.6, 1)[:300], by="noisy")
    learner.teach(range(300), np.minimum(truth, 1)[:300], by="merges")
    accurate, noisy, merges = learner.reliability().values()
    assert accurate.accuracy == pytest.approx(0.95, abs=0.05) and accurate.answers == 300
    assert noisy.accuracy == pytest.approx(0.6, abs=0.07)
    assert merges.confusions.argmax(axis=1).tolist() == [0, 1, 1]
    assert (learner.predict(refine=False) == truth)[:300].mean() > 0.96


def test_trusted_label_overrides_in_any_order_and_alone_costs_budget(graph):
    learner = ActiveLearner(graph, budget=3)
    learner.teach([1], ["a"])
    learner.teach([1, 2, 3, 4], ["b", "b", "b", None], by="gpt")
    learner.teach([2], ["a"])
    assert learner.predict_proba([1, 2]).tolist() == [[1, 0], [1, 0]]
    assert learner.labels == {1: "a", 2: "a"}
    assert learner.labels_by("gpt") == {1: "b", 2: "b", 3: "b", 4: None}
    assert learner.view.labelled.tolist() == [1, 2, 3]
    assert learner.reliability()["gpt"].checked == 2
    assert learner.query(5, among=[1, 2, 3]).tolist() == [3]
    learner.forget([1, 2, 3, 4], by="gpt")
    assert learner.reliability() == {} and learner.classes == ("a",)
    with pytest.raises(InputError, match="by must be"):
        learner.teach([1], ["a"], by=["gpt"])


@pytest.mark.parametrize(("by", "classifier"), [(None, "bayes"), (None, "sgc"), ("gpt", "bayes")])
def test_suspects_rank_wrong_labels_first(graph, by, classifier):
    learner = ActiveLearner(graph, classifier=classifier)
    answers = corrupt_labels(graph.labels, 0.9, 0)
    learner.teach(range(300), answers[:300], by=by)
    suspects = learner.suspects(15)
    assert np.mean([s.label != graph.labels[s.node] == s.likelier for s in suspects]) >= 0.8
    assert all(s.by == by and s.label == answers[s.node] for s in suspects)
    assert sorted((s.chance for s in suspects), reverse=True) == [s.chance for s in suspects]


@settings(max_examples=2)
@given(boundaries=st.lists(st.integers(0, 40), max_size=3))
def test_result_is_independent_of_teach_call_boundaries(small_graph, boundaries):
    answers, learners = corrupt_labels(small_graph.labels, 0.8, 0), []
    for splits in [], sorted(boundaries):
        learners.append(learner := ActiveLearner(small_graph))
        for labels, by in (answers, "gpt"), (small_graph.labels, None):
            for nodes in np.split(np.arange(40) + 30 * (by is None), splits):
                learner.teach(nodes, labels[nodes], by=by)
                learner.query(1)
    np.testing.assert_allclose(*(learner.predict_proba() for learner in learners), atol=1e-4)


def test_numeric_annotator_bias_is_removed():
    graph = alenv.load_graph("synthetic", nodes=400, features=16, label_kind="numbers")
    values, unit = graph.labels, graph.labels.std()
    answers = values + unit * np.random.default_rng(0).normal(2, 0.3, len(values))
    learner = ActiveLearner(graph, task="regression")
    learner.teach(range(200), answers[:200], by="model")
    learner.teach(range(40), values[:40])
    assert learner.reliability()["model"].confusions / unit == pytest.approx([2, 0.3], abs=0.12)
    errors, (low, high) = (
        (learner.predict(refine=False) - values) / unit,
        learner.predict_interval(refine=False),
    )
    assert abs(errors[40:].mean()) < 0.2 and errors[40:200].std() < 0.4
    assert np.mean(((low <= values) & (values <= high))[200:]) > 0.8


def test_noisy_sets_train_the_classifier_and_yield_suspects():
    graph = alenv.load_graph("synthetic", nodes=400, features=16, homophily=0.8, label_kind="sets")
    truth = graph.labels > 0
    answers = truth ^ (np.random.default_rng(0).random(truth.shape) < 0.1)
    learner = ActiveLearner(graph, task="multi-label", classes=range(truth.shape[1]))
    learner.teach(range(250), map(np.flatnonzero, answers[:250]), by="model")
    learner.teach(range(40), map(np.flatnonzero, truth[:40]))
    assert learner.reliability()["model"].accuracy == pytest.approx(0.9, abs=0.04)
    assert ((learner.predict_proba(refine=False) > 0.5) == truth)[250:].mean() > 0.8
    assert np.mean([(answers != truth)[s.node].any() for s in learner.suspects(15)]) > 0.7


@pytest.mark.parametrize("seed", range(2))
def test_uninformative_annotator_is_ignored_and_a_good_one_is_not(graph, seed):
    rng, truth = np.random.default_rng(seed), graph.labels
    trusted, answered = np.split(rng.permutation(len(truth))[:280], [30])
    learner = ActiveLearner(graph)
    learner.teach(trusted, truth[trusted])
    baseline = (learner.predict(refine=False) == truth).mean()
    for answers in np.zeros(250, int), rng.integers(3, size=250), (truth[answered] + 1) % 3:
        learner.teach(answered, answers, by="model")
        assert (learner.predict(refine=False) == truth).mean() > baseline - 0.02
        assert learner.reliability()["model"].accuracy < 0.45
    learner.teach(answered, corrupt_labels(truth, 0.85, seed)[answered], by="model")
    assert learner.view.verdict.training_labels.weights.all()


def test_constant_numbers_are_ignored():
    graph = alenv.load_graph("synthetic", nodes=400, features=16, label_kind="numbers")
    learner = ActiveLearner(graph, task="regression")
    learner.teach(range(60), graph.labels[:60])
    expected = learner.predict(refine=False)
    learner.teach(range(100, 400), [5.0] * 300, by="model")
    np.testing.assert_allclose(learner.predict(refine=False), expected, atol=0.01 * expected.std())


def test_mistyped_number_is_the_first_suspect():
    graph = alenv.load_graph("synthetic", nodes=400, features=16, label_kind="numbers")
    values = 100 + 10 * graph.labels[:150] / graph.labels.std()
    values[7] *= 100
    learner = ActiveLearner(graph, task="regression")
    learner.teach(range(150), values)
    (suspect,) = learner.suspects(1)
    assert suspect.node == 7 and suspect.chance > 0.9 and 50 < suspect.likelier < 150
