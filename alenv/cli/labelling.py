"""`alenv info`, `suggest`, `label`, `predict` and `rename-class`."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from alenv.cli import session_options as flags
from alenv.cli.graph_options import with_graph_options
from alenv.cli.session_options import (
    GraphSource,
    SessionOptions,
    print_messages,
    with_session_options,
)
from alenv.utils import defaults
from alenv.utils.errors import InputError, validate_integer
from alenv.utils.text import make_printable

if TYPE_CHECKING:
    import pandas as pd

    from alenv.labelling.session import LabellingSession

commands = Typer()
PLOT_SUFFIXES = (".png", ".svg", ".pdf")


@commands.command()
@with_graph_options
def info(
    graph: GraphSource,
    write_schema: Annotated[
        Path | None, Option(metavar="FILE", help="Write the inferred schema, to edit for --schema.")
    ] = None,
    *,
    graph_options: dict[str, Any],
) -> None:
    """Say how a graph's files were understood."""
    from alenv.datasets import infer_schema, load_source
    from alenv.io.load_result import AmbiguousTargetError
    from alenv.labelling.summary import format_summary

    if write_schema:
        if write_schema.exists():
            raise InputError(f"{write_schema} exists. Delete it, or choose another --write-schema.")
        # Written first, because a schema is most needed when the graph cannot be built.
        infer_schema(graph, **graph_options).write(write_schema)
    try:
        load_result = load_source(graph, **graph_options)
    except AmbiguousTargetError as error:
        target = max(error.counts, key=error.counts.__getitem__)
        load_result = load_source(graph, target=target, **graph_options)
        warning = f"Shown for {target}, the most numerous type. The other commands need --target."
        load_result = replace(load_result, warnings=[*load_result.warnings, warning])
    print(format_summary(load_result))


@commands.command()
@with_session_options
def suggest(
    graph: GraphSource,
    labels: flags.LabelFiles = None,
    n: Annotated[int, Option("-n", help="How many nodes.")] = 15,
    out: Annotated[
        Path | None, Option(help="The .csv or .xlsx file to write; else the table is printed.")
    ] = None,
    classes: flags.Classes = "",
    agent: flags.Agent = defaults.AGENT,
    *,
    options: SessionOptions,
) -> None:
    """Write the nodes to label next, with an empty label column to fill in."""
    from alenv.labelling.outputs import SHEET_SUFFIXES, validate_table_suffix
    from alenv.labelling.progress import describe_progress
    from alenv.labelling.tables import build_suggestion_table

    validate_integer("-n", n, 1)
    if out:
        validate_table_suffix(out, SHEET_SUFFIXES)
    files = labels or []
    session = options.create_session(graph, files, agent, classes)
    print_messages(session.messages)
    _validate_outputs([out], session.input_paths)
    print_messages(f"{p} does not exist, so it adds no labels." for p in files if not p.exists())
    table = build_suggestion_table(session, n)
    # The sheet comes back as a label file, so it has the encoding of one.
    _write_table(table, out, session.load_options.encoding)
    print_messages(describe_progress(session))
    if len(table) < n and session.max_error is None:
        print_messages([f"Only {len(table):,} nodes are left to ask about."])
    if out and len(table):
        print_messages([f"Fill in the label column of {out}, then add it with --labels."])


@commands.command()
@with_session_options
def label(
    graph: GraphSource,
    labels: flags.WritableLabelFiles,
    classes: flags.Classes = "",
    by: Annotated[str, Option(metavar="NAME", help="Your name, to record with each answer.")] = "",
    agent: flags.Agent = defaults.AGENT,
    *,
    options: SessionOptions,
) -> None:
    """Label nodes one at a time in the terminal. The same command resumes."""
    from alenv.labelling.annotators import validate_annotator
    from alenv.labelling.terminal import TerminalLoop

    annotator = by and validate_annotator(by)
    session = options.create_session(graph, labels, agent, classes, writable=True)
    with session.open_store():
        print_messages(session.messages)
        TerminalLoop(session, annotator).run()


@commands.command()
@with_session_options
def predict(
    graph: GraphSource,
    labels: flags.LabelFiles = None,
    out: Annotated[
        Path | None,
        Option(
            help="The .csv, .parquet, .xlsx or .sqlite file to write; else the table is printed."
        ),
    ] = None,
    classes: flags.Classes = "",
    probabilities: Annotated[
        bool, Option("--probabilities", help="Add a column for each class.")
    ] = False,
    with_columns: Annotated[
        bool, Option("--with-columns", help="Add the columns of the target nodes' table.")
    ] = False,
    previous: Annotated[
        Path | None,
        Option(metavar="FILE", help="An earlier output: report new, removed and changed rows."),
    ] = None,
    review: Annotated[
        Path | None, Option(help="A sheet for the disagreements and the probably wrong labels.")
    ] = None,
    plot: Annotated[Path | None, Option(help="Draw the embedding: a PNG, SVG or PDF file.")] = None,
    *,
    options: SessionOptions,
) -> None:
    """Write a label for every node, with its confidence."""
    from alenv.labelling import outputs
    from alenv.labelling.comparison import read_previous_labels
    from alenv.labelling.progress import describe_progress

    if plot and plot.suffix.lower() not in PLOT_SUFFIXES:
        raise InputError(f"--plot needs a name that ends in .png, .svg or .pdf; got {plot}.")
    for path, suffixes in ((out, outputs.PREDICTION_SUFFIXES), (review, outputs.SHEET_SUFFIXES)):
        if path:
            outputs.validate_table_suffix(path, suffixes)
    flags.validate_files_exist(labels or [])
    session = options.create_session(graph, labels or [], classes=classes)
    previous_labels = read_previous_labels(previous, session) if previous else None
    print_messages(session.messages)
    output_paths = [out, _get_cluster_path(session, out), review, plot]
    _validate_outputs(output_paths, [*session.input_paths, *filter(None, [previous])])
    messages = _write_predictions(session, out, probabilities, with_columns, previous_labels)
    if plot:
        from alenv.labelling.plot import render_embedding_plot
        from alenv.utils.outputs import write_outputs

        write_outputs({plot: render_embedding_plot(session, plot.suffix.lower()[1:])})
    print_messages([*describe_progress(session, refine=True), *messages])
    _report_review(session, review)


