"""`bayes-lite`: `bayes` at its prior kernel weights and in few columns, updated label by label.

A node's row x holds the leading principal components of the weighted feature maps, scaled to length
1, and a constant for the class offsets. The outputs are W' x, and each column of W has the prior
N(0, I). Rows X with the centred labels Y and the noise V change the mean W and the covariance S to

    W + G (Y - X W)   and   S - G X S,   where   G = S X' inv(X S X' + V).

Self-training adds n unlabelled rows U, whose predictions P count as k labels in all. With T the
covariance given those rows as well, which takes the same updates, the mean moves by

    T U' (P - U W) k / n.

Flags and numbers are centred by their mean m over the labels, which changes with each label. So a
column of ones is regressed too, to the coefficients u, and the outputs are m + (W - u m)' x.

In the shapes below C is the number of label columns and D that of a row, after any batch axis.
"""

from dataclasses import dataclass, replace

import numpy as np

from alenv.classifiers.base import CLASSES, FLAGS, NUMBERS, IncrementalClassifier
from alenv.classifiers.bayes.feature_map_specs import DEFAULT_WIDTH
from alenv.classifiers.bayes.feature_maps import prepare_feature_maps
from alenv.classifiers.bayes.kernel_weights import PRIOR_NOISE, PRIOR_OFFSET, smooth_noise
from alenv.classifiers.bayes.self_training import PSEUDO_LABELS_PER_CLASS, PSEUDO_SHARPNESS
from alenv.classifiers.posterior import Posterior
from alenv.graph import Graph
from alenv.graph.spectral import compute_gram_matrix
from alenv.utils.arrays import (
    Array,
    add_outer_products,
    dot_rows,
    get_namespace,
    invert_matrices,
    make_identity,
    softmax,
    unit_rows,
)
from alenv.utils.errors import InputError, validate_integer

ABSENT_LOGIT = -1e4
"""The logit of a padding column, whose probability is then exactly zero."""
MIN_FLAG_PROBABILITY = 1e-3
"""A flag's probability is its output, kept this far from 0 and 1."""
SHRINKAGE_POWER = 0.8
"""Self-training enlarges the outputs without evidence. Most of that growth is undone."""
SHARPNESS = 8
"""Scales outputs to logits. It is fixed, within the range that `bayes` fits on real graphs."""
LABEL_NOISE = smooth_noise(PRIOR_NOISE)
"""The variance V of a label of weight 1."""


@dataclass(frozen=True, eq=False)
class LinearModel:
    """The state of `BayesLite`."""

    present: Array
    """Shape (C, 1): 1 where the column is in use, else 0."""
    coefficients: Array
    """W transposed: shape (C, D), with one more row for u if that is regressed."""
    covariances: Array
    """Shape (1, D, D) for S, or (2, D, D) for S and T."""
    readout: Array
    """Shape (C, D): the coefficients of the logits, or of the flags or numbers themselves."""
    label_sums: Array | None = None
    """For flags and numbers, shape (C + 1, 1): the weighted sums of the labels and of the ones."""
    residual_gram: Array | None = None
    """For numbers, shape (2, 2): Y' inv(X X' + V) Y for the labels and the ones."""


class _ClassHead:
    """The steps that depend on the output, for one of C classes."""

    def create_model(self, present: Array, zeros: Array, covariances: Array) -> LinearModel:
        return LinearModel(present, zeros, covariances, _mask_absent(zeros, present))

    def get_targets(self, model: LinearModel, labels: Array) -> Array:
        return labels - _get_uniform(model.present).mT

    def update_readout(
        self, model: LinearModel, coefficients: Array, targets: Array, weights: Array
    ) -> LinearModel:
        return replace(model, readout=_mask_absent(SHARPNESS * coefficients, model.present))

    def apply_link(self, model: LinearModel, outputs: Array) -> Array:
        return softmax(outputs, -2)

    def compute_loo_outputs(
        self, model: LinearModel, rows: Array, labels: Array, leverage: Array
    ) -> Array:
        self_term = leverage * self.get_targets(model, labels).mT
        outputs = (model.coefficients @ rows.mT - self_term) / (1 - leverage)
        return SHARPNESS * outputs + (1 - model.present) * ABSENT_LOGIT


class _FlagHead:
    """The same steps for independent columns, which are centred by their mean."""

    def create_model(self, present: Array, zeros: Array, covariances: Array) -> LinearModel:
        coefficients = get_namespace(zeros).concat([zeros, zeros[..., :1, :]], axis=-2)
        return LinearModel(present, coefficients, covariances, zeros, coefficients[..., :1])

    def get_targets(self, model: LinearModel, labels: Array) -> Array:
        xp = get_namespace(labels)
        return xp.concat([labels, xp.ones_like(labels[..., :1])], axis=-1)

    def update_readout(
        self, model: LinearModel, coefficients: Array, targets: Array, weights: Array
    ) -> LinearModel:
        label_sums = model.label_sums + targets.mT @ weights[..., None]
        means = _get_label_means(label_sums)
        centred = coefficients[..., :-1, :] - means * coefficients[..., -1:, :]
        return replace(model, readout=_add_offsets(centred, means), label_sums=label_sums)

    def apply_link(self, model: LinearModel, outputs: Array) -> Array:
        return outputs.clip(MIN_FLAG_PROBABILITY, 1 - MIN_FLAG_PROBABILITY) * model.present

    def compute_loo_outputs(
        self, model: LinearModel, rows: Array, labels: Array, leverage: Array
    ) -> Array:
        return (model.readout @ rows.mT - leverage * labels.mT) / (1 - leverage)


