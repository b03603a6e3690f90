"""Episodes on degenerate graphs, under each protocol, with soft labels and with costs."""

from dataclasses import replace

import networkx as nx
import numpy as np
import pytest

from alenv import Answer, InputError, Oracle, build_graph, load_graph
from alenv.core import metrics

LABELS = np.arange(60) % 3
LINK = ("n", "e", "n")
RING = {LINK: (np.arange(60), (np.arange(60) + 3) % 60)}
DEGENERATE_GRAPHS = {
    "no edges": build_graph({"n": 60}, {}, features=np.eye(3)[LABELS], labels=LABELS),
    "nothing but labels": build_graph({"n": 60}, {}, labels=LABELS),
    "no features": build_graph({"n": 60}, RING, labels=LABELS),
    "constant features": build_graph({"n": 60}, RING, features=np.ones(60), labels=LABELS),
    "zero features": build_graph({"n": 60}, RING, features=np.zeros((60, 4)), labels=LABELS),
    "isolated nodes": build_graph({"n": 60}, {LINK: ([0, 1], [3, 4])}, labels=LABELS),
    "many components": build_graph({"n": 60}, {LINK: (range(30), range(30, 60))}, labels=LABELS),
    "unlabelled nodes": build_graph({"n": 60}, RING, labels=[*LABELS[:40], *[None] * 20]),
    "a one-way relation": build_graph(
        {"n": 60, "tag": 3, "unused": 2},
        {("tag", "on", "n"): (LABELS, range(60))},
        "n",
        labels=LABELS,
    ),
}


@pytest.fixture
def env_id():
    """These behaviours do not depend on the action space, which the contract tests cover."""
    return "alenv/BatchActiveLearning-v0"


SOLVABLE = ("no edges", "no features", "a one-way relation")


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("classifier", ["bayes", "hgnn"])
@pytest.mark.parametrize("name", DEGENERATE_GRAPHS)
def test_degenerate_graphs_give_valid_episodes(make_env, run_episode, name, classifier):
    graph = DEGENERATE_GRAPHS[name]
    env = make_env(graph=graph, classifier=classifier, initial_labels=0, batch_size=8, budget=16)
    assert all(step[0] in env.observation_space for step in run_episode(env))
    assert sorted(np.concatenate(env.split)) == np.flatnonzero(graph.labels >= 0).tolist()
    np.testing.assert_allclose(env.view.probabilities.sum(axis=1), 1, rtol=1e-5)
    if name in SOLVABLE:
        assert env.test_scores()["micro_f1"] > 0.6


@pytest.mark.parametrize("labels", [None, [0] * 60, [0, 1, *[None] * 58]])
def test_graph_without_enough_labels_raises(make_env, labels):
    with pytest.raises(InputError, match="labels"):
        make_env(graph=build_graph({"n": 60}, RING, labels=labels))


@pytest.mark.parametrize(
    ("protocol", "sizes", "schedule"),
    [
        ("metra", [1100, 500, 1000], (10, 15, 85)),
        ("per-class", [1100, 500, 1000], (0, 3, 60)),
        ("planetoid", [2570, 10, 20], (3, 3, 60)),
        ("doctor", [2570, 10, 20], (3, 5, 60)),
    ],
)
def test_protocol_sets_split_and_schedule(make_env, protocol, sizes, schedule):
    public = {"validation": np.arange(10), "test": np.arange(10, 30)}
    graph = build_graph({"n": 2600}, RING, features=np.ones(2600), labels=np.arange(2600) % 3)
    arguments = dict.fromkeys(["initial_labels", "batch_size", "budget"]) | {"classifier": "sgc"}
    env = make_env(graph=replace(graph, split=public), protocol=protocol, states=[], **arguments)
    assert env.reset(seed=0)[1]["labels"] == schedule[0]
    assert (env.initial_labels, env.batch_size, env.budget) == schedule
    assert list(map(len, env.split)) == sizes
    assert sorted(np.concatenate(env.split)) == list(range(2600))


