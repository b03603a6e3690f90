"""`margin`, `badge` and `typiclust` against scikit-activeml, from the `benchmark` extra."""

import numpy as np
import pytest

import alenv
from alenv.testing import make_environment
from alenv_agents._shared import get_two_hop_features
from alenv_agents.published._kmeans import assign_clusters

peer = pytest.importorskip("skactiveml.pool", reason="scikit-activeml is not installed")
base = pytest.importorskip("skactiveml.base")


@pytest.fixture(scope="module", params=[0, 1])
def view(request):
    env = make_environment(alenv.make_agent("random"), alenv.load_graph("digits"), "sgc", budget=40)
    env.reset(seed=request.param)
    return env.view


def get_known_labels(view):
    labels = np.full(view.graph.num_nodes, np.nan)
    labels[view.labelled] = view.labels
    return labels


def query_peer(strategy, view, n, **arguments):
    """The peer's answer when its samples are node numbers and its classifier is ours."""

    class ViewClassifier(base.SkactivemlClassifier):
        def fit(self, X, y):
            return self

        def predict_proba(self, X, embed=False):
            rows = X[:, 0].astype(int)
            probabilities = view.probabilities[rows].astype(float)
            return (probabilities, view.embeddings[rows]) if embed else probabilities

    nodes = np.arange(view.graph.num_nodes)[:, None]
    arguments |= {"fit_clf": False, "candidates": view.pool, "batch_size": n}
    return strategy.query(nodes, get_known_labels(view), ViewClassifier(), **arguments)


def test_margin_matches_scikit_activeml(view):
    expected_nodes = query_peer(peer.UncertaintySampling("margin_sampling"), view, 10)
    assert alenv.make_agent("margin").select(view, 10).tolist() == list(expected_nodes)


def test_badge_matches_scikit_activeml_sampling_weights(view):
    expected_nodes, utilities = query_peer(
        peer.Badge("embed", random_state=0), view, 6, return_utilities=True
    )
    lengths, *later = np.nan_to_num(utilities[:, view.pool])
    draws = iter(zip(expected_nodes[1:], later, strict=True))

    class ReplayingGenerator(np.random.Generator):
        def choice(self, count, p):
            # Unlike the authors' code, the peer takes the origin for a centre, so its weights
            # are the lesser of ours and the squared lengths, each in a scale of its own.
            node, expected = next(draws)
            scaled = [values * (expected[p > 0] / values[p > 0]).max() for values in (p, lengths)]
            np.testing.assert_allclose(np.minimum(*scaled), expected, atol=1e-7)
            assert (scaled[0] < scaled[1])[p > 0].sum() > 2
            return np.searchsorted(view.pool, node)

    agent = alenv.make_agent("badge")
    agent.reset(view, ReplayingGenerator(np.random.PCG64(0)))
    assert agent.select(view, 6).tolist() == list(expected_nodes)


def test_typiclust_matches_scikit_activeml_on_equal_clusters(view):
    nodes = np.union1d(view.pool, view.labelled)
    points = get_two_hop_features(view.graph)[nodes]

    class BuiltInKMeans:
        def __init__(self, n_clusters):
            self.count = n_clusters

        def fit_predict(self, _):
            return assign_clusters(points, self.count, np.random.default_rng(0))

    strategy = peer.TypiClust(cluster_algo=BuiltInKMeans, k=5, random_state=0)
    expected_nodes = strategy.query(points, get_known_labels(view)[nodes], batch_size=6)
    agent = alenv.make_agent("typiclust(neighbours=5)")
    agent.reset(view, np.random.default_rng(0))
    assert set(agent.select(view, 6)) == set(nodes[expected_nodes])
