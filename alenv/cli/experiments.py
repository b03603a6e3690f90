"""`alenv train`, `alenv evaluate` and `alenv explain`: options for the functions of those names."""

import warnings
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from alenv import experiments
from alenv.cli.experiment_options import with_episode_options, with_run_options
from alenv.cli.graph_options import with_graph_options
from alenv.utils import specs
from alenv.utils.errors import InputError
from alenv.utils.outputs import make_file_names
from alenv.utils.text import make_printable

commands = typer.Typer()

DEMO_EPISODES = 1500

Classifier = Annotated[
    str | None, Option(metavar="NAME", help="Such as hgnn. [default: the protocol's]")
]
Task = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="regression, multi-label or \"search(positive='fraud')\". [default: classify]",
    ),
]
Protocol = Annotated[
    str | None, Option(help="metra, per-class, planetoid or doctor. [default: metra]")
]
Suite = Annotated[
    str | None,
    Option(
        metavar="NAME_OR_TOML",
        help="Graphs and settings: offline, metra, metra-paper, citation, leaderboard, all, "
        "or a file.",
    ),
]
Episodes = Annotated[int | None, Option(help="Episodes of training. [default: the agent's]")]


@commands.command()
@with_graph_options
@with_episode_options
@with_run_options
def train(
    graph_options: dict[str, Any],
    episode_options: dict[str, Any],
    run_options: dict[str, Any],
    graph: Annotated[
        list[str] | None, Option(metavar="GRAPH", help="A source graph's name or file; repeatable.")
    ] = None,
    suite: Suite = None,
    task: Task = None,
    agent: Annotated[
        str, Option(metavar="AGENT", help="A trainable agent, or a checkpoint to continue from.")
    ] = "metra",
    out: Annotated[
        Path | None, Option(help="The checkpoint directory. [default: runs/AGENT]")
    ] = None,
    classifier: Classifier = None,
    protocol: Protocol = None,
    episodes: Episodes = None,
    seed: Annotated[int, Option(help="Determines the whole training.")] = 0,
    tensorboard: Annotated[bool, Option("--tensorboard", help="Also log to TensorBoard.")] = False,
) -> None:
    """Train an agent on source graphs and save a checkpoint. The same command resumes."""
    if not (graph or suite):
        raise InputError("Pass a source graph with --graph, or a suite with --suite.")
    out = out or Path("runs", *make_file_names([[specs.parse_spec(agent)[0]]]))
    with _add_resumption_hint():
        experiments.train(
            agent,
            graph or None,
            classifier,
            protocol,
            task=task,
            suite=suite,
            episodes=episodes,
            seed=seed,
            out=out,
            tensorboard=tensorboard,
            graph_options=graph_options,
            progress=True,
            **episode_options,
            **run_options,
        )
    print(make_printable(f"The checkpoint, training.csv and training.png are in {out}."))


