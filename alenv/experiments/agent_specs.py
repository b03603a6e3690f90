"""From what the user names as agents to agent objects: sweeps, groups, checkpoints and states."""

import ast
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from os import PathLike, fspath
from typing import Any

from alenv.core.agent import Agent, Trainable
from alenv.core.checkpoint import AGENT_GROUP, Checkpoint
from alenv.core.node_features import StateSpec, expand_states
from alenv.core.registry import (
    AgentLike,
    find_checkpoint_directory,
    get_display_name,
    make_agent,
    needs_training,
)
from alenv.core.tasks import Task
from alenv.experiments import inputs
from alenv.experiments.identity import describe
from alenv.utils import specs
from alenv.utils.errors import InputError

BASELINES = ("random", "centrality", "entropy", "coreset", "mab", "doctor", "greedy", "default")
MAX_SWEEP_SIZE = 1000


@dataclass
class AgentSpec:
    """An agent of an evaluation."""

    agent: Agent
    needs_training: bool
    training_record: dict[str, Any]
    """How it was trained before this evaluation; empty if it was not."""
    is_adaptation_disabled: bool


def build_agent_specs(
    agents: inputs.OneOrMany[AgentLike], adapt: bool, env_arguments: Mapping[str, Any]
) -> dict[str, AgentSpec]:
    """Build the agents of an evaluation, by the names that they have in its results."""
    device, task = env_arguments["device"], inputs.get_task(env_arguments)

    def build(spec: AgentLike) -> AgentSpec:
        training_record = read_training_record(spec)
        agent = make_agent(spec, device, task)
        settings = agent.settings() if isinstance(agent, Trainable) else {}
        is_disabled = not adapt and "adapt" in settings
        if is_disabled and settings["adapt"]:
            if not isinstance(spec, str | PathLike):
                raise InputError("adapt=False cannot change an agent object; set it on the agent.")
            agent = make_agent(inputs.update_spec(fspath(spec), adapt=False), device)
        if isinstance(agent, Trainable):
            agent = apply_states(agent, env_arguments.get("states"))
        return AgentSpec(agent, needs_training(spec, agent), training_record, is_disabled)

    expanded = expand_agents(agents, task)
    named = inputs.build_named("agent", expanded, build, lambda spec, _: get_display_name(spec))
    if not adapt and not any(spec.is_adaptation_disabled for spec in named.values()):
        raise InputError("Adaptation cannot be disabled: none of these agents adapts.")
    return named


def read_training_record(spec: AgentLike) -> dict[str, Any]:
    """Read how a checkpoint or agent object was trained; empty for an untrained agent.

    Raises:
        InputError: If the checkpoint's training has not finished.
    """
    directory = find_checkpoint_directory(spec)
    record = (
        Checkpoint.read(directory).training if directory else getattr(spec, "training_record", {})
    )
    if not record.get("finished", True):
        raise InputError(
            f"The training of {directory} has not finished. Run the same training again to "
            "resume it."
        )
    return record


def expand_agents(agents: inputs.OneOrMany[AgentLike], task: Task) -> inputs.OneOrMany[AgentLike]:
    """Replace `all`, `baselines` and sweeps such as `doctor(m=10|20)` by the agents they denote."""
    if not isinstance(agents, Mapping):
        items = (item for spec in inputs.as_list(agents) for item in _expand_group(spec, task))
        return [spec for item in items for spec, _ in _expand_sweep(item)]
    expanded: dict[str, AgentLike] = {}
    for name, item in agents.items():
        if (members := _expand_group(item, task)) != [item]:
            expanded |= {str(member): member for member in members}
            continue
        for spec, swept_settings in _expand_sweep(item):
            expanded[f"{name}({swept_settings})" if swept_settings else name] = spec
    return expanded


