"""Greedy k-centres (Sener and Savarese 2018)."""

import numpy as np

from alenv import Agent, View, compute_nearest_squared_distance, top


class Coreset(Agent):
    """Repeatedly select the embedding that is farthest from all labelled and selected ones."""

    def select(self, view: View, n: int) -> np.ndarray:
        points = view.embeddings[view.pool]
        nearest = compute_nearest_squared_distance(points, view.embeddings[view.labelled])
        selected = []
        for _ in range(n):
            (best_index,) = top(nearest, 1, self.rng)
            selected.append(best_index)
            nearest = np.minimum(
                nearest, compute_nearest_squared_distance(points, points[[best_index]])
            )
            nearest[best_index] = -1
        return view.pool[selected]
