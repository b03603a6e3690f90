"""`load_graph` and `infer_schema`: the entry points for every source of a graph."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from scipy import sparse

from alenv.datasets.arguments import (
    GraphLike,
    LoadArguments,
    Names,
    SchemaLike,
    TableArguments,
    TableSource,
)
from alenv.graph import Graph, build_graph
from alenv.graph.build import convert_label_kind, replace_metapaths
from alenv.graph.labels import validate_label_kind
from alenv.graph.metapaths import MetapathSpec
from alenv.graph.relations import extract_edges
from alenv.io.load_result import LoadResult
from alenv.io.options import LoadOptions, format_option
from alenv.io.readers import files
from alenv.io.schema import Schema
from alenv.utils.errors import InputError
from alenv.utils.files import get_cache_directory
from alenv.utils.specs import call_with_settings, parse_spec, resolve_plugin

if TYPE_CHECKING:
    import pandas as pd

NAMED = {
    "acm": "alenv.datasets.heco:load_acm",
    "dblp": "alenv.datasets.heco:load_dblp",
    "aminer": "alenv.datasets.heco:load_aminer",
    "cora": "alenv.datasets.planetoid:load_cora",
    "citeseer": "alenv.datasets.planetoid:load_citeseer",
    "pubmed": "alenv.datasets.planetoid:load_pubmed",
    "reddit": "alenv.datasets.large:load_reddit",
    "ogbn-arxiv": "alenv.datasets.large:load_ogbn_arxiv",
    "digits": "alenv.datasets.digits:load_digits",
    "synthetic": "alenv.datasets.synthetic:synthetic",
}
"""Import path of the function that returns each named graph."""
_LABEL_FILE_OPTIONS = ("unlabelled", "encoding", "unknown_ids")


def load_graph(
    source: GraphLike,
    target: str | None = None,
    metapaths: Sequence[MetapathSpec] | None = None,
    *,
    label_kind: str | None = None,
    schema: SchemaLike | None = None,
    **options: Unpack[LoadArguments],
) -> Graph:
    """Load a named graph, a file or directory, pandas frames, or a graph object.

    Args:
        source: A name such as `"cora"` or `"synthetic(nodes=500)"`; a path; a frame, which is an
            edge list or a flat table; a dict of frames, which is read like a directory; a PyG
            `Data` or `HeteroData`; a networkx graph; a square SciPy matrix; or a `Graph`.
        target: Node type to label. The default is inferred.
        metapaths: Meta-paths such as `"author-paper-author"`, to replace the discovered ones.
        label_kind: `"classes"`, `"numbers"` or `"sets"`. The default is inferred from the labels.
        schema: For tables, a result of `infer_schema` or the path of its TOML file. The other
            arguments override its fields.
        **options: The keywords of `LoadArguments`, such as `nodes` and `label_column`.

    Returns:
        The graph, with its labels if the source has any.

    Raises:
        InputError: If the source is unreadable or ambiguous, or does not fit `schema`.
    """
    return load_source(
        source, target, metapaths, label_kind=label_kind, schema=schema, **options
    ).graph


def infer_schema(
    source: TableSource | Mapping[str, "pd.DataFrame"],
    target: str | None = None,
    *,
    label_column: Names | None = None,
    label_kind: str | None = None,
    schema: SchemaLike | None = None,
    **options: Unpack[TableArguments],
) -> Schema:
    """Infer the tables, keys, links, column types and label column of tabular data.

    Args:
        source: A path, a frame or a dict of frames.
        target: Node type to label. The default is inferred.
        label_column: The column with the labels, or one 0/1 column for each class.
        label_kind: As for `load_graph`.
        schema: A schema to start from, whose fields the other arguments override.
        **options: The keywords of `TableArguments`.

    Returns:
        A mutable schema to pass to `load_graph`. Its `write(path)` saves it as commented TOML.

    Raises:
        InputError: If the source has no tables, or is unreadable or ambiguous.
    """
    from alenv.io.loading import prepare_tables

    arguments = dict(options, target=target, label_column=label_column, label_kind=label_kind)
    source, settings = _parse_source(source, arguments | {"schema": schema})
    settings.pop("metapaths", None)
    if not _has_tables(source):
        raise InputError("Only tables have a schema: table files, databases, markup or frames.")
    stored = _read_schema(settings.pop("schema"))
    return prepare_tables(source, _make_options(source, settings), stored, None).schema


def load_source(
    source: GraphLike,
    target: str | None = None,
    metapaths: Sequence[MetapathSpec] | None = None,
    *,
    labelling: bool = False,
    label_files: Sequence[Path] = (),
    **options: Any,
) -> LoadResult:
    """Like `load_graph`, but also return what the source says about the nodes.

    Args:
        source: As for `load_graph`.
        target: As for `load_graph`.
        metapaths: As for `load_graph`.
        labelling: Whether the caller reads the label files. Those in a directory are then only
            listed, and the options for label files are accepted for any source.
        label_files: The caller's label files. Columns and relations that copy them are excluded.
        **options: As for `load_graph`.
    """
    source, options = _parse_source(source, {"target": target, "metapaths": metapaths, **options})
    if pair_kind := options.pop("pairs", None):
        from alenv.pairs.loading import load_pairs

        label_options = {name: options[name] for name in _LABEL_FILE_OPTIONS if name in options}
        load = partial(load_source, labelling=labelling)
        return replace(load_pairs(load, source, pair_kind, options), label_options=label_options)
    target, metapaths = options.pop("target"), options.pop("metapaths")
    label_kind, schema = options.pop("label_kind", None), _read_schema(options.pop("schema", None))
    validate_label_kind(label_kind)
    label_options = {name: options[name] for name in _LABEL_FILE_OPTIONS if name in options}
    if _has_tables(source):
        from alenv.io.loading import load_tables

        table_options = _make_options(
            source, options | {"target": target, "label_kind": label_kind}
        )
        result = load_tables(
            source, table_options, schema, label_files if labelling or label_files else None
        )
        stored = {name: getattr(schema, name, None) for name in ("unlabelled", "encoding")}
        label_options = {name: value for name, value in stored.items() if value} | label_options
    elif schema:
        raise InputError(f"{format_option('schema')} applies to tables only. Remove it.")
    else:
        options = {k: v for k, v in options.items() if not (labelling and k in label_options)}
        result = _load_object(source, target, label_kind, options)
        if target not in (None, (graph := result.graph).target):
            raise InputError(
                f"The target type of {graph.name} is {graph.target!r}, not {target!r}."
            )
    graph = convert_label_kind(result.graph, label_kind)
    graph = graph if metapaths is None else replace_metapaths(graph, metapaths)
    return replace(result, graph=graph, label_options=label_options)


def _parse_source(source: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Move the settings of a string such as `edges.csv(nodes='people.csv')` into the options."""
    if isinstance(source, str) and not Path(source).is_file():
        spec, (source, settings) = source, parse_spec(source)
        label_kind = options.get("label_kind")
        if label_kind and settings.get("label_kind", label_kind) != label_kind:
            raise InputError(f"{spec} asks for other labels than the {label_kind} needed here.")
        is_explicit = spec.endswith("()") or settings.keys() - {"target", "metapaths"}
        if source.lower() in NAMED and not is_explicit:
            _validate_not_directory(source)
        spec_options = {
            k: v
            for k, v in settings.items()
            if k in ("target", "metapaths") or options.get(k) is None
        }
        options = options | spec_options
    is_missing = isinstance(source, str | os.PathLike) and (
        source == "" or not Path(source).exists()
    )
    if is_missing and not _is_named(source):
        raise InputError(
            f"Unknown graph {str(source)!r}: no such file, nor one of {', '.join(NAMED)}."
        )
    return source, options


