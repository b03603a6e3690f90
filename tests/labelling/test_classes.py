"""Spellings of classes, foreign keys as labels, and `rename-class`."""

import csv
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest


def get_labels(result):
    return [row["label"] for row in csv.DictReader(result.out.splitlines())]


def test_letter_case_does_not_separate_undeclared_classes(run_cli):
    Path("l.csv").write_text("Book,Subject\n001,red\n002,RED\n003,blue\n")
    result = run_cli("predict library --labels l.csv")
    assert set(get_labels(result)) == {"red", "blue"}
    assert "'RED' as 'red'" in result.err
    assert get_labels(run_cli("predict library --labels l.csv --classes red,RED"))[1] == "RED"


def test_declared_class_without_label_lowers_estimate(run_cli, true_labels, write_labels):
    write_labels(
        "l.csv", {node: name for node, name in true_labels.items() if name != "sailing"}, 30
    )
    lower_bounds = [
        int(
            re.search(r"interval: (\d+)%", run_cli(f"predict library --labels l.csv {flag}").err)[1]
        )
        for flag in ("", "--classes sailing")
    ]
    assert lower_bounds[1] < lower_bounds[0] - 5
    run_cli("label library --labels l.csv --classes sailing", ["new", "u", "sailing"])
    assert Path("l.csv").read_text().endswith(",sailing\n")


def test_similar_classes_are_reported(run_cli):
    Path("l.csv").write_text("node,label\n001,dark red\n002,dark-red\n003,1-2\n004,12\n")
    messages = run_cli("suggest library --labels l.csv").err
    assert "'dark red' and 'dark-red' count as two" in messages
    assert messages.count("count as two") == 1


def test_search_matches_positive_saved_as_float(run_cli):
    Path("l.csv").write_text("node,label\n001,1.0\n002,0.0\n003,1.0\n")
    assert "2 found" in run_cli("suggest library --labels l.csv --task search(positive=1)").err


def test_foreign_key_labels_use_class_names(run_cli, read_rows):
    with closing(sqlite3.connect("g.db")) as database:
        database.executescript(
            """create table genre (id integer primary key, name text);
            create table track (id integer primary key, length real, genre_id references genre);
            create table edges (source references track, target references track);
            insert into edges values (1, 3), (2, 4);
            insert into genre values (1, 'Rock'), (2, 'Jazz'), (3, 'Opera');
            insert into track values (1, 1.5, 1), (2, 9.5, 2), (3, 1.6, null), (4, 9.1, null),
                (5, 1.2, null), (6, 1.1, 1), (7, 9.3, 2);"""
        )
    Path("l.csv").write_text("node,label\n3,rock\n4,2\n")
    arguments = "g.db --target track --label-column genre_id --labels l.csv"
    assert "[1] Rock  [2] Jazz  [3] Opera" in run_cli(f"label {arguments}").out
    run_cli(f"predict {arguments} --out p.csv")
    rows = [(row["label"], row["label_key"]) for row in read_rows("p.csv")]
    assert rows[:4] == [("Rock", "1"), ("Jazz", "2")] * 2
    # Opera has no label, but the referenced table declares it, as `--classes` would.
    run_cli(f"predict {arguments} --out declared.csv --classes Rock,Jazz,Opera")
    assert read_rows("p.csv") == read_rows("declared.csv")


@pytest.mark.parametrize(
    ("cells", "arguments", "expected"),
    [
        (
            "gardnening,Gardnening,gardening",
            "gardnening gardening",
            "gardening,gardening,gardening",
        ),
        ("red,blue,RED", "red Red", "Red,blue,Red"),
        ("a;b,b,a,a;c,c", "a c", "b|c,b,c,c,c"),
        ("a|b,c|d,e|f", "a z --task multi-label", "b|z,c|d,e|f"),
    ],
)
def test_rename_class_is_undoable(run_cli, read_rows, cells, arguments, expected):
    rows = "".join(f"00{n},{cell},note\n" for n, cell in enumerate(cells.split(","), 1))
    Path("l.csv").write_text(content := f"node,label,comment\n{rows}")
    assert "Renamed the class" in run_cli(f"rename-class --labels l.csv {arguments}").err
    assert ",".join(row["label"] for row in read_rows("l.csv")) == expected
    run_cli("label library --labels l.csv --task multi-label", ["u", "y"])
    assert Path("l.csv").read_text() == content


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["cookin", "x"], "Did you mean 'cooking'"),
        (["cooking", " "], "1 to 200"),
        (["cooking", "NA"], "no label"),
        (["cooking", "cooking"], "already named"),
    ],
)
def test_invalid_rename_changes_nothing(run_cli, arguments, message):
    expected = Path("answers.csv").read_bytes()
    assert (
        message in run_cli(["rename-class", "--labels", "answers.csv", *arguments], exit_code=2).err
    )
    assert Path("answers.csv").read_bytes() == expected
