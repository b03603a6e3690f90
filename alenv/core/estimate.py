"""Collection of the evidence from which a task estimates the score of its predictions."""

import numpy as np

from alenv.classifiers.missing_classes import MAX_NODE_SAMPLE, compute_novelty
from alenv.core import outputs
from alenv.core.estimators import Estimate, Evidence
from alenv.core.view import View
from alenv.utils.arrays import sample_rows
from alenv.utils.errors import InputError

MAX_TARGET_ROWS = 20_000
"""A larger sample would change no printed digit."""
OUTLIER_Z_SCORE = 5
"""The classifier discounts a number with a larger residual, so it is no evidence either."""
PREQUENTIAL_FRACTION, MAX_PREQUENTIAL_LABELS = 0.8, 500
"""Of the labels, the last. The first had too few before them to be informative."""


def estimate_performance(view: View, rows: np.ndarray | None, refine: bool) -> Estimate:
    """Estimate the score of the predictions from the labels alone.

    Args:
        view: A single episode on a whole graph, with at least one label.
        rows: The estimate is for the unlabelled among these rows; None is all rows.
        refine: As in `outputs`.

    Raises:
        InputError: If no label can serve as evidence, or all of `rows` are labelled.
    """
    is_target = view.mask & ~view.known_mask
    targets = np.flatnonzero(is_target) if rows is None else np.unique(rows[is_target[rows]])
    if not len(targets) and rows is not None:
        raise InputError("estimate() requires at least one unlabelled node among `nodes`.")
    # With every node labelled, the estimate is for further nodes like them.
    sampled = (
        view.labelled if not len(targets) else targets[sample_rows(len(targets), MAX_TARGET_ROWS)]
    )
    prediction, log = outputs.get_prediction(view, refine), view.episode_state.annotations
    indices = _select_evidence(view)
    is_verified = len(indices) > 0
    indices = indices if is_verified else np.arange(len(view.labelled))
    if (z_scores := prediction.loo_z_scores) is not None:
        indices = indices[~(abs(z_scores[indices]) > OUTLIER_Z_SCORE)]
    held_out, weights = outputs.predict_held_out(view, refine)[indices], np.ones(len(indices))
    group_sizes = np.ones(len(sampled))
    if prediction.groups is not None and prediction.group_loo_predictions is not None:
        groups = prediction.groups
        weights = _weight_by_group(groups, view.labelled[indices], view.labelled, sampled)
        held_out = np.concatenate([held_out, prediction.group_loo_predictions[indices]])
        is_used = weights > 0
        held_out, weights = held_out[is_used], weights[is_used]
        indices = np.tile(indices, 2)[is_used]
        group_sizes = np.bincount(groups[targets], minlength=len(groups))[groups[sampled]].clip(1)

    predicted = view.task.trim_columns(prediction.get_probabilities(sampled))
    is_settled = log.settled if rows is None else log.settled & np.isin(log.nodes, rows)
    evidence = Evidence(
        held_out=outputs.calibrate(view, held_out, refine),
        labels=view.soft_labels[indices],
        weights=weights,
        is_verified=is_verified,
        predictions=np.asarray(outputs.calibrate(view, predicted, refine), np.float64),
        group_sizes=group_sizes,
        target_count=len(targets),
        training_labels=view.soft_labels,
        trusted_counts=log.values[is_settled].sum(axis=0),
        is_self_calibrated=prediction.loo_predictions is not None and not view.verdict,
        predict_prequential=lambda: _predict_prequential(view),
        measure_novelty=lambda: _measure_novelty(view, sampled),
    )
    return view.task.estimate_score(evidence, view.graph)


def _select_evidence(view: View) -> np.ndarray:
    """Return the indices of the labelled nodes that have a trusted label or several answers.

    A lone noisy answer agrees with what was learnt from its annotator, so it is no evidence.
    """
    log = view.episode_state.annotations
    support = np.bincount(log.nodes, log.weights * (1 + log.settled), len(view.mask))
    return np.flatnonzero(support[view.labelled] > 1)


def _weight_by_group(
    groups: np.ndarray, evidence_rows: np.ndarray, labelled_rows: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    """Weight E leave-one-out predictions, followed by E leave-one-group-out predictions.

    The former stand for the targets whose group has a label, and the latter for the others. Each
    group counts once, so the weights sum to the number of groups in the evidence.
    """
    label_counts = np.bincount(groups[labelled_rows], minlength=len(groups))
    evidence_groups = groups[evidence_rows]
    between = 1 / np.bincount(evidence_groups)[evidence_groups]
    within = between * (label_counts[evidence_groups] > 1)
    if not within.any():
        return np.append(within, between)
    fraction = np.mean(label_counts[groups[targets]] > 0)
    return np.append(fraction * within * between.sum() / within.sum(), (1 - fraction) * between)


def _predict_prequential(view: View) -> np.ndarray | None:
    count = min(int(PREQUENTIAL_FRACTION * len(view.labelled)), MAX_PREQUENTIAL_LABELS)
    predictions = view.prediction.predict_prequential(count) if count > 1 else None
    return None if predictions is None else view.task.trim_columns(predictions)


def _measure_novelty(view: View, targets: np.ndarray) -> float:
    sample = targets[sample_rows(len(targets), MAX_NODE_SAMPLE)]
    return float(compute_novelty(view.embeddings, view.labelled, sample).mean())