def _expand_group(spec: AgentLike, task: Task) -> list[AgentLike]:
    names: Sequence[str]
    match spec.lower() if isinstance(spec, str) else None:
        case "baselines":
            names = BASELINES
        case "all":
            names = sorted(
                specs.get_entry_points(AGENT_GROUP), key=lambda name: (name != "random", name)
            )
        case _:
            return [spec]
    # An agent that also requests cheap answers is not comparable with the others.
    return [
        name
        for name, agent in zip(names, map(make_agent, names), strict=True)
        if task.name in (agent.tasks or [task.name]) and agent.oracle != "assisted"
    ]


def _expand_sweep(spec: AgentLike) -> Iterator[tuple[AgentLike, str]]:
    """Yield each combination's spec, and the settings that distinguish it from the others."""
    name, choices = _parse_sweep(spec)
    if (count := prod(map(len, choices))) == 1:
        yield spec, ""
        return
    if count > MAX_SWEEP_SIZE:
        raise InputError(
            f"The sweep of {name} has {count:,} combinations; the limit is {MAX_SWEEP_SIZE:,}."
        )
    for settings in product(*choices):
        swept = (item for item, options in zip(settings, choices, strict=True) if len(options) > 1)
        yield f"{name}({', '.join(settings)})", ", ".join(swept)


def _parse_sweep(spec: AgentLike) -> tuple[str, list[list[str]]]:
    """Return the agent's name, and for each setting every `key=value` as typed."""
    if not (isinstance(spec, str) and "|" in spec and (match := specs.split_spec(spec))):
        return "", []
    name, source = match
    try:
        call = ast.parse(source, mode="eval").body
    except SyntaxError, ValueError, RecursionError:
        return name, []  # `make_agent` reports the error.
    if not isinstance(call, ast.Call) or call.args:
        return name, []
    return name, [
        [f"{item.arg}={ast.get_source_segment(source, value)}" for value in _split_or(item.value)]
        for item in call.keywords
    ]


def _split_or(node: ast.expr) -> list[ast.expr]:
    operands: list[ast.expr] = []
    while isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr):
        operands.insert(0, node.right)
        node = node.left
    return [node, *operands]


class NamedState(str):
    """A state function as a string, which settings require. It stays callable in a worker."""

    function: Callable[[Any], Any]

    def __call__(self, view: object) -> object:
        return self.function(view)


def apply_states[Learner: Trainable](
    agent: Learner, states: StateSpec | Sequence[StateSpec] | None
) -> Learner:
    """Rebuild an agent with the run's `states`, since it reads those that its settings name.

    Raises:
        InputError: If the agent was already trained on other states.
    """
    if states is None or "states" not in agent.settings():
        return agent
    if any(map(callable, columns := expand_states(states))):
        states = [_name_state(column, index) for index, column in enumerate(columns)]
    if expand_states(states) == expand_states(agent.settings()["states"]):
        return agent
    if describe(agent) != describe(type(agent)(**agent.settings())):
        raise InputError("This agent is already trained, so its states cannot be changed.")
    rebuilt = type(agent)(**agent.settings() | {"states": states})
    rebuilt.device = agent.device
    return rebuilt


def validate_states_importable(states: StateSpec | Sequence[StateSpec] | None) -> None:
    """Check that a checkpoint can store each state function as `module:name`."""
    if any(
        callable(state) and not _get_import_path(state) for state in expand_states(states or ())
    ):
        raise InputError(
            "A checkpoint stores each state by its import path, which a lambda or nested "
            "function lacks. Define the state at the top level of a module."
        )


def _name_state(state: StateSpec, index: int) -> str:
    if isinstance(state, str):
        return state
    name = NamedState(_get_import_path(state) or f"(function {index + 1})")
    name.function = state
    return name


def _get_import_path(function: object) -> str | None:
    module, name = (getattr(function, part, "") for part in ("__module__", "__qualname__"))
    return f"{module}:{name}" if getattr(sys.modules.get(module), name, None) is function else None
