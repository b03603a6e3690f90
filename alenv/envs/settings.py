"""The arguments that every environment takes: what is observed, rewarded and rejected."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple, TypedDict

import numpy as np

from alenv.classifiers import ClassifierLike
from alenv.core.metrics import Metric
from alenv.core.oracle import OracleLike
from alenv.core.tasks import Task
from alenv.core.view_caches import StateSpec
from alenv.envs.observation import ObservationKeys, ObservationSpec
from alenv.utils import specs
from alenv.utils.errors import InputError, make_unknown_name_error

RENDER_MODES = ["ansi", "rgb_array"]
INVALID_ACTION_MODES = ["replace", "raise"]
MIN_QUERIES_FOR_WARNING = 50
"""Environment checkers make a few unmasked queries, which are no cause for a warning."""

RewardSpec = str | Metric | Mapping[str, float] | None
"""A metric's name or function, weights by name for a sum of metrics, or None for the task's."""


class SharedArguments(TypedDict, total=False):
    """The keywords that every environment takes, as `WholeGraphEnv` describes them."""

    classifier: ClassifierLike | None
    protocol: str
    initial_labels: int | None
    batch_size: int | None
    budget: int | None
    oracle: OracleLike
    states: StateSpec | Sequence[StateSpec]
    reward: RewardSpec
    invalid_action: str
    device: str
    render_mode: str | None
    neighbours: int
    task: str | Task
    observation_keys: ObservationKeys


class ReplacedQueriesWarning(UserWarning):
    """Most queries were invalid, so the returns are those of random queries."""


class RewardTerm(NamedTuple):
    """One term of the score whose gain is the reward."""

    metric: Metric | str
    """A score of the validation nodes, or the name of one of the task's tallies."""
    weight: float


class EnvSettings:
    """The validated arguments that all episodes of an environment share.

    Raises:
        InputError: An argument is invalid, or does not support the task.
    """

    def __init__(
        self,
        task: Task,
        observation: ObservationSpec,
        reward: RewardSpec,
        invalid_action: str,
        render_mode: str | None,
    ) -> None:
        if invalid_action not in INVALID_ACTION_MODES:
            raise make_unknown_name_error("invalid_action", invalid_action, INVALID_ACTION_MODES)
        if render_mode not in (None, *RENDER_MODES):
            raise make_unknown_name_error("render_mode", render_mode, RENDER_MODES)
        self.observation, self.render_mode = observation, render_mode
        self.reward_terms = _resolve_reward(task, reward)
        self.replace_invalid = invalid_action == "replace"
        self._query_count, self._replaced_count, self._has_warned = 0, 0, False

    def record_queries(self, query_count: int, replaced_count: int) -> None:
        """Count the queries of finished episodes, and warn once if most were replaced."""
        self._query_count += query_count
        self._replaced_count += replaced_count
        is_mostly_replaced = MIN_QUERIES_FOR_WARNING <= self._query_count < 2 * self._replaced_count
        if is_mostly_replaced and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"{self._replaced_count} of {self._query_count} queries were outside the pool and "
                "were replaced at random, so the returns say little about the policy. Mask its "
                "actions with `action_mask`, as NodePolicy and MaskablePPO do.",
                ReplacedQueriesWarning,
                stacklevel=2,
            )


def validate_reset_options(options: Mapping[str, Any] | None, arguments: Collection[str]) -> None:
    """Reject options that name a constructor argument. Others pass: libraries add their own."""
    if names := sorted(set(options or ()) & set(arguments)):
        raise InputError(f"reset cannot change {', '.join(names)}. Pass that to gymnasium.make.")


def _resolve_reward(task: Task, reward: RewardSpec) -> list[RewardTerm]:
    if not isinstance(reward, Mapping):
        return [RewardTerm(_resolve_metric(task, reward), 1.0)]
    if not reward or not all(isinstance(w, Real) and np.isfinite(w) for w in reward.values()):
        raise InputError(f"reward must map metric names to finite weights; got {reward!r}.")
    return [RewardTerm(_resolve_metric(task, name), float(w)) for name, w in reward.items()]


def _resolve_metric(task: Task, reward: str | Metric | None) -> str | Metric:
    if callable(reward):
        return reward
    name = task.reward if reward is None else task.soft_reward if reward == "soft" else str(reward)
    if name == task.info_key != "val_accuracy":
        return name
    paths = {metric.__name__: f"{metric.__module__}:{metric.__name__}" for metric in task.metrics}
    return specs.resolve_plugin("reward", name, paths)
