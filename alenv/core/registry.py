"""Resolve agents from entry points, `module:Class` paths and checkpoints."""

import os
from copy import deepcopy
from pathlib import Path

from alenv.core.agent import Agent, Trainable
from alenv.core.checkpoint import AGENT_GROUP, Checkpoint
from alenv.core.tasks import Task, make_task
from alenv.utils import defaults, specs
from alenv.utils.device import Device
from alenv.utils.errors import InputError

type AgentLike = str | os.PathLike[str] | type[Agent] | Agent
"""A registered name or `module:Class`, with optional settings; a checkpoint; a class; an agent."""


def list_agent_names() -> list[str]:
    """Return the sorted names in the entry-point group `alenv.agents`."""
    return sorted(specs.get_entry_points(AGENT_GROUP))


def find_checkpoint_directory(spec: AgentLike) -> Path | None:
    """Return the directory that `spec` names, if any. A registered name takes precedence."""
    if isinstance(spec, os.PathLike):
        return Path(spec)
    if not isinstance(spec, str):
        return None
    name = specs.parse_spec(spec)[0]
    is_path = "/" in name or os.sep in name or Path(name).exists()
    return Path(name) if name and is_path and name.lower() not in list_agent_names() else None


def make_agent(
    spec: AgentLike, device: str = defaults.DEVICE, task: str | Task | None = None
) -> Agent:
    """Create an agent that shares no state with `spec`.

    Args:
        spec: A registered name, a `module:Class` path or a checkpoint directory, each optionally
            with settings as in `doctor(m=20)`; or a class; or an agent, which is copied.
        device: Where the agent computes: `cpu` or a PyTorch device name.
        task: If given, a task that the agent must support.

    Returns:
        The agent. A trainable one is untrained unless it comes from a checkpoint or an object.

    Raises:
        InputError: If `spec` names no agent, a setting is invalid, or `task` is unsupported.
    """
    entry_points = specs.get_entry_points(AGENT_GROUP)
    agent: object
    if directory := find_checkpoint_directory(spec):
        checkpoint = Checkpoint.read(directory)
        changes = specs.parse_spec(spec)[1] if isinstance(spec, str) else {}
        checkpoint.validate_trust(changes)
        agent_class = specs.resolve_plugin("agent", checkpoint.agent_name, entry_points)
        if not (isinstance(agent_class, type) and issubclass(agent_class, Trainable)):
            raise InputError(
                f"The checkpoint {directory} names {checkpoint.agent_name}, "
                "which is not a trainable agent."
            )
        agent = checkpoint.build(agent_class, changes)
    elif isinstance(spec, str):
        agent = specs.build_plugin("agent", spec, entry_points)
    else:
        agent = spec() if isinstance(spec, type) else deepcopy(spec)
    if not isinstance(agent, Agent):
        raise InputError(f"{spec!r} is not an agent. Give a name, a checkpoint or an alenv.Agent.")
    if task is not None:
        make_task(task).validate_supported(agent.tasks, f"The agent {get_display_name(spec)}")
    agent.device = Device(device)
    return agent


def needs_training(spec: AgentLike, agent: Agent) -> bool:
    """Return whether `agent` is trainable and `spec` is its name or class, not a trained copy."""
    is_untrained = isinstance(spec, str | type) and not find_checkpoint_directory(spec)
    return is_untrained and isinstance(agent, Trainable)


def get_display_name(spec: AgentLike) -> str:
    """Return an agent's name in results: its spec, its checkpoint directory, or its class."""
    if directory := find_checkpoint_directory(spec):
        name = Path(os.path.abspath(directory)).name  # noqa: PTH100 - keeps a symlink's name
        if isinstance(spec, str):
            return name + spec.strip().removeprefix(specs.parse_spec(spec)[0])
        return name
    if isinstance(spec, str):
        return spec
    return (spec if isinstance(spec, type) else type(spec)).__name__
