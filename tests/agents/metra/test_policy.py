import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist

from alenv_agents.metra import MetRA
from alenv_agents.metra.policy import Explorer, select_facilities, select_from_shortlist
from alenv_agents.metra.settings import Settings


def make_random_agent(**settings):
    agent = MetRA(states="compact", **settings)
    agent.weights = np.random.default_rng(0).normal(size=agent.weights.shape).astype(np.float32)
    return agent


@pytest.mark.parametrize("teammates", [True, False])
def test_each_query_is_the_argmax_of_its_state(view, teammates):
    agent = make_random_agent(teammates=teammates)
    nodes = agent.select(view, 6)
    for index, node in enumerate(nodes):
        current = view.assuming(nodes[:index]) if index else view
        values = agent.compute_scores(current if teammates else view)
        assert node == current.pool[values[current.pool].argmax()]


def test_untrained_agent_selects_uniformly(view):
    agent, restricted = MetRA(), view.with_mask(np.isin(np.arange(300), view.pool[:4]))
    nodes = [agent.select(restricted, 1)[0] for _ in range(400)]
    assert np.bincount(nodes)[restricted.pool] / 400 == pytest.approx([0.25] * 4, abs=0.08)


@pytest.mark.parametrize("random_count", [0, 20, 1000])
def test_stored_candidates_are_the_best_and_then_distinct_pool_nodes(view, random_count):
    agent = make_random_agent(random_candidates=random_count)
    explorer = Explorer(agent.build_network(agent.weights), agent, agent.rng, rate=0)
    explorer.begin_episodes(view, np.zeros(1))
    explorer.select_query(view, np.array(True))
    record = explorer.finish_round(view, np.array(3), np.array(True))
    inputs, values = explorer.evaluate_nodes(view)
    stored = record.candidate_inputs[0, : record.candidate_counts[0]]
    nodes = cdist(stored.reshape(len(stored), -1), inputs.reshape(300, -1)).argmin(axis=1)
    assert len(set(nodes) & set(view.pool)) == len(nodes) == min(6 + random_count, len(view.pool))
    ranked = view.pool[np.argsort(-values[view.pool])]
    assert_array_equal(nodes[:6], ranked[:6])
    assert np.array_equal(nodes, ranked[: len(nodes)]) == (random_count == 0)


def test_shortlist_of_a_small_pool_holds_only_high_values(view):
    settings, rng = Settings(shortlist=20), np.random.default_rng(0)
    nodes = select_from_shortlist(view, np.arange(300), 10, settings, rng)
    assert nodes.min() >= np.quantile(view.pool, 0.8)


@given(st.integers(1, 116), st.integers(1, 30), st.sampled_from([0, 0.5]))
def test_tied_values_give_distinct_queries(view, n, shortlist, temperature):
    nodes = MetRA(shortlist=shortlist, temperature=temperature).select(view, n)
    assert len(set(nodes) & set(view.pool)) == len(nodes) == n


@given(st.integers(0, 1000), st.integers(0, 3))
def test_facility_selection_is_greedy(seed, fixed_count):
    rng = np.random.default_rng(seed)
    points, fixed_points = rng.normal(size=(12, 3)), rng.normal(size=(fixed_count, 3))

    def compute_cost(indices):
        return cdist(points, np.vstack([fixed_points, points[indices]])).min(axis=1).sum()

    selected = select_facilities(points, fixed_points, 4)
    for step in range(4):
        best = min(compute_cost([*selected[:step], other]) for other in range(12))
        assert compute_cost(selected[: step + 1]) == pytest.approx(best, abs=1e-4)


def test_identical_points_are_each_selected_once():
    assert sorted(select_facilities(np.ones((5, 2)), np.ones((1, 2)), 5)) == list(range(5))
