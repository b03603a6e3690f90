"""Models trained with Stable-Baselines3, as agents."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any, Self

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.utils import ConstantSchedule
from stable_baselines3.dqn.policies import DQNPolicy

from alenv.core.agent import Agent, top
from alenv.core.node_features import StateSpec, expand_states, resolve_state
from alenv.core.registry import AgentLike
from alenv.core.view import View
from alenv.envs.observation import DEFAULT_WIDTHS, Observation, ObservationSpec
from alenv.integrations import NODE_KEYS
from alenv.integrations.sb3.policies import (
    DEFAULT_HIDDEN_WIDTHS,
    NodeNetwork,
    concatenate_node_columns,
)
from alenv.integrations.shortlist import ShortlistAgent
from alenv.utils import defaults
from alenv.utils.errors import InputError


class _PolicyAgent(ShortlistAgent):
    neighbour_count = 0
    observation_widths: Mapping[str, int] = {}
    """The `observation_keys` that the policy was trained with."""

    def __init__(
        self,
        network: Any,
        states: str | Sequence[StateSpec] = defaults.STATES,
        shortlist: int | None = None,
        by: AgentLike = "random",
        deterministic: bool = True,
    ) -> None:
        super().__init__(shortlist, by)
        self.network, self.deterministic = network, deterministic
        self.states = expand_states(states)
        for state in self.states:
            resolve_state(state)

    def _observe(self, view: View) -> Observation:
        def make_spec() -> ObservationSpec:
            spec = ObservationSpec(
                view.task, self.states, self.neighbour_count, self.observation_widths
            )
            if self.observation_widths:
                spec.validate_widths(view.num_classes, len(view.graph.metapaths))
            return spec

        return view.get_or_compute((self, "observation spec"), make_spec).observe(view)

    def _select_best(self, logits: np.ndarray, is_available: np.ndarray) -> int:
        # The highest logit under Gumbel noise is a sample.
        noise = 0 if self.deterministic else self.rng.gumbel(size=len(logits))
        return top(np.where(is_available, logits + noise, -np.inf), 1, self.rng)[0]


class NodeAgent(_PolicyAgent):
    """Selects as a per-node policy does, on a graph of any size.

    It takes a `NodeNetwork` as `network`, then the `states`, `shortlist`, `by` and `deterministic`
    of `as_agent`.
    """

    network: NodeNetwork
    teammates = True
    """Whether the states follow the round's earlier queries, as they do in the environments."""

    @classmethod
    def create_untrained(
        cls,
        states: str | Sequence[StateSpec],
        shortlist: int | None = None,
        by: AgentLike = "random",
        deterministic: bool = True,
        *,
        widths: Sequence[int] = DEFAULT_HIDDEN_WIDTHS,
        order: float | None = None,
    ) -> Self:
        """Create an agent with zero weights, which selects at random until others are loaded.

        `states`, `shortlist`, `by` and `deterministic` are as in `as_agent`, and `widths` and
        `order` as in `NodeNetwork`.
        """
        with torch.random.fork_rng([]):
            network = NodeNetwork(2 * len(expand_states(states)), widths, order=order)
        for weights in network.parameters():
            torch.nn.init.zeros_(weights)
        return cls(network, states, shortlist, by, deterministic)

    def compute_scores(self, view: View) -> np.ndarray:
        """Return the logits (node_count,) in `view`, without the term for a shortlist's order."""
        return self._compute_node_logits(view, slice(None), use_order=False)

    def select_index(self, view: View, nodes: np.ndarray) -> int:
        logits = self._compute_node_logits(view, nodes, use_order=True)
        return self._select_best(logits, view.mask[nodes])

    @torch.no_grad()
    def _compute_node_logits(
        self, view: View, nodes: np.ndarray | slice, use_order: bool
    ) -> np.ndarray:
        def get_columns() -> np.ndarray:
            tensors = {key: torch.tensor(array) for key, array in self._observe(view).items()}
            return concatenate_node_columns(tensors).numpy()

        rows = (get_columns() if self.teammates else view.get_or_compute(self, get_columns))[nodes]
        inputs = torch.tensor(rows), torch.tensor(view.progress)
        return self.network.compute_scores(*inputs, use_order).numpy()


