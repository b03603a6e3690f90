import gymnasium
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import alenv
from alenv_agents.rl.episodes import make_sampled_envs
from alenv_agents.rl.group_ppo import GroupPPO
from alenv_agents.rl.group_ppo import agent as agent_module
from alenv_agents.rl.group_ppo.inputs import INPUT_COUNT, RoundInputs
from alenv_agents.rl.group_ppo.learning import (
    Rollout,
    collect_rollout,
    compute_advantages,
    compute_ppo_loss,
)
from alenv_agents.rl.group_ppo.network import CPU_BLOCK_ROWS, PolicyNetwork


@pytest.fixture(scope="module")
def env(small_graph):
    arguments = {"initial_labels": 2, "batch_size": 2, "budget": 8, "classifier": "bayes-lite"}
    arguments = GroupPPO().env_arguments | arguments
    return gymnasium.make(GroupPPO.environment, graph=small_graph, **arguments)


def test_advantages_match_explicit_sums_and_least_squares():
    rewards, discount = np.random.default_rng(0).normal(size=(5, 12)), 0.9
    scores = rewards.cumsum(axis=0)

    def centre(values):
        return values - values.reshape(3, 4).mean(axis=1).repeat(4)

    actual = compute_advantages(torch.tensor(rewards), 4, discount)
    for step in range(5):
        horizon = [min(step + k, 4) for k in range(400)]
        returns = centre((1 - discount) * discount ** np.arange(400) @ scores[horizon])
        previous = centre(scores[step - 1])[:, None] * (step > 0)
        residuals = returns - previous @ np.linalg.lstsq(previous, returns)[0]
        assert_allclose(actual[step], residuals / residuals.std(), atol=1e-3)


def test_loss_clips_ratios_and_ignores_masked_candidates_and_inactive_steps():
    # Equal inputs give each of the two valid candidates the probability 1/2.
    ratios, advantages = torch.tensor([2, 2, 0.5, 0.5, 9]), torch.tensor([1, -1, 1, -1, 9.0])
    batch = Rollout(
        inputs=torch.zeros(5, 3, INPUT_COUNT),
        is_candidate=torch.tensor([[True, True, False]] * 5),
        actions=torch.zeros(5, dtype=torch.int64),
        log_probabilities=(0.5 / ratios).log(),
        rewards=torch.zeros(5),
        is_active=torch.tensor([True] * 4 + [False]),
    )
    loss = compute_ppo_loss(PolicyNetwork(GroupPPO().weights, 1, "cpu"), batch, advantages)
    assert loss.item() == pytest.approx(-(1.2 - 2 + 0.5 - 0.8) / 4)


def test_network_matches_its_formula_across_blocks():
    rng = np.random.default_rng(0)
    weights = {k: rng.normal(size=v.shape).astype("f") for k, v in GroupPPO().weights.items()}
    inputs = rng.normal(size=(3, CPU_BLOCK_ROWS - 1, INPUT_COUNT)).astype("f")
    hidden = np.tanh(inputs @ weights["hidden"].T + weights["bias"])
    expected = inputs[..., 0] + hidden @ weights["head"] / 32**0.5 + inputs @ weights["linear"]
    actual = PolicyNetwork(weights, 0.5, "cpu")(torch.tensor(inputs))
    assert_allclose(actual.detach(), expected / 0.5, atol=1e-3)


def test_untrained_policy_selects_as_variance(env):
    env.reset(seed=0)
    expected = alenv.make_agent("variance").select(env.unwrapped.view, 6)
    assert GroupPPO().select(env.unwrapped.view, 6).tolist() == expected.tolist()


