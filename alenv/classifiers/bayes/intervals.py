"""Prediction intervals for numbers, from held-out residuals of the transformed labels.

The residual of a node x is Student's t with the scale c r(x). The relative scale r is a ridge
regression of the absolute residuals on covariates, which stays constant unless leave-one-out
evidence shows otherwise. The factor c is fitted separately for nodes whose group has no label.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import stdtrit

from alenv.classifiers.bayes.regression import RegressionLink

MIN_SCALE_LABELS = 30
"""With fewer labels the relative scale is constant."""
MIN_GROUPED_LABELS = 10
"""With fewer labels that share a group, all nodes get the factor of unlabelled groups."""
PENALTIES = np.geomspace(0.1, 1000, 5)
"""Ridge penalties for each label, on covariates of unit variance."""
MIN_RELATIVE_SCALE = 0.4


@dataclass(frozen=True, eq=False)
class IntervalModel:
    """The distribution of a label around its prediction.

    Attributes:
        link: The transform and the labels' lower bound.
        offset: Mean residual. A predicted mean lies above the median of a skewed label.
        coefficients: Of the relative scale, with the intercept last.
        factors: c for nodes whose group has no label, and for the others.
        label_count: Labels that the scale was estimated from; 0 if they were all equal.
    """

    link: RegressionLink
    offset: float
    coefficients: np.ndarray
    factors: np.ndarray
    label_count: int

    @classmethod
    def fit(
        cls,
        link: RegressionLink,
        residuals: np.ndarray,
        group_residuals: np.ndarray,
        has_peer: np.ndarray,
        covariates: np.ndarray,
    ) -> Self:
        """Fit to the transformed residuals of n labels that are no outliers.

        Args:
            link: The fitted link.
            residuals: Leave-one-out residuals, shape (n,).
            group_residuals: Leave-one-group-out residuals, shape (n,).
            has_peer: Whether another label shares the group, shape (n,).
            covariates: Standardised, shape (n, d).
        """
        count = len(residuals)
        offset = float(residuals.mean()) if link.transform.scale and count else 0.0
        residuals, group_residuals = residuals - offset, group_residuals - offset
        coefficients, scales = np.append(np.zeros(covariates.shape[1]), 1), np.ones(count)
        if count >= MIN_SCALE_LABELS and residuals.any():
            from sklearn.linear_model import RidgeCV

            # With a scorer, `cv_results_` holds the leave-one-out predictions.
            ridge = RidgeCV(count * PENALTIES, scoring="r2", store_cv_results=True)
            ridge.fit(covariates, np.abs(residuals) / np.abs(residuals).mean())
            coefficients = np.append(ridge.coef_, ridge.intercept_)
            held_out = ridge.cv_results_[:, np.abs(count * PENALTIES - ridge.alpha_).argmin()]
            scales = held_out.clip(min=MIN_RELATIVE_SCALE)

        def estimate_factor(errors: np.ndarray) -> float:
            # One pseudo-residual of the labels' standard deviation regularises a small sample.
            prior = link.std**2 * min(MIN_SCALE_LABELS / max(len(errors), 1), 1) ** 2
            return float((np.square(errors).sum() + prior) / max(len(errors) - 2, 1)) ** 0.5

        factors = np.full(2, estimate_factor(group_residuals / scales))
        if has_peer.sum() >= MIN_GROUPED_LABELS:
            factors[1] = estimate_factor((residuals / scales)[has_peer])
        return cls(link, offset, coefficients, factors, count * bool(residuals.any()))

    def compute_scales(self, covariates: np.ndarray, has_group_label: np.ndarray) -> np.ndarray:
        """Return the scale of each node's transformed label, shape (n,)."""
        relative = covariates @ self.coefficients[:-1] + self.coefficients[-1]
        return relative.clip(min=MIN_RELATIVE_SCALE) * self.factors[has_group_label.astype(int)]

    def compute_interval(
        self, predictions: np.ndarray, scales: np.ndarray, level: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the bounds, shape (n,) each, that contain a label with probability `level`."""
        if self.label_count < 2:
            return np.full(len(predictions), -np.inf), np.full(len(predictions), np.inf)
        transform = self.link.transform
        centres = transform.apply(predictions) + self.offset
        half_widths = stdtrit(self.label_count - 1, (1 + level) / 2) * scales
        low = transform.invert(centres - half_widths).clip(min=self.link.lower_bound)
        high = transform.invert(centres + half_widths)
        return np.minimum(low, predictions), np.maximum(high, predictions)
