"""Each task and the assisted oracle, from `train` to `report`."""

from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import alenv
from alenv import InputError
from alenv.cli import main
from alenv.experiments import compare
from alenv.experiments.agent_specs import expand_agents
from alenv.experiments.inputs import get_task

pytestmark = pytest.mark.usefixtures("workspace", "skip_holdout")
GRAPH, OTHER = "synthetic(nodes=200)", "synthetic(nodes=220, seed=1)"
SMALL_RUN = {"budget": 20, "batch_size": 5, "workers": 1}


def run_command(*arguments):
    with pytest.raises(SystemExit, match="0"):
        main([*map(str, arguments), "--workers", "1"])


@pytest.mark.parametrize(
    ("task", "score", "reference"),
    [
        ("regression", "r2", lambda true_labels, rows: metrics.r2_score(true_labels, rows[:, 0])),
        (
            "multi-label",
            "average_precision",
            lambda true_labels, rows: metrics.average_precision_score(
                true_labels, rows, average="micro"
            ),
        ),
    ],
)
def test_scores_match_scikit_learn(task, score, reference):
    table = alenv.evaluate(["random", "default"], GRAPH, seeds=2, task=task, out="out", **SMALL_RUN)
    env = gymnasium.make(
        "alenv/BatchActiveLearning-v0", graph=GRAPH, task=task, budget=20, batch_size=5
    ).unwrapped
    list(alenv.rollout(env, alenv.make_agent("default"), 1))
    true_labels = alenv.load_graph(GRAPH, label_kind=env.task.label_kind).labels[env.split.test]
    expected = reference(true_labels, env.view.probabilities[env.split.test])
    assert table[score].iloc[-1] == pytest.approx(expected, abs=1e-6)
    curve = table[table["agent"] == "default"].groupby("labels")[score].mean()
    area = compare("out").set_index("agent").loc["default", "area"]
    assert area == pytest.approx(np.trapezoid(curve, curve.index) / 10)


def test_search_suite_trains_and_counts_positives():
    Path("mine.toml").write_text(
        f'version = 1\ntask = "search(positive=2)"\ntargets = ["{GRAPH}"]\nsources = ["{OTHER}"]\n'
        "budget = 20\nseeds = 1\nepisodes = 8"
    )
    run_command("evaluate", "--suite", "mine.toml", "--agent", "metra", "--agent", "greedy")
    queries = pd.read_csv("results/queries.csv")
    is_positive = alenv.load_graph(GRAPH).labels[queries["node"]] == 2
    found = pd.read_csv("results/results.csv").groupby("agent")["found"].last()
    assert found.to_dict() == queries[is_positive].groupby("agent").size().to_dict()
    assert "task" in Path("results/trained/bayes-metra/settings.json").read_text()
    with pytest.raises(InputError, match=r"other settings.*task"):
        alenv.evaluate("random", suite="mine.toml", task="classify", out="results")


def test_task_determines_label_parsing_and_baselines():
    stars = np.random.default_rng(0).integers(-2, 3, 80)
    pd.DataFrame({"id": range(80), "label": stars}).to_csv("people.csv", index=False)
    pd.DataFrame({"from": range(79), "to": range(1, 80)}).to_csv("edges.csv", index=False)
    flags = ["--graph", "edges.csv", "--nodes", "people.csv", "--budget", 15, "--seeds", 1]
    run_command("evaluate", "--task", "regression", *flags)
    results = pd.read_csv("results/results.csv")
    assert results["r2"].notna().all() and "greedy" not in set(results["agent"])
    agents = set(expand_agents("all", get_task({"task": "regression"})))
    assert "variance" in agents and not agents & {"margin", "greedy"}


def test_naming_the_default_task_reuses_episodes():
    alenv.evaluate("random", GRAPH, seeds=1, out="out", **SMALL_RUN)
    before = Path("out/episodes.jsonl").read_bytes()
    alenv.evaluate("random", GRAPH, seeds=1, out="out", task="classify", **SMALL_RUN)
    assert Path("out/episodes.jsonl").read_bytes() == before


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"agents": ["random", "margin"]}, "The agent margin does not support"),
        ({"classifier": ["bayes", "sgc"]}, "The classifier sgc does not support"),
        ({"oracle": "noisy"}, "The oracle noisy does not support"),
        ({"task": "search", "score_on": "validation"}, "no validation score"),
        ({"task": None, "oracle": "assisted(answers='a.csv')"}, "there is no file"),
        (
            {
                "task": None,
                "oracle": "assisted(answers='a.csv')",
                "agents": "metra",
                "sources": OTHER,
            },
            "several graphs",
        ),
    ],
)
def test_unsupported_combination_raises_before_writing(changes, message):
    with pytest.raises(InputError, match=message):
        alenv.evaluate(
            **{"agents": "random", "graphs": GRAPH, "task": "regression"} | changes, out="out"
        )
    assert not Path("out").exists()


def test_train_rejects_an_agent_that_does_not_support_the_task():
    with pytest.raises(InputError, match="The agent evolution does not support"):
        alenv.train("evolution", GRAPH, task="regression", out="out")
    assert not Path("out").exists()


def test_recorded_answers_are_relative_to_the_suite_and_fingerprinted():
    Path("study").mkdir()
    answers = pd.DataFrame({"node": range(200), "label": alenv.load_graph(GRAPH).labels})
    answers.to_csv("study/a.csv", index=False)
    Path("study/s.toml").write_text(
        f'version = 1\ntargets = ["{GRAPH}"]\noracle = "assisted(answers=\'a.csv\', price=0.5)"'
    )
    table = alenv.evaluate("random", suite="study/s.toml", seeds=1, out="out", **SMALL_RUN)
    assert table["labels"].tolist() == [10, 15, 20]
    queries = pd.read_csv("out/queries.csv").query("round > 0")["node"]
    assert 0.5 * queries.nunique() + queries.duplicated().sum() == pytest.approx(10, abs=0.5)
    answers.assign(label=0).to_csv("study/a.csv", index=False)
    with pytest.raises(InputError, match="the oracle's answers about synthetic"):
        alenv.evaluate("random", suite="study/s.toml", seeds=2, out="out", **SMALL_RUN)


@pytest.mark.parametrize(
    ("graph", "task", "score", "least"),
    [
        ("minesweeper.npz", "search", "found", 25),
        ("counties(label_column='margin')", "regression", "r2", 0.25),
        ("humloc.npz", "multi-label", "average_precision", 0.3),
    ],
)
def test_default_agent_improves_on_real_graphs(data, graph, task, score, least):
    table = alenv.evaluate("default", f"{data}/wild/{graph}", seeds=1, task=task, workers=1)
    assert table[score].iloc[-1] > max(least, table[score].iloc[0])
