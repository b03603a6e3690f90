"""`bayes-batch`: the linear part of `bayes`, for a whole batch of episodes on any device.

`bayes` uses little else below 150 labels, so a policy that is trained under this classifier meets
nearly the same predictions and posterior on a whole graph. Each update repeats these steps of
`bayes` on all labels; the modules in brackets state the equations.

1. Fit the weights of the feature maps by MacKay's iteration (`bayes.kernel_weights`).
2. Solve, and calibrate the link on leave-one-out outputs (`bayes.links`).
3. Compute the posterior covariance in the basis (`bayes.mixture`).
4. Self-train, as far as the leave-one-out accuracy justifies it (`bayes.self_training`).

Group effects, non-linear kernels and the trust are left out. In the shapes below, which follow any
batch axis, L is the number of labels, C of classes, D of feature columns and R of basis columns.
"""

from dataclasses import dataclass, replace

import numpy as np

from alenv.classifiers.base import IncrementalClassifier
from alenv.classifiers.bayes import kernel_weights, links, self_training
from alenv.classifiers.bayes.feature_map_specs import DEFAULT_WIDTH
from alenv.classifiers.bayes.feature_maps import BASIS_COLUMNS, prepare_feature_maps
from alenv.classifiers.bayes.kernels import MIN_EXPONENT
from alenv.classifiers.bayes.links import LOG_SHARPNESS_GRID
from alenv.classifiers.lite import ABSENT_LOGIT
from alenv.classifiers.posterior import Posterior
from alenv.graph import Graph
from alenv.utils.arrays import (
    Array,
    dot_rows,
    get_namespace,
    invert_matrices,
    is_tensor,
    make_identity,
    make_range,
    softmax,
)
from alenv.utils.batches import map_in_blocks

MAP_COUNT = 6
"""A graph with one relation has this many feature maps. Of more, the highest priors are used."""
FEATURE_COUNT = MAP_COUNT * DEFAULT_WIDTH + 1
FEATURES = slice(FEATURE_COUNT)
BASIS = slice(FEATURE_COUNT, FEATURE_COUNT + BASIS_COLUMNS)
PRIORS = slice(BASIS.stop, BASIS.stop + MAP_COUNT)
"""A node's row holds the maps and a constant, the basis, and its graph's prior map weights."""
BASIS_RIDGE = 1e-3
"""A node sample may lack some directions of its graph's basis."""
EPSILON = 1e-9


@dataclass(frozen=True, eq=False)
class KernelModel:
    """The state of `BayesBatch`."""

    present: Array
    """Shape (C, 1): 1 where the class is in use, else 0."""
    moments: Array
    """Shape (R, R): the mean of b b' over the basis rows b of the node sample."""
    loadings: Array
    """Shape (R, D): the regression of the features on the basis."""
    rows: Array
    """Shape (L, row_width): the labelled nodes' rows."""
    labels: Array
    weights: Array
    readout: Array = None
    """Shape (C, D + R): the coefficients of the features and of the basis."""
    covariance: Array = None
    boost: Array = None
    """Shape (C, 1), as in `SoftmaxLink`."""
    sharpness: Array = None
    """Shape (1, 1)."""

    @property
    def uniform(self) -> Array:
        """Shape (C, 1): equal shares for the classes in use."""
        return self.present / self.present.sum(axis=-2, keepdims=True)

    @property
    def counts(self) -> Array:
        """Shape (C, 1): the number of labels of each class."""
        return self.labels.sum(axis=-2)[..., None]

    def mask_absent(self, logits: Array) -> Array:
        """Give the unused classes of `logits` (C, n) the probability 0."""
        return logits + (1 - self.present) * ABSENT_LOGIT

    def compute_scores(self, outputs: Array) -> Array:
        """Return the logits at sharpness 1 for `outputs` of shape (C, n)."""
        shares = (outputs + self.uniform) * self.boost
        return shares / (abs(shares) + links.LINEAR_RANGE) ** 0.5


@dataclass(frozen=True, eq=False)
class _PseudoLabelFit:
    shift: Array
    """Shape (C, R): the change of the basis coefficients."""
    before: Array
    """Shape (1, 1): the mean of the nodes' largest output without `shift`."""
    after: Array
    """The same with `shift`."""