class _StockAgent(_PolicyAgent):
    """Gives any other policy the observations that it was trained on, one query at a time."""

    normaliser: Any = None

    def select_index(self, view: View, nodes: np.ndarray) -> int:
        observation, rows = self._observe(view), nodes
        if self.shortlist_sampler:
            observation = self.shortlist_sampler.restrict_observation(observation, nodes)
            rows = np.arange(len(nodes))
        mask = observation["action_mask"]
        if (row_count := self.network.observation_space["action_mask"].shape[0]) != len(mask):
            raise InputError(
                f"This model has {row_count} rows, and {view.graph.name} has {len(mask)} "
                "nodes. To change graphs, train with NodePolicy or on a Shortlist. If it was "
                f"trained on one and then loaded, say so: as_agent(model, shortlist={row_count})."
            )
        step = len(view.pending)
        # A policy of the batch environment sees the start of the round alone.
        if not self.network.action_space.shape or not step:
            self._round_logits = self._compute_logits(observation)
        return self._select_best(
            self._round_logits[step % len(self._round_logits), rows], view.mask[nodes]
        )

    @torch.no_grad()
    def _compute_logits(self, observation: dict[str, np.ndarray]) -> np.ndarray:
        """Return logits with one row for each query of an action."""
        width, policy = len(observation["action_mask"]), self.network
        if self.normaliser:
            observation = self.normaliser.normalize_obs(observation)
        tensors = policy.obs_to_tensor(observation)[0]
        if isinstance(policy, DQNPolicy):
            return policy.q_net(tensors).numpy()
        features = policy.pi_features_extractor({k: part.float() for k, part in tensors.items()})
        logits = policy.action_net(policy.mlp_extractor.forward_actor(features))
        return logits.reshape(-1, width).numpy()


def as_agent(
    model: BaseAlgorithm,
    states: str | Sequence[StateSpec] | None = None,
    shortlist: int | None = None,
    by: AgentLike | None = None,
    deterministic: bool = True,
) -> Agent:
    """Copy the policy of a PPO, A2C, DQN or MaskablePPO model into an agent.

    `states`, `shortlist` and `by` default to those of the model's environment. A model that was
    loaded without one needs the values that it was trained with, unless they are the defaults.

    Args:
        model: Trained on alenv's Dict observation.
        states: The states of the observation.
        shortlist: The `size` of the `Shortlist` wrapper, if there was one.
        by: The agent that drew the shortlists.
        deterministic: Whether to take the highest logit, or else to sample.

    Returns:
        An agent that selects only pool nodes.

    Raises:
        InputError: If the model's observation does not match these arguments.
    """
    parts: Any = getattr(getattr(model, "observation_space", None), "spaces", {})
    if set(parts) - {"neighbours", *DEFAULT_WIDTHS} != {"nodes", "action_mask", "progress"}:
        raise InputError("as_agent takes an SB3 model trained on alenv's own Dict observation.")
    env = model.get_env()
    if states is None:
        states = defaults.STATES if env is None else env.get_attr("states", 0)[0]
    if env is not None and env.has_attr("shortlist_sampler"):
        shortlist_sampler = env.get_attr("shortlist_sampler", 0)[0]
        shortlist, by = shortlist or shortlist_sampler.size, by or shortlist_sampler.agent
    if (columns := parts["nodes"].shape[1]) != 2 * len(expand_states(states)):
        raise InputError(
            f"The model reads {columns} columns, and the states {states!r} give "
            f"{2 * len(expand_states(states))}. Pass the states that it was trained with."
        )
    if model.policy_kwargs.get("order") is not None and shortlist is None:
        raise InputError("This policy reads the order of a shortlist. Pass `shortlist` and `by`.")
    # A policy that has just been trained holds tensors that cannot be copied, so build another.
    with torch.random.fork_rng([]):
        spaces = model.observation_space, model.action_space
        policy = model.policy_class(*spaces, ConstantSchedule(0), **model.policy_kwargs)
    policy.load_state_dict(model.policy.state_dict())
    policy.set_training_mode(False)
    agent_arguments = states, shortlist, by or "random", deterministic
    normaliser = model.get_vec_normalize_env()
    normalised = normaliser is not None and normaliser.norm_obs
    networks = [part for part in policy.modules() if isinstance(part, NodeNetwork)]
    agent: _PolicyAgent
    if networks and not normalised:
        agent = NodeAgent(networks[0], *agent_arguments)
    else:
        agent = _StockAgent(policy, *agent_arguments)
        agent.normaliser = deepcopy(normaliser)
    # `metapath_neighbours` has the shape (width, node_count, neighbour_count).
    agent.observation_widths = {
        key: parts[key].shape[1 if key in NODE_KEYS else 0]
        for key in DEFAULT_WIDTHS
        if key in parts
    }
    agent.neighbour_count = parts["neighbours"].shape[1] if "neighbours" in parts else 0
    return agent
