"""Solvers of the kernel regression that can be extended by further labels.

K is the kernel between the L labelled nodes, V their noise and Y their targets.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from alenv.classifiers.bayes.groups import Grouping, sum_peers
from alenv.classifiers.bayes.kernels import Rows
from alenv.classifiers.bayes.mixture import Mixture
from alenv.utils.arrays import invert_positive_definite

MAX_EXACT_LABELS = 3000
"""The exact solution costs the label count cubed."""
CENTRE_COUNT = 2000
JITTER = 1e-2
"""Keeps the kernel between centres invertible in single precision."""
BLOCK_SIZE = 4096

type HeldOutPredictor = Callable[[Grouping | None], np.ndarray]
"""From the grouping to hold out, or None for single labels, to outputs of shape (n, C)."""


@dataclass(frozen=True, eq=False)
class MeanFunction:
    """The posterior mean f.

    Attributes:
        mixture: The kernel.
        coefficients: Coefficients of the feature maps' columns, shape (D + 1, C).
        centres: Nodes that carry `dual`, shape (Z,).
        dual: Dual coefficients of the other kernels, shape (Z, C).
        nodes: Labelled nodes, shape (L,).
        group_duals: For each grouping, each label's term of its group's effect, shape (L, C).
    """

    mixture: Mixture
    coefficients: np.ndarray
    centres: np.ndarray
    dual: np.ndarray
    nodes: np.ndarray
    group_duals: Sequence[np.ndarray] = ()

    @classmethod
    def from_dual(
        cls, mixture: Mixture, centres: np.ndarray, dual: np.ndarray, nodes: np.ndarray
    ) -> Self:
        """Multiply out the linear kernels. The result has no group effects."""
        dual, rows = dual.astype(np.float32), mixture.feature_maps.stacked[centres]
        return cls(mixture, mixture.column_weights[:, None] * (rows.T @ dual), centres, dual, nodes)

    def evaluate(self, rows: Rows, linear: np.ndarray | None = None) -> np.ndarray:
        """Return f, shape (C, len(rows)). `linear` is the feature maps' term, if precomputed."""
        mixture = self.mixture
        if linear is None:
            linear = (mixture.feature_maps.stacked[rows] @ self.coefficients).T.copy()
        for weight, kernel in mixture.kernels:
            linear += kernel.apply_dual(rows, self.centres, weight * self.dual).T
        for (_, grouping), dual in zip(mixture.groupings, self.group_duals, strict=False):
            linear += grouping.sum_at(rows, self.nodes, dual.astype(np.float32)).T
        return linear


