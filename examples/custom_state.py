"""One more state column in the observation."""

import gymnasium
import numpy as np

import alenv


def disagreement(view: alenv.View) -> np.ndarray:
    """How far a node's prediction lies from its neighbours' mean: from 0 to 1 on any graph."""
    neighbours = view.graph.neighbour_mean(view.probabilities)
    return np.abs(view.probabilities - neighbours).sum(axis=1) / 2


if __name__ == "__main__":
    env = gymnasium.make("alenv/ActiveLearning-v0", graph="digits", states=["basic", disagreement])
    observation, _ = env.reset(seed=0)
    print("Four states and their neighbour means:", observation["nodes"].shape)
