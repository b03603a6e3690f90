"""What a run calls in `alenv.reporting`. That package imports this one, so it is passed in."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

type GainEstimator = Callable[[np.ndarray, np.ndarray], tuple[float, float]]


class Reporter(NamedTuple):
    estimate_paired_gain: GainEstimator
    """Maps paired scores and baseline scores to the mean gain and half its interval."""
    plot_training_log: Callable[["pd.DataFrame", Path, str], None]
    """Draws a training log to a file, given the name of the task's main score."""
    write_summary: Callable[["pd.DataFrame", Path], None]
    """Called with the table of all calls and the results directory, while that is locked."""
