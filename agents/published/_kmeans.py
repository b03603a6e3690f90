"""k-means that can hold some centres fixed, which scikit-learn's cannot."""

import numpy as np

from alenv import compute_nearest_squared_distance, percentile, top

from .._shared import sample_rows

MAX_POINTS = 4096
SEEDING_TRIALS = 16
LLOYD_ITERATIONS = 10


def compute_squared_distances(centres: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return squared distances of shape (centre_count, point_count)."""
    distances = (-2 * centres) @ points.T
    distances += np.einsum("ij,ij->i", centres, centres)[:, None]
    distances += np.einsum("ij,ij->i", points, points)
    return np.maximum(distances, 0, out=distances)


def fit_kmeans(
    points: np.ndarray, count: int, rng: np.random.Generator, fixed: np.ndarray | None = None
) -> np.ndarray:
    """Fit `count` centres to a sample of the points.

    Args:
        points: Of shape (point_count, dimension).
        count: Number of new centres.
        rng: Draws the sample and the initial centres.
        fixed: Centres that take part in the assignment and do not move.

    Returns:
        The new centres, of shape (count, dimension).
    """
    points = sample_rows(points, MAX_POINTS, rng)
    fixed_distances = compute_nearest_squared_distance(
        points, points[:0] if fixed is None else fixed
    )
    centres = _initialise_centres(points, count, fixed_distances, rng)
    for _ in range(LLOYD_ITERATIONS):
        distances = compute_squared_distances(centres, points)
        members = (distances <= np.minimum(distances.min(axis=0), fixed_distances)).astype(
            points.dtype
        )
        sizes = members.sum(axis=1, keepdims=True)
        centres = np.where(sizes > 0, members @ points / np.maximum(sizes, 1), centres)
    return centres


def _initialise_centres(
    points: np.ndarray, count: int, nearest: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Greedy k-means++: each seed is the best of a few points drawn by squared distance."""
    seeds = []
    for _ in range(count):
        sampling_weights = np.minimum(nearest, 1e30, dtype=np.float64) + 1e-12
        trials = rng.choice(
            len(points), SEEDING_TRIALS, p=sampling_weights / sampling_weights.sum()
        )
        trial_distances = np.minimum(compute_squared_distances(points[trials], points), nearest)
        best = trial_distances.sum(axis=1).argmin()
        seeds.append(trials[best])
        nearest = trial_distances[best]
    return points[seeds]


def assign_clusters(points: np.ndarray, cluster_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return the index of each point's k-means cluster."""
    centres = fit_kmeans(points, cluster_count, rng)
    blocks = np.split(points, range(MAX_POINTS, len(points), MAX_POINTS))
    return np.concatenate(
        [compute_squared_distances(block, centres).argmin(axis=1) for block in blocks]
    )


def compute_density(points: np.ndarray, cluster_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return the percentile of each point's closeness to its k-means centre."""
    return percentile(
        -compute_nearest_squared_distance(points, fit_kmeans(points, cluster_count, rng))
    )


def select_medoids(
    points: np.ndarray, pool: np.ndarray, labelled: np.ndarray, n: int, rng: np.random.Generator
) -> np.ndarray:
    """Return the `n` rows of `pool` nearest to new k-means centres; `labelled` ones are fixed."""
    distances = compute_squared_distances(fit_kmeans(points, n, rng, points[labelled]), points)[
        :, pool
    ]
    selected = []
    for row in distances:
        selected.append(top(-row, 1, rng)[0])
        distances[:, selected[-1]] = np.inf
    return pool[selected]
