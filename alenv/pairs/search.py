"""Scores of the form left[i] . right[j]: the best j for each i, and the score of given pairs."""

import numpy as np
from scipy import sparse
from sklearn.neighbors import NearestNeighbors
from sparse_dot_topn import sp_matmul_topn

type Vectors = np.ndarray | sparse.csr_array

MAX_POSTINGS = 20_000
"""Index entries that one query may visit. The bound makes the search linear in the row count."""
CHUNK_ENTRIES = 2**22
"""Matrix entries gathered at once, which bounds the temporary memory to about 50 MB."""


def find_top_products(left: Vectors, right: Vectors, count: int) -> sparse.csr_array:
    """Find, for each row of `left`, the rows of `right` with the largest inner products.

    Sparse rows are looked up in an inverted index by their rarest columns, up to `MAX_POSTINGS`
    entries, so the products are partial sums for rows with many common columns. Dense rows must
    have unit length, and are searched exactly.

    Args:
        left: Queries of shape (left_count, dimension).
        right: Vectors of shape (right_count, dimension).
        count: Maximum number of results for each query.

    Returns:
        Matrix of shape (left_count, right_count) that holds the positive products found.
    """
    count = min(count, right.shape[0])
    if isinstance(left, np.ndarray):
        index = NearestNeighbors(n_neighbors=count, algorithm="brute").fit(right)
        products = sparse.csr_array(index.kneighbors_graph(left, mode="distance"))
        products.data = np.maximum(1 - products.data**2 / 2, 0)
    else:
        postings = sparse.csr_matrix(right.T, dtype=np.float32)
        queries = _keep_rarest_columns(left, np.diff(postings.indptr))
        products = sparse.csr_array(sp_matmul_topn(queries, postings, count, threshold=0.0))
    products.eliminate_zeros()
    return products


def _keep_rarest_columns(rows: sparse.csr_array, posting_counts: np.ndarray) -> sparse.csr_matrix:
    """Keep each row's rarest columns until their posting lists total `MAX_POSTINGS` entries."""
    order = np.argsort(posting_counts, kind="stable")
    sorted_rows = sparse.csr_array(rows[:, order], dtype=np.float32)
    sorted_rows.sort_indices()
    totals = np.concatenate([[0], np.cumsum(posting_counts[order][sorted_rows.indices])])
    row_starts = np.repeat(totals[sorted_rows.indptr[:-1]], np.diff(sorted_rows.indptr))
    sorted_rows.data[totals[:-1] - row_starts >= MAX_POSTINGS] = 0
    sorted_rows.eliminate_zeros()
    return sparse.csr_matrix(sorted_rows[:, np.argsort(order)])


def compute_pair_products(
    left: Vectors, right: Vectors, left_rows: np.ndarray, right_rows: np.ndarray
) -> np.ndarray:
    """Compute left[left_rows[k]] . right[right_rows[k]] for each pair k."""
    entries_per_pair = sum(vectors.size / vectors.shape[0] for vectors in (left, right))
    chunk_size = max(int(CHUNK_ENTRIES / (entries_per_pair + 1)), 1)
    products = np.empty(len(left_rows), np.float32)
    for start in range(0, len(products), chunk_size):
        chunk = slice(start, start + chunk_size)
        products[chunk] = (left[left_rows[chunk]] * right[right_rows[chunk]]).sum(axis=1)
    return products


def rank_within_groups(groups: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return each score's rank in its group, from 0 for the largest."""
    order = np.lexsort((-scores, groups))
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return ranks
