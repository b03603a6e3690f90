"""Every agent's area, gain and rank, on each graph and across graphs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from alenv.experiments.columns import EPISODE_COLUMNS, METRICS, Metric, find_metric_columns
from alenv.reporting import statistics
from alenv.reporting.curves import Panel, build_panels, get_scored_split, select_baseline
from alenv.reporting.reading import NAME_SECTIONS, REQUIRED_COLUMNS
from alenv.reporting.statistics import MeanEstimate
from alenv.utils.errors import InputError, make_unknown_name_error
from alenv.utils.text import format_list

REPORT_COLUMNS = [
    *("agent", "area", "area_low", "area_high"),
    *("gain", "p_value", "mean_rank", "labels_saved"),
]
EXTRA_COLUMNS = ["gain_low", "gain_high", "wins", "final", "final_low", "final_high"]
TIE_TOLERANCE = 1e-9
"""Mean scores that are closer than this differ only by rounding."""


@dataclass(frozen=True)
class Rankings:
    results: pd.DataFrame
    baseline: str
    metric: str
    overall: pd.DataFrame
    """One row for each agent, best first. An agent that lacks a graph has no figures."""
    by_panel: list[tuple[Panel, pd.DataFrame]]
    """The same columns for each graph and classifier."""


def rank_agents(results: pd.DataFrame, baseline: str | None, metric: str | None) -> Rankings:
    """Compare the agents of a results table. See `compare` for the arguments."""
    metric = _validate_table(results, metric)
    # pandas reads a name such as 2024 as a number.
    results = results.astype(dict.fromkeys(NAME_SECTIONS, str))
    baseline, agents = str(select_baseline(results, baseline)), list(results["agent"].unique())
    panels = [_select_complete_curves(panel) for panel in build_panels(results, [metric])]
    missing_graphs = {
        agent: list(dict.fromkeys(panel.graph for panel in panels if agent not in panel.curves))
        for agent in agents
    }
    if missing_graphs[baseline]:
        raise InputError(
            f"The baseline {baseline} was not evaluated on "
            f"{format_list(missing_graphs[baseline])}. Evaluate it there, or choose another."
        )
    remarks = list(_list_remarks(results, missing_graphs))
    shared_panels = _keep_shared_trainings(panels, remarks)
    seed_masks = _find_shared_seeds(shared_panels, remarks)
    comparison = _Comparison(baseline, METRICS[metric], seed_masks)
    by_panel = [(panel, comparison.rank([panel], list(panel.curves))) for panel in panels]
    overall = comparison.rank(shared_panels, [name for name in agents if not missing_graphs[name]])
    overall = overall.set_index("agent").reindex(agents).reset_index()
    overall = overall.sort_values("area", ascending=False, kind="stable", ignore_index=True)
    overall.attrs = {"baseline": baseline, "remarks": remarks}
    return Rankings(results, baseline, metric, overall, by_panel)


def describe_trainings(agent: str, count: int) -> str:
    return f"{agent} is the mean of {count} trainings, whose variance is in its intervals."


def _validate_table(results: pd.DataFrame, metric: str | None) -> str:
    if missing := [column for column in REQUIRED_COLUMNS if column not in results]:
        raise InputError(
            f"The table lacks {', '.join(missing)}. Pass the table that evaluate() returns."
        )
    key_columns = [*EPISODE_COLUMNS, "labels"]
    if results.empty or results[key_columns].isna().any(axis=None):
        raise InputError(f"The table must have rows, each with {', '.join(key_columns)}.")
    get_scored_split(results)
    if metric not in (None, *(metrics := find_metric_columns(results))):
        raise make_unknown_name_error("metric", metric, metrics)
    return metric or metrics[0]


def _select_complete_curves(panel: Panel) -> Panel:
    """Check that every curve has every point, and drop the axis of the only column."""
    if len(panel.budget_points) < 2:
        raise InputError(f"{panel.graph} has scores at one label count only. A curve needs two.")
    curves = {agent: values[:, :, 0] for agent, values in panel.curves.items()}
    for agent, values in curves.items():
        is_expected = _find_episodes(values)[..., None] | np.isnan(values).all()
        for _, seed_index, point_index in np.argwhere(is_expected & ~np.isfinite(values)):
            raise InputError(
                f"{agent} has no score at {panel.budget_points[point_index]} labels on "
                f"{panel.graph} with {panel.classifier}, seed {panel.seeds[seed_index]}. Restore "
                "the rows, and do not concatenate runs with different settings."
            )
    return panel._replace(curves=curves)


def _find_episodes(curves: np.ndarray) -> np.ndarray:
    """Return a mask of shape (training_count, seed_count)."""
    return ~np.isnan(curves).all(axis=-1)


def _keep_shared_trainings(panels: list[Panel], remarks: list[str]) -> list[Panel]:
    """Mask each agent's trainings that were not evaluated on all its graphs."""
    keep_masks = {}
    for agent in dict.fromkeys(agent for panel in panels for agent in panel.curves):
        masks = [_find_episodes(p.curves[agent]).any(axis=1) for p in panels if agent in p.curves]
        keep_masks[agent] = np.all(masks, axis=0)
        count, total = keep_masks[agent].sum(), np.any(masks, axis=0).sum()
        if not count:
            raise InputError(f"No training of {agent} was evaluated on all its graphs.")
        if count < total:
            remarks.append(
                f"Only {count} of the {total} trainings of {agent} count across graphs: the "
                "others were not evaluated on all its graphs."
            )
        if count > 1:
            remarks.append(describe_trainings(agent, count))
    return [
        panel._replace(
            curves={
                agent: np.where(keep_masks[agent][:, None, None], curves, np.nan)
                for agent, curves in panel.curves.items()
            }
        )
        for panel in panels
    ]


