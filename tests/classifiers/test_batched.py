import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose

import alenv
from alenv.classifiers import make_classifier

GRAPH = "synthetic(nodes=300, classes=4, features=16, metapaths=['item-item'], homophily={})"


def fit(classifier, graph, nodes, weights=None):
    weights = np.ones(len(nodes), np.float32) if weights is None else weights
    labels = np.eye(4, dtype=np.float32)[graph.labels[nodes]]
    return classifier.fit(nodes, labels, weights, np.random.default_rng(0))


@pytest.mark.parametrize("homophily", [0.1, 0.8])
def test_predictions_and_variances_are_closer_to_bayes_than_those_of_bayes_lite(homophily):
    graph = alenv.load_graph(GRAPH.format(homophily))
    names = "bayes", "bayes-batch", "bayes-lite(self_training=2)"
    classifiers, errors = [make_classifier(name, graph) for name in names], []
    for seed in range(5):
        nodes = np.random.default_rng(seed).permutation(300)[:40]
        expected, batched, lite = (fit(classifier, graph, nodes) for classifier in classifiers)
        errors.append(
            [abs(p.probabilities - expected.probabilities).mean() for p in (batched, lite)]
        )
        variances = [p.posterior.lookahead(None, None).variance for p in (batched, expected)]
        assert np.corrcoef(*variances)[0, 1] > 0.9
    batched_error, lite_error = np.mean(errors, axis=0)
    assert batched_error < lite_error / 2


@pytest.mark.parametrize("label_count", [0, 1, 20])
def test_labels_with_weight_zero_have_no_effect(small_graph, label_count):
    classifier, nodes = make_classifier("bayes-batch", small_graph), np.arange(30)
    actual = fit(classifier, small_graph, nodes, np.float32(nodes < label_count))
    expected = fit(classifier, small_graph, nodes[:label_count])
    assert_allclose(actual.probabilities, expected.probabilities, atol=1e-3, equal_nan=False)


@pytest.mark.parametrize("block_size", [1, 4])
def test_tensor_batch_with_unused_classes_equals_single_numpy_episodes(
    torch_device, block_size, monkeypatch
):
    monkeypatch.setattr("alenv.utils.batches.BLOCK_EPISODES", block_size)
    graphs = [GRAPH.format(0.8), "synthetic(nodes=200, classes=2, features=0)"]
    arguments = {"graphs": graphs, "nodes": 80, "classifier": "bayes-batch", "states": []}
    arguments |= {"initial_labels": 7, "batch_size": 2, "budget": 11}
    envs = gymnasium.make_vec(
        alenv.SAMPLED_ENV_ID, 6, output_format="torch", device=torch_device, **arguments
    )
    single = gymnasium.make(alenv.SAMPLED_ENV_ID, **arguments).unwrapped
    envs.reset(seed=0)
    for _ in range(4):
        envs.step(envs.action_masks().int().argmax(1))
    assert len(set(envs.view.num_classes.tolist())) > 1
    for index in range(6):
        single.reset(seed=index)
        for _ in range(4):
            single.step(single.view.pool[0])
        expected = single.view.probabilities
        assert_allclose(envs.view.episode(index).probabilities, expected, atol=5e-3)
