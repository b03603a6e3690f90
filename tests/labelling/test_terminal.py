import re
import signal
import sys
from pathlib import Path

import pexpect
import pytest

LABEL_COMMAND = "label library --labels l.csv"
MAIN_WITHOUT_TORCH = """import os, sys
sys.addaudithook(lambda event, args: event == "import" and args[0] == "torch" and os._exit(1))
from alenv.cli import main
main()"""


def find_queried_nodes(result):
    return re.findall(r"^node (\d+)$", result.out, re.MULTILINE)


@pytest.fixture
def script_input(monkeypatch):
    """Replace `input` by a sequence of lines. A function in it is called before the next line."""

    def script_input(*steps):
        iterator = iter(steps)

        def read_line(prompt):
            while callable(step := next(iterator)):
                step()
            return step

        monkeypatch.setattr("builtins.input", read_line)

    return script_input


@pytest.mark.parametrize(
    ("input_lines", "expected"),
    [
        (["pear", "apple", "1", "2", "PEAR"], ["pear", "apple", "pear", "apple", "pear"]),
        (["1", "0", "2", "1"], ["1", "0", "2", "1"]),
        (["a", "9", "", "?", '"9"', '"s"', "s", "skip"], ["a", "9", "s", "s"]),
        (["u", "a", "tpyo", "u", "b", "2", "q", "c"], ["a", "b", "b"]),
        (["a", "b", "u", "u", "redo", "redo", "redo", "c"], ["a", "b", "c"]),
        (["a", "NA", "a|b", "revert", "edit 999", "edit war"], ["a", "edit war"]),
    ],
)
def test_input_is_saved(run_cli, read_rows, input_lines, expected):
    run_cli(LABEL_COMMAND, input_lines)
    assert [row["label"] for row in read_rows("l.csv")] == expected


def test_resumed_run_matches_uninterrupted_run(run_cli):
    expected = find_queried_nodes(
        run_cli("label library --labels o.csv", ["b", "s", "a", "c", "a"])
    )
    first_run = find_queried_nodes(run_cli(LABEL_COMMAND, ["b", "s", "a"]))
    second_run = find_queried_nodes(run_cli(LABEL_COMMAND, ["c", "a"]))
    assert first_run[:-1] + second_run == expected
    assert len(set(expected)) == 6
    assert f"\n{expected[1]}," not in run_cli("suggest library --labels l.csv -n 120").out
    assert f"Reopened {expected[1]}." in run_cli(LABEL_COMMAND, ["reopen"]).out
    assert not Path("l.csv.skipped").exists()


def test_undo_returns_to_node_after_restart(run_cli, read_rows):
    nodes = find_queried_nodes(run_cli(LABEL_COMMAND, ["a", "b", "s", "u"]))
    assert nodes[4] == nodes[2]
    assert not Path("l.csv.skipped").exists()
    assert find_queried_nodes(run_cli(LABEL_COMMAND, ["u", "n", "u", "y"]))[-1] == nodes[1]
    assert read_rows("l.csv") == [{"node": nodes[0], "label": "a"}]


def test_edit_and_undo_apply_to_existing_rows(run_cli):
    Path("l.csv").write_text("node,label\n001,a\n002,b\n003,b\n")
    assert re.search(r"label +'a'", run_cli(LABEL_COMMAND, ["u", "y", "edit 001", "b"]).out)
    assert Path("l.csv").read_text() == "node,label\n001,b\n002,b\n"


def test_answers_can_be_corrected_after_last_question(run_cli, read_rows):
    Path("e.csv").write_text("from,to\na,b\n")
    command = "label e.csv --labels l.csv"
    assert "Every node has a label" in run_cli(command, ["x", "tpyo", "u", "y", "extra", "u"]).out
    assert [row["label"] for row in read_rows("l.csv")] == ["x", "y"]
    run_cli(command, ["edit a", "z", "", "u", "y"])
    assert {"node": "a", "label": "z"} in read_rows("l.csv")


def test_guidelines_are_shown(run_cli):
    Path("g.toml").write_text('guidelines = "By subject."\n[classes]\ncooking = "Recipes"\n')
    output = run_cli(f"{LABEL_COMMAND} --guidelines g.toml").out
    assert "By subject.\n  cooking: Recipes\n" in output
    assert "[1] cooking" in output


def test_process_needs_no_torch_holds_lock_and_loses_nothing_to_kill(
    run_cli, true_labels, read_rows
):
    arguments = ["-c", MAIN_WITHOUT_TORCH, *LABEL_COMMAND.split()]
    with pexpect.spawn(sys.executable, arguments, encoding="utf-8", timeout=120) as child:
        expected = {}
        while True:
            child.expect("label> ")
            node = re.search(r"\nnode (\d+)", child.before)[1]
            assert {row["node"]: row["label"] for row in read_rows("l.csv")} == expected
            if len(expected) == 12:
                break
            expected[node] = true_labels[node]
            child.sendline(true_labels[node])
        assert re.search(r"estimated accuracy on the rest \d+%", child.before)
        assert "Another alenv command" in run_cli(LABEL_COMMAND, ["x"], exit_code=2).err
        child.kill(signal.SIGKILL)
        child.wait()
    assert find_queried_nodes(run_cli(LABEL_COMMAND)) == [node]


def test_invalid_edit_blocks_answers_until_corrected(run_cli, script_input):
    (node,) = find_queried_nodes(run_cli(LABEL_COMMAND))

    def interrupt():
        raise KeyboardInterrupt

    script_input(
        lambda: Path("l.csv").write_text("node,label\nnobody,x\n"),
        "mine",
        lambda: Path("l.csv").write_text(f"node,label\n{node},theirs\n"),
        "mine",
        interrupt,
    )
    assert re.search("row 2.*answer again.*in the meantime", run_cli(LABEL_COMMAND).out, re.DOTALL)
    assert Path("l.csv").read_text() == f"node,label\n{node},theirs\n"


@pytest.mark.parametrize("last_lines", [["q"], ["c", "q"]])
def test_answers_survive_older_copy(run_cli, read_rows, script_input, last_lines):
    saved = {}

    def open_copy():
        saved["text"] = Path("l.csv").read_text()

    def save_copy():
        saved["rows"] = read_rows("l.csv")
        Path("l.csv").write_text(saved["text"] + "120,typed\n")

    script_input("a", "typo", open_copy, "u", "b", "a", "b", save_copy, *last_lines)
    assert "An older copy seems" in run_cli(LABEL_COMMAND).out
    rows = read_rows("l.csv")
    assert all(row in rows for row in [*saved["rows"], {"node": "120", "label": "typed"}])
    assert len(rows) == 4 + len(last_lines)


@pytest.mark.parametrize(("input_lines", "row_count"), [([], 3), (["revert"], 1)])
def test_older_copy_between_runs_is_reported(run_cli, read_rows, input_lines, row_count):
    run_cli(LABEL_COMMAND, ["a", "b", "a"])
    Path("l.csv").write_text("".join(Path("l.csv").read_text().splitlines(keepends=True)[:2]))
    assert "older copy" in run_cli("suggest library --labels l.csv").err
    assert "restored 2 labels" in run_cli(LABEL_COMMAND, input_lines).out
    assert len(read_rows("l.csv")) == row_count
    assert "older copy" not in run_cli("suggest library --labels l.csv").err
