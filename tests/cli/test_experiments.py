import json
import os
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

import alenv
from alenv.cli import main

ROOT = Path(__file__).parents[2]
FLAGS = "--graph 'synthetic(nodes=200)' --workers 1"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command line or one of the two scripts in an empty directory."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        words = shlex.split(line)
        monkeypatch.setattr(sys, "argv", words)
        with pytest.raises(SystemExit) as exit_info:
            if words[0].endswith(".py"):
                runpy.run_path(str(ROOT / words[0]), run_name="__main__")
            main(words)
        output = capsys.readouterr()
        assert exit_info.value.code == status, output
        return output

    return run


def read_tree():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def test_train_then_evaluate(run):
    trained = run(
        f"train_agent.py --agent 'metra(adapt_updates=2)' {FLAGS} --graph 'synthetic(nodes=150)' "
        "--classifier sgc --episodes 4 --seed 3 --states entropy --budget 40 --out runs/mine"
    )
    assert "4/4" in trained.err
    log = pd.read_csv("runs/mine/training.csv")
    assert len(log) == 4 and log["return"].notna().all() and log["loss"].notna().any()
    manifest = json.loads(Path("runs/mine/agent.json").read_text())
    assert manifest["settings"]["states"] == "entropy"
    assert (manifest["training"]["seed"], len(manifest["training"]["graphs"])) == (3, 2)

    output = run(
        f"evaluate.py --agent runs/mine/ --agent random --agent mab {FLAGS} --no-adapt --seeds 2 "
        "--first-seed 7 --protocol per-class --budget 12 --classifier sgc --inductive --out out"
    )
    assert "6/6" in output.err
    assert Path("out/summary.txt").read_text() in output.out
    assert "mine does not adapt" in output.out and "mab uses validation labels" in output.out
    results = pd.read_csv("out/results.csv")
    assert list(results.agent.unique()) == ["mine", "random", "mab"]
    assert (set(results.seed), set(results.labels)) == ({7, 8}, {0, 4, 8, 12})
    for image in ("runs/mine/training.png", "out/curves-synthetic-sgc.png"):
        assert imread(image).std() > 0.05


def test_demo_evaluation_is_repeatable(run, monkeypatch):
    monkeypatch.setattr("alenv.experiments.holdout.HoldoutEvaluator.measure_gain", lambda *_: {})
    monkeypatch.setattr("alenv.reporting.plots.plot_curves", lambda *_: None)
    monkeypatch.setattr("alenv.reporting.plots.plot_training_log", lambda *_: None)
    line = "evaluate.py --episodes 2 --seeds 1 --budget 25 --workers 1"
    first = run(line).out
    results = Path("results/demo/results.csv").read_text()
    table = pd.read_csv("results/demo/results.csv")
    expected = {"metra", "random", "centrality", "entropy", "coreset", "mab", "doctor", "default"}
    assert (set(table.agent), set(table.graph)) == (expected | {"metra, untrained"}, {"digits"})
    assert run(line).out == first
    assert Path("results/demo/results.csv").read_text() == results
    run(f"evaluate --agent random {FLAGS} --seeds 1 --out results")


def test_explain_writes_its_files_and_keeps_an_edited_one(run, monkeypatch):
    monkeypatch.setattr("alenv.reporting.explanation._compute_layout", lambda points: points[:, :2])
    graph = "synthetic(nodes=200)"
    alenv.train("metra(adapt=False)", graph, episodes=2, budget=11, workers=1).save("run")
    line = f"explain run --graph '{graph}' --budget 16 --batch-size 3 --out out"
    assert "entropy" in run(line).out
    assert set(pd.read_csv("out/explanation.csv")["labels"]) == {10, 13}
    assert all(imread(f"out/{name}.png").std() > 0.05 for name in ("scores", "selections"))
    Path("out/explanation.csv").write_text("notes")
    assert "was edited" in run(line, status=2).err
    assert Path("out/explanation.csv").read_text() == "notes"


def test_user_files_keep_their_ids(run):
    rng = np.random.default_rng(0)
    ids = [f"{number:03}" for number in range(120)]
    pd.DataFrame(rng.choice(ids, (400, 2)), columns=["source", "target"]).to_csv(
        "e.csv", index=False
    )
    nodes = {"id": ids, "x": rng.random(120), "constant": 1, "topic": rng.choice(["a", "b"], 120)}
    pd.DataFrame(nodes).to_csv("n.csv", index=False)
    flags = "--graph e.csv --nodes n.csv --label-column topic --seeds 1"
    assert "Not used: node (constant)" in run(f"evaluate --agent entropy {flags}").err
    queries = pd.read_csv("results/queries.csv", dtype=str).node
    assert len(queries) == 48 and set(queries) <= set(ids)


