"""`group-ppo`: a correction to the variance rule, trained at scale by PPO with group baselines.

`inputs` and `network` are the policy, and `learning` is the algorithm.
"""

from .agent import GroupPPO

__all__ = ["GroupPPO"]
