"""The view: all that an agent may see."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from alenv.core import node_features, transition
from alenv.core.snapshot import Snapshot
from alenv.core.view_caches import FeatureCache, NearestDistances, RoundCache, StateSpec
from alenv.utils import defaults
from alenv.utils.arrays import Array, get_namespace, is_tensor, make_read_only, move_to_device_of
from alenv.utils.batches import index_batch, move_to_host
from alenv.utils.errors import InputError, validate_integer
from alenv.utils.threads import limit_threads

STATE_RANGE_TOLERANCE = 1e-3
"""A user's state may leave the range from 0 to 1 by this much, through rounding."""


@dataclass(frozen=True, eq=False, repr=False)
class View(Snapshot):
    """A read-only snapshot of one episode or a batch, with the state columns of its nodes."""

    pending_features: FeatureCache = field(default_factory=FeatureCache)
    """The states that depend on the pending queries, which are valid for this view only."""

    def state(self, name: StateSpec) -> Array:
        """Compute one state column.

        Args:
            name: A built-in state, `module:function`, or a function of a single episode's view.

        Returns:
            float32 values from 0 to 1, of shape (*batch, node_count).

        Raises:
            InputError: The state is unknown, does not support the task, or gives invalid values.
        """
        cache = self._get_feature_cache(name).states
        if name not in cache:
            cache[name] = self._compute_state(name).clip(0, 1)
        return make_read_only(cache[name])

    def columns(self, names: StateSpec | Sequence[StateSpec] = defaults.STATES) -> Array:
        """Compute the observation's `nodes` matrix.

        Args:
            names: States, or names of `STATE_SETS`.

        Returns:
            A new array of shape (*batch, node_count, 2 * state_count): the states, then the mean of
            each over the node and its meta-path neighbours.
        """
        states = node_features.expand_states(names)
        parts = [*map(self.state, states), *map(self._get_neighbour_mean, states)]
        return get_namespace(parts[0]).stack(parts, axis=-1)

    def propagate(self, x: Array) -> list[Array]:
        """Apply one GCN step along each meta-path.

        Args:
            x: Shape (*batch, node_count, width).

        Returns:
            One array of that shape for each meta-path. A sampled problem gives only one, along
            the union of its meta-paths.
        """
        return self.problem.propagate(x)

    def get_metapath_neighbours(self, count: int) -> Array:
        """List each node's neighbours along each meta-path.

        Args:
            count: The largest number of neighbours of a node on one meta-path.

        Returns:
            Rows of shape (*batch, metapath_count, node_count, count), padded with -1. Sampled
            problems all have the largest `metapath_count` of their source graphs.
        """
        validate_integer("count", count, 1)
        return make_read_only(self.problem.get_metapath_neighbours(count))

    def assuming(self, nodes: ArrayLike) -> View:
        """Return the view with `nodes` pending too: out of the pool, and reflected in the states.

        Args:
            nodes: One node or several; in a batch, equally many for each episode.

        Raises:
            InputError: A node is repeated or outside the pool. The check reads tensors on the host.
        """
        xp = get_namespace(self.mask)
        rows = xp.asarray(move_to_device_of(nodes, self.mask), dtype=xp.int64)
        rows = rows.reshape(*self.mask.shape[:-1], -1)
        if not transition.check_queries(self.mask, rows).all():
            raise InputError(f"assuming() takes distinct nodes of the pool; got {rows.tolist()}.")
        return self.with_state(transition.add_pending(self.episode_state, rows))

    def with_mask(self, mask: np.ndarray) -> View:
        """Return the view of the same round with the pool `mask` (*batch, node_count)."""
        return self.with_state(replace(self.episode_state, mask=mask))

    def with_state(self, state: transition.State, appends_nodes: bool = False) -> View:
        """Return the view of another state of this problem, with the caches that stay valid.

        Args:
            state: The other state.
            appends_nodes: Whether the caller knows that its labelled and pending nodes start with
                this view's, in the same columns, and that the embeddings are unchanged.
        """
        is_same_round = state.annotations is self.episode_state.annotations
        round_cache = self.round_cache if is_same_round else RoundCache()
        distances = self._get_computed_distances() if appends_nodes else None
        return View(self.problem, state, round_cache, self.episode_cache, distances)

    def copy_episodes(self, origins: Array) -> View:
        """Return the batch's view in which episode i has the state of episode `origins[i]`.

        Both must share their problem. Their state columns are copied, not computed again.
        """
        nearest = None
        if self.problem.has_fixed_embeddings:
            nearest = index_batch(self._get_computed_distances(), origins)
        distances = replace(self.episode_cache.distances, nearest=nearest)
        return View(
            self.problem,
            index_batch(self.episode_state, origins),
            RoundCache(features=self.round_cache.features.select_episodes(origins)),
            replace(self.episode_cache, distances=distances),
            nearest,
            self.pending_features.select_episodes(origins),
        )

    def episode(self, index: int) -> View:
        """Return the view of episode `index` of a batch, with NumPy arrays."""
        problems = self.episode_cache.episode_problems
        state = index_batch(self.episode_state, index)
        if index not in problems:
            problems[index] = move_to_host(index_batch(self.problem, index))
        if is_tensor(state.mask):  # The model stays on the classifier's device.
            state = replace(move_to_host(replace(state, model=None)), model=state.model)
        round_cache = self.round_cache.episode_caches.setdefault(index, RoundCache())
        return View(problems[index], state, round_cache)

    def _get_computed_distances(self) -> NearestDistances | None:
        return vars(self).get("nearest_distances", self.inherited_distances)

    def _get_feature_cache(self, name: StateSpec) -> FeatureCache:
        if name in node_features.FIXED_IN_EPISODE:
            return self.episode_cache.features
        if name in node_features.FIXED_IN_ROUND:
            return self.round_cache.features
        return self.pending_features

    @limit_threads()
    def _compute_state(self, name: StateSpec) -> Array:
        compute = node_features.resolve_state(name)
        if name in node_features.BUILT_IN_STATES:
            node_features.validate_state(name, self.task)
            column = compute(self)
            return get_namespace(column).asarray(column, dtype=get_namespace(column).float32)
        if self.mask.ndim > 1:
            columns = [self.episode(index).state(name) for index in range(len(self.mask))]
            return move_to_device_of(np.stack(columns), self.probabilities)
        column = np.asarray(compute(self), dtype=np.float32)
        low, high = -STATE_RANGE_TOLERANCE, 1 + STATE_RANGE_TOLERANCE
        if column.shape != self.mask.shape or not low <= column.min() <= column.max() <= high:
            raise InputError(
                f"The state {name!r} must return one number from 0 to 1 for each of the "
                f"{len(self.mask)} nodes. alenv.percentile brings any values into that range."
            )
        return column

    def _get_neighbour_mean(self, name: StateSpec) -> Array:
        cache = self._get_feature_cache(name).neighbour_means
        if name not in cache:
            mean = self.problem.neighbour_mean(self.state(name)[..., None])
            cache[name] = mean[..., 0].clip(max=1)
        return cache[name]
