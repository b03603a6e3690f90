"""The kernels that join the feature maps as labels accumulate. Each is built on first use.

Their prior weights are small beside the feature maps', so only labels can give one much weight.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from operator import matmul
from typing import Any

import numpy as np
from scipy import sparse

from alenv.classifiers.bayes.feature_map_specs import (
    DEFAULT_WIDTH,
    get_content_blocks,
    reduce_to_feature_map,
)
from alenv.classifiers.bayes.feature_maps import FeatureMaps
from alenv.classifiers.bayes.kernels import GaussianKernel, Kernel, LinearKernel, WalkKernel
from alenv.classifiers.bayes.neighbourhood_scores import (
    compute_neighbourhood_scores,
    has_measurements,
)
from alenv.classifiers.columns import COUNTS, MEASUREMENTS, apply_tf_idf, standardise_columns
from alenv.classifiers.inputs import (
    InputBlock,
    join_blocks,
    list_input_blocks,
    node_inputs,
    standardise_rows,
)
from alenv.graph import Graph
from alenv.graph.order import get_shuffled_rows

FEW_LABELS, MANY_LABELS = 10, 150
"""Label counts from which a kernel is tried. Below the second, the feature maps suffice."""
GAUSSIAN_RATE = 2.0
"""For rows of length 1, this gives exp(4 (cosine - 1)). Half or twice as much did as well."""
MAX_WALK_DEGREE = 32
"""A walk through a node of higher degree carries little information about its endpoint."""
NODES_PER_LABEL = 100
"""With fewer labels than one in this many nodes, short walks seldom reach one."""
SCORES_RATE, COLUMN_RATE = 0.75, 1.0
"""On standard scores: nodes a standard deviation apart are about a third alike."""
COLUMN_PRIOR = 0.1
"""Shared among the kernels of single measurements."""


@dataclass(eq=False)
class KernelSpec:
    """A kernel that is built lazily.

    Attributes:
        name: Its key in `Posterior.view_weights`.
        prior: Prior weight, against a sum of 1 for the feature maps.
        min_labels: The label count from which it is tried.
        build: Creates the kernel.
    """

    name: str
    prior: float
    min_labels: int
    build: Callable[[], Kernel]

    @cached_property
    def kernel(self) -> Kernel:
        return self.build()


def build_kernel_specs(graph: Graph, feature_maps: FeatureMaps) -> list[KernelSpec]:
    """List the kernels that suit `graph`."""
    scores_min_labels = FEW_LABELS if has_measurements(graph) else MANY_LABELS
    walks_min_labels = max(MANY_LABELS, graph.num_nodes // NODES_PER_LABEL)
    specs = [
        *(
            KernelSpec(
                f"curved {name}",
                0.6 * prior,
                MANY_LABELS,
                partial(GaussianKernel, feature_maps[name], GAUSSIAN_RATE),
            )
            for name, prior in feature_maps.priors.items()
            if name in ("features", "structure", "degrees")
        ),
        KernelSpec("curved two hops", 0.3, MANY_LABELS, partial(_build_two_hop_kernel, graph)),
        KernelSpec("measures", 0.05, scores_min_labels, partial(_build_scores_kernel, graph, None)),
        KernelSpec(
            "curved measures",
            0.05,
            scores_min_labels,
            partial(_build_scores_kernel, graph, SCORES_RATE),
        ),
        KernelSpec("short walks", 0.08, walks_min_labels, partial(_build_walk_kernel, graph)),
        *_build_column_specs(graph),
        *_build_word_specs(graph),
    ]
    content = get_content_blocks(graph)
    if not content or sum(block.width for block in content) > feature_maps.widths[0]:
        specs += [
            KernelSpec(name, 0.05, MANY_LABELS, partial(_build_wide_kernel, graph, hops))
            for name, hops in (("all columns", 0), ("all columns over two hops", 2))
        ]
    return specs


def _build_column_specs(graph: Graph) -> Iterator[KernelSpec]:
    """One kernel for each measurement, so that the labels can weight them separately."""
    blocks = [block for block in list_input_blocks(graph) if block.column_type == MEASUREMENTS]
    prior = COLUMN_PRIOR / max(sum(block.width for block in blocks), 1)
    for block in blocks:
        for column in range(block.width):
            yield KernelSpec(
                f"{block.name} {column}",
                prior,
                FEW_LABELS,
                partial(_build_column_kernel, block, column),
            )


def _build_column_kernel(block: InputBlock, column: int) -> Kernel:
    return GaussianKernel(standardise_columns(block.compute_rows()[:, [column]]), COLUMN_RATE)


def _build_word_specs(graph: Graph) -> Iterator[KernelSpec]:
    """A rare word can determine a class, and principal components keep only frequent ones."""
    for block in list_input_blocks(graph):
        if block.column_type == COUNTS and len(block.columns) > block.width and not block.route:
            yield KernelSpec(
                f"all {block.name}", 0.4, MANY_LABELS, partial(_build_word_kernel, block)
            )


def _build_word_kernel(block: InputBlock) -> Kernel:
    features: Any = block.graph.features
    return LinearKernel(apply_tf_idf(features[:, block.columns]))


def _average_inputs(graph: Graph, hops: int) -> np.ndarray:
    content = get_content_blocks(graph)
    rows = join_blocks(content) if content else node_inputs(graph)
    for _ in range(hops):
        rows = graph.neighbour_mean(rows)
    return rows


def _build_wide_kernel(graph: Graph, hops: int) -> Kernel:
    """Cover the columns that the feature maps drop, which matter when classes are many."""
    key = f"bayes-wide-v2-{hops}"
    return LinearKernel(graph.derived(key, lambda: standardise_rows(_average_inputs(graph, hops))))


def _build_two_hop_kernel(graph: Graph) -> Kernel:
    def compute() -> np.ndarray:
        rows = _average_inputs(graph, 2)
        return reduce_to_feature_map(rows, min(2 * DEFAULT_WIDTH, rows.shape[1]))

    return GaussianKernel(graph.derived("bayes-two-hops-v2", compute), GAUSSIAN_RATE)


def _build_scores_kernel(graph: Graph, rate: float | None) -> Kernel:
    return (
        GaussianKernel(compute_neighbourhood_scores(graph), rate)
        if rate
        else LinearKernel(compute_neighbourhood_scores(graph))
    )


def _build_walk_kernel(graph: Graph) -> Kernel:
    def remove_hubs(adjacency: sparse.sparray) -> sparse.csr_array:
        rows, columns = (
            sparse.diags_array((adjacency.sum(axis=axis) <= MAX_WALK_DEGREE).astype(np.float32))
            for axis in (1, 0)
        )
        return sparse.csr_array(rows @ adjacency @ columns)

    adjacency = sparse.csr_array((graph.num_nodes,) * 2, dtype=np.float32)
    for operator in (operator for operator in graph.operators if len(operator.hops) <= 2):
        adjacency += reduce(matmul, map(remove_hubs, operator.hops))
    adjacency = (adjacency + adjacency.T).sign()
    adjacency = remove_hubs(adjacency - sparse.diags_array(adjacency.diagonal()))
    scale = sparse.diags_array((adjacency.sum(axis=1) + 1) ** -0.5)
    unscaled = WalkKernel(sparse.csr_array(scale @ adjacency @ scale))
    walks = unscaled.compute_walks(get_shuffled_rows(graph)[:1000])
    return WalkKernel(unscaled.step, float(walks.shape[0] / np.square(walks.data).sum()) ** 0.5)
