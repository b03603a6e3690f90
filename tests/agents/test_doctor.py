"""DOCTOR's scores against autograd and brute force, and its basis against dense eigenvectors."""

import gymnasium
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax
from torch.autograd.functional import hessian, jacobian

import alenv
from alenv_agents.doctor import (
    Doctor,
    binary_scores,
    eigenbasis,
    multiclass_scores,
    regression_scores,
    scores,
)


def make_disconnected_graph(nodes, pairs, features=0, seed=0):
    """One random component, and `pairs` components of two nodes."""
    rng = np.random.default_rng(seed)
    chain = np.stack([np.arange(nodes - 1), np.arange(1, nodes)])
    small = nodes + np.arange(2 * pairs).reshape(2, pairs)
    edges = np.hstack([chain, rng.integers(nodes, size=(2, nodes)), small])
    size = nodes + 2 * pairs
    x = rng.standard_normal((size, features))
    return alenv.build_graph({"node": size}, {("node", "to", "node"): edges}, features=x)


def compute_dense_adjacency(graph, added=0.0):
    a = graph.operators[0].hops[0].toarray().astype(float)
    scale = (a.sum(axis=1) + 1 + added * a.sum(axis=1).mean()) ** -0.5
    return scale[:, None] * (a + np.eye(len(a))) * scale


@pytest.fixture(scope="module")
def model():
    values, vectors = eigenbasis(make_disconnected_graph(14, 0), 5, "paper")
    return values.astype(float) + 0.005, vectors.astype(float)


def compute_newton_step_norms(prior, vectors, labelled, candidate, classes, compute_logits, alpha):
    """For each label of the candidate, the length of one Newton step, the old gradient being 0."""
    prior, vectors = torch.tensor(prior), torch.tensor(vectors)

    def compute_loss(flat, nodes, labels):
        z = compute_logits(vectors[nodes] @ flat.view(len(prior), -1))
        return torch.nn.functional.cross_entropy(z, torch.tensor(labels), reduction="sum")

    def compute_step_norm(label):
        def compute_objective(flat):
            penalty = (prior[:, None] * flat.view(len(prior), -1) ** 2).sum() / 2
            return penalty + compute_loss(
                flat, [*labelled, candidate], [0] * len(labelled) + [label]
            )

        flat = torch.tensor(alpha).flatten()
        gradient = jacobian(lambda flat: compute_loss(flat, [candidate], [label]), flat)
        return torch.linalg.solve(hessian(compute_objective, flat), gradient).norm().item()

    return np.array([compute_step_norm(label) for label in range(classes)])


@pytest.mark.parametrize("labelled", [[], [0, 4, 9]])
def test_binary_scores_match_autograd_newton_step(model, labelled):
    prior, vectors = model
    alpha, candidates = 3 * np.random.default_rng(0).standard_normal(5), [1, 2, 7, 13]
    p = expit(vectors @ alpha)

    def compute_logits(u):
        return torch.cat([torch.zeros_like(u), u], dim=1)

    expected = [
        compute_newton_step_norms(prior, vectors, labelled, k, 2, compute_logits, alpha)
        @ [1 - p[k], p[k]]
        for k in candidates
    ]
    actual = binary_scores(
        prior, vectors[labelled], p[labelled], vectors[candidates], p[candidates]
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-8)


@pytest.mark.parametrize("labelled", [[], [0, 4, 9]])
def test_multiclass_scores_match_autograd_newton_step(model, labelled, monkeypatch):
    monkeypatch.setattr(scores, "CHUNK_ENTRIES", 110)
    prior, vectors = model
    alpha, candidates = 3 * np.random.default_rng(0).standard_normal((5, 4)), [1, 2, 7, 12, 13]
    p = softmax(vectors @ alpha, axis=1)
    expected = [
        compute_newton_step_norms(prior, vectors, labelled, k, 4, lambda u: u, alpha) @ p[k]
        for k in candidates
    ]
    v, p = vectors.astype(np.float32), p.astype(np.float32)
    actual = multiclass_scores(prior, v[labelled], p[labelled], v[candidates], p[candidates])
    np.testing.assert_allclose(actual, expected, rtol=1e-3)


@given(st.integers(0, 999), st.integers(0, 8))
def test_regression_scores_match_total_variance_reduction(model, seed, count):
    prior, vectors = model
    labelled = np.random.default_rng(seed).choice(14, count, replace=False).tolist()

    def compute_total_variance(nodes):
        covariance = np.linalg.inv(np.diag(prior) + vectors[nodes].T @ vectors[nodes])
        return np.trace(vectors @ covariance @ vectors.T)

    expected = [
        compute_total_variance(labelled) - compute_total_variance([*labelled, k]) for k in range(14)
    ]
    actual = regression_scores(prior, vectors[labelled], vectors)
    np.testing.assert_allclose(actual, expected, rtol=1e-4)


@given(st.integers(0, 999), st.floats(0.1, 200))
def test_two_class_softmax_matches_sigmoid_with_twice_the_variance(model, seed, sharpness):
    prior, vectors = model
    p = softmax(sharpness * np.random.default_rng(seed).standard_normal((14, 2)), axis=1)
    both = multiclass_scores(prior, vectors[:4], p[:4], vectors[4:], p[4:])
    one = binary_scores(prior / 2, vectors[:4], p[:4, 1], vectors[4:], p[4:, 1])
    np.testing.assert_allclose(both, one / np.sqrt(2), rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize(("kind", "added"), [("paper", 0), ("regularised", 0.2)])
@pytest.mark.parametrize("nodes", [20, 400])
def test_eigenbasis_finds_repeated_eigenvalues(kind, added, nodes):
    graph = make_disconnected_graph(nodes, 7)
    values, vectors = eigenbasis(graph, 12, kind)
    adjacency = compute_dense_adjacency(graph, added)
    expected = np.linalg.eigvalsh(adjacency)[::-1][:12]
    np.testing.assert_allclose(values, expected[0] - expected, atol=1e-4)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(12), atol=1e-3)
    assert np.linalg.norm(adjacency @ vectors - vectors * expected, axis=0).max() < 2e-3


