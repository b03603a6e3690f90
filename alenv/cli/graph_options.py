"""The flags that control graph loading, declared once for every command."""

import inspect
import shlex
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

from typer import Option

Command = Callable[..., None]

_SINGULAR_FLAGS = {
    "features": "feature",
    "links": "link",
    "metapaths": "metapath",
    "columns": "compare",
}


def _make_column_option(content: str) -> Any:
    return Option(metavar="NAME", help=f"The column with {content}.")


def _declare_flags(
    schema: Annotated[
        str | None,
        Option(metavar="FILE", help="How to read the tables, from `alenv info --write-schema`."),
    ] = None,
    target: Annotated[str | None, Option(help="The node type to classify.")] = None,
    metapaths: Annotated[
        list[str] | None,
        Option("--metapath", metavar="PATH", help="Such as author-paper-author; repeatable."),
    ] = None,
    nodes: Annotated[
        list[str] | None, Option(metavar="FILE", help="A node table; repeatable.")
    ] = None,
    from_column: Annotated[str | None, _make_column_option("one end of each edge")] = None,
    to_column: Annotated[str | None, _make_column_option("the other end")] = None,
    relation_column: Annotated[
        str | None, _make_column_option("the kind of each edge, or 'none'")
    ] = None,
    weight_column: Annotated[
        str | None, _make_column_option("the weight of each edge, or 'none'")
    ] = None,
    id_column: Annotated[str | None, _make_column_option("the node ids that the edges use")] = None,
    type_column: Annotated[str | None, _make_column_option("node types, or 'none'")] = None,
    label_column: Annotated[
        list[str] | None,
        _make_column_option("the labels, or 'none'; repeat it for a flag for each class"),
    ] = None,
    unlabelled: Annotated[
        list[str] | None,
        Option(metavar="TEXT", help="What stands for no label, such as -1 or NA; repeatable."),
    ] = None,
    features: Annotated[
        list[str] | None,
        Option("--feature", metavar="NAME", help="Use only these columns; repeatable."),
    ] = None,
    ignore: Annotated[
        list[str] | None, Option(metavar="NAME", help="A column to leave out; repeatable.")
    ] = None,
    text_model: Annotated[
        str | None,
        Option(metavar="NAME|DIRECTORY", help="A sentence model that reads the columns of text."),
    ] = None,
    links: Annotated[
        list[str] | None,
        Option(
            "--link",
            metavar="NAME[=TYPE]",
            help="A column whose cells name other nodes; repeatable.",
        ),
    ] = None,
    layout: Annotated[
        str | None,
        Option(metavar="edges|adjacency|matrix", help="What a row of the edge table holds."),
    ] = None,
    header: Annotated[
        bool | None, Option("--header/--no-header", help="Whether edge lists have a header row.")
    ] = None,
    bipartite: Annotated[
        bool | None, Option("--bipartite", help="The two edge columns are two node types.")
    ] = None,
    unknown_ids: Annotated[
        str | None,
        Option(metavar="keep|drop", help="What to do with edges to nodes that no table lists."),
    ] = None,
    encoding: Annotated[
        str | None,
        Option(metavar="NAME", help="Encoding of graph and label files, if not UTF-8."),
    ] = None,
    pairs: Annotated[
        str | None,
        Option(metavar="match|link|edge", help="Label matching records, missing links or edges."),
    ] = None,
    right: Annotated[
        str | None, Option(metavar="FILE", help="With --pairs match: the second table.")
    ] = None,
    columns: Annotated[
        list[str] | None,
        Option("--compare", metavar="LEFT=RIGHT", help="Two columns to compare; repeatable."),
    ] = None,
    matches: Annotated[
        str | None, Option(metavar="FILE", help="With --pairs match: every true pair of ids.")
    ] = None,
    relation: Annotated[
        str | None, Option(metavar="NAME", help="With --pairs link or edge: the relation.")
    ] = None,
) -> None:
    """Each parameter is named after the argument of `load_graph` that it sets."""


def with_graph_options(command: Command) -> Command:
    """Add the flags to a command, whose `graph_options` argument receives those that were set."""
    return with_flags(command, _declare_flags, "graph_options", _drop_unset)


def format_flag(keyword: str, value: object = None) -> str:
    """Spell a keyword of `load_graph`, with `value` if given, as a flag to paste into a shell."""
    flag = "--" + _SINGULAR_FLAGS.get(keyword, keyword).replace("_", "-")
    if value is None:
        return flag
    text = shlex.quote(str(value))
    return f"{flag}={text}" if str(value)[:1] in ("", "-") else f"{flag} {text}"


def _drop_unset(**flags: Any) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


def with_flags(
    command: Command, declaration: Callable[..., Any], argument: str, gather: Callable[..., Any]
) -> Command:
    """Replace the command's `argument` by the parameters of `declaration`, which `gather` packs."""
    flags = inspect.signature(declaration).parameters
    command_parameters = [
        p for p in inspect.signature(command).parameters.values() if p.name != argument
    ]

    @wraps(command)
    def run_command(**arguments: Any) -> None:
        values = {name: arguments.pop(name) for name in flags}
        command(**arguments, **{argument: gather(**values)})

    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*command_parameters, *flags.values())]
    vars(run_command)["__signature__"] = inspect.Signature(parameters)
    run_command.__annotations__ = {p.name: p.annotation for p in parameters}
    return run_command
