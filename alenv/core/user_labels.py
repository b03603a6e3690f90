"""The labels taught to an `ActiveLearner`. They are stored in one annotation log and nowhere else.

A trusted label settles its node and costs 1. A noisy answer is free and leaves its node in the
pool, so that it can be checked. Of the nodes that share a group answer, the first carries its cost
and training weight; the others are settled with weight 0.
"""

from collections.abc import Container, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from alenv.core.annotations import FIRST_NOISY_ANNOTATOR, USER_ANNOTATOR, AnnotationLog
from alenv.core.problem import DEFAULT_SCHEDULE
from alenv.core.tasks import Task
from alenv.core.tasks.base import UserLabel
from alenv.graph.label_keys import get_label_key
from alenv.graph.labels import is_missing
from alenv.utils.errors import InputError, make_unknown_name_error


class Entry(NamedTuple):
    """One answer while it is being written to the log or read from it."""

    label: Hashable
    """As `Task.validate_label` returns it, or None for an abstention."""
    has_weight: bool


type Entries = Mapping[tuple[int, Hashable], Entry]
"""By row and annotator, in the order first taught. The annotator None is trusted."""


@dataclass(frozen=True, eq=False)
class UserLabels:
    """An immutable log, with the names of its classes and annotators."""

    log: AnnotationLog
    """Encoded by `storage_task`."""
    storage_task: Task
    task: Task
    declared_classes: tuple[Hashable, ...] | None
    annotators: tuple[Hashable, ...]
    """The noisy annotators, in the order of their ids."""

    @classmethod
    def create(
        cls, entries: Entries, task: Task, declared_classes: tuple[Hashable, ...] | None
    ) -> UserLabels:
        """Encode `entries`. Raises `InputError` if one has a class that is not declared."""
        classes, annotators = _collect_classes(task, entries), _collect_annotators(entries)
        storage_task = task.get_storage_task().with_classes(classes, declared_classes)
        log = _encode_entries(entries, storage_task, annotators, 0)
        task = task.with_classes(classes, declared_classes)
        return cls(log, storage_task, task, declared_classes, annotators)

    @cached_property
    def annotations(self) -> AnnotationLog:
        """The log in the columns of `task`."""
        values = self.task.convert_stored_labels(self.log.values, self.storage_task)
        return self.log if values is self.log.values else replace(self.log, values=values)

    @cached_property
    def trusted(self) -> AnnotationLog:
        """The entries of `annotations` that were taught without an annotator."""
        return self.annotations.select(self.annotations.settled)

    def get_spellings(self) -> dict[str, Hashable]:
        """Return the known classes by their label keys."""
        return {get_label_key(name): name for name in self.storage_task.names}

    def get_annotator_id(self, annotator: Hashable) -> int:
        """Return an annotator's id in the log, or -1 if it has no entry."""
        return _number_annotators(self.annotators).get(annotator, -1)

    def decode(self, indices: np.ndarray) -> list[tuple[int, Hashable, UserLabel]]:
        """Return the row, the annotator and the user's label of the log's entries at `indices`."""
        log = self.log
        names = {id_: name for name, id_ in _number_annotators(self.annotators).items()}
        has_label = (log.settled | (log.weights > 0))[indices]
        values = log.values[indices[has_label]]
        labels = iter(self.storage_task.decode_labels(values).tolist() if len(values) else ())
        rows, ids = log.nodes[indices].tolist(), log.annotator_ids[indices].tolist()
        return [
            (row, names[id_], next(labels) if is_labelled else None)
            for row, id_, is_labelled in zip(rows, ids, has_label, strict=True)
        ]

    def parse_entries(
        self,
        nodes: list[Hashable],
        rows: np.ndarray,
        labels: list[object],
        by: Hashable,
        group: bool,
    ) -> Entries:
        """Validate the arguments of `ActiveLearner.teach`, and spell known classes as before."""
        spellings, entries = self.get_spellings(), dict[tuple[int, Hashable], Entry]()

        @cache
        def normalise_spelling(name: Any) -> Any:
            return spellings.setdefault(get_label_key(name), name)

        for node, row, label in zip(nodes, rows.tolist(), labels, strict=True):
            if by is not None and isinstance(label, Hashable) and is_missing(label):
                entry = Entry(None, False)
            else:
                label = self.task.map_classes(
                    self.task.validate_label(label, node), normalise_spelling
                )
                entry = Entry(label, not (group and entries))
            if (first := entries.setdefault((row, by), entry).label) != entry.label:
                raise InputError(f"Node {node!r} has two labels: {first!r} and {entry.label!r}.")
        if group and (by is not None or len({entry.label for entry in entries.values()}) > 1):
            raise InputError("group=True requires equal labels for all nodes, and by=None.")
        return entries

    def add(self, entries: Entries) -> UserLabels:
        """Add or replace entries. Only a replacement or a new class re-encodes the log."""
        annotators = tuple(dict.fromkeys(self.annotators + _collect_annotators(entries)))
        if _collect_classes(self.task, entries) <= set(self.storage_task.names):
            added = _encode_entries(entries, self.storage_task, annotators, int(self.log.spent))
            id_count = FIRST_NOISY_ANNOTATOR + len(annotators)
            old, new = (log.nodes * id_count + log.annotator_ids for log in (self.log, added))
            if not np.isin(old, new).any():
                return replace(self, log=self.log.concatenate(added), annotators=annotators)
        return self.create(
            {**self._decode_entries(entries), **entries}, self.task, self.declared_classes
        )

    def remove(self, rows: np.ndarray, annotator: Hashable) -> UserLabels:
        """Remove an annotator's entries for `rows`, if there are any."""
        removed = {(row, annotator) for row in rows.tolist()}
        entries = self._decode_entries(removed)
        remaining = {key: entry for key, entry in entries.items() if key not in removed}
        return self.create(remaining, self.task, self.declared_classes)

    def rename_class(self, old: Hashable, new: Hashable) -> UserLabels:
        """Rename the class `old` everywhere, merging it into `new` if that class exists."""
        spellings, old_key = self.get_spellings(), get_label_key(old)
        if old_key not in spellings:
            raise make_unknown_name_error("class", old, spellings.values())
        if (new_key := get_label_key(new)) != old_key:
            new = spellings.get(new_key, new)

        def rename(name: Hashable) -> Hashable:
            return new if name == spellings[old_key] else name

        declared = self.declared_classes and tuple(
            dict.fromkeys(map(rename, self.declared_classes))
        )
        if declared and len(declared) < 2:
            raise InputError(f"Merging {old!r} into {new!r} would leave one declared class.")
        entries = {
            key: entry
            if entry.label is None
            else entry._replace(label=self.task.map_classes(entry.label, rename))
            for key, entry in self._decode_entries().items()
        }
        return self.create(entries, self.task.with_renamed_class(old, new), declared)

    def _decode_entries(self, changing: Container[tuple[int, Hashable]] = ()) -> Entries:
        """Decode the log. If a group's first node is `changing`, the next takes over its weight."""
        decoded, weights = self.decode(np.arange(len(self.log.nodes))), self.log.weights.tolist()
        entries, is_weight_free = {}, False
        for (row, annotator, label), weight in zip(decoded, weights, strict=True):
            has_weight = weight > 0 or (is_weight_free and annotator is None)
            is_weight_free = has_weight and (row, annotator) in changing
            label = None if label is None else self.task.validate_label(label, row)
            entries[row, annotator] = Entry(label, has_weight)
        return entries


