import json
import os
import sys

import cloudpickle
import numpy as np
import pandas as pd
import pytest

import alenv
from alenv import InputError
from alenv.experiments import FailureWarning
from alenv.experiments.holdout import HoldoutEvaluator
from alenv.reporting.statistics import estimate_paired_gain

SMALL_RUN = {"budget": 25, "workers": 1}
METRA = "metra(adapt_updates=3)"


class SummingAgent(alenv.Trainable):
    """Adds up the sizes of the graphs that it is trained on. It cannot resume."""

    default_episodes = 4

    def __init__(self):
        self.total = 0

    def select(self, view, n):
        return view.pool[self.total % 7 :][:n]

    def learn(self, envs, episodes=None, seed=0, progress=None):
        for episode in range(episodes):
            if str(episode) == os.environ.get("FAIL_AT_EPISODE"):
                raise RuntimeError("interrupted")
            self.total += envs[episode % len(envs)].unwrapped.num_nodes + seed
            progress({"return": self.total} | ({"loss": 1 / episode} if episode else {}))

    def settings(self):
        return {}

    def arrays(self):
        return {"total": np.array([self.total])}

    def restore(self, arrays):
        self.total = int(arrays["total"][0])


def test_every_row_reaches_the_log_and_tensorboard(small_graph, tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    graphs = [small_graph, "synthetic(nodes=200)"]
    agent = alenv.train(SummingAgent, graphs, seed=1, out=tmp_path, tensorboard=True, **SMALL_RUN)
    assert agent.total == SummingAgent.load(tmp_path).total == 1004
    expected = {
        "episode": [1, 2, 3, 4],
        "return": [301.0, 502.0, 803.0, 1004.0],
        "loss": [np.nan, 1, 1 / 2, 1 / 3],
    }
    log = pd.read_csv(tmp_path / "training.csv")
    pd.testing.assert_frame_equal(log[list(expected)], pd.DataFrame(expected))
    board = events.EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [event.value for event in board.Scalars("return")] == expected["return"]
    assert [event.step for event in board.Scalars("loss")] == [2, 3, 4]


@pytest.mark.usefixtures("skip_holdout")
def test_non_resumable_training_restarts_and_a_finished_one_is_reused(
    small_graph, tmp_path, monkeypatch
):
    monkeypatch.setattr("alenv.experiments.training.SAVE_INTERVAL_SECONDS", 0)
    monkeypatch.setenv("FAIL_AT_EPISODE", "3")
    for seed in (5, 0):  # A run that left nothing to keep does not block other settings.
        with pytest.raises(RuntimeError, match="interrupted"):
            alenv.train(SummingAgent, small_graph, seed=seed, out=tmp_path, **SMALL_RUN)
    monkeypatch.delenv("FAIL_AT_EPISODE")
    assert alenv.train(SummingAgent, small_graph, out=tmp_path, **SMALL_RUN).total == 1200
    monkeypatch.setenv("FAIL_AT_EPISODE", "0")
    assert alenv.train(SummingAgent, small_graph, out=tmp_path, **SMALL_RUN).total == 1200
    with pytest.raises(InputError, match=r"other settings \(seed"):
        alenv.train(SummingAgent, small_graph, seed=1, out=tmp_path, **SMALL_RUN)
    with pytest.raises(InputError, match="output of `alenv train`"):
        alenv.evaluate("random", small_graph, out=tmp_path, **SMALL_RUN)


class SwitchingAgent(SummingAgent):
    """Selects at random until its last episode, and then as `variance` does."""

    def select(self, view, n):
        agent = alenv.make_agent("variance" if self.total else "random")
        agent.rng = self.rng
        return agent.select(view, n)

    def learn(self, envs, episodes=None, seed=0, progress=None):
        for episode in range(episodes):
            self.total = int(episode == episodes - 1)
            progress({"return": 0, "source": episode % 2})


def test_log_has_source_names_and_the_holdout_gain(tmp_path, request, monkeypatch):
    # Workers cannot import this file.
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    request.addfinalizer(lambda: cloudpickle.unregister_pickle_by_value(sys.modules[__name__]))
    graphs = {"a": "digits", "b": "synthetic(nodes=500, classes=6, signal=3)"}
    schedule = {"initial_labels": 2, "batch_size": 4, "budget": 14}
    monkeypatch.setattr("alenv.experiments.holdout.EVALUATION_FRACTIONS", (1 / 256, 1 / 64, 1))
    monkeypatch.setattr("alenv.experiments.holdout.MIN_EARLY_PROBLEM_COUNT", 20)
    alenv.train(SwitchingAgent, graphs, episodes=1600, out=tmp_path, workers=2, **schedule)
    log = pd.read_csv(tmp_path / "training.csv")
    assert log["source"].tolist() == ["a", "b"] * 800
    gains = log.set_index("episode")["gain"].dropna()
    assert gains.index.tolist() == [1, 25, 1600]
    assert gains.iloc[:-1].nunique() == 1 and abs(gains.iloc[0]) < 0.04 < gains.iloc[-1]


def test_holdout_cost_grows_with_the_episodes_done(monkeypatch):
    counts = []

    def score_problems(envs, agent, problems):
        counts.append(len(problems))
        return np.sin(problems) + isinstance(agent, SummingAgent) * (1 + problems % 2)

    monkeypatch.setattr("alenv.experiments.holdout._score_problems", score_problems)
    monkeypatch.setattr("alenv.experiments.holdout._make_holdout_envs", lambda _: [])
    holdout = HoldoutEvaluator(list, range(1, 12_001), estimate_paired_gain, use_workers=False)
    costs = {}
    for episode in [0, *sorted(holdout.evaluation_episodes)]:
        assert holdout.measure_gain(SummingAgent(), episode)["gain"] == pytest.approx(1.5, abs=0.02)
        costs[episode] = sum(counts)
    assert costs[750] == 6 * 10 and costs[12_000] < 12_000 / 10


@pytest.mark.usefixtures("skip_holdout")
def test_states_reach_the_agent_or_are_rejected(small_graph):
    agent = alenv.train("metra", small_graph, episodes=2, states="rich", **SMALL_RUN)
    assert len(agent.weights) == 2 * (len(alenv.STATE_SETS["rich"]) + 1) + 1
    with pytest.raises(InputError, match="states cannot be changed"):
        alenv.train(agent, small_graph, episodes=4, states="basic", **SMALL_RUN)


@pytest.mark.usefixtures("skip_holdout")
def test_evaluate_with_sources_trains_the_same_agent_as_train(small_graph, tmp_path):
    source = "synthetic(nodes=200, seed=1)"
    alenv.train(METRA, source, episodes=4, out=tmp_path / "mine", **SMALL_RUN)
    agents = [tmp_path / "mine", METRA]
    table = alenv.evaluate(agents, small_graph, seeds=2, sources=source, episodes=4, **SMALL_RUN)
    assert list(table.agent.unique()) == ["mine", METRA]
    assert table.macro_f1[:4].tolist() == table.macro_f1[4:].tolist()
    assert table.attrs["notes"] == {}


@pytest.mark.usefixtures("skip_holdout")
def test_same_named_checkpoints_stay_distinct_and_a_seen_graph_is_noted(small_graph, tmp_path):
    first, second = tmp_path / "a/run", tmp_path / "b/run"
    alenv.train(METRA, small_graph, episodes=2, out=first, **SMALL_RUN)
    more = alenv.train(first, "synthetic(nodes=200)", episodes=3, out=second, **SMALL_RUN)
    assert more.episodes_done == 3
    assert pd.read_csv(second / "training.csv").episode.tolist() == [3]
    table = alenv.evaluate([first, second], small_graph, seeds=1, out=tmp_path / "out", **SMALL_RUN)
    assert table.attrs["notes"] == dict.fromkeys(
        map(str, (first, second)), "was trained on synthetic"
    )
    more.save(first)
    with pytest.raises(InputError, match=r"other settings \(agents"):
        alenv.evaluate([first, second], small_graph, seeds=1, out=tmp_path / "out", **SMALL_RUN)


@pytest.mark.usefixtures("skip_holdout")
def test_adapt_false_equals_the_checkpoint_setting(small_graph, tmp_path):
    run = tmp_path / "run"
    alenv.train(
        "metra(adapt_updates=20, adapt_rate=0.1)", small_graph, episodes=6, out=run, **SMALL_RUN
    )
    tables = [
        alenv.evaluate(spec, small_graph, seeds=2, adapt=adapt, **SMALL_RUN)
        for spec, adapt in ((run, False), (f"{run}(adapt=False)", True), (run, True))
    ]
    flag, setting, adapting = (table.macro_f1.tolist() for table in tables)
    assert flag == setting != adapting
    assert "does not adapt" in tables[0].attrs["notes"]["run"]


class ClassifierProbe(SummingAgent):
    env_arguments = property(lambda self: {"classifier": "bayes-lite"})


@pytest.mark.parametrize(("classifier", "expected"), [(None, "bayes-lite"), ("bayes", "bayes")])
@pytest.mark.usefixtures("skip_holdout")
def test_agent_classifier_overrides_only_the_default(small_graph, tmp_path, classifier, expected):
    agent = alenv.train(ClassifierProbe, small_graph, classifier, **SMALL_RUN)
    options = {"seeds": 1, "sources": small_graph, "out": tmp_path, **SMALL_RUN}
    table = alenv.evaluate(ClassifierProbe, small_graph, classifier, **options)
    (settings,) = (json.loads(path.read_text()) for path in tmp_path.glob("*/*/settings.json"))
    assert agent.training_record["classifier"] == settings["classifier"] == expected
    assert set(table["classifier"]) == {"bayes"}


@pytest.mark.usefixtures("skip_holdout")
def test_failed_training_loses_no_other_result(small_graph, monkeypatch):
    monkeypatch.setenv("FAIL_AT_EPISODE", "1")
    with pytest.warns(FailureWarning, match="SummingAgent failed .* interrupted"):
        table = alenv.evaluate(
            [SummingAgent, "random"], small_graph, seeds=1, sources=small_graph, **SMALL_RUN
        )
    assert set(table.agent) == {"random"}
