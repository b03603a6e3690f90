"""The text and tables of a summary or report, as plain strings that each format escapes."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from alenv.experiments.columns import GROUP_COLUMNS, METRICS, VALIDATION, find_metric_columns
from alenv.reporting.curves import Panel, get_scored_split
from alenv.reporting.rankings import Rankings, describe_trainings
from alenv.reporting.statistics import CONFIDENCE
from alenv.reporting.summary import mean_gains, summarise
from alenv.utils.text import make_printable, truncate_text

MAX_SUMMARY_COLUMNS = 4
MAX_GRAPHS_PER_TABLE = 4
"""As many columns as fit on a page."""
MAX_SETTING_LENGTH = 80
"""An oracle's description can hold a cost for every node."""

type TextTable = list[list[str]]
"""The first row is the header, and the first column holds the agents."""
type Row = Mapping[str, Any]


class Section(NamedTuple):
    heading: str
    explanation: str
    tables: list[TextTable]


class Document(NamedTuple):
    title: str
    settings: str
    sections: list[Section]
    remarks: list[str]


def summary_text(results: pd.DataFrame, baseline: str | None = None) -> str:
    """Format the scores and gains for each graph and classifier, as in `summary.txt`.

    Args:
        results: The table of `evaluate` or `read_results`.
        baseline: As for `summarise`.

    Returns:
        Plain-text tables, followed by notes on agents and any failures.

    Raises:
        InputError: As `summarise`.
    """
    metrics, blocks = find_metric_columns(results), []
    gains = mean_gains(results, baseline).set_index([*GROUP_COLUMNS, "agent"]).to_dict("index")
    unit = "percent" if all(METRICS[metric].scale == 100 for metric in metrics) else "scores"
    for (graph, classifier), rows in summarise(results, baseline).groupby(
        GROUP_COLUMNS, sort=False
    ):
        seed_count = rows["seeds"].max()
        blocks.append(
            make_printable(f"{graph} with {classifier}, {_format_seed_count(seed_count)}: ")
            + f"{unit}{_format_split(results)} by number of labels, ± {CONFIDENCE:.0%} interval"
        )
        agent_gains = {agent: gains[graph, classifier, agent] for agent in rows["agent"].unique()}
        blocks += [_align(_build_summary_table(rows, agent_gains, metric)) for metric in metrics]
        remarks = [
            f"gain: in the curve's mean height, over {rows['baseline'].iloc[0]} on the same seeds."
        ]
        for row in rows.drop_duplicates("agent").itertuples():
            if row.note:
                remarks.append(f"{row.agent} {row.note}.")
            if row.seeds < seed_count:
                remarks.append(f"{row.agent} has only {row.seeds} of the seeds.")
            if getattr(row, "trainings", 1) > 1:
                remarks.append(describe_trainings(row.agent, row.trainings))
        blocks.append("\n".join(map(make_printable, remarks)))
    if failures := results.attrs.get("failures"):
        blocks.append("\n".join(map(make_printable, failures)))
    return "\n\n".join(blocks)


def _build_summary_table(rows: pd.DataFrame, gains: Mapping[str, Row], metric: str) -> TextTable:
    budget_points, scale = _select_budget_points(sorted(set(rows["labels"]))), METRICS[metric].scale

    def format_cell(row: Row, column: str, sign: str = "") -> str:
        mean, half_width = _format_score(scale * row[column], sign), scale * row[f"{column}_ci"]
        return mean if np.isnan(half_width) else f"{mean} ±{half_width:.1f}"

    table = [[METRICS[metric].title, *map(str, budget_points), "gain", "replaced"]]
    for agent, agent_rows in rows.groupby("agent", sort=False):
        points = agent_rows.set_index("labels").reindex(budget_points).to_dict("records")
        is_baseline = agent == agent_rows["baseline"].iloc[0]
        gain = "" if is_baseline else format_cell(gains[agent], f"{metric}_gain", "+")
        replaced = f"{agent_rows['replaced'].iloc[-1]:.1%}"
        table.append([agent, *(format_cell(point, metric) for point in points), gain, replaced])
    return table


def _select_budget_points(budget_points: list[int]) -> list[int]:
    """Select the points at the quarters of the budget, or just below them."""
    points = budget_points[1:] or budget_points
    if len(points) <= MAX_SUMMARY_COLUMNS:
        return points
    limits = (
        points[-1] * (index + 1) / MAX_SUMMARY_COLUMNS for index in range(MAX_SUMMARY_COLUMNS)
    )
    return sorted({max((p for p in points if p <= limit), default=points[0]) for limit in limits})


def build_document(rankings: Rankings) -> Document:
    """Build the content of a report."""
    metric, baseline = METRICS[rankings.metric], rankings.baseline
    score, scale = metric.title + metric.format_unit(" in percent"), metric.scale
    overall = Section(
        "Across graphs",
        f"Area is the mean height of the learning curve, as {score}. Gain is the difference in "
        f"area from {baseline} on the same seeds. Brackets hold {CONFIDENCE:.0%} Student's t "
        "intervals, stratified by graph. p is from the matching paired test, with Holm's "
        "correction. Rank is the mean over the graphs, and a win is a first place. Saved is the "
        f"mean number of labels by which an agent reaches the same score sooner than {baseline}.",
        [_build_overall_table(rankings, scale)],
    )
    areas = Section(
        "Area on each graph",
        f"Brackets hold the gain over {baseline}. A star marks p below {1 - CONFIDENCE:.2f}, with "
        "Holm's correction within the column.",
        list(_build_graph_tables(rankings, lambda row: _format_area(row, baseline, scale))),
    )
    final_scores = Section(
        "Score at the full budget",
        f"{score}, with its {CONFIDENCE:.0%} interval.",
        list(_build_graph_tables(rankings, lambda row: _format_interval(row, "final", scale))),
    )
    sections, remarks = [overall, areas, final_scores], rankings.overall.attrs["remarks"]
    return Document("Agents compared", _format_settings(rankings), sections, remarks)


