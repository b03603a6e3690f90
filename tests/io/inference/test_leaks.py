"""The labels reach no feature, weight or relation."""

import numpy as np
import pandas as pd
import pytest

from alenv import infer_schema, load_graph
from alenv.datasets import load_source

COUNT = 120


@pytest.mark.parametrize("uses_schema", [False, True])
@pytest.mark.parametrize("column", ["amount", "weight", "kind"])
def test_graph_is_independent_of_label_column(column, uses_schema):
    rng, fingerprints = np.random.default_rng(0), set()
    endpoints = {
        name: [f"u{n}" for n in rng.integers(20, size=COUNT)] for name in ("sender", "receiver")
    }
    for _ in range(2):
        frame = pd.DataFrame({"id": range(COUNT), **endpoints, column: rng.uniform(1, 9, COUNT)})
        options = {"links": ["sender=account", "receiver=account"]}
        if uses_schema:  # This schema has the column as a weight or a feature.
            schema = infer_schema(frame, target="node", **options)
            schema.label_columns, options = [column], {"schema": schema}
        else:
            options["label_column"] = column
        graph = load_graph(frame, **options)
        assert np.array_equal(graph.labels, frame[column])
        fingerprints.add(graph.fingerprint)
    assert len(fingerprints) == 1


def test_ignored_edge_column_is_not_a_weight_but_stays_in_edge_rows():
    result = load_source(
        pd.DataFrame({"from": [0, 1], "to": [1, 0], "rating": [5, -2]}), ignore="rating"
    )
    ((rows,),) = result.edge_rows.values()
    assert (result.graph.weights, rows.frame.to_dict("list")) == ({}, {"rating": [5, -2]})


@pytest.mark.parametrize("uses_schema", [False, True])
@pytest.mark.parametrize("label_count", [3, 40])
def test_records_of_labelling_are_excluded_with_label_files(tmp_path, label_count, uses_schema):
    rng = np.random.default_rng(0)
    classes, labelled = rng.integers(3, size=COUNT), np.arange(label_count)
    labels = pd.DataFrame({"node": labelled, "label": [f"c{x}" for x in classes[labelled]]})
    labels.to_csv(tmp_path / "labels.csv", index=False)
    is_labelled = np.arange(COUNT) < label_count
    users = {
        "id": range(COUNT),
        "verdict": np.where(is_labelled, [f"V{x}" for x in classes], ""),
        "minutes": np.where(is_labelled, rng.uniform(size=COUNT), np.nan),
        "height": np.where(np.arange(COUNT) % 3 < 2, classes + rng.normal(size=COUNT), np.nan),
    }
    tables = {
        "users": pd.DataFrame(users),
        "friends": pd.DataFrame(
            {"user_id": range(COUNT), "friend_id": rng.integers(COUNT, size=COUNT)}
        ),
        "reviews": pd.DataFrame(
            {"id": labelled + 500, "user_id": labelled, "stars": rng.normal(size=label_count)}
        ),
    }
    options = {"schema": infer_schema(tables, "users")} if uses_schema else {"target": "users"}
    result = load_source(tables, labelling=True, label_files=[tmp_path / "labels.csv"], **options)
    assert list(result.feature_columns["users"]) == ["height"]
    assert [hop.relation for hop in result.graph.relations] == ["friends"]
    assert not result.graph.other_features
    assert "verdict" not in result.get_display_columns("users")
    assert "verdict" in result.summarize_unused()


def test_features_stay_if_unlabelled_nodes_have_none():
    rng = np.random.default_rng(0)
    nodes = pd.DataFrame(rng.normal(size=(30, 5)), columns=list("abcde")).assign(
        id=range(30), label=list("xy") * 15
    )
    edges = pd.DataFrame({"source": range(30), "target": range(30, 60)})
    assert load_graph(edges, nodes=nodes, unknown_ids="keep").features.shape == (60, 5)
