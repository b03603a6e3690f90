import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

import alenv
from alenv_agents.rl.sb3 import DQN, PPO
from alenv_agents.rl.sb3.algorithms import RoundReplayBuffer

NAMES = ["ppo", "maskable-ppo", "dqn"]


def make_source_envs(agent, sizes=(150, 250), **changes):
    arguments = agent.env_arguments | {"initial_labels": 2, "batch_size": 4, "budget": 14}
    arguments |= {"classifier": "bayes-lite"} | changes
    return [
        gymnasium.make(agent.environment, graph=f"synthetic(nodes={size}, features=8)", **arguments)
        for size in sizes
    ]


class LowPageRankReward(gymnasium.Wrapper):
    """Rewards a round, at its end alone, for the low PageRank of its queries."""

    def step(self, action):
        unwrapped, rounds = self.unwrapped, len(self.unwrapped.queries)
        observation, _, *rest = self.env.step(action)
        ended = len(unwrapped.queries) > rounds
        return (
            observation,
            -ended * unwrapped.view.state("pagerank")[unwrapped.queries[-1]].mean(),
            *rest,
        )


@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_planted_reward_is_learned_and_transfers(name, tmp_path):
    agent = alenv.make_agent(f"{name}(states='basic', by='random')")
    agent.learn(
        [LowPageRankReward(env) for env in make_source_envs(agent)],
        episodes=40,
    )
    agent.save(tmp_path)
    assert {path.suffix for path in tmp_path.iterdir()} == {".json", ".safetensors"}
    learner = alenv.ActiveLearner("synthetic(nodes=900, classes=5, seed=3)", tmp_path)
    learner.teach([0, 1, 2], ["a", "b", "c"])
    queries = learner.query(16)
    assert len(set(learner.query(200))) == 200
    untrained = copy_learner(learner, alenv.make_agent(name)).query(100)
    centrality = learner.view.state("pagerank")
    assert centrality[queries].mean() < 0.4 < centrality[untrained].mean()
    assert np.array_equal(queries, copy_learner(learner, agent).query(16))


@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_training_beats_the_untrained_policy_on_another_graph(name, measure_accuracy):
    source = "synthetic(nodes=600, classes=6, signal=3, homophily=0.8)"
    agents = [alenv.make_agent(name) for _ in range(3)]
    untrained_accuracy = measure_accuracy(agents)
    arguments = {"initial_labels": 2, "batch_size": 2, "budget": 8, "classifier": "bayes-lite"}
    env = gymnasium.make(PPO.environment, graph=source, **PPO().env_arguments | arguments)
    for seed, agent in enumerate(agents):
        agent.learn([env], episodes=128, seed=seed)
    assert measure_accuracy(agents) > untrained_accuracy + 0.02


def test_maskable_ppo_trains_the_same_policy_as_ppo(small_graph):
    """Compares centred logits, since the weights are not unique.

    The softmax ignores the output bias. Its gradient is rounding noise, which Adam rescales to
    steps that differ between the two implementations and between CPUs.
    """
    view = alenv.ActiveLearner(small_graph, classifier="bayes-lite", classes=[0, 1, 2]).view

    def train_logits(spec):
        agent = alenv.make_agent(spec)
        agent.learn(make_source_envs(agent), episodes=16)
        logits = agent.compute_scores(view)
        return logits - logits.mean()

    expected, actual, initial = map(
        train_logits, ["ppo", "maskable-ppo", "ppo(learning_rate=1e-12)"]
    )
    assert np.linalg.norm(actual - expected) < 0.01 * np.linalg.norm(expected - initial)


def copy_learner(learner, agent):
    other = alenv.ActiveLearner(learner.graph, agent)
    other.teach(learner.labels, learner.labels.values())
    return other


@pytest.mark.parametrize("name", NAMES)
def test_seed_determines_training_and_every_episode_is_logged(name):
    runs = []
    for seed in (1, 1, 2):
        agent, rows = alenv.make_agent(name), []
        agent.learn(make_source_envs(agent), episodes=16, seed=seed, progress=rows.append)
        runs.append(np.concatenate([array.ravel() for array in agent.arrays().values()]))
        assert len(rows) == 16 and np.isfinite(rows[-1]["loss"])
        assert name == "dqn" or not any(row["replaced"] for row in rows)
    assert np.array_equal(runs[0], runs[1]) and not np.array_equal(runs[0], runs[2])


def test_training_continues_from_the_shortlist_order_weight(small_graph):
    agent = PPO(by="centrality", learning_rate=1e-9)
    agent.learn(make_source_envs(agent), episodes=2)
    agent.restore(agent.arrays() | {"order": np.array([50], np.float32)})
    agent.learn(make_source_envs(agent), episodes=2, seed=1)
    assert agent.arrays()["order"] == pytest.approx(50)
    actual, expected = (
        alenv.ActiveLearner(small_graph, each).query(40) for each in (agent, "centrality")
    )
    assert actual.tolist() == expected.tolist()


def test_training_on_two_graphs_writes_a_checkpoint_that_evaluates_on_a_third(tmp_path):
    pytest.importorskip("tensorboard")
    schedule = {"budget": 20, "batch_size": 5, "classifier": "bayes-lite", "workers": 1}
    directory = tmp_path / "ppo-run"
    graphs = ["synthetic(nodes=150)", "synthetic(nodes=200, classes=2)"]
    alenv.train("ppo", graphs, episodes=6, tensorboard=True, out=directory, **schedule)
    assert len(pd.read_csv(directory / "training.csv")) == 6
    assert list((directory / "tensorboard").glob("events.*"))
    results = alenv.evaluate(directory, "synthetic(nodes=400)", seeds=2, **schedule)
    assert results["labels"].tolist() == [10, 15, 20] * 2 and not results["replaced"].any()


def test_episodes_are_counted_with_cheap_queries():
    agent, rows = PPO(), []
    agent.learn(make_source_envs(agent, [150], oracle="yes-no"), episodes=3, progress=rows.append)
    assert len(rows) == 3


def test_replay_buffer_size_is_bounded(monkeypatch):
    models = []
    monkeypatch.setattr("stable_baselines3.DQN.learn", lambda model, *_, **__: models.append(model))
    agent = DQN(shortlist=4096)
    agent.learn(make_source_envs(agent), episodes=10**7)
    buffer = models[0].replay_buffer
    arrays = [*buffer.observations.values(), *buffer.next_observations.values()]
    assert 2**26 < sum(array.nbytes for array in arrays) <= 2**28


def test_replay_buffer_gives_each_query_its_round_reward():
    buffer = RoundReplayBuffer(4, spaces.Dict(x=spaces.Box(0, 1)), spaces.Discrete(2))
    observation = {"x": np.zeros((1, 1))}
    for reward in (0, 0, 3, 0, 5):
        buffer.add(observation, observation, np.zeros(1), [reward], [reward > 0], [{}])
    assert buffer.rewards.ravel().tolist() == [5, 3, 3, 5] and buffer.dones.all()


@pytest.mark.parametrize(
    "settings",
    [
        "shortlist=1",
        "shortlist=10000",
        "width=0",
        "deterministic='no'",
        "learning_rate=-1",
        "by='mab'",
        "by='runs/other'",
        "states='nope'",
    ],
)
def test_invalid_settings_are_rejected(settings):
    with pytest.raises(alenv.InputError):
        alenv.make_agent(f"ppo({settings})")


def test_environments_with_other_states_are_rejected():
    with pytest.raises(alenv.InputError, match="made with states"):
        PPO().learn(make_source_envs(PPO(), states=["entropy"]))
