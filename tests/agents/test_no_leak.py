"""Permuting all labels that were not acquired must leave the queries unchanged."""

import gc
import inspect
from dataclasses import replace
from functools import cache
from itertools import product
from types import FunctionType, ModuleType

import gymnasium
import numpy as np
import pytest

import alenv
from alenv.testing import collect_queries, make_environment, make_trained_agent

SCHEDULE = {"initial_labels": 4, "batch_size": 4, "budget": 16, "classifier": "bayes-lite"}
TASKS = ["search(positive=1, known_positives=0)", "regression", "multi-label"]
"""A known positive is chosen by its label, so permuting would change it."""


def are_queries_invariant(agent, graph, keep_validation, **arguments):
    env = make_environment(agent, graph, **SCHEDULE | arguments)
    queries = collect_queries(agent, env, seed=3)
    visible_nodes = np.concatenate(
        [*env.queries, *([env.split.validation] if keep_validation else [])]
    )
    labels = graph.labels[np.random.default_rng(0).permutation(graph.num_nodes)]
    labels[visible_nodes] = graph.labels[visible_nodes]
    permuted_env = make_environment(agent, replace(graph, labels=labels), **SCHEDULE | arguments)
    return collect_queries(agent, permuted_env, seed=3) == queries


@cache
def make_graph(task="classify", **_):
    label_kind = alenv.make_task(task).label_kind
    return alenv.load_graph("synthetic", nodes=300, classes=3, features=16, label_kind=label_kind)


# Simulated cheap answers follow from all labels, so `broker` is tried on recorded ones.
@pytest.mark.parametrize("name", sorted({*alenv.list_agent_names()} - {"broker"}))
def test_queries_do_not_depend_on_hidden_labels(name, small_graph, copy_trained_agent):
    agent = copy_trained_agent(name)
    task = TASKS[0] if agent.tasks == ("search",) else "classify"
    classifier = "bayes" if name == "default" else "bayes-lite"
    assert are_queries_invariant(
        agent, small_graph, agent.uses_reward, task=task, classifier=classifier
    )


@pytest.mark.parametrize(
    ("name", "task"), [*product(["default", "entropy", "coreset"], TASKS), ("doctor", "regression")]
)
def test_queries_do_not_depend_on_hidden_labels_in_other_tasks(name, task):
    agent, graph = make_trained_agent(name), make_graph(task)
    assert are_queries_invariant(agent, graph, False, task=task, classifier="bayes")


@pytest.mark.parametrize("name", ["default", "broker"])
def test_queries_do_not_depend_on_hidden_labels_with_recorded_answers(
    name, small_graph, tmp_path, copy_trained_agent
):
    answers = np.where(np.arange(300) % 4, small_graph.labels, 0)
    (path := tmp_path / "model.csv").write_text(
        "node,label\n" + "".join(f"{node},{label}\n" for node, label in enumerate(answers))
    )
    oracle = f"assisted(answers={str(path)!r}, price=0.25)"
    assert are_queries_invariant(copy_trained_agent(name), small_graph, False, oracle=oracle)


@pytest.mark.parametrize(
    "case", [{}, {"oracle": "assisted(price=0.5)"}, *({"task": t} for t in TASKS)], ids=str
)
@pytest.mark.parametrize("name", [name for name in gymnasium.registry if name.startswith("alenv/")])
def test_hidden_labels_are_unreachable_from_a_view(name, case):
    graph = make_graph(**case)
    env = gymnasium.make(name, graph=graph, **SCHEDULE | {"classifier": "bayes"}, **case).unwrapped
    list(alenv.rollout(env, alenv.make_agent("variance"), seed=0))
    truth, visited, stack = env._simulation.truth, set(), [env.view]
    hidden = [graph.labels, truth.labels, truth.validation_labels]
    while stack:
        item = stack.pop()
        if id(item) not in visited and not isinstance(item, type | ModuleType | FunctionType):
            visited.add(id(item))
            assert not isinstance(item, alenv.Oracle | gymnasium.Env)
            if isinstance(item, np.ndarray):
                assert not any(np.array_equal(item, labels) for labels in hidden)
            stack += gc.get_referents(item)
    assert id(env.view.episode_state.annotations.values) in visited


class LeakingAgent(alenv.Agent):
    """Takes the environment from its caller's frame, and selects nodes that are misclassified."""

    def select(self, view, n):
        truth = next(
            f.frame.f_locals["env"] for f in inspect.stack() if f.function == "collect_queries"
        )._labels
        wrong = view.probabilities.argmax(axis=1) != truth
        return view.pool[alenv.top(wrong[view.pool] * 1.0, n, self.rng)]


class RewardFollower(alenv.Agent):
    uses_reward = True

    def observe(self, reward):
        self.rng = np.random.default_rng(int(1e6 * (1 + reward)))

    def select(self, view, n):
        return self.rng.choice(view.pool, n, replace=False)


@pytest.mark.parametrize("keep_validation", [False, True])
def test_leaking_agent_is_detected(small_graph, keep_validation):
    assert not are_queries_invariant(LeakingAgent(), small_graph, keep_validation)


def test_reward_depends_only_on_validation_labels(small_graph):
    assert not are_queries_invariant(RewardFollower(), small_graph, keep_validation=False)
    assert are_queries_invariant(RewardFollower(), small_graph, keep_validation=True)
