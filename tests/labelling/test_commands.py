import csv
import re
import shlex
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs/guides"


def fill_in_sheet(path, true_labels, read_rows):
    table = read_rows(path)
    with Path(path).open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.DictWriter(file, table[0], delimiter=";")
        writer.writeheader()
        writer.writerows(row | {"label": true_labels[row["node"]]} for row in table)
    return [row["node"] for row in table]


def test_guide_commands(run_cli, true_labels, read_rows):
    page = (DOCS_DIRECTORY / "labelling.md").read_text()
    queried_nodes = []
    for line in re.findall(r"^alenv (.*)", page, re.MULTILINE):
        command = shlex.split(line)
        result = run_cli(command, input_lines=["cooking"] * ("--max-error" in command))
        if command[0] == "info":
            assert result.out in page
        if command[0] == "suggest":
            queried_nodes += fill_in_sheet(
                command[command.index("--out") + 1], true_labels, read_rows
            )
    assert len(set(queried_nodes)) == len(queried_nodes) == 20
    predictions = read_rows("predictions.csv")
    assert list(predictions[0]) == ["node", "label", "confidence"]
    assert [row["node"] for row in predictions] == list(true_labels)
    assert {row["node"] for row in predictions if float(row["confidence"]) == 1} == set(
        queried_nodes
    )
    assert sum(row["label"] == true_labels[row["node"]] for row in predictions) > 0.75 * len(
        true_labels
    )
    assert Path("map.png").read_bytes().startswith(b"\x89PNG")


def test_suggestions_from_zero_labels(run_cli):
    result = run_cli("suggest library --labels new.csv -n 3")
    table = list(csv.DictReader(result.out.splitlines()))
    assert list(table[0])[:5] == ["node", "label", "guess", "confidence", "title"]
    assert [row["label"] for row in table] == [""] * 3
    assert "new.csv does not exist" in result.err


def test_given_labels_are_output_unchanged(run_cli, true_labels, read_rows):
    user_labels = dict(list(true_labels.items())[:40]) | {"001": "NA", "002": "007", "003": "=1+1"}
    Path("l.csv").write_text("".join(f"{node},{label}\n" for node, label in user_labels.items()))
    run_cli("predict library --labels l.csv --out p.csv --unlabelled=")
    assert {row["node"]: row["label"] for row in read_rows("p.csv")[:40]} == user_labels | {
        "003": "'=1+1"
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("node,label\n\n7,a\n", "l.csv, row 3: '7' is not among the nodes to classify, but '007'"),
        ("node,label\nx,a\n", "l.csv, row 2: 'x' is not among"),
        ("node,label\n,a\n", "l.csv, row 2: a label has no node"),
        ("node,by,settles\n001,x,\n", "needs the columns node and label"),
        ("a,b,c\n001,x,y\n", "needs the columns node and label"),
    ],
)
def test_invalid_label_file(run_cli, content, message):
    Path("l.csv").write_text(content)
    result = run_cli("predict library --labels l.csv --labels answers.csv --out p.csv", exit_code=2)
    assert re.search(message, result.err)
    assert not Path("p.csv").exists()


def test_single_class_has_confidence_below_one(run_cli):
    assert "no labels yet" in run_cli("predict library", exit_code=2).err
    Path("l.csv").write_text("node,label\n001,a\n")
    assert run_cli("predict library --labels l.csv").out.splitlines()[1:3] == [
        "001,a,1.0",
        "002,a,0.6667",
    ]


def add_column(name, values):
    path = Path("library/nodes.csv")
    lines = zip(path.read_text().splitlines(), [name, *values], strict=True)
    path.write_text("".join(f"{line},{value}\n" for line, value in lines))


def test_partial_label_column_is_used(run_cli, true_labels):
    add_column("class", [*true_labels.values()][:110] + [""] * 10)
    result = run_cli("suggest library -n 20")
    assert sorted(line[:3] for line in result.out.splitlines()[1:]) == list(true_labels)[110:]
    assert "Using 110 labels from column 'class'" in result.err
    assert "no labels yet" in run_cli("predict library --no-graph-labels", exit_code=2).err
    Path("l.csv").write_text("node,label\n001,other\n")
    assert "'astronomy' (column 'class'" in run_cli("predict library --labels l.csv").err


def test_complete_label_column_is_unused_and_hidden(run_cli, true_labels):
    expected = run_cli("suggest library").out
    add_column("class", true_labels.values())
    result = run_cli("suggest library")
    assert result.out == expected
    assert "are not used" in result.err


def test_user_text_is_escaped(run_cli):
    Path("e.csv").write_text("from,to\n=a,b\x1b[2J\n")
    Path("n.csv").write_text("id,name\x07\n=a,@cmd\nb\x1b[2J,\x1b]0;title\x07 \x9b1m\n")
    graph = "e.csv --nodes n.csv"
    output = run_cli(f"label {graph} --labels l.csv", input_lines=["\x1b[A", "$x^", "-y"]).out
    assert all(
        character.isprintable() or character == "\n"
        for character in output + run_cli(f"info {graph}").out
    )
    assert "'=a," in Path("l.csv").read_text()
    assert "'=a,,,,'@cmd" in run_cli(f"suggest {graph}").out
    run_cli(f"predict {graph} --labels l.csv --out p.csv --plot p.svg")
    assert ",'-y,1.0" in Path("p.csv").read_text()


