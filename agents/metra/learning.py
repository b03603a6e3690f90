"""Double DQN on the joint Q-value of a round (Eq. 4 and 5).

Most of a round's reward depends on the state and not on the queries. With `group` above 1,
rewards and TD errors are therefore centred within the group that ran the same round. With
`group=1` the equations are the paper's.
"""

from typing import NamedTuple

import numpy as np

from alenv import Adam, advantages

from .network import QNetwork
from .replay import Transitions, compute_mean_weights
from .settings import Settings


class TrainingBatch(NamedTuple):
    """Transitions as the loss reads them.

    Attributes:
        rows: Inputs of the queried nodes, of shape (T, G, b K, input_count).
        row_weights: The weights of the means of Eq. 2 and 3, of shape (T, G, b K).
        targets: Y of Eq. 5, of shape (T, G).
        weights: Each transition's weight in the loss, of shape (T, G): beta in Eq. 6.
    """

    rows: np.ndarray
    row_weights: np.ndarray
    targets: np.ndarray
    weights: np.ndarray

    def take(self, rounds: np.ndarray) -> TrainingBatch:
        """Index the axis of rounds."""
        return TrainingBatch(*(array[rounds] for array in self))


def compute_next_values(online: QNetwork, target: QNetwork, transitions: Transitions) -> np.ndarray:
    """Return the target network's joint Q-value of the online network's best next action."""
    width = transitions.candidate_inputs.shape[2]
    inputs, path_weights = transitions.candidate_inputs.astype(np.float32), transitions.path_weights
    is_candidate = np.arange(width) < transitions.candidate_counts[..., None]
    online_values = np.where(is_candidate, online.forward(inputs, path_weights)[0], -np.inf)
    order = np.argsort(-online_values, axis=-1, stable=True)
    values = np.take_along_axis(target.forward(inputs, path_weights)[0], order, axis=-1)
    return (values * compute_mean_weights(transitions.next_round_sizes, width)).sum(axis=-1)


def compute_td_targets(
    online: QNetwork, target: QNetwork, transitions: Transitions, settings: Settings
) -> np.ndarray:
    """Eq. 5: Y = r + gamma Q(s', argmax_u Q(s', u; online); target), of shape (T, G)."""
    rewards = transitions.rewards
    if settings.uses_group_baseline:
        rewards = advantages(rewards, transitions.is_valid)
    return rewards + settings.discount * compute_next_values(online, target, transitions)


def build_training_batch(
    transitions: Transitions, targets: np.ndarray, weights: np.ndarray
) -> TrainingBatch:
    """Flatten the queries and meta-paths. `targets` and `weights` have the shape (T, G)."""
    inputs = transitions.query_inputs
    query_weights = compute_mean_weights(transitions.query_counts, inputs.shape[2])
    return TrainingBatch(
        rows=inputs.reshape(*targets.shape, -1, inputs.shape[-1]).astype(np.float32),
        row_weights=(query_weights[..., None] * transitions.path_weights).reshape(
            *targets.shape, -1
        ),
        targets=targets.astype(np.float32),
        weights=weights.astype(np.float32),
    )


def compute_td_loss(
    network: QNetwork, batch: TrainingBatch, settings: Settings
) -> tuple[float, np.ndarray]:
    """Eq. 4 and 6: return the mean of weight times squared TD error, and its gradient."""
    values, backward = network.forward(batch.rows, batch.row_weights)
    errors, weights = values - batch.targets, batch.weights
    if settings.uses_group_baseline:
        # The weighted errors of a group then sum to 0, so the baseline adds no gradient term.
        errors -= (np.vecdot(errors, weights) / weights.sum(axis=1))[:, None]
    weighted_errors = weights * errors
    weighted_errors /= weights.sum() if settings.uses_group_baseline else weights.size
    return float(np.vdot(weighted_errors, errors)), backward(2 * weighted_errors)


def run_gradient_steps(
    network: QNetwork,
    optimiser: Adam,
    batch: TrainingBatch,
    minibatches: np.ndarray,
    settings: Settings,
) -> float:
    """Take one step for each row of `minibatches`, which indexes `batch`. Return the mean loss."""
    total_loss = 0.0
    for rounds in minibatches:
        loss, gradient = compute_td_loss(network, batch.take(rounds), settings)
        optimiser.step(gradient)
        total_loss += loss
    return total_loss / len(minibatches)
