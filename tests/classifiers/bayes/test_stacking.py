import numpy as np
import pytest
from sklearn.metrics import r2_score

import alenv
from alenv.classifiers.bayes import learners, pooling, prediction

FEATURES = np.random.default_rng(0).normal(size=(900, 12))
THRESHOLD_LABELS = (FEATURES[:, 0] > 0.5) + 2 * (FEATURES[:, 1] * (FEATURES[:, 2] > 0) > 0.2)
TRAIN, TEST = np.arange(400), np.arange(400, 900)


@pytest.fixture(scope="module")
def graph(build_table_graph):
    return build_table_graph(FEATURES)


@pytest.fixture(autouse=True)
def small_learners(monkeypatch):
    monkeypatch.setitem(learners.TREE_SETTINGS, "max_iter", 12)
    monkeypatch.setitem(learners.TREE_SETTINGS, "learning_rate", 0.4)
    monkeypatch.setattr(learners, "PERCEPTRON_EPOCHS", 5)


def test_trees_improve_threshold_labels_deterministically(graph, fit_labels):
    base, repeated = (fit_labels(graph, THRESHOLD_LABELS, TRAIN) for _ in range(2))
    refined = base.refine()
    lazy_rows = refined.get_probabilities(TEST[:5])
    before, after = (
        (each.probabilities.argmax(axis=1) == THRESHOLD_LABELS)[TEST].mean()
        for each in (base, refined)
    )
    assert after > before + 0.05
    out_of_fold = (refined.loo_predictions.argmax(axis=1) == THRESHOLD_LABELS[TRAIN]).mean()
    assert out_of_fold == pytest.approx(after, abs=0.06)
    np.testing.assert_allclose(lazy_rows, refined.probabilities[TEST[:5]], atol=1e-4)
    np.testing.assert_array_equal(repeated.refine().probabilities, refined.probabilities)


def test_merged_rare_classes_keep_their_ratio(graph, fit_labels, monkeypatch):
    monkeypatch.setattr(pooling, "MAX_CLASSES", 2)
    base = fit_labels(graph, THRESHOLD_LABELS, TRAIN)
    before, after = base.probabilities[TEST], base.refine().probabilities[TEST]
    assert np.abs(after - before).max() > 0.1
    np.testing.assert_allclose(after.sum(axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(after[:, 2] / after[:, 3], before[:, 2] / before[:, 3], rtol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_random_labels_add_no_learner(graph, fit_labels, seed):
    base = fit_labels(graph, np.random.default_rng(seed).integers(2, size=900), TRAIN)
    assert base.refine() is base


def test_trees_improve_a_step_function(graph, fit_labels):
    labels = THRESHOLD_LABELS.astype(float)
    base = fit_labels(graph, labels, TRAIN)
    before, after = (
        r2_score(labels[TEST], each.probabilities[TEST]) for each in (base, base.refine())
    )
    assert after > before + 0.05


def test_queries_do_not_train_learners(graph, monkeypatch):
    monkeypatch.delattr(prediction, "fit_stack")
    learner = alenv.ActiveLearner(graph)
    learner.teach(TRAIN, THRESHOLD_LABELS[TRAIN])
    assert len(learner.query(5)) == 5