@pytest.mark.parametrize("features", [1, 40])
def test_default_basis_ignores_small_components(features):
    graph = make_disconnected_graph(400, 30, features)
    assert (eigenbasis(graph, 20, "paper")[0] < 1e-3).all()
    values, vectors = eigenbasis(graph, 20)
    assert (vectors[:400] ** 2).sum() > 7
    rayleigh = vectors.T @ compute_dense_adjacency(graph) @ vectors
    np.testing.assert_allclose(rayleigh, np.diag(1 - values), atol=1e-4)


def make_view(graph, **arguments):
    env = gymnasium.make("alenv/BatchActiveLearning-v0", graph=graph, classifier="sgc", **arguments)
    env.reset(seed=0)
    return env.unwrapped.view


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("settings", [{}, {"basis": "paper", "projected": True}])
def test_single_query_is_argmax_of_the_pool(classes, settings):
    view, agent = make_view(f"synthetic(nodes=200, classes={classes})"), Doctor(m=10, **settings)
    change = agent.compute_expected_change(view, view.pool)
    assert agent.select(view, 1) == view.pool[change.argmax()]
    best = view.pool[np.argsort(-change)[:5]]
    np.testing.assert_array_equal(Doctor(m=10, share=1, **settings).select(view, 5), best)


@pytest.mark.parametrize(
    ("settings", "n", "count"),
    [({}, 5, 11), ({}, 30, 30), ({"share": 0.5}, 1, 55), ({"most_candidates": 7}, 1, 7)],
)
def test_batch_is_selected_from_a_pool_sample(settings, n, count, small_graph):
    view, agent, scored = make_view(small_graph), Doctor(**settings), []
    agent.compute_expected_change = lambda view, candidates: (
        scored.extend(candidates) or candidates * 1.0
    )
    queries = agent.select(view, n)
    assert len(view.pool) == 110 and len(set(scored) & set(view.pool)) == count
    assert queries.tolist() == sorted(scored, reverse=True)[:n]


@pytest.mark.parametrize("basis", ["features", "regularised", "paper"])
@pytest.mark.parametrize("features", [None, np.ones((6, 2))])
def test_edgeless_graph_smaller_than_m(basis, features):
    graph = alenv.build_graph({"node": 6}, {}, features=features)
    learner = alenv.ActiveLearner(graph, Doctor(basis=basis), "sgc", classes=["a", "b", "c"])
    assert np.isfinite(learner.agent.compute_expected_change(learner.view, np.arange(6))).all()
    assert sorted(learner.query(6)) == list(range(6))


@pytest.mark.parametrize("setting", ["m=0", "lam=0", "share=2", "basis='x'", "lam='a'"])
def test_invalid_setting_is_named_in_the_error(setting):
    with pytest.raises(alenv.InputError, match=setting.split("=")[0] + " must"):
        alenv.make_agent(f"doctor({setting})")


def measure_gain_over_random(graph, budget, seed_count):
    """Return DOCTOR's mean gain in the final Micro-F1."""
    arguments = {"protocol": "doctor", "budget": budget, "workers": 1}
    # Random queries do not depend on refits, so one round gives their final score.
    doctor = alenv.evaluate("doctor", graph, seeds=seed_count, **arguments)
    random = alenv.evaluate("random", graph, seeds=seed_count, batch_size=budget, **arguments)
    doctor, random = (rows[rows["labels"] == budget]["micro_f1"] for rows in (doctor, random))
    return doctor.mean() - random.mean()


def test_accuracy_exceeds_random_with_few_labels(data):
    assert measure_gain_over_random("citeseer", budget=16, seed_count=10) > 0.02


def test_accuracy_is_not_inferior_to_random_at_twenty_labels_per_class(data):
    """The gain is under a point and varies by two between seeds, so the test needs a margin."""
    budgets = {"cora": 140, "citeseer": 120, "pubmed": 60}
    assert np.mean([measure_gain_over_random(*item, 5) for item in budgets.items()]) > -0.01


def test_isolated_nodes_are_not_favoured(data):
    """A fifth of Cora's training subgraph has no edge."""
    view = make_view("cora", protocol="doctor", inductive=True)
    queries = Doctor(share=1).select(view, 50)
    assert (view.graph.operators[0].degrees[queries] == 0).mean() < 0.1


def test_regression_selects_by_equation_12():
    graph = alenv.load_graph("synthetic", nodes=150, label_kind="numbers")
    learner = alenv.ActiveLearner(graph, "doctor(m=10, basis='paper')", task="regression")
    learner.teach(range(6), graph.labels[:6])
    values, vectors = eigenbasis(graph, 10, "paper")
    steps = vectors @ np.linalg.inv(np.diag(values + 5e-3) + vectors[:6].T @ vectors[:6])
    expected = (steps**2).sum(axis=1) / (1 + (steps * vectors).sum(axis=1))
    # Two nodes of this graph tie.
    assert expected[learner.query(1).item()] == pytest.approx(expected[6:].max())
