"""The columns of a results table, and how each score is named and scaled."""

from collections.abc import Iterable
from math import inf
from typing import NamedTuple

from alenv.utils.errors import InputError

GROUP_COLUMNS = ["graph", "classifier"]
"""Agents are compared within each combination of these."""
EPISODE_COLUMNS = [*GROUP_COLUMNS, "agent", "seed"]
TRAIN_SEED = "train_seed"
"""Present only if an agent was trained more than once."""
SCORED_ON = "scored_on"
"""Present only if the scores are not test scores."""
TEST, VALIDATION = "test", "validation"


class Metric(NamedTuple):
    """The title and range of a score. Higher is better."""

    title: str
    minimum: float = 0
    maximum: float = 1

    @property
    def scale(self) -> int:
        """The display factor: a fraction is shown in percent, and a count as it is."""
        return 100 if self.maximum == 1 else 1

    def format_unit(self, unit: str) -> str:
        """Return `unit` for a score that is shown in percent, and no text for a count."""
        return unit if self.scale == 100 else ""


METRICS = {
    "found": Metric("Found", maximum=inf),
    "r2": Metric("R-squared", minimum=-inf),
    "average_precision": Metric("Average precision"),
    "micro_f1": Metric("Micro-F1"),
    "macro_f1": Metric("Macro-F1"),
}
"""The first of these that a table has is its task's main score."""


def find_metric_columns(columns: Iterable[str]) -> list[str]:
    """List the score columns among `columns`, the main score first.

    Raises:
        InputError: If there is none.
    """
    present = set(columns)
    if not (metrics := [name for name in METRICS if name in present]):
        raise InputError(f"The table has no score column; expected one of {', '.join(METRICS)}.")
    return metrics
