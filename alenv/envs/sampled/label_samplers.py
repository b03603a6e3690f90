"""How each task varies the labels of a source graph from one problem to the next."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from alenv.core.tasks import Classification, MultiLabel, Regression, Search, Task
from alenv.graph import Graph
from alenv.utils.arrays import PADDING, Array, gather_rows, get_namespace, make_range
from alenv.utils.counter_rng import CounterRng
from alenv.utils.errors import InputError

EXCLUDED_WEIGHT = 1e-6
"""Nodes of the excluded classes are sampled only when no others are left."""
POSITIVE_SHARES = 0.04, 0.25
"""In a search, the range of the positives' share. Below it, 256 nodes would often hold none."""


@dataclass(frozen=True, eq=False)
class LabelMix:
    """The classes of a batch of problems."""

    class_counts: Array
    """Shape (batch,): the label columns in use."""
    weights: Array
    """Shape (batch, strata): the relative probability of sampling a node of each stratum."""
    acceptance: Array
    """Shape (batch,): the mean weight of the source's nodes over the largest weight."""
    mapping: Array | None = None
    """What `LabelSampler.map_labels` needs to convert the source's labels to the problem's."""


class LabelSampler:
    """Keep the labels as they are. Subclasses vary them.

    Args:
        graphs: The source graphs, with labels.
        slot_rows: For each graph, the row of each slot, or -1.
        task: The task of every problem.
        max_classes: The largest number of classes that a problem keeps.
        imbalance: The largest standard deviation of the logarithm of a class's weight.
        to_device: Moves a table to the device on which problems are sampled.

    Attributes:
        strata: For each slot, its index in `LabelMix.weights`, or -1 for padding.
        class_counts: The values that `LabelMix.class_counts` can take.
    """

    settings: ClassVar[tuple[str, ...]] = ()
    """The arguments of the environment that it uses."""

    def __init__(
        self,
        graphs: Sequence[Graph],
        slot_rows: Sequence[np.ndarray],
        task: Task,
        max_classes: int,
        imbalance: float,
        to_device: Callable[[np.ndarray], Array],
    ) -> None:
        self._task: Any = task
        self._max_classes, self._imbalance, self._to_device = max_classes, imbalance, to_device
        pairs = zip(graphs, slot_rows, strict=True)
        labels = [np.asarray(graph.labels)[rows] for graph, rows in pairs]
        self.strata = np.where(np.concatenate(slot_rows) < 0, PADDING, 0)
        self.class_counts = range(1, 2)
        usable_labels = [values[rows >= 0] for values, rows in zip(labels, slot_rows, strict=True)]
        self._labels = to_device(self._prepare(graphs, labels, usable_labels))

    def _prepare(
        self, graphs: Sequence[Graph], labels: list[np.ndarray], usable_labels: list[np.ndarray]
    ) -> np.ndarray:
        """Set up the tables, and return the labels of all slots."""
        return np.concatenate(labels).astype(np.float64)

    def sample(self, source: Array, rng: CounterRng) -> LabelMix:
        """Sample the classes of one problem for each graph index in `source` (batch,)."""
        xp = get_namespace(source)
        ones = xp.ones_like(source, dtype=xp.float64)
        return LabelMix(xp.ones_like(source), ones[:, None], ones)

    def get_labels(self, mix: LabelMix, slots: Array) -> Array:
        """Return the problems' labels of `slots` (batch, count)."""
        return self.map_labels(mix, self._labels[slots])

    def map_labels(self, mix: LabelMix, labels: Array) -> Array:
        """Convert labels of shape (batch, count, ...) from the sources' form to the problems'."""
        return labels


