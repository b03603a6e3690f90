"""`alenv/BatchActiveLearning-v0`."""

from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from alenv.envs.base import WholeGraphEnv
from alenv.envs.episode import Step
from alenv.utils.arrays import to_numpy
from alenv.utils.errors import InputError


class BatchActiveLearningEnv(WholeGraphEnv):
    """One round a step, as in the MetRA paper, from `MultiDiscrete([node_count] * batch_size)`."""

    def _make_action_space(self) -> spaces.Space[Any]:
        return spaces.MultiDiscrete([self.num_nodes] * self.batch_size)

    def step(self, action: ArrayLike) -> Step:
        """Query a round's nodes, reveal their labels and refit.

        Args:
            action: The rows of `batch_size` nodes. A short last round uses the first `round_size`,
                and the others may be left out.

        Returns:
            The observation, reward, terminated, truncated (always False) and info.

        Raises:
            InputError: `action` has the wrong shape or a row out of range, or a node is repeated or
                outside the pool with `invalid_action="raise"`.
        """
        nodes = np.asarray(to_numpy(action))
        has_valid_shape = nodes.ndim == 1 and self.round_size <= len(nodes) <= self.batch_size
        if not has_valid_shape or nodes.dtype.kind not in "iu":
            raise InputError(f"action must be {self.batch_size} integers; got {action!r}.")
        return self._step_queries(nodes.astype(np.int64))

    def action_masks(self) -> np.ndarray:
        """Return the mask tiled to shape (batch_size * node_count,), as MaskablePPO expects."""
        return np.tile(super().action_masks(), self.batch_size)
