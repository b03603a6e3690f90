import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, f1_score, log_loss, recall_score

from alenv.core import metrics


@given(seed=st.integers(0, 1000), nodes=st.integers(1, 40), classes=st.integers(2, 9))
def test_metrics_match_scikit_learn(seed, nodes, classes):
    rng = np.random.default_rng(seed)
    scored = rng.dirichlet(np.ones(classes), nodes), rng.integers(classes, size=nodes)
    labels, predictions = scored[1], scored[0].argmax(axis=1)
    loss = log_loss(labels, scored[0], labels=range(classes))
    assert metrics.accuracy(*scored) == pytest.approx(
        f1_score(labels, predictions, average="micro")
    )
    assert metrics.macro_f1(*scored) == pytest.approx(
        f1_score(labels, predictions, average="macro")
    )
    assert metrics.log_likelihood(*scored) == pytest.approx(-loss)
    recall = recall_score(labels, predictions, labels=np.unique(labels), average="macro")
    assert metrics.balanced_accuracy(*scored) == pytest.approx(recall)


@given(seed=st.integers(0, 1000), classes=st.integers(2, 6))
def test_soft_metrics_match_formulas_and_batches_match_episodes(seed, classes):
    rng = np.random.default_rng(seed)
    batch, truths = rng.dirichlet(np.ones(classes), (3, 20)), rng.integers(classes, size=(3, 20))
    p, y = batch[0], truths[0]
    recalls = [p[y == c, c].mean() for c in set(y)]
    scores = [2 * p[y == c, c].sum() / ((y == c).sum() + p[:, c].sum()) for c in set(y)]
    assert metrics.soft_accuracy(p, y) == pytest.approx(p[range(20), y].mean())
    assert metrics.soft_balanced_accuracy(p, y) == pytest.approx(np.mean(recalls))
    assert metrics.soft_macro_f1(p, y) == pytest.approx(np.mean(scores))
    for metric in metrics.CLASSIFICATION_METRICS:
        assert metric(batch, truths) == pytest.approx(list(map(metric, batch, truths, strict=True)))


@given(seed=st.integers(0, 1000))
def test_tensor_metrics_match_numpy_with_tied_scores(seed):
    rng = np.random.default_rng(seed)
    probabilities = rng.integers(1, 5, (2, 12, 3)) / 4
    classes, flags = rng.integers(3, size=(2, 12)), rng.integers(2, size=(2, 12, 3))
    labels = dict.fromkeys(metrics.CLASSIFICATION_METRICS, classes) | {
        metrics.r2: rng.random((2, 12))
    }
    labels |= {metrics.average_precision: flags, metrics.brier_gain: flags}
    for metric, truth in labels.items():
        actual = metric(torch.tensor(probabilities), torch.tensor(truth))
        assert actual.numpy() == pytest.approx(metric(probabilities, truth)), metric.__name__
    expected = average_precision_score(flags[0], probabilities[0], average="micro")
    assert metrics.average_precision(probabilities, flags)[0] == pytest.approx(expected)


@pytest.mark.parametrize("convert", [np.array, torch.tensor])
def test_advantages_standardise_over_counted_episodes(convert):
    rewards, counted = convert([[1.0, 3.0, 5.0]]), convert([[True, True, False]])
    assert metrics.advantages(rewards, counted)[0].tolist() == pytest.approx([-1, 1, 3], abs=1e-3)
    expected = [-(1.5**0.5), 0, 1.5**0.5]
    assert metrics.advantages(rewards)[0].tolist() == pytest.approx(expected, abs=1e-3)
