"""The graphs, oracles and environment arguments of a run: naming, loading and validation."""

import inspect
import os
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypedDict

import gymnasium
import numpy as np

from alenv.core.agent import Agent
from alenv.core.node_features import StateSpec
from alenv.core.oracle import OracleLike
from alenv.core.problem import Schedule
from alenv.core.tasks import Task, make_task
from alenv.datasets import load_source
from alenv.envs.assisted import AssistedOracle
from alenv.envs.base import WholeGraphEnv
from alenv.envs.observation import ObservationKeys
from alenv.envs.oracles import make_oracle
from alenv.envs.protocols import get_protocol
from alenv.envs.settings import RewardSpec
from alenv.graph import Graph
from alenv.graph.cache import compute_digest
from alenv.utils import defaults, specs
from alenv.utils.errors import InputError, make_unknown_name_error
from alenv.utils.text import make_printable

type OneOrMany[Item] = Item | Sequence[Item] | Mapping[str, Item]
"""One item, a list of items, or a mapping from the names used in results to items."""
type WrapperLike = str | Callable[[gymnasium.Env], gymnasium.Env]


class EnvArguments(TypedDict, total=False):
    """The keywords that `train`, `evaluate` and `explain` pass to every environment.

    All but `wrappers` are arguments of `alenv/BatchActiveLearning-v0`. None selects the default.
    """

    initial_labels: int | None
    batch_size: int | None
    budget: int | None
    oracle: OracleLike | None
    states: StateSpec | Sequence[StateSpec] | None
    reward: RewardSpec
    invalid_action: str | None
    inductive: bool | None
    neighbours: int | None
    observation_keys: ObservationKeys | None
    wrappers: WrapperLike | Sequence[WrapperLike] | None
    """Applied from the inside out. Each takes an environment and returns one."""


def build_named[Built](
    noun: str, items: object, build: Callable[[Any], Built], get_name: Callable[[Any, Built], str]
) -> dict[str, Built]:
    """Build one item, a sequence or a mapping, under distinct names.

    Args:
        noun: What the items are, for the error message.
        items: A `OneOrMany` of specs. Repeated specs count once.
        build: Builds an object from a spec.
        get_name: Names a spec and its object. Equal names fall back to the spec, then to a number.
    """
    if isinstance(items, Mapping):
        named = {str(name): build(spec) for name, spec in items.items()}
    else:
        distinct = {_get_spec_text(spec) or id(spec): spec for spec in as_list(items)}
        pairs = [(spec, build(spec)) for spec in distinct.values()]
        name_counts = Counter(get_name(*pair) for pair in pairs)
        named = {}
        for spec, built in pairs:
            name = get_name(spec, built)
            stem = name = (name_counts[name] > 1 and _get_spec_text(spec)) or name
            number = 1
            while name in named:
                number += 1
                name = f"{stem} #{number}"
            named[name] = built
    if not named:
        raise InputError(f"At least one {noun} is required.")
    return named


def as_list(items: object) -> list[Any]:
    """Wrap a single item in a list. A string is a single item."""
    return list(items) if isinstance(items, Sequence) and not isinstance(items, str) else [items]


def _get_spec_text(spec: object) -> str | None:
    return os.fspath(spec) if isinstance(spec, str | os.PathLike) else None


def update_spec(spec: str, **changes: object) -> str:
    """Change settings in a `name(key=value, ...)` string."""
    name, settings = specs.parse_spec(spec)
    return f"{name}({', '.join(f'{k}={v!r}' for k, v in (settings | changes).items())})"


def get_task(settings: Mapping[str, Any]) -> Task:
    """Build the task that `settings` names, or the default task."""
    return make_task(defaults.TASK if settings.get("task") is None else settings["task"])


def load_graphs(
    graphs: object, task: Task, options: Mapping[str, Any] | None = None, verbose: bool = False
) -> dict[str, Graph]:
    """Load a `OneOrMany` of graphs by name, with the label type that `task` needs.

    If `verbose`, the files and columns that a graph leaves unused are listed on standard error.
    """

    def load(source: Any) -> Graph:
        result = load_source(source, label_kind=task.label_kind, **options or {})
        if verbose and (unused := result.summarize_unused()):
            print(make_printable(f"{result.graph.name}: {unused}"), file=sys.stderr)
        return result.graph

    return build_named("graph", graphs, load, lambda _, graph: graph.name)


