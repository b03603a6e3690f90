import numpy as np
import pytest
from scipy import stats

from alenv.classifiers.bayes import kernel_weights
from alenv.classifiers.bayes.kernel_weights import fit_group_shares, fit_kernel_weights
from alenv.classifiers.bayes.links import DEFAULT_SHARPNESS, fit_sharpness
from alenv.classifiers.bayes.self_training import compute_self_training_strength


def test_evidence_equals_ratio_of_gaussian_densities(monkeypatch):
    monkeypatch.setattr(kernel_weights, "MAX_STEPS", 1)
    rng = np.random.default_rng(0)
    rows, priors = rng.normal(size=(2, 4, 15)) / 2, np.array([0.3, 0.7])
    targets, weights = np.eye(2)[rng.integers(2, size=15)] - 0.5, rng.uniform(0.5, 1, 15)
    null = kernel_weights.PRIOR_OFFSET + np.diag(kernel_weights.PRIOR_NOISE / weights)
    kernel = null + np.einsum("v,vki,vkj->ij", priors, rows, rows)

    def compute_log_density(covariance):
        column = targets[:, 0]
        scale = column @ np.linalg.solve(covariance, column) / 15
        return stats.multivariate_normal(cov=scale * covariance).logpdf(column)

    fitted = fit_kernel_weights(rows.mT @ rows, targets, weights, priors, np.diag(1 / weights))
    expected = compute_log_density(kernel) - compute_log_density(null)
    assert fitted.evidence == pytest.approx(expected, abs=1e-4)


def test_weight_moves_to_kernel_that_explains_labels():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(3, 8, 80)) / 8**0.5
    targets = np.eye(3)[rows[1, :3].argmax(axis=0)] - 1 / 3
    fitted, shuffled = (
        fit_kernel_weights(rows.mT @ rows, each, np.ones(80), np.full(3, 1 / 3), np.eye(80))
        for each in (targets, rng.permutation(targets))
    )
    assert fitted.kernels[1] > 0.6
    assert fitted.evidence > 10
    assert shuffled.evidence < 1


@pytest.mark.parametrize("share", [0, 0.4, 0.9])
def test_group_share_recovers_intraclass_correlation(share):
    rng, ids = np.random.default_rng(0), np.arange(240) // 4
    targets = share**0.5 * rng.normal(size=(60, 3))[ids]
    targets += (1 - share) ** 0.5 * rng.normal(size=(240, 3))
    matrices = [ids[:, None] == ids]
    actual = fit_group_shares(
        np.zeros((240, 240)), matrices, [np.full(5, 0.2)], targets, np.ones(240)
    )
    assert actual == pytest.approx([share], abs=0.1)


@pytest.mark.parametrize("factor", [1.5, 5, 12])
def test_sharpness_recovers_generating_factor(factor):
    rng = np.random.default_rng(0)
    outputs = rng.normal(size=(4, 2000)) / 4
    labels = np.eye(4)[(factor * outputs + rng.gumbel(size=outputs.shape)).argmax(axis=0)]
    assert fit_sharpness(outputs, labels) == pytest.approx(factor, rel=0.15)
    assert fit_sharpness(outputs[:, :0], labels[:0]) == pytest.approx(DEFAULT_SHARPNESS, rel=0.15)


def test_self_training_requires_labels_that_predict_each_other():
    labels = np.eye(3)[np.arange(30) % 3]
    assert compute_self_training_strength(labels.T, labels) == 1
    assert compute_self_training_strength(np.roll(labels.T, 1, axis=0), labels) == 0
