"""The flags that the labelling commands share, and the session that they describe."""

import csv
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from alenv.cli.graph_options import Command, with_flags, with_graph_options
from alenv.utils import defaults
from alenv.utils.errors import InputError
from alenv.utils.text import make_printable

if TYPE_CHECKING:
    from alenv.io.load_result import LoadResult
    from alenv.labelling.session import LabellingSession

GraphSource = Annotated[
    str,
    Argument(
        metavar="GRAPH", help="A table, a directory, SQLite, GraphML, GEXF, GML, npz or a name."
    ),
]
LabelFiles = Annotated[
    list[Path] | None,
    Option("--labels", metavar="FILE", help="A table of node and label; repeatable."),
]
WritableLabelFiles = Annotated[
    list[Path],
    Option(metavar="FILE", help="A table of node and label; repeatable. The first is written."),
]
Classes = Annotated[str, Option(metavar="A,B,C", help="The classes to offer.", show_default=False)]
Agent = Annotated[str, Option(help="What selects the nodes: a name or a checkpoint.")]


@dataclass(kw_only=True)
class SessionOptions:
    """One field for each shared flag."""

    task: Annotated[
        str, Option(help="classify, regression, multi-label or \"search(positive='fraud')\".")
    ] = defaults.TASK
    guesses: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="Labels that may be wrong, such as a model's; repeatable."),
    ] = None
    graph_labels: Annotated[
        bool | None,
        Option(
            "--graph-labels/--no-graph-labels",
            help="Whether the graph's labels count. By default, if some node has none.",
        ),
    ] = None
    max_error: Annotated[
        float | None,
        Option(metavar="FRACTION", help="Label until at most this fraction is proven wrong: 0.05."),
    ] = None
    confidence: Annotated[float, Option(help="The probability that --max-error holds.")] = 0.9
    guidelines: Annotated[
        Path | None,
        Option(metavar="FILE", help="Guidelines and class descriptions; else LABELS.guide.toml."),
    ] = None
    classifier: Annotated[str, Option(help="What predicts the labels.")] = defaults.CLASSIFIER
    seed: Annotated[int, Option(help="Breaks ties and draws the audit.")] = 0
    graph_options: dict[str, Any]

    def create_session(
        self,
        graph: str,
        files: Sequence[Path],
        agent: str = defaults.AGENT,
        classes: str = "",
        writable: bool = False,
    ) -> "LabellingSession":
        """Load the graph and the label files. If `writable`, the first file takes the answers."""
        from alenv.labelling.session import LabellingSession
        from alenv.labelling.session_state import ModelSettings
        from alenv.utils.outputs import is_same_file

        validate_files_exist([*(self.guesses or []), *(files[1:] if writable else [])])
        if self.guidelines and not self.guidelines.is_file():
            raise InputError(f"--guidelines: {self.guidelines} does not exist. Check the name.")
        if self.max_error is not None and not files:
            raise InputError("--max-error needs --labels FILE, beside which the audit is stored.")
        load_result = self.load_labelling_graph(graph, files)
        if writable and any(is_same_file(files[0], path) for path in load_result.files):
            raise InputError(f"{files[0]} is part of the graph. Give a new file for the answers.")
        return LabellingSession(
            load_result,
            files,
            ModelSettings(
                self.task, agent, self.classifier, self.seed, self.max_error, self.confidence
            ),
            model_label_paths=self.guesses or [],
            use_graph_labels=self.graph_labels,
            classes=parse_class_names(classes),
            guidelines_path=self.guidelines,
            is_writable=writable,
        )

    def load_labelling_graph(self, graph: str, files: Sequence[Path]) -> "LoadResult":
        """Load the graph of any labelling command."""
        from alenv.core.tasks import make_task
        from alenv.datasets import load_source
        from alenv.labelling.formats import LABEL_FORMATS

        return load_source(
            graph,
            labelling=True,
            label_kind=LABEL_FORMATS[make_task(self.task).label_kind].required_kind,
            label_files=files,
            **self.graph_options,
        )


def with_session_options(command: Command) -> Command:
    """Add these flags and the graph's to a command, whose `options` argument receives them."""
    return with_graph_options(with_flags(command, SessionOptions, "options", SessionOptions))


def parse_class_names(text: str) -> list[str]:
    """Split a comma-separated list. A name that contains a comma is in double quotes."""
    names = next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True), [])
    return [name for name in names if name.strip()]


def validate_files_exist(label_paths: Iterable[Path]) -> None:
    """Raise `InputError` for the first label file that does not exist."""
    for path in label_paths:
        if not path.exists():
            raise InputError(f"The label file {path} does not exist. Check the name.")


def validate_extra(extra: str, *modules: str) -> None:
    """Raise `InputError` unless the `modules` of an optional extra are installed."""
    from alenv.integrations.extras import import_extra

    try:
        for module in modules:
            import_extra(module, extra)
    except ModuleNotFoundError as error:
        raise InputError(error) from None


def print_messages(messages: Iterable[str]) -> None:
    """Print to standard error, so that a table on standard output stays intact."""
    for message in messages:
        print(make_printable(message), file=sys.stderr)
