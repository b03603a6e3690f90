"""The base classes of agents."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from os import PathLike
from pathlib import Path
from typing import Any, Self

import gymnasium
import numpy as np

from alenv.core.checkpoint import Checkpoint, get_agent_name
from alenv.core.view import View
from alenv.graph import Graph
from alenv.utils.device import Device
from alenv.utils.errors import InputError, validate_integer
from alenv.utils.threads import limit_threads

Progress = Callable[[Mapping[str, float]], None]
"""Receives one row of the training log after each episode.

A row has `return`, and may have `loss` and `source`, the index of the episode's environment.
"""
MAX_RANKED_NODES = 100
"""How many nodes the default `Agent.compute_scores` ranks; `select` may be slow for more."""


def top(scores: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
    """Find the highest scores.

    Args:
        scores: Of shape (count,). NaN ranks last.
        n: Number of indices to return, at most `count`.
        rng: Breaks ties.

    Returns:
        Indices into `scores`, of shape (n,), in descending order of score.
    """
    scores = np.where(np.isnan(scores), -np.inf, scores)
    threshold = np.partition(scores, -n)[-n]
    candidates = rng.permutation(np.flatnonzero(scores >= threshold))
    return candidates[np.argsort(-scores[candidates], kind="stable")[:n]]


class Agent(ABC):
    """Selects the nodes to label.

    Attributes:
        uses_reward: Whether it learns from the reward, and so from validation labels, on the
            target graph.
        oracle: The name of the oracle that it requires, if any.
        tasks: The names of the tasks that it supports; None for all.
        device: Where it computes. `make_agent` sets it.
    """

    uses_reward: bool = False
    oracle: str | None = None
    tasks: tuple[str, ...] | None = None
    device: Device = Device()
    _rng: np.random.Generator | None = None

    @property
    def rng(self) -> np.random.Generator:
        """The episode's random generator, which must be the agent's only source of randomness."""
        if self._rng is None:
            self._rng = np.random.default_rng(0)
        return self._rng

    @rng.setter
    def rng(self, rng: np.random.Generator) -> None:
        self._rng = rng

    def reset(self, view: View, rng: np.random.Generator) -> None:
        """Start an episode. An override must call `super().reset`.

        Args:
            view: The state after the initial labels.
            rng: Becomes `self.rng`.
        """
        self.rng = rng

    @abstractmethod
    def select(self, view: View, n: int) -> np.ndarray:
        """Select the queries of one round.

        Args:
            view: The current state.
            n: Number of queries, at most `len(view.pool)`.

        Returns:
            Distinct nodes of `view.pool`, as integers of shape (n,).
        """

    def compute_scores(self, view: View) -> np.ndarray:
        """Compute the agent's preference for each node as its next query, without side effects.

        Agents that score nodes override this. The default ranks the first 100 nodes that a copy of
        the agent selects, from 1 downwards, and gives all other nodes 0.

        Args:
            view: The state of one episode.

        Returns:
            Scores of shape (node_count,). Higher is preferred; only those of `view.pool` matter.
        """
        scores, count = np.zeros(len(view.mask)), min(MAX_RANKED_NODES, len(view.pool))
        if count:
            scores[select_validated(deepcopy(self), view, count)] = 1 - np.arange(count) / count
        return scores

    def observe(self, reward: float) -> None:  # noqa: B027
        """Receive the `reward` of the last round. It is called only if `uses_reward` is set."""

    def label_weights(self, graph: Graph, nodes: np.ndarray, soft_labels: np.ndarray) -> np.ndarray:
        """Weight the acquired labels in the classifier's loss.

        Args:
            graph: The graph, without labels.
            nodes: The labelled nodes, of shape (labelled_count,).
            soft_labels: Their labels, of shape (labelled_count, class_count).

        Returns:
            Non-negative weights of shape (labelled_count,).
        """
        return np.ones(len(nodes))

    @property
    def has_label_weights(self) -> bool:
        """Whether `label_weights` is overridden."""
        return getattr(self.label_weights, "__func__", None) is not Agent.label_weights


class Scorer(Agent):
    """An agent that scores every node and selects the highest scores in the pool."""

    @abstractmethod
    def score(self, view: View) -> np.ndarray:
        """Score every node. Higher is preferred.

        Args:
            view: The current state.

        Returns:
            Scores of shape (node_count,).
        """

    def compute_scores(self, view: View) -> np.ndarray:
        return self.score(view)

    def select(self, view: View, n: int) -> np.ndarray:
        return view.pool[top(self.score(view)[view.pool], n, self.rng)]


@limit_threads()
def select_validated(agent: Agent, view: View, n: int) -> np.ndarray:
    """Call `agent.select`, and raise `InputError` unless it returns `n` integers."""
    nodes = np.asarray(agent.select(view, n))
    if nodes.shape != (n,) or nodes.dtype.kind not in "iu":
        raise InputError(
            f"{type(agent).__name__}.select must return {n} integers, "
            f"not an array of shape {nodes.shape} and type {nodes.dtype}."
        )
    return nodes


class Trainable(Agent):
    """An agent that trains on source graphs and is stored as settings and arrays.

    Attributes:
        environment: The id of the registered environment that `learn` is given.
        default_episodes: The length of a training if `learn` gets none.
        episodes_done: An agent that can resume stores this count in `arrays`, and `learn`
            continues from it.
        resumable_now: During `progress`: whether saving, loading and continuing now would equal
            an uninterrupted training.
    """

    environment: str = "alenv/BatchActiveLearning-v0"
    default_episodes: int = 310
    episodes_done: int = 0
    resumable_now: bool = False

    @property
    def env_arguments(self) -> dict[str, Any]:
        """Default arguments of the training environments, such as `states` or `classifier`."""
        return {}

    def resolve_episode_count(self, episodes: int | None, envs: Sequence[gymnasium.Env]) -> int:
        """Return `episodes`, or the default for `envs` if it is None.

        Raises:
            InputError: If `envs` is empty or `episodes` is not a positive integer.
        """
        if not envs:
            raise InputError("learn() requires one or more environments; got none.")
        episodes = self.default_episodes if episodes is None else episodes
        validate_integer("episodes", episodes, 1)
        return episodes

    @abstractmethod
    def learn(
        self,
        envs: Sequence[gymnasium.Env],
        episodes: int | None = None,
        seed: int = 0,
        progress: Progress | None = None,
    ) -> None:
        """Train the agent in place.

        Args:
            envs: One environment for each source graph.
            episodes: Total number of episodes, `episodes_done` included.
            seed: Determines the whole training.
            progress: Called after each episode with its row of the log.
        """

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """Return the JSON-serialisable constructor arguments that rebuild the agent untrained."""

    @abstractmethod
    def arrays(self) -> dict[str, np.ndarray]:
        """Return the learned state as named arrays."""

    @abstractmethod
    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        """Set the learned state from a result of `arrays`."""

    @classmethod
    def migrate_format_1(
        cls, settings: dict[str, Any], arrays: dict[str, np.ndarray]
    ) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Return the `settings` and `arrays` of a format 1 checkpoint in format 2."""
        return settings, arrays

    @classmethod
    def migrate_format_2(
        cls, settings: dict[str, Any], arrays: dict[str, np.ndarray]
    ) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Return the `settings` and `arrays` of a format 2 checkpoint in the current format."""
        return settings, arrays

    def save(self, folder: str | PathLike[str], training: Mapping[str, Any] | None = None) -> None:
        """Write a checkpoint atomically.

        Args:
            folder: The checkpoint directory. It is created if necessary.
            training: A JSON-serialisable record of how the agent was trained.
        """
        name = get_agent_name(type(self))
        Checkpoint(name, self.settings(), self.arrays(), dict(training or {})).write(Path(folder))

    @classmethod
    def load(cls, folder: str | PathLike[str], **changes: object) -> Self:
        """Load a checkpoint as an instance of this class.

        Args:
            folder: The checkpoint directory.
            **changes: Settings that replace the stored ones. `trust=True` allows a checkpoint
                from another machine to import the code that it names.

        Returns:
            The trained agent.

        Raises:
            InputError: If the checkpoint is missing, corrupt, untrusted or does not fit `changes`.
        """
        return Checkpoint.read(Path(folder)).build(cls, changes)
