"""DOCTOR: expected model change on the graph's leading eigenvectors."""

from .agent import Doctor
from .basis import eigenbasis
from .scores import binary_scores, multiclass_scores, regression_scores

__all__ = ["Doctor", "binary_scores", "eigenbasis", "multiclass_scores", "regression_scores"]
