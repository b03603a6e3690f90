import numpy as np
import pytest

import alenv
from alenv.testing import check_agent, make_environment

EXTRA_TASK = {
    "metra": "search",
    "metra-paper": "regression",
    "ppo": "regression",
    "maskable-ppo": "search",
    "dqn": "multi-label",
}
"""Agents that are slow to train are tested on one further task only."""


@pytest.mark.parametrize("spec", [*alenv.list_agent_names(), "rim(accuracy=0.7)"])
def test_registered_agent_passes_the_contract(spec, copy_trained_agent):
    # Training under `bayes` takes several times as long as the episodes of the check.
    is_trainable = isinstance(alenv.make_agent(spec), alenv.Trainable)
    check_agent(copy_trained_agent(spec) if is_trainable else spec)


@pytest.mark.parametrize("task", ["search", "regression", "multi-label"])
@pytest.mark.parametrize("name", alenv.list_agent_names())
def test_agent_passes_the_contract_or_rejects_the_task(name, task):
    agent = alenv.make_agent(name)
    if task not in (agent.tasks or [task]):
        with pytest.raises(alenv.InputError, match=f"{name} does not support the task {task}"):
            check_agent(name, task=task)
    elif name not in EXTRA_TASK or task == EXTRA_TASK[name]:
        check_agent(name, "bayes-lite", task)


@pytest.mark.parametrize("name", alenv.list_agent_names())
def test_scores_have_no_side_effect_and_predict_the_next_query(
    name, small_graph, copy_trained_agent
):
    agent = copy_trained_agent(name)
    env = make_environment(
        agent, small_graph, "bayes-lite", initial_labels=30, batch_size=1, budget=40
    )
    env.reset(seed=0)
    agent.reset(env.view, np.random.default_rng(0))
    rng_state, scores = agent.rng.bit_generator.state, agent.compute_scores(env.view)
    pool_scores = scores[env.view.pool]
    assert scores.shape == (300,) and np.isfinite(pool_scores).all() and np.ptp(pool_scores) > 0
    assert agent.rng.bit_generator.state == rng_state
    if isinstance(agent, alenv.Trainable | alenv.Scorer):
        assert scores[agent.select(env.view, 1)] == pytest.approx(pool_scores.max())


def make_faulty_agent(rule):
    class Faulty(alenv.Agent):
        calls = 0

        def select(self, view, n):
            self.calls += 1
            return rule(self, view, n)

    return Faulty


def modify_view(self, view, n):
    view.prediction.probabilities[0] = 0
    return view.pool[:n]


def require_a_label(self, view, n):
    return np.roll(view.pool, view.labelled.max())[:n]


def require_every_class(self, view, n):
    if len(view.labelled):
        np.bincount(view.labels)[view.num_classes - 1 if view.num_classes == 4 else 0]
    return view.pool[:n]


def select_all_ties(self, view, n):
    features = view.graph.features
    scores = view.pool if features is None else features[view.pool, 0]
    return view.pool[scores >= np.sort(scores)[-n]]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda self, view, n: view.pool[[0] * n], "repeats a node"),
        (lambda self, view, n: np.arange(n), "not positions in the pool"),
        (lambda self, view, n: view.pool[:4], "short last batch.*not 2 integers"),
        (lambda self, view, n: view.pool[:n] * 1.0, "integers"),
        (lambda self, view, n: np.roll(view.pool, self.calls)[:n], "the same seed"),
        (modify_view, "changed the view's probabilities"),
        (require_a_label, "from zero labels: ValueError"),
        (require_every_class, "classes yet unlabelled: IndexError"),
        (select_all_ties, "all nodes tie"),
    ],
)
def test_contract_violation_is_named(rule, message):
    with pytest.raises(AssertionError, match=f"(?s)Faulty, on .*{message}"):
        check_agent(make_faulty_agent(rule), "bayes-lite")


@pytest.mark.parametrize("name", ["age", "alg", "rim", "featprop", "graphpart", "geem", "coreset"])
def test_baseline_supports_classes_that_appear_during_labelling(name, small_graph):
    learner = alenv.ActiveLearner(small_graph.without_labels(), agent=name)
    seen = []
    for label in "abcd":
        nodes = list(learner.query(2, among=range(100, 120)))
        learner.teach(nodes, [label] * 2)
        seen += nodes
    assert len(set(seen)) == 8
    assert set(seen) <= set(range(100, 120))
