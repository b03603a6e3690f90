import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from alenv.classifiers.missing_classes import (
    compute_novelty,
    estimate_missing_share,
    reserve_missing_share,
)


def test_novelty_is_uniform_for_random_labels():
    points = np.random.default_rng(0).normal(size=(2000, 5)).astype(np.float32)
    novelty = compute_novelty(points, np.arange(1000), np.arange(1000, 2000))
    assert stats.kstest(novelty, "uniform").statistic < 0.1


def test_share_needs_a_missing_class():
    assert estimate_missing_share(np.array([40.0, 60.0]), 0.9) == (0, 0)


def test_share_grows_with_novelty():
    counts = np.array([70.0, 60.0, 70.0, 0.0])
    low, high = (estimate_missing_share(counts, novelty).value for novelty in (0.5, 0.58))
    assert low < 0.05 and high == pytest.approx(0.25, abs=0.06)


def test_missing_class_among_rare_ones_is_taken_as_rare():
    even, uneven = np.array([20.0] * 5 + [0]), np.array([60.0, 35, 3, 1, 1, 0])
    assert (
        estimate_missing_share(uneven, 0.55).value < estimate_missing_share(even, 0.55).value / 10
    )


def test_labels_of_one_class_do_not_exclude_the_other():
    assert estimate_missing_share(np.array([500.0, 0.0]), 0.5).high > 0.6


def test_upper_limit_ignores_the_low_novelty_after_queries():
    counts = np.array([100.0, 100.0, 0.0])
    assert estimate_missing_share(counts, 0.38).high > 0.1
    assert estimate_missing_share(100 * counts, 0.38).high < 0.03


@given(st.integers(0, 99), st.integers(2, 9))
def test_reserved_share_keeps_the_top_class(seed, class_count):
    rng = np.random.default_rng(seed)
    before = rng.dirichlet(np.ones(class_count) / 2, 50)
    is_missing = np.arange(class_count) < rng.integers(1, class_count)
    after = reserve_missing_share(before, is_missing, 2 * rng.random(50))
    np.testing.assert_allclose(after.sum(axis=1), 1)
    np.testing.assert_array_equal(after.argmax(axis=1), before.argmax(axis=1))
    assert (after[:, is_missing].sum(axis=1) >= before[:, is_missing].sum(axis=1) - 1e-12).all()


@given(st.lists(st.integers(0, 50), min_size=2, max_size=9), st.floats(0, 1))
def test_share_and_its_limit_are_fractions(counts, novelty):
    value, high = estimate_missing_share(np.array(counts, float), novelty)
    assert 0 <= value <= high <= 1
