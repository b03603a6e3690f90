import csv
import io
import shutil
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest
import typer

from alenv.cli import main
from alenv.datasets import load_source
from alenv.labelling.session import LabellingSession
from alenv.labelling.session_state import ModelSettings

EXAMPLE_DIRECTORY = Path(__file__).parents[2] / "examples/labelling"
# Building the parser takes longer than most commands do on the example.
get_cached_command = cache(typer.main.get_command)


@pytest.fixture(scope="session")
def read_rows():
    def read_rows(path):
        with Path(path).open(newline="", encoding="utf-8-sig") as file:
            return list(csv.DictReader(file))

    return read_rows


@pytest.fixture(scope="session")
def write_labels():
    def write_labels(path, labels, count=None):
        with Path(path).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("node", "label"), *list(labels.items())[:count]])

    return write_labels


@pytest.fixture(scope="session")
def load_source_cached():
    """Like `load_source`, but load the example once for each content and set of options."""
    results = {}

    def load_source_cached(source, *arguments, **options):
        if source != "library" or arguments or options.get("schema"):
            return load_source(source, *arguments, **options)
        contents = [(path, path.read_bytes()) for path in sorted(Path(source).iterdir())]
        if (key := (repr(options), *contents)) not in results:
            results[key] = load_source(source, **options)
        return results[key]

    return load_source_cached


@pytest.fixture
def true_labels(tmp_path, monkeypatch, read_rows, load_source_cached):
    """The example's labels. The working directory becomes a copy of the example."""
    monkeypatch.setattr("alenv.datasets.load_source", load_source_cached)
    monkeypatch.chdir(shutil.copytree(EXAMPLE_DIRECTORY, tmp_path / "example"))
    return {row["node"]: row["label"] for row in read_rows("answers.csv")}


@pytest.fixture
def run_cli(true_labels, capsys, monkeypatch):
    """Run a command in this process, with `input_lines` as its standard input."""
    monkeypatch.setattr("typer.main.get_command", get_cached_command)

    def run_cli(command, input_lines=(), exit_code=0):
        monkeypatch.setattr("sys.stdin", io.StringIO("".join(f"{x}\n" for x in input_lines)))
        with pytest.raises(SystemExit) as exit_info:
            main(command.split() if isinstance(command, str) else command)
        out, err = capsys.readouterr()
        assert exit_info.value.code == exit_code, err
        return SimpleNamespace(out=out, err=err)

    return run_cli


@pytest.fixture(scope="session")
def create_session():
    """Create a session on the example graph, which is loaded once. The first file is writable."""
    load_result = load_source(EXAMPLE_DIRECTORY / "library", labelling=True)

    def create_session(*paths, task="classify", max_error=None, **arguments):
        settings = ModelSettings(task, max_error=max_error)
        paths = list(map(Path, paths))
        return LabellingSession(load_result, paths, settings, is_writable=True, **arguments)

    return create_session
