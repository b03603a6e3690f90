"""The progress of a session as text."""

from collections.abc import Iterator

from alenv.core.estimators import Estimate
from alenv.labelling.model import SessionModel
from alenv.labelling.session import LabellingSession
from alenv.utils.text import format_list

MAX_LISTED_RECALLS = 12
_PERCENT_METRICS = ("accuracy", "precision")


def format_counts(session: LabellingSession) -> str:
    """Return the numbers of labelled, found and skipped nodes, without a full stop."""
    labels = session.labels
    text = f"{len(labels.labelled):,} of {len(session.node_ids):,} nodes labelled"
    if (positive_class := session.label_format.positive_class) is not None:
        found_count = sum(row.label == positive_class for row in labels.resolved.values())
        text += f", {found_count:,} found"
    return text + f", {len(labels.skipped):,} skipped" * bool(labels.skipped)


def format_score(estimate: Estimate, value: float) -> str:
    """Return a value of the estimate's metric as a percentage or with two decimals."""
    return f"{value:.0%}" if estimate.metric in _PERCENT_METRICS else f"{value:z.2f}"


def format_interval(estimate: Estimate) -> str:
    """Return the estimate with its interval, such as "97% (90% interval: 85% to 100%)"."""
    value, low, high = (
        format_score(estimate, x) for x in (estimate.value, estimate.low, estimate.high)
    )
    return f"{value} (90% interval: {low} to {high})"


def format_baseline(estimate: Estimate) -> str:
    """Return a sentence with the score of a constant prediction."""
    strategy = "naming the largest class" if estimate.recalls else "giving the same answer"
    return f"Always {strategy} would score {format_score(estimate, estimate.majority)}."


def describe_quality(model: SessionModel, refine: bool = False) -> list[str]:
    """Return lines about the estimate. The first continues the text of `format_counts`."""
    if len(model.labels.labelled) == len(model.session.node_ids):
        return ["."]
    if (estimate := model.estimate(refine=refine)) is None:
        return ["; too few to estimate the quality of the predictions."]
    lines = [f"; estimated {estimate.metric} on the rest {format_interval(estimate)}."]
    if estimate.recall:
        value, low, high = estimate.recall
        return [*lines, f"Estimated recall {value:.0%} (90% interval: {low:.0%} to {high:.0%})."]
    lines.append(format_baseline(estimate))
    if estimate.recalls:
        recalls = format_list(_format_recalls(estimate), MAX_LISTED_RECALLS)
        lines.append(f"Recall, lowest first: {recalls}.")
    return lines


def describe_progress(session: LabellingSession, refine: bool = False) -> list[str]:
    """Return the counts, the estimate and the progress toward the error bound."""
    first_line, *other_lines = describe_quality(session.model, refine)
    status = session.model.get_certification()
    return [
        format_counts(session) + first_line,
        *other_lines,
        *(status.describe() if status else ()),
    ]


def _format_recalls(estimate: Estimate) -> Iterator[str]:
    for name, recall in sorted(estimate.recalls.items(), key=lambda item: item[1]):
        low, high = estimate.recall_intervals[name]
        yield f"{name} {recall:.0%} ({100 * low:.0f} to {100 * high:.0f})"
