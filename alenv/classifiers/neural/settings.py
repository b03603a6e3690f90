"""The optimiser settings of the neural classifiers. This module does not import PyTorch."""

from dataclasses import dataclass

from alenv.classifiers.base import Classifier
from alenv.utils.errors import validate_integer, validate_range


@dataclass(kw_only=True)
class AdamClassifier(Classifier):
    """A classifier that is trained by full-batch Adam.

    Args:
        epochs: Number of steps.
        learning_rate: Of Adam.
        weight_decay: Of Adam.
    """

    epochs: int = 30
    learning_rate: float = 0.01
    weight_decay: float = 5e-4

    def __post_init__(self) -> None:
        validate_integer("epochs", self.epochs, 1)
        validate_range("learning_rate", self.learning_rate, 0, 10)
        validate_range("weight_decay", self.weight_decay, 0, 1e3)
