"""What a PyTorch policy needs of a graph: edges, PyG objects and gradients."""

import sys
from types import ModuleType

import networkx
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import alenv
from alenv.graph import neighbours

PATHS = [None, ["item-item"], ["item-item-tag-item", "item-hub-item"]]


def load_typed_graph(metapaths, seed=0):
    return alenv.load_graph("synthetic", metapaths=metapaths, nodes=40, features=3, seed=seed)


@pytest.mark.parametrize("metapaths", PATHS)
@pytest.mark.parametrize("step", ["propagate", "neighbour_mean"])
def test_a_tensor_gets_the_arrays_result_and_its_gradient(metapaths, step, torch_device):
    step = getattr(load_typed_graph(metapaths), step)
    with torch.inference_mode():
        step(torch.ones(40, 2, dtype=torch.float64, device=torch_device))
    array = np.random.default_rng(0).random((40, 2))
    x = torch.tensor(array, requires_grad=True, device=torch_device)
    np.testing.assert_allclose(step(x).numpy(force=True), step(array), rtol=1e-5)
    np.testing.assert_allclose(step(torch.arange(40)), step(np.arange(40)), rtol=1e-5)
    assert torch.autograd.gradcheck(step, x, nondet_tol=1e-12)


@given(st.sampled_from(PATHS), st.integers(0, 99), st.integers(1, 45))
def test_neighbours_are_the_heaviest_in_the_dense_mean(metapaths, seed, count):
    graph = load_typed_graph(metapaths, seed)
    weights = graph.neighbour_mean(np.eye(40))
    np.fill_diagonal(weights, 0)
    found = graph.neighbours(count)
    taken = np.where(found >= 0, np.take_along_axis(weights, found, axis=1), 0)
    expected = np.pad(-np.sort(-weights), ((0, 0), (0, 5)))[:, :count]
    np.testing.assert_allclose(taken, expected, atol=1e-6)
    assert np.array_equal(found >= 0, expected > 0)


def test_sampled_neighbours_are_true_neighbours(monkeypatch):
    monkeypatch.setattr(neighbours, "MAX_EXACT_PAIRS", 0)
    graph = load_typed_graph(None)
    found = neighbours.find_strongest_neighbours(graph.operators, 3)
    weights = graph.neighbour_mean(np.eye(40)) * (1 - np.eye(40))
    taken = np.where(found >= 0, np.take_along_axis(weights, found, axis=1), 0)
    assert (taken[found >= 0] > 0).all()
    assert taken.sum() > 0.9 * np.sort(weights)[:, -3:].sum()


def test_to_pyg_gives_objects_that_load_as_the_same_graph():
    plain = alenv.load_graph(networkx.karate_club_graph(), label="club")
    for graph, kind in ((plain, "Data"), (load_typed_graph(None), "HeteroData")):
        data = graph.to_pyg()
        assert type(data).__name__ == kind and data.validate() and data.is_undirected()
        again = alenv.load_graph(data)
        assert np.array_equal(again.labels, graph.labels)
        assert np.array_equal(again.features, graph.features)
        assert (again.untyped()[0] != graph.untyped()[0]).nnz == 0
    assert "y" not in plain.without_labels().to_pyg()


def test_arrays_propagate_while_another_thread_is_importing_pytorch(monkeypatch):
    graph, x = load_typed_graph(PATHS[0]), np.random.default_rng(0).random((40, 2))
    expected = graph.propagate(x)
    monkeypatch.setitem(sys.modules, "torch", ModuleType("torch"))
    np.testing.assert_array_equal(graph.propagate(x), expected)
