from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from alenv import ActiveLearner, load_graph
from alenv.io.features import parse_column
from alenv.io.inference.columns import infer_column
from alenv.io.table import Dialect, Table


def parse_cells(*cells, decimal_comma=False):
    dialect = Dialect(";" if decimal_comma else ",", ["x"])
    table = Table("t", "t", pd.DataFrame({"x": cells}, dtype=object), dialect=dialect)
    schema = infer_column(table, "x")
    return parse_column(table, "x", schema) if schema.role == "feature" else None


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (("1.5", "-2e3", ""), (1.5, -2000, np.nan)),
        (("1,5", "1.200,25", "n/a"), (1.5, 1200.25, np.nan)),
        (("1,200.5", "$3", "#DIV/0!"), (1200.5, 3, np.nan)),
        (("(2)", "\N{MINUS SIGN}3", "4%"), (-2, -3, 4)),
        (("True", "FALSE", "inf"), (1, 0, np.nan)),
        (("1970-01-02", "1970-02-01 12:00", ""), (1, 31.5, np.nan)),
        (("02.01.1970", "31.01.1970"), (1, 30)),
        (("1/31/1970", "1969-12-31", "Jan 5, 1970", "6 January 1970"), (30, -1, 4, 5)),
        (("1/13/70 6:00 PM", "1970-01-02T06:00:00+02:00"), (12.75, 1.25)),
        (("00:30", "12:00:01 am", "1 days 01:00:00"), (1800, 1, 90_000)),
        (("52.5 kg", "7kg", "1,200.5 KG"), (52.5, 7, 1200.5)),
        (("1 room", "3 rooms", "EUR 4"), (1, 3, 4)),
        (("950", "1.2k", "3M"), (950, 1200, 3e6)),
        (("5 min", "2 h", "1h 30m", "PT1M5S"), (300, 7200, 5400, 65)),
        (("1,5 m²", "20,25 m²"), (1.5, 20.25)),
        (("0.5, -2", "1e1, 3", ""), ((0.5, -2), (10, 3), (np.nan, np.nan))),
        (("0.5 -2.0", "1.0 3.0"), ((0.5, -2), (1, 3))),
    ],
)
def test_formatted_values_are_parsed(cells, numbers):
    np.testing.assert_array_equal(parse_cells(*cells), numbers)


def test_ambiguous_values():
    assert parse_cells("1,200", "5")[0] == 1200
    assert parse_cells("1,200", "5", decimal_comma=True)[0] == 1.2
    assert parse_cells("01/02/2024", "03/04/2024") is None
    assert parse_cells("01067", "10115", "01067", "10115")[0] == "01067"


@pytest.fixture
def load_columns(load):
    def load_columns(columns, **options):
        nodes = pd.DataFrame(columns)
        nodes.insert(0, "id", [f"n{row}" for row in range(len(nodes))])
        files = {"nodes.csv": nodes.to_csv(index=False), "edges.csv": "from,to\nn0,n1\n"}
        return load(files, **options)

    return load_columns


def test_labels_and_identifiers_never_become_features(load_columns):
    rng = np.random.default_rng(0)
    age, classes = rng.integers(20, 40, 60), rng.choice(["a", "b"], 60)
    columns = {
        "Label": [f"Person number {row}" for row in range(60)],
        "class": classes,
        "y": classes == "a",
        "accountId": rng.integers(0, 5, 60),
        "line": rng.permutation(60),
        "phone": rng.integers(10**8, 10**9, 60),
        "email": [f"p{row}@example.org" for row in range(60)],
        "age": age,
    }
    result = load_columns(columns)
    assert result.graph.features.ravel().tolist() == age.tolist()
    assert result.graph.classes == ("a", "b")
    assert not {"class", "y"} & set(result.get_display_columns("node"))
    assert result.captions["node"][3] == "n3 Person number 3"
    assert list(load_columns(columns, features=["line"]).feature_columns["node"]) == ["line"]
    assert load_columns(columns, ignore="age").graph.features is None


