"""Each example runs as a script, and does what it says. RLlib's is in integrations/."""

import runpy
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from scipy.stats import rankdata
from stable_baselines3 import PPO

import alenv
from alenv.integrations.sb3 import NodePolicy, as_agent
from alenv.integrations.shortlist import Shortlist
from alenv.testing import check_agent
from alenv.utils.specs import get_entry_points

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run_example(tmp_path, monkeypatch):
    """Runs an example in this process, which spares importing PyTorch again."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    return lambda name: runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")


def get_final_scores(results):
    assert not results.attrs["failures"] and not results["replaced"].any()
    return results[results["labels"] == 85].groupby("agent")["micro_f1"].mean()


class CentralityReward(gymnasium.Wrapper):
    """Pays each query its PageRank percentile, so that a few hundred steps show any learning."""

    def step(self, action):
        observation, _, *rest = self.env.step(action)
        return observation, observation["nodes"][action, 1], *rest


def compute_mean_centrality(agent, graph):
    env = gymnasium.make(
        "alenv/BatchActiveLearning-v0", graph=graph, classifier="bayes-lite", budget=40
    )
    queries = [step.picks for seed in range(3) for step in alenv.rollout(env, agent, seed)]
    return env.unwrapped.view.state("pagerank")[np.concatenate(queries)].mean()


@pytest.fixture
def short_runs(monkeypatch):
    """Shorten the training and evaluation that an example's main block starts."""
    evaluate, train = alenv.evaluate, alenv.train

    def evaluate_briefly(*arguments, **options):
        episodes = {"episodes": 2} if "episodes" in options else {}
        return evaluate(*arguments, **options | episodes | {"seeds": 1, "budget": 15})

    monkeypatch.setattr(alenv, "evaluate", evaluate_briefly)
    monkeypatch.setattr(alenv, "train", partial(train, episodes=2, budget=15))
    monkeypatch.setattr("alenv.experiments.holdout.HoldoutEvaluator.measure_gain", lambda *_: {})


def test_heuristic_selects_the_best_sum_of_ranks(run_example, short_runs, small_graph, capsys):
    agent = run_example("heuristic")["Doubtful"]()
    assert "Doubtful" in capsys.readouterr().out
    env = gymnasium.make("alenv/BatchActiveLearning-v0", graph=small_graph)
    env.reset(seed=0)
    view = env.unwrapped.view
    margins = np.diff(np.sort(view.probabilities)[:, -2:])[:, 0]
    distances = cdist(view.embeddings, view.embeddings[view.labelled]).min(axis=1)
    ranks = rankdata(-margins) + rankdata(distances) + 299 * view.state("pagerank")
    assert agent.select(view, 1)[0] == view.pool[ranks[view.pool].argmax()]
    check_agent(agent)


def test_sb3_transfer_learns_a_planted_reward(run_example, short_runs, monkeypatch, small_graph):
    def wrap_shortlist(env):
        return Shortlist(CentralityReward(env))

    monkeypatch.setattr("alenv.integrations.shortlist.Shortlist", wrap_shortlist)
    monkeypatch.setattr(gymnasium, "make", partial(gymnasium.make, classifier="bayes-lite"))
    example = run_example("sb3_transfer")
    assert set(example["results"]["agent"]) == {"mine", "metra", "random"}
    assert not example["results"].attrs["failures"]
    trained = compute_mean_centrality(example["agents"]["mine"], small_graph)
    for seed in range(3):
        untrained = as_agent(PPO(NodePolicy, example["env"], seed=seed), deterministic=False)
        assert trained > compute_mean_centrality(untrained, small_graph) + 0.2


