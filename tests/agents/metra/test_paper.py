"""The preset `metra-paper`. Expected values in the first tests are worked out by hand."""

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose

import alenv
from alenv_agents.metra import MetRA, PaperMetRA, adaptation
from alenv_agents.metra.adaptation import adapt_network, compute_matching_cost, compute_similarities
from alenv_agents.metra.learning import build_training_batch, compute_td_loss, compute_td_targets
from alenv_agents.metra.network import PaperQNetwork
from alenv_agents.metra.policy import Explorer
from alenv_agents.metra.replay import Transitions, concatenate_transitions


def make_identity_network(head, bias=0.0):
    """Two inputs and W = I, so that z = mean over meta-paths of relu(x) and Q = z head + bias."""
    return PaperQNetwork(np.array([[1, 0], [0, 1], head, [bias, 0]], np.float32))


def make_transition(queries, candidates=(), next_round_size=0, reward=0.0):
    """`queries` and `candidates` list nodes, each as one input for each meta-path."""
    queries = np.array(queries, float)
    candidates = np.reshape(candidates, (-1, *queries.shape[1:]))
    sizes = len(queries), len(candidates), queries.shape[1], next_round_size
    return Transitions(*(np.array([[v]]) for v in (queries, candidates, *sizes, 0, 10, reward)))


@pytest.fixture
def transitions():
    first = make_transition(
        queries=[[[1, 0], [3, -2]], [[0, 1], [0, 3]]],
        candidates=[[[4, 0], [4, 0]], [[0, 3], [0, 3]], [[1, 1], [1, 1]]],
        next_round_size=2,
        reward=0.25,
    )
    last = make_transition(queries=[[[2, 1]]], reward=-0.5)
    return concatenate_transitions([first, last])


ONLINE, TARGET = make_identity_network([1, 2], bias=0.5), make_identity_network([0, 1], bias=1)


def test_td_target_matches_hand_computed_equation_5(transitions):
    # The online network values the candidates at 4.5, 6.5 and 3.5, and selects the first two.
    # The target network values those at 1 and 4; its own best two would have been 4 and 2.
    expected = [[0.25 + 0.99 * (1 + 4) / 2], [-0.5]]
    assert_allclose(compute_td_targets(ONLINE, TARGET, transitions, PaperMetRA()), expected, 1e-6)


@pytest.mark.parametrize(
    ("weights", "expected"),
    [([1, 1], (0.5**2 + 5**2) / 2), ([0.6, 1], (0.6 * 0.5**2 + 5**2) / 2), ([1, 0], 0.5**2 / 2)],
)
def test_loss_matches_hand_computed_equations_4_and_6(transitions, weights, expected):
    # First transition: z = (2, 0) and (0, 2), so Q = (2.5 + 4.5) / 2 = 3.5. Second: Q = 4.5.
    targets = np.array([[3.0], [-0.5]])
    batch = build_training_batch(transitions, targets, np.array(weights)[:, None])
    assert compute_td_loss(ONLINE, batch, PaperMetRA())[0] == pytest.approx(expected)


def test_matching_cost_is_optimal_where_greedy_matching_is_not():
    # Greedy matching takes the pair at distance 1 and is left with 6. The optimum is 2 + 3.
    source, target = np.array([[0.0], [3.0]]), np.array([[2.0], [6.0]])
    assert compute_matching_cost(source, target) == pytest.approx((2 + 3) / 2)


