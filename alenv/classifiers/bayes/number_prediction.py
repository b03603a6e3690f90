"""The prediction of `bayes` for numbers."""

from functools import cached_property

import numpy as np

from alenv.classifiers.bayes.intervals import IntervalModel
from alenv.classifiers.bayes.neighbourhood_scores import compute_neighbourhood_scores
from alenv.classifiers.bayes.pooling import NumberPool
from alenv.classifiers.bayes.prediction import BayesPrediction, Refinement
from alenv.classifiers.bayes.regression import RegressionLink, compute_robust_std
from alenv.classifiers.bayes.stacking import fit_stack
from alenv.classifiers.columns import MAX_Z_SCORE
from alenv.utils.threads import limit_threads


class NumberPrediction(BayesPrediction):
    """Adds standard deviations, intervals and outlier scores. `refine` adds stacking."""

    @property
    def _link(self) -> RegressionLink:
        link = self.fit.links[0]
        assert isinstance(link, RegressionLink)
        return link

    @cached_property
    def std(self) -> np.ndarray:  # type: ignore[override]
        predictions = self.probabilities[:, 0]
        scales = self._compute_scales(np.arange(len(predictions)), predictions)
        return (scales * self._link.transform.compute_slope(predictions))[:, None]

    def compute_interval(self, rows: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
        predictions = self.get_probabilities(rows)[:, 0]
        scales = self._compute_scales(rows, predictions)
        return self._interval_model.compute_interval(predictions, scales, level)

    @cached_property
    def loo_z_scores(self) -> np.ndarray:  # type: ignore[override]
        scores = np.zeros(len(self._all_nodes))
        if len(residuals := self._compute_residuals(self.loo_predictions)):
            scale = compute_robust_std(residuals) or residuals.std() or 1
            scores[self._is_used] = residuals / scale
        return scores

    def _orient_targets(self, row: int) -> np.ndarray:
        sign = np.sign(self.fit.function.evaluate(np.array([row]))[0])
        return self.fit.solver.targets[:, 0] * sign

    def _fit_refinement(self) -> Refinement | None:
        stack = fit_stack(self._context.graph, self.fit, NumberPool(self.fit))
        return Refinement(self, stack) if stack else None

    def _compute_residuals(self, held_out: np.ndarray) -> np.ndarray:
        transform = self._link.transform.apply
        return transform(self.fit.labels[:, 0]) - transform(held_out[self._is_used, 0])

    @cached_property
    @limit_threads()
    def _interval_model(self) -> IntervalModel:
        fit, link = self.fit, self._link
        by_group = self.loo_predictions if self.groups is None else self.group_loo_predictions
        assert by_group is not None
        arrays = (
            self._compute_residuals(self.loo_predictions),
            self._compute_residuals(by_group),
            fit.count_group_labels(fit.nodes) > 1,
            self._build_covariates(fit.nodes, self.loo_predictions[self._is_used, 0]),
        )
        return IntervalModel.fit(link, *(array[~link.is_outlier] for array in arrays))

    @limit_threads()
    def _compute_scales(self, rows: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        covariates = self._build_covariates(rows, predictions)
        has_group_label = self.fit.count_group_labels(rows) > 0
        return self._interval_model.compute_scales(covariates, has_group_label)

    def _build_covariates(self, rows: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        """Return the standardised prediction, its magnitude and the nodes' standard scores."""
        link, columns = self._link, compute_neighbourhood_scores(self._context.graph)
        scores = (link.transform.apply(predictions) - link.mean) / link.std
        scores = scores.clip(-MAX_Z_SCORE, MAX_Z_SCORE)
        return np.column_stack(
            [2 * scores, 2 * abs(scores), columns[rows] * columns.shape[1] ** 0.5]
        )
