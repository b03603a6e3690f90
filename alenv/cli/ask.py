"""`alenv ask`."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from alenv.cli import session_options as flags
from alenv.cli.session_options import (
    GraphSource,
    SessionOptions,
    print_messages,
    with_session_options,
)
from alenv.utils import defaults
from alenv.utils.errors import InputError, validate_integer, validate_range
from alenv.utils.text import make_printable

commands = Typer()
_RESERVED_FIELDS = ("model", "messages", "stream", "n")


@commands.command()
@with_session_options
def ask(
    graph: GraphSource,
    endpoint: Annotated[
        str, Option(metavar="URL", help="An OpenAI-compatible API: http://localhost:8080/v1.")
    ],
    model: Annotated[str, Option(metavar="NAME", help="The model's name at that endpoint.")],
    out: Annotated[Path, Option(help="The CSV file that takes the answers.")],
    classes: flags.Classes = "",
    n: Annotated[int, Option("-n", help="How many nodes, those in --out included.")] = 100,
    labels: flags.LabelFiles = None,
    instructions: Annotated[
        str, Option(metavar="TEXT", help="What the classes or the number mean.")
    ] = "",
    dry_run: Annotated[bool, Option("--dry-run", help="Print the prompts; send nothing.")] = False,
    setting: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="A field of each request: temperature=0; repeatable."),
    ] = None,
    key_variable: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The environment variable with the key. Only api.openai.com gets one by default.",
        ),
    ] = None,
    timeout: Annotated[float, Option(metavar="SECONDS", help="For one reply.")] = 60,
    retries: Annotated[int, Option(help="After a rate limit, a timeout or a server error.")] = 4,
    agent: flags.Agent = defaults.AGENT,
    *,
    options: SessionOptions,
) -> None:
    """Have a language model label the most useful nodes. The same command resumes."""
    validate_integer("-n", n, 1)
    validate_integer("--retries", retries, 0)
    validate_range("--timeout", timeout, 0.01, 3600)
    if options.max_error is not None:
        raise InputError("A model's answers cannot prove an error bound. Leave out --max-error.")
    flags.validate_extra("ask", "openai")
    from alenv.labelling.llm.annotator import LLMAnnotator
    from alenv.labelling.llm.endpoint import Endpoint

    request_fields = dict(map(_parse_setting, setting or ()))
    client = Endpoint(endpoint, model, key_variable, request_fields, timeout, retries)
    flags.validate_files_exist(labels or [])
    session = options.create_session(graph, labels or [], agent, classes)
    print_messages(session.messages)
    annotator = LLMAnnotator(session, out, model, instructions, n)
    if dry_run:
        for node, prompt in annotator.preview_prompts():
            print(*map(make_printable, [f"--- {node}", *prompt.split("\n")]), sep="\n")
        print_messages([annotator.describe_preview()])
        return
    try:
        with suppress(KeyboardInterrupt):
            annotator.run(client)
    finally:
        print_messages(annotator.describe_results())
        if annotator.label_count:
            print_messages([f"Use it with --guesses {out}."])


def _parse_setting(setting: str) -> tuple[str, object]:
    name, separator, value = setting.partition("=")
    if not (name and separator) or name in _RESERVED_FIELDS:
        raise InputError(f"--setting takes a field such as temperature=0; got {setting!r}.")
    with suppress(ValueError):
        return name, json.loads(value)
    return name, value
