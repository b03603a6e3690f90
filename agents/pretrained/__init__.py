"""`pretrained`, the training of a successor (`__main__`), and `evolution`."""

from ..heuristics.variance import Variance
from .evolution import Evolution

__all__ = ["Evolution", "Pretrained"]


class Pretrained(Variance):
    """Select as `variance`. No weights ship, since none has matched it on unseen graphs yet."""
