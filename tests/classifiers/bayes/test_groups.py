from copy import copy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import alenv
from alenv.classifiers.bayes import model
from alenv.classifiers.bayes.groups import Grouping, find_groupings, mark_has_peer, sum_peers

NODE_COUNT = 900
ALBUMS = np.arange(NODE_COUNT) // 6
ALBUM_LABELS = np.random.default_rng(0).integers(4, size=150)[ALBUMS]


@pytest.fixture(scope="module")
def album_graph():
    """150 albums of 6 tracks, two to an artist. Features cluster by album, but not by class."""
    rng = np.random.default_rng(1)
    edges = {
        ("track", "on", "album"): (np.arange(NODE_COUNT), ALBUMS),
        ("album", "by", "artist"): (np.arange(150), np.arange(150) // 2),
        ("track", "in", "list"): rng.integers([[NODE_COUNT], [40]], size=(2, 2000)),
    }
    features = rng.normal(size=(150, 4))[ALBUMS] + 0.8 * rng.normal(size=(NODE_COUNT, 4))
    counts = {"track": NODE_COUNT, "album": 150, "artist": 75, "list": 40}
    return alenv.build_graph(counts, edges, "track", features=features)


def assert_same_partition(actual, expected):
    np.testing.assert_array_equal(actual[:, None] == actual, expected[:, None] == expected)


def test_many_to_one_paths_are_groupings(album_graph):
    albums, artists = find_groupings(album_graph)
    assert_same_partition(albums.ids, ALBUMS)
    assert_same_partition(artists.ids, ALBUMS // 2)
    assert albums.homogeneity == pytest.approx(1 / 1.64, abs=0.06)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_copies_are_grouped_but_empty_rows_are_not(build_table_graph, convert):
    records = np.append(np.arange(100), [0, 0, 7])
    features = np.random.default_rng(0).normal(size=(100, 3))
    features[50:53] = 0
    (copies,) = find_groupings(build_table_graph(convert(features[records])))
    assert_same_partition(copies.ids, records)


def test_category_combinations_are_not_copies(build_table_graph):
    features = np.random.default_rng(0).integers(2, size=(1000, 5))
    assert not find_groupings(build_table_graph(features))


def test_small_components_are_groups():
    starts = np.flatnonzero(np.arange(120) % 4)
    graph = alenv.build_graph({"n": 120}, {("n", "e", "n"): (starts, starts - 1)})
    assert_same_partition(find_groupings(graph)[0].ids, np.arange(120) // 4)


@given(st.integers(0, 99), st.integers(0, 20))
def test_sparse_sums_equal_dense_kernel_products(seed, count):
    rng, rows = np.random.default_rng(seed), np.arange(30)
    grouping, nodes = Grouping("", rng.integers(8, size=30), 0), rng.permutation(30)[:count]
    values, excluded = rng.normal(size=(count, 2)), rng.integers(3, size=count)
    expected = grouping.compute_matrix(rows, nodes) @ values
    np.testing.assert_allclose(grouping.sum_at(rows, nodes, values), expected, atol=1e-9)
    is_peer = grouping.compute_matrix(nodes, nodes) & (excluded[:, None] != excluded)
    actual = sum_peers(grouping.ids[nodes], excluded, values)
    np.testing.assert_allclose(actual, is_peer @ values, atol=1e-9)
    np.testing.assert_array_equal(mark_has_peer(grouping.ids[nodes], excluded), is_peer.any(axis=1))


def test_outputs_equal_dense_gaussian_process(album_graph, fit_labels):
    nodes = np.random.default_rng(0).permutation(NODE_COUNT)[:120]
    fit = fit_labels(album_graph, ALBUM_LABELS, nodes, spec="bayes(self_training=0)").fit
    mixture, targets = fit.mixture, np.eye(4)[ALBUM_LABELS[nodes]] - 1 / 4
    kernel = mixture.compute_matrix(np.arange(NODE_COUNT), nodes).astype(np.float64)
    for variance, grouping in mixture.groupings:
        kernel += variance * (grouping.ids[:, None] == grouping.ids[nodes])
    noise = mixture.noise - sum(variance for variance, _ in mixture.groupings)

    def predict_dense(mask):
        covariance = kernel[nodes][np.ix_(mask, mask)] + noise * np.eye(mask.sum())
        return kernel[:, mask] @ np.linalg.solve(covariance, targets[mask])

    expected = predict_dense(np.ones(120, bool))
    np.testing.assert_allclose(fit.function.evaluate(slice(None)).T, expected, atol=2e-3)
    is_held_out = ALBUMS[nodes] == np.bincount(ALBUMS[nodes]).argmax()
    actual = fit.solver.predict_held_out(np.flatnonzero(is_held_out), mixture.main_grouping)
    np.testing.assert_allclose(actual, predict_dense(~is_held_out)[nodes[is_held_out]], atol=2e-3)


def test_one_label_per_group_labels_the_group(album_graph, fit_labels):
    prediction = fit_labels(album_graph, ALBUM_LABELS, np.arange(0, NODE_COUNT, 6))
    assert (prediction.probabilities.argmax(axis=1) == ALBUM_LABELS).mean() > 0.97


@pytest.mark.parametrize("max_exact", [3000, 100], ids=["exact", "projected"])
def test_confidence_falls_in_unlabelled_groups(album_graph, fit_labels, monkeypatch, max_exact):
    monkeypatch.setattr(model, "MAX_EXACT_LABELS", max_exact)
    monkeypatch.setattr(model, "CENTRE_COUNT", 40)
    nodes = np.arange(0, 540, 2)
    prediction = fit_labels(album_graph, ALBUM_LABELS, nodes).refine()
    siblings, others = prediction.probabilities[nodes + 1], prediction.probabilities[540:]
    assert (siblings.argmax(axis=1) == ALBUM_LABELS[nodes]).mean() > 0.97
    assert siblings.max(axis=1).mean() > 0.9
    assert others.max(axis=1).mean() < 0.45
    assert_same_partition(prediction.groups, ALBUMS)
    assert (prediction.loo_predictions.argmax(axis=1) == ALBUM_LABELS[nodes]).mean() > 0.95
    assert (prediction.group_loo_predictions.argmax(axis=1) == ALBUM_LABELS[nodes]).mean() < 0.45


def test_labelled_copies_do_not_inflate_confidence(build_table_graph, fit_labels):
    confidences = []
    for seed in range(3):
        rng, records = np.random.default_rng(seed), np.append(np.arange(120) // 3, range(40, 400))
        graph = build_table_graph(rng.normal(size=(400, 20))[records])
        labels = rng.integers(2, size=400)[records]
        predictions = (fit_labels(graph, labels, np.arange(0, 120, step)) for step in (1, 3))
        confidences.append([each.probabilities[120:].max(axis=1).mean() for each in predictions])
    with_copies, without_copies = np.mean(confidences, axis=0)
    assert with_copies < without_copies + 0.03


@pytest.mark.parametrize("seed", range(2))
def test_agent_queries_unlabelled_groups(album_graph, seed):
    learner = alenv.ActiveLearner(album_graph, classes=range(4), seed=seed)
    for _ in range(10):
        nodes = learner.query(15)
        learner.teach(nodes, ALBUM_LABELS[nodes])
    # 150 random labels would reach 100 of the 150 albums.
    assert len(set(ALBUMS[learner.view.labelled])) > 120


def test_groups_that_do_not_share_labels_cost_little(album_graph, monkeypatch):
    labels = np.asarray(album_graph.features).argmax(axis=1)

    def measure_accuracy(seed):
        learner = alenv.ActiveLearner(album_graph, classes=range(4), seed=seed)
        for _ in range(8):
            nodes = learner.query(15)
            learner.teach(nodes, labels[nodes])
        return (learner.predict() == labels)[~learner.view.known_mask].mean()

    with_groups = np.mean([measure_accuracy(seed) for seed in range(3)])
    monkeypatch.setattr(model, "find_groupings", lambda graph: [])
    assert with_groups > np.mean([measure_accuracy(seed) for seed in range(3)]) - 0.03


def test_assumed_label_lowers_group_variance_in_one_copy_only(album_graph, fit_labels):
    posterior = fit_labels(album_graph, ALBUM_LABELS, np.arange(0, 300, 3)).posterior
    lookahead = posterior.lookahead(np.ones(NODE_COUNT), None)
    before, updated = lookahead.reduction, copy(lookahead)
    updated.assume(600)
    assert updated.reduction[601] < 0.35 * before[601]
    assert updated.reduction[800] > 0.7 * before[800]
    np.testing.assert_array_equal(lookahead.reduction, before)


def test_chinook_is_accurate_and_calibrated(data):
    graph = alenv.load_graph(data / "wild/chinook.sqlite", target="Track", label_column="GenreId")
    is_new = graph.ids.astype(int) > 3000
    learner = alenv.ActiveLearner(graph)
    for count in (40, 60, 70, 70, 80):
        nodes = learner.query(count, among=graph.ids[~is_new])
        learner.teach(nodes, graph.labels[graph.rows(nodes)])
    probabilities = learner.view.probabilities
    is_correct = np.array(learner.classes)[probabilities.argmax(axis=1)] == graph.labels
    confidences = probabilities.max(axis=1)
    is_unlabelled = ~learner.view.known_mask
    assert is_correct[is_unlabelled & ~is_new].mean() > 0.92
    assert confidences[is_new].mean() < is_correct[is_new].mean() + 0.2
    is_confident = is_unlabelled & (confidences >= 0.99)
    assert (~is_correct[is_confident]).sum() <= 0.03 * is_confident.sum()
