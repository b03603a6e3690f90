"""The exact error bound of an audit.

An audit freezes the predictions of P unlabelled rows, orders the rows from least to most confident,
and draws rows uniformly without replacement. Before the draw it fixes an error limit K and up to
two *looks* (n, c): a look reads the first n draws and tolerates c errors among them. The second
look is labelled only if the first leaves a long review.

Let E(j) be the number of wrong predictions from position j on, and k(j) the number of those in a
look's sample. With probability at least 1 - alpha, for both looks and all j at once,

    k(j) <= c   implies   E(j) - k(j) <= K.

Proof: let S be the last K + c + 1 errors in the order, completed with arbitrary rows if there are
fewer. S does not depend on the draws. If the implication fails at some j, S either is a subset of
the errors from j on, or exceeds them by at most c - k(j) rows. In both cases the look's sample
holds X <= c rows of S. The first look's S is a subset of the second's, so the joint distribution of
their counts is known, and the sample sizes are chosen such that

    Pr(X_1 <= c_1 or X_2 <= c_2) <= alpha.

The classifier only supplies the order, so a poor classifier costs labels and never validity. A
sample without a label is counted as an error, which can only overstate k(j).
"""

from bisect import bisect_left
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

FIRST_AUDIT_SHARE = 0.95
"""The first audit's share of the failure probability. Most jobs need no second audit."""
FIRST_LOOK_SHARE, SECOND_LOOK_GROWTH = 0.9, 2.2
"""The first look's share of its audit's failure probability, and the ratio c_2 / c_1. The expected
cost varies by under 1% for shares from 0.6 to 0.9 and ratios from 2 to 3."""


class Look(NamedTuple):
    """One test of an audit: at most `tolerated_errors` among the first `sample_size` draws."""

    sample_size: int
    tolerated_errors: int


@dataclass(frozen=True, eq=False)
class Audit:
    """Frozen predictions for P rows, and a uniform sample of them."""

    rows: np.ndarray
    """Shape (P,): the graph's rows, least confident first. An index into it is a position."""
    label_codes: np.ndarray
    """Shape (P,): each prediction, as an index into `label_keys`."""
    label_keys: list[list[str]]
    """The distinct predictions, each as the label keys of its classes."""
    error_probabilities: np.ndarray
    """Shape (P,): the predicted error probabilities. Only forecasts read them."""
    draws: np.ndarray
    """The positions of the last look's sample, in the order drawn."""
    error_limit: int
    """K."""
    looks: tuple[Look, ...]
    look_index: int = 0
    """The look whose sample is queried."""

    @property
    def sample(self) -> np.ndarray:
        """Shape (n,): the positions that are queried."""
        return self.draws[: self.looks[self.look_index].sample_size]

    @property
    def failure_probability(self) -> float:
        return compute_failure_probability(len(self.rows), self.error_limit, *self.looks)


class AuditOutcome(NamedTuple):
    """What the current labels prove about an audit's predictions."""

    is_accepted: np.ndarray
    """Shape (P,): the unlabelled positions that `max_error_count` covers."""
    max_error_count: int
    """The upper bound on the wrong predictions among the accepted positions."""


def allocate_failure_probability(confidence: float, audit_index: int) -> float:
    """Return the failure probability that a job's audit may spend; the first has index 0.

    The shares 0.95 and 0.05 / (i (i + 1)) for i >= 1 sum to 1, so all audits of a job hold together
    with probability `confidence`, however many there are.
    """
    if audit_index == 0:
        return (1 - confidence) * FIRST_AUDIT_SHARE
    return (1 - confidence) * (1 - FIRST_AUDIT_SHARE) / (audit_index * (audit_index + 1))


