"""Link functions: from labels to regression targets, and from outputs to calibrated predictions.

Each link is calibrated on held-out outputs. Outputs have shape (C, n): one row for each class, flag
or number, and one column for each node.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy.special import expit, logit

from alenv.utils.arrays import softmax

DEFAULT_SHARPNESS, SHARPNESS_LOG_STD = 6.0, 0.2
"""The median inverse temperature of the tuning graphs, and its spread on a log scale."""
LOG_SHARPNESS_GRID = -2.4, 2.8, 27
"""Start, end and size, relative to the default. Hundreds of classes need the highest value."""
_LOG_SHARPNESS_GRID = np.linspace(*LOG_SHARPNESS_GRID, dtype=np.float32)
BALANCE_POWER, BALANCE_SMOOTHING = 0.1, 5
"""A class's outputs grow as its label count plus five to minus this power. More cost accuracy."""
LINEAR_RANGE = 0.1
"""Beyond this, an output counts by its square root. A linear link would make clear predictions
overconfident and weak ones underconfident when classes are many."""
MIN_LIFT_LABELS = 100
"""Fewer labels cannot show that a class is more frequent in the graph than among them."""
SIGNIFICANT_Z_SCORE = 2
HIGH_CONFIDENCE, PRIOR_EXCEPTION_LABELS = 0.9, 100
"""The exception rate is estimated on confident labels, and its prior counts as 100 of them."""
LOGISTIC_PRIOR = np.array([4.0, 0.3, -1.7])
"""Prior mean of the coefficients of `LogisticLink`."""
NEWTON_STEPS = 8

type LooPredictor = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From targets, shape (L, C), and indices to the leave-one-out outputs at those indices."""


class Link(ABC):
    """An immutable link. A fit calls `encode`, `calibrate` and `adjust_priors` in this order."""

    def select_transform(
        self, labels: np.ndarray, compute_kernel: Callable[[], np.ndarray]
    ) -> tuple[Self, np.ndarray]:
        """Choose the parameters that stay fixed until the kernel weights are fitted again.

        Args:
            labels: Shape (L, C).
            compute_kernel: Returns the labels' kernel matrix at the prior weights.

        Returns:
            The link, and the targets to fit the kernel weights on.
        """
        return self.encode(labels)

    @abstractmethod
    def encode(
        self, labels: np.ndarray, predict_loo: LooPredictor | None = None
    ) -> tuple[Self, np.ndarray]:
        """Return the link for `labels` of shape (L, C), and their centred targets."""

    @abstractmethod
    def calibrate(self, labels: np.ndarray, targets: np.ndarray, held_out: np.ndarray) -> Self:
        """Fit the scale to `labels` and `targets`, shape (n, C), and their `held_out` outputs."""

    def adjust_priors(
        self, labels: np.ndarray, held_out: np.ndarray, compute_sample: Callable[[], np.ndarray]
    ) -> Self:
        """Correct the class priors, given the outputs at random nodes from `compute_sample`."""
        return self

    def fit_exception_rate(
        self, labels: np.ndarray, held_out: np.ndarray, prior_rate: float, min_rate: float
    ) -> Self:
        """Allow for errors that no output predicts, given their rate's prior mean and minimum."""
        return self

    def add_exceptions(self, predictions: np.ndarray) -> np.ndarray:
        """Apply the rate of `fit_exception_rate` to predictions of shape (C, n)."""
        return predictions

    @abstractmethod
    def __call__(self, outputs: np.ndarray) -> np.ndarray:
        """Map outputs of shape (C, n) to predictions of the same shape."""


