import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest

import alenv

TIMEOUT_SECONDS = 300


class Workspace:
    """A working directory that holds `plugins.py`, and the processes started in it."""

    def __init__(self, directory):
        self.directory, self.processes = directory, []
        shutil.copy(Path(__file__).with_name("plugins.py"), directory)

    def start_command(self, *arguments, **options):
        return self.start_python("-m", "alenv", *arguments, **options)

    def start_python(self, *arguments, **options):
        command = [sys.executable, *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        self.processes.append(subprocess.Popen(command, cwd=self.directory, **pipes, **options))
        return self.processes[-1]

    def wait_for_exit(self, process, status=0):
        output = "".join(process.communicate(timeout=TIMEOUT_SECONDS))
        assert process.returncode == status, output
        assert "Traceback" not in output
        return output

    def wait_until(self, condition, process=None):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not condition():
            assert process is None or process.poll() is None, process.communicate()
            assert time.monotonic() < deadline
            time.sleep(0.05)

    def get_logging_agent(self, unblocked_count=10**6):
        return f"plugins:LoggingAgent(directory={str(self.directory)!r}, {unblocked_count=})"

    def read_log(self):
        path = self.directory / "log"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [json.loads(line) for line in lines]

    def read_scores(self, out):
        return pd.read_csv(self.directory / out / "results.csv").drop(columns="seconds")


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    workspace = Workspace(tmp_path)
    yield workspace
    sys.modules.pop("plugins", None)
    for process in workspace.processes:
        if process.poll() is None:
            for member in [*psutil.Process(process.pid).children(recursive=True), process]:
                member.kill()
            process.communicate()


@pytest.fixture
def count_new_episodes():
    """Evaluate one seed on a small graph, and return the number of episodes that had to run."""

    def count_new_episodes(agents="random", out="out", **options):
        episode_log = Path(out, "episodes.jsonl")
        before = len(episode_log.read_text().splitlines()) if episode_log.exists() else 0
        options = {"classifier": "bayes-lite", "budget": 25, "workers": 1} | options
        table = alenv.evaluate(agents, "synthetic(nodes=200)", seeds=1, out=out, **options)
        assert not table.attrs["failures"]
        return len(episode_log.read_text().splitlines()) - before

    return count_new_episodes


@pytest.fixture
def read_files():
    """Map the relative path of each visible file below a directory to its content."""
    return lambda root: {p.relative_to(root): p.read_bytes() for p in Path(root).rglob("[!.]*.*")}


@pytest.fixture
def run_command(capsys):
    """Run the command line in this process, and return its standard output."""
    from alenv.cli import main

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as exit_info:
            main(list(map(str, arguments)))
        output = capsys.readouterr()
        assert exit_info.value.code == status, output
        return output.out

    return run


@pytest.fixture(autouse=True)
def skip_plots(monkeypatch):
    """Drawing takes longer than these small runs. `tests/cli` checks the plots."""
    monkeypatch.setattr("alenv.reporting.plots.plot_curves", lambda *_: None)
    monkeypatch.setattr("alenv.reporting.plots.plot_training_log", lambda *_: None)


@pytest.fixture
def skip_holdout(monkeypatch):
    """The holdout evaluation takes several times as long as a training of two episodes."""
    monkeypatch.setattr("alenv.experiments.holdout.HoldoutEvaluator.measure_gain", lambda *_: {})