@dataclass(frozen=True, eq=False)
class ExactSolver:
    """The dual coefficients inv(K + V) Y. Adding k labels costs k L², by the block inverse."""

    mixture: Mixture
    nodes: np.ndarray
    targets: np.ndarray
    inverse: np.ndarray

    @classmethod
    def create(cls, mixture: Mixture) -> Self:
        """Return a solver without labels."""
        return cls(mixture, np.empty(0, np.int64), np.empty((0, 0)), np.empty((0, 0)))

    def reset(self) -> ExactSolver:
        """Return a solver with the same kernel and no labels."""
        return self.create(self.mixture)

    def extend(self, nodes: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> ExactSolver:
        """Solve for labels whose `nodes` and `weights` start with those of this solver."""
        old, inverse = len(self.nodes), self.inverse
        if old < len(nodes):
            rows = self.mixture.compute_full_matrix(nodes[old:], nodes)
            noise = np.diag(self.mixture.compute_independent_noise(weights[old:]))
            projection = rows[:, :old] @ self.inverse
            corner = invert_positive_definite(rows[:, old:] - projection @ rows[:, :old].T + noise)[
                0
            ]
            side, inverse = corner @ projection, np.empty((len(nodes),) * 2)
            np.matmul(projection.T, side, out=inverse[:old, :old])
            inverse[:old, :old] += self.inverse
            inverse[old:, :old], inverse[:old, old:], inverse[old:, old:] = -side, -side.T, corner
        return ExactSolver(self.mixture, nodes, targets, inverse)

    @cached_property
    def dual(self) -> np.ndarray:
        """Shape (L, C)."""
        return self.inverse @ self.targets

    def build_function(self) -> MeanFunction:
        """Return the posterior mean."""
        function = MeanFunction.from_dual(self.mixture, self.nodes, self.dual, self.nodes)
        duals = [variance * self.dual for variance, _ in self.mixture.groupings]
        return replace(function, group_duals=duals)

    def predict_held_out(self, indices: np.ndarray, grouping: Grouping | None = None) -> np.ndarray:
        """Predict each label at `indices` without it, or without its group (Wahba 1990).

        Returns:
            Outputs of shape (len(indices), C).
        """
        residuals = self.dual / self.inverse.diagonal()[:, None]
        for block in _list_blocks(grouping, self.nodes):
            residuals[block] = np.linalg.solve(self.inverse[np.ix_(block, block)], self.dual[block])
        return self.targets[indices] - residuals[indices]

    def prepare_held_out(self, indices: np.ndarray) -> HeldOutPredictor:
        """Bind `predict_held_out` to `indices`."""
        return partial(self.predict_held_out, indices)

    def predict_prequential(self, count: int) -> np.ndarray:
        """Predict each of the last `count` labels from the labels before it, shape (count, C).

        Given the earlier labels they have a covariance R R', with R lower triangular, and their
        residuals are diag(R) R' times their dual coefficients.
        """
        last = slice(len(self.targets) - count, None)
        root = np.linalg.cholesky(invert_positive_definite(self.inverse[last, last])[0])
        return self.targets[last] - root.diagonal()[:, None] * (root.T @ self.dual[last])

    def compute_influences(self, row: int) -> np.ndarray:
        """Return the coefficient of each target in the outputs of `row`, shape (L,)."""
        return self.mixture.compute_full_matrix(np.array([row]), self.nodes)[0] @ self.inverse


class Projection(NamedTuple):
    """The kernel between n `nodes` and the centres, shape (n, Z), and that times inv(A)."""

    nodes: np.ndarray
    design: np.ndarray
    gains: np.ndarray


@dataclass(frozen=True, eq=False)
class ProjectedSolver:
    """Coefficients of some centres Z alone, at a cost linear in L (Seeger et al. 2003):

        inv(A) K_ZL inv(V) Y,   where   A = K_ZZ + K_ZL inv(V) K_LZ.

    The centres would miss most groups. So group effects are fitted afterwards, coarsest grouping
    first, as shrunken means of the residuals of all labels.
    """

    mixture: Mixture
    centres: np.ndarray
    nodes: np.ndarray
    noise: np.ndarray
    targets: np.ndarray
    products: np.ndarray
    """K_ZL inv(V) Y."""
    inverse: np.ndarray
    """inv(A)."""
    _samples: list[Projection] = field(default_factory=list)
    """The last sample of `prepare_held_out`, if any. `extend` keeps it up to date."""

    @classmethod
    def create(cls, mixture: Mixture, centres: np.ndarray) -> Self:
        """Return a solver without labels."""
        return cls(mixture, centres, centres[:0], np.empty(0), *[np.empty((0, 0))] * 3)

    def reset(self) -> ProjectedSolver:
        """Return a solver with the same kernel and centres and no labels."""
        return self.create(self.mixture, self.centres)

    def extend(
        self, nodes: np.ndarray, targets: np.ndarray, weights: np.ndarray
    ) -> ProjectedSolver:
        """Solve for labels whose `nodes` and `weights` start with those of this solver."""
        old, noise = len(self.nodes), self.mixture.noise / weights
        summed = old if old and np.array_equal(self.targets, targets[:old]) else 0
        products = (
            self.products.copy() if summed else np.zeros((len(self.centres), targets.shape[1]))
        )
        inverse, samples, moments = self.inverse, list(self._samples), 0.0
        for start in range(summed, len(nodes), BLOCK_SIZE):
            block = slice(start, start + BLOCK_SIZE)
            scales = noise[block, None] ** -0.5
            design = self.mixture.compute_matrix(nodes[block], self.centres) * scales
            products += design.T @ (targets[block] * scales)
            if not old:
                moments += design.T @ design
            elif len(new := design[max(old - start, 0) :]):
                inverse, samples = _update_inverse(inverse, samples, new)
        if not old:
            prior = self.mixture.compute_matrix(self.centres, self.centres)
            inverse = invert_positive_definite(moments + prior + JITTER * np.eye(len(prior)))[0]
        return ProjectedSolver(
            self.mixture, self.centres, nodes, noise, targets, products, inverse, samples
        )

    @cached_property
    def _smooth_function(self) -> MeanFunction:
        dual = self.inverse @ self.products
        return MeanFunction.from_dual(self.mixture, self.centres, dual, self.nodes)

    @cached_property
    def _residuals(self) -> np.ndarray:
        return self.targets - self._smooth_function.evaluate(self.nodes).T

    def _fit_group_effects(self, held_out_ids: np.ndarray | None) -> Iterator[np.ndarray]:
        """Yield `MeanFunction.group_duals`, coarsest first.

        With `held_out_ids`, yield each label's effects from the labels with other ids instead.
        """
        residuals, noise = self._residuals, self.noise[:, None]
        for variance, grouping in reversed(self.mixture.groupings):
            noise = np.maximum(noise - variance, JITTER * noise)
            terms = np.hstack([residuals, np.ones_like(noise)]) / noise
            sums = grouping.sum_at(self.nodes, self.nodes, terms)
            precision = sums[:, -1:] + 1 / variance
            if held_out_ids is None:
                yield terms[:, :-1] / precision
            else:
                peers = sum_peers(grouping.ids[self.nodes], held_out_ids, terms)
                yield peers[:, :-1] / (peers[:, -1:] + 1 / variance)
            residuals = residuals - sums[:, :-1] / precision

    def build_function(self) -> MeanFunction:
        """Return the posterior mean."""
        if not self.mixture.groupings:
            return self._smooth_function
        duals = list(self._fit_group_effects(None))[::-1]
        return replace(self._smooth_function, group_duals=duals)

    def predict_held_out(self, indices: np.ndarray, grouping: Grouping | None = None) -> np.ndarray:
        """Predict each label at `indices` without it, or without its group.

        The smooth term holds out only those members of a group that are in `indices`.

        Returns:
            Outputs of shape (len(indices), C).
        """
        order = np.argsort(self._get_ids(grouping)[indices], kind="stable")
        outputs = np.empty((len(indices), self.targets.shape[1]))
        for chunk in np.array_split(order, len(order) // BLOCK_SIZE + 1):
            projection = self._project(self.nodes[indices[chunk]])
            outputs[chunk] = self._bind_held_out(indices[chunk], projection)(grouping)
        return outputs

    def prepare_held_out(self, indices: np.ndarray) -> HeldOutPredictor:
        """Bind `predict_held_out` to a few thousand `indices`, sharing work between groupings."""
        if not (self._samples and np.array_equal(self._samples[0].nodes, self.nodes[indices])):
            self._samples[:] = [self._project(self.nodes[indices])]
        return self._bind_held_out(indices, self._samples[0])

    def _project(self, nodes: np.ndarray) -> Projection:
        design = self.mixture.compute_matrix(nodes, self.centres).astype(np.float64)
        return Projection(nodes, design, design @ self.inverse)

    def _bind_held_out(self, indices: np.ndarray, projection: Projection) -> HeldOutPredictor:
        nodes, design, gains = projection
        noise, targets = self.noise[indices, None], self.targets[indices]
        errors = targets - gains @ self.products
        loo_residuals = errors / (1 - np.einsum("lz,lz->l", gains, design)[:, None] / noise)

        def predict(grouping: Grouping | None) -> np.ndarray:
            residuals = loo_residuals.copy()
            for block in _list_blocks(grouping, nodes):
                leverages = gains[block] @ (design[block] / noise[block]).T
                residuals[block] = np.linalg.solve(np.eye(len(block)) - leverages, errors[block])
            outputs = targets - residuals
            if self.mixture.groupings:
                for effects in self._fit_group_effects(self._get_ids(grouping)):
                    outputs += effects[indices]
            return outputs

        return predict

    def _get_ids(self, grouping: Grouping | None) -> np.ndarray:
        return np.arange(len(self.nodes)) if grouping is None else grouping.ids[self.nodes]

    def compute_influences(self, row: int) -> np.ndarray:
        """Return the coefficient of each target in the smooth term of `row`, shape (L,)."""
        mixture = self.mixture
        dual = self.inverse @ mixture.compute_matrix(self.centres, np.array([row]))
        function = MeanFunction.from_dual(mixture, self.centres, dual, self.nodes)
        return function.evaluate(self.nodes)[0] / self.noise


type Solver = ExactSolver | ProjectedSolver


def _update_inverse(
    inverse: np.ndarray, samples: list[Projection], rows: np.ndarray
) -> tuple[np.ndarray, list[Projection]]:
    """Add R'R to A for k `rows` R, at a cost of k Z², by Woodbury's identity:

    inv(A + R'R) = inv(A) - G' inv(I + G R') G,   where   G = R inv(A).
    """
    gains = rows @ inverse
    step = -np.linalg.solve(np.eye(len(rows)) + gains @ rows.T, gains)

    def add_step(matrix: np.ndarray, left: np.ndarray) -> np.ndarray:
        total = left @ step
        total += matrix
        return total

    return add_step(inverse, gains.T), [
        sample._replace(gains=add_step(sample.gains, sample.gains @ rows.T)) for sample in samples
    ]


def _list_blocks(grouping: Grouping | None, nodes: np.ndarray) -> list[np.ndarray]:
    """Return the indices into `nodes` of each group that has more than one of them."""
    if grouping is None:
        return []
    ids = grouping.ids[nodes]
    (shared,) = np.nonzero(np.bincount(ids)[ids] > 1)
    shared = shared[np.argsort(ids[shared], kind="stable")]
    return np.split(shared, np.flatnonzero(np.diff(ids[shared])) + 1) if len(shared) else []
