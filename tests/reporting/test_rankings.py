"""The report's figures against hand-computed examples."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import alenv
from alenv.experiments import compare


def make_flat_curves(*heights):
    return [[height] * 3 for height in heights]


def test_figures_match_a_hand_computed_example(build_table):
    """At 10, 20 and 40 labels, the area of a curve (a, b, c) is (a + 3 b + 2 c) / 6."""
    table = build_table(
        {
            ("g", "random"): [[0.3, 0.5, 0.6], [0.3, 0.5, 0.6]],  # 0.50, 0.50
            ("g", "mine"): [[0.3, 0.62, 0.72], [0.3, 0.7, 0.72]],  # 0.60, 0.64
            ("g", "poor"): [[0.3, 0.3, 0.3], [0.3, 0.4, 0.57]],  # 0.30, 0.44
            ("h", "random"): make_flat_curves(0.8, 0.7, 0.9),
            ("h", "mine"): make_flat_curves(0.78, 0.68, 0.88),
            ("h", "poor"): make_flat_curves(0.6, 0.5, 0.7),
        }
    )
    report = compare(table).set_index("agent")
    assert list(report.index) == ["mine", "random", "poor"]
    assert list(report["area"]) == pytest.approx([0.70, 0.65, 0.485])
    assert list(report["gain"]) == pytest.approx([0.05, 0, -0.165])
    assert list(report["final"]) == pytest.approx([0.75, 0.70, 0.5175])
    assert list(report["mean_rank"]) == [1.5, 1.5, 3]
    assert list(report["wins"]) == [1, 1, 0]
    # On g, mine reaches 0.6 at 10 + 10 * 0.3 / 0.36 labels, and random at 40. Random reaches
    # poor's last score, 0.435, at 16.75. Flat curves are there from the start.
    assert list(report["labels_saved"]) == pytest.approx([(30 - 25 / 3) / 2, 0, -23.25 / 2])
    # Only g's two gains vary, so t has one degree of freedom: p = 1 - 2 arctan(t) / pi.
    # Mine has t = 0.05 / 0.01, and poor 0.165 / 0.035. Holm doubles the smaller p, and the
    # other may not lie below it.
    expected = 2 * (1 - 2 * np.arctan(5) / np.pi)
    assert list(report["p_value"]) == pytest.approx([expected, np.nan, expected], nan_ok=True)
    other = compare(table, baseline="poor", metric="macro_f1").set_index("agent")
    assert list(other["gain"]) == pytest.approx([0.1075, 0.0825, 0])


def test_identical_agents_tie(build_table):
    same = [[0.1, 0.2, 0.7], [0.3, 0.6, 0.9]]
    twin = compare(build_table({("g", "random"): same, ("g", "twin"): same})).iloc[1]
    figures = ["gain", "gain_low", "gain_high", "p_value", "mean_rank", "wins", "labels_saved"]
    assert list(twin[figures]) == [0, 0, 0, 1, 1.5, 1, 0]


def test_numeric_names_are_treated_as_strings(build_table):
    table = build_table(
        {(2024, 1): make_flat_curves(0.5, 0.6), (2024, 2): make_flat_curves(0.6, 0.7)}
    )
    assert list(compare(table, baseline="2")["gain"]) == pytest.approx([0, -0.1])


def test_second_classifier_does_not_count_as_more_seeds(build_table):
    scores = {
        ("g", "random"): make_flat_curves(0.5, 0.6, 0.7),
        ("g", "mine"): make_flat_curves(0.6, 0.62, 0.75),
    }
    both = pd.concat([build_table(scores), build_table(scores, classifier="sgc")])
    pd.testing.assert_frame_equal(compare(both), compare(build_table(scores)))


@given(st.integers(0, 2**32))
def test_swapping_agent_and_baseline_negates_the_gain(build_table, seed):
    rng = np.random.default_rng(seed)
    table = build_table({("g", agent): rng.random((3, 3)).round(1) for agent in "ab"})
    a = compare(table, "b").set_index("agent").loc["a"]
    b = compare(table.sample(frac=1, random_state=0), "a").set_index("agent").loc["b"]
    assert list(a[["gain", "gain_low", "labels_saved"]]) == pytest.approx(
        list(-b[["gain", "gain_high", "labels_saved"]])
    )
    assert a["p_value"] == pytest.approx(b["p_value"])
    assert a["mean_rank"] + b["mean_rank"] == 3
    assert 0 <= a["area_low"] <= a["area"] <= a["area_high"] <= 1


def test_training_that_lacks_a_graph_is_omitted_and_remarked(build_table):
    rng = np.random.default_rng(0)
    parts = [("random", 0), ("mine", 0), ("mine", 1), ("mine", 2)]
    table = pd.concat(
        build_table({(graph, agent): rng.random((4, 3)) for graph in "gh"}).assign(train_seed=seed)
        for agent, seed in parts
    )
    report = compare(table.query("graph == 'g' or train_seed < 2"))
    pd.testing.assert_frame_equal(report, compare(table.query("train_seed < 2")))
    assert "Only 2 of the 3 trainings of mine" in report.attrs["remarks"][0]


def test_omitted_seeds_and_graphs_are_remarked(build_table):
    table = build_table(
        {
            ("g", "random"): make_flat_curves(0.5, 0.7, 0.1),
            ("g", "mine"): make_flat_curves(0.6, 0.9),
            ("h", "random"): make_flat_curves(0.2),
            ("h", "mine"): make_flat_curves(0.3),
            ("h", "partial"): make_flat_curves(0.9),
        }
    )
    report = compare(table)
    assert list(report["area"]) == pytest.approx([0.525, 0.4, np.nan], nan_ok=True)
    assert report[["area_low", "p_value"]].isna().all(axis=None)
    remarks = " ".join(report.attrs["remarks"])
    for part in "only 2 of 3 seeds", "partial has no scores on g", "there is one on h":
        assert part in remarks


@pytest.mark.parametrize(
    ("change", "arguments", "message"),
    [
        (lambda t: t, {"baseline": "mime"}, "Did you mean 'mine'"),
        (lambda t: t, {"metric": "seconds"}, "Unknown metric"),
        (lambda t: t.iloc[:0], {}, "must have rows"),
        (lambda t: t.drop(columns="seed"), {}, "lacks seed"),
        (lambda t: t.iloc[:-1], {}, "mine has no score at 40 labels on g with bayes, seed 1"),
        (lambda t: pd.concat([t, t.iloc[:1]]), {}, "random has two scores at 10 labels"),
        (lambda t: t[t["labels"] == 10], {}, "A curve needs two"),
        (
            lambda t: t.assign(seed=t["seed"] + 2 * (t["agent"] == "mine")),
            {},
            "no seed was evaluated",
        ),
        (lambda t: t.assign(graph=t["agent"]), {}, "random was not evaluated on mine"),
        (lambda t: [t, t], {}, "Pass the table"),
        (lambda t: None, {}, "Pass the table"),
    ],
)
def test_invalid_table_raises(build_table, change, arguments, message):
    table = build_table(
        {("g", "random"): make_flat_curves(0.5, 0.6), ("g", "mine"): make_flat_curves(0.6, 0.7)}
    )
    with pytest.raises(alenv.InputError, match=message):
        compare(change(table), **arguments)