def _is_named(source: Any) -> bool:
    return isinstance(source, str) and source.lower() in NAMED and not Path(source).is_file()


def _has_tables(source: Any) -> bool:
    if isinstance(source, str | os.PathLike):
        return not _is_named(source) and Path(source).suffix.lower() != ".npz"
    is_mapping = isinstance(source, Mapping) and not sparse.issparse(source)
    return is_mapping or _is_instance(source, "pandas", "DataFrame")


def _make_options(source: Any, options: Mapping[str, Any]) -> LoadOptions:
    name = str(source) if isinstance(source, str | os.PathLike) else "load_graph"
    return call_with_settings(LoadOptions, name, options)


def _read_schema(schema: SchemaLike | None) -> Schema | None:
    if isinstance(schema, Schema | None):
        return schema
    if not isinstance(schema, str | os.PathLike):
        raise InputError(f"schema must be a Schema or a path, not a {type(schema).__name__}.")
    return Schema.read(schema)


def _validate_not_directory(name: str) -> None:
    """A directory of tables may have the name of a built-in graph without being its data."""
    directory = Path(name)
    data = Path(os.environ.get("ALENV_DATA") or get_cache_directory(), name.lower()).expanduser()
    if not directory.is_dir() or directory.resolve() == data.resolve():
        return
    suffixes = (*files.TABLE_SUFFIXES, *files.MARKUP_SUFFIXES, *files.SQLITE_SUFFIXES)
    tables = {path.name for path in directory.iterdir() if files.get_suffix(path) in suffixes}
    if tables and "results.csv" not in tables:  # Results are often named after their graph.
        raise InputError(
            f"{name!r} is both a built-in graph and a directory here. Write ./{name} for the "
            f"directory, or '{name}()' for the built-in graph."
        )


