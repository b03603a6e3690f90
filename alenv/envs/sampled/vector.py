"""Many sampled episodes, stepped as one batch of NumPy arrays or tensors."""

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
from gymnasium import spaces
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from alenv.core.problem import LabelWeights
from alenv.core.view import View
from alenv.envs.episode import EpisodeEnv
from alenv.envs.observation import Observation
from alenv.envs.render import RENDERERS
from alenv.envs.sampled.clock import EpisodeClock, Finished
from alenv.envs.sampled.config import SampledArguments, SampledConfig
from alenv.envs.sampled.sampler import ProblemSampler
from alenv.envs.settings import validate_reset_options
from alenv.envs.simulation import Simulation
from alenv.utils import specs
from alenv.utils.arrays import (
    Array,
    copy_array,
    get_namespace,
    is_tensor,
    make_range,
    move_to_device_of,
    to_numpy,
)
from alenv.utils.batches import replace_in_batch
from alenv.utils.counter_rng import hash_counters, to_int64
from alenv.utils.device import Device
from alenv.utils.errors import InputError, make_unknown_name_error, validate_integer
from alenv.utils.threads import limit_threads

Info = dict[str, Any]
OUTPUT_FORMATS = ["numpy", "torch"]


class SampledVectorEnv(VectorEnv):
    """A batch of sampled episodes. An action is one node for each episode.

    After `reset(seed=s)`, the group whose first episode is number i gets the problems that a single
    environment gets after `reset(seed=s + i)`, on any device and in either output format.

    Args:
        num_envs: The number of episodes.
        group: The number of consecutive episodes that share a problem.
        autoreset_mode: When a finished episode restarts. "NextStep" ignores that step's action.
            With "Disabled" it stays unchanged until `reset`, which takes the option `reset_mask`.
        output_format: "numpy", or "torch" for observations, rewards, flags and info as tensors on
            `device`. Actions may then be tensors.
        **arguments: The fields of `SampledConfig`.

    Attributes:
        is_device_resident: Whether a step runs on the device with no copy or synchronisation. That
            takes "torch", the perfect oracle, an incremental classifier, and built-in states and
            rewards. Otherwise the transition runs in NumPy and only its results are converted.
        source_names: The names of the sources. `info["source"]` holds indices into them.

    Raises:
        InputError: An argument is invalid, or does not suit the graphs or the task.
    """

    metadata = EpisodeEnv.metadata | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    _problem_counts: Array

    def __init__(
        self,
        num_envs: int = 1,
        group: int = 1,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        output_format: str = "numpy",
        **arguments: Unpack[SampledArguments],
    ) -> None:
        validate_integer("num_envs", num_envs, 1)
        validate_integer("group", group, 1)
        if num_envs % group:
            raise InputError(f"num_envs={num_envs} must be a multiple of group={group}.")
        try:
            self.autoreset_mode = AutoresetMode(autoreset_mode)
        except ValueError:
            modes = [mode.value for mode in AutoresetMode]
            raise make_unknown_name_error("autoreset_mode", autoreset_mode, modes) from None
        if output_format not in OUTPUT_FORMATS:
            raise make_unknown_name_error("output_format", output_format, OUTPUT_FORMATS)
        config = specs.call_with_settings(SampledConfig, "The sampled environment", arguments)
        self._tensor_device = None
        if output_format == "torch":  # The name "cpu" would select NumPy.
            self._tensor_device = Device("cpu:0" if config.device == "cpu" else config.device)
        self._sampler = sampler = ProblemSampler(config, self._tensor_device)

        self.metadata = self.metadata | {"autoreset_mode": self.autoreset_mode}
        self.num_envs, self.group, self.output_format = num_envs, group, output_format
        self.arguments = vars(config) | {"num_envs": num_envs, "group": group}
        self.task, self.source_names = sampler.task, sampler.source_names
        self.states, self.render_mode = sampler.settings.observation.states, config.render_mode
        self.is_device_resident = sampler.is_device_resident
        self.single_observation_space = sampler.settings.observation.make_space(sampler.node_count)
        self.single_action_space = spaces.Discrete(sampler.node_count)
        self._observation_space: spaces.Space[Any] | None = None
        self.action_space = batch_space(self.single_action_space, num_envs)

        self._active_simulation: Simulation | None = None
        self._label_weights: LabelWeights | None = None
        self._clock = EpisodeClock(sampler.schedules)
        self._seed_streams(None)

    @property
    def observation_space(self) -> spaces.Space[Any]:
        """The batch's space. It is built on first use: its bounds are as large as observations."""
        if self._observation_space is None:
            self._observation_space = batch_space(self.single_observation_space, self.num_envs)
        return self._observation_space

    @observation_space.setter
    def observation_space(self, space: spaces.Space[Any]) -> None:
        self._observation_space = space

    @limit_threads()
    def reset(
        self, *, seed: int | list[int] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, Info]:
        """Start new episodes.

        Args:
            seed: One seed, or one for each episode, of which each group uses its first.
            options: `reset_mask` (num_envs,) restarts only those episodes; it is read on the host.
                `label_weights` takes an agent's method of that name.

        Returns:
            The observations and the info of all episodes.
        """
        options = options or {}
        validate_reset_options(options, [*self.arguments, "autoreset_mode", "output_format"])
        mask = np.asarray(to_numpy(options.get("reset_mask", np.ones(self.num_envs, bool))))
        if mask.shape != (self.num_envs,) or mask.dtype != bool or not mask.any():
            raise InputError(f"reset_mask must be {self.num_envs} booleans, not all false.")
        if "reset_mask" not in options:
            self._label_weights = options.get("label_weights")
        elif seed is not None and not mask.all():
            raise InputError("A seed restarts all episodes: leave out reset_mask.")
        if seed is not None:
            self._seed_streams(seed)
        self._has_split_groups |= not _is_constant_in_groups(mask, self.group)
        self._start_episodes(None if mask.all() else self._sampler.to_device(mask))
        return self._observe(), self._get_info()

    @limit_threads()
    def step(self, actions: Array) -> tuple[Observation, Array, Array, Array, Info]:
        """Query one node in each episode, and refit those whose round is full.

        Args:
            actions: Integers of shape (num_envs,).

        Returns:
            The observations, the rewards, terminated, truncated (always false) and the info.

        Raises:
            InputError: `actions` has the wrong shape or type, or a node is out of range.
        """
        simulation, nodes = self._simulation, self._parse_actions(actions)
        xp, is_idle = get_namespace(nodes), simulation.state.round_size == 0
        idle = self._get_finished()
        if idle is Finished.ALL:
            rewards = xp.zeros_like(simulation.score)
        else:
            bounds = self._clock.get_next_bounds() if self.is_device_resident else None
            rewards = simulation.step(xp.where(is_idle, 0, nodes)[:, None], bounds)
            self._clock.advance()
        terminated, final_info = (simulation.state.round_size == 0) & ~is_idle, {}
        finished = self._get_finished()

        if self.autoreset_mode is AutoresetMode.NEXT_STEP and idle is not Finished.NONE:
            self._start_episodes(None if idle is Finished.ALL else is_idle)
        elif self.autoreset_mode is AutoresetMode.SAME_STEP and finished is not Finished.NONE:
            final_info = self._get_final_info(terminated)
            self._start_episodes(None if finished is Finished.ALL else terminated)

        rewards = self._tensor_device.put(rewards) if self._tensor_device else rewards
        flags = self._to_output(terminated), self._to_output(xp.zeros_like(terminated))
        return self._observe(), rewards, *flags, self._get_info() | final_info

    @limit_threads()
    def fork(self, groups: Array | Sequence[bool] | bool = True) -> tuple[Observation, Info]:
        """Give every episode of a group the state of the group's first episode.

        Args:
            groups: One boolean for each group, to fork only some.

        Returns:
            The observations and the info, as from `reset`.
        """
        group_count, simulation = self.num_envs // self.group, self._simulation
        if tuple(np.shape(groups)) not in ((), (group_count,)):
            raise InputError(f"fork takes {group_count} booleans, one for each group.")
        xp = get_namespace(self._stream_keys)
        episodes = make_range(self.num_envs, self._stream_keys)
        origins = episodes - episodes % self.group
        if groups is not True:
            is_forked = xp.asarray(move_to_device_of(groups, episodes), dtype=xp.bool)
            is_forked = xp.broadcast_to(is_forked, (group_count,))[episodes // self.group]
            origins = xp.where(is_forked, origins, episodes)
        if self._are_groups_aligned():
            simulation.copy_episodes(origins)
        else:
            self._active_simulation = simulation.select_episodes(origins)
            self._problem_counts = self._problem_counts[origins]
            self._has_split_groups &= groups is not True
        return self._observe(), self._get_info()

    @property
    def view(self) -> View:
        """The view of all episodes, with a batch axis. `view.episode(i)` is the view of one."""
        return self._simulation.view

    @property
    def round_size(self) -> Array:
        """Shape (num_envs,): the number of queries in each episode's round; 0 if it is over."""
        return self._to_output(copy_array(self._simulation.state.round_size))

    def action_masks(self) -> Array:
        """Return booleans of shape (num_envs, node_count): whether each node may be queried."""
        return self._to_output(copy_array(self.view.mask))

    def render(self) -> tuple[str | np.ndarray, ...] | None:  # type: ignore[override]
        """Return one line of text or one image for each episode, or None without `render_mode`."""
        if self.render_mode is None:
            return None
        render, accuracies = RENDERERS[self.render_mode], to_numpy(self._simulation.accuracy)
        return tuple(render(self.view.episode(i), accuracies[i]) for i in range(self.num_envs))

    @property
    def _simulation(self) -> Simulation:
        if self._active_simulation is None:
            raise ResetNeeded("No episode has started: call reset() first.")
        return self._active_simulation

    def _parse_actions(self, actions: Array) -> Array:
        """Return `actions` as int64, on the device that stores the episodes."""
        nodes = actions if is_tensor(actions) else np.asarray(actions)
        xp = get_namespace(nodes)
        if tuple(nodes.shape) != (self.num_envs,) or not xp.isdtype(nodes.dtype, "integral"):
            raise InputError(f"actions must be {self.num_envs} integers; got {actions!r}.")
        return move_to_device_of(xp.astype(nodes, xp.int64, copy=False), self._stream_keys)

    def _seed_streams(self, seed: int | list[int] | None) -> None:
        """Give each group a stream of problems."""
        if isinstance(seed, list | tuple):
            if len(seed) != self.num_envs:
                raise InputError(f"seed must be one integer or {self.num_envs}; got {len(seed)}.")
            seeds = [self._resolve_seed(first) for first in seed[:: self.group]]
            keys = np.array([to_int64(first) for first in seeds])
        else:
            super().reset(seed=seed)
            keys = to_int64(self._resolve_seed(seed)) + np.arange(0, self.num_envs, self.group)
        self._stream_keys = self._sampler.to_device(keys.repeat(self.group))
        # For each episode, the number of problems that it has started since the seed.
        self._problem_counts = get_namespace(self._stream_keys).zeros_like(self._stream_keys)
        self._has_split_groups: bool = False

    def _resolve_seed(self, seed: int | None) -> int:
        if seed is None:
            return int(self.np_random.integers(2**63))
        validate_integer("seed", seed, 0)
        return int(seed)

    def _get_finished(self) -> Finished:
        if self.is_device_resident:
            return self._clock.get_finished()
        is_over = self._simulation.state.round_size == 0
        return Finished.ALL if is_over.all() else Finished.SOME if is_over.any() else Finished.NONE

    def _are_groups_aligned(self) -> bool:
        """Return whether the episodes of each group are known to have the same problem."""
        if self.is_device_resident:
            return not self._has_split_groups
        return _is_constant_in_groups(self._problem_counts, self.group)

    def _start_episodes(self, mask: Array | None) -> None:
        """Give the episodes of `mask`, or all if it is None, the next problem of their stream."""
        previous = None if mask is None else self._simulation
        seeds = hash_counters(self._stream_keys, self._problem_counts)
        if self.is_device_resident:  # Every episode is sampled, and `mask` selects afterwards.
            has_whole_groups = self._are_groups_aligned()
        else:
            seeds = seeds if mask is None else seeds[mask]
            has_whole_groups = _is_constant_in_groups(seeds, self.group)
        repeats = self.group if has_whole_groups else 1
        simulation = self._sampler.create_simulation(seeds[::repeats], self._label_weights)
        if repeats > 1:
            simulation = simulation.select_episodes(make_range(len(seeds), seeds) // repeats)
        if previous:
            simulation = replace_in_batch(previous, mask, simulation)
        self._active_simulation = simulation
        self._problem_counts = self._problem_counts + (1 if mask is None else mask)
        self._clock.restart(all_episodes=mask is None)

    def _to_output(self, array: Array) -> Array:
        return self._tensor_device.put(array, dtype=None) if self._tensor_device else array

    def _observe(self) -> Observation:
        observation = self._sampler.settings.observation.observe(self.view)
        return {key: self._to_output(array) for key, array in observation.items()}

    def _get_info(self, mask: Array | None = None) -> Info:
        """Return the info, with Gymnasium's `_key` for the episodes that have each `key`."""
        info = self._simulation.get_info() | {"source": self._sampler.get_source_indices(self.view)}
        if mask is None:
            xp = get_namespace(self._stream_keys)
            mask = xp.ones_like(self._stream_keys, dtype=xp.bool)
        info |= {f"_{key}": mask for key in info}
        return {key: self._to_output(copy_array(array)) for key, array in info.items()}

    def _get_final_info(self, terminated: Array) -> Info:
        """Return the last observation and info of finished episodes, under Gymnasium's keys."""
        final_observation: Any = self._observe()
        if not self._tensor_device:  # Gymnasium's layout has one dict for each finished episode.
            batched, final_observation = final_observation, np.full(self.num_envs, None)
            for episode in np.flatnonzero(terminated):
                final_observation[episode] = {key: array[episode] for key, array in batched.items()}
        masks = {
            key: self._to_output(copy_array(terminated)) for key in ("_final_obs", "_final_info")
        }
        return {"final_obs": final_observation, "final_info": self._get_info(terminated)} | masks


def _is_constant_in_groups(values: np.ndarray, group: int) -> bool:
    """Return whether `values` consists of runs of `group` equal entries."""
    return (
        not len(values) % group
        and (values.reshape(-1, group) == values[::group, None]).all().item()
    )
