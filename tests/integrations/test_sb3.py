"""The real Stable-Baselines3 on the environments, and its models as agents."""

import pickle

import gymnasium
import numpy as np
import pytest
import torch
from sb3_contrib import MaskablePPO
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import alenv
from alenv.integrations.rounds import RoundAsEpisode
from alenv.integrations.sb3 import (
    MaskableNodePolicy,
    NodePolicy,
    NodeQPolicy,
    SampledVecEnv,
    as_agent,
)
from alenv.integrations.shortlist import Shortlist
from alenv.testing import check_agent

OTHER_GRAPH = "synthetic(nodes=200, classes=2, features=8, seed=1)"
ROLLOUT = {"n_steps": 20, "batch_size": 20, "n_epochs": 1}
SHORT_TRAINING = {
    PPO: ROLLOUT,
    MaskablePPO: ROLLOUT,
    A2C: {},
    DQN: {"buffer_size": 100, "learning_starts": 10},
}
PER_NODE = {PPO: NodePolicy, A2C: NodePolicy, MaskablePPO: MaskableNodePolicy, DQN: NodeQPolicy}


def train_model(algorithm, policy, env):
    model = algorithm(policy, env, seed=0, **SHORT_TRAINING[algorithm])
    before = model.policy.parameters_to_vector()
    after = model.learn(40).policy.parameters_to_vector()
    assert np.isfinite(after).all() and (after != before).any()
    return model


def predict_round(model, env, **options):
    """The view before a round, and the queries that `model.predict` makes in it."""
    observation = env.reset(seed=5)[0]
    view = env.unwrapped.view
    for _ in range(env.unwrapped.round_size):
        if isinstance(model, MaskablePPO):
            options["action_masks"] = env.get_wrapper_attr("action_masks")()
        observation = env.step(model.predict(observation, deterministic=True, **options)[0])[0]
    return view, env.unwrapped.queries[-1].tolist()


@pytest.mark.parametrize(
    ("algorithm", "batch"),
    [*((each, False) for each in SHORT_TRAINING), (PPO, True), (MaskablePPO, True)],
)
def test_stock_policy_trains_and_rejects_another_graph(make_env, algorithm, batch):
    agent = as_agent(train_model(algorithm, "MultiInputPolicy", make_env(batch)))
    env = make_env(batch=True, invalid_action="raise")
    env.reset(seed=0)
    assert env.step(agent.select(env.unwrapped.view, 4))[4]["labels"] == 7
    with pytest.raises(alenv.InputError, match="NodePolicy or on a Shortlist"):
        alenv.ActiveLearner(OTHER_GRAPH, agent).query(3)


@pytest.mark.parametrize("algorithm", PER_NODE)
def test_per_node_policy_masks_and_transfers(make_env, algorithm, tmp_path):
    invalid_action = "replace" if algorithm is DQN else "raise"
    source = train_model(algorithm, PER_NODE[algorithm], make_env(invalid_action=invalid_action))
    source.save(tmp_path / "model")
    env = make_env(graph=OTHER_GRAPH, invalid_action="raise")
    target = algorithm(PER_NODE[algorithm], env, **SHORT_TRAINING[algorithm])
    target.set_parameters(source.get_parameters())
    view, queries = predict_round(target, env)
    for model in (source, algorithm.load(tmp_path / "model")):
        assert as_agent(model).select(view, 4).tolist() == queries


def test_per_node_policy_supports_the_batch_environment(make_env):
    check_agent(as_agent(train_model(PPO, NodePolicy, make_env(batch=True))))


def test_scores_are_permutation_equivariant_and_value_is_invariant(make_env):
    env = make_env()
    policy = train_model(PPO, NodePolicy, env).policy
    observation, order = env.reset(seed=0)[0], np.random.default_rng(0).permutation(120)
    shuffled = observation | {key: observation[key][order] for key in ("nodes", "action_mask")}
    first, second = (policy.obs_to_tensor(each)[0] for each in (observation, shuffled))
    expected = policy.get_distribution(first).distribution.probs[:, order]
    torch.testing.assert_close(policy.get_distribution(second).distribution.probs, expected)
    torch.testing.assert_close(policy.predict_values(second), policy.predict_values(first))


def test_stochastic_agent_samples_the_policy_distribution(make_env):
    env = make_env()
    model = PPO(NodePolicy, env, seed=0)
    model.policy.mlp_extractor.network.linear.weight.data[0, 1] = 2
    tensors = model.policy.obs_to_tensor(env.reset(seed=0)[0])[0]
    expected = model.policy.get_distribution(tensors).distribution.probs[0].detach().numpy()
    agent = as_agent(model, deterministic=False)
    queries = [agent.select(env.unwrapped.view, 1)[0] for _ in range(600)]
    assert np.bincount(queries, minlength=120) / 600 == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("size", [4, 10, 100])
