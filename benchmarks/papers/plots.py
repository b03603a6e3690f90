"""The plots that are not learning curves. Bars are 95% intervals, paired by seed."""

from collections.abc import Mapping
from itertools import cycle
from pathlib import Path

import pandas as pd
from matplotlib.ticker import AutoLocator

from alenv.experiments import summarise
from alenv.experiments.columns import METRICS
from alenv.reporting.plots import COLOURS, open_figure


def plot_differences(results: pd.DataFrame, baseline: str, metric: str, path: Path) -> None:
    summary = summarise(results, baseline)
    panels = summary[summary["agent"] != baseline].groupby("graph", sort=False)
    with open_figure(len(panels), 3, path) as (figure, axes):
        for axis, (graph, rows) in zip(axes, panels, strict=True):
            names, agents = rows["classifier"].unique(), rows.groupby("agent", sort=False)
            for index, (agent, agent_rows) in enumerate(agents):
                positions = pd.RangeIndex(len(names)) + 0.12 * (index - (len(agents) - 1) / 2)
                gains = 100 * agent_rows[f"{metric}_gain"]
                half_widths = 100 * agent_rows[f"{metric}_gain_ci"]
                axis.errorbar(
                    positions, gains, half_widths, fmt="o", color=COLOURS[index], label=agent
                )
            axis.axhline(0, color="#555555", linestyle="--")
            axis.set_xticks(range(len(names)), names)
            axis.set(title=graph, xlim=(-0.5, len(names) - 0.5))
        axes[0].set_ylabel(f"{METRICS[metric].title} over {baseline}")
        figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)


def plot_time(points: pd.DataFrame, path: Path) -> None:
    with open_figure(1, 1, path) as (_, (axis,)):
        axis.xaxis.set_major_locator(AutoLocator())
        axis.set(xlabel="CPU time relative to doctor", ylabel="Micro-F1 (%)")
        axis.scatter(points["time"], 100 * points["micro_f1"], color=COLOURS[0])
        axis.margins(0.18)
        for agent, point in points.iterrows():
            position = point["time"], 100 * point["micro_f1"]
            axis.annotate(agent, position, xytext=(5, -2), textcoords="offset points", size=8)


def plot_losses(losses: pd.DataFrame, path: Path) -> None:
    """Plot one column for each training against the index of episodes."""
    with open_figure(1, 1, path) as (figure, (axis,)):
        for colour, (name, loss) in zip(cycle(COLOURS), losses.items(), strict=False):
            axis.plot(loss, color=colour, label=name)
        axis.set(xlabel="Episode", ylabel="TD loss", yscale="log")
        axis.yaxis.set_major_formatter("{x:g}")
        axis.minorticks_off()
        figure.legend(loc="outside lower center", ncols=2)


def plot_sensitivity(
    results: pd.DataFrame, sweeps: Mapping[str, Mapping[float, str]], path: Path
) -> None:
    summary = summarise(results, "random").set_index("agent")
    with open_figure(len(sweeps), 2, path) as (figure, axes):
        for axis, (key, agents) in zip(axes, sweeps.items(), strict=True):
            values = list(agents)
            for colour, (graph, rows) in zip(COLOURS, summary.groupby("graph"), strict=False):
                agent_rows = rows.loc[list(agents.values())]
                gains = 100 * agent_rows["micro_f1_gain"]
                half_widths = 100 * agent_rows["micro_f1_gain_ci"]
                axis.errorbar(values, gains, half_widths, fmt="o-", color=colour, label=graph)
            axis.axhline(0, color="#555555", linestyle="--")
            axis.set(xscale="log", xlabel=key, ylabel="Micro-F1 over random")
            axis.set_xticks(values, [f"{value:g}" for value in values])
            axis.minorticks_off()
        figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
