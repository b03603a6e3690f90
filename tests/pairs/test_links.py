import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import alenv
from alenv.pairs.link_scores import build_link_scores
from alenv.pairs.search import compute_pair_products


def test_scores_equal_networkx():
    network = nx.gnp_random_graph(40, 0.15, seed=0)
    adjacency = nx.to_scipy_sparse_array(network, dtype=np.float32)
    pairs = list(nx.non_edges(network))
    allocation, common = (
        compute_pair_products(score.left, score.right, *np.array(pairs).T)
        for score in build_link_scores(adjacency, [], None)[2:4]
    )
    expected = [value for *_, value in nx.resource_allocation_index(network, pairs)]
    np.testing.assert_allclose(allocation, expected, atol=1e-6)
    assert common.tolist() == [len(nx.common_neighbors(network, *pair)) for pair in pairs]


def test_hidden_edges_only_become_labels_and_search_finds_them(run_labelling):
    network = nx.random_geometric_graph(150, 0.12, seed=0)
    source = sparse.csr_array(nx.to_scipy_sparse_array(network))
    graph = alenv.build_link_graph(source, hidden_fraction=0.2)
    pairs = list(graph.pairs.itertuples(index=False, name=None))
    assert [network.has_edge(*pair) for pair in pairs] == graph.labels.tolist()
    assert graph.labels.sum() <= np.ceil(0.2 * network.number_of_edges())
    assert set(graph.relations) == {("node", "end", "pair")}
    precision = np.mean(list(run_labelling(graph, 40, task="search").labels.values()))
    assert precision > 3 * graph.labels.mean()


def test_recommendations_join_two_types_and_follow_their_communities():
    rng = np.random.default_rng(0)
    users = np.repeat(np.arange(60), 8)
    items = rng.integers(0, 20, len(users)) * 3 + users % 3
    plays = pd.DataFrame({"user": [f"u{n}" for n in users], "item": [f"i{n}" for n in items]})
    graph = alenv.build_link_graph(plays, bipartite=True)
    assert graph.labels is None
    assert graph.pairs.merge(plays, left_on=["left", "right"], right_on=["user", "item"]).empty
    first = graph.pairs.iloc[graph.rows(alenv.ActiveLearner(graph, task="search").query(20))]
    assert first["left"].str.startswith("u").all()
    assert (first["left"].str[1:].astype(int) % 3 == first["right"].str[1:].astype(int) % 3).all()


def test_ambiguous_relation_and_too_few_edges_raise():
    with pytest.raises(alenv.InputError, match=r"exactly one relation.*item-"):
        alenv.build_link_graph("synthetic(nodes=100)")
    with pytest.raises(alenv.InputError, match="at least 10 known edges; got 3"):
        alenv.build_link_graph(nx.path_graph(4))
