"""Selecting queries ahead of time, so that no annotator waits for a fit."""

from collections.abc import Collection
from functools import partial
from typing import NamedTuple

import numpy as np

from alenv.labelling.certification import CertificationStatus
from alenv.labelling.server.worker import BackgroundWorker
from alenv.labelling.session import LabellingSession
from alenv.labelling.snapshot import LabelSnapshot

MAX_PROBABILITY_COUNT = 10
"""One for each digit key."""
MAX_ATTRIBUTION_COUNT = 4
MAX_RESERVE_SIZE = 100
TRAINING_STAGE, CERTIFIED_STAGE = "training", "done"
_PLAN_KEY = "plan"


class PrefetchRequest(NamedTuple):
    """The inputs of one plan.

    Attributes:
        labels: The labels to fit on.
        assigned_nodes: The questions that annotators have open.
        spare_count: The number of further nodes to select.
    """

    labels: LabelSnapshot
    assigned_nodes: Collection[str]
    spare_count: int


class NodePrediction(NamedTuple):
    """The prediction for one node, as text, with the most probable classes."""

    label: str
    confidence: str
    probabilities: list[tuple[str, float]]


class Explanation(NamedTuple):
    """A node's prediction, and the labelled rows with the largest weights in it."""

    prediction: NodePrediction | None
    attributions: list[tuple[int, float]]


class QueryPlan(NamedTuple):
    """The queries that one fit selected.

    Attributes:
        labels: The labels that the model was fitted on.
        nodes: The queries, best first, then unused ones of earlier plans as a reserve.
        predictions: The prediction for each of `nodes` and each assigned node.
        certification: The stage of a job with an error bound, and otherwise None.
    """

    labels: LabelSnapshot
    nodes: list[str]
    predictions: dict[str, NodePrediction | None]
    certification: CertificationStatus | None

    @property
    def stage(self) -> str:
        """The certification stage; a job without an error bound is always training."""
        return self.certification.stage if self.certification else TRAINING_STAGE


class QueryPrefetcher:
    """Select the next queries on a background thread, which alone accesses the model.

    Args:
        session: The session, of which only immutable members are read.
        first_request: The request for the first plan, which is computed before returning.
    """

    def __init__(self, session: LabellingSession, first_request: PrefetchRequest) -> None:
        self._session, self._model = session, session.create_model()
        self.plan = QueryPlan(first_request.labels, [], {}, None)
        self._update_plan(first_request)
        self.latest_request, self._request_count = first_request, 0
        self._worker = BackgroundWorker()

    @property
    def plan_seconds(self) -> float:
        """The duration of the latest background plan."""
        result = self._worker.get_result(_PLAN_KEY)
        return result.seconds if result else 0.0

    def request_plan(self, request: PrefetchRequest) -> None:
        """Schedule a plan, replacing any pending request. Calls must not overlap."""
        self.latest_request, self._request_count = request, self._request_count + 1
        self._worker.submit(_PLAN_KEY, self._request_count, partial(self._update_plan, request))

    def wait_for_plan(self, timeout: float | None) -> None:
        """Wait at most `timeout` seconds until `plan` reflects the latest request."""
        if self._request_count:
            self._worker.get_result(_PLAN_KEY, timeout)

    def raise_plan_error(self) -> None:
        """Raise the exception of the latest background plan, if it failed."""
        if result := self._worker.get_result(_PLAN_KEY):
            result.get_value()

    def explain_node(self, node: str, annotator: str, timeout: float) -> Explanation | None:
        """Compute the attributions for the node that an annotator has on screen.

        They cost more than a query, so they are never computed for nodes that are only queued.

        Returns:
            The explanation, or None if it is not ready after `timeout` seconds.
        """
        key, version = ("explanation", annotator), (node, self._request_count)
        result = self._worker.get_result(key)
        # While others answer, any finished result for this node is recent enough.
        if result is None or result.version != version:
            self._worker.submit(key, version, partial(self._explain_node, node))
            result = self._worker.get_result(key, timeout)
        explained_node, explanation = result.get_value() if result else (None, None)
        return explanation if explained_node == node else None

    def close(self) -> None:
        """Stop the background thread."""
        self._worker.close()

    def _update_plan(self, request: PrefetchRequest) -> None:
        model, previous = self._model.fit(request.labels), self.plan
        # Assigned nodes stay in the pool: the agent selects them again, then nodes unlike them.
        rows = model.select_rows(len(request.assigned_nodes) + request.spare_count)
        nodes = self._session.node_ids[rows].tolist()
        predictions = self._predict_nodes(list(dict.fromkeys([*nodes, *request.assigned_nodes])))
        plan = QueryPlan(request.labels, nodes, predictions, model.get_certification())
        if plan.stage == previous.stage == TRAINING_STAGE:
            unused = (n for n in previous.nodes if n not in predictions and plan.labels.is_open(n))
            for node in list(unused)[:MAX_RESERVE_SIZE]:
                nodes.append(node)
                predictions[node] = previous.predictions[node]
        self.plan = plan

    def _explain_node(self, node: str) -> tuple[str, Explanation]:
        prediction, row = self._predict_nodes([node])[node], self._session.row_by_node[node]
        if prediction is None:
            return node, Explanation(None, [])
        return node, Explanation(
            prediction, self._model.compute_attributions(row, MAX_ATTRIBUTION_COUNT)
        )

    def _predict_nodes(self, nodes: list[str]) -> dict[str, NodePrediction | None]:
        rows = np.array([self._session.row_by_node[node] for node in nodes], np.int64)
        predictions = self._model.predict(rows)

        def get_prediction(index: int) -> NodePrediction:
            probabilities = predictions.probabilities[index]
            columns = np.argsort(-probabilities, kind="stable")[:MAX_PROBABILITY_COUNT]
            top = [(predictions.classes[c], float(probabilities[c])) for c in columns]
            return NodePrediction(*predictions.format_row(index), top)

        return {
            node: get_prediction(index) if predictions.labels[index] else None
            for index, node in enumerate(nodes)
        }
