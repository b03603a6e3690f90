"""The policy's inputs: the same code for a batch of sampled problems and for a whole graph.

No input depends on edges, which a sampled problem has few of, or on classes without a label, which
a labelling job does not know. Each column spans about -2 to 2.
"""

import numpy as np
import torch
from torch import Tensor, nn

from alenv import View

from ..._shared import Array, match_array_type

INPUT_NAMES = (
    # These follow the pending queries.
    *("reduction", "balanced_reduction", "variance", "label_scarcity", "label_deficit", "pending"),
    # These are fixed in a round.
    *("margin", "uncertainty", "confidence", "class_share", "pagerank", "density", "agreement"),
    # These are equal for all nodes too.
    *("label_count", "class_count", "singletons", "evenness", "mean_margin", "mean_agreement"),
)
INPUT_COUNT = len(INPUT_NAMES)
MIN_RATIO = 1e-3
MIN_CLASS_SHARE = 0.01
"""Added to a class's share before dividing by it, so that no class outweighs all others."""
REFERENCE_COUNT, KERNEL_RATE = 256, 4.0
"""Density and agreement are means over this many nodes, weighted by exp(rate (cosine - 1))."""


class RoundInputs:
    """The inputs of one round, updated query by query.

    Args:
        view: One episode or a batch. Its pending queries are assumed.
        device: Where the inputs are built.
        candidates: Ascending rows of a single episode, its pending ones included; by default all.
        group_size: The number of consecutive episodes that have the same nodes and embeddings.
    """

    def __init__(
        self,
        view: View,
        device: torch.device,
        candidates: np.ndarray | None = None,
        group_size: int = 1,
    ) -> None:
        self._device, convert = device, self._to_tensor
        rows, sample = slice(None) if candidates is None else candidates, view.posterior.sample
        # Two more columns give a margin even before any class is known.
        self._counts = counts = nn.functional.pad(convert(view.soft_labels).sum(-2), (0, 2))
        has_label = counts > 0

        def get_probabilities(rows: np.ndarray | slice) -> Tensor:
            """Return shape (*batch, class_count, len(rows)), over the classes with a label."""
            values = nn.functional.pad(convert(view.get_probabilities(rows)).mT, (0, 0, 0, 2))
            values *= has_label[..., None]
            return values.div_(values.sum(-2, keepdim=True).clamp(min=1e-12))

        self._probabilities = probabilities = get_probabilities(rows)
        is_same = candidates is None and isinstance(sample, slice)
        sampled = probabilities if is_same else get_probabilities(sample)
        confidence, margin, predictions = _rank_classes(probabilities)
        sample_margin, sample_predictions = (
            (margin, predictions) if is_same else _rank_classes(sampled)[1:]
        )
        shares = torch.zeros_like(counts).scatter_add_(
            -1, sample_predictions, torch.full_like(sample_margin, 1 / sampled.shape[-1])
        )
        self._shares = shares = shares + MIN_CLASS_SHARE

        importance = (1 + MIN_RATIO - sample_margin) / shares.gather(-1, sample_predictions)
        lookahead = view.compute_lookahead(candidates)
        importance = match_array_type(importance, lookahead.variance)
        self._lookaheads = lookahead, view.posterior.lookahead(importance, candidates)

        stride = -(-sampled.shape[-1] // REFERENCE_COUNT)
        embeddings = view.embeddings[::group_size]
        density, smoothed = _smooth_probabilities(
            convert(embeddings[..., rows, :]),
            convert(embeddings[..., sample, :][..., ::stride, :]),
            sampled[..., ::stride],
        )
        agreement = smoothed.mul_(probabilities).sum(-2) / density

        self._label_count = label_count = counts.sum(-1, keepdim=True) + 1
        class_count = has_label.sum(-1, keepdim=True).clamp(min=2)
        entropy = -(shares * shares.log() * has_label).sum(-1, keepdim=True)
        columns = (
            4 * margin - 2,
            (1.01 - margin).log() + 1,
            4 * confidence - 2,
            (shares.gather(-1, predictions) * class_count).log(),
            4 * convert(view.state("pagerank")[..., rows]) - 2,
            2 * _compute_log_ratio(density),
            4 * agreement - 2,
            1.5 * (label_count / 40).log(),
            1.5 * (class_count / 6).log(),
            4 * (has_label & (counts < 1.5)).sum(-1, keepdim=True) / class_count - 1,
            4 * entropy / class_count.log() - 3,
            4 * sample_margin.mean(-1, keepdim=True) - 2,
            4 * agreement.mean(-1, keepdim=True) - 2,
        )
        self._fixed = torch.stack(torch.broadcast_tensors(*columns))
        pending = view.pending if candidates is None else np.searchsorted(candidates, view.pending)
        for indices in self._to_tensor(pending, torch.int64).unbind(-1):
            self.assume(indices)

    def assume(self, indices: Tensor) -> None:
        """Make the candidates `indices` (*batch,) pending; -1 stands for none."""
        for lookahead in self._lookaheads:
            lookahead.assume(match_array_type(indices, lookahead.variance))
        columns = indices.clamp(min=0)[..., None, None]
        expected_label = self._probabilities.take_along_dim(columns, dim=-1)[..., 0]
        self._counts = self._counts + expected_label * (indices >= 0)[..., None]

    def build(self) -> Tensor:
        """Return `INPUT_NAMES`, of shape (*batch, candidate_count, INPUT_COUNT)."""
        (lookahead, balanced), counts = self._lookaheads, self._counts
        total = counts.sum(-1, keepdim=True) + 1
        by_class = torch.stack(
            [1 / (counts + 0.5), (self._shares * total / (counts + 1)).log()], -2
        )
        scarcity, deficit = (by_class @ self._probabilities).unbind(-2)
        values = lookahead.reduction, balanced.reduction, lookahead.variance
        columns = (
            *_compute_log_ratio(torch.stack([*map(self._to_tensor, values)])),
            (scarcity + MIN_RATIO).log() + 2,
            2 * deficit,
            2 * (total / self._label_count).log().clamp(max=1.5).expand_as(deficit),
        )
        return torch.cat([torch.stack(columns), self._fixed]).movedim(0, -1)

    def _to_tensor(self, array: Array, dtype: torch.dtype = torch.float32) -> Tensor:
        # A view's NumPy arrays are read-only, which PyTorch does not support without a copy.
        tensor = array if isinstance(array, Tensor) else torch.from_numpy(np.array(array))
        return tensor.to(self._device, dtype)


def _smooth_probabilities(
    points: Tensor, references: Tensor, probabilities: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the kernel's sum over `references`, and the kernel-weighted sum of `probabilities`.

    Args:
        points: Embeddings of shape (*groups, point_count, width).
        references: Embeddings of shape (*groups, reference_count, width).
        probabilities: Shape (*batch, class_count, reference_count). The consecutive episodes of a
            group share one kernel.

    Returns:
        Tensors of shapes (*batch, point_count) and (*batch, class_count, point_count).
    """
    points, references = (nn.functional.normalize(each, dim=-1) for each in (points, references))
    kernel = (KERNEL_RATE * references @ points.mT).exp_()
    rows = nn.functional.pad(probabilities, (0, 0, 0, 1), value=1)
    sums = rows.reshape(*kernel.shape[:-2], -1, rows.shape[-1]) @ kernel
    sums = sums.reshape(*rows.shape[:-1], -1)
    return sums[..., -1, :], sums[..., :-1, :]


def _rank_classes(probabilities: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return each column's largest probability, its margin over the second, and its class."""
    first, classes = probabilities.max(-2)
    second = probabilities.scatter(-2, classes[..., None, :], 0).amax(-2)
    return first, first - second, classes


def _compute_log_ratio(values: Tensor) -> Tensor:
    """Return the logarithm of `values` over their mean along the last axis."""
    values = values.clamp(min=0)
    return (values / values.mean(-1, keepdim=True).clamp(min=1e-30) + MIN_RATIO).log()
