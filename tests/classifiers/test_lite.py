import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from alenv.classifiers import lite, make_classifier
from alenv.classifiers.bayes.kernel_weights import PRIOR_NOISE, smooth_noise


def dense_fit(rows, nodes, soft_labels, weights, rounds):
    """The module's equations, by inverting whole precision matrices."""
    x, classes = rows[nodes], soft_labels.shape[1]
    weighted = x.T * weights / smooth_noise(PRIOR_NOISE)
    precision = np.eye(rows.shape[1]) + weighted @ x
    start = mean = np.linalg.solve(precision, weighted @ (soft_labels - 1 / classes))
    unlabelled = rows * (np.arange(rows.shape[1]) < rows.shape[1] - 1)
    share = lite.PSEUDO_LABELS_PER_CLASS * classes / len(rows)

    def size(coefficients):
        return np.sqrt(np.square(rows @ coefficients).mean())

    for _ in range(rounds):
        predictions = softmax(lite.PSEUDO_SHARPNESS * rows @ mean / size(mean), axis=1)
        pull = share * unlabelled.T @ (predictions - 1 / classes - rows @ start)
        shift = np.linalg.solve(precision + share * unlabelled.T @ unlabelled, pull)
        mean = start + np.vstack([shift[:-1], np.zeros(classes)])
    logits = lite.SHARPNESS * (size(start) / size(mean)) ** lite.SHRINKAGE_POWER * rows @ mean
    return softmax(logits, axis=1), np.linalg.inv(precision)


@given(seed=st.integers(0, 999), count=st.integers(2, 120), rounds=st.integers(0, 2))
def test_updates_match_dense_formula(small_graph, seed, count, rounds):
    classifier = make_classifier(f"bayes-lite(self_training={rounds})", small_graph)
    rng = np.random.default_rng(seed)
    labels = (
        rng.choice(300, count, replace=False),
        rng.dirichlet([0.2] * 3, count),
        rng.random(count),
    )
    prediction = classifier.fit(*labels, rng)
    probabilities, covariance = dense_fit(classifier.rows.astype(float), *labels, rounds)
    np.testing.assert_allclose(prediction.probabilities, probabilities, atol=1e-3)
    np.testing.assert_allclose(prediction.posterior.covariance, covariance, atol=1e-4)


def test_prior_is_uniform_over_classes(small_graph):
    labels = np.zeros(0, int), np.zeros((0, 4)), np.zeros(0)
    prediction = make_classifier("bayes-lite", small_graph).fit(*labels, None)
    assert prediction.probabilities == pytest.approx(np.full((300, 4), 0.25))
