"""Minari: an agent's episodes as an offline data set."""

from typing import TYPE_CHECKING, Any

import gymnasium

from alenv.core.registry import AgentLike, get_display_name, make_agent, needs_training
from alenv.core.rollout import rollout
from alenv.envs.episode import EpisodeEnv
from alenv.envs.observation import Observation
from alenv.integrations.extras import import_extra
from alenv.utils.errors import InputError, validate_integer

if TYPE_CHECKING:
    from minari import MinariDataset


def record(
    env: gymnasium.Env,
    agent: AgentLike,
    dataset_id: str,
    episodes: int = 10,
    seed: int = 0,
    **metadata: object,
) -> "MinariDataset":
    """Run an agent and store its episodes as a Minari data set.

    Args:
        env: A registered alenv environment whose actions are nodes. It can be recovered from the
            data set if its arguments are JSON-serialisable: names and paths, not objects.
        agent: Anything that `make_agent` takes, already trained if it is trainable.
        dataset_id: A new Minari id, such as `cora/entropy-v0`.
        episodes: Number of episodes.
        seed: The seed of the first episode; later ones count up from it.
        **metadata: Arguments of Minari's `create_dataset`, such as `author`.

    Returns:
        The stored data set.

    Raises:
        InputError: If the id is invalid or in use, or the agent cannot act in `env`.
    """
    minari = import_extra("minari", "minari")
    validate_integer("episodes", episodes, 1)
    validate_integer("seed", seed, 0)
    unwrapped, policy, name = env.unwrapped, make_agent(agent), get_display_name(agent)
    if not isinstance(unwrapped, EpisodeEnv) or env.action_space is not unwrapped.action_space:
        raise InputError("record takes an alenv environment whose actions are nodes: no Shortlist.")
    if needs_training(agent, policy):
        raise InputError(f"{name} must be trained first: give a checkpoint from `alenv train`.")
    if policy.oracle and not (env.spec and "oracle" in env.spec.kwargs):
        raise InputError(f"{name} needs an environment made with oracle={policy.oracle!r}.")
    # Minari would find these two errors only after the last episode.
    try:
        minari.dataset.minari_dataset.parse_dataset_id(dataset_id)
    except ValueError, TypeError:
        raise InputError(
            f"{dataset_id!r} is not a Minari id. Use one like 'cora/mab-v0'."
        ) from None
    if minari.storage.get_dataset_path(dataset_id).exists():
        raise InputError(f"The data set {dataset_id} exists. Give another version, or delete it.")
    if policy.has_label_weights:
        env = WeighLabels(env, agent)
    collector = minari.DataCollector(env, record_infos=True)
    for episode in range(episodes):
        list(rollout(_WithoutOptions(collector), policy, seed + episode))
    default_metadata = {
        "algorithm_name": name,
        "description": f"{name} on {unwrapped.view.graph.name}",
    }
    return collector.create_dataset(dataset_id, **default_metadata | metadata)


class _WithoutOptions(gymnasium.Wrapper):
    """Minari stores reset options and cannot store a function. `WeighLabels` gives it instead."""

    def reset(
        self, *, seed: int | None = None, options: object = None
    ) -> tuple[Observation, dict[str, Any]]:
        return self.env.reset(seed=seed)


class WeighLabels(gymnasium.Wrapper, gymnasium.utils.RecordConstructorArgs):
    """Fit the classifier with an agent's `label_weights`, in the recovered environment too.

    Stored data sets name this class, so its import path must not change.

    Args:
        env: An alenv environment.
        agent: Anything that `make_agent` takes.
    """

    def __init__(self, env: gymnasium.Env, agent: AgentLike) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self, agent=agent)
        super().__init__(env)
        self._reset_options = {"label_weights": make_agent(agent).label_weights}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Start an episode with this `seed`, and add the agent's `label_weights` to `options`."""
        return self.env.reset(seed=seed, options=self._reset_options | (options or {}))
