"""`alenv/ActiveLearning-v0`."""

from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from alenv.envs.base import WholeGraphEnv
from alenv.envs.episode import EpisodeEnv, Step
from alenv.utils.arrays import to_numpy
from alenv.utils.errors import InputError


def parse_discrete_action(action: ArrayLike) -> int:
    """Convert an integer, or an array or tensor that holds one, to an int.

    Raises:
        InputError: `action` is anything else.
    """
    number = np.asarray(to_numpy(action))
    if number.size != 1 or number.dtype.kind not in "iu":
        raise InputError(f"action must be one integer; got {action!r}.")
    return number.item()


class SingleQueryEnv(EpisodeEnv):
    """One query a step, from `Discrete(node_count)`. A round's last step reveals its labels."""

    def _make_action_space(self) -> spaces.Space[Any]:
        return spaces.Discrete(self.num_nodes)

    def step(self, action: ArrayLike) -> Step:
        """Query one node and, if that fills the round, reveal the labels and refit.

        Args:
            action: The row of a node.

        Returns:
            The observation, reward, terminated, truncated (always False) and info.

        Raises:
            InputError: `action` is not a row, or is outside the pool with `invalid_action="raise"`.
        """
        return self._step_queries(np.array([parse_discrete_action(action)]))


class ActiveLearningEnv(SingleQueryEnv, WholeGraphEnv):
    """One query a step, on one graph. The arguments are those of `WholeGraphEnv`."""
