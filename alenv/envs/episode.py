"""The base class of the environments that run one episode at a time."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.error import ResetNeeded

from alenv.core.problem import LabelWeights
from alenv.core.tasks import Task
from alenv.core.view import View
from alenv.envs.observation import Observation
from alenv.envs.render import RENDERERS
from alenv.envs.settings import RENDER_MODES, EnvSettings, validate_reset_options
from alenv.envs.simulation import Simulation
from alenv.utils.threads import limit_threads

Step = tuple[Observation, float, bool, bool, dict[str, Any]]
"""The result of `step`: observation, reward, terminated, truncated and info."""


class EpisodeEnv(gymnasium.Env[Observation, Any]):
    """Query labels of a graph's nodes, round by round, to raise a classifier's accuracy.

    The observation is a dict. `nodes` (node_count, 2 * state_count) holds the states, from 0 to 1,
    and their neighbour means. `action_mask` is 1 for each node that may be queried. `progress`
    holds the share of the budget that is spent and the share of this round that is selected. The
    arguments `neighbours` and `observation_keys` add further keys.

    The reward is the gain in a validation metric when a round ends, and otherwise zero. An episode
    terminates when the budget is spent or the pool is empty, and is never truncated.

    Attributes:
        task: What is predicted.
        arguments: The constructor's arguments.
        queries: The nodes that were answered in each round, starting with the initial labels.
    """

    observation_space: spaces.Space[Any]
    metadata = {"render_modes": RENDER_MODES, "render_fps": 2}  # noqa: RUF012
    task: Task
    arguments: Mapping[str, Any]
    queries: list[np.ndarray]
    _active_simulation: Simulation | None = None

    def _configure(self, settings: EnvSettings, node_count: int) -> None:
        self._settings, self.num_nodes = settings, node_count
        self.states, self.render_mode = settings.observation.states, settings.render_mode
        self.observation_space = settings.observation.make_space(node_count)
        self.action_space = self._make_action_space()

    def _make_action_space(self) -> spaces.Space[Any]:
        raise NotImplementedError

    def _start_simulation(self, label_weights: LabelWeights | None) -> Simulation:
        """Start the next episode that follows from `np_random`."""
        raise NotImplementedError

    @limit_threads()
    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Start an episode.

        Args:
            seed: Determines this episode and all that follow without a seed.
            options: `label_weights` takes an agent's method of that name.

        Returns:
            The observation and the info.

        Raises:
            InputError: An option names an argument of the constructor.
        """
        validate_reset_options(options, self.arguments)
        super().reset(seed=seed)
        self._active_simulation = self._start_simulation((options or {}).get("label_weights"))
        self.queries = [self.view.episode_state.annotations.nodes.copy()]
        return self._settings.observation.observe(self.view), self._get_info()

    @property
    def view(self) -> View:
        """What an agent may see now. The observation is a function of it."""
        return self._simulation.view

    @property
    def round_size(self) -> int:
        """The number of queries in this round: `batch_size`, fewer at the end, then 0."""
        return int(self._active_simulation.state.round_size) if self._active_simulation else 0

    def action_masks(self) -> np.ndarray:
        """Return a boolean array of shape (node_count,): whether each node may be queried."""
        return self.view.mask.copy()

    def render(self) -> str | np.ndarray | None:  # type: ignore[override]
        """Return text for "ansi", an image of shape (height, width, 3) for "rgb_array", or None."""
        if self.render_mode is None:
            return None
        return RENDERERS[self.render_mode](self.view, self._simulation.accuracy)

    @property
    def _simulation(self) -> Simulation:
        if self._active_simulation is None:
            raise ResetNeeded("No episode has started: call reset() first.")
        return self._active_simulation

    @limit_threads()
    def _step_queries(self, nodes: np.ndarray) -> Step:
        """Run a step whose action is parsed into `nodes` (query_count,)."""
        if not self.round_size:
            raise ResetNeeded("The episode is over or has not started: call reset().")
        previous_log = self.view.episode_state.annotations
        reward = float(self._simulation.step(nodes))
        if (log := self.view.episode_state.annotations) is not previous_log:
            self.queries.append(log.nodes[previous_log.counts :].copy())
        observation = self._settings.observation.observe(self.view)
        return observation, reward, not self.round_size, False, self._get_info()

    def _get_info(self) -> dict[str, Any]:
        return self._simulation.get_info()