@dataclass(frozen=True)
class SoftmaxLink(Link):
    """softmax(sharpness u / sqrt(|u| + 0.1) + lift), where u = boost (f + 1 / C)."""

    boost: np.ndarray | float = 1.0
    """Regression shrinks a class with few labels the most. This undoes a part of that."""
    sharpness: float = 1.0
    lift: np.ndarray | float = 0.0
    exception_rate: float = 0.0
    """The weight with which a uniform distribution is mixed in."""

    def encode(
        self, labels: np.ndarray, predict_loo: LooPredictor | None = None
    ) -> tuple[Self, np.ndarray]:
        counts = labels.sum(axis=0)[:, None] + BALANCE_SMOOTHING
        boost = ((counts / counts.mean()) ** -BALANCE_POWER).astype(np.float32)
        return type(self)(boost), labels - np.float64(1 / labels.shape[1])

    def calibrate(self, labels: np.ndarray, targets: np.ndarray, held_out: np.ndarray) -> Self:
        scores = SoftmaxLink(self.boost).compute_logits(held_out)
        return replace(self, sharpness=fit_sharpness(scores, labels))

    def adjust_priors(
        self, labels: np.ndarray, held_out: np.ndarray, compute_sample: Callable[[], np.ndarray]
    ) -> Self:
        if len(labels) < MIN_LIFT_LABELS or not _find_scarce_classes(labels).any():
            return self
        return replace(self, lift=compute_lift(labels, self(held_out), self(compute_sample())))

    def fit_exception_rate(
        self, labels: np.ndarray, held_out: np.ndarray, prior_rate: float, min_rate: float
    ) -> Self:
        errors, label_count = count_excess_errors(labels, self(held_out), HIGH_CONFIDENCE)
        errors += prior_rate * PRIOR_EXCEPTION_LABELS
        rate = errors / (label_count + PRIOR_EXCEPTION_LABELS)
        return replace(self, exception_rate=max(float(rate), min_rate))

    def compute_logits(self, outputs: np.ndarray) -> np.ndarray:
        """Return the argument of the softmax, shape (C, n)."""
        shares = (outputs + 1 / len(outputs)) * self.boost
        return shares * self.sharpness / np.sqrt(np.abs(shares) + LINEAR_RANGE) + self.lift

    def __call__(self, outputs: np.ndarray) -> np.ndarray:
        return self.add_exceptions(softmax(self.compute_logits(outputs), 0))

    def add_exceptions(self, predictions: np.ndarray) -> np.ndarray:
        if not self.exception_rate:
            return predictions
        return mix_with_uniform(predictions, self.exception_rate, axis=0)


def mix_with_uniform(
    probabilities: np.ndarray, weights: np.ndarray | float, axis: int = 1
) -> np.ndarray:
    """Mix a uniform distribution over the classes along `axis` in, with broadcastable `weights`."""
    return probabilities + weights * (1 / probabilities.shape[axis] - probabilities)


def count_excess_errors(
    labels: np.ndarray, held_out: np.ndarray, min_confidence: float
) -> tuple[float, int]:
    """Count the errors beyond the predicted ones, among the labels above `min_confidence`.

    Args:
        labels: Soft labels, shape (L, C).
        held_out: Their held-out probabilities, shape (C, L).
        min_confidence: Labels with at most this held-out confidence are ignored.

    Returns:
        The excess, which is at least 0, and the number of labels that were counted.
    """
    confidences = held_out.max(axis=0)
    hits = labels[np.arange(len(labels)), held_out.argmax(axis=0)]
    excess_errors = (confidences - hits)[confidences > min_confidence]
    return max(excess_errors.sum(), 0), len(excess_errors)


def fit_sharpness(scores: np.ndarray, labels: np.ndarray) -> float:
    """Return the inverse temperature's posterior mean on a log scale.

    Args:
        scores: Held-out scores, shape (C, L).
        labels: Soft labels, shape (L, C).
    """
    scores = np.ascontiguousarray(scores, np.float32)
    scores = scores - scores.max(axis=0)
    factors = DEFAULT_SHARPNESS * np.exp(_LOG_SHARPNESS_GRID)
    normalisers = np.log(np.exp(factors[:, None, None] * scores).sum(axis=1)).sum(axis=1)
    # A heavy-tailed prior lets strong evidence, as on an uninformative graph, override it.
    log_prior = -np.log1p((_LOG_SHARPNESS_GRID / SHARPNESS_LOG_STD) ** 2)
    log_posterior = factors * np.vdot(scores, labels.T) - normalisers + log_prior
    weights = np.exp(log_posterior - log_posterior.max())
    return DEFAULT_SHARPNESS * float(np.exp(weights @ _LOG_SHARPNESS_GRID / weights.sum()))


