"""`load_graph(source, pairs=...)`: load the ends, then build the pair graph over them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from alenv.graph import Graph, Hop
from alenv.graph.build import convert_label_kind, replace_metapaths
from alenv.graph.pair_set import EDGE, LINK, MATCH, PAIR_KINDS, PairEndpoint
from alenv.io.load_result import AmbiguousTargetError, LoadResult
from alenv.io.options import NO_COLUMN, TableSource, format_option
from alenv.io.text_model import TextModel
from alenv.pairs import LINK_CANDIDATE_COUNT, MATCH_CANDIDATE_COUNT
from alenv.pairs.construction import build_pair_graph, encode_membership
from alenv.pairs.edges import build_edge_result, collect_edges
from alenv.pairs.links import build_candidate_graph
from alenv.pairs.matching import compare_records
from alenv.pairs.records import read_matches, read_records
from alenv.utils.errors import InputError, make_unknown_name_error, validate_integer, validate_range
from alenv.utils.specs import call_with_settings
from alenv.utils.threads import limit_threads

type Loader = Callable[..., LoadResult]
"""`alenv.datasets.load_source`, which lies in a higher layer."""


@dataclass(frozen=True)
class PairLoadResult(LoadResult):
    """A loaded pair graph. A pair's columns include those of its two ends."""

    @property
    def target_table(self) -> pd.DataFrame:
        assert self.graph.pair_set
        return self.graph.pair_set.join_columns()

    def get_display_columns(self, node_type: str) -> dict[str, np.ndarray]:
        if node_type != self.graph.target:
            return {}
        table = self.target_table.astype("string").fillna("")
        return {name: column.to_numpy(object) for name, column in table.items()}


@limit_threads()
def load_pairs(
    load: Loader, source: Any, pair_kind: str, options: Mapping[str, Any]
) -> PairLoadResult:
    """Build a pair graph. `options` are those of the matching `build_*_graph` function."""
    if pair_kind not in PAIR_KINDS:
        raise make_unknown_name_error("kind of pair", pair_kind, PAIR_KINDS)
    builders: dict[str, Loader] = {
        MATCH: _load_matches,
        LINK: partial(_load_links, load),
        EDGE: partial(_load_edges, load),
    }
    options = {name: value for name, value in options.items() if value is not None}
    metapaths = options.pop("metapaths", None)
    label_kind = options.get("label_kind") if pair_kind == EDGE else options.pop("label_kind", None)
    if pair_kind == MATCH:  # There, these concern label files only.
        options = {k: v for k, v in options.items() if k not in ("unlabelled", "unknown_ids")}
    result = call_with_settings(
        partial(builders[pair_kind], source), f"A {pair_kind} graph", options
    )
    graph = convert_label_kind(result.graph, label_kind)
    graph = graph if metapaths is None else replace_metapaths(graph, metapaths)
    result = replace(result, graph=graph)
    values = {field.name: getattr(result, field.name) for field in fields(result)}
    # What the result says about nodes and labels refers to the ends, or to the edge table alone.
    node_fields: dict[str, Any] = {
        "schema": None,
        "node_names": {},
        "node_tables": {},
        "edge_rows": {},
    }
    ids = {result.graph.target: result.graph.ids}
    node_fields |= {"node_ids": ids, "label_files": ()}
    return PairLoadResult(**values | node_fields)


