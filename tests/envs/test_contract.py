"""The Gymnasium contract, over every registered environment."""

import json
import pickle
import random
from dataclasses import replace
from itertools import cycle

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env, data_equivalence

from alenv import InputError

SMALL = "synthetic(nodes=100, features=4)"
REGISTERED = sorted(name for name in gymnasium.registry if name.startswith("alenv/"))
whole_graph_only = pytest.mark.parametrize("env_id", [n for n in REGISTERED if "Sampled" not in n])


@pytest.fixture(params=REGISTERED)
def env_id(request):
    return request.param


@pytest.mark.filterwarnings("error")
def test_gymnasium_checker_passes(make_env):
    check_env(make_env())


def test_stable_baselines_checker_passes(make_env):
    from stable_baselines3.common.env_checker import check_env

    with pytest.warns(UserWarning, match="unconventional shape") as warnings:
        check_env(make_env())
    assert len(warnings) == 1


def test_action_spaces(small_graph):
    single = gymnasium.make("alenv:alenv/ActiveLearning-v0", graph=small_graph)
    batch = gymnasium.make("alenv:alenv/BatchActiveLearning-v0", graph=small_graph)
    assert single.action_space == spaces.Discrete(300)
    assert batch.action_space == spaces.MultiDiscrete([300] * 15)


def test_labels_are_revealed_on_last_query_of_round(small_graph):
    env = gymnasium.make("alenv/ActiveLearning-v0", graph=small_graph, batch_size=3).unwrapped
    start, _ = env.reset(seed=0)
    nodes = env.view.pool[:3]
    for count, node in enumerate(nodes[:2], 1):
        observation, reward, _, _, info = env.step(node)
        assert (reward, info["labels"]) == (0, 10)
        assert np.array_equal(
            observation["nodes"][:, [0, 1, 3, 4]], start["nodes"][:, [0, 1, 3, 4]]
        )
        assert observation["nodes"][node, 2] < 0.05 < start["nodes"][node, 2]
        assert observation["action_mask"].sum() == start["action_mask"].sum() - count
        assert np.array_equal(observation["action_mask"], env.view.mask)
        assert observation["progress"] == pytest.approx([10 / 85, count / 3])
    observation, *_ = env.step(nodes[2])
    assert np.array_equal(env.view.labelled[10:], nodes)
    assert np.array_equal(env.view.labels[10:], small_graph.labels[nodes])
    assert observation["progress"] == pytest.approx([13 / 85, 0])


def test_observation_space_is_flat_and_bounded(make_env, run_episode):
    env = make_env()
    assert set(env.observation_space) == {"nodes", "action_mask", "progress"}
    assert all(space.is_bounded() for space in env.observation_space.values())
    for observation, *_ in run_episode(env):
        assert observation in env.observation_space
        assert (observation["nodes"].dtype, observation["action_mask"].dtype) == ("f4", "i1")


def test_mutating_observations_does_not_affect_env(make_env, step_round):
    env, reference = make_env(), make_env()
    reference.reset(seed=0)
    for array in [*env.reset(seed=0)[0].values(), env.action_masks()]:
        array[:] = 0
    assert data_equivalence(step_round(env), step_round(reference), exact=True)


@whole_graph_only
def test_columns_are_states_then_neighbour_means(make_env, small_graph):
    env = make_env()
    nodes = env.reset(seed=0)[0]["nodes"]
    states = np.stack([env.view.state(name) for name in ("entropy", "pagerank", "distance")], 1)
    means = small_graph.neighbour_mean(np.eye(300)) @ states
    np.testing.assert_allclose(nodes, np.hstack([states, means]), atol=1e-5)
    assert make_env(graph=SMALL).observation_space["nodes"].shape == (100, 6)


def test_custom_state_adds_columns(make_env):
    env = make_env(states=["basic", lambda view: view.probabilities.max(axis=1)])
    nodes = env.reset(seed=0)[0]["nodes"]
    assert nodes.shape == (env.num_nodes, 8)
    np.testing.assert_allclose(nodes[:, 3], env.view.probabilities.max(axis=1), atol=1e-6)


