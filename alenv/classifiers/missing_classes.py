"""The share of the nodes whose class is declared but has no label.

Such a class is either rare or was omitted from the labels. If it was omitted, it may be as common
as a labelled class, and its nodes are further from the labels than the labels are from each other.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, ndtri, softmax

from alenv.utils.arrays import compute_nearest_squared_distance, sample_rows

MAX_REFERENCE_LABELS, MAX_NODE_SAMPLE = 2000, 2000
NOVELTY_PER_SHARE = 0.25
"""An omitted class raises the mean novelty above one half by this times its share of the nodes."""
ORDINARY_CLASS_ODDS = 100
"""Prior odds that a class is like the labelled ones, against being omitted. Being absent from the
graph is as likely as being omitted."""
SHARE_CONCENTRATION, SHARE_QUANTILES = 5, np.linspace(0.01, 0.99, 50)
"""The Dirichlet parameter of each class in the prior on the omitted share, and its grid."""
MAX_SHARE_FACTOR = 1.5
"""The upper limit is at most this times the prior mean of the omitted share."""
UPPER_Z_SCORE = float(ndtri(0.95))


class MissingShare(NamedTuple):
    """The posterior mean of the share, and the upper limit of its 90% interval."""

    value: float
    high: float


def mark_missing_classes(class_counts: np.ndarray) -> np.ndarray:
    """Mark the classes whose soft labels, summed in `class_counts`, amount to no label."""
    return class_counts < 0.5


def compute_novelty(embeddings: np.ndarray, labelled: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Rank each row's distance to its nearest label among the labels' distances to each other.

    Args:
        embeddings: Shape (N, D).
        labelled: Labelled rows, shape (L,).
        rows: Shape (n,).

    Returns:
        Ranks from 0 to 1, shape (n,). They are uniform if the labels are a random sample.
    """
    from scipy.spatial import distance

    centres = np.asarray(embeddings[labelled[sample_rows(len(labelled), MAX_REFERENCE_LABELS)]])
    between_labels = distance.cdist(centres, centres, "sqeuclidean")
    np.fill_diagonal(between_labels, np.inf)
    distances = compute_nearest_squared_distance(np.asarray(embeddings[rows]), centres)
    return np.searchsorted(np.sort(between_labels.min(axis=1)), distances) / len(centres)


def estimate_missing_share(class_counts: np.ndarray, mean_novelty: float) -> MissingShare:
    """Estimate the share of some unlabelled nodes that belongs to the classes without labels.

    Args:
        class_counts: Label count of each declared class, shape (C,).
        mean_novelty: The mean of `compute_novelty` over those nodes.
    """
    is_missing, label_count = mark_missing_classes(class_counts), class_counts.sum()
    if not is_missing.any() or is_missing.all():
        return MissingShare(0.0, 0.0)
    counts = class_counts[~is_missing]
    omitted_count = is_missing.sum() * np.median(counts)
    prior_mean = omitted_count / (omitted_count + label_count)
    concentrations = (
        SHARE_CONCENTRATION * len(class_counts) * np.array([prior_mean, 1 - prior_mean])
    )
    shares = np.append(betaincinv(*concentrations.clip(1), SHARE_QUANTILES), 0)

    # A class with an expected count of k has no label with probability exp(-k).
    not_omitted_odds = 1 + ORDINARY_CLASS_ODDS * np.exp(-counts).mean()
    log_posterior = np.log(np.where(shares > 0, 1 / len(SHARE_QUANTILES), not_omitted_odds))
    high = min(MAX_SHARE_FACTOR * prior_mean, 1)
    # One labelled class cannot show that classes differ in their embeddings at all.
    if len(counts) > 1:
        # The mean of uniform ranks, of which mutual nearest neighbours make a third redundant.
        excess, std = mean_novelty - 0.5, (8 * label_count) ** -0.5
        log_posterior -= ((excess - NOVELTY_PER_SHARE * shares) / std) ** 2 / 2
        # Queries spread the labels out, so a negative excess is no evidence against an omission.
        high = min(high, (max(excess, 0) + UPPER_Z_SCORE * std) / NOVELTY_PER_SHARE)
    value = float(shares @ softmax(log_posterior))
    return MissingShare(value, float(max(high, value)))


def reserve_missing_share(
    probabilities: np.ndarray, is_missing: np.ndarray, row_shares: np.ndarray
) -> np.ndarray:
    """Move a share of each row's probability to the missing classes, keeping its top class.

    Args:
        probabilities: Shape (n, C).
        is_missing: Shape (C,), with at least one class set.
        row_shares: Shape (n,).
    """
    target = is_missing / is_missing.sum()
    lead = probabilities.max(axis=1) - probabilities[:, is_missing].max(axis=1)
    # At lead / (lead + target) a missing class would tie with the top class.
    weights = np.minimum(row_shares, 0.99 * lead / (lead + target.max()))[:, None]
    return probabilities + weights * (target - probabilities)
