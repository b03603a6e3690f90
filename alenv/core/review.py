"""Reports on the labels taught: each annotator's reliability, and the likeliest errors."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from alenv.core import outputs
from alenv.core.annotations import FIRST_NOISY_ANNOTATOR
from alenv.core.annotator_models import ReviewedAnswers
from alenv.core.tasks.base import UserLabel
from alenv.core.user_labels import UserLabels
from alenv.core.view import View


class Reliability(NamedTuple):
    """The estimated errors of one noisy annotator.

    Attributes:
        accuracy: The fraction of its answers that are right: for sets, of their indicators; for
            numbers, their R².
        answers: The number of its answers, without abstentions.
        confusions: Shape (C, C): for each true class, the probability of each answer. For sets it
            is (2, 2), for an indicator that is off or on. For numbers it holds the mean and the
            standard deviation of the error.
        checked: The number of its answers whose node has a trusted label or another answer. With
            few, `accuracy` misses systematic errors, since the classifier learns them.
    """

    accuracy: float
    answers: int
    confusions: np.ndarray
    checked: int


class Suspect(NamedTuple):
    """A label that may be wrong.

    Attributes:
        node: The node id.
        label: The label as taught.
        by: Its annotator, or None for a trusted label.
        likelier: The label that all other evidence supports.
        chance: The probability that `label` is wrong.
    """

    node: Hashable
    label: UserLabel
    by: Hashable
    likelier: UserLabel
    chance: float


def compute_reliabilities(view: View) -> list[Reliability]:
    """Return the reliability of each noisy annotator, in the order of their ids."""
    aggregated, log = outputs.get_final_aggregation(view), view.episode_state.annotations
    answer_counts = np.bincount(log.annotator_ids, log.weights)[FIRST_NOISY_ANNOTATOR:]
    answered = log.select(log.weights > 0)
    is_checked = np.bincount(answered.nodes)[answered.nodes] > 1
    id_count = FIRST_NOISY_ANNOTATOR + len(answer_counts)
    check_counts = np.bincount(answered.annotator_ids, is_checked, id_count)[FIRST_NOISY_ANNOTATOR:]
    confusions = view.task.order_confusions(aggregated.confusions)
    columns = zip(
        aggregated.accuracy.tolist(), answer_counts, confusions, check_counts, strict=True
    )
    return [
        Reliability(accuracy, int(answer_count), matrix, int(check_count))
        for accuracy, answer_count, matrix, check_count in columns
    ]


def find_suspects(view: View, user_labels: UserLabels, n: int) -> list[Suspect]:
    """Return at most `n` answers that other evidence contradicts, the likeliest errors first."""
    log, task = user_labels.annotations, view.task
    (entries,) = log.weights.nonzero()
    if not len(entries):
        return []
    order = np.argsort(view.labelled)
    indices = order[np.searchsorted(view.labelled, log.nodes[entries], sorter=order)]
    values, z_scores = log.values[entries], view.prediction.loo_z_scores
    answers = ReviewedAnswers(
        outputs.get_loo(view)[indices],
        values,
        outputs.get_final_aggregation(view).beliefs[indices] if view.verdict else values,
        log.annotator_ids[entries] >= FIRST_NOISY_ANNOTATOR,
        (log.current.annotator_ids < FIRST_NOISY_ANNOTATOR)[indices],
        None if z_scores is None else z_scores[indices],
    )
    probabilities, alternatives = task.detect_label_errors(answers)
    likelier = task.decode_labels(alternatives)
    is_contradicted = (probabilities > 0) & (likelier != task.decode_labels(values))
    ranked = np.argsort(-probabilities, kind="stable")
    ranked = ranked[is_contradicted[ranked]][:n]
    decoded = user_labels.decode(entries[ranked])
    nodes = view.graph.ids[log.nodes[entries[ranked]]].tolist()
    columns = zip(
        nodes, decoded, likelier[ranked].tolist(), probabilities[ranked].tolist(), strict=True
    )
    return [
        Suspect(node, label, annotator, alternative, probability)
        for node, (_, annotator, label), alternative, probability in columns
    ]
