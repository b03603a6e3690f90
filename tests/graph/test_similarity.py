import numpy as np
from sklearn.neighbors import NearestNeighbors

from alenv import unit_rows
from alenv.graph import similarity


def test_each_node_links_to_its_nearest_anchors(monkeypatch):
    monkeypatch.setattr(similarity, "CHUNK_ROWS", 64)
    points = unit_rows(np.random.default_rng(0).normal(size=(300, 6)).astype(np.float32))
    links = similarity.build_similarity_operator(points, np.arange(300)).hops[0]
    expected = NearestNeighbors(n_neighbors=10).fit(points).kneighbors_graph(points)
    assert np.array_equal(links.toarray() > 0, expected.toarray() > 0)


def test_a_large_graph_has_a_fixed_number_of_anchors(monkeypatch):
    monkeypatch.setattr(similarity, "MAX_ANCHORS", 200)
    points = unit_rows(np.random.default_rng(0).normal(size=(900, 6)).astype(np.float32))
    links = similarity.build_similarity_operator(points, np.arange(900)).hops[0]
    assert (links.shape, links.nnz) == ((900, 200), 9000)
