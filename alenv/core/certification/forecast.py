"""Forecasts of the labels that a job still needs, during training and during an audit."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from alenv.core.certification import planning
from alenv.core.certification.assessment import Assessment
from alenv.core.certification.beliefs import (
    MIN_ERRORS_PER_TRAINING_SET,
    build_beliefs,
    predict_open_sample,
    resample_descending,
)
from alenv.core.certification.planning import CostDistribution, LabelForecast
from alenv.core.view import View

LEARNING_CURVE_EXPONENTS = 0.15, 0.6
"""The error rate falls as the label count to minus the first power. The second gives the lower
limit of the forecast."""
GROUP_LEARNING_CURVE_EXPONENTS = 0.7, 1.2
"""The same while large groups lack a label: the classifier has yet to learn how pure they are."""
MIN_GROUP_SIZES = (2, 4, 8, 16, 64, 256)


def forecast_training(
    assessment: Assessment, view: View, failure_probability: float
) -> LabelForecast | None:
    """Predict the labels of further training, an audit and its review.

    Args:
        assessment: The job's state, without an audit.
        view: The fit to its labels.
        failure_probability: The next audit's share.

    Returns:
        The forecast, whose upper limit assumes that only labels in new groups help the classifier.
        None if no audit is possible.
    """
    rows, probabilities = predict_open_sample(assessment, view)
    beliefs = build_beliefs(assessment, rows, probabilities, failure_probability).calibrate(view)
    if not beliefs.is_auditable:
        return None
    errors = view.task.compute_error_probabilities(probabilities)
    options = [(0, beliefs)]
    for count, remaining in _assume_group_labels(assessment, view, rows, errors):
        remaining = resample_descending(remaining, len(beliefs.error_probabilities))
        unexplained = MIN_ERRORS_PER_TRAINING_SET / (len(view.labelled) + count)
        remaining = planning.add_unexplained_errors(remaining, unexplained)
        options.append((count, beliefs._replace(error_probabilities=remaining)))
    costs = [planning.plan_audit(*option).cost.add_labels(count) for count, option in options]
    best_index = int(np.argmin([cost.mean for cost in costs]))
    (group_count, beliefs), cost = options[best_index], costs[best_index]

    # About half of all labels are for training.
    growth = max(1, (len(view.labelled) + cost.mean) / 2 / len(view.labelled))
    exponents = GROUP_LEARNING_CURVE_EXPONENTS if group_count else LEARNING_CURVE_EXPONENTS
    expected, optimistic = (
        planning.plan_audit(*beliefs._replace(scales=beliefs.scales / growth**exponent)).cost
        for exponent in exponents
    )
    value, low = group_count + round(expected.mean), group_count + optimistic.to_forecast().low
    return LabelForecast(value, min(low, value), max(cost.to_forecast().high, value))


def _assume_group_labels(
    assessment: Assessment, view: View, rows: np.ndarray, errors: np.ndarray
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield counts of further labels, one in each large group, with the `errors` that remain.

    A row of such a group is then at most as uncertain as the mean row of the labelled groups.
    """
    if (groups := view.prediction.groups) is None:
        return
    sizes = np.bincount(groups[assessment.is_open], minlength=len(groups))
    sizes[groups[assessment.is_labelled]] = 0
    if not (is_covered := sizes[groups[rows]] == 0).any():
        return
    reduced = np.minimum(errors, errors[is_covered].mean())
    for min_size in MIN_GROUP_SIZES:
        if count := int((sizes >= min_size).sum()):
            yield count, np.where(sizes[groups[rows]] >= min_size, reduced, errors)


def forecast_looks(assessment: Assessment) -> list[CostDistribution]:
    """Predict the labels that complete the job with each look of the current audit."""
    audit, is_labelled, is_skipped = assessment.audit, assessment.is_labelled, assessment.is_skipped
    assert audit is not None
    is_unfrozen = ~is_labelled & ~assessment.has_frozen_label
    slack = assessment.allowed_error_count - audit.error_limit - (is_unfrozen & is_skipped).sum()
    masks = is_labelled[audit.rows], assessment.is_wrong, is_skipped[audit.rows]
    costs = (
        planning.forecast_audit(replace(audit, look_index=index), *masks, int(slack))
        for index in range(len(audit.looks))
    )
    return [cost.add_labels(int((is_unfrozen & ~is_skipped).sum())) for cost in costs]
