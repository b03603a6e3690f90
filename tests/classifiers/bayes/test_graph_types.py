"""Synthetic graphs, each with one property that a default model can get wrong."""

import numpy as np
import pytest

import alenv
from alenv.classifiers import make_classifier


def sample_edges(rng, sources, destinations, count):
    return rng.integers(sources, size=count), rng.integers(destinations, size=count)


def sample_class_edges(rng, labels, degree, per_class, purity):
    """Each node links to `degree` others, mostly among the `per_class` that belong to its class."""
    sources = np.repeat(np.arange(len(labels)), degree)
    classes = np.where(
        rng.random(len(sources)) < purity, labels[sources], rng.permutation(labels[sources])
    )
    return sources, classes * per_class + rng.integers(per_class, size=len(sources))


def predict(graph, labels, nodes, classifier="bayes"):
    learner = alenv.ActiveLearner(graph, classifier=classifier)
    learner.teach(graph.ids[nodes], labels[nodes])
    return np.array(learner.classes)[learner.view.probabilities.argmax(axis=1)]


def measure_accuracy(graph, labels, count, classifier="bayes"):
    return (predict(graph, labels, np.arange(count), classifier) == labels)[count:].mean()


def build_random_edge_graph(rng, features):
    count = len(features)
    edges = {("n", "e", "n"): sample_edges(rng, count, count, 2 * count)}
    return alenv.build_graph({"n": count}, edges, features=features)


def build_flags_and_prices(rng, labels):
    flags = np.repeat(np.eye(4)[labels], 3, axis=1)
    noise = rng.lognormal(9, 1, len(labels)), rng.integers(1950, 2020, len(labels))
    return np.column_stack([flags, *noise])


def test_large_scale_columns_do_not_dominate_flags():
    rng = np.random.default_rng(0)
    labels = rng.integers(4, size=1000)
    assert (
        measure_accuracy(
            build_random_edge_graph(rng, build_flags_and_prices(rng, labels)), labels, 100
        )
        > 0.97
    )


@pytest.mark.parametrize("classifier", ["hgnn", "sgc", "bayes-lite"])
def test_other_classifiers_get_scaled_columns(classifier):
    rng = np.random.default_rng(0)
    labels = rng.integers(4, size=600)
    features = build_flags_and_prices(rng, labels)
    graphs = (build_random_edge_graph(np.random.default_rng(1), features[:, :n]) for n in (12, 14))
    without, with_extra = (measure_accuracy(graph, labels, 100, classifier) for graph in graphs)
    assert with_extra > without - 0.06 > 0.4


def test_ranges_of_one_measurement_are_separated():
    rng = np.random.default_rng(0)
    labels = rng.integers(4, size=1000)
    ages = 10 + 20 * labels + rng.uniform(0, 12, 1000)
    assert measure_accuracy(build_random_edge_graph(rng, ages[:, None]), labels, 100) > 0.97


def test_uninformative_hub_relation_costs_little():
    rng = np.random.default_rng(0)
    labels = rng.integers(5, size=1000)
    features = rng.normal(size=(1000, 60)) + 0.2 * rng.normal(size=(5, 60))[labels]
    edges = {("user", "buys", "item"): sample_class_edges(rng, labels, 3, 40, 0.6)}
    hub_edges = {("user", "in", "hub"): (np.arange(1000), rng.integers(3, size=1000))}
    without, with_extra = (
        measure_accuracy(
            alenv.build_graph(counts, relations, "user", features=features), labels, 75
        )
        for counts, relations in [
            ({"user": 1000, "item": 200}, edges),
            ({"user": 1000, "item": 200, "hub": 3}, edges | hub_edges),
        ]
    )
    assert without > 0.7
    assert with_extra > without - 0.04


def test_one_informative_relation_among_many_is_found():
    rng = np.random.default_rng(0)
    labels = rng.integers(4, size=600)
    edges = {("n", "has", kind): sample_edges(rng, 600, 40, 1800) for kind in "abcdefghijk"}
    edges["n", "has", "z"] = sample_class_edges(rng, labels, 3, 10, 1)
    graph = alenv.build_graph({"n": 600} | dict.fromkeys("abcdefghijkz", 40), edges, "n")
    assert measure_accuracy(graph, labels, 80, "bayes(columns=16)") > 0.95


def test_child_tables_add_no_feature_maps():
    rng, widths = np.random.default_rng(0), []
    for count in (2, 12):
        names = [f"child{index}" for index in range(count)]
        edges = {(name, "of", "n"): (np.arange(50), rng.integers(100, size=50)) for name in names}
        graph = alenv.build_graph({"n": 100} | dict.fromkeys(names, 50), edges, "n")
        widths.append(len(make_classifier("bayes", graph).feature_maps.widths))
    assert widths[0] == widths[1]


