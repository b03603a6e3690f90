"""Kernels between target nodes. Each has a mean of about 1 on its diagonal."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from alenv.utils.arrays import compute_squared_norms, to_dense

type Rows = np.ndarray | slice
BLOCK_ENTRIES = 2**18
"""Kernel entries that fit in the processor's cache."""
MIN_EXPONENT = -60
"""Numbers too small for single precision would slow every later product down."""


class Kernel(ABC):
    """A positive semi-definite kernel on node rows."""

    @abstractmethod
    def compute_matrix(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the kernel matrix, shape (len(rows), len(columns))."""

    @abstractmethod
    def apply_dual(self, rows: Rows, centres: np.ndarray, dual: np.ndarray) -> np.ndarray:
        """Return `compute_matrix(rows, centres) @ dual` without storing the whole matrix."""


@dataclass(eq=False)
class LinearKernel(Kernel):
    """x'y."""

    points: np.ndarray | sparse.csr_array

    def compute_matrix(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return to_dense(self.points[rows] @ self.points[columns].T)

    def apply_dual(self, rows: Rows, centres: np.ndarray, dual: np.ndarray) -> np.ndarray:
        return self.points[rows] @ (self.points[centres].T @ dual)


@dataclass(eq=False)
class GaussianKernel(Kernel):
    """exp(-rate |x - y|²)."""

    points: np.ndarray
    rate: float

    def compute_matrix(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self._evaluate_block(self.points[rows], self._augment(columns))

    def apply_dual(self, rows: Rows, centres: np.ndarray, dual: np.ndarray) -> np.ndarray:
        points, augmented = self.points[rows], self._augment(centres)
        outputs = np.empty((len(points), dual.shape[1]), np.float32)
        step = max(BLOCK_ENTRIES // max(len(centres), 1), 64)
        for start in range(0, len(points), step):
            outputs[start : start + step] = (
                self._evaluate_block(points[start : start + step], augmented) @ dual
            )
        return outputs

    def _augment(self, rows: np.ndarray) -> np.ndarray:
        """Return columns whose product with (x, |x|², 1) is the exponent."""
        y = self.points[rows]
        return (
            np.vstack([2 * y.T, np.full(len(y), -1, y.dtype), -compute_squared_norms(y)])
            * self.rate
        )

    def _evaluate_block(self, x: np.ndarray, augmented: np.ndarray) -> np.ndarray:
        squared_norms = compute_squared_norms(x)
        exponent = np.column_stack([x, squared_norms, np.ones(len(x), x.dtype)]) @ augmented
        max_exponent = max(self.rate * squared_norms.max(initial=0), -augmented[-1].min(initial=0))
        if -4 * max_exponent < MIN_EXPONENT:  # |x - y|² is at most four times the larger square.
            exponent.clip(min=MIN_EXPONENT, out=exponent)
        return np.exp(exponent, out=exponent)


@dataclass(eq=False)
class WalkKernel(Kernel):
    """S S', where a row of S = a I + b P + c P² holds the short walks from a node."""

    step: sparse.csr_array
    """P, symmetric."""
    scale: float = 1.0

    def compute_matrix(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return (self.compute_walks(rows) @ self.compute_walks(columns).T).toarray()

    def apply_dual(self, rows: Rows, centres: np.ndarray, dual: np.ndarray) -> np.ndarray:
        values = np.zeros((self.step.shape[0], dual.shape[1]), np.float32)
        values[centres] = dual
        for _ in range(2):
            values = self._combine_hops(values, one_hop := self.step @ values, self.step @ one_hop)
        return values[rows]

    def compute_walks(self, rows: np.ndarray) -> sparse.csr_array:
        """Return `rows` of S."""
        ones, one_hop = np.ones(len(rows), np.float32), self.step[rows]
        identity = sparse.csr_array((ones, rows, np.arange(len(rows) + 1)), shape=one_hop.shape)
        return self._combine_hops(identity, one_hop, one_hop @ self.step)

    def _combine_hops(self, identity: Any, one_hop: Any, two_hops: Any) -> Any:
        """The diagonal has a small weight, since it would only act as noise."""
        return (0.2 * identity + one_hop + 2 * two_hops) * self.scale
