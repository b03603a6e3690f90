"""The resumable trainings and evaluations of the papers' experiments."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from joblib import Parallel, delayed

import alenv
from benchmarks.harness import TINY_GRAPH


class TrainingRun(NamedTuple):
    agent: str
    source: str
    classifier: str
    seed: int
    episodes: int


@dataclass
class Study:
    output_directory: Path
    seed_count: int
    training_count: int
    metra_variants: Sequence[str]
    workers: int | None
    is_quick: bool

    def select[Item](self, items: Iterable[Item]) -> list[Item]:
        """Select all items, or in a quick run the first."""
        return list(items)[: 1 if self.is_quick else None]

    def train(self, runs: Sequence[TrainingRun]) -> dict[TrainingRun, Path]:
        """Train one agent on each worker, and return the checkpoints. Each training resumes."""
        checkpoints = {
            run: self.output_directory / "trained" / "-".join(map(str, run)) for run in runs
        }
        Parallel(self.workers or -1)(
            delayed(_train)(run, path, self.is_quick) for run, path in checkpoints.items()
        )
        return checkpoints

    def evaluate(
        self,
        name: str,
        agents: Sequence[str] | Mapping[str, str],
        graph: str,
        **arguments: Any,
    ) -> pd.DataFrame:
        """Evaluate in the subdirectory `name`. `arguments` go to `alenv.evaluate`."""
        if self.is_quick and arguments.get("protocol") == "doctor":
            arguments |= {"protocol": "metra", "initial_labels": 3, "budget": 5}
        results = alenv.evaluate(
            agents,
            {graph: TINY_GRAPH if self.is_quick else graph},
            seeds=self.seed_count,
            out=self.output_directory / name,
            workers=self.workers,
            progress=True,
            **arguments,
        )
        if failures := results.attrs["failures"]:
            raise RuntimeError("\n".join(failures))
        return results


def _train(run: TrainingRun, directory: Path, is_quick: bool) -> None:
    alenv.train(
        run.agent,
        TINY_GRAPH if is_quick else run.source,
        run.classifier,
        episodes=2 if is_quick else run.episodes,
        budget=40 if is_quick else None,
        seed=run.seed,
        out=directory,
        workers=1,
        progress=True,
    )


def concatenate_results(parts: list[pd.DataFrame]) -> pd.DataFrame:
    results = pd.concat(parts, ignore_index=True)
    results.attrs = {"notes": {k: v for part in parts for k, v in part.attrs["notes"].items()}}
    return results


def select_final_rows(results: pd.DataFrame) -> pd.DataFrame:
    """Select the rows at which the budget is spent."""
    return results[results["labels"] == results.groupby("graph")["labels"].transform("max")]
