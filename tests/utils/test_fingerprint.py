import importlib
import sys
from functools import partial

import pytest

from alenv.graph.spectral import compute_principal_components
from alenv.utils import source_code
from alenv.utils.fingerprint import fingerprint_function, fingerprint_plugins

SOURCE = """
import settings
class Plugin:
    step = 1
    def compute(self, scale=2):
        return [settings.SHIFT + self.step * scale for _ in range(3)]
double, triple = (lambda x: 2 * x), (lambda x: 3 * x)
"""
DOCUMENTED = '''
"""A module."""
import settings  # A comment.

class Plugin:
    """A class."""
    step = 1
    """An attribute."""

    def compute(self, scale=2):
        """A method."""
        return [
            settings.SHIFT + self.step * scale for _ in range(3)
        ]
double, triple = (lambda x: 2 * x), (lambda x: 3 * x)
'''


@pytest.fixture
def import_source(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "settings.py").write_text("SHIFT = 0")

    def import_source(source):
        sys.modules.pop("plugin", None)
        (tmp_path / "plugin.py").write_text(source)
        importlib.invalidate_caches()
        return importlib.import_module("plugin")

    yield import_source
    for name in ("plugin", "settings"):
        sys.modules.pop(name, None)


def compute_checksum(plugin):
    def describe(value):
        return value if isinstance(value, int | tuple) else None

    return fingerprint_plugins(plugin, describe).checksum


def test_docstrings_comments_and_formatting_are_ignored(import_source):
    expected = compute_checksum(import_source(SOURCE).Plugin())
    assert compute_checksum(import_source(DOCUMENTED).Plugin()) == expected
    assert compute_checksum(import_source(SOURCE.replace("(3)", "(4)")).Plugin()) != expected


@pytest.mark.parametrize(
    "mutate",
    [
        lambda module: setattr(module.settings, "SHIFT", 1),
        lambda module: setattr(module.Plugin, "step", 2),
        lambda module: setattr(module.Plugin.compute, "__defaults__", (3,)),
    ],
)
def test_values_set_at_run_time_count(import_source, mutate):
    module = import_source(SOURCE)
    before = compute_checksum(module.Plugin)
    mutate(module)
    assert compute_checksum(module.Plugin) != before


@pytest.mark.parametrize("wrap", [partial, staticmethod, property, lambda f: {"key": [f]}])
def test_wrapped_lambdas_on_one_line_differ(import_source, wrap):
    module = import_source(SOURCE)
    assert compute_checksum(wrap(module.double)) != compute_checksum(wrap(module.triple))


def test_module_edited_before_its_first_fingerprint_differs_from_the_reloaded_one(
    import_source, tmp_path
):
    edited, stale_module = SOURCE.replace("(3)", "(4)"), import_source(SOURCE)
    (tmp_path / "plugin.py").write_text(edited)
    assert compute_checksum(stale_module.Plugin) != compute_checksum(import_source(edited).Plugin)


@pytest.mark.parametrize(
    ("file", "suffix", "expected"),
    [
        ("alenv.graph.spectral", b'\n"""A docstring."""  # A comment.', (False, False)),
        ("alenv.cli", b"\nEDITED = True", (False, False)),
        ("alenv.core.metrics", b"\nEDITED = True", (False, True)),
        ("alenv.utils.arrays", b"\nEDITED = True", (True, True)),
        ("sha256.txt", b"\n", (False, True)),
    ],
)
def test_edit_to_alenv_changes_only_dependent_fingerprints(monkeypatch, file, suffix, expected):
    def compute_both():
        return fingerprint_function(compute_principal_components), compute_checksum(None)

    before = compute_both()
    name = next(name for name in source_code.list_alenv_files() if name.endswith(file))
    package, content = source_code._ALENV_FILES[name]
    monkeypatch.setitem(source_code._ALENV_FILES, name, (package, content + suffix))
    for cached in ("_parse_alenv_file", "compute_dependency_checksum"):
        monkeypatch.setattr(source_code, cached, getattr(source_code, cached).__wrapped__)
    assert tuple(new != old for new, old in zip(compute_both(), before, strict=True)) == expected
