import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from alenv.utils.counter_rng import CounterRng, hash_counters, to_int64


def compute_splitmix64(seed, index):
    """The published algorithm, in Python's unbounded integers."""
    z = (seed + (index + 1) * 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


@given(seed=st.integers(0, 2**64 - 1))
def test_hash_matches_splitmix64_in_both_libraries(seed):
    expected = [to_int64(compute_splitmix64(seed, index)) for index in range(4)]
    assert hash_counters(np.array([to_int64(seed)]), np.arange(4)).tolist() == expected
    assert hash_counters(torch.tensor([to_int64(seed)]), torch.arange(4)).tolist() == expected


def test_consecutive_keys_give_independent_samples_of_each_distribution():
    rng = CounterRng(np.arange(2000))
    uniform, normal, integers = rng.sample_uniform(2), rng.sample_normal(2), rng.sample_integers(5)
    assert stats.kstest(uniform.ravel(), "uniform").pvalue > 0.01
    assert stats.kstest(normal.ravel(), "norm").pvalue > 0.01
    assert stats.chisquare(np.bincount(integers)).pvalue > 0.01
    columns = np.column_stack([uniform, np.roll(uniform, 1, axis=0), normal, integers])
    assert np.abs(np.corrcoef(columns.T) - np.eye(7)).max() < 0.08
