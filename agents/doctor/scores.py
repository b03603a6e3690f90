"""DOCTOR's acquisition functions. Equation numbers are the paper's."""

import numpy as np

CHUNK_ENTRIES = 2**22


def regression_scores(
    prior: np.ndarray, labelled: np.ndarray, candidates: np.ndarray
) -> np.ndarray:
    """Eq. 12: how much each candidate's label lowers the total variance under squared loss.

    Args:
        prior: The diagonal of Lambda + lambda I, of shape (m,).
        labelled: Eigenvector rows of the labelled nodes, of shape (labelled_count, m).
        candidates: Eigenvector rows of the candidates, of shape (candidate_count, m).

    Returns:
        Scores of shape (candidate_count,).
    """
    norm, variance = _compute_lookahead(prior, labelled, np.ones(len(labelled)), candidates)
    return norm**2 / (1 + variance)


def binary_scores(
    prior: np.ndarray,
    labelled: np.ndarray,
    labelled_p: np.ndarray,
    candidates: np.ndarray,
    candidate_p: np.ndarray,
) -> np.ndarray:
    """Eq. 11: the expected norm of the Newton step on a candidate's label.

    Args:
        prior: The diagonal of Lambda + lambda I, of shape (m,).
        labelled: Eigenvector rows of the labelled nodes, of shape (labelled_count, m).
        labelled_p: Their probabilities of one class, of shape (labelled_count,).
        candidates: Eigenvector rows of the candidates, of shape (candidate_count, m).
        candidate_p: Their probabilities of that class, of shape (candidate_count,).

    Returns:
        Scores of shape (candidate_count,).
    """
    norm, variance = _compute_lookahead(prior, labelled, labelled_p * (1 - labelled_p), candidates)
    curvature = candidate_p * (1 - candidate_p)
    return 2 * curvature * norm / (1 + curvature * variance)


def _compute_lookahead(
    prior: np.ndarray, labelled: np.ndarray, curvature: np.ndarray, candidates: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """|S v| and v' S v for each candidate v, with the covariance S of Eq. 9."""
    precision = np.diag(prior.astype(np.float64)) + (labelled.T * curvature) @ labelled
    steps = candidates @ np.linalg.inv(precision)
    return np.linalg.norm(steps, axis=1), np.einsum("km,km->k", steps, candidates)


def multiclass_scores(
    prior: np.ndarray,
    labelled: np.ndarray,
    labelled_p: np.ndarray,
    candidates: np.ndarray,
    candidate_p: np.ndarray,
) -> np.ndarray:
    """Eq. 23: the sum over classes y of p_y |S V' inv(I + B G) (p - e_y)|.

    With H = V S S V', that norm is the root of z' H z for z = inv(I + B G) (p - e_y). Both
    G = V S V' and H are C by C and quadratic in the candidate's row, so one matrix product gives
    them for a whole chunk of candidates, and their symmetry makes it four times smaller.

    Args:
        prior: The diagonal of Lambda + lambda I, of shape (m,).
        labelled: Eigenvector rows of the labelled nodes, of shape (labelled_count, m).
        labelled_p: Their probabilities, of shape (labelled_count, class_count).
        candidates: Eigenvector rows of the candidates, of shape (candidate_count, m).
        candidate_p: Their probabilities, of shape (candidate_count, class_count).

    Returns:
        Scores of shape (candidate_count,).
    """
    m, classes = len(prior), candidate_p.shape[1]
    covariance = _compute_covariance(prior, labelled, labelled_p)
    forms = np.hstack(
        [_pack_quadratic_form(s, m, classes) for s in (covariance, covariance @ covariance.T)]
    )
    left, right = np.triu_indices(m)
    unpack = np.zeros((classes, classes), np.intp)
    unpack[np.triu_indices(classes)] = range(forms.shape[1] // 2)
    unpack = np.maximum(unpack, unpack.T)
    identity = np.eye(classes, dtype=np.float32)
    scores = np.empty(len(candidates))
    step = max(CHUNK_ENTRIES // sum(forms.shape), 1)
    for start in range(0, len(candidates), step):
        chunk = slice(start, start + step)
        rows, p = candidates[chunk].T.copy(), candidate_p[chunk, :, None]
        halves = np.hsplit((rows[left] * rows[right]).T @ forms, 2)
        g, h = (half.take(unpack, axis=1) for half in halves)
        z = np.linalg.solve(identity + p * (g - p.mT @ g), p - identity)
        norms = np.sqrt(np.maximum(np.einsum("kcy,kcy->ky", z, h @ z), 0))
        scores[chunk] = np.einsum("ky,ky->k", p[:, :, 0], norms)
    return scores


def _compute_covariance(prior: np.ndarray, labelled: np.ndarray, p: np.ndarray) -> np.ndarray:
    """Eq. 22, mC by mC, class by class."""
    from scipy.linalg import inv

    (count, classes), m = p.shape, len(prior)
    weighted = p.astype(np.float64)[:, :, None] * labelled[:, None, :]
    flat = weighted.reshape(count, classes * m)
    precision = -(flat.T @ flat)
    blocks, diagonal = precision.reshape(classes, m, classes, m), np.arange(classes)
    blocks[diagonal, :, diagonal] += weighted.transpose(1, 2, 0) @ labelled + np.diag(prior)
    # No label moves all logits alike. That direction keeps the prior's variance, drops out of the
    # score, and would only mask the other terms in single precision.
    covariance = inv(precision, overwrite_a=True, check_finite=False).reshape(blocks.shape)
    covariance[:, np.arange(m), :, np.arange(m)] -= (1 / classes / prior)[:, None, None]
    return covariance.reshape(precision.shape).astype(np.float32)


def _pack_quadratic_form(matrix: np.ndarray, m: int, classes: int) -> np.ndarray:
    """The map from the upper triangle of v v' to that of V `matrix` V'."""
    first, second = np.triu_indices(classes)
    blocks = matrix.reshape(classes, m, classes, m)[first, :, second]
    left, right = np.triu_indices(m)
    return (blocks[:, left, right] + (left != right) * blocks[:, right, left]).T
