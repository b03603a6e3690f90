import numpy as np
import pytest

from alenv.utils.arrays import invert_positive_definite


@pytest.mark.parametrize("size", [1, 4, 5, 19])
def test_blockwise_inverse_matches_numpy(size, monkeypatch):
    monkeypatch.setattr("alenv.utils.arrays.MAX_LAPACK_SIZE", 4)
    factor = np.random.default_rng(size).standard_normal((size, size))
    matrix = factor @ factor.T + np.eye(size)
    inverse, log_determinant = invert_positive_definite(matrix)
    np.testing.assert_allclose(inverse, np.linalg.inv(matrix), atol=1e-10)
    assert log_determinant == pytest.approx(np.linalg.slogdet(matrix)[1])
