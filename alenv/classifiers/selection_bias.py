"""The bias of a calibration on queried labels, which are harder than the other nodes.

With m the mean confidence of the unlabelled nodes and c that of the held-out labels, the accuracy
of the unlabelled nodes exceeds m by about u (logit m - logit c) in log odds. The factor u depends
on the numbers of labels and classes, and was fitted on the tuning graphs.
"""

import numpy as np
from scipy.special import logit

MAX_CONFIDENCE_GAP = 2.0
LABEL_COUNT_RANGE = 40, 160
"""The bias sets in over this range, as the labels outweigh the prior of the temperature."""
CLASS_COUNT_RANGE, FACTORS = (10, 40), (0.35, -0.2)
"""u falls between these, linearly in the log of the class count. Hard labels make a classifier
underconfident, but with many classes the confident regions hide nodes of rare ones."""
OVERCONFIDENCE, BINARY_OVERCONFIDENCE = 0.07, 0.3
"""Kernel weights are fitted on the held-out labels too, which raises the confidence by the first
number in log odds. Two classes give them the least evidence, which adds the second."""


def compute_confidence_gap(unlabelled_confidence: float, held_out_confidence: float) -> float:
    """Return how much easier the unlabelled nodes are than the labelled ones, in log odds."""
    first, second = logit(np.clip([unlabelled_confidence, held_out_confidence], 1e-3, 0.999))
    return float(np.clip(first - second, -MAX_CONFIDENCE_GAP, MAX_CONFIDENCE_GAP))


def compute_bias_factor(label_count: int, class_count: int) -> float:
    """Return u, given the numbers of independent labels and of labelled classes."""
    factor = np.interp(np.log(max(class_count, 1)), np.log(CLASS_COUNT_RANGE), FACTORS)
    return float(np.interp(label_count, LABEL_COUNT_RANGE, (0, factor)))
