import numpy as np
import pandas as pd
import pytest

import alenv


@pytest.fixture(scope="module")
def ratings():
    """Edges into every fourth account are negative."""
    rng = np.random.default_rng(0)
    sources, targets = rng.integers(40, size=(2, 400))
    rating = np.where(targets % 4, 1, -1) * rng.integers(1, 10, 400)
    columns = {"source": sources, "target": targets, "rating": rating, "size": rng.random(400)}
    return pd.DataFrame(columns)


def test_every_row_is_a_target_in_input_order(ratings):
    graph = alenv.build_edge_graph(ratings, label_column="sign")
    assert graph.pairs.astype(int).to_numpy().tolist() == ratings.iloc[:, :2].to_numpy().tolist()
    assert np.array(graph.classes)[graph.labels].tolist() == [
        "positive" if rating > 0 else "negative" for rating in ratings["rating"]
    ]
    np.testing.assert_allclose(graph.features[:, 0], ratings["size"], rtol=1e-6)


@pytest.mark.parametrize("name", ["rating", "weight", "type", "fraud"])
def test_permuting_the_labels_does_not_change_the_graph(ratings, name):
    labels = np.sign(ratings["rating"]).to_numpy()
    labels = np.where(labels > 0, "good", "bad") if name == "type" else labels
    first, second = (
        alenv.build_edge_graph(ratings.drop(columns="rating").assign(**{name: values}), None, name)
        for values in (labels, labels[::-1])
    )
    assert first.fingerprint == second.fingerprint and not first.weights
    assert len(first.classes) == 2 and first.has_label.all()
    assert first.labels.tolist() == second.labels[::-1].tolist()


def test_column_that_determines_the_label_by_a_threshold_is_excluded(ratings):
    graph = alenv.build_edge_graph(ratings.assign(bad=ratings["rating"] < 0), label_column="bad")
    assert graph.features.shape[1] == 1
    assert [name for name, *_ in graph.pair_set.describe(0)] == ["id", "edge size"]


def test_labels_spread_to_edges_with_the_same_end(ratings, run_labelling):
    graph = alenv.build_edge_graph(ratings, label_column="sign")
    predictions = run_labelling(graph, 80).predict()
    assert ((predictions == "positive") == (ratings["rating"] > 0)).mean() > 0.9


def test_features_of_the_ends_predict_the_label(ratings, run_labelling):
    rng = np.random.default_rng(0)
    nodes = pd.DataFrame({"id": range(800), "risk": rng.standard_normal(800)})
    edges = pd.DataFrame({"source": range(400), "target": range(400, 800)})
    edges["fraud"] = nodes["risk"][400:].to_numpy() > 0
    graph = alenv.build_edge_graph(edges, label_column="fraud", nodes=nodes)
    predictions = run_labelling(graph, 40).predict()
    assert (predictions == np.array(graph.classes)[graph.labels]).mean() > 0.8


def test_unknown_label_column_lists_the_choices(ratings):
    with pytest.raises(alenv.InputError, match="rating, sign, size, weight"):
        alenv.build_edge_graph(ratings, label_column="colour")