def drop_derived_arrays(graphs: Mapping[str, Graph]) -> dict[str, Graph]:
    """Copy graphs without their in-memory arrays, which unlike cached ones ignore code changes."""
    return {name: replace(graph) for name, graph in graphs.items()}


def hash_structure(graph: Graph) -> str:
    """Hash the edges, ignoring names, types, node order, features and meta-paths.

    The hash covers each linked node's degree with the sum of its neighbours' degrees. If those are
    all equal, as on a ring or without edges, the graph's fingerprint is returned instead.
    """

    def compute_degree_profile() -> np.ndarray:
        adjacency = graph.untyped()[0]
        self_loops = adjacency.diagonal()

        def sum_neighbours(values: np.ndarray) -> np.ndarray:
            return adjacency @ values - self_loops * values

        degrees = sum_neighbours(np.ones(adjacency.shape[0]))
        pairs = np.stack([degrees, sum_neighbours(degrees)], axis=1)[degrees > 0].astype(np.int64)
        return np.column_stack(np.unique(pairs, axis=0, return_counts=True))

    profile = graph.derived("degree-profile-v1", compute_degree_profile)
    return compute_digest([np.asarray(profile)]) if len(profile) > 1 else graph.fingerprint


def select_oracle(agent: Agent, requested: OracleLike | None) -> OracleLike:
    """Return the requested oracle, unless the agent requires one of another type."""
    if requested is None:
        return agent.oracle or defaults.ORACLE
    oracle = make_oracle(requested)
    if agent.oracle is None or isinstance(oracle, type(make_oracle(agent.oracle))):
        return requested
    return agent.oracle


def hash_recorded_answers(oracle: OracleLike | None, graphs: Mapping[str, Graph]) -> dict[str, str]:
    """Hash the answers that the oracle reads for each graph, if it reads any."""
    reader = make_oracle(defaults.ORACLE if oracle is None else oracle)
    answers = {name: reader.load_recorded_answers(graph) for name, graph in graphs.items()}
    return {
        name: compute_digest([values]) for name, values in answers.items() if values is not None
    }


def validate_answer_files(oracle: OracleLike | None, graphs: Sequence[Graph]) -> None:
    """Check that an oracle with recorded answers has a separate file for each graph."""
    if oracle is not None and isinstance(reader := make_oracle(oracle), AssistedOracle):
        reader.validate_answer_files(list({graph.fingerprint: graph for graph in graphs}.values()))


def validate_env_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the environment arguments that differ from None.

    Raises:
        InputError: If the environment has no argument of some name.
    """
    known = set(inspect.signature(WholeGraphEnv).parameters) - {"graph"} | {"wrappers"}
    arguments = {name: value for name, value in arguments.items() if value is not None}
    for name in arguments.keys() - known:
        raise make_unknown_name_error("environment argument", name, known)
    if arguments.get("task") == defaults.TASK:  # Naming the default must not change the manifest.
        del arguments["task"]
    return arguments


def compute_schedule(graph: Graph, arguments: Mapping[str, Any]) -> Schedule:
    """Compute the label schedule, which rejects an excessive budget before any preparation."""
    return get_protocol(arguments["protocol"]).resolve_graph_schedule(
        graph, *map(arguments.get, Schedule._fields), task=get_task(arguments)
    )


def make_env(
    env_id: str, wrappers: WrapperLike | Sequence[WrapperLike] = (), **arguments: Any
) -> gymnasium.Env:
    """Create a registered environment and apply `wrappers` from the inside out."""
    env = gymnasium.make(env_id, disable_env_checker=True, **arguments)
    for wrapper in as_list(wrappers):
        if isinstance(wrapper, gymnasium.Env):
            raise InputError(
                "wrappers must contain wrapper classes or functions, not environments: each "
                "graph gets its own environment."
            )
        name, settings = (
            specs.parse_spec(wrapper) if isinstance(wrapper, str) else (repr(wrapper), {})
        )
        wrap = specs.resolve_plugin("wrapper", name, {}) if isinstance(wrapper, str) else wrapper
        env = specs.call_with_settings(
            partial(wrap, env) if callable(wrap) else wrap, name, settings
        )
        if not isinstance(env, gymnasium.Env):
            raise InputError(f"The wrapper {name} must return an environment.")
    return env
