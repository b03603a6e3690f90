"""The fingerprint that tells whether a stored result or cached array is stale.

    fingerprint = checksum(versions, source, configuration)

- versions: of alenv and its numerical libraries.
- source: the modules that define the given objects, and what they import (see `source_code`).
- configuration: what the source does not show, which is the closure variables, defaults, globals
  and class attributes that the user's functions and classes hold at this moment.
"""

import inspect
import logging
import sys
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from alenv.utils import source_code
from alenv.utils.source_code import ALENV_PACKAGES, ModuleGraph, compute_checksum

MAX_CONTAINER_LENGTH = 10_000
"""A longer container holds data, and is not searched for plug-ins."""
PRESENTATION_PACKAGES = ("alenv.cli.", "alenv.labelling.", "alenv.reporting.")
"""No training or episode runs their code."""


class Fingerprint(NamedTuple):
    checksum: str
    modules: dict[str, str]
    """The checksum of each user module and third-party library that it covers."""
    has_user_code: bool


def fingerprint_plugins(plugins: object, describe: Callable[[Any], object]) -> Fingerprint:
    """Fingerprint the plug-ins of a training or evaluation, together with alenv.

    Args:
        plugins: Agents, classifiers, functions and `module:name` strings, in any container.
        describe: Converts a configuration value to one whose `repr` is equal in every process.
    """
    collector = _Collector(describe, search_alenv_objects=True)
    collector.collect(plugins)
    modules, files = collector.modules.compute_checksums(), source_code.list_alenv_files()
    alenv_files = [name for name in files if not f"{name}.".startswith(PRESENTATION_PACKAGES)]
    parts = [source_code.compute_alenv_checksum(alenv_files), modules, collector.configuration]
    return Fingerprint(compute_checksum(parts), modules, bool(modules or collector.configuration))


def fingerprint_function(function: Callable[[], object]) -> str:
    """Fingerprint a cached computation.

    Of alenv, only the function's package and the modules that it imports count. Of the
    configuration, only numbers and strings count, since other values may be large or mutable.
    """
    collector = _Collector(_describe_constant, search_alenv_objects=False)
    collector.collect(function)
    modules = collector.modules.compute_checksums()
    siblings = source_code.list_sibling_modules(getattr(function, "__module__", None) or "")
    alenv_modules = frozenset([*siblings, *collector.modules.alenv_modules])
    alenv_checksum = source_code.compute_dependency_checksum(alenv_modules)
    return compute_checksum([alenv_checksum, modules, collector.configuration])


def are_modules_unchanged(modules: dict[str, str]) -> bool:
    """Return whether the `modules` of a stored `Fingerprint` are unchanged, importing none."""
    graph = ModuleGraph()
    for name in modules:
        file = getattr(sys.modules.get(name), "__file__", None)
        graph.add_module(name, file) if file else graph.add_imports([name])
    return modules.items() <= graph.compute_checksums().items()


def _describe_constant(value: object) -> object:
    if isinstance(value, tuple):
        return [_describe_constant(item) for item in value]
    return value if isinstance(value, str | int | float) else None


