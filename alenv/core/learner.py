"""`ActiveLearner`: the core with an agent, for a caller who is the oracle."""

from collections.abc import Hashable, Iterable

import numpy as np

from alenv.classifiers import ClassifierLike, make_classifier, resolve_classifier
from alenv.core import outputs, review, transition
from alenv.core.agent import Agent, select_validated
from alenv.core.certification import BoundedJob, Certificate, JobProgress, LabelForecast
from alenv.core.certification.assessment import Assessment
from alenv.core.certification.state import AuditState
from alenv.core.estimate import estimate_performance
from alenv.core.estimators import Estimate
from alenv.core.label_recorder import LabelRecorder, Nodes, convert_to_list
from alenv.core.problem import DEFAULT_SCHEDULE, WholeGraphProblem
from alenv.core.registry import AgentLike, get_display_name, make_agent, needs_training
from alenv.core.tasks import Task, TaskSpec, make_task
from alenv.core.tasks.base import DEFAULT_INTERVAL_LEVEL
from alenv.core.user_labels import UserLabels
from alenv.core.view import View
from alenv.datasets import GraphLike, load_graph
from alenv.graph import Graph
from alenv.graph.labels import is_missing
from alenv.utils import defaults
from alenv.utils.errors import InputError, validate_integer
from alenv.utils.threads import limit_threads