def _load_matches(
    source: TableSource,
    right: TableSource | None = None,
    matches: TableSource | None = None,
    columns: Mapping[str, str] | Sequence[str] = (),
    candidate_count: int = MATCH_CANDIDATE_COUNT,
    id_column: str | None = None,
    ignore: Sequence[str] = (),
    text_model: str | None = None,
    encoding: str = "utf-8",
) -> LoadResult:
    validate_integer("candidate_count", candidate_count, 1)
    if not isinstance(columns, Mapping):
        columns = dict(pair.partition("=")[::2] for pair in columns)
    if columns and right is None:
        raise InputError(f"{format_option('columns')} needs {format_option('right')}.")
    ignore = [ignore] if isinstance(ignore, str) else ignore
    read = partial(read_records, id_column=id_column, ignore=ignore, encoding=encoding)
    left_end = read(source, "record" if right is None else "left")
    right_end = left_end if right is None else read(right, "right")
    true_pairs = None if matches is None else read_matches(matches, left_end, right_end, encoding)
    encoder = TextModel(text_model) if text_model else None
    pair_set, features = compare_records(left_end, right_end, columns, candidate_count, encoder)
    files = [Path(table) for table in (source, right) if isinstance(table, str | Path)]
    graph = build_pair_graph(
        pair_set,
        features,
        name="-".join(path.name.partition(".")[0] for path in files) or "matches",
        labels=None if true_pairs is None else encode_membership(pair_set, true_pairs),
    )
    compared = (a if a == b else f"{a} with {b}" for a, b in pair_set.column_pairs)
    descriptions = [
        f"{graph.num_nodes:,} candidate pairs; compared: {', '.join([*compared, 'whole rows'])}"
    ]
    if true_pairs is not None:
        true_pairs = true_pairs + true_pairs.T if right is None else true_pairs
        descriptions.append(_describe_recall(graph, true_pairs.nnz // (1 + (right is None))))
    origin = "" if matches is None else "the known matches"
    return LoadResult(graph, files=files, table_descriptions=descriptions, label_origin=origin)


def _load_links(
    load: Loader,
    source: Any,
    relation: str | Sequence[str] | None = None,
    candidate_count: int = LINK_CANDIDATE_COUNT,
    hidden_fraction: float = 0.0,
    seed: int = 0,
    **options: Any,
) -> LoadResult:
    validate_integer("candidate_count", candidate_count, 1)
    validate_integer("seed", seed, 0)
    validate_range("hidden_fraction", hidden_fraction, 0, 0.9)
    result = _load_endpoints(load, source, options)
    hop = _resolve_relation(result, relation)
    endpoints = _collect_endpoints(result)
    graph = build_candidate_graph(
        result.graph, hop, endpoints, candidate_count, hidden_fraction, seed
    )
    descriptions = [*result.table_descriptions, f"{graph.num_nodes:,} candidate pairs"]
    if hidden_fraction:
        counts = result.graph.edge_counts
        edge_count = counts.get(hop) or counts[hop.reversed()]
        descriptions.append(_describe_recall(graph, int(np.ceil(hidden_fraction * edge_count))))
    origin = "the hidden edges" if hidden_fraction else ""
    return replace(result, graph=graph, table_descriptions=descriptions, label_origin=origin)


def _load_edges(
    load: Loader,
    source: Any,
    relation: str | Sequence[str] | None = None,
    label_column: str | Sequence[str] | None = None,
    label_kind: str | None = None,
    unlabelled: Sequence[str] = (),
    **options: Any,
) -> LoadResult:
    if label_column is not None and not isinstance(label_column, str):
        if len(label_column) > 1:
            raise InputError(f"An edge graph has one label column; got {list(label_column)}.")
        label_column = next(iter(label_column), None)
    result = _load_endpoints(load, source, options)
    if label_column and result.schema:
        # The loader may have read the labels as relation names, which would put them in the graph.
        for table_schema in result.schema.tables.values():
            if (table_schema.relation_column or "").casefold() == label_column.casefold():
                result = _load_endpoints(load, source, options | {"relation_column": NO_COLUMN})
    edges = collect_edges(result, _resolve_relation(result, relation))
    ignored = {name.casefold() for name in options.get("ignore") or ()}
    keep = [name for name in edges.frame if name.casefold() not in ignored]
    edges = edges._replace(frame=edges.frame[keep])

    def load_table(frame: pd.DataFrame, column: str | None) -> LoadResult:
        key = "edge " + "_" * max(map(len, frame), default=0)  # Longer than any other name.
        return load(
            pd.DataFrame({"source": [0], "target": [len(frame) - 1]}),  # A graph needs an edge.
            nodes=frame.assign(**{key: np.arange(len(frame))}),
            id_column=key,
            type_column=NO_COLUMN,
            label_column=column,
            label_kind=label_kind,
            unlabelled=unlabelled,
            text_model=options.get("text_model"),
        )

    table = build_edge_result(result, edges, _collect_endpoints(result), label_column, load_table)
    return replace(
        result,
        graph=table.graph,
        ignored_columns=table.ignored_columns,
        feature_columns={table.graph.target: next(iter(table.feature_columns.values()), {})},
        label_origin=f"the edges' column {table.label_column!r}" if table.label_column else "",
        unused_parts=(),
    )


def _load_endpoints(load: Loader, source: Any, options: Mapping[str, Any]) -> LoadResult:
    """Load the graph of the ends, in which it does not matter which type is the target."""
    try:
        return load(source, **options)
    except AmbiguousTargetError as error:
        return load(source, **{**options, "target": next(iter(error.counts))})


def _collect_endpoints(result: LoadResult) -> dict[str, PairEndpoint]:
    graph, endpoints = result.graph, {}
    for node_type, count in graph.node_counts.items():
        default_ids = graph.ids if node_type == graph.target else np.arange(count)
        columns = result.get_display_columns(node_type)
        table = pd.DataFrame(columns) if columns else None
        endpoints[node_type] = PairEndpoint(
            node_type, result.node_ids.get(node_type, default_ids), table
        )
    return endpoints


def _resolve_relation(result: LoadResult, relation: str | Sequence[str] | None) -> Hop:
    """Find a relation by its name, `source-destination`, or (source, name, destination)."""
    graph = result.graph
    # Without a stated direction, the left end is the input's source, or else the target type.
    hops = [
        hop.reversed()
        if hop not in result.edge_rows
        and (hop.reversed() in result.edge_rows or hop.destination == graph.target)
        else hop
        for hop in graph.relations
    ]
    if relation is None:
        matching = hops
    else:
        key = relation if isinstance(relation, str) else tuple(relation)
        matching = [hop for hop in hops if hop.relation == key] or [
            hop
            for hop in dict.fromkeys([*hops, *map(Hop.reversed, hops)])
            if key in (hop, hop[::2], f"{hop.source}-{hop.destination}", "-".join(map(str, hop)))
        ]
    if len(matching) != 1:
        names = ", ".join("-".join(map(str, hop)) for hop in hops) or "none, as it has no edges"
        raise InputError(
            f"{format_option('relation')} must name exactly one relation of {graph.name}; got "
            f"{relation!r}. The relations: {names}."
        )
    return matching[0]


def _describe_recall(graph: Graph, true_count: int) -> str:
    found_count = int(np.sum(graph.labels))
    recall = found_count / max(true_count, 1)
    return f"the candidates hold {found_count:,} of the {true_count:,} true pairs ({recall:.1%})"
