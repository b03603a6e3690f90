"""The policy: two log-linear factors inside the variance rule.

One multiplies a node's score as a query, and one its weight in the summed variance. Most features
are logarithms, so a weight is the exponent of a quantity.
"""

import numpy as np

from alenv import View

from ..heuristics.variance import Variance

FEATURES = ("uncertainty", "confidence", "few_labels", "small_class", "variance", "pagerank")
STAGE_LABEL_COUNTS = (20, 320)
"""Each stage's weights apply alone at this label count, and are interpolated between them.

The counts are not per class, since a labelling job discovers its classes as it goes.
"""
WEIGHT_SHAPE = (len(STAGE_LABEL_COUNTS), 2, len(FEATURES))
"""Stage, factor, feature."""
MIN_LOG_FACTOR = -30
"""Keeps every score above zero in single precision."""

FORMAT_1_STATES = (
    *("margin", "pagerank", "distance", "variance"),
    *("class_share", "label_share", "agreement"),
)
FORMAT_1_WEIGHT_SHAPE = (2, 2, len(FORMAT_1_STATES) + 1)
FORMAT_1_STAGES = (5, 10, 20)
"""In labels per class: where the correction begins, and where each stage's weights apply alone."""


class CorrectedVariance(Variance):
    """`variance` with learned factors. With zero weights it selects the same nodes."""

    tasks = ("classify", "search")
    weights = np.zeros(WEIGHT_SHAPE, np.float32)

    def compute_node_factors(self, view: View) -> tuple[np.ndarray, np.ndarray]:
        if not (label_count := len(view.labelled)):
            return super().compute_node_factors(view)
        late_share = np.interp(np.log(label_count), np.log(STAGE_LABEL_COUNTS), (0, 1))
        weights = np.tensordot((1 - late_share, late_share), self.weights, 1)
        logs = weights.astype(np.float32) @ compute_features(view)
        factors = np.exp((logs - logs.max(axis=1, keepdims=True)).clip(min=MIN_LOG_FACTOR))
        return factors[0], factors[1]


def compute_features(view: View) -> np.ndarray:
    """Return `FEATURES`, of shape (6, node_count), scaled so that equal weights matter equally."""
    probabilities, margin = view.probabilities, view.state("margin")
    predictions, label_counts = probabilities.argmax(axis=1), view.soft_labels.sum(axis=0)
    class_shares = np.bincount(predictions, minlength=len(label_counts)) / len(predictions)
    # A simulation has columns for classes without a label, and a labelling job has none.
    has_label = label_counts > 0
    rows = (
        # If every node is uncertain, uncertainty distinguishes none.
        np.log(1.01 - margin) * margin.mean() * 2,
        probabilities.max(axis=1) * 2,
        np.log(probabilities @ (has_label / (label_counts + 1)).astype(np.float32) + 1e-6),
        -np.log(class_shares + 0.01)[predictions] / 2,
        np.log(view.state("variance") + 0.01),
        view.state("pagerank"),
    )
    return np.stack(rows, dtype=np.float32)


def compute_format_1_factors(view: View, weights: np.ndarray) -> np.ndarray:
    """Return both factors, of shape (2, node_count), for the weights of a format 1 checkpoint."""
    stage = view.spent / view.num_classes
    shares = [np.interp(stage, FORMAT_1_STAGES, peak) for peak in ((0, 1, 0), (0, 0, 1))]
    uncertainty = np.log(1.01 - view.state("margin")) / 4
    features = np.stack([*map(view.state, FORMAT_1_STATES), uncertainty])
    return np.exp(np.tensordot(shares, weights, 1).astype(np.float32) @ features)