class ClassSubsetSampler(LabelSampler):
    """Keep from half to all of the classes, up to `max_classes`."""

    def _set_shares(self, shares: Sequence[np.ndarray], min_count: int) -> None:
        """Store each graph's class frequencies; zero for a class that cannot be sampled."""
        table = _stack_padded(shares)
        max_counts = np.minimum((table > 0).sum(axis=-1), self._max_classes)
        min_counts = np.minimum(np.maximum((max_counts + 1) // 2, 2), max_counts)
        self.class_counts = range(min_count, int(max_counts.max()) + 1)
        self._shares = self._to_device(table)
        self._min_counts, self._max_counts = map(self._to_device, (min_counts, max_counts))

    def _sample_subset(self, source: Array, rng: CounterRng) -> tuple[Array, Array]:
        """Return how many classes to keep, and a class order in which larger ones tend to lead."""
        xp = get_namespace(source)
        shares, min_counts = self._shares[source], self._min_counts[source]
        counts = min_counts + rng.sample_integers(self._max_counts[source] - min_counts + 1)
        keys = -xp.log(rng.sample_uniform(shares.shape[-1])) / xp.sqrt(shares.clip(min=1e-300))
        return counts, xp.argsort(keys)


class ClassSampler(ClassSubsetSampler):
    """Keep a subset of the classes, each with a randomly changed size and a random index."""

    settings = ("classes", "imbalance")

    def _prepare(
        self, graphs: Sequence[Graph], labels: list[np.ndarray], usable_labels: list[np.ndarray]
    ) -> np.ndarray:
        shares = []
        for graph, classes in zip(graphs, usable_labels, strict=True):
            shares.append(np.bincount(classes, minlength=len(graph.classes)) / len(classes))
            if np.count_nonzero(shares[-1]) < 2:
                raise InputError(f"{graph.name} has only one class outside its test set.")
        self._set_shares(shares, min_count=2)
        self.strata = np.where(self.strata < 0, PADDING, np.concatenate(labels).astype(np.int64))
        return self.strata

    def sample(self, source: Array, rng: CounterRng) -> LabelMix:
        xp = get_namespace(source)
        counts, ranks, weights = self._sample_weights(source, rng)
        is_unused = make_range(ranks.shape[-1], ranks) >= counts[:, None]
        permutation = xp.argsort(rng.sample_uniform(ranks.shape[-1]) + is_unused)
        # The excluded classes are merged into the others, in case their nodes are needed.
        return self._make_mix(
            source, counts, weights, gather_rows(permutation, ranks % counts[:, None])
        )

    def map_labels(self, mix: LabelMix, labels: Array) -> Array:
        return get_namespace(labels).where(labels < 0, PADDING, gather_rows(mix.mapping, labels))

    def _sample_weights(self, source: Array, rng: CounterRng) -> tuple[Array, Array, Array]:
        """Return the number of included classes, and each class's rank and weight."""
        xp, (counts, order) = get_namespace(source), self._sample_subset(source, rng)
        ranks = xp.argsort(order)
        std = self._imbalance * rng.sample_uniform(1)
        weights = xp.exp(std * rng.sample_normal(ranks.shape[-1]))
        excluded_weight = EXCLUDED_WEIGHT * xp.amin(weights, axis=-1, keepdims=True)
        return counts, ranks, xp.where(ranks < counts[:, None], weights, excluded_weight)

    def _make_mix(self, source: Array, counts: Array, weights: Array, codes: Array) -> LabelMix:
        xp, shares = get_namespace(source), self._shares[source]
        acceptance = (shares * weights).sum(axis=-1) / xp.amax(weights, axis=-1)
        return LabelMix(counts, weights, acceptance, xp.where(shares > 0, codes, PADDING))


class SearchSampler(ClassSampler):
    """Make one class rare and positive: the task's, or else a random one."""

    def _prepare(
        self, graphs: Sequence[Graph], labels: list[np.ndarray], usable_labels: list[np.ndarray]
    ) -> np.ndarray:
        strata, task, candidates = super()._prepare(graphs, labels, usable_labels), self._task, []
        for graph, classes in zip(graphs, usable_labels, strict=True):
            is_named = [task.positive is None or task.is_positive(name) for name in graph.classes]
            candidates.append((np.bincount(classes, minlength=len(graph.classes)) > 0) & is_named)
            if not candidates[-1].any():
                raise InputError(f"{graph.name} has no {task.positive!r} outside its test set.")
        self._can_be_positive = self._to_device(_stack_padded(candidates))
        self.class_counts = range(2, 3)
        return strata

    def sample(self, source: Array, rng: CounterRng) -> LabelMix:
        xp, shares = get_namespace(source), self._shares[source]
        weights, class_count = self._sample_weights(source, rng)[2], shares.shape[-1]
        keys = rng.sample_uniform(class_count) * self._can_be_positive[source]
        is_positive = make_range(class_count, keys) == xp.argmax(keys, axis=-1, keepdims=True)
        low, high = map(math.log, POSITIVE_SHARES)
        share = xp.exp(low + (high - low) * rng.sample_uniform(1))
        negative_mass = (shares * weights * ~is_positive).sum(axis=-1, keepdims=True)
        source_share = (shares * is_positive).sum(axis=-1, keepdims=True)
        weights = xp.where(is_positive, share / (1 - share) * negative_mass / source_share, weights)
        codes = xp.astype(is_positive, xp.int64)
        return self._make_mix(source, xp.full_like(source, 2), weights, codes)


class FlagSampler(ClassSubsetSampler):
    """Keep a subset of the columns of a multi-label graph."""

    settings = ("classes",)

    def _prepare(
        self, graphs: Sequence[Graph], labels: list[np.ndarray], usable_labels: list[np.ndarray]
    ) -> np.ndarray:
        self._set_shares(
            [flags.mean(axis=0) + EXCLUDED_WEIGHT for flags in usable_labels], min_count=1
        )
        width = self._shares.shape[-1]
        return np.concatenate(
            [np.pad(flags, ((0, 0), (0, width - flags.shape[1]))) for flags in labels]
        )

    def sample(self, source: Array, rng: CounterRng) -> LabelMix:
        uniform, (counts, order) = super().sample(source, rng), self._sample_subset(source, rng)
        columns = order[:, : self.class_counts[-1]]
        return LabelMix(counts, uniform.weights, uniform.acceptance, columns)

    def map_labels(self, mix: LabelMix, labels: Array) -> Array:
        is_used = make_range(self.class_counts[-1], labels) < mix.class_counts[:, None]
        return gather_rows(labels.mT, mix.mapping).mT * is_used[:, None]


def _stack_padded(rows: Sequence[np.ndarray]) -> np.ndarray:
    width = max(map(len, rows))
    return np.stack([np.pad(row, (0, width - len(row))) for row in rows])


LABEL_SAMPLERS: dict[str, type[LabelSampler]] = {
    Classification.name: ClassSampler,
    Search.name: SearchSampler,
    Regression.name: LabelSampler,
    MultiLabel.name: FlagSampler,
}
