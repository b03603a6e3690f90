"""An antithetic evolution strategy (Salimans et al. 2017) for policies with few weights.

Each problem is run twice, with the weights c + s e and c - s e, where e is standard normal and
s is `spread`. With d the normalised difference of the two returns,

    c <- (1 - weight_decay) c + learning_rate d s e.

The policy is a running mean of c in which early values fade. The two episodes share their graph,
split and seed, so the noise that they have in common cancels.
"""

from abc import abstractmethod
from collections.abc import Sequence
from copy import copy
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import gymnasium
import numpy as np

from alenv import (
    SAMPLED_ENV_ID,
    Progress,
    rollout,
    sampled_arguments,
    validate_integer,
    validate_range,
)

from .episodes import MAX_SEED
from .learner import SampledLearner

MAX_NORMALISED_DIFFERENCE = 2.0
"""Bounds the step that one outlying pair of episodes can cause."""


@dataclass(eq=False)
class EvolutionStrategy(SampledLearner):
    """Trains `weights`, which a subclass reads in `select`.

    Attributes:
        spread: Standard deviation of a perturbation.
        learning_rate: Factor on each step of the centre.
        weight_decay: Shrinks weights that have no effect back to 0.
    """

    averaging_power: ClassVar[int] = 2
    """In the running mean, pair t has about the weight t ** (averaging_power - 1)."""

    spread: float = 0.25
    learning_rate: float = 0.05
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        validate_range("spread", self.spread, 1e-6, 100)
        validate_range("learning_rate", self.learning_rate, 0, 1000)
        validate_range("weight_decay", self.weight_decay, 0, 1)
        self.weights, self._centre = self.make_initial_weights(), self.make_initial_weights()
        self._mean_squared_difference = np.zeros(1)

    @abstractmethod
    def make_initial_weights(self) -> np.ndarray:
        """Return zeros of the shape and type of `weights`."""

    def compute_return(self, rewards: Sequence[float]) -> float:
        """Return the objective of one episode from the rewards of its rounds."""
        return sum(rewards)

    def normalise_difference(self, difference: float) -> float:
        """Return d: the difference of a pair's returns over the root mean square of all so far."""
        scaled = difference / (self._mean_squared_difference.item() ** 0.5 + 1e-12)
        return float(np.clip(scaled, -MAX_NORMALISED_DIFFERENCE, MAX_NORMALISED_DIFFERENCE))

    def learn(
        self,
        envs: Sequence[gymnasium.Env],
        episodes: int | None = None,
        seed: int = 0,
        progress: Progress | None = None,
    ) -> None:
        validate_integer("seed", seed, 0)
        episodes = self.resolve_episode_count(episodes, envs)
        if arguments := self.get_sampled_arguments(envs):
            envs = [gymnasium.make(SAMPLED_ENV_ID, **arguments)]
        while self.episodes_done < episodes:
            pair_index = self.episodes_done // 2
            rng, env_index = np.random.default_rng([seed, pair_index]), pair_index % len(envs)
            perturbation = self.spread * rng.standard_normal(self.weights.shape)
            env, env_seed = envs[env_index], int(rng.integers(MAX_SEED))
            rows = [self._run_episode(env, env_seed, sign * perturbation) for sign in (1, -1)]
            self._update_weights(rows[0]["return"] - rows[1]["return"], perturbation, pair_index)
            for index, row in enumerate(rows[: episodes - self.episodes_done]):
                self.episodes_done += 1
                self.resumable_now = index == 1
                if progress:
                    progress({"source": env_index} | row)

    def _run_episode(
        self, env: gymnasium.Env, seed: int, perturbation: np.ndarray
    ) -> dict[str, float]:
        """Return the episode's row of the training log."""
        agent = copy(self)
        agent.weights = self._centre + perturbation
        start, *rounds = rollout(env, agent, seed)
        source = {"source": start.info["source"]} if "source" in start.info else {}
        return source | {"return": self.compute_return([each.reward for each in rounds])}

    def _update_weights(self, difference: float, perturbation: np.ndarray, pair_index: int) -> None:
        previous = self._mean_squared_difference
        self._mean_squared_difference = previous + (difference**2 - previous) / (pair_index + 1)
        step = self.learning_rate * self.normalise_difference(difference) * perturbation
        self._centre = (1 - self.weight_decay) * self._centre + step
        share = self.averaging_power / (pair_index + self.averaging_power)
        self.weights = self.weights + share * (self._centre - self.weights)

    @property
    def env_arguments(self) -> dict[str, Any]:
        """The policy reads the view, so the observation needs no states."""
        return super().env_arguments | {"states": []}

    def estimate_episode_cost(self, envs: Sequence[gymnasium.Env]) -> int:
        return 1

    def settings(self) -> dict[str, Any]:
        return asdict(self)

    def arrays(self) -> dict[str, np.ndarray]:
        return {
            "weights": self.weights,
            "centre": self._centre,
            "squared_lead": self._mean_squared_difference,
            "episodes_done": np.array([self.episodes_done]),
        }

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        shape = self.weights.shape
        self.weights, self._centre = (arrays[key].reshape(shape) for key in ("weights", "centre"))
        # `evolution` did not store this before format 3.
        self._mean_squared_difference = arrays.get("squared_lead", np.zeros(1))
        self.episodes_done = arrays["episodes_done"].item()


@dataclass(eq=False)
class SampledEvolutionStrategy(EvolutionStrategy):
    """Trains on sampled problems of `nodes` nodes where the environments allow it."""

    nodes: int = 1500

    def __post_init__(self) -> None:
        validate_integer("nodes", self.nodes, 2)
        super().__post_init__()

    def get_sampled_arguments(self, envs: Sequence[gymnasium.Env]) -> dict[str, Any] | None:
        return sampled_arguments(envs, self.nodes)
