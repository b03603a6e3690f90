"""The append-only history of a label file: one JSON line for each change."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from alenv.io.label_files import Annotation, AnnotationKey
from alenv.labelling.label_file import append_bytes
from alenv.utils.errors import InputError
from alenv.utils.text import format_list

HISTORY_FORMAT = 1

type ChangeKind = Literal[
    "answer", "bulk", "remove", "skip", "reopen", "rename", "undo", "redo", "revert",
    "import", "external", "overwrite", "restore",
]  # fmt: skip
AUTOMATIC_KINDS = ("import", "external", "overwrite", "restore")
"""Recorded by the store, not requested by an annotator, so they are on no undo stack."""


@dataclass(frozen=True)
class Change:
    """One step of the history, which is also one step to undo.

    Attributes:
        kind: What caused the change. `import` is the content of the file when its history began,
            `external` an edit in another program, `overwrite` what an older copy of the file
            discarded, and `restore` the repair of that.
        annotator: Who requested the change.
        added: Rows added to the label file.
        removed: Rows removed from it. A correction both removes and adds a row.
        skipped: Nodes added to the skip list.
        reopened: Nodes removed from the skip list.
        renamed: The old and the new name of a class.
        target_id: The change that this one reverses.
        is_append: Whether every added row became a new row of the file, and filled no blank one.
        new_columns: The columns that the change added to the file.
        id: Position in the history, from 1. Zero until the change is recorded.
        time: When it was recorded, in ISO 8601.
        file_mtime_ns: Modification time of the label file after the change.
    """

    kind: ChangeKind
    annotator: str = ""
    added: tuple[Annotation, ...] = ()
    removed: tuple[Annotation, ...] = ()
    skipped: tuple[str, ...] = ()
    reopened: tuple[str, ...] = ()
    renamed: tuple[str, str] | None = None
    target_id: int | None = None
    is_append: bool = False
    new_columns: tuple[str, ...] = ()
    id: int = 0
    time: str = ""
    file_mtime_ns: int = 0

    @property
    def nodes(self) -> list[str]:
        """The distinct nodes that the change affects."""
        rows = (*self.added, *self.removed)
        return list(dict.fromkeys([*(row.node for row in rows), *self.skipped, *self.reopened]))

    @property
    def is_empty(self) -> bool:
        return not (self.added or self.removed or self.skipped or self.reopened or self.renamed)

    def describe(self, quote_label: Callable[[str], str] = repr) -> str:
        """Return one sentence that states the effect, such as "Removed 'cooking' for 017."."""
        effects = ", ".join(self._describe_effects(quote_label))
        if self.kind == "external":
            return f"An edit in another program {effects}."
        if self.kind == "restore":
            return f"An older copy seems to have replaced the label file, so alenv {effects}."
        return f"{effects[:1].upper()}{effects[1:]}."

    def _describe_effects(self, quote_label: Callable[[str], str]) -> Iterator[str]:
        if self.renamed:
            old_name, new_name = self.renamed
            count = f"{len(self.added):,} row{'s' * (len(self.added) != 1)}"
            yield f"renamed the class {old_name!r} to {new_name!r} in {count}"
            return
        old_labels = {row.key: row.label for row in self.removed}
        added_keys = {row.key for row in self.added}
        changed = [row for row in self.added if row.key in old_labels]
        if len(changed) == 1:
            (row,) = changed
            old_label = quote_label(old_labels[row.key])
            yield f"changed {old_label} to {_describe_rows(changed, quote_label)}"
        elif changed:
            yield f"changed {_describe_rows(changed, quote_label)}"
        if added := [row for row in self.added if row.key not in old_labels]:
            verb = "restored" if self.kind == "restore" else "added"
            yield f"{verb} {_describe_rows(added, quote_label)}"
        if removed := [row for row in self.removed if row.key not in added_keys]:
            yield f"removed {_describe_rows(removed, quote_label)}"
        if self.skipped:
            yield f"skipped {format_list(self.skipped, 5)}"
        if self.reopened:
            yield f"reopened {format_list(self.reopened, 5)}"


def _describe_rows(rows: list[Annotation], quote_label: Callable[[str], str]) -> str:
    if len(rows) == 1:
        return f"{quote_label(rows[0].label)} for {rows[0].node}"
    return f"{len(rows):,} labels ({format_list((row.node for row in rows), 5)})"


def get_history_path(label_path: Path) -> Path:
    """Return the path of the history of a label file. A symbolic link shares its target's."""
    label_path = label_path.resolve()
    return label_path.with_name(f".{label_path.name}.history")