def test_similarities_and_threshold_match_hand_computed_example(monkeypatch):
    target_inputs = np.array([[[0.0, 0.0]], [[6.0, 0.0]]])
    stored = [
        [[[6, 0]], [[3, 4]]],  # cost (0 + 5) / 2
        [[[6, 0]], [[-9, 0]]],  # cost 0: the order is irrelevant, and ReLU maps -9 to 0
        [[[6, 8]], [[0, 8]]],  # cost (8 + 8) / 2
        [[[0, 1]], [[6, 1]]],  # cost (1 + 1) / 2
        [[[0, 3]], [[6, 4]]],  # cost (3 + 4) / 2
    ]
    transitions = concatenate_transitions(list(map(make_transition, stored)))
    similarities = compute_similarities(ONLINE, transitions, target_inputs)
    assert_allclose(similarities.ravel(), [0.5, 1, 0, 0.75, 0.25])

    calls = []
    monkeypatch.setattr(adaptation, "run_gradient_steps", lambda *args: calls.append(args))
    adapt_network(ONLINE, transitions, target_inputs, PaperMetRA(), np.random.default_rng(0))
    ((_, optimiser, batch, minibatches, _),) = calls
    assert batch.weights.ravel().tolist() == [1, 0.75]
    assert (minibatches.shape, optimiser.learning_rate) == ((200, 16), 5e-4)


def test_q_values_match_dense_equations_1_and_2(view):
    agent, node_count = PaperMetRA(), len(view.mask)
    agent.weights[-1, 0] = 0.3
    is_unlabelled = ~np.isin(np.arange(node_count), view.labelled)
    states = np.column_stack([*map(view.state, ("entropy", "pagerank", "distance")), is_unlabelled])
    layer, layer_bias, head = agent.weights[:4], agent.weights[4], agent.weights[5]
    embeddings = []
    for operator in view.graph.operators:
        adjacency = operator.count(np.eye(node_count)) + np.eye(node_count)
        degrees = adjacency.sum(axis=1)
        normalised = adjacency / np.sqrt(np.outer(degrees, degrees))
        embeddings.append(np.maximum(normalised @ states @ layer + layer_bias, 0))
    expected = np.mean(embeddings, axis=0) @ head + 0.3
    assert len(embeddings) > 1
    assert_allclose(agent.compute_scores(view), expected, atol=1e-5)
    # A round is the b best Q-values of one state.
    assert (
        agent.select(view, 5).tolist() == view.pool[np.argsort(-expected[view.pool])[:5]].tolist()
    )


@pytest.mark.parametrize("rate", [0, 0.3, 1])
def test_epsilon_greedy_selects_a_random_node_at_its_rate(view, rate):
    agent = PaperMetRA()
    explorer = Explorer(agent.build_network(agent.weights), agent, np.random.default_rng(0), rate)
    explorer.begin_episodes(view, np.zeros(1))
    nodes = np.array([explorer.select_query(view, np.array(True)) for _ in range(400)])
    assert view.mask[nodes].all()
    assert np.mean(nodes != agent.select(view, 1)) == pytest.approx(rate, abs=0.06)


def test_training_follows_the_published_protocol(small_graph):
    agent, rows, is_target_synced = alenv.make_agent("metra-paper"), [], []
    assert isinstance(agent, MetRA) and agent.env_arguments["classifier"] == "hgnn"
    arguments = agent.env_arguments | {"classifier": "bayes-lite", "budget": 40}
    env = gymnasium.make(agent.environment, graph=small_graph, **arguments)
    assert agent.resolve_episode_count(None, [env]) == 310

    def record(row):
        rows.append(row)
        is_target_synced.append(np.array_equal(agent.weights, agent.target_weights))

    agent.learn([env], episodes=22, progress=record)
    assert ["loss" in row for row in rows] == [False] * 10 + [True] * 12
    assert agent.step_count == 12 * 10
    assert is_target_synced[10:] == [False] * 9 + [True, False, False]
    # Every meta-path of the whole graph is stored, with the raw gain in validation accuracy.
    assert (agent.replay.path_counts == len(small_graph.metapaths)).all()
    assert agent.replay.label_counts.ravel().tolist() == [10, 25] * 22
    correct_counts = agent.replay.rewards * len(env.unwrapped.split.validation)
    assert correct_counts.any()
    assert_allclose(correct_counts, correct_counts.round(), atol=1e-4)
