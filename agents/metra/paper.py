"""`metra-paper`: MetRA with the states, reward and settings of the paper."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium

from .agent import MetRA


@dataclass(eq=False)
class PaperMetRA(MetRA):
    """A preset of `MetRA`: only the defaults differ, and any of them can be overridden.

    Values that Section IV-A of the paper omits are those of the authors' repository.
    """

    states: str | Sequence[str] = "basic"
    network: str = "paper"
    teammates: bool = False
    whole_graphs: bool = True
    problems: int = 1
    group: int = 1
    updates: int = 10
    decay_learning_rate: bool = False
    discount: float = 0.99
    target_every: int = 20
    exploration: str = "epsilon-greedy"
    final_exploration: float = 0.1
    """As in Mnih et al. 2015, whose DQN the paper cites. The paper states no value."""
    random_candidates: int = 128

    default_episodes = 310
    """Ten warm-up episodes and 300 with updates."""

    @property
    def env_arguments(self) -> dict[str, Any]:
        """The reward is the gain in validation accuracy (Section III-A3), under `hgnn`."""
        # The policy reads its states from the view, so the observation needs none.
        return {"reward": None, "classifier": "hgnn", "states": []}

    def estimate_episode_cost(self, envs: Sequence[gymnasium.Env]) -> int:
        return 1
