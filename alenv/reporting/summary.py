"""The figures for each graph and classifier: means along the curves, and gains in area."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from alenv.experiments.columns import GROUP_COLUMNS, SCORED_ON, TRAIN_SEED, find_metric_columns
from alenv.reporting import statistics
from alenv.reporting.curves import Panel, build_panels, get_scored_split, select_baseline
from alenv.reporting.statistics import MeanEstimate

type Columns = dict[str, object]


def summarise(results: pd.DataFrame, baseline: str | None = None) -> pd.DataFrame:
    """Average the scores over seeds and trainings at each number of labels.

    Args:
        results: The table of `evaluate` or `read_results`.
        baseline: The agent that gains are measured from. By default the evaluation's, else
            `random`, else the first.

    Returns:
        The rows of `summary.csv`, one for each graph, classifier, agent and number of labels. Each
        score has a `_gain` over the baseline on the same seeds, and each of the two has a `_ci`,
        half the width of its 95% interval.

    Raises:
        InputError: If `baseline` is unknown, or the table repeats an episode or has no scores.
    """
    metrics, baseline = find_metric_columns(results), select_baseline(results, baseline)
    gain_names, notes = [f"{metric}_gain" for metric in metrics], results.attrs.get("notes", {})
    parts = []
    for panel in build_panels(results, [*metrics, "replaced", "seconds"]):
        scores = {agent: curves[:, :, :-2] for agent, curves in panel.curves.items()}
        for agent, curves in panel.curves.items():
            replaced, seconds = statistics.average_present(curves[:, :, -2:], axis=(0, 1))
            columns = {
                **_identify_rows(panel, agent, scores[agent]),
                **_to_columns(metrics, statistics.estimate_mean([scores[agent]])),
                **_to_columns(gain_names, _estimate_gain(scores, agent, baseline)),
                **{"baseline": baseline, "replaced": replaced, "seconds": seconds},
            }
            part = pd.DataFrame(columns | {"note": notes.get(agent, "")})
            part.insert(len(GROUP_COLUMNS) + 1, "labels", panel.budget_points)
            parts.append(part[part["seeds"] > 0])
    summary = _concatenate(parts, results)
    return (
        summary.assign(**{SCORED_ON: get_scored_split(results)})
        if SCORED_ON in results
        else summary
    )


def mean_gains(results: pd.DataFrame, baseline: str | None = None) -> pd.DataFrame:
    """Compute each agent's gain over the baseline in the area under its learning curve.

    The area is the curve's mean height by the trapezoid rule. These are the gains of
    `summary.txt`, and of a report for the same graph.

    Args:
        results: The table of `evaluate` or `read_results`.
        baseline: As for `summarise`.

    Returns:
        One row for each graph, classifier and agent, with `_gain` and `_gain_ci` for each score.

    Raises:
        InputError: As `summarise`.
    """
    metrics, baseline = find_metric_columns(results), select_baseline(results, baseline)
    gain_names, parts = [f"{metric}_gain" for metric in metrics], []
    for panel in build_panels(results, metrics):
        areas = {
            agent: statistics.compute_area(curves, panel.budget_points)[..., None]
            for agent, curves in panel.curves.items()
        }
        for agent in areas:
            gains = _to_columns(gain_names, _estimate_gain(areas, agent, baseline))
            parts.append(pd.DataFrame(_identify_rows(panel, agent, areas[agent]) | gains))
    return _concatenate(parts, results)


def _estimate_gain(scores: dict[str, np.ndarray], agent: str, baseline: str | None) -> MeanEstimate:
    reference = scores[baseline] if baseline in scores else np.full_like(scores[agent], np.nan)
    return statistics.estimate_gain([scores[agent]], [reference])


def _identify_rows(panel: Panel, agent: str, scores: np.ndarray) -> Columns:
    is_present = ~np.isnan(scores).all(axis=2)
    return {
        **{"graph": panel.graph, "classifier": panel.classifier, "agent": agent},
        "seeds": is_present.any(axis=0).sum(axis=0),
        "trainings": is_present.any(axis=1).sum(axis=0),
    }


def _to_columns(names: Sequence[str], estimate: MeanEstimate) -> Columns:
    columns: Columns = {}
    for name, value, half_width in zip(names, estimate.value, estimate.half_width, strict=True):
        columns |= {name: value, f"{name}_ci": half_width}
    return columns


def _concatenate(parts: list[pd.DataFrame], results: pd.DataFrame) -> pd.DataFrame:
    if not parts:
        return pd.DataFrame(columns=[*GROUP_COLUMNS, "agent", "seeds"])
    table = pd.concat(parts, ignore_index=True)
    return table if TRAIN_SEED in results else table.drop(columns="trainings")