@dataclass
class BayesBatch(IncrementalClassifier[KernelModel]):
    """A close approximation of `bayes` for classes, at a cost cubic in the number of labels."""

    def prepare(self, graph: Graph) -> None:
        maps = prepare_feature_maps(graph, DEFAULT_WIDTH)
        names = sorted(maps.priors, key=lambda name: -maps.priors[name])[:MAP_COUNT]
        total_prior = sum(maps.priors[name] for name in names)
        rows = np.zeros((graph.num_nodes, PRIORS.stop), np.float32)
        for index, name in enumerate(names):
            rows[:, index * DEFAULT_WIDTH :][:, : maps[name].shape[1]] = maps[name]
            rows[:, PRIORS.start + index] = maps.priors[name] / total_prior
        rows[:, FEATURE_COUNT - 1] = 1
        rows[:, BASIS][:, : len(maps.basis)] = maps.basis.T
        self.rows = self.device.put(rows)
        self.embeddings = self.rows[:, :DEFAULT_WIDTH]

    def create_prior(self, present: Array, unlabelled: Array) -> KernelModel:
        present = self.device.put(present[..., None])
        products = unlabelled[..., BASIS].mT @ unlabelled / unlabelled.shape[-2]
        moments = products[..., BASIS]
        inverse = invert_matrices(moments + BASIS_RIDGE * make_identity(BASIS_COLUMNS, moments))
        loadings, rows = inverse @ products[..., FEATURES], unlabelled[..., :0, :]
        return KernelModel(present, moments, loadings, rows, present.mT[..., :0, :], rows[..., 0])

    def update_model(
        self, model: KernelModel, rows: Array, soft_labels: Array, weights: Array, unlabelled: Array
    ) -> KernelModel:
        xp = get_namespace(rows)
        model = replace(
            model,
            rows=xp.concat([model.rows, rows], axis=-2),
            labels=xp.concat([model.labels, soft_labels * (weights > 0)[..., None]], axis=-2),
            weights=xp.concat([model.weights, weights], axis=-1),
        )
        # After this scaling all labels have equal noise, and a weight of zero leaves one out.
        scales = model.weights[..., None] ** 0.5
        design, targets = model.rows * scales, (model.labels - model.uniform.mT) * scales
        priors = unlabelled[..., 0, PRIORS]
        column_weights, noise = _fit_variances(design, targets, model.weights > 0, priors)

        weighted = design[..., FEATURES] * column_weights
        identity = make_identity(design.shape[-2], design)
        inverse = invert_matrices(weighted @ design[..., FEATURES].mT + noise * identity)
        dual = inverse @ targets
        residuals = dual / (inverse * identity).sum(axis=-1, keepdims=True)
        held_out = ((targets - residuals) / scales.clip(min=EPSILON)).mT

        model = replace(model, covariance=_compute_covariance(model, column_weights, noise))
        readout = _self_train(model, dual.mT @ weighted, held_out, unlabelled[..., BASIS].mT)
        return _calibrate(replace(model, readout=readout), held_out)

    def predict_probabilities(self, model: KernelModel, rows: Array) -> Array:
        scores = model.compute_scores(model.readout @ rows[..., : BASIS.stop].mT)
        return softmax(model.mask_absent(scores * model.sharpness), -2).mT

    def compute_posterior(self, model: KernelModel, rows: Array) -> Posterior:
        basis, trust = rows[..., BASIS].mT, get_namespace(rows).ones_like(model.present[..., 0, 0])
        return Posterior(basis, model.covariance, slice(None), basis, trust, {})


