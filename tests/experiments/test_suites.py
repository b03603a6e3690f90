import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import alenv
from alenv import InputError
from alenv.datasets import NAMED
from alenv.experiments import read_results, write_page
from alenv.experiments.config import resolve_settings
from alenv.experiments.inputs import hash_structure
from alenv.experiments.suites import BUILT_IN_SUITES, read_suite

pytestmark = pytest.mark.usefixtures("skip_holdout")
TARGET = "synthetic(nodes=200)"
SUITE = f"""
version = 2
sources = ["synthetic(nodes=150)"]
targets = ["{TARGET}"]
protocol = "per-class"
classifier = "bayes-lite"
budget = 8
seeds = 2
"""


def write_suite(text=SUITE, name="mine.toml"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)
    return name


def evaluate(agents="random", **options):
    return alenv.evaluate(agents, workers=1, **options)


def test_suite_equals_its_explicit_arguments(workspace):
    actual = evaluate(["random", "plugins:OffsetAgent"], suite=write_suite())
    explicit = {"protocol": "per-class", "classifier": "bayes-lite", "budget": 8, "seeds": 2}
    expected = evaluate(
        ["random", "plugins:OffsetAgent"], graphs=TARGET, sources="synthetic(nodes=150)", **explicit
    )
    pd.testing.assert_frame_equal(actual.drop(columns="seconds"), expected.drop(columns="seconds"))
    alenv.train("plugins:OffsetAgent", suite=write_suite(), out="run", workers=1)
    assert Path("trainings").read_text() == "0 150\n" * 3
    assert json.loads(Path("run/settings.json").read_text())["classifier"] == "bayes-lite"


def test_evaluate_and_report_commands_tabulate_a_user_agent(workspace, run_command, monkeypatch):
    monkeypatch.setattr("alenv.reporting.plots.render_report_curves", lambda *_: b"")
    agents = ["--agent", "plugins:OffsetAgent(step=1|2)", "--agent", "random"]
    run_command("evaluate", "--suite", write_suite(), *agents, "--train-seeds", 2, "--workers", 1)
    output = run_command("report", "results")
    assert "Suite: mine, version 2." in output and "(step=2) is the mean of 2 trainings" in output
    report = pd.read_csv("report/report.csv").set_index("agent")
    means = pd.read_csv("results/results.csv").query("labels == 4 or labels == 8")
    assert len(report) == 3 and len(means) == 2 * 2 * 5
    assert (report.area_low < report.area).all() and "plugins:OffsetAgent" in Path(
        "report/report.md"
    ).read_text().replace("\\", "")


def test_report_notes_overrides_and_versions_are_not_mixed(workspace):
    evaluate(suite=write_suite(), out="changed", budget=12, seeds=3, classifier="bayes-lite")
    output = write_page("changed", "docs/board.md")
    assert "Suite: mine, version 2, with other budget." in output
    assert {path.name for path in Path("docs").glob("[!.]*")} == {"board.md", "board.png"}
    assert Path("docs/board.md").read_text().startswith("# Board\n")
    newer = write_suite(SUITE.replace("version = 2", "version = 3"))
    with pytest.raises(InputError, match="version of the suite mine"):
        evaluate(suite=newer, out="changed", budget=12)
    evaluate(suite=newer, out="newer", budget=12)
    with pytest.raises(InputError, match="version of the suite mine"):
        read_results(["changed", "newer"])


def save_edges(graph, path):
    """Only the item-item edges, under other ids and in another order."""
    rng = np.random.default_rng(0)
    names = rng.permutation(graph.num_nodes) + 1000
    endpoints = np.column_stack(graph.operators[0].hops[0].nonzero())
    pd.DataFrame(rng.permutation(names[endpoints]), columns=["from", "to"]).to_csv(
        path, index=False
    )
    nodes = pd.DataFrame({"id": names, "label": graph.labels}).sort_values("id")
    nodes.to_csv(path.with_name("nodes.csv"), index=False)


def test_target_is_recognised_as_a_source_in_another_file(workspace, small_graph):
    edges = {("n", "to", "n"): small_graph.operators[0].hops[0].nonzero()}
    plain = alenv.build_graph({"n": 300}, edges, labels=small_graph.labels)
    text = "version = 1\nbudget = 25\nseeds = 1\ntargets = [\"copy.csv(nodes='nodes.csv')\"]"
    path = write_suite(text, "elsewhere/mine.toml")
    save_edges(plain, Path("elsewhere/copy.csv"))
    assert len(evaluate("plugins:OffsetAgent", suite=path, sources=TARGET)) == 2
    with pytest.raises(InputError, match="target copy is the same graph as the source original"):
        evaluate(suite=path, sources={"original": plain}, out="out")
    with pytest.raises(InputError, match="never a source"):
        alenv.train("plugins:OffsetAgent", plain, suite=path, out="out")
    assert not Path("out").exists()


def test_agent_trained_on_a_target_is_rejected(workspace):
    other = replace(alenv.load_graph(TARGET, metapaths=["item-item"]), name="other", features=None)
    agent = alenv.train("plugins:OffsetAgent", other, out="first", workers=1)
    alenv.train("first", "synthetic(nodes=150)", out="second", workers=1)
    for trained in (agent, "first", "second"):
        with pytest.raises(InputError, match=r"was trained on synthetic.*never a source"):
            evaluate(trained, suite=write_suite(), out="out")
    evaluate(suite=write_suite(), out="out")
    with pytest.raises(InputError, match="never a source"):
        evaluate(
            "first",
            graphs=TARGET,
            protocol="per-class",
            classifier="bayes-lite",
            budget=8,
            out="out",
        )


