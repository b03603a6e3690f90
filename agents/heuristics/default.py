"""`default`: the best known rule for the given task and oracle."""

import numpy as np

from alenv import Agent, View

from .cost_aware import CostAwareAgent
from .search import Greedy
from .simple import Margin

CANDIDATES_PER_QUERY = 10
"""For multi-label tasks. Selected from the whole pool, queries were unrepresentative, and no
better than random ones on one of two graphs.
"""


class Default(CostAwareAgent):
    """`steady` for each unit of cost, unless the task has a rule of its own."""

    def sample_candidates(self, view: View, n: int) -> np.ndarray:
        pool = super().sample_candidates(view, n)
        if not view.task.is_multi_label or len(pool) <= CANDIDATES_PER_QUERY * n:
            return pool
        return np.sort(self.rng.choice(pool, CANDIDATES_PER_QUERY * n, replace=False))

    def select(self, view: View, n: int) -> np.ndarray:
        agent: Agent
        if view.task.has_single_target_class:
            agent = Greedy()
        elif view.task.is_single_label and view.graph.default_classes and not view.verdict:
            # Nearly all candidate pairs are clearly false, so only the boundary is informative.
            agent = Margin()
        else:
            return super().select(view, n)
        agent.rng = self.rng
        return agent.select(view, n)
