"""REINFORCE in one file, in the manner of CleanRL.

From this directory: alenv train --agent reinforce:Reinforce --graph synthetic --out runs/reinforce
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import gymnasium
import numpy as np

import alenv
from alenv.experiments import summary_text
from alenv.integrations.rounds import RoundAsEpisode

COLUMNS = 2 * len(alenv.STATE_SETS["basic"])


@dataclass
class Reinforce(alenv.Trainable):
    """A softmax over the pool, of one linear score that all rows share: it fits any graph."""

    learning_rate: float = 0.05

    environment = "alenv/ActiveLearning-v0"
    default_episodes = 100

    def __post_init__(self) -> None:
        self.weights = np.zeros(COLUMNS, np.float32)

    def learn(
        self,
        envs: Sequence[gymnasium.Env],
        episodes: int | None = None,
        seed: int = 0,
        progress: alenv.Progress | None = None,
    ) -> None:
        rng = np.random.default_rng(seed)
        rounds = [RoundAsEpisode(env) for env in envs]
        for episode in range(episodes or self.default_episodes):
            env = rounds[episode % len(rounds)]
            observation, info = env.reset(seed=int(rng.integers(2**63)))
            gradient = np.zeros(COLUMNS)
            while not info["finished"]:
                # Act: sample one node of the pool.
                pool = np.flatnonzero(observation["action_mask"])
                rows = observation["nodes"][pool]
                policy = alenv.softmax(rows @ self.weights)
                choice = rng.choice(len(pool), p=policy)
                gradient += rows[choice] - policy @ rows
                observation, advantage, round_over, _, info = env.step(pool[choice])

                # Learn: a round's queries share its reward.
                if round_over:
                    self.weights += self.learning_rate * advantage * gradient
                    gradient[:] = 0
                    if not info["finished"]:
                        observation, info = env.reset()
            if progress:
                progress({"source": episode % len(rounds), "return": info["return"]})

    def select(self, view: alenv.View, n: int) -> np.ndarray:
        # The highest logits under Gumbel noise are a sample without replacement.
        logits = view.columns()[view.pool] @ self.weights
        return view.pool[alenv.top(logits + self.rng.gumbel(size=len(logits)), n, self.rng)]

    def settings(self) -> dict[str, Any]:
        return asdict(self)

    def arrays(self) -> dict[str, np.ndarray]:
        return {"weights": self.weights}

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        self.weights = arrays["weights"].copy()


if __name__ == "__main__":
    agent = alenv.train(Reinforce, "synthetic")
    results = alenv.evaluate(["random", agent], "digits", seeds=5)
    print(summary_text(results))