def test_reinforce_learns_a_planted_reward(run_example, short_runs, tmp_path, small_graph):
    example = run_example("reinforce")
    assert set(example["results"]["agent"]) == {"Reinforce", "random"}
    check_agent(example["Reinforce"])
    untrained = compute_mean_centrality(example["Reinforce"](), small_graph)
    for seed in range(3):
        agent = example["Reinforce"](learning_rate=0.1)
        env = gymnasium.make(
            agent.environment, graph=small_graph, classifier="bayes-lite", batch_size=5, budget=40
        )
        agent.learn([CentralityReward(env)], episodes=30, seed=seed)
        assert compute_mean_centrality(agent, small_graph) > untrained + 0.1
    agent.save(tmp_path / "saved")
    assert np.array_equal(type(agent).load(tmp_path / "saved").weights, agent.weights)


class VectorCentralityReward(gymnasium.vector.VectorWrapper):
    def step(self, actions):
        observation, _, *rest = self.env.step(actions)
        return observation, observation["nodes"][np.arange(len(actions)), actions, 1], *rest


def test_pyg_policy_learns_a_planted_reward(run_example, short_runs, monkeypatch, small_graph):
    monkeypatch.setattr(sys, "argv", ["pyg_policy.py", "--steps", "2"])
    example = run_example("pyg_policy")
    assert set(example["gains"]["agent"]) >= {"trained", "untrained"}
    make_vec = partial(gymnasium.make_vec, graphs=small_graph, nodes=64)
    monkeypatch.setattr(
        gymnasium, "make_vec", lambda *a, **k: VectorCentralityReward(make_vec(*a, **k))
    )
    for seed in range(3):
        torch.manual_seed(seed)
        agent = example["PolicyAgent"](example["Policy"]())
        untrained = compute_mean_centrality(agent, small_graph)
        example["train_policy"](agent.policy, step_count=50)
        assert compute_mean_centrality(agent, small_graph) > untrained + 0.1


def test_custom_state(run_example):
    example = run_example("custom_state")
    nodes, view = example["observation"]["nodes"], example["env"].unwrapped.view
    assert nodes.shape[1] == 8 and nodes[:, 3].std() > 0
    assert np.allclose(nodes[:, 3], example["disagreement"](view))


def test_custom_reward(run_example):
    example = run_example("custom_reward")
    returns, queries = example["returns"], example["envs"]["accuracy"].unwrapped.queries[1:]
    charge = example["prices"][np.concatenate(queries)].sum()
    assert returns["accuracy less prices"] == pytest.approx(returns["accuracy"] - charge)
    assert len(set(returns.values())) == 5 and min(returns.values()) > 0


def test_custom_oracle(run_example, small_graph):
    example = run_example("custom_oracle")
    assert get_final_scores(example["results"]).min() > 0.7
    env = gymnasium.make("alenv/BatchActiveLearning-v0", graph=small_graph, oracle=example["Crowd"])
    env.reset(seed=0)
    info = env.step(env.unwrapped.view.pool[:15])[4]
    assert (info["labels"], info["spent"]) == (25, 17.5)
    assert env.unwrapped.view.soft_labels[10:].max(axis=1).mean() < 0.9


def test_custom_classifier(run_example):
    example = run_example("custom_classifier")
    assert get_final_scores(example["results"]).min() > 0.7
    check_agent("entropy", classifier=example["NearestMean"])


def test_an_installed_plugin_is_found_by_its_entry_point(tmp_path, monkeypatch, request):
    assert "rare-class" not in alenv.list_agent_names()
    source, site = shutil.copytree(EXAMPLES / "plugin", tmp_path / "plugin"), tmp_path / "site"
    install = ["install", "--no-index", "--no-deps", "--no-build-isolation", "--target", site]
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *install, source], check=True)
    monkeypatch.syspath_prepend(site)
    get_entry_points.cache_clear()
    request.addfinalizer(get_entry_points.cache_clear)
    results = alenv.evaluate("rare-class(smoothing=2)", "synthetic(nodes=300)", seeds=1, workers=1)
    assert set(results["agent"]) == {"rare-class(smoothing=2)"} and results["labels"].max() == 85
    check_agent(runpy.run_path(str(source / "rare_class.py"))["RareClass"])
