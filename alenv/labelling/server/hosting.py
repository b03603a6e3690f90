"""The socket, the address and the web server."""

import hashlib
import json
import os
import secrets
import socket
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple

import uvicorn

from alenv.labelling.server.app import create_app
from alenv.labelling.server.guard import RequestGuard, parse_host_name
from alenv.labelling.server.service import LabellingService
from alenv.labelling.session import LabellingSession
from alenv.utils.errors import InputError
from alenv.utils.files import get_cache_directory, write_atomically

TOKEN_BYTES = 24


class ServerSettings(NamedTuple):
    """How a session is served.

    Attributes:
        host: The address to listen on.
        port: The port; 0 takes that of the previous run if it is free, and else any free one.
        public_hosts: Further names by which annotators reach the server, with optional ports.
        hold_seconds: Time after which an unanswered question may go to another annotator.
        overlap: The fraction of nodes that a second annotator also answers.
        renew_token: Whether to revoke the previous run's token.
    """

    host: str = "127.0.0.1"
    port: int = 0
    public_hosts: Sequence[str] = ()
    hold_seconds: float = 300
    overlap: float = 0
    renew_token: bool = False


class ListenError(InputError):
    """The server cannot listen on the requested host and port."""


class LabellingServer(NamedTuple):
    """A server whose socket is bound. `run` serves until the process is interrupted."""

    url: str
    is_loopback: bool
    service: LabellingService
    web_server: uvicorn.Server
    listener: socket.socket

    def run(self) -> None:
        """Serve requests until SIGINT, SIGTERM or `web_server.should_exit`."""
        self.web_server.run([self.listener])


@contextmanager
def open_server(session: LabellingSession, settings: ServerSettings) -> Iterator[LabellingServer]:
    """Bind a socket, lock the session's label file and select the first questions.

    The token and the port are stored, so that pages which are open continue after a restart.

    Args:
        session: A writable session.
        settings: The address and the rules for assigning questions.

    Yields:
        The server, which does not handle requests until `run` is called.

    Raises:
        ListenError: If the socket cannot be bound.
        InputError: If a public host is malformed, or the label file is locked or not writable.
    """
    for name in settings.public_hosts:
        if parse_host_name(name) is None:
            raise InputError(f"Expected a host name with an optional port; got {name!r}.")
    address_path = _get_address_path(session.label_path)
    token, previous_port = _read_address(address_path)
    # A label file that does not exist starts a new job, which earlier annotators are not part of.
    if not token or settings.renew_token or not session.label_path.exists():
        token = secrets.token_urlsafe(TOKEN_BYTES)
    with (
        _bind_listener(settings.host, settings.port, previous_port) as listener,
        session.open_store(),
        closing(LabellingService(session, settings.hold_seconds, settings.overlap)) as service,
    ):
        bound_ip, port = listener.getsockname()[:2]
        # Without a writable cache, the only loss is that the next run has another address.
        with suppress(OSError):
            _write_address(address_path, token, port)
        host = socket.gethostname() if ip_address(bound_ip).is_unspecified else settings.host
        config = uvicorn.Config(
            RequestGuard(create_app(service), token, [host, "localhost"], settings.public_hosts),
            http="h11",  # It limits the size of a request's head.
            ws="none",
            lifespan="off",
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            timeout_graceful_shutdown=5,
        )
        url = f"http://{f'[{host}]' if ':' in host else host}:{port}/?token={token}"
        is_loopback = ip_address(bound_ip).is_loopback
        yield LabellingServer(url, is_loopback, service, uvicorn.Server(config), listener)


def _bind_listener(host: str, port: int, previous_port: int = 0) -> socket.socket:
    if not host.strip():
        raise ListenError("The host is empty; 0.0.0.0 listens on every interface.")
    if previous_port and not port:
        with suppress(ListenError):
            return _bind_listener(host, previous_port)
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError, TypeError, UnicodeError) as error:
        raise ListenError(f"Cannot listen on host={host!r}, port={port}: {error}.") from None
    # Connections inherit this. Without it, a small reply waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _get_address_path(label_path: Path) -> Path:
    """The file is not beside the labels, whose directory is often shared or under git."""
    digest = hashlib.sha256(os.fsencode(label_path.resolve())).hexdigest()
    return get_cache_directory() / "serve" / f"{digest[:32]}.json"


def _read_address(path: Path) -> tuple[str, int]:
    """Return the stored token and port, or ("", 0) unless only this user can read the file."""
    with suppress(OSError, ValueError, KeyError, TypeError), path.open(encoding="utf-8") as file:
        status = os.fstat(file.fileno())
        if os.name != "posix" or (status.st_uid == os.getuid() and not status.st_mode & 0o077):
            stored = json.load(file)
            return str(stored["token"]), int(stored["port"])
    return "", 0


def _write_address(path: Path, token: str, port: int) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.unlink(missing_ok=True)  # The replacement would inherit this file's mode.
    with write_atomically(path) as temporary_path:
        temporary_path.touch(mode=0o600)
        temporary_path.write_text(json.dumps({"token": token, "port": port}), encoding="utf-8")
