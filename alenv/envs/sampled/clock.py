"""What the host knows about the progress of a batch of tensors, without reading them."""

from collections.abc import Collection
from enum import Enum

from alenv.core.problem import Schedule
from alenv.envs.simulation import StepBounds


class Finished(Enum):
    """Which episodes of a batch are over."""

    NONE = "none"
    SOME = "some"
    """For tensors: any number, since it is not known."""
    ALL = "all"


class EpisodeClock:
    """Predict when rounds and episodes end.

    Under the perfect oracle each step adds one valid query at cost 1, so those times follow from
    the schedule alone. While all episodes have one schedule and started together, the clock is
    exact. Otherwise its bounds make every step refit and reset under a mask, which is slower.

    Args:
        schedules: The distinct schedules that problems can have.
    """

    def __init__(self, schedules: Collection[Schedule]) -> None:
        self._schedule = next(iter(schedules)) if len(schedules) == 1 else None
        self._loose_bounds = StepBounds(
            is_exact=False,
            round_may_end=True,
            max_annotations=max(schedule.budget for schedule in schedules),
            max_pending=max(schedule.batch_size for schedule in schedules) - 1,
        )
        self._query_count: int | None = None

    def restart(self, all_episodes: bool) -> None:
        """Record that all episodes, or only some, were reset."""
        self._query_count = 0 if all_episodes else None

    def get_finished(self) -> Finished:
        """Return which episodes are over."""
        if self._schedule is None or self._query_count is None:
            return Finished.SOME
        is_over = self._schedule.initial_labels + self._query_count == self._schedule.budget
        return Finished.ALL if is_over else Finished.NONE

    def get_next_bounds(self) -> StepBounds:
        """Return the bounds of the next step of a batch that is not over."""
        if self._schedule is None or self._query_count is None:
            return self._loose_bounds
        initial_labels, batch_size, budget = self._schedule
        total = initial_labels + self._query_count + 1
        pending_count = 0 if total == budget else (self._query_count + 1) % batch_size
        return StepBounds(True, not pending_count, total - pending_count, pending_count)

    def advance(self) -> None:
        """Record one query in each episode."""
        if self._query_count is not None:
            self._query_count += 1
