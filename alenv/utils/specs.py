"""Strings that name a plug-in with its settings: `doctor(m=20)` or `my_module:MyAgent`."""

import ast
import inspect
import re
import sys
import warnings
from annotationlib import Format
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from alenv.utils.errors import InputError, make_unknown_name_error

_WITH_SETTINGS = re.compile(r"(.+?)(\(\s*(?:\w+\s*=.*)?\))", re.DOTALL)
_STRING = re.compile(r"""(r?)(['"])((?:\\\\|\\\2(?!\s*[,)\]])|(?!\2).)*+)\2""", re.IGNORECASE)
_WINDOWS_PATH = re.compile(r"\.\w+$|\\[nrt][A-Za-z]{2}")
_IMPORT_PATH = re.compile(r"[A-Za-z_][\w.]*:[A-Za-z_][\w.]*")


def split_spec(spec: str) -> tuple[str, str] | None:
    """Split `name(key=value, ...)` into the name and the Python source `f(key=value, ...)`."""
    match = _WITH_SETTINGS.fullmatch(spec.strip())
    return (match[1], "f" + _STRING.sub(_preserve_backslashes, match[2])) if match else None


def parse_spec(spec: str) -> tuple[str, dict[str, Any]]:
    """Parse `name(key=value, ...)` into the name and settings. Values are Python literals."""
    if not (parts := split_spec(spec)):
        return spec.strip(), {}
    try:
        call: Any = ast.parse(parts[1], mode="eval").body
        if call.args or not isinstance(call.func, ast.Name):
            raise ValueError
        return parts[0], {item.arg: ast.literal_eval(item.value) for item in call.keywords}
    except SyntaxError, ValueError, TypeError, AttributeError:
        raise InputError(
            f"Cannot read the settings in {spec!r}. Write them as name(count=3, kind='text')."
        ) from None


def _preserve_backslashes(string: re.Match[str]) -> str:
    """Read a Windows path as a raw string. Escapes that `repr` wrote are kept."""
    prefix, quote, body = string.groups()
    if prefix or "\\" not in body.replace("\\\\", "").replace("\\" + quote, ""):
        return string[0]
    with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        if repr(ast.literal_eval(string[0])) == string[0] and not _WINDOWS_PATH.search(body):
            return string[0]
    return repr(body)


def find_import_paths(value: Any) -> list[str]:
    """List every `module:attribute` string in nested settings."""
    if isinstance(value, str):
        with suppress(InputError):
            name, settings = parse_spec(value)
            return ([name] if _IMPORT_PATH.fullmatch(name) else []) + find_import_paths(settings)
    elif isinstance(value, Mapping):
        return find_import_paths(list(value.items()))
    elif isinstance(value, list | tuple | set):
        return [path for item in value for path in find_import_paths(item)]
    return []


@cache
def get_entry_points(group: str) -> dict[str, str]:
    """Map each name in an entry-point `group` to its `module:attribute`."""
    return {p.name.lower(): f"{p.module}:{p.attr}" for p in entry_points(group=group)}


def resolve_plugin(plugin_type: str, name: str, registry: Mapping[str, str]) -> Any:
    """Import the object that `name` refers to: a key of `registry`, or `module:attribute`."""
    path = registry.get(str(name).lower(), str(name))
    if not _IMPORT_PATH.fullmatch(path):
        raise make_unknown_name_error(plugin_type, name, registry)
    try:
        with suppress(ModuleNotFoundError):
            return resolve_name(path)
        # Console scripts, unlike `python script.py`, leave the working directory off the path.
        if path == name and str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))
        return resolve_name(path)
    except (ImportError, AttributeError) as error:
        raise InputError(f"Cannot import the {plugin_type} {name!r}: {error}.") from None


def call_with_settings(factory: Callable[..., Any], name: str, settings: Mapping[str, Any]) -> Any:
    """Call `factory(**settings)`. Raise `InputError` if its signature rejects the settings."""
    if not callable(factory):
        raise InputError(f"{name} is neither a class nor a function.")
    # A plug-in may annotate with names that it imports only for type checkers.
    signature = inspect.signature(factory, annotation_format=Format.FORWARDREF)
    try:
        signature.bind(**settings)
    except TypeError as error:
        parameter_names = ", ".join(signature.parameters) or "none"
        raise InputError(f"{name}: {error}. Its settings: {parameter_names}.") from None
    return factory(**settings)


def build_plugin(plugin_type: str, spec: str, registry: Mapping[str, str]) -> Any:
    """Parse `spec`, import the plug-in that it names and call it with its settings."""
    name, settings = parse_spec(spec)
    return call_with_settings(resolve_plugin(plugin_type, name, registry), name, settings)
