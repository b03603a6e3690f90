import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from alenv.classifiers.posterior import LOOKAHEAD_NOISE, Lookahead


@given(st.integers(0, 999), st.lists(st.integers(0, 24), max_size=4))
def test_reduction_equals_refitting_with_each_candidate(seed, assumed):
    rng = np.random.default_rng(seed)
    points, importance = rng.normal(size=(5, 25)), rng.random(25)
    root = rng.normal(size=(5, 5))
    precision = root @ root.T + np.eye(5)

    def variances(labelled):
        known = points[:, labelled] @ points[:, labelled].T / LOOKAHEAD_NOISE
        return np.diag(points.T @ np.linalg.inv(precision + known) @ points)

    lookahead = Lookahead(points, np.linalg.inv(precision), (points * importance) @ points.T)
    for candidate in assumed:
        lookahead.assume(candidate)
    expected = [importance @ (variances(assumed) - variances([*assumed, i])) for i in range(25)]
    np.testing.assert_allclose(lookahead.reduction, expected, atol=1e-8)
    np.testing.assert_allclose(lookahead.variance, variances(assumed), atol=1e-8)
