"""PPO (Schulman et al. 2017) with a group baseline in place of a critic.

Episodes of a group share one problem. With s_t an episode's validation score after query t,

    R_t = (1 - gamma) s_t + gamma R_(t+1),    R_T = s_T
    A_t = R_t - (mean of R_t over the group) - beta_t (s_(t-1) - its mean over the group)

where beta_t is fitted by least squares over the batch. The last term removes the part of the
return that earlier queries explain. All tensors stay on the environment's device.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .inputs import RoundInputs
from .network import PolicyNetwork

MASKED_LOGIT = -1e8
CLIP_RANGE = 0.2
MAX_GRADIENT_NORM = 1.0


class Rollout(NamedTuple):
    """T steps of B episodes. Each step samples among the K candidates with the highest logits.

    Attributes:
        inputs: The candidates' inputs, of shape (T, B, K, INPUT_COUNT).
        is_candidate: False where the pool had fewer than K nodes, of shape (T, B, K).
        actions: The index of the queried candidate, of shape (T, B), as have all further fields.
        log_probabilities: Of the actions, under the policy that sampled them.
        rewards: The environment's rewards.
        is_active: False after the episode's end.
    """

    inputs: Tensor
    is_candidate: Tensor
    actions: Tensor
    log_probabilities: Tensor
    rewards: Tensor
    is_active: Tensor


@torch.no_grad()
def collect_rollout(
    network: PolicyNetwork, envs: Any, candidate_count: int, generator: torch.Generator
) -> Rollout:
    """Run a freshly reset vector environment with tensor output until all episodes have ended."""
    is_active = torch.ones(envs.num_envs, dtype=torch.bool, device=network.device)
    mask = torch.as_tensor(envs.action_masks(), device=network.device)
    steps: list[Any] = []
    # Another classifier's embeddings may depend on the labels, and so differ within a group.
    group_size = envs.group if envs.view.problem.has_fixed_embeddings else 1
    round_inputs = RoundInputs(envs.view, network.device, group_size=group_size)
    while True:
        inputs, round_cache = round_inputs.build(), envs.view.round_cache
        logits = network(inputs).masked_fill(~mask, MASKED_LOGIT)
        logits, nodes = logits.topk(min(candidate_count, logits.shape[-1]))
        log_policy = logits.log_softmax(-1)
        # The argmax under Gumbel noise is a sample from the softmax.
        noise = -torch.empty_like(logits).exponential_(generator=generator).log()
        actions = (log_policy + noise).argmax(-1, keepdim=True)
        queries = nodes.gather(-1, actions)[:, 0]
        observation, rewards, is_terminated, _, _ = envs.step(queries)
        steps.append(
            Rollout(
                inputs=inputs.gather(1, nodes[..., None].expand(-1, -1, inputs.shape[-1])),
                is_candidate=mask.gather(-1, nodes),
                actions=actions[:, 0],
                log_probabilities=log_policy.gather(-1, actions)[:, 0],
                rewards=rewards.float(),
                is_active=is_active,
            )
        )
        mask, is_active = observation["action_mask"].bool(), is_active & ~is_terminated
        if envs.view.round_cache is round_cache:
            round_inputs.assume(queries)
        elif is_active.any():  # This waits for the device, so it is tested only after a refit.
            round_inputs = RoundInputs(envs.view, network.device, group_size=group_size)
        else:
            return Rollout(*map(torch.stack, zip(*steps, strict=True)))


def compute_advantages(rewards: Tensor, group_size: int, discount: float) -> Tensor:
    """Return A_t for `rewards` of shape (T, B), scaled to unit variance at each step."""

    def centre(values: Tensor) -> Tensor:
        groups = values.unflatten(1, (-1, group_size))
        return (groups - groups.mean(-1, keepdim=True)).flatten(1)

    def average(values: Tensor) -> Tensor:
        return values.mean(-1, keepdim=True)

    # The initial score is equal within a group, so the cumulative reward can stand for s_t.
    scores = rewards.cumsum(0)
    returns = scores.clone()
    for step in reversed(range(len(scores) - 1)):
        returns[step] = (1 - discount) * scores[step] + discount * returns[step + 1]
    returns, previous = centre(returns), centre(scores - rewards)
    slopes = average(returns * previous) / (average(previous.square()) + 1e-12)
    residuals = returns - slopes * previous
    return residuals / (average(residuals.square()).sqrt() + 1e-5)


def compute_ppo_loss(network: PolicyNetwork, batch: Rollout, advantages: Tensor) -> Tensor:
    """Return minus the clipped surrogate objective, averaged over the active steps of `batch`."""
    log_policy = (
        network(batch.inputs).masked_fill(~batch.is_candidate, MASKED_LOGIT).log_softmax(-1)
    )
    ratios = (
        log_policy.gather(-1, batch.actions[..., None])[..., 0] - batch.log_probabilities
    ).exp()
    clipped = ratios.clamp(1 - CLIP_RANGE, 1 + CLIP_RANGE)
    objectives = torch.minimum(ratios * advantages, clipped * advantages)
    return -(objectives * batch.is_active).sum() / batch.is_active.sum().clamp(min=1)


def run_ppo_updates(
    network: PolicyNetwork,
    optimiser: torch.optim.Optimizer,
    rollout: Rollout,
    advantages: Tensor,
    minibatch_count: int,
    generator: torch.Generator,
) -> float:
    """Make one pass over the rollout in shuffled minibatches, and return the mean loss."""
    samples, losses = [field.flatten(0, 1) for field in rollout], []
    order = torch.randperm(advantages.numel(), generator=generator, device=network.device)
    for rows in order.chunk(minibatch_count):
        batch = Rollout(*(field[rows] for field in samples))
        loss = compute_ppo_loss(network, batch, advantages.flatten()[rows])
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), MAX_GRADIENT_NORM)
        optimiser.step()
        losses.append(loss.detach())
    return float(torch.stack(losses).mean())
