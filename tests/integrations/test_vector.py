"""Vector environments, in this process and in spawned ones."""

import importlib

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from sb3_contrib import MaskablePPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv

from alenv.integrations.shortlist import Shortlist

SINGLE, BATCH = "alenv:alenv/ActiveLearning-v0", "alenv:alenv/BatchActiveLearning-v0"
COUNTING = """
import os, time
from alenv.classifiers.bayes import Bayes
from alenv.graph import cache

class Counting(Bayes):
    '''Logs each array that this process computes, and makes it slow enough to be cached.'''

    def prepare(self, graph):
        def get_or_compute(key, compute, original=cache.get_or_compute):
            def compute_and_log():
                with open(os.environ["PREPARED"], "a") as file:
                    print(key, file=file)
                time.sleep(2 * cache.MIN_STORED_COMPUTE_SECONDS)
                return compute()
            return original(key, compute_and_log)

        original, cache.get_or_compute = cache.get_or_compute, get_or_compute
        try:
            super().prepare(graph)
        finally:
            cache.get_or_compute = original
"""


@pytest.fixture
def counting_arguments(arguments, tmp_path, monkeypatch):
    """Arguments for an environment with an empty cache; afterwards, nothing was computed twice."""
    (tmp_path / "counting.py").write_text(COUNTING)
    monkeypatch.syspath_prepend(tmp_path)
    importlib.invalidate_caches()
    monkeypatch.setenv("ALENV_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PREPARED", str(tmp_path / "prepared"))
    yield arguments | {"classifier": "counting:Counting"}
    keys = (tmp_path / "prepared").read_text().split()
    assert keys and len(keys) == len(set(keys))


@pytest.mark.parametrize(("name", "mode"), [(SINGLE, "sync"), (BATCH, "sync"), (SINGLE, "async")])
def test_make_vec_equals_separate_environments(counting_arguments, name, mode):
    options = {"context": "spawn"} if mode == "async" else {}
    vector = gymnasium.make_vec(name, 2, mode, vector_kwargs=options, **counting_arguments)
    try:
        second = gymnasium.wrappers.Autoreset(gymnasium.make(name, **counting_arguments))
        vector.reset(seed=7)
        second.reset(seed=8)
        vector.action_space.seed(0)
        termination_count = 0
        for _ in range(25):
            actions = vector.action_space.sample()
            observations, rewards, terminated, _, infos = vector.step(actions)
            observation, reward, ended, _, info = second.step(actions[1])
            assert data_equivalence({key: observations[key][1] for key in observation}, observation)
            assert (rewards[1], terminated[1]) == (reward, ended)
            assert {key: infos[key][1] for key in info} == info
            termination_count += ended
        assert termination_count >= 2
        assert np.array_equal(vector.call("action_masks")[1], second.unwrapped.action_masks())
    finally:
        vector.close()


def test_maskable_ppo_trains_on_a_spawned_worker(counting_arguments):
    vector = make_vec_env(
        SINGLE,
        n_envs=1,
        env_kwargs=counting_arguments | {"invalid_action": "raise"},
        wrapper_class=Shortlist,
        wrapper_kwargs={"size": 8},
        vec_env_cls=SubprocVecEnv,
        vec_env_kwargs={"start_method": "spawn"},
    )
    try:
        model = MaskablePPO("MultiInputPolicy", vector, n_steps=20, batch_size=20, seed=0).learn(40)
    finally:
        vector.close()
    assert [episode["l"] for episode in model.ep_info_buffer] == [10] * 4
