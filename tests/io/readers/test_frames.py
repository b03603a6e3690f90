"""Parquet files and workbooks."""

from datetime import datetime
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

from alenv import infer_schema
from alenv.io.single_table import read_frame, read_table

EDGES = {"edges.csv": "source,target\n1,2\n2,3\n"}


@pytest.mark.parametrize("index_name", ["id", "code"])
def test_parquet_range_index_is_the_id(load, index_name):
    nodes = pd.DataFrame(
        {"rank": [3, 1, 2], "label": list("aab")}, pd.RangeIndex(1, 4, name=index_name)
    )
    nodes.to_parquet("nodes.parquet")
    assert load(EDGES).graph.ids.tolist() == ["1", "2", "3"]


def test_parquet_unnamed_index_is_the_id(load):
    pd.DataFrame({"size": [0.5, 1.5, 2.5]}, [3, 1, 2]).to_parquet("nodes.parquet")
    assert load(EDGES).graph.ids.tolist() == ["3", "1", "2"]


def test_parquet_nullable_64_bit_keys_are_exact(load, get_edges):
    import pyarrow.parquet

    first, second = 2**62 + 1, 2**62 + 2
    table = pyarrow.table({"id": [first, second], "parent_id": [None, first], "size": [1, 2]})
    pyarrow.parquet.write_table(table, "posts.parquet")
    assert get_edges(load({}, "posts.parquet")) == [(str(first), str(second))]


def test_workbook_in_directory(load):
    workbook = openpyxl.Workbook()
    rows = [
        [number, f"00{number}", datetime(1970, 1, 1 + number), "ab"[number % 2]]
        for number in (1, 2, 3)
    ]
    for row in [["Staff list"], [], ["id", "code", "born", "label"], *rows]:
        workbook.active.append(row)
    workbook.create_sheet("Scratch").append(["x", "y"])
    workbook["Scratch"].sheet_state = "hidden"
    workbook.create_sheet("About", 0).append(["Exported from the staff database."])
    workbook.save("nodes.xlsx")
    result = load(EDGES)
    assert result.graph.ids.tolist() == ["1", "2", "3"]
    assert (result.graph.features.ravel().tolist(), result.graph.classes) == ([1, 2, 3], ("a", "b"))
    assert all(name in result.summarize_unused() for name in ("Scratch", "Staff list", "code"))
    table = read_table(Path("nodes.xlsx"))
    assert (table.get_text("code")[0], table.locate_row(0)) == ("001", "nodes.xlsx, row 4")


def test_single_table_is_read_as_text(tmp_path):
    (tmp_path / "t.csv").write_text("id;size\n007;1,5\n8;\n9;2,5\n")
    frame = read_frame(tmp_path / "t.csv")
    assert (frame["id"].tolist(), frame["size"].isna().tolist()) == (
        ["007", "8", "9"],
        [False, True, False],
    )


def test_workbook_cells_keep_their_types(load):
    nodes = pd.DataFrame(
        {
            "id": [1, 2, 3],
            "code": ["007", "7", None],
            "size": [0.5, None, 2],
            "is_new": [True, False, None],
            "seen": pd.to_datetime(["1970-01-02 06:00", "1970-01-03 12:00", None]),
        }
    ).convert_dtypes()
    nodes.to_excel("nodes.xlsx", index=False, startrow=2)
    pd.testing.assert_frame_equal(load(EDGES).target_table, nodes)


def test_schema_selects_sheets_and_title_rows(load):
    with pd.ExcelWriter("g.xlsx") as writer:
        pd.DataFrame([["Week", 3], ["a", "b"]]).to_excel(writer, index=False, header=False)
        pd.DataFrame({"from": ["b"], "to": ["c"]}).to_excel(writer, sheet_name="Old", index=False)
        writer.sheets["Old"].hide()
    schema = infer_schema("g.xlsx")
    assert schema.tables["Old"].reasons["role"] == "hidden"
    vars(schema.tables["g"]).update(title_rows=1, header=False, endpoints=["1", "2"])
    vars(schema.tables["Old"]).update(role="edges", endpoints=["from", "to"])
    assert load({}, "g.xlsx", schema=schema).graph.ids.tolist() == ["a", "b", "c"]


@pytest.mark.parametrize("name", ["nodes.parquet", "nodes"])
@pytest.mark.parametrize("is_partitioned", [False, True])
def test_parquet_directory_is_one_table(load, name, is_partitioned):
    nodes = pd.DataFrame({"id": [1, 2, 3], "year": [5, 5, 9], "label": [None, None, "a"]})
    if is_partitioned:
        nodes.to_parquet(name, partition_cols=["year"])
    else:  # As Spark writes it. The labels of the first part have the type null.
        Path(name).mkdir()
        Path(name, "_SUCCESS").touch()
        for number, rows in enumerate((nodes[:2].assign(label=None), nodes[2:])):
            rows.to_parquet(f"{name}/part-0000{number}.snappy.parquet", index=False)
    for result in (load(EDGES), load({}, "edges.csv", nodes=name)):
        assert result.graph.labels.tolist() == [-1, -1, 0]
        assert result.graph.features.ravel().tolist() == [5, 5, 9]


def test_parquet_default_index_is_the_id_as_in_a_frame(load):
    pd.DataFrame({0: [0.5, 1.5, 2.5, 4.5], 1: [[1, 2], [3, 4]] * 2}).to_parquet("nodes.parquet")
    graph = load(EDGES).graph
    assert (graph.ids.tolist(), graph.features[1].tolist()) == (list("0123"), [1.5, 3, 4])
