"""The prediction of `bayes`, whose rows are computed on demand."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from alenv.classifiers.base import Prediction
from alenv.classifiers.bayes import confidence
from alenv.classifiers.bayes.fit import Fit
from alenv.classifiers.bayes.kernels import Rows
from alenv.classifiers.bayes.label_shift import estimate_prior_ratios
from alenv.classifiers.bayes.pooling import ClassPool
from alenv.classifiers.bayes.solvers import ExactSolver
from alenv.classifiers.bayes.stacking import Stack, fit_stack
from alenv.classifiers.missing_classes import MAX_NODE_SAMPLE
from alenv.classifiers.posterior import NODE_SAMPLE_SIZE, Posterior
from alenv.graph import Graph
from alenv.graph.order import get_shuffled_rows
from alenv.utils.arrays import Array
from alenv.utils.device import Device
from alenv.utils.threads import limit_threads


@dataclass(frozen=True, eq=False)
class GraphContext:
    """What all predictions of one prepared classifier share. `stacked` is on `device`."""

    graph: Graph
    device: Device
    stacked: Array


class BayesPrediction(Prediction):
    """A lazy `Prediction`.

    Args:
        context: The graph and the device.
        fit: The fit to the labels with a weight above zero.
        posterior: Its uncertainty.
        all_nodes: The labelled nodes, whatever their weight.
        is_used: Which of `all_nodes` are in `fit`.
        refinement: If given, this is the result of `refine`.
    """

    lazy = True
    fit: Fit
    posterior: Posterior
    _context: GraphContext
    _all_nodes: np.ndarray
    _is_used: np.ndarray
    _refinement: Refinement | None

    def __init__(
        self,
        context: GraphContext,
        fit: Fit,
        posterior: Posterior,
        all_nodes: np.ndarray,
        is_used: np.ndarray,
        refinement: Refinement | None = None,
    ) -> None:
        embeddings = fit.mixture.feature_maps.embeddings
        vars(self).update(
            fit=fit, embeddings=embeddings, posterior=posterior, _refinement=refinement
        )
        vars(self).update(_context=context, _all_nodes=all_nodes, _is_used=is_used)

    @cached_property
    def probabilities(self) -> np.ndarray:  # type: ignore[override]
        return self._predict(slice(None))

    def get_probabilities(self, rows: Array | slice) -> np.ndarray:
        are_few = isinstance(rows, np.ndarray) and 2 * len(rows) < len(self.embeddings)
        if are_few and "probabilities" not in vars(self):
            return self._predict(rows)
        return super().get_probabilities(rows)

    @limit_threads()
    def _predict(self, rows: Rows) -> np.ndarray:
        if self._refinement:
            return self._refinement.predict(rows)
        device, linear = self._context.device, None
        if isinstance(rows, slice):
            coefficients = device.put(self.fit.function.coefficients)
            linear = device.get(self._context.stacked @ coefficients).T.copy()
        return self.fit.predict(rows, linear)

    @property
    def groups(self) -> np.ndarray | None:
        grouping = self.fit.mixture.main_grouping
        return grouping.ids if grouping else None

    @cached_property
    def loo_predictions(self) -> np.ndarray:  # type: ignore[override]
        return self._add_unused(self._predict_held_out(by_group=False))

    @cached_property
    def group_loo_predictions(self) -> np.ndarray | None:  # type: ignore[override]
        if self.groups is None:
            return None
        return self._add_unused(self._predict_held_out(by_group=True))

    @limit_threads()
    def _predict_held_out(self, by_group: bool) -> np.ndarray:
        if self._refinement:
            base = self._refinement.base
            held_out = base.group_loo_predictions if by_group else base.loo_predictions
            assert held_out is not None
            return self._refinement.predict_held_out(held_out[self._is_used], by_group)
        return self.fit.predict_held_out(self.fit.mixture.main_grouping if by_group else None)

    def _add_unused(self, held_out: np.ndarray) -> np.ndarray:
        predictions = np.empty((len(self._all_nodes), held_out.shape[1]), held_out.dtype)
        predictions[self._is_used] = held_out
        if not self._is_used.all():
            predictions[~self._is_used] = self.get_probabilities(self._all_nodes[~self._is_used])
        return predictions

    @limit_threads()
    def predict_prequential(self, count: int) -> np.ndarray | None:
        if not (isinstance(self.fit.solver, ExactSolver) and self._is_used.all()):
            return None
        return self.fit.link_prequential(self.fit.solver.predict_prequential(count))

    @limit_threads()
    def compute_attributions(self, row: int) -> np.ndarray:
        attributions = np.zeros(len(self._all_nodes))
        attributions[self._is_used] = self.fit.solver.compute_influences(
            row
        ) * self._orient_targets(row)
        return attributions

    def _orient_targets(self, row: int) -> np.ndarray:
        """Return each label's target for the predicted output of `row`, shape (L,)."""
        return self.fit.solver.targets[:, self.get_probabilities(np.array([row]))[0].argmax()]

    def refine(self) -> Prediction:
        return self if self._refinement else self._refined or self

    @cached_property
    @limit_threads()
    def _refined(self) -> Prediction | None:
        if (refinement := self._fit_refinement()) is None:
            return None
        arguments = self._context, self.fit, self.posterior, self._all_nodes, self._is_used
        return type(self)(*arguments, refinement)

    def _fit_refinement(self) -> Refinement | None:
        """Fit the steps of `refine`, or return None if none applies."""
        return None


