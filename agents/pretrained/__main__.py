"""`python -m alenv_agents.pretrained DATA`: train `group-ppo` at scale into a checkpoint.

No installed file is modified. Use the result as `--agent runs/pretrained`.
"""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated

import gymnasium
import typer
from joblib import Parallel, delayed
from tqdm import tqdm

from alenv import SAMPLED_ENV_ID, Device, Graph, InputError

from ..rl.group_ppo import GroupPPO
from ..rl.source_graphs import generate_source_graphs

SIMULATOR = {"classifier": "bayes-batch", "classes": 24, "nodes": 640}
SCHEDULES = [
    {"initial_labels": 4, "batch_size": 8, "budget": 100},
    {"initial_labels": 10, "batch_size": 15, "budget": 100},
]
"""Batches alternate between them."""
SNAPSHOT_FRACTIONS = (1 / 16, 1 / 4, 1 / 2, 1)
"""A copy of the checkpoint is stored after these fractions of the training."""
GRAPHS_PER_JOB = 60
"""The smallest number of graphs in which every source has its exact share."""


@dataclass(frozen=True)
class TrainingSettings:
    """What a resumed run must share with the stored one."""

    episodes: int
    problems: int
    graph_count: int
    seed: int


def prepare_source_graphs(data_directory: Path, count: int) -> list[Graph]:
    """Generate `count` training graphs and cache their feature maps, on all cores."""
    sizes = [min(GRAPHS_PER_JOB, count - start) for start in range(0, count, GRAPHS_PER_JOB)]
    with Parallel(n_jobs=-1, max_nbytes=None) as parallel:
        parts = parallel(
            delayed(generate_source_graphs)(data_directory, size, seed)
            for seed, size in enumerate(sizes)
        )
        return parallel(delayed(_prepare_graph)(graph) for part in parts for graph in part)


def _prepare_graph(graph: Graph) -> Graph:
    """Start one episode, which stores all derived arrays in `graph`."""
    gymnasium.make(SAMPLED_ENV_ID, graph=graph, classifier=SIMULATOR["classifier"]).reset(seed=0)
    return graph


def load_run(settings: TrainingSettings, directory: Path) -> GroupPPO:
    """Return the agent that is stored in `directory`, or a new one if that is empty.

    Raises:
        InputError: If `directory` holds anything but a run with these settings.
    """
    if not directory.exists() or (directory.is_dir() and not any(directory.iterdir())):
        return GroupPPO(width=64, minibatches=16, learning_rate=0.005, problems=settings.problems)
    manifest = directory / "agent.json"
    stored = json.loads(manifest.read_text())["training"].get("run") if manifest.exists() else None
    if stored != asdict(settings):
        raise InputError(
            f"{directory} holds files of a run with other settings ({stored}). "
            "Repeat those, or choose another output directory."
        )
    return GroupPPO.load(directory)


def run_training(
    agent: GroupPPO, settings: TrainingSettings, graphs: list[Graph], output_directory: Path
) -> None:
    """Train `agent`, and write its checkpoint with `snapshots/QUERY_COUNT` below it."""
    arguments = agent.env_arguments | SIMULATOR | {"graphs": graphs}
    vector_envs = [agent.make_vector_env(arguments | each, agent.problems) for each in SCHEDULES]
    record = {"run": asdict(settings), "graphs": sorted({graph.name for graph in graphs})}
    batch_size, total = agent.problems * agent.group, settings.episodes
    with tqdm(total=total, initial=agent.episodes_done, unit="episode") as progress_bar:
        while (start := agent.episodes_done) < total:
            vector_env = vector_envs[start // batch_size % len(vector_envs)]
            agent.train_batch(vector_env, total, settings.seed)
            agent.episodes_done += batch_size
            agent.save(output_directory, record)
            if any(start < share * total <= agent.episodes_done for share in SNAPSHOT_FRACTIONS):
                agent.save(output_directory / "snapshots" / str(agent.query_count), record)
            progress_bar.update(batch_size)


def train_policy(
    data: Annotated[Path, typer.Argument(help="The directory that holds the source graphs.")],
    out: Annotated[Path, typer.Option(help="A stopped run resumes here.")] = Path(
        "runs/pretrained"
    ),
    device: Annotated[str, typer.Option(help="cpu, or a PyTorch device such as cuda.")] = "cpu",
    episodes: Annotated[int, typer.Option(min=1, help="Of about 90 queries each.")] = 10_000,
    problems: Annotated[
        int | None, typer.Option(min=1, help="In a batch, 8 episodes each. CPU: 8, GPU: 256.")
    ] = None,
    graph_count: Annotated[int, typer.Option(min=1, help="Training graphs to generate.")] = 420,
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Train group-ppo on varied subgraphs."""
    # PyTorch then uses huge pages on Linux. Page faults otherwise take much of a CPU training.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    problems = problems or (8 if device.startswith("cpu") else 256)
    settings = TrainingSettings(episodes, problems, graph_count, seed)
    try:
        agent = load_run(settings, out)
        agent.device = Device(device)
        run_training(agent, settings, prepare_source_graphs(data, graph_count), out)
    except InputError as error:
        raise typer.BadParameter(str(error)) from None
    print(f"Wrote the checkpoint and its snapshots to {out}")


if __name__ == "__main__":
    typer.run(train_policy)
