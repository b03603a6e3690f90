"""Comparing agents across graphs, and writing the files of a summary or report."""

from os import PathLike
from pathlib import Path
from urllib.parse import quote

import pandas as pd

from alenv.experiments.columns import GROUP_COLUMNS
from alenv.experiments.result_store import write_text_or_delete
from alenv.reporting import plots, tables
from alenv.reporting.latex import render_latex
from alenv.reporting.markdown import escape_markdown, render_markdown
from alenv.reporting.pooling import ResultPaths, read_results
from alenv.reporting.rankings import REPORT_COLUMNS, Rankings, rank_agents
from alenv.reporting.summary import summarise
from alenv.utils.csv_text import format_csv, write_csv
from alenv.utils.errors import InputError
from alenv.utils.outputs import make_file_names, write_outputs

PLOT_CAPTIONS = {
    "report-gains.png": "Gain in area",
    "report-curves.png": "Learning curves",
    "report-gain-curves.png": "Gain along the learning curves",
}


def compare(
    results: pd.DataFrame | ResultPaths, baseline: str | None = None, metric: str | None = None
) -> pd.DataFrame:
    """Compare agents across graphs by the area under their learning curves.

    Args:
        results: The table of `evaluate`, or the paths that `read_results` accepts.
        baseline: The agent that gains are measured from. By default the evaluation's, else
            `random`, else the first.
        metric: A score column such as `macro_f1`. By default the task's main score.

    Returns:
        One row for each agent, best first, with the columns of `report.csv`, `gain_low`,
        `gain_high`, `wins`, and the `final` score with its interval. `attrs["remarks"]` lists
        what was left out.

    Raises:
        InputError: If the results are incomplete or cannot be pooled, or a name is unknown.
    """
    return _rank(results, baseline, metric).overall


def write_report(
    results: pd.DataFrame | ResultPaths,
    out: str | PathLike[str],
    baseline: str | None = None,
    metric: str | None = None,
    *,
    overwrite: bool = False,
) -> str:
    """Write the figures of `compare` as Markdown, LaTeX, CSV and plots.

    Args:
        results: As for `compare`.
        out: The output directory. An earlier report there is replaced.
        baseline: As for `compare`.
        metric: As for `compare`.
        overwrite: Whether to replace files that were edited, too.

    Returns:
        The main table and the remarks as plain text.

    Raises:
        InputError: As `compare`, or if a file would be lost. Then nothing is written.
    """
    rankings, directory = _rank(results, baseline, metric), Path(out)
    if directory.exists() and not directory.is_dir():
        raise InputError(f"{directory} is a file; the output must be a directory.")
    document = tables.build_document(rankings)
    by_panel = {(panel.graph, panel.classifier): table for panel, table in rankings.by_panel}
    by_graph = pd.concat(by_panel, names=[*GROUP_COLUMNS, "row"]).droplevel("row").reset_index()
    by_graph = by_graph.rename(columns={"mean_rank": "rank"}).drop(columns="wins")
    texts = {
        "report.md": render_markdown(document, PLOT_CAPTIONS),
        "report.tex": render_latex(document),
        "report.csv": format_csv(rankings.overall[REPORT_COLUMNS]),
        "report-graphs.csv": format_csv(by_graph),
    }
    images = [
        plots.render_gains(rankings),
        plots.render_report_curves(rankings, rankings.metric),
        plots.render_report_curves(rankings, f"{rankings.metric}_gain"),
    ]
    files = {directory / name: text.encode(errors="replace") for name, text in texts.items()}
    files |= {directory / name: image for name, image in zip(PLOT_CAPTIONS, images, strict=True)}
    write_outputs(files, directory / ".alenv-report", overwrite=overwrite)
    return tables.render_plain_text(document)


def write_page(
    results: pd.DataFrame | ResultPaths,
    page: str | PathLike[str],
    baseline: str | None = None,
    metric: str | None = None,
    *,
    overwrite: bool = False,
) -> str:
    """Write the figures of `compare` as one Markdown page, with one plot of the same name.

    Args:
        results: As for `compare`.
        page: The path of the page, ending in `.md`.
        baseline: As for `compare`.
        metric: As for `compare`.
        overwrite: Whether to replace files that were edited, too.

    Returns:
        The main table and the remarks as plain text.

    Raises:
        InputError: As `write_report`.
    """
    rankings, path = _rank(results, baseline, metric), Path(page)
    if path.suffix.lower() != ".md" or path.is_dir():
        raise InputError(f"The page must be a file whose name ends in .md; got {path}.")
    document, image_path = tables.build_document(rankings), path.with_suffix(".png")
    text = render_markdown(
        document._replace(title=escape_markdown(path.stem.capitalize())),
        {quote(image_path.name): PLOT_CAPTIONS["report-gains.png"]},
    )
    files = {path: text.encode(errors="replace"), image_path: plots.render_gains(rankings)}
    write_outputs(files, path.with_name(f".alenv-{path.stem}-page"), overwrite=overwrite)
    return tables.render_plain_text(document)


def write_summary(results: pd.DataFrame, directory: Path) -> None:
    """Write `summary.csv`, `summary.txt` and the learning curves into a results directory."""
    write_csv(summarise(results), directory / "summary.csv")
    write_text_or_delete(directory / "summary.txt", tables.summary_text(results))
    groups = dict(list(results.groupby(GROUP_COLUMNS, sort=False)))
    for name, rows in zip(make_file_names(groups), groups.values(), strict=True):
        plots.plot_curves(rows, directory / f"curves-{name}.png")


def _rank(
    results: pd.DataFrame | ResultPaths, baseline: str | None, metric: str | None
) -> Rankings:
    table = results if isinstance(results, pd.DataFrame) else read_results(results)
    return rank_agents(table, baseline, metric)
