import networkx as nx
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

from alenv_agents.published._communities import detect_communities
from alenv_agents.published._kmeans import compute_density, fit_kmeans


def test_kmeans_inertia_matches_scikit_learn():
    rng = np.random.default_rng(0)
    points = rng.normal(0, 4, (6, 5))[rng.integers(6, size=5000)] + rng.normal(size=(5000, 5))
    inertia = (cdist(points, fit_kmeans(points, 6, rng)).min(axis=1) ** 2).sum()
    assert inertia < 1.02 * KMeans(6, n_init=3, random_state=0).fit(points).inertia_


@given(seed=st.integers(0, 99), fixed_count=st.integers(0, 3))
def test_kmeans_ignores_clusters_of_fixed_centres(seed, fixed_count):
    rng = np.random.default_rng(seed)
    corners = 10 * np.eye(4, dtype=np.float32)
    points = np.repeat(corners, 20, axis=0) + rng.normal(0, 0.1, (80, 4)).astype(np.float32)
    centres = fit_kmeans(points, 4 - fixed_count, rng, corners[:fixed_count])
    means = points.reshape(4, 20, 4).mean(axis=1)[fixed_count:]
    np.testing.assert_allclose(centres[centres.argmax(axis=1).argsort()], means, atol=1e-4)


def test_density_is_highest_at_the_centres():
    points = np.array([[-1], [0], [1], [97], [100], [103]], np.float32)
    ranks = compute_density(points, 2, np.random.default_rng(0))
    np.testing.assert_allclose(ranks, [0.5, 0.9, 0.5, 0.1, 0.9, 0.1])


def test_community_modularity_matches_networkx():
    network = nx.planted_partition_graph(8, 30, 0.2, 0.01, seed=0)
    network.add_nodes_from(range(240, 245))
    assignment = detect_communities(nx.to_scipy_sparse_array(network), np.random.default_rng(0))
    actual = [np.flatnonzero(assignment == group).tolist() for group in np.unique(assignment)]
    expected = nx.community.louvain_communities(network, seed=0)
    assert (
        nx.community.modularity(network, actual) > nx.community.modularity(network, expected) - 0.02
    )
