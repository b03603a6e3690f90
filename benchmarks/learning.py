"""`python -m benchmarks.learning [PART...]`: what trained agents gain on graphs they never saw.

Scores are test F1 in percent, averaged along the learning curve. Gains are paired by seed.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import alenv
from alenv.reporting.statistics import compute_area, estimate_gain
from benchmarks.arguments import make_study_parser
from benchmarks.formatting import format_markdown
from benchmarks.harness import TINY_GRAPH

type GraphSet = dict[str, tuple[str, dict[str, str]]]
"""For each graph, its name or its path under ALENV_DATA, and the options of `load_graph`."""

SOURCES: GraphSet = {
    **{name: (name, {}) for name in ("dblp", "aminer", "citeseer", "pubmed")},
    # Neighbours often differ in class on these two.
    "tolokers": ("sources/tolokers.npz", {}),
    "minesweeper": ("wild/minesweeper.npz", {}),
}
GRAPH_SETS: dict[str, GraphSet] = {
    "design": {
        "acm": ("acm", {}),
        "cora": ("cora", {}),
        "photo": ("files/amazon_photo.npz", {}),
        "actor": ("files/actor.npz", {}),
        "squirrel": ("sources/squirrel.npz", {}),
        "roman_empire": ("wild/roman_empire.npz", {}),
    },
    "reserved": {
        "twitch": ("files/twitch", {"label_column": "mature"}),
        "airports": ("files/airports", {}),
        "air_routes": (
            "files/air_routes",
            {"target": "airport", "label_column": "country", "unlabelled": ""},
        ),
        "polblogs": ("files/polblogs.gml", {}),
        "cora_authors": ("wild/cora_authors", {"target": "authors"}),
        "telegram": ("wild/telegram.npz", {}),
        "weibo": ("wild/weibo", {}),
        "citeseer_text": ("wild/citeseer_text", {}),
    },
}
"""Choices were made on `design`; `reserved` is for one final check."""
BUDGET, MIN_NODES_FOR_BUDGET = 100, 400
"""A smaller graph has too small a pool, and keeps the protocol's budget."""
Scores = list[np.ndarray]
"""For each graph, an array of shape (training_count, seed_count)."""


class TrainingSpec(NamedTuple):
    agent: str
    max_training_count: int = 3
    classifier: str = "bayes"


TRAININGS = {
    "metra": [TrainingSpec("metra")],
    "ppo": [TrainingSpec("ppo")],
    "others": [TrainingSpec(name, 1) for name in ("gpa", "dqn", "group-ppo")],
    "hgnn": [TrainingSpec("metra", classifier="hgnn")],
}


@dataclass
class Study:
    """Trains and evaluates under `output_directory`, where finished work is reused."""

    output_directory: Path
    graph_set: str
    seed_count: int
    workers: int | None
    episodes: int | None
    is_quick: bool

    @cached_property
    def graphs(self) -> dict[str, alenv.Graph]:
        return self._load_graphs(GRAPH_SETS[self.graph_set])

    @cached_property
    def source_graphs(self) -> dict[str, alenv.Graph]:
        return self._load_graphs(SOURCES)

    def _load_graphs(self, graph_set: GraphSet) -> dict[str, alenv.Graph]:
        if self.is_quick:
            return {"tiny": alenv.load_graph(TINY_GRAPH)}
        data = Path(os.environ.get("ALENV_DATA", ""))
        return {
            name: alenv.load_graph(data / path if "/" in path else path, **options)
            for name, (path, options) in graph_set.items()
        }

    def train(self, spec: TrainingSpec, seed: int) -> Path:
        directory = self.output_directory / "trained" / f"{spec.agent}-{spec.classifier}-{seed}"
        sources, episodes = self.source_graphs, 8 if self.is_quick else self.episodes
        alenv.train(
            spec.agent, sources, spec.classifier, episodes=episodes, seed=seed, out=directory
        )
        return directory

    def evaluate(
        self, agents: Mapping[str, Any], classifier: str = "bayes", metric: str = "micro_f1"
    ) -> Scores:
        """Return the areas under the curves of `agents`, which are trainings of one agent."""

        def compute_areas(name: str, graph_name: str) -> np.ndarray:
            graph = self.graphs[graph_name]
            rows = alenv.evaluate(
                {name: agents[name]},
                {graph_name: graph},
                classifier,
                seeds=self.seed_count,
                budget=BUDGET if graph.num_nodes >= MIN_NODES_FOR_BUDGET else None,
                out=self.output_directory / "results" / f"{name}-{classifier}" / graph_name,
                workers=self.workers,
            )
            curves = rows.pivot(index="seed", columns="labels", values=metric)
            return 100 * compute_area(curves.to_numpy(), curves.columns.to_numpy())

        return [np.stack([compute_areas(name, graph) for name in agents]) for graph in self.graphs]

    def format_gains(self, scores: Scores, baseline: Scores) -> dict[str, str]:
        """Return a table row: the gain on each graph, and the mean with its 95% interval."""
        gains = [
            first.mean() - second.mean() for first, second in zip(scores, baseline, strict=True)
        ]
        mean = estimate_gain(scores, baseline)
        cells = {name: f"{gain:+.1f}" for name, gain in zip(self.graphs, gains, strict=True)}
        return cells | {"Mean": f"{mean.value:+.2f} ± {mean.half_width:.2f}"}


def compare_with_random(study: Study, spec: TrainingSpec, training_count: int) -> dict[str, Any]:
    """Return table rows for `variance`, the trained agent and the untrained one."""
    seeds = range(min(spec.max_training_count, training_count))
    directories = [study.train(spec, seed) for seed in seeds]
    variants: dict[str, dict[str, Any]] = {
        "variance": {"variance": "variance"},
        spec.agent: {path.name: path for path in directories},
    }
    if spec.agent == "metra":
        variants["metra(adapt=False)"] = {
            f"{path.name}-unadapted": f"{path}(adapt=False)" for path in directories
        }
    variants[f"{spec.agent}, untrained"] = {f"{spec.agent}-untrained": alenv.make_agent(spec.agent)}
    random = study.evaluate({"random": "random"}, spec.classifier)
    scores = {title: study.evaluate(agents, spec.classifier) for title, agents in variants.items()}

    def format_shares(areas: Scores) -> str:
        gains = np.mean(areas, axis=(0, 2)) - np.mean(random)
        shares = gains / (np.mean(scores["variance"]) - np.mean(random))
        each = f" ({', '.join(f'{100 * share:.0f}' for share in shares)})"
        return f"{shares.mean():.0%}" + (each if len(shares) > 1 else "")

    return {
        title: study.format_gains(areas, random) | {"Share": format_shares(areas)}
        for title, areas in scores.items()
    }


def main(arguments: list[str] | None = None) -> None:
    parser = make_study_parser("benchmarks.learning", __doc__, TRAININGS, seed_count=12)
    parser.add_argument("--trainings", type=int, default=3, help="the maximum for one agent")
    parser.add_argument("--episodes", type=int, help="of a training; by default the agent's own")
    parser.add_argument("--graphs", choices=list(GRAPH_SETS), default="design")
    options = parser.parse_args(arguments)
    seed_count = 2 if options.quick else options.seeds
    study = Study(
        options.out, options.graphs, seed_count, options.workers, options.episodes, options.quick
    )
    for part in options.parts:
        rows: dict[str, Any] = {}
        for spec in TRAININGS[part]:
            rows |= compare_with_random(study, spec, options.trainings)
        print(format_markdown(part, pd.DataFrame(rows).T), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
