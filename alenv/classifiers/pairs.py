"""The classifier of match and link graphs: Bayesian logistic regression and extra trees.

Feature 0 is the log odds z of the class True before any label. With x the standardised features,

    logit(p) = a z + b + w' x,   a ~ N(1, 0.3²),  b ~ N(0, 2²),  w ~ N(0, s² I),

so the model starts at the prior and moves with the labels. It is fitted twice: the second fit also
sees the first fit's probability for the best rival pair at each end. Extra trees on the same inputs
add their log odds as both classes get labels.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_expit, logit

from alenv.classifiers.base import Classifier, Prediction
from alenv.classifiers.posterior import LOOKAHEAD_NOISE, NODE_SAMPLE_SIZE, Posterior
from alenv.graph import Graph
from alenv.graph.pair_set import LINK, MATCH
from alenv.graph.rivals import compute_rival_maxima
from alenv.utils.arrays import sample_rows
from alenv.utils.errors import InputError

SLOPE_STD, OFFSET_STD = 0.3, 2.0
CORRECTION_STD = {MATCH: 3.0, LINK: 0.5}
"""Prior standard deviation of w' x. A link graph's z was already fitted on its known edges."""
RIVAL_STD = {MATCH: 2.0, LINK: 0.5}
MAX_TREE_WEIGHT = {MATCH: 0.5, LINK: 0.0}
TREE_COUNT, MIN_VOTE = 60, 0.02
MIN_TREE_LABELS, LABELS_FOR_FULL_TREE_WEIGHT = 10, 30
"""Labels of the rarer class. Between these counts, the trees' weight grows in proportion."""
MAX_TREE_ROWS = 50_000
"""Trees rescore only this many pairs, those nearest the decision boundary."""
MAX_SIGMAS = 5
"""Standardised features are clipped here, so that a rare flag cannot dominate."""
MAX_NEWTON_STEPS, NEWTON_TOLERANCE = 50, 1e-6


class LogisticFit(NamedTuple):
    """The Laplace approximation to the posterior of the coefficients."""

    mean: np.ndarray
    covariance: np.ndarray


def fit_logistic(
    inputs: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    prior_mean: np.ndarray,
    prior_std: np.ndarray,
) -> LogisticFit:
    """Fit logistic regression with an independent Gaussian prior, by damped Newton steps.

    Args:
        inputs: Design matrix of shape (label_count, dimension).
        targets: Probabilities of the positive class, of shape (label_count,).
        weights: Weight of each label in the likelihood.
        prior_mean: Prior mean of each coefficient, of shape (dimension,).
        prior_std: Prior standard deviation of each coefficient.

    Returns:
        The posterior mode and the inverse Hessian there.
    """
    inputs, precision = inputs.astype(np.float64), prior_std**-2.0

    def compute_loss(coefficients: np.ndarray) -> float:
        logits = inputs @ coefficients
        likelihood = weights @ (targets * log_expit(logits) + (1 - targets) * log_expit(-logits))
        return precision @ (coefficients - prior_mean) ** 2 / 2 - likelihood

    mean = prior_mean
    for _ in range(MAX_NEWTON_STEPS):
        probabilities = expit(inputs @ mean)
        gradient = inputs.T @ (weights * (probabilities - targets)) + precision * (
            mean - prior_mean
        )
        curvature = weights * probabilities * (1 - probabilities)
        hessian = (inputs.T * curvature) @ inputs + np.diag(precision)
        step = np.linalg.solve(hessian, gradient)
        if gradient @ step < NEWTON_TOLERANCE:
            break
        loss = compute_loss(mean)
        while compute_loss(mean - step) > loss:
            step /= 2
        mean = mean - step
    return LogisticFit(mean, np.linalg.inv(hessian))


