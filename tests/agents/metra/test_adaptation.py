"""Per-step MQL."""

import runpy
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from alenv_agents.metra import adaptation
from alenv_agents.metra.adaptation import (
    adapt_network,
    compute_matching_cost,
    compute_similarities,
    select_time_step,
)
from alenv_agents.metra.replay import concatenate_transitions
from alenv_agents.metra.settings import Settings


@given(st.integers(0, 1000), st.integers(1, 5), st.integers(1, 5))
def test_matching_cost_equals_brute_force(seed, sources, targets):
    rng = np.random.default_rng(seed)
    source, target = rng.normal(size=(sources, 3)), rng.normal(size=(targets, 3))
    smaller, larger = sorted([source, target], key=len)
    costs = [
        np.linalg.norm(smaller - larger[list(order)], axis=1).mean()
        for order in permutations(range(len(larger)), len(smaller))
    ]
    assert compute_matching_cost(source, target) == pytest.approx(min(costs))


@pytest.fixture
def diverging_rounds(make_transition):
    """A target's best inputs, and five stored rounds at increasing distances from them."""
    rng = np.random.default_rng(0)
    target_inputs = 0.1 * rng.normal(size=(3, 2, 8))
    rounds = [
        make_transition(
            rng,
            3,
            2,
            query_inputs=target_inputs[::-1] + 0.1 * step,
            rewards=step,
            next_round_sizes=0,
        )
        for step in range(5)
    ]
    return target_inputs, rounds


def test_similarity_is_the_percentile_of_the_matching_cost(
    make_network, make_transition, make_group, diverging_rounds
):
    target_inputs, rounds = diverging_rounds
    rng = np.random.default_rng(1)
    far_and_wider = make_transition(rng, 5, 3, query_inputs=np.full((5, 3, 8), 3.0))
    actual = compute_similarities(
        make_network(rng), make_group([*rounds, far_and_wider]), target_inputs
    )[0]
    assert_allclose(actual, [1, 0.8, 0.6, 0.4, 0.2, 0], atol=1e-6)


def test_only_transitions_above_the_threshold_are_weighted(
    make_network, make_group, diverging_rounds, monkeypatch
):
    target_inputs, rounds = diverging_rounds
    rng, batches = np.random.default_rng(1), []
    monkeypatch.setattr(
        adaptation, "run_gradient_steps", lambda _, __, batch, *___: batches.append(batch)
    )
    adapt_network(make_network(rng), make_group(rounds), target_inputs, Settings(), rng)
    (batch,) = batches
    assert batch.weights.tolist() == [[1, 0.75, 0, 0, 0]]


def test_adapted_copy_fits_the_similar_transitions(make_network, make_transition, make_group):
    """The reward rises with the first input near the target's inputs, and falls far from them."""
    rng = np.random.default_rng(1)

    def make_round(mean, sign):
        inputs = rng.normal(mean, 0.1, (4, 1, 1, 8))
        return make_group(
            [make_transition(rng, 1, 1, query_inputs=x, rewards=sign * x[0, 0, 0]) for x in inputs]
        )

    stored = concatenate_transitions(
        [make_round(mean, sign) for mean, sign in [(0, 1), (1, -1)] * 30]
    )
    trained, probes = make_network(rng), rng.normal(0, 0.1, (200, 1, 8))
    before = trained.weights.copy()
    adapted = adapt_network(trained, stored, probes[:1], Settings(adapt_rate=0.05, discount=0), rng)
    correlations = [
        np.corrcoef(net.compute_values(probes), probes[:, 0, 0])[0, 1] for net in (trained, adapted)
    ]
    assert correlations[0] < 0.6 and correlations[1] > 0.8
    assert_array_equal(trained.weights.copy(), before)


def test_adaptation_prefers_the_source_that_resembles_the_target():
    run_trial = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks/opposed.py"))[
        "run_trial"
    ]
    results = pd.DataFrame([run_trial(seed, episodes=64) for seed in range(3)]).mean()
    assert results["matching source"] > 0.6
    assert results["adapted reward"] > results["unadapted reward"] + 0.05


def test_threshold_of_one_returns_the_trained_network(make_network, make_group, diverging_rounds):
    target_inputs, rounds = diverging_rounds
    rng = np.random.default_rng(1)
    trained = make_network(rng)
    assert (
        adapt_network(trained, make_group(rounds), target_inputs, Settings(threshold=1), rng)
        is trained
    )


@pytest.mark.parametrize(("label_count", "nearest"), [(0, 1), (2, 2), (40, 3)])
def test_time_step_falls_back_to_the_nearest_label_count(make_transition, label_count, nearest):
    rng = np.random.default_rng(0)
    replay = concatenate_transitions(
        [make_transition(rng, label_counts=stored) for stored in (1, 2, 3) * 2]
    )
    assert select_time_step(replay, label_count).label_counts.tolist() == [[nearest]] * 2
