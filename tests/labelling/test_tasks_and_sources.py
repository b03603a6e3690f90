"""The commands on every task, and with answers that may be wrong."""

import csv
import re
from pathlib import Path

import numpy as np
import pytest

from alenv import load_graph


def test_probabilities_and_estimate(run_cli, true_labels, read_rows, write_labels):
    write_labels("l.csv", true_labels, 40)
    messages = run_cli("predict library --labels l.csv --probabilities --out p.csv").err
    classes = sorted(set(true_labels.values()))
    assert list(read_rows("p.csv")[0]) == ["node", "label", "confidence", *classes]
    for row in read_rows("p.csv"):
        assert sum(float(row[name]) for name in classes) == pytest.approx(1, abs=1e-4)
        assert max(classes, key=lambda name: float(row[name])) == row["label"]
    found = re.search(
        r"rest (\d+)% \(90% interval: (\d+)% to (\d+)%\).*\n.* score (\d+)%", messages
    )
    value, low, high, majority = map(int, found.groups())
    correct = 100 * np.mean(
        [row["label"] == true_labels[row["node"]] for row in read_rows("p.csv")[40:]]
    )
    assert low <= value <= high
    assert (value, majority) == (pytest.approx(correct, abs=12), pytest.approx(30, abs=10))
    assert all(re.search(rf"Recall.* {name} \d+%", messages) for name in classes)


def test_regression(run_cli, true_labels, read_rows, write_labels):
    values = {node: 10.5 * len(subject) for node, subject in true_labels.items()}
    write_labels("l.csv", values, 60)
    arguments = "library --task regression --labels l.csv"
    run_cli(f"predict {arguments} --out library/p.csv --plot p.png")
    table = [{name: float(row[name]) for name in row} for row in read_rows("library/p.csv")]
    expected = np.array(list(values.values()))
    low, predicted, high = (np.array([row[c] for row in table]) for c in ("low", "label", "high"))
    assert (low[:60] == expected[:60]).all() and (high[:60] == expected[:60]).all()
    assert np.mean((predicted - expected)[60:] ** 2) < 0.7 * expected.var()
    assert np.mean(((low <= expected) & (expected <= high))[60:]) > 0.75
    assert run_cli(f"suggest {arguments}").out.startswith("node,label,guess,low,high,")
    assert "is not a number" in run_cli(f"label {arguments}", ["many", "-3.50"]).out
    assert read_rows("l.csv")[-1]["label"] == "-3.5"
    assert "not labels" in run_cli(f"predict {arguments} --labels library/p.csv", exit_code=2).err
    assert (
        "row 2: 'astronomy'"
        in run_cli(f"predict {arguments} --labels answers.csv", exit_code=2).err
    )


def test_multi_label(run_cli, true_labels, read_rows, write_labels):
    outdoors = {"gardening", "sailing"}
    sets = {
        node: subject + "; outdoors" * (subject in outdoors)
        for node, subject in true_labels.items()
    }
    write_labels("l.csv", sets, 60)
    arguments = "library --task multi-label --labels l.csv"
    run_cli(f"predict {arguments} --probabilities --out p.csv")
    rest = read_rows("p.csv")[60:]
    assert sum({*r["label"].split("|")} == {*sets[r["node"]].split("; ")} for r in rest) > 40
    assert (
        sum((float(r["outdoors"]) > 0.5) == (true_labels[r["node"]] in outdoors) for r in rest) > 48
    )
    run_cli(f"label {arguments}", ["1|Outdoors", "[]"])
    assert [row["label"] for row in read_rows("l.csv")[60:]] == ["astronomy;outdoors", "[]"]


def test_search_suggests_positive_class(run_cli, true_labels, write_labels):
    write_labels("l.csv", true_labels, 20)
    task = "--task search(positive='sailing')"
    result = run_cli(f"suggest library --labels l.csv {task} -n 10")
    table = run_cli(f"predict library --labels l.csv {task} --probabilities").out.splitlines()
    probabilities = {row["node"]: float(row["sailing"]) for row in [*csv.DictReader(table)][20:]}
    selected_probabilities = [
        probabilities[row["node"]] for row in csv.DictReader(result.out.splitlines())
    ]
    assert np.mean(selected_probabilities) > np.quantile(list(probabilities.values()), 0.8)
    assert f"{list(true_labels.values())[:20].count('sailing')} found" in result.err
    assert "[1] sailing  [2] not sailing" in run_cli(f"label library --labels new.csv {task}").out
    assert "positive=" in run_cli("suggest library --task search", exit_code=2).err


