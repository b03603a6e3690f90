import numpy as np
import pytest

SHARES = {"two classes": [0.96, 0.04], "three classes": [0.85, 0.1, 0.05]}


@pytest.fixture(scope="module", params=SHARES)
def problem(request, build_table_graph):
    rng, shares = np.random.default_rng(0), SHARES[request.param]
    labels = rng.choice(len(shares), 1500, p=shares)
    return build_table_graph(rng.normal(size=(1500, 4)) + 1.2 * np.eye(4)[labels]), labels


def test_balanced_list_does_not_overpredict_rare_classes(problem, fit_labels):
    (graph, labels), rng, counts = problem, np.random.default_rng(0), []
    members = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    for _ in range(6):
        nodes = rng.permutation(np.concatenate([rng.choice(each, 40, False) for each in members]))
        base = fit_labels(graph, labels, nodes)
        predictions = (each.probabilities.argmax(axis=1) for each in (base, base.refine()))
        counts.append([np.count_nonzero(each) for each in predictions])
    before, after = np.mean(counts, axis=0)
    assert before > 2 * np.count_nonzero(labels) > after


@pytest.mark.parametrize("seed", range(3))
def test_random_labels_are_not_corrected(problem, fit_labels, seed):
    base = fit_labels(*problem, np.random.default_rng(seed).permutation(1500)[:280])
    assert base.refine() is base


def test_labels_selected_near_the_boundary_are_not_corrected(build_table_graph, fit_labels):
    features = np.random.default_rng(0).normal(size=(1500, 2))
    nodes = np.argsort(np.abs(features[:, 0] - 1))[:280]
    base = fit_labels(build_table_graph(features), (features[:, 0] > 1).astype(int), nodes)
    assert base.refine() is base
