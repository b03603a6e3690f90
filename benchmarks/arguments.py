"""The benchmarks' shared command-line arguments, and their calls of alenv's commands."""

import argparse
from collections.abc import Collection
from pathlib import Path


def make_parser(
    name: str, description: str | None, parts: Collection[str]
) -> argparse.ArgumentParser:
    """Create the parser of `python -m <name>`, with `parts` (by default all) and `--quick`."""
    parser = argparse.ArgumentParser(f"python -m {name}", description=description)
    parser.add_argument(
        "parts",
        nargs="*",
        choices=list(parts),
        default=list(parts),
        metavar="PART",
        help=f"by default all: {', '.join(parts)}",
    )
    parser.add_argument("--quick", action="store_true", help="tiny inputs, to check that it runs")
    return parser


def make_study_parser(
    name: str, description: str | None, parts: Collection[str], seed_count: int
) -> argparse.ArgumentParser:
    """Extend `make_parser` by `--seeds`, `--workers` and `--out`, for a study that resumes."""
    parser = make_parser(name, description, parts)
    parser.add_argument("--seeds", type=int, default=seed_count, help="by default %(default)s")
    parser.add_argument("--workers", type=int, help="by default one for each core")
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("results", name.rpartition(".")[2]),
        help="the directory to write to and resume from; by default %(default)s",
    )
    return parser


def call_command_line(*arguments: object) -> None:
    """Run an `alenv` command in this process. Only a failure raises `SystemExit`."""
    from alenv.cli import main

    try:
        main(list(map(str, arguments)))
    except SystemExit as exit_request:
        if exit_request.code:
            raise
