"""`--max-error` in the session and the commands. The statistics are tested in tests/core."""

import re
import shutil
from collections import Counter
from pathlib import Path

import pytest

MAX_ERROR = 0.1
ARGUMENTS = f"library --labels l.csv --max-error {MAX_ERROR}"


def label_until(session, true_labels, stage):
    while (rows := session.model.select_rows(1)).size:
        if session.model.get_certification().stage == stage:
            break
        node = session.node_ids[rows[0]]
        session.annotate(node, true_labels[node], "Ann" if rows[0] % 2 else "Bo")


@pytest.fixture
def session(create_session, true_labels, write_labels):
    """An open session whose audit has just been drawn."""
    write_labels("l.csv", true_labels, 30)
    with (session := create_session("l.csv", max_error=MAX_ERROR)).open_store():
        label_until(session, true_labels, "audit")
        assert session.model.get_certification().stage == "audit"
        yield session


def test_certificate_holds_and_undo_voids_it(session, true_labels, run_cli, read_rows):
    label_until(session, true_labels, "done")
    messages = run_cli(f"predict {ARGUMENTS} --out p.csv").err
    bound = float(re.search(r"At most ([\d.]+)% of all rows are wrong", messages)[1]) / 100
    assert f"Pass --max-error {MAX_ERROR}" in run_cli("predict library --labels l.csv").err
    rows = read_rows("p.csv")
    assert sum(row["label"] != true_labels[row["node"]] for row in rows) / 120 <= bound <= MAX_ERROR
    label_count = len(session.labels.labelled)
    statuses = Counter(row["status"] for row in rows)
    assert statuses == {"labelled": label_count, "accepted": 120 - label_count}
    assert label_count < 0.75 * 120
    flagged_nodes = {row["node"] for row in read_rows("l.csv") if row["audit_sample"]}
    assert flagged_nodes == session.audit_file.read().sample_nodes

    annotator = read_rows("l.csv")[-1]["by"]
    session.undo(annotator)
    messages = run_cli(f"predict {ARGUMENTS}").err
    assert "no longer holds" in messages
    assert "At most" not in messages
    session.redo(annotator)
    assert "At most" in run_cli(f"predict {ARGUMENTS}").err


def test_restart_resumes_same_audit_without_predictions(session, run_cli, read_rows):
    messages = run_cli(f"suggest {ARGUMENTS} --seed 7 -n 120 --out next.csv").err
    assert re.search(r"audit: 0 of \d+ random samples.*\nAbout \d+ more labels", messages)
    rows = read_rows("next.csv")
    assert {row["node"] for row in rows} == session.audit_file.read().sample_nodes
    assert {(row["guess"], row["confidence"], row["audit_sample"]) for row in rows} == {
        ("", "", "yes")
    }


def test_skipped_sample_counts_against_bound(session, true_labels):
    node = session.node_ids[session.model.select_rows(1)[0]]
    session.skip(node)
    label_until(session, true_labels, "done")
    status = session.model.get_certification()
    assert (status.stage, status.progress.audit_skipped_count) == ("done", 1)
    session.annotate(node, true_labels[node])
    assert session.model.get_certification().progress.error_bound < status.progress.error_bound


def test_bulk_answer_leaves_out_audit_samples(session, true_labels):
    nodes = list(filter(session.labels.is_open, session.node_ids))
    change = session.correct(nodes, ["cooking"] * len(nodes))
    assert set(nodes) - set(change.nodes) == session.audit_file.read().sample_nodes
    label_until(session, true_labels, "done")
    assert "from bulk answers" in session.model.get_certification().describe()[-1]


def test_certificate_survives_rename_and_its_undo(session, true_labels, run_cli):
    label_until(session, true_labels, "done")
    expected = run_cli(f"predict {ARGUMENTS}").out
    session.rename_class("cooking", "cookery")
    result = run_cli(f"predict {ARGUMENTS}")
    assert "At most" in result.err
    assert result.out == expected.replace("cooking", "cookery")
    session.undo()
    assert session.model.get_certification().stage == "done"


def test_changed_graph_voids_audit(session, true_labels, run_cli):
    label_until(session, true_labels, "done")
    with Path("library/nodes.csv").open("a") as file:
        file.write("121,Knots,rope sail,paperback,100\n")
    messages = run_cli(f"predict {ARGUMENTS}").err
    assert "the graph has changed" in messages
    assert "At most" not in messages


def test_deleted_label_file_resets_audit_until_reverted(session, true_labels):
    label_until(session, true_labels, "done")
    Path("l.csv").unlink()
    session.refresh()
    assert session.model.get_certification().stage == "training"
    session.revert(session.notices[-1].id)
    assert session.model.get_certification().stage == "done"


def test_lost_or_damaged_audit_file_is_reported(session, true_labels, run_cli):
    label_until(session, true_labels, "done")
    shutil.copy("l.csv", "copy.csv")
    arguments = ARGUMENTS.replace("l.csv", "copy.csv")
    assert "audit file is missing" in run_cli(f"predict {arguments}").err
    Path(".copy.csv.audit").write_text("{")
    assert "is damaged" in run_cli(f"predict {arguments}", exit_code=2).err


def test_spreadsheet_rounds_end_in_certificate(run_cli, true_labels, read_rows, write_labels):
    arguments, unanswerable_node = ARGUMENTS, None
    for number in range(10):
        messages = run_cli(f"suggest {arguments} -n 20 --out r{number}.csv").err
        if not (rows := read_rows(f"r{number}.csv")):
            break
        if rows[0].get("audit_sample"):
            unanswerable_node = unanswerable_node or rows[0]["node"]
        labels = true_labels | {unanswerable_node: ""}
        write_labels(f"r{number}.csv", {row["node"]: labels[row["node"]] for row in rows})
        arguments += f" --labels r{number}.csv"
    assert unanswerable_node
    assert "At most" in run_cli(f"predict {arguments.replace('--labels l.csv', '')}").err
    assert "90% confidence" in messages
    result = run_cli(f"label {arguments}")
    assert "At most" in result.out
    assert "No question is left" in result.out


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("suggest library --max-error 0.1", "needs --labels"),
        ("label library --labels l.csv --max-error 5", "such as 0.05"),
        (f"label {ARGUMENTS} --task regression", "regression"),
    ],
)
def test_invalid_error_bound(run_cli, command, message):
    assert message in run_cli(command, exit_code=2).err
