"""`train`, `evaluate` and `explain`: they run `alenv.experiments` and draw with `alenv.reporting`.

`alenv.reporting` loads pandas, so it is imported when a function is called.
"""

import warnings
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from alenv.classifiers import ClassifierLike
from alenv.core.agent import Trainable
from alenv.core.registry import AgentLike, get_display_name, make_agent
from alenv.core.tasks import Task
from alenv.datasets import GraphLike
from alenv.experiments import agent_specs
from alenv.experiments.columns import TEST
from alenv.experiments.config import EvaluationConfig, RunSettings, resolve_settings
from alenv.experiments.explanation import trace_policy
from alenv.experiments.inputs import EnvArguments, OneOrMany, as_list
from alenv.experiments.reporter import Reporter
from alenv.experiments.runner import ExperimentRunner
from alenv.experiments.training import Training, import_summary_writer
from alenv.experiments.workers import open_worker_pool
from alenv.utils import defaults, specs
from alenv.utils.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


class FailureWarning(UserWarning):
    """Some episodes failed. The results hold all the others."""


def evaluate(
    agents: OneOrMany[AgentLike],
    graphs: OneOrMany[GraphLike] | None = None,
    classifier: OneOrMany[ClassifierLike] | None = None,
    protocol: str | None = None,
    seeds: int | Iterable[int] | None = None,
    *,
    task: str | Task | None = None,
    suite: str | PathLike[str] | None = None,
    out: str | PathLike[str] | None = None,
    first_seed: int = 0,
    sources: OneOrMany[GraphLike] | None = None,
    episodes: int | None = None,
    train_seeds: int | None = None,
    adapt: bool = True,
    score_on: str = TEST,
    baseline: str | None = None,
    graph_options: Mapping[str, object] | None = None,
    workers: int | None = None,
    ray_address: str | None = None,
    device: str = defaults.DEVICE,
    progress: bool = False,
    **env_arguments: Unpack[EnvArguments],
) -> "pd.DataFrame":
    """Run one episode for each agent, graph, classifier and seed.

    Args:
        agents: One agent, a list, or a dict from names to agents. Each is a name such as
            `"doctor(m=20)"`, a sweep such as `"doctor(m=10|20)"`, `"baselines"`, `"all"`, a
            checkpoint, a class or an object.
        graphs: The target graphs, in the same three forms.
        classifier: The classifiers, in the same three forms. By default the protocol's.
        protocol: How the nodes are split and the labels scheduled. By default `"metra"`.
        seeds: A count, by default 20, or the seeds themselves.
        task: By default `"classify"`.
        suite: A suite's name or TOML file, which supplies the arguments that are None.
        out: The results directory. A later call runs only the episodes that it lacks.
        first_seed: Where a count of seeds starts.
        sources: The graphs on which a trainable agent given by name or class is trained first.
        episodes: The length of each training. By default the agent's.
        train_seeds: The number of trainings of each such agent. By default 1.
        adapt: False disables the agents' adaptation to the target graph.
        score_on: `"test"`, or `"validation"` for tuning.
        baseline: The agent that gains are measured from. By default `random`, else the first.
        graph_options: Keywords of `load_graph` for `graphs`.
        workers: The number of processes. By default one for each core, if the run is long.
        ray_address: A Ray cluster to run the episodes on.
        device: `"cpu"`, or a PyTorch device.
        progress: Whether to show progress, and what loading leaves unused, on standard error.
        **env_arguments: Passed to every environment, such as `budget` and `wrappers`.

    Returns:
        This call's rows of `results.csv`. `attrs` holds `notes` on agents, `failures`, and the
        `dropped_agents` of earlier calls, whose code has changed.

    Raises:
        InputError: If an argument is invalid, or `out` holds other files or settings.

    Warns:
        FailureWarning: For each agent and graph with failed episodes.
    """
    arguments = dict(
        targets=graphs,
        sources=sources,
        classifier=classifier,
        protocol=protocol,
        task=task,
        seeds=seeds,
        episodes=episodes,
        train_seeds=train_seeds,
        device=device,
        **env_arguments,
    )
    settings = resolve_settings(arguments, suite, {"targets": graph_options}, verbose=progress)
    config = EvaluationConfig(
        agents, settings, first_seed=first_seed, adapt=adapt, score_on=score_on, baseline=baseline
    )
    directory = None if out is None else Path(out)
    runner = ExperimentRunner(config, directory, _load_reporter(), progress)
    results = runner.run(workers, ray_address)
    for message in results.attrs["failures"]:
        warnings.warn(message, FailureWarning, stacklevel=2)
    return results


