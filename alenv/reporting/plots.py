"""Learning curves, training curves and gains. No window opens, and pyplot's state is untouched."""

import io
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from math import ceil
from os import PathLike
from pathlib import Path
from textwrap import fill
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from alenv.experiments.columns import GROUP_COLUMNS, METRICS, SCORED_ON, Metric, find_metric_columns
from alenv.reporting.rankings import Rankings
from alenv.reporting.statistics import CONFIDENCE
from alenv.reporting.summary import summarise
from alenv.utils.errors import make_unknown_name_error
from alenv.utils.files import write_atomically
from alenv.utils.text import make_printable, truncate_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

# The colour-blind-safe palette of Okabe and Ito, and two more.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288", "#882255")
MARKERS = "osD^vPX"
BASELINE_STYLE: dict[str, Any] = {"color": "#555555", "linestyle": "--"}
RC_PARAMS: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#ebebeb",
    "axes.axisbelow": True,
    "axes.edgecolor": "#888888",
    "axes.titlesize": 11,
    "font.size": 10,
    "legend.frameon": False,
    "text.parse_math": False,
    "text.usetex": False,
}
MAX_BANDS = 10
"""More confidence bands would cover the curves."""
MAX_NAME_LENGTH = 36
PANEL_INCHES = (4.0, 3.3)
GAINS_WIDTH_INCHES, GAINS_ROW_INCHES, GAINS_MARGIN_INCHES = 8, 0.3, 1.4


@contextmanager
def open_figure(
    panel_count: int, max_columns: int, path: str | PathLike[str] | None = None
) -> Iterator[tuple["Figure", list["Axes"]]]:
    """Yield a figure with a grid of panels in alenv's style, and then save it to `path`."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    row_count = ceil(panel_count / max_columns)
    column_count = ceil(panel_count / row_count)
    with rc_context(RC_PARAMS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        size = (PANEL_INCHES[0] * column_count, PANEL_INCHES[1] * row_count + 0.4)
        figure = Figure(size, dpi=120, layout="constrained")
        axes = [figure.add_subplot(row_count, column_count, i + 1) for i in range(panel_count)]
        for axis in axes:
            axis.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
        yield figure, axes
        if path is not None:
            with write_atomically(Path(path)) as temporary_path:
                figure.savefig(temporary_path)


def render_png(figure: "Figure", bbox_inches: str | None = None) -> bytes:
    """Render a figure as PNG."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(buffer := io.BytesIO(), format="png", bbox_inches=bbox_inches)
    return buffer.getvalue()


def plot_curves(
    results: pd.DataFrame,
    path: str | PathLike[str] | None = None,
    metrics: Sequence[str] | None = None,
    baseline: str | None = None,
    columns: int = 3,
) -> "Figure":
    """Plot learning curves, with 95% confidence bands for up to ten agents.

    Args:
        results: The table of `evaluate` or `read_results`.
        path: Where to save the figure, if anywhere.
        metrics: Columns of `summarise`. By default the scores, and the gain in the main one.
        baseline: As for `summarise`.
        columns: The maximum number of panels in a row.

    Returns:
        A figure with one panel for each graph, classifier and metric.

    Raises:
        InputError: If a metric or the baseline is unknown.
    """
    scores = find_metric_columns(results)
    gains = [f"{score}_gain" for score in scores]
    metrics = [*scores, gains[0]] if metrics is None else metrics
    for metric in set(metrics) - {*scores, *gains}:
        raise make_unknown_name_error("metric", metric, [*scores, *gains])
    summary = summarise(results, baseline)
    styles = _assign_styles(summary)
    panels = [(rows, m) for _, rows in summary.groupby(GROUP_COLUMNS, sort=False) for m in metrics]
    with open_figure(len(panels), columns, path) as (figure, axes):
        lines: dict[str, Line2D] = {}
        for axis, (rows, metric) in zip(axes, panels, strict=True):
            lines |= _draw_curves(axis, rows, metric, styles)
        notes = dict(zip(summary["agent"], summary["note"], strict=True))
        names = [
            make_printable(f"{name} ({notes[name]})" if notes[name] else name) for name in styles
        ]
        handles, legend_columns = [lines[name] for name in styles], _fit_columns(names, figure)
        figure.legend(handles, names, loc="outside lower center", ncols=legend_columns)
    return figure


