"""How a policy's scores depend on the nodes' states, and where on the graph it selects."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from alenv.experiments.explanation import PolicyTrace, RoundTrace
from alenv.reporting.plots import BASELINE_STYLE, COLOURS, MARKERS, open_figure, render_png
from alenv.utils.arrays import percentile
from alenv.utils.csv_text import format_csv
from alenv.utils.outputs import write_outputs
from alenv.utils.text import make_printable, truncate_text

BIN_COUNT = 10
MAX_ROUNDS_SHOWN = 6


def tabulate_dependence(trace: PolicyTrace) -> pd.DataFrame:
    """Relate scores to states by their ranks in the pool, so that no scale matters.

    With z the standardised ranks, `correlation` is Spearman's, mean(z_state z_score), and
    `coefficient` is the state's weight w in the least-squares fit z_score = sum of w z_state. The
    fit separates states that are correlated with each other. A constant state gets NaN.
    """
    tables = []
    for step in trace.rounds:
        state_ranks, score_ranks = _rank_round(step)
        states, scores = _standardise(state_ranks), _standardise(score_ranks)
        coefficients = np.linalg.lstsq(states, scores)[0]
        is_defined = states.any(axis=0) & scores.any()
        table = {
            "labels": step.labels,
            "state": trace.state_names,
            "correlation": np.where(is_defined, scores @ states / len(scores), np.nan),
            "coefficient": np.where(is_defined, coefficients, np.nan),
            "r2": np.mean((states @ coefficients) ** 2) if scores.any() else np.nan,
            "selected_percentile": state_ranks[np.isin(step.pool, step.selected)].mean(axis=0),
        }
        tables.append(pd.DataFrame(table))
    return pd.concat(tables, ignore_index=True)


def write_explanation(
    trace: PolicyTrace, table: pd.DataFrame, directory: Path, overwrite: bool
) -> None:
    """Write `explanation.csv`, `scores.png` and `selections.png`."""
    indices = np.unique(np.linspace(0, len(trace.rounds) - 1, MAX_ROUNDS_SHOWN).round().astype(int))
    shown = trace._replace(rounds=[trace.rounds[index] for index in indices])
    files = {
        directory / "explanation.csv": format_csv(table).encode(),
        directory / "scores.png": _render_scores(shown, table),
        directory / "selections.png": _render_selections(shown),
    }
    write_outputs(files, directory / ".alenv-explanation", overwrite=overwrite)


def _rank_round(step: RoundTrace) -> tuple[np.ndarray, np.ndarray]:
    scores = np.where(np.isnan(step.scores), -np.inf, step.scores)
    return percentile(step.states.T).T.astype(float), percentile(scores).astype(float)


def _standardise(values: np.ndarray) -> np.ndarray:
    std = values.std(axis=0)
    return (values - values.mean(axis=0)) / np.where(std > 1e-9, std, np.inf)


def _render_scores(trace: PolicyTrace, table: pd.DataFrame) -> bytes:
    """One panel for each state, with a line for each round; then the coefficients of all rounds."""
    from matplotlib import colormaps

    colours = colormaps["viridis"](np.linspace(0, 0.85, len(trace.rounds)))
    with open_figure(len(trace.state_names) + 1, 3) as (figure, (*state_axes, trend_axis)):
        for step, colour in zip(trace.rounds, colours, strict=True):
            state_ranks, score_ranks = _rank_round(step)
            for axis, ranks in zip(state_axes, state_ranks.T, strict=True):
                points = 100 * pd.DataFrame({"state": ranks, "score": score_ranks})
                means = points.groupby(np.minimum(ranks * BIN_COUNT // 1, BIN_COUNT - 1)).mean()
                label = f"{step.labels:g} labels"
                axis.plot(means["state"], means["score"], "o-", ms=3, color=colour, label=label)
        for index, (axis, name) in enumerate(zip(state_axes, trace.state_names, strict=True)):
            title = truncate_text(name, 36)
            axis.set(title=title, xlim=(0, 100), ylim=(0, 100))
            axis.set(xlabel="Percentile of the state", ylabel="Mean percentile of the score")
            rows = table.iloc[index :: len(state_axes)]
            style: dict[str, Any] = {
                "color": COLOURS[index % len(COLOURS)],
                "marker": MARKERS[index % len(MARKERS)],
            }
            trend_axis.plot(rows["labels"], rows["coefficient"], ms=3.5, label=f" {title}", **style)
        trend_axis.axhline(0, linewidth=1, **BASELINE_STYLE)
        trend_axis.set(title="Linear fit of the ranks", xlabel="Labels", ylabel="Coefficient")
        trend_axis.legend(fontsize=8, loc="center left", bbox_to_anchor=(1, 0.5))
        handles, labels = state_axes[0].get_legend_handles_labels()
        figure.legend(handles, labels, loc="outside lower center", ncols=len(labels))
        figure.suptitle(truncate_text(trace.title, 80))
        return render_png(figure)


def _render_selections(trace: PolicyTrace) -> bytes:
    """One map of the graph for each round, with the pool coloured by score."""
    positions = _compute_layout(trace.map_embeddings)

    def locate(nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x, y = positions[np.isin(trace.map_nodes, nodes)].T
        return x, y

    with open_figure(len(trace.rounds), 3) as (figure, axes):
        for axis, step in zip(axes, trace.rounds, strict=True):
            scores = 100 * _rank_round(step)[1][np.isin(step.pool, trace.map_nodes)]
            axis.scatter(
                positions[:, 0], positions[:, 1], s=5, c="#dddddd", lw=0, label="outside the pool"
            )
            pool = axis.scatter(*locate(step.pool), s=9, c=scores, vmin=0, vmax=100, lw=0)
            axis.scatter(
                *locate(step.labelled), s=18, c="black", marker="x", lw=1, label="labelled"
            )
            axis.scatter(*locate(step.selected), s=55, fc="none", ec="red", label="selected")
            axis.set(title=f"{step.labels:g} labels", xticks=[], yticks=[], frame_on=False)
        figure.colorbar(pool, ax=axes, label="Percentile of the score", shrink=0.7)
        figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
        figure.suptitle(make_printable(f"{truncate_text(trace.title, 60)} (t-SNE of embeddings)"))
        return render_png(figure)


def _compute_layout(embeddings: np.ndarray) -> np.ndarray:
    from sklearn.manifold import TSNE

    if not np.ptp(embeddings, axis=0).any():
        return np.zeros((len(embeddings), 2))
    perplexity = min(30, (len(embeddings) - 1) / 3)
    initialisation = "pca" if embeddings.shape[1] > 1 else "random"
    model = TSNE(perplexity=perplexity, max_iter=400, init=initialisation, random_state=0)
    return model.fit_transform(embeddings)