@whole_graph_only
def test_mask_is_pool_without_labelled_nodes(make_env, step_round):
    env = make_env()
    env.reset(seed=0)
    mask = step_round(env)[0]["action_mask"]
    assert set(np.flatnonzero(mask)) == set(env.split.pool) - set(env.view.labelled)
    assert (env.action_masks().reshape(-1, 300) == mask).all()


@whole_graph_only
def test_rewards_sum_to_validation_accuracy_gain(make_env, run_episode, small_graph):
    env = make_env()
    before = env.reset(seed=0)[1]["val_accuracy"]
    steps = run_episode(env)
    is_correct = env.view.probabilities.argmax(axis=1) == small_graph.labels
    assert steps[-1][4]["val_accuracy"] == is_correct[env.split.validation].mean() != before
    assert sum(step[1] for step in steps) == pytest.approx(steps[-1][4]["val_accuracy"] - before)
    assert env.test_scores()["micro_f1"] == is_correct[env.split.test].mean()


@whole_graph_only
def test_test_labels_reach_no_reward_observation_or_info(make_env, run_episode, small_graph):
    env = make_env()
    steps = run_episode(env)
    labels = small_graph.labels.copy()
    labels[env.split.test] = (labels[env.split.test] + 1) % 3
    changed = make_env(graph=replace(small_graph, labels=labels))
    assert data_equivalence(run_episode(changed), steps, exact=True)
    assert changed.test_scores() != env.test_scores()


@whole_graph_only
def test_invalid_queries_are_replaced_deterministically(make_env, step_round):
    def collect_labelled_nodes(seed):
        env.reset(seed=seed)
        pool = env.view.pool
        queries = [pool[0], pool[0], env.view.labelled[0], env.split.test[0]]
        assert step_round(env, queries)[4]["replaced"] == 3
        assert len(set(env.view.labelled[3:]) & set(pool)) == 4
        assert env.view.labelled[3] == pool[0]
        return env.view.labelled.tolist()

    env = make_env()
    assert collect_labelled_nodes(0) == collect_labelled_nodes(0) != collect_labelled_nodes(1)
    assert env.reset(seed=0)[1]["replaced"] == 0


def test_invalid_action_raise_leaves_state_unchanged(make_env, step_round):
    env = make_env(invalid_action="raise")
    env.reset(seed=0)
    with pytest.raises(InputError, match="outside the pool"):
        step_round(env, [env.view.labelled[0], *env.view.pool[:3]])
    assert step_round(env)[4]["labels"] == 7


@pytest.mark.parametrize("node", [-1, 300, 1.5, True])
def test_out_of_range_or_non_integer_action_raises(make_env, step_round, node):
    env = make_env()
    env.reset(seed=0)
    with pytest.raises(InputError):
        step_round(env, [node] * 4)


def test_episode_terminates_after_short_last_round(make_env, run_episode, step_round):
    env = make_env()
    steps = run_episode(env)
    assert [step[4]["labels"] for step in steps] == [7, 11, 13]
    assert [step[2:4] for step in steps] == [(False, False), (False, False), (True, False)]
    assert steps[-1][0]["progress"][0] == 1
    with pytest.raises(gymnasium.error.ResetNeeded):
        step_round(env, env.view.pool[:4])


@whole_graph_only
def test_sampled_actions_can_empty_the_pool(make_env):
    env = make_env(graph=SMALL, budget=40, batch_size=25, classifier="bayes-lite")
    env.reset(seed=0)
    env.action_space.seed(0)
    while not (step := env.step(env.action_space.sample()))[2]:
        pass
    assert not step[0]["action_mask"].any()
    assert sorted(env.view.labelled) == sorted(env.split.pool)


def test_info_has_constant_keys_and_types(make_env, run_episode):
    env = make_env(initial_labels=0)
    infos = [env.reset(seed=0)[1], *(step[4] for step in run_episode(env))]
    assert len({tuple((key, type(value)) for key, value in info.items()) for info in infos}) == 1
    assert json.loads(json.dumps(infos, allow_nan=False)) == infos


