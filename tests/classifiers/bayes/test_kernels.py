import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel

from alenv.classifiers.bayes.kernels import GaussianKernel, LinearKernel, WalkKernel


@given(st.integers(1, 40), st.integers(0, 99))
def test_each_kernel_equals_its_dense_formula(count, seed):
    rng, rows = np.random.default_rng(seed), np.arange(count)
    points = rng.normal(size=(count, 3)).astype(np.float32)
    step = np.triu(rng.random((count, count)) < 0.1).astype(np.float32) / 3
    step += step.T
    walks = 0.2 * np.eye(count) + step + 2 * step @ step
    centres = rng.permutation(count)[: count // 2 + 1]
    dual = rng.normal(size=(len(centres), 2)).astype(np.float32)
    for kernel, matrix in [
        (LinearKernel(points), points @ points.T),
        (LinearKernel(sparse.csr_array(step)), step @ step.T),
        (GaussianKernel(points, 0.7), rbf_kernel(points, gamma=0.7)),
        (GaussianKernel(points, 9.0), rbf_kernel(points, gamma=9.0)),
        (WalkKernel(sparse.csr_array(step)), walks @ walks.T),
    ]:
        expected = matrix[:, centres]
        np.testing.assert_allclose(kernel.compute_matrix(rows, centres), expected, atol=1e-4)
        actual = kernel.apply_dual(rows, centres, dual)
        np.testing.assert_allclose(actual, expected @ dual, atol=1e-3)
