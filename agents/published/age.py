"""AGE: active graph embedding (Cai et al. 2017)."""

import numpy as np

from alenv import Agent, View, percentile, top

from .._shared import CLASSIFICATION_TASKS, validate_fraction
from ._kmeans import compute_density


class AGE(Agent):
    """Select by a weighted sum of the percentiles of PageRank, entropy and prediction density.

    Args:
        decay: PageRank's weight is drawn for each query from Beta(1, 1.005 - decay ** label_count),
            so it falls as labels make the other two terms reliable.
    """

    tasks = CLASSIFICATION_TASKS

    def __init__(self, decay: float = 0.995) -> None:
        validate_fraction("decay", decay)
        self.decay = decay

    def select(self, view: View, n: int) -> np.ndarray:
        centrality = view.state("pagerank")[view.pool]
        density = compute_density(view.probabilities, view.num_classes, self.rng)
        informativeness = (percentile(view.state("entropy")) + density)[view.pool] / 2
        selected: list[int] = []
        for label_count in len(view.labelled) + np.arange(n):
            weight = self.rng.beta(1, 1.005 - self.decay**label_count)
            scores = weight * centrality + (1 - weight) * informativeness
            scores[selected] = -np.inf
            selected.append(top(scores, 1, self.rng)[0])
        return view.pool[selected]
