import json
from dataclasses import replace

import gymnasium
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score

import alenv
from alenv import InputError
from alenv.envs.oracles import PricedOracle
from alenv.experiments import FailureWarning
from alenv.utils.csv_text import unescape_formula

COLUMNS = "graph classifier agent seed labels micro_f1 macro_f1 replaced seconds"


def evaluate(agents, graphs, **options):
    defaults = {"classifier": "bayes-lite", "seeds": 2, "budget": 40, "workers": 1}
    return alenv.evaluate(agents, graphs, **defaults | options)


def drop_seconds(table):
    return table.drop(columns="seconds")


class FirstInPool(alenv.Agent):
    def select(self, view, n):
        return view.pool[:n]


def test_scores_match_a_replay_scored_by_scikit_learn(small_graph, tmp_path):
    table = evaluate(
        ["random", "entropy"], small_graph, classifier=None, seeds=[3, 2**40], out=tmp_path
    )
    assert list(table.columns) == COLUMNS.split()
    pd.testing.assert_frame_equal(table, pd.read_csv(tmp_path / "results.csv"))
    queries = pd.read_csv(tmp_path / "queries.csv")
    assert list(queries.columns) == [*COLUMNS.split()[:4], "round", "node"]
    env = gymnasium.make("alenv/BatchActiveLearning-v0", graph=small_graph, budget=40).unwrapped
    for (agent, seed), queries_of_episode in queries.groupby(["agent", "seed"]):
        rows = table[(table.agent == agent) & (table.seed == seed)]
        assert rows.labels.tolist() == [10, 25, 40]
        assert rows.seconds.is_monotonic_increasing
        env.reset(seed=int(seed))
        for (number, batch), row in zip(
            queries_of_episode.groupby("round"), rows.itertuples(), strict=True
        ):
            if number:
                env.step(batch.node.to_numpy())
            assert batch.node.tolist() == env.queries[-1].tolist()
            true_labels = small_graph.labels[env.split.test]
            predictions = env.view.probabilities[env.split.test].argmax(axis=1)
            assert row.micro_f1 == pytest.approx(
                f1_score(true_labels, predictions, average="micro")
            )
            assert row.macro_f1 == pytest.approx(
                f1_score(true_labels, predictions, average="macro")
            )


def test_episode_is_independent_of_previous_episodes(small_graph):
    class StatefulAgent(alenv.Agent):
        calls = 0

        def select(self, view, n):
            self.calls += 1
            return self.rng.choice(view.pool[self.calls :], n, replace=False)

    agent = StatefulAgent()
    with_others = evaluate(["mab", agent], small_graph, seeds=3).query(
        "agent != 'mab' and seed == 2"
    )
    alone = evaluate(agent, small_graph, seeds=[2])
    pd.testing.assert_frame_equal(
        drop_seconds(with_others).reset_index(drop=True), drop_seconds(alone)
    )
    assert agent.calls == 0


def test_reward_reaches_only_agents_that_declare_it(small_graph, tmp_path):
    received = []

    class NoRewardAgent(FirstInPool):
        def observe(self, reward):
            received.append(type(self).__name__)

    class RewardAgent(NoRewardAgent):
        uses_reward = True

    table = evaluate([NoRewardAgent, RewardAgent], small_graph, out=tmp_path)
    assert received == ["RewardAgent"] * 4
    assert table.attrs["notes"] == {"RewardAgent": "uses validation labels"}
    assert "RewardAgent uses validation labels" in (tmp_path / "summary.txt").read_text()
    assert "uses validation labels" in (tmp_path / "summary.csv").read_text()


def test_label_weights_reach_the_classifier(small_graph):
    class DownweightingAgent(FirstInPool):
        def label_weights(self, graph, nodes, soft_labels):
            return np.where(soft_labels[:, 0] > 0, 1e-3, 1.0)

    means = (
        evaluate([FirstInPool, DownweightingAgent], small_graph).groupby("agent").micro_f1.mean()
    )
    assert means["DownweightingAgent"] < means["FirstInPool"]


