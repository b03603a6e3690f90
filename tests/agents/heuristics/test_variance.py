from dataclasses import replace

import gymnasium
import numpy as np
import pytest

import alenv
from alenv.classifiers.posterior import LOOKAHEAD_NOISE


def make_view(graph, labels, **arguments):
    env = gymnasium.make(
        "alenv/BatchActiveLearning-v0", graph=graph, initial_labels=labels, budget=120, **arguments
    )
    env.reset(seed=0)
    return env.unwrapped.view


@pytest.mark.parametrize("classifier", ["bayes", "hgnn"])
def test_queries_equal_greedy_conditioning_of_dense_covariance(small_graph, classifier):
    view = make_view(small_graph, 60, classifier=classifier)
    basis = view.posterior.basis.astype(float)
    covariance = basis.T @ view.posterior.covariance @ basis
    ordered = np.sort(view.probabilities, axis=1)
    importance, is_free, expected = 1.001 - ordered[:, -1] + ordered[:, -2], view.mask.copy(), []
    for _ in range(6):
        noisy = covariance.diagonal() + LOOKAHEAD_NOISE
        node = np.argmax(is_free * (importance @ covariance**2) / noisy)
        covariance = covariance - np.outer(covariance[node], covariance[node]) / noisy[node]
        is_free[node] = False
        expected.append(node)
    assert alenv.make_agent("variance").select(view, 6).tolist() == expected


def test_shuffled_labels_lower_trust_and_randomise_queries(small_graph):
    assert make_view(small_graph, 100).posterior.trust > 0.99
    shuffles = (np.random.default_rng(seed).permutation(small_graph.labels) for seed in range(7))
    views = [make_view(replace(small_graph, labels=labels), 100) for labels in shuffles]
    view = sorted(views, key=lambda view: view.posterior.trust)[3]
    assert view.posterior.trust < 0.2
    agent = alenv.make_agent("variance")
    assert len({agent.select(view, 1)[0] for _ in range(30)}) > 10


def test_batch_is_filled_beyond_candidate_limit(small_graph):
    view = make_view(small_graph, 20)
    nodes = alenv.make_agent("variance(candidates=3)").select(view, 8)
    assert len(np.intersect1d(nodes, view.pool)) == 8


def test_top_score_is_the_next_query(small_graph):
    view, agent = make_view(small_graph, 60), alenv.make_agent("steady")
    assert view.pool[agent.compute_scores(view)[view.pool].argmax()] == agent.select(view, 1)[0]


@pytest.mark.parametrize("name", ["cora", "acm"])
def test_default_beats_random_on_real_graphs(data, name):
    table = alenv.evaluate(["default", "random"], [name], seeds=10, budget=40, workers=1)
    final = table[table.labels == 40].groupby("agent").micro_f1.mean()
    assert final["default"] > final["random"] + 0.01