def _fit_variances(
    design: Array, targets: Array, is_used: Array, priors: Array
) -> tuple[Array, Array]:
    """Return the weight of each feature column, shape (1, D), and the noise, shape (1, 1)."""
    xp, (*batch_shape, length, _) = get_namespace(design), design.shape
    used = xp.astype(is_used, xp.float32)[..., None]
    count, identity = used.sum(axis=-2, keepdims=True), make_identity(length, design)
    *maps, constant = (
        design[..., FEATURES][..., start : start + DEFAULT_WIDTH]
        for start in range(0, FEATURE_COUNT, DEFAULT_WIDTH)
    )
    kernels = xp.stack([*(x @ x.mT for x in (*maps, constant)), identity * used], axis=-3)
    kernels, padding = (
        kernels.reshape(*batch_shape, MAP_COUNT + 2, length**2),
        identity * (1 - used),
    )

    def join(for_maps: Array, for_offset: Array | float, for_noise: Array | float) -> Array:
        zero = xp.zeros_like(count)
        return xp.concat([for_maps, zero + for_offset, zero + for_noise], axis=-1)

    priors = priors[..., None, :]
    variances = prior = join(priors, kernel_weights.PRIOR_OFFSET, kernel_weights.PRIOR_NOISE)
    strengths = join(
        xp.full_like(priors, kernel_weights.KERNEL_STRENGTH),
        kernel_weights.OFFSET_STRENGTH,
        kernel_weights.NOISE_STRENGTH,
    )
    for _ in range(kernel_weights.MIN_STEPS):
        inverse = invert_matrices((variances @ kernels).reshape(padding.shape) + padding)
        dual = inverse @ targets
        quadratic_form = (dual * targets).sum(axis=(-2, -1), keepdims=True).clip(min=EPSILON)
        factors = xp.stack([dual @ dual.mT * (count / quadratic_form), inverse], axis=-3)
        traces = (factors.reshape(*batch_shape, 2, length**2) @ kernels.mT).clip(min=0)
        explained, freedom = traces[..., :1, :], traces[..., 1:, :]
        variances = (variances * explained + strengths * prior) / (freedom + strengths)
        variances = variances / variances[..., :MAP_COUNT].sum(axis=-1, keepdims=True)
        variances = join(
            variances[..., :MAP_COUNT],
            variances[..., -2:-1].clip(max=kernel_weights.MAX_OFFSET),
            variances[..., -1:].clip(min=kernel_weights.MIN_NOISE),
        )
    column_weights = variances[..., make_range(FEATURE_COUNT, design) // DEFAULT_WIDTH]
    return column_weights, kernel_weights.smooth_noise(variances[..., -1:], count)


def _compute_covariance(model: KernelModel, column_weights: Array, noise: Array) -> Array:
    """Return the posterior covariance of the basis coefficients, shape (R, R)."""
    prior = (model.loadings * column_weights) @ model.loadings.mT
    inside = (prior * model.moments).sum(axis=(-2, -1), keepdims=True)
    outside, weights = (1 + column_weights[..., -1:] - inside).clip(min=0), model.weights[..., None]
    basis = model.rows[..., BASIS]
    precision = basis.mT @ (basis * weights / (noise + outside * weights))
    return _add_precision(prior, precision)


def _add_precision(covariance: Array, precision: Array) -> Array:
    """Return inv(inv(covariance) + precision), also for a singular covariance."""
    identity = make_identity(covariance.shape[-1], covariance)
    return invert_matrices(identity + covariance @ precision) @ covariance


def _self_train(model: KernelModel, coefficients: Array, held_out: Array, basis: Array) -> Array:
    """Return the readout, given the supervised `coefficients` (C, D) and the sample's `basis`."""
    xp, class_count = get_namespace(basis), model.present.sum(axis=-2, keepdims=True)
    pseudo_count = (self_training.PSEUDO_LABELS_PER_CLASS * class_count).clip(
        max=self_training.MAX_PSEUDO_LABELS
    )
    gain = _add_precision(model.covariance, pseudo_count * model.moments) * pseudo_count
    basis_weights = coefficients[..., :-1] @ model.loadings[..., :-1].mT
    shares = (model.counts + 1) * model.present
    shares = shares / shares.sum(axis=-2, keepdims=True)
    result = map_in_blocks(
        _fit_pseudo_labels, basis, gain, basis_weights, coefficients[..., -1:], shares
    )
    strength = _compute_strength(model, held_out) * (result.before > 1e-6)
    readout = xp.concat([coefficients, strength * result.shift], axis=-1)
    return readout / (1 - strength + strength * result.after / result.before)


def _fit_pseudo_labels(
    basis: Array, gain: Array, basis_weights: Array, offsets: Array, shares: Array
) -> _PseudoLabelFit:
    """Fit pseudo-labels with the class `shares` (C, 1), which are 0 for unused classes."""
    xp, node_count, padded_shift = get_namespace(basis), basis.shape[-1], 0 * basis_weights
    used = slice(None)
    if is_tensor(shares) and shares.is_cpu:  # No synchronisation is needed to skip the padding.
        used = slice(int(shares.nonzero()[:, -2].max()) + 1)
    outputs = initial = basis_weights[..., used, :] @ basis + offsets[..., used, :]
    shares = shares[..., used, :]
    present = xp.sign(shares)
    class_count, mask = present.sum(axis=-2, keepdims=True), (1 - present) * ABSENT_LOGIT
    baseline = initial + present / class_count
    for _ in range(2):  # The default of `bayes`.
        squares = dot_rows(outputs, outputs).sum(axis=-1)[..., None, None]
        rms = (squares / (node_count * class_count)) ** 0.5 + EPSILON
        labels = softmax(outputs * (self_training.PSEUDO_SHARPNESS / rms) + mask, -2)
        for _ in range(self_training.SINKHORN_STEPS):
            labels *= shares / (labels.mean(axis=-1, keepdims=True) + 1e-6)
            labels /= labels.sum(axis=-2, keepdims=True)
        shift = (labels - baseline) @ basis.mT @ gain / node_count
        outputs = initial + shift @ basis
    padded_shift[..., used, :] = shift
    before, after = (
        xp.amax(each, axis=-2, keepdims=True).mean(axis=-1, keepdims=True).clip(min=EPSILON)
        for each in (initial, outputs)
    )
    return _PseudoLabelFit(padded_shift, before, after)


def _compute_strength(model: KernelModel, held_out: Array) -> Array:
    """Return the strength of self-training, shape (1, 1), from the held-out outputs (C, L)."""
    xp, held_out = get_namespace(held_out), model.mask_absent(held_out)
    is_predicted = held_out == xp.amax(held_out, axis=-2, keepdims=True)
    hit_count = (model.labels.mT * is_predicted).sum(axis=(-2, -1), keepdims=True)
    total = model.counts.sum(axis=-2, keepdims=True)
    majority_count = xp.amax(model.counts, axis=-2, keepdims=True)
    skill = (hit_count - majority_count) / (total - majority_count).clip(min=1e-3)
    low, high = self_training.MIN_SKILL, self_training.FULL_SKILL
    decay = (2 - 2 * total / self_training.MAX_LABELS).clip(0, 1)
    return decay * ((skill - low) / (high - low)).clip(0, 1)


def _calibrate(model: KernelModel, held_out: Array) -> KernelModel:
    """Set the link's boost, and its sharpness to the posterior mean on a logarithmic grid."""
    xp, counts = get_namespace(held_out), model.counts + links.BALANCE_SMOOTHING
    mean_count = (counts * model.uniform).sum(axis=-2, keepdims=True)
    model = replace(model, boost=(counts / mean_count) ** -links.BALANCE_POWER)
    scores = model.mask_absent(model.compute_scores(held_out))
    scores = scores - xp.amax(scores, axis=-2, keepdims=True)
    grid = xp.linspace(*LOG_SHARPNESS_GRID, dtype=xp.float32, device=scores.device)[:, None]
    factors = links.DEFAULT_SHARPNESS * xp.exp(grid)
    logits = (factors[..., None] * scores[..., None, :, :]).clip(min=MIN_EXPONENT)
    normalisers = xp.log(xp.exp(logits).sum(axis=-2))
    log_posterior = (
        factors * (scores * model.labels.mT).sum(axis=(-2, -1), keepdims=True)
        - normalisers @ model.labels.sum(axis=-1, keepdims=True)
        - xp.log1p((grid / links.SHARPNESS_LOG_STD) ** 2)
    )
    log_sharpness = (softmax(log_posterior, -2) * grid).sum(axis=-2, keepdims=True)
    return replace(model, sharpness=links.DEFAULT_SHARPNESS * xp.exp(log_sharpness))
