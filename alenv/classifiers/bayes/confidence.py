"""Corrections to the confidence of final predictions, for what held-out labels cannot show.

No correction changes a row's top class.
"""

import numpy as np
from scipy.special import expit, logit

from alenv.classifiers import missing_classes
from alenv.classifiers.bayes.fit import Fit
from alenv.classifiers.bayes.links import count_excess_errors, mix_with_uniform
from alenv.classifiers.selection_bias import (
    BINARY_OVERCONFIDENCE,
    OVERCONFIDENCE,
    compute_bias_factor,
    compute_confidence_gap,
)

MIN_FLOOR_LABELS = 50
"""From here on the default agent prefers uncertain nodes."""
HIGH_CONFIDENCE = 0.97
PRIOR_ERRORS, PRIOR_LABELS = 1, 50
"""The floor is 2% without evidence. A confidence of 0.99 needs over 50 right, confident labels."""
MAX_FLOOR = 0.2
EXPONENTS = np.linspace(0.5, 1.5, 9)
"""The inverse temperatures between which the correction of selection bias interpolates."""
OVERFITTING_LABELS = 400, 1000
"""The overconfidence from fitted kernel weights fades over this range of label counts."""
APPENDED_EXCEPTION_RATE = 0.4
"""Appended groups that are unlike every labelled one, if groups explain all the noise."""
NOT_APPENDED_ODDS = 100
"""Prior odds that the rows after the last labelled one could have been labelled."""
NOVELTY_POWER = 4
"""A row's share of the missing classes grows as this power of its novelty. 2 to 4 scored alike."""


def fit_selection_exponent(labels: np.ndarray, held_out: np.ndarray, sample: np.ndarray) -> float:
    """Find the inverse temperature that removes the `selection_bias` from the mean confidence.

    Args:
        labels: Soft labels, shape (L, C).
        held_out: Their held-out probabilities, shape (L, C).
        sample: Probabilities of n random unlabelled nodes, shape (n, C).
    """
    confidence = sample.max(axis=1).mean()
    gap = compute_confidence_gap(confidence, held_out.max(axis=1).mean())
    class_count = len(np.unique(labels.argmax(axis=1)))
    overconfidence = OVERCONFIDENCE + BINARY_OVERCONFIDENCE * (class_count == 2)
    shift = compute_bias_factor(len(labels), class_count) * gap
    shift -= np.interp(len(labels), OVERFITTING_LABELS, (overconfidence, 0))
    means = [apply_exponent(sample, exponent).max(axis=1).mean() for exponent in EXPONENTS]
    return float(np.interp(expit(logit(confidence) + shift), means, EXPONENTS))


def apply_exponent(probabilities: np.ndarray, exponent: float) -> np.ndarray:
    """Raise probabilities of shape (n, C) to `exponent`, and normalise each row."""
    powers = probabilities**exponent
    return powers / powers.sum(axis=1, keepdims=True)


def discount_appended_rows(fit: Fit, rows: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Lower the confidence in unlabelled groups that were added to the table after the labelling.

    Held-out groups do not represent them. If the labels of G groups lie within the first fraction
    f of the rows, which has the probability f^G by chance, the later rows count as appended.

    Args:
        fit: The fit to classes.
        rows: Shape (n,).
        probabilities: Their predictions, shape (n, C).
    """
    if (grouping := fit.mixture.main_grouping) is None:
        return probabilities
    end, group_count = fit.nodes.max() + 1, len(np.unique(grouping.ids[fit.nodes]))
    appended_probability = 1 / (1 + NOT_APPENDED_ODDS * (end / len(grouping.ids)) ** group_count)
    rate = APPENDED_EXCEPTION_RATE * fit.compute_group_share() * appended_probability
    weights = rate * ((rows >= end) & (fit.count_group_labels(rows) == 0))
    return mix_with_uniform(probabilities, weights[:, None])


def discount_missing_classes(
    fit: Fit, rows: np.ndarray, probabilities: np.ndarray, sample: np.ndarray
) -> np.ndarray:
    """Give declared classes without labels their share, mostly in the most novel rows.

    Args:
        fit: The fit to classes.
        rows: Shape (n,).
        probabilities: Their predictions for the declared classes, shape (n, C).
        sample: Random unlabelled rows, on which the share is estimated.
    """
    counts = fit.labels[:, : probabilities.shape[1]].sum(axis=0)
    if not (is_missing := missing_classes.mark_missing_classes(counts)).any():
        return probabilities
    embeddings = fit.mixture.feature_maps.embeddings
    novelty = missing_classes.compute_novelty(embeddings, fit.nodes, np.append(sample, rows))
    sample_novelty, row_novelty = np.split(novelty, [len(sample)])
    share = missing_classes.estimate_missing_share(counts, sample_novelty.mean()).value
    row_shares = (
        share * row_novelty**NOVELTY_POWER / (np.mean(sample_novelty**NOVELTY_POWER) + 1e-9)
    )
    return missing_classes.reserve_missing_share(probabilities, is_missing, row_shares)


def estimate_error_floor(labels: np.ndarray, held_out: np.ndarray) -> float:
    """Estimate the error rate of the most confident rows.

    Mislabelled and exceptional rows also occur far from the class boundaries. Queries avoid those
    regions, so the link's temperature cannot account for them.

    Args:
        labels: Soft labels, shape (L, C).
        held_out: Their held-out probabilities, shape (L, C).

    Returns:
        The posterior mean of the rate by which their errors exceed the predicted ones.
    """
    errors, label_count = count_excess_errors(labels, held_out.T, HIGH_CONFIDENCE)
    return min((float(errors) + PRIOR_ERRORS) / (label_count + PRIOR_LABELS), MAX_FLOOR)


def apply_error_floor(probabilities: np.ndarray, floor: float) -> np.ndarray:
    """Raise an error probability e to about e + floor exp(-e / (2 floor)).

    This keeps each row's class and the order of the confidences, and barely changes low ones.

    Args:
        probabilities: Shape (n, C), with C > 1.
        floor: The error probability of a row that had none; above 0.
    """
    uniform, errors = 1 / probabilities.shape[1], 1 - probabilities.max(axis=1, keepdims=True)
    weights = floor / (1 - uniform) * np.exp(-errors / (2 * floor))
    return mix_with_uniform(probabilities, weights)
