"""Sparse TF-IDF representations of table cells, for comparing records."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction import FeatureHasher
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer

HASH_COLUMNS = 2**20
"""Few enough for cheap column operations, and enough for collisions to be rare."""
_WORD = re.compile(r"[^\W_]+")


class TokenCounts(NamedTuple):
    """Counts of three kinds of token, each of shape (row_count, `HASH_COLUMNS`)."""

    words: sparse.csr_array
    trigrams: sparse.csr_array
    codes: sparse.csr_array
    """Tokens that contain a digit, without punctuation, so that `PS-LX350` equals `pslx350`."""


def format_cells(column: pd.Series) -> pd.Series:
    """Convert cells to text. 39.0 becomes `39`, `9,95` becomes `9.95`, and `NA` is empty."""
    texts = column.astype("string").fillna("").str.strip()
    texts = texts.str.replace(r"^(?:NA|NaN|NULL|null|#?N/A)$", "", regex=True)
    texts = texts.str.replace(r"^(-?\d+),(\d\d?)$", r"\1.\2", regex=True)
    return texts.str.replace(r"^(-?\d+)\.0*$", r"\1", regex=True)


def count_tokens(texts: pd.Series) -> TokenCounts:
    """Count the tokens of each text, ignoring case and accents."""
    vectorizer = CountVectorizer(token_pattern=r"\S+", strip_accents="unicode", dtype=np.float32)
    # The extra text keeps the vocabulary non-empty.
    term_counts = sparse.csr_array(vectorizer.fit_transform([*texts.tolist(), "."]))[:-1]
    terms = [_WORD.findall(term) for term in vectorizer.get_feature_names_out()]

    def expand_terms(split: Callable[[list[str]], Iterable[str]]) -> sparse.csr_array:
        """Each distinct term is split once, however many rows contain it."""
        hasher = FeatureHasher(
            HASH_COLUMNS, input_type="string", dtype=np.float32, alternate_sign=False
        )
        return term_counts @ sparse.csr_array(hasher.transform(map(split, terms)))

    return TokenCounts(
        expand_terms(list), expand_terms(_split_trigrams), expand_terms(_extract_code)
    )


def _split_trigrams(words: list[str]) -> list[str]:
    padded = f" {''.join(words)} "
    return [padded[start : start + 3] for start in range(len(padded) - 2)]


def _extract_code(words: list[str]) -> list[str]:
    code = "".join(words)
    return [code] if any(map(str.isdigit, code)) else []


def sum_token_counts(columns: Sequence[TokenCounts]) -> TokenCounts:
    """Add the counts of several columns, which gives those of the whole rows."""
    return TokenCounts(*(sum(counts[1:], counts[0]) for counts in zip(*columns, strict=True)))


def compute_tf_idf(counts: sparse.csr_array, is_sublinear: bool = True) -> sparse.csr_array:
    """Weight `counts` by idf, with 1 + log tf if `is_sublinear`, and scale rows to unit length.

    Empty columns are dropped, since most hash columns are, and each would cost time later.
    """
    is_used = np.zeros(counts.shape[1], bool)
    is_used[0] = is_used[counts.indices] = True
    counts = counts[:, np.flatnonzero(is_used)]
    vectors = sparse.csr_array(TfidfTransformer(sublinear_tf=is_sublinear).fit_transform(counts))
    vectors.sort_indices()
    return vectors
