"""From a results table to arrays of learning curves that are aligned by seed and training."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from alenv.experiments.columns import GROUP_COLUMNS, SCORED_ON, TEST, TRAIN_SEED
from alenv.utils.errors import InputError, make_unknown_name_error


class Panel(NamedTuple):
    """The learning curves of one graph under one classifier."""

    graph: str
    classifier: str
    seeds: pd.Index
    """The same in all panels of a graph."""
    budget_points: np.ndarray
    """The label counts at which scores were taken, ascending."""
    curves: dict[str, np.ndarray]
    """For each agent, shape (training_count, seed_count, column_count, point_count). NaN marks a
    missing score. The training axis is the same in all panels."""


def build_panels(results: pd.DataFrame, columns: Sequence[str]) -> list[Panel]:
    """Arrange the given columns of a results table, in order of first appearance.

    Raises:
        InputError: If two rows describe the same point of one episode.
    """
    results = add_train_seed_column(results)
    point_columns = [*GROUP_COLUMNS, "agent", "seed", TRAIN_SEED, "labels"]
    for row in results[results.duplicated(point_columns)].head(1).itertuples():
        raise InputError(
            f"{row.agent} has two scores at {row.labels} labels on {row.graph} with "
            f"{row.classifier}, seed {row.seed}. Do not concatenate runs that overlap."
        )
    train_seeds, panels = pd.Index(results[TRAIN_SEED].unique()), []
    seeds_by_graph = results.groupby("graph", sort=False)["seed"].unique()
    for (graph, classifier), rows in results.groupby(GROUP_COLUMNS, sort=False):
        seeds = pd.Index(seeds_by_graph[graph])
        agent_indices, agents = pd.factorize(rows["agent"])
        budget_points, point_indices = np.unique(rows["labels"], return_inverse=True)
        shape = len(agents), len(train_seeds), len(seeds), len(columns), len(budget_points)
        curves = np.full(shape, np.nan)
        episode_indices = train_seeds.get_indexer(rows[TRAIN_SEED]), seeds.get_indexer(rows["seed"])
        curves[agent_indices, *episode_indices, :, point_indices] = rows[[*columns]].to_numpy(float)
        curves_by_agent = dict(zip(agents, curves, strict=True))
        panels.append(Panel(graph, classifier, seeds, budget_points, curves_by_agent))
    return panels


def add_train_seed_column(results: pd.DataFrame) -> pd.DataFrame:
    """Return the table with `train_seed`, which is 0 for an agent with at most one training."""
    train_seeds = results[TRAIN_SEED].fillna(0).astype(int) if TRAIN_SEED in results else 0
    return results.assign(**{TRAIN_SEED: train_seeds})


def select_baseline(results: pd.DataFrame, baseline: str | None) -> str | None:
    """Select `baseline`, else the evaluation's, else `random`, else the first agent.

    Returns:
        The agent's name; None if the table is empty.
    """
    agents = list(results["agent"].unique())
    if baseline is not None and baseline not in agents:
        raise make_unknown_name_error("baseline", baseline, agents)
    candidates = (baseline, results.attrs.get("baseline"), "random", *agents)
    return next((name for name in candidates if name in agents), None)


def get_scored_split(results: pd.DataFrame) -> str:
    """Return whether the table holds `test` or `validation` scores."""
    splits = set(results[SCORED_ON].fillna(TEST)) if SCORED_ON in results else set()
    if len(splits) > 1:
        raise InputError("The table mixes test and validation scores; pass only one of them.")
    return splits.pop() if splits else TEST
