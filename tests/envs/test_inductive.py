"""The inductive setting, and what else an environment does outside an episode."""

import pickle
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy import sparse
from torch_geometric import nn

import alenv
from alenv.classifiers.module import PyGModule

CACHED_GCN = PyGModule(nn.GCN(16, 8, 2, 3, cached=True), epochs=40)


def make_env(graph, classifier="sgc", **arguments):
    arguments = {"batch_size": 30, "budget": 40, "inductive": True, **arguments}
    name = "alenv/BatchActiveLearning-v0"
    return gymnasium.make(name, graph=graph, classifier=classifier, **arguments).unwrapped


def run_agent(env, seed=0):
    observations, agent = [env.reset(seed=seed)[0]["nodes"]], alenv.make_agent("doctor(m=8)")
    while env.round_size:
        observations.append(env.step(agent.select(env.view, env.round_size))[0]["nodes"])
    return np.stack(observations)


def perturb_nodes(graph, rows):
    """The same graph, except that `rows` have other features and no edges."""
    features = graph.features.copy()
    features[rows] = 5 + np.random.default_rng(0).standard_normal(features[rows].shape)
    keep_matrix = sparse.diags_array(
        1.0 - np.isin(np.arange(graph.num_nodes), rows), dtype=np.float32
    )
    relations = {}
    for hop, matrix in graph.relations.items():
        matrix = keep_matrix @ matrix if hop.source == graph.target else matrix
        relations[hop] = (
            matrix @ keep_matrix if hop.destination == graph.target else matrix
        ).tocsr()
    return replace(graph, features=features, relations=relations)


@pytest.mark.parametrize("classifier", ["sgc", "gcn", "appnp", "sage", "han", CACHED_GCN])
def test_held_out_nodes_affect_only_scores(classifier):
    graph = alenv.load_graph("synthetic(nodes=300, classes=3, features=16, signal=5, degree=8)")
    env = make_env(graph, classifier)
    observations = run_agent(env)
    held_out_rows = np.concatenate([env.split.validation, env.split.test])
    assert set(env.view.graph.ids) == set(range(300)) - set(held_out_rows)
    assert env.test_scores()["micro_f1"] > 0.6
    other = make_env(perturb_nodes(graph, held_out_rows), classifier)
    np.testing.assert_array_equal(run_agent(other), observations)
    assert other.test_scores()["micro_f1"] < 0.6


def test_whole_graph_inputs_use_training_statistics():
    """Without edges, a seen node gets the same prediction in both graphs."""
    rng = np.random.default_rng(0)
    counts = sparse.random_array((200, 400), density=0.05, rng=rng)
    graph = alenv.build_graph({"node": 200}, {}, features=counts, labels=np.arange(200) % 3)
    env = make_env(graph)
    env.reset(seed=0)
    whole = env._predict_whole_graph(env.view).probabilities[env.view.graph.ids]
    np.testing.assert_allclose(whole, env.view.probabilities, atol=1e-4)


def test_oracle_labels_match_subgraph_rows(small_graph):
    env = make_env(small_graph)
    for seed in (0, 1):
        run_agent(env, seed)
        labelled_nodes = env.view.graph.ids[env.view.labelled]
        assert set(labelled_nodes) <= set(env.split.pool)
        np.testing.assert_array_equal(env.view.labels, small_graph.labels[labelled_nodes])
    check_env(env, skip_render_check=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"classifier": "bayes"}, "unseen in training"),
        ({"classifier": "hgnn"}, "unseen in training"),
        ({"graph": "synthetic(nodes=200, features=0)"}, "no features"),
        ({"oracle": "priced(costs=[1, 2])"}, "renumbers"),
        ({"inductive": "no"}, "True or False"),
    ],
)
def test_unsupported_inductive_arguments_raise(arguments, message, small_graph):
    with pytest.raises(alenv.InputError, match=message):
        make_env(**{"graph": small_graph, **arguments})


def test_accessors_raise_before_reset(small_graph):
    env = make_env(small_graph, inductive=False, render_mode="ansi")
    for call in (env.render, env.action_masks, env.test_scores, lambda: env.view):
        with pytest.raises(gymnasium.error.ResetNeeded, match="reset"):
            call()


@pytest.mark.parametrize("inductive", [False, True])
def test_pickle_omits_prepared_arrays_and_resumes_mid_round(inductive):
    source = "synthetic(nodes=1000, features=64)"
    env = gymnasium.make(
        "alenv/ActiveLearning-v0", graph=source, classifier="sgc", batch_size=2, inductive=inductive
    ).unwrapped
    unstarted = pickle.loads(pickle.dumps(env))
    np.testing.assert_equal(unstarted.reset(seed=0), env.reset(seed=0))
    for _ in range(3):
        env.step(env.view.pool[0])
    stored = pickle.dumps(env)
    assert len(stored) < 1.4 * len(pickle.dumps(alenv.load_graph(source)))
    reference = pickle.loads(stored)
    for _ in range(3):
        np.testing.assert_equal(reference.step(0), env.step(0))
