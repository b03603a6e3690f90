"""Detection of an annotator's fallback: one answer that it gives whenever it does not know.

A language model may answer the first class, or the empty set, for half of the nodes. Its other
answers are useful, so it must not be ignored, but the fallback answers bias the classifier.

Let a be the annotator's most frequent answer, with the share s of its unchecked answers. Each node
gets the score -|prediction - a|² from the reference classifier. The fraction of the answers a that
are right is estimated twice, and the larger estimate p counts:

- the share of a among the trusted labels, divided by s;
- (m - m0) / (m1 - m0), with m the mean score of the answers a, m0 that of the other answers and m1
  that of the trusted labels a (Bella et al. 2010). This one does not depend on the class shares.

If p is low, the annotator falls back with the probability f = s (1 - p) / (1 - p s). Without
those, a fraction p (1 - f) of the answers a would remain. That many are kept, by highest score.
"""

import numpy as np

MIN_ANSWER_COUNT, MIN_SHARE = 20, 0.3
"""A less frequent answer biases the classifier little."""
MIN_TRUSTED_COUNT = 3
"""With fewer trusted labels a, their held-out predictions say nothing about a."""
MAX_PRECISION = 0.8
"""An answer that is right more often than this is not a fallback."""


def find_fallback_answers(
    answers: np.ndarray,
    predictions: np.ndarray,
    trusted_labels: np.ndarray,
    trusted_predictions: np.ndarray,
) -> np.ndarray:
    """Mark the answers of one annotator that are probably fallbacks.

    Args:
        answers: Its unchecked answers, shape (A, C).
        predictions: The reference's predictions of their nodes, shape (A, C).
        trusted_labels: Shape (T, C).
        trusted_predictions: The reference's held-out predictions of their nodes, shape (T, C).

    Returns:
        A mask of shape (A,).
    """
    is_fallback = np.zeros(len(answers), bool)
    distinct, counts = np.unique(answers, axis=0, return_counts=True)
    if len(distinct) < 2 or counts.max() < max(MIN_ANSWER_COUNT, MIN_SHARE * len(answers)):
        return is_fallback
    mode = distinct[counts.argmax()]
    is_mode, is_trusted_mode = ((rows == mode).all(axis=1) for rows in (answers, trusted_labels))
    share, scores = is_mode.mean(), -np.square(predictions - mode).sum(axis=1)
    precision = (is_trusted_mode.sum() + 1) / (len(trusted_labels) + 2) / share
    if is_trusted_mode.sum() >= MIN_TRUSTED_COUNT:
        trusted_scores = -np.square(trusted_predictions[is_trusted_mode] - mode).sum(axis=1)
        baseline = scores[~is_mode].mean()
        if (contrast := trusted_scores.mean() - baseline) > 0:
            precision = max(precision, (scores[is_mode].mean() - baseline) / contrast)
    if precision < MAX_PRECISION:
        fallback_rate = share * (1 - precision) / (1 - precision * share)
        (indices,) = np.nonzero(is_mode)
        dropped_count = round(len(indices) * (1 - precision * (1 - fallback_rate)))
        is_fallback[indices[np.argsort(scores[indices], kind="stable")[:dropped_count]]] = True
    return is_fallback