class _NumberHead(_FlagHead):
    """One unbounded column, whose scale is estimated from the residuals."""

    def create_model(self, present: Array, zeros: Array, covariances: Array) -> LinearModel:
        model = super().create_model(present, zeros, covariances)
        return replace(model, residual_gram=model.coefficients[..., :2])

    def apply_link(self, model: LinearModel, outputs: Array) -> Array:
        return outputs


_HEADS: dict[str, _ClassHead | _FlagHead] = {
    CLASSES: _ClassHead(),
    FLAGS: _FlagHead(),
    NUMBERS: _NumberHead(),
}


@dataclass
class BayesLite(IncrementalClassifier[LinearModel]):
    """Bayesian linear regression on fixed rows, which updates a whole batch of episodes at once.

    Args:
        columns: D, the width of a node's row.
        self_training: Rounds of self-training, for classes only. Two, as in `bayes`, nearly double
            the cost of an update.
    """

    supported_outputs = tuple(_HEADS)

    columns: int = DEFAULT_WIDTH
    self_training: int = 0

    def __post_init__(self) -> None:
        validate_integer("columns", self.columns, 2)
        validate_integer("self_training", self.self_training, 0)

    def prepare(self, graph: Graph) -> None:
        if self.self_training and not isinstance(self._head, _ClassHead):
            raise InputError(f"bayes-lite can self-train on classes alone, not on {self.output}.")
        maps = prepare_feature_maps(graph, None)

        def compute_rows() -> np.ndarray:
            features = maps.stacked[:, :-1]
            scales = np.sqrt(np.repeat(list(maps.priors.values()), maps.widths))[:, None]
            axes = np.linalg.eigh(scales * compute_gram_matrix(features) * scales.T).eigenvectors
            axes = (scales * axes[:, ::-1][:, : self.columns - 1]).astype(np.float32)
            rows = np.zeros((graph.num_nodes, self.columns), np.float32)
            rows[:, : axes.shape[1]] = unit_rows(features @ axes)
            rows[:, -1] = PRIOR_OFFSET**0.5
            return rows

        self.rows = self.device.put(graph.derived(f"bayes-lite-v2-{self.columns}", compute_rows))
        # The episodes of one batch come from graphs whose embeddings differ in width.
        padding = (0, 0), (0, DEFAULT_WIDTH - maps.embeddings.shape[1])
        self.embeddings = self.device.put(np.pad(maps.embeddings, padding))

    def create_prior(self, present: Array, unlabelled: Array) -> LinearModel:
        xp, present = get_namespace(unlabelled), self.device.put(present[..., None])
        identity = make_identity(self.columns, unlabelled)
        covariances = [xp.broadcast_to(identity, (*present.shape[:-2], *identity.shape))]
        if self.self_training:
            moments = unlabelled.mT @ unlabelled * _get_pseudo_weight(present, unlabelled)
            moments[..., -1, :] = moments[..., :, -1] = 0  # Only real labels move the offsets.
            covariances.append(invert_matrices(identity + moments))
        shape = (*present.shape[:-1], self.columns)
        zeros = xp.zeros(shape, dtype=xp.float32, device=unlabelled.device)
        return self._head.create_model(present, zeros, xp.stack(covariances, axis=-3))

    def update_model(
        self, model: LinearModel, rows: Array, soft_labels: Array, weights: Array, unlabelled: Array
    ) -> LinearModel:
        # After this scaling the noise has unit variance, and a weight of zero leaves a label out.
        scales = get_namespace(rows).sqrt(weights / LABEL_NOISE)[..., None]
        targets = self._head.get_targets(model, soft_labels)
        scaled_rows, scaled_targets = rows * scales, targets * scales
        # In blocks, so that the cost is linear in the number of labels.
        for start in range(0, rows.shape[-2], self.columns):
            block = slice(start, start + self.columns)
            model = _condition(model, scaled_rows[..., block, :], scaled_targets[..., block, :])
        coefficients = self._self_train(model, unlabelled)
        return self._head.update_readout(model, coefficients, targets, weights)

    def predict_probabilities(self, model: LinearModel, rows: Array) -> Array:
        return self._head.apply_link(model, model.readout @ rows.mT).mT

    def predict_std(self, model: LinearModel, rows: Array) -> Array | None:
        """Return the predictive standard deviation, at the scale of maximum marginal likelihood."""
        if model.residual_gram is None or model.label_sums is None:
            return None
        xp, mean = get_namespace(rows), _get_label_means(model.label_sums)
        centring = xp.concat([xp.ones_like(mean), -mean], axis=-2)
        squared_error = (centring.mT @ model.residual_gram @ centring).clip(min=0)
        scale = squared_error / (model.label_sums[..., -1:, :] - 1).clip(min=1)
        return xp.sqrt(scale * (_compute_variances(model, rows) + LABEL_NOISE))

    def compute_loo_predictions(
        self, model: LinearModel, rows: Array, labels: Array, weights: Array
    ) -> Array:
        """Return (L, C) leave-one-out predictions for the model's labels, without self-training."""
        leverage = (_compute_variances(model, rows) * weights[..., None] / LABEL_NOISE).mT
        outputs = self._head.compute_loo_outputs(model, rows, labels, leverage)
        return self._head.apply_link(model, outputs).mT

    def compute_posterior(self, model: LinearModel, rows: Array) -> Posterior:
        # The kernel weights are not fitted, so no evidence can lower the trust.
        trust = get_namespace(rows).ones_like(model.present[..., 0, 0])
        covariance = model.covariances[..., 0, :, :]
        return Posterior(rows.mT, covariance, slice(None), rows.mT, trust, {})

    @property
    def _head(self) -> _ClassHead | _FlagHead:
        return _HEADS[self.output]

    def _self_train(self, model: LinearModel, unlabelled: Array) -> Array:
        """Return the coefficients after the rounds of self-training."""
        coefficients, present = model.coefficients, model.present
        if not self.self_training:
            return coefficients
        xp = get_namespace(coefficients)
        entry_count = unlabelled.shape[-2] * present.sum(axis=-2, keepdims=True)

        def compute_rms(outputs: Array) -> Array:
            squares = dot_rows(outputs, outputs).sum(axis=-1)[..., None, None]
            return xp.sqrt(squares / entry_count) + 1e-9

        initial_outputs = outputs = coefficients @ unlabelled.mT
        for _ in range(self.self_training):
            logits = outputs * (PSEUDO_SHARPNESS / compute_rms(outputs))
            pseudo_labels = softmax(logits + (1 - present) * ABSENT_LOGIT, -2)
            residuals = pseudo_labels - initial_outputs - _get_uniform(present)
            gradient = residuals @ unlabelled * _get_pseudo_weight(present, unlabelled)
            gradient[..., -1] = 0
            shift = gradient @ model.covariances[..., -1, :, :]
            shift[..., -1] = 0
            outputs = (coefficients + shift) @ unlabelled.mT
        shrinkage = (compute_rms(initial_outputs) / compute_rms(outputs)) ** SHRINKAGE_POWER
        return (coefficients + shift) * shrinkage


