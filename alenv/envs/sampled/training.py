"""Converting the whole-graph environments of a learner to an equivalent sampled environment."""

from collections.abc import Sequence
from typing import Any, cast

import gymnasium
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker

from alenv.classifiers import resolve_classifier
from alenv.core.node_features import BUILT_IN_STATES
from alenv.core.oracle import PerfectOracle
from alenv.envs.assisted import AssistedOracle
from alenv.envs.batch import BatchActiveLearningEnv
from alenv.envs.oracles import NoisyOracle, YesNoOracle, make_oracle
from alenv.envs.sampled.config import DEFAULT_CLASSIFIER, DEFAULT_NODE_COUNT, get_max_pool_size
from alenv.envs.single import ActiveLearningEnv

SAMPLED_ENV_ID = "alenv/SampledActiveLearning-v0"
PORTABLE_ORACLES = (PerfectOracle, NoisyOracle, YesNoOracle, AssistedOracle)
"""The oracles that do not depend on the rows of a whole graph."""
NODES_PER_LABEL = 3
"""A pool is at least this many times the budget, so that the last query still has a choice."""


def sampled_arguments(
    envs: Sequence[gymnasium.Env], nodes: int = DEFAULT_NODE_COUNT
) -> dict[str, Any] | None:
    """Convert whole-graph environments to the arguments of a sampled one.

    The classifier `bayes` with its default settings is replaced by `bayes-lite`.

    Args:
        envs: One environment for each source graph.
        nodes: The size of a problem. It grows if the budget requires, and shrinks to fit a graph.

    Returns:
        Keyword arguments for `gymnasium.make_vec`. None if the settings cannot be preserved: for a
        wrapper, the inductive setting, settings that differ between the graphs, or an oracle or
        state that may depend on the whole graph.
    """
    if not all(map(_is_unwrapped_whole_graph, envs)):
        return None
    cores: list[Any] = [env.unwrapped for env in envs]
    settings = [{k: v for k, v in core.arguments.items() if k != "graph"} for core in cores]
    shared, graphs = settings[0], [core.arguments["graph"] for core in cores]
    is_portable = type(make_oracle(shared["oracle"])) in PORTABLE_ORACLES
    is_portable &= set(cores[0].states) <= set(BUILT_IN_STATES)
    if not is_portable or any(other != shared for other in settings) or shared.pop("inductive"):
        return None
    shared["classifier"] = cores[0].unprepared_classifier
    budget = max(core.budget for core in cores)
    max_pool_size = get_max_pool_size(graphs, cores[0].task)
    if budget > max_pool_size:
        return None
    if shared["classifier"] == resolve_classifier("bayes"):
        # Self-training changes which queries help, so a policy for `bayes` must learn with it.
        rounds = shared["classifier"].self_training * cores[0].task.is_single_label
        shared["classifier"] = resolve_classifier(f"{DEFAULT_CLASSIFIER}(self_training={rounds})")
    return shared | {
        "graphs": graphs,
        "nodes": min(max(nodes, NODES_PER_LABEL * budget), max_pool_size),
    }


def _is_unwrapped_whole_graph(env: gymnasium.Env) -> bool:
    """Return whether `env` runs on one graph, in no wrapper but those of `gymnasium.make`."""
    while type(env) in (OrderEnforcing, PassiveEnvChecker):
        env = cast(gymnasium.Wrapper, env).env
    return type(env) in (ActiveLearningEnv, BatchActiveLearningEnv)
