"""The inputs of `planning`, derived from a job's classifier and labels."""

import math
from typing import NamedTuple

import numpy as np

from alenv.classifiers.selection_bias import compute_confidence_gap
from alenv.core import outputs
from alenv.core.certification import planning
from alenv.core.certification.assessment import Assessment
from alenv.core.view import View
from alenv.utils.arrays import sample_rows

MAX_PLANNING_ROWS = 20_000
MIN_ERRORS_PER_TRAINING_SET = 0.25
"""L labels cannot show an error rate far below 1 / L, so this over L is added to it."""
RESERVED_ERROR_FRACTION = 0.01
"""The part of the allowed errors that an audit leaves for skips that no earlier skip predicts."""
OVERCONFIDENCE_SIGMAS = 2
SCALE_PER_GAP = 0.6
"""The scale is 1 for random labels, and falls by this many nats per unit of confidence gap."""


class Beliefs(NamedTuple):
    """The arguments of `planning.plan_audit`, for an audit of the rows that are open now."""

    error_probabilities: np.ndarray
    scales: np.ndarray
    skip_rate: float
    error_limit: int
    failure_probability: float

    @property
    def is_auditable(self) -> bool:
        return 0 <= self.error_limit < len(self.error_probabilities)

    def calibrate(self, view: View) -> Beliefs:
        """Raise the scales if the classifier is overconfident, or its labels are not hard rows.

        The prior scales assume the underconfidence that comes from calibrating on hard rows.
        """
        task, is_trusted = view.task, ~view.mask[view.labelled]
        if not is_trusted.any():
            return self
        held_out = task.select_named_columns(outputs.predict_held_out(view)[is_trusted])
        labels = view.soft_labels[is_trusted, : held_out.shape[1]] > 0.5
        observed = (task.mark_predicted_classes(held_out) != labels).any(axis=1).sum()
        expected = task.compute_error_probabilities(held_out).sum() + MIN_ERRORS_PER_TRAINING_SET
        unlabelled_error = self.error_probabilities.mean() if len(self.error_probabilities) else 0
        gap = compute_confidence_gap(1 - unlabelled_error, 1 - expected / len(labels))
        factor = max(np.exp(-SCALE_PER_GAP * max(gap, 0)) / planning.MEDIAN_SCALE, 1)
        if observed > expected + OVERCONFIDENCE_SIGMAS * max(expected, 1) ** 0.5:
            factor *= observed / expected
        return self._replace(scales=self.scales * factor)


def predict_open_sample(assessment: Assessment, view: View) -> tuple[np.ndarray, np.ndarray]:
    """Return a uniform sample of the open rows, and their unrefined predictions."""
    rows = np.flatnonzero(assessment.is_open)
    rows = rows[sample_rows(len(rows), MAX_PLANNING_ROWS)]
    return rows, outputs.predict_rows(view, rows, refine=False)


def build_beliefs(
    assessment: Assessment, rows: np.ndarray, probabilities: np.ndarray, failure_probability: float
) -> Beliefs:
    """Describe a new audit of the open rows.

    Args:
        assessment: The job's state.
        rows: All open rows, or a uniform sample of them.
        probabilities: Shape (len(rows), class_count): their predictions.
        failure_probability: The new audit's share.
    """
    task = assessment.user_labels.task
    open_count, label_count = int(assessment.is_open.sum()), int(assessment.is_labelled.sum())
    errors = resample_descending(task.compute_error_probabilities(probabilities), open_count)
    unexplained = MIN_ERRORS_PER_TRAINING_SET / max(label_count, 1)
    if assessment.audit and open_count:
        measured = _estimate_uncorrected_error_rate(assessment, rows, probabilities)
        unexplained = max(unexplained, measured / planning.MEDIAN_SCALE - errors.mean())

    reference_count = float(len(assessment.is_open))
    if (columns := assessment.positive_columns) is not None:
        positives = probabilities[:, columns[: probabilities.shape[1]]]
        fraction = min(positives.sum(), (positives > 0.5).sum()) / max(len(rows), 1)
        labelled_positives = assessment.user_labels.trusted.values[:, columns].sum()
        reference_count = fraction * open_count + labelled_positives
    skip_count = int(assessment.is_skipped.sum())
    allowed = assessment.max_error * reference_count - skip_count
    # The review is about as long as the training, so about as many skips are still to come.
    reserve = min(skip_count, allowed / 2) + RESERVED_ERROR_FRACTION * allowed
    return Beliefs(
        planning.add_unexplained_errors(errors, unexplained),
        planning.infer_scales(),
        skip_count / max(skip_count + label_count, 1),
        math.floor(allowed - reserve),
        failure_probability,
    )


def resample_descending(values: np.ndarray, count: int) -> np.ndarray:
    """Return `count` evenly spaced quantiles of `values`, the largest first."""
    return np.sort(values)[::-1][np.arange(count) * len(values) // max(count, 1)]


def _estimate_uncorrected_error_rate(
    assessment: Assessment, rows: np.ndarray, probabilities: np.ndarray
) -> float:
    """Return the errors that the current audit measured, less those that a refit could correct."""
    audit = assessment.audit
    assert audit is not None
    answered = audit.sample[assessment.is_labelled[assessment.sample_rows]]
    error_count = assessment.is_wrong[answered].sum() * len(audit.rows) / max(len(answered), 1)
    predicted = assessment.user_labels.task.mark_predicted_classes(probabilities)
    frozen = assessment.get_fixed_labels(rows)[0][:, : predicted.shape[1]] > 0
    changed_fraction = (predicted != frozen).any(axis=1).mean()
    return (error_count - assessment.is_wrong.sum()) / assessment.is_open.sum() - changed_fraction
