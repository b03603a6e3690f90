"""A bandit over the three states, after ActiveHNE (Chen et al. 2019)."""

import numpy as np

from alenv import STATE_SETS, Agent, View, percentile, top

ARMS = STATE_SETS["basic"]


class Bandit(Agent):
    """Each state is an arm that ranks the pool; ranks are summed with upper-confidence weights.

    A round's reward is shared among the arms by how highly each had ranked the selected nodes.
    """

    uses_reward = True

    def reset(self, view: View, rng: np.random.Generator) -> None:
        super().reset(view, rng)
        self._shares: list[np.ndarray] = []
        self._rewards: list[float] = []

    def select(self, view: View, n: int) -> np.ndarray:
        ranks = np.stack([percentile(view.state(arm)[view.pool]) for arm in ARMS])
        selected = top(self.compute_arm_weights() @ ranks, n, self.rng)
        # The fourth power credits an arm only for the nodes that it ranks near the top.
        support = (ranks[:, selected] ** 4).mean(axis=1) + 1e-9
        self._last_share = support / support.sum()
        return view.pool[selected]

    def observe(self, reward: float) -> None:
        self._shares.append(self._last_share)
        self._rewards.append(reward)

    def compute_arm_weights(self) -> np.ndarray:
        """Return the upper confidence bound of each arm, of shape (arm_count,)."""
        if not self._rewards:
            return np.ones(len(ARMS))
        shares, rewards = np.array(self._shares), np.array(self._rewards)
        gains = rewards / max(np.abs(rewards).max(), 1e-9) @ shares / len(rewards)
        pulls = 1 + shares.sum(axis=0)
        bounds = len(ARMS) * gains + np.sqrt(1.5 * np.log(1 + len(rewards)) / pulls)
        return np.maximum(bounds, 0.01)
