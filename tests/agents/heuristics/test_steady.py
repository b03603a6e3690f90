from functools import cache
from itertools import product

import numpy as np
import pytest

import alenv


@cache
def build_imbalanced_graph(seed, large, small):
    """2,000 nodes in separate clusters. The small classes have 12 each, and come first."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(large, size=2000)
    labels[: 12 * small] = large + np.arange(12 * small) // 12
    features = rng.normal(size=(large + small, 64))[labels] + rng.normal(size=(2000, 64))
    edges = {("n", "e", "n"): rng.integers(2000, size=(2, 4000))}
    return alenv.build_graph({"n": 2000}, edges, features=features), labels


@cache
def build_overlapping_graph(class_count, separation):
    """1,000 nodes whose class means are `separation` standard deviations from the origin."""
    rng = np.random.default_rng(0)
    labels = rng.integers(class_count, size=1000)
    features = separation * np.eye(class_count)[labels] + rng.normal(size=(1000, class_count))
    edges = {("n", "e", "n"): rng.integers(1000, size=(2, 2000))}
    return alenv.build_graph({"n": 1000}, edges, features=features), labels


def run_learner(graph, labels, agent, known, rounds, size=5):
    learner = alenv.ActiveLearner(graph, agent)
    learner.teach(known, labels[known])
    for _ in range(rounds):
        nodes = learner.query(size)
        learner.teach(nodes, labels[nodes])
    return learner, np.array(list(learner.labels.values()))[len(known) :]


@pytest.mark.parametrize("large", [1, 4])
def test_rare_class_is_followed_up(large):
    graph, labels = build_imbalanced_graph(0, large, 1)
    by_default, by_variance = (
        (run_learner(graph, labels, agent, [0, *range(100, 149)], 10)[1] == large).sum()
        for agent in ("default", "variance")
    )
    assert by_default >= 8
    assert by_default > by_variance


def test_unseen_classes_are_found():
    graph, labels = build_imbalanced_graph(0, 4, 6)
    by_default, at_random = (
        len(run_learner(graph, labels, agent, list(range(100, 110)), 12)[0].classes)
        for agent in ("default", "random")
    )
    assert by_default == 10 > at_random


def test_equals_variance_with_few_balanced_labels(small_graph):
    known = [np.flatnonzero(small_graph.labels == label)[:4] for label in range(3)]
    steady, variance = (
        list(
            run_learner(small_graph, small_graph.labels, agent, np.concatenate(known), 1)[0].labels
        )
        for agent in ("steady", "variance")
    )
    assert steady == variance


@pytest.mark.parametrize(("separation", "is_random"), [(0.5, True), (2.0, False)])
def test_queries_are_random_only_on_uninformative_graph(monkeypatch, separation, is_random):
    # The marginal likelihood detects even the weak signal, so only the odds decide.
    monkeypatch.setattr(type(alenv.make_agent("variance")), "get_trust", lambda self, view: 1.0)
    graph, labels = build_overlapping_graph(8, separation)
    learner = alenv.ActiveLearner(graph)
    learner.teach(range(140), labels[:140])
    shared = set(learner.query(20)) & set(learner.query(20))
    assert (len(shared) < 6) == is_random


def test_beats_variance_with_many_labels():
    (graph, labels), accuracies = build_overlapping_graph(8, 2.0), {"default": [], "variance": []}
    for start, agent in product((0, 200), accuracies):
        learner = run_learner(graph, labels, agent, list(range(start, start + 140)), 2, 120)[0]
        is_correct = learner.predict(refine=False) == labels
        accuracies[agent].append(is_correct[~learner.view.known_mask].mean())
    assert np.mean(accuracies["default"]) > np.mean(accuracies["variance"]) + 0.005
