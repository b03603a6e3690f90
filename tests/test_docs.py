"""The manual's Python blocks run, its links resolve, and the public API is documented."""

import inspect
import re
import runpy
from annotationlib import Format
from pathlib import Path

import pytest

import alenv
from alenv.datasets.arguments import LoadArguments
from alenv.datasets.synthetic import synthetic
from alenv.envs.base import WholeGraphEnv
from alenv.envs.sampled.config import SampledArguments, SampledConfig
from alenv.envs.settings import SharedArguments
from alenv.io.options import LoadOptions

ROOT = Path(__file__).parents[1]
PAGES = {
    page.relative_to(ROOT).as_posix(): page.read_text(encoding="utf-8")
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("**/*.md")))
}
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("name", [name for name in PAGES if PYTHON_BLOCK.search(PAGES[name])])
def test_python_blocks_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    Path("page.py").write_text("\n".join(PYTHON_BLOCK.findall(PAGES[name])), encoding="utf-8")
    runpy.run_path("page.py", run_name="__main__")


@pytest.mark.parametrize("name", PAGES)
def test_link_targets_exist(name):
    links = re.findall(r"\]\(([^)#:\s]+)(?:#[^)]*)?\)", PYTHON_BLOCK.sub("", PAGES[name]))
    assert [link for link in links if not ((ROOT / name).parent / link).exists()] == []


def test_readme_lists_every_page():
    assert {name for name in PAGES if name not in PAGES["README.md"]} == {
        "README.md",
        "docs/index.md",
    }


def iterate_public_objects():
    for name in alenv.__all__:
        value = getattr(alenv, name)
        if inspect.isfunction(value) or inspect.isclass(value):
            yield name, value
        if inspect.isclass(value):
            for attribute, member in inspect.getmembers(value, inspect.isroutine):
                if attribute[0] != "_" and str(getattr(member, "__module__", "")).startswith(
                    "alenv"
                ):
                    yield f"{name}.{attribute}", member


def test_public_docstrings_name_every_parameter():
    missing = []
    for name, value in iterate_public_objects():
        docstring = inspect.getdoc(value) or ""
        function = vars(value).get("__init__") if inspect.isclass(value) else value
        # A dataclass documents its fields beside them.
        if not docstring:
            missing.append(name)
        elif inspect.isfunction(function) and function.__code__.co_filename != "<string>":
            signature = inspect.signature(function, annotation_format=Format.STRING)
            parameters = set(signature.parameters) - {"self", "cls"}
            missing += [f"{name}({p})" for p in parameters if not re.search(rf"\b{p}\b", docstring)]
    assert not missing, ", ".join(missing)


def list_parameters(*functions):
    signatures = (inspect.signature(f, annotation_format=Format.STRING) for f in functions)
    return {name for signature in signatures for name in signature.parameters}


def test_typed_keywords_match_the_parameters_that_they_reach():
    assert SampledArguments.__optional_keys__ == list_parameters(SampledConfig)
    assert SharedArguments.__optional_keys__ == list_parameters(WholeGraphEnv) - {
        "graph",
        "inductive",
    }
    loaders = LoadOptions, synthetic, alenv.build_match_graph, alenv.build_link_graph
    expected = list_parameters(*loaders) - list_parameters(alenv.load_graph) - {"left", "graph"}
    assert LoadArguments.__optional_keys__ == expected | {"pairs", "label", "labels"}
