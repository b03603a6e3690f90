import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.kernel_ridge import KernelRidge

import alenv
from alenv.classifiers import make_classifier
from alenv.classifiers.bayes import model
from alenv.utils import memory

NO_SELF_TRAINING = "bayes(self_training=0)"


@pytest.fixture
def fit_first(small_graph, fit_labels):
    def fit(count, *arguments, **keywords):
        return fit_labels(small_graph, small_graph.labels, np.arange(count), *arguments, **keywords)

    return fit


@pytest.mark.parametrize("count", [20, 200], ids=["linear kernels", "all kernels"])
def test_outputs_equal_kernel_ridge_regression(small_graph, fit_first, count):
    nodes, weights = np.arange(count), np.random.default_rng(0).uniform(0.3, 1, count)
    fit = fit_first(count, weights, NO_SELF_TRAINING).fit
    assert count < 150 or fit.mixture.kernels
    assert not fit.mixture.groupings
    kernel = fit.mixture.compute_matrix(np.arange(300), nodes).astype(np.float64)
    targets = np.eye(3)[small_graph.labels[nodes]] - 1 / 3

    def predict_ridge(rows):
        regression = KernelRidge(alpha=fit.mixture.noise, kernel="precomputed")
        regression.fit(kernel[np.ix_(rows, rows)], targets[rows], weights[rows])
        return regression.predict(kernel[:, rows])

    np.testing.assert_allclose(
        fit.function.evaluate(slice(None)).T, predict_ridge(nodes), atol=1e-3
    )
    expected = predict_ridge(np.delete(nodes, 7))[7]
    np.testing.assert_allclose(fit.solver.predict_held_out(nodes)[7], expected, atol=1e-3)
    expected = [predict_ridge(nodes[:last])[last] for last in nodes[-4:]]
    np.testing.assert_allclose(fit.solver.predict_prequential(4), expected, atol=1e-3)


@pytest.mark.parametrize("max_exact", [3000, 100], ids=["exact", "projected"])
@pytest.mark.parametrize("output", ["classes", "numbers"])
def test_incremental_refit_equals_fit(
    small_graph, make_training_labels, monkeypatch, max_exact, output
):
    monkeypatch.setattr(model, "MAX_EXACT_LABELS", max_exact)
    labels = small_graph.labels
    if output == "numbers":
        labels = np.exp(labels + np.random.default_rng(0).normal(0, 0.1, 300))
        labels[153] *= 1e4
    bayes, prediction = make_classifier("bayes", small_graph, output=output), None
    for count in (3, 11, 12, 14, 152, 153, 160, 174):
        training = make_training_labels(labels, np.arange(count))
        prediction = bayes.refit(prediction, training)
        expected = bayes.fit(*training).probabilities
        np.testing.assert_allclose(prediction.probabilities, expected, atol=2e-3, rtol=2e-3)


def test_refit_uses_a_corrected_label(small_graph, make_training_labels):
    bayes = make_classifier("bayes", small_graph)
    labels = make_training_labels(small_graph.labels, np.arange(22))
    previous = bayes.fit(*labels)
    for index in (0, 21):
        corrected = labels._replace(soft_labels=labels.soft_labels.copy())
        corrected.soft_labels[index] = np.roll(labels.soft_labels[index], 1)
        expected = bayes.fit(*corrected).probabilities
        assert np.abs(expected - previous.probabilities).max() > 0.05
        actual = bayes.refit(previous, corrected).probabilities
        np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_projected_solver_approximates_exact_solver(fit_first, monkeypatch):
    exact = fit_first(200)
    monkeypatch.setattr(model, "MAX_EXACT_LABELS", 100)
    projected = fit_first(200)
    np.testing.assert_allclose(projected.probabilities, exact.probabilities, atol=0.03)
    np.testing.assert_allclose(projected.loo_predictions, exact.loo_predictions, atol=0.03)
    expected = exact.compute_attributions(250)
    np.testing.assert_allclose(projected.compute_attributions(250), expected, atol=0.01)


def test_lazy_rows_equal_rows_of_full_prediction(fit_first):
    prediction, rows = fit_first(160), np.array([250, 3, 199])
    actual = prediction.get_probabilities(rows)
    np.testing.assert_allclose(actual, prediction.probabilities[rows], atol=1e-5)


def test_attributions_sum_to_output(small_graph, fit_first):
    prediction = fit_first(30, spec=NO_SELF_TRAINING)
    predicted = prediction.probabilities[100].argmax()
    attributions = prediction.compute_attributions(100)
    output = prediction.fit.function.evaluate(np.array([100]))[predicted, 0]
    assert attributions.sum() == pytest.approx(output, abs=1e-4)
    assert small_graph.labels[attributions.argmax()] == predicted


def test_no_labels_give_uniform_probabilities(fit_first):
    np.testing.assert_allclose(fit_first(0).refine().probabilities, 1 / 3)


def test_zero_weight_drops_label(fit_first):
    actual = fit_first(20, np.arange(20) < 12).refine().probabilities
    np.testing.assert_allclose(actual, fit_first(12).refine().probabilities, atol=1e-6)


@settings(max_examples=8)
@given(st.integers(1, 30), st.integers(0, 40), st.booleans(), st.integers(0, 99))
def test_any_tiny_graph_gives_probabilities(node_count, edge_count, has_features, seed):
    rng = np.random.default_rng(seed)
    graph = alenv.build_graph(
        {"n": node_count},
        {("n", "e", "n"): rng.integers(node_count, size=(2, edge_count))},
        features=rng.integers(2, size=(node_count, 2)) if has_features else None,
    )
    learner = alenv.ActiveLearner(graph, classes=["a", "b", "c"])
    for _ in range(3):
        nodes = learner.query(2)
        learner.teach(nodes, rng.choice(["a", "b"], len(nodes)))
        probabilities = learner.view.prediction.refine().probabilities
        np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-5)


def test_torch_device_gives_same_prediction(fit_first, torch_device):
    actual = fit_first(30, device=torch_device).probabilities
    np.testing.assert_allclose(actual, fit_first(30).probabilities, atol=1e-5)


def test_graph_too_large_for_memory_is_refused(monkeypatch):
    graph = alenv.load_graph("synthetic", nodes=400, seed=12345)
    monkeypatch.setattr(memory, "get_available_memory", lambda: 100_000)
    with pytest.raises(alenv.InputError, match=r"Preparing bayes.*nodes would fit"):
        make_classifier("bayes", graph)
