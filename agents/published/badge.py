"""BADGE: batch active learning by diverse gradient embeddings (Ash et al. 2020).

With embedding h, prediction p and predicted class y, a linear last layer's gradient is the outer
product g = r h' of the residual r = p - e_y and h. It is never formed, since

    <g_i, g_j> = <r_i, r_j> <h_i, h_j>.
"""

import numpy as np

from alenv import Agent, View, top

from .._shared import CLASSIFICATION_TASKS


class BADGE(Agent):
    """k-means++ seeding on the gradients, starting from the one with the largest norm."""

    tasks = CLASSIFICATION_TASKS

    def select(self, view: View, n: int) -> np.ndarray:
        embeddings = view.embeddings[view.pool].astype(np.float64)
        residuals = view.probabilities[view.pool].astype(np.float64)
        residuals[np.arange(len(residuals)), residuals.argmax(axis=1)] -= 1
        squared_norms = np.square(residuals).sum(axis=1) * np.square(embeddings).sum(axis=1)
        selected = [top(squared_norms, 1, self.rng)[0]]
        nearest = np.full(len(view.pool), np.inf)
        while len(selected) < n:
            last = selected[-1]
            products = (residuals @ residuals[last]) * (embeddings @ embeddings[last])
            nearest = np.minimum(nearest, squared_norms + squared_norms[last] - 2 * products)
            # The minimum gives a uniform draw once every gradient equals a selected one.
            sampling_weights = np.maximum(nearest, np.finfo(np.float32).tiny)
            sampling_weights[selected] = 0
            selected.append(
                self.rng.choice(len(sampling_weights), p=sampling_weights / sampling_weights.sum())
            )
        return view.pool[selected]