def _assign_styles(summary: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """Give each agent one style for all panels."""
    agents, baseline = list(summary["agent"].unique()), summary["baseline"].iloc[0]
    styles = {
        agent: {"color": COLOURS[i % len(COLOURS)], "marker": MARKERS[i % len(MARKERS)], "ms": 3.5}
        for i, agent in enumerate(agent for agent in agents if agent != baseline)
    }
    return {agent: styles.get(agent, BASELINE_STYLE) for agent in agents}


def _draw_curves(
    axis: "Axes", rows: pd.DataFrame, column: str, styles: dict[str, dict[str, Any]]
) -> dict[str, "Line2D"]:
    lines, metric, is_gain = {}, METRICS[column.removesuffix("_gain")], column not in METRICS
    span = metric.maximum - metric.minimum
    limits = metric.scale * np.array((-span, span) if is_gain else (metric.minimum, metric.maximum))
    # The score without labels is at chance, and would compress the rest of the curve.
    for agent, curve in rows[rows["labels"] > 0].groupby("agent", sort=False):
        labels, mean = curve["labels"], metric.scale * curve[column]
        marker_step = max(len(labels) // 10, 1)
        (lines[agent],) = axis.plot(labels, mean, lw=1.7, markevery=marker_step, **styles[agent])
        if len(styles) <= MAX_BANDS:
            half_width = metric.scale * curve[f"{column}_ci"]
            low, high = (mean - half_width).clip(*limits), (mean + half_width).clip(*limits)
            axis.fill_between(labels, low, high, color=styles[agent]["color"], alpha=0.1, lw=0)
    first = rows.iloc[0]
    gain_label = f" gain over {first['baseline']}{metric.format_unit(' (points)')}"
    ylabel = metric.title + (gain_label if is_gain else metric.format_unit(" (%)"))
    title = ", ".join(str(first[name]) for name in (*GROUP_COLUMNS, SCORED_ON) if name in first)
    axis.set(xlabel="Labels", ylabel=make_printable(ylabel), title=make_printable(title))
    return lines


def _fit_columns(names: list[str], figure: "Figure") -> int:
    """Find the largest number of legend columns that fits the figure's width."""
    for column_count in range(len(names), 1, -1):
        height = ceil(len(names) / column_count)
        columns = [names[start : start + height] for start in range(0, len(names), height)]
        if sum(0.7 + 0.08 * max(map(len, column)) for column in columns) < figure.get_figwidth():
            return len(columns)
    return 1


def plot_training_log(log: pd.DataFrame, path: Path, main_score: str = "micro_f1") -> None:
    """Plot the holdout gain, and a running mean of each other column of `training.csv`."""
    columns = [name for name in log if name not in ("episode", "source", "gain", "gain_ci")]
    with open_figure(len(columns) + ("gain" in log), 2, path) as (_, axes):
        if "gain" in log:
            _draw_holdout_gain(axes.pop(0), log.dropna(subset="gain"), METRICS[main_score])
        has_few_sources = "source" in log and log["source"].nunique() <= len(COLOURS)
        for axis, column in zip(axes, columns, strict=True):
            is_by_source = column == "return" and has_few_sources
            groups = log.groupby("source", sort=False) if is_by_source else [("", log)]
            for (source, rows), colour in zip(groups, COLOURS, strict=False):
                values = rows[column].astype(float)
                window = values.rolling(max(len(rows) // 15, 1), min_periods=1, center=True)
                smoothed = window.mean().where(values.notna())
                # matplotlib hides a label that starts with an underscore.
                axis.plot(
                    rows["episode"], smoothed, color=colour, label=" " + make_printable(source)
                )
            if is_by_source:
                axis.margins(y=0.25)
                axis.legend(fontsize=8, ncols=2, loc="upper center")
            axis.set(xlabel="Episode", title=make_printable(column))


def _draw_holdout_gain(axis: "Axes", rows: pd.DataFrame, metric: Metric) -> None:
    episodes, gain = rows["episode"], metric.scale * rows["gain"]
    low, high = gain - metric.scale * rows["gain_ci"], gain + metric.scale * rows["gain_ci"]
    axis.axhline(0, linewidth=1, **BASELINE_STYLE)
    axis.plot(episodes, gain, color=COLOURS[0], marker="o", markersize=3.5)
    axis.fill_between(episodes, low, high, color=COLOURS[0], alpha=0.12, lw=0)
    ylabel = metric.title + metric.format_unit(" (points)")
    axis.set(xlabel="Episode", ylabel=ylabel, title="Holdout gain over random", xscale="log")
    axis.xaxis.set_major_formatter("{x:,.0f}")
    axis.minorticks_off()


def render_report_curves(rankings: Rankings, column: str) -> bytes:
    """Render `plot_curves` as PNG, with shortened names and room for a long legend."""
    results, agents = rankings.results, _shorten_names(rankings.overall["agent"])
    graphs = results["graph"].map(_shorten_names(results["graph"]))
    renamed = results.assign(agent=results["agent"].map(agents), graph=graphs)
    notes = results.attrs.get("notes", {})
    renamed.attrs = {"notes": {short: notes.get(name, "") for name, short in agents.items()}}
    figure = plot_curves(renamed, None, [column], agents[rankings.baseline])
    for axis in figure.axes:
        axis.set_ylabel(fill(axis.get_ylabel(), MAX_NAME_LENGTH))
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Missing glyphs.
        extent = figure.legends[0].get_window_extent()
    width, height = extent.width / figure.dpi, extent.height / figure.dpi
    figure.set_size_inches(max(figure.get_figwidth(), width), figure.get_figheight() + height)
    return render_png(figure, bbox_inches="tight")


def render_gains(rankings: Rankings) -> bytes:
    """Render each agent's gain and interval across graphs, with a tick for each graph, as PNG."""
    table, metric = rankings.overall.set_index("agent"), METRICS[rankings.metric]
    positions = np.arange(len(table))
    with open_figure(1, 1) as (figure, (axis,)):
        figure.set_size_inches(
            GAINS_WIDTH_INCHES, GAINS_MARGIN_INCHES + GAINS_ROW_INCHES * len(table)
        )
        axis.axvline(0, linewidth=1, **BASELINE_STYLE)
        for _, panel_table in rankings.by_panel:
            gains = metric.scale * panel_table.set_index("agent")["gain"].reindex(table.index)
            (tick,) = axis.plot(gains, positions, "|", color="#888888", markersize=9)
        gain, low, high = (metric.scale * table[f"gain{end}"] for end in ("", "_low", "_high"))
        errors = [gain - low, high - gain]
        bar = axis.errorbar(gain, positions, xerr=errors, fmt="o", color=COLOURS[0])
        axis.set_yticks(positions, list(map(make_printable, _shorten_names(table.index).values())))
        axis.set_ylim(len(table) - 0.5, -0.5)
        axis.locator_params("x", integer=False, nbins=8)
        unit = metric.format_unit(" (points)")
        baseline = truncate_text(rankings.baseline, MAX_NAME_LENGTH)
        axis.set_xlabel(f"Gain in {metric.title} area{unit}\nover {baseline}")
        labels = [f"across graphs, with {CONFIDENCE:.0%} interval", "on one graph"]
        handles: list[Any] = [bar, tick]
        figure.legend(handles, labels, loc="outside lower center", ncols=2)
        return render_png(figure)


def _shorten_names(names: Iterable[str]) -> dict[str, str]:
    """A truncated name gets a number, so that the names stay distinct."""
    return {
        name: name
        if len(name) <= MAX_NAME_LENGTH
        else f"{truncate_text(name, MAX_NAME_LENGTH)} #{i}"
        for i, name in enumerate(dict.fromkeys(names), start=1)
    }