def test_features_of_another_type_reach_the_target():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=400)
    # Each author has papers of their own, so the edges alone say nothing.
    authors = np.repeat(np.arange(400), 2)
    words = rng.normal(size=(800, 60)) + rng.normal(size=(3, 60))[labels[authors]]
    edges = {("author", "writes", "paper"): (authors, np.arange(800))}
    counts = {"author": 400, "paper": 800}
    graph = alenv.build_graph(counts, edges, "author", features={"paper": words})
    assert measure_accuracy(graph, labels, 30) > 0.95


@pytest.mark.parametrize("attribute", ["direction", "weight", "sign"])
def test_edge_attributes_predict_classes(attribute):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=600)
    sources, destinations = sample_edges(rng, 600, 600, 6000)
    edges = {
        "direction": np.where(
            labels[sources] > labels[destinations], (destinations, sources), (sources, destinations)
        ),
        "weight": (sources, destinations, 1.0 + 20 * labels[destinations]),
        "sign": (sources, destinations, 2.0 * labels[destinations] - 1),
    }[attribute]
    assert (
        measure_accuracy(alenv.build_graph({"n": 600}, {("n", "e", "n"): edges}), labels, 60) > 0.9
    )


def test_undirected_graph_stored_one_way_keeps_accuracy():
    whole = alenv.load_graph("synthetic(nodes=600, classes=4, features=0)")
    links = next(m for hop, m in whole.relations.items() if hop.source == hop.destination).tocoo()
    endpoints = np.sort(links.coords, axis=0)
    one_way, both_ways = (
        measure_accuracy(alenv.build_graph({"n": 600}, {("n", "e", "n"): edges}), whole.labels, 80)
        for edges in (endpoints, np.hstack([endpoints, endpoints[::-1]]))
    )
    assert both_ways > 0.4
    assert one_way > both_ways - 0.02


def build_cluster_graph(rng, labels, spread=1.0):
    points = rng.normal(size=(labels.max() + 1, 64))[labels]
    return build_random_edge_graph(rng, points + spread * rng.normal(size=points.shape))


def test_hundreds_of_classes_are_learnt_and_estimated():
    rng = np.random.default_rng(0)
    labels = rng.integers(200, size=1600)
    learner = alenv.ActiveLearner(build_cluster_graph(rng, labels, 0.9))
    learner.teach(range(999), labels[:999])
    accuracy = (learner.predict() == labels)[999:].mean()
    assert accuracy > 0.9
    assert learner.estimate().value == pytest.approx(accuracy, abs=0.06)


def test_rare_words_count_beside_hundreds_of_common_ones():
    rng, count = np.random.default_rng(0), 1500
    labels = rng.integers(3, size=count)
    rare = np.eye(900)[labels + 3 * rng.integers(300, size=(2, count))].max(axis=0)
    common = rng.random((count, 300)) < 0.04
    graph = build_random_edge_graph(rng, np.hstack([common, rare]))
    assert measure_accuracy(graph, labels, 1000) > 0.75


def test_late_class_is_recalled():
    rng = np.random.default_rng(0)
    labels = rng.integers(4, size=1500)
    graph, late = build_cluster_graph(rng, labels, 3.5), labels == 3
    late_nodes = np.flatnonzero(late)[:15]
    from_the_start, afterwards = (
        (predict(graph, labels, np.append(np.flatnonzero(~late)[:count], late_nodes)) == 3)[late]
        for count in (45, 200)
    )
    assert afterwards.mean() > from_the_start.mean() - 0.15 > 0.5


def test_predictions_are_invariant_to_row_order():
    rng, count = np.random.default_rng(0), 4200  # More nodes than any sample has.
    labels = rng.integers(5, size=count)
    features = rng.normal(size=(count, 10)) + 0.5 * rng.normal(size=(5, 10))[labels]
    edges = np.array(sample_edges(rng, count, count, 20_000))
    edges = edges[:, (labels[edges[0]] == labels[edges[1]]) | (rng.random(20_000) < 0.2)]
    predictions = []
    for order in (np.arange(count), rng.permutation(count)):
        rows = np.argsort(order)
        relations = {("n", "e", "n"): rows[edges]}
        graph = alenv.build_graph({"n": count}, relations, features=features[order])
        arguments = rows[:200], np.eye(5)[labels[:200]], np.ones(200), rng
        prediction = make_classifier("bayes(columns=16)", graph).fit(*arguments)
        predictions.append(prediction.probabilities.argmax(axis=1)[rows])
    assert (predictions[0] != predictions[1]).mean() < 0.01
