"""What the Stable-Baselines3 agents share: acting, the training loop and the stored arrays."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from alenv import (
    InputError,
    Progress,
    View,
    limit_threads,
    list_agent_names,
    validate_boolean,
    validate_integer,
    validate_range,
)
from alenv.integrations.rounds import RoundAsEpisode
from alenv.integrations.sb3 import NodeAgent, NodeNetwork, SampledVecEnv
from alenv.integrations.shortlist import DEFAULT_SIZE, Shortlist

from ..learner import SampledLearner

MAX_SHORTLIST_SIZE = 4096
ORDERED_SHORTLIST_SIZE = 32
"""The default size of an ordered shortlist, whose later rows are rarely selected."""
MAX_BUFFER_BYTES = 2**28
GROUP_SIZE, MAX_PROBLEM_COUNT = 8, 8
TRAINING_BATCH_SIZE = 5
"""The default in training. A round's queries share one reward, so fewer give a clearer signal."""
MIN_BATCH_COUNT = 8
"""A short training runs fewer problems at once, so that it still has this many batches."""


class SB3Agent(SampledLearner):
    """Scores every pool node with a `NodeNetwork` that an SB3 algorithm trains from scratch.

    Args:
        states: The states that the network reads.
        shortlist: If given, it scores only this many nodes, which `by` draws.
        by: The name of the agent that draws shortlists.
        width: Size of the hidden layer.
        learning_rate: It falls linearly to 0. The default depends on the algorithm.
        deterministic: Whether to select the highest logit, or else to sample.
        teammates: Whether the states follow the pending queries of the round.

    Raises:
        InputError: If a setting is out of range, or `by` names no installed agent.
    """

    environment = "alenv/ActiveLearning-v0"
    default_episodes = 5000
    default_learning_rate: float
    initial_order_weight: float
    """On an ordered shortlist, training starts from this preference for early rows."""

    def __init__(
        self,
        states: str | Sequence[str] = "compact",
        shortlist: int | None = None,
        by: str = "random",
        width: int = 32,
        learning_rate: float | None = None,
        deterministic: bool = True,
        teammates: bool = True,
    ) -> None:
        # A checkpoint must be self-contained, so `by` may not name another one.
        if not isinstance(by, str) or by.partition("(")[0] not in list_agent_names():
            raise InputError(f"by must name an installed agent, such as 'entropy', not {by!r}.")
        if shortlist is None and by != "random":
            shortlist = ORDERED_SHORTLIST_SIZE
        if shortlist is not None:
            validate_integer("shortlist", shortlist, 2)
            if shortlist > MAX_SHORTLIST_SIZE:
                raise InputError(
                    f"shortlist must be at most {MAX_SHORTLIST_SIZE}, not {shortlist}."
                )
        validate_integer("width", width, 1)
        rate = self.default_learning_rate if learning_rate is None else learning_rate
        validate_range("learning_rate", rate, 1e-12, 1000)
        validate_boolean("deterministic", deterministic)
        validate_boolean("teammates", teammates)
        self.states, self.shortlist, self.by, self.teammates = states, shortlist, by, teammates
        self.width, self.learning_rate, self.deterministic = width, rate, deterministic
        self._order = None if by == "random" else self.initial_order_weight
        self._actor = NodeAgent.create_untrained(
            states, shortlist, by, deterministic, widths=[width], order=self._order
        )
        self._actor.teammates = teammates

    @property
    def env_arguments(self) -> dict[str, Any]:
        return super().env_arguments | {"states": self.states, "batch_size": TRAINING_BATCH_SIZE}

    def reset(self, view: View, rng: np.random.Generator) -> None:
        super().reset(view, rng)
        self._actor.reset(view, rng)

    def compute_scores(self, view: View) -> np.ndarray:
        """Return the network's logit of every node."""
        return self._actor.compute_scores(view)

    def select(self, view: View, n: int) -> np.ndarray:
        self._actor.rng = self.rng
        return self._actor.select(view, n)

    def get_sampled_arguments(self, envs: Sequence[gymnasium.Env]) -> dict[str, Any] | None:
        return None if self.shortlist else super().get_sampled_arguments(envs)

    @limit_threads()
    def learn(
        self,
        envs: Sequence[gymnasium.Env],
        episodes: int | None = None,
        seed: int = 0,
        progress: Progress | None = None,
    ) -> None:
        episodes = self.resolve_episode_count(episodes, envs)
        if any(env.get_wrapper_attr("states") != self._actor.states for env in envs):
            raise InputError(
                f"envs must be one or more environments made with states={self.states!r}."
            )
        vec_env = self._make_vec_env(envs, episodes)
        unwrapped_envs: list[Any] = [env.unwrapped for env in envs]
        query_counts = np.array(
            [unwrapped.budget - unwrapped.initial_labels for unwrapped in unwrapped_envs]
        )
        space: Any = vec_env.observation_space
        callback = _EpisodeCallback(self._network, episodes, progress)
        model = self._make_model(
            vec_env,
            steps=int(episodes / np.mean(1 / query_counts)),
            max_observations=MAX_BUFFER_BYTES
            // (4 * math.prod(space["nodes"].shape) + space["nodes"].shape[0]),
            round_size=max(unwrapped.batch_size for unwrapped in unwrapped_envs),
            learning_rate=lambda _: self.learning_rate * callback.remaining_fraction,
            policy_kwargs={
                "net_arch": [self.width],
                "activation_fn": torch.nn.Tanh,
                "order": self._order,
            },
            gamma=1.0,
            seed=seed % 2**32,
            device=self.device.name,
        )
        if any(array.any() for array in self.arrays().values()):
            # Trained before: continue from those weights.
            for network in _find_networks(model):
                network.load_state_dict(self._network.state_dict())
        # SB3's default logger would leave an empty directory behind.
        model.set_logger(Logger(None, []))
        model.learn(2**62, callback, log_interval=None)  # type: ignore[arg-type]

    def _make_vec_env(self, envs: Sequence[gymnasium.Env], episodes: int) -> VecEnv:
        if arguments := self.get_sampled_arguments(envs):
            problems = min(MAX_PROBLEM_COUNT, -(-episodes // (MIN_BATCH_COUNT * GROUP_SIZE)))
            return SampledVecEnv(problems * GROUP_SIZE, group=GROUP_SIZE, **arguments)
        # Shortlists give all graphs one observation space and one buffer size.
        shortlist_envs = [Shortlist(env, self.shortlist or DEFAULT_SIZE, self.by) for env in envs]
        return DummyVecEnv([lambda env=env: RoundAsEpisode(env) for env in shortlist_envs])  # type: ignore[misc]

    @abstractmethod
    def _make_model(
        self,
        env: VecEnv,
        steps: int,
        max_observations: int,
        round_size: int,
        **model_arguments: Any,
    ) -> BaseAlgorithm:
        """Create the algorithm for about `steps` queries, storing at most `max_observations`."""

    @property
    def _network(self) -> NodeNetwork:
        return self._actor.network

    def settings(self) -> dict[str, Any]:
        names = ("states", "shortlist", "by", "width", "learning_rate", "deterministic")
        return {name: getattr(self, name) for name in (*names, "teammates")}

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: value.numpy().copy() for name, value in self._network.state_dict().items()}

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        self._network.load_state_dict({name: torch.tensor(value) for name, value in arrays.items()})

    @classmethod
    def migrate_format_1(
        cls, settings: dict[str, Any], arrays: dict[str, np.ndarray]
    ) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return settings | {"teammates": False}, arrays


def _find_networks(model: BaseAlgorithm) -> list[NodeNetwork]:
    """Return the model's networks; the one that selects actions comes first."""
    return [part for part in model.policy.modules() if isinstance(part, NodeNetwork)]


class _EpisodeCallback(BaseCallback):
    """Logs each episode and stops after the last, since an oracle's prices set their lengths."""

    def __init__(
        self, actor_network: NodeNetwork, episodes: int, progress: Progress | None
    ) -> None:
        super().__init__()
        self.actor_network, self.progress = actor_network, progress
        self.episodes, self.episodes_done = episodes, 0

    @property
    def remaining_fraction(self) -> float:
        return 1 - self.episodes_done / self.episodes

    def _on_step(self) -> bool:
        finished = [pair for pair in enumerate(self.locals["infos"]) if "episode" in pair[1]]
        if finished:
            self.actor_network.load_state_dict(_find_networks(self.model)[0].state_dict())
        for env_index, info in finished[: self.episodes - self.episodes_done]:
            self.episodes_done += 1
            if self.progress:
                row = {"source": info.get("source", env_index), "return": info["episode"]["r"]}
                row |= {key: info[key] for key in ("val_accuracy", "replaced")}
                loss = self.logger.name_to_value.get("train/loss")
                self.progress(row if loss is None else row | {"loss": float(loss)})
        return self.episodes_done < self.episodes