@lru_cache(maxsize=4096)
def compute_failure_probability(
    population_size: int, error_limit: int, first: Look, second: Look | None = None
) -> float:
    """Return Pr(X_1 <= c_1 or X_2 <= c_2) of the module docstring.

    The second term is summed over Y, the rows of the second look's S in the first look's sample.
    Given Y, the counts X_1 and X_2 - Y are independent and hypergeometric.
    """
    from scipy.stats import hypergeom  # Importing scipy.stats takes half a second.

    first_size, first_tolerated = first
    first_errors = error_limit + first_tolerated + 1
    if second is None:
        return float(hypergeom.cdf(first_tolerated, population_size, first_errors, first_size))
    errors, rest = error_limit + second.tolerated_errors + 1, population_size - first_size
    y = np.arange(max(first_tolerated + 1, errors - rest), second.tolerated_errors + 1)
    y = y[y <= first_size]
    terms = (
        hypergeom.pmf(y, population_size, errors, first_size)
        * hypergeom.sf(first_tolerated, errors, first_errors, y)
        * hypergeom.cdf(
            second.tolerated_errors - y, rest, errors - y, second.sample_size - first_size
        )
    )
    return compute_failure_probability(population_size, error_limit, first) + float(terms.sum())


def plan_looks(
    population_size: int, error_limit: int, tolerated_errors: int, failure_probability: float
) -> tuple[Look, ...]:
    """Return the smallest looks that keep the failure probability within `failure_probability`.

    Args:
        population_size: P, which must exceed `error_limit + tolerated_errors`.
        error_limit: K.
        tolerated_errors: c of the first look.
        failure_probability: alpha.

    Returns:
        Two looks, or one if the population is too small for a second.
    """

    def find_look(tolerated: int, limit: float, *previous: Look) -> Look:
        def is_sufficient(size: int) -> bool:
            looks = *previous, Look(size, tolerated)
            return compute_failure_probability(population_size, error_limit, *looks) <= limit

        start = previous[-1].sample_size + 1 if previous else 0
        return Look(bisect_left(range(population_size), True, start, key=is_sufficient), tolerated)

    first = find_look(tolerated_errors, FIRST_LOOK_SHARE * failure_probability)
    second_tolerated = round(SECOND_LOOK_GROWTH * tolerated_errors) + 2
    if error_limit + max(second_tolerated, first.sample_size) >= population_size:
        return (first,)
    return first, find_look(second_tolerated, failure_probability, first)


def evaluate_audit(
    audit: Audit, is_labelled: np.ndarray, is_wrong: np.ndarray, is_deliverable: np.ndarray
) -> AuditOutcome:
    """Bound the errors among an audit's unlabelled predictions, by the look that proves most.

    Args:
        audit: The audit.
        is_labelled: Shape (P,): whether each position has a label now.
        is_wrong: Shape (P,): whether that label contradicts the frozen prediction.
        is_deliverable: Shape (P,): whether the predicted classes still exist.

    Returns:
        The outcome. Unlabelled positions that it does not accept must be counted as errors.
    """

    def evaluate_look(look: Look) -> AuditOutcome:
        sample = audit.draws[: look.sample_size]
        error_positions = np.sort(sample[is_wrong[sample] | ~is_labelled[sample]])
        excess = len(error_positions) - look.tolerated_errors
        cut = int(error_positions[excess - 1]) + 1 if excess > 0 else 0
        is_accepted = ~is_labelled & is_deliverable
        is_accepted[:cut] = False
        # E(cut) <= K + k(cut), and every error that a label has corrected is no longer delivered.
        bound = audit.error_limit + int((error_positions >= cut).sum() - is_wrong[cut:].sum())
        accepted_count = int(is_accepted.sum())
        # A negative bound refutes the audit, which then proves nothing.
        return AuditOutcome(is_accepted, bound if 0 <= bound < accepted_count else accepted_count)

    outcomes = map(evaluate_look, audit.looks[: audit.look_index + 1])
    return min(outcomes, key=lambda outcome: outcome.max_error_count - outcome.is_accepted.sum())
