"""PPO in one file on the tensor interface: observations, rewards and updates stay on the device.

The policy trains on synthetic graphs and is evaluated on `digits`, which it has never seen.

    python examples/ppo_tensors.py
    python examples/ppo_tensors.py --device cuda --num-envs 4096 --iterations 30
"""

import argparse

import gymnasium
import torch
from torch import Tensor
from torch.distributions import Categorical

import alenv

STATES = ["entropy", "pagerank", "distance", "reduction"]
GROUP_SIZE, INITIAL_LABELS, QUERY_COUNT = 8, 5, 15
EPOCHS, MINIBATCH_COUNT, CLIP_RANGE, LEARNING_RATE = 2, 4, 0.2, 0.01
EVALUATION_EPISODES = 256


class Policy(torch.nn.Module):
    """One logit for each node from its own states, so the policy fits any graph."""

    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.hidden = torch.nn.Linear(2 * len(STATES), width)
        self.head = torch.nn.Linear(width, 1, bias=False)
        torch.nn.init.zeros_(self.head.weight)  # The untrained policy queries at random.

    def forward(self, nodes: Tensor, action_mask: Tensor) -> Categorical:
        logits = self.head(self.hidden(4 * nodes - 2).tanh()).squeeze(-1)
        # Validating the arguments would read them on the host.
        return Categorical(logits=logits.masked_fill(action_mask == 0, -1e9), validate_args=False)


def make_envs(num_envs: int, device: str, **arguments: object) -> gymnasium.vector.VectorEnv:
    return gymnasium.make_vec(
        "alenv:alenv/SampledActiveLearning-v0",
        num_envs=num_envs,
        device=device,
        output_format="torch",
        states=STATES,
        initial_labels=INITIAL_LABELS,
        batch_size=1,
        budget=INITIAL_LABELS + QUERY_COUNT,
        reward="soft_accuracy",
        **arguments,
    )


@torch.no_grad()
def collect_rollout(envs: gymnasium.vector.VectorEnv, policy: Policy, seed: int) -> list[Tensor]:
    """Run one episode in each environment. Return nodes, masks, actions, log-probs, advantages."""
    observation, _ = envs.reset(seed=seed)
    steps = []
    for _ in range(QUERY_COUNT):
        nodes, action_mask = observation["nodes"], observation["action_mask"]
        distribution = policy(nodes, action_mask)
        actions = distribution.sample()
        rewards = envs.step(actions)[1]
        # A group tries different queries from one state, so its mean reward replaces a critic.
        advantages = alenv.advantages(rewards.view(-1, GROUP_SIZE)).flatten()
        steps.append((nodes, action_mask, actions, distribution.log_prob(actions), advantages))
        observation, _ = envs.unwrapped.fork()
    return [torch.cat(field) for field in zip(*steps, strict=True)]


def update_policy(policy: Policy, optimiser: torch.optim.Optimizer, rollout: list[Tensor]) -> None:
    """Maximise the clipped surrogate objective (Schulman et al. 2017, Eq. 7)."""
    for _ in range(EPOCHS):
        order = torch.randperm(len(rollout[0]), device=rollout[0].device)
        for indices in order.chunk(MINIBATCH_COUNT):
            nodes, action_mask, actions, old_log_probs, advantages = (f[indices] for f in rollout)
            ratios = (policy(nodes, action_mask).log_prob(actions) - old_log_probs).exp()
            clipped_ratios = ratios.clamp(1 - CLIP_RANGE, 1 + CLIP_RANGE)
            loss = -torch.minimum(ratios * advantages, clipped_ratios * advantages).mean()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()


def train_policy(
    envs: gymnasium.vector.VectorEnv, device: str, iterations: int, seed: int
) -> Policy:
    torch.manual_seed(seed)
    policy = Policy().to(device)
    optimiser = torch.optim.Adam(policy.parameters(), LEARNING_RATE)
    for iteration in range(iterations):
        # Episode i uses the seed plus i, so consecutive seeds would repeat problems.
        rollout_seed = (seed * iterations + iteration) * envs.num_envs
        update_policy(policy, optimiser, collect_rollout(envs, policy, rollout_seed))
    return policy


@torch.no_grad()
def evaluate_policy(envs: gymnasium.vector.VectorEnv, policy: Policy) -> Tensor:
    """Return each episode's validation accuracy, averaged over its queries, on fixed problems."""
    observation, _ = envs.reset(seed=0)
    accuracies = []
    for _ in range(QUERY_COUNT):
        actions = policy(observation["nodes"], observation["action_mask"]).sample()
        observation, _, _, _, info = envs.step(actions)
        accuracies.append(info["val_accuracy"])
    return torch.stack(accuracies).mean(dim=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--num-envs", type=int, default=128)
    parser.add_argument("--iterations", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    training_envs = make_envs(args.num_envs, args.device, group=GROUP_SIZE)
    policy = train_policy(training_envs, args.device, args.iterations, args.seed)
    evaluation_envs = make_envs(EVALUATION_EPISODES, args.device, graph="digits")
    untrained = evaluate_policy(evaluation_envs, Policy().to(args.device))
    gains = evaluate_policy(evaluation_envs, policy) - untrained
    print(f"Accuracy on digits with random queries: {100 * untrained.mean():.1f}%")
    standard_error = gains.std() / len(gains) ** 0.5
    print(f"Gain after training: {100 * gains.mean():+.1f} ± {100 * standard_error:.1f} points")


if __name__ == "__main__":
    main()
