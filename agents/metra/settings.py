"""The settings of MetRA."""

from collections.abc import Sequence
from dataclasses import dataclass

from alenv import STATE_SETS, InputError, validate_boolean, validate_integer, validate_range

from .._shared import validate_choice
from .network import NETWORKS

EXPLORATION_METHODS = ("linear-rule", "epsilon-greedy")


@dataclass(eq=False)
class Settings:
    """The settings of `MetRA`. Their names are stored in checkpoints.

    Attributes:
        states: A state set, or a list of state names; a custom function as `module:function`.
        width: Dimension of the Q-network's node embeddings.
        teammates: Whether the states follow the pending queries of the round.
        temperature: Of the softmax that samples queries, in standard deviations of the Q-values.
        shortlist: If above 1, this many nodes are sampled for each query, and a facility-location
            rule selects among them.
        problems: Sampled problems that are run with one policy between updates.
        group: Episodes that run each round of a problem. If above 1, rewards and TD errors are
            centred within the group.
        warm_up: Episodes before the first update; at most half of the training.
        updates: Gradient steps after each batch of episodes.
        minibatch: Rounds in a gradient step, each with all transitions of its group.
        learning_rate: Of Adam in meta-training.
        discount: Gamma of Eq. 5.
        target_every: Episodes between copies to the target network.
        final_exploration: The exploration rate falls linearly from 1 to this value.
        capacity: Transitions in the replay buffer.
        adapt: Whether per-step meta-Q-learning runs before each round on the target graph.
        threshold: Lambda: transitions whose similarity is not above it get the weight 0.
        adapt_updates: Gradient steps of each adaptation.
        adapt_rate: Learning rate of the adaptation.
        network: A key of `network.NETWORKS`; `paper` is Eq. 1 and 2 on the raw states.
        whole_graphs: Whether to train on the given graphs even where subgraphs could be sampled.
        decay_learning_rate: Whether `learning_rate` falls linearly to 0.
        exploration: `linear-rule` or `epsilon-greedy`; see `policy.Explorer`.
        random_candidates: Random pool nodes that are stored for the argmax of Eq. 5, beside the
            nodes with the highest Q-values.
    """

    states: str | Sequence[str] = ("entropy", "distance", "variance", "reduction")
    width: int = 8

    teammates: bool = True
    temperature: float = 0.0
    shortlist: int = 1

    problems: int = 8
    group: int = 8
    warm_up: int = 10
    updates: int = 20
    minibatch: int = 16
    learning_rate: float = 1e-3
    discount: float = 0.5
    target_every: int = 256
    final_exploration: float = 0.3
    capacity: int = 10_000

    adapt: bool = True
    threshold: float = 0.5
    adapt_updates: int = 200
    adapt_rate: float = 5e-4

    network: str = "degree-free"
    whole_graphs: bool = False
    decay_learning_rate: bool = True
    exploration: str = "linear-rule"
    random_candidates: int = 0

    def __post_init__(self) -> None:
        sizes = ("width", "shortlist", "problems", "group", "updates", "minibatch", "target_every")
        for name in (*sizes, "capacity"):
            validate_integer(name, getattr(self, name), 1)
        for name in ("warm_up", "adapt_updates", "random_candidates"):
            validate_integer(name, getattr(self, name), 0)
        for name in ("discount", "final_exploration", "threshold"):
            validate_range(name, getattr(self, name), 0, 1)
        for name in ("temperature", "learning_rate", "adapt_rate"):
            validate_range(name, getattr(self, name), 0, 1000)
        for name in ("adapt", "teammates", "whole_graphs", "decay_learning_rate"):
            validate_boolean(name, getattr(self, name))
        validate_choice("network", self.network, tuple(NETWORKS))
        validate_choice("exploration", self.exploration, EXPLORATION_METHODS)
        names = [self.states] if isinstance(self.states, str) else self.states
        if not (
            names and isinstance(names, list | tuple) and all(isinstance(n, str) for n in names)
        ):
            raise InputError(
                f"states must be a name or a list of names; got {self.states!r}. "
                "Name a custom function as 'module:function'."
            )

    @property
    def state_names(self) -> list[str]:
        """The individual states that `states` expands to."""
        names = [self.states] if isinstance(self.states, str) else self.states
        return [state for name in names for state in STATE_SETS.get(name, (name,))]

    @property
    def uses_group_baseline(self) -> bool:
        """Whether rewards and TD errors are centred within a group."""
        return self.group > 1
