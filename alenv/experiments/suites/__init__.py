"""Suites: source graphs, target graphs and settings under one name and version."""

import tomllib
from collections.abc import Mapping
from contextlib import chdir
from dataclasses import dataclass
from os import PathLike
from os.path import relpath
from pathlib import Path
from typing import Any

from alenv.experiments import inputs
from alenv.utils import defaults, specs
from alenv.utils.errors import InputError, make_unknown_name_error

BUILT_IN_SUITES = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}
_INTEGER, _BOOLEAN, _STRING = "an integer", "true or false", "a string"
_STRINGS = "a string or a list of strings"
_GRAPHS = "a list of graphs or a table from names to graphs"
_ASSIGNMENT = "a table from target names to lists of source names"
KEY_TYPES = {
    **dict.fromkeys(["name", "task", "protocol", "oracle", "reward"], _STRING),
    **dict.fromkeys(["version", "seeds", "train_seeds", "episodes"], _INTEGER),
    **dict.fromkeys(["initial_labels", "batch_size", "budget"], _INTEGER),
    **dict.fromkeys(["classifier", "states", "wrappers"], _STRINGS),
    **dict.fromkeys(["sources", "targets"], _GRAPHS),
    "sources_by_target": _ASSIGNMENT,
    "inductive": _BOOLEAN,
}
REQUIRED_KEYS = ("version", "targets")
REPETITION_KEYS = ("seeds", "train_seeds")
"""These change the precision of a figure and not its meaning, so overriding them is not noted."""


@dataclass(frozen=True)
class Suite:
    name: str
    version: int
    directory: Path
    """Where its relative paths start."""
    settings: dict[str, Any]

    def fill_settings(self, overrides: Mapping[str, Any], verbose: bool = False) -> dict[str, Any]:
        """Return the suite's settings under `overrides`, with its own graphs loaded."""
        settings = self.settings | dict(overrides)
        if "sources" in overrides:
            settings.pop("sources_by_target", None)
        for role in ("sources", "targets"):
            if role in settings and role not in overrides:
                with chdir(self.directory):
                    task = inputs.get_task(settings)
                    settings[role] = inputs.load_graphs(settings[role], task, verbose=verbose)
        if "oracle" in settings and "oracle" not in overrides:
            settings["oracle"] = self._resolve_answers_path(settings["oracle"])
        return settings

    def describe_overrides(self, overrides: Mapping[str, Any]) -> dict[str, Any]:
        """Describe the suite for a manifest: its version, and the keys with other values."""
        settings = {"task": defaults.TASK} | self.settings
        changed = [
            key
            for key, value in overrides.items()
            if key in KEY_TYPES and key not in REPETITION_KEYS
            if not _is_same_value(value, settings.get(key))
        ]
        return {self.name: {"version": self.version, "changed": sorted(changed)}}

    def _resolve_answers_path(self, oracle: str) -> str:
        answers = specs.parse_spec(oracle)[1].get("answers")
        if not isinstance(answers, str) or Path(answers).expanduser().is_absolute():
            return oracle
        return inputs.update_spec(oracle, answers=relpath(self.directory / answers))


def read_suite(spec: str | PathLike[str]) -> Suite:
    """Read a built-in suite by name, or a TOML file.

    Raises:
        InputError: If the file is invalid, or names code to import without `(trust=True)`.
    """
    if not isinstance(spec, str | PathLike):
        raise InputError(f"suite must be a name or the path of a TOML file; got {spec!r}.")
    name, options = specs.parse_spec(spec) if isinstance(spec, str) else (spec, {})
    for option in options.keys() - {"trust"}:
        raise make_unknown_name_error("setting of a suite", option, ["trust"])
    path = BUILT_IN_SUITES.get(name.lower(), Path(name)) if isinstance(name, str) else Path(name)
    if not path.is_file():
        raise InputError(
            f"Unknown suite {str(name)!r}: neither a file nor one of {', '.join(BUILT_IN_SUITES)}."
        )
    settings = _read_settings(path)
    plugins = [
        value for key, value in settings.items() if key not in ("name", "sources", "targets")
    ]
    if (code := specs.find_import_paths(plugins)) and options.get("trust") is not True:
        raise InputError(
            f"The suite {path} would run {', '.join(map(repr, code))}. If you trust that code, "
            f"pass the suite as '{path}(trust=True)'."
        )
    title = settings.pop("name", path.stem)
    if title.lower() in BUILT_IN_SUITES and path != BUILT_IN_SUITES[title.lower()]:
        raise InputError(f"{title} is a built-in suite. Set another `name` in {path}.")
    return Suite(title, settings.pop("version"), path.resolve().parent, settings)


def _read_settings(path: Path) -> dict[str, Any]:
    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a TOML file in UTF-8: {error}.") from None
    for key, value in settings.items():
        if key not in KEY_TYPES:
            raise make_unknown_name_error(f"key in {path}:", key, KEY_TYPES)
        if not _has_type(value, KEY_TYPES[key]):
            raise InputError(f"In {path}, {key} must be {KEY_TYPES[key]}; got {value!r}.")
    for key in REQUIRED_KEYS:
        if not settings.get(key):
            raise InputError(f"{path} requires {key}: {KEY_TYPES[key]}, not zero or empty.")
    for target, sources in settings.get("sources_by_target", {}).items():
        for role, name in [("targets", target), *(("sources", source) for source in sources)]:
            if not (isinstance(settings.get(role), dict) and name in settings[role]):
                raise InputError(
                    f"In {path}, sources_by_target names {name!r}, which is not a key of the "
                    f"table {role}."
                )
        settings["sources_by_target"][target] = tuple(sources)
    return {key: value for key, value in settings.items() if value not in ([], {})}


def _has_type(value: object, expected: str) -> bool:
    if expected == _ASSIGNMENT:
        return isinstance(value, dict) and all(
            isinstance(names, list) and names and _has_type(names, _STRINGS)
            for names in value.values()
        )
    if expected == _GRAPHS and isinstance(value, dict):
        value = list(value.values())
    if expected in (_GRAPHS, _STRINGS) and isinstance(value, list):
        return all(isinstance(item, str) for item in value)
    return type(value) is {_INTEGER: int, _BOOLEAN: bool}.get(expected, str)


def _is_same_value(override: object, value: object) -> bool:
    """The command line passes a list where a suite may have its only item."""
    return isinstance(override, str | int | list) and override in (value, [value])
