"""The backbones against PyG's own layers on explicit edges, and the contract that all share."""

from functools import cache, partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch_geometric.inspector
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from torch_geometric import nn

import alenv
from alenv.classifiers import make_classifier
from alenv.classifiers.module import PyGModule
from alenv.classifiers.neural import convolutions, han, trainer
from alenv.graph import PathOperator
from alenv.graph.neighbours import sample_neighbours

CUSTOM = PyGModule(partial(nn.GraphSAGE, hidden_channels=8, num_layers=2), epochs=25)
NEURAL = ["gcn", "sage", "appnp", "han", pytest.param(CUSTOM, id="custom")]
ALL = ["sgc", *NEURAL]


@cache
def build_plain_graph(features=True):
    """Three planted classes, and an isolated last node."""
    rng, labels = np.random.default_rng(0), np.arange(120) % 3
    starts = rng.integers(117, size=300)
    destinations = 3 * rng.integers(39, size=300) + starts % 3
    x = rng.standard_normal((120, 6)) + 2 * np.eye(6)[labels] if features else None
    edges = {("node", "to", "node"): (starts, destinations)}
    return alenv.build_graph({"node": 120}, edges, features=x, labels=labels)


def get_edge_index(graph):
    return torch.tensor(np.stack(graph.operators[0].hops[0].nonzero())).long()


def fit_first(classifier, graph, count=30, seed=0, weights=None):
    nodes = np.arange(count)
    soft_labels = np.eye(len(graph.classes), dtype=np.float32)[graph.labels[nodes]]
    weights = np.ones(count, np.float32) if weights is None else weights
    return classifier.fit(nodes, soft_labels, weights, np.random.default_rng(seed))


def compute_accuracy(prediction, graph):
    return (prediction.probabilities.argmax(axis=1) == graph.labels)[30:].mean()


def test_sgc_is_logistic_regression_on_sgconv():
    graph = build_plain_graph()
    classifier = make_classifier("sgc(weight_decay=0.002)", graph)
    width = classifier.compute_inputs().shape[1]
    layer = nn.SGConv(width, width, K=2, bias=False)
    torch.nn.init.eye_(layer.lin.weight)
    x = layer(torch.tensor(classifier.compute_inputs()), get_edge_index(graph))
    x = torch.nn.functional.normalize(x).detach().double().numpy()
    weights = np.linspace(0.2, 2, 30, dtype=np.float32)
    reference = LogisticRegression(alpha=0.002 * weights.sum(), fit_intercept=False, tol=1e-9)
    reference.fit(x[:30], graph.labels[:30], sample_weight=weights)
    actual = fit_first(classifier, graph, weights=weights).probabilities
    np.testing.assert_allclose(actual, reference.predict_proba(x), atol=0.01)


@pytest.mark.parametrize("name", ["gcn", "sage", "appnp"])
def test_logits_equal_pyg_message_passing(name):
    graph = build_plain_graph()
    classifier = make_classifier(name, graph)
    prediction = fit_first(classifier, graph)
    network, edges = prediction.model.network, get_edge_index(graph)
    x = torch.tensor(classifier.compute_network_inputs())
    if name == "appnp":
        expected = nn.APPNP(K=10, alpha=0.1)(network.mlp(x), edges)
    else:
        expected = network.second(network.first(x, edges).relu(), edges)
    np.testing.assert_allclose(prediction.embeddings, expected.detach(), atol=1e-4)


def test_han_equals_hanconv_on_the_whole_graph():
    graph = build_plain_graph()
    classifier = make_classifier("han(neighbours=64)", graph)
    prediction = fit_first(classifier, graph)
    network, x = prediction.model.network, torch.tensor(classifier.compute_network_inputs())
    edges = torch.cat([get_edge_index(graph), torch.arange(120).repeat(2, 1)], dim=1)
    np.testing.assert_allclose(prediction.embeddings, network(x, x, [edges]).detach(), atol=1e-4)


def test_chunked_han_approximates_full_han(small_graph, monkeypatch):
    classifier = make_classifier("han", small_graph)
    whole = fit_first(classifier, small_graph)
    monkeypatch.setattr(han, "MAX_CHUNK_SIZE", 160)
    chunked = classifier.predict(whole.model)
    np.testing.assert_allclose(chunked.probabilities, whole.probabilities, atol=0.05)


@pytest.mark.parametrize("name", ["gcn", "sage", "appnp"])
@pytest.mark.parametrize("min_fill", [0, 1])
def test_receptive_field_logits_equal_full_graph_logits(name, min_fill, small_graph, monkeypatch):
    monkeypatch.setattr(convolutions, "MIN_DENSE_FILL", min_fill)
    monkeypatch.setattr(convolutions, "CHUNK_ENTRIES", 600)
    classifier = make_classifier(f"{name}(epochs=3)", small_graph)
    prediction, nodes = fit_first(classifier, small_graph), np.array([250, 3, 77, 12, 140])
    restricted = classifier.build_forward(nodes)(prediction.model.network)
    np.testing.assert_allclose(restricted.detach(), prediction.embeddings[nodes], atol=1e-4)


