"""`evolution`: a correction to `variance`, trained by an evolution strategy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np

from alenv import View, validate_boolean

from ..rl.evolution_strategy import EvolutionStrategy
from .policy import (
    FORMAT_1_WEIGHT_SHAPE,
    WEIGHT_SHAPE,
    CorrectedVariance,
    compute_format_1_factors,
)

MAX_RETURN_DIFFERENCE = 0.015
"""Keeps the graphs with the noisiest returns from dominating the updates."""


@dataclass(eq=False)
class Evolution(EvolutionStrategy, CorrectedVariance):
    """Trains `CorrectedVariance` on whole graphs, for the area under the learning curve.

    Attributes:
        old_features: Whether the weights belong to the features of checkpoint format 1.
    """

    spread: float = 0.8
    learning_rate: float = 2.0
    weight_decay: float = 3e-4
    old_features: bool = False

    default_episodes = 2000
    averaging_power = 3

    def __post_init__(self) -> None:
        validate_boolean("old_features", self.old_features)
        EvolutionStrategy.__post_init__(self)
        CorrectedVariance.__post_init__(self)

    def make_initial_weights(self) -> np.ndarray:
        return np.zeros(FORMAT_1_WEIGHT_SHAPE if self.old_features else WEIGHT_SHAPE, np.float32)

    def compute_node_factors(self, view: View) -> tuple[np.ndarray, np.ndarray]:
        if not self.old_features:
            return super().compute_node_factors(view)
        query_factors, target_factors = compute_format_1_factors(view, self.weights)
        return query_factors, target_factors

    def compute_return(self, rewards: Sequence[float]) -> float:
        return float(np.cumsum(rewards).mean())

    def normalise_difference(self, difference: float) -> float:
        clipped = np.clip(difference, -MAX_RETURN_DIFFERENCE, MAX_RETURN_DIFFERENCE)
        return float(clipped / self.spread)

    @property
    def env_arguments(self) -> dict[str, Any]:
        return super().env_arguments | {"reward": None}

    def get_sampled_arguments(self, envs: Sequence[gymnasium.Env]) -> None:
        return None

    @classmethod
    def migrate_format_1(
        cls, settings: dict[str, Any], arrays: dict[str, np.ndarray]
    ) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return settings | {"old_features": True}, arrays
