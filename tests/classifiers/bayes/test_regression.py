import numpy as np
import pytest
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score

from alenv.classifiers.bayes.regression import RegressionLink, Transform

FEATURES, NOISE = np.split(np.random.default_rng(1).normal(size=(1000, 7)), [6], axis=1)
LINEAR = 100 + 8 * FEATURES[:, 0] + 6 * FEATURES[:, 1] + 3 * NOISE[:, 0]
PRICES = np.exp(11 + 0.8 * FEATURES[:, 0] + 0.6 * FEATURES[:, 1] + 0.3 * NOISE[:, 0])
TRAIN, TEST = np.arange(150), np.arange(150, 1000)


@pytest.fixture(scope="module")
def graph(build_table_graph):
    return build_table_graph(FEATURES)


def compute_r2(prediction, labels):
    return r2_score(labels[TEST], prediction.probabilities[TEST, 0])


def test_link_gives_mean_of_transformed_normal():
    samples = 3 * np.sinh(np.random.default_rng(0).normal(2, 0.5, 100_000))
    link = RegressionLink(Transform(3), mean=2, residual_variance=0.25)
    assert link(np.zeros((1, 1))).item() == pytest.approx(samples.mean(), rel=0.01)


@pytest.mark.parametrize(
    "labels", [LINEAR, LINEAR - 100, PRICES], ids=["linear", "signed", "skewed"]
)
def test_mistyped_label_is_ignored_and_reported(graph, fit_labels, labels):
    mistyped = labels.copy()
    mistyped[0] *= 100
    clean, actual = (fit_labels(graph, each, TRAIN) for each in (labels, mistyped))
    assert compute_r2(actual, labels) > compute_r2(clean, labels) - 0.03
    assert compute_r2(actual.refine(), labels) > compute_r2(clean.refine(), labels) - 0.03
    assert np.flatnonzero(np.abs(actual.refine().loo_z_scores) > 5).tolist() == [0]


def test_extreme_labels_that_predict_each_other_are_kept(build_table_graph, fit_labels):
    is_extreme = np.arange(1000) % 30 == 0
    graph = build_table_graph(np.column_stack([FEATURES, is_extreme]))
    labels = 100.0 * is_extreme + NOISE[:, 0]
    assert compute_r2(fit_labels(graph, labels, TRAIN).refine(), labels) > 0.9


def test_skewed_labels_get_positive_predictions_and_proportional_intervals(graph, fit_labels):
    base = fit_labels(graph, PRICES, TRAIN)
    for prediction in (base, base.refine()):
        low, high = prediction.compute_interval(TEST, 0.9)
        means, is_covered = prediction.probabilities[TEST, 0], low <= PRICES[TEST]
        is_covered &= PRICES[TEST] <= high
        is_top = means > np.quantile(means, 0.9)
        assert low.min() >= 0
        assert 0.84 < is_covered.mean() < 0.96
        assert is_covered[is_top].mean() > 0.7
        assert (high - low)[is_top].mean() > 2 * np.median(high - low)


def test_intervals_widen_where_noise_is_large(graph, fit_labels):
    is_noisy = FEATURES[:, 2] > 0
    labels = FEATURES[:, 0] + np.where(is_noisy, 1, 0.2) * NOISE[:, 0]
    low, high = fit_labels(graph, labels, np.arange(280)).refine().compute_interval(TEST, 0.9)
    widths = high - low
    assert widths[is_noisy[TEST]].mean() > 1.3 * widths[~is_noisy[TEST]].mean()


@pytest.mark.parametrize("case", ["correlated", "heavy-tailed"])
def test_linear_target_is_level_with_ridge(build_table_graph, fit_labels, case):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(1000, 20))
    features = features + 3 * NOISE if case == "correlated" else np.exp(1.5 * features)
    labels = features[:, 0] - features[:, 1] + 0.1 * rng.normal(size=1000)
    expected = RidgeCV().fit(features[TRAIN], labels[TRAIN]).score(features[TEST], labels[TEST])
    prediction = fit_labels(build_table_graph(features), labels, TRAIN).refine()
    assert compute_r2(prediction, labels) > expected - 0.02


@pytest.mark.parametrize("count", [0, 1, 2, 15])
def test_constant_labels_give_unbounded_intervals(graph, fit_labels, count):
    prediction = fit_labels(graph, np.full(1000, 7.0), np.arange(count)).refine()
    low, high = prediction.compute_interval(TEST, 0.9)
    assert (low == -np.inf).all() and (high == np.inf).all()
    assert np.isfinite(prediction.std).all()
    np.testing.assert_allclose(prediction.probabilities, 7 if count else 0)