class PairClassifier(Classifier):
    """Predicts whether each candidate pair of a match or link graph is true."""

    def prepare(self, graph: Graph) -> None:
        if graph.pair_set is None or graph.default_classes is None:
            raise InputError(f"The pair classifier needs a match or link graph; got {graph.name}.")
        self._pair_set, features = graph.pair_set, np.asarray(graph.features)
        sample = features[sample_rows(len(features), MAX_TREE_ROWS)]
        # Columns: z, the standardised features, and a constant for the offset.
        self._inputs = np.ones((len(features), features.shape[1] + 1), np.float32)
        standardised = self._inputs[:, :-1]
        np.subtract(features, sample.mean(axis=0), out=standardised)
        standardised /= np.where(sample.std(axis=0) > 1e-6, sample.std(axis=0), np.inf)
        standardised.clip(-MAX_SIGMAS, MAX_SIGMAS, out=standardised)
        self._inputs[:, 0] = features[:, 0]
        weight_std = CORRECTION_STD[self._pair_set.kind] / max(features.shape[1] - 1, 1) ** 0.5
        self._prior_std = np.array([SLOPE_STD, *[weight_std] * (features.shape[1] - 1), OFFSET_STD])

    def fit(
        self,
        nodes: np.ndarray,
        soft_labels: np.ndarray,
        weights: np.ndarray,
        rng: np.random.Generator,
    ) -> Prediction:
        if soft_labels.shape[1] != 2:
            raise InputError(
                f"A {self._pair_set.kind} graph has the classes False and True; "
                f"got {soft_labels.shape[1]} classes."
            )
        inputs, targets, kind = self._inputs, soft_labels[:, 1], self._pair_set.kind
        dimension = inputs.shape[1]
        prior_mean = np.eye(dimension + 2)[0]
        first = fit_logistic(inputs[nodes], targets, weights, prior_mean[:-2], self._prior_std)
        beliefs = expit(inputs @ first.mean.astype(np.float32))
        beliefs[nodes] = targets
        rivals = compute_rival_maxima(self._pair_set, beliefs).T - np.float32(0.5)

        design = np.hstack([inputs[nodes], rivals[nodes]])
        prior_std = np.append(self._prior_std, [RIVAL_STD[kind]] * 2)
        mean, covariance = fit_logistic(design, targets, weights, prior_mean, prior_std)
        logits = inputs @ mean[:dimension].astype(np.float32) + rivals @ mean[dimension:]
        probabilities = expit(logits)

        # One Newton step removes a label: logit_loo = logit - h (y - p) / (1 - h p (1 - p)).
        fitted = probabilities[nodes]
        leverage = weights * (design @ covariance * design).sum(axis=1)
        loo_shift = leverage * (targets - fitted) / (1 - leverage * fitted * (1 - fitted))
        loo_probabilities = expit(logits[nodes] - loo_shift)

        rarer_count = min((targets > 0.5).sum(), (targets <= 0.5).sum())
        tree_weight = MAX_TREE_WEIGHT[kind] * min(rarer_count / LABELS_FOR_FULL_TREE_WEIGHT, 1)
        if tree_weight and rarer_count >= MIN_TREE_LABELS:
            from sklearn.ensemble import ExtraTreesClassifier

            trees = ExtraTreesClassifier(TREE_COUNT, random_state=int(rng.integers(2**31)))
            trees.fit(design, targets > 0.5, sample_weight=weights)
            row_count = min(MAX_TREE_ROWS, len(logits))
            rows = np.argpartition(abs(logits), row_count - 1)[:row_count]
            votes = trees.predict_proba(np.hstack([inputs[rows], rivals[rows]]))[:, 1]
            # Trees fitted to borderline pairs give clear non-matches a fifth of their votes, so a
            # mean of probabilities would expect ten to fifty times too many missed matches.
            vote_logits = logit(votes.clip(MIN_VOTE, 1 - MIN_VOTE))
            probabilities[rows] = expit(
                logits[rows] + tree_weight / (1 - tree_weight) * vote_logits
            )

        return Prediction(
            _to_two_columns(probabilities),
            inputs,
            self._make_posterior(first),
            loo_predictions=_to_two_columns(loo_probabilities),
        )

    def _make_posterior(self, fit: LogisticFit) -> Posterior:
        """Rescale so that a label's noise in logits, 1 / (p (1 - p)) = 4, is `LOOKAHEAD_NOISE`."""
        sample = sample_rows(len(self._inputs), NODE_SAMPLE_SIZE)
        covariance = (fit.covariance * LOOKAHEAD_NOISE / 4).astype(np.float32)
        return Posterior(self._inputs.T, covariance, sample, self._inputs[sample].T, 1.0, {})


def _to_two_columns(probabilities: np.ndarray) -> np.ndarray:
    return np.stack([1 - probabilities, probabilities], axis=1, dtype=np.float32)
