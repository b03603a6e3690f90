"""Predictions as text, for tables and for display."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import floor, inf, isfinite, log10

import numpy as np

from alenv.io.values import to_text, to_text_array

MAX_PREDICTED_CONFIDENCE = 0.9999
"""In an output, only a label that a person gave has the confidence 1."""


@dataclass(frozen=True)
class Predictions:
    """Predictions for R rows. Before the first label, the text is empty and the numbers are NaN.

    Attributes:
        labels: The predicted labels as text, shape (R,).
        certainty: `confidence`, or for numbers `low` and `high`; each of shape (R,).
        probabilities: Shape (R, C). Numbers have no columns.
        classes: The C classes.
    """

    labels: np.ndarray
    certainty: dict[str, np.ndarray]
    probabilities: np.ndarray
    classes: Sequence[str] = ()

    @property
    def uncertainty(self) -> np.ndarray:
        """Shape (R,); larger where the prediction is less certain."""
        return 1 - self.certainty["confidence"]

    @property
    def top_classes(self) -> np.ndarray:
        """Each row's most probable class, or its label if there are no classes; shape (R,)."""
        if not self.classes:
            return self.labels
        return to_text_array(self.classes)[self.probabilities.argmax(axis=1)]

    def format_row(self, index: int) -> tuple[str, str]:
        """Return one prediction and its certainty as text, such as ("sailing", "93%")."""
        return self.labels[index], f"{self.certainty['confidence'][index]:.0%}"

    def build_columns(self, digits: int, human_labels: dict[int, str]) -> dict[str, np.ndarray]:
        """Return the column `label` and those of `certainty` for an output table.

        Args:
            digits: Decimals of a confidence.
            human_labels: Labels that replace the predictions, by index. They are certain.
        """
        labels, indices = self.labels.copy(), list(human_labels)
        labels[indices] = list(human_labels.values())
        confidence = self.certainty["confidence"].round(digits).clip(max=MAX_PREDICTED_CONFIDENCE)
        confidence[indices] = 1
        return {"label": labels, "confidence": confidence}


class IntervalPredictions(Predictions):
    """Predicted numbers, each with its 90% interval."""

    @property
    def uncertainty(self) -> np.ndarray:
        return self.certainty["high"] - self.certainty["low"]

    def format_row(self, index: int) -> tuple[str, str]:
        """Return a prediction and its interval, rounded to two digits of the interval's width."""
        low, high = (float(bounds[index]) for bounds in self.certainty.values())
        if not high - low < inf:
            return self.labels[index], "any number"
        digits = 1 - floor(log10(high - low)) if high > low else 15
        label, *bounds = (to_text(round(x, digits)) for x in (float(self.labels[index]), low, high))
        return label, " to ".join(bounds)

    def build_columns(self, digits: int, human_labels: dict[int, str]) -> dict[str, np.ndarray]:
        columns = {"label": np.array([float(label or "nan") for label in self.labels])}
        for name, bounds in self.certainty.items():
            columns[name] = np.array([round_number(bound) for bound in bounds.tolist()])
        for values in columns.values():
            values[list(human_labels)] = list(map(float, human_labels.values()))
        return columns


def round_number(value: float) -> float:
    """Round to six significant digits, but no further than to an integer. Infinity is NaN."""
    if not isfinite(value):
        return np.nan
    return float(f"{value:.6g}" if abs(value) < 1e5 else f"{value:.0f}")