class ClassPrediction(BayesPrediction):
    """For classes: `refine` adds stacking and the correction of label shift."""

    def _fit_refinement(self) -> Refinement | None:
        graph, fit = self._context.graph, self.fit
        ratios = estimate_prior_ratios(fit, get_shuffled_rows(graph)[:NODE_SAMPLE_SIZE])
        stack = fit_stack(graph, fit, ClassPool(fit))
        return None if stack is None and ratios is None else Refinement(self, stack, ratios)

    def correct_confidence(self, rows: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        if probabilities.shape[1] < 2:
            return probabilities
        fit, sample = self.fit, self._unlabelled_sample
        if len(sample):
            probabilities = confidence.apply_exponent(probabilities, self._selection_exponent)
            probabilities = confidence.discount_missing_classes(fit, rows, probabilities, sample)
        probabilities = confidence.discount_appended_rows(fit, rows, probabilities)
        if len(fit.nodes) < confidence.MIN_FLOOR_LABELS:
            return probabilities
        floor = confidence.estimate_error_floor(fit.labels, self.loo_predictions[self._is_used])
        return confidence.apply_error_floor(probabilities, floor)

    @cached_property
    def _unlabelled_sample(self) -> np.ndarray:
        rows = get_shuffled_rows(self._context.graph)[:MAX_NODE_SAMPLE]
        return np.setdiff1d(rows, self.fit.nodes)

    @cached_property
    def _selection_exponent(self) -> float:
        # Groups and label shift also separate the two confidences, and have their own corrections.
        has_label_shift = self._refinement and self._refinement.prior_ratios is not None
        if has_label_shift or self.groups is not None:
            return 1.0
        predicted = self.get_probabilities(self._unlabelled_sample)
        held_out = self.loo_predictions[self._is_used]
        return confidence.fit_selection_exponent(self.fit.labels, held_out, predicted)


@dataclass(frozen=True, eq=False)
class Refinement:
    """The steps from the fast prediction to the final one. Each is optional.

    Attributes:
        base: The fast prediction.
        stack: Learners that are combined with it.
        prior_ratios: Factors on the class probabilities, shape (C,).
    """

    base: BayesPrediction
    stack: Stack | None
    prior_ratios: np.ndarray | None = None

    def predict(self, rows: Rows) -> np.ndarray:
        """Predict `rows`, shape (len(rows), C)."""
        predictions = self.base.get_probabilities(rows)
        if self.stack:
            predictions = self.stack.predict(
                np.arange(len(self.base.embeddings))[rows], predictions
            )
        return self._reweight(predictions)

    def predict_held_out(self, base_held_out: np.ndarray, by_group: bool) -> np.ndarray:
        """Refine the held-out predictions of `base`, shape (L, C)."""
        if self.stack:
            return self._reweight(self.stack.predict_held_out(base_held_out, by_group))
        return self._reweight(base_held_out)

    def _reweight(self, probabilities: np.ndarray) -> np.ndarray:
        if self.prior_ratios is None:
            return probabilities
        weighted = probabilities * self.prior_ratios.astype(probabilities.dtype)
        return weighted / weighted.sum(axis=1, keepdims=True)
