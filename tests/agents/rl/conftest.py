import gymnasium
import numpy as np
import pytest

import alenv

EPISODES_PER_AGENT = 6


@pytest.fixture(scope="session")
def measure_accuracy():
    """The mean validation accuracy of agents on `digits`. Agent i of any list gets equal seeds."""
    schedule = {"initial_labels": 2, "batch_size": 4, "budget": 18}
    env = gymnasium.make(
        "alenv/BatchActiveLearning-v0", graph="digits", classifier="bayes-lite", **schedule
    )

    def measure(agents):
        return np.mean(
            [
                each.info["val_accuracy"]
                for index, agent in enumerate(agents)
                for seed in range(index * EPISODES_PER_AGENT, (index + 1) * EPISODES_PER_AGENT)
                for each in list(alenv.rollout(env, agent, seed))[1:]
            ]
        )

    return measure
