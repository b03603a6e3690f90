"""The action of a round: b agents that share one Q-network select one node each (Section III-A2).

Methods take the view of one episode or of a batch, unless they say otherwise.
"""

import numpy as np
from array_api_compat import array_namespace

from alenv import View, compute_nearest_squared_distance, to_numpy, top

from .._shared import Array, match_array_type, select_sequentially
from .network import QNetwork
from .replay import RoundRecord
from .settings import Settings

BEST_CANDIDATES_PER_QUERY = 2
MAX_SHORTLIST_SIZE = 1000
MAX_SHORTLIST_DIVISOR = 5
"""A shortlist is at most the pool over this, or Q-values would have no effect on small graphs."""


class Policy:
    """Selects the nodes with the highest Q-values."""

    def __init__(self, network: QNetwork, settings: Settings, rng: np.random.Generator) -> None:
        self.network, self.settings, self.rng = network, settings, rng

    def evaluate_nodes(self, view: View) -> tuple[Array, Array]:
        """Return the inputs and the Q-value of every node."""

        def compute() -> tuple[Array, Array]:
            inputs = self.network.build_inputs(view, self.settings.state_names)
            return inputs, self.network.compute_values(inputs)

        return compute() if self.settings.teammates else view.get_or_compute(self, compute)

    def get_best_inputs(self, view: View, count: int) -> np.ndarray:
        """Return the inputs of one episode's `count` pool nodes with the highest Q-values."""
        inputs, values = self.evaluate_nodes(view)
        return inputs[view.pool[top(values[view.pool], count, self.rng)]]

    def select(self, view: View, count: int) -> np.ndarray:
        """Return `count` distinct pool nodes of one episode."""
        if self.settings.shortlist > 1:
            values = self.evaluate_nodes(view)[1]
            return select_from_shortlist(view, values, count, self.settings, self.rng)
        return select_sequentially(view, count, self._select_node)

    def _select_node(self, view: View) -> np.ndarray:
        scores = self.evaluate_nodes(view)[1]
        if self.settings.temperature:
            noise = self.rng.gumbel(size=scores.shape)
            scores = scale_to_unit_std(scores) + self.settings.temperature * noise
        return self._find_best(scores, view.mask)

    def _find_best(self, scores: Array, mask: Array) -> Array:
        """Return the argmax within `mask` along the last axis, breaking ties at random."""
        xp = array_namespace(scores)
        scores = xp.where(mask, scores, -xp.inf)
        is_best = xp.astype(scores == xp.max(scores, axis=-1, keepdims=True), xp.uint8)
        if (is_best.sum(axis=-1) > 1).any():
            is_best = is_best * match_array_type(1 + self.rng.random(is_best.shape), scores)
        return is_best.argmax(axis=-1)