@pytest.mark.parametrize("spec", ALL)
def test_learns_on_plain_featureless_and_typed_graphs(spec):
    typed = alenv.load_graph("synthetic(nodes=300, classes=3, signal=4, homophily=0.9, degree=8)")
    for graph in (build_plain_graph(), build_plain_graph(False), typed):
        assert compute_accuracy(fit_first(make_classifier(spec, graph), graph), graph) > 0.75


@pytest.mark.parametrize("spec", ALL)
def test_few_labels_keep_the_output_width(spec):
    graph = build_plain_graph()
    classifier = make_classifier(spec, graph)
    for count, weights in [(0, None), (2, np.zeros(2, np.float32))]:
        unlabelled = fit_first(classifier, graph, count, weights=weights).probabilities
        np.testing.assert_allclose(unlabelled, np.full((120, 3), 1 / 3), rtol=1e-6)
    one = fit_first(classifier, graph, 1).probabilities
    assert one.shape == (120, 3) and one[0].argmax() == 0


@pytest.mark.parametrize("spec", ALL)
def test_fit_is_independent_of_torch_global_state(spec):
    graph, state = build_plain_graph(), torch.get_rng_state()
    expected = fit_first(make_classifier(spec, graph), graph).probabilities
    assert torch.equal(state, torch.get_rng_state())
    for mode in (torch.no_grad, torch.inference_mode):
        torch.rand(1)
        with mode():
            again = fit_first(make_classifier(spec, graph), graph).probabilities
        np.testing.assert_array_equal(again, expected)
    on_device = fit_first(make_classifier(spec, graph, "cpu:0"), graph).probabilities
    np.testing.assert_allclose(on_device, expected, atol=1e-3)


def test_seed_changes_network_and_zero_weight_drops_label():
    graph = build_plain_graph()
    classifier = make_classifier("gcn", graph)
    first = fit_first(classifier, graph, 10).embeddings
    assert np.abs(first - fit_first(classifier, graph, 10, seed=1).embeddings).max() > 0.01
    padded = fit_first(classifier, graph, 20, weights=np.repeat(np.float32([1, 0]), 10)).embeddings
    np.testing.assert_allclose(padded, first, atol=0.01)


def test_module_accepts_instance_class_or_name():
    graph, module = build_plain_graph(), nn.GCN(6, 8, 2, 3)
    weights = [parameter.clone() for parameter in module.parameters()]
    lazy, named = nn.GCN(-1, 8, 2, 3), "torch_geometric.nn:GAT(hidden_channels=8, num_layers=1)"
    for spec in (*(PyGModule(each, epochs=40) for each in (module, lazy)), nn.SGConv, named):
        assert compute_accuracy(fit_first(make_classifier(spec, graph), graph), graph) > 0.9
    assert all(map(torch.equal, weights, module.parameters(), strict=True))


def test_module_output_is_trimmed_to_known_classes():
    learner = alenv.ActiveLearner(
        build_plain_graph(), "entropy", PyGModule(nn.GCN(6, 8, 2, 3), epochs=5)
    )
    learner.teach([0, 1], ["a", "b"])
    assert learner.predict_proba().shape == (120, 2)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("sgc(hops=-1)", "hops must"),
        ("sgc(weight_decay=0)", "weight_decay must"),
        ("gcn(dropout='x')", "dropout must"),
        ("gcn(layers=3)", "Its settings"),
        ("han(width=10)", "multiple of heads"),
        (3, "not a classifier"),
        (nn.GCN(5, 8, 2, 3), "failed on 6 features"),
        (nn.GCN(6, 8, 2, 2), "must return logits"),
        (nn.GCN, "in_channels and out_channels"),
    ],
)
def test_invalid_spec_raises_input_error(spec, message):
    graph = build_plain_graph()
    with pytest.raises(alenv.InputError, match=message):
        fit_first(make_classifier(spec, graph), graph)


def test_unsupported_python_gives_one_line_error(monkeypatch):
    def fail(*arguments):
        raise TypeError("_eval_type() missing 1 required positional argument: 'type_params'")

    monkeypatch.setattr(trainer, "sys", SimpleNamespace(version_info=(3, 15)))
    make_classifier("gcn", build_plain_graph())
    monkeypatch.setattr(torch_geometric.inspector, "eval_type", fail)
    with pytest.raises(alenv.InputError, match=r"^[^\n]*needs Python 3\.14[^\n]*3\.15[^\n]*$"):
        make_classifier("gcn", build_plain_graph())


@given(st.integers(0, 999), st.integers(1, 12), st.floats(0, 0.5))
def test_sampled_neighbours_are_capped_and_include_likely_endpoints(seed, cap, density):
    hop = (np.random.default_rng(seed).random((15, 9)) < density).astype(np.float32)
    operator = PathOperator([sparse.csr_array(hop), sparse.csr_array(hop).T])
    actual = sample_neighbours(operator, cap).toarray()
    forward, backward = (h / np.maximum(h.sum(axis=1, keepdims=True), 1) for h in (hop, hop.T))
    likeliest_path = (forward[:, :, None] * backward).max(axis=1)
    assert actual.sum(axis=1).max() <= cap
    assert not actual[likeliest_path == 0].any()
    assert actual[likeliest_path > 1.001 / cap].all()
