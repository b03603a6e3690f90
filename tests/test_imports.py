"""Imports run one way, and the heavy libraries load only when they are needed."""

import ast
import subprocess
import sys
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import alenv

ROOT = Path(__file__).parents[1]
LAYERS = [
    "utils",
    "graph",
    "io",
    "pairs",
    "datasets",
    "classifiers",
    "core",
    "envs",
    "integrations",
    "experiments",
    "reporting",
    "labelling",
    "cli",
]
HEAVY = {"torch", "pandas", "sklearn", "matplotlib"}


@cache
def list_import_nodes(path):
    nodes = ast.walk(ast.parse(path.read_text()))
    return [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]


def iterate_imports(path):
    """Yield the dotted names of a file's absolute imports, in any scope."""
    for node in list_import_nodes(path):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def get_layer_index(part):
    """Top-level modules and public names lie above all layers."""
    return LAYERS.index(part) if part in LAYERS else len(LAYERS)


def test_alenv_imports_downwards_and_never_an_agent():
    assert {path.parent.name for path in ROOT.glob("alenv/*/__init__.py")} == set(LAYERS)
    violations = []
    # `alenv.experiments` is the documented import path of the reporting functions.
    for path in set(ROOT.glob("alenv/**/*.py")) - {ROOT / "alenv/experiments/__init__.py"}:
        layer_index = get_layer_index(Path(path.relative_to(ROOT).parts[1]).stem)
        for name in iterate_imports(path):
            package, part, *_ = *name.split("."), ""
            if package in ("agents", "alenv_agents") or (
                package == "alenv" and get_layer_index(part) > layer_index
            ):
                violations.append(f"{path.relative_to(ROOT)}: {name}")
    assert violations == []


def test_imports_have_no_cycle():
    def get_module_name(path):
        return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")

    def iterate_all_imports(path):
        package = path.relative_to(ROOT).parts[:-1]
        for node in list_import_nodes(path):
            if isinstance(node, ast.ImportFrom) and node.level:
                start = [*package[: len(package) + 1 - node.level], *filter(None, [node.module])]
                yield from (".".join([*start, alias.name]) for alias in node.names)
        yield from iterate_imports(path)

    files = {
        get_module_name(p): p for top in ("alenv", "agents") for p in ROOT.glob(f"{top}/**/*.py")
    }
    dependencies = {
        name: {
            imported if imported in files else imported.rpartition(".")[0]
            for imported in iterate_all_imports(path)
        }
        - {name}
        for name, path in files.items()
    }
    order = list(TopologicalSorter(dependencies).static_order())
    assert order.index("alenv.core.transition") < order.index("alenv.core.view")


def test_agents_import_only_public_names():
    public = {"alenv", *(f"alenv.{name}" for name in alenv.__all__)}
    violations = [
        f"{path.relative_to(ROOT)}: {name}"
        for path in ROOT.glob("agents/**/*.py")
        for name in iterate_imports(path)
        if name.startswith("alenv") and name not in public
        if not name.startswith("alenv.integrations.")
    ]
    assert violations == []


@pytest.mark.parametrize("arguments", [["-c", "from alenv import *"], ["-m", "alenv", "--help"]])
def test_starting_loads_no_heavy_library(arguments):
    command = [sys.executable, "-X", "importtime", *arguments]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    assert "gymnasium" in loaded
    assert not loaded & HEAVY


def test_importing_the_pyg_backbones_gives_no_warning():
    command = [sys.executable, "-c", "import alenv.classifiers.neural.convolutions"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stderr == ""


def test_dir_lists_only_public_names():
    assert {"load_graph", "ActiveLearner", "evaluate", "train"} <= set(dir(alenv))
    assert not hasattr(alenv, "load_graphs")


PREPARE_AS_LARGE = """
import os, sys, threading
import alenv
from alenv.graph import operators

def report_importing_thread(event, arguments):
    if event == "import" and arguments[0].partition(".")[0] == "torch":
        print(threading.current_thread().name, flush=True)
        os._exit(0)

sys.addaudithook(report_importing_thread)
operators.LARGE_NODE_COUNT = 100
alenv.ActiveLearner(alenv.load_graph("synthetic", nodes=200)).query(1)
"""


def test_preparation_imports_pytorch_before_its_threads_start(tmp_path, monkeypatch):
    """A half-imported PyTorch makes SciPy fail in the other threads."""
    monkeypatch.setenv("ALENV_CACHE", str(tmp_path))
    output = subprocess.check_output([sys.executable, "-c", PREPARE_AS_LARGE], text=True)
    assert set(output.split()) == {"MainThread"}
