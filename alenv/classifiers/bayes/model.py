"""Gaussian process regression of the labels on a weighted sum of kernels.

The centred labels Y of L nodes are noisy values of a Gaussian process with the kernel

    k(x, y) = sum over v of w_v k_v(x, y) + offset + sum over g of s_g [x and y share a group of g].

The k_v are the linear kernels of the feature maps (`feature_map_specs`) and, as labels accumulate,
Gaussian and local ones (`kernel_specs`). The groupings g come from `groups`. With K the kernel
between the labelled nodes and V their noise, a node x gets the output

    f(x) = k(x, labelled) inv(K + V) Y.

A fit has five steps:

1. `kernel_weights` fits w, s and the noise to the labels, on the schedule in `mixture`.
2. `solvers` extends the previous solution by the new labels.
3. `fit` calibrates the `links` from f to predictions on held-out outputs.
4. `mixture` gives the posterior covariance in a small basis of all feature maps.
5. `self_training` feeds the predictions back as weak labels.

`Prediction.refine` adds `stacking` and `label_shift`, which only final predictions wait for.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from alenv.classifiers.base import CLASSES, FLAGS, NUMBERS, Classifier, Prediction, TrainingLabels
from alenv.classifiers.bayes.feature_maps import prepare_feature_maps
from alenv.classifiers.bayes.fit import Fit
from alenv.classifiers.bayes.group_posterior import GroupEffects, GroupPosterior
from alenv.classifiers.bayes.groups import find_groupings
from alenv.classifiers.bayes.kernel_specs import build_kernel_specs
from alenv.classifiers.bayes.links import Link, LogisticLink, SoftmaxLink
from alenv.classifiers.bayes.mixture import (
    MAX_WEIGHT_FIT_LABELS,
    MIN_GAUSSIAN_WEIGHT,
    MIN_KERNEL_WEIGHT,
    Mixture,
    MixtureFitter,
    get_scheduled_count,
)
from alenv.classifiers.bayes.number_prediction import NumberPrediction
from alenv.classifiers.bayes.prediction import BayesPrediction, ClassPrediction, GraphContext
from alenv.classifiers.bayes.regression import RegressionLink
from alenv.classifiers.bayes.self_training import (
    MAX_LABELS,
    Coefficients,
    compute_self_training_strength,
    self_train,
)
from alenv.classifiers.bayes.solvers import (
    CENTRE_COUNT,
    MAX_EXACT_LABELS,
    ExactSolver,
    MeanFunction,
    ProjectedSolver,
    Solver,
)
from alenv.classifiers.posterior import Posterior
from alenv.graph import Graph
from alenv.graph.order import get_shuffled_ranks, get_shuffled_rows
from alenv.utils.errors import validate_integer

MAX_CALIBRATION_LABELS = 1500
"""This many labels determine a link's few parameters well enough."""
MIN_CALIBRATION_GROUPS = 100
"""The calibration sample consists of whole groups if it then has at least this many."""
SMALL_SAMPLE_LABELS = 500
"""From here on each predicted row is expensive, so sums over the graph use the small sample."""
SMALL_SAMPLE_SIZE = 1024
"""This many random nodes show each class's share of the graph to about a percentage point."""


class OutputSpec(NamedTuple):
    """The parts of `bayes` that depend on the output type."""

    link: Link
    prediction_type: type[BayesPrediction]
    min_gaussian_weight: float = MIN_KERNEL_WEIGHT
    max_self_training_labels: int = 0


OUTPUT_SPECS = {
    CLASSES: OutputSpec(SoftmaxLink(), ClassPrediction, MIN_GAUSSIAN_WEIGHT, MAX_LABELS),
    FLAGS: OutputSpec(LogisticLink(), BayesPrediction),
    NUMBERS: OutputSpec(RegressionLink(), NumberPrediction),
}


