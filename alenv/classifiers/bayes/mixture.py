"""The weighted sum of kernels, and the schedule on which its weights are fitted."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from alenv.classifiers.bayes.feature_maps import FeatureMaps
from alenv.classifiers.bayes.groups import COPIES, Grouping
from alenv.classifiers.bayes.kernel_specs import MANY_LABELS, KernelSpec
from alenv.classifiers.bayes.kernel_weights import (
    MAX_GROUP_SHARE,
    PRIOR_NOISE,
    PRIOR_OFFSET,
    KernelWeights,
    build_noise_matrix,
    compute_group_prior,
    compute_independent_noise,
    compute_log_likelihood,
    fit_group_shares,
    fit_kernel_weights,
    smooth_noise,
)
from alenv.classifiers.bayes.kernels import GaussianKernel, Kernel
from alenv.utils.arrays import unit_rows

MAX_WEIGHT_FIT_LABELS = 600
"""Twice as many labels added a tenth of a point, at eight times the cost."""
MIN_KERNEL_WEIGHT = 0.02
"""A kernel with less is dropped: it would cost time and change almost nothing."""
MIN_GAUSSIAN_WEIGHT = 0.06
"""With many labels, Gaussian kernels take most of the time. This drops half of them, which changes
few classes but would cost a regression one point of R²."""
MIN_GROUP_SHARE = 0.1
"""A grouping that explains less of the noise is dropped."""
MAIN_GROUP_COVERAGE, MIN_REPEAT_SHARE = 0.5, 0.04
"""A grouping that covers fewer nodes costs time and changes few predictions. It is ignored until
more than this share of the labels repeats a group."""
DUPLICATE_SHARE = 0.8
"""If copies explain this share of the noise, the kernel weights count them once."""
MIN_DIRECT_REPEATS = 30
"""This many labels in already labelled groups show directly whether groups share labels."""


def get_scheduled_count(label_count: int) -> int:
    """Return how many of the first labels the weights are fitted on: 1 to 10, 15, ... 100, 125, ...

    From 500 labels on, the steps are at least 100. The weights thus depend on the annotation log
    alone, and most new labels leave them unchanged.
    """
    step = 1 if label_count < 10 else max(5, 10 ** (len(str(label_count)) - 1) // 4)
    step = max(step, 100) if label_count >= 500 else step
    return label_count // step * step


@dataclass(frozen=True, eq=False)
class Mixture:
    """A kernel with fitted weights.

    Attributes:
        feature_maps: The inputs of the linear kernels.
        column_weights: Weight of each column of `feature_maps.stacked`, shape (D + 1,).
        kernels: The other kernels with their weights.
        groupings: The groupings in use, finest first, with the variance of their group effects.
        noise: Noise variance of a label with weight 1, group effects included.
        trust: Probability that the graph predicts the labels.
        weights_by_name: The weight of every kernel and grouping.
        basis_prior: Prior covariance of the basis coefficients, shape (R, R).
    """

    feature_maps: FeatureMaps
    column_weights: np.ndarray
    kernels: Sequence[tuple[float, Kernel]]
    groupings: Sequence[tuple[float, Grouping]]
    noise: float
    trust: float
    weights_by_name: dict[str, float]
    basis_prior: np.ndarray

    def compute_matrix(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the kernel without group effects, shape (len(rows), len(columns))."""
        stacked = self.feature_maps.stacked
        total = (stacked[rows] * self.column_weights) @ stacked[columns].T
        for weight, kernel in self.kernels:
            term = kernel.compute_matrix(rows, columns)
            term *= weight
            total += term
        return total

    def compute_full_matrix(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the kernel with group effects, in double precision."""
        total = self.compute_matrix(rows, columns).astype(np.float64)
        for variance, grouping in self.groupings:
            np.add(total, variance, out=total, where=grouping.compute_matrix(rows, columns))
        return total

    def compute_independent_noise(self, weights: np.ndarray) -> np.ndarray:
        """Return the noise variance, less the group effects, of labels with these loss weights."""
        group_share = sum(variance for variance, _ in self.groupings) / self.noise
        return self.noise * compute_independent_noise(weights, group_share)

    @property
    def feature_map_share(self) -> float:
        """Total weight of the feature maps' linear kernels."""
        return 1 - sum(weight for weight, _ in self.kernels)

    @cached_property
    def main_grouping(self) -> Grouping | None:
        """The finest grouping that covers most nodes, or else the one that covers the most.

        It must be nested with the grouping that has the largest effect; composers cross albums.
        """
        if not self.groupings:
            return None
        strongest = max(self.groupings, key=lambda pair: pair[0] * pair[1].coverage)[1]
        nested = (
            grouping
            for _, grouping in self.groupings
            if grouping.subdivides(strongest) or strongest.subdivides(grouping)
        )
        return max(nested, key=lambda each: min(each.coverage, MAIN_GROUP_COVERAGE))

    def compute_covariance(self, nodes: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the posterior covariance of the basis coefficients, shape (R, R).

        With B the basis columns of `nodes`, V their noise and S0 the prior covariance, it is
        inv(I + S0 B inv(V + r) B') S0. The variance r outside the basis acts as noise.
        """
        prior = self.basis_prior
        outside = max(1 + self.column_weights[-1] - np.trace(prior), 0)
        design = self.feature_maps.basis[:, nodes] / np.sqrt(self.noise / weights + outside)
        return np.linalg.solve(np.eye(len(prior)) + prior @ (design @ design.T), prior)


@dataclass(frozen=True, eq=False)
class MixtureFitter:
    """Fits the weights of one graph's kernels to one set of labelled nodes.

    Attributes:
        feature_maps: The inputs of the linear kernels.
        specs: The other kernels that `label_count` allows.
        matrices: Kernel matrix of each feature map, then of each spec, shape (L, L).
        priors: Prior weight of each matrix; they sum to 1.
        groupings: Candidate groupings, finest first.
        group_matrices: Same-group kernel of each, shape (L, L).
        nodes: The labelled nodes, shape (L,).
        weights: Loss weights, shape (L,).
        label_count: The number of labels of which the L are a sample.
    """

    feature_maps: FeatureMaps
    specs: Sequence[KernelSpec]
    matrices: Sequence[np.ndarray]
    priors: np.ndarray
    groupings: Sequence[Grouping]
    group_matrices: Sequence[np.ndarray]
    nodes: np.ndarray
    weights: np.ndarray
    label_count: int

    @classmethod
    def build(
        cls,
        feature_maps: FeatureMaps,
        specs: Sequence[KernelSpec],
        groupings: Sequence[Grouping],
        nodes: np.ndarray,
        weights: np.ndarray,
        label_count: int,
    ) -> MixtureFitter:
        """Evaluate every candidate kernel between the L labelled `nodes`."""
        specs = [spec for spec in specs if spec.min_labels <= label_count]
        priors = np.array([*feature_maps.priors.values(), *(spec.prior for spec in specs)])
        boundaries = feature_maps.widths.cumsum()[:-1]
        matrices = [
            *(rows @ rows.T for rows in np.split(feature_maps.stacked[nodes, :-1], boundaries, 1)),
            *(spec.kernel.compute_matrix(nodes, nodes) for spec in specs),
        ]
        groupings = [
            grouping
            for grouping in groupings
            if grouping.coverage >= MAIN_GROUP_COVERAGE
            or len(np.unique(grouping.ids[nodes])) + 1 < (1 - MIN_REPEAT_SHARE) * len(nodes)
        ]
        group_matrices = [grouping.compute_matrix(nodes, nodes) for grouping in groupings]
        priors /= priors.sum()
        return cls(
            feature_maps,
            specs,
            matrices,
            priors,
            groupings,
            group_matrices,
            nodes,
            weights,
            label_count,
        )

    def sum_matrices(self, kernel_weights: np.ndarray | None = None) -> np.ndarray:
        """Return the weighted sum of `matrices`, by default at the prior weights."""
        kernel_weights = self.priors if kernel_weights is None else kernel_weights
        total = np.zeros((len(self.nodes),) * 2, np.float32)
        for weight, matrix in zip(kernel_weights.tolist(), self.matrices, strict=True):
            total += weight * matrix
        return total.astype(np.float64)

    def fit(self, targets: np.ndarray, min_gaussian_weight: float) -> Mixture:
        """Fit the weights to centred `targets` of shape (L, C), and drop negligible kernels.

        From `MANY_LABELS` on, a Gaussian kernel is dropped below `min_gaussian_weight`.
        """
        fitted, shares = self._fit_variances(targets)
        feature_maps, noise = self.feature_maps, smooth_noise(float(fitted.noise), self.label_count)
        map_weights, spec_weights = np.split(fitted.kernels, [len(feature_maps.priors)])
        min_gaussian = min_gaussian_weight if self.label_count >= MANY_LABELS else MIN_KERNEL_WEIGHT
        active_specs = [
            (float(weight), spec)
            for weight, spec in zip(spec_weights, self.specs, strict=True)
            if weight
            >= (min_gaussian if isinstance(spec.kernel, GaussianKernel) else MIN_KERNEL_WEIGHT)
        ]
        groupings = [(noise * share, grouping) for share, grouping in self._prune_groupings(shares)]
        columns = np.append(np.repeat(map_weights, feature_maps.widths), fitted.offset)
        columns = columns.astype(np.float32)
        scales = np.sqrt(columns / map_weights.sum(), dtype=np.float64)
        loadings = feature_maps.loadings * scales[:, None]
        weights_by_name = dict(zip(feature_maps.priors, map_weights.tolist(), strict=True))
        weights_by_name |= {spec.name: weight for weight, spec in active_specs}
        weights_by_name |= {f"groups: {each.name}": variance for variance, each in groupings}
        return Mixture(
            feature_maps,
            columns,
            [(weight, spec.kernel) for weight, spec in active_specs],
            groupings,
            noise,
            fitted.trust,
            weights_by_name,
            loadings.T @ loadings,
        )

    def _prune_groupings(self, shares: np.ndarray) -> list[tuple[float, Grouping]]:
        """Drop the groupings with a small share, unless they subdivide an active one.

        Albums of one artist can differ though the labels have not yet shown it, and only a grouping
        in use gets a link of its own.
        """
        active: list[tuple[float, Grouping]] = []
        for share, grouping in reversed(list(zip(shares.tolist(), self.groupings, strict=True))):
            if share >= MIN_GROUP_SHARE or any(grouping.subdivides(each) for _, each in active):
                active.insert(0, (max(share, MIN_GROUP_SHARE), grouping))
        scale = MAX_GROUP_SHARE / max(sum(share for share, _ in active), MAX_GROUP_SHARE)
        return [(scale * share, grouping) for share, grouping in active]

    def _compare_group_means(self, grouping: Grouping, targets: np.ndarray) -> float:
        """Return the log likelihood ratio of the groups' mean features to the nodes' own.

        If a label belongs to the whole group, averaging removes noise. If it depends on the node,
        averaging removes signal. So this is evidence even while no two labels share a group.
        """
        groups, indices = np.unique(grouping.ids[self.nodes], return_inverse=True)
        if not len(groups) or len(self.nodes) - len(groups) >= MIN_DIRECT_REPEATS:
            return 0.0
        maps, (members,) = self.feature_maps, np.nonzero(np.isin(grouping.ids, groups))
        coordinates = np.searchsorted(groups, grouping.ids[members]), members
        shape = len(groups), len(grouping.ids)
        membership = sparse.csr_array((np.ones(len(members), np.float32), coordinates), shape)
        scales = np.sqrt(maps.prior_column_weights, dtype=np.float32)
        noise, scores = np.diag(PRIOR_NOISE / self.weights) + PRIOR_OFFSET, []
        for rows in ((membership @ maps.stacked)[indices], maps.stacked[self.nodes]):
            rows = unit_rows(rows[:, :-1] * scales)
            scores.append(compute_log_likelihood(rows @ rows.T + noise, targets))
        return scores[0] - scores[1]

    def _fit_variances(self, targets: np.ndarray) -> tuple[KernelWeights, np.ndarray]:
        """Fit the group shares at the prior weights, the weights, and then the shares again."""
        group_priors = [
            compute_group_prior(grouping.homogeneity, self._compare_group_means(grouping, targets))
            for grouping in self.groupings
        ]

        def fit_shares(kernel_weights: KernelWeights) -> np.ndarray:
            if not self.groupings:
                return np.zeros(0)
            signal = self.sum_matrices(kernel_weights.kernels) + kernel_weights.offset
            return fit_group_shares(
                signal / kernel_weights.noise,
                self.group_matrices,
                group_priors,
                targets,
                self.weights,
            )

        shares = fit_shares(KernelWeights(self.priors, PRIOR_OFFSET, PRIOR_NOISE, 0.0))
        noise_matrix = build_noise_matrix(self.weights, self.group_matrices, shares)
        matrices, indices = self.matrices, np.arange(len(targets))
        for share, grouping in zip(shares, self.groupings, strict=True):
            if grouping.name == COPIES and share >= DUPLICATE_SHARE:
                # Copies that always agree would pass for evidence that the noise is zero.
                indices = np.unique(grouping.ids[self.nodes], return_index=True)[1]
                *matrices, noise_matrix = (
                    matrix[np.ix_(indices, indices)] for matrix in (*matrices, noise_matrix)
                )
        weights = self.weights[indices]
        fitted = fit_kernel_weights(matrices, targets[indices], weights, self.priors, noise_matrix)
        return fitted, fit_shares(fitted)
