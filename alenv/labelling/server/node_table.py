"""The table of all nodes: searching, filtering, paging and bulk actions."""

import re
import threading
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Literal, NamedTuple
from uuid import uuid4

import numpy as np
import pandas as pd
from pydantic import BaseModel, Field

from alenv.labelling.predictions import Predictions
from alenv.labelling.server.cards import MAX_NAME_LENGTH, Json
from alenv.labelling.server.service import LabellingService
from alenv.labelling.snapshot import LabelSnapshot
from alenv.utils.errors import InputError

PAGE_SIZE = 50
MAX_STORED_RESULT_COUNT = 32
_COMBINING_MARKS = re.compile("[\u0300-\u036f]")

type BulkAction = Literal["label", "confirm", "clear", "reopen"]


class TableQuery(BaseModel):
    """The filters of the table. An empty one selects every node.

    Attributes:
        search: Words that must all occur in the id, the attributes or the names of the groups.
        status: The state of a node's labels.
        label: A class that the label contains.
        prediction: A class that the prediction of an unlabelled node contains.
        confidence: A range such as "0.8-1" for the confidence of that prediction.
        annotator: Someone who answered.
        sort: The order of the rows; by default that of the data.
        offset: The index of the first row to return.
    """

    search: str = Field("", max_length=200)
    status: Literal["", "labelled", "unlabelled", "skipped", "disputed"] = ""
    label: str = ""
    prediction: str = ""
    confidence: str = Field("", pattern=r"^([01](\.[0-9]+)?-[01](\.[0-9]+)?)?$")
    annotator: str = ""
    sort: Literal["", "recent", "uncertain", "confident"] = ""
    offset: int = Field(0, ge=0)


class _QueryResult(NamedTuple):
    """The rows that a query matched, and the predicted label of every node at that time."""

    rows: np.ndarray
    predicted_labels: np.ndarray


