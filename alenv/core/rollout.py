"""The rollout: the only loop that runs an agent in an environment."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from alenv.core.agent import Agent, select_validated
from alenv.utils.threads import limit_threads


class Round(NamedTuple):
    """The result of one round."""

    picks: np.ndarray
    """The nodes that the agent selected. Round 0, the reset, has none."""
    reward: float
    """The sum of the rewards of the round's steps."""
    info: dict[str, Any]
    """The `info` of the round's last step."""


def rollout(env: gymnasium.Env, agent: Agent, seed: int) -> Iterator[Round]:
    """Run one episode.

    Args:
        env: Any alenv environment whose actions are nodes. It is stepped through its wrappers.
        agent: Selects the queries of each round.
        seed: Seeds the environment and the agent.

    Yields:
        A `Round` after the reset and after each round, while `env` is in that state.

    Raises:
        InputError: The agent does not support the task, or returns the wrong number of nodes.
    """
    core: Any = env.unwrapped
    core.task.validate_supported(agent.tasks, f"The agent {type(agent).__name__}")
    options = {"label_weights": agent.label_weights} if agent.has_label_weights else None
    _, info = env.reset(seed=seed, options=options)
    with limit_threads():
        agent.reset(core.view, np.random.default_rng([seed, 1]))
    yield Round(np.empty(0, np.int64), 0.0, info)
    is_done = False
    while not is_done:
        queries = select_validated(agent, core.view, core.round_size).astype(np.int64)
        # Recorded actions must all have one shape, so a short last round repeats its queries.
        action_shape, round_reward = env.action_space.shape, 0.0
        for action in [np.resize(queries, action_shape)] if action_shape else queries:
            _, reward, terminated, truncated, info = env.step(action)
            round_reward += float(reward)
            if is_done := terminated or truncated:
                break
        if agent.uses_reward:
            agent.observe(round_reward)
        yield Round(queries, round_reward, info)
