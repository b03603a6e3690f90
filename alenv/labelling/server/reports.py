"""Reports that need a fit: the estimate, its curve, the map, review cases and predictions."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from alenv.core.estimate import Estimate
from alenv.labelling.layout import compute_layout
from alenv.labelling.model import MIN_ESTIMATE_LABELS, SessionModel
from alenv.labelling.predictions import Predictions
from alenv.labelling.progress import format_baseline, format_score
from alenv.labelling.review import ReviewCase, describe_reliability, find_review_cases
from alenv.labelling.server.cards import CardBuilder, Json
from alenv.labelling.server.worker import BackgroundWorker, TaskResult
from alenv.labelling.session import LabellingSession
from alenv.labelling.snapshot import LabelSnapshot
from alenv.labelling.tables import build_prediction_table
from alenv.utils.csv_text import format_csv
from alenv.utils.errors import InputError

CURVE_GROWTH_FACTOR = 1.3
"""Between the label counts of the curve; all its fits then cost about four times the last."""
REPORT_TIMEOUT_SECONDS = 1.0


class ReportBuilder:
    """Compute reports on a background thread with a separate model, so that they delay no question.

    The `compute_*` methods run on that thread only; pass them to `get_report`.
    """

    def __init__(self, session: LabellingSession, cards: CardBuilder) -> None:
        self._session, self._cards, self._worker = session, cards, BackgroundWorker()
        self._curve_estimates: dict[int, Estimate | None] = {}
        self._layout: tuple[np.ndarray, np.ndarray] | None = None
        self._layout_label_count = 0

    def get_report(
        self, compute: Callable[[LabelSnapshot], object], labels: LabelSnapshot, version: str
    ) -> TaskResult | None:
        """Request a report for `labels`, and wait briefly for it.

        Args:
            compute: One of the `compute_*` methods.
            labels: The current labels.
            version: Their version, which the result carries.

        Returns:
            The latest finished result, which may be for earlier labels, or None if there is none.
        """
        self._worker.submit(compute, version, partial(compute, labels))
        return self._worker.get_result(compute, REPORT_TIMEOUT_SECONDS)

    def export_predictions(self, labels: LabelSnapshot, include_probabilities: bool) -> str:
        """Return the CSV that `alenv predict` would write, waiting for the fit.

        Raises:
            InputError: If there are no labels.
        """
        if not labels.annotations:
            raise InputError("There are no labels yet.")

        def format_table() -> str:
            model = self._model.fit(labels)
            return format_csv(build_prediction_table(model, include_probabilities))

        key = ("export", include_probabilities)
        # Never reused, since an audit can change the table while the labels stay the same.
        self._worker.submit(key, object(), format_table)
        result = self._worker.get_result(key, None)
        assert result
        return result.get_value()

    def close(self) -> None:
        """Stop the background thread."""
        self._worker.close()

    def compute_estimate(self, labels: LabelSnapshot) -> Json:
        """Return the estimated scores and recalls with their intervals, as text."""
        model = self._model.fit(labels)
        report: Json = {"scores": [], "recalls": [], "reliability": [*describe_reliability(model)]}
        if len(labels.labelled) == len(self._session.node_ids):
            return report | {"note": "Every node has a label, so nothing is left to estimate."}
        if (estimate := model.estimate()) is None:
            note = f"An estimate needs {MIN_ESTIMATE_LABELS} labels that are not all the same."
            return report | {"note": note}
        scores = {estimate.metric: (estimate.value, estimate.low, estimate.high)}
        subject, note = "the unlabelled nodes", format_baseline(estimate)
        if estimate.recall:
            scores["recall"] = estimate.recall
            subject, note = "the candidates", "Pairs that are not candidates are not counted."
        for metric, values in scores.items():
            value, low, high = (format_score(estimate, number) for number in values)
            score = {"metric": f"{metric} on {subject}", "value": value, "low": low, "high": high}
            report["scores"].append(score)
        for name, (lower, upper) in estimate.recall_intervals.items():
            text = f"{estimate.recalls[name]:.0%} ({100 * lower:.0f} to {100 * upper:.0f})"
            report["recalls"].append((str(name), text))
        return report | {"note": note}

    def compute_curve(self, labels: LabelSnapshot) -> Json:
        """Return [label count, value, low, high] of the estimate as the labels grew."""
        training_labels = labels.list_training_labels(self._session.writable_origin)
        positions = [i for i, label in enumerate(training_labels) if label.annotator is None]
        counts, points, is_percentage = [MIN_ESTIMATE_LABELS], [], False
        while counts[-1] < len(positions):
            counts.append(min(round(CURVE_GROWTH_FACTOR * counts[-1]), len(positions)))
        for count in counts if len(positions) >= MIN_ESTIMATE_LABELS else ():
            is_last = count == len(positions)
            key = hash(tuple(training_labels[: None if is_last else positions[count - 1] + 1]))
            if key not in self._curve_estimates:
                model = self._model.fit(labels, None if is_last else count)
                self._curve_estimates[key] = model.estimate()
            if estimate := self._curve_estimates[key]:
                points.append((count, estimate.value, estimate.low, estimate.high))
                is_percentage = format_score(estimate, estimate.value).endswith("%")
        return {"points": points, "is_percentage": is_percentage}

    def compute_map(self, labels: LabelSnapshot) -> Json:
        """Return [x, y, name, predicted class, is labelled] for a sample; x and y are 0 to 1."""
        session, model = self._session, self._model.fit(labels)
        # A layout takes seconds and moves every point, so it waits for twice as many labels.
        if self._layout is None or len(labels.annotations) > 2 * self._layout_label_count:
            self._layout = compute_layout(model, session.get_unlabelled_mask(labels))
            self._layout_label_count = len(labels.annotations)
        rows, positions = self._layout
        positions = (positions - positions.min(axis=0)) / np.ptp(positions, axis=0).clip(min=1e-9)
        entries = zip(
            positions.round(4).tolist(), rows, model.predict(rows).top_classes, strict=True
        )
        get_name = self._cards.context.get_name
        points = [
            (x, y, get_name(row), name, session.node_ids[row] in labels.resolved)
            for (x, y), row, name in entries
        ]
        return {"points": points}

    def compute_review_cases(self, labels: LabelSnapshot) -> list[ReviewCase]:
        """Return every disagreement, then the labels that are most likely wrong."""
        return find_review_cases(self._model.fit(labels))

    def compute_predictions(self, labels: LabelSnapshot) -> Predictions:
        """Return the predictions for all nodes."""
        return self._model.fit(labels).predict()

    @cached_property
    def _model(self) -> SessionModel:
        return self._session.create_model()
