"""Extending a results directory runs only new episodes, and gives the files of a single call."""

import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import alenv
from alenv import InputError
from alenv.experiments import compare, read_results

pytestmark = pytest.mark.usefixtures("skip_holdout")
GRAPHS = {"a": "synthetic(nodes=200)", "b": "synthetic(nodes=220)"}
SOURCE = "synthetic(nodes=150)"


def evaluate(agents, graphs=GRAPHS["a"], out="out", **options):
    defaults = {"classifier": "bayes-lite", "seeds": 2, "budget": 25, "workers": 1}
    return alenv.evaluate(agents, graphs, out=out, **defaults | options)


def count_episodes(out="out"):
    return len(Path(out, "episodes.jsonl").read_text().splitlines())


def test_incremental_calls_give_the_files_of_one_call(workspace):
    arguments = {"sources": SOURCE, "agents": ["random", "plugins:OffsetAgent"]}
    evaluate("random")
    evaluate(**arguments, seeds=3)
    evaluate(**arguments, seeds=3, train_seeds=2)
    assert count_episodes() == 3 * 3
    # A second synthetic graph changes the name of the first.
    whole = {**arguments, "graphs": list(GRAPHS.values()), "seeds": 3, "train_seeds": 2}
    evaluate(**whole)
    assert count_episodes() == 2 * 3 * 3
    assert Path("trainings").read_text() == "0 150\n1 150\n"
    evaluate(**whole, out="fresh")
    pd.testing.assert_frame_equal(workspace.read_scores("out"), workspace.read_scores("fresh"))
    for name in ("queries.csv", "summary.txt", "settings.json"):
        assert Path("out", name).read_text() == Path("fresh", name).read_text()


def draw_subsets(items):
    return st.lists(st.sampled_from(items), min_size=1, unique=True)


@settings(max_examples=4, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.tuples(
            draw_subsets(["random", "margin"]), draw_subsets(list(GRAPHS)), draw_subsets([0, 1])
        ),
        min_size=2,
        max_size=3,
    )
)
def test_any_call_sequence_stores_each_episode_once(calls):
    def list_episodes(table):
        return sorted(table.query("labels == 25")[["agent", "graph", "seed"]].itertuples(False))

    all_requested = set()
    with TemporaryDirectory() as out:
        for agents, names, seeds in calls:
            requested = {(a, name, seed) for a in agents for name in names for seed in seeds}
            table = evaluate(agents, {name: GRAPHS[name] for name in names}, out, seeds=seeds)
            assert list_episodes(table) == sorted(requested)
            all_requested |= requested
        assert list_episodes(read_results(out)) == sorted(all_requested)
        assert count_episodes(out) == len(all_requested) and not list(Path(out).glob("earlier-*"))


def test_baseline_from_a_previous_call_persists(workspace):
    evaluate(["random", "margin"])
    evaluate("entropy", baseline="margin")
    evaluate("coreset")
    summary = pd.read_csv("out/summary.csv")
    assert set(summary.baseline) == {"margin"} and summary.agent.nunique() == 4
    assert compare("out").attrs["baseline"] == "margin"


def test_different_training_under_one_name_is_rejected(workspace):
    evaluate("plugins:OffsetAgent", sources=SOURCE)
    with pytest.raises(InputError, match=r"other settings \(the training of plugins:OffsetAgent"):
        evaluate("plugins:OffsetAgent", sources=GRAPHS["b"])


def test_extending_a_released_directory_archives_it_completely(workspace):
    released = Path(__file__).parents[1] / "compatibility" / "format_1" / "results"
    shutil.copytree(released, "out")
    graph = "synthetic(nodes=200, classes=3, features=8, seed=1)"
    evaluate("margin", graph, classifier="bayes", initial_labels=4, batch_size=6, budget=28)
    assert set(read_results("out").agent) == {"margin"}
    pd.testing.assert_frame_equal(read_results("out/earlier-1"), read_results(released))
    assert len(compare(["out", "out/earlier-1"])) == 10


def test_extending_a_format_2_directory_archives_it_completely(workspace):
    released = Path(__file__).parents[1] / "compatibility" / "format_2" / "results"
    shutil.copytree(released, "out")
    settings = json.loads(Path("out/settings.json").read_text())
    graph = "synthetic(nodes=120, classes=3, features=8, seed=1)"
    graphs = dict.fromkeys(settings["graphs"], graph)
    table = evaluate("random", graphs, classifier="bayes", **settings["environment"])
    assert set(table.attrs["dropped_agents"]) == set(settings["agents"]) - {"random"}
    pd.testing.assert_frame_equal(read_results("out/earlier-1"), read_results(released))
