"""The package as a user installs it, with no network."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = {"alenv": "alenv", "agents": "alenv_agents"}
OFFLINE_FLAGS = (
    "--quiet",
    "--no-deps",
    "--no-index",
    "--no-cache-dir",
    "--disable-pip-version-check",
)


def run_command(*command, **options):
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def read_files(directory):
    found = (path for path in directory.rglob("*") if "__pycache__" not in path.parts)
    return {path.relative_to(directory): path.read_bytes() for path in found if path.is_file()}


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_wheel_built_from_a_git_url_works_outside_the_checkout(tmp_path):
    source, site, working_directory = (tmp_path / name for name in ("source", "site", "work"))
    for directory in PACKAGES:
        shutil.copytree(
            ROOT / directory, source / directory, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, source)
    git = ("git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.invalid")
    run_command(*git, "init", "--quiet")
    run_command(*git, "add", ".")
    run_command(*git, "commit", "--quiet", "--no-gpg-sign", "--message", "Snapshot")

    # pip builds a wheel from the clone, and installs that.
    install = (sys.executable, "-m", "pip", "install", "--no-compile", "--no-build-isolation")
    run_command(*install, *OFFLINE_FLAGS, "--target", site, f"git+{source.as_uri()}")
    top_level_names = {path.name for path in site.iterdir() if path.suffix != ".dist-info"}
    assert top_level_names == {"bin", *PACKAGES.values()}
    for directory, package in PACKAGES.items():
        assert read_files(site / package) == read_files(source / directory)

    working_directory.mkdir()
    options = {"cwd": working_directory, "env": os.environ | {"PYTHONPATH": str(site)}}
    script = "from importlib.util import find_spec; print(find_spec('alenv_agents').origin)"
    assert run_command(sys.executable, "-c", script, **options).startswith(str(site))
    flags = "--graph synthetic(nodes=200) --budget 25 --seeds 2 --agent pretrained --agent default"
    output = run_command(site / "bin/alenv", "evaluate", *flags.split(), "--workers", 1, **options)
    assert "Micro-F1" in output
    results = pd.read_csv(working_directory / "results/results.csv")
    assert results.groupby("agent").size().to_dict() == {"default": 4, "pretrained": 4}
