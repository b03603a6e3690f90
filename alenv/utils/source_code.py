"""Checksums of source code that ignore comments, docstrings and formatting.

alenv's own modules are read once, on import. The user's modules are read on every request and
followed through their imports. An installed library counts by its release.
"""

import ast
import hashlib
import json
import re
import sys
import sysconfig
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from importlib import metadata
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import NamedTuple

from alenv.utils import specs
from alenv.utils.files import get_cache_directory

ALENV_PACKAGES = ("alenv", "alenv_agents")
NUMERICAL_LIBRARIES = {
    "gymnasium": "gymnasium",
    "numpy": "numpy",
    "sb3_contrib": "sb3-contrib",
    "scipy": "scipy",
    "sklearn": "scikit-learn",
    "stable_baselines3": "stable-baselines3",
    "torch": "torch",
    "torch_geometric": "torch-geometric",
}
"""The import name and distribution name of each library whose arithmetic affects results."""
_STDLIB_DIRECTORIES = {Path(sysconfig.get_path("stdlib")), Path(sys.base_prefix, "DLLs")}


def compute_checksum(content: object) -> str:
    """Hash bytes, or the `repr` of any other value, to 16 hexadecimal digits."""
    data = content if isinstance(content, bytes) else repr(content).encode()
    return hashlib.sha256(data).hexdigest()[:16]


class ParsedSource(NamedTuple):
    checksum: str
    imports: list[str]
    """Dotted names that the file may import, in any scope or through a `module:name` string."""


@lru_cache(1024)
def parse_source(source: bytes, package: str) -> ParsedSource:
    """Hash a module's syntax tree without its docstrings, and list its imports.

    Args:
        source: File content. Anything but valid Python, such as an extension, is hashed as is.
        package: The package that relative imports start from.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except SyntaxError, ValueError:
        return ParsedSource(compute_checksum(source), [])
    imports = []
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [statement for statement in body if not _is_no_op(statement)]
        for name in _list_imports(node):
            with suppress(ImportError):
                imports.append(resolve_name(name, package))
    return ParsedSource(compute_checksum(ast.dump(tree)), imports)


def _is_no_op(statement: ast.stmt) -> bool:
    is_literal = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_literal or isinstance(statement, ast.Pass)


def _list_imports(node: ast.AST) -> list[str]:
    match node:
        case ast.Import():
            return [alias.name for alias in node.names]
        case ast.ImportFrom():
            prefix = "." * node.level + (f"{node.module}." if node.module else "")
            return [prefix + alias.name for alias in node.names]
        case ast.Call(
            ast.Name("import_module" | "__import__") | ast.Attribute(_, "import_module"),
            [ast.Constant(str(name)), *_],
        ):
            return [name]
        case ast.Constant(str(text)):
            return list_modules_in_spec(text)
    return []


def list_modules_in_spec(text: str) -> list[str]:
    """List the module of every `module:name` in a plug-in's name or settings."""
    return [path.partition(":")[0] for path in specs.find_import_paths(text)] if ":" in text else []


def _read_alenv_files() -> Iterator[tuple[str, tuple[str, bytes]]]:
    """Yield each module name or data path, with its package and content."""
    for spec in filter(None, map(find_spec, ALENV_PACKAGES)):
        for root in map(Path, spec.submodule_search_locations or ()):
            for path in root.rglob("[!.]*"):
                if "__pycache__" not in path.parts and path.is_file():
                    package = ".".join([spec.name, *path.relative_to(root).parts[:-1]])
                    is_module = path.suffix == ".py"
                    name = f"{package}.{path.stem}" if is_module else f"{package}./{path.name}"
                    yield name.removesuffix(".__init__"), (package, path.read_bytes())


# Read on import, because after an upgrade a running process keeps the code that it has loaded.
_ALENV_FILES = dict(sorted(_read_alenv_files()))


@cache
def _parse_alenv_file(name: str) -> ParsedSource:
    """Parsing all of alenv takes about a second, so the results are cached on disk."""
    package, content = _ALENV_FILES[name]
    if "/" in name:
        return ParsedSource(compute_checksum(content), [])
    parser = compute_checksum(sys.version.encode() + _ALENV_FILES[__name__][1])
    path = (
        get_cache_directory()
        / "sources"
        / compute_checksum(f"{parser}{package}".encode() + content)
    )
    with suppress(OSError, ValueError, TypeError):
        return ParsedSource(*json.loads(path.read_bytes()))
    parsed = parse_source(content, package)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(parsed))  # A partial write is invalid JSON, and is redone.
    return parsed


def list_alenv_files() -> list[str]:
    """List the modules and data files of alenv and its agents, by dotted name."""
    return list(_ALENV_FILES)


def list_sibling_modules(module: str) -> list[str]:
    """List the modules in the same package as one of alenv's own modules."""
    package = _ALENV_FILES.get(module, ("",))[0]
    return [name for name, (parent, _) in _ALENV_FILES.items() if parent == package]


@lru_cache(256)
def compute_dependency_checksum(modules: frozenset[str]) -> str:
    """Hash alenv's `modules` and all that they import."""
    return compute_alenv_checksum(find_alenv_dependencies(modules))


def find_alenv_dependencies(modules: Iterable[str]) -> set[str]:
    """Find alenv's modules that `modules` import, directly or not, themselves included."""
    found, pending = set[str](), list(modules)
    while pending:
        name = pending.pop()
        name = name if name in _ALENV_FILES else name.rpartition(".")[0]  # `module.attribute`
        if name in _ALENV_FILES and name not in found:
            found.add(name)
            pending += _parse_alenv_file(name).imports
    return found