@commands.command()
@with_graph_options
@with_episode_options
@with_run_options
def evaluate(
    graph_options: dict[str, Any],
    episode_options: dict[str, Any],
    run_options: dict[str, Any],
    agent: Annotated[
        list[str] | None,
        Option(
            metavar="AGENT",
            help="A name, a checkpoint, module:Class, a sweep such as 'doctor(m=10|50)', "
            "baselines or all; repeatable. [default: baselines]",
        ),
    ] = None,
    graph: Annotated[
        list[str] | None,
        Option(metavar="GRAPH", help="A name or a file; repeatable. [default: digits]"),
    ] = None,
    suite: Suite = None,
    task: Task = None,
    out: Annotated[Path | None, Option(help="The results directory. [default: results]")] = None,
    classifier: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Such as hgnn; repeatable. [default: the protocol's]"),
    ] = None,
    protocol: Protocol = None,
    seeds: Annotated[
        int | None, Option(min=1, metavar="N", help="How many seeds. [default: 20]")
    ] = None,
    first_seed: Annotated[
        int, Option(min=0, metavar="N", help="The seeds count up from here.")
    ] = 0,
    source: Annotated[
        list[str] | None,
        Option(metavar="GRAPH", help="A graph on which to train trainable agents; repeatable."),
    ] = None,
    episodes: Episodes = None,
    train_seeds: Annotated[
        int | None, Option(min=1, metavar="N", help="Trainings of each agent. [default: 1]")
    ] = None,
    baseline: Annotated[
        str | None,
        Option(metavar="AGENT", help="The agent to beat. [default: random, else the first]"),
    ] = None,
    score_on: Annotated[
        str, Option(metavar="test|validation", help="Tune on validation: no test score is taken.")
    ] = "test",
    no_adapt: Annotated[bool, Option("--no-adapt", help="Turn MetRA's per-step MQL off.")] = False,
) -> None:
    """Compare agents on target graphs. In the same directory, only missing episodes are run.

    With no agent, graph or suite, MetRA is trained briefly on synthetic and compared on digits
    with its untrained self and the baselines.
    """
    from alenv.core.registry import make_agent

    agents: Any = agent or ["baselines", *(["metra"] if source else [])]
    if not (agent or graph or suite):
        untrained = make_agent("metra(adapt=False)")
        agents = {"baselines": "baselines", "metra": "metra", "metra, untrained": untrained}
        source, out = source or ["synthetic"], out or Path("results", "demo")
        episodes = DEMO_EPISODES if episodes is None else episodes
    out = out or Path("results")
    with _add_resumption_hint(), warnings.catch_warnings():
        # The summary lists the failures.
        warnings.simplefilter("ignore", experiments.FailureWarning)
        results = experiments.evaluate(
            agents,
            graph or (None if suite else "digits"),
            classifier or None,
            protocol,
            seeds,
            task=task,
            suite=suite,
            out=out,
            first_seed=first_seed,
            sources=source or None,
            episodes=episodes,
            train_seeds=train_seeds,
            adapt=not no_adapt,
            score_on=score_on,
            baseline=baseline,
            graph_options=graph_options,
            progress=True,
            **episode_options,
            **run_options,
        )
    # The file covers the earlier calls in this directory too.
    print((out / "summary.txt").read_text(encoding="utf-8"))
    for name in results.attrs["dropped_agents"]:
        print(
            make_printable(f"{name} is dropped, since its code has changed. Name it to rerun it.")
        )
    print(make_printable(f"Results and learning curves are in {out}."))
    if results.attrs["failures"]:
        message = f"alenv: Some episodes failed; see {out / 'failures.txt'}."
        typer.echo(make_printable(message), err=True)
        raise typer.Exit(1)


@commands.command()
@with_graph_options
@with_episode_options
def explain(
    graph_options: dict[str, Any],
    episode_options: dict[str, Any],
    checkpoint: Annotated[
        str, Argument(metavar="CHECKPOINT", help="A checkpoint, or an agent such as pretrained.")
    ],
    graph: Annotated[
        str, Option("--graph", metavar="GRAPH", help="A labelled graph's name or file.")
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The output directory.")] = Path("explanation"),
    task: Annotated[str | None, Option(metavar="NAME", help="[default: the training's]")] = None,
    classifier: Annotated[
        str | None, Option(metavar="NAME", help="[default: the training's]")
    ] = None,
    protocol: Protocol = None,
    seed: Annotated[int, Option(min=0, help="The episode's seed.")] = 0,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Also replace files that were edited.")
    ] = False,
) -> None:
    """Plot how a policy's score depends on each state as labels grow, and where it selects."""
    table = experiments.explain(
        checkpoint,
        graph,
        classifier,
        protocol,
        task=task,
        seed=seed,
        out=out,
        overwrite=overwrite,
        graph_options=graph_options,
        progress=True,
        **episode_options,
    )
    table["state"] = table["state"].map(make_printable)
    means = table.groupby("state", sort=False).mean().drop(columns=["labels", "r2"])
    print(f"Means over the rounds:\n\n{means.round(2).reset_index().to_string(index=False)}\n")
    r2 = table["r2"].fillna(0).mean()
    print(f"A linear fit to these states explains {r2:.0%} of the variance of the scores' ranks.")
    print(make_printable(f"explanation.csv, scores.png and selections.png are in {out}."))


@contextmanager
def _add_resumption_hint() -> Iterator[None]:
    try:
        yield
    except BrokenExecutor:
        raise InputError(
            "A worker process died. The same command resumes; if memory ran out, lower --workers."
        ) from None
    except OSError as error:
        raise InputError(f"{error}. Once that is fixed, the same command resumes.") from None
