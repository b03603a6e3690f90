import numpy as np
import pytest

import alenv
from alenv.classifiers import make_classifier

MIN_ACCURACIES = {
    "acm": {"bayes": 0.855, "hgnn": 0.82},
    "aminer": {"bayes": 0.66, "hgnn": 0.60},
}


@pytest.mark.parametrize("name", MIN_ACCURACIES)
def test_accuracy_from_25_random_labels(data, make_training_labels, name):
    graph, rng = alenv.load_graph(name), np.random.default_rng(0)
    samples = [rng.choice(graph.num_nodes, 525, replace=False) for _ in range(20)]
    fits = [make_training_labels(graph.labels, sample[:25]) for sample in samples]
    test_rows = np.array(samples)[:, 25:]
    for spec, min_accuracy in MIN_ACCURACIES[name].items():
        predictions = make_classifier(spec, graph).fit_many(fits, test_rows)
        predicted = np.array([each.probabilities.argmax(axis=1) for each in predictions])
        assert (predicted == graph.labels[test_rows]).mean() >= min_accuracy, spec
