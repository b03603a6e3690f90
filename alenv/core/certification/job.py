"""A job that trains, audits a random sample and reviews until an error bound is proven.

The method follows PAC labelling (Candès, Ilyas and Zrnic), with an exact test: see `bound`.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from alenv.core import outputs
from alenv.core.certification import planning
from alenv.core.certification.assessment import Assessment
from alenv.core.certification.beliefs import Beliefs, build_beliefs, predict_open_sample
from alenv.core.certification.bound import Audit, allocate_failure_probability, plan_looks
from alenv.core.certification.forecast import forecast_looks, forecast_training
from alenv.core.certification.planning import AuditPlan, LabelForecast
from alenv.core.certification.state import (
    AuditState,
    GraphIdentity,
    decode_state,
    encode_next_look,
    encode_state,
    rename_class_in_state,
)
from alenv.core.user_labels import UserLabels
from alenv.core.view import View
from alenv.graph import Graph
from alenv.graph.cache import compute_digest
from alenv.graph.label_keys import get_label_key
from alenv.utils.errors import InputError

ERROR_RATE, PRECISION_AND_RECALL = "error rate", "precision and recall"
MIN_TRAINING_LABELS = 10
MIN_TRAINING_PER_SAMPLE, MAX_REVIEW_PER_TRAINING = 0.5, 0.7
"""Training ends when its labels reach the first fraction of the planned sample, and the expected
review is at most the second fraction of them. The total cost is flat around this point."""
CHECK_GROWTH = 1.05
"""Planning predicts many rows, so it is repeated only when the labels have grown by this factor."""
MIN_REAUDIT_SAVING = 1.5
"""The remaining review must cost this multiple of a new audit, whose forecast is less certain."""


@dataclass(frozen=True)
class Certificate:
    """A proven bound on the errors of `ActiveLearner.predict()`, relative to the labels given.

    Attributes:
        error_bound: The largest fraction of all rows that is wrong. For pairs, precision and
            recall of True over the candidates are both at least one minus this.
        confidence: The least probability, over the random samples, that the bound holds.
        audit_size: The size of the sample that proves it; 0 if enough rows are labelled.
        metric: `"error rate"`, or `"precision and recall"` for pairs.
    """

    error_bound: float
    confidence: float
    audit_size: int
    metric: str = ERROR_RATE

    def __str__(self) -> str:
        percent = math.ceil(round(self.error_bound * 1e4, 6)) / 100
        claim = f"At most {percent:g}% of all rows are wrong"
        if self.metric == PRECISION_AND_RECALL:
            claim = f"Precision and recall over the candidate pairs are at least {100 - percent:g}%"
        if not self.audit_size:
            return f"{claim}, even if every prediction is wrong."
        confidence = f"{100 * self.confidence:g}% confidence"
        return f"{claim}, with {confidence} (audit of {self.audit_size:,} random rows)."


class JobProgress(NamedTuple):
    """The stage of a job with `max_error`.

    Attributes:
        stage: `training`, `audit`, `review`, `done`, or `blocked` if skips make a proof impossible.
        audit_size: The size of the current audit's sample; 0 during training.
        audit_answered_count: The samples that have a label.
        audit_skipped_count: The samples that were skipped, which count as errors.
        error_bound: The bound that is proven now, as in `Certificate`.
    """

    stage: str
    audit_size: int
    audit_answered_count: int
    audit_skipped_count: int
    error_bound: float


class BoundedJob:
    """Decides when to draw an audit and what to query. Its only lasting state is `state`.

    Attributes:
        state: The latest audit as JSON values, or None before the first.
        audit: The same audit, or None if there is none or it is void.
        revision: Incremented whenever the job changes `state`.
    """

    def __init__(self, graph: Graph, max_error: float, confidence: float, seed: int) -> None:
        for name, value in ("max_error", max_error), ("confidence", confidence):
            if not isinstance(value, float | np.floating) or not 0 < value < 1:
                raise InputError(
                    f"{name} must be a fraction above 0 and below 1, such as "
                    f"{0.05 if name == 'max_error' else 0.9}; got {name}={value!r}."
                )
        self.max_error, self.confidence = float(max_error), float(confidence)
        self._graph, self._seed = graph, seed
        self.state: AuditState | None = None
        self.audit: Audit | None = None
        self.revision = 0
        self._checked_step: int | None = None
        self._assessment: Assessment | None = None

    @cached_property
    def identity(self) -> GraphIdentity:
        return GraphIdentity(self._graph)

    def load_state(self, state: AuditState | None) -> list[str]:
        """Adopt a stored state, and return a notice if its audit is void."""
        audit, cause = None if state is None else decode_state(state, self.identity), None
        if state and audit:
            share = allocate_failure_probability(self.confidence, state["audit_count"] - 1)
            if audit.failure_probability > share:
                audit, cause = None, f"its sample is too small for {self.confidence:.4g} confidence"
        elif state:
            cause = "the graph has changed since it was drawn"
        self.state, self.audit, self._checked_step = state, audit, None
        notice = f"The audit is void, because {cause}. No label is lost; a new audit will follow."
        return [notice] if cause else []

    def rename_class(self, old: object, new: object) -> None:
        """Rename a class in the frozen predictions."""
        if self.state:
            self._replace_state(rename_class_in_state(self.state, old, new))

    def mark_samples(self, rows: np.ndarray) -> np.ndarray:
        """Return whether each row is in the sample of any audit so far."""
        if not self.state:
            return np.zeros(len(rows), bool)
        sample_ids = set(self.state["sample_ids"])
        return np.array([node in sample_ids for node in self.identity.ids[rows]], bool)

    def assess(self, user_labels: UserLabels, is_skipped: np.ndarray) -> Assessment:
        """Return what these labels prove. The result is cached, so never modify `is_skipped`."""
        last, inputs = self._assessment, (self.audit, user_labels, is_skipped)
        previous = last and (last.audit, last.user_labels, last.is_skipped)
        if last and previous and all(map(operator.is_, inputs, previous, strict=True)):
            return last
        positive_columns = user_labels.task.get_positive_columns(self._graph)
        self._assessment = Assessment(*inputs, self.max_error, positive_columns)
        return self._assessment

    def get_certificate(self, assessment: Assessment) -> Certificate | None:
        """Return the certificate if `assessment` proves the bound."""
        if assessment.stage != "done":
            return None
        metric = ERROR_RATE if assessment.positive_columns is None else PRECISION_AND_RECALL
        audit_size = len(assessment.sample_rows)
        return Certificate(assessment.error_bound, self.confidence, audit_size, metric)

    def get_progress(self, assessment: Assessment) -> JobProgress:
        """Summarise `assessment`."""
        rows = assessment.sample_rows
        answered, skipped = assessment.is_labelled[rows].sum(), assessment.is_skipped[rows].sum()
        counts = len(rows), int(answered), int(skipped)
        return JobProgress(assessment.stage, *counts, assessment.error_bound)

    def select_rows(self, assessment: Assessment, is_allowed: np.ndarray, n: int) -> np.ndarray:
        """Return at most `n` allowed rows to label after training: samples first, then review."""
        audit, outcome, samples = assessment.audit, assessment.outcome, assessment.sample_rows
        if assessment.stage in ("done", "blocked") or not (audit and outcome):
            return samples[:0]
        if is_allowed[samples].any():
            return samples[is_allowed[samples]][:n]
        is_unfrozen = is_allowed & ~assessment.has_frozen_label
        ordered = audit.rows[(is_allowed & ~is_unfrozen)[audit.rows]]
        rows = np.append(np.flatnonzero(is_unfrozen), ordered)
        # Each uncovered row that gets a label lowers the bound by one, so no more are needed.
        deficit = assessment.max_error_count - assessment.allowed_error_count
        uncovered_count = (is_allowed & ~assessment.is_accepted).sum()
        return rows[: min(n, deficit) if deficit <= uncovered_count else n]

    def update_audit(self, assessment: Assessment, get_view: Callable[[], View]) -> None:
        """Draw a new audit, or extend the sample, if that is now the cheapest way to finish.

        Args:
            assessment: The job's current state.
            get_view: Fits the classifier to the current labels.
        """
        label_count = int(assessment.is_labelled.sum())
        step = int(math.log(max(label_count, 1), CHECK_GROWTH))
        if assessment.stage not in ("training", "review") or step == self._checked_step:
            return
        self._checked_step = step
        if label_count < MIN_TRAINING_LABELS or not assessment.user_labels.task.names:
            return
        if not (self.audit and self.state):
            cost_limit = assessment.is_open.sum() - assessment.allowed_error_count
            self._try_new_audit(assessment, get_view(), cost_limit)
            return
        costs = [cost.mean for cost in forecast_looks(assessment)]
        cost_limit = min(costs) / MIN_REAUDIT_SAVING
        is_expensive = cost_limit >= self.audit.looks[0].sample_size
        if is_expensive and self._try_new_audit(assessment, get_view(), cost_limit):
            return
        if np.argmin(costs) > self.audit.look_index:
            self._replace_state(encode_next_look(self.audit, self.identity, self.state))

    def forecast_label_count(
        self, assessment: Assessment, get_view: Callable[[], View]
    ) -> LabelForecast:
        """Predict the labels that the job still needs. The arguments are as in `update_audit`."""
        if assessment.stage == "done":
            return LabelForecast(0, 0, 0)
        limit = int((~assessment.is_labelled).sum()) - assessment.allowed_error_count
        forecast = LabelForecast(limit, limit, limit)
        if assessment.audit:
            forecast = min(forecast_looks(assessment), key=lambda cost: cost.mean).to_forecast()
        else:
            forecast = forecast_training(assessment, get_view(), self._next_share) or forecast
        return LabelForecast(*(min(max(count, 1), limit) for count in forecast))

    @property
    def _audit_count(self) -> int:
        return self.state["audit_count"] if self.state else 0

    @property
    def _next_share(self) -> float:
        return allocate_failure_probability(self.confidence, self._audit_count)

    def _try_new_audit(self, assessment: Assessment, view: View, cost_limit: float) -> bool:
        """Draw an audit if training is over and it costs less than `cost_limit`; say whether."""

        def is_ready(beliefs: Beliefs) -> bool:
            if not beliefs.is_auditable:
                return False
            plan, label_count = planning.plan_audit(*beliefs), int(assessment.is_labelled.sum())
            return plan.cost.mean < cost_limit and _is_trained(plan, label_count)

        rows, probabilities = predict_open_sample(assessment, view)
        beliefs = build_beliefs(assessment, rows, probabilities, self._next_share)
        # The second check may cross-validate, so it runs last. An audit has calibrated already.
        if is_ready(beliefs) and (assessment.audit or is_ready(beliefs.calibrate(view))):
            return self._draw_audit(assessment, view)
        return False

    def _draw_audit(self, assessment: Assessment, view: View) -> bool:
        task, rows = view.task, self.identity.sorted_rows
        rows = rows[assessment.is_open[rows]]
        probabilities = outputs.predict_rows(view, rows, refine=True)
        beliefs = build_beliefs(assessment, rows, probabilities, self._next_share)
        beliefs = beliefs if assessment.audit else beliefs.calibrate(view)
        if not beliefs.is_auditable:
            return False
        tolerated_errors = planning.plan_audit(*beliefs).tolerated_errors
        looks = plan_looks(
            len(rows), beliefs.error_limit, tolerated_errors, beliefs.failure_probability
        )
        order = np.argsort(-task.compute_error_probabilities(probabilities), kind="stable")
        indicators = task.mark_predicted_classes(probabilities)[order]
        _, first_indices, codes = np.unique(
            np.packbits(indicators, axis=1), return_index=True, return_inverse=True, axis=0
        )
        keys = np.array(list(map(get_label_key, task.names)), object)
        # A job that lost its state must not reuse the random numbers that chose its labels.
        entropy = compute_digest([self._seed, self._audit_count, self.identity.fingerprint, rows])
        rng = np.random.default_rng(int(entropy, 16))
        audit = Audit(
            rows[order],
            codes,
            [sorted(keys[row]) for row in indicators[first_indices]],
            beliefs.error_probabilities,
            rng.choice(len(rows), looks[-1].sample_size, replace=False),
            beliefs.error_limit,
            looks,
        )
        self._replace_state(encode_state(audit, self.identity, self.state))
        return True

    def _replace_state(self, state: AuditState) -> None:
        self.load_state(state)
        self.revision += 1


def _is_trained(plan: AuditPlan, label_count: int) -> bool:
    review_count = plan.cost.mean - plan.sample_size
    has_enough_labels = label_count >= MIN_TRAINING_PER_SAMPLE * plan.sample_size
    return has_enough_labels and review_count <= MAX_REVIEW_PER_TRAINING * label_count
