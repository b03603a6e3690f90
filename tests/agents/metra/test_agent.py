"""Training, selection and checkpoints of MetRA."""

from copy import deepcopy
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from numpy.testing import assert_equal
from threadpoolctl import threadpool_limits

import alenv
from alenv_agents.metra import MetRA


class PlantedReward(gymnasium.Wrapper):
    """Rewards a weighted sum of the queried nodes' states, with noise."""

    def __init__(self, env, **weights):
        super().__init__(env)
        self.weights = weights

    def compute_rewards(self):
        return sum(w * self.unwrapped.view.state(name) for name, w in self.weights.items())

    def step(self, action):
        reward = self.compute_rewards()[action].mean() + self.np_random.normal(0, 0.1)
        observation, _, *rest = super().step(action)
        return observation, reward, *rest


@pytest.mark.parametrize(
    ("spec", "rule", "episodes"),
    [
        ("metra(states='basic', learning_rate=0.01, adapt=False)", {"pagerank": -1}, 40),
        (
            "metra(states='basic', learning_rate=0.01, adapt=False)",
            {"pagerank": 1, "distance": -1},
            40,
        ),
        ("metra-paper(adapt=False, discount=0, learning_rate=0.01)", {"pagerank": 1}, 30),
        ("metra-paper(adapt=False, discount=0, learning_rate=0.01)", {"pagerank": -1}, 30),
    ],
)
def test_planted_reward_is_learned_and_transfers(make_env, spec, rule, episodes):
    graph = alenv.load_graph("synthetic", nodes=400, seed=5)
    target = PlantedReward(make_env(graph), **rule)
    target.reset(seed=0)
    view, rewards = target.unwrapped.view, target.compute_rewards()
    scores = []
    for seed in range(3):
        agent = alenv.make_agent(spec)
        agent.learn([PlantedReward(make_env(budget=8), **rule)], episodes, seed)
        scores.append(rewards[agent.select(view, 10)].mean())
    untrained = rewards[MetRA().select(view, 30)].mean()
    assert untrained < np.quantile(rewards[view.pool], 0.75) < np.mean(scores)


def test_log_has_one_row_per_episode_and_exploration_decays(make_env):
    agent, rows = MetRA(group=2, warm_up=3), []
    agent.learn([make_env(), make_env("digits")], episodes=21, progress=rows.append)
    assert ["loss" in row for row in rows] == [False] * 2 + [True] * 19
    assert [row["exploration"] for row in rows[::2]] == pytest.approx(np.linspace(1, 0.3, 11))
    returns = agent.replay.rewards.reshape(11, 3, 2).sum(axis=1).ravel()
    assert [row["return"] for row in rows] == pytest.approx(returns[:21])
    assert {row["source"] for row in rows} == {0, 1}


def test_target_network_is_copied_on_schedule(make_env):
    agent, is_synced = MetRA(group=2, warm_up=0, target_every=6), []

    def compare(row):
        is_synced.append(np.array_equal(agent.weights, agent.target_weights))

    agent.learn([make_env()], episodes=18, progress=compare)
    assert is_synced[::2] == [False, False, True] * 3


@pytest.mark.parametrize(
    "arguments",
    [
        {"protocol": "per-class", "initial_labels": None, "batch_size": None},
        {"oracle": "yes-no"},
        {"oracle": f"priced(costs={[1, 2, 3] * 100})"},
        {"classifier": "sgc", "inductive": True},
        {"classifier": "hgnn"},
    ],
    ids=["per-class", "yes-no", "priced", "inductive", "hgnn"],
)
def test_training_supports_environment_settings(make_env, arguments):
    agent = MetRA(group=2)
    agent.learn([make_env(**arguments)], episodes=6)
    assert agent.episodes_done == 6 and np.isfinite(agent.weights).all() and agent.weights[-1].any()


def test_sources_may_differ_in_meta_paths_batch_size_and_rounds(make_env, collect_queries):
    homogeneous_env = make_env("digits", batch_size=2, budget=13)
    agent = MetRA(adapt_updates=5, group=2)
    agent.learn([make_env(), homogeneous_env], episodes=8)
    assert len(set(agent.replay.path_counts.ravel())) == 2
    assert set(agent.replay.query_counts.ravel()) == {1, 2, 4}
    assert np.isfinite(agent.weights).all()
    assert [len(batch) for batch in collect_queries(agent, homogeneous_env)] == [2, 2, 2, 2, 1]


@pytest.mark.parametrize("batch_size", [1, 7])
def test_selection_supports_other_batch_sizes_and_more_rounds(
    trained, make_env, collect_queries, batch_size
):
    env = make_env(initial_labels=0, batch_size=batch_size, budget=6 * batch_size)
    assert [len(batch) for batch in collect_queries(trained, env)] == [batch_size] * 6


def test_adaptation_changes_queries_but_not_the_agent(
    checkpoint_directory, make_env, collect_queries
):
    changes = {"adapt_rate": 0.1}
    agent, fixed = (
        MetRA.load(checkpoint_directory, adapt=flag, **changes) for flag in (True, False)
    )
    before = deepcopy(agent.arrays())
    assert collect_queries(agent, make_env()) != collect_queries(fixed, make_env())
    assert_equal(agent.arrays(), before)