@commands.command("rename-class")
def rename_class(
    old: Annotated[str, Argument(help="The class to rename.")],
    new: Annotated[str, Argument(help="Its new name. If that class exists, the two are merged.")],
    labels: Annotated[Path, Option(metavar="FILE", help="The CSV label file to change.")],
    task: Annotated[
        str, Option(help="multi-label, if the cells do not show that they are sets.")
    ] = defaults.TASK,
    unlabelled: Annotated[
        list[str] | None, Option(metavar="TEXT", help="What stands for no label; repeatable.")
    ] = None,
    encoding: Annotated[str, Option(metavar="NAME", help="That of the label file.")] = "utf-8",
) -> None:
    """Rename a class in a label file, or merge two. Undo in `alenv label` reverses it."""
    from alenv.core.tasks import make_task
    from alenv.io.options import LoadOptions
    from alenv.labelling.renaming import rename_class_in_file

    flags.validate_files_exist([labels])
    load_options = LoadOptions(unlabelled=unlabelled or (), encoding=encoding)
    changes = rename_class_in_file(labels, old, new, load_options, make_task(task))
    print_messages(change.describe() for change in changes)


def _write_predictions(
    session: "LabellingSession",
    output_path: Path | None,
    include_probabilities: bool,
    include_input_columns: bool,
    previous_labels: dict[str, str] | None,
) -> list[str]:
    """Build and write the prediction table, and return the messages about it."""
    from alenv.labelling.comparison import PredictionComparison
    from alenv.labelling.tables import (
        add_input_columns,
        build_cluster_table,
        build_prediction_table,
    )

    label_format, input_table = session.label_format, session.load_result.target_table
    if include_probabilities:
        label_format.validate_probabilities()
    if include_input_columns and input_table is None:
        raise InputError("The target nodes have no table. Leave out --with-columns.")
    if not session.labels.annotations:
        raise InputError("There are no labels yet. Get some with `alenv label` or `alenv suggest`.")
    table, messages = build_prediction_table(session.model, include_probabilities), []
    if label_format.predicts_one_class(classes := session.model.learner.classes):
        messages.append(f"Every label so far is {classes[0]!r}, and so is every prediction.")
    if session.max_error is not None:
        counts = table["status"].value_counts()
        messages.append(
            f"Rows: {counts.get('labelled', 0):,} labelled, "
            f"{counts.get('accepted', 0):,} accepted, {counts.get('review', 0):,} to review."
        )
    elif certified_error := session.audit_file.read().certified_error:
        messages.append(
            "These predictions use the latest model, so the certificate does not cover them. "
            f"Pass --max-error {certified_error:g} for the audited ones."
        )
    if cluster_path := _get_cluster_path(session, output_path):
        _write_table(build_cluster_table(session.model, table), cluster_path)
        messages.append(f"{cluster_path} gives each record a cluster of matching records.")
    if previous_labels is not None:
        comparison = PredictionComparison(session, table, previous_labels)
        table = comparison.add_columns()
        messages += comparison.describe()
    if include_input_columns and input_table is not None:
        pair_columns = [] if session.graph.pairs is None else list(session.graph.pairs)
        table = add_input_columns(table, input_table.drop(columns=pair_columns))
    _write_table(table, output_path)
    return messages


def _get_cluster_path(session: "LabellingSession", output_path: Path | None) -> Path | None:
    from alenv.graph.pair_set import MATCH

    if output_path and (pair_set := session.graph.pair_set) and pair_set.kind == MATCH:
        return output_path.with_stem(f"{output_path.stem}.clusters")
    return None


def _report_review(session: "LabellingSession", sheet_path: Path | None) -> None:
    from alenv.labelling.review import describe_reliability, describe_suspects, find_review_cases
    from alenv.labelling.tables import build_review_table

    cases = find_review_cases(session.model)
    print_messages(describe_reliability(session.model))
    hint = "" if sheet_path else " --review FILE lists them."
    print_messages(message + hint for message in describe_suspects(session.model, cases))
    if sheet_path:
        _write_table(build_review_table(session, cases), sheet_path, session.load_options.encoding)
        print_messages(
            [f"To settle a node, fill in its label in {sheet_path}. Then add that with --labels."]
        )


def _validate_outputs(output_paths: Sequence[Path | None], input_paths: Sequence[Path]) -> None:
    from alenv.utils.outputs import validate_replaceable

    used_paths = list(input_paths)
    for path in filter(None, output_paths):
        validate_replaceable(path, used_paths)
        used_paths.append(path)


def _write_table(table: "pd.DataFrame", path: Path | None, encoding: str = "utf-8") -> None:
    from alenv.labelling.outputs import write_table
    from alenv.utils.csv_text import format_csv

    if path:
        write_table(table, path, encoding)
    elif sys.stdout.isatty():
        print(*map(make_printable, format_csv(table).splitlines()), sep="\n")
    else:
        sys.stdout.buffer.write(format_csv(table).encode())
