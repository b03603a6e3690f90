"""The task `search`."""

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from alenv.core.annotations import AnnotationLog
from alenv.core.estimators import Estimate, Evidence
from alenv.core.prevalence import POSITIVE, fit_prevalence_correction
from alenv.core.tasks.base import Calibration, Task
from alenv.core.tasks.classify import Classification
from alenv.graph import Graph
from alenv.graph.label_keys import get_label_key
from alenv.graph.labels import sort_classes
from alenv.utils.arrays import Array, make_batch_index
from alenv.utils.errors import InputError, make_unknown_name_error, validate_integer


@dataclass(frozen=True, eq=False, kw_only=True)
class Search(Classification):
    """Find as many nodes of one class as the budget allows. All other classes count as one."""

    name = "search"
    columns, main_score = ("found", *Classification.columns), "found"
    reward = soft_reward = info_key = "found"
    has_single_target_class = True

    positive: Hashable = None
    """The target class. The default is True on match and link graphs, and in other simulations
    the rarest class."""
    known_positives: int | None = None
    """In a simulation, the least number of positive initial labels; by default one."""

    def __post_init__(self) -> None:
        if isinstance(self.positive, np.generic):
            object.__setattr__(self, "positive", self.positive.item())
        if self.positive is not None and not isinstance(self.positive, str | int | float):
            raise InputError(f"search: positive must be one class; got {self.positive!r}.")
        if self.known_positives is not None:
            validate_integer("known_positives", self.known_positives, 0)

    def is_positive(self, label: Hashable) -> bool:
        """Return whether `label` is the target class, by the rule of `get_label_key`."""
        return get_label_key(label) == get_label_key(self.positive)

    def bind_to_graph(self, graph: Graph) -> tuple[Self, np.ndarray]:
        task, labels = self.with_defaults_of(graph), super().bind_to_graph(graph)[1]
        if task.positive is None:
            sizes = np.bincount(labels[labels >= 0])
            code = int(np.where(sizes > 0, sizes, len(labels)).argmin())
        elif codes := [code for code, name in enumerate(graph.classes) if task.is_positive(name)]:
            code = codes[0]
        else:
            raise make_unknown_name_error(
                f"class of {graph.name} to search for,", task.positive, graph.classes
            )
        positive = graph.classes[code]
        names = _name_columns(positive, {*graph.classes} - {positive})
        task = replace(self, positive=positive).with_names(names)
        return task, np.where(labels < 0, labels, labels == code)

    def select_initial_nodes(
        self, pool: np.ndarray, labels: np.ndarray, count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Include `known_positives` positives, or as many as the pool has."""
        if (self.known_positives or 0) > count:
            raise InputError(
                f"search: known_positives={self.known_positives} needs that many initial labels; "
                f"got initial_labels={count}."
            )
        shuffled = rng.permutation(pool)
        is_required = self.mark_required_initial(labels[shuffled])
        return np.concatenate([shuffled[is_required], shuffled[~is_required]])[:count]

    def mark_required_initial(self, labels: Array) -> Array:
        is_positive = labels == POSITIVE
        required_count = 1 if self.known_positives is None else self.known_positives
        return is_positive & (is_positive.cumsum(-1) <= required_count)

    def count_tallies(self, annotations: AnnotationLog, labels: np.ndarray) -> dict[str, Array]:
        """Count the positive nodes whose answer is final, initial labels included."""
        is_found = annotations.settled & (labels[make_batch_index(annotations.nodes)] == POSITIVE)
        return {"found": is_found.sum(axis=-1)}

    def with_defaults_of(self, graph: Graph) -> Self:
        is_binary = graph.default_classes is not None
        return replace(self, positive=True) if self.positive is None and is_binary else self

    def validate_classes(self, classes: Sequence[Hashable] | None) -> tuple[Hashable, ...] | None:
        if self.positive is None:
            raise InputError("Name the class to search for: search(positive='fraud').")
        if self.known_positives is not None:
            raise InputError("known_positives is for simulations. Teach the known positives.")
        if classes is not None and not any(map(self.is_positive, classes)):
            raise make_unknown_name_error("class to search for,", self.positive, classes)
        return super().validate_classes(classes)

    def with_renamed_class(self, old: Hashable, new: Hashable) -> Self:
        return replace(self, positive=new) if self.is_positive(old) else self

    def with_classes(
        self, observed: Collection[Hashable], declared: tuple[Hashable, ...] | None
    ) -> Self:
        classes = super().with_classes(observed, declared).names
        positive = next(filter(self.is_positive, classes), self.positive)
        names = _name_columns(positive, [name for name in classes if not self.is_positive(name)])
        first = (declared if declared and len(declared) == 2 else sort_classes(names))[0]
        step = -1 if first == positive else 1
        return replace(self.with_names(names), order=slice(None, None, step))

    def get_storage_task(self) -> Task:
        return Classification()

    def convert_stored_labels(self, values: np.ndarray, storage_task: Task) -> np.ndarray:
        names = storage_task.names
        return values[:, : len(names)] @ self.encode_labels(names)

    def encode_labels(self, labels: Sequence[Hashable]) -> np.ndarray:
        return self.encode_graph_labels(np.array(list(map(self.is_positive, labels)), np.int64))

    def fit_calibration(
        self, get_inputs: Callable[[], tuple[np.ndarray, np.ndarray, np.ndarray]]
    ) -> Calibration:
        """Recalibrate to the graph's prevalence, since a search's labels are mostly positive."""
        return fit_prevalence_correction(*get_inputs()).__call__

    def validate_error_bound(self) -> None:
        Task.validate_error_bound(self)

    def estimate_score(self, evidence: Evidence, graph: Graph) -> Estimate:
        # Most labels are positives, which are rare among the unlabelled nodes.
        return super().estimate_score(replace(evidence, is_representative=False), graph)


def _name_columns(positive: Hashable, others: Collection[Hashable]) -> tuple[Hashable, Hashable]:
    """The negative column keeps its class's name if it holds only one."""
    return next(iter(others)) if len(others) == 1 else f"not {positive}", positive
