import gymnasium
import numpy as np
import pytest

import alenv
from alenv import InputError
from alenv.envs.oracles import PricedOracle


@pytest.fixture
def recorded(small_graph, tmp_path):
    """Every third answer is wrong, and the last ten nodes have none."""
    answers = (small_graph.labels + (np.arange(300) % 3 == 0)) % 3
    rows = "".join(f"{node},{label}\n" for node, label in enumerate(answers[:290]))
    (path := tmp_path / "synthetic.csv").write_text(f"node,label\n{rows}")
    return answers, path


def make_env(graph, oracle, name="alenv/BatchActiveLearning-v0", **arguments):
    arguments = {"initial_labels": 0, "batch_size": 20, "budget": 60} | arguments
    env = gymnasium.make(name, graph=graph, oracle=oracle, **arguments).unwrapped
    env.reset(seed=0)
    return env


def test_first_query_returns_recorded_label_and_second_true_label(small_graph, recorded):
    answers, path = recorded
    env = make_env(small_graph, f"assisted(answers={str(path)!r})")
    nodes = env.view.pool[-20:]
    answered = nodes[nodes < 290]
    assert (env.view.prices == 0.05).all() and len(answered) < 20
    assert env.step(nodes)[4]["spent"] == 1
    assert env.view.labelled.tolist() == answered.tolist()
    assert (
        env.view.episode_state.annotations.current.values.argmax(axis=1).tolist()
        == answers[answered].tolist()
    )
    assert env.view.mask[nodes].all() and (env.view.prices[nodes] == 1).all()
    assert env.step(nodes)[4]["spent"] == 21
    assert np.array_equal(env.view.soft_labels, np.eye(3)[small_graph.labels[nodes]])
    assert not env.view.mask[nodes].any()
    assert env.view.verdict.accuracy == pytest.approx(
        (answers == small_graph.labels)[answered].mean(), abs=0.08
    )


def test_recorded_labels_are_mapped_to_sampled_classes(small_graph, recorded):
    oracle = f"assisted(answers={str(recorded[1].with_name('{graph}.csv'))!r})"
    env = make_env(small_graph, oracle, alenv.SAMPLED_ENV_ID, nodes=100)
    ids = env.view.graph.ids
    nodes = np.flatnonzero((ids < 290) & (ids % 3 > 0))[:20]
    for node in [*nodes, *nodes]:
        env.step(node)
    cheap, true = np.split(env.view.episode_state.annotations.values, 2)
    assert np.array_equal(cheap, true)


@pytest.mark.parametrize("accuracy", [0.6, 0.9])
def test_simulated_labels_match_accuracy_in_any_query_order(small_graph, accuracy):
    responses = []
    for order in 1, -1:
        env = make_env(small_graph, f"assisted(accuracy={accuracy})")
        for nodes in env.view.pool[::order].reshape(-1, 20):
            env.step(nodes)
        responses.append(env.view.episode_state.annotations.values.argmax(axis=1)[::order])
    assert np.array_equal(*responses)
    assert np.mean(responses[0] == small_graph.labels[env.view.pool]) == pytest.approx(
        accuracy, abs=0.08
    )


def test_view_exposes_prices_and_default_agent_uses_them(small_graph):
    costs = np.where(np.arange(300) % 2, 4.0, 0.5)
    env = make_env(small_graph, PricedOracle(costs), states="price", batch_size=5, budget=20)
    np.testing.assert_allclose(env.reset(seed=0)[0]["nodes"][:, 0], costs / (1 + costs))
    assert np.array_equal(env.view.prices, costs)
    labels = [
        list(alenv.rollout(env, alenv.make_agent(name), 0))[-1].info["labels"]
        for name in ("default", "variance")
    ]
    assert labels[0] > 1.5 * labels[1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("node,label\n1,7\n", "'7' is not a class"),
        ("node,label\n999,1\n", "not among the nodes"),
        ("node,label\n", "holds no answers"),
        (None, "there is no file"),
    ],
)
def test_invalid_answer_file_raises(small_graph, tmp_path, text, message):
    if text:
        (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        make_env(small_graph, f"assisted(answers={str(tmp_path / 'a.csv')!r})")


def test_shared_answer_file_for_two_graphs_raises(small_graph, recorded):
    oracle = f"assisted(answers={str(recorded[1])!r})"
    with pytest.raises(InputError, match="several graphs"):
        gymnasium.make(
            alenv.SAMPLED_ENV_ID, graphs=[small_graph, "synthetic(nodes=400)"], oracle=oracle
        )