def _load_object(
    source: Any, target: str | None, label_kind: str | None, options: dict[str, Any]
) -> LoadResult:
    """Load any source without tables."""
    if _is_named(source):
        options |= {"label_kind": label_kind} if source.lower() == "synthetic" else {}
        return LoadResult(
            call_with_settings(resolve_plugin("graph", source, NAMED), source, options)
        )
    if isinstance(source, str | os.PathLike):
        from alenv.io.objects.npz import read_npz

        return call_with_settings(partial(read_npz, Path(source), label_kind), str(source), options)
    if sparse.issparse(source):
        return call_with_settings(partial(_convert_matrix, source, label_kind), "A matrix", options)
    if _is_instance(source, "torch_geometric.data", "Dataset") and len(source) == 1:
        source = source[0]
    if isinstance(source, Graph):
        return call_with_settings(lambda: LoadResult(source), "A loaded graph", options)
    options["label_kind"] = label_kind
    if "label_column" in options and "label" not in options:
        options["label"] = options.pop("label_column")
    if _is_instance(source, "networkx", "Graph"):
        from alenv.io.objects.networkx import convert_networkx

        return call_with_settings(
            partial(convert_networkx, source, target), "A networkx graph", options
        )
    if _is_instance(source, "torch_geometric.data", "Data", "HeteroData"):
        from alenv.io.objects.pyg import convert_pyg

        return call_with_settings(partial(convert_pyg, source, target), "A PyG graph", options)
    raise InputError(
        f"Cannot load a graph from a {type(source).__name__}. Pass a name, a path, pandas frames, "
        "one PyG Data or HeteroData, a networkx graph, or a sparse matrix."
    )


def _convert_matrix(
    adjacency: Any, label_kind: str | None, features: Any = None, labels: Any = None
) -> LoadResult:
    if adjacency.shape != (count := adjacency.shape[0], count):
        raise InputError(f"An adjacency matrix must be square, but has shape {adjacency.shape}.")
    edges = {("node", "edge", "node"): extract_edges(adjacency)}
    return LoadResult(
        build_graph({"node": count}, edges, features=features, labels=labels, label_kind=label_kind)
    )


def _is_instance(source: Any, module: str, *classes: str) -> bool:
    """An object's library is already imported, whereas importing PyG to check takes seconds."""
    library = sys.modules.get(module)
    return any(isinstance(source, getattr(library, name, ())) for name in classes)
