import numpy as np
import pytest

import alenv
from alenv.classifiers import TrainingLabels, make_classifier


@pytest.fixture(scope="session")
def build_table_graph():
    """Builds a graph whose edges are random, so that only `features` are informative."""

    def build(features, seed=0):
        count = features.shape[0]
        edges = np.random.default_rng(seed).integers(count, size=(2, 2 * count))
        return alenv.build_graph({"n": count}, {("n", "e", "n"): edges}, features=features)

    return build


@pytest.fixture(scope="session")
def make_training_labels():
    """Encodes the `labels` of `nodes`: integers as classes, floats as numbers."""

    def make(labels, nodes, weights=None):
        nodes = np.asarray(nodes)
        values = labels[nodes, None]
        if labels.dtype.kind == "i":
            values = np.eye(labels.max() + 1, dtype=np.float32)[labels[nodes]]
        weights = np.ones(len(nodes)) if weights is None else weights
        return TrainingLabels(nodes, values, weights, np.random.default_rng(0))

    return make


@pytest.fixture(scope="session")
def fit_labels(make_training_labels):
    """Prepares a classifier for `graph` and fits it to the `labels` of `nodes`."""

    def fit(graph, labels, nodes, weights=None, spec="bayes", device="cpu"):
        output = "classes" if labels.dtype.kind == "i" else "numbers"
        classifier = make_classifier(spec, graph, device, output=output)
        return classifier.fit(*make_training_labels(labels, nodes, weights))

    return fit
