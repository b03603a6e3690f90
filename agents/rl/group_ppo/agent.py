"""The agent: PPO in the sampled environment, then greedy selection on any graph."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import torch

from alenv import (
    InputError,
    Progress,
    View,
    limit_threads,
    sampled_arguments,
    top,
    validate_integer,
    validate_range,
)

from ..._shared import sample_rows
from ..episodes import MAX_SEED, make_sampled_envs
from ..learner import SampledLearner
from .inputs import RoundInputs
from .learning import collect_rollout, compute_advantages, run_ppo_updates
from .network import PolicyNetwork, initialise_weights

REWARD = {"accuracy": 0.65, "macro_f1": 0.35}
"""A soft metric would reward easy queries, since they make a calibrated classifier confident."""
MAX_CANDIDATES = 4096
"""A larger pool is sampled down to this size in each round."""
ADAM_STATE_KEYS = ("step", "exp_avg", "exp_avg_sq")


class BatchResult(NamedTuple):
    """The outcome of `GroupPPO.train_batch`; the arrays have the shape (episode_count,)."""

    returns: np.ndarray
    source_indices: np.ndarray
    loss: float


@dataclass(eq=False)
class GroupPPO(SampledLearner):
    """Adds a learned term to the log variance reduction of each node.

    Attributes:
        width: Size of the hidden layer.
        temperature: Of the softmax that samples queries in training.
        candidates: Training samples among this many nodes with the highest logits.
        nodes: Pool size of a sampled problem.
        problems: Problems in a batch.
        group: Episodes on each problem. Their mean return is the baseline.
        discount: Gamma, for each query.
        learning_rate: Of Adam. It falls linearly to 0.
        minibatches: Gradient steps for each batch.
    """

    width: int = 32
    temperature: float = 0.25
    candidates: int = 32
    nodes: int = 512
    problems: int = 8
    group: int = 8
    discount: float = 0.96
    learning_rate: float = 0.003
    minibatches: int = 8

    tasks = ("classify",)
    default_episodes = 4096

    def __post_init__(self) -> None:
        for name in ("width", "problems", "minibatches"):
            validate_integer(name, getattr(self, name), 1)
        for name in ("candidates", "nodes", "group"):
            validate_integer(name, getattr(self, name), 2)
        validate_range("temperature", self.temperature, 1e-3, 100)
        validate_range("discount", self.discount, 0, 1)
        validate_range("learning_rate", self.learning_rate, 0, 10)
        self.weights = initialise_weights(self.width, np.random.default_rng(0))
        self.query_count = 0
        self._adam_state: dict[str, np.ndarray] = {}

    @torch.no_grad()
    def compute_scores(self, view: View) -> np.ndarray:
        """Return the policy's logit of every node."""
        network = PolicyNetwork(self.weights, self.temperature, self.device.name)
        return network(RoundInputs(view, network.device).build()).numpy(force=True)

    @limit_threads()
    @torch.no_grad()
    def select(self, view: View, n: int) -> np.ndarray:
        rows = np.arange(len(view.mask))
        if len(rows) > MAX_CANDIDATES:
            pool = sample_rows(view.pool, max(MAX_CANDIDATES, n), self.rng)
            rows = np.union1d(pool, view.pending)
        network = PolicyNetwork(self.weights, self.temperature, self.device.name)
        inputs, is_free = RoundInputs(view, network.device, rows), view.mask[rows]
        indices: list[int] = []
        # As in `variance`, queries are random as far as the labels show the graph to be useless.
        for _ in range(self.rng.binomial(n, float(view.posterior.trust))):
            if indices:
                inputs.assume(torch.tensor(indices[-1], device=network.device))
            logits, (free,) = network(inputs.build()).numpy(force=True), is_free.nonzero()
            indices.append(int(free[top(logits[free], 1, self.rng)[0]]))
            is_free[indices[-1]] = False
        nodes = rows[indices]
        remaining = np.setdiff1d(view.pool, nodes, assume_unique=True)
        return np.append(nodes, self.rng.choice(remaining, n - len(nodes), replace=False))

    def learn(
        self,
        envs: Sequence[gymnasium.Env],
        episodes: int | None = None,
        seed: int = 0,
        progress: Progress | None = None,
    ) -> None:
        validate_integer("seed", seed, 0)
        episodes = self.resolve_episode_count(episodes, envs)
        if not (arguments := self.get_sampled_arguments(envs)):
            raise InputError(
                "group-ppo trains only in the sampled environment, which supports no wrapper, "
                "inductive=True, custom oracle or custom state. Remove that, or train ppo."
            )
        vector_env = self.make_vector_env(arguments, min(self.problems, -(-episodes // self.group)))
        while self.episodes_done < episodes:
            result = self.train_batch(vector_env, episodes, seed)
            self.report_episodes(result, episodes, progress, {"loss": result.loss})

    def make_vector_env(self, arguments: Mapping[str, Any], problem_count: int) -> Any:
        """Create the sampled environment with tensor output on the agent's device."""
        return make_sampled_envs(arguments, problem_count, self.group, self.device.name, True)

    @limit_threads()
    @torch.inference_mode(False)
    @torch.enable_grad()
    def train_batch(self, vector_env: Any, episode_limit: int, seed: int) -> BatchResult:
        """Run one batch of episodes and update the weights. The caller advances `episodes_done`.

        Args:
            vector_env: A result of `make_vector_env`.
            episode_limit: Episodes of the whole training, which set the learning rate.
            seed: With `episodes_done`, determines the batch.
        """
        rng = np.random.default_rng([seed, self.episodes_done])
        if not self.episodes_done:
            self.weights = initialise_weights(self.width, rng)
        network = PolicyNetwork(self.weights, self.temperature, self.device.name)
        generator = torch.Generator(network.device).manual_seed(int(rng.integers(MAX_SEED)))
        _, info = vector_env.reset(seed=int(rng.integers(MAX_SEED)))
        rollout = collect_rollout(network, vector_env, self.candidates, generator)
        advantages = compute_advantages(rollout.rewards, self.group, self.discount)

        learning_rate = self.learning_rate * (1 - self.episodes_done / episode_limit)
        optimiser = torch.optim.Adam(network.parameters(), learning_rate, fused=True)
        for name, parameter in network.weights.items() if self._adam_state else ():
            optimiser.state[parameter] = {
                key: torch.tensor(self._adam_state[f"adam.{name}.{key}"], device=network.device)
                for key in ADAM_STATE_KEYS
            }
        loss = run_ppo_updates(network, optimiser, rollout, advantages, self.minibatches, generator)

        self.weights = {name: tensor.numpy(force=True) for name, tensor in network.weights.items()}
        self._adam_state = {
            f"adam.{name}.{key}": optimiser.state[parameter][key].numpy(force=True)
            for name, parameter in network.weights.items()
            for key in ADAM_STATE_KEYS
        }
        self.query_count += int(rollout.is_active.sum())
        returns = rollout.rewards.sum(0).numpy(force=True)
        return BatchResult(returns, info["source"].numpy(force=True), loss)

    @property
    def env_arguments(self) -> dict[str, Any]:
        return {"reward": REWARD, "batch_size": 5}

    def get_sampled_arguments(self, envs: Sequence[gymnasium.Env]) -> dict[str, Any] | None:
        return sampled_arguments(envs, self.nodes)

    def settings(self) -> dict[str, Any]:
        return asdict(self)

    def arrays(self) -> dict[str, np.ndarray]:
        counts = {"episodes_done": self.episodes_done, "query_count": self.query_count}
        return self.weights | self._adam_state | {k: np.array(v) for k, v in counts.items()}

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        if any(arrays[name].shape != array.shape for name, array in self.weights.items()):
            raise ValueError("`width` must keep its training value.")
        self.weights = {name: arrays[name] for name in self.weights}
        self._adam_state = {k: array for k, array in arrays.items() if k.startswith("adam.")}
        self.episodes_done = arrays["episodes_done"].item()
        self.query_count = arrays["query_count"].item()
