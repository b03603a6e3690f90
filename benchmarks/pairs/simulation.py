"""What the benchmarks of pairs share: the data directory and a simulated annotator."""

import os
from pathlib import Path

import numpy as np

import alenv


def get_data_path(name: str) -> Path:
    return Path(os.environ["ALENV_DATA"], name)


def label_until(
    learner: alenv.ActiveLearner, labels: np.ndarray, label_count: int, batch_size: int
) -> None:
    """Answer the learner's queries with `labels`, by row, until it has `label_count` labels."""
    while (missing := label_count - len(learner.labels)) > 0:
        nodes = learner.query(min(batch_size, missing))
        learner.teach(nodes, labels[learner.graph.rows(nodes)])
