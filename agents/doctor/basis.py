"""The truncated spectrum of the graph's Laplacian, on which DOCTOR's prior lives."""

import warnings
from collections.abc import Callable

import numpy as np

from alenv import (
    Graph,
    compute_leading_eigenpairs,
    compute_principal_components,
    node_inputs,
    unit_rows,
)

Operator = Callable[[np.ndarray], np.ndarray]
BASES = ("features", "regularised", "paper")
ADDED_MEAN_DEGREES = 0.2
LOGIT_VARIANCE = 5
ISOLATED_ROW_SCALE = 0.25
MIN_FEATURE_RANK = 32
"""Features of a lower rank are extended with the graph's eigenvectors."""
TOLERANCE = 1e-3
OVERSAMPLING = 8


def eigenbasis(graph: Graph, m: int, basis_name: str = "features") -> tuple[np.ndarray, np.ndarray]:
    """Return the smallest eigenpairs of the normalised Laplacian.

    Args:
        graph: Its meta-paths are averaged.
        m: Maximum number of eigenpairs.
        basis_name: With `paper`, each small component takes one vector for itself. `regularised`
            prevents that by adding to every degree, and `features` by staying in the span of the
            propagated features, in which the logits of an SGC lie.

    Returns:
        Eigenvalues of shape (m,), ascending, and eigenvectors of shape (node_count, m).
    """

    def compute() -> np.ndarray:
        if basis_name == "features":
            values, vectors = _compute_feature_basis(graph, m)
        else:
            added = ADDED_MEAN_DEGREES if basis_name == "regularised" else 0
            values, vectors = _compute_largest_eigenpairs(
                _build_adjacency_operator(graph, added), graph.num_nodes, m
            )
        # Added degrees lower every eigenvalue of the adjacency, the constant vector's included.
        largest_value = values[0] if basis_name == "regularised" else 1
        return np.vstack([np.maximum(largest_value - values, 0), vectors], dtype=np.float32)

    m = min(m, graph.num_nodes)
    packed = graph.derived(f"doctor-basis-v3-{basis_name}-m{m}", compute)
    return packed[0], packed[1:]


def get_balanced_rows(graph: Graph, m: int, basis_name: str, lam: float) -> np.ndarray:
    """Return the eigenvectors' rows with equalised norms and a fixed prior variance of a logit.

    The rows of unit eigenvectors shrink as the graph grows, until a label no longer lowers the
    variance around it and every round selects the same cluster of rows with large norms.
    """

    def compute() -> np.ndarray:
        values, vectors = eigenbasis(graph, m, basis_name)
        norms = np.linalg.norm(vectors, axis=1, keepdims=True)
        rows = vectors / (norms + np.median(norms) + 1e-9)
        # A self-loop makes an isolated node look perfectly smooth, which lengthens its row.
        rows[sum(op.degrees for op in graph.operators) == 0] *= ISOLATED_ROW_SCALE
        rows *= np.sqrt(LOGIT_VARIANCE / (rows**2 @ (1 / (values + lam))).mean())
        return rows

    return graph.derived(f"doctor-rows-v4-{basis_name}-m{m}-lam{lam}", compute)


def _compute_feature_basis(graph: Graph, m: int) -> tuple[np.ndarray, np.ndarray]:
    """Rayleigh-Ritz: a dense eigenproblem with one row for each feature column."""
    x = unit_rows(node_inputs(graph))
    x -= x.mean(axis=0, dtype=np.float64).astype(np.float32)
    span = _orthonormalise(graph.propagate(graph.propagate(x)))
    if span.shape[1] < min(m, MIN_FEATURE_RANK):
        span = _orthonormalise(np.hstack([span, eigenbasis(graph, m, "regularised")[1]]))
    values, rotation = np.linalg.eigh(span.T @ graph.propagate(span))
    return values[::-1][:m], span @ rotation[:, ::-1][:, :m]


def _orthonormalise(x: np.ndarray) -> np.ndarray:
    columns = compute_principal_components(x, x.shape[1])
    norms = np.sqrt(np.einsum("ij,ij->j", columns, columns, dtype=np.float64)).astype(np.float32)
    keep_mask = norms > 1e-3 * max(norms[0], 1)
    return columns[:, keep_mask] / norms[keep_mask]


def _build_adjacency_operator(graph: Graph, added: float) -> Operator:
    """The normalised adjacency with self-loops, averaged over the meta-paths."""
    operators = graph.operators
    scales = [(op.degrees + 1 + added * op.degrees.mean())[:, None] ** -0.5 for op in operators]

    def apply(x: np.ndarray) -> np.ndarray:
        total = np.zeros_like(x)
        for operator, scale in zip(operators, scales, strict=True):
            scaled = scale * x
            scaled += operator.count(scaled)
            scaled *= scale / len(operators)
            total += scaled
        return total

    return apply


def _compute_largest_eigenpairs(
    operator: Operator, size: int, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Block methods only: ARPACK finds few of the copies of a repeated eigenvalue."""
    from scipy.sparse.linalg import lobpcg

    if size <= 5 * (count + OVERSAMPLING):
        values, vectors = np.linalg.eigh(operator(np.eye(size)))
    else:
        _, start = compute_leading_eigenpairs(operator, size, count + OVERSAMPLING)
        with warnings.catch_warnings():
            # It warns when an oversampled vector has not converged; those are dropped.
            warnings.simplefilter("ignore", UserWarning)
            values, vectors = lobpcg(operator, start, tol=TOLERANCE, maxiter=50)
    order = np.argsort(-values)[:count]
    return values[order], vectors[:, order]
