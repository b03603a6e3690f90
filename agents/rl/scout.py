"""`scout`: a learned policy for the task `search`. With zero weights it equals `greedy`.

A node's score is z + c' W x. z is the standard score of its logit, and x holds those of its
posterior variance, its PageRank percentile and the mean of z over its neighbours. c holds a
constant, the share of the budget that remains, and the share of positives among recent answers.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from scipy.special import logit

from alenv import View, top

from .evolution_strategy import SampledEvolutionStrategy

MAX_CANDIDATES = 20_000
"""Of a larger pool, only this many of the most probable positives are scored."""
RECENT_ANSWER_COUNT = 20


@dataclass(eq=False)
class Scout(SampledEvolutionStrategy):
    """Selects the highest z + c' W x, with W trained by an evolution strategy."""

    tasks = ("search",)
    default_episodes = 1800

    def make_initial_weights(self) -> np.ndarray:
        return np.zeros((3, 3))

    def compute_scores(self, view: View) -> np.ndarray:
        logits = _compute_standard_logits(view)
        scores = logits.copy()
        scores[view.pool] += self._compute_corrections(view, logits, view.pool)
        return scores

    def select(self, view: View, n: int) -> np.ndarray:
        logits, pool = _compute_standard_logits(view), view.pool
        if len(pool) > max(MAX_CANDIDATES, n):
            pool = pool[top(logits[pool], max(MAX_CANDIDATES, n), self.rng)]
        return pool[top(logits[pool] + self._compute_corrections(view, logits, pool), n, self.rng)]

    def _compute_corrections(self, view: View, logits: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        """Return c' W x for `nodes`."""
        features = (
            view.posterior.lookahead(None, nodes).variance,
            view.state("pagerank")[nodes],
            view.problem.neighbour_mean(logits[:, None].astype(np.float32))[nodes, 0],
        )
        recent = view.soft_labels[-RECENT_ANSWER_COUNT:, 1]
        context = np.array([1, 1 - 2 * view.progress, 2 * recent.sum() / (len(recent) + 1) - 1])
        return context @ self.weights @ np.stack(list(map(_standardise, features)))

    def get_sampled_arguments(self, envs: Sequence[gymnasium.Env]) -> dict[str, Any] | None:
        """Keep the classifier itself: `bayes-lite` lacks the local kernels that rank the top."""
        classifier = envs[0].get_wrapper_attr("unprepared_classifier")
        arguments = super().get_sampled_arguments(envs)
        return arguments and arguments | {"classifier": classifier}


def _compute_standard_logits(view: View) -> np.ndarray:
    return _standardise(logit(view.probabilities[:, 1].astype(np.float64).clip(1e-12, 1 - 1e-12)))


def _standardise(values: np.ndarray) -> np.ndarray:
    # The added constant keeps rounding errors small where all values are equal.
    return (values - values.mean()) / (values.std() + 1e-6)
