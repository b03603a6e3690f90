"""Other rewards: Macro-F1, log-likelihood, a metric of your own, and a charge for each node."""

from typing import Any

import gymnasium
import numpy as np

import alenv


def worst_recall(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """A metric takes the validation nodes' predictions and classes. Its gain is the reward."""
    is_correct = probabilities.argmax(axis=1) == labels
    return min(is_correct[labels == label].mean() for label in np.unique(labels))


class Charged(gymnasium.Wrapper):
    """Subtracts the price of a round's nodes from its reward."""

    def __init__(self, env: gymnasium.Env, prices: np.ndarray) -> None:
        super().__init__(env)
        self.prices = prices

    def step(self, action: Any) -> Any:
        # `queries` holds the answered nodes, so an invalid query is charged as its replacement.
        queries = self.get_wrapper_attr("queries")
        round_count = len(queries)
        observation, reward, *rest = self.env.step(action)
        charge = sum(self.prices[nodes].sum() for nodes in queries[round_count:])
        return observation, float(reward) - float(charge), *rest


def compute_random_return(env: Any) -> float:
    return sum(result.reward for result in alenv.rollout(env, alenv.make_agent("random"), seed=0))


if __name__ == "__main__":
    graph, name = alenv.load_graph("digits"), "alenv/BatchActiveLearning-v0"
    prices = np.linspace(0, 0.002, graph.num_nodes)
    envs = {
        "accuracy": gymnasium.make(name, graph=graph),
        "Macro-F1": gymnasium.make(name, graph=graph, reward="macro_f1"),
        "log-likelihood": gymnasium.make(name, graph=graph, reward="log_likelihood"),
        "worst recall": gymnasium.make(name, graph=graph, reward=worst_recall),
        "accuracy less prices": Charged(gymnasium.make(name, graph=graph), prices),
    }
    returns = {title: compute_random_return(env) for title, env in envs.items()}
    for title, total in returns.items():
        print(f"{title:22}{total:.3f}")
