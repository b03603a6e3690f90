"""Stacking: other learners join `bayes` as far as out-of-fold predictions show that they help.

In each fold `bayes` is solved again without the fold's labels, so no input of a learner depends on
a label that it is scored on. The learners train on the leave-one-out outputs of `bayes`.

Nodes whose group has a label and nodes whose group has none are two regimes. Each has weights of
its own, and keeps the prediction of `bayes` unless enough labels were predicted in it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from alenv.classifiers.bayes.fit import Fit
from alenv.classifiers.bayes.learners import Inputs, Predictor
from alenv.classifiers.bayes.pooling import Pool
from alenv.classifiers.bayes.stack_inputs import StackInputs
from alenv.graph import Graph
from alenv.graph.order import get_shuffled_ranks

FOLD_COUNT, SMALL_FOLD_COUNT, SMALL_LABEL_COUNT = 3, 10, 300
"""With few labels, folds are cheap and a third of the labels would be missed."""
MIN_REGIME_LABELS = 100
"""A regime needs this many labels, or half of all."""
CHUNK_SIZE = 2**16


@dataclass(frozen=True, eq=False)
class InputTable:
    """The `Inputs` of all N nodes, apart from the outputs of `bayes`."""

    pool: Pool
    raw: np.ndarray
    blocks: np.ndarray
    block_columns: np.ndarray
    counts: np.ndarray

    def get_inputs(self, rows: np.ndarray, base: np.ndarray) -> Inputs:
        """Return the inputs of `rows`, whose predictions from `bayes` are `base`."""
        columns = self.blocks[rows][:, :, self.block_columns].reshape(len(rows), -1)
        columns = np.hstack([columns, self.counts[rows]], dtype=np.float32)
        return Inputs(self.raw[rows], columns, self.pool.encode_base(base))


@dataclass(frozen=True, eq=False)
class Stack:
    """Learners trained on all labels, and their weights beside `bayes`.

    Attributes:
        fit: The fit of `bayes`.
        table: The learners' inputs.
        predictors: The M learners; None where the weight is zero.
        weights: Of `bayes` and each learner, shape (M + 1,), by whether the group has a label.
        out_of_fold: The learners' out-of-fold outputs, shape (M, L, C).
        regimes: Whether each label's group had a label outside its fold, shape (L,).
    """

    fit: Fit
    table: InputTable
    predictors: Sequence[Predictor | None]
    weights: dict[bool, np.ndarray]
    out_of_fold: np.ndarray
    regimes: np.ndarray

    def predict(self, rows: np.ndarray, base: np.ndarray) -> np.ndarray:
        """Combine the predictions `base` of `bayes`, shape (len(rows), C), with the learners'."""
        predictions, regimes = base.copy(), self.fit.count_group_labels(rows) > 0
        for regime in self.weights:
            (indices,) = np.nonzero(regimes == regime)
            for start in range(0, len(indices), CHUNK_SIZE):
                chunk = indices[start : start + CHUNK_SIZE]
                inputs = self.table.get_inputs(rows[chunk], base[chunk])
                outputs = [
                    predict(inputs) if predict else np.ones(inputs.base.shape)
                    for predict in self.predictors
                ]
                predictions[chunk] = self._combine(base[chunk], outputs, regime)
        return predictions

    def predict_held_out(self, base: np.ndarray, by_group: bool) -> np.ndarray:
        """Combine held-out predictions of `bayes`, shape (L, C), with the out-of-fold outputs."""
        predictions = base.copy()
        has_peer = (self.fit.count_group_labels(self.fit.nodes) > 1) & (not by_group)
        for regime in self.weights:
            mask = (self.regimes == regime) & (has_peer == regime)
            outputs = list(self.out_of_fold[:, mask])
            predictions[mask] = self._combine(base[mask], outputs, regime)
        return predictions

    def _combine(self, base: np.ndarray, outputs: list[np.ndarray], regime: bool) -> np.ndarray:
        combined = self.table.pool.combine(base, outputs, self.weights[regime])
        return self.fit.links[0 if regime else -1].add_exceptions(combined.T).T


def fit_stack(graph: Graph, fit: Fit, pool: Pool) -> Stack | None:
    """Stack learners on `fit`.

    Args:
        graph: The graph of the fit.
        fit: The fit of `bayes`.
        pool: The learners, and the rule that combines them.

    Returns:
        The stack, or None if no learner helps or suits the label count.
    """
    if not pool.trainers:
        return None
    fold_count = SMALL_FOLD_COUNT if len(fit.nodes) < SMALL_LABEL_COUNT else FOLD_COUNT
    folds = np.argsort(np.argsort(get_shuffled_ranks(graph)[fit.nodes])) % fold_count
    masks = [folds != fold for fold in range(fold_count)] + [np.ones(len(folds), bool)]
    if not all(map(pool.can_train, masks)):
        return None

    builder, encoded = StackInputs(graph), pool.encoded_labels
    selections = [builder.select_columns(fit.nodes[mask], encoded[mask]) for mask in masks]
    columns = np.unique(np.concatenate(selections))
    blocks, raw = builder.build_blocks(columns), pool.build_raw_columns(graph)

    def train(index: int, is_needed: np.ndarray) -> tuple[Fit, InputTable, list[Predictor | None]]:
        mask = masks[index]
        subfit = fit if mask.all() else fit.restrict(mask)
        counts = builder.build_counts(subfit.nodes, encoded[mask])
        table = InputTable(pool, raw, blocks, np.searchsorted(columns, selections[index]), counts)
        inputs = table.get_inputs(subfit.nodes, subfit.predict_held_out())
        pairs = zip(pool.trainers, is_needed, strict=True)
        return subfit, table, [trainer(inputs, mask) if need else None for trainer, need in pairs]

    base, regimes = np.empty(fit.labels.shape), np.empty(len(folds), bool)
    out_of_fold = np.empty((len(pool.trainers), *encoded.shape))
    for fold in range(fold_count):
        subfit, table, predictors = train(fold, np.ones(len(pool.trainers), bool))
        is_held_out = ~masks[fold]
        base[is_held_out] = subfit.predict(fit.nodes[is_held_out])
        regimes[is_held_out] = subfit.count_group_labels(fit.nodes[is_held_out]) > 0
        inputs = table.get_inputs(fit.nodes[is_held_out], base[is_held_out])
        out_of_fold[:, is_held_out] = [predict(inputs) for predict in predictors if predict]

    weights = {}
    for regime in (False, True):
        mask = regimes == regime
        if mask.sum() >= min(MIN_REGIME_LABELS, len(mask) / 2):
            regime_weights = pool.fit_weights(base, out_of_fold, mask)
            if regime_weights is not None:
                weights[regime] = regime_weights
    if not weights:
        return None
    _, table, predictors = train(fold_count, sum(weights.values(), np.zeros(1))[1:] > 0)
    return Stack(fit, table, predictors, weights, out_of_fold, regimes)
