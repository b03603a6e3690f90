"""`variance`: uncertainty-weighted variance reduction."""

from dataclasses import dataclass

import numpy as np

from alenv import Agent, View, validate_integer


@dataclass(eq=False)
class Variance(Agent):
    """Select the node whose label most lowers the posterior variance of uncertain nodes.

    As far as the labels show that the graph does not predict them, select at random instead.

    Args:
        candidates: A larger pool is sampled down to this size in each round.

    Raises:
        InputError: If `candidates` is not a positive integer.
    """

    candidates: int = 20_000

    def __post_init__(self) -> None:
        validate_integer("candidates", self.candidates, 1)

    def compute_node_factors(self, view: View) -> tuple[np.ndarray, np.ndarray]:
        """Return factors on each node's score and on its variance, shape (node_count,) each."""
        ones = np.ones(len(view.mask), np.float32)
        return ones, ones

    def compute_candidate_factors(self, view: View, pool: np.ndarray) -> np.ndarray | float:
        """Return a further factor on the score of each row in `pool`, of shape (len(pool),)."""
        return 1.0

    def get_trust(self, view: View) -> float:
        """Return the probability that a query follows the rule."""
        return view.posterior.trust

    def get_candidate_limit(self, view: View, n: int) -> int:
        """Return how many candidates are scored for a round of `n` queries."""
        return self.candidates

    def sample_candidates(self, view: View, n: int) -> np.ndarray:
        """Return the rows to score for a round of `n` queries, ascending."""
        size = max(self.get_candidate_limit(view, n), n)
        if len(view.pool) <= size:
            return view.pool
        return np.sort(self.rng.choice(view.pool, size, replace=False))

    def compute_scores(self, view: View) -> np.ndarray:
        score_factors, variance_factors = self.compute_node_factors(view)
        factors = score_factors * self.compute_candidate_factors(view, np.arange(len(view.mask)))
        return factors * view.compute_lookahead(None, variance_factors).reduction

    def select(self, view: View, n: int) -> np.ndarray:
        pool = self.sample_candidates(view, n)
        score_factors, variance_factors = self.compute_node_factors(view)
        lookahead = view.compute_lookahead(pool, variance_factors)
        factors = score_factors[pool] * self.compute_candidate_factors(view, pool)
        selected: list[int] = []
        for _ in range(self.rng.binomial(n, self.get_trust(view))):
            if selected:
                lookahead.assume(selected[-1])
            scores = factors * lookahead.reduction
            scores[selected] = -1
            best = np.flatnonzero(scores == scores.max())
            selected.append(int(best[self.rng.integers(len(best))]))
        if len(selected) == n:
            return pool[selected]
        others = np.setdiff1d(view.pool, pool[selected], assume_unique=True)
        return np.append(pool[selected], self.rng.choice(others, n - len(selected), replace=False))