def test_selection_needs_no_reward_or_hidden_label(trained, small_graph):
    learner = alenv.ActiveLearner(small_graph.without_labels(), agent=trained)
    for _ in range(3):
        nodes = learner.query(4)
        assert len(set(nodes)) == 4
        learner.teach(nodes, small_graph.labels[nodes])


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_torch_grad_mode_does_not_change_results(trained, make_env, collect_queries, mode):
    agent, state = MetRA(**trained.settings()), torch.get_rng_state()
    with mode():
        agent.learn([make_env()], episodes=24)
        queries = collect_queries(agent, make_env())
    assert_equal(agent.arrays(), trained.arrays())
    assert queries == collect_queries(trained, make_env())
    assert torch.equal(torch.get_rng_state(), state)


def test_resumed_training_equals_uninterrupted_training(make_env, tmp_path):
    uninterrupted, resume_points = MetRA(group=3, warm_up=4, target_every=5), []

    def save(row):
        if uninterrupted.resumable_now:
            resume_points.append(uninterrupted.episodes_done)
            uninterrupted.save(tmp_path / str(resume_points[-1]))

    uninterrupted.learn([make_env(), make_env("digits")], episodes=11, seed=3, progress=save)
    assert resume_points == [3, 6, 9, 11]
    for episode in resume_points:
        resumed = MetRA.load(tmp_path / str(episode))
        resumed.learn([make_env(), make_env("digits")], episodes=11, seed=3)
        assert_equal(resumed.arrays(), uninterrupted.arrays())


@pytest.mark.parametrize("threads", [1, 2])
def test_thread_count_does_not_change_results(trained, make_env, threads):
    agent = MetRA(**trained.settings())
    with threadpool_limits(threads):
        agent.learn([make_env()], episodes=24)
    assert_equal(agent.arrays(), trained.arrays())


def test_another_seed_gives_other_weights(trained, make_env):
    agent = MetRA(**trained.settings())
    agent.learn([make_env()], episodes=24, seed=1)
    assert not np.allclose(agent.weights, trained.weights)


def test_replay_size_is_independent_of_graph_size_and_episodes(make_env):
    def count_stored_bytes(nodes, episodes):
        agent = MetRA(capacity=6, group=2)
        agent.learn([make_env(alenv.load_graph("synthetic", nodes=nodes))], episodes)
        assert agent.replay.rewards.size == 6
        return sum(array.nbytes for array in agent.arrays().values())

    assert count_stored_bytes(2000, 6) == pytest.approx(count_stored_bytes(200, 3), rel=0.1)


@pytest.mark.parametrize("states", ["rich", ["entropy"]])
@pytest.mark.parametrize("episodes", [0, 4])
def test_checkpoint_round_trip(make_env, collect_queries, tmp_path, states, episodes):
    agent = MetRA(states=states, width=3, adapt_updates=5)
    if episodes:
        agent.learn([make_env(**agent.env_arguments)], episodes)
    agent.save(tmp_path)
    loaded = alenv.make_agent(tmp_path)
    assert (loaded.settings(), loaded.episodes_done) == (agent.settings(), episodes)
    assert_equal(loaded.arrays(), agent.arrays())
    assert collect_queries(loaded, make_env()) == collect_queries(agent, make_env())


def test_format_1_checkpoint_loads_and_trains(make_env, collect_queries):
    agent = alenv.make_agent(Path(__file__).parent / "format-1")
    assert agent.episodes_done == 4
    values = agent.build_network(agent.weights).compute_values(
        np.linspace(-1, 1, 32).reshape(2, 2, 8)
    )
    assert values == pytest.approx([-0.0020543, -0.0058302], rel=1e-3)
    assert len(collect_queries(agent, make_env())) == 3
    agent.learn([make_env()], episodes=5)
    assert agent.episodes_done == 5


def test_checkpoint_rejects_another_width(checkpoint_directory):
    with pytest.raises(alenv.InputError, match="must keep their training values"):
        MetRA.load(checkpoint_directory, width=4)


@pytest.mark.parametrize(
    "setting",
    ["width=0", "discount=2", "adapt='no'", "states=3", "states=[]", "temperature='hot'", "m=1"],
)
def test_invalid_setting_is_named_in_the_error(setting):
    with pytest.raises(alenv.InputError, match=setting.partition("=")[0]):
        alenv.make_agent(f"metra({setting})")


def test_group_of_one_trains_in_the_sampled_environment(make_env):
    agent = MetRA(group=1, warm_up=0)
    agent.learn([make_env()], episodes=2)
    assert agent.replay.rewards.shape == (6, 1) and agent.weights[-1].any()


def test_training_on_a_real_graph_beats_random_queries_on_another(data):
    def make(name, **arguments):
        arguments |= {
            "initial_labels": 5,
            "batch_size": 5,
            "budget": 20,
            "classifier": "bayes-lite",
        }
        return gymnasium.make(MetRA.environment, graph=name, **arguments)

    def compute_accuracy(agent, seeds):
        episodes = (list(alenv.rollout(target, agent, seed))[1:] for seed in seeds)
        return np.mean([each.info["val_accuracy"] for rounds in episodes for each in rounds])

    source, target, gains = make("citeseer", **MetRA().env_arguments), make("cora"), []
    for seed in range(3):
        agent, seeds = MetRA(adapt=False, learning_rate=0.01), range(6 * seed, 6 * seed + 6)
        agent.learn([source], 40, seed)
        gains.append(
            compute_accuracy(agent, seeds) - compute_accuracy(alenv.make_agent("random"), seeds)
        )
    assert np.mean(gains) > 0.01
