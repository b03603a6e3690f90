"""The evolution strategy, its policies `scout` and `broker`, and the rule that `broker` extends."""

from dataclasses import dataclass

import gymnasium
import numpy as np
import pytest

import alenv
from alenv.testing import collect_queries, make_environment
from alenv_agents.rl.evolution_strategy import SampledEvolutionStrategy

SEARCH = {"task": "search", "initial_labels": 1, "batch_size": 4, "budget": 13}


def test_default_checks_a_poor_annotator_but_not_a_good_one():
    graph, checks = alenv.load_graph("synthetic", nodes=900, classes=3, features=16), {}
    for accuracy, seed_count in (0.5, 6), (1, 2):
        agent, oracle = alenv.make_agent("default"), f"assisted(accuracy={accuracy}, price=0.1)"
        env = make_environment(
            agent, graph, "bayes-lite", oracle=oracle, initial_labels=0, batch_size=6, budget=15
        )
        for seed in range(seed_count):
            collect_queries(agent, env, seed)
            assert env.view.spent == 15
            checks.setdefault(accuracy, []).append((env.view.asked > 1).sum())
    # A poor annotator can pass the three probe checks by chance, so it gets more seeds.
    assert np.mean(checks[0.5]) > 2 * 3 and set(checks[1]) == {3}


@pytest.mark.parametrize(
    ("name", "rule", "arguments"),
    [
        ("scout", "greedy", SEARCH),
        ("broker", "default", {"oracle": "assisted(price=0.1)", "initial_labels": 0, "budget": 9}),
    ],
)
def test_zero_weights_equal_the_base_rule_and_others_differ(name, rule, arguments, small_graph):
    policy = alenv.make_agent(name)
    env = make_environment(policy, small_graph, **arguments)
    expected = collect_queries(alenv.make_agent(rule), env, 0)
    assert collect_queries(policy, env, 0) == expected
    policy.weights.flat[0] = -9
    assert collect_queries(policy, env, 0) != expected


@dataclass(eq=False)
class LinearSearchPolicy(SampledEvolutionStrategy):
    """Must learn to weight the probability of a positive, and to ignore a noise feature."""

    def make_initial_weights(self):
        return np.zeros(2)

    def select(self, view, n):
        pool = view.pool
        states = alenv.percentile(view.probabilities[pool, 1]), self.rng.random(len(pool))
        return pool[
            alenv.top(self.weights @ states + 0.1 * self.rng.random(len(pool)), n, self.rng)
        ]


def make_source_envs(graph):
    return [
        gymnasium.make(
            "alenv/BatchActiveLearning-v0", graph=graph, classifier="bayes-lite", **SEARCH
        )
    ]


def test_strategy_learns_the_rewarded_feature(small_graph):
    agents = {
        f"trained {seed}": LinearSearchPolicy(nodes=100, learning_rate=0.3) for seed in range(3)
    }
    for seed, agent in enumerate(agents.values()):
        agent.learn(make_source_envs(small_graph), 60, seed)
    probability_weight, noise_weight = np.mean([agent.weights for agent in agents.values()], axis=0)
    assert probability_weight > abs(noise_weight)
    agents["untrained"] = LinearSearchPolicy()
    results = alenv.evaluate(
        agents, {"small": small_graph}, seeds=10, workers=1, classifier="bayes-lite", **SEARCH
    )
    found = results[results["labels"] == SEARCH["budget"]].groupby("agent")["found"].mean()
    assert found.drop("untrained").mean() > 1.3 * found["untrained"]


def test_resumed_training_equals_uninterrupted_training(small_graph, tmp_path):
    uninterrupted, resumed = (alenv.make_agent("scout(nodes=100)") for _ in range(2))
    uninterrupted.learn(make_source_envs(small_graph), 8)
    resumed.learn(make_source_envs(small_graph), 4)
    resumed.save(tmp_path)
    resumed = alenv.make_agent(tmp_path)
    resumed.learn(make_source_envs(small_graph), 8)
    assert uninterrupted.weights.any() and np.array_equal(uninterrupted.weights, resumed.weights)