def test_info_needs_no_target(run_cli):
    Path("e.csv").write_text("user,item\n1,1\n2,1\n3,2\n")
    out = run_cli("info e.csv --bipartite").out
    assert "3 user (target)" in out
    assert "user-item-user" in out
    assert "2; the largest has 2 of the 3" in out
    assert "--target" in run_cli("suggest e.csv --bipartite", exit_code=2).err


def test_integer_node_ids(run_cli):
    Path("l.csv").write_text("node,label\n0,a\n49,b\n")
    lines = run_cli("predict synthetic(nodes=50) --labels l.csv").out.splitlines()
    assert (lines[1], lines[-1]) == ("0,a,1.0", "49,b,1.0")


def test_evaluate_accepts_graph_options(run_cli, true_labels, read_rows):
    add_column("subject", true_labels.values())
    flags = "--label-column subject --agent random --seeds 1 --budget 30 --workers 1 --out results"
    run_cli(f"evaluate --graph library {flags}")
    assert {row["graph"] for row in read_rows("results/results.csv")} == {"library"}


@pytest.mark.parametrize("graph", ["library", "synthetic(nodes=120)"])
def test_missing_value_marker_in_label_file(run_cli, true_labels, graph):
    nodes = list(true_labels) if graph == "library" else range(3)
    Path("l.csv").write_text(f"node,label\n{nodes[0]},a\n{nodes[1]},NA\n{nodes[2]},b\n")
    assert (
        "l.csv, row 3: 'NA' may be" in run_cli(f"predict {graph} --labels l.csv", exit_code=2).err
    )
    table = run_cli(f"predict {graph} --labels l.csv --unlabelled NA").out.splitlines()[1:]
    assert {line.split(",")[1] for line in table} == {"a", "b"}


@pytest.mark.parametrize("first", ["label", "y", "class", "id"])
def test_first_label_resembling_header(run_cli, first):
    Path("l.csv").write_text(f"001,{first}\n002,n\n")
    assert f"001,{first},1.0" in run_cli("predict library --labels l.csv").out


def test_mistyped_first_id_is_not_header(run_cli):
    Path("e.csv").write_text("from,to\nann,bo\nbo,cy\n")
    Path("l.csv").write_text("anne,a1\nbo,a1\ncy,b2\n")
    assert "row 1: 'anne' is not among" in run_cli("predict e.csv --labels l.csv", exit_code=2).err
    Path("l.csv").write_text("anne,rare\nbo,a\ncy,b\n")
    assert "taken for a header: anne, rare" in run_cli("predict e.csv --labels l.csv").err


def test_label_file_saved_with_floats(run_cli):
    Path("a.csv").write_text("node,label\n1,1\n2,0\n")
    Path("b.csv").write_text("node,label\n2.0,0.0\n3.0,1.0\n")
    lines = run_cli("predict synthetic(nodes=50) --labels a.csv --labels b.csv").out.splitlines()
    assert lines[2:5] == ["1,1,1.0", "2,0,1.0", "3,1,1.0"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_encoding_applies_to_label_files(run_cli, encoding):
    Path("e.csv").write_text("from,to\nJosé,Zoë\nZoë,Åsa\n", encoding)
    graph = f"e.csv --encoding {encoding} --labels l.csv"
    run_cli(f"label {graph}", ["café", "thé"])
    assert ",thé" in Path("l.csv").read_text(encoding)
    run_cli(f"suggest {graph} --out next.csv")
    out = run_cli(f"predict {graph} --labels next.csv").out
    assert all(word in out for word in ("José", "Åsa", "café,1.0"))


def test_database_numbers_are_formatted_as_text(run_cli):
    with closing(sqlite3.connect("g.db")) as database:
        database.executescript(
            """create table parts (id integer primary key, mass real, parent_id);
            insert into parts values (1, 0.5, null), (2, null, 1), (3, 0, 1);"""
        )
    table = csv.DictReader(run_cli("suggest g.db").out.splitlines())
    assert {row["node"]: row["mass"] for row in table} == {"1": "0.5", "2": "", "3": "0"}


def test_label_of_deleted_node_remains_unused(run_cli):
    Path("l.csv").write_text(content := "node,label\n001,a\n999,gone\n002,b\n")
    assert "--unknown-ids" in run_cli("predict library --labels l.csv", exit_code=2).err
    result = run_cli("predict library --labels l.csv --unknown-ids drop")
    assert "gone" not in result.out
    assert "labels of 999 stay in the file" in result.err
    run_cli("label library --labels l.csv --unknown-ids drop", ["a", "u"])
    assert Path("l.csv").read_text() == content


def test_written_schema_gives_same_suggestions(run_cli):
    run_cli("info library --write-schema schema.toml")
    assert run_cli("suggest library --schema schema.toml").out == run_cli("suggest library").out
    assert "exists" in run_cli("info library --write-schema schema.toml", exit_code=2).err
