"""Algorithms 2 to 4 of the paper."""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil

import numpy as np

from alenv import (
    Agent,
    InputError,
    View,
    get_available_memory,
    softmax,
    top,
    validate_boolean,
    validate_integer,
    validate_memory,
    validate_range,
)

from .._shared import CLASSIFICATION_TASKS, validate_choice
from .basis import BASES, eigenbasis, get_balanced_rows
from .scores import binary_scores, multiclass_scores, regression_scores

BATCH_SHARE = 0.1
BYTES_PER_COVARIANCE_ENTRY = 32


@dataclass(eq=False)
class Doctor(Agent):
    """Select the nodes whose labels are expected to change a spectral model of the logits most.

    Attributes:
        m: Number of eigenvectors that span the model.
        lam: The paper's lambda, added to each eigenvalue.
        share: Fraction of the pool that is sampled as candidates; by default a tenth, or all for a
            single query.
        basis: One of `BASES`; `paper` takes the Laplacian's eigenvectors unchanged.
        projected: Whether probabilities come from the logits projected on the eigenvectors.
        most_candidates: Upper limit on the number of candidates.
    """

    tasks = (*CLASSIFICATION_TASKS, "regression")

    m: int = 50
    lam: float = 5e-3
    share: float | None = None
    basis: str = "features"
    projected: bool = False
    most_candidates: int = 20_000

    def __post_init__(self) -> None:
        validate_integer("m", self.m, 1)
        validate_integer("most_candidates", self.most_candidates, 1)
        share = BATCH_SHARE if self.share is None else self.share
        validate_choice("basis", self.basis, BASES)
        validate_range("lam", self.lam, 1e-6, 1e6)
        validate_range("share", share, 0, 1)
        validate_boolean("projected", self.projected)

    def select(self, view: View, n: int) -> np.ndarray:
        share = (1 if n == 1 else BATCH_SHARE) if self.share is None else self.share
        count = max(min(ceil(share * len(view.pool)), self.most_candidates), n)
        candidates = self.rng.choice(view.pool, count, replace=False)
        return candidates[top(self.compute_expected_change(view, candidates), n, self.rng)]

    def compute_expected_change(self, view: View, candidates: np.ndarray) -> np.ndarray:
        """Return the acquisition function of the nodes `candidates`, with their shape.

        Raises:
            InputError: If `projected` is set for regression, or the covariance exceeds the memory.
        """
        values, vectors = eigenbasis(view.graph, self.m, self.basis)
        _validate_memory(len(values), view.num_classes)
        nodes = np.concatenate([view.labelled, candidates])
        rows, p = vectors[nodes], view.probabilities[nodes]
        if self.projected and not view.task.has_classes:
            raise InputError(
                "doctor(projected=True) needs class probabilities; the task is regression."
            )
        if self.projected:
            # Log-probabilities are the logits up to a shift of each row, which softmax ignores.
            p = softmax(rows @ (vectors.T @ np.log(view.probabilities + 1e-30)))
        if self.basis != "paper":
            rows = get_balanced_rows(view.graph, self.m, self.basis, self.lam)[nodes]
        labelled_count = len(view.labelled)
        if not view.task.has_classes:
            return regression_scores(
                values + self.lam, rows[:labelled_count], rows[labelled_count:]
            )
        scores: Callable[..., np.ndarray] = multiclass_scores
        if view.num_classes == 2:
            scores, p = binary_scores, p[:, 1]
        return scores(
            values + self.lam,
            rows[:labelled_count],
            p[:labelled_count],
            rows[labelled_count:],
            p[labelled_count:],
        )


def _validate_memory(m: int, classes: int) -> None:
    max_m = int((get_available_memory() / BYTES_PER_COVARIANCE_ENTRY) ** 0.5 / classes)
    validate_memory(
        BYTES_PER_COVARIANCE_ENTRY * (m * classes) ** 2,
        f"DOCTOR with {m} eigenvectors and {classes} classes",
        f"About doctor(m={max(max_m, 1)}) would fit.",
    )
