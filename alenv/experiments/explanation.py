"""Recording a policy's scores and the nodes' states in each round of one episode."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from alenv.core.agent import Trainable
from alenv.core.node_features import expand_states
from alenv.core.registry import AgentLike, get_display_name, make_agent, needs_training
from alenv.core.rollout import rollout
from alenv.experiments import inputs
from alenv.experiments.episode import make_evaluation_env
from alenv.graph import Graph
from alenv.utils import defaults
from alenv.utils.arrays import sample_rows, to_numpy
from alenv.utils.errors import InputError, validate_integer

MAX_MAP_NODES = 1500
"""The map is a t-SNE layout, whose time grows faster than the number of nodes."""


class RoundTrace(NamedTuple):
    """The pool before one round's selection."""

    labels: float
    """The cost spent so far."""
    pool: np.ndarray
    scores: np.ndarray
    """Of shape (pool_size,)."""
    states: np.ndarray
    """Of shape (pool_size, state_count)."""
    labelled: np.ndarray
    selected: np.ndarray


class PolicyTrace(NamedTuple):
    title: str
    state_names: list[str]
    rounds: list[RoundTrace]
    map_nodes: np.ndarray
    """A sample of the nodes, with all labelled and selected ones, ascending."""
    map_embeddings: np.ndarray
    """Their final embeddings, of shape (len(map_nodes), width)."""


def trace_policy(
    spec: AgentLike, graph: Graph, classifier: object, env_arguments: Mapping[str, Any], seed: int
) -> PolicyTrace:
    """Run one episode, and record `compute_scores` and the states before each selection."""
    validate_integer("seed", seed, 0)
    agent = make_agent(spec, env_arguments["device"], inputs.get_task(env_arguments))
    if needs_training(spec, agent):
        raise InputError(f"{get_display_name(spec)} must be trained first; pass its checkpoint.")
    agent_states = agent.settings().get("states") if isinstance(agent, Trainable) else None
    states = expand_states(env_arguments.get("states") or agent_states or defaults.STATES)
    oracle = inputs.select_oracle(agent, env_arguments.get("oracle"))
    env: Any = make_evaluation_env(
        graph, classifier, {**env_arguments, "oracle": oracle, "states": states}
    )
    rounds: list[RoundTrace] = []
    for selected, _, info in rollout(env, agent, seed):
        if rounds:
            rounds[-1] = rounds[-1]._replace(selected=selected)
        view = env.unwrapped.view
        if env.unwrapped.round_size:
            scores = to_numpy(agent.compute_scores(view))[view.pool]
            values = np.stack([to_numpy(view.state(state))[view.pool] for state in states], axis=1)
            rounds.append(
                RoundTrace(info["spent"], view.pool, scores, values, view.labelled, selected)
            )
    if not rounds:
        raise InputError("The budget leaves no round after the initial labels.")
    sample = sample_rows(len(view.mask), MAX_MAP_NODES)
    map_nodes = np.unique(np.concatenate([sample, view.labelled, *(r.selected for r in rounds)]))
    return PolicyTrace(
        f"{get_display_name(spec)} on {graph.name}",
        [
            state if isinstance(state, str) else getattr(state, "__name__", "state")
            for state in states
        ],
        rounds,
        map_nodes,
        to_numpy(view.embeddings)[map_nodes],
    )
