"""Problems that are a few rows of a prepared graph, one at a time or as a batch."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np

from alenv.classifiers import (
    Classifier,
    IncrementalClassifier,
    PosteriorProtocol,
    Prediction,
    TrainingLabels,
    get_surrogate_classifier,
)
from alenv.classifiers.posterior import Posterior
from alenv.core.annotations import AnnotationLog
from alenv.core.problem import Problem
from alenv.envs.sampled.edges import (
    SparseNeighbourMean,
    TensorNeighbourMean,
    build_problem_graph,
    find_sampled_neighbours,
    select_first_neighbours,
)
from alenv.envs.sampled.node_sampler import NodeSample
from alenv.envs.sampled.sources import NEIGHBOUR_COUNT, SourceGraphs
from alenv.graph import Graph
from alenv.utils.arrays import Array, gather_rows, is_tensor, move_to_device_of, to_numpy
from alenv.utils.batches import index_batch, move_to_host, replace_in_batch, stack_batch


@dataclass(frozen=True, eq=False, kw_only=True)
class SampledProblem(Problem):
    """Sampled nodes of a source graph. Their edges and inputs are looked up on first use."""

    sources: SourceGraphs
    source: Array
    """Shape (*batch,): the index of the graph in `sources`."""
    nodes: NodeSample

    @abstractmethod
    def predict_validation(self, model: Any) -> Array:
        """Return the probabilities of the validation nodes."""

    @cached_property
    def rows(self) -> Array:
        """Shape (*batch, node_count): the nodes' rows in their source graph."""
        return self.sources.look_up("row", self.nodes.slots)

    @property
    def validation_rows(self) -> Array:
        """Shape (*batch, validation_count): the validation nodes' rows in their source graph."""
        return self.sources.look_up("row", self.nodes.validation_slots)

    @cached_property
    def graph(self) -> Graph:
        graphs = [self.sources.graphs[source] for source in np.ravel(to_numpy(self.source))]
        return build_problem_graph(graphs, np.atleast_2d(to_numpy(self.rows)))

    def get_centrality(self) -> Array:
        return self.sources.look_up("centrality", self.nodes.slots)

    def neighbour_mean(self, x: Array) -> Array:
        return self._compute_neighbour_mean(x)

    def propagate(self, x: Array) -> list[Array]:
        # A GCN step is a mean times the sum of its weights, and that sum is the whole graph's.
        weight_sums = self.sources.look_up("propagation_sum", self.nodes.slots)[..., None]
        return [self.neighbour_mean(x) * move_to_device_of(weight_sums, x)]

    def get_neighbours(self, count: int) -> Array:
        if count not in self._neighbour_lists:
            self._neighbour_lists[count] = select_first_neighbours(self._neighbours, count)
        return self._neighbour_lists[count]

    def get_metapath_neighbours(self, count: int) -> Array:
        if count not in self._metapath_neighbour_lists:
            table = find_sampled_neighbours(
                self.sources, self.source, self.nodes, "metapath_neighbours"
            )
            self._metapath_neighbour_lists[count] = select_first_neighbours(
                table.swapaxes(-2, -3), count
            )
        return self._metapath_neighbour_lists[count]

    def compute_surrogate_posterior(self, annotations: AnnotationLog) -> PosteriorProtocol:
        def compute(problem: Self, log: AnnotationLog) -> PosteriorProtocol:
            return _drop_group_effects(problem._fit_surrogate(log).posterior).select_rows(
                problem.rows
            )

        return self._map_episodes(compute, annotations)

    def compute_loo_predictions(
        self, annotations: AnnotationLog, previous_fit: Any = None
    ) -> tuple[np.ndarray, Any]:
        predictions = self._map_episodes(
            lambda problem, log: problem._fit_surrogate(log).loo_predictions, annotations
        )
        return predictions, None

    def get_source_labels(self, annotations: AnnotationLog) -> TrainingLabels:
        """Return a single episode's training labels, with the rows of its source graph."""
        labels = self.get_training_labels(annotations)
        return labels._replace(nodes=self.rows[labels.nodes])

    @cached_property
    def _neighbours(self) -> Array:
        """Each node's strongest neighbours in the source; -1 for those that were not sampled."""
        return find_sampled_neighbours(self.sources, self.source, self.nodes, "neighbours")

    @cached_property
    def _neighbour_lists(self) -> dict[int, Array]:
        return {}

    @cached_property
    def _metapath_neighbour_lists(self) -> dict[int, Array]:
        return {}

    @cached_property
    def _compute_neighbour_mean(self) -> Callable[[Array], Array]:
        neighbours = self._neighbours[..., :NEIGHBOUR_COUNT]
        return (TensorNeighbourMean if is_tensor(neighbours) else SparseNeighbourMean)(neighbours)

    def _fit_surrogate(self, annotations: AnnotationLog) -> Any:
        """Return the prediction of `bayes` for a single episode's whole source graph."""
        surrogate = get_surrogate_classifier(self.sources.classifiers[self.source])
        return surrogate.fit(*self.get_source_labels(annotations))

    def _split_episodes(self, annotations: AnnotationLog) -> list[tuple[Self, AnnotationLog]]:
        if not np.ndim(self.source):
            return [(self, annotations)]
        indices = range(len(self.source))
        return [(index_batch(self, i), index_batch(annotations, i)) for i in indices]

    def _join_episodes[Value](self, values: list[Value]) -> Value:
        return stack_batch(values) if np.ndim(self.source) else values[0]

    def _map_episodes[Value](
        self, compute: Callable[[Self, AnnotationLog], Value], annotations: AnnotationLog
    ) -> Value:
        return self._join_episodes([compute(*pair) for pair in self._split_episodes(annotations)])


