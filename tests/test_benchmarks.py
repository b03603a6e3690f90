"""The structure of the benchmarks' output; never their times."""

import os
import re
import sys
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import pytest
from scipy import stats

import alenv

sys.path.append(str(Path(__file__).parents[1]))  # `benchmarks` is not installed.
from benchmarks import __main__ as speed
from benchmarks import leaderboard, learning, pretrained
from benchmarks.papers import __main__ as papers
from benchmarks.tasks import __main__ as tasks


@pytest.fixture(autouse=True)
def restore_environment():
    with patch.dict(os.environ):
        yield


@pytest.fixture(autouse=True)
def skip_unused_outputs(monkeypatch):
    """Each run would draw curves and measure holdout gains that the benchmarks do not read."""
    monkeypatch.setattr("alenv.experiments.holdout.HoldoutEvaluator.measure_gain", lambda *_: {})
    monkeypatch.setattr("alenv.reporting.plots.plot_curves", lambda *_: None)
    monkeypatch.setattr("alenv.reporting.plots.plot_training_log", lambda *_: None)


def run_speed_benchmark(capsys, *arguments):
    """Return the exit status, and for each table its header and rows as lists of cells."""
    with pytest.raises(SystemExit) as exit_info:
        speed.main(list(arguments))
    return exit_info.value.code, [
        [line[1:-1].split("|") for line in section.splitlines() if line.startswith("| ")]
        for section in capsys.readouterr().out.split("\n## ")[1:]
    ]


@pytest.mark.parametrize("section", speed.SECTIONS)
def test_quick_mode_fills_every_table(capfd, section):
    status, tables = run_speed_benchmark(capfd, section, "--quick")
    assert status == 0 and tables, tables
    for header, *rows in tables:
        assert rows
        for row in rows:
            if "alenv[benchmark]" not in row[-1]:
                assert len(row) == len(header)
                assert any(re.match(r" [\d.,]+ (m?s )?$", cell) for cell in row[1:])


def test_missing_graphs_are_skipped_and_not_downloaded(tmp_path, capsys):
    os.environ["ALENV_DATA"] = str(tmp_path)
    status, [(_, *rows)] = run_speed_benchmark(capsys, "round")
    expected = [f"skipped: needs $ALENV_DATA/{name}" for name in ("acm", "dblp", "aminer")]
    assert (status, [row[1].strip() for row in rows]) == (0, expected)


def test_failed_measurement_affects_only_its_row(monkeypatch, capsys):
    def measure_section(harness):
        print("\n## Section")
        for settings in ("missing", {"seconds": 1}):
            with harness.print_row("row") as cells:
                cells.append(str(harness.measure(dict, settings)["seconds"]))

    monkeypatch.setitem(speed.SECTIONS, "round", measure_section)
    status, [rows] = run_speed_benchmark(capsys, "round")
    assert "failed: ValueError" in rows[0][1] and rows[1][1] == " 1 "
    assert status == "1 measurements failed."


def test_learning_study_compares_trained_with_untrained(tmp_path, capsys):
    learning.main(["metra", "--quick", "--trainings=1", "--workers=1", f"--out={tmp_path}"])
    output = capsys.readouterr().out
    rows = {line.split("`")[1]: line for line in output.splitlines() if "`" in line}
    assert list(rows)[:4] == ["variance", "metra", "metra(adapt=False)", "metra, untrained"]
    assert rows["variance"].endswith("| 100% |")


def test_pretrained_study_scores_and_plots_snapshots(tmp_path, capsys):
    for query_count in (10, 20):
        alenv.make_agent("group-ppo").save(tmp_path / "run" / "snapshots" / str(query_count))
    pretrained.main(["--quick", "--workers=1", f"--run={tmp_path / 'run'}", f"--out={tmp_path}"])
    assert re.search(r"Macro-F1 over default.*\| [+-][\d.]+ ± [\d.]+ \|", capsys.readouterr().out)
    assert (tmp_path / "gains.png").stat().st_size > 0


def test_task_study_prints_a_table_for_each_part(tmp_path, capsys):
    tasks.main(["--quick", "--workers=1", f"--out={tmp_path}"])
    titles = re.findall(r"^\| ([a-z-]+) \| \w", capsys.readouterr().out, re.MULTILINE)
    assert titles == list(tasks.PARTS)


def test_one_command_writes_the_leaderboard(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = "--graph synthetic(nodes=200) --agent random --agent evolution --episodes 2 --seeds 2"
    flags += " --source synthetic(nodes=220) --budget 25 --workers 1 --out out --page docs/top.md"
    leaderboard.main(flags.split())
    page = Path("docs/top.md").read_text()
    assert "for 2 episodes on the suite's sources: `evolution`. Each was trained once" in page
    assert "| evolution |" in page and "(top.png)" in page
    assert sorted(path.name for path in Path("docs").glob("*.md")) == ["top.md"]


def test_every_paper_experiment_gives_a_paired_table_and_a_plot(tmp_path):
    papers.main(["--quick", "--seeds=2", "--trainings=1", "--workers=1", f"--out={tmp_path}"])
    out = tmp_path / "quick"
    tables = {name: (out / f"papers-{name}.md").read_text("utf-8") for name in papers.EXPERIMENTS}
    for name, table in tables.items():
        assert "| --- |" in table and "nan" not in table
        assert (out / f"papers-{name}.png").read_bytes().startswith(b"\x89PNG")
    assert all(
        f"`{name}`" in tables[part]
        for name in ("metra", "metra-paper")
        for part in ("metra", "mql")
    )

    results = pd.read_csv(out / "doctor-cora" / "results.csv").query("labels == 5")
    scores = 100 * results.pivot(index="seed", columns="agent", values="micro_f1")
    low, high = stats.ttest_rel(scores["random"], scores["doctor"]).confidence_interval()
    cell = f"{scores['random'].mean():.1f} ({(low + high) / 2:+.1f} ± {(high - low) / 2:.1f})"
    assert f"| `random` | {cell} |" in tables["doctor"]
