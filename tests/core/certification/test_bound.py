from itertools import combinations
from math import comb

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from alenv.core.certification.bound import (
    FIRST_LOOK_SHARE,
    Audit,
    Look,
    allocate_failure_probability,
    compute_failure_probability,
    evaluate_audit,
    plan_looks,
)


def compute_tail(population, errors, draws, tolerated):
    ways = (
        comb(errors, k) * comb(population - errors, draws - k)
        for k in range(min(tolerated, draws) + 1)
    )
    return sum(ways) / comb(population, draws)


@given(st.integers(60, 1000), st.integers(0, 40), st.integers(0, 12), st.floats(0.001, 0.3))
def test_looks_are_the_smallest_that_pass_the_exact_test(population, limit, tolerated, alpha):
    looks = plan_looks(population, limit, tolerated, alpha)
    size = looks[0].sample_size
    tails = [
        compute_tail(population, limit + tolerated + 1, n, tolerated) for n in (size, size - 1)
    ]
    assert tails[0] - 1e-9 <= FIRST_LOOK_SHARE * alpha < tails[1] + 1e-9
    assert compute_failure_probability(population, limit, *looks) <= alpha
    if len(looks) == 2 and looks[1].sample_size > size + 1:
        smaller = looks[1]._replace(sample_size=looks[1].sample_size - 1)
        assert compute_failure_probability(population, limit, looks[0], smaller) > alpha


def test_audit_shares_sum_to_the_failure_probability():
    total = sum(allocate_failure_probability(0.8, index) for index in range(2000))
    assert 0.199 < total < 0.2


def compute_failure_rate(is_wrong, is_unanswerable, looks):
    """Enumerate every sample of two looks, and check the bound before and during the review."""
    positions, failures = np.arange(len(is_wrong)), []
    for sample in combinations(positions, looks[1].sample_size):
        for first in combinations(sample, looks[0].sample_size):
            draws, violations = np.array([*first, *set(sample) - set(first)]), []
            for look_index, reviewed_count in (0, 0), (0, 3), (1, 0):
                audit = Audit(positions, positions, [], positions, draws, 2, looks, look_index)
                is_labelled = positions < reviewed_count
                is_labelled[audit.sample] = True
                is_labelled &= ~is_unanswerable
                outcome = evaluate_audit(audit, is_labelled, is_wrong & is_labelled, positions >= 0)
                violations.append((is_wrong & outcome.is_accepted).sum() > outcome.max_error_count)
            failures.append(any(violations))
    return np.mean(failures)


@pytest.mark.parametrize("looks", [(Look(2, 0), Look(4, 1)), (Look(2, 0), Look(5, 2))])
def test_exact_failure_rate_never_exceeds_the_stated_one(looks):
    rng, stated = np.random.default_rng(0), compute_failure_probability(8, 2, *looks)
    for error_rate in (0.5, 0.8):
        is_wrong = rng.random(8) < error_rate
        for is_unanswerable in is_wrong & (rng.random(8) < 0.4), rng.random(8) < 0.2:
            assert compute_failure_rate(is_wrong, is_unanswerable, looks) <= stated + 1e-12


def test_worst_case_reaches_the_stated_failure_probability():
    looks, is_wrong = (Look(2, 0), Look(4, 1)), np.arange(9) >= 4
    stated = compute_failure_probability(9, 2, *looks)
    assert stated > compute_failure_probability(9, 2, looks[0]) + 0.01
    assert compute_failure_rate(is_wrong, np.zeros(9, bool), looks) == pytest.approx(stated)
