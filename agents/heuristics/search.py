"""Rules for the task `search`."""

from dataclasses import dataclass

import numpy as np

from alenv import Agent, Scorer, View, validate_range

from .._shared import select_greedily


class Greedy(Scorer):
    """Select the highest probability of the positive class."""

    tasks = ("search",)

    def score(self, view: View) -> np.ndarray:
        return view.probabilities[:, 1]


@dataclass(eq=False)
class Explore(Agent):
    """Select by the probability of a positive plus an exploration bonus.

    Attributes:
        bonus: Weight of the posterior variance. It falls linearly to 0 as the budget is spent.
    """

    tasks = ("search",)

    bonus: float = 0.2

    def __post_init__(self) -> None:
        validate_range("bonus", self.bonus, 0, 100)

    def compute_scores(self, view: View) -> np.ndarray:
        bonus = self.bonus * (1 - view.progress)
        return view.state("chance") + bonus * view.state("variance")

    def select(self, view: View, n: int) -> np.ndarray:
        return select_greedily(self, view, n)
