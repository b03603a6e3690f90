"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import io
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

import typer

from alenv.cli import ask, experiments, labelling, report, serve
from alenv.cli.graph_options import format_flag
from alenv.io.options import option_formatter
from alenv.utils.errors import InputError
from alenv.utils.text import make_printable

app = typer.Typer(
    help="Active learning on graphs: decide which nodes are worth labelling.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(experiments.commands)
app.add_typer(report.commands)
app.add_typer(labelling.commands)
app.add_typer(serve.commands)
app.add_typer(ask.commands)

# Typer exports only this subclass of the error for a wrong flag, whichever Click it is built on.
_UsageError: Any = typer.BadParameter.__base__


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):
        # On Windows, redirected output has a code page that lacks most of the world's letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with option_formatter.set(format_flag):
            sys.exit(app(arguments or ["--help"], prog_name="alenv", standalone_mode=False) or 0)
    except _UsageError as error:
        command = error.ctx.command_path if error.ctx else "alenv"
        _exit_with_error(
            f"{error.format_message().rstrip('.')}. See `{command} --help`.".replace("?.", "?")
        )
    except (InputError, OSError) as error:
        _exit_with_error(error)
    except typer.Abort:
        sys.exit(1)


def _exit_with_error(message: object) -> NoReturn:
    print(f"alenv: {make_printable(message)}", file=sys.stderr)
    sys.exit(2)