@dataclass(frozen=True, eq=False, kw_only=True)
class IncrementalProblem(SampledProblem):
    """For an `IncrementalClassifier`, which updates all episodes at once with their new labels."""

    has_fixed_embeddings = True

    def fit_model(
        self,
        annotations: AnnotationLog,
        previous_model: Any = None,
        new_answers: AnnotationLog | None = None,
    ) -> Any:
        classifier, model = self._classifier, previous_model
        # An answer that replaces another, or a change of weights, is not an increment.
        if new_answers is None or annotations.current is not annotations or self.label_weights:
            model = classifier.create_prior(self.task.present, self._inputs)
            new_answers = annotations.current
        weights = new_answers.weights
        if self.label_weights:
            agent_weights = self._map_episodes(
                lambda p, log: p.get_training_labels(log).weights, annotations
            )
            weights = weights.copy()
            weights[..., : agent_weights.shape[-1]] = agent_weights
        put, rows = classifier.device.put, gather_rows(self._inputs, new_answers.nodes)
        return classifier.update_model(
            model, rows, put(new_answers.values), put(weights), self._inputs
        )

    def predict(self, model: Any) -> Prediction:
        classifier, inputs = self._classifier, self._inputs
        prediction = Prediction(
            classifier.predict_probabilities(model, inputs),
            self._embeddings,
            classifier.compute_posterior(model, inputs),
            std=classifier.predict_std(model, inputs),
        )
        return prediction if np.ndim(self.source) else move_to_host(prediction)

    def predict_validation(self, model: Any) -> Array:
        return self._classifier.predict_probabilities(model, self._validation_inputs)

    def compute_loo_predictions(
        self, annotations: AnnotationLog, previous_fit: Any = None
    ) -> tuple[np.ndarray, Any]:
        classifier = self._classifier
        if not hasattr(classifier, "compute_loo_predictions"):
            return super().compute_loo_predictions(annotations)
        model, rows = self.fit_model(annotations), gather_rows(self._inputs, annotations.nodes)
        values, weights = map(classifier.device.put, (annotations.values, annotations.weights))
        return to_numpy(classifier.compute_loo_predictions(model, rows, values, weights)), None

    @property
    def _classifier(self) -> IncrementalClassifier:
        """Any of the sources' classifiers: they differ only in their prepared rows."""
        return cast(IncrementalClassifier, self.sources.classifiers[0])

    @cached_property
    def _inputs(self) -> Array:
        return self.sources.look_up_inputs("rows", self.nodes.slots)

    @cached_property
    def _embeddings(self) -> Array:
        return self.sources.look_up_inputs("embeddings", self.nodes.slots)

    @cached_property
    def _validation_inputs(self) -> Array:
        return self.sources.look_up_inputs("rows", self.nodes.validation_slots)


@dataclass(frozen=True, eq=False)
class _RefittedModel:
    prediction: Prediction
    validation_probabilities: np.ndarray


@dataclass(frozen=True, eq=False, kw_only=True)
class RefittedProblem(SampledProblem):
    """For any other classifier, which is fitted from scratch on the whole source graph."""

    def fit_model(
        self,
        annotations: AnnotationLog,
        previous_model: Any = None,
        new_answers: AnnotationLog | None = None,
    ) -> Any:
        if new_answers is not None and not (has_changed := new_answers.counts > 0).all():
            if not has_changed.any():
                return previous_model
            indices = np.flatnonzero(has_changed)
            models = index_batch(self, indices).fit_model(index_batch(annotations, indices))
            return replace_in_batch(previous_model, has_changed, models)
        episodes = self._split_episodes(annotations)
        groups: dict[tuple[int, int], list[int]] = defaultdict(list)
        for index, (problem, _) in enumerate(episodes):
            groups[int(problem.source), int(problem.task.classes)].append(index)
        model_by_index: dict[int, _RefittedModel] = {}
        for (source, _), members in groups.items():
            fits = _fit_together(self.sources.classifiers[source], [episodes[i] for i in members])
            model_by_index.update(zip(members, fits, strict=True))
        return self._join_episodes([model_by_index[index] for index in range(len(episodes))])

    def predict(self, model: _RefittedModel) -> Prediction:
        return model.prediction

    def predict_validation(self, model: _RefittedModel) -> np.ndarray:
        return model.validation_probabilities


def _fit_together(
    classifier: Classifier, episodes: list[tuple[RefittedProblem, AnnotationLog]]
) -> list[_RefittedModel]:
    """Fit episodes that share their source and their number of classes."""
    labels = [problem.get_source_labels(annotations) for problem, annotations in episodes]
    rows = np.stack([np.concatenate([p.rows, p.validation_rows]) for p, _ in episodes])
    task, node_count, models = episodes[0][0].task, len(episodes[0][0].rows), []
    for prediction in classifier.fit_many(labels, rows):
        name = type(classifier).__name__
        probabilities = task.pad_columns(prediction.probabilities, rows.shape[1], name)
        posterior = prediction.posterior and _drop_group_effects(prediction.posterior)
        padded = replace(prediction, probabilities=probabilities, posterior=posterior)
        visible = padded.select_rows(np.arange(node_count))
        models.append(_RefittedModel(visible, probabilities[node_count:]))
    return models


def _drop_group_effects(posterior: PosteriorProtocol) -> PosteriorProtocol:
    """Keep the fields of `Posterior` alone. Groups differ between graphs, so they do not stack."""
    if not isinstance(posterior, Posterior):
        return posterior
    return Posterior(*(getattr(posterior, field.name) for field in fields(Posterior)))