def test_model_labels_help_and_are_overruled(run_cli, true_labels, read_rows, write_labels):
    wrong = {node: "cooking" for node in list(true_labels)[::6] if true_labels[node] != "cooking"}
    write_labels("l.csv", true_labels, 4)
    write_labels("g.csv", true_labels | wrong)
    correct = []
    for extra_flags in ("", "--guesses g.csv"):
        messages = run_cli(f"predict library --labels l.csv {extra_flags} --out p.csv").err
        correct.append(sum(row["label"] == true_labels[row["node"]] for row in read_rows("p.csv")))
    assert correct[1] > correct[0] + 15
    assert read_rows("p.csv")[0] == {
        "node": "001",
        "label": true_labels["001"],
        "confidence": "1.0",
    }
    assert "disagree" not in messages
    assert "g.csv: only 4 of 120 answers are checked" in messages
    write_labels("l.csv", true_labels, 12)
    messages = run_cli("predict library --labels l.csv --guesses g.csv").err
    accuracy = int(re.search(r"g.csv: about (\d+)% correct", messages)[1])
    assert accuracy == pytest.approx(100 - len(wrong) / 1.2, abs=12)
    assert len(run_cli("suggest library --guesses g.csv -n 5").out.splitlines()) == 6


def test_disagreements_are_weighed_and_settled_in_sheet(
    run_cli, true_labels, read_rows, write_labels
):
    write_labels("a.csv", true_labels | {"003": "sailing"}, 80)
    write_labels("b.csv", {"001": "cooking", "002": true_labels["002"]})
    arguments = "library --labels a.csv --labels b.csv"
    assert "\n001," not in run_cli(f"suggest {arguments} -n 120").out
    assert "disagree on 1 node" in run_cli(f"label {arguments}").err
    messages = run_cli(f"predict {arguments} --out p.csv --review r.csv").err
    assert "001: 'astronomy' (a.csv, row 2), 'cooking' (b.csv, row 2)" in messages
    assert "most likely wrong: 003 ('sailing', more like 'cooking')" in messages
    disputed_row = read_rows("p.csv")[0]
    assert disputed_row["label"] == "astronomy" and float(disputed_row["confidence"]) < 1
    assert [row["node"] for row in read_rows("r.csv")[:2]] == ["001", "003"]
    sheet = Path("r.csv").read_text().replace("\n001,,", "\n001,gardening,")
    Path("r.csv").write_text(sheet)
    result = run_cli(f"predict {arguments} --labels r.csv")
    assert "001,gardening,1.0" in result.out
    assert "disagree" not in result.err


def test_multi_annotator_file_in_graph_directory(run_cli):
    rows = ["001,a,p,", "001,b,q,", "002,a,p,", "002,b,q,yes", "003,a,model: m,", "004,a,p,"]
    Path("library/labels.csv").write_text("\n".join(["node,label,by,settles", *rows]))
    assert load_graph("library").labels[:4].tolist() == [-1, 1, -1, 0]
    assert "the labels of 001: they disagree" in run_cli("info library").out


def test_decimal_comma_is_read_unless_ambiguous(run_cli):
    Path("l.csv").write_text("node;label\n001;1,5\n002;\N{MINUS SIGN}0,125\n003;2.25\n", "utf-8")
    run_cli("label library --task regression --labels l.csv", input_lines=["1.234", "q"])
    command = "predict library --task regression --labels l.csv"
    table = [line.split(",") for line in run_cli(command).out.splitlines()]
    assert {"1.5", "-0.125", "2.25", "1.234"} == {row[1] for row in table if row[2] == row[3]}
    for cell in ("1,234", "1.234"):
        Path("l.csv").write_text(f"node;label\n001;1,5\n002;{cell}\n")
        assert f"row 3: '{cell}' is ambiguous" in run_cli(command, exit_code=2).err


@pytest.mark.parametrize(
    ("task", "metric"),
    [("classify", "accuracy"), ("regression", "R²"), ("multi-label", "average precision")],
)
def test_estimate_requires_human_labels(run_cli, true_labels, task, metric):
    cells = {n: len(c) if task == "regression" else c for n, c in list(true_labels.items())[:30]}
    Path("l.csv").write_text("node,label\n" + "".join(f"{n},{c}\n" for n, c in cells.items()))
    messages = run_cli(f"predict library --task {task} --labels l.csv").err
    pattern = rf"{metric} on the rest (\S+) \(90% interval: (\S+) to (\S+)\)\.\nAlways .* (\S+)\.\n"
    value, low, high, constant = (
        float(x.rstrip("%")) for x in re.search(pattern, messages).groups()
    )
    assert constant < value and low <= value <= high
    assert ("Recall, lowest first" in messages) == (task == "classify")
    assert "too few" in run_cli(f"predict library --task {task} --guesses l.csv").err