@dataclass
class Bayes(Classifier):
    """The default classifier. The module's docstring states its equations.

    Args:
        columns: Width of a feature map: by default 48, or 96 on a plain graph without features.
        self_training: Rounds in which the unlabelled nodes' predictions act as weak labels.

    Raises:
        InputError: If `columns` is below 2 or `self_training` is negative.
    """

    columns: int | None = None
    self_training: int = 2

    supported_outputs = tuple(OUTPUT_SPECS)

    def __post_init__(self) -> None:
        if self.columns is not None:
            validate_integer("columns", self.columns, 2)
        validate_integer("self_training", self.self_training, 0)

    def prepare(self, graph: Graph) -> None:
        self.feature_maps = prepare_feature_maps(graph, self.columns)
        self._kernel_specs = build_kernel_specs(graph, self.feature_maps)
        self._groupings, self._positions = find_groupings(graph), get_shuffled_ranks(graph)
        stacked = self.device.put(self.feature_maps.stacked)
        self._context = GraphContext(graph, self.device, stacked)
        self._output_spec = OUTPUT_SPECS[self.output]
        self._node_sample = get_shuffled_rows(graph)[:SMALL_SAMPLE_SIZE]

    def fit(
        self,
        nodes: np.ndarray,
        soft_labels: np.ndarray,
        weights: np.ndarray,
        rng: np.random.Generator,
    ) -> Prediction:
        return self.refit(None, TrainingLabels(nodes, soft_labels, weights, rng))

    def refit(self, previous: Prediction | None, labels: TrainingLabels) -> Prediction:
        is_used = labels.weights > 0
        nodes, values, weights = (array[is_used] for array in labels[:3])
        weights = weights.astype(np.float64)
        previous_fit = previous.fit if isinstance(previous, BayesPrediction) else None
        solver, link = self._reuse_solver(previous_fit, nodes, values, weights)

        def predict_loo(targets: np.ndarray, indices: np.ndarray) -> np.ndarray:
            nonlocal solver
            solver = solver.extend(nodes, targets, weights)
            return solver.predict_held_out(indices)

        link, targets = link.encode(values, predict_loo)
        solver = solver.extend(nodes, targets, weights)
        mixture, function = solver.mixture, solver.build_function()

        indices = self._sample_for_calibration(nodes, mixture)
        predict_held_out = solver.prepare_held_out(indices)
        loo_outputs, sampled = predict_held_out(None).T, values[indices]
        link = link.calibrate(sampled, targets[indices], loo_outputs)
        link = link.adjust_priors(
            sampled, loo_outputs, partial(function.evaluate, self._node_sample)
        )
        fit = Fit(values, weights, solver, function, [link]).calibrate(indices, predict_held_out)

        covariance = mixture.compute_covariance(nodes, weights)
        if self.self_training and len(nodes) < self._output_spec.max_self_training_labels:
            # Labels that only predict the members of their group are no evidence for it.
            grouping = mixture.main_grouping
            held_out = predict_held_out(grouping).T if grouping else loo_outputs
            # Only the feature maps take part, so it counts for less where other kernels matter.
            strength = (
                compute_self_training_strength(held_out, sampled) * mixture.feature_map_share**2
            )
            if strength:
                function = self._self_train(function, covariance, values.sum(axis=0), strength)
                fit = replace(fit, function=function)
        posterior = self._build_posterior(fit, covariance)
        return self._output_spec.prediction_type(
            self._context, fit, posterior, labels.nodes, is_used
        )

    def _reuse_solver(
        self, previous: Fit | None, nodes: np.ndarray, values: np.ndarray, weights: np.ndarray
    ) -> tuple[Solver, Link]:
        """Return as much of the previous fit as a fit from scratch would reproduce."""

        def has_prefix(fit: Fit, count: int, *pairs: tuple[np.ndarray, np.ndarray]) -> bool:
            pairs = (*pairs, (fit.nodes, nodes), (fit.weights, weights))
            return all(np.array_equal(old[:count], new[:count]) for old, new in pairs)

        count = get_scheduled_count(len(nodes))
        if (
            previous
            and get_scheduled_count(len(previous.nodes)) == count
            and has_prefix(previous, count, (previous.labels, values))
        ):
            solver = previous.solver
            is_extension = has_prefix(previous, len(previous.nodes))
            return solver if is_extension else solver.reset(), previous.links[0]
        indices = self._sample_labels(nodes[:count], MAX_WEIGHT_FIT_LABELS)
        candidates = self.feature_maps, self._kernel_specs, self._groupings
        fitter = MixtureFitter.build(*candidates, nodes[indices], weights[indices], count)
        link, targets = self._output_spec.link.select_transform(
            values[indices], fitter.sum_matrices
        )
        mixture = fitter.fit(targets, self._output_spec.min_gaussian_weight)
        if count < MAX_EXACT_LABELS:
            return ExactSolver.create(mixture), link
        centres = nodes[self._sample_labels(nodes[:count], CENTRE_COUNT)]
        return ProjectedSolver.create(mixture, centres), link

    def _sample_labels(self, nodes: np.ndarray, limit: int) -> np.ndarray:
        """Return the indices of a random sample of `nodes` that does not depend on their order."""
        if len(nodes) <= limit:
            return np.arange(len(nodes))
        return np.argsort(self._positions[nodes])[:limit]

    def _sample_for_calibration(self, nodes: np.ndarray, mixture: Mixture) -> np.ndarray:
        if len(nodes) < MAX_EXACT_LABELS:
            return self._sample_labels(nodes, MAX_CALIBRATION_LABELS)
        # `ProjectedSolver` updates a sample cheaply only while it stays the same.
        nodes = nodes[: get_scheduled_count(len(nodes))]
        if grouping := mixture.main_grouping:
            # `ProjectedSolver` holds out only those members of a group that are in the sample.
            ids = grouping.ids[nodes]
            indices = np.argsort(ids, kind="stable")[:MAX_CALIBRATION_LABELS]
            if len(np.unique(ids[indices])) >= MIN_CALIBRATION_GROUPS:
                return indices
        return self._sample_labels(nodes, MAX_CALIBRATION_LABELS)

    def _build_posterior(self, fit: Fit, covariance: np.ndarray) -> Posterior:
        maps, mixture = self.feature_maps, fit.mixture
        sample, sample_basis = maps.sample, maps.sample_basis
        if len(fit.nodes) >= SMALL_SAMPLE_LABELS:
            sample, sample_basis = self._node_sample, maps.basis[:, self._node_sample]
        covariance, trust = covariance.astype(np.float32), np.float32(mixture.trust)
        fields = maps.basis, covariance, sample, sample_basis, trust, mixture.weights_by_name
        if not mixture.groupings:
            return Posterior(*fields)
        effects, noise = [], float(mixture.compute_independent_noise(np.ones(1))[0])
        for counts, (variance, grouping) in zip(fit.group_counts, mixture.groupings, strict=True):
            variances = (1 / (1 / variance + counts / noise)).astype(np.float32)
            effects.append(GroupEffects(grouping.ids, grouping.sizes, variances, variance, noise))
            noise += variance  # A finer group's effect is noise to a coarser one.
        return GroupPosterior(*fields, effects=effects)

    def _self_train(
        self, function: MeanFunction, covariance: np.ndarray, counts: np.ndarray, strength: float
    ) -> MeanFunction:
        maps, coefficients = self.feature_maps, function.coefficients
        initial = Coefficients(maps.loadings[:-1].T @ coefficients[:-1], coefficients[-1])
        shift, factor = self_train(
            initial, covariance, maps.sample_basis, counts, self.self_training
        )
        shifted = coefficients + maps.to_basis.T @ (strength * shift).astype(np.float32)
        scale = np.float32(1 / (1 - strength + strength / factor))
        return replace(
            function,
            coefficients=scale * shifted,
            dual=scale * function.dual,
            group_duals=[scale * dual for dual in function.group_duals],
        )
