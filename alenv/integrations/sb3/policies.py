"""Per-node policies: one scorer shared by all rows, a pooled critic, the mask applied inside.

No parameter depends on the number of rows, so `set_parameters` carries them to any graph.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from gymnasium import spaces
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, create_mlp
from stable_baselines3.dqn.policies import DQNPolicy, QNetwork
from torch import Tensor, nn

from alenv.integrations import NODE_KEYS
from alenv.utils.errors import InputError

DEFAULT_HIDDEN_WIDTHS = (32,)
UNIFORM_MEAN, UNIFORM_STD = 0.5, 12**-0.5
MASKED_LOGIT = -1e8
"""Finite, because an entropy multiplies it by zero."""


class NodeNetwork(nn.Module):
    """Computes a score for each node and a value for the whole observation.

    Args:
        columns: The width of `concatenate_node_columns`.
        widths: Sizes of the hidden layers.
        activation: Their activation function.
        order: For an ordered shortlist, the initial weight of a preference for early rows.
    """

    def __init__(
        self,
        columns: int,
        widths: Sequence[int] = DEFAULT_HIDDEN_WIDTHS,
        activation: type[nn.Module] = nn.Tanh,
        order: float | None = None,
    ) -> None:
        super().__init__()
        self.order = None if order is None else nn.Parameter(torch.tensor([float(order)]))
        # A linear term learns from far fewer rewards than the hidden layers need.
        self.linear = nn.Linear(columns, 1, bias=False)
        self.scorer = nn.Sequential(*create_mlp(columns + 1, 1, list(widths), activation))
        self.critic = nn.Sequential(*create_mlp(2 * columns + 2, 1, list(widths), activation))
        for output_layer in (self.linear, self.scorer[-1], self.critic[-1]):
            BasePolicy.init_weights(output_layer, gain=0.01)

    def compute_scores(self, nodes: Tensor, spent: Tensor, use_order: bool = True) -> Tensor:
        """Score each node.

        Args:
            nodes: Shape (*batch, node_count, columns).
            spent: Shape (*batch,): the share of the budget that is spent.
            use_order: Whether to add the preference for early rows, if there is one.

        Returns:
            Scores of shape (*batch, node_count).
        """
        rows = _standardise(nodes)
        spent = spent[..., None, None].expand(*nodes.shape[:-1], 1)
        scores = (self.linear(rows) + self.scorer(torch.cat([rows, spent], -1))).squeeze(-1)
        if self.order is None or not use_order:
            return scores
        log_ranks = torch.arange(scores.shape[-1], device=scores.device).log1p()
        return scores - self.order * (log_ranks - log_ranks.mean())

    def compute_logits(self, observation: dict[str, Tensor]) -> Tensor:
        """Return the scores (*batch, node_count) of `observation`; `MASKED_LOGIT` if masked."""
        scores = self.compute_scores(
            concatenate_node_columns(observation), observation["progress"][..., 0]
        )
        return scores.masked_fill(observation["action_mask"] == 0, MASKED_LOGIT)

    def compute_value(self, observation: dict[str, Tensor]) -> Tensor:
        """Return the value of `observation`, of shape (*batch, 1).

        It is a function of the mean valid row, the mean invalid row and the progress.
        """
        mask = observation["action_mask"].float()
        groups = nn.functional.normalize(torch.stack([mask, 1 - mask], -2), p=1, dim=-1)
        means = _standardise(groups @ concatenate_node_columns(observation)).flatten(-2)
        return self.critic(torch.cat([means, observation["progress"]], -1))


def concatenate_node_columns(observation: Mapping[str, Tensor]) -> Tensor:
    """Return the states, followed by the probabilities and embeddings if they are observed."""
    # The extra keys are mostly zeros. This mapping makes `_standardise` leave them unchanged.
    extras = [
        observation[k] * UNIFORM_STD + UNIFORM_MEAN for k in NODE_KEYS[1:] if k in observation
    ]
    return torch.cat([observation["nodes"], *extras], -1) if extras else observation["nodes"]


def _standardise(states: Tensor) -> Tensor:
    """Map to mean 0 and variance 1, if the states are uniform as percentiles are."""
    return (states - UNIFORM_MEAN) / UNIFORM_STD


class _IdentityExtractor(BaseFeaturesExtractor):
    """Returns the observation unchanged. Its `features_dim` is the number of columns."""

    def __init__(self, observation_space: spaces.Space[Any]) -> None:
        parts: Any = getattr(observation_space, "spaces", {})
        if not {"nodes", "action_mask", "progress"} <= set(parts):
            raise InputError("A per-node policy needs alenv's observation, not a flattened one.")
        super().__init__(
            observation_space, sum(parts[key].shape[1] for key in NODE_KEYS if key in parts)
        )

    def forward(self, observation: dict[str, Tensor]) -> dict[str, Tensor]:
        mask = observation["action_mask"]
        if (mask * (1 - mask)).any():
            raise InputError(
                "A per-node policy needs the observation as it is, and its action_mask was "
                "rescaled. Give VecNormalize norm_obs=False: the states are from 0 to 1 already."
            )
        return observation


class _Heads(nn.Module):
    """Replaces SB3's `MlpExtractor`, with logits and value as the two latent vectors."""

    def __init__(self, network: NodeNetwork, query_count: int) -> None:
        super().__init__()
        self.network, self.query_count = network, query_count

    def forward(self, observation: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        return self.forward_actor(observation), self.forward_critic(observation)

    def forward_actor(self, observation: dict[str, Tensor]) -> Tensor:
        return self.network.compute_logits(observation).tile(self.query_count)

    def forward_critic(self, observation: dict[str, Tensor]) -> Tensor:
        return self.network.compute_value(observation)


class _PerNodePolicy(BasePolicy):
    net_arch: Any
    activation_fn: type[nn.Module]

    def __init__(
        self,
        *args: Any,
        net_arch: Sequence[int] = DEFAULT_HIDDEN_WIDTHS,
        order: float | None = None,
        **kwargs: Any,
    ) -> None:
        if isinstance(net_arch, dict):
            raise InputError(
                "A per-node policy takes net_arch as one list of widths, such as [32]."
            )
        kwargs |= {"net_arch": list(net_arch), "features_extractor_class": _IdentityExtractor}
        self._order = order
        super().__init__(*args, **kwargs)

    def make_network(self) -> NodeNetwork:
        """Return an untrained network for this policy's observation space."""
        columns = self.make_features_extractor().features_dim
        return NodeNetwork(columns, self.net_arch, self.activation_fn, self._order)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {"order": self._order}


class _PerNodeActorCritic(_PerNodePolicy):
    mlp_extractor: Any
    action_net: Any
    value_net: Any

    def _build(self: Any, lr_schedule: Any) -> None:
        self.mlp_extractor = _Heads(self.make_network(), math.prod(self.action_space.shape))
        self.action_net, self.value_net = nn.Identity(), nn.Identity()
        self.optimizer = self.optimizer_class(
            self.parameters(), lr=lr_schedule(1), **self.optimizer_kwargs
        )


class NodePolicy(_PerNodeActorCritic, ActorCriticPolicy):
    """A per-node policy for `PPO` and `A2C` that applies the action mask itself.

    Its `policy_kwargs` are `net_arch`, a list of widths; `activation_fn`; and `order`, the initial
    weight of a preference for the early rows of a shortlist.
    """


class MaskableNodePolicy(_PerNodeActorCritic, MaskableActorCriticPolicy):
    """`NodePolicy` for `MaskablePPO`."""


class _NodeQNetwork(QNetwork):
    """Duelling: a row's Q-value is the observation's value plus the row's score."""

    def __init__(self, policy: NodeQPolicy) -> None:
        extractor = policy.make_features_extractor()
        BasePolicy.__init__(
            self, policy.observation_space, policy.action_space, features_extractor=extractor
        )
        self.network = policy.make_network()

    def forward(self, obs: Any) -> Tensor:
        observation: Any = self.extract_features(obs, self.features_extractor)
        logits = self.network.compute_logits(observation)
        if self.training:
            # Exploration ignores the mask. An invalid action is replaced, so it gets the mean.
            logits = logits.masked_fill(observation["action_mask"] == 0, 0)
        return self.network.compute_value(observation) + logits


class NodeQPolicy(_PerNodePolicy, DQNPolicy):
    """`NodePolicy` for `DQN`, whose greedy actions and TD targets it masks."""

    def make_q_net(self) -> QNetwork:
        """Create a Q-network that gives each node one value and masks those outside the pool."""
        return _NodeQNetwork(self).to(self.device)