def test_tensor_batch_gives_the_inputs_of_single_numpy_episodes(env, torch_device):
    agent = alenv.make_agent("group-ppo(nodes=60, group=2)", torch_device)
    arguments = agent.get_sampled_arguments([env])
    vector_env = agent.make_vector_env(arguments, 1)
    single = gymnasium.make(alenv.SAMPLED_ENV_ID, **arguments)
    vector_env.reset(seed=3)
    single.reset(seed=3)
    query = single.unwrapped.view.pool[0]
    expected = RoundInputs(single.unwrapped.view.assuming(query), torch.device("cpu")).build()
    actual = RoundInputs(vector_env.view, torch.device(torch_device))
    actual.assume(torch.tensor([query, -1], device=torch_device))
    assert_allclose(actual.build()[0].cpu(), expected, atol=1e-2)
    assert not np.allclose(actual.build()[1].cpu(), expected, atol=1e-2)


def test_kernel_shared_within_groups_gives_the_same_inputs(env, torch_device):
    agent = alenv.make_agent("group-ppo(nodes=60, group=3)", torch_device)
    vector_env = agent.make_vector_env(agent.get_sampled_arguments([env]), 4)
    vector_env.reset(seed=0)
    for offset in (0, 20):
        vector_env.step(torch.arange(12, device=torch_device) + offset)
    shared, separate = (
        RoundInputs(vector_env.view, torch.device(torch_device), group_size=size).build().cpu()
        for size in (3, 1)
    )
    assert_allclose(shared, separate, atol=1e-4)
    assert not np.allclose(shared[0], shared[1], atol=1e-2)


def test_sampled_candidates_are_distinct_pool_nodes(env, monkeypatch):
    monkeypatch.setattr(agent_module, "MAX_CANDIDATES", 8)
    env.reset(seed=0)
    view = env.unwrapped.view.assuming(env.unwrapped.view.pool[-3:])
    assert len(set(GroupPPO().select(view, 12)) & set(view.pool)) == 12


def test_training_corrects_a_harmful_initial_policy():
    """The policy starts with the sign of its rule reversed, which training has to undo."""
    arguments = {"initial_labels": 2, "batch_size": 1, "budget": 6, "nodes": 48}
    arguments |= {"reward": "soft_accuracy", "imbalance": 0}
    graph = "synthetic(nodes=300, classes=6, features=16, signal=4, homophily=0.9, seed={})"
    training_env = make_sampled_envs(arguments | {"graph": graph.format(0)}, 8, 8, "cpu", True)
    unseen_env = make_sampled_envs(arguments | {"graph": graph.format(1)}, 64, 1, "cpu", True)

    def compute_greedy_return(agent):
        unseen_env.reset(seed=0)
        network = PolicyNetwork(agent.weights, agent.temperature, "cpu")
        return collect_rollout(network, unseen_env, 1, torch.Generator()).rewards.sum(0).mean()

    agents = [GroupPPO(candidates=48, temperature=1, learning_rate=0.06) for _ in range(3)]
    for agent in agents:
        agent.weights["linear"][0], agent.episodes_done = -1.5, 1
    untrained_return = compute_greedy_return(agents[0])
    for seed, agent in enumerate(agents):
        for _ in range(2):
            agent.train_batch(training_env, 10_000, seed)
            agent.episodes_done += 64
    gains = [compute_greedy_return(agent) - untrained_return for agent in agents]
    assert np.mean(gains) > 0.05


def test_resumed_training_equals_uninterrupted_training(env, tmp_path, torch_device):
    uninterrupted = alenv.make_agent("group-ppo(nodes=60, problems=2, group=2)", torch_device)

    def save(row):
        if uninterrupted.resumable_now and uninterrupted.episodes_done == 4:
            uninterrupted.save(tmp_path)

    uninterrupted.learn([env], episodes=12, progress=save)
    resumed = alenv.make_agent(tmp_path, torch_device)
    resumed.learn([env], episodes=12)
    assert resumed.query_count == 12 * 6 and resumed.weights["head"].any()
    for key, array in uninterrupted.arrays().items():
        assert_allclose(resumed.arrays()[key], array, atol=1e-5)


def test_environment_that_cannot_be_sampled_is_rejected(env):
    with pytest.raises(alenv.InputError, match="only in the sampled environment"):
        GroupPPO().learn([gymnasium.Wrapper(env)], episodes=8)
