import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.preprocessing import normalize

from alenv.graph.pair_set import MATCH, PairEndpoint, PairSet
from alenv.graph.rivals import compute_rival_maxima
from alenv.pairs import search


@given(seed=st.integers(0, 999), is_dense=st.booleans(), count=st.integers(1, 30))
def test_top_products_equal_the_dense_product(seed, is_dense, count):
    rng = np.random.default_rng(seed)
    left, right = (
        normalize(rng.random((size, 12)) * (rng.random((size, 12)) < 0.3) + np.eye(size, 12) + 0.01)
        for size in (15, 20)
    )
    convert = np.asarray if is_dense else sparse.csr_array
    actual = search.find_top_products(convert(left), convert(right), count).toarray()
    expected = np.sort(left @ right.T, axis=1)[:, -count:]
    np.testing.assert_allclose(np.sort(actual, axis=1)[:, -count:], expected, atol=1e-5)
    rows = np.nonzero(actual)
    assert len(rows[0]) == expected.size
    products = search.compute_pair_products(convert(left), convert(right), *rows)
    np.testing.assert_allclose(products, (left @ right.T)[rows], atol=1e-5)


def test_search_skips_common_columns_beyond_the_posting_limit(monkeypatch):
    monkeypatch.setattr(search, "MAX_POSTINGS", 1)
    vectors = sparse.csr_array(np.column_stack([np.ones(50), np.eye(50)]))
    actual = search.find_top_products(vectors, vectors, 5).toarray()
    np.testing.assert_array_equal(actual, np.eye(50))


@given(seed=st.integers(0, 999), is_one_table=st.booleans())
def test_rival_maxima_equal_brute_force(seed, is_one_table):
    rng = np.random.default_rng(seed)
    rows = np.nonzero(np.triu(rng.random((7, 7)) < 0.4, 1) | np.eye(7, k=6, dtype=bool))
    scores = rng.integers(0, 4, len(rows[0])).astype(float)
    left = PairEndpoint("left", np.arange(7))
    right = left if is_one_table else PairEndpoint("right", np.arange(7))
    endpoints = [[(left.node_type, a), (right.node_type, b)] for a, b in zip(*rows, strict=True)]
    expected = [
        [
            max(
                [
                    0,
                    *(
                        s
                        for other, s in zip(endpoints, scores, strict=True)
                        if other is not pair and end in other
                    ),
                ]
            )
            for end in pair
        ]
        for pair in endpoints
    ]
    actual = compute_rival_maxima(PairSet(MATCH, left, right, *rows), scores)
    np.testing.assert_array_equal(actual.T, np.sort(expected) if is_one_table else expected)
