"""The labels to check again: those on which people disagree, and those that are probably wrong."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from alenv.io.label_files import Annotation
from alenv.labelling.model import SessionModel
from alenv.utils.text import format_list

MAX_SUSPECTS = 20
"""Among people's labels, and as many again among model-labelled answers."""
MIN_REVIEW_PROBABILITY, MIN_WARNING_PROBABILITY = 0.1, 0.5
"""Probabilities of error from which a label is listed for review, and named in a warning."""
MIN_CHECKED_ANSWERS = 10
"""With fewer, a source's systematic errors cannot be told from the truth."""


class ReviewCase(NamedTuple):
    """A node to review. `error_probability` is None for a disagreement."""

    node: str
    annotations: list[Annotation]
    suggested_label: str
    error_probability: float | None = None


def find_review_cases(model: SessionModel) -> list[ReviewCase]:
    """Return every disagreement, then the labels most likely wrong, for a fitted model."""
    labels, session = model.labels, model.session
    rows = np.array([session.row_by_node[node] for node in labels.disputed], np.int64)
    disputes = [
        ReviewCase(node, labels.by_node[node], label)
        for node, label in zip(labels.disputed, model.predict(rows).labels, strict=True)
    ]
    human_cases: dict[str, ReviewCase] = {}
    model_cases: dict[str, ReviewCase] = {}
    for suspect in model.learner.suspects(len(model.training_labels)):
        if suspect.chance < MIN_REVIEW_PROBABILITY:
            break
        node, label = str(suspect.node), session.label_format.format_prediction(suspect.likelier)
        case = ReviewCase(node, labels.by_node[node], label, suspect.chance)
        if node not in labels.labelled:
            model_cases.setdefault(node, case)
        elif suspect.by is None and not labels.resolved[node].settles:
            human_cases[node] = case
    return (
        disputes + [*human_cases.values()][:MAX_SUSPECTS] + [*model_cases.values()][:MAX_SUSPECTS]
    )


def describe_reliability(model: SessionModel) -> Iterator[str]:
    """Yield a sentence about each source of labels that may be wrong."""
    for source_name, reliability in model.learner.reliability().items():
        counts = f"{reliability.checked:,} of {reliability.answers:,} answers are checked"
        if reliability.checked >= MIN_CHECKED_ANSWERS:
            score = model.session.label_format.reliability_template.format(reliability.accuracy)
            yield f"{source_name}: {score}; {counts}."
        elif reliability.answers >= MIN_CHECKED_ANSWERS:
            yield (
                f"{source_name}: only {counts}, so its errors may spread. Label some of its nodes "
                "in the review."
            )


def describe_suspects(model: SessionModel, cases: Sequence[ReviewCase]) -> Iterator[str]:
    """Yield a sentence that names the people's labels that are probably wrong, if there are any."""
    resolved = model.labels.resolved
    suspects = [
        f"{case.node} ({resolved[case.node].label!r}, more like {case.suggested_label!r})"
        for case in cases
        if case.node in resolved and (case.error_probability or 0) >= MIN_WARNING_PROBABILITY
    ]
    if suspects:
        yield f"The labels most likely wrong: {format_list(suspects, 5)}."
