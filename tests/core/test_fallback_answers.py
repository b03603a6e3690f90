import numpy as np
import pytest

import alenv
from alenv.core.fallback_answers import find_fallback_answers


def sample_predictions(rng, shares, count):
    """Return one-hot labels with these class shares, and predictions that are mostly right."""
    labels = np.eye(len(shares))[rng.choice(len(shares), count, p=shares)]
    return labels, 0.5 * labels + 0.5 * rng.dirichlet(np.ones(len(shares)), count)


@pytest.mark.parametrize("seed", range(3))
def test_wrong_fallback_answers_are_marked(seed):
    rng, shares = np.random.default_rng(seed), np.full(4, 0.25)
    labels, predictions = sample_predictions(rng, shares, 400)
    answers = np.where(rng.random((400, 1)) < 0.5, np.eye(4)[2], labels)
    is_marked = find_fallback_answers(answers, predictions, *sample_predictions(rng, shares, 60))
    assert is_marked[(answers != labels).any(axis=1)].mean() > 0.9
    assert answers[is_marked, 2].all()
    assert answers[~is_marked, 2].sum() > 20


@pytest.mark.parametrize("seed", range(3))
def test_majority_class_is_no_fallback_beside_balanced_trusted_labels(seed):
    rng = np.random.default_rng(seed)
    labels, predictions = sample_predictions(rng, [0.9, 0.1], 400)
    trusted = sample_predictions(rng, [0.5, 0.5], 60)
    assert not find_fallback_answers(labels, predictions, *trusted).any()


def test_annotator_with_a_fallback_does_not_lower_accuracy():
    graph = alenv.load_graph("synthetic", nodes=600, classes=4, features=8, homophily=0.4)
    labels, gains = graph.labels, []
    for seed in range(4):
        rng, learner = np.random.default_rng(seed), alenv.ActiveLearner(graph)
        trusted, answered, test = np.split(rng.permutation(600), [20, 220])
        learner.teach(trusted, labels[trusted])
        baseline = (learner.predict(test) == labels[test]).mean()
        learner.teach(answered, np.where(rng.random(200) < 0.5, seed, labels[answered]), by="model")
        gains.append((learner.predict(test) == labels[test]).mean() - baseline)
    assert np.mean(gains) > 0
