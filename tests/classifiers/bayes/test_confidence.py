import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logit, softmax

import alenv
from alenv.classifiers.bayes.confidence import (
    MAX_FLOOR,
    apply_error_floor,
    apply_exponent,
    estimate_error_floor,
    fit_selection_exponent,
)


@given(st.integers(0, 99), st.integers(2, 9), st.floats(1e-3, MAX_FLOOR))
def test_floor_keeps_classes_and_confidence_order(seed, class_count, floor):
    before = softmax(3 * np.random.default_rng(seed).normal(size=(50, class_count)), axis=1)
    after = apply_error_floor(before, floor)
    np.testing.assert_allclose(after.sum(axis=1), 1)
    np.testing.assert_array_equal(after.argmax(axis=1), before.argmax(axis=1))
    assert np.diff(after.max(axis=1)[before.max(axis=1).argsort()]).min() > -1e-12
    assert after.max() <= 1 - floor + 1e-9


@pytest.mark.parametrize("error_count", [0, 100])
def test_floor_approaches_the_error_rate_of_confident_labels(error_count):
    labels = np.eye(2)[(np.arange(2000) < error_count).astype(int)]
    floor = estimate_error_floor(labels, np.tile([1.0, 0.0], (2000, 1)))
    assert floor == pytest.approx(error_count / 2000, abs=0.002)


def test_label_noise_far_from_the_boundary_limits_confidence(build_table_graph):
    rng = np.random.default_rng(0)
    clusters = rng.integers(2, size=1000)
    graph = build_table_graph(rng.normal(size=(1000, 4)) + 4 * np.eye(4)[clusters])
    labels, confident_errors = clusters ^ (rng.random(1000) < 0.06), []
    for seed in range(3):
        learner = alenv.ActiveLearner(graph, classes=[0, 1], seed=seed)
        for _ in range(8):
            nodes = learner.query(25)
            learner.teach(nodes, labels[nodes])
        confidences = learner.predict_proba().max(axis=1)[~learner.view.known_mask]
        is_wrong = (learner.predict() != labels)[~learner.view.known_mask]
        assert np.median(confidences) > 0.85
        confident_errors += list(is_wrong[confidences >= 0.99])
    assert sum(confident_errors) <= 0.03 * len(confident_errors)


def test_appended_groups_are_not_overconfident():
    """The last 40 of 200 groups resemble the others, but half of them have an unrelated class."""
    rng, groups = np.random.default_rng(0), np.arange(1000) // 5
    clusters = rng.integers(4, size=200)
    is_exception = rng.random(200) < np.where(np.arange(200) < 160, 0.1, 0.55)
    labels = np.where(is_exception, rng.integers(4, size=200), clusters)[groups]
    features = (3 * np.eye(4)[clusters] + rng.normal(size=(200, 4)) / 2)[groups]
    features += rng.normal(size=(1000, 4)) / 3
    edges = {("track", "on", "album"): (np.arange(1000), groups)}
    graph = alenv.build_graph({"track": 1000, "album": 200}, edges, "track", features=features)
    gaps = []
    for _ in range(3):
        learner, nodes = alenv.ActiveLearner(graph), rng.permutation(800)[:120]
        learner.teach(nodes, labels[nodes])
        final, fast = (learner.predict_proba(refine=refine) for refine in (True, False))
        accuracy = (final.argmax(axis=1) == labels)[800:].mean()
        gaps.append([each[800:].max(axis=1).mean() - accuracy for each in (final, fast)])
        assert (fast.max(axis=1) - final.max(axis=1))[:700].max() < 0.06
    final_gap, fast_gap = np.mean(gaps, axis=0)
    assert abs(final_gap) < 0.1 < fast_gap


def test_omitted_class_lowers_the_confidence_of_its_rows(build_table_graph):
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=900)
    graph = build_table_graph(rng.normal(size=(3, 20))[labels] + rng.normal(size=(900, 20)))
    nodes, probabilities = np.flatnonzero(labels < 2)[:100], []
    for classes in (range(2), range(3)):
        learner = alenv.ActiveLearner(graph, classes=classes)
        learner.teach(nodes, labels[nodes])
        probabilities.append(learner.predict_proba())
    undeclared, declared = probabilities
    assert declared[labels == 2, 2].mean() > 2 * declared[labels < 2, 2].mean()
    assert (
        declared[labels == 2].max(axis=1).mean() < undeclared[labels == 2].max(axis=1).mean() - 0.2
    )
    np.testing.assert_allclose(learner.predict_proba([800, 5]), declared[[800, 5]], atol=1e-3)


@pytest.mark.parametrize(("class_count", "factor"), [(4, 0.35), (60, -0.2)])
def test_exponent_shifts_the_mean_confidence_by_the_selection_bias(class_count, factor):
    rng = np.random.default_rng(0)
    sample, held_out = (softmax(std * rng.normal(size=(300, class_count)), 1) for std in (3, 2))
    labels = np.eye(class_count)[held_out.argmax(axis=1)]
    corrected = apply_exponent(sample, fit_selection_exponent(labels, held_out, sample))
    before, after, hard = (logit(each.max(axis=1).mean()) for each in (sample, corrected, held_out))
    assert after - before == pytest.approx(factor * (before - hard) - 0.07, abs=0.02)
    assert 0.9 < fit_selection_exponent(labels[:30], held_out[:30], sample) < 1
