"""Categorical columns of the target table as groupings."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import alenv
from alenv.classifiers.bayes.groups import MAX_COLUMN_GROUPINGS, find_groupings

ROW_COUNT = 1200
BATCHES = np.arange(ROW_COUNT) // 4
MEASUREMENTS = np.random.default_rng(0).normal(size=(ROW_COUNT, 3))
BATCH_NAMES = np.char.add("b", BATCHES.astype(str))


def load_table(directory, **columns):
    ids = np.char.add("n", np.arange(ROW_COUNT).astype(str))
    nodes = pd.DataFrame(MEASUREMENTS, columns=list("uvw")).assign(id=ids, **columns)
    edges = pd.DataFrame(np.random.default_rng(1).choice(ids, (2000, 2)), columns=["from", "to"])
    nodes.to_csv(directory / "nodes.csv", index=False)
    edges.to_csv(directory / "edges.csv", index=False)
    return alenv.load_graph(directory)


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    return load_table(tmp_path_factory.mktemp("table"), batch=BATCH_NAMES)


def test_categories_and_texts_are_encoded_but_measurements_are_not(tmp_path):
    titles = np.char.add("the title of ", BATCH_NAMES)
    names = np.where(BATCHES < 5, "", BATCH_NAMES)
    graph = load_table(tmp_path, batch=names, title=titles, size=BATCHES)
    assert set(graph.categories) == {"batch", "title"}
    np.testing.assert_array_equal(graph.categories["batch"] < 0, BATCHES < 5)
    np.testing.assert_array_equal(pd.factorize(graph.categories["title"])[0], BATCHES)
    rows = np.array([700, 30])
    assert (graph.subgraph(rows).categories["title"] == graph.categories["title"][rows]).all()


def test_most_homogeneous_columns_are_used(graph):
    rng = np.random.default_rng(0)
    categories = {f"random {index}": rng.permutation(BATCHES) for index in range(6)}
    categories["sorted"] = MEASUREMENTS[:, 0].argsort().argsort() // 4
    names = [grouping.name for grouping in find_groupings(replace(graph, categories=categories))]
    assert len(names) == MAX_COLUMN_GROUPINGS
    assert "column sorted" in names


def test_labels_transfer_within_a_category(graph, fit_labels):
    labels = np.random.default_rng(0).integers(4, size=ROW_COUNT)[BATCHES]
    nodes = np.append(np.arange(0, 480, 4), np.arange(1, 100, 4))
    probabilities = fit_labels(graph, labels, nodes).probabilities
    assert (probabilities.argmax(axis=1) == labels)[2:480:4].mean() > 0.95
    assert probabilities[480:].max(axis=1).mean() < 0.5


def test_irrelevant_category_costs_little(graph, fit_labels):
    labels, accuracies = MEASUREMENTS.argmax(axis=1), []
    for seed in range(4):
        nodes = np.random.default_rng(seed).permutation(ROW_COUNT)[:60]
        fits = (fit_labels(each, labels, nodes) for each in (graph, replace(graph, categories={})))
        accuracies.append([(fit.probabilities.argmax(axis=1) == labels).mean() for fit in fits])
    with_groups, without_groups = np.mean(accuracies, axis=0)
    assert with_groups > without_groups - 0.02
