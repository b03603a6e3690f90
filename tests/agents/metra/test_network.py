"""The Q-network and its inputs, against dense formulas."""

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import zscore

import alenv
from alenv_agents.metra.network import DegreeFreeQNetwork, StandardisedQNetwork

build_inputs = StandardisedQNetwork.build_inputs
BASIC = alenv.STATE_SETS["basic"]


def reset_to_view(env):
    env.reset(seed=0)
    return env.unwrapped.view


def test_inputs_match_states_and_dense_gcn_step(make_env):
    view = reset_to_view(make_env())
    view, nodes = view.assuming(view.pool[3]), len(view.mask)
    states = np.column_stack(
        [*map(view.state, BASIC), ~np.isin(np.arange(nodes), [*view.labelled, *view.pending])]
    )
    inputs = build_inputs(view, BASIC)
    assert inputs.shape[1] == len(view.graph.metapaths) > 1
    for path, operator in enumerate(view.graph.operators):
        adjacency = operator.count(np.eye(nodes)) + np.eye(nodes)
        scale = adjacency.sum(axis=1) ** -0.5
        propagated = scale[:, None] * adjacency * scale @ states
        expected = np.column_stack([zscore(states[:, :3]), np.ones(nodes), zscore(propagated)])
        assert_allclose(inputs[:, path], expected.clip(-3, 3), atol=1e-3)


def test_constant_state_keeps_its_value(make_env):
    inputs = build_inputs(reset_to_view(make_env()), [lambda view: np.full(len(view.mask), 0.3)])
    assert_allclose(inputs[:, :, 0], 0.3, rtol=1e-5)


def test_pool_mask_does_not_change_inputs(make_env):
    view = reset_to_view(make_env())
    mask = np.isin(np.arange(len(view.mask)), view.pool[:7])
    assert_allclose(build_inputs(view.with_mask(mask), BASIC), build_inputs(view, BASIC))


def test_values_match_equations_1_and_2(make_network):
    rng = np.random.default_rng(0)
    network, inputs = make_network(rng), rng.normal(size=(23, 3, 8))
    *layer, head = network.weights.copy()
    expected = np.mean([np.tanh(inputs[:, path] @ layer) for path in range(3)], axis=0) @ head
    assert_allclose(network.compute_values(inputs), expected, atol=1e-5)
    assert_allclose(
        network.compute_values(np.stack([inputs, -inputs])), [expected, -expected], atol=1e-5
    )


def test_batched_inputs_equal_those_of_each_episode(small_graph):
    view = reset_to_view(gymnasium.make_vec(alenv.SAMPLED_ENV_ID, 3, graph=small_graph, nodes=100))
    expected = [build_inputs(view.episode(index), BASIC) for index in range(3)]
    assert_allclose(build_inputs(view, BASIC), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("network", "sees_degree"), [(StandardisedQNetwork, True), (DegreeFreeQNetwork, False)]
)
def test_degree_free_inputs_do_not_reveal_the_degree(view, network, sees_degree):
    inputs = network.build_inputs(view, [lambda view: np.full(len(view.mask), 0.3)])
    assert (inputs[:, :, 2].std(axis=0).max() > 0.1) == sees_degree
