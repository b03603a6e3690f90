"""The report of `alenv info`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
from scipy.sparse.csgraph import connected_components

from alenv.graph import Graph, Hop
from alenv.graph.metapaths import format_metapath
from alenv.io.load_result import LoadResult
from alenv.io.options import format_option
from alenv.io.text_model import SUGGESTED
from alenv.labelling.formats import LABEL_FORMATS
from alenv.utils.text import format_list, make_printable

MAX_LISTED_FEATURES = 12
HEADING_WIDTH = 12


def format_summary(load_result: LoadResult) -> str:
    """Return how a source was read: its files, nodes, edges, features and labels."""
    graph = load_result.graph
    edges = [
        f"{count:,} {_format_relation(hop)}{_describe_weights(graph, hop)}"
        for hop, count in graph.edge_counts.items()
    ]
    sections = {
        "Graph": [graph.name],
        "Files": load_result.table_descriptions,
        "Nodes": [
            f"{count:,} {node_type}" + " (target)" * (node_type == graph.target)
            for node_type, count in graph.node_counts.items()
        ],
        "Edges": edges or ["none"],
        "Meta-paths": [format_metapath(path) for path in graph.metapaths],
        "Components": [_describe_components(graph)],
        "Features": list(_describe_features(load_result)),
        "Ignored": _group_by_description(load_result.ignored_columns),
        "Unused": _group_by_description({**load_result.unused, **_find_unreached(graph)}),
        "Labels": list(_describe_labels(load_result)),
        "Notes": load_result.warnings,
    }
    return "\n".join(
        f"{'' if index else heading:<{HEADING_WIDTH}}{make_printable(line)}"
        for heading, lines in sections.items()
        for index, line in enumerate(lines)
    )


def _format_relation(hop: Hop) -> str:
    return format_metapath((hop._replace(relation=None) if hop.relation == "edge" else hop,))


def _describe_weights(graph: Graph, hop: Hop) -> str:
    if (weights := graph.weights.get(hop)) is None:
        return ""
    low, high = weights.data.min(), weights.data.max()
    properties = {
        "directed": hop.source == hop.destination and (weights != weights.T).nnz,
        "signed": low < 0,
        f"weighted from {low:g} to {high:g}": np.ptp(np.abs(weights.data)),
    }
    return ": " + (", ".join(name for name, applies in properties.items() if applies) or "weighted")


def _find_unreached(graph: Graph) -> dict[str, str]:
    """Return the node types and relations that are on no meta-path, each with that reason."""
    hops = {hop for path in graph.metapaths for hop in path}
    reached_types = {graph.target, *(hop.source for hop in hops)}
    names = [f"the node type {name}" for name in graph.node_counts if name not in reached_types]
    names += [
        f"the relation {_format_relation(relation)}"
        for relation in graph.relations
        if not any(hop.traverses(relation) for hop in hops)
    ]
    return dict.fromkeys(names, f"on no meta-path; {format_option('metapaths')} can name one")


def _describe_components(graph: Graph) -> str:
    adjacency, target_rows = graph.untyped()
    sizes = np.bincount(connected_components(adjacency, directed=False)[1][target_rows])
    isolated_count = (np.diff(adjacency.indptr)[target_rows] == 0).sum()
    return (
        f"{np.count_nonzero(sizes):,}; the largest has {sizes.max():,} of the "
        f"{graph.num_nodes:,} target nodes; {isolated_count:,} without an edge"
    )


def _group_by_description(descriptions: Mapping[str, str], max_count: int = 0) -> list[str]:
    """Return one line for each distinct description, with at most `max_count` names if given."""
    groups = defaultdict(list)
    for name, description in descriptions.items():
        groups[description].append(name)
    return [
        f"{format_list(names, max_count or len(names))}: {text}" for text, names in groups.items()
    ]


def _describe_features(load_result: LoadResult) -> Iterator[str]:
    graph = load_result.graph
    matrices = {} if graph.features is None else {graph.target: graph.features}
    matrices |= graph.other_features
    if not matrices:
        yield "none: the structure alone is used"
    for node_type, matrix in matrices.items():
        columns = load_result.feature_columns.get(node_type, {})
        lines = _group_by_description(columns, MAX_LISTED_FEATURES)
        prefix = "" if node_type == graph.target else f"of {node_type}: "
        yield from (
            prefix + line for line in lines or [f"{matrix.shape[1]:,} numbers for each node"]
        )
    if load_result.text_model:
        yield f"text is read by {load_result.text_model}"
    elif any(block.kind == "text" for blocks in graph.blocks.values() for block in blocks):
        yield f"for the meaning of text, try {format_option('text_model', SUGGESTED)}"


def _describe_labels(load_result: LoadResult) -> Iterator[str]:
    graph = load_result.graph
    if graph.labels is None:
        yield "none"
        return
    origin = f", from {load_result.label_origin}" if load_result.label_origin else ""
    yield f"{graph.has_label.sum():,} of {graph.num_nodes:,} nodes{origin}"
    label_format = LABEL_FORMATS[graph.label_kind]()
    yield from label_format.describe_graph_labels(graph, load_result.class_names)
