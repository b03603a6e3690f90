"""Sampling the pool and validation nodes of a batch of problems.

Each problem looks at a window of consecutive runs of its source, so its cost does not grow with
the graph. Every candidate gets a uniform random key divided by the weight of its stratum, and the
smallest keys are a sample in proportion to the weights. For the pool, a run shares one key.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from alenv.envs.sampled.sources import RUN_LENGTH, SourceGraphs
from alenv.utils.arrays import (
    PADDING,
    Array,
    gather_rows,
    get_namespace,
    is_tensor,
    make_range,
    scatter,
    select_smallest,
)
from alenv.utils.batches import concatenate_batches
from alenv.utils.counter_rng import CounterRng

WINDOW_FACTOR = 4
"""With equal weights, a window holds this many candidates for each sampled node."""
MAX_WINDOW_GROWTH = 10
"""With unequal weights, a window is up to this many times longer."""
TIE_BREAK = 1e-9
"""Separates the keys within a run, since NumPy and PyTorch break ties differently."""
CHUNK_CANDIDATES = {"cpu": 2**16, "accelerator": 2**26}
"""Candidates in one chunk of problems: within the processor's cache, or 512 MB for each array."""


@dataclass(frozen=True, eq=False)
class NodeSample:
    """The nodes of a batch of problems, as slots of `SourceGraphs`."""

    slots: Array
    """Shape (batch, node_count): the pool, in random order."""
    validation_slots: Array
    """Shape (batch, validation_count)."""
    window_start: Array
    """Shape (batch,): the first slot of the window."""
    max_window_slots: int
    """An upper bound on the length of a window."""


class NodeSampler:
    """Sample nodes in proportion to the weights of their strata.

    Args:
        sources: The graphs to sample from.
        strata: For each slot, the index of its weight, or -1 for padding.
        node_count: The size of a pool.
        validation_count: The number of validation nodes.
        to_device: Moves a table to the device on which problems are sampled.
    """

    def __init__(
        self,
        sources: SourceGraphs,
        strata: np.ndarray,
        node_count: int,
        validation_count: int,
        to_device: Callable[[np.ndarray], Array],
    ) -> None:
        self._sources = sources
        self._node_count, self._validation_count = node_count, validation_count
        # An empty last run fills windows that are shorter than the longest of their batch.
        self._run_strata = to_device(np.append(strata, [PADDING] * RUN_LENGTH)).reshape(
            -1, RUN_LENGTH
        )
        # One more run makes up for the padding in a graph's short run.
        self._min_runs = math.ceil(WINDOW_FACTOR * (node_count + validation_count) / RUN_LENGTH) + 1
        longest_source = max(map(len, sources.slot_rows))
        self._max_window_slots = min(
            MAX_WINDOW_GROWTH * self._min_runs * RUN_LENGTH, longest_source
        )

    def sample(self, source: Array, weights: Array, acceptance: Array, keys: Array) -> NodeSample:
        """Sample the nodes of each problem.

        Args:
            source: Shape (batch,): the index of the graph.
            weights: Shape (batch, strata): the relative probability of a node of each stratum.
            acceptance: Shape (batch,): the mean weight of the graph's nodes over the largest.
            keys: Shape (batch,): the keys of the random streams.
        """
        on_cpu = not is_tensor(source) or source.is_cpu
        candidates = CHUNK_CANDIDATES["cpu" if on_cpu else "accelerator"]
        size = max(candidates // self._max_window_slots, 1)
        chunks = (slice(start, start + size) for start in range(0, len(source), size))
        return concatenate_batches(
            [self._sample_chunk(source[c], weights[c], acceptance[c], keys[c]) for c in chunks]
        )

    def _sample_chunk(
        self, source: Array, weights: Array, acceptance: Array, keys: Array
    ) -> NodeSample:
        xp, rng = get_namespace(source), CounterRng(keys)
        runs = self._sample_window(source, acceptance, rng)
        # The stratum -1 selects the appended column, so padding is never sampled.
        scales = xp.concat([1 / weights, xp.full_like(weights[:, :1], np.inf)], axis=-1)
        scales = gather_rows(scales, self._run_strata[runs].reshape(len(runs), -1))

        tie_breaks = 1 + TIE_BREAK * xp.astype(make_range(RUN_LENGTH, runs), xp.float64)
        run_keys = rng.sample_uniform(runs.shape[-1])[..., None] * tie_breaks
        pool = select_smallest(run_keys.reshape(scales.shape) * scales, self._node_count)
        pool = gather_rows(pool, xp.argsort(rng.sample_uniform(self._node_count), stable=False))

        node_keys = scatter(rng.sample_uniform(scales.shape[-1]) * scales, pool, np.inf)
        validation = select_smallest(node_keys, self._validation_count)

        def to_slots(offsets: Array) -> Array:
            return gather_rows(runs, offsets // RUN_LENGTH) * RUN_LENGTH + offsets % RUN_LENGTH

        window_start = runs[:, 0] * RUN_LENGTH
        return NodeSample(
            to_slots(pool), to_slots(validation), window_start, self._max_window_slots
        )

    def _sample_window(self, source: Array, acceptance: Array, rng: CounterRng) -> Array:
        """Return (batch, width) consecutive runs from a random start, wrapping around, then -1."""
        xp = get_namespace(source)
        first_run = self._sources.look_up("first_slot", source)[:, None] // RUN_LENGTH
        run_counts = self._sources.look_up("slot_count", source) // RUN_LENGTH
        growth = (acceptance**-0.5).clip(max=MAX_WINDOW_GROWTH)
        # Rounded to the nearest integer: equal weights must not fall on a boundary.
        lengths = xp.minimum(xp.astype(self._min_runs * growth + 0.5, xp.int64), run_counts)
        width = self._max_window_slots // RUN_LENGTH if is_tensor(source) else lengths.max()
        offsets = make_range(width, source)
        runs = (rng.sample_integers(run_counts)[:, None] + offsets) % run_counts[:, None]
        return xp.where(offsets < lengths[:, None], first_run + runs, PADDING)
