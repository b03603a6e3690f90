"""`alenv report`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from alenv.utils.errors import InputError
from alenv.utils.text import make_printable

commands = typer.Typer()


@commands.command()
def report(
    results: Annotated[
        list[Path], Argument(metavar="RESULTS...", help="Directories that `alenv evaluate` wrote.")
    ],
    out: Annotated[Path | None, Option(help="The output directory. [default: report]")] = None,
    page: Annotated[
        Path | None, Option(metavar="FILE.md", help="Write only this page, and its plot beside it.")
    ] = None,
    baseline: Annotated[
        str | None,
        Option(
            metavar="AGENT",
            help="The agent to beat. [default: the evaluation's, else random, else the first]",
        ),
    ] = None,
    metric: Annotated[
        str | None, Option(help="A score such as macro_f1. [default: the task's main one]")
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Also replace report files that were edited.")
    ] = False,
) -> None:
    """Compare agents across graphs, as Markdown, LaTeX, CSV and plots."""
    from alenv.experiments import write_page, write_report

    if page and out:
        raise InputError("Pass --page or --out, not both.")
    if page:
        print(write_page(results, page, baseline, metric, overwrite=overwrite))
        print("\n" + make_printable(f"The page is {page}."))
        return
    out = out or Path("report")
    print(write_report(results, out, baseline, metric, overwrite=overwrite))
    print("\n" + make_printable(f"report.md, report.tex, report.csv and the plots are in {out}."))