def test_replaced_is_the_cumulative_fraction_of_invalid_queries(small_graph):
    class RepeatingAgent(alenv.Agent):
        def select(self, view, n):
            return view.pool[:n] if view.round else np.full(n, view.pool[0])

    assert evaluate(RepeatingAgent, small_graph, seeds=1).replaced.tolist() == [0, 14 / 15, 14 / 30]


def test_cheap_queries_are_scored_at_the_same_budget_points(small_graph, tmp_path):
    table = evaluate(["random", "igp"], small_graph, out=tmp_path, oracle="noisy")
    assert table.labels.tolist() == [10, 25, 40] * 4
    queries_of_episode = pd.read_csv(tmp_path / "queries.csv").groupby("agent").size()
    assert queries_of_episode.to_dict() == {"random": 2 * 40, "igp": 2 * (10 + 30 * 2)}
    assert table.attrs["notes"] == {"igp": "asks the yes-no oracle"}


def test_budget_point_excludes_unpaid_labels(small_graph):
    expensive = evaluate(FirstInPool, small_graph, oracle=PricedOracle(np.full(300, 2)), budget=70)
    plain = evaluate(FirstInPool, small_graph)
    assert expensive.query("seed == 0").labels.tolist() == [10, 25, 40, 55, 70]
    expected = plain.query("seed == 0").micro_f1.to_numpy()[[0, 0, 1, 1, 2]]
    assert expensive.query("seed == 0").micro_f1.tolist() == expected.tolist()


def test_duplicate_names_are_made_distinct(small_graph):
    graphs = [small_graph, replace(small_graph), "synthetic(nodes=200)", "synthetic(nodes=200)"]
    table = evaluate([FirstInPool(), FirstInPool(), "random", "random"], graphs, seeds=1)
    assert list(table.agent.unique()) == ["FirstInPool", "FirstInPool #2", "random"]
    assert list(table.graph.unique()) == ["synthetic", "synthetic #2", "synthetic(nodes=200)"]
    assert not table.duplicated(["graph", "agent", "labels"]).any()


def test_user_ids_and_names_stay_text(small_graph, tmp_path):
    ids = np.array([f"=A{row}" if row % 2 else f"{row:04}" for row in range(300)])
    graph = replace(small_graph, ids=ids, name="@../x\x1b[2J")
    evaluate({"+me": FirstInPool}, graph, seeds=1, out=tmp_path)
    queries = pd.read_csv(tmp_path / "queries.csv", dtype=str)
    assert set(queries.node.map(unescape_formula)) <= set(ids)
    assert queries.node.str.startswith("'=").any() and queries.node.str.startswith("0").any()
    assert set(queries.agent) == {"'+me"}
    assert "\x1b" not in (tmp_path / "summary.txt").read_text()


def test_multiple_classifiers_and_protocol_default(small_graph):
    assert set(evaluate("random", small_graph, classifier=None, seeds=1).classifier) == {"bayes"}
    both = evaluate("random", small_graph, classifier=["bayes", "bayes-lite"], seeds=1)
    alone = evaluate("random", small_graph, classifier="bayes-lite", seeds=1)
    assert both.query("classifier == 'bayes-lite'").micro_f1.tolist() == alone.micro_f1.tolist()


def test_failing_agent_is_isolated_and_retried(small_graph, tmp_path):
    broken = [True]

    class FlakyAgent(FirstInPool):
        def select(self, view, n):
            return 1 / 0 if broken[0] else super().select(view, n)

    with pytest.warns(FailureWarning, match="FlakyAgent failed .* seed 0 and 1 more. ZeroDivision"):
        table = evaluate([FlakyAgent, "random"], small_graph, out=tmp_path)
    pd.testing.assert_frame_equal(
        drop_seconds(table), drop_seconds(evaluate("random", small_graph))
    )
    assert "1 / 0" in (tmp_path / "failures.txt").read_text()
    broken[0] = False
    assert len(evaluate([FlakyAgent, "random"], small_graph, out=tmp_path)) == 12
    assert not (tmp_path / "failures.txt").exists()


def test_all_agents_failing_gives_an_empty_table(workspace, small_graph):
    with pytest.warns(FailureWarning):
        assert evaluate("plugins:RaisingAgent", small_graph, out="out").empty
    for name in ("summary.txt", "failures.txt"):
        text = (workspace.directory / "out" / name).read_text()
        assert "no idea ?[31m" in text and "\x1b" not in text


