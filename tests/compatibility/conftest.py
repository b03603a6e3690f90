import numpy as np
import pytest
from scipy.special import softmax

import alenv
from alenv.classifiers.posterior import Posterior


class Ridge(alenv.Classifier):
    """A fixed classifier, so that recorded queries do not depend on changes to `bayes`."""

    def fit(self, nodes, soft_labels, weights, rng):
        points = self.graph.propagate(np.asarray(self.graph.features, np.float32))
        basis = np.linalg.qr(points)[0].T * np.float32(len(points) ** 0.5)
        covariance = np.linalg.inv(8 * np.eye(8) + basis[:, nodes] @ basis[:, nodes].T)
        probabilities = softmax(5 * basis.T @ covariance @ basis[:, nodes] @ soft_labels, axis=1)
        posterior = Posterior(basis, covariance.astype(np.float32), slice(None), basis, 1.0, {})
        return alenv.Prediction(probabilities.astype(np.float32), points, posterior)


@pytest.fixture(scope="session")
def ridge():
    return Ridge()
