"""Reading and pooling result directories, and `alenv report`."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import alenv
from alenv.cli import main
from alenv.experiments import compare, read_results

RELEASED = Path(__file__).parents[1] / "experiments/format_1"
GRAPH = "synthetic(nodes=200)"
DEFAULT_ARGUMENTS = {
    "classifier": "bayes-lite",
    "agents": ["random", "entropy"],
    "graphs": GRAPH,
    "seeds": 3,
    "budget": 25,
    "workers": 1,
}
pytestmark = pytest.mark.filterwarnings("ignore::alenv.workflows.FailureWarning")


@pytest.fixture(scope="module")
def evaluate_to_directory(tmp_path_factory):
    def evaluate(**changes):
        out = tmp_path_factory.mktemp("results")
        # Drawing would take most of the time, and no test here node_counts at these plots.
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("alenv.reporting.plots.plot_curves", lambda *_: None)
            patch.setattr("alenv.reporting.plots.plot_training_log", lambda *_: None)
            alenv.evaluate(**DEFAULT_ARGUMENTS | changes, out=out)
        return out

    return evaluate


@pytest.fixture(scope="module")
def base_run(evaluate_to_directory):
    return evaluate_to_directory()


@pytest.fixture
def run_copy(base_run, tmp_path):
    return shutil.copytree(base_run, tmp_path / "run_copy")


def edit_settings(directory, **changes):
    path = directory / "settings.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_pooled_directories_equal_one_run(evaluate_to_directory, base_run):
    agents, other = ["random", "entropy", "margin"], {"other": "synthetic(nodes=220)"}
    directories = [
        base_run,
        evaluate_to_directory(seeds=[2, 3]),
        evaluate_to_directory(agents="margin", seeds=4),
        evaluate_to_directory(agents=agents, graphs=other, seeds=4),
    ]
    whole = {"agents": agents, "graphs": {"synthetic": GRAPH, **other}, "seeds": 4}
    pd.testing.assert_frame_equal(
        compare(directories), compare(alenv.evaluate(**DEFAULT_ARGUMENTS | whole))
    )
    assert compare(directories).attrs["remarks"] == []


def test_explicit_default_is_not_a_different_setting(evaluate_to_directory, base_run):
    explicit = evaluate_to_directory(seeds=[3], oracle="perfect", batch_size=15, protocol="MetRA")
    assert set(read_results([base_run, explicit])["seed"]) == {0, 1, 2, 3}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"budget": 30}, r"budget \(25 against 30\)"),
        ({"protocol": "per-class"}, "protocol"),
        ({"classifier": "bayes"}, r"classifier \(bayes-lite against bayes\)"),
        ({"score_on": "validation"}, r"scored \(test against validation\)"),
        ({"oracle": "noisy"}, r"oracle \(perfect against noisy\)"),
        ({"graphs": "synthetic(nodes=220)"}, "content of the graph synthetic"),
        ({"graphs": {"alias": GRAPH}}, "name of the graph synthetic"),
        ({"agents": {"entropy": "margin"}}, "of the agent entropy"),
    ],
)
def test_different_settings_are_not_pooled(evaluate_to_directory, base_run, changes, message):
    with pytest.raises(alenv.InputError, match=f"not pooled.*{message}"):
        read_results([base_run, evaluate_to_directory(seeds=[7], **changes)])


def test_different_trainings_under_one_name_are_not_pooled(evaluate_to_directory, monkeypatch):
    monkeypatch.setattr("alenv.experiments.holdout.HoldoutEvaluator.measure_gain", lambda *_: {})

    def evaluate_trained(**changes):
        defaults = {"agents": "metra(adapt=False)", "sources": "synthetic(nodes=99)", "episodes": 2}
        return evaluate_to_directory(**defaults | changes)

    first = evaluate_trained(seeds=1)
    pooled = read_results([first, evaluate_trained(seeds=1, train_seeds=2)])
    assert set(pooled["train_seed"]) == {0, 1}
    with pytest.raises(alenv.InputError, match="the training of metra"):
        read_results([first, evaluate_trained(seeds=[1], episodes=3)])


def test_conflicting_scores_are_not_pooled(base_run, run_copy):
    table = pd.read_csv(run_copy / "results.csv")
    table.loc[3, "micro_f1"] /= 2
    table.to_csv(run_copy / "results.csv", index=False)
    with pytest.raises(alenv.InputError, match=r"same episode \(random on synthetic, seed 1\)"):
        read_results([base_run, run_copy])


def test_released_directory_is_read_alone_and_pooled(evaluate_to_directory):
    assert compare(RELEASED / "results")["area"].item() == pytest.approx((0.3875 + 0.525) / 2)
    both = compare(
        [RELEASED / "results", evaluate_to_directory(agents="entropy", classifier="bayes", seeds=1)]
    )
    assert set(both["agent"]) == {"random", "entropy"}
    assert "different code" in both.attrs["remarks"][0]


class FailingAgent(alenv.Agent):
    def select(self, view, n):
        raise RuntimeError


def test_agent_of_another_release_is_pooled_although_its_class_moved(base_run, run_copy):
    agents = json.loads((run_copy / "settings.json").read_text())["agents"]
    moved = agents | {"random": {"kind": "alenv_agents.simple:Random", "checksum": "0"}}
    edit_settings(run_copy, alenv="0.0.1", agents=moved)
    assert "different code" in compare([base_run, run_copy]).attrs["remarks"][0]


def test_notes_and_failures_reach_the_report(evaluate_to_directory):
    report = compare(
        evaluate_to_directory(agents={"random": "random", "mab": "mab", "broken": FailingAgent})
    )
    notes, failures = report.attrs["remarks"]
    assert notes == "mab uses validation labels."
    assert failures.startswith("broken lacks 3 of its 3 episodes")


def test_names_round_trip(evaluate_to_directory):
    names = ["=1+1", " spaced ", "two\r\nlines", 'a,"b"', "007", "NA", "# note", "名"]
    directory = evaluate_to_directory(agents=dict.fromkeys(names, "random"), seeds=1)
    assert list(read_results(directory)["agent"].unique()) == names


@pytest.mark.parametrize(
    "options",
    [
        {"sep": ";", "decimal": ",", "encoding": "utf-8-sig", "lineterminator": "\r\n"},
        {"sep": "\t", "float_format": "%.9E"},
        {"quoting": 1, "index": True},
    ],
)
def test_table_resaved_by_a_spreadsheet_gives_the_same_report(base_run, run_copy, options):
    table = pd.read_csv(run_copy / "results.csv").sort_values("micro_f1").iloc[:, ::-1]
    table.to_csv(run_copy / "results.csv", **{"index": False} | options)
    pd.testing.assert_frame_equal(compare(run_copy), compare(base_run))
    assert len(read_results([base_run, run_copy])) == len(table)


@pytest.mark.parametrize(
    ("column", "cell"),
    [
        ("micro_f1", "39%"),
        ("micro_f1", "38.75"),
        ("macro_f1", ""),
        ("labels", "1.000"),
        ("seed", "0.5"),
        ("agent", "2-Jan"),
    ],
)
def test_corrupted_cell_is_named(run_copy, column, cell):
    table = pd.read_csv(run_copy / "results.csv", dtype=str)
    table.loc[2, column] = cell
    table.to_csv(run_copy / "results.csv", index=False)
    with pytest.raises(alenv.InputError, match=f"results.csv, row 4: {column} is '{cell}'"):
        read_results(run_copy)


def test_table_without_settings_is_only_reported_alone(base_run):
    pd.testing.assert_frame_equal(compare(base_run / "results.csv"), compare(base_run))
    with pytest.raises(alenv.InputError, match="cannot be pooled"):
        read_results([base_run, base_run / "results.csv"])


def run_report(capsys, *arguments):
    with pytest.raises(SystemExit) as end:
        main(["report", *map(str, arguments)])
    output = capsys.readouterr()
    return end.value.code, output.out + output.err


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "does not exist"),
        (lambda directory: (directory / "results.csv").unlink(), "Finish that evaluation"),
        (
            lambda directory: (directory / "results.csv").write_text("a,b\n1,2\n"),
            "lacks the columns",
        ),
        (lambda directory: (directory / "results.csv").write_bytes(b"\xff\xfea\0"), "UTF-8"),
        (lambda directory: (directory / "settings.json").write_text("{"), "is not JSON"),
        (lambda directory: edit_settings(directory, format_version=99), "Upgrade alenv"),
        (
            lambda directory: edit_settings(directory, agents={"random": 1}),
            "invalid section 'agents'",
        ),
        (lambda f: shutil.copy(RELEASED / "training" / "settings.json", f), "alenv train"),
    ],
)
def test_invalid_directory_prints_one_line_and_writes_nothing(
    run_copy, tmp_path, capsys, damage, message
):
    damage(run_copy)
    status, output = run_report(capsys, run_copy, "--out", tmp_path / "out")
    assert (status, output.count("\n")) == (2, 1)
    assert message in output
    assert not (tmp_path / "out").exists()


def test_report_replaces_its_own_files_but_no_edited_one(run_copy, capsys, monkeypatch):
    for name in ("render_gains", "render_report_curves"):
        monkeypatch.setattr(f"alenv.reporting.plots.{name}", lambda *_: b"PNG")
    before = {path: path.read_bytes() for path in run_copy.iterdir()}
    assert run_report(capsys, run_copy, "--out", run_copy)[0] == 0
    options = ["--out", run_copy, "--baseline", "entropy", "--metric", "macro_f1"]
    status, output = run_report(capsys, run_copy, *options)
    assert (status, "Score: Macro-F1. Baseline: entropy." in output) == (0, True)
    written = pd.read_csv(run_copy / "report.csv")
    assert ",".join(written) == "agent,area,area_low,area_high,gain,p_value,mean_rank,labels_saved"
    pd.testing.assert_frame_equal(written, compare(run_copy, "entropy", "macro_f1")[list(written)])
    assert {path: path.read_bytes() for path in before} == before

    (run_copy / "report.tex").write_text("my caption")
    edited = {path: path.read_bytes() for path in run_copy.iterdir()}
    status, output = run_report(capsys, run_copy, "--out", run_copy)
    assert (status, "report.tex was edited" in output) == (2, True)
    assert {path: path.read_bytes() for path in run_copy.iterdir()} == edited
    assert run_report(capsys, run_copy, "--out", run_copy, "--overwrite")[0] == 0
    assert (run_copy / "report.tex").read_text().startswith(r"\documentclass")
