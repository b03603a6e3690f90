"""`steady`, weighted by the cost of each answer."""

from dataclasses import dataclass

import numpy as np

from alenv import View

from .steady import Steady

ANSWERS_PER_CHECK = 2
"""Cheap answers are acquired until each check has this many to choose from."""
CHEAP_ANSWER_WEIGHT = 30.0
"""A factor on the estimated value of a cheap answer."""
PROBE_ANSWERS_PER_CLASS, PROBE_BUDGET_SHARE = 10, 0.2
"""After this many cheap answers for each class, one for each class is checked, within this share
of the budget: nothing else measures the annotator. All four were chosen on validation nodes.
"""


@dataclass(eq=False)
class CostAwareAgent(Steady):
    """Select by the score of `steady` for each unit of cost.

    Where a cheap annotator answers before the expert, acquire cheap answers while one adds more for
    its price than a check by the expert. Their value falls with their number, and faster if checks
    show many to be wrong.
    """

    def compute_node_factors(self, view: View) -> tuple[np.ndarray, np.ndarray]:
        score_factors, variance_factors = super().compute_node_factors(view)
        price_factors = (view.prices.min() / view.prices).astype(np.float32)
        return score_factors * price_factors, variance_factors

    def compute_cheap_preference(self, view: View, price_ratio: float) -> float:
        """Return a value above 0 if a cheap answer, at `price_ratio` of a check, is preferable."""
        assert view.verdict
        return float(np.log(CHEAP_ANSWER_WEIGHT * view.verdict.answer_values.max() / price_ratio))

    def select(self, view: View, n: int) -> np.ndarray:
        answered = view.mask & (view.asked > 0)
        unanswered = view.mask & ~answered
        if not (view.verdict and answered.any() and unanswered.any()):
            return super().select(view, n)
        cheap_price, check_price = view.prices[unanswered].min(), view.prices[answered].max()
        if cheap_price >= check_price:
            return super().select(view, n)
        desired_count = (
            _count_probe_checks(view, check_price)
            if self.compute_cheap_preference(view, cheap_price / check_price) > 0
            else n
        )
        check_count = min(
            desired_count, _count_possible_checks(view, n, cheap_price, check_price), answered.sum()
        )
        check_count = max(check_count, n - unanswered.sum())
        # The cheap ones come first, since a question beyond the budget ends the episode.
        parts = (unanswered, n - check_count), (answered, check_count)
        selected = [Steady.select(self, view.with_mask(pool), k) for pool, k in parts if k]
        return np.concatenate(selected)


def _count_probe_checks(view: View, check_price: float) -> int:
    """Return the checks that are still needed to estimate the cheap annotator's accuracy."""
    if (view.asked > 0).sum() < PROBE_ANSWERS_PER_CLASS * view.num_classes:
        return 0
    required = min(
        view.num_classes, PROBE_BUDGET_SHARE * (view.budget or np.inf) / check_price + 1e-6
    )
    return max(int(required) - int((view.asked > 1).sum()), 0)


def _count_possible_checks(view: View, n: int, cheap_price: float, check_price: float) -> int:
    """Return how many of `n` queries can be checks if the rest are cheap."""
    answer_counts = view.asked
    remaining_budget = np.inf if view.budget is None else view.budget - view.spent
    checkable = (answer_counts > 0).sum() / ANSWERS_PER_CHECK - (answer_counts > 1).sum()
    affordable = (remaining_budget - n * cheap_price + 1e-6) / (check_price - cheap_price)
    return int(max(min(n, checkable, affordable), 0))
