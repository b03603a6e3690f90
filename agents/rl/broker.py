"""`broker`: a learned choice between a cheap answer and a check by the expert."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from alenv import View

from ..heuristics.cost_aware import CostAwareAgent
from .evolution_strategy import SampledEvolutionStrategy

FEATURE_COUNT = 5


@dataclass(eq=False)
class Broker(SampledEvolutionStrategy, CostAwareAgent):
    """Adds a linear function of five features to the preference of `default` for cheap answers."""

    oracle = "assisted"
    tasks = ("classify",)
    default_episodes = 800

    nodes: int = 1000
    spread: float = 0.7

    def __post_init__(self) -> None:
        SampledEvolutionStrategy.__post_init__(self)
        CostAwareAgent.__post_init__(self)

    def make_initial_weights(self) -> np.ndarray:
        return np.zeros(FEATURE_COUNT)

    def compute_cheap_preference(self, view: View, price_ratio: float) -> float:
        assert view.verdict
        class_count = view.num_classes
        # Each feature is centred and spans about -1 to 1.
        features = (
            1,
            logit(view.verdict.accuracy.max().clip(0.05, 0.99)) - 1.3,
            np.log1p((view.asked > 1).sum() / class_count) - 0.7,
            np.log(class_count / 4),
            2 * view.progress - 1,
        )
        return super().compute_cheap_preference(view, price_ratio) + float(self.weights @ features)
