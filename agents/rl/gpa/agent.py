"""The agent: REINFORCE on source graphs, then greedy selection on any graph."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import gymnasium
import numpy as np
import torch
from torch import Tensor

from alenv import (
    Graph,
    Progress,
    View,
    advantages,
    limit_threads,
    to_numpy,
    validate_integer,
    validate_range,
)

from ..._shared import Array, match_array_type, select_greedily
from ..episodes import RoundGroups
from ..learner import SampledLearner
from .network import build_states, compute_logits, get_scaled_degrees, initialise_weights


@dataclass(eq=False)
class GPA(SampledLearner):
    """A two-layer GCN policy on degree, entropy and disagreement with neighbours.

    Attributes:
        width: Dimension of the hidden layers.
        learning_rate: Of Adam; the authors' value. Here it falls linearly to 0.
        problems: Sampled problems in a batch.
        group: Episodes that run each round of a problem. Their mean reward is the baseline.
    """

    width: int = 8
    learning_rate: float = 0.01
    problems: int = 4
    group: int = 8

    default_episodes = 1000
    resumes_exactly = False

    def __post_init__(self) -> None:
        for name, minimum in (("width", 1), ("problems", 1), ("group", 2)):
            validate_integer(name, getattr(self, name), minimum)
        validate_range("learning_rate", self.learning_rate, 0, 1000)
        self.weights = initialise_weights(self.width, np.random.default_rng([0, 0]))

    def compute_scores(self, view: View) -> np.ndarray:
        """Return the policy's logit of every node."""
        return compute_logits(
            self.weights, view, build_states(view, get_scaled_degrees(view.graph))
        )

    def select(self, view: View, n: int) -> np.ndarray:
        return select_greedily(self, view, n)

    @limit_threads()
    @torch.inference_mode(False)
    @torch.enable_grad()
    def learn(
        self,
        envs: Sequence[gymnasium.Env],
        episodes: int | None = None,
        seed: int = 0,
        progress: Progress | None = None,
    ) -> None:
        validate_integer("seed", seed, 0)
        episodes = self.resolve_episode_count(episodes, envs)
        rng = np.random.default_rng([seed, self.episodes_done])
        if not self.episodes_done:
            self.weights = initialise_weights(self.width, rng)
        weights = {
            name: torch.tensor(w, device=self.device.name, requires_grad=True)
            for name, w in self.weights.items()
        }
        optimiser = torch.optim.Adam(weights.values())
        runner = self.make_runner(envs, self.problems, self.group)
        actor = _SamplingActor(weights, runner.source_graphs, rng)
        while (first := self.episodes_done) < episodes:
            optimiser.param_groups[0]["lr"] = self.learning_rate * (1 - first / episodes)
            for groups in runner.run(actor, first, rng):
                optimiser.zero_grad()
                compute_reinforce_loss(groups).backward()
                optimiser.step()
            self.weights = {name: w.numpy(force=True).copy() for name, w in weights.items()}
            self.report_episodes(runner, episodes, progress)

    @property
    def env_arguments(self) -> dict[str, Any]:
        """In training the classifier is refitted after every query, as in the authors' code."""
        return super().env_arguments | {"batch_size": 1}

    def settings(self) -> dict[str, Any]:
        return asdict(self)

    def arrays(self) -> dict[str, np.ndarray]:
        return self.weights | {"episodes_done": np.array(self.episodes_done)}

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        if any(arrays[name].shape != array.shape for name, array in self.weights.items()):
            raise ValueError("`width` must keep its training value.")
        self.weights = {name: arrays[name] for name in self.weights}
        self.episodes_done = arrays["episodes_done"].item()


def compute_reinforce_loss(groups: RoundGroups[Tensor]) -> Tensor:
    """Return minus the mean of advantage times the log-probability of a round's queries."""
    is_valid = groups.indices >= 0
    log_probabilities = torch.cat(groups.records)[groups.indices[is_valid]]
    weights = match_array_type(advantages(groups.rewards, is_valid)[is_valid], log_probabilities)
    return -(weights * log_probabilities).mean()


class _SamplingActor:
    """Samples queries from the policy, and records the log-probability of each round."""

    def __init__(
        self, weights: Mapping[str, Tensor], sources: Sequence[Graph], rng: np.random.Generator
    ) -> None:
        self._weights, self._rng = weights, rng
        self._source_degrees = list(map(get_scaled_degrees, sources))
        self._device = weights["head"].device

    def begin_episodes(self, view: View, source_indices: np.ndarray) -> None:
        self._log_probability = torch.zeros(len(source_indices), device=self._device)
        if view.mask.ndim == 1:
            self._degrees = get_scaled_degrees(view.graph)
            return
        # A sampled problem keeps few edges, so degrees come from its rows in the source graph.
        problem: Any = view.problem
        episodes = zip(source_indices, to_numpy(problem.rows), strict=True)
        degrees = np.stack([self._source_degrees[source][rows] for source, rows in episodes])
        self._degrees = match_array_type(degrees, view.mask)

    def select_query(self, view: View, is_active: np.ndarray) -> Array:
        # A finished episode may have an empty pool, and its query is ignored.
        is_masked = ~view.mask & match_array_type(is_active[..., None], view.mask)
        states, is_masked, noise = (
            torch.as_tensor(array, device=self._device)
            for array in (
                build_states(view, self._degrees),
                is_masked,
                self._rng.gumbel(size=is_masked.shape),
            )
        )
        logits = compute_logits(self._weights, view, states).masked_fill(is_masked, -torch.inf)
        log_policy = logits.log_softmax(-1)
        # The argmax under Gumbel noise is a sample from the softmax.
        nodes = (log_policy.detach() + noise).argmax(-1, keepdim=True)
        self._log_probability = self._log_probability + log_policy.gather(-1, nodes)[..., 0]
        return match_array_type(nodes[..., 0], view.mask)

    def finish_round(
        self, view: View, next_round_size: np.ndarray, is_finished: np.ndarray
    ) -> Tensor:
        # An update may follow, which invalidates the graphs of rounds that are still open.
        record = self._log_probability
        self._log_probability = torch.zeros_like(record)
        return record