class ActiveLearner(LabelRecorder):
    """Query which nodes to label, teach their labels, and predict the rest.

    Labels that came with the graph are never read. Node ids are those of `graph.ids`. Where a
    method takes `nodes`, None means all of them, in the graph's order. A label taught without `by`
    is *trusted*: it is taken as true.

    Args:
        graph: A `Graph`, or anything that `load_graph` accepts.
        agent: The query strategy: a name with settings, a checkpoint, a class or an instance.
        classifier: A name with settings, a `Classifier` or a PyG module.
        classes: All classes, in the order of the columns of `predict_proba`. By default they are
            the classes taught so far, sorted.
        budget: The number of trusted labels after which `query` returns no nodes.
        seed: Seeds the agent, the classifier and the audit.
        device: The device of the agent and the classifier.
        task: As for `make_task`.
        max_error: If given, `query` trains, audits a random sample and reviews until at most this
            fraction of all rows is proven wrong. For pairs, precision and recall of True are
            proven to be at least one minus it.
        confidence: The probability with which that proof holds.

    Raises:
        InputError: If an argument is invalid, or the agent or classifier does not support the task.
    """

    def __init__(
        self,
        graph: GraphLike,
        agent: AgentLike = defaults.AGENT,
        classifier: ClassifierLike = defaults.CLASSIFIER,
        classes: Iterable[Hashable] | None = None,
        budget: int | None = None,
        seed: int = 0,
        device: str = defaults.DEVICE,
        task: TaskSpec = defaults.TASK,
        max_error: float | None = None,
        confidence: float = 0.9,
    ) -> None:
        task = make_task(task)
        self.agent = _create_agent(agent, device, task)
        if isinstance(graph, Graph):
            task = task.with_defaults_of(graph)
        declared = task.validate_classes(None if classes is None else convert_to_list(classes))
        classifier = resolve_classifier(classifier, task.output)
        if max_error is not None:
            task.validate_error_bound()
        graph = load_graph(graph).without_labels()
        validate_integer("seed", seed, 0)
        if budget is not None:
            validate_integer("budget", budget, 1)
            if budget > graph.num_nodes:
                raise InputError(f"The budget {budget} exceeds the {graph.num_nodes} nodes.")
        self.budget, self.seed, self._job = budget, seed, None
        if max_error is not None:
            self._job = BoundedJob(graph, max_error, confidence, seed)
        self._classifier = make_classifier(classifier, graph, device, output=task.output)
        self._agent_classes: tuple[Hashable, ...] | None = None
        self._view: View | None = None
        self._state: transition.State | None = None
        declared = declared or task.get_default_classes(graph)
        super().__init__(graph, UserLabels.create({}, task, declared))

    @property
    def view(self) -> View:
        """What the agent sees. The first access after a change of labels fits the classifier."""
        if self._view is None:
            problem, annotations = self._create_problem(), self._user_labels.annotations
            self._state = transition.create_state(problem, annotations, self._state)
            self._view = View(problem, self._state)
        return self._view

    # Labelling

    @limit_threads()
    def query(self, n: int = 1, among: Nodes | None = None, exclude: Nodes = ()) -> np.ndarray:
        """Select nodes that have no trusted label and are not skipped.

        Args:
            n: The most nodes to return.
            among: If given, only these nodes are eligible.
            exclude: Nodes that are not eligible, such as those with an outstanding question.

        Returns:
            Node ids, best first. They are fewer than `n` if the eligible nodes or the budget run
            out. With `max_error` they are also fewer at the end of a stage, and none once the
            bound is proven.

        Raises:
            InputError: If a node id is unknown, or the agent selects an ineligible node.
        """
        validate_integer("n", n, 0)
        annotations = self._user_labels.annotations
        is_allowed = np.full(self.graph.num_nodes, among is None)
        is_allowed[self._get_rows(() if among is None else among)] = True
        is_allowed[self._get_rows(exclude)] = is_allowed[self._is_skipped] = False
        is_allowed[annotations.nodes[annotations.settled]] = False
        problem, n = self._create_problem(), min(n, len(is_allowed))
        n = int(transition.count_allowed_queries(problem, annotations, is_allowed, n))
        if n == 0:
            return self.graph.ids[:0]
        if self._job:
            self._job.update_audit(self._assess(), lambda: self.view)
            if self._assess().stage != "training":
                return self.graph.ids[self._job.select_rows(self._assess(), is_allowed, n)]
        view = self.view
        if not np.array_equal(is_allowed, view.mask):
            view = view.with_mask(is_allowed)
        if self._agent_classes != self.classes:
            self._agent_classes = self.classes
            self.agent.reset(view, self.agent.rng)
        rows = select_validated(self.agent, view, n)
        if not transition.check_queries(view.mask, rows).all():
            raise InputError(f"{type(self.agent).__name__} must select distinct nodes of the pool.")
        return self.graph.ids[rows]

    def rename_class(self, old: Hashable, new: Hashable) -> None:
        """Rename the class `old` in all labels, settings and frozen predictions.

        Args:
            old: An existing class.
            new: Its new name. If that class exists, the two are merged.

        Raises:
            InputError: If `old` is not a class, or `new` is missing.
        """
        old, new = convert_to_list([old, new])
        if not isinstance(new, Hashable) or is_missing(new):
            raise InputError(f"rename_class() requires one class as `new`; got new={new!r}.")
        self._set_labels(self._user_labels.rename_class(old, new))
        if self._job:
            self._job.rename_class(old, new)

    # Predictions

    def predict(self, nodes: Nodes | None = None, refine: bool = True) -> np.ndarray:
        """Predict a class, a number or a list of classes for each node.

        A node with a trusted label gets that label. Once an audit has been drawn, the others get
        the predictions that it froze, since the certificate covers those.

        Args:
            nodes: Node ids.
            refine: Whether to use the classifier's final prediction, which with some hundred labels
                is more accurate and takes seconds.

        Returns:
            The labels, of shape (node_count,).

        Raises:
            InputError: If no label has been taught.
        """
        rows = self._get_rows(nodes)
        if not (self._job and self._job.audit):
            return self.task.decode_labels(self._compute_outputs(rows, refine))
        values, is_fixed = self._assess().get_fixed_labels(rows)
        if not is_fixed.all():
            predicted = self._compute_outputs(rows[~is_fixed], refine)
            values[~is_fixed, : predicted.shape[1]] = predicted
        return self.task.decode_labels(values)

    def predict_proba(self, nodes: Nodes | None = None, refine: bool = True) -> np.ndarray:
        """Predict the probability of each class from all labels so far.

        Args:
            nodes: Node ids.
            refine: As in `predict`.

        Returns:
            Probabilities of shape (node_count, len(classes)). A trusted label has probability 1.

        Raises:
            InputError: If no label has been taught, or the task is regression.
        """
        self.task.validate_probabilities()
        return self._compute_outputs(self._get_rows(nodes), refine)[:, self.task.order]

    def predict_interval(
        self, nodes: Nodes | None = None, level: float = DEFAULT_INTERVAL_LEVEL, refine: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """Predict an interval for each node's number.

        Args:
            nodes: Node ids.
            level: The probability that an interval contains the number.
            refine: As in `predict`.

        Returns:
            The lower and the upper limits, each of shape (node_count,).

        Raises:
            InputError: If no label has been taught, or the task is not regression.
        """
        rows = self._get_rows(nodes)
        values = self._compute_outputs(rows, refine)
        prediction = outputs.get_prediction(self.view, refine)
        low, high = self.task.predict_interval(prediction, rows, self.view.soft_labels, level)
        is_trusted = np.isin(rows, self._user_labels.trusted.nodes)
        return np.where(is_trusted, values[:, 0], low), np.where(is_trusted, values[:, 0], high)

    @limit_threads()
    def estimate(self, nodes: Nodes | None = None, refine: bool = False) -> Estimate:
        """Estimate the score of the classifier on the unlabelled among `nodes`.

        Unlike a certificate, the estimate costs no labels and is no guarantee.

        Args:
            nodes: Node ids.
            refine: As in `predict`. It is off by default, so that an estimate is cheap enough to
                follow every answer.

        Returns:
            The score with its 90% interval.

        Raises:
            InputError: If no label can serve as evidence, or all `nodes` are labelled.
        """
        self._validate_has_labels("estimate()")
        rows = None if nodes is None else self._get_rows(nodes)
        return estimate_performance(self.view, rows, refine)

    def reliability(self) -> dict[Hashable, review.Reliability]:
        """Estimate how often and how each annotator that was named with `by` is wrong.

        Returns:
            A `Reliability` for each annotator, by name.
        """
        if not (annotators := self._user_labels.annotators):
            return {}
        return dict(zip(annotators, review.compute_reliabilities(self.view), strict=True))

    def suspects(self, n: int = 20) -> list[review.Suspect]:
        """Return at most `n` of the labels taught, the likeliest errors first."""
        validate_integer("n", n, 0)
        has_labels = self._user_labels.log.weights.any()
        return review.find_suspects(self.view, self._user_labels, n) if has_labels else []

    # The error bound

    def get_certificate(self) -> Certificate | None:
        """Return the bound on the errors of `predict`, or None while the labels do not prove it."""
        return self._job.get_certificate(self._assess()) if self._job else None

    def get_progress(self) -> JobProgress | None:
        """Return the job's stage and the bound proven so far, or None without `max_error`."""
        return self._job.get_progress(self._assess()) if self._job else None

    @limit_threads()
    def forecast_label_count(self) -> LabelForecast:
        """Forecast how many more labels the proof needs.

        Returns:
            The expected count, with an approximate 90% interval.

        Raises:
            InputError: Without `max_error`, or if no label has been taught.
        """
        job = self._get_job()
        self._validate_has_labels("forecast_label_count()")
        return job.forecast_label_count(self._assess(), lambda: self.view)

    def get_row_statuses(self, nodes: Nodes | None = None) -> np.ndarray:
        """Return the status of each node under the error bound.

        Args:
            nodes: Node ids.

        Returns:
            `labelled`, `accepted` or `review` for each, of shape (node_count,).

        Raises:
            InputError: Without `max_error`.
        """
        return self._assess().get_row_statuses()[self._get_rows(nodes)]

    def is_audit_sample(self, nodes: Nodes | None = None) -> np.ndarray:
        """Return a mask (node_count,) of those `nodes` that any of the job's audits has sampled."""
        rows = self._get_rows(nodes)
        return self._job.mark_samples(rows) if self._job else np.zeros(len(rows), bool)

    @property
    def audit_revision(self) -> int:
        """A counter that grows whenever `query` or `rename_class` changes `get_audit_state()`."""
        return self._job.revision if self._job else 0

    def get_audit_state(self) -> AuditState | None:
        """Return the audit as JSON values, or None before the first.

        With the labels and the skips, this is all that a job needs to resume. Do not modify it.
        """
        return self._job.state if self._job else None

    def set_audit_state(self, state: AuditState | None) -> list[str]:
        """Resume from a result of `get_audit_state`, before or after teaching the labels.

        Args:
            state: That result.

        Returns:
            A notice for the user if the audit is void, as it is after a change to the graph.

        Raises:
            InputError: Without `max_error`, or if `state` is malformed.
        """
        return self._get_job().load_state(state)

    def _get_job(self) -> BoundedJob:
        if self._job is None:
            raise InputError("This method requires an ActiveLearner created with max_error.")
        return self._job

    def _assess(self) -> Assessment:
        return self._get_job().assess(self._user_labels, self._is_skipped)

    def _create_problem(self) -> WholeGraphProblem:
        return WholeGraphProblem(
            task=self.task,
            pool=np.ones(self.graph.num_nodes, bool),
            batch_size=DEFAULT_SCHEDULE.batch_size,
            budget=self.budget or np.inf,
            noisy_annotator_count=len(self._user_labels.annotators),
            seed=self.seed,
            label_weights=self.agent.label_weights if self.agent.has_label_weights else None,
            classifier=self._classifier,
        )

    def _compute_outputs(self, rows: np.ndarray, refine: bool) -> np.ndarray:
        self._validate_has_labels("predict()")
        self.task.validate_predictable()
        return outputs.predict_with_answers(self.view, rows, refine)

    def _set_labels(self, user_labels: UserLabels) -> None:
        super()._set_labels(user_labels)
        self._view = None
        self.agent.rng = np.random.default_rng([self.seed, len(user_labels.log.nodes), 1])


def _create_agent(spec: AgentLike, device: str, task: Task) -> Agent:
    agent, name = make_agent(spec, device, task), get_display_name(spec)
    if needs_training(spec, agent):
        raise InputError(f"{name} must be trained first: pass a checkpoint from `alenv train`.")
    if agent.uses_reward:
        raise InputError(f"{name} learns from validation labels, which only environments have.")
    if agent.oracle:
        raise InputError(f"{name} needs the {agent.oracle} oracle of the environments.")
    return agent
