"""The arguments of the sampled environment, and the graphs that they name."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from alenv.classifiers import ClassifierLike
from alenv.core.oracle import OracleLike
from alenv.core.tasks import Task
from alenv.core.view_caches import StateSpec
from alenv.datasets import GraphLike, load_graph
from alenv.envs.observation import ObservationKeys
from alenv.envs.sampled.label_samplers import LABEL_SAMPLERS
from alenv.envs.sampled.synthetic import make_random_graph
from alenv.envs.settings import RewardSpec, SharedArguments
from alenv.graph import Graph
from alenv.utils import defaults
from alenv.utils.errors import InputError, validate_integer, validate_range

DEFAULT_CLASSIFIER = "bayes-lite"
DEFAULT_NODE_COUNT, MAX_VALIDATION_COUNT = 256, 200
MAX_POOL_SHARE = 0.7
"""By default a pool takes at most this share of a small source. The rest is for validation."""

type SourceSpec = GraphLike | Callable[[np.random.Generator], GraphLike]
type SourceSpecs = SourceSpec | Sequence[SourceSpec] | dict[str, SourceSpec]


class SampledArguments(SharedArguments, total=False):
    """The fields of `SampledConfig` as keywords."""

    graphs: SourceSpecs | None
    graph: SourceSpec | None
    nodes: int | None
    classes: int
    imbalance: float
    variants: int


@dataclass(frozen=True, eq=False)
class SampledConfig:
    """The arguments of `alenv/SampledActiveLearning-v0`.

    Those that are not listed here are as in `WholeGraphEnv`.

    Args:
        graphs: The sources, as a list or by name: anything that `load_graph` takes, or a function
            from a NumPy generator to a graph. By default, random synthetic graphs.
        graph: A single source, in place of `graphs`.
        nodes: The size of a problem's pool.
        classes: The largest number of classes of a problem.
        imbalance: How unevenly classes may be sampled, from 0 to 10.
        variants: The number of graphs that each function in `graphs` generates.
        classifier: By default `bayes-lite`. One that is not incremental is fitted from scratch.
    """

    graphs: SourceSpecs | None = None
    graph: SourceSpec | None = None
    nodes: int | None = None
    classes: int = 8
    imbalance: float = 1.0
    variants: int = 16
    classifier: ClassifierLike | None = None
    protocol: str = defaults.PROTOCOL
    initial_labels: int | None = None
    batch_size: int | None = None
    budget: int | None = None
    oracle: OracleLike = defaults.ORACLE
    states: StateSpec | Sequence[StateSpec] = defaults.STATES
    neighbours: int = 0
    reward: RewardSpec = None
    invalid_action: str = defaults.INVALID_ACTION
    device: str = defaults.DEVICE
    render_mode: str | None = None
    task: str | Task = defaults.TASK
    observation_keys: ObservationKeys = ()

    def validate_sampling(self, task: Task) -> None:
        """Raise `InputError` if the sampling arguments are invalid, or do not apply to `task`."""
        task.validate_supported(LABEL_SAMPLERS, "The sampled environment")
        validate_integer("classes", self.classes, 2)
        validate_integer("variants", self.variants, 1)
        validate_range("imbalance", self.imbalance, 0, 10)
        for name in {"classes", "imbalance"} - {*LABEL_SAMPLERS[task.name].settings}:
            if getattr(self, name) != getattr(SampledConfig, name):
                raise InputError(f"{name} has no effect in the task {task.name}. Leave it out.")
        if self.graph is not None and self.graphs is not None:
            raise InputError("Pass graph or graphs, not both.")

    def load_sources(self, label_kind: str) -> tuple[list[str], list[list[Graph]]]:
        """Load the sources.

        Args:
            label_kind: As in `load_graph`.

        Returns:
            Each source's name, and its one graph or the `variants` of its function.

        Raises:
            InputError: If there is no source, or one cannot be loaded.
        """
        specs: Any = self.graphs if self.graph is None else [self.graph]
        if specs is None:
            specs = partial(make_random_graph, label_kind=label_kind)
        if not isinstance(specs, dict | list | tuple):
            specs = [specs]
        families = [
            [load_graph(graph, label_kind=label_kind) for graph in self._generate_variants(spec)]
            for spec in (specs.values() if isinstance(specs, dict) else specs)
        ]
        if not families:
            raise InputError("graphs must hold at least one graph, or be left out.")
        names = specs if isinstance(specs, dict) else (family[0].name for family in families)
        return list(map(str, names)), families

    def resolve_sizes(self, graphs: Sequence[Graph], task: Task) -> tuple[int, int]:
        """Return the numbers of pool nodes and validation nodes of a problem.

        Args:
            graphs: The loaded sources. The smallest limits both numbers.
            task: Determines which nodes have a usable label.

        Raises:
            InputError: If `nodes` leaves a source no validation node.
        """
        smallest = min(graphs, key=lambda graph: len(get_usable_rows(graph, task)))
        usable_count = len(get_usable_rows(smallest, task))
        max_pool_size = get_max_pool_size([smallest], task)
        default = max(min(DEFAULT_NODE_COUNT, max_pool_size), 2)
        node_count = default if self.nodes is None else self.nodes
        validate_integer("nodes", node_count, 2)
        if node_count >= usable_count:
            raise InputError(
                f"{smallest.name} has {usable_count} labelled nodes to sample: too few for "
                f"nodes={node_count} and a validation set. Try nodes={max_pool_size}."
            )
        return int(node_count), min(MAX_VALIDATION_COUNT, usable_count - node_count)

    def _generate_variants(self, spec: SourceSpec) -> list[Any]:
        if not callable(spec) or hasattr(spec, "edge_stores"):  # PyG's graphs are callable too.
            return [spec]
        return [spec(np.random.default_rng(seed)) for seed in range(self.variants)]


def get_usable_rows(graph: Graph, task: Task) -> np.ndarray:
    """Return the labelled rows, except a public test set, which must never reach a reward."""
    is_usable = task.compute_label_mask(task.bind_to_graph(graph)[1])
    if graph.split:
        is_usable[graph.split["test"]] = False
    return np.flatnonzero(is_usable)


def get_max_pool_size(graphs: Sequence[Graph], task: Task) -> int:
    """Return the largest pool that leaves enough validation nodes in each of `graphs`."""
    return int(MAX_POOL_SHARE * min(len(get_usable_rows(graph, task)) for graph in graphs))