def train(
    agent: AgentLike,
    graphs: OneOrMany[GraphLike] | None = None,
    classifier: ClassifierLike | None = None,
    protocol: str | None = None,
    *,
    task: str | Task | None = None,
    suite: str | PathLike[str] | None = None,
    episodes: int | None = None,
    seed: int = 0,
    out: str | PathLike[str] | None = None,
    tensorboard: bool = False,
    graph_options: Mapping[str, object] | None = None,
    workers: int | None = None,
    ray_address: str | None = None,
    device: str = defaults.DEVICE,
    progress: bool = False,
    **env_arguments: Unpack[EnvArguments],
) -> Trainable:
    """Train a copy of an agent on source graphs.

    Args:
        agent: A trainable agent's name, class or object, or a checkpoint to continue from.
        graphs: The source graphs: one, a list, or a dict from names to graphs.
        classifier: By default the agent's, if it has one, else the protocol's.
        protocol: How the nodes are split and the labels scheduled. By default `"metra"`.
        task: By default `"classify"`.
        suite: A suite's name or TOML file, which supplies the arguments that are None.
        episodes: The total number of episodes. By default the agent's.
        seed: Determines the whole training.
        out: The directory for the checkpoint and log. The same call resumes there after a kill.
        tensorboard: Whether to write TensorBoard events into `out` too.
        graph_options: Keywords of `load_graph` for `graphs`.
        workers: The number of processes for agents that use them, and for the holdout evaluation.
        ray_address: A Ray cluster to use instead.
        device: `"cpu"`, or a PyTorch device.
        progress: Whether to show progress, and what loading leaves unused, on standard error.
        **env_arguments: Passed to every environment, over the agent's own.

    Returns:
        The trained agent.

    Raises:
        InputError: If an argument is invalid, or `out` holds other files or another training.
    """
    previous_record, learner = agent_specs.read_training_record(agent), make_agent(agent, device)
    if not isinstance(learner, Trainable):
        raise InputError(f"{get_display_name(agent)} is not trainable; evaluate it as it is.")
    arguments = dict(
        sources=graphs,
        classifier=classifier,
        protocol=protocol,
        task=task,
        episodes=episodes,
        device=device,
        **env_arguments,
    )
    settings = resolve_settings(
        arguments, suite, {"sources": graph_options}, is_training=True, verbose=progress
    )
    settings.task.validate_supported(learner.tasks, f"The agent {get_display_name(agent)}")
    training = Training(
        learner,
        settings.sources,
        settings.select_training_classifier(learner, _get_only_classifier(settings)),
        settings.env_arguments,
        settings.episodes,
        seed,
    )
    if previous_record:
        training.settings["earlier"] = previous_record
    directory = None if out is None else Path(out)
    if tensorboard:
        if directory is None:
            raise InputError("tensorboard=True requires an output directory.")
        import_summary_writer()
    if directory is not None:
        agent_specs.validate_states_importable(settings.env_arguments.get("states"))
        training.validate_directory(directory)
    with open_worker_pool(workers, ray_address), training.fingerprint.ignore_side_effects():
        return training.run(
            directory,
            _load_reporter(),
            show_progress=progress,
            tensorboard=tensorboard,
            use_workers=(workers or 1) > 1 or bool(ray_address),
        )


def explain(
    agent: AgentLike,
    graph: GraphLike,
    classifier: ClassifierLike | None = None,
    protocol: str | None = None,
    *,
    task: str | Task | None = None,
    seed: int = 0,
    out: str | PathLike[str] | None = None,
    overwrite: bool = False,
    graph_options: Mapping[str, object] | None = None,
    device: str = defaults.DEVICE,
    progress: bool = False,
    **env_arguments: Unpack[EnvArguments],
) -> "pd.DataFrame":
    """Run one episode, and relate a policy's scores to the states of the pool's nodes.

    Args:
        agent: A checkpoint, or any other agent that needs no training.
        graph: A labelled graph.
        classifier: By default that of the training if it is built in, else the protocol's.
        protocol: By default `"metra"`.
        task: By default the one that the agent was trained for, else `"classify"`.
        seed: The episode's seed.
        out: The directory for `explanation.csv`, `scores.png` and `selections.png`.
        overwrite: Whether to replace files that were edited, too.
        graph_options: Keywords of `load_graph`.
        device: `"cpu"`, or a PyTorch device.
        progress: Whether to show what loading leaves unused on standard error.
        **env_arguments: Passed to the environment. `states` names the states to relate; by
            default they are the agent's.

    Returns:
        The rows of `explanation.csv`, one for each round and state: the `labels` spent, the
        state's rank `correlation` with the score over the pool, its `coefficient` in a linear fit
        to the ranks of all states, that fit's `r2`, and the `selected_percentile`, which is the
        mean percentile of the selected nodes' states within the pool.

    Raises:
        InputError: If the agent is untrained, or a file would be lost.
    """
    from alenv.reporting.explanation import tabulate_dependence, write_explanation

    record = agent_specs.read_training_record(agent)
    arguments = dict(targets=[graph], protocol=protocol, device=device, **env_arguments)
    for key, value in (("classifier", classifier), ("task", task)):
        arguments[key] = _get_builtin_name(record.get(key)) if value is None else value
    settings = resolve_settings(arguments, None, {"targets": graph_options}, verbose=progress)
    (target,) = settings.targets.values()
    trace = trace_policy(
        agent, target, _get_only_classifier(settings), settings.env_arguments, seed
    )
    table = tabulate_dependence(trace)
    if out is not None:
        write_explanation(trace, table, Path(out), overwrite)
    return table


def _load_reporter() -> Reporter:
    from alenv.reporting import plots, report, statistics

    return Reporter(statistics.estimate_paired_gain, plots.plot_training_log, report.write_summary)


def _get_only_classifier(settings: RunSettings) -> object:
    if len(classifiers := as_list(settings.classifier)) != 1:
        raise InputError(f"Exactly one classifier is required; got {len(classifiers)}.")
    return classifiers[0]


def _get_builtin_name(spec: object) -> str | None:
    """A checkpoint may come from elsewhere, so any code that its record names is not imported."""
    if not isinstance(spec, str) or specs.find_import_paths(spec):
        return None
    return None if "\n" in spec else spec  # A PyTorch module is recorded by its `repr`.
