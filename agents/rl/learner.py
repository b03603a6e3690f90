"""The base class of the built-in agents that train in the sampled environment where they can."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import gymnasium
import numpy as np

from alenv import IncrementalClassifier, Progress, Trainable, sampled_arguments

from .episodes import EpisodeRunner, SampledRunner, WholeGraphRunner

REFIT_COST_FACTOR = 8
"""The cost of a sampled episode whose classifier is refitted, relative to an incremental one."""
WHOLE_GRAPH_COST_FACTOR = 50
"""The cost of an episode on a whole graph, on the same scale."""


class EpisodeResults(Protocol):
    """One entry for each episode of a batch."""

    @property
    def returns(self) -> np.ndarray: ...

    @property
    def source_indices(self) -> np.ndarray: ...


class SampledLearner(Trainable):
    """A trainable agent whose default training takes about the same time in any environment."""

    resumes_exactly = True
    """Whether `arrays` holds all state of the training, the optimiser's included."""

    @property
    def env_arguments(self) -> dict[str, Any]:
        return {"reward": "soft"}

    def resolve_episode_count(self, episodes: int | None, envs: Sequence[gymnasium.Env]) -> int:
        count = super().resolve_episode_count(episodes, envs)
        return count if episodes is not None else count // self.estimate_episode_cost(envs)

    def estimate_episode_cost(self, envs: Sequence[gymnasium.Env]) -> int:
        """Return the divisor that `default_episodes` gets for training on `envs`."""
        if not (arguments := self.get_sampled_arguments(envs)):
            return WHOLE_GRAPH_COST_FACTOR
        return (
            1 if isinstance(arguments["classifier"], IncrementalClassifier) else REFIT_COST_FACTOR
        )

    def get_sampled_arguments(self, envs: Sequence[gymnasium.Env]) -> dict[str, Any] | None:
        """Return the arguments of the sampled environment, or None to train in `envs` itself."""
        return sampled_arguments(envs)

    def make_runner(
        self, envs: Sequence[gymnasium.Env], problem_count: int, group_size: int
    ) -> EpisodeRunner:
        """Create the runner of the training episodes.

        Args:
            envs: One environment for each source graph.
            problem_count: Groups in a batch of the sampled environment. On whole graphs a batch
                is one group.
            group_size: Episodes that share a problem.

        Returns:
            A runner on the sampled environment if `envs` allow it, else on the whole graphs.
        """
        if arguments := self.get_sampled_arguments(envs):
            return SampledRunner(arguments, problem_count, group_size, self.device.name)
        return WholeGraphRunner(envs, group_size)

    def report_episodes(
        self,
        batch: EpisodeResults,
        episode_limit: int,
        progress: Progress | None,
        columns: Mapping[str, float] | None = None,
    ) -> None:
        """Count and log a batch of episodes, up to `episode_limit` episodes in total.

        Args:
            batch: The returns and sources of the episodes.
            episode_limit: Episodes of the whole training.
            progress: Called once for each episode.
            columns: Further entries of every log row.
        """
        count = min(len(batch.returns), episode_limit - self.episodes_done)
        for index in range(count):
            self.episodes_done += 1
            self.resumable_now = self.resumes_exactly and index == count - 1
            if progress:
                row = {"source": batch.source_indices[index], "return": batch.returns[index]}
                progress({**row, **(columns or {})})
