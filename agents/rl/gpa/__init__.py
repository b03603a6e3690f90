"""GPA (Hu et al. 2020): a graph policy network, trained by REINFORCE."""

from .agent import GPA

__all__ = ["GPA"]