def test_split_and_budget_shrink_on_small_graph(make_env, run_episode):
    karate = load_graph(nx.karate_club_graph(), label="club")
    env = make_env(graph=karate, initial_labels=None, batch_size=None, budget=None)
    assert run_episode(env)[-1][4]["labels"] == 15
    assert list(map(len, env.split)) == [15, 6, 13]


class TwoStepOracle(Oracle):
    """Gives a soft label first and the true one second, at a cost of 0.5 each."""

    price = 0.5

    def ask(self, nodes, view):
        again = np.isin(nodes, view.labelled)
        exact = np.eye(self.num_classes)[self.labels[nodes]]
        soft = np.where(again[:, None], exact, (exact + 1 / self.num_classes) / 2)
        return Answer(soft, cost=0.5, settled=again)


def test_unsettled_node_stays_in_pool(make_env, step_round, small_graph):
    env = make_env(oracle=TwoStepOracle())
    env.reset(seed=0)
    nodes = env.view.pool[:4]
    for spent, confidence, in_pool in [(5, 2 / 3, True), (7, 1, False)]:
        observation, *_, info = step_round(env, nodes)
        assert (info["spent"], info["labels"], info["replaced"]) == (spent, 7, 0)
        assert (observation["action_mask"][nodes] == in_pool).all()
        assert env.view.soft_labels[3:][range(4), small_graph.labels[nodes]] == pytest.approx(
            confidence
        )


def test_abstention_costs_budget_without_adding_label(make_env, step_round):
    class AbstainingOracle(Oracle):
        def ask(self, nodes, view):
            return Answer(np.zeros((len(nodes), self.num_classes)))

    env = make_env(oracle=AbstainingOracle)
    env.reset(seed=0)
    before, nodes = env.view.probabilities, env.view.pool[:4]
    observation, reward, *_, info = step_round(env, nodes)
    assert (info["spent"], info["labels"], reward) == (7, 3, 0)
    assert np.array_equal(env.view.probabilities, before)
    assert not observation["action_mask"][nodes].any()


def test_low_cost_queries_allow_more_rounds(make_env, run_episode):
    steps = run_episode(make_env(oracle=TwoStepOracle))
    assert [step[4]["spent"] for step in steps] == [5, 7, 9, 11, 13]


def test_high_cost_answers_stay_within_budget(make_env, run_episode):
    class ExpensiveOracle(Oracle):
        def ask(self, nodes, view):
            return Answer.exact(self.labels[nodes], self.num_classes, cost=1.5)

    steps = run_episode(make_env(oracle=ExpensiveOracle()))
    assert [(step[4]["spent"], step[4]["labels"]) for step in steps] == [(9, 7), (12, 9)]


@pytest.mark.parametrize("classifier", ["bayes", "hgnn"])
def test_torch_device_matches_numpy(make_env, run_episode, classifier, torch_device):
    envs = [make_env(classifier=classifier, device=device) for device in ("cpu", torch_device)]
    for env in envs:
        run_episode(env)
    np.testing.assert_allclose(*(env.view.probabilities for env in envs), atol=2e-3)


@pytest.mark.parametrize(
    ("reward", "metric"),
    [
        ("macro_f1", metrics.macro_f1),
        (lambda p, y: p[:, 0].mean(),) * 2,
        (
            {"accuracy": 0.75, "log_likelihood": 2},
            lambda p, y: 0.75 * metrics.accuracy(p, y) + 2 * metrics.log_likelihood(p, y),
        ),
    ],
)
def test_reward_is_gain_in_metric(make_env, run_episode, small_graph, reward, metric):
    def compute_score():
        rows = env.split.validation
        return metric(env.view.probabilities[rows], small_graph.labels[rows])

    env = make_env(reward=reward)
    env.reset(seed=0)
    initial_score = compute_score()
    total = sum(step[1] for step in run_episode(env))
    assert total == pytest.approx(compute_score() - initial_score, abs=1e-6)
