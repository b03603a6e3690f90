"""Output formats, input columns and the comparison with earlier predictions."""

import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest

PREDICT_COMMAND = "predict library --labels l.csv"


def read_output(path):
    if path.endswith(".sqlite"):
        with closing(sqlite3.connect(path)) as database:
            return pd.read_sql("select * from predictions", database)
    if path.endswith(".xlsx"):
        return pd.read_excel(path, engine="calamine", dtype=object)
    return pd.read_parquet(path) if path.endswith(".parquet") else pd.read_csv(path, dtype=str)


@pytest.mark.parametrize("path", ["p.parquet", "p.xlsx", "p.sqlite"])
def test_format_matches_csv_and_serves_as_previous(run_cli, true_labels, write_labels, path):
    write_labels("l.csv", true_labels | {"001": "=1+1", "002": "{=A1}"}, 20)
    for output_path in ("p.csv", path, path):
        run_cli(f"{PREDICT_COMMAND} --with-columns --out {output_path}")
    table, expected = read_output(path), read_output("p.csv")
    assert list(table) == ["node", "label", "confidence", *read_output("library/nodes.csv")]
    assert table["label"].tolist() == expected["label"].str.removeprefix("'").tolist()
    assert table["confidence"].tolist() == expected["confidence"].astype(float).tolist()
    assert table["node"].tolist() == table["id"].tolist() == list(true_labels)
    assert table["title"].tolist() == read_output("library/nodes.csv")["title"].tolist()
    result = run_cli(f"{PREDICT_COMMAND} --previous {path}")
    assert "0 new, 0 removed and 0 changed" in result.err


def test_database_columns_keep_their_types(run_cli):
    with closing(sqlite3.connect("g.db")) as database:
        database.executescript(
            """create table parts (id integer primary key, Label text, mass real, code, parent_id);
            insert into parts values (1, 'a', 0.5, 9007199254740993, null),
                (2, 'b', null, null, 1), (3, null, 2.5, 1, 1);"""
        )
    content = Path("g.db").read_bytes()
    run_cli("predict g.db --with-columns --out p.sqlite")
    with closing(sqlite3.connect("p.sqlite")) as database:
        rows = database.execute(
            'select id, "Label (input)", mass, code from predictions'
        ).fetchall()
    assert rows == [(1, "a", 0.5, 9007199254740993), (2, "b", None, None), (3, None, 2.5, 1)]
    assert "is an input" in run_cli("predict g.db --out g.db", exit_code=2).err
    assert Path("g.db").read_bytes() == content


def test_workbook_of_suggestions_returns_as_label_file(run_cli, true_labels):
    run_cli("suggest library -n 8 --out next.xlsx")
    sheet = read_output("next.xlsx")
    sheet.assign(label=sheet["node"].map(true_labels)).to_excel("next.xlsx", index=False)
    run_cli("predict library --labels next.xlsx --out p.csv")
    user_labelled = read_output("p.csv").query("confidence == '1.0'")
    assert dict(user_labelled[["node", "label"]].to_numpy()) == {
        n: true_labels[n] for n in sheet["node"]
    }
    assert "not a CSV file" in run_cli("label library --labels next.xlsx", exit_code=2).err


def test_previous_reports_new_removed_and_changed_rows(run_cli, true_labels, write_labels):
    write_labels("l.csv", true_labels, 30)
    run_cli(f"{PREDICT_COMMAND} --out old.csv")
    previous = read_output("old.csv")[:100]
    previous.loc[50, "label"] = "other"
    previous.loc[100] = ["999", "cooking", "0.5"]
    previous.to_csv("old.csv", index=False)
    run_cli("rename-class --labels l.csv cooking food")
    messages = run_cli(f"{PREDICT_COMMAND} --previous old.csv --out p.csv").err
    assert "20 new, 1 removed and 1 changed rows.\nRemoved: 999." in messages
    assert re.search(r"accuracy on the 20 new rows without a label: \d+%", messages)
    table = read_output("p.csv")
    assert table["change"].tolist() == [
        *["unchanged"] * 50,
        "changed",
        *["unchanged"] * 49,
        *["new"] * 20,
    ]
    assert table["previous_label"][50] == "other"


def test_previous_numbers_saved_by_spreadsheet_are_compared(run_cli):
    Path("l.csv").write_text("node,label\n101,1.5\n102,-0.25\n103,7\n")
    Path("old.csv").write_text("Node;Label\n101.0;1,5\n102.0;-0,25\n103.0;8\nTotal;\n")
    command = f"{PREDICT_COMMAND} --task regression --previous old.csv"
    assert "117 new, 0 removed and 1 changed" in run_cli(command).err
    Path("old.csv").write_text("node,label\n101,cooking\n")
    assert "old.csv: 'cooking' is not a number" in run_cli(command, exit_code=2).err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--out p.csv.gz", "must end in one of"),
        ("--review r.sqlite", "must end in one of"),
        ("--previous library/edges.csv", "not an output of"),
        ("--previous answers.csv --out answers.csv", "is an input"),
    ],
)
def test_invalid_output_flags(run_cli, true_labels, write_labels, flags, message):
    write_labels("l.csv", true_labels, 4)
    assert message in run_cli(f"{PREDICT_COMMAND} {flags}", exit_code=2).err


def test_inputs_and_typed_labels_are_never_overwritten(run_cli):
    for _ in range(2):
        run_cli("suggest library --out next.csv")
    Path("next.csv").write_text(re.sub(r"(?m)^(\d+),", r"\1,cooking", Path("next.csv").read_text()))
    for _ in range(2):
        run_cli("predict library --labels next.csv --out p.csv")
    Path("p.csv").write_text(Path("p.csv").read_text().replace("cooking", "baking", 1))
    Path("link.csv").symlink_to("library/edges.csv")
    expected = {path: path.read_bytes() for path in Path().rglob("*.csv")}
    for command in (
        "suggest library --out next.csv",
        "suggest library --out link.csv",
        "suggest library --out library/nodes.csv",
        "suggest library --labels new.csv --out new.csv",
        "predict library --labels next.csv --out next.csv",
        "predict library --labels next.csv --out answers.csv",
        "predict library --labels next.csv --out p.csv",
        "label library --labels library/edges.csv",
    ):
        run_cli(command, ["x"], exit_code=2)
    assert {path: path.read_bytes() for path in Path().rglob("*.csv")} == expected


@pytest.mark.parametrize("name", ["node_predictions", "edges_out", "labels"])
def test_outputs_in_graph_directory_are_ignored(run_cli, name):
    Path("l.csv").write_text("node,label\n001,a\n002,b\n")
    expected = run_cli(PREDICT_COMMAND).out
    run_cli(f"{PREDICT_COMMAND} --out library/{name}.csv")
    run_cli(f"suggest library --out library/next_{name}.csv")
    assert run_cli(PREDICT_COMMAND).out == expected
    assert f"{name}.csv: an output of alenv" in run_cli("info library").out
    assert "not labels" in run_cli(f"predict library --labels library/{name}.csv", exit_code=2).err


@pytest.mark.parametrize("suffix", ["xlsx", "parquet"])
def test_binary_outputs_in_graph_directory_are_ignored(run_cli, suffix):
    Path("l.csv").write_text("node,label\n001,a\n002,b\n")
    expected = run_cli(PREDICT_COMMAND).out
    run_cli(f"{PREDICT_COMMAND} --with-columns --out library/p.{suffix}")
    assert run_cli(PREDICT_COMMAND).out == expected