@whole_graph_only
def test_seed_determines_splits_independently_of_actions_and_classifier(make_env, step_round):
    starts = []
    for env, repeats in [(make_env(), 0), (make_env(classifier="sgc", batch_size=2), 3)]:
        env.reset(seed=2**64 - 1)
        first = [*env.split, env.view.labelled]
        for _ in range(repeats):
            step_round(env, [0, 0])
        env.reset()
        starts.append([*first, *env.split, env.view.labelled])
    assert data_equivalence(*starts, exact=True)
    assert not np.array_equal(starts[0][0], starts[0][4])


@pytest.mark.parametrize(
    ("env_id", "classifier"),
    [*zip(cycle(REGISTERED), ["bayes", "sgc", "hgnn(epochs=3)", "gcn(epochs=3)"])],
)
def test_fitting_is_independent_of_autograd_mode_and_global_rng(make_env, run_episode, classifier):
    import torch

    def get_global_rng_state():
        legacy = np.random.get_state()  # noqa: NPY002
        return pickle.dumps([random.getstate(), legacy, torch.get_rng_state().tolist()])

    env = make_env(classifier=classifier)
    before = get_global_rng_state()
    expected = run_episode(env)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert data_equivalence(
                run_episode(make_env(classifier=classifier)), expected, exact=True
            )
    assert get_global_rng_state() == before


@whole_graph_only
def test_no_argument_is_required_and_unknown_options_are_ignored(env_id):
    env = gymnasium.make(env_id)
    assert data_equivalence(env.reset(seed=0, options={"other": 1}), env.reset(seed=0))


def test_reset_rejects_constructor_arguments(make_env):
    with pytest.raises(InputError, match="cannot change budget"):
        make_env().reset(options={"budget": 20})


def test_neighbours_are_graph_edges(make_env):
    env = make_env(neighbours=3, classifier="bayes-lite")
    check_env(env, skip_render_check=True)
    neighbours = env.reset(seed=0)[0]["neighbours"]
    is_edge = env.view.graph.neighbour_mean(np.eye(env.num_nodes)) > 0
    rows, columns = np.nonzero(neighbours >= 0)
    assert len(rows) > env.num_nodes and is_edge[rows, neighbours[rows, columns]].all()
    assert (np.diff((neighbours >= 0).astype(int), axis=1) <= 0).all()


def test_mostly_replaced_queries_warn_once(make_env, step_round):
    env = make_env(budget=35, classifier="bayes-lite", states=[])
    with pytest.warns(UserWarning, match="were replaced") as caught:
        for seed in range(3):
            env.reset(seed=seed)
            while env.round_size:
                step_round(env, [0] * 4)
    assert len(caught) == 1


@whole_graph_only
def test_public_protocol_requires_public_split(make_env):
    with pytest.raises(InputError, match="no public split"):
        make_env(protocol="planetoid")


def test_spec_round_trips_through_json(env_id, run_episode):
    env = gymnasium.make(env_id, graph=SMALL, classifier="hgnn(epochs=2)", budget=20)
    again = gymnasium.make(EnvSpec.from_json(env.spec.to_json()))
    assert data_equivalence(run_episode(env.unwrapped), run_episode(again.unwrapped), exact=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"graph": "corra"}, "Unknown graph"),
        ({"classifier": "baies"}, "Did you mean 'bayes'"),
        ({"protocol": "meta"}, "Did you mean 'metra'"),
        ({"oracle": "perfec"}, "Did you mean 'perfect'"),
        ({"states": "entropi"}, "Did you mean 'entropy'"),
        ({"reward": 3}, "Unknown reward"),
        ({"invalid_action": "skip"}, "replace"),
        ({"device": "abacus"}, "Try cpu"),
        ({"budget": 211}, "beyond the pool"),
        ({"budget": 3}, "nothing is left"),
        ({"reward": {"accuracy": "high"}}, "finite weights"),
        ({"observation_keys": ["embedding"]}, "Did you mean 'embeddings'"),
        ({"observation_keys": {"probabilities": 2}}, "needs 3"),
        ({"neighbours": -1}, "at least 0"),
        ({"batch_size": 0}, "at least 1"),
        ({"initial_labels": 2.5}, "an integer"),
    ],
)
def test_invalid_arguments_raise_in_constructor(make_env, arguments, message):
    with pytest.raises(InputError, match=message):
        make_env(**arguments)
