import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import alenv
from alenv.envs.oracles import PricedOracle, make_oracle


def make_env(graph, oracle, seed=0, **arguments):
    env = gymnasium.make("alenv/BatchActiveLearning-v0", graph=graph, oracle=oracle, **arguments)
    env.reset(seed=seed)
    return env.unwrapped


@pytest.mark.parametrize("accuracy", [0, 0.7, 1])
def test_noisy_confusion_matrix_matches_accuracy(accuracy):
    oracle = make_oracle(f"noisy(accuracy={accuracy})")
    oracle.labels, oracle.num_classes = np.arange(20_000) % 4, 4
    oracle.rng = np.random.default_rng(0)
    answer = oracle.ask(np.arange(20_000), None)
    confusion = np.eye(4)[oracle.labels].T @ answer.soft_labels / 5000
    expected = np.where(np.eye(4), accuracy, (1 - accuracy) / 3)
    np.testing.assert_allclose(confusion, expected, atol=0.025)
    assert answer.settled.all()
    assert (answer.cost == 1).all()


def test_noisy_errors_depend_on_seed_and_not_query_order(small_graph):
    def collect_answers(seed, order):
        env = make_env(small_graph, "noisy", seed, initial_labels=0, batch_size=10, budget=120)
        for batch in env.view.pool[::order].reshape(-1, 10):
            env.step(batch)
        wrong = env.view.labels != small_graph.labels[env.view.labelled]
        return dict(zip(env.view.labelled[wrong], env.view.labels[wrong], strict=True))

    assert collect_answers(0, 1)
    assert collect_answers(0, 1) == collect_answers(0, -1) != collect_answers(1, 1)


@pytest.fixture(scope="module")
def five_classes():
    return alenv.load_graph("synthetic", nodes=200, classes=5, features=4)


@settings(max_examples=10)
@given(seed=st.integers(0, 2**32), initial=st.integers(0, 10))
def test_yes_no_excludes_predicted_classes_until_one_remains(five_classes, seed, initial):
    env = make_env(five_classes, "yes-no", seed, initial_labels=initial, batch_size=1, budget=20)
    node, remaining, questions = env.view.pool[0], set(range(5)), 0
    truth = five_classes.labels[node]
    while env.view.mask[node]:
        belief = env.view.probabilities[node].clip(1e-6)
        prediction = max(sorted(remaining), key=belief.__getitem__)
        remaining = {prediction} if prediction == truth else remaining - {prediction}
        questions += 1
        env.step(np.array([node]))
        expected = belief * np.isin(range(5), list(remaining))
        np.testing.assert_allclose(env.view.soft_labels[-1], expected / expected.sum(), rtol=1e-4)
        assert env.view.mask[node] == (len(remaining) > 1)
    assert remaining == {truth}
    assert env.view.spent == pytest.approx(initial + questions / 4)


def test_yes_no_spends_exact_budget_with_price_of_one_third():
    graph = alenv.load_graph("synthetic", nodes=200, classes=4, features=4)
    env = make_env(graph, "yes-no", initial_labels=2, batch_size=4, budget=7)
    while env.round_size:
        env.step(env.view.pool[: env.round_size])
    assert [len(nodes) for nodes in env.queries] == [2, 4, 4, 4, 3]
    assert env.view.spent == pytest.approx(7)


def test_priced_charges_per_node_within_budget(small_graph):
    costs = np.random.default_rng(0).uniform(0.5, 3, small_graph.num_nodes)
    env = make_env(small_graph, PricedOracle(costs), initial_labels=0, batch_size=3, budget=20)
    order = env.view.pool
    while env.round_size:
        env.step(env.view.pool[: env.round_size])
    affordable = order[costs[order].cumsum() <= 20]
    np.testing.assert_array_equal(env.view.labelled, affordable)
    np.testing.assert_array_equal(env.view.labels, small_graph.labels[affordable])
    assert env.view.spent == pytest.approx(costs[affordable].sum())


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("noisy(accuracy=70)", "between 0 and 1"),
        ("noisy(accuracy='high')", "between 0 and 1"),
        ("noisey", "Did you mean 'noisy'"),
        ("priced", "costs"),
        ("priced(costs=[1, 0])", "above zero"),
        ("priced(costs='low')", "above zero"),
        ("priced(costs=[1, 2])", "give 300 costs"),
        (object(), "is not an oracle"),
    ],
)
def test_invalid_oracle_raises(small_graph, spec, message):
    with pytest.raises(alenv.InputError, match=message):
        make_env(small_graph, spec)


@pytest.mark.parametrize(
    ("rows", "cost"), [([[0.5, 0.6]], 1), ([[1.5, -0.5]], 1), ([[np.nan, 1]], 1), ([[0, 1]], 0)]
)
def test_answer_validates_probabilities_and_cost(rows, cost):
    with pytest.raises(alenv.InputError, match=r"Answer\."):
        alenv.Answer(rows, cost)