def _collect_classes(task: Task, entries: Entries) -> set[Hashable]:
    return task.collect_classes(label for label, _ in entries.values() if label is not None)


def _collect_annotators(entries: Entries) -> tuple[Hashable, ...]:
    return tuple(dict.fromkeys(annotator for _, annotator in entries if annotator is not None))


def _number_annotators(annotators: tuple[Hashable, ...]) -> dict[Hashable, int]:
    noisy = {name: FIRST_NOISY_ANNOTATOR + index for index, name in enumerate(annotators)}
    return {None: USER_ANNOTATOR} | noisy


def _encode_entries(
    entries: Entries, task: Task, annotators: tuple[Hashable, ...], spent: int
) -> AnnotationLog:
    ids = _number_annotators(annotators)
    rows = np.array([row for row, _ in entries], np.int64)
    annotator_ids = np.array([ids[annotator] for _, annotator in entries], np.int64)
    labels = [entry.label for entry in entries.values()]
    encoded = task.encode_labels([label for label in labels if label is not None])
    values = np.zeros((len(rows), task.width), encoded.dtype)
    values[np.array([label is not None for label in labels], bool)] = encoded
    weights = np.array([entry.has_weight for entry in entries.values()], np.float64)
    is_trusted = annotator_ids == USER_ANNOTATOR
    costs = is_trusted * weights
    # Rounds follow the default schedule, however the labels were split into calls.
    queried = spent + costs.cumsum().astype(np.int64) - 1 - DEFAULT_SCHEDULE.initial_labels
    rounds = np.maximum(queried // DEFAULT_SCHEDULE.batch_size + 1, 0)
    return AnnotationLog.from_fields(
        rows, values, annotator_ids, rounds, costs, is_trusted, weights
    )
