from pathlib import Path

import gymnasium
import numpy as np
import pytest
import typer

import alenv
from alenv_agents.pretrained import Evolution, policy
from alenv_agents.pretrained import __main__ as command


def make_env(graph, **arguments):
    return gymnasium.make(
        "alenv/BatchActiveLearning-v0", graph=graph, budget=75, states=[], **arguments
    )


def test_zero_weights_select_as_variance(small_graph):
    env = make_env(small_graph, initial_labels=40)
    env.reset(seed=0)
    queries = [
        alenv.make_agent(a).select(env.unwrapped.view, 10) for a in ("variance", "evolution")
    ]
    assert np.array_equal(*queries)


def test_planted_preference_is_learned(small_graph):
    class PageRankReward(gymnasium.Wrapper):
        def step(self, action):
            reward = self.unwrapped.view.state("pagerank")[action].mean()
            observation, _, *rest = self.env.step(action)
            return observation, reward, *rest

    env = PageRankReward(make_env(small_graph, initial_labels=70, classifier="bayes-lite"))
    agents = [Evolution() for _ in range(3)]
    for seed, agent in enumerate(agents):
        agent.learn([env], episodes=50, seed=seed)
    query_weights = np.mean([agent.weights[:, 0].sum(axis=0) for agent in agents], axis=0)
    assert policy.FEATURES[query_weights.argmax()] == "pagerank"


def test_resumed_training_equals_uninterrupted_training(small_graph, tmp_path):
    envs = [make_env(small_graph, initial_labels=45, classifier="bayes-lite")]
    uninterrupted, first = Evolution(), Evolution()
    uninterrupted.learn(envs, 8)
    first.learn(envs, 4)
    first.save(tmp_path)
    resumed = Evolution.load(tmp_path)
    resumed.learn(envs, 8)
    assert uninterrupted.weights.any()
    assert np.array_equal(resumed.weights, uninterrupted.weights)


def test_pretrained_selects_as_variance(small_graph):
    env = make_env(small_graph, initial_labels=5)
    env.reset(seed=0)
    pretrained, default, variance = (
        alenv.make_agent(name).select(env.unwrapped.view, 15).tolist()
        for name in ("pretrained", "default", "variance")
    )
    assert pretrained == variance != default


@pytest.mark.parametrize("labels", [[], ["a"], ["a", "a", "b"]])
@pytest.mark.parametrize("agent", ["evolution", "group-ppo"])
def test_selection_works_before_classes_are_known(small_graph, agent, labels):
    learner = alenv.ActiveLearner(small_graph, alenv.make_agent(agent))
    learner.teach(list(range(len(labels))), labels)
    assert len(set(learner.query(5)) - set(range(len(labels)))) == 5


def test_extreme_weights_keep_factors_positive_and_finite(small_graph):
    env, agent = make_env(small_graph, initial_labels=40), Evolution()
    env.reset(seed=0)
    for seed in range(5):
        agent.weights = 100 * np.random.default_rng(seed).standard_normal(policy.WEIGHT_SHAPE)
        factors = np.array(agent.compute_node_factors(env.unwrapped.view))
        assert ((factors > 0) & (factors <= 1)).all()


def test_format_1_checkpoint_keeps_its_features_in_further_training(small_graph, tmp_path):
    agent = Evolution.load(Path(__file__).parents[1] / "compatibility/format_1/evolution")
    before = agent.weights.copy()
    agent.learn([make_env(small_graph)], agent.episodes_done + 4)
    agent.save(tmp_path)
    reloaded = Evolution.load(tmp_path)
    assert reloaded.old_features and reloaded.weights.shape == before.shape
    assert not np.array_equal(reloaded.weights, before)


def test_training_writes_snapshots_resumes_and_protects_other_files(
    small_graph, tmp_path, monkeypatch
):
    monkeypatch.setattr(command, "prepare_source_graphs", lambda *_: [small_graph])
    monkeypatch.setitem(command.SIMULATOR, "nodes", 40)
    monkeypatch.setattr(command, "SCHEDULES", [{"initial_labels": 4, "budget": 6}])
    arguments = {"data": tmp_path, "out": tmp_path / "run", "problems": 1}
    for _ in range(2):  # The second call has nothing left to do.
        command.train_policy(**arguments, episodes=16)
        assert alenv.make_agent(tmp_path / "run").query_count == 16 * 2
    assert {path.name for path in (tmp_path / "run" / "snapshots").iterdir()} == {"16", "32"}
    with pytest.raises(typer.BadParameter, match="other settings"):
        command.train_policy(**arguments, episodes=24)
    with pytest.raises(typer.BadParameter, match="choose another output directory"):
        command.train_policy(tmp_path, out=tmp_path)
    assert alenv.make_agent(tmp_path / "run").episodes_done == 16