def test_any_name_prints_to_any_code_page(tmp_path):
    encoding = "ascii"
    chain = {"adj_data": np.ones(99), "adj_indices": range(1, 100), "adj_indptr": [*range(100), 99]}
    np.savez(tmp_path / "引文.npz", **chain, adj_shape=[100, 100], labels=np.arange(100) // 50)
    line = "-m alenv evaluate --agent random --graph 引文.npz --seeds 2 --budget 25 --out 结果"
    process = subprocess.run(
        [sys.executable, *line.split()],
        capture_output=True,
        cwd=tmp_path,
        env={**os.environ, "PYTHONIOENCODING": encoding},
    )
    assert process.returncode == 0, process.stderr
    summary = (tmp_path / "结果/summary.txt").read_text(encoding="utf-8").splitlines()
    assert "引文" in summary[0] and (tmp_path / "结果/curves-引文-bayes.png").exists()
    assert b"Warning" not in process.stderr
    assert all(line.encode(encoding, "backslashreplace") in process.stdout for line in summary)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"evaluate {FLAGS} --agent entorpy", "Did you mean 'entropy'"),
        (f"evaluate {FLAGS} --agent metra", "checkpoint"),
        (f"evaluate {FLAGS} --agent damaged", "damaged"),
        (f"evaluate {FLAGS} --agent runs/missing", "not a checkpoint"),
        (f"evaluate {FLAGS} --agent random --agent 'mab(x=1)'", "Its settings"),
        (f"evaluate {FLAGS} --agent random --classifier bayse", "Unknown classifier"),
        (f"evaluate {FLAGS} --agent random --oracle nosy", "Unknown oracle"),
        (f"evaluate {FLAGS} --agent random --protocol planetoid", "no public split"),
        (f"evaluate {FLAGS} --agent random --metapath item-moon-item", "moon"),
        (f"evaluate {FLAGS} --agent random --device moon", "device"),
        (f"evaluate {FLAGS} --agent random --out nan.npz", "is a file"),
        (f"evaluate {FLAGS} --agent random --out damaged/agent.json/x", "agent.json"),
        (f"evaluate {FLAGS} --agent random --graph nan.npz", "NaN"),
        (f"evaluate {FLAGS} --agent random --graph 'nowhere\x1b[2J'", "Unknown graph"),
        (f"evaluate --graph synthetic {FLAGS} --agent random --budget 500", "beyond the pool"),
        ("evaluate --agent metra --source 'synthetic(nodes=50)' --budget 80", "beyond the pool"),
        ("evaluate --seeds many", "--seeds"),
        ("evaluate --agnet random", "--agent"),
        ("train", "--graph"),
        ("evaluate --suite offline --agent random --target item", "passed explicitly"),
        ("explain metra --graph synthetic", "must be trained first"),
        ("explain damaged --graph synthetic", "damaged"),
        ("explain entropy", "--graph"),
        (f"train {FLAGS} --agent random", "not trainable"),
        (f"train {FLAGS} --agent random --states rich", "not trainable"),
        (f"train {FLAGS} --states nonsense", "nonsense"),
        (f"train {FLAGS} --episodes 0", "episodes"),
        (f"train {FLAGS} --classifier bayse", "Unknown classifier"),
        (f"train {FLAGS} --budget 500", "beyond the pool"),
        (f"train {FLAGS} --out damaged", "alenv did not create it"),
    ],
)
def test_input_error_prints_one_line_and_changes_no_file(run, line, message):
    alenv.make_agent("metra").save("damaged")
    next(Path("damaged").glob("*.safetensors")).write_bytes(b"cut")
    chain = {"adj_data": [1, 1], "adj_indices": [1, 2], "adj_indptr": [0, 1, 2, 2]}
    np.savez("nan.npz", **chain, adj_shape=[3, 3], attr_matrix=np.full((3, 2), np.nan))
    before = read_tree()
    output = run(line, status=2)
    assert message in output.err and output.err.removesuffix("\n").isprintable()
    assert not output.out
    assert read_tree() == before
