"""TD targets and the loss with a group baseline, each against a reference."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import zscore

from alenv_agents.metra.learning import (
    build_training_batch,
    compute_next_values,
    compute_td_loss,
    compute_td_targets,
)
from alenv_agents.metra.network import PaperQNetwork, StandardisedQNetwork
from alenv_agents.metra.replay import concatenate_transitions
from alenv_agents.metra.settings import Settings

seeds = st.integers(0, 1000)


@given(seed=seeds)
def test_loss_centres_errors_within_each_group(make_network, make_transition, make_group, seed):
    rng = np.random.default_rng(seed)
    network, groups = (
        make_network(rng),
        [[make_transition(rng) for _ in range(4)] for _ in range(3)],
    )
    targets, weights = rng.normal(size=(3, 4)), rng.random((3, 4))
    values = [[network.compute_values(t.query_inputs[0, 0]).mean() for t in g] for g in groups]
    errors = np.array(values) - targets
    errors -= np.average(errors, axis=1, weights=weights, keepdims=True)
    transitions = concatenate_transitions(list(map(make_group, groups)))
    batch = build_training_batch(transitions, targets, weights)
    expected = np.average(errors**2, weights=weights)
    assert compute_td_loss(network, batch, Settings())[0] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("network_class", [PaperQNetwork, StandardisedQNetwork])
@pytest.mark.parametrize("group_size", [1, 3])
def test_gradient_equals_autograd(make_transition, make_group, network_class, group_size):
    rng = np.random.default_rng(0)
    shape = (10 if network_class is PaperQNetwork else 9, 5)
    network = network_class(rng.normal(0, 0.4, shape))
    groups = [[make_transition(rng) for _ in range(group_size)] for _ in range(4)]
    targets, weights = rng.normal(size=(4, group_size)), rng.random((4, group_size))
    transitions = concatenate_transitions(list(map(make_group, groups)))
    batch = build_training_batch(transitions, targets, weights)
    _, gradient = compute_td_loss(network, batch, Settings(group=group_size))

    matrix = torch.tensor(network.weights, dtype=torch.float64, requires_grad=True)

    def compute_value(transition):
        products = torch.tensor(transition.query_inputs) @ matrix[:8]
        if network_class is PaperQNetwork:
            return (products.relu() @ matrix[8]).mean() + matrix[9, 0]
        return (products.tanh() @ matrix[8]).mean()

    values = torch.stack([torch.stack(list(map(compute_value, group))) for group in groups])
    errors, weights = values - torch.tensor(targets), torch.tensor(weights)
    if group_size > 1:
        errors = errors - (errors * weights).sum(1, keepdim=True) / weights.sum(1, keepdim=True)
    ((weights * errors**2).sum() / (weights.sum() if group_size > 1 else 4)).backward()
    assert_allclose(gradient, matrix.grad, atol=1e-5)


@given(seed=seeds)
def test_online_network_selects_and_target_network_evaluates(
    make_network, make_transition, make_group, seed
):
    rng = np.random.default_rng(seed)
    online, target = make_network(rng), make_network(rng)
    transitions = [make_transition(rng, next_round_sizes=n) for n in (0, 1, 2, 3, 4, 2)]
    expected = np.zeros(len(transitions))
    for index, transition in enumerate(transitions[1:], 1):
        inputs = transition.candidate_inputs[0, 0]
        best = np.argsort(-online.compute_values(inputs))[: transition.next_round_sizes[0, 0]]
        expected[index] = target.compute_values(inputs)[best].mean()
    group = make_group(transitions)
    assert_allclose(compute_next_values(online, target, group)[0], expected, atol=1e-4)
    actual = compute_td_targets(online, target, group, Settings(discount=0.9))[0]
    assert_allclose(actual, zscore(group.rewards[0]) + 0.9 * expected, atol=2e-3)


def test_equal_rewards_give_zero_targets_despite_padding(make_network, make_transition, make_group):
    rng = np.random.default_rng(0)
    groups = [make_group([make_transition(rng, rewards=0.1) for _ in range(n)]) for n in (1, 2, 3)]
    transitions, network = concatenate_transitions(groups), make_network(rng)
    targets = compute_td_targets(network, network, transitions, Settings(discount=0))
    assert_allclose(targets[transitions.is_valid], 0, atol=1e-9)
