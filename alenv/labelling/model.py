"""An `ActiveLearner` that follows a session's labels and works with labels as text."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np

from alenv.core.certification import LabelForecast, rename_class_in_state
from alenv.core.estimators import Estimate
from alenv.core.learner import ActiveLearner
from alenv.labelling.audit_file import AuditRecord
from alenv.labelling.certification import CertificationStatus
from alenv.labelling.predictions import Predictions
from alenv.labelling.session_state import SessionState
from alenv.labelling.snapshot import LabelSnapshot, TrainingLabel

MIN_ESTIMATE_LABELS = 10
REFRESH_FRACTION = 0.05
"""Results that read every node are reused until the label count changes by this fraction."""
MIN_ATTRIBUTION_SHARE = 0.005
"""A smaller share would be shown as 0%."""


class SessionModel:
    """A learner for one session. Only one thread at a time may use an instance.

    Attributes:
        session: The session that the model follows.
        learner: The underlying learner.
        labels: The snapshot that was last fitted.
        training_labels: What the learner has been taught.
    """

    def __init__(self, session: SessionState) -> None:
        self.session, self._format = session, session.label_format
        self._create_learner(self._get_declared_classes(session.labels))
        self.labels = LabelSnapshot()
        self._max_label_count: int | None = None
        self._audit_messages: list[str] = []
        self._forecast_cache: tuple[int, LabelForecast] | None = None

    def fit(self, labels: LabelSnapshot, max_label_count: int | None = None) -> SessionModel:
        """Teach the labels of a snapshot and no others. Appended labels are taught incrementally.

        Args:
            labels: The snapshot.
            max_label_count: Stop after this many labels that are taken as correct.

        Returns:
            This model.
        """
        if labels is not self.labels or max_label_count != self._max_label_count:
            training_labels = labels.list_training_labels(self.session.writable_origin)
            indices = [i for i, label in enumerate(training_labels) if label.annotator is None]
            if max_label_count is not None and max_label_count < len(indices):
                del training_labels[indices[max_label_count] :]
            if (classes := self._get_declared_classes(labels)) != self._declared_classes:
                self._create_learner(classes)
            self._teach(training_labels)
            if self.session.max_error is not None:
                self.learner.unskip(self.learner.skipped)
                self.learner.skip(self._get_ids([*labels.skipped, *labels.disputed]))
            self.labels, self._max_label_count = labels, max_label_count
        self._load_audit()
        return self

    def select_rows(self, count: int, excluded: Collection[str] = ()) -> np.ndarray:
        """Return the rows of up to `count` nodes to ask about, best first.

        Skipped, disputed and `excluded` nodes are left out. With an error bound, the rows are those
        of the current stage, and this call starts an audit when one is due.
        """
        exclude = self._get_ids([*self.labels.skipped, *self.labels.disputed, *excluded])
        if self.session.max_error is None:
            return self.session.graph.rows(self.learner.query(count, exclude=exclude))
        with self.session.audit_file.acquire_lock():
            self._load_audit()
            revision = self.learner.audit_revision
            ids = self.learner.query(count, exclude=exclude)
            if self.learner.audit_revision != revision:
                self._save_audit()
            self._record_certificate()
        return self.session.graph.rows(ids)

    def predict(self, rows: np.ndarray | None = None, refine: bool = False) -> Predictions:
        """Predict these rows, or all. `refine` gives the final, slower predictions."""
        graph, label_format = self.session.graph, self._format
        row_count = graph.num_nodes if rows is None else len(rows)
        if not (row_count and self.training_labels):
            return label_format.create_empty_predictions(row_count)
        nodes = None if rows is None else graph.ids[rows].tolist()
        return label_format.predict(self.learner, nodes, refine)

    def estimate(self, nodes: Sequence[str] | None = None, refine: bool = False) -> Estimate | None:
        """Estimate the quality of the predictions for the unlabelled nodes, or those among `nodes`.

        Returns:
            The estimate, or None while the labels are too few.
        """
        if not self._has_enough_labels():
            return None
        return self.learner.estimate(None if nodes is None else self._get_ids(nodes), refine=refine)

    def compute_attributions(self, row: int, max_count: int) -> list[tuple[int, float]]:
        """Return the labelled rows that contribute most to a prediction, each with its share."""
        view = self.learner.view
        weights = view.prediction.compute_attributions(row) if self.training_labels else None
        if weights is None:
            return []
        weights = np.where(view.labelled == row, 0, weights).clip(min=0)
        # A dissimilar node with another label also contributes, but explains nothing to a person.
        output = view.prediction.get_probabilities(np.array([row]))[0]
        is_supporting = self._format.find_supporting_labels(output, view.soft_labels)
        (indices,) = (is_supporting & (weights > MIN_ATTRIBUTION_SHARE * weights.sum())).nonzero()
        indices = indices[np.argsort(-weights[indices])[:max_count]]
        return [(int(view.labelled[i]), float(weights[i] / weights.sum())) for i in indices]

    def get_certification(self) -> CertificationStatus | None:
        """Return the progress toward the error bound, or None if the session has no bound."""
        if (max_error := self.session.max_error) is None:
            return None
        self._load_audit()
        progress, certificate = self.learner.get_progress(), self.learner.get_certificate()
        assert progress
        messages = list(self._audit_messages)
        record = self.session.audit_file.read()
        if certificate is None and record.certified_error == max_error and not messages:
            messages.append("The labels have changed, so the earlier certificate no longer holds.")
        if certificate and (count := sum(bool(a.bulk_id) for a in self.labels.resolved.values())):
            messages.append(f"The bound takes the {count:,} labels from bulk answers as correct.")
        if not (record.state or certificate) and any(
            row.is_audit_sample for row in self.labels.annotations
        ):
            messages.append(
                "The label file has audit samples, but their audit file is missing. They count as "
                "ordinary labels, and the bound needs a new audit."
            )
        forecast = self._forecast_label_count(progress.stage)
        audit_count = record.state["audit_count"] if record.state else 0
        return CertificationStatus(
            max_error, progress, certificate, forecast, audit_count, tuple(messages)
        )

    def _get_declared_classes(self, labels: LabelSnapshot) -> Sequence[str] | None:
        """Declared classes without a label lower the confidences and the estimate."""
        if not self.session.has_declared_classes:
            return None
        return self._format.select_learner_classes(labels.classes)

    def _create_learner(self, classes: Sequence[str] | None) -> None:
        """A learner's declared classes are fixed, so a new class needs a new learner."""
        settings = self.session.settings._asdict()
        self.learner = ActiveLearner(self.session.graph, classes=classes, **settings)
        self._declared_classes = classes
        self.training_labels: list[TrainingLabel] = []
        self._audit_key: object = None

    def _has_enough_labels(self) -> bool:
        # A language model's answers alone cannot show how often it errs.
        answer_counts = Counter(label.node for label in self.training_labels)
        checked = {
            label.bulk_id or label.node: label.label
            for label in self.training_labels
            if label.annotator is None or answer_counts[label.node] > 1
        }
        is_varied = len(checked) >= MIN_ESTIMATE_LABELS and len({*checked.values()}) > 1
        return is_varied and len(self.labels.labelled) < self.session.graph.num_nodes

    def _forecast_label_count(self, stage: str) -> LabelForecast | None:
        label_count = len(self.labels.labelled)
        if stage == "training" and self._forecast_cache:
            cached_count, forecast = self._forecast_cache
            if abs(label_count - cached_count) <= REFRESH_FRACTION * label_count:
                return forecast
        if stage == "done" or not self._has_enough_labels():
            return None
        forecast = self.learner.forecast_label_count()
        self._forecast_cache = (label_count, forecast) if stage == "training" else None
        return forecast

    def _teach(self, training_labels: list[TrainingLabel]) -> None:
        taught_count = len(self.training_labels)
        if training_labels[:taught_count] != self.training_labels:
            for annotator in {label.annotator for label in self.training_labels}:
                nodes = (
                    label.node for label in self.training_labels if label.annotator == annotator
                )
                self.learner.forget(self._get_ids(nodes), annotator)
            self.training_labels, self._audit_key, taught_count = [], None, 0
        # A call costs as much as all that was taught before it, so there are as few as possible.
        batches = defaultdict(list)
        for label in training_labels[taught_count:]:
            key = label.annotator or "", label.bulk_id, label.bulk_id and label.label
            batches[key].append(label)
        for (annotator, bulk_id, _), batch in sorted(batches.items(), key=lambda item: item[0][0]):
            ids = self._get_ids(label.node for label in batch)
            values = [self._format.to_value(label.label) for label in batch]
            self.learner.teach(ids, values, annotator or None, group=bool(bulk_id))
        self.training_labels = training_labels

    def _load_audit(self) -> None:
        if self.session.max_error is None:
            return
        record = self.session.audit_file.read()
        key = record.time, self.labels.renames
        if key != self._audit_key:
            state = record.state
            for time, old_name, new_name in self.labels.renames:
                if state and time > record.time:
                    state = rename_class_in_state(state, old_name, new_name)
            self._audit_messages, self._audit_key = self.learner.set_audit_state(state), key

    def _save_audit(self) -> None:
        sample_nodes = self.session.node_ids[self.learner.is_audit_sample(self.session.graph.ids)]
        time = datetime.now(UTC).isoformat()
        record = AuditRecord(self.learner.get_audit_state(), time, frozenset(sample_nodes))
        self.session.audit_file.write(record)
        self._audit_messages, self._audit_key = [], (time, self.labels.renames)

    def _record_certificate(self) -> None:
        record, max_error = self.session.audit_file.read(), self.session.max_error
        if record.state and record.certified_error != max_error and self.learner.get_certificate():
            self.session.audit_file.write(replace(record, certified_error=max_error))

    def _get_ids(self, nodes: Iterable[str]) -> list[object]:
        return self.session.graph.ids[[self.session.row_by_node[node] for node in nodes]].tolist()
