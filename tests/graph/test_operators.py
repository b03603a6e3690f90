"""Operators, PageRank and eigenvectors against dense algebra and networkx."""

import tracemalloc
from functools import reduce
from unittest.mock import patch

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from alenv import (
    InputError,
    build_graph,
    compute_leading_eigenpairs,
    compute_principal_components,
    load_graph,
)
from alenv.graph import operators
from alenv.graph.pagerank import compute_pagerank
from alenv.utils import memory

COUNTS = {"a": 12, "b": 17, "c": 4}


def make_random_typed_graph(seed):
    """A graph with isolated nodes, and its dense blocks by pair of types."""
    rng = np.random.default_rng(seed)
    blocks = {s + d: rng.random((COUNTS[s], COUNTS[d])) < 0.2 for s, d in ("ab", "cb", "ac", "aa")}
    for block in blocks.values():
        block[0] = block[:, 0] = False
        block[1, 2] = True
    graph = build_graph(COUNTS, {(k[0], "r", k[1]): b.nonzero() for k, b in blocks.items()}, "a")
    blocks |= {k[::-1]: b.T for k, b in blocks.items() if k != "aa"}
    blocks["aa"] = (blocks["aa"] | blocks["aa"].T) & ~np.eye(12, dtype=bool)
    return graph, {k: b.astype(float) for k, b in blocks.items()}


@given(
    seed=st.integers(0, 1000),
    path=st.sampled_from(["aa", "aaa", "aba", "abcba", "abca", "aaba", "abaaba"]),
    shape=st.sampled_from([(12,), (12, 1), (12, 9)]),
    large=st.sampled_from([3, 65_536]),
)
def test_operators_equal_the_dense_product(seed, path, shape, large):
    graph, blocks = make_random_typed_graph(seed)
    counts = reduce(np.matmul, (blocks[path[i : i + 2]] for i in range(len(path) - 1)))
    counts = (counts + counts.T) / 2
    looped = counts + np.eye(12)
    degrees = looped.sum(axis=1)
    x = np.random.default_rng(seed).random(shape, np.float32)
    x.flags.writeable = False
    (operator,) = load_graph(graph, metapaths=[path]).operators
    with patch.multiple(operators, LARGE_NODE_COUNT=large, BLOCK_ROWS=5):
        for method, matrix in [
            (operator.count, counts),
            (operator.mean, looped / degrees[:, None]),
            (operator.propagate, looped / np.sqrt(np.outer(degrees, degrees))),
        ]:
            assert method(x).dtype == np.float32
            np.testing.assert_allclose(method(x), matrix @ x, rtol=1e-5)


def test_the_graph_averages_its_operators(small_graph):
    x = small_graph.features
    for method, name in [
        (small_graph.propagate, "propagate"),
        (small_graph.neighbour_mean, "mean"),
    ]:
        expected = np.mean([getattr(op, name)(x) for op in small_graph.operators], axis=0)
        np.testing.assert_allclose(method(x), expected, atol=1e-5)


def test_hub_metapath_is_not_materialised():
    size = 100_000
    edges = {("item", "in", "hub"): (np.arange(size), np.zeros(size, int))}
    tracemalloc.start()
    graph = build_graph({"item": size, "hub": 1}, edges, "item")
    means = graph.neighbour_mean(np.ones((size, 8), np.float32))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert graph.operators[0].degrees.sum(dtype=float) == size**2
    assert peak < 300 * size
    np.testing.assert_allclose(means, 1, rtol=1e-5)


@given(st.integers(0, 1000))
def test_pagerank_equals_networkx_on_the_untyped_graph(seed):
    graph, blocks = make_random_typed_graph(seed)
    untyped = nx.Graph()
    untyped.add_nodes_from((kind, i) for kind, count in COUNTS.items() for i in range(count))
    for (a, b), block in blocks.items():
        untyped.add_edges_from(((a, i), (b, j)) for i, j in np.argwhere(block).tolist())
    expected = nx.pagerank(untyped, tol=1e-10, max_iter=1000)
    np.testing.assert_allclose(
        compute_pagerank(graph), [expected["a", i] for i in range(12)], rtol=1e-3
    )


def test_operators_are_the_identity_without_edges():
    graph, x = build_graph({"n": 5}, {}), np.arange(5, dtype=np.float32)
    np.testing.assert_allclose(graph.propagate(x), x)
    np.testing.assert_allclose(compute_pagerank(graph), 0.2)


GRAPHS = {
    "communities": nx.planted_partition_graph(8, 40, 0.3, 0.01, seed=0),
    "components": nx.disjoint_union_all([nx.cycle_graph(6)] * 5 + [nx.path_graph(150)]),
    "star": nx.star_graph(200),
    "no edges": nx.empty_graph(60),
    "tiny": nx.path_graph(10),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_leading_eigenpairs_equal_dense_eigh(name):
    graph = load_graph(GRAPHS[name])
    dense = graph.propagate(np.eye(graph.num_nodes))
    values, vectors = compute_leading_eigenpairs(graph.propagate, graph.num_nodes, 8)
    np.testing.assert_allclose(values, np.linalg.eigvalsh(dense)[::-1][:8], atol=2e-3)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(8), atol=1e-3)
    assert np.linalg.norm(dense @ vectors - vectors * values, axis=0).max() < 0.03


@pytest.mark.parametrize("rank", [0, 1, 3])
def test_an_operator_of_low_rank_still_gives_every_pair(rank):
    diagonal = (np.arange(300) < rank).astype(np.float32)[:, None]
    values, vectors = compute_leading_eigenpairs(lambda x: diagonal * x, 300, 8, lowest=0)
    np.testing.assert_allclose(values, np.arange(8) < rank, atol=1e-4)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(8), atol=1e-3)


def test_too_many_eigenvectors_are_refused_with_a_count_that_fits(monkeypatch):
    monkeypatch.setattr(memory, "get_available_memory", lambda: 2_400_000_000)
    with pytest.raises(InputError, match="Up to 84 would fit"):
        compute_leading_eigenpairs(None, 1_000_000, 500)


def test_principal_columns_equal_the_svd_and_are_padded():
    matrix = np.random.default_rng(0).standard_normal((50, 4), np.float32) * [4, 3, 2, 1]
    left, values, _ = np.linalg.svd(matrix, full_matrices=False)
    columns = compute_principal_components(matrix, 6)
    np.testing.assert_allclose(abs(columns[:, :4]), abs(left * values), atol=1e-4)
    assert not columns[:, 4:].any()
