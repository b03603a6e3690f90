import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

from alenv import InputError, to_numpy
from alenv.classifiers import TrainingLabels, make_classifier
from alenv.classifiers.neural.hgnn import Parameters, compute_gradients, initialise_parameters


def compute_logits(model, inputs, attended=slice(None)):
    hidden = (inputs @ model.convolution).relu()
    scores = ((hidden[:, attended] @ model.attention).tanh() @ model.query[0]).mean(dim=1)
    return torch.einsum("p,pnw->nw", scores.softmax(0), hidden) @ model.head + model.head_bias


@pytest.mark.parametrize("seed", range(3))
def test_gradients_equal_autograd(seed):
    rng = np.random.default_rng(seed)
    arrays = [rng.normal(0, 0.4, part.shape) for part in initialise_parameters(3, 5, 6, 4, rng)]
    inputs, targets = rng.normal(size=(3, 7, 5)), rng.random((7, 4))
    reference = Parameters(*(torch.tensor(array, requires_grad=True) for array in arrays))
    logits = compute_logits(reference, torch.tensor(inputs))
    cross_entropy(logits, torch.tensor(targets), reduction="sum").backward()
    model, node_weights = Parameters(*(a[None] for a in arrays)), np.full((1, 1, 1, 7), 1 / 7)
    gradients = compute_gradients(model, inputs[None], node_weights, targets[None])
    for actual, parameter in zip(gradients, reference, strict=True):
        np.testing.assert_allclose(actual[0], parameter.grad, atol=1e-9)


def test_fit_many_equals_separate_fits(small_graph):
    hgnn, rng = make_classifier("hgnn(epochs=5)", small_graph), np.random.default_rng(0)
    parts = [(np.arange(n), rng.dirichlet([0.3] * 3, n), rng.random(n)) for n in (7, 0, 20)]
    rows = rng.integers(300, size=(3, 50))
    batched = hgnn.fit_many(
        [TrainingLabels(*part, np.random.default_rng(1)) for part in parts], rows
    )
    for part, fit_rows, prediction in zip(parts, rows, batched, strict=True):
        separate = hgnn.fit(*part, np.random.default_rng(1))
        np.testing.assert_allclose(
            prediction.probabilities, separate.probabilities[fit_rows], atol=1e-3
        )


@pytest.mark.parametrize(
    "setting", ["epochs=-1", "width=0", "learning_rate=-1", "weight_decay='x'"]
)
def test_invalid_setting_raises_input_error(small_graph, setting):
    with pytest.raises(InputError, match=setting.partition("=")[0]):
        make_classifier(f"hgnn({setting})", small_graph)


@pytest.mark.parametrize("device", ["cpu", "cpu:0"])
def test_fit_equals_reference_network_trained_by_adam(small_graph, device):
    hgnn = make_classifier("hgnn(epochs=10)", small_graph, device=device)
    nodes, targets = np.arange(20), np.eye(3, dtype=np.float32)[small_graph.labels[:20]]
    prediction = hgnn.fit(nodes, targets, np.ones(20), np.random.default_rng(0))

    inputs, rng = torch.tensor(to_numpy(hgnn._inputs)), np.random.default_rng(0)
    start = initialise_parameters(3, inputs.shape[2], hgnn.width, 3, rng)
    model = Parameters(*(torch.tensor(array, requires_grad=True) for array in start))
    adam = torch.optim.Adam(model, lr=0.01, weight_decay=5e-4)
    for _ in range(10):
        adam.zero_grad()
        cross_entropy(compute_logits(model, inputs[:, nodes]), torch.tensor(targets)).backward()
        adam.step()
    expected = compute_logits(model, inputs, attended=nodes).softmax(dim=1).detach()
    assert np.abs(prediction.probabilities - expected.numpy()).max() < 1e-3


def test_no_weighted_labels_give_uniform_probabilities(small_graph):
    hgnn, rng = make_classifier("hgnn", small_graph), np.random.default_rng(0)
    for count in (0, 2):
        prediction = hgnn.fit(np.arange(count), np.eye(5)[:count], np.zeros(count), rng)
        np.testing.assert_allclose(prediction.probabilities, np.full((300, 5), 0.2), rtol=1e-5)
