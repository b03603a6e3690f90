import numpy as np
import pandas as pd
import pytest

from alenv import InputError
from alenv.datasets import load_source


def load_nodes(columns, **options):
    nodes = pd.DataFrame(columns).rename(index="n{}".format).rename_axis("id")
    return load_source(pd.DataFrame({"from": ["n0"], "to": ["n1"]}), nodes=nodes, **options)


@pytest.mark.parametrize(
    ("label_count", "classes", "nodes"), [(90, 70, 100), (130, 75, 2000), (200, 120, 200)]
)
def test_high_cardinality_label_column(label_count, classes, nodes):
    labels = [f"c{row % classes}" for row in range(label_count)] + [""] * (nodes - label_count)
    graph = load_nodes({"label": labels}).graph
    assert [graph.classes[code] if code >= 0 else "" for code in graph.labels] == labels


def test_unique_label_column_is_skipped_with_warning():
    result = load_nodes({"Label": [f"Town {row}" for row in range(30)]})
    assert result.graph.labels is None
    assert "--label-column Label" in result.warnings[0]


@pytest.mark.parametrize("marker", ["NA", "null", "NaN", "#N/A", "None", "\\N", "?", "-1"])
def test_missing_marker_requires_unlabelled_option(marker):
    columns = {"class": ["a", marker, "b", "a", "b", marker]}
    with pytest.raises(InputError, match=r"may be a class or stand for no label.*--unlabelled"):
        load_nodes(columns)
    assert load_nodes(columns, unlabelled=marker).graph.labels.tolist() == [0, -1, 1, 0, 1, -1]
    assert len(load_nodes(columns, unlabelled="").graph.classes) == 3


@pytest.mark.parametrize("scale", [[-1, 1], [-2, -1, 0, 1], [-1, 0, 1, None]])
def test_minus_one_on_a_scale_is_a_class(scale):
    graph = load_nodes({"y": scale * 3}).graph
    assert sorted(map(int, graph.classes)) == [value for value in scale if value is not None]


@pytest.mark.parametrize(
    "cells",
    [
        ["Jazz|Soul", "Jazz", "Punk"],
        ["a;b", "b;c", "a;c", "a"],
        ["a, b", "a", "b"],
        [["a", "b"], ["c"]],
    ],
)
def test_several_classes_in_a_cell(cells):
    assert load_nodes({"label": cells * 3}).graph.labels[0].sum() == 2
    with pytest.raises(InputError, match="multi-label task"):
        load_nodes({"label": cells * 3}, label_kind="classes")
    assert load_nodes({"label": cells * 3}, label_column="none").graph.features is None


@pytest.mark.parametrize(
    "cells", [["Arts, crafts", "Arts", "Law"], ["cs|AI", "cs|DB", "math|CO"], ["[0, 5)", "[5, 9]"]]
)
def test_one_class_with_punctuation(cells):
    assert set(load_nodes({"label": cells * 3}).graph.classes) == set(cells)


def test_integer_and_float_spellings_are_one_class():
    assert load_nodes({"y": ["1", "2.0", "1.0", "2.0", "1"]}).graph.classes == ("1", "2.0")


def test_label_copies_are_excluded_and_features_kept():
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 3, 90)
    names = np.array(["oak", "elm", "fir"])[codes]
    copies = {
        "name": np.array(["Eiche", "Ulme", "Tanne"])[codes],
        "code": 2.5 * codes,
        "predictedLabel": np.where(np.arange(90) % 7, codes, 0),
        "older": np.where(np.arange(90) < 4, "oak", np.char.upper(names)),
        "training": np.where(np.arange(90) % 2, codes.astype(str), ""),
        **{f"f{code}": codes == code for code in range(3)},
    }
    features = {
        "height": 10 * codes + rng.integers(0, 5, 90),
        "record_label": rng.choice(["EMI", "RCA", "Sun"], 90),
        "soil": np.where(rng.random(90) < 0.8, codes, 0),
    }
    labels = np.where(np.arange(90) < 70, names, "")

    result = load_nodes({"label": labels} | copies | features)
    assert (
        list(result.feature_columns[result.graph.target])
        == list(result.get_display_columns("node"))
        == list(features)
    )
    assert {n for n, why in result.ignored_columns.items() if why == "a copy of the labels"} == {
        *copies
    }
    assert result.captions["node"][0] == "n0"
    assert list(
        load_nodes({"label": labels} | copies, features="code").feature_columns["node"]
    ) == ["code"]


def test_chance_match_with_few_labels_is_kept():
    columns = {"label": ["a", "b", "a", "b"] + [""] * 20, "colour": ["red", "blue"] * 12}
    assert list(load_nodes(columns).feature_columns["node"]) == ["colour"]


def test_copy_of_directory_label_file_is_excluded(load):
    nodes = "id,kind\n" + "".join(f"{n},k{n % 2}\n" for n in range(40))
    labels = "node,label\n" + "".join(f"{n},{'ab'[n % 2]}\n" for n in range(40))
    result = load({"nodes.csv": nodes, "labels.csv": labels, "edges.csv": "from,to\n0,1\n"})
    assert result.ignored_columns == {"kind": "a copy of the labels"}


def test_y_coordinate_is_not_a_label():
    grid = load_nodes({"x": np.arange(16) // 4, "y": np.arange(16) % 4})
    assert (list(grid.feature_columns["node"]), grid.graph.labels) == (["x", "y"], None)
    one_feature = load_nodes({"x": np.linspace(0, 1, 16), "y": np.arange(16) % 2})
    assert (list(one_feature.feature_columns["node"]), one_feature.graph.classes) == (["x"], (0, 1))
