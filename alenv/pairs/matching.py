"""Candidate pairs of records, and the features that compare them."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import linear_sum_assignment

from alenv.graph.pair_set import MATCH, PairEndpoint, PairSet
from alenv.graph.rivals import compute_rival_maxima
from alenv.pairs.construction import deduplicate_pairs
from alenv.pairs.search import (
    Vectors,
    compute_pair_products,
    find_top_products,
    rank_within_groups,
)
from alenv.pairs.text_vectors import (
    TokenCounts,
    compute_tf_idf,
    count_tokens,
    format_cells,
    sum_token_counts,
)
from alenv.utils.errors import InputError, make_unknown_name_error
from alenv.utils.memory import validate_memory

type TextEncoder = Callable[[np.ndarray], np.ndarray]

SHORTLIST_FACTOR = 3
"""The index returns partial scores, so this many times the candidates are scored exactly."""
REVERSE_FRACTION = 0.3
"""Each right row also keeps this fraction of `candidate_count`, so that it is in some pair."""
CLOSE_SIMILARITY, MAX_CLOSE_PAIRS = 0.5, 100_000
"""Records this similar are candidates beyond `candidate_count`, for large duplicate clusters."""
MIN_COLUMN_SIMILARITY = 0.3
"""Columns with different names are paired if the cosine of their word counts is this large."""
MIN_NUMERIC_FRACTION = 0.9
"""A column is also compared as numbers if this fraction of its non-empty cells are numbers."""
MAX_LOG_RATIO = 3
"""Numbers that differ by a factor of e^3 = 20 are as different as any."""
FEATURES_PER_FIELD = 16
"""Upper bound, for the memory check."""


class _Field(NamedTuple):
    """One column, or the whole row, for the left rows followed by the right rows."""

    texts: pd.Series
    counts: TokenCounts


def compare_records(
    left: PairEndpoint,
    right: PairEndpoint,
    columns: Mapping[str, str],
    candidate_count: int,
    text_encoder: TextEncoder | None,
) -> tuple[PairSet, np.ndarray]:
    """Find candidate matches and compute their features.

    Args:
        left: The left records, with the columns to compare in `table`.
        right: The right records, or `left` itself to find duplicates within it.
        columns: Left column names mapped to right ones, where they are not to be inferred.
        candidate_count: Nearest right records for each left record.
        text_encoder: Sentence model that maps texts to unit vectors.

    Returns:
        The N candidate pairs, and features of shape (N, feature_count) that start with the prior
        log odds of a match.

    Raises:
        InputError: If a column is unknown, or no two records share a token.
    """
    assert left.table is not None and right.table is not None
    tables = [table.apply(format_cells) for table in (left.table, right.table)]
    column_pairs = _pair_columns(tables[0], tables[1], columns)
    fields = _tokenise_fields(tables[:1] if right is left else tables, column_pairs)
    right_offset = 0 if right is left else len(left.ids)
    whole_row = _Field(
        fields[0].texts.str.cat([field.texts for field in fields[1:]] or [fields[0].texts], " "),
        sum_token_counts([field.counts for field in fields]),
    )

    tf_idf = [compute_tf_idf(counts) for counts in whole_row.counts[:2]]
    vectors = sparse.hstack(tf_idf, format="csr") * np.float32(0.5**0.5)
    del tf_idf
    left_rows, right_rows = _find_candidates(vectors, len(left.ids), right_offset, candidate_count)
    if not len(left_rows):
        raise InputError("No two records share a word or three letters, so none can match.")
    pair_set = PairSet(MATCH, left, right, left_rows, right_rows, column_pairs)
    feature_count = FEATURES_PER_FIELD * (len(column_pairs) + 1)
    validate_memory(
        2 * 4 * len(left_rows) * feature_count,
        f"Comparing {len(column_pairs)} columns of {len(left_rows):,} candidate pairs",
        "Ignore some columns, or lower candidate_count.",
    )
    rows = left_rows, right_rows + right_offset
    features = [_compute_prior_log_odds(pair_set, compute_pair_products(vectors, vectors, *rows))]
    del vectors
    for field in (whole_row, *fields[: len(column_pairs)]):
        features += _compare_field(field, pair_set, rows, text_encoder)
    return pair_set, np.stack(features, dtype=np.float32).T


def _pair_columns(
    left: pd.DataFrame, right: pd.DataFrame, columns: Mapping[str, str]
) -> tuple[tuple[str, str], ...]:
    """Pair columns as given, then by name, then by the words that they contain."""
    for names, table, side in ((columns, left, "left"), (columns.values(), right, "right")):
        for name in set(names) - set(table):
            raise make_unknown_name_error(f"column of the {side} table", name, table)
    pairs = dict(columns)
    for key in (str, str.casefold):
        right_names = {key(name): name for name in right if name not in pairs.values()}
        for name in left:
            if name not in pairs and key(name) in right_names:
                pairs[name] = right_names.pop(key(name))
    unpaired_left = [name for name in left if name not in pairs]
    unpaired_right = [name for name in right if name not in pairs.values()]
    if unpaired_left and unpaired_right:
        sample = [left[name] for name in unpaired_left] + [right[name] for name in unpaired_right]
        texts = pd.Series([" ".join(column[:: len(column) // 5000 + 1]) for column in sample])
        profiles = compute_tf_idf(count_tokens(texts).words)
        similarity = (profiles[: len(unpaired_left)] @ profiles[len(unpaired_left) :].T).toarray()
        for row, column in zip(*linear_sum_assignment(similarity, maximize=True), strict=True):
            if similarity[row, column] >= MIN_COLUMN_SIMILARITY:
                pairs[unpaired_left[row]] = unpaired_right[column]
    return tuple((name, pairs[name]) for name in left if name in pairs)


def _tokenise_fields(
    tables: list[pd.DataFrame], column_pairs: tuple[tuple[str, str], ...]
) -> list[_Field]:
    """Return one field for each pair of columns, then one for all unpaired columns together."""
    columns = [[table[names[side]] for side, table in enumerate(tables)] for names in column_pairs]
    unpaired = [
        table.drop(columns=[names[side] for names in column_pairs])
        for side, table in enumerate(tables)
    ]
    if any(table.shape[1] for table in unpaired):
        empty = [pd.Series("", table.index, dtype="string") for table in unpaired]
        columns.append(
            [
                sum((table[name] + " " for name in table), start)
                for table, start in zip(unpaired, empty, strict=True)
            ]
        )
    texts = [pd.concat(sides, ignore_index=True) for sides in columns]
    return [_Field(column, count_tokens(column)) for column in texts]


def _find_candidates(
    vectors: sparse.csr_array, left_count: int, right_offset: int, candidate_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the left and right rows of the nearest records by whole-row cosine similarity."""
    is_one_table = right_offset == 0
    left, right = vectors[:left_count], vectors[right_offset:]

    def search(queries: Vectors, index: Vectors, count: int) -> np.ndarray:
        # A small table can afford a long shortlist, which its large clusters need.
        length = max(SHORTLIST_FACTOR * count, min(MAX_CLOSE_PAIRS // queries.shape[0], 10 * count))
        pairs = np.stack(find_top_products(queries, index, length + is_one_table).nonzero())
        pairs = pairs[:, pairs[0] != pairs[1]] if is_one_table else pairs
        similarity = compute_pair_products(queries, index, *pairs)
        keep_mask = rank_within_groups(pairs[0], similarity) < count
        (close,) = np.nonzero(~keep_mask & (similarity >= CLOSE_SIMILARITY))
        keep_mask[close[np.argsort(-similarity[close], kind="stable")[:MAX_CLOSE_PAIRS]]] = True
        return pairs[:, keep_mask]

    pairs = search(left, right, candidate_count)
    if not is_one_table:
        reverse_count = int(np.ceil(REVERSE_FRACTION * candidate_count))
        pairs = np.hstack([pairs, search(right, left, reverse_count)[::-1]])
    return deduplicate_pairs(pairs[0], pairs[1], is_one_table)


def _compute_prior_log_odds(pair_set: PairSet, similarity: np.ndarray) -> np.ndarray:
    """Guess the log odds of a match from the whole-row similarity s, before any label.

    Between two tables a record usually has one match, so the margins l1 and l2 over the best rival
    at each end count too: 6 (s - 0.4) + 8 (l1 + l2). Within one table it is 12 (s - 0.6). These
    only choose the first queries; the classifier refits the slope and the offset.
    """
    if pair_set.has_one_node_type:
        return 12 * (similarity - 0.6)
    margins = (similarity - compute_rival_maxima(pair_set, similarity)).clip(max=0.25)
    return 6 * (similarity - 0.4) + 8 * margins.sum(axis=0)


def _compare_field(
    field: _Field,
    pair_set: PairSet,
    rows: tuple[np.ndarray, np.ndarray],
    text_encoder: TextEncoder | None,
) -> Iterator[np.ndarray]:
    """Yield feature columns that compare one field at the two ends of each pair."""
    is_filled = (field.texts != "").to_numpy(bool)
    both_filled = is_filled[rows[0]] & is_filled[rows[1]]
    yield both_filled
    numbers = pd.to_numeric(field.texts, errors="coerce").to_numpy(float, na_value=np.nan)
    is_number = np.isfinite(numbers)
    if is_number.sum() >= MIN_NUMERIC_FRACTION * is_filled.sum():
        unit = (
            np.median(abs(numbers[is_number & (numbers != 0)])) if numbers[is_number].any() else 1
        )
        # arcsinh is a logarithm from a hundredth of the median on, and accepts any sign.
        logs = np.arcsinh(np.where(is_number, numbers, 0) * (100 / unit))
        both_numbers = is_number[rows[0]] & is_number[rows[1]]
        yield both_numbers * np.minimum(abs(logs[rows[0]] - logs[rows[1]]), MAX_LOG_RATIO)
        yield both_numbers & (numbers[rows[0]] == numbers[rows[1]])
        trigrams = compute_tf_idf(field.counts.trigrams)
        yield compute_pair_products(trigrams, trigrams, *rows)
        return

    words, trigrams, codes = map(compute_tf_idf, field.counts)
    representations: list[Vectors] = [words, trigrams, codes]
    if text_encoder and is_filled.any():
        representations.append(text_encoder(field.texts.to_numpy(object)))
    for vectors in representations:
        similarity = compute_pair_products(vectors, vectors, *rows).clip(min=0)
        yield similarity
        yield from similarity - compute_rival_maxima(pair_set, similarity)
    has_code = np.diff(codes.indptr) > 0
    yield has_code[rows[0]] & has_code[rows[1]]
    # The fraction of one record's squared word weights that the other contains.
    weights, presence = words.power(2), words.sign()
    containment = np.stack(
        [compute_pair_products(weights, presence, *r) for r in (rows, rows[::-1])]
    )
    yield from np.sort(containment, axis=0) if pair_set.has_one_node_type else containment
