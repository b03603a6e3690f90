import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from alenv.utils.files import get_cache_directory


@pytest.fixture
def get_error(run_cli):
    return lambda command: run_cli(command, exit_code=2).err


def test_address_survives_restart_until_revoked(serve):
    def restart(**settings):
        client = serve(settings=settings)
        client.stop()
        return client

    first = restart()
    assert restart().url == first.url
    paths = (get_cache_directory() / "serve").iterdir()
    (path,) = (path for path in paths if first.token in path.read_text())
    assert path.stat().st_mode & 0o777 == 0o600
    assert not any(first.token in file.read_text() for file in Path().glob("*l.csv*"))

    with socket.create_server(("127.0.0.1", int(first.host.partition(":")[2]))):
        moved = restart()
    assert (moved.token, moved.host != first.host) == (first.token, True)
    tokens = [first.token, restart(renew_token=True).token]
    path.chmod(0o644)
    tokens.append(restart().token)
    assert path.stat().st_mode & 0o777 == 0o600
    Path("l.csv").unlink()
    assert len({*tokens, restart().token}) == 4


def test_command_resumes_after_sigkill(serve, connect, get_error, read_rows):
    command = [sys.executable, "-m", "alenv", "serve", "library", "--labels", "l.csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            client = connect(process.stdout.readline().strip())
            assert client.url.startswith("http://127.0.0.1:")
            client.answer("a", node := client.get_node(), "y")
            assert "Another alenv" in get_error("serve library --labels l.csv")
            port = client.host.partition(":")[2]
            assert "--port" in get_error(f"serve library --labels m.csv --port {port}")
        finally:
            process.kill()
    assert serve().url == client.url
    response = client.answer("a", node, "y")
    assert response["question"]["node"] != node
    assert node in response["status"]["undo"]["description"]
    assert read_rows("l.csv") == [{"node": node, "label": "y", "by": "a"}]


def test_sigint_prints_label_count(run_cli, write_labels, monkeypatch):
    write_labels("l.csv", {"001": "x", "002": "y"})
    monkeypatch.setattr("uvicorn.Server.run", lambda *_: signal.raise_signal(signal.SIGINT))
    monkeypatch.setattr("sys.setswitchinterval", lambda _: None)
    monkeypatch.setattr("gc.freeze", lambda: None)
    assert run_cli("serve library --labels l.csv").err.endswith("2 of 120 nodes labelled.\n")


def test_invalid_settings_and_missing_extra_are_named(get_error, monkeypatch):
    assert "host name" in get_error("serve library --labels l.csv --allow-host https://a.example")
    assert "--overlap" in get_error("serve library --labels l.csv --overlap 2")
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "alenv[serve]" in get_error("serve library --labels l.csv")
