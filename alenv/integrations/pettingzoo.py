"""PettingZoo: b cooperating agents with a shared reward, as MetRA formulates a round."""

from copy import deepcopy
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
from gymnasium import spaces

from alenv.datasets import GraphLike
from alenv.envs.batch import BatchActiveLearningEnv
from alenv.envs.observation import Observation
from alenv.envs.settings import SharedArguments
from alenv.envs.single import parse_discrete_action
from alenv.integrations.extras import import_extra
from alenv.utils.errors import InputError

if TYPE_CHECKING:
    from pettingzoo import ParallelEnv
else:
    ParallelEnv = import_extra("pettingzoo", "pettingzoo").ParallelEnv


class PickersEnv(ParallelEnv):
    """The agents `picker_0` to `picker_<b-1>` each select one node of a round.

    Each has the action space `Discrete(node_count)`. Duplicate nodes are replaced and counted. A
    short last round takes the actions of the first `core.round_size` agents. Observation, reward
    and termination are those of `core` for every agent, and agents share the arrays of one step.

    Args:
        graph: Anything that `load_graph` takes.
        inductive: Whether the validation and test nodes are hidden.
        **arguments: Further arguments of `alenv/BatchActiveLearning-v0`.

    Attributes:
        core: The underlying batch environment.
    """

    metadata = BatchActiveLearningEnv.metadata | {"name": "alenv_pickers_v0"}

    def __init__(
        self,
        graph: GraphLike = "synthetic",
        *,
        inductive: bool = False,
        **arguments: Unpack[SharedArguments],
    ) -> None:
        self.core = BatchActiveLearningEnv(graph, inductive=inductive, **arguments)
        self.render_mode = self.core.render_mode
        self.possible_agents = [f"picker_{index}" for index in range(self.core.batch_size)]
        self.agents: list[str] = []
        self.observation_spaces = dict.fromkeys(self.possible_agents, self.core.observation_space)
        self.action_spaces = {
            agent: spaces.Discrete(self.core.num_nodes) for agent in self.possible_agents
        }
        self.state_space = deepcopy(self.core.observation_space["nodes"])  # type: ignore[index]

    def observation_space(self, agent: str) -> spaces.Space[Observation]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Discrete:
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Observation], dict[str, dict[str, Any]]]:
        """Pass `seed` and `options` to `core`, and return each agent's observation and info."""
        observation, info = self.core.reset(seed=seed, options=options)
        self.agents = self.possible_agents.copy()
        return self._copy_for_each_agent(observation), self._copy_for_each_agent(info)

    def step(self, actions: dict[str, int]) -> tuple[dict[str, Any], ...]:
        """Run one round.

        Args:
            actions: The row of a node, for each of the first `core.round_size` agents.

        Returns:
            Five dicts by agent: the observation, reward, terminated, truncated and info.

        Raises:
            InputError: If an action is missing, or is not a row.
        """
        acting_agents = self.agents[: self.core.round_size]
        if missing := [agent for agent in acting_agents if agent not in actions]:
            raise InputError(f"This round needs an action from {', '.join(missing)}.")
        nodes = np.array(
            [parse_discrete_action(actions[agent]) for agent in acting_agents], np.int64
        )
        observation, *outcome, info = self.core.step(nodes)
        reward, terminated, truncated = (dict.fromkeys(self.agents, part) for part in outcome)
        result = (
            self._copy_for_each_agent(observation),
            reward,
            terminated,
            truncated,
            self._copy_for_each_agent(info),
        )
        if not self.core.round_size:
            self.agents = []
        return result

    def state(self) -> np.ndarray:
        """Return the node states, of shape (node_count, column_count), for a centralised critic."""
        return self.core.view.columns(self.core.states).copy()

    def render(self) -> str | np.ndarray | None:
        return self.core.render()

    def _copy_for_each_agent(self, content: dict[str, Any]) -> dict[str, dict[str, Any]]:
        return {agent: content.copy() for agent in self.agents}


parallel_env = PickersEnv
"""The name that PettingZoo's conventions expect."""
