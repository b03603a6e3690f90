"""A wrapper that makes the reward easier to learn from."""

from collections import defaultdict, deque
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import ArrayLike
from stable_baselines3.common.monitor import Monitor

from alenv.envs.episode import Step
from alenv.envs.observation import Observation

MAX_HISTORY_LENGTH = 200
MIN_HISTORY_LENGTH = 5


class RoundAsEpisode(Monitor, gymnasium.utils.RecordConstructorArgs):
    """For training: end an episode with each round, and subtract a baseline from its reward.

    A round's gain depends far more on its index and on the accuracy before it than on the queries.
    The reward here is the residual of a linear regression on that accuracy over earlier rounds of
    the same index, in standard deviations. Use a discount of 1, so that all queries share it.

    `reset` without a seed continues with the next round if there is one. `info["return"]` is the
    sum of the true rewards so far, and `info["finished"]` says whether the true episode is over.
    The wrapper is also SB3's `Monitor` of the true episodes, so SB3's logs give true returns.

    Args:
        env: An alenv environment, which may be wrapped.
    """

    def __init__(self, env: gymnasium.Env) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self)
        super().__init__(env)
        self._history: dict[int, deque[tuple[float, float]]] = defaultdict(deque)
        self._next_start: tuple[Observation, dict[str, Any]] | None = None

    def reset(  # type: ignore[override]
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Continue with the next round, or start a true episode.

        Args:
            seed: If given, a true episode starts even if the current one has rounds left.
            options: Passed to the environment when a true episode starts.

        Returns:
            The observation and the info at the start of the round.
        """
        if self._next_start is None or seed is not None:
            self._next_start, self._return = super().reset(seed=seed, options=options), 0.0
        observation, self._start_info = self._next_start
        self._next_start = None
        self._round_reward = 0.0
        observation_copy = {key: array.copy() for key, array in observation.items()}
        return observation_copy, self._extend_info(self._start_info, False)

    def step(self, action: ArrayLike) -> Step:
        """Pass `action` on. A round's last step terminates, with the residual reward."""
        observation, reward, terminated, truncated, info = super().step(action)
        self._round_reward += float(reward)
        self._return += float(reward)
        finished = terminated or truncated
        is_round_finished = finished or info["round"] != self._start_info["round"]
        self._next_start = (observation, info) if is_round_finished and not finished else None
        residual = self._compute_residual_reward() if is_round_finished else 0.0
        return observation, residual, is_round_finished, False, self._extend_info(info, finished)

    def _extend_info(self, info: dict[str, Any], finished: bool) -> dict[str, Any]:
        return info | {"return": self._return, "finished": finished}

    def _compute_residual_reward(self) -> float:
        history = self._history[self._start_info["round"]]
        history.append((self._start_info["val_accuracy"], self._round_reward))
        if len(history) > MAX_HISTORY_LENGTH:
            history.popleft()
        if len(history) < MIN_HISTORY_LENGTH:
            return 0.0
        rows = np.array(history)
        accuracies, gains = (rows - rows.mean(axis=0)).T
        residuals = gains - accuracies * (accuracies @ gains) / (accuracies @ accuracies + 1e-12)
        return float(residuals[-1] / (residuals.std() + 1e-9))