def test_unlabelled_option(load_columns):
    graph = load_columns({"label": ["-1", "x", "-1", "z"]}, unlabelled="-1").graph
    assert graph.labels.tolist() == [-1, 0, -1, 1]


@pytest.mark.parametrize("predictive", ["number", "category", "text"])
def test_each_column_type_is_predictive(load_columns, predictive):
    rng = np.random.default_rng(0)
    truth = rng.integers(0, 2, 400)

    def draw_classes(column_type):
        return truth if column_type == predictive else rng.integers(0, 2, 400)

    columns = {
        "number": 1000 + 50 * draw_classes("number") + 8 * rng.normal(size=400),
        "category": np.array(["red", "blue"])[draw_classes("category")],
        "text": [
            " ".join(f"w{k}x{w}" for w in rng.integers(0, 20, 8)) for k in draw_classes("text")
        ],
    }
    result = load_columns(columns)
    assert [
        remark.split()[0] for remark in result.feature_columns[result.graph.target].values()
    ] == list(columns)
    learner = ActiveLearner(result.graph, "random")
    learner.teach(result.graph.ids[:80], truth[:80])
    assert (learner.predict() == truth)[80:].mean() > 0.85


HOURS = np.array([1, 7, 13, 19])
TIMES = pd.Timestamp("1970-01-03") + pd.to_timedelta(HOURS, unit="h")


@pytest.mark.parametrize(
    ("series", "expected"),
    [
        (pd.Series(pd.to_timedelta(HOURS, unit="h")), [3600 * HOURS]),
        (pd.Series(pd.to_timedelta(HOURS, unit="h"), dtype="duration[s][pyarrow]"), [3600 * HOURS]),
        (pd.Series(TIMES), [2 + HOURS / 24, HOURS / 24]),
        (pd.Series(TIMES.tz_localize("Asia/Tokyo")), [2 + HOURS / 24, HOURS / 24]),
        (pd.Series(TIMES, dtype="timestamp[us][pyarrow]"), [2 + HOURS / 24, HOURS / 24]),
        (pd.Series(TIMES.time), [3600 * HOURS]),
        (pd.Series(pd.to_datetime(HOURS, unit="D").date, dtype="date32[pyarrow]"), [HOURS]),
        (pd.Series(pd.to_datetime(HOURS, unit="D").to_period("D")), [HOURS]),
        (pd.Series(pd.period_range("1970", periods=4, freq="Q")), [[0, 90, 181, 273]]),
        (pd.Series([b"a", b"a", b"b", b"b"]), [[1, 1, 0, 0], [0, 0, 1, 1]]),
        (pd.Series(HOURS, dtype="int64[pyarrow]"), [HOURS]),
        (pd.Series([Decimal(int(hour)) / 8 for hour in HOURS]), [HOURS / 8]),
        (
            pd.Series([[h, 0] for h in HOURS], dtype=pd.ArrowDtype(pa.list_(pa.int64()))),
            [HOURS, 0 * HOURS],
        ),
        (pd.Series([5, 5, 9, 9], dtype="category"), [[1, 1, 0, 0], [0, 0, 1, 1]]),
    ],
    ids=lambda value: str(getattr(value, "dtype", "")),
)
def test_dtypes_are_kept_in_frames_and_parquet(tmp_path, series, expected):
    nodes = pd.DataFrame({"id": range(4), "value": series})
    nodes.to_parquet(tmp_path / "nodes.parquet")
    edges = pd.DataFrame({"source": [0], "target": [1]})
    # Parquet has no categories of integers.
    for source in [nodes] + [tmp_path / "nodes.parquet"] * (series.dtype != "category"):
        np.testing.assert_allclose(load_graph(edges, nodes=source).features.T, expected, rtol=1e-6)


def test_split_columns_are_not_features(load_columns):
    masks = {
        f"{part}_mask": np.arange(6) % 3 == i for i, part in enumerate(["train", "val", "test"])
    }
    result = load_columns(masks | {"split": ["train", "test"] * 3, "size": np.arange(6) / 2})
    assert list(result.feature_columns["node"]) == ["size"]
