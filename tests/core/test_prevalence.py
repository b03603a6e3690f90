"""A search's predictions, from labels whose class ratio is not the graph's."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit

import alenv
from alenv.core.prevalence import fit_prevalence_correction


def to_columns(positive_probabilities):
    return np.stack([1 - positive_probabilities, positive_probabilities], axis=1)


@pytest.mark.parametrize("prevalence", [0.03, 0.2])
@pytest.mark.parametrize("is_balanced", [True, False])
def test_correction_recovers_bayes_rule_for_two_gaussians(prevalence, is_balanced):
    rng = np.random.default_rng(0)
    positive = rng.random(20_000) < prevalence
    scores = rng.normal(size=len(positive)) + 2.5 * positive
    rows = np.arange(1000)
    if is_balanced:
        rows = np.append(np.flatnonzero(positive)[:500], np.flatnonzero(~positive)[:500])
    predicted = to_columns(expit(scores))
    positive_probabilities = fit_prevalence_correction(
        predicted, predicted[rows], to_columns(1.0 * positive[rows])
    )(predicted)[:, 1]
    exact = expit(2.5 * scores - 2.5**2 / 2 + logit(prevalence))
    assert positive_probabilities.mean() == pytest.approx(prevalence, rel=0.3)
    assert abs(positive_probabilities - exact).mean() < 0.3 * prevalence


@given(seed=st.integers(0, 999), labels=st.integers(1, 30), scale=st.sampled_from([0, 1, 50]))
def test_correction_preserves_the_ranking(seed, labels, scale):
    rng = np.random.default_rng(seed)
    predicted = to_columns(expit(scale * np.sort(rng.normal(size=60))))
    positive = rng.random(labels) < rng.integers(3) / 2
    positive_probabilities = fit_prevalence_correction(
        predicted, rng.permutation(predicted)[:labels], to_columns(1.0 * positive)
    )(predicted)
    assert (np.diff(positive_probabilities[:, 1]) >= 0).all() and positive_probabilities.min() >= 0
    np.testing.assert_allclose(positive_probabilities.sum(axis=1), 1)


@pytest.mark.parametrize("negative_count", [50, 0])
def test_search_does_not_overpredict_from_skewed_labels(negative_count):
    graph = alenv.load_graph("synthetic", nodes=2000, classes=5, imbalance=1, homophily=0.7)
    labels, counts = np.where(graph.labels == 4, "fraud", "ok"), []
    for order in np.random.default_rng(0).permutation(2000).reshape(2, -1):
        rows = np.append(
            order[labels[order] == "fraud"][:50], order[labels[order] == "ok"][:negative_count]
        )
        learner = alenv.ActiveLearner(
            graph, task="search(positive='fraud')", classes=["ok", "fraud"]
        )
        learner.teach(rows, labels[rows])
        counts += [
            learner.view.probabilities.argmax(axis=1).sum(),
            (learner.predict() == "fraud").sum(),
        ]
        counts.append(learner.predict_proba()[:, 1].sum())
    uncorrected, predicted, expected = (
        np.reshape(counts, (2, 3)).mean(axis=0) / (labels == "fraud").sum()
    )
    assert uncorrected > 2 and predicted < 1.4 and 0.6 < expected < 1.7
    np.testing.assert_allclose(learner.predict_proba([7]), learner.predict_proba()[[7]], atol=1e-5)
