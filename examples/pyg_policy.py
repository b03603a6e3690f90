"""Train a PyG policy on the vector environment in about a minute, and try it on another graph."""

import argparse

import gymnasium
import numpy as np
import torch
from torch import Tensor
from torch_geometric.nn import SAGEConv

import alenv
from alenv.experiments import mean_gains

EPISODE_COUNT, GROUP_SIZE, NEIGHBOUR_COUNT = 32, 8, 4


class Policy(torch.nn.Module):
    """One logit for each node, from its states and its neighbours'. It fits any graph."""

    def __init__(self) -> None:
        super().__init__()
        self.convolution = SAGEConv(2 * len(alenv.STATE_SETS["basic"]), 16)
        self.head = torch.nn.Linear(16, 1)

    def forward(self, nodes: Tensor, neighbours: Tensor, mask: Tensor) -> Tensor:
        # The episodes become one graph, as in a PyG batch.
        episode, node, slot = (neighbours >= 0).nonzero(as_tuple=True)
        edges = torch.stack([neighbours[episode, node, slot], node]) + episode * nodes.shape[1]
        hidden = self.convolution(4 * nodes.flatten(0, 1) - 2, edges).relu()
        return self.head(hidden).view(mask.shape).masked_fill(mask == 0, -torch.inf)


def train_policy(policy: Policy, step_count: int) -> None:
    """REINFORCE. The episodes of a group share a state, so their mean reward is the baseline."""
    envs = gymnasium.make_vec(
        "alenv:alenv/SampledActiveLearning-v0",
        num_envs=EPISODE_COUNT,
        group=GROUP_SIZE,
        batch_size=1,
        budget=40,
        neighbours=NEIGHBOUR_COUNT,
        reward="soft_accuracy",
    )
    optimiser = torch.optim.Adam(policy.parameters(), 0.005)
    observation, _ = envs.reset(seed=0)
    for _ in range(step_count):
        inputs = (torch.tensor(observation[key]) for key in ("nodes", "neighbours", "action_mask"))
        distribution = torch.distributions.Categorical(logits=policy(*inputs))
        queries = distribution.sample()
        _, rewards, terminated, _, _ = envs.step(queries.numpy())
        advantages = torch.tensor(alenv.advantages(rewards.reshape(-1, GROUP_SIZE)).ravel())
        optimiser.zero_grad()
        (-advantages * distribution.log_prob(queries)).mean().backward()
        optimiser.step()
        observation, _ = envs.reset() if terminated.all() else envs.unwrapped.fork()


class PolicyAgent(alenv.Agent):
    """Samples each query as in training. `assuming` updates the states after each query."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy

    @torch.no_grad()
    def select(self, view: alenv.View, n: int) -> np.ndarray:
        queries = []
        for _ in range(n):
            inputs = view.columns(), view.graph.neighbours(NEIGHBOUR_COUNT), view.mask
            logits = self.policy(*(torch.tensor(array)[None] for array in inputs))[0].numpy()
            queries.append((logits + self.rng.gumbel(size=len(logits))).argmax())
            view = view.assuming(queries[-1])
        return np.array(queries)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1500, help="gradient steps")
    torch.manual_seed(0)
    untrained, trained = Policy(), Policy()
    train_policy(trained, parser.parse_args().steps)
    agents = {
        "random": "random",
        "untrained": PolicyAgent(untrained),
        "trained": PolicyAgent(trained),
    }
    results = alenv.evaluate(agents, "digits", seeds=20, workers=1)
    gains = mean_gains(results)
    print(gains.to_string(index=False))