def compute_alenv_checksum(files: Iterable[str]) -> str:
    """Hash these files of alenv with the versions of alenv and of its numerical libraries."""
    checksums = [(name, _parse_alenv_file(name).checksum) for name in sorted(files)]
    return compute_checksum([_get_versions(), checksums])


@cache
def _get_versions() -> list[str]:
    versions = []
    for name in ("alenv", *NUMERICAL_LIBRARIES.values()):
        with suppress(metadata.PackageNotFoundError):
            versions.append(metadata.version(name))
    return versions


_last_checksums: dict[Path, str] = {}
_checksums_at_import: dict[str, tuple[ModuleSpec, str]] = {}
_edit_count = 0


def get_edit_count() -> int:
    """Count how often this process has found one of the user's files changed between reads."""
    return _edit_count


class ModuleGraph:
    """The user's modules and the libraries that some modules import, directly or not."""

    def __init__(self) -> None:
        self.alenv_modules: set[str] = set()
        """alenv's modules that were added or imported."""
        self._checksums: dict[str, str] = {}
        self._is_user_module: dict[tuple[str, str | None], bool] = {}
        self._known_names: set[str] = set()
        self._pending: list[str] = []  # An import chain can exceed the recursion limit.

    def add_module(self, name: str, file: str | None) -> bool:
        """Add a loaded module, and return whether it is the user's. A notebook has no `file`."""
        if (name, file) not in self._is_user_module:
            self._is_user_module[name, file] = self._read_module(name, Path(file) if file else None)
        return self._is_user_module[name, file]

    def add_imports(self, names: Iterable[str]) -> None:
        """Add modules and their parent packages by name, without executing them."""
        for name in set(names) - self._known_names - {""}:
            self._known_names.add(name)
            is_alenv = name.partition(".")[0] in ALENV_PACKAGES
            self.alenv_modules.add(name) if is_alenv else self._pending.append(name)

    def compute_checksums(self) -> dict[str, str]:
        """Map each module or library to its checksum, except alenv and the standard library."""
        while self._pending:
            for name, file in _locate_modules(self._pending.pop()):
                if file and not self.add_module(name, file):
                    break
        return dict(sorted(self._checksums.items()))

    def _read_module(self, name: str, path: Path | None) -> bool:
        package = name.partition(".")[0]
        if package in ALENV_PACKAGES:
            self.alenv_modules.add(name)
        if package in ALENV_PACKAGES or package in NUMERICAL_LIBRARIES:
            return False
        if path is None or not path.is_file():
            return package not in sys.stdlib_module_names
        if package in sys.stdlib_module_names and _STDLIB_DIRECTORIES.intersection(path.parents):
            return False
        for ancestor in (path, *path.parents):
            is_root = ancestor.name.partition(".")[0] == package
            if is_root and (release := find_library_releases(ancestor.parent).get(package)):
                self._checksums[package] = release
                return False
        parent = name.rpartition(".")[0]
        source = parse_source(path.read_bytes(), name if path.stem == "__init__" else parent)
        self._checksums[name] = _track_edits(name, path, source.checksum)
        self.add_imports([parent, *source.imports])
        return True


def _track_edits(name: str, path: Path, checksum: str) -> str:
    """Give a module that was edited but not reloaded a checksum that neither version has."""
    global _edit_count
    _edit_count += _last_checksums.get(path, checksum) != checksum
    _last_checksums[path] = checksum
    # Each import or reload creates a new spec.
    if (spec := getattr(sys.modules.get(name), "__spec__", None)) is None:
        return checksum
    if name not in _checksums_at_import or _checksums_at_import[name][0] is not spec:
        _checksums_at_import[name] = spec, checksum
    at_import = _checksums_at_import[name][1]
    return checksum if at_import == checksum else at_import + checksum


@cache
def find_library_releases(directory: Path) -> dict[str, str]:
    """Map each third-party package installed in `directory` to a checksum of its release."""
    releases: dict[str, str] = {}
    for distribution in metadata.distributions(path=[str(directory)]):
        origin = distribution.read_text("direct_url.json") or ""
        is_plugin = "[alenv." in (distribution.read_text("entry_points.txt") or "")
        if is_plugin or '"dir_info"' in origin or '"vcs_info"' in origin:
            continue  # It may change without a new release, so its source is read.
        record = distribution.read_text("RECORD") or ""
        # Scripts and installer metadata differ between installations, and do not match.
        files = re.findall(r"^(\w+)(?![\w-])(.*,sha256=.*)$", record, re.MULTILINE)
        packages = {package for package, _ in files}
        if not record and directory.name.endswith("-packages"):  # Debian ships no RECORD.
            packages = set((distribution.read_text("top_level.txt") or "").split())
        release = compute_checksum(sorted(files) or distribution.version)
        for package in packages:
            # Several distributions can share a namespace package.
            releases[package] = "".join(sorted([releases.get(package, ""), release]))
    return releases


def _locate_modules(name: str) -> Iterator[tuple[str, str | None]]:
    """Yield `a`, `a.b` and `a.b.c` with their files, as long as they are modules."""
    parts, search_path = name.split("."), None
    for depth, part in enumerate(parts, 1):
        spec = _find_root(part) if search_path is None else PathFinder.find_spec(part, search_path)
        if spec is None:
            return
        yield ".".join(parts[:depth]), spec.origin if spec.has_location else None
        search_path = list(spec.submodule_search_locations or ())


def _find_root(name: str) -> ModuleSpec | None:
    with suppress(ImportError, ValueError):
        # Plug-ins are also looked up in the working directory.
        return find_spec(name) or PathFinder.find_spec(name, [str(Path.cwd())])
    return None
