"""Numbers and sets as labels, blocks of columns, and the features of other node types."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.preprocessing import MultiLabelBinarizer

from alenv import InputError, load_graph
from alenv.io.label_values import parse_set

GENRES = ["Comedy", "Film noir", "Sci-Fi"]
SPELLINGS = ["|".join, "; ".join, repr, list]


def load(columns, **options):
    nodes = pd.DataFrame(columns)
    ring = pd.DataFrame({"source": nodes.index, "target": np.roll(nodes.index, 1)})
    return load_graph(ring, nodes=nodes.reset_index(names="id"), **options)


@settings(max_examples=12)
@given(
    st.lists(st.lists(st.sampled_from(GENRES), min_size=1, unique=True), min_size=1, max_size=12),
    st.sampled_from(SPELLINGS),
)
def test_sets_in_any_spelling_equal_flag_columns(sets, format_set):
    sets = [GENRES, *([genre] for genre in GENRES), *sets]
    flags = MultiLabelBinarizer(classes=GENRES).fit_transform(sets)
    expected = np.vstack([flags, [-1] * 3])
    columns = pd.DataFrame(flags, columns=GENRES).reindex(range(len(expected)))
    for graph in (
        load({"label": [*map(format_set, sets), None]}),
        load(columns, label_column=GENRES),
    ):
        assert (graph.label_kind, graph.classes) == ("sets", tuple(GENRES))
        assert np.array_equal(graph.labels, expected)
        assert graph.features is None


@given(st.lists(st.none() | st.floats(-1e9, 1e9), max_size=12))
def test_numeric_labels_round_trip(values):
    values = np.array([0.5, -1, *values], float)
    graph = load({"price": values}, label_column="price", label_kind="numbers")
    np.testing.assert_array_equal(graph.labels, values)


@pytest.mark.parametrize(
    ("labels", "label_kind", "message"),
    [
        (["a|b", "a", "b"], "classes", "--task multi-label"),
        ([0.5, 1.5, 2.5], "classes", "--task regression"),
        (["1", "2", "many"], "numbers", "'many'"),
    ],
)
def test_labels_of_another_kind_are_refused(labels, label_kind, message):
    with pytest.raises(InputError, match=message):
        load({"label": labels}, label_column="label", label_kind=label_kind)


@settings(max_examples=4)
@given(st.permutations(range(24)))
def test_feature_blocks_are_independent_of_row_order(order):
    table = pd.DataFrame(
        {
            "price": np.arange(24) ** 3 + 0.5,
            "colour": ["red", "green", "blue"] * 8,
            "title": [f"Part {'abcd'[n % 4] * 2} of {'uvwxyz'[n // 4] * 2}" for n in range(24)],
        }
    )
    graph = load(table)
    assert graph.blocks[graph.target] == (("numbers", 1), ("categories", 3), ("text", 12))
    assert np.array_equal(graph.features[:, 0], table["price"])
    assert np.array_equal(
        load(table.take(order).reset_index(drop=True)).features, graph.features[order]
    )


def test_label_copy_in_other_type_is_excluded():
    fields = ["law", "art", "sea"] * 20
    years = np.random.default_rng(0).integers(1990, 2020, 60)
    tables = {
        "authors": pd.DataFrame({"id": range(60), "label": fields}),
        "papers": pd.DataFrame(
            {"id": range(120), "author_id": [*range(60)] * 2, "year": [*years] * 2}
        ).assign(shelf=[field.upper() * 2 for field in fields * 2]),
    }
    features = load_graph(tables, target="authors").other_features["papers"]
    assert features.tolist() == [[year] for year in [*years] * 2]


@pytest.mark.parametrize(
    "cell",
    [
        '{"choices": ["a, b", "c]"]}',
        '[{"choices": ["a, b", "c]"]}]',
        '["a, b", "c]"]',
        "['a, b', 'c]']",
        "['a, b' 'c]']",
        "('a, b', 'c]')",
        '{"a, b",c]}',
        "a, b|c]",
    ],
)
def test_list_cells_are_parsed(cell):
    assert parse_set(cell) == ("a, b", "c]")
    assert load({"label": [cell, "c]", "a, b"] * 2}).classes == ("a, b", "c]")


def test_case_variants_are_one_class():
    assert load({"label": ["Red", "RED", "blue", "red"]}, label_column="label").classes == (
        "Red",
        "blue",
    )
