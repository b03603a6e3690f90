"""FeatProp: clustering of propagated features (Wu et al. 2019)."""

import numpy as np

from alenv import Agent, View

from .._shared import get_two_hop_features
from ._kmeans import select_medoids


class FeatProp(Agent):
    """Select medoids of the two-hop features, with the labelled nodes as fixed centres."""

    def select(self, view: View, n: int) -> np.ndarray:
        return select_medoids(
            get_two_hop_features(view.graph), view.pool, view.labelled, n, self.rng
        )
