"""Protocols: how nodes are split, and how many labels are acquired in each round."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from alenv.core.problem import DEFAULT_SCHEDULE, Schedule
from alenv.core.tasks import Classification, Task
from alenv.graph import Graph
from alenv.utils import defaults
from alenv.utils.errors import InputError, make_unknown_name_error, validate_integer

TEST_NODES, TEST_SHARE = 1000, 0.4
VALIDATION_NODES, VALIDATION_SHARE = 500, 0.2
CLASSIFY = Classification()


class Split(NamedTuple):
    """Disjoint rows of a graph: those that may be queried, give the reward, and are reported."""

    pool: np.ndarray
    validation: np.ndarray
    test: np.ndarray


@dataclass(frozen=True)
class Protocol:
    """How nodes are split, and the default schedule and classifier."""

    public_split: bool
    """Whether `graph.split` is used instead of a random split."""
    fixed: Schedule
    per_class: Schedule
    """The default schedule is `fixed` plus this much for each class."""
    classifier: str = defaults.CLASSIFIER

    def split(self, graph: Graph, rng: np.random.Generator, task: Task = CLASSIFY) -> Split:
        """Split the labelled nodes. A simulated oracle could not answer for the others.

        Raises:
            InputError: The graph has no public split although one is needed, or too few labels.
        """
        has_label = task.compute_label_mask(task.bind_to_graph(graph)[1])
        if not self.public_split:
            order = rng.permutation(np.flatnonzero(has_label))
            test_end = min(TEST_NODES, int(TEST_SHARE * len(order)))
            pool_start = test_end + min(VALIDATION_NODES, int(VALIDATION_SHARE * len(order)))
            split = Split(order[pool_start:], order[test_end:pool_start], order[:test_end])
        elif graph.split is None:
            raise InputError(f"{graph.name} has no public split. Use protocol metra or per-class.")
        else:
            parts = [
                rows[has_label[rows]] for rows in (graph.split["validation"], graph.split["test"])
            ]
            has_label[np.concatenate(parts)] = False
            split = Split(np.flatnonzero(has_label), *parts)
        if not all(map(len, split)):
            raise InputError(
                f"{graph.name} has too few labels for a pool, validation and test set."
            )
        return split

    def resolve_graph_schedule(
        self,
        graph: Graph,
        initial_labels: int | None,
        batch_size: int | None,
        budget: int | None,
        *,
        task: Task = CLASSIFY,
    ) -> Schedule:
        """Return `resolve_schedule` for the pool and the classes of `graph`."""
        pool_size = len(self.split(graph, np.random.default_rng(0), task).pool)
        class_count = task.bind_to_graph(graph)[0].classes
        return self.resolve_schedule(
            graph.name, pool_size, class_count, initial_labels, batch_size, budget
        )

    def resolve_schedule(
        self,
        name: str,
        pool_size: int,
        class_count: int,
        initial_labels: int | None,
        batch_size: int | None,
        budget: int | None,
    ) -> Schedule:
        """Validate a schedule, and replace each None by a default that fits the pool.

        Raises:
            InputError: The budget exceeds the pool of the graph `name`, or leaves no query.
        """
        default = Schedule(*np.add(self.fixed, class_count * np.array(self.per_class)).tolist())
        budget = min(default.budget, pool_size) if budget is None else budget
        validate_integer("budget", budget, 1)
        if initial_labels is None:
            initial_labels = min(default.initial_labels, budget - 1)
        batch_size = default.batch_size if batch_size is None else batch_size
        validate_integer("initial_labels", initial_labels, 0)
        validate_integer("batch_size", batch_size, 1)
        if budget > pool_size:
            raise InputError(
                f"The budget {budget} is beyond the pool: {name} has {pool_size} labelled nodes "
                "outside validation and test. Lower the budget."
            )
        if budget <= initial_labels:
            raise InputError(
                f"The budget {budget} counts the {initial_labels} initial labels, "
                "so nothing is left to query. Raise the budget."
            )
        return Schedule(int(initial_labels), int(batch_size), int(budget))


PROTOCOLS = {
    "metra": Protocol(False, DEFAULT_SCHEDULE, Schedule(0, 0, 0)),
    "per-class": Protocol(False, Schedule(0, 0, 0), Schedule(0, 1, 20)),
    "planetoid": Protocol(True, Schedule(0, 0, 0), Schedule(1, 1, 20)),
    "doctor": Protocol(True, Schedule(0, 5, 0), Schedule(1, 0, 20), "sgc"),
}


def get_protocol(name: str) -> Protocol:
    """Return the protocol `name`, or raise `InputError`."""
    if str(name).lower() not in PROTOCOLS:
        raise make_unknown_name_error("protocol", name, PROTOCOLS)
    return PROTOCOLS[name.lower()]
