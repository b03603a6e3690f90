"""The annotators' actions on one session, serialised by one lock."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Literal
from uuid import uuid4

from alenv.labelling.history import Change
from alenv.labelling.progress import format_counts
from alenv.labelling.review import ReviewCase
from alenv.labelling.server.assignments import AssignmentManager
from alenv.labelling.server.cards import CardBuilder, Json
from alenv.labelling.server.prefetch import CERTIFIED_STAGE, TRAINING_STAGE
from alenv.labelling.server.reports import ReportBuilder
from alenv.labelling.session import LabellingSession
from alenv.utils.errors import InputError

PREFETCH_TIMEOUT_SECONDS = 0.03
"""The longest wait for a question that takes the last answer into account. In a team nobody
waits, because the plan would be queued behind those for the others' answers."""
EXPLANATION_TIMEOUT_SECONDS = 0.5
MAX_NOTICE_COUNT = 3
STAGE_NAMES = {
    TRAINING_STAGE: "Train",
    "audit": "Audit",
    "review": "Review",
    CERTIFIED_STAGE: "Certified",
}


class LabellingService:
    """Serve one session to many annotators. Any thread may call it.

    No method fits a model, so none blocks on one. A method that changes labels returns a
    `message` that states the change, and a `warning` if something was not saved. It
    raises `InputError` for invalid input, and while a label file is unreadable.

    Args:
        session: A writable session whose store is open.
        hold_seconds: Time after which an unanswered question may go to another annotator.
        overlap: The fraction of nodes that a second annotator also answers.

    Attributes:
        version: Changes whenever the labels do. Read it under `lock_session`.
    """

    def __init__(self, session: LabellingSession, hold_seconds: float, overlap: float) -> None:
        self.session, self.cards = session, CardBuilder(session)
        self._assignments = AssignmentManager(session, hold_seconds, overlap)
        self.prefetcher = self._assignments.prefetcher
        self.reports = ReportBuilder(session, self.cards)
        self._lock = threading.Lock()
        self._versioned_labels, self._version = session.labels, uuid4().hex

    @property
    def version(self) -> str:
        if self._versioned_labels is not self.session.labels:
            self._versioned_labels, self._version = self.session.labels, uuid4().hex
        return self._version

    @contextmanager
    def lock_session(self) -> Iterator[LabellingSession]:
        """Take the lock, and read any external edit of the label files."""
        with self._lock:
            try:
                self.session.refresh()
            except InputError as error:
                advice = "No answer can be saved until a file on the server is corrected."
                raise InputError(f"{advice} {error}") from None
            yield self.session

    def close(self) -> None:
        """Stop the background threads."""
        self.prefetcher.close()
        self.reports.close()

    def get_status(self, annotator: str) -> Json:
        """Return what every view shows: counts, classes, undo, redo, notices and the stage."""
        with self.lock_session() as session:
            # Corrections and external edits can change the stage while no question is requested.
            self._assignments.update_plan()
            labels, guidelines = session.labels, session.guidelines
            return {
                "graph": session.graph.name,
                "label_type": session.label_format.name,
                "display_names": list(session.label_format.display_names.items()),
                "classes": list(labels.classes),
                "descriptions": list(guidelines.descriptions.items()),
                "guidelines": guidelines.text,
                "count_text": format_counts(session),
                "disputed_count": len(labels.disputed),
                "version": self.version,
                "undo": self._convert_preview(session.get_undo(annotator)),
                "redo": self._convert_preview(session.get_redo(annotator)),
                "notices": [
                    {"id": notice.id, "time": notice.time, "text": session.describe_change(notice)}
                    for notice in session.notices[-MAX_NOTICE_COUNT:]
                ],
                "stage": self._describe_stage(),
            }

    def get_question(self, annotator: str) -> Json:
        """Return the annotator's question, which stays theirs until it is answered or expires."""
        assignments, prefetcher = self._assignments, self.prefetcher
        with self.lock_session():
            is_fast = prefetcher.plan_seconds < PREFETCH_TIMEOUT_SECONDS
            is_alone = {annotator}.issuperset(assignments.list_active_annotators())
            if should_wait := is_fast and is_alone and assignments.get_node(annotator) is None:
                assignments.update_plan()
        if should_wait:
            prefetcher.wait_for_plan(PREFETCH_TIMEOUT_SECONDS)
        with self._lock:
            if (node := assignments.assign_node(annotator)) is None:
                return {"question": None, "empty_reason": self._explain_empty_queue()}
            return {"question": self.cards.build_card(node, prefetcher.plan.predictions.get(node))}

    def get_card(self, node: str) -> Json:
        """Return the card of any node, with its labels."""
        with self.lock_session() as session:
            session.validate_node(node)
            return self.cards.build_labelled_card(node)

    def get_explanation(self, annotator: str, node: str) -> Json:
        """Return a node's prediction with its attributions, or `is_pending`."""
        self.session.validate_node(node)
        explanation = self.prefetcher.explain_node(node, annotator, EXPLANATION_TIMEOUT_SECONDS)
        if explanation is None:
            return {"is_pending": True}
        with self._lock:
            return self.cards.convert_explanation(node, explanation)

    def get_review_case(self, node: str) -> Json:
        """Return the review case of `node` if it has one, else the first, or `is_pending`."""
        with self.lock_session() as session:
            labels, version = session.labels, self.version
        report = self.reports.get_report(self.reports.compute_review_cases, labels, version)
        if report is None:
            return {"is_pending": True}
        # An earlier report serves for the nodes whose answers have not changed since.
        cases: list[ReviewCase] = [
            case
            for case in report.get_value()
            if [a.cells for a in case.annotations]
            == [a.cells for a in labels.by_node.get(case.node, ())]
        ]
        nodes = [case.node for case in cases]
        if not cases:
            return {"card": None, "is_current": report.version == version}
        position = nodes.index(node) if node in nodes else 0
        return {
            "card": self.get_card(nodes[position]),
            "prediction": self.cards.split_label(cases[position].suggested_label),
            "error_probability": cases[position].error_probability,
            "position": position,
            "case_count": len(cases),
            "next_node": nodes[(position + 1) % len(nodes)],
        }

    def parse_label(self, parts: Sequence[str], may_create: bool) -> str:
        """Return the label for a picker's input. The caller holds the lock.

        Raises:
            InputError: If it is invalid, or names an unknown class without `may_create`.
        """
        session = self.session
        label = session.parse_input(parts)
        for name in () if may_create else session.label_format.list_classes(label):
            if name not in session.labels.classes:
                raise InputError(f"The class {name!r} was renamed or removed. Choose again.")
        return label

    def record_answer(
        self,
        annotator: str,
        node: str,
        parts: Sequence[str],
        *,
        may_create: bool = True,
        settles: bool = False,
        corrects: bool = False,
        group_index: int | None = None,
    ) -> Json:
        """Record an answer.

        Args:
            annotator: Who answers.
            node: The node id.
            parts: One class, one number or any classes, as the task requires.
            may_create: Whether `parts` may name a new class.
            settles: Whether the answer is a review, which overrules the node's other labels.
            corrects: Whether the answer replaces the label that the annotator has seen.
            group_index: The grouping whose other unlabelled members get the same label.
        """
        with self.lock_session() as session:
            session.validate_node(node)
            label = self.parse_label(parts, may_create)
            for previous in () if corrects else session.labels.by_node.get(node, ()):
                # A second click or a stale tab must not replace an answer that it does not show.
                is_repeat = previous.settles if settles else previous.annotator == annotator
                if is_repeat and previous.origin == session.writable_origin:
                    text = f"Not saved: {previous.source_name} has already answered "
                    text += f"{session.label_format.quote_label(previous.label)} for {node}. "
                    text += "Correct it under Nodes."
                    return self.describe_change(None, "" if previous.label == label else text)
            if corrects or group_index is not None:
                nodes = [node]
                if group_index is not None:
                    nodes += self.cards.list_group_members(node, group_index)
                return self.describe_change(session.correct(nodes, [label] * len(nodes), annotator))
            return self.describe_change(session.annotate(node, label, annotator, settles))

    def skip_node(self, annotator: str, node: str) -> Json:
        """Skip an unlabelled node, or decline a second opinion on a labelled one."""
        with self.lock_session() as session:
            change = session.skip(node, annotator)
            if node in session.labels.labelled:
                self._assignments.decline_second_opinion(annotator, node)
            return self.describe_change(change)

    def step_history(
        self, annotator: str, direction: Literal["undo", "redo"], change_id: int
    ) -> Json:
        """Undo or redo the change that the page shows. A node that reopens becomes the question."""
        with self.lock_session() as session:
            change = (session.undo if direction == "undo" else session.redo)(annotator, change_id)
            node = next(iter(change.nodes), None)
            if node in session.row_by_node and session.labels.is_open(str(node)):
                self._assignments.assign_node(annotator, node)
            message = f"{direction.capitalize()}: {session.describe_change(change)}"
            return self.describe_change(None) | {"message": message, "node": node}

    def revert_notice(self, annotator: str, change_id: int) -> Json:
        """Reverse an external edit or a restoration."""
        with self.lock_session() as session:
            return self.describe_change(session.revert(change_id, annotator))

    def rename_class(self, annotator: str, old_name: str, new_name: str) -> Json:
        """Rename a class, or merge it into an existing one."""
        with self.lock_session() as session:
            return self.describe_change(session.rename_class(old_name, new_name, annotator))

    def update_guidelines(self, text: str, class_name: str | None = None) -> Json:
        """Save the description of `class_name`, or without one the general guidelines."""
        with self.lock_session() as session:
            guidelines, text = session.guidelines, text.strip()
            if class_name is None:
                guidelines, subject = replace(guidelines, text=text), "guidelines"
            elif (name := session.find_class(class_name)) is None:
                raise InputError(f"There is no class {class_name[:80]!r}.")
            else:
                entries = {**guidelines.descriptions, name: text}.items()
                guidelines = replace(guidelines, descriptions={n: t for n, t in entries if t})
                subject = f"description of {name!r}"
            session.set_guidelines(guidelines)
            return self.describe_change(None) | {"message": f"Saved the {subject}."}

    def describe_change(self, change: Change | None, warning: str = "") -> Json:
        """Return the part of a response that tells the annotator what happened."""
        message = self.session.describe_change(change) if change else "Nothing changed."
        return {"message": message, "warning": warning}

    def _convert_preview(self, change: Change | None) -> Json | None:
        if change is None:
            return None
        return {"id": change.target_id, "description": self.session.describe_change(change)}

    def _describe_stage(self) -> Json | None:
        if (status := self.prefetcher.plan.certification) is None:
            return None
        audit_size = status.progress.audit_size
        answered_count = status.progress.audit_answered_count
        return {
            "names": list(STAGE_NAMES.values()),
            "index": list(STAGE_NAMES).index(status.stage) if status.stage in STAGE_NAMES else None,
            "text": " ".join(status.describe()),
            "fraction": answered_count / audit_size if status.stage == "audit" else None,
        }

    def _explain_empty_queue(self) -> tuple[str, str]:
        plan, labels = self.prefetcher.plan, self.session.labels
        if plan.certification and plan.stage == CERTIFIED_STAGE:
            text = " ".join(plan.certification.describe())
            return "The error bound is proven", f"{text} Download the result under Progress."
        if plan.stage != TRAINING_STAGE and plan.labels is not labels:
            return "Selecting the next question", "It will appear here in a moment."
        if plan.certification and plan.stage == "blocked":
            return "The error bound cannot be proven yet", " ".join(plan.certification.describe())
        if self._assignments.get_assigned_nodes():
            return "The last questions are with others", "One that they leave will appear here."
        if labels.skipped:
            return "No question is left", "Skipped nodes can be reopened under Nodes."
        if labels.disputed:
            return "No question is left", "Some labels disagree. Settle them under Review."
        return "No question is left", "Every node has a label."