def test_agent_edit_invalidates_only_its_episodes(workspace, small_graph):
    agents = [workspace.get_logging_agent(), "random"]
    before = evaluate(agents, small_graph, out="out")
    pd.testing.assert_frame_equal(before, evaluate(agents, small_graph, out="out"))
    assert len(workspace.read_log()) == 2
    with (workspace.directory / "plugins.py").open("a") as file:
        file.write("EDITED = True\n")
    after = evaluate(agents, small_graph, out="out")
    assert len(workspace.read_log()) == 4
    pd.testing.assert_frame_equal(before.tail(6), after.tail(6))


class Weighted(FirstInPool):
    def __init__(self, weights):
        self.weights, self.itself = np.array(weights), self


@pytest.mark.parametrize(
    "change",
    [
        lambda graph: {"score_on": "validation"},
        lambda graph: {"budget": 41},
        lambda graph: {"oracle": "noisy"},
        lambda graph: {"agents": Weighted([1, 3])},
        lambda graph: {"graphs": replace(graph, labels=np.roll(graph.labels, 1))},
        lambda graph: {"graphs": replace(graph, features=graph.features + 1)},
    ],
)
def test_different_settings_are_rejected(small_graph, tmp_path, change):
    def make_arguments():
        return {"agents": Weighted([1, 2]), "graphs": small_graph, "out": tmp_path}

    evaluate(**make_arguments())
    evaluate(**make_arguments())
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(InputError, match="other settings"):
        evaluate(**make_arguments() | change(small_graph))
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert json.loads(before[tmp_path / "settings.json"])["format_version"] == 2


@pytest.mark.parametrize("name", ["results.csv", "settings.json", "curves-mine.png"])
def test_foreign_file_is_never_overwritten(small_graph, tmp_path, name):
    (tmp_path / name).write_text('{"mine": 1}')
    with pytest.raises(InputError, match="alenv did not create it"):
        evaluate("random", small_graph, out=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [name]
    (tmp_path / name).rename(tmp_path / "notes.txt")
    evaluate("random", small_graph, out=tmp_path)
    assert (tmp_path / "notes.txt").read_text() == '{"mine": 1}'


def test_truncated_episode_log_gives_the_same_table(small_graph, tmp_path):
    whole = drop_seconds(evaluate("random", small_graph, out=tmp_path))
    episode_log = tmp_path / "episodes.jsonl"
    content = episode_log.read_bytes()
    for length in (0, 1, content.index(b"\n"), content.index(b"\n") + 1, len(content) - 1):
        episode_log.write_bytes(content[:length])
        resumed = evaluate("random", small_graph, out=tmp_path)
        pd.testing.assert_frame_equal(drop_seconds(resumed), whole)
        repaired = episode_log.read_bytes()
        evaluate("random", small_graph, out=tmp_path)
        assert episode_log.read_bytes() == repaired


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seeds": 0}, "seeds"),
        ({"seeds": []}, "one seed"),
        ({"seeds": [-1]}, "A seed"),
        ({"seeds": 10**12}, "at most"),
        ({"agents": []}, "one agent"),
        ({"workers": 0}, "workers"),
        ({"bugdet": 3}, "Did you mean 'budget'"),
        ({"sources": "synthetic"}, "trainable"),
        ({"episodes": 5}, "trainable"),
        ({"train_seeds": 2}, "trainable"),
        ({"train_seeds": 101}, "at most"),
        ({"graphs": None}, "graphs or a suite"),
        ({"score_on": "pool"}, "Unknown score_on"),
        ({"baseline": "randon"}, "Did you mean 'random'"),
        ({"wrappers": "nowhere:Wrapper"}, "Cannot import the wrapper"),
        ({"wrappers": [lambda env: None]}, "must return an environment"),
        ({"adapt": False}, "adapts"),
    ],
)
def test_invalid_arguments_raise_before_writing(small_graph, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        evaluate(**{"agents": "random", "graphs": small_graph, "out": tmp_path / "out", **options})
    assert not (tmp_path / "out").exists()
