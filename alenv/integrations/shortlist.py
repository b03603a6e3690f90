"""Shortlists: K candidates in place of N nodes, so that spaces do not depend on the graph."""

from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from alenv.core.agent import Agent, select_validated
from alenv.core.registry import AgentLike, get_display_name, make_agent, needs_training
from alenv.core.view import View
from alenv.envs.episode import Step
from alenv.envs.observation import Observation
from alenv.envs.single import SingleQueryEnv, parse_discrete_action
from alenv.integrations import NEIGHBOUR_KEYS, NODE_KEYS
from alenv.utils.errors import InputError, validate_integer

DEFAULT_SIZE = 128
ROW_KEYS = (*NODE_KEYS, "action_mask")


class ShortlistSampler:
    """Draws shortlists: the first `size` unqueried nodes that the agent `by` selects.

    Raises:
        InputError: If `size` is below 2, or `by` needs rewards, a special oracle or training.
    """

    def __init__(self, size: int = DEFAULT_SIZE, by: AgentLike = "random") -> None:
        validate_integer("The shortlist's size", size, 2)
        self.size, self.agent = size, make_agent(by)
        if self.agent.uses_reward or self.agent.oracle or needs_training(by, self.agent):
            raise InputError(
                f"{get_display_name(by)} cannot draw a shortlist: it needs rewards, its own "
                "oracle or training. Use a heuristic or a checkpoint."
            )
        self.refill_interval = size // 2
        """Queries between refills of a list, so that the last one still has a choice."""

    def draw_nodes(self, view: View, n: int) -> np.ndarray:
        """Return the rows of a list and its refills for `n` queries from the pool of `view`.

        One call of the agent selects them all, which keeps them diverse.
        """
        refills = (n - 1) // self.refill_interval
        return select_validated(
            self.agent, view, min(self.size + refills * self.refill_interval, len(view.pool))
        )

    def get_visible_nodes(self, drawn: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """Return the first `size` of the `drawn` nodes that `mask` allows."""
        return drawn[mask[drawn] > 0][: self.size]

    def restrict_observation(self, observation: Observation, nodes: np.ndarray) -> Observation:
        """Return `observation` with only the rows of `nodes`, padded with zeros to `size` rows."""
        restricted = dict(observation)
        for key in observation.keys() & set(ROW_KEYS):
            restricted[key] = np.zeros_like(
                observation[key], shape=(self.size, *observation[key].shape[1:])
            )
            restricted[key][: len(nodes)] = observation[key][nodes]
        return restricted


class Shortlist(gymnasium.Wrapper, gymnasium.utils.RecordConstructorArgs):
    """Restrict observation and actions to `size` pool nodes, in the order that `by` selects them.

    A list is drawn for each round, and refilled whenever half of it has been queried. The action
    space is `Discrete(size)`, an index into `candidates`. The observation keeps only the
    candidates' rows.

    Args:
        env: An environment with one query a step and an unmodified observation.
        size: Number of candidates, at least 2.
        by: An agent that needs no reward, special oracle or training.

    Raises:
        InputError: If `env` or `by` does not meet those conditions.
    """

    def __init__(
        self, env: gymnasium.Env, size: int = DEFAULT_SIZE, by: AgentLike = "random"
    ) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self, size=size, by=by)
        super().__init__(env)
        inner: Any = env.observation_space
        if not isinstance(env.unwrapped, SingleQueryEnv) or not isinstance(inner, spaces.Dict):
            raise InputError(
                "Shortlist wraps an alenv environment with one query a step and its own "
                "observation. Put wrappers that reshape the observation outside it."
            )
        if keys := [key for key in NEIGHBOUR_KEYS if key in inner.spaces]:
            raise InputError(f"A shortlist leaves out most neighbours. Use it without `{keys[0]}`.")
        self._unwrapped, self.shortlist_sampler = env.unwrapped, ShortlistSampler(size, by)
        parts = {
            key: spaces.Box(box.low.min(), box.high.max(), (size, *box.shape[1:]), box.dtype)
            for key, box in inner.items()
            if key in ROW_KEYS and isinstance(box, spaces.Box)
        }
        self.observation_space = spaces.Dict(list({**inner, **parts}.items()))
        self.action_space = spaces.Discrete(size)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Start an episode with this `seed` and these `options`, and draw the first list."""
        observation, info = self.env.reset(seed=seed, options=options)
        # A child stream leaves the episodes the same as without the wrapper.
        self.shortlist_sampler.agent.reset(self._unwrapped.view, self.np_random.spawn(1)[0])
        self._start_round(observation, info)
        return self._restrict_observation(observation), info

    def step(self, action: ArrayLike) -> Step:
        """Query one candidate, and draw or refill the list if that is due.

        Args:
            action: An index into `candidates`. A larger one below `size` is an invalid query.

        Returns:
            The environment's result, with the observation restricted to the new candidates.

        Raises:
            InputError: If `action` is not an integer from 0 to `size` - 1.
        """
        index = parse_discrete_action(action)
        if not 0 <= index < self.shortlist_sampler.size:
            raise InputError(
                f"Action {index} is out of range: 0 to {self.shortlist_sampler.size - 1}."
            )
        # An index beyond the candidates stands for a node outside the pool, and is treated as one.
        is_candidate = index < len(self.candidates)
        node = self.candidates[index] if is_candidate else self._unwrapped.action_masks().argmin()
        observation, reward, terminated, truncated, info = self.env.step(node)
        self._queries_until_refill -= 1
        if not terminated and info["round"] != self._round:
            self._start_round(observation, info)
        elif not terminated and not self._queries_until_refill:
            self._refill(observation)
        return self._restrict_observation(observation), float(reward), terminated, truncated, info

    def action_masks(self) -> np.ndarray:
        """Return a boolean array of shape (size,): whether each candidate may be queried."""
        return self._mask.astype(bool)

    def _start_round(self, observation: Observation, info: dict[str, Any]) -> None:
        self._drawn = self.shortlist_sampler.draw_nodes(
            self._unwrapped.view, self._unwrapped.round_size
        )
        self._round = info["round"]
        self._refill(observation)

    def _refill(self, observation: Observation) -> None:
        self.candidates = self.shortlist_sampler.get_visible_nodes(
            self._drawn, observation["action_mask"]
        )
        """The node that each action queries."""
        self._queries_until_refill = self.shortlist_sampler.refill_interval

    def _restrict_observation(self, observation: Observation) -> Observation:
        observation = self.shortlist_sampler.restrict_observation(observation, self.candidates)
        self._mask = observation["action_mask"].copy()
        return observation


class ShortlistAgent(Agent):
    """Selects from the lists that `Shortlist` shows: at random, unless a subclass overrides it.

    A shortlist is itself a heuristic, so this is the baseline for a policy that is trained on one.

    Args:
        size: Number of candidates; None for the whole pool.
        by: The agent that draws the lists.
    """

    def __init__(self, size: int | None = DEFAULT_SIZE, by: AgentLike = "random") -> None:
        self.shortlist_sampler = None if size is None else ShortlistSampler(size, by)

    def reset(self, view: View, rng: np.random.Generator) -> None:
        super().reset(view, rng)
        if self.shortlist_sampler:
            self.shortlist_sampler.agent.reset(view, rng)

    def select(self, view: View, n: int) -> np.ndarray:
        # The policy observes a round of n queries, as it would in the environment.
        view = view.with_state(
            replace(view.episode_state, round_size=view.episode_state.pending_count + n)
        )
        shortlist_sampler, selected = self.shortlist_sampler, []
        drawn = nodes = shortlist_sampler.draw_nodes(view, n) if shortlist_sampler else view.pool
        for query_index in range(n):
            if shortlist_sampler and query_index % shortlist_sampler.refill_interval == 0:
                nodes = shortlist_sampler.get_visible_nodes(drawn, view.mask)
            selected.append(nodes[self.select_index(view, nodes)])
            view = view.assuming(selected[-1])
        return np.array(selected)

    def select_index(self, view: View, nodes: np.ndarray) -> int:
        """Return the index in `nodes` of the next query, which `view.mask` must allow."""
        return int(self.rng.choice(np.flatnonzero(view.mask[nodes])))