def render_plain_text(document: Document) -> str:
    """Render the first table and the remarks for a terminal."""
    remarks = "\n".join(map(make_printable, document.remarks))
    blocks = [make_printable(document.settings), _align(document.sections[0].tables[0]), remarks]
    return "\n\n".join(filter(None, blocks))


def _align(table: TextTable) -> str:
    """Align the first column to the left, and the others to the right."""
    rows = [list(map(make_printable, row)) for row in table]
    name_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "  ".join([name.ljust(name_width), *map(str.rjust, cells, widths, strict=True)])
        for name, *cells in rows
    )


def _format_settings(rankings: Rankings) -> str:
    panels, attrs = [panel for panel, _ in rankings.by_panel], rankings.results.attrs
    graphs_by_extent: dict[str, dict[str, None]] = {}
    for panel in panels:
        first, *_, last = panel.budget_points
        extent = f"{first} to {last} labels, {_format_seed_count(len(panel.seeds))}"
        graphs_by_extent.setdefault(extent, {})[panel.graph] = None
    suites = [_format_suite(*item) for item in attrs.get("suites", {}).items()]
    settings = {
        **({"suite": "; ".join(suites)} if suites else {}),
        "score": METRICS[rankings.metric].title + _format_split(rankings.results),
        "baseline": rankings.baseline,
        "classifier": ", ".join(dict.fromkeys(panel.classifier for panel in panels)),
        **{
            k: truncate_text(v, MAX_SETTING_LENGTH) for k, v in attrs.get("environment", {}).items()
        },
        "graphs": "; ".join(f"{', '.join(names)} ({k})" for k, names in graphs_by_extent.items()),
    }
    return " ".join(f"{k.replace('_', ' ').capitalize()}: {v}." for k, v in settings.items())


def _format_suite(name: str, suite: Mapping[str, Any]) -> str:
    changed = ", ".join(map(str, suite.get("changed", ())))
    return f"{name}, version {suite.get('version')}" + (changed and f", with other {changed}")


def _format_split(results: pd.DataFrame) -> str:
    return " on validation nodes" if get_scored_split(results) == VALIDATION else ""


def _format_seed_count(count: int) -> str:
    return f"{count} seeds" if count > 1 else "1 seed"


def _build_overall_table(rankings: Rankings, scale: int) -> TextTable:
    table = [["Agent", "Area", "Gain", "p", "Rank", "Wins", "Saved"]]
    for row in rankings.overall.to_dict("records"):
        is_baseline = row["agent"] == rankings.baseline
        table.append(
            [
                row["agent"],
                _format_interval(row, "area", scale),
                "baseline" if is_baseline else _format_interval(row, "gain", scale, "+"),
                "<0.001" if row["p_value"] < 0.001 else _format_number(row["p_value"], ".3f"),
                _format_number(row["mean_rank"], ".1f"),
                _format_number(row["wins"], ".0f"),
                "" if is_baseline else _format_score(row["labels_saved"]),
            ]
        )
    return table


def _build_graph_tables(
    rankings: Rankings, format_cell: Callable[[Row], str]
) -> Iterator[TextTable]:
    agents = list(rankings.overall["agent"])
    has_several_classifiers = len({panel.classifier for panel, _ in rankings.by_panel}) > 1

    def build_column(panel: Panel, table: pd.DataFrame) -> list[str]:
        cells = {row["agent"]: format_cell(row) for row in table.to_dict("records")}
        heading = f"{panel.graph}, {panel.classifier}" if has_several_classifiers else panel.graph
        return [heading, *(cells.get(agent, "") for agent in agents)]

    columns = [build_column(panel, table) for panel, table in rankings.by_panel]
    for start in range(0, len(columns), MAX_GRAPHS_PER_TABLE):
        page = columns[start : start + MAX_GRAPHS_PER_TABLE]
        yield [list(row) for row in zip(["Agent", *agents], *page, strict=True)]


def _format_area(row: Row, baseline: str, scale: int) -> str:
    area, star = _format_score(scale * row["area"]), "*" if row["p_value"] < 1 - CONFIDENCE else ""
    gain = _format_score(scale * row["gain"], "+")
    return area if row["agent"] == baseline else f"{area} ({gain}{star})"


def _format_interval(row: Row, name: str, scale: int, sign: str = "") -> str:
    value, low, high = (
        _format_score(scale * row[name + end], sign) for end in ("", "_low", "_high")
    )
    return f"{value} ({low}, {high})" if low else value


def _format_score(value: float, sign: str = "") -> str:
    return _format_number(value, f"{sign}z.1f")


def _format_number(value: float, format_spec: str) -> str:
    return "" if np.isnan(value) else format(value, format_spec)