def _find_scarce_classes(labels: np.ndarray) -> np.ndarray:
    """Mark the classes with under half the mean label count, but at least three labels."""
    counts = labels.sum(axis=0)
    return (counts >= 3) & (counts < counts.mean() / 2)


def compute_lift(labels: np.ndarray, held_out: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """Compute the log ratio of each scarce class's share of the graph to its share of the labels.

    The ratio is above 1 for a class that was added late. Let its mean probability be h at the
    labelled nodes, a at its own labels and q in the graph. Its share t of the labels then implies

        t + (q - h) (1 - t) / (a - h)

    of the graph (Bella et al. 2010). Only a significant excess counts, up to a share of 1 / C.

    Args:
        labels: Soft labels, shape (L, C).
        held_out: Their held-out probabilities, shape (C, L).
        sample: Probabilities of n random nodes, shape (C, n).

    Returns:
        Logit offsets of shape (C, 1).
    """
    shares, overall_mean = labels.mean(axis=0), held_out.mean(axis=1)
    class_mean = (held_out * labels.T).mean(axis=1) / np.maximum(shares, 1e-9)
    excess = sample.mean(axis=1) - overall_mean
    standard_error = sample.std(axis=1) * (1 / len(labels) + 1 / sample.shape[1]) ** 0.5
    is_lifted = _find_scarce_classes(labels) & (excess > SIGNIFICANT_Z_SCORE * standard_error)
    is_lifted &= class_mean > overall_mean
    lift, share = np.zeros(len(shares), np.float32), shares[is_lifted]
    estimated = share + excess[is_lifted] * (1 - share) / (class_mean - overall_mean)[is_lifted]
    lift[is_lifted] = np.log(np.minimum(estimated, 1 / len(shares)) / share)
    return lift[:, None]


@dataclass(frozen=True)
class LogisticLink(Link):
    """expit(a (r + f) + b logit(r) + c), with r each flag's rate among the labels."""

    rates: np.ndarray = field(default_factory=lambda: np.empty((0, 1)))
    coefficients: np.ndarray = field(default_factory=LOGISTIC_PRIOR.copy)

    def encode(
        self, labels: np.ndarray, predict_loo: LooPredictor | None = None
    ) -> tuple[Self, np.ndarray]:
        rates = (labels.sum(axis=0, dtype=np.float64) + 0.5) / (len(labels) + 1)
        return type(self)(rates[:, None].astype(np.float32)), labels - rates

    def calibrate(self, labels: np.ndarray, targets: np.ndarray, held_out: np.ndarray) -> Self:
        rates, coefficients = self.rates, LOGISTIC_PRIOR
        terms = np.stack(np.broadcast_arrays(rates + held_out, logit(rates), 1)).reshape(3, -1)
        for _ in range(NEWTON_STEPS):
            probabilities = expit(coefficients @ terms)
            gradient = terms @ (labels.T.ravel() - probabilities) - (coefficients - LOGISTIC_PRIOR)
            hessian = (terms * (probabilities * (1 - probabilities))) @ terms.T + np.eye(3)
            step = np.linalg.solve(hessian, gradient)
            coefficients = coefficients + step / max(np.abs(step).max() / 2, 1)
        return replace(self, coefficients=coefficients.astype(np.float32))

    def __call__(self, outputs: np.ndarray) -> np.ndarray:
        a, b, c = self.coefficients
        return expit(a * (self.rates + outputs) + (b * logit(self.rates) + c))
