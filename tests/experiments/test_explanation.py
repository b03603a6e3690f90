import numpy as np
import pytest
from scipy import stats

import alenv
from alenv.experiments import explain
from alenv.experiments.explanation import trace_policy
from alenv.reporting.explanation import _compute_layout, tabulate_dependence


class CentralThenUncertain(alenv.Scorer):
    def score(self, view):
        return view.state("entropy") if view.round else -view.state("pagerank")


def test_explanation_recovers_the_state_that_a_policy_uses_in_each_round(small_graph):
    table = explain(CentralThenUncertain, small_graph, budget=40).set_index(["labels", "state"])
    coefficients = table["coefficient"].unstack()[["entropy", "pagerank", "distance"]]
    np.testing.assert_allclose(coefficients.loc[[10, 25]], [[0, -1, 0], [1, 0, 0]], atol=1e-6)
    np.testing.assert_allclose(table["r2"], 1)
    percentiles = table["selected_percentile"]
    assert percentiles[10, "pagerank"] < 0.1 < 0.9 < percentiles[25, "entropy"]


def test_correlation_matches_scipy_and_is_undefined_for_a_constant_state(small_graph):
    arguments = {"device": "cpu", "budget": 25, "states": ["distance", "progress"]}
    trace = trace_policy("margin", small_graph, "bayes", arguments, seed=0)
    (step,), table = trace.rounds, tabulate_dependence(trace)
    expected = stats.spearmanr(step.states[:, 0], step.scores).statistic
    assert list(table["correlation"]) == pytest.approx([expected, np.nan], nan_ok=True, abs=1e-6)


def test_explanation_selects_the_nodes_of_an_evaluation(small_graph, workspace, skip_holdout):
    agent = alenv.train("metra(adapt_updates=2)", small_graph, episodes=2, budget=25, workers=1)
    trace = trace_policy(agent, small_graph, "bayes", {"device": "cpu", "budget": 40}, seed=3)
    alenv.evaluate(agent, small_graph, seeds=[3], budget=40, out="out")
    expected = np.loadtxt("out/queries.csv", int, delimiter=",", skiprows=11, usecols=-1)
    assert np.array_equal(np.concatenate([step.selected for step in trace.rounds]), expected)


def test_map_keeps_clusters_apart():
    points = np.random.default_rng(0).normal(size=(40, 5)) + 20 * (np.arange(40) % 2)[:, None]
    positions = _compute_layout(points)
    distances = np.linalg.norm(positions[:, None] - positions, axis=-1) + 1e9 * np.eye(40)
    assert np.array_equal(distances.argmin(axis=1) % 2, np.arange(40) % 2)
