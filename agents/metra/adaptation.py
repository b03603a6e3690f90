"""Per-step meta-Q-learning (Section III-B): before a round, retrain on similar transitions."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from alenv import Adam, percentile

from .learning import build_training_batch, compute_td_targets, run_gradient_steps
from .network import QNetwork
from .replay import Transitions
from .settings import Settings


def select_time_step(replay: Transitions, label_count: int) -> Transitions:
    """Return B_t: the rounds that began with `label_count` labels, or the nearest stored count."""
    counts = replay.label_counts[:, 0]
    return replay.take(counts == counts[np.abs(counts - label_count).argmin()])


def compute_matching_cost(source: np.ndarray, target: np.ndarray) -> float:
    """Return the mean distance in the optimal matching that covers the smaller set of rows."""
    distances = cdist(source, target)
    return float(distances[linear_sum_assignment(distances)].mean())


def compute_similarities(
    network: QNetwork, transitions: Transitions, target_inputs: np.ndarray
) -> np.ndarray:
    """Compute beta of Eq. 6: the percentile of minus the matching cost between embeddings.

    Args:
        network: The meta-trained network, which gives the embeddings.
        transitions: The result of `select_time_step`.
        target_inputs: Inputs of the target graph's b nodes with the highest Q-values, of shape
            (b, path_count, input_count).

    Returns:
        Similarities from 0 to 1, of shape (T, G). Padding gets 0.
    """
    path_count, is_valid = target_inputs.shape[1], transitions.is_valid
    target = network.embed(target_inputs, np.full(path_count, 1 / path_count))
    sources = network.embed(transitions.query_inputs, transitions.path_weights)[is_valid]
    costs = [
        compute_matching_cost(source[:count], target)
        for source, count in zip(sources, transitions.query_counts[is_valid], strict=True)
    ]
    similarities = np.zeros(is_valid.shape)
    similarities[is_valid] = percentile(-np.array(costs))
    return similarities


def adapt_network(
    trained: QNetwork,
    transitions: Transitions,
    target_inputs: np.ndarray,
    settings: Settings,
    rng: np.random.Generator,
) -> QNetwork:
    """Minimise Eq. 6 on a copy of `trained`, which also serves as the target network.

    The first three arguments are those of `compute_similarities`.

    Returns:
        The adapted copy, or `trained` itself if no transition is above the threshold.
    """
    weights = compute_similarities(trained, transitions, target_inputs)
    weights[weights <= settings.threshold] = 0
    # A group baseline needs two transitions of the round.
    keep_mask = np.count_nonzero(weights, axis=1) >= (2 if settings.uses_group_baseline else 1)
    if not keep_mask.any() or not settings.adapt_updates:
        return trained
    network, transitions = type(trained)(trained.weights), transitions.take(keep_mask)
    targets = compute_td_targets(network, trained, transitions, settings)
    batch = build_training_batch(transitions, targets, weights[keep_mask])
    minibatches = rng.integers(len(targets), size=(settings.adapt_updates, settings.minibatch))
    optimiser = Adam(network.weights, settings.adapt_rate)
    run_gradient_steps(network, optimiser, batch, minibatches, settings)
    return network
