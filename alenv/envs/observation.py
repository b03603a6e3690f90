"""The observation, as a function of the view."""

from collections.abc import Mapping, Sequence

import numpy as np
from gymnasium import spaces

from alenv.core import node_features
from alenv.core.tasks import Task
from alenv.core.view import View
from alenv.core.view_caches import StateSpec
from alenv.utils.arrays import (
    PADDING,
    Array,
    copy_array,
    get_namespace,
    move_to_device_of,
)
from alenv.utils.errors import InputError, make_unknown_name_error, validate_integer

Observation = dict[str, Array]
ObservationKeys = str | Sequence[str] | Mapping[str, int]
"""Names of optional keys, or a width for each."""

DEFAULT_WIDTHS = {"probabilities": 64, "embeddings": 64, "metapath_neighbours": 4}
"""The optional keys. Their widths do not depend on the graph, so that policies transfer."""
DEFAULT_METAPATH_NEIGHBOURS = 8
"""The neighbours of a node on each meta-path, unless `neighbours` is set."""


class ObservationSpec:
    """The keys of an observation, and how to compute them.

    Args:
        task: The environment's task.
        states: The columns of `nodes`. If there are none, that key is left out.
        neighbours: The width of the key `neighbours`; 0 leaves it out.
        observation_keys: Further keys, out of `DEFAULT_WIDTHS`.

    Raises:
        InputError: A state or key is unknown, or a width is invalid.
    """

    def __init__(
        self,
        task: Task,
        states: StateSpec | Sequence[StateSpec],
        neighbours: int = 0,
        observation_keys: ObservationKeys = (),
    ) -> None:
        validate_integer("neighbours", neighbours, 0)
        self.states = node_features.expand_states(states)
        for state in self.states:
            node_features.validate_state(state, task)
        self.neighbours, self.widths = int(neighbours), _parse_widths(observation_keys)
        self._metapath_neighbours = self.neighbours or DEFAULT_METAPATH_NEIGHBOURS
        self._prediction_bounds = task.prediction_bounds
        self._projections: dict[tuple[int, str], Array] = {}

    def validate_widths(self, class_count: int, metapath_count: int) -> None:
        """Raise `InputError` if a key is too narrow for the classes or the meta-paths."""
        for key, count in ("probabilities", class_count), ("metapath_neighbours", metapath_count):
            if count > self.widths.get(key, count):
                raise InputError(
                    f"The observation key {key!r} has width {self.widths[key]}, but this graph "
                    f"needs {count}. Pass observation_keys={self.widths | {key: int(count)}}."
                )

    def make_space(self, node_count: int) -> spaces.Dict:
        """Return the observation space of one episode with `node_count` nodes."""
        parts: dict[str, spaces.Space] = {}
        if self.states:
            parts["nodes"] = spaces.Box(0, 1, (node_count, 2 * len(self.states)), np.float32)
        parts["action_mask"] = spaces.Box(0, 1, (node_count,), np.int8)
        parts["progress"] = spaces.Box(0, 1, (2,), np.float32)
        if count := self.neighbours:
            parts["neighbours"] = spaces.Box(PADDING, node_count - 1, (node_count, count), np.int64)
        if width := self.widths.get("probabilities"):
            low, high = self._prediction_bounds
            parts["probabilities"] = spaces.Box(low, high, (node_count, width), np.float32)
        if width := self.widths.get("embeddings"):
            parts["embeddings"] = spaces.Box(-1, 1, (node_count, width), np.float32)
        if width := self.widths.get("metapath_neighbours"):
            shape = width, node_count, self._metapath_neighbours
            parts["metapath_neighbours"] = spaces.Box(PADDING, node_count - 1, shape, np.int64)
        return spaces.Dict(**parts)  # type: ignore[arg-type]

    def observe(self, view: View) -> Observation:
        """Return new arrays for one episode or a batch: tensors if `view.mask` is one."""
        xp, state, observation = get_namespace(view.mask), view.episode_state, {}
        if self.states:
            observation["nodes"] = move_to_device_of(view.columns(self.states), view.mask)
        observation["action_mask"] = xp.astype(view.mask, xp.int8)
        round_progress = state.pending_count / state.round_size.clip(min=1)
        progress = xp.stack([view.progress, round_progress], axis=-1)
        observation["progress"] = xp.astype(progress, xp.float32)
        if self.neighbours:
            observation["neighbours"] = copy_array(view.problem.get_neighbours(self.neighbours))
        if width := self.widths.get("probabilities"):
            probabilities = move_to_device_of(view.probabilities, view.mask)
            observation["probabilities"] = _pad_columns(probabilities, width)
        if width := self.widths.get("embeddings"):
            embeddings = move_to_device_of(view.embeddings, view.mask)
            observation["embeddings"] = _pad_columns(
                self._project_embeddings(embeddings, width), width
            )
        if width := self.widths.get("metapath_neighbours"):
            neighbours = view.get_metapath_neighbours(self._metapath_neighbours)
            *batch_shape, path_count, node_count, count = neighbours.shape
            shape = (*batch_shape, width - path_count, node_count, count)
            padding = xp.full(shape, PADDING, dtype=xp.int64, device=neighbours.device)
            observation["metapath_neighbours"] = xp.concat([neighbours, padding], axis=-3)
        return observation

    def _project_embeddings(self, embeddings: Array, width: int) -> Array:
        """Project embeddings to at most `width` columns, and scale them into [-1, 1]."""
        xp, column_count = get_namespace(embeddings), embeddings.shape[-1]
        embeddings = xp.asarray(embeddings, dtype=xp.float32)
        if column_count > width:
            # A fixed random projection keeps distances approximately, and is equal in all rounds.
            if (key := (column_count, str(embeddings.device))) not in self._projections:
                noise = np.random.default_rng(0).standard_normal((column_count, width), np.float32)
                self._projections[key] = move_to_device_of(np.linalg.qr(noise).Q, embeddings)
            embeddings = embeddings @ self._projections[key]
        return embeddings / xp.amax(abs(embeddings), axis=(-2, -1), keepdims=True).clip(min=1)


def _parse_widths(keys: ObservationKeys) -> dict[str, int]:
    names = [keys] if isinstance(keys, str) else keys
    if not isinstance(names, Sequence | Mapping):
        raise InputError(f"observation_keys must be a list of names; got {keys!r}.")
    for name in names:
        if not isinstance(name, str) or name not in DEFAULT_WIDTHS:
            raise make_unknown_name_error("observation key", name, DEFAULT_WIDTHS)
    widths = dict(names) if isinstance(names, Mapping) else {n: DEFAULT_WIDTHS[n] for n in names}
    for name, width in widths.items():
        validate_integer(f"observation_keys[{name!r}]", width, 1)
    return widths


def _pad_columns(matrix: Array, width: int) -> Array:
    xp = get_namespace(matrix)
    padded = xp.zeros((*matrix.shape[:-1], width), dtype=xp.float32, device=matrix.device)
    padded[..., : matrix.shape[-1]] = matrix
    return padded
