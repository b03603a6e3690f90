"""`alenv serve`."""

import gc
import sys
from contextlib import suppress
from typing import Annotated

from typer import Option, Typer

from alenv.cli import session_options as flags
from alenv.cli.session_options import (
    SessionOptions,
    print_messages,
    validate_extra,
    with_session_options,
)
from alenv.utils import defaults
from alenv.utils.errors import InputError, validate_range

commands = Typer()


@commands.command()
@with_session_options
def serve(
    graph: flags.GraphSource,
    labels: flags.WritableLabelFiles,
    classes: flags.Classes = "",
    port: Annotated[int, Option(help="0 takes the previous run's, or else a free one.")] = 0,
    host: Annotated[
        str, Option(help="The address to listen on; 0.0.0.0 lets other machines in.")
    ] = "127.0.0.1",
    allow_host: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Another name of this server or its proxy; repeatable."),
    ] = None,
    new_token: Annotated[
        bool, Option("--new-token", help="Revoke the address of earlier runs.")
    ] = False,
    hold: Annotated[
        float, Option(metavar="SECONDS", help="When an unanswered question returns to the pool.")
    ] = 300,
    overlap: Annotated[
        float, Option(metavar="FRACTION", help="The share of nodes that two annotators answer.")
    ] = 0,
    agent: flags.Agent = defaults.AGENT,
    *,
    options: SessionOptions,
) -> None:
    """Label in a browser, alone or as a team. The same command resumes."""
    validate_range("--port", port, 0, 65535)
    validate_range("--hold", hold, 1, 7 * 24 * 3600)
    validate_range("--overlap", overlap, 0, 1)
    validate_extra("serve", "fastapi", "uvicorn")
    from alenv.labelling.progress import format_counts
    from alenv.labelling.server.hosting import ListenError, ServerSettings, open_server

    session = options.create_session(graph, labels, agent, classes, writable=True)
    settings = ServerSettings(host, port, allow_host or (), hold, overlap, new_token)
    try:
        with open_server(session, settings) as server, suppress(KeyboardInterrupt):
            print(server.url, flush=True)
            messages = [*session.messages, *map(session.describe_change, session.notices)]
            messages.append(f"Open that address. Answers go to {labels[0]}; Ctrl-C stops.")
            if not server.is_loopback:
                messages.append(
                    "Whoever has the address can read the graph and label. It is not encrypted."
                )
            print_messages(messages)
            # After each read or write, a request would otherwise wait 5 ms for a model's thread.
            sys.setswitchinterval(0.0005)
            # A full collection of the imported libraries' objects would stall a request.
            gc.freeze()
            server.run()
    except ListenError as error:
        raise InputError(f"{error} Pass another --port or --host.") from None
    print_messages([f"{format_counts(session)}."])
