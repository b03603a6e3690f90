"""Every agent and classifier through the environment, `ActiveLearner` and the command line."""

import os
import shutil
from functools import cache
from pathlib import Path
from uuid import uuid4

import numpy as np

import alenv
from alenv.classifiers import CLASSIFIERS
from benchmarks.formatting import format_duration, format_size, print_table_header
from benchmarks.harness import Harness, Measurements
from benchmarks.measurements import (
    BATCH_SIZE,
    prepare_agent,
    sample_nodes,
    time_environment,
    time_learner,
)

GRAPHS = ("cora", "pubmed")
LABEL_COUNT = 55
COLUMNS = ("Graph", "Command", "Its memory", "Environment", "`ActiveLearner`", "Their memory")
METHOD = (
    f"The command is `alenv suggest` for {BATCH_SIZE} nodes given {LABEL_COUNT} "
    "labels, start-up included. The other two times are one round, selection included, after "
    "preparation."
)


def measure_agents(harness: Harness) -> None:
    print_table_header(
        "Every agent, under `bayes`",
        f"{METHOD} The command finds the classifier's arrays cached, but not the agent's own. "
        "Trainable agents are trained briefly first. For those that need a simulated oracle or "
        "reward, the command is one round of `alenv evaluate`.",
        *("Agent", *COLUMNS),
    )
    graphs = GRAPHS[:1] if harness.is_quick else GRAPHS
    names = [
        name for name in alenv.list_agent_names() if name not in ("greedy", "explore", "scout")
    ]
    for name in ["default", "mab"] if harness.is_quick else names:
        agent: Measurements = {}
        for graph in graphs:
            with harness.print_row(f"`{name}`", graph) as cells:
                source = harness.get_graph(graph)
                shared_cache = harness.use_cache(f"bayes-{graph}")
                if not any(shared_cache.iterdir()):
                    harness.measure(time_environment, source, "random", "bayes", rounds=1)
                agent_cache = harness.use_cache(f"{name}-{graph}-agent")
                shutil.copytree(
                    shared_cache, agent_cache, copy_function=os.link, dirs_exist_ok=True
                )
                agent = agent or harness.measure(prepare_agent, name, harness.directory)
                cells += _measure_cells(
                    harness, source, agent["spec"], "bayes", agent["simulated_only"]
                )


def measure_classifiers(harness: Harness) -> None:
    print_table_header("Start-up", "The best of three.", "Command", "Time")
    with harness.print_row("`alenv --help`") as cells:
        runs = [harness.run_command("--help") for _ in range(1 if harness.is_quick else 3)]
        cells.append(format_duration(min(run["seconds"] for run in runs)))
    print_table_header(
        "Every classifier, with `entropy`",
        f"{METHOD} The command starts from an empty cache, so it includes all preparation.",
        *("Classifier", *COLUMNS),
    )
    for name in ["hgnn"] if harness.is_quick else CLASSIFIERS:
        for graph in GRAPHS[:1] if harness.is_quick else GRAPHS:
            with harness.print_row(f"`{name}`", graph) as cells:
                harness.use_cache(f"{name}-{graph}-classifier")
                cells += _measure_cells(harness, harness.get_graph(graph), "entropy", name)


def _measure_cells(
    harness: Harness, source: str, agent: str, classifier: str, simulated_only: bool = False
) -> list[str]:
    flags = ["--agent", agent, "--classifier", classifier]
    if simulated_only:
        run = harness.run_command(
            *("evaluate", "--graph", source, *flags, "--seeds", 1, "--workers", 1),
            *("--initial-labels", LABEL_COUNT, "--budget", LABEL_COUNT + BATCH_SIZE),
            *("--out", harness.directory / uuid4().hex),
        )
    else:
        run = harness.run_command(
            "suggest", source, "--labels", _write_label_file(source, harness.directory), *flags
        )
    rounds = harness.measure(_time_rounds, source, agent, classifier, simulated_only)
    learner = "not offered" if simulated_only else format_duration(rounds["learner"])
    command = [format_duration(run["seconds"]), format_size(run["peak"])]
    return [*command, format_duration(rounds["environment"]), learner, format_size(rounds["peak"])]


def _time_rounds(source: str, agent: str, classifier: str, simulated_only: bool) -> Measurements:
    result = {"environment": time_environment(source, agent, classifier, rounds=1)["round"]}
    if not simulated_only:
        result["learner"] = time_learner(source, agent, classifier, LABEL_COUNT, rounds=1)["round"]
    return result


@cache
def _write_label_file(source: str, directory: Path) -> Path:
    graph, path = alenv.load_graph(source), directory / f"{uuid4().hex}.csv"
    nodes = sample_nodes(graph, LABEL_COUNT)
    rows = np.stack([nodes, np.asarray(graph.labels)[nodes]], axis=1)
    np.savetxt(path, rows, "%d", ",", header="node,label", comments="")
    return path
