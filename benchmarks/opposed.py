"""`python -m benchmarks.opposed`: whether per-step MQL weights the relevant transitions.

One source graph rewards central queries and the other peripheral ones. A target is a new graph
with the settings of one source. The state `trust` separates the two, since only in one does the
graph predict the labels.
"""

from functools import cache
from typing import Any

import gymnasium
import numpy as np

from alenv_agents.metra import MetRA
from alenv_agents.metra.adaptation import compute_similarities, select_time_step
from alenv_agents.metra.policy import Policy

GRAPH_SETTINGS = {1: "homophily=0.9, signal=4", -1: "homophily=0, signal=0"}
"""For each sign of the reward for PageRank, the settings of the synthetic graphs."""
BATCH_SIZE = 5
COLUMNS = ("matching source", "unadapted reward", "adapted reward")


class PageRankReward(gymnasium.Wrapper):
    def __init__(self, sign: int, seed: int) -> None:
        graph = f"synthetic(nodes=400, features=8, seed={seed}, {GRAPH_SETTINGS[sign]})"
        schedule = {"initial_labels": 60, "batch_size": BATCH_SIZE, "budget": 65}
        super().__init__(gymnasium.make(MetRA.environment, graph=graph, **schedule))
        self.sign = sign

    def compute_reward(self, nodes: np.ndarray) -> float:
        return self.sign * float(self.unwrapped.view.state("pagerank")[nodes].mean() - 0.5)

    def step(self, action: Any) -> Any:
        reward = self.compute_reward(action)
        observation, _, *rest = self.env.step(action)
        return observation, reward, *rest


make_env = cache(PageRankReward)
"""Trials share their environments, so that each graph is prepared once."""


def run_trial(seed: int, episodes: int = 320) -> dict[str, float]:
    """Train once, and return means over six targets.

    Returns:
        The matching source's share of the similarity weights, and the reward of one round without
        and with adaptation.
    """
    agent = MetRA(states=["pagerank", "trust"])
    agent.learn([make_env(sign, 0) for sign in GRAPH_SETTINGS], episodes, seed)
    policy, rows = Policy(agent.build_network(agent.weights), agent, agent.rng), []
    for source_index, sign in enumerate(GRAPH_SETTINGS):
        for graph_seed in (1, 2, 3):
            target = make_env(sign, graph_seed)
            target.reset(seed=seed)
            view = target.unwrapped.view
            transitions = select_time_step(agent.replay, len(view.labelled))
            target_inputs = policy.get_best_inputs(view, BATCH_SIZE)
            weights = compute_similarities(policy.network, transitions, target_inputs)
            weights[weights <= agent.threshold] = 0
            row = [weights[transitions.source_indices == source_index].sum() / weights.sum()]
            for agent.adapt in (False, True):
                row.append(target.compute_reward(agent.select(view, BATCH_SIZE)))
            rows.append(row)
    return dict(zip(COLUMNS, np.mean(rows, axis=0), strict=True))


if __name__ == "__main__":
    for seed in range(3):
        print(", ".join(f"{name} {value:.2f}" for name, value in run_trial(seed).items()))