@given(st.integers(0, 1000))
def test_structure_hash_ignores_renumbering_but_not_an_extra_edge(seed):
    rng = np.random.default_rng(seed)
    endpoints = rng.integers(40, size=(2, 60))

    def hash_edges(endpoints, nodes=42):
        return hash_structure(alenv.build_graph({"n": nodes}, {("n", "to", "n"): endpoints}))

    assert hash_edges(endpoints) == hash_edges(rng.permutation(50)[endpoints[::-1]], 50)
    assert hash_edges(endpoints) != hash_edges(np.column_stack([endpoints, [0, 41]]))


def test_edgeless_graphs_are_distinguished_by_features():
    edges = {("n", "to", "n"): np.empty((2, 0), int)}
    one, other = (alenv.build_graph({"n": 9}, edges, features=np.eye(9) * k) for k in (1, 2))
    assert hash_structure(one) != hash_structure(other)


def test_built_in_suites_have_the_documented_graphs():
    def list_graph_names(name, part):
        return {spec.partition("(")[0] for spec in read_suite(name).settings[part].values()}

    assert list_graph_names("all", "targets") == set(NAMED)
    assert list_graph_names("metra", "targets") == {"acm", "dblp", "aminer"}
    assert list_graph_names("citation", "targets") == {"cora", "citeseer", "pubmed"}
    assert list_graph_names("offline", "targets") | list_graph_names("offline", "sources") == {
        "digits",
        "synthetic",
    }
    for name in BUILT_IN_SUITES.keys() - {"metra-paper"}:
        assert list_graph_names(name, "targets") & list_graph_names(name, "sources") <= {
            "synthetic"
        }
    assert len(resolve_settings({}, "OFFLINE").targets) == 3
    paper = read_suite("metra-paper").settings
    assert (paper["classifier"], paper["seeds"]) == ("hgnn", 20)
    assert paper["sources_by_target"] == {"acm": ("dblp",), "dblp": ("acm",), "aminer": ("dblp",)}


PAIRED_SUITE = """
version = 1
classifier = "bayes-lite"
budget = 25
seeds = 1
sources = { a = "synthetic(nodes=150)", b = "synthetic(nodes=200)" }
targets = { a = "synthetic(nodes=150)", b = "synthetic(nodes=200)", c = "synthetic(nodes=170)" }
sources_by_target = { a = ["b"], b = ["a"], c = ["b"] }
"""


def test_each_target_gets_the_agent_trained_on_its_sources(workspace):
    path = write_suite(PAIRED_SUITE)
    table = evaluate("plugins:SizeAgent", suite=path, out="out", train_seeds=2)
    assert sorted(Path("trainings").read_text().splitlines()) == [
        "0 150",
        "0 200",
        "1 150",
        "1 200",
    ]
    assert table.attrs["notes"] == {} and not table.attrs["failures"]
    queries = pd.read_csv("out/queries.csv").query("round == 1 and train_seed == 0")
    for target, node_count, source_size in (("a", 150, 200), ("b", 200, 150), ("c", 170, 200)):
        agent = alenv.train("plugins:SizeAgent", f"synthetic(nodes={source_size})", budget=25)
        evaluate(
            agent,
            graphs=f"synthetic(nodes={node_count})",
            classifier="bayes-lite",
            seeds=1,
            budget=25,
            out=target,
        )
        expected = pd.read_csv(f"{target}/queries.csv").query("round == 1")["node"].tolist()
        assert queries[queries["graph"] == target]["node"].tolist() == expected
    Path("trainings").unlink()
    evaluate("plugins:SizeAgent", suite=path, out="out", seeds=2, train_seeds=2)
    assert not Path("trainings").exists()


def test_training_on_a_paired_suite_requires_the_source(workspace):
    with pytest.raises(InputError, match="different sources for each target"):
        alenv.train("plugins:OffsetAgent", suite=write_suite(PAIRED_SUITE))
    agent = alenv.train("plugins:OffsetAgent", TARGET, suite=write_suite(PAIRED_SUITE))
    with pytest.raises(InputError, match="was trained on b"):
        evaluate(agent, suite=write_suite(PAIRED_SUITE))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SUITE + "seed = 3", "Did you mean 'seeds'"),
        (SUITE + "episodes = '3'", "episodes must be an integer"),
        (SUITE + "name = 'Metra'", "built-in suite"),
        (SUITE + "seeds = 3", "not a TOML file"),
        (SUITE + "oracle = \"os:system(command='touch ran')\"", "would run 'os:system'"),
        (SUITE.replace("version = 2", ""), "requires version"),
        (SUITE.replace(f'"{TARGET}"', ""), "requires targets"),
        (SUITE.replace(f'"{TARGET}"', "3"), "list of graphs"),
        (SUITE.replace("150", "200"), "never a source"),
        (PAIRED_SUITE.replace('a = ["b"]', 'a = ["a"]'), "never a source"),
        (PAIRED_SUITE.replace('a = ["b"]', 'a = ["d"]'), "'d', which is not a key"),
        (PAIRED_SUITE.replace('a = ["b"]', 'a = "b"'), "lists of source names"),
    ],
)
def test_invalid_suite_raises(workspace, text, message):
    with pytest.raises(InputError, match=message):
        evaluate(suite=write_suite(text), out="out")
    assert not Path("out").exists() and not Path("ran").exists()


def test_trusted_suite_may_name_code(workspace):
    path = write_suite(SUITE.replace("bayes-lite", "plugins:NearestMean"))
    assert set(evaluate(suite=f"{path}(trust=True)").classifier) == {"plugins:NearestMean"}
