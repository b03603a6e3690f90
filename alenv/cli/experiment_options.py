"""The flags that `train`, `evaluate` and `explain` pass on as keywords of the same names."""

from typing import Annotated, Any

from typer import Option

from alenv.cli.graph_options import Command, with_flags
from alenv.utils import defaults


def _declare_episode_flags(
    states: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="A set such as rich, a state or module:function; repeatable. "
            "[default: the agent's]",
        ),
    ] = None,
    initial_labels: Annotated[int | None, Option(help="Random labels to start from.")] = None,
    batch_size: Annotated[int | None, Option(help="Queries in a round.")] = None,
    budget: Annotated[int | None, Option(help="Labels in all, the initial ones included.")] = None,
    oracle: Annotated[
        str | None, Option(help="Such as 'noisy(accuracy=0.8)'. [default: perfect]")
    ] = None,
    device: Annotated[str, Option(help="cpu, or a PyTorch device such as cuda.")] = defaults.DEVICE,
) -> None:
    """The flags of all three commands."""


def _declare_run_flags(
    reward: Annotated[
        str | None, Option(help="Such as soft_macro_f1. [default: the agent's]")
    ] = None,
    wrappers: Annotated[
        list[str] | None,
        Option("--wrapper", metavar="MODULE:CLASS", help="Wraps each environment; repeatable."),
    ] = None,
    inductive: Annotated[
        bool, Option("--inductive", help="Hide validation and test nodes during training.")
    ] = False,
    workers: Annotated[
        int | None,
        Option(help="Processes for episodes. [default: the cores, as far as memory allows]"),
    ] = None,
    ray_address: Annotated[
        str | None, Option(help="Run episodes on the Ray cluster at HOST:PORT.")
    ] = None,
) -> None:
    """The further flags of `train` and `evaluate`."""


def with_episode_options(command: Command) -> Command:
    """Add the episode's flags to a command, whose `episode_options` argument receives them."""
    return with_flags(command, _declare_episode_flags, "episode_options", _gather_episode_flags)


def with_run_options(command: Command) -> Command:
    """Add the run's flags to a command, whose `run_options` argument receives them."""
    return with_flags(command, _declare_run_flags, "run_options", _gather_run_flags)


def _gather_episode_flags(states: list[str] | None, **flags: object) -> dict[str, Any]:
    return flags | {"states": states[0] if states and len(states) == 1 else states or None}


def _gather_run_flags(
    wrappers: list[str] | None, inductive: bool, **flags: object
) -> dict[str, Any]:
    # None leaves the suite's value in force.
    return flags | {"wrappers": wrappers or None, "inductive": inductive or None}