class NodeTable:
    """Answer table queries. Any thread may call it.

    Recent results are stored, so that a bulk action applies to the rows and predictions that the
    annotator saw, whatever has been answered or refitted since.
    """

    def __init__(self, service: LabellingService) -> None:
        self._service, self._session = service, service.session
        self._results: dict[str, _QueryResult] = {}
        self._results_lock = threading.Lock()

    def query_rows(self, query: TableQuery) -> Json:
        """Return one page of the matching rows, or `is_pending` before the first predictions."""
        service, reports = self._service, self._service.reports
        with service.lock_session() as session:
            labels, version = session.labels, service.version
            audit_nodes = session.audit_file.read().sample_nodes
        if (report := reports.get_report(reports.compute_predictions, labels, version)) is None:
            return {"is_pending": True}
        predictions: Predictions = report.get_value()
        # Labelled nodes need no prediction, and audit samples must be examined without one.
        is_hidden = self._build_mask(labels.resolved) | self._build_mask(audit_nodes)
        predicted_labels = np.where(is_hidden, "", predictions.labels)
        rows = np.flatnonzero(self._filter_nodes(query, labels, predictions, predicted_labels))
        rows = rows[self._sort_rows(rows, query, labels, predictions, predicted_labels)]
        result_id = uuid4().hex
        with self._results_lock:
            self._results[result_id] = _QueryResult(rows, predicted_labels)
            if len(self._results) > MAX_STORED_RESULT_COUNT:
                del self._results[next(iter(self._results))]
        offset = min(query.offset, max(len(rows) - 1, 0) // PAGE_SIZE * PAGE_SIZE)
        return {
            "rows": [
                self._convert_row(row, labels, predictions if predicted_labels[row] else None)
                for row in rows[offset : offset + PAGE_SIZE]
            ],
            "total_count": len(rows),
            "offset": offset,
            "page_size": PAGE_SIZE,
            "result_id": result_id,
            "annotators": sorted({annotation.source_name for annotation in labels.annotations}),
        }

    def apply_bulk_action(
        self,
        annotator: str,
        action: BulkAction,
        result_id: str,
        nodes: Sequence[str] | None,
        parts: Sequence[str] = (),
        may_create: bool = True,
    ) -> Json:
        """Change many nodes in one undo step.

        Args:
            annotator: Who requests the change.
            action: "label" sets one label, "confirm" makes the shown predictions the labels of
                unlabelled nodes, "clear" removes labels, and "reopen" ends skips.
            result_id: The result of `query_rows` that the annotator saw.
            nodes: The selected nodes, or None for every row of that result.
            parts: The label for the action "label".
            may_create: Whether `parts` may name a new class.

        Raises:
            InputError: If the result has expired, or a node or label is invalid.
        """
        if (result := self._results.get(result_id)) is None:
            raise InputError("This table is out of date. Open Nodes again and repeat the action.")
        service = self._service
        with service.lock_session() as session:
            nodes = session.node_ids[result.rows].tolist() if nodes is None else nodes
            for node in nodes:
                session.validate_node(node)
            if action == "reopen":
                return service.describe_change(session.reopen(nodes, annotator))
            if action == "clear":
                change = session.remove(nodes, annotator)
                count = sum(node in session.labels.by_node for node in nodes)
                warning = f"{count:,} of these have labels from other sources, which remain."
                return service.describe_change(change, warning if count else "")
            if action == "label":
                targets = dict.fromkeys(nodes, service.parse_label(parts, may_create))
            else:
                targets = self._get_confirmed_labels(nodes, result)
            change = session.correct(list(targets), list(targets.values()), annotator)
            count = sum(node not in session.labels.labelled for node in targets)
            warning = f"{count:,} of these are audit samples, which must be answered one by one."
            return service.describe_change(change, warning if count else "")

    def _get_confirmed_labels(self, nodes: Sequence[str], result: _QueryResult) -> dict[str, str]:
        session, service = self._session, self._service
        shown = {
            node: label
            for node in nodes
            if (label := result.predicted_labels[session.row_by_node[node]])
            and node not in session.labels.resolved
        }
        parsed = {
            label: service.parse_label(service.cards.split_label(label) or (), may_create=False)
            for label in set(shown.values())
        }
        return {node: parsed[label] for node, label in shown.items()}

    def _filter_nodes(
        self,
        query: TableQuery,
        labels: LabelSnapshot,
        predictions: Predictions,
        predicted_labels: np.ndarray,
    ) -> np.ndarray:
        list_classes = self._session.label_format.list_classes
        mask = np.ones(len(predicted_labels), bool)
        for word in _normalize_text(query.search).split():
            mask &= self._search_texts.str.contains(word, regex=False).to_numpy()
        if query.status == "unlabelled":
            mask &= ~self._build_mask(labels.labelled)
        elif query.status:
            mask &= self._build_mask(getattr(labels, query.status))
        if query.label:
            resolved = labels.resolved.values()
            mask &= self._build_mask(
                a.node for a in resolved if query.label in list_classes(a.label)
            )
        if query.annotator:
            mask &= self._build_mask(
                a.node for a in labels.annotations if a.source_name == query.annotator
            )
        if query.prediction:
            matching = [p for p in set(predicted_labels) if query.prediction in list_classes(p)]
            mask &= pd.Series(predicted_labels).isin(matching).to_numpy()
        if query.confidence and "confidence" in predictions.certainty:
            low, high = map(float, query.confidence.split("-"))
            confidence = predictions.certainty["confidence"]
            mask &= (predicted_labels != "") & (low <= confidence) & (confidence <= high)
        return mask

    def _sort_rows(
        self,
        rows: np.ndarray,
        query: TableQuery,
        labels: LabelSnapshot,
        predictions: Predictions,
        predicted_labels: np.ndarray,
    ) -> np.ndarray:
        keys = np.zeros(len(predicted_labels))
        if query.sort == "recent":
            session = self._session
            # The writable file is the first source, but holds the latest answers.
            ordered = sorted(labels.annotations, key=lambda a: a.origin == session.writable_origin)
            for position, annotation in enumerate(ordered, 1):
                keys[session.row_by_node[annotation.node]] = -position
        elif query.sort:
            sign = -1 if query.sort == "uncertain" else 1
            keys = np.where(predicted_labels == "", np.inf, sign * predictions.uncertainty)
        return np.argsort(keys[rows], kind="stable")

    def _convert_row(
        self, row: int, labels: LabelSnapshot, predictions: Predictions | None
    ) -> Json:
        cards, node = self._service.cards, self._session.node_ids[row]
        name = cards.context.get_name(row, max_length=MAX_NAME_LENGTH)
        prediction, confidence = predictions.format_row(row) if predictions else ("", "")
        statuses = {
            "disputed": labels.disputed,
            "labelled": labels.resolved,
            "skipped": labels.skipped,
        }
        annotators = dict.fromkeys(a.source_name for a in labels.by_node.get(node, ()))
        return {
            "node": node,
            "name": "" if name == node else name,
            "status": next((key for key, nodes in statuses.items() if node in nodes), "unlabelled"),
            "label": cards.split_label(
                labels.resolved[node].label if node in labels.resolved else ""
            ),
            "prediction": cards.split_label(prediction),
            "confidence": confidence,
            "annotators": ", ".join(annotators),
        }

    def _build_mask(self, nodes: Iterable[str]) -> np.ndarray:
        row_by_node = self._session.row_by_node
        mask = np.zeros(len(row_by_node), bool)
        mask[[row_by_node[node] for node in nodes if node in row_by_node]] = True
        return mask

    @cached_property
    def _search_texts(self) -> pd.Series:
        context = self._service.cards.context
        columns = [self._session.node_ids, *context.attributes.values()]
        for grouping in context.groupings:
            if (names := context.get_name_column(grouping.node_type)) is not None:
                columns.append(np.where(grouping.group_rows < 0, "", names[grouping.group_rows]))
        return pd.Series([_normalize_text(" ".join(cells)) for cells in zip(*columns, strict=True)])


def _normalize_text(text: str) -> str:
    """Remove case and accents."""
    return _COMBINING_MARKS.sub("", unicodedata.normalize("NFKD", text)).casefold()
