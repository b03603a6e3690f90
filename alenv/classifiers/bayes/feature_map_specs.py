"""The feature maps of `bayes`: small dense embeddings of the target nodes.

A prior weight reflects how often such a map predicted the classes on the tuning graphs. Only their
ratios matter, and the labels soon dominate them.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from alenv.classifiers.bayes import directed
from alenv.classifiers.columns import MEASUREMENTS
from alenv.classifiers.inputs import (
    InputBlock,
    compute_spectral_embedding,
    join_blocks,
    list_input_blocks,
    standardise_rows,
)
from alenv.graph import Graph, PathOperator
from alenv.graph.metapaths import format_metapath
from alenv.graph.order import get_shuffled_rows
from alenv.graph.similarity import build_similarity_operator
from alenv.graph.spectral import compute_principal_components
from alenv.utils.arrays import percentile, unit_rows

DEFAULT_WIDTH = 48
MIN_EIGENVECTORS = 64
RESTART_PROBABILITY, DIFFUSION_STEPS = 0.1, 10
"""Of personalised PageRank, as in APPNP (Gasteiger et al. 2019)."""
HARMONIC_COUNT = 4
LARGE_NODE_COUNT, NARROW_WIDTH = 200_000, 16
"""To save time and memory, a larger graph reduces its features before diffusion, and gives the
structure of each meta-path 16 columns.
"""
MAX_FULL_WIDTH_PATHS = 8
"""More meta-paths share their columns, since the basis costs the total width cubed."""

PreviousMaps = Mapping[str, Callable[[], np.ndarray]]
"""By name, a function that waits for an earlier feature map and returns it."""


class FeatureMapSpec(NamedTuple):
    """How to compute one feature map. The result of `compute` is reduced to `width` columns."""

    name: str
    prior: float
    width: int
    compute: Callable[[PreviousMaps], np.ndarray]


def build_feature_map_specs(graph: Graph, columns: int | None) -> list[FeatureMapSpec]:
    """List the feature maps that suit `graph`, the main one first. For `columns`, see `Bayes`."""
    content = get_content_blocks(graph)
    # A plain graph without features has so few maps that each can be wider.
    columns = columns or (
        DEFAULT_WIDTH if content or len(graph.operators) > 1 else 2 * DEFAULT_WIDTH
    )
    shared = _build_content_specs(graph, content, columns) if content else []
    shared.append(
        _build_structure_spec("structure", 1 if content else 3, graph, graph.operators, columns)
    )
    main, degree_width = shared[0], min(columns, 2 * HARMONIC_COUNT * len(graph.operators))

    def compute_clusters(previous_maps: PreviousMaps) -> np.ndarray:
        return _smooth_by_similarity(graph, previous_maps[main.name](), 2)

    return [
        *shared,
        FeatureMapSpec("clusters", 1.5, main.width, compute_clusters),
        FeatureMapSpec("degrees", 0.2, degree_width, partial(_encode_degrees, graph)),
        *_build_metapath_specs(graph, content, columns),
        *_build_block_specs(graph, columns),
        *_build_edge_weight_specs(graph, content, columns),
    ]


def get_content_blocks(graph: Graph) -> list[InputBlock]:
    """Return the inputs of the shared maps. Measurements beside other features are left out."""
    blocks = list_input_blocks(graph)
    return [block for block in blocks if block.column_type != MEASUREMENTS] or blocks


def reduce_to_feature_map(matrix: np.ndarray, width: int) -> np.ndarray:
    """Return `width` principal components of the standardised rows, as unit-length rows."""
    return unit_rows(compute_principal_components(standardise_rows(matrix), width))


def _build_content_specs(
    graph: Graph, content: Sequence[InputBlock], columns: int
) -> list[FeatureMapSpec]:
    def compute_similar(_: PreviousMaps) -> np.ndarray:
        smoothed = _smooth_by_similarity(graph, standardise_rows(join_blocks(content)), 1)
        return _diffuse(graph.propagate, reduce_to_feature_map(smoothed, width))

    def compute_diffused(_: PreviousMaps) -> np.ndarray:
        rows = join_blocks(content)
        if graph.num_nodes > LARGE_NODE_COUNT and rows.shape[1] > 2 * width:
            rows = compute_principal_components(rows, 2 * width)
        return _diffuse(graph.propagate, rows)

    width = _get_width(content, columns)
    return [
        FeatureMapSpec("diffused features", 3, width, compute_diffused),
        FeatureMapSpec("features", 1.5, width, lambda _: join_blocks(content)),
        FeatureMapSpec("similar features", 2, width, compute_similar),
    ]


def _build_structure_spec(
    name: str, prior: float, graph: Graph, operators: Sequence[PathOperator], columns: int
) -> FeatureMapSpec:
    count = columns if columns == NARROW_WIDTH else max(columns, MIN_EIGENVECTORS)
    return FeatureMapSpec(
        name, prior, columns, lambda _: compute_spectral_embedding(graph, operators, count)
    )


def _build_metapath_specs(
    graph: Graph, content: Sequence[InputBlock], columns: int
) -> Iterator[FeatureMapSpec]:
    """These let the labels select a relation that the others outweigh in the shared maps."""
    if len(graph.metapaths) == 1:
        return
    pairs = zip(map(format_metapath, graph.metapaths), graph.operators, strict=True)
    operators = {path: operator for path, operator in pairs if _links_distinct_nodes(operator)}
    count = max(len(operators), 1)
    columns = min(columns, max(columns * MAX_FULL_WIDTH_PATHS // count, NARROW_WIDTH))
    is_large = graph.num_nodes > LARGE_NODE_COUNT

    def diffuse_along(operator: PathOperator, previous_maps: PreviousMaps) -> np.ndarray:
        return _diffuse(
            operator.propagate, previous_maps["features"]() if is_large else join_blocks(content)
        )

    for path, operator in operators.items():
        if not content:
            yield _build_structure_spec(f"along {path}", 2 / count, graph, (operator,), columns)
            continue
        yield FeatureMapSpec(
            f"along {path}",
            2 / count,
            _get_width(content, columns),
            partial(diffuse_along, operator),
        )
        width = NARROW_WIDTH if is_large else columns
        yield _build_structure_spec(f"structure of {path}", 0.5 / count, graph, (operator,), width)


def _links_distinct_nodes(operator: PathOperator) -> bool:
    """Return False for a diagonal operator, such as a path through rows of a child table."""
    probe = np.random.default_rng(0).random(len(operator.degrees))
    return not np.allclose(operator.count(probe), operator.degrees * probe, rtol=1e-4)


def _build_block_specs(graph: Graph, columns: int) -> Iterator[FeatureMapSpec]:
    if len(blocks := list_input_blocks(graph)) == 1:
        return
    shared = [block.name for block in get_content_blocks(graph)]
    for block in blocks:
        if block.column_type == MEASUREMENTS or shared == [block.name]:
            continue
        width, prior = _get_width([block], columns), 1 / len(blocks)
        yield FeatureMapSpec(block.name, prior, width, partial(_diffuse_blocks, None, [block]))
        if not block.route:
            compute = partial(_diffuse_blocks, graph.propagate, [block])
            yield FeatureMapSpec(f"diffused {block.name}", prior, width, compute)


def _build_edge_weight_specs(
    graph: Graph, content: Sequence[InputBlock], columns: int
) -> Iterator[FeatureMapSpec]:
    relations = directed.list_directed_relations(graph)
    for relation in relations:
        share = (0.15 if relation.may_be_undirected else 1) / len(relations)
        yield from _build_direction_specs(relation, share, content, columns)


def _build_direction_specs(
    relation: directed.DirectedRelation, share: float, content: Sequence[InputBlock], columns: int
) -> Iterator[FeatureMapSpec]:
    name, width = relation.name, min(columns, DEFAULT_WIDTH)
    yield FeatureMapSpec(
        f"partners by {name}", share / 2, width, lambda _: relation.compute_singular_vectors()
    )
    yield FeatureMapSpec(
        f"strength of {name}",
        share / 2,
        3 * HARMONIC_COUNT,
        lambda _: _encode_ranks(relation.compute_strengths()),
    )
    if content and relation.is_within_type:
        name, width = f"features along {name}", _get_width(content, columns)
        yield FeatureMapSpec(
            name, 0.3 * share, width, lambda _: relation.matrix @ join_blocks(content)
        )


def _get_width(blocks: Sequence[InputBlock], columns: int) -> int:
    return min(sum(block.width + (block.column_type == MEASUREMENTS) for block in blocks), columns)


def _diffuse_blocks(
    step: Callable[[np.ndarray], np.ndarray] | None, blocks: Sequence[InputBlock], _: PreviousMaps
) -> np.ndarray:
    return _diffuse(step, join_blocks(blocks)) if step else join_blocks(blocks)


def _diffuse(step: Callable[[np.ndarray], np.ndarray], initial: np.ndarray) -> np.ndarray:
    """Return personalised PageRank, up to a scale that does not matter."""
    x = initial / np.float32(RESTART_PROBABILITY)
    for _ in range(DIFFUSION_STEPS):
        x = step(x)
        x *= 1 - RESTART_PROBABILITY
        x += initial
    return x


def _smooth_by_similarity(graph: Graph, points: np.ndarray, steps: int) -> np.ndarray:
    """Move each point to the mean of its nearest neighbours, which contracts clusters."""
    operator = build_similarity_operator(points, get_shuffled_rows(graph))
    for _ in range(steps):
        points = operator.mean(points)
    return points


def _encode_degrees(graph: Graph, _: PreviousMaps) -> np.ndarray:
    """Encode degree and neighbours' degree, for classes that are structural roles."""
    log_degrees = np.stack([np.log1p(operator.degrees) for operator in graph.operators], axis=1)
    return _encode_ranks(np.hstack([log_degrees, graph.neighbour_mean(log_degrees)]))


def _encode_ranks(columns: np.ndarray) -> np.ndarray:
    """Return cosines of each column's rank, whose sums can separate ranges of it."""
    # Sums that were taken in another order must still tie.
    ranks = percentile(np.ascontiguousarray(columns.T).round(3)).T
    return np.hstack([np.cos(np.pi * k * ranks) / k for k in range(1, HARMONIC_COUNT + 1)])