class Explorer(Policy):
    """The `Actor` of meta-training.

    With `epsilon-greedy`, each agent selects a uniformly random node with probability `rate`.
    With `linear-rule`, all agents blend one random linear function of the inputs into the Q-values
    for the whole round. Independent random queries cancel in the shared reward, which then says
    little about any direction.
    """

    def __init__(
        self, network: QNetwork, settings: Settings, rng: np.random.Generator, rate: float
    ) -> None:
        super().__init__(network, settings, rng)
        self.rate = rate

    def begin_episodes(self, view: View, source_indices: np.ndarray) -> None:
        episode_count, input_count = len(source_indices), self.network.input_count
        self._rules = self.rng.standard_normal((episode_count, input_count), np.float32)
        self._query_inputs: list[np.ndarray] = []
        self._query_counts = np.zeros(episode_count, np.int64)

    def select_query(self, view: View, is_active: np.ndarray) -> Array:
        inputs, values = self.evaluate_nodes(view)
        xp = array_namespace(values)
        if self.settings.exploration == "epsilon-greedy":
            explores = match_array_type(self.rng.random((*is_active.shape, 1)) < self.rate, values)
            scores = xp.where(
                explores, match_array_type(self.rng.random(values.shape), values), values
            )
        else:
            rules = match_array_type(self._rules.reshape(*is_active.shape, 1, 1, -1), values)
            random_values = (rules @ xp.moveaxis(inputs, -3, -1)).sum(axis=(-3, -2))
            scores = (1 - self.rate) * scale_to_unit_std(values)
            scores += self.rate * scale_to_unit_std(random_values)
        nodes = self._find_best(scores, view.mask)
        rows = _gather_inputs(inputs, nodes[..., None])
        self._query_inputs.append(rows.reshape(-1, *rows.shape[-2:]))
        self._query_counts += is_active
        return nodes

    def finish_round(
        self, view: View, next_round_size: np.ndarray, is_finished: np.ndarray
    ) -> RoundRecord:
        # Rounds in a batch differ in size: an episode's queries are its last `count` steps.
        counts, is_finished = self._query_counts, is_finished.reshape(-1)
        steps = np.minimum(np.arange(counts.max()) - counts[:, None], -1)
        history = np.stack(self._query_inputs[-counts.max() :])
        query_inputs = history[steps, np.arange(len(counts))[:, None]]
        self._query_inputs, self._query_counts = list(history), counts * ~is_finished
        shape = is_finished.sum(), self._rules.shape[1]
        self._rules[is_finished] = self.rng.standard_normal(shape)
        candidate_inputs, candidate_counts = self._select_candidates(view, next_round_size)
        return RoundRecord(
            query_inputs,
            candidate_inputs.reshape(len(counts), *candidate_inputs.shape[-3:]),
            counts,
            candidate_counts.reshape(-1),
            np.full(len(counts), query_inputs.shape[-2]),
            next_round_size.reshape(-1),
        )

    def _select_candidates(
        self, view: View, round_size: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the inputs and the number of the nodes that represent the pool in Eq. 5."""
        inputs, values = self.evaluate_nodes(view)
        xp, counts = array_namespace(values), BEST_CANDIDATES_PER_QUERY * round_size
        order = xp.argsort(xp.where(view.mask, -values, xp.inf), stable=False)
        pool_sizes = to_numpy(view.mask.sum(axis=-1))
        if self.settings.random_candidates:
            ranks = np.arange(order.shape[-1])
            is_shuffled = (ranks >= counts[..., None]) & (ranks < pool_sizes[..., None])
            keys = np.where(is_shuffled, counts[..., None] + self.rng.random(order.shape), ranks)
            order = xp.take_along_axis(order, match_array_type(np.argsort(keys), order), axis=-1)
            counts = counts + self.settings.random_candidates * (round_size > 0)
        return _gather_inputs(inputs, order[..., : counts.max()]), np.minimum(counts, pool_sizes)


def _gather_inputs(inputs: Array, nodes: Array) -> np.ndarray:
    """Copy the inputs of `nodes`, of shape (*batch, count), to the host in half precision."""
    rows = array_namespace(inputs).take_along_axis(inputs, nodes[..., None, None], axis=-3)
    return to_numpy(rows).astype(np.float16)


def scale_to_unit_std(values: Array) -> Array:
    """Divide by the standard deviation along the last axis."""
    return values / (array_namespace(values).std(values, axis=-1, keepdims=True) + 1e-12)


def select_from_shortlist(
    view: View, values: np.ndarray, count: int, settings: Settings, rng: np.random.Generator
) -> np.ndarray:
    """Sample a shortlist by the softmax of `values`, and select `count` nodes that cover it.

    This implements the setting `shortlist`, which is no part of the paper's method.
    """
    scores = values[view.pool]
    size = min(settings.shortlist * count, MAX_SHORTLIST_SIZE, len(scores) // MAX_SHORTLIST_DIVISOR)
    noise = settings.temperature * rng.gumbel(size=len(scores))
    shortlist = view.pool[top(scale_to_unit_std(scores) + noise, max(size, count), rng)]
    if size <= count:
        return shortlist
    points, labelled_points = view.embeddings[shortlist], view.embeddings[view.labelled]
    return shortlist[select_facilities(points, labelled_points, count)]


def select_facilities(points: np.ndarray, fixed_points: np.ndarray, count: int) -> list[int]:
    """Greedily minimise the summed distance from `points` to the nearest selected or fixed point.

    Args:
        points: Of shape (point_count, dimension).
        fixed_points: Facilities that exist already, of shape (fixed_count, dimension).
        count: Number of points to select.

    Returns:
        Distinct row indices of `points`.
    """
    norms = np.einsum("ij,ij->i", points, points)
    distances = np.sqrt(np.maximum(norms[:, None] + norms - 2 * points @ points.T, 0))
    nearest = np.sqrt(compute_nearest_squared_distance(points, fixed_points))
    selected: list[int] = []
    for _ in range(count):
        costs = np.minimum(distances, nearest).sum(axis=1)
        costs[selected] = np.inf
        selected.append(int(costs.argmin()))
        nearest = np.minimum(nearest, distances[selected[-1]])
    return selected
