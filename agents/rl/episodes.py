"""Run groups of training episodes, in the sampled environment or on whole graphs.

A learner supplies an `Actor` and iterates over `EpisodeRunner.run`, so it has one training loop
whichever runner it gets. Shapes below use `*batch` for `(episode_count,)` in the sampled
environment and `()` on a whole graph.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import gymnasium
import numpy as np

from alenv import SAMPLED_ENV_ID, Agent, Graph, View, rollout, to_numpy

from .._shared import Array, select_sequentially

MAX_SEED = 2**62
"""Training seeds stay below this value; evaluation during training uses seeds from 2**63."""


class Actor[Record](Protocol):
    """The exploring policy of a learner, which records what the learner's update needs."""

    def begin_episodes(self, view: View, source_indices: np.ndarray) -> None:
        """Start one episode for each entry of `source_indices`, of shape (episode_count,)."""

    def select_query(self, view: View, is_active: np.ndarray) -> Array:
        """Return one node for each episode, of shape `batch`. Inactive episodes ignore theirs."""

    def finish_round(
        self, view: View, next_round_size: np.ndarray, is_finished: np.ndarray
    ) -> Record:
        """Return a record with a leading axis of episodes; the rows in `is_finished` are used."""


class RoundGroups[Record](NamedTuple):
    """Completed rounds. Row t holds one round as each episode of one group ran it.

    Attributes:
        records: Results of `Actor.finish_round`.
        indices: Rows of the concatenated `records`, of shape (round_count, group_size). It is -1
            where an episode ended before that round.
        rewards: The reward of each round, with the shape of `indices`, as have the rest.
        label_counts: Labels acquired before the round.
        source_indices: Index of the source graph.
    """

    records: list[Record]
    indices: np.ndarray
    rewards: np.ndarray
    label_counts: np.ndarray
    source_indices: np.ndarray


class EpisodeRunner(ABC):
    """Runs one batch of episodes for each call of `run`.

    Attributes:
        returns: The return of each episode of the last batch.
        source_indices: The source graph of each episode of the last batch.
        source_graphs: The graphs that problems are sampled from; empty on whole graphs.
    """

    source_graphs: Sequence[Graph] = ()
    returns: np.ndarray
    source_indices: np.ndarray

    @abstractmethod
    def run[Record](
        self, actor: Actor[Record], episodes_done: int, rng: np.random.Generator
    ) -> Iterator[RoundGroups[Record]]:
        """Run a batch of episodes, and yield rounds once their whole group has completed them.

        Args:
            actor: Selects the queries.
            episodes_done: Episodes of the training so far, which select the next source graph.
            rng: Draws the seed of the batch.
        """


class SampledRunner(EpisodeRunner):
    """Steps all groups at once, and forks each after a round so that its episodes share a state.

    On any `device` but "cpu" the environment has tensor output and the actor's view holds tensors.
    Only arrays with one entry for each episode are then copied to the host.
    """

    def __init__(
        self, arguments: Mapping[str, Any], problem_count: int, group_size: int, device: str
    ) -> None:
        self._envs = make_sampled_envs(
            arguments, problem_count, group_size, device, device != "cpu"
        )
        self.source_graphs = arguments["graphs"]

    def run[Record](
        self, actor: Actor[Record], episodes_done: int, rng: np.random.Generator
    ) -> Iterator[RoundGroups[Record]]:
        envs = self._envs
        _, info = envs.reset(seed=int(rng.integers(MAX_SEED)))
        self.returns, self.source_indices = np.zeros(envs.num_envs), to_numpy(info["source"])
        actor.begin_episodes(envs.view, self.source_indices)
        while (is_active := to_numpy(envs.round_size) > 0).any():
            previous_info = info
            _, rewards, is_terminated, _, info = envs.step(actor.select_query(envs.view, is_active))
            is_finished = to_numpy((info["round"] > previous_info["round"]) | is_terminated)
            if is_finished.any():
                self.returns += (rewards := to_numpy(rewards))
                record = actor.finish_round(envs.view, to_numpy(envs.round_size), is_finished)
                indices = np.flatnonzero(is_finished).reshape(-1, envs.group)
                columns = rewards, to_numpy(previous_info["labels"]), self.source_indices
                yield RoundGroups([record], indices, *(column[indices] for column in columns))
                _, info = envs.fork(True if is_finished.all() else is_finished[:: envs.group])


def make_sampled_envs(
    arguments: Mapping[str, Any], problem_count: int, group_size: int, device: str, tensors: bool
) -> Any:
    """Create the unwrapped sampled vector environment, with `problem_count` groups of episodes."""
    # Policies read the states from the view, so the observation needs none.
    arguments = {**arguments, "states": [], "autoreset_mode": "Disabled", "group": group_size}
    if tensors:
        arguments |= {"output_format": "torch", "device": device}
    return gymnasium.make_vec(SAMPLED_ENV_ID, problem_count * group_size, **arguments).unwrapped


class WholeGraphRunner(EpisodeRunner):
    """Runs one group on one environment, through its wrappers.

    The episodes of the group share a seed. They cannot be forked, so their states diverge after
    the first round.
    """

    def __init__(self, envs: Sequence[gymnasium.Env], group_size: int) -> None:
        self._envs, self._group_size = envs, group_size

    def run[Record](
        self, actor: Actor[Record], episodes_done: int, rng: np.random.Generator
    ) -> Iterator[RoundGroups[Record]]:
        source_index = episodes_done // self._group_size % len(self._envs)
        env, seed = self._envs[source_index], int(rng.integers(MAX_SEED))
        unwrapped: Any = env.unwrapped
        records, rows = [], []
        for episode in range(self._group_size):
            rounds = rollout(env, _ActorAgent(actor, source_index), seed)
            label_count = next(rounds).info["labels"]
            for round_index, (_, reward, info) in enumerate(rounds):
                next_round_size = np.array(unwrapped.round_size)
                records.append(actor.finish_round(unwrapped.view, next_round_size, np.array(True)))
                rows.append((round_index, episode, label_count, reward))
                label_count = info["labels"]
        round_indices, episodes, label_counts, rewards = map(np.array, zip(*rows, strict=True))
        indices = np.full((round_indices.max() + 1, self._group_size), -1)
        indices[round_indices, episodes] = np.arange(len(records))
        columns = rewards, label_counts, np.full(len(records), source_index)
        groups = RoundGroups(
            records, indices, *(column[indices] * (indices >= 0) for column in columns)
        )
        self.returns = groups.rewards.sum(axis=0)
        self.source_indices = np.full(self._group_size, source_index)
        yield groups


class _ActorAgent(Agent):
    """Adapts an `Actor` to `rollout`."""

    def __init__(self, actor: Actor[Any], source_index: int) -> None:
        self._actor, self._source_index = actor, source_index

    def reset(self, view: View, rng: np.random.Generator) -> None:
        self._actor.begin_episodes(view, np.array([self._source_index]))

    def select(self, view: View, n: int) -> np.ndarray:
        return select_sequentially(
            view, n, lambda state: self._actor.select_query(state, np.array(True))
        )
