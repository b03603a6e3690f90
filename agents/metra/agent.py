"""The agent: meta-training on source graphs, then adaptation and selection on a target graph."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import fields
from typing import Any

import gymnasium
import numpy as np

from alenv import Adam, Progress, View, limit_threads, validate_integer

from ..rl.learner import SampledLearner
from .adaptation import adapt_network, select_time_step
from .learning import build_training_batch, compute_td_targets, run_gradient_steps
from .network import NETWORKS, QNetwork
from .policy import Explorer, Policy
from .replay import STORED_KEYS, Transitions, concatenate_transitions, migrate_format_1_replay
from .settings import Settings

INITIALISATION_STREAM, EXPLORATION_STREAM, REPLAY_STREAM = range(3)
"""A random stream is keyed by the seed, one of these and the episode, so a training can resume."""
MIN_BATCH_COUNT = 50
"""A short training runs fewer problems at once, so that it still has this many batches."""


class MetRA(Settings, SampledLearner):
    """Batch active learning by b agents that share a Q-network. `Settings` lists the arguments.

    The learned state is held in NumPy arrays, so the agent is tied to no device or autograd mode.
    """

    default_episodes = 12_000

    def __post_init__(self) -> None:
        super().__post_init__()
        self._initialise(seed=0)

    def _initialise(self, seed: int) -> None:
        rng = np.random.default_rng([seed, INITIALISATION_STREAM])
        network_class = NETWORKS[self.network]
        self.weights = network_class.initialise_weights(len(self.state_names), self.width, rng)
        self.target_weights = self.weights.copy()
        self.adam_moments = np.zeros((2, *self.weights.shape), np.float32)
        self.step_count = 0
        self.replay: Transitions | None = None

    def build_network(self, weights: np.ndarray) -> QNetwork:
        """Create the Q-network of this agent's settings with a copy of `weights`."""
        return NETWORKS[self.network](weights)

    @limit_threads()
    def learn(
        self,
        envs: Sequence[gymnasium.Env],
        episodes: int | None = None,
        seed: int = 0,
        progress: Progress | None = None,
    ) -> None:
        """Run the meta-training phase (Section III-A)."""
        validate_integer("seed", seed, 0)
        episodes = self.resolve_episode_count(episodes, envs)
        problem_count = min(self.problems, -(-episodes // (MIN_BATCH_COUNT * self.group)))
        runner = self.make_runner(envs, problem_count, self.group)
        if not self.episodes_done:
            self._initialise(seed)
        while (first := self.episodes_done) < episodes:
            # Collect transitions with one policy.
            rng = np.random.default_rng([seed, EXPLORATION_STREAM, first])
            rate = 1 - (1 - self.final_exploration) * first / max(episodes - 1, 1)
            explorer = Explorer(self.build_network(self.weights), self, rng, rate)
            parts = list(map(Transitions.from_rounds, runner.run(explorer, first, rng)))
            replay = concatenate_transitions([self.replay, *parts] if self.replay else parts)
            self.replay = replay.take(slice(-max(self.capacity // self.group, 1), None))

            # Update the online network, and copy it to the target network on schedule.
            last, row = min(first + len(runner.returns), episodes), {"exploration": rate}
            if last > min(self.warm_up, episodes // 2):
                rng = np.random.default_rng([seed, REPLAY_STREAM, first])
                decay = 1 - first / episodes if self.decay_learning_rate else 1
                row["loss"] = self._update_weights(self.replay, decay * self.learning_rate, rng)
            if last // self.target_every > first // self.target_every:
                self.target_weights = self.weights.copy()

            self.report_episodes(runner, episodes, progress, row)

    def _update_weights(
        self, replay: Transitions, learning_rate: float, rng: np.random.Generator
    ) -> float:
        online, target = map(self.build_network, (self.weights, self.target_weights))
        minibatches = np.arange(self.updates * self.minibatch).reshape(self.updates, -1)
        transitions = replay.take(rng.integers(len(replay.rewards), size=minibatches.size))
        targets = compute_td_targets(online, target, transitions, self)
        batch = build_training_batch(transitions, targets, transitions.is_valid)
        optimiser = Adam(online.weights, learning_rate)
        optimiser.moments, optimiser.step_count = self.adam_moments.copy(), self.step_count
        loss = run_gradient_steps(online, optimiser, batch, minibatches, self)
        self.weights, self.adam_moments = online.weights, optimiser.moments
        self.step_count = optimiser.step_count
        return loss

    @limit_threads()
    def select(self, view: View, n: int) -> np.ndarray:
        return self._adapt_policy(view, n, self.rng).select(view, n)

    @limit_threads()
    def compute_scores(self, view: View) -> np.ndarray:
        """Return the Q-value of every node, after adaptation to this round if `adapt` is set."""
        count = min(int(view.problem.batch_size), len(view.pool))
        return self._adapt_policy(view, count, deepcopy(self.rng)).evaluate_nodes(view)[1]

    def _adapt_policy(self, view: View, query_count: int, rng: np.random.Generator) -> Policy:
        """Run the adaptation phase (Section III-B). Every round starts from the trained weights."""
        policy = Policy(self.build_network(self.weights), self, rng)
        if not (self.adapt and self.replay and query_count):
            return policy
        transitions = select_time_step(self.replay, len(view.labelled))
        target_inputs = policy.get_best_inputs(view, query_count)
        return Policy(
            adapt_network(policy.network, transitions, target_inputs, self, rng), self, rng
        )

    @property
    def env_arguments(self) -> dict[str, Any]:
        return super().env_arguments | {"states": self.settings()["states"]}

    def get_sampled_arguments(self, envs: Sequence[gymnasium.Env]) -> dict[str, Any] | None:
        return None if self.whole_graphs else super().get_sampled_arguments(envs)

    def settings(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in fields(Settings)}
        return values | {"states": self.states if isinstance(self.states, str) else [*self.states]}

    def arrays(self) -> dict[str, np.ndarray]:
        return {
            "weights": self.weights,
            "target_weights": self.target_weights,
            "moments": self.adam_moments,
            "steps": np.array(self.step_count),
            "episodes_done": np.array(self.episodes_done),
        } | (dict(zip(STORED_KEYS, self.replay, strict=True)) if self.replay else {})

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        if arrays["weights"].shape != self.weights.shape:
            raise ValueError("`states`, `width` and `network` must keep their training values.")
        self.weights, self.target_weights = arrays["weights"], arrays["target_weights"]
        self.adam_moments, self.step_count = arrays["moments"], arrays["steps"].item()
        self.episodes_done = arrays["episodes_done"].item()
        has_replay = "replay.reward" in arrays
        self.replay = Transitions(*(arrays[key] for key in STORED_KEYS)) if has_replay else None

    @classmethod
    def migrate_format_1(
        cls, settings: dict[str, Any], arrays: dict[str, np.ndarray]
    ) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """In format 1 the states ignored pending queries, and the replay buffer had no groups."""
        if "replay.reward" in arrays:
            arrays = arrays | migrate_format_1_replay(arrays, settings["group"])
        return settings | {"teammates": False}, arrays

    @classmethod
    def migrate_format_2(
        cls, settings: dict[str, Any], arrays: dict[str, np.ndarray]
    ) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Up to format 2 there was one network."""
        return {"network": "standardised"} | settings, arrays
