"""The sampled vector environment as Stable-Baselines3's `VecEnv`."""

from collections.abc import Sequence
from typing import Any, Unpack

import gymnasium
import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from alenv.core.metrics import advantages
from alenv.envs.observation import Observation
from alenv.envs.sampled.config import SampledArguments
from alenv.envs.sampled.training import SAMPLED_ENV_ID
from alenv.utils.errors import InputError


class SampledVecEnv(VecEnv):
    """The sampled environment as a `VecEnv`.

    With `group` above 1, each round is an episode that a group runs from one state, and the reward
    is the advantage over the group. Use a discount of 1 then. `info["episode"]` holds the true
    return in either case, as SB3's `Monitor` would.

    Args:
        num_envs: Number of parallel episodes.
        group: The number of consecutive episodes that share a problem.
        **arguments: The fields of `SampledConfig`.

    Raises:
        InputError: If an argument is invalid, or is `autoreset_mode`.
    """

    def __init__(
        self, num_envs: int = 64, *, group: int = 1, **arguments: Unpack[SampledArguments]
    ) -> None:
        if "autoreset_mode" in arguments:
            raise InputError("SB3 resets episodes in its own way: leave out autoreset_mode.")
        envs = gymnasium.make_vec(
            SAMPLED_ENV_ID, num_envs, group=group, autoreset_mode="Disabled", **arguments
        )
        self.core: Any = envs.unwrapped
        super().__init__(
            num_envs, self.core.single_observation_space, self.core.single_action_space
        )

    def reset(self) -> Observation:
        observation, self._info = self.core.reset(seed=self._seeds[0], options=self._options[0])
        self._reset_seeds()
        self._reset_options()
        self._returns, self._lengths = np.zeros(self.num_envs), np.zeros(self.num_envs, int)
        return observation

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        core, group = self.core, self.core.group
        observation, rewards, finished, _, info = core.step(self._actions)
        self._returns += rewards
        self._lengths += 1
        dones, final_observation = finished, observation
        columns = {key: values.tolist() for key, values in info.items() if key[0] != "_"}
        infos = [
            dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
        ]
        if group > 1:
            dones = finished | (info["round"] != self._info["round"])
            dones = dones.reshape(-1, group).any(axis=1).repeat(group)
            if dones.any():
                rewards = advantages(rewards.reshape(-1, group)).ravel()
                finished = finished[::group].repeat(group)
                observation, info = core.fork(dones[::group])
        for episode in np.flatnonzero(dones):
            infos[episode]["terminal_observation"] = {
                k: v[episode] for k, v in final_observation.items()
            }
        for episode in np.flatnonzero(finished):
            infos[episode]["episode"] = {"r": self._returns[episode], "l": self._lengths[episode]}
        if finished.any():
            observation, info = core.reset(options={"reset_mask": finished})
            self._returns[finished], self._lengths[finished] = 0, 0
        self._info = info
        return observation, rewards.astype(np.float32), dones, infos

    def close(self) -> None:
        self.core.close()

    def get_images(self) -> Sequence[np.ndarray | None]:
        return self.core.render()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self.core, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: object, indices: VecEnvIndices = None) -> None:
        raise InputError(f"Cannot set {attr_name}: give settings when making the environment.")

    def env_method(
        self, method_name: str, *_: object, indices: VecEnvIndices = None, **__: object
    ) -> list[np.ndarray]:
        if method_name != "action_masks":
            raise InputError(f"The episodes are one batch, and have no {method_name} of their own.")
        return list(self.core.action_masks()[list(self._get_indices(indices))])

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        # SB3's evaluation reads `info["episode"]` only if the environment reports a `Monitor`.
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]