class History:
    """The changes of one label file, and the state that replaying them gives.

    Attributes:
        changes: Every change by its id, oldest first.
        undo_stacks: For each annotator, the changes that undo reverses, newest last.
        redo_stacks: For each annotator, the undo changes that redo reverses, newest last.
        renames: The class renames that have not been undone, by change id.
        reset: The deletion of all labels with which the user started afresh, if any.
        first_change_ids: For each row ever added, the change that first added it.

    Raises:
        InputError: If a newer version of alenv wrote the history.
    """

    def __init__(self, label_path: Path) -> None:
        self._label_path, self.path = label_path, get_history_path(label_path)
        self.changes: dict[int, Change] = {}
        self.undo_stacks: defaultdict[str, list[Change]] = defaultdict(list)
        self.redo_stacks: defaultdict[str, list[Change]] = defaultdict(list)
        self.renames: dict[int, Change] = {}
        self.reset: Change | None = None
        self.first_change_ids: dict[Annotation, int] = {}
        self._rows_by_key: dict[AnnotationKey, list[Annotation]] = {}
        if self.path.exists():
            for change in filter(None, map(self._parse_line, self.path.read_bytes().splitlines())):
                self._replay(change)

    @property
    def last_id(self) -> int:
        return next(reversed(self.changes), 0)

    @property
    def imported_rows(self) -> tuple[Annotation, ...]:
        """The rows that the label file held when its history began."""
        return next((change.added for change in self.changes.values()), ())

    def list_rows(self) -> list[Annotation]:
        """Return the rows that the label file holds according to the history."""
        return [row for rows in self._rows_by_key.values() for row in rows]

    def get_rows(self, key: AnnotationKey) -> list[Annotation]:
        """Return the current rows with this node, annotator and `settles` flag."""
        return self._rows_by_key.get(key, [])

    def append(self, changes: Iterable[Change]) -> list[Change]:
        """Write changes to disk in one operation, and return them with their ids and time."""
        time = datetime.now(UTC).isoformat()
        recorded = [
            replace(change, id=change_id, time=time)
            for change_id, change in enumerate(changes, self.last_id + 1)
        ]
        lines = "".join(f"{_serialize_change(change)}\n" for change in recorded)
        append_bytes(self.path, lines.encode(), permissions_from=self._label_path)
        for change in recorded:
            self._replay(change)
        return recorded

    def _replay(self, change: Change) -> None:
        self.changes[change.id] = change
        for row in change.removed:
            self._rows_by_key[row.key] = [other for other in self.get_rows(row.key) if other != row]
        for row in change.added:
            self.first_change_ids.setdefault(row, change.id)
            if row not in (rows := self._rows_by_key.setdefault(row.key, [])):
                rows.append(row)
        if change.renamed and not self.renames.pop(change.target_id or 0, None):
            self.renames[change.id] = change
        if len(change.added) + len(change.removed) > 1:
            self._update_reset(change)
        if change.kind in AUTOMATIC_KINDS:
            return
        undo_stack, redo_stack = (
            stacks[change.annotator] for stacks in (self.undo_stacks, self.redo_stacks)
        )
        if change.kind in ("undo", "redo"):
            stack = undo_stack if change.kind == "undo" else redo_stack
            while stack and stack[-1].id >= (change.target_id or 0):
                stack.pop()
        else:
            redo_stack.clear()
        (redo_stack if change.kind == "undo" else undo_stack).append(change)

    def _update_reset(self, change: Change) -> None:
        if self.reset and 2 * len({*change.added} & {*self.reset.removed}) > len(
            self.reset.removed
        ):
            self.reset = None  # The labels came back.
        elif change.kind == "external" and not any(self._rows_by_key.values()):
            self.reset = change

    def _parse_line(self, line: bytes) -> Change | None:
        """Return None for a line that a crash truncated; the label file still has its rows."""
        try:
            record = json.loads(line)
            if (version := record.pop("format")) == HISTORY_FORMAT:
                for name in record.keys() & {"added", "removed"}:
                    record[name] = [Annotation(*row) for row in record[name]]
                values: dict[str, Any] = {
                    k: tuple(v) if type(v) is list else v for k, v in record.items()
                }
                return Change(**values)
        except ValueError, TypeError, KeyError, AttributeError:
            return None
        raise InputError(
            f"{self.path} has format {version!r}, but this version reads format {HISTORY_FORMAT}. "
            "Upgrade alenv."
        )


def _serialize_change(change: Change) -> str:
    record = {field.name: getattr(change, field.name) for field in fields(change)}
    record |= {name: [row.cells for row in record[name]] for name in ("added", "removed")}
    return json.dumps({"format": HISTORY_FORMAT} | {k: v for k, v in record.items() if v})
