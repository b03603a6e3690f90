"""Baselines that consist of one score."""

import numpy as np

from alenv import Agent, Scorer, View

from .._shared import CLASSIFICATION_TASKS


class Random(Agent):
    """Select uniformly from the pool."""

    def select(self, view: View, n: int) -> np.ndarray:
        return self.rng.choice(view.pool, n, replace=False)


class Centrality(Scorer):
    """Select the highest PageRank on the untyped graph."""

    def score(self, view: View) -> np.ndarray:
        return view.state("pagerank")


class Entropy(Scorer):
    """Select the least certain prediction."""

    def score(self, view: View) -> np.ndarray:
        return view.state("entropy")


class Margin(Scorer):
    """Select the smallest difference between the two highest class probabilities."""

    tasks = CLASSIFICATION_TASKS

    def score(self, view: View) -> np.ndarray:
        return -view.state("margin")
