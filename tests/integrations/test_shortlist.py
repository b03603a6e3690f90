import gymnasium
import hypothesis
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import alenv
from alenv.integrations.rllib import FlatMasked
from alenv.integrations.rounds import RoundAsEpisode
from alenv.integrations.shortlist import Shortlist, ShortlistAgent
from alenv.testing import check_agent


@hypothesis.settings(max_examples=10)
@given(size=st.integers(2, 70), batch=st.integers(1, 20), seed=st.integers(0, 2**64 - 1))
def test_shortlist_episode_equals_the_unwrapped_episode(make_env, size, batch, seed):
    settings = {"batch_size": batch, "budget": 48, "invalid_action": "raise"}
    env, bare = Shortlist(make_env(**settings), size), make_env(**settings)
    (short, _), (full, _) = env.reset(seed=seed), bare.reset(seed=seed)
    rng, done = np.random.default_rng(0), False
    while not done:
        listed = len(env.candidates)
        assert short in env.observation_space
        assert np.array_equal(short["nodes"][:listed], full["nodes"][env.candidates])
        assert np.array_equal(short["action_mask"][:listed], full["action_mask"][env.candidates])
        assert not short["action_mask"][listed:].any()
        assert np.array_equal(env.action_masks(), short["action_mask"])
        index = rng.choice(np.flatnonzero(short["action_mask"]))
        full, *expected = bare.step(env.candidates[index])
        short, *outcome = env.step(index)
        assert outcome == expected
        done = outcome[1]
    assert env.reset()[1] == bare.reset()[1]


def test_candidates_follow_the_agent_order(make_env):
    env = Shortlist(make_env(), 6, by="entropy")
    env.reset(seed=0)
    view = env.unwrapped.view
    highest = np.sort(view.state("entropy")[view.pool])[::-1][:6]
    assert np.array_equal(view.state("entropy")[env.candidates], highest)


def test_queried_and_padding_indices_are_replaced(make_env):
    env = Shortlist(make_env(), 200)
    env.reset(seed=0)
    assert [env.step(index)[4]["replaced"] for index in (0, 0, 199)] == [0, 1, 2]


@pytest.mark.parametrize("action", [-1, 8, 0.5, [1, 2]])
def test_invalid_actions_are_rejected(make_env, action):
    env = Shortlist(make_env(), 8)
    env.reset(seed=0)
    with pytest.raises(alenv.InputError):
        env.step(action)


def test_invalid_settings_are_rejected(make_env):
    for build, message in [
        (lambda: Shortlist(make_env(batch=True)), "one query a step"),
        (lambda: Shortlist(gymnasium.wrappers.FlattenObservation(make_env())), "observation"),
        (lambda: FlatMasked(make_env(batch=True)), "one query a step"),
        (lambda: Shortlist(make_env(), 1), "at least 2"),
        (lambda: Shortlist(make_env(), by="mab"), "cannot draw"),
        (lambda: Shortlist(make_env(), by="ppo"), "cannot draw"),
    ]:
        with pytest.raises(alenv.InputError, match=message):
            build()


def test_random_query_stays_within_the_shortlist(make_env):
    env = make_env()
    env.reset(seed=0)
    view, agent = env.unwrapped.view, ShortlistAgent(8, by="entropy")
    listed = alenv.make_agent("entropy").select(view, 8)
    assert {node for _ in range(30) for node in agent.select(view, 4)} == set(listed)
    check_agent(ShortlistAgent(4, by="coreset"))


def test_flat_observation_keeps_every_value(make_env):
    flat, plain = FlatMasked(make_env()).reset(seed=0)[0], make_env().reset(seed=0)[0]
    assert np.array_equal(flat["observations"][:-2].reshape(120, -1), plain["nodes"])
    assert np.array_equal(flat["observations"][-2:], plain["progress"])
    assert np.array_equal(flat["action_mask"], plain["action_mask"])


def test_round_reward_is_the_regression_residual(make_env):
    env, rng = RoundAsEpisode(make_env()), np.random.default_rng(0)
    lengths, before, gains, rewards = [], [], [], []
    for index in range(30):
        observation, start = env.reset(seed=None if index else 0)
        lengths.append(0)
        ended = False
        while not ended:
            action = rng.choice(np.flatnonzero(observation["action_mask"]))
            observation, reward, ended, _, info = env.step(action)
            lengths[-1] += 1
        assert info["finished"] == (index % 3 == 2)
        if start["round"] == 0:
            before.append(start["val_accuracy"])
            gains.append(info["val_accuracy"] - start["val_accuracy"])
            rewards.append(reward)
        assert info["return"] == pytest.approx(info["val_accuracy"] - before[-1])
    assert lengths == [4, 4, 2] * 10
    residuals = gains - np.polyval(np.polyfit(before, gains, 1), before)
    assert rewards[-1] == pytest.approx(residuals[-1] / residuals.std(), abs=1e-5)


def test_wrappers_keep_the_rows_of_observation_keys(make_env):
    shortlist = Shortlist(make_env(observation_keys={"probabilities": 3}), 5)
    flat = FlatMasked(shortlist).reset(seed=0)[0]["observations"]
    expected = shortlist.unwrapped.view.probabilities[shortlist.candidates]
    assert np.array_equal(flat[-17:-2], expected.ravel())
