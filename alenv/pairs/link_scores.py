"""Link prediction scores of one relation, each an inner product of a left and a right vector.

A is the relation's binary matrix and N = D_l^-1/2 A D_r^-1/2 its normalised form. A node's profile
is its feature vector, or its neighbours in another relation.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from alenv.pairs.construction import deduplicate_pairs
from alenv.pairs.search import Vectors, compute_pair_products, find_top_products

SIMILAR_NODE_COUNT = 50
"""Three-step walks pass through this many of a node's most similar nodes."""
SVD_RANK = 32
MAX_PROFILE_ENTRIES = 200
"""A sparse profile that was averaged over neighbours keeps its largest entries only."""
MAX_DENSE_PAIRS = 2.5e9
"""Dense search is quadratic. Beyond 50,000 nodes a dense score only ranks other candidates."""


class LinkScore(NamedTuple):
    """The score of (i, j) is left[i] . right[j]."""

    left: Vectors
    right: Vectors
    proposes_candidates: bool = True


def build_link_scores(
    adjacency: sparse.csr_array,
    left_profiles: Sequence[Vectors],
    right_profiles: Sequence[Vectors] | None,
) -> list[LinkScore]:
    """Build the scores of a relation.

    Args:
        adjacency: Binary matrix of shape (left_count, right_count).
        left_profiles: Matrices of unit-length rows that describe the left nodes.
        right_profiles: The same for the right nodes, or None if both ends have one node type and
            `adjacency` is symmetric.

    Returns:
        The scores. Their number and order depend only on the profiles.
    """
    transposed = sparse.csr_array(adjacency.T)
    left_degrees, right_degrees = (np.diff(m.indptr).clip(min=1) for m in (adjacency, transposed))
    normalised = _scale(adjacency, left_degrees**-0.5, right_degrees**-0.5)
    normalised_transposed = sparse.csr_array(normalised.T)
    rank = min(SVD_RANK, *adjacency.shape)
    left_factors, values, right_factors = randomized_svd(normalised, rank, n_iter=3, random_state=0)
    similar_left = find_top_products(normalised, normalised, SIMILAR_NODE_COUNT)
    scores = [
        LinkScore(similar_left, normalised_transposed),
        LinkScore(normalize(left_factors * values), normalize(right_factors.T * values), False),
    ]
    if right_profiles is None:
        ones = np.ones(len(left_degrees))
        scores += [
            LinkScore(_scale(adjacency, ones, 1 / right_degrees), adjacency),  # Resource allocation
            LinkScore(adjacency, adjacency, False),  # Common neighbours
            LinkScore(normalize(adjacency), normalize(adjacency), False),
        ]
        with_self_loops = adjacency + sparse.eye_array(len(ones), dtype=np.float32)
        for profile in left_profiles:
            diffused = _average_profiles(with_self_loops, profile)
            scores += [
                LinkScore(profile, profile),
                LinkScore(diffused, diffused),
                LinkScore(diffused, profile, False),
            ]
        return scores
    rows, columns = normalize(adjacency), normalize(transposed)
    scores += [
        LinkScore(find_top_products(rows, rows, SIMILAR_NODE_COUNT), transposed),  # User-based
        LinkScore(adjacency, find_top_products(columns, columns, SIMILAR_NODE_COUNT)),  # Item-based
    ]
    scores += [LinkScore(p, _average_profiles(transposed, p)) for p in left_profiles]
    return scores + [LinkScore(_average_profiles(adjacency, p), p) for p in right_profiles]


def _scale(matrix: sparse.csr_array, rows: np.ndarray, columns: np.ndarray) -> sparse.csr_array:
    scaled = sparse.diags_array(rows) @ matrix @ sparse.diags_array(columns)
    return sparse.csr_array(scaled, dtype=np.float32)


def _average_profiles(adjacency: sparse.csr_array, profiles: Vectors) -> Vectors:
    """Return the unit-length sum of each row's neighbours' profiles."""
    if isinstance(profiles, np.ndarray):
        return normalize(adjacency @ profiles)
    columns = sparse.csr_array(profiles.T)
    return normalize(find_top_products(sparse.csr_array(adjacency), columns, MAX_PROFILE_ENTRIES))


def find_link_candidates(
    adjacency: sparse.csr_array, scores: Sequence[LinkScore], count: int, is_symmetric: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows of each left node's `count` best unlinked partners under each score."""
    candidates = sparse.csr_array(adjacency.shape, dtype=np.float32)
    excluded = adjacency + sparse.eye_array(adjacency.shape[0]) if is_symmetric else adjacency
    # Known neighbours score highest, so the search must return enough to get past most of them.
    search_count = count + int(np.quantile(np.diff(excluded.indptr), 0.95))
    for left, right, proposes_candidates in scores:
        is_too_large = isinstance(left, np.ndarray) and len(left) * len(right) > MAX_DENSE_PAIRS
        if proposes_candidates and not is_too_large:
            products = find_top_products(left, right, search_count)
            products = sparse.csr_array(products - products.multiply(excluded))
            identity = sparse.eye_array(adjacency.shape[1], dtype=np.float32, format="csr")
            candidates += find_top_products(products, identity, count)
    left_rows, right_rows = candidates.nonzero()
    return deduplicate_pairs(left_rows, right_rows, is_unordered=is_symmetric)


def compute_link_features(
    adjacency: sparse.csr_array,
    scores: Sequence[LinkScore],
    left_rows: np.ndarray,
    right_rows: np.ndarray,
    is_symmetric: bool,
) -> np.ndarray:
    """Compute the degrees and scores of N pairs, with shape (N, feature_count).

    Each score is also given relative to the best candidate at each end. If `is_symmetric`, the
    features do not depend on which end is the left one.
    """

    def order_ends(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return np.sort([left, right], axis=0) if is_symmetric else np.stack([left, right])

    def iterate_columns() -> Iterator[np.ndarray]:
        degrees = adjacency.sum(axis=1)[left_rows], adjacency.sum(axis=0)[right_rows]
        yield from np.log1p(order_ends(*degrees))
        for left, right, _ in scores:
            values = compute_pair_products(left, right, left_rows, right_rows)
            if is_symmetric and left is not right:
                values += compute_pair_products(left, right, right_rows, left_rows)
            yield values
            left_maxima = np.full(adjacency.shape[0], 1e-9, np.float32)
            right_maxima = left_maxima if is_symmetric else np.full(adjacency.shape[1], 1e-9)
            np.maximum.at(left_maxima, left_rows, values)
            np.maximum.at(right_maxima, right_rows, values)
            values = values.clip(min=0)
            yield from order_ends(
                values / left_maxima[left_rows], values / right_maxima[right_rows]
            )

    return np.stack(list(iterate_columns()), axis=1, dtype=np.float32)
