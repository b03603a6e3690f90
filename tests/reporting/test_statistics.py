"""Intervals and tests against SciPy's, and their error rates in seeded simulations."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import alenv
from alenv.experiments import compare, mean_gains, summarise
from alenv.reporting.curves import build_panels
from alenv.reporting.statistics import (
    adjust_p_values,
    estimate_gain,
    estimate_mean,
    estimate_paired_gain,
)

TRIAL_COUNT = 10_000
"""The standard error of a 5% rate is then 0.2 points."""


def test_paired_gain_matches_scipy():
    scores, baseline = np.random.default_rng(0).random((2, 12))
    low, high = stats.ttest_rel(scores, baseline).confidence_interval()
    assert estimate_paired_gain(scores, baseline) == pytest.approx(
        ((low + high) / 2, (high - low) / 2)
    )


def test_holm_matches_a_hand_computed_example():
    adjusted = adjust_p_values(np.array([0.01, 0.04, np.nan, 0.03, 0.005, 0.6, 0.7]))
    np.testing.assert_allclose(adjusted, [0.05, 0.12, np.nan, 0.12, 0.03, 1, 1])


def test_one_graph_gives_the_paired_t_test_and_two_give_welch():
    rng = np.random.default_rng(0)
    a, b, c = rng.normal(0.3, 1, 8), rng.normal(0, 1, 8), rng.normal(0.5, 3, 5)
    assert estimate_gain([a[None]], [b[None]]).p_value == pytest.approx(
        stats.ttest_rel(a, b).pvalue
    )
    welch, estimate = stats.ttest_ind(a, -c, equal_var=False), estimate_mean([a[None], c[None]])
    assert estimate.p_value == pytest.approx(welch.pvalue)
    assert estimate.half_width == pytest.approx(np.ptp(welch.confidence_interval()) / 4)


def test_differences_between_graphs_do_not_widen_an_interval():
    noise = np.random.default_rng(0).normal(0, 0.01, (2, 1, 10))
    expected = estimate_mean([noise[0] + 0.5, noise[1] + 0.5]).half_width
    assert estimate_mean([noise[0] + 0.1, noise[1] + 0.9]).half_width == pytest.approx(expected)


def simulate_rejection_rate(training_counts, training_std, graph_count=3, true_gain=0):
    """Scores are the sum of a seed effect, a training effect and episode noise."""
    rng = np.random.default_rng(0)
    seed_effects = rng.normal(size=(graph_count, 1, 10, TRIAL_COUNT))
    scores = np.full((2, graph_count, max(training_counts), 10, TRIAL_COUNT), np.nan)
    for agent_scores, count in zip(scores, training_counts, strict=True):
        training_effects = training_std * (count > 1) * rng.normal(size=(count, 1, TRIAL_COUNT))
        noise = rng.normal(size=(graph_count, count, 10, TRIAL_COUNT))
        agent_scores[:, :count] = seed_effects + training_effects + noise
    gain = estimate_gain(list(scores[0] + true_gain), list(scores[1]))
    is_rejected = gain.p_value < 0.05
    assert np.array_equal(is_rejected, np.abs(gain.value) > gain.half_width)
    return is_rejected.mean()


@pytest.mark.parametrize("training_counts", [(1, 1), (2, 1), (2, 2), (3, 1), (3, 3)])
@pytest.mark.parametrize("training_std", [1, 3])
def test_equal_agents_are_called_different_five_percent_of_the_time(training_counts, training_std):
    assert 0.04 < simulate_rejection_rate(training_counts, training_std) < 0.06


@pytest.mark.parametrize(
    ("training_counts", "training_std"), [((2, 1), 0), ((2, 1), 0.5), ((2, 2), 0.5), ((2, 4), 3)]
)
def test_error_rate_stays_below_five_percent_elsewhere(training_counts, training_std):
    assert simulate_rejection_rate(training_counts, training_std, graph_count=1) < 0.055


def test_real_gain_is_detected_with_two_trainings():
    assert simulate_rejection_rate((2, 1), training_std=0, true_gain=3) > 0.9


class IndependentRandom(alenv.Agent):
    """`random` with a separate stream: on one seed, two plain copies select the same nodes."""

    def __init__(self, stream):
        self.stream = stream

    def select(self, view, n):
        rng = np.random.default_rng([self.stream, self.rng.integers(2**32)])
        return rng.choice(view.pool, n, replace=False)


def test_error_rate_is_five_percent_on_real_episodes():
    agents = {str(stream): IndependentRandom(stream) for stream in range(5)}
    graphs = ["synthetic(nodes=200)", "synthetic(nodes=240, classes=3)"]
    table = alenv.evaluate(agents, graphs, "bayes-lite", seeds=24, budget=25, workers=1)
    panels = build_panels(table, ["micro_f1"])
    scores = np.array([[panel.curves[agent][0, :, 0, -1] for agent in agents] for panel in panels])
    # Each seed's two agents are drawn anew, or all trials would share the luck of a few agents.
    rng = np.random.default_rng(0)
    seeds = rng.random((24, TRIAL_COUNT)).argsort(axis=0)[:6]
    first, second = rng.random((5, 6, TRIAL_COUNT)).argsort(axis=0)[:2]
    gain = estimate_gain(list(scores[:, None, first, seeds]), list(scores[:, None, second, seeds]))
    assert 0.03 < np.mean(gain.p_value < 0.05) < 0.07


def test_tables_use_the_paired_t_test_between_trainings_if_only_those_differ(build_table):
    means = {"mine": np.array([0.6, 0.7, 0.65]), "random": np.array([0.5, 0.52, 0.58])}
    results = pd.concat(
        build_table({(graph, agent): np.full((5, 3), mean) for graph in "gh"}).assign(
            train_seed=seed
        )
        for agent, values in means.items()
        for seed, mean in enumerate(values)
    )
    paired, single = stats.ttest_rel(*means.values()), stats.ttest_1samp(means["mine"], 0)
    report = compare(results).set_index("agent")
    assert report.loc["mine", "p_value"] == pytest.approx(paired.pvalue)
    assert list(report.loc["random", ["gain_low", "gain_high"]]) == [0, 0]
    point, area = summarise(results).iloc[0], mean_gains(results).iloc[0]
    assert (point["seeds"], point["trainings"]) == (5, 3)
    assert point["micro_f1_ci"] == pytest.approx(np.ptp(single.confidence_interval()) / 2)
    for row in (point, area):
        assert row["micro_f1_gain_ci"] == pytest.approx(np.ptp(paired.confidence_interval()) / 2)
