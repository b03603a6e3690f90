"""What the parts share: graphs, trainings, evaluations and table cells."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from scipy import stats

import alenv
from benchmarks.accuracy.graphs import load_real_graph

FILES: dict[str, tuple[str, dict[str, Any]]] = {
    "counties": ("wild/counties", {"label_column": "margin"}),
    "squirrel_traffic": ("wild/squirrel_traffic.npz", {}),
    "blogcatalog": ("wild/blogcatalog.npz", {}),
    "humloc": ("wild/humloc.npz", {}),
}
MATCH_GRAPHS = ("abt_buy", "dblp_acm", "amazon_google")
type Table = dict[str, dict[str, str]]


@dataclass
class Study:
    output_directory: Path
    seed_count: int
    workers: int | None
    quick: bool

    def load_graph(self, name: str, task: str = "classify") -> alenv.Graph:
        label_kind = alenv.make_task(task).label_kind
        if self.quick:
            options = {"nodes": 200, "features": 8, "seed": sum(name.encode())}
            return alenv.load_graph("synthetic", label_kind=label_kind, **options)
        if name in MATCH_GRAPHS:
            directory = Path(os.environ["ALENV_DATA"], "pairs", name)
            left, right = directory / "tableA.csv.gz", directory / "tableB.csv.gz"
            matches = pd.read_csv(directory / "matches.csv.gz", header=None)
            return alenv.build_match_graph(left, right, matches=matches)
        if name not in FILES:
            return load_real_graph(name)
        path, options = FILES[name]
        source = Path(os.environ["ALENV_DATA"], path)
        return alenv.load_graph(source, label_kind=label_kind, **options)

    def select(self, names: Iterable[str]) -> list[str]:
        """Return all `names`, or in a quick run the first."""
        return list(names)[: 1 if self.quick else None]

    def train_agent(self, agent: str, sources: tuple[str, ...], **arguments: Any) -> Path:
        """Return the agent's checkpoint, training it unless it exists."""
        directory = self.output_directory / agent
        if not (directory / "training.png").exists():
            graphs = {name: self.load_graph(name) for name in self.select(sources)}
            arguments |= {"episodes": 2, "budget": 11} if self.quick else {}
            alenv.train(agent, graphs, out=directory, workers=self.workers, **arguments)
        return directory

    def evaluate_agents(
        self, name: str, agents: Any, graph: alenv.Graph, **arguments: Any
    ) -> pd.DataFrame:
        arguments |= {"budget": 4, "initial_labels": 1, "batch_size": 9} if self.quick else {}
        arguments |= {"seeds": self.seed_count, "workers": self.workers}
        return alenv.evaluate(agents, graph, out=self.output_directory / name, **arguments)


def get_final_scores(curves: pd.DataFrame, score: str) -> pd.DataFrame:
    """Return each episode's last score, with a row for each seed and a column for each agent."""
    return curves.groupby(["seed", "agent"], sort=False)[score].last().unstack(sort=False)


def format_interval(values: pd.Series) -> str:
    """Format the mean, with half the width of its 95% interval."""
    return f"{values.mean():+.1f} ± {stats.t.ppf(0.975, len(values) - 1) * values.sem():.1f}"


def format_means(scores: pd.DataFrame) -> dict[str, str]:
    return {str(agent): f"{mean:.1f}" for agent, mean in scores.mean().items()}
