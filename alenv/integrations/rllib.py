"""RLlib: observations in the form that its action-masking modules take. Needs no Ray itself."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from alenv.envs.observation import Observation
from alenv.integrations import NEIGHBOUR_KEYS, NODE_KEYS
from alenv.utils.errors import InputError


class FlatMasked(gymnasium.ObservationWrapper, gymnasium.utils.RecordConstructorArgs):
    """Flatten the observation, since RLlib's default encoder rejects a Dict or a 2-D Box.

    The observation has two float32 entries: `observations` holds `nodes` row by row, then
    `probabilities` and `embeddings` if present, then `progress`; `action_mask` is unchanged.

    Args:
        env: An environment with one query a step. A `Shortlist` keeps the result small.

    Raises:
        InputError: If `env` takes batches of queries or observes `neighbours`.
    """

    def __init__(self, env: gymnasium.Env) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self)
        super().__init__(env)
        if not isinstance(env.action_space, spaces.Discrete):
            raise InputError("FlatMasked wraps alenv/ActiveLearning-v0, with one query a step.")
        inner: Any = env.observation_space
        if keys := [key for key in NEIGHBOUR_KEYS if key in inner.spaces]:
            raise InputError(f"FlatMasked cannot flatten edges. Use it without `{keys[0]}`.")
        self._keys = [key for key in (*NODE_KEYS, "progress") if key in inner.spaces]
        self.observation_space = spaces.Dict(
            observations=spaces.flatten_space(spaces.Tuple([inner[key] for key in self._keys])),
            action_mask=spaces.Box(0, 1, inner["action_mask"].shape, np.float32),
        )

    def observation(self, observation: Observation) -> Observation:
        return {
            "observations": np.concatenate([observation[key].ravel() for key in self._keys]),
            "action_mask": observation["action_mask"].astype(np.float32),
        }
