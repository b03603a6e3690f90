"""What follows from a problem and a state. No hidden label can be reached from here."""

from collections.abc import Callable, Hashable
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import cast

import numpy as np

from alenv.classifiers import LookaheadProtocol, PosteriorProtocol, Prediction
from alenv.core.label_aggregation import AggregatedLabels
from alenv.core.problem import Problem
from alenv.core.tasks import Task
from alenv.core.transition import State
from alenv.core.view_caches import (
    DistanceCache,
    EpisodeCache,
    NearestDistances,
    PendingLookahead,
    RoundCache,
)
from alenv.graph import Graph
from alenv.utils.arrays import (
    Array,
    compute_nearest_squared_distance,
    compute_squared_norms,
    gather_rows,
    get_namespace,
    is_tensor,
    make_batch_index,
    make_read_only,
    move_to_device_of,
    scatter,
)

IMPORTANCE_FLOOR = 1e-3
"""Keeps the candidates ranked when the classifier is certain of every node."""
DEFAULT_LABELS_PER_CLASS = 20
"""Replaces the budget in `progress` if there is none, as in the usual benchmarks."""


@dataclass(frozen=True, eq=False, repr=False)
class Snapshot:
    """The read-only arrays of one episode or, with a leading batch axis, of a batch.

    Nodes are rows of the target node type. In a batch, node arrays are padded with -1 and class
    columns with zeros. Per-episode numbers are Python scalars for one episode and arrays for a
    batch. In a batch that stays on a device, all arrays are tensors.
    """

    problem: Problem
    episode_state: State
    round_cache: RoundCache = field(default_factory=RoundCache)
    episode_cache: EpisodeCache = field(default_factory=EpisodeCache)
    inherited_distances: NearestDistances | None = None
    """Distances to the first known nodes of this view. Tensors cannot be compared to find them."""

    @property
    def graph(self) -> Graph:
        """The structure and features, without labels. For a batch, the episodes' disjoint union."""
        return self.problem.graph

    @property
    def task(self) -> Task:
        """What is predicted."""
        return self.problem.task

    @property
    def prediction(self) -> Prediction:
        """The classifier's output for the labels so far."""
        if self.round_cache.prediction is None:
            self.round_cache.prediction = self.problem.predict(self.episode_state.model)
        return self.round_cache.prediction

    @property
    def probabilities(self) -> Array:
        """Shape (*batch, node_count, class_count). In regression, one column holds the value."""
        return make_read_only(self.task.trim_columns(self.prediction.probabilities))

    def get_probabilities(self, rows: np.ndarray | slice) -> Array:
        """Return `probabilities[..., rows, :]`, at a cost in proportion to the number of rows."""
        return self.task.trim_columns(self.prediction.get_probabilities(rows))

    @property
    def embeddings(self) -> Array:
        """Shape (*batch, node_count, embedding_width)."""
        return make_read_only(self.prediction.embeddings)

    @property
    def num_classes(self) -> Array | int:
        """The number of columns of `probabilities` that are in use."""
        return to_python_scalar(self.task.classes)

    @property
    def labelled(self) -> Array:
        """Shape (*batch, labelled_count): the labelled nodes, in the order of their first query."""
        return _drop_padding(self.episode_state.annotations.current.nodes)

    @property
    def soft_labels(self) -> Array:
        """Shape (*batch, labelled_count, class_count): the labels that the classifier is given."""
        values = self.episode_state.training_labels.current.values
        return make_read_only(self.task.trim_columns(values[..., : self.labelled.shape[-1], :]))

    @property
    def labels(self) -> Array:
        """Shape (*batch, labelled_count): the most likely class of each labelled node."""
        return self.soft_labels.argmax(axis=-1)

    @property
    def verdict(self) -> AggregatedLabels | None:
        """With noisy annotators: their estimated reliability and their aggregated labels."""
        return self.episode_state.aggregated

    @property
    def asked(self) -> Array:
        """Shape (*batch, node_count): each node's number of answers, abstentions included."""
        return self.get_or_compute(Snapshot._count_answers, self._count_answers)

    @property
    def prices(self) -> Array:
        """Shape (*batch, node_count): the cost of each node's next query, or its lower bound."""
        price_table, xp = self.problem.prices, get_namespace(self.mask)
        if price_table is None:
            return xp.broadcast_to(xp.asarray(self.problem.price)[..., None], self.mask.shape)
        columns = np.minimum(self.asked, price_table.shape[-1] - 1)[..., None]
        return make_read_only(np.take_along_axis(price_table, columns, axis=-1)[..., 0])

    @property
    def pending(self) -> Array:
        """Shape (*batch, pending_count): the queries of this round, which have no answer yet."""
        return _drop_padding(self.episode_state.pending)

    @cached_property
    def known_mask(self) -> Array:
        """Shape (*batch, node_count): whether each node is labelled or pending."""
        no_nodes = get_namespace(self.mask).zeros_like(self.mask)
        return make_read_only(scatter(no_nodes, self._get_known_nodes(), True))

    @property
    def mask(self) -> Array:
        """Shape (*batch, node_count): whether each node may be queried."""
        return make_read_only(self.episode_state.mask)

    @cached_property
    def pool(self) -> np.ndarray:
        """Shape (pool_size,): the nodes of a single episode that may be queried, ascending."""
        (rows,) = self.mask.nonzero()
        return make_read_only(rows)

    @property
    def round(self) -> Array | int:
        """The number of finished rounds."""
        return to_python_scalar(self.episode_state.annotations.round)

    @property
    def spent(self) -> Array | float:
        """The cost of all answers so far, the initial labels included."""
        return to_python_scalar(self.episode_state.annotations.spent)

    @property
    def budget(self) -> Array | float | None:
        """The total cost that may be spent, or None if there is no limit."""
        budget = self.problem.budget
        return to_python_scalar(budget) if is_tensor(budget) or np.isfinite(budget).all() else None

    @property
    def progress(self) -> Array | float:
        """The share of the budget that is spent."""
        if (budget := self.budget) is None:
            budget = DEFAULT_LABELS_PER_CLASS * self.num_classes
        return to_python_scalar((self.episode_state.annotations.spent / budget).clip(max=1.0))

    @property
    def posterior(self) -> PosteriorProtocol:
        """The classifier's posterior or, if it has none, that of `bayes` on the same labels."""
        if self.prediction.posterior:
            return self.prediction.posterior
        if self.round_cache.surrogate_posterior is None:
            labels = self.episode_state.training_labels
            self.round_cache.surrogate_posterior = self.problem.compute_surrogate_posterior(labels)
        return self.round_cache.surrogate_posterior

    def compute_lookahead(
        self, candidates: np.ndarray | None = None, emphasis: Array | None = None
    ) -> LookaheadProtocol:
        """Compute how much each candidate's label would lower the variance of uncertain nodes.

        Args:
            candidates: Rows of a single episode; by default all nodes.
            emphasis: Shape (*batch, node_count): a further factor on each node's importance.

        Returns:
            The lookahead, which ignores pending queries until its `assume` is called.
        """
        sample = self.posterior.sample
        certainty = self.task.compute_certainty(self.get_probabilities(sample))
        importance = 1 + IMPORTANCE_FLOOR - certainty
        if emphasis is not None:
            importance *= emphasis[..., sample]
        return self.posterior.lookahead(importance, candidates)

    def get_pending_lookahead(
        self, create: Callable[[Snapshot], LookaheadProtocol]
    ) -> LookaheadProtocol:
        """Return `create(self)`, updated as if the pending queries were labelled.

        `create` is called once in a round, and must cover all nodes.
        """
        pending, cached = self.pending, self.round_cache.lookaheads.get(create)
        initial = cached.initial if cached else create(self)
        assumed_count, lookahead = 0, copy(initial)
        if cached and _is_known_prefix(cached.pending, pending):
            assumed_count, lookahead = cached.pending.shape[-1], copy(cached.latest)
        for column in range(assumed_count, pending.shape[-1]):
            lookahead.assume(pending[..., column])
        self.round_cache.lookaheads[create] = PendingLookahead(initial, pending, lookahead)
        return lookahead

    @cached_property
    def nearest_distances(self) -> NearestDistances:
        """Each node's squared embedding distance to the nearest labelled or pending node."""
        points, centres = self.prediction.embeddings, self._get_known_nodes()
        xp, cache = get_namespace(points), self._get_distance_cache(points)
        if cache.squared_norms is None:
            cache.squared_norms = compute_squared_norms(points)
        is_cached = cache.nearest and _is_known_prefix(cache.nearest.centres, centres)
        if previous := cache.nearest if is_cached else self.inherited_distances:
            nearest, covered_count = previous.distances, previous.centres.shape[-1]
        else:
            nearest, covered_count = xp.full_like(cache.squared_norms, np.inf, dtype=xp.float32), 0
        if covered_count < centres.shape[-1]:
            # Padding is replaced by any centre. An episode without one keeps infinite distances.
            all_centres = move_to_device_of(centres, points)
            any_centre = xp.amax(all_centres, axis=-1, keepdims=True)
            new = all_centres[..., covered_count:]
            new = xp.where(new < 0, any_centre, new)
            distances = compute_nearest_squared_distance(
                points, gather_rows(points, new), cache.squared_norms
            )
            distances = xp.where(any_centre < 0, np.inf, scatter(distances, new, 0))
            nearest = xp.minimum(nearest, distances)
        cache.nearest = NearestDistances(centres, nearest)
        return cache.nearest

    def get_or_compute[Result](self, key: Hashable, compute: Callable[[], Result]) -> Result:
        """Return `compute()`, which is cached under `key` until the next answers arrive."""
        results = self.round_cache.results
        if key not in results:
            results[key] = compute()
        return cast(Result, results[key])

    def _count_answers(self) -> Array:
        if is_tensor(self.mask):  # The perfect oracle answers once for each node.
            no_answers = get_namespace(self.mask).zeros_like(self.mask).long()
            return scatter(no_answers, self.labelled, 1)
        # The padding is counted in one additional column.
        counts = np.zeros((*self.mask.shape[:-1], self.mask.shape[-1] + 1), np.int64)
        np.add.at(counts, make_batch_index(self.episode_state.annotations.nodes), 1)
        return make_read_only(counts[..., :-1])

    def _get_known_nodes(self) -> Array:
        return get_namespace(self.mask).concat([self.labelled, self.pending], axis=-1)

    def _get_distance_cache(self, embeddings: Array) -> DistanceCache:
        """Return the episode's cache while the embeddings stay the same, else the round's."""
        cache = self.episode_cache
        if cache.first_embeddings is None:
            cache.first_embeddings = embeddings
        is_fixed = self.problem.has_fixed_embeddings or cache.first_embeddings is embeddings
        return cache.distances if is_fixed else self.round_cache.distances


def to_python_scalar(number: Array | float) -> Array | float:
    """Convert a single episode's number to a Python scalar. A batch's array is left as it is."""
    return number if np.ndim(number) else np.asarray(number).item()


def _drop_padding(nodes: Array) -> Array:
    """Drop the last columns that hold only padding. A tensor keeps its width."""
    if is_tensor(nodes):
        return nodes
    return make_read_only(nodes[..., : (nodes >= 0).sum(axis=-1).max()])


def _is_known_prefix(prefix: Array, nodes: Array) -> bool:
    """Return whether `nodes` starts with `prefix`. Tensors are not read, so they give False."""
    return not is_tensor(nodes) and np.array_equal(prefix, nodes[..., : prefix.shape[-1]])