class _Collector:
    """Collects the modules and configuration of the functions and classes that an object holds."""

    def __init__(self, describe: Callable[[Any], object], search_alenv_objects: bool) -> None:
        self._describe, self._search_alenv_objects = describe, search_alenv_objects
        self.modules = ModuleGraph()
        self.configuration: list[str] = []

    def collect(self, root: object) -> None:
        visited, pending = {}, [root]
        while pending:
            value = pending.pop()
            if id(value) not in visited:
                visited[id(value)] = value  # The reference keeps the id from being reused.
                pending += self._visit(value)

    def _visit(self, value: Any) -> list[Any]:
        """Record what `value` contributes, and return the objects that it holds."""
        cls = type(value)  # A proxy may claim another class to `isinstance`.
        if cls is str:
            self.modules.add_imports(source_code.list_modules_in_spec(value))
            return []
        if cls is FunctionType:
            return self._visit_function(value)
        if issubclass(cls, type):
            return self._visit_class(value)
        if issubclass(cls, ModuleType):
            self._add_module(vars(value))
            return []
        is_alenv = str(cls.__module__).partition(".")[0] in ALENV_PACKAGES
        # A logger leads to every handler of the process.
        if (is_alenv and not self._search_alenv_objects) or issubclass(cls, logging.Logger):
            return [cls]
        return [cls, *_list_members(value)]

    def _add_module(self, namespace: dict[str, Any]) -> bool:
        return self.modules.add_module(namespace.get("__name__", ""), namespace.get("__file__"))

    def _visit_class(self, cls: type) -> list[Any]:
        file = getattr(sys.modules.get(cls.__module__), "__file__", None)
        if not self.modules.add_module(str(cls.__module__), file):
            return []
        attributes = {name: value for name, value in vars(cls).items() if not name.startswith("__")}
        self._record(cls.__qualname__, attributes)
        return [*cls.__bases__, *(value for name, value in vars(cls).items() if name != "__doc__")]

    def _visit_function(self, function: FunctionType) -> list[Any]:
        values = dict(_iterate_closure(function))
        if not self._add_module(function.__globals__):
            # A library's decorator or factory may hold the user's function.
            return [getattr(function, "__wrapped__", None), *values.values()]
        blocks = list(_iterate_code(function.__code__))
        names = [name for block in blocks for name in block.co_names]
        for block in blocks:
            values |= _get_referenced_globals(block, function.__globals__)
        values |= self._get_module_attributes(values, names)
        values |= {"(defaults)": function.__defaults__, "(keywords)": function.__kwdefaults__}
        values |= vars(function)
        identity = _identify_function(function)
        self._record(identity, values)
        if isinstance(identity, int):
            return list(values.values())
        # Without a source file, any of its names may be an import, and any string a plug-in.
        self.modules.add_imports(f"{module}.{name}" for module in names for name in names)
        return [*values.values(), *map(_get_constants, blocks)]

    def _get_module_attributes(self, values: dict[str, Any], names: list[str]) -> dict[str, Any]:
        """Read `module.name` for the user's modules among `values`; it may be set at run time."""
        attributes, pending, visited = {}, list(values.values()), set()
        while pending:
            module = pending.pop()
            if (
                type(module) is ModuleType
                and module not in visited
                and self._add_module(vars(module))
            ):
                visited.add(module)
                for name in filter(vars(module).__contains__, names):
                    if not name.startswith("__"):
                        attributes[f"{module.__name__}.{name}"] = vars(module)[name]
                        pending.append(vars(module)[name])
        return attributes

    def _record(self, identity: object, values: dict[str, Any]) -> None:
        # Sorted, since a copy unpickled in a worker may list them in another order.
        described = [(name, self._describe(values[name])) for name in sorted(values)]
        self.configuration.append(compute_checksum([identity, described]))


def _list_members(value: Any) -> list[Any]:
    """List the items of a container, the function inside a wrapper, and instance attributes."""
    cls, members = type(value), []
    if issubclass(cls, dict | list | tuple | set | frozenset | deque):
        if len(value) <= MAX_CONTAINER_LENGTH:
            members = [*value, *(dict.values(value) if issubclass(cls, dict) else ())]
    elif issubclass(cls, partial):
        members = [value.func, value.args, value.keywords]
    elif issubclass(cls, property):
        members = [value.fget, value.fset]
    elif issubclass(cls, MethodType | staticmethod | classmethod):
        members = [value.__func__, getattr(value, "__self__", None)]
    with suppress(Exception):  # An arbitrary object may refuse in any way.
        members.append(object.__getstate__(value))
    return members


def _iterate_closure(function: FunctionType) -> Iterator[tuple[str, Any]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # Not assigned yet.
            yield f"({name})", cell.cell_contents


def _get_referenced_globals(code: CodeType, namespace: dict[str, Any]) -> dict[str, Any]:
    closure = tuple(CellType(None) for _ in code.co_freevars)
    referenced = inspect.getclosurevars(FunctionType(code, namespace, closure=closure)).globals
    return {name: referenced[name] for name in sorted(referenced) if not name.startswith("__")}


def _iterate_code(code: CodeType) -> Iterator[CodeType]:
    """Yield `code` and the functions nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_code(constant)


_function_identities: WeakKeyDictionary[FunctionType, object] = WeakKeyDictionary()


def _identify_function(function: FunctionType) -> object:
    """Identify a function by its index in its source file, which tells two lambdas apart.

    If no file defines it, as in a notebook or after an edit without a reload, its compiled form
    stands in for the source.
    """
    if function not in _function_identities:
        code = function.__code__
        try:
            identity: object = _compile_source(Path(code.co_filename).read_bytes()).index(code)
        except OSError, SyntaxError, ValueError:
            identity = [
                (block.co_code, block.co_exceptiontable, block.co_names, _get_constants(block))
                for block in _iterate_code(code)
            ]
        _function_identities[function] = identity
    return _function_identities[function]


@lru_cache(64)
def _compile_source(source: bytes) -> list[CodeType]:
    with warnings.catch_warnings(action="ignore"):
        return list(_iterate_code(compile(source, "", "exec", dont_inherit=True)))


def _get_constants(code: CodeType) -> list[object]:
    has_docstring = bool(code.co_flags & inspect.CO_HAS_DOCSTRING)
    return [
        sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant
        for constant in code.co_consts[has_docstring:]
        if not isinstance(constant, CodeType)
    ]
