"""A third party's agent, which alenv finds by the entry point in pyproject.toml."""

import numpy as np

import alenv


class RareClass(alenv.Scorer):
    """Prefer nodes that probably belong to the classes with the fewest labels."""

    def __init__(self, smoothing: float = 1.0) -> None:
        self.smoothing = smoothing

    def score(self, view: alenv.View) -> np.ndarray:
        return view.probabilities @ (1 / (view.soft_labels.sum(axis=0) + self.smoothing))