def _find_shared_seeds(panels: list[Panel], remarks: list[str]) -> dict[str, np.ndarray]:
    """Return for each graph a mask of the seeds that every training of every agent has."""
    masks: dict[str, list[tuple[str, np.ndarray]]] = {}
    for panel in panels:
        for agent, curves in panel.curves.items():
            episodes = _find_episodes(curves)
            is_complete = episodes[episodes.any(axis=1)].all(axis=0)
            masks.setdefault(panel.graph, []).append((agent, is_complete))
    shared = {graph: np.all([mask for _, mask in pairs], axis=0) for graph, pairs in masks.items()}
    for graph, mask in shared.items():
        incomplete = format_list(
            dict.fromkeys(agent for agent, seeds in masks[graph] if not seeds.all())
        )
        if not mask.any():
            raise InputError(
                f"On {graph} no seed was evaluated for every agent. Evaluate {incomplete} on the "
                "same seeds."
            )
        if incomplete:
            remarks.append(
                f"On {graph}, areas and ranks use only {mask.sum()} of {len(mask)} seeds: the "
                f"others are missing for {incomplete}. A gain uses all that the baseline shares."
            )
    if single := [graph for graph, mask in shared.items() if mask.sum() < 2]:
        remarks.append(
            f"Intervals and tests need two seeds, and there is one on {format_list(single)}."
        )
    return shared


def _list_remarks(results: pd.DataFrame, missing_graphs: dict[str, list[str]]) -> Iterator[str]:
    for agent, note in results.attrs.get("notes", {}).items():
        if agent in missing_graphs:
            yield f"{agent} {note}."
    yield from results.attrs.get("failures", [])
    yield from results.attrs.get("remarks", [])
    for agent, graphs in missing_graphs.items():
        if graphs:
            yield f"{agent} has no scores on {format_list(graphs)}, so no figures across graphs."


@dataclass(frozen=True)
class _Comparison:
    baseline: str
    metric: Metric
    seed_masks: dict[str, np.ndarray]
    """For each graph, the seeds that all agents have."""

    def rank(self, panels: Sequence[Panel], agents: Sequence[str]) -> pd.DataFrame:
        rows = [self._compute_row(panels, agent) for agent in agents]
        table = pd.DataFrame(rows, columns=[*REPORT_COLUMNS, *EXTRA_COLUMNS])
        # Equal curves must tie, in whatever order their scores were summed.
        areas = np.round(np.array([row["graph_areas"] for row in rows]) / TIE_TOLERANCE)
        table["mean_rank"] = pd.DataFrame(-areas).rank().mean(axis=1, skipna=False)
        table["wins"] = (areas == areas.max(axis=0)).sum(axis=1)
        table["p_value"] = statistics.adjust_p_values(table["p_value"].to_numpy(float))
        return table

    def _compute_row(self, panels: Sequence[Panel], agent: str) -> dict[str, object]:
        def compute_areas(name: str) -> list[np.ndarray]:
            return _map_graphs(
                panels, lambda p: statistics.compute_area(p.curves[name], p.budget_points)
            )

        gain = statistics.estimate_gain(compute_areas(agent), compute_areas(self.baseline))
        areas = _map_graphs(
            panels, lambda p: statistics.compute_area(self._get_curves(p, agent), p.budget_points)
        )
        final_scores = _map_graphs(panels, lambda panel: self._get_curves(panel, agent)[..., -1])
        minimum, maximum = self.metric.minimum, self.metric.maximum
        return {
            "agent": agent,
            **_to_interval("area", statistics.estimate_mean(areas), minimum, maximum),
            **_to_interval("gain", gain, minimum - maximum, maximum - minimum),
            **_to_interval("final", statistics.estimate_mean(final_scores), minimum, maximum),
            "p_value": np.nan if agent == self.baseline else float(gain.p_value),
            "labels_saved": np.mean(_map_graphs(panels, lambda p: self._count_saved(p, agent))),
            "graph_areas": [float(statistics.estimate_mean([area]).value) for area in areas],
        }

    def _get_curves(self, panel: Panel, agent: str) -> np.ndarray:
        return panel.curves[agent][:, self.seed_masks[panel.graph]]

    def _count_saved(self, panel: Panel, agent: str) -> float:
        """Count the labels by which the agent reaches the lower of the final scores sooner."""
        curve, baseline_curve = (
            statistics.average_present(self._get_curves(panel, name), axis=(0, 1))
            for name in (agent, self.baseline)
        )
        target = min(curve[-1], baseline_curve[-1])

        def count_labels(scores: np.ndarray) -> float:
            index = int(np.argmax(scores >= target - TIE_TOLERANCE))
            segment = slice(max(index - 1, 0), index + 1)
            return float(np.interp(target, scores[segment], panel.budget_points[segment]))

        return count_labels(baseline_curve) - count_labels(curve)


def _map_graphs(
    panels: Sequence[Panel], function: Callable[[Panel], np.ndarray | float]
) -> list[np.ndarray]:
    """A graph's classifiers share each seed's split, so they are averaged, not counted apart."""
    graphs = dict.fromkeys(panel.graph for panel in panels)
    return [np.mean([function(p) for p in panels if p.graph == graph], axis=0) for graph in graphs]


def _to_interval(
    name: str, estimate: MeanEstimate, minimum: float, maximum: float
) -> dict[str, float]:
    # With few seeds an interval can exceed the range of the score.
    low, high = np.clip(estimate.value + np.array([-1, 1]) * estimate.half_width, minimum, maximum)
    return {name: float(estimate.value), f"{name}_low": low, f"{name}_high": high}