def test_stock_shortlist_model_transfers(make_env, size):
    def make_shortlist_env(**changes):
        return Shortlist(make_env(states=["entropy", "distance"], **changes), size, by="entropy")

    model = train_model(
        MaskablePPO,
        "MultiInputPolicy",
        DummyVecEnv([make_shortlist_env, lambda: make_shortlist_env(graph=OTHER_GRAPH)]),
    )
    agent = pickle.loads(pickle.dumps(as_agent(model)))
    view, queries = predict_round(model, make_shortlist_env(graph=OTHER_GRAPH))
    assert agent.select(view, 4).tolist() == queries
    check_agent(agent)


def test_normalised_observations_reach_the_agent(make_env):
    def make_shortlist_env():
        return Shortlist(make_env(), 10, by="entropy")

    vector = VecNormalize(DummyVecEnv([make_shortlist_env]), norm_obs_keys=["nodes"])
    model = train_model(MaskablePPO, "MultiInputPolicy", vector)
    env = gymnasium.wrappers.TransformObservation(make_shortlist_env(), vector.normalize_obs, None)
    view, queries = predict_round(model, env)
    assert as_agent(model).select(view, 4).tolist() == queries


def test_per_node_policy_rejects_a_normalised_mask(make_env):
    with pytest.raises(alenv.InputError, match="norm_obs=False"):
        train_model(PPO, NodePolicy, VecNormalize(DummyVecEnv([make_env])))
    train_model(
        PPO,
        NodePolicy,
        VecNormalize(DummyVecEnv([lambda: make_env(invalid_action="raise")]), norm_obs=False),
    )


def test_round_wrapper_reports_true_returns(make_env):
    model = PPO(NodePolicy, make_env(), seed=0)
    envs = Monitor(make_env()), RoundAsEpisode(make_env())
    for env in envs:
        env.unwrapped.reset(seed=1)
    true, actual = (evaluate_policy(model, env, 4, return_episode_rewards=True) for env in envs)
    assert actual == true and any(true[0])


@pytest.mark.parametrize("group", [1, 2])
def test_sampled_vec_env_reports_true_returns(arguments, group):
    vector = SampledVecEnv(2, group=group, nodes=40, **arguments)
    model = MaskablePPO(MaskableNodePolicy, vector, seed=0, **ROLLOUT).learn(40)
    vector.seed(3)
    returns, lengths = evaluate_policy(model, vector, 2, return_episode_rewards=True)
    _, *rounds = alenv.rollout(
        gymnasium.make(alenv.SAMPLED_ENV_ID, nodes=40, **arguments), as_agent(model), 3
    )
    assert returns[0] == pytest.approx(sum(result.reward for result in rounds))
    assert lengths == [10, 10]


def test_group_rewards_are_standardised(arguments):
    arguments = arguments | {"nodes": 40, "group": 4, "reward": "soft_accuracy"}
    vector, plain = (
        SampledVecEnv(4, **arguments),
        gymnasium.make_vec(alenv.SAMPLED_ENV_ID, 4, **arguments),
    )
    vector.seed(0)
    free = np.flatnonzero(vector.reset()["action_mask"][0])
    plain.reset(seed=0)
    for queries in free[:16].reshape(4, 4):
        (observation, rewards, dones, infos), gains = vector.step(queries), plain.step(queries)[1]
    assert rewards == pytest.approx((gains - gains.mean()) / gains.std(), abs=0.03)
    assert dones.all() and "episode" not in infos[0]
    assert (observation["action_mask"] == infos[0]["terminal_observation"]["action_mask"]).all()


def test_incompatible_models_are_rejected(make_env):
    flat = gymnasium.wrappers.FlattenObservation(make_env())
    for build, message in [
        (lambda: as_agent(PPO("MlpPolicy", flat)), "own Dict observation"),
        (lambda: as_agent("ppo"), "SB3 model"),
        (lambda: as_agent(PPO(NodePolicy, make_env()), states=["entropy"]), "6 columns"),
        (lambda: as_agent(PPO(NodePolicy, make_env(), policy_kwargs={"order": 1})), "shortlist"),
        (lambda: PPO(NodePolicy, flat), "flattened"),
        (lambda: PPO(NodePolicy, make_env(), policy_kwargs={"net_arch": {"pi": [8]}}), "one list"),
    ]:
        with pytest.raises(alenv.InputError, match=message):
            build()


@pytest.mark.parametrize("policy", [MaskableNodePolicy, "MultiInputPolicy"])
def test_observation_keys_reach_the_policy_and_its_agent(make_env, policy):
    def make(**changes):
        keys = {"probabilities": 4, "embeddings": 8}
        return Shortlist(make_env(observation_keys=keys, **changes), 10, by="entropy")

    model, env = train_model(MaskablePPO, policy, make()), make(graph=OTHER_GRAPH)
    view, queries = predict_round(model, env)
    assert as_agent(model).select(view, 4).tolist() == queries
    observation = model.policy.obs_to_tensor(env.reset(seed=0)[0])[0]
    before = model.policy.get_distribution(observation).distribution.probs
    for key in ("probabilities", "embeddings"):
        changed = model.policy.get_distribution(observation | {key: observation[key].flip(1)})
        assert not torch.equal(changed.distribution.probs, before)
