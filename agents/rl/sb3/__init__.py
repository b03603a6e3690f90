"""Stock Stable-Baselines3 algorithms with a per-node policy, trained on shortlists."""

from .algorithms import DQN, PPO, MaskablePPO

__all__ = ["DQN", "PPO", "MaskablePPO"]
