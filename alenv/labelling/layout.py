"""A two-dimensional layout of a sample of nodes, in which similar nodes are close."""

import numpy as np
from sklearn.manifold import TSNE

from alenv.labelling.model import SessionModel

MAX_POINT_COUNT = 2_000


def compute_layout(
    model: SessionModel, unlabelled_mask: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Project the embeddings of a sample of nodes with t-SNE.

    Args:
        model: A fitted model.
        unlabelled_mask: Shape (node_count,). At most half of a full sample is labelled, unless too
            few nodes are unlabelled.

    Returns:
        The sampled rows, shape (point_count,), and their positions, shape (point_count, 2).
    """
    rng = np.random.default_rng(0)
    unlabelled, labelled = (
        rng.permutation(np.flatnonzero(mask)) for mask in (unlabelled_mask, ~unlabelled_mask)
    )
    labelled = labelled[: max(MAX_POINT_COUNT // 2, MAX_POINT_COUNT - len(unlabelled))]
    rows = np.concatenate([unlabelled[: MAX_POINT_COUNT - len(labelled)], labelled])
    embeddings = np.asarray(model.learner.view.embeddings[rows])
    if len(rows) < 4 or embeddings.shape[1] < 2 or not np.ptp(embeddings, axis=0).any():
        return rows, rng.standard_normal((len(rows), 2))
    perplexity = min(30, (len(rows) - 1) / 3)
    return rows, TSNE(perplexity=perplexity, max_iter=400, random_state=0).fit_transform(embeddings)
