"""What the current labels prove. It is a pure function of the audit, the labels and the skips."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from alenv.core.certification.bound import Audit, AuditOutcome, evaluate_audit
from alenv.core.user_labels import UserLabels
from alenv.graph.label_keys import get_label_key

ROUNDING_TOLERANCE = 1e-9
"""Lets 0.29 * 100 allow 29 errors."""


@dataclass(frozen=True, eq=False)
class Assessment:
    """The state of a job on N rows. Arrays of shape (P,) are indexed by the audit's positions."""

    audit: Audit | None
    user_labels: UserLabels
    is_skipped: np.ndarray
    """Shape (N,). No labelled row is skipped."""
    max_error: float
    positive_columns: np.ndarray | None
    """Shape (C,), for pairs only: which class is True."""

    @cached_property
    def is_labelled(self) -> np.ndarray:
        """Shape (N,): the rows with a trusted label."""
        is_labelled = np.zeros(len(self.is_skipped), bool)
        is_labelled[self.user_labels.trusted.nodes] = True
        return is_labelled

    @cached_property
    def is_open(self) -> np.ndarray:
        """Shape (N,): the rows that can still be queried."""
        return ~self.is_labelled & ~self.is_skipped

    @cached_property
    def frozen_labels(self) -> tuple[np.ndarray, np.ndarray]:
        """The audit's D distinct predictions in today's columns, and whether their classes exist.

        The shapes are (D, width) and (D,).
        """
        assert self.audit is not None
        task = self.user_labels.task
        columns = {get_label_key(name): column for column, name in enumerate(task.names)}
        indicators = np.zeros((len(self.audit.label_keys), task.width), bool)
        for row, keys in zip(indicators, self.audit.label_keys, strict=True):
            row[[columns[key] for key in keys if key in columns]] = True
        return indicators, np.array([columns.keys() >= {*keys} for keys in self.audit.label_keys])

    @cached_property
    def row_codes(self) -> np.ndarray:
        """Shape (N,): the index of each row's prediction in `frozen_labels`, or -1."""
        codes = np.full(len(self.is_skipped), -1)
        if self.audit:
            codes[self.audit.rows] = self.audit.label_codes
        return codes

    @cached_property
    def has_frozen_label(self) -> np.ndarray:
        """Shape (N,): the unlabelled rows whose frozen prediction is delivered."""
        if not self.audit:
            return np.zeros_like(self.is_labelled)
        return np.append(self.frozen_labels[1], False)[self.row_codes] & ~self.is_labelled

    @cached_property
    def is_wrong(self) -> np.ndarray:
        """Shape (P,): the positions whose label contradicts the frozen prediction."""
        assert self.audit is not None
        indicators, exists = self.frozen_labels
        trusted, is_wrong = self.user_labels.trusted, np.zeros_like(self.is_labelled)
        codes = self.row_codes[trusted.nodes]
        differs = (indicators[codes] != (trusted.values > 0)).any(axis=1)
        is_wrong[trusted.nodes] = differs | ~exists[codes]
        return is_wrong[self.audit.rows]

    @cached_property
    def outcome(self) -> AuditOutcome | None:
        if not self.audit:
            return None
        rows = self.audit.rows
        is_deliverable = self.has_frozen_label[rows]
        return evaluate_audit(self.audit, self.is_labelled[rows], self.is_wrong, is_deliverable)

    @cached_property
    def is_accepted(self) -> np.ndarray:
        """Shape (N,): the unlabelled rows that the audit covers."""
        is_accepted = np.zeros_like(self.is_labelled)
        if self.audit and self.outcome:
            is_accepted[self.audit.rows] = self.outcome.is_accepted
        return is_accepted

    @cached_property
    def max_error_count(self) -> int:
        """The upper bound on the wrong rows. A row that nothing covers counts as wrong."""
        uncovered_count = int((~self.is_labelled & ~self.is_accepted).sum())
        return uncovered_count + (self.outcome.max_error_count if self.outcome else 0)

    @cached_property
    def reference_count(self) -> int:
        """What `max_error` is a fraction of: all rows, or for pairs the rows delivered as True.

        With T rows delivered as True and at most B <= T errors in all, precision and recall are
        both at least 1 - B / T.
        """
        if self.positive_columns is None:
            return len(self.is_labelled)
        count = (self.user_labels.trusted.values[:, self.positive_columns] > 0).sum()
        if self.audit:
            is_positive = self.frozen_labels[0][:, self.positive_columns].any(axis=1)
            count += is_positive[self.row_codes[self.has_frozen_label]].sum()
        return int(count)

    @property
    def allowed_error_count(self) -> int:
        return int(self.max_error * self.reference_count + ROUNDING_TOLERANCE)

    @property
    def error_bound(self) -> float:
        return min(self.max_error_count / max(self.reference_count, 1), 1.0)

    @property
    def sample_rows(self) -> np.ndarray:
        """Shape (n,): the rows of the audit's sample, in the order drawn."""
        return self.audit.rows[self.audit.sample] if self.audit else np.empty(0, np.int64)

    @cached_property
    def stage(self) -> str:
        """`training`, `audit`, `review`, `done`, or `blocked` if skips make a proof impossible."""
        if self.max_error_count <= self.allowed_error_count:
            return "done"
        if self.is_open[self.sample_rows].any():
            return "audit"
        if not self.is_open.any() or (self.is_skipped & ~self.is_accepted).mean() > self.max_error:
            return "blocked"
        return "review" if self.audit else "training"

    def get_row_statuses(self) -> np.ndarray:
        """Return `labelled`, `accepted` or `review` for each of the N rows."""
        is_accepted = self.is_accepted & self.is_open
        is_accepted[self.sample_rows] = False
        is_accepted = self.is_open if self.stage == "done" else is_accepted
        return np.select([self.is_labelled, is_accepted], ["labelled", "accepted"], "review")

    def get_fixed_labels(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the encoded trusted or frozen labels of `rows`, and which rows have either."""
        trusted, indices = self.user_labels.trusted, np.full(len(self.is_labelled), -1)
        indices[trusted.nodes] = np.arange(len(trusted.nodes))
        values = self.frozen_labels[0][self.row_codes[rows]].astype(np.float32)
        is_labelled, is_frozen = self.is_labelled[rows], self.has_frozen_label[rows]
        values[~is_frozen] = 0
        values[is_labelled] = trusted.values[indices[rows[is_labelled]]]
        return values, is_labelled | is_frozen
