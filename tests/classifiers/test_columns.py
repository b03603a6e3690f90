import numpy as np
import pytest

from alenv.classifiers.columns import replace_sentinels

NORMAL = np.random.default_rng(0).normal(size=(500, 1)).astype(np.float32)


@pytest.mark.parametrize(
    ("column", "sentinels"),
    [
        (NORMAL, [-9999]),
        (NORMAL, [-9999, -9998, 9999]),
        (1990 + 10 * NORMAL, [0]),
        (np.exp(10 + 2 * NORMAL), [-1]),
        (NORMAL.round().clip(-2, 2), [99]),
    ],
    ids=["low", "several", "year zero", "long tail", "rating"],
)
def test_repeated_sentinels_become_the_median(column, sentinels):
    corrupted, expected = column.copy(), column.copy()
    corrupted[:15, 0] = np.resize(sentinels, 15)
    expected[:15] = np.median(column[15:])
    np.testing.assert_array_equal(replace_sentinels(corrupted), expected)


@pytest.mark.parametrize("count", [1, 200])
def test_single_or_frequent_extreme_stays_the_largest_value(count):
    column = NORMAL.copy()
    column[:count] = 1e6
    actual = replace_sentinels(column)
    assert column[count:].max() < actual[0] < 6
    np.testing.assert_array_equal(actual[count:], column[count:])


def test_regular_columns_are_unchanged():
    columns = np.hstack([NORMAL, np.exp(2 * NORMAL), NORMAL > 2, NORMAL.round(), 0 * NORMAL])
    np.testing.assert_array_equal(replace_sentinels(columns), columns)


def test_unseen_rows_do_not_affect_seen_rows():
    column = np.vstack([NORMAL, [[-9999]] * 9, NORMAL + 5])
    np.testing.assert_array_equal(
        replace_sentinels(column, np.arange(509))[:509], replace_sentinels(column[:509])
    )


def test_sentinels_cost_no_more_than_missing_values(build_table_graph, fit_labels):
    rng = np.random.default_rng(0)
    labels, is_missing = rng.integers(4, size=600), rng.random((600, 6)) < 0.03
    features = rng.normal(size=(600, 6)) + 1.2 * np.eye(6)[labels]
    accuracies = []
    for marker in (np.median(features, axis=0), -9999):
        graph = build_table_graph(np.where(is_missing, marker, features))
        predicted = fit_labels(graph, labels, np.arange(100)).probabilities.argmax(axis=1)
        accuracies.append((predicted == labels)[100:].mean())
    assert accuracies[1] > accuracies[0] - 0.02