def _condition(model: LinearModel, rows: Array, targets: Array) -> LinearModel:
    """Apply the update of the module's docstring, for labels of unit noise."""
    stacked_rows = rows[..., None, :, :]
    cross_covariances = stacked_rows @ model.covariances
    identity = make_identity(rows.shape[-2], rows)
    inverses = invert_matrices(cross_covariances @ stacked_rows.mT + identity)
    gains, residuals = inverses @ cross_covariances, targets - rows @ model.coefficients.mT
    residual_gram = model.residual_gram
    if residual_gram is not None:
        residual_gram = residual_gram + residuals.mT @ inverses[..., 0, :, :] @ residuals
    return replace(
        model,
        coefficients=add_outer_products(model.coefficients, residuals, gains[..., 0, :, :]),
        covariances=add_outer_products(model.covariances, -cross_covariances, gains),
        residual_gram=residual_gram,
    )


def _get_label_means(label_sums: Array) -> Array:
    return label_sums[..., :-1, :] / label_sums[..., -1:, :].clip(min=1e-9)


def _compute_variances(model: LinearModel, rows: Array) -> Array:
    return (rows @ model.covariances[..., 0, :, :] * rows).sum(axis=-1, keepdims=True)


def _get_uniform(present: Array) -> Array:
    return present / present.sum(axis=-2, keepdims=True)


def _get_pseudo_weight(present: Array, unlabelled: Array) -> Array:
    """Return k / n."""
    return PSEUDO_LABELS_PER_CLASS * present.sum(axis=-2, keepdims=True) / unlabelled.shape[-2]


def _add_offsets(coefficients: Array, offsets: Array) -> Array:
    """Add `offsets` (C, 1) to the outputs, through the coefficient of the constant column."""
    last_column = coefficients[..., -1:] + offsets / PRIOR_OFFSET**0.5
    return get_namespace(offsets).concat([coefficients[..., :-1], last_column], axis=-1)


def _mask_absent(coefficients: Array, present: Array) -> Array:
    return _add_offsets(coefficients, (1 - present) * ABSENT_LOGIT)
