"""What a `View` has computed, grouped by how long each result stays valid."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

from alenv.classifiers import LookaheadProtocol, PosteriorProtocol, Prediction
from alenv.core.problem import Problem
from alenv.utils.arrays import Array

StateSpec = str | Callable[[Any], Array]
"""The name of a state, or a function from the view to one value for each node."""


@dataclass(frozen=True, eq=False)
class NearestDistances:
    """Each node's squared embedding distance to the nearest of `centres`."""

    centres: Array
    """Shape (*batch, centre_count): nodes, padded with -1."""
    distances: Array
    """Shape (*batch, node_count)."""


@dataclass(eq=False)
class DistanceCache:
    """Valid for one embedding matrix."""

    squared_norms: Array | None = None
    nearest: NearestDistances | None = None


@dataclass(eq=False)
class FeatureCache:
    """State columns of shape (*batch, node_count), and their means over neighbours."""

    states: dict[StateSpec, Array] = field(default_factory=dict)
    neighbour_means: dict[StateSpec, Array] = field(default_factory=dict)

    def select_episodes(self, indices: Array) -> FeatureCache:
        """Return the cache of the episodes `indices` of a batch."""
        return FeatureCache(
            {name: column[indices] for name, column in self.states.items()},
            {name: column[indices] for name, column in self.neighbour_means.items()},
        )


@dataclass(frozen=True, eq=False)
class PendingLookahead:
    """A lookahead before any query of the round, and after the queries `pending`."""

    initial: LookaheadProtocol
    pending: Array
    latest: LookaheadProtocol


@dataclass(eq=False)
class RoundCache:
    """Valid for one annotation log, whatever is pending."""

    prediction: Prediction | None = None
    surrogate_posterior: PosteriorProtocol | None = None
    features: FeatureCache = field(default_factory=FeatureCache)
    distances: DistanceCache = field(default_factory=DistanceCache)
    """Used if the embeddings change with the annotations."""
    lookaheads: dict[Hashable, PendingLookahead] = field(default_factory=dict)
    """By the function that weighs the nodes."""
    episode_caches: dict[int, RoundCache] = field(default_factory=dict)
    """For the single episodes of a batch."""
    results: dict[Hashable, object] = field(default_factory=dict)
    """The results of `View.get_or_compute`, whose signature keeps their types."""


@dataclass(eq=False)
class EpisodeCache:
    """Valid for one problem."""

    features: FeatureCache = field(default_factory=FeatureCache)
    first_embeddings: Array | None = None
    """`distances` serves every prediction that returns this same array."""
    distances: DistanceCache = field(default_factory=DistanceCache)
    episode_problems: dict[int, Problem] = field(default_factory=dict)
    """The single episodes of a batch."""
