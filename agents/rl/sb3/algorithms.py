"""The settings of each SB3 algorithm."""

import math
from typing import Any

import numpy as np
import sb3_contrib
import stable_baselines3 as sb3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.buffers import DictReplayBuffer
from stable_baselines3.common.vec_env import VecEnv

from alenv.integrations.sb3 import MaskableNodePolicy, NodePolicy, NodeQPolicy

from .base import SB3Agent

MAX_ROLLOUT_STEPS = 1024
MINIBATCH_COUNT = 4


class PPO(SB3Agent):
    """Stock PPO, which the policy makes mask-aware."""

    default_learning_rate = 0.01
    initial_order_weight = 3.0
    _algorithm: Any = sb3.PPO
    _policy: Any = NodePolicy

    def _make_model(
        self,
        env: VecEnv,
        steps: int,
        max_observations: int,
        round_size: int,
        **model_arguments: Any,
    ) -> BaseAlgorithm:
        # A short training gets shorter rollouts, or it would end before the first update.
        rollout = min(MAX_ROLLOUT_STEPS, max_observations, steps // 4)
        # Whole rounds, so that each query's return is known and needs no estimate.
        length = round_size * max(rollout // (round_size * env.num_envs), 1)
        length = length if length * env.num_envs >= 2 * MINIBATCH_COUNT else 2 * MINIBATCH_COUNT
        step_count = length * env.num_envs
        return self._algorithm(
            self._policy,
            env,
            n_steps=length,
            batch_size=step_count // math.gcd(step_count, MINIBATCH_COUNT),
            n_epochs=1,
            gae_lambda=1.0,
            **model_arguments,
        )


class MaskablePPO(PPO):
    """MaskablePPO of sb3-contrib, with the settings of `PPO`."""

    _algorithm = sb3_contrib.MaskablePPO
    _policy = MaskableNodePolicy


class DQN(SB3Agent):
    """Stock DQN on whole-round returns."""

    default_learning_rate = 0.003
    initial_order_weight = 0.1

    def _make_model(
        self,
        env: VecEnv,
        steps: int,
        max_observations: int,
        round_size: int,
        **model_arguments: Any,
    ) -> BaseAlgorithm:
        return sb3.DQN(
            NodeQPolicy,
            env,
            # Each transition holds two observations.
            buffer_size=min(steps, max_observations // 2),
            replay_buffer_class=RoundReplayBuffer,
            learning_starts=min(MAX_ROLLOUT_STEPS, steps // 4),
            batch_size=128,
            train_freq=max(min(128, steps // 8) // env.num_envs, 1),
            target_update_interval=MAX_ROLLOUT_STEPS,
            # SB3 explores in all episodes at once or in none, and greedy episodes would be equal.
            exploration_final_eps=1.0,
            **model_arguments,
        )


class RoundReplayBuffer(DictReplayBuffer):
    """Gives every query its round's reward. SB3's own n-step returns reject Dict spaces."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._round_lengths = np.zeros(self.n_envs, int)

    def add(self, *args: Any, **kwargs: Any) -> None:
        last = self.pos
        super().add(*args, **kwargs)
        self._round_lengths += 1
        for env in np.flatnonzero(self.dones[last]):
            steps = (last - np.arange(self._round_lengths[env])) % self.buffer_size
            self.rewards[steps, env], self.dones[steps, env] = self.rewards[last, env], True
            self._round_lengths[env] = 0
