"""Tell an edit of the label file from an older copy that was saved over it.

A program saves the version that it opened, with the user's edits. That version is a past state of
the history, so the difference between the saved file and the present state has two parts: changes
that the program never saw, which are restored, and edits, which stand. This is a three-way merge
whose base is inferred.

Deleting the newest rows also gives a past state. It is recognised as an edit wherever the saved
file holds a trace of those rows, or the history shows that the other program had them.
"""

from collections.abc import Collection, Sequence
from pathlib import Path

from alenv.io.label_files import Annotation, AnnotationKey
from alenv.labelling.history import Change, ChangeKind, History
from alenv.labelling.label_file import LabelFile, read_sidecar_rows

_NOT_WRITTEN_BY_ALENV = ("import", "external", "overwrite")


def compute_reconciliation(history: History, file: LabelFile) -> list[Change]:
    """Explain the difference between a label file and its history.

    Args:
        history: The history of the file.
        file: The refreshed file, which has a table.

    Returns:
        No change if the two agree; one `external` change for an edit; or for an older copy an
        `overwrite`, an `external` change if the copy was edited, and the `restore` to apply.
    """
    expected, saved = dict.fromkeys(history.list_rows()), dict.fromkeys(file.list_contents())
    if expected.keys() == saved.keys():
        return []
    base, unseen_changes = _find_base(history, expected, _SavedFile(history, file, saved))
    edit = _compute_difference("external", base, saved)
    edited_keys = {row.key for row in edit.added}
    restore = Change(
        "restore",
        added=tuple(row for row in expected if row not in base and row.key not in edited_keys),
        removed=tuple(row for row in saved if row in base and row not in expected),
    )
    if not _is_older_copy(history, file, unseen_changes, edit, restore):
        return [_compute_difference("external", expected, saved)]
    changes = [_compute_difference("overwrite", expected, base), edit, restore]
    return [change for change in changes if not change.is_empty]


def _is_older_copy(
    history: History,
    file: LabelFile,
    unseen_changes: Sequence[Change],
    edit: Change,
    restore: Change,
) -> bool:
    """Return whether the file never had `unseen_changes`, or else a user reversed them."""
    written_keys = {
        row.key
        for change in unseen_changes
        if change.kind not in _NOT_WRITTEN_BY_ALENV
        for row in (*change.added, *change.removed)
    }
    lost_count = len({row.key for row in (*restore.added, *restore.removed)} & written_keys)
    if any(file.mtime_ns < change.file_mtime_ns for change in unseen_changes):
        return lost_count > 0
    assert file.table
    new_columns = (name for change in unseen_changes for name in change.new_columns)
    if any(map(file.table.find_optional_column, new_columns)):
        return False  # An older copy would lack the column.
    if {row.key for row in edit.added} - written_keys:
        return lost_count > 0  # The edit explains the save.
    # The user removed the same rows again, after alenv had restored them.
    is_repeated = (
        [change.kind for change in unseen_changes] == ["restore"]
        and history.changes.get(unseen_changes[0].id - 1, edit).kind == "overwrite"
        and edit.is_empty
    )
    # Nothing else tells the two apart. Deleting one mistaken last row is common.
    return lost_count > 1 and not is_repeated


class _SavedFile:
    """What a saved label file shows of the changes that the saving program had read."""

    def __init__(self, history: History, file: LabelFile, rows: Collection[Annotation]) -> None:
        self.rows, self._history = rows, history
        first_change_ids = history.first_change_ids
        self._newest_change_id = max((first_change_ids.get(row, 0) for row in rows), default=0)
        # A row without an annotator could have been typed into an older copy, unless it is blank.
        self._edited_keys: set[AnnotationKey] = {
            row.key
            for row in file.rows
            if (row.annotator or not row.label) and row.content not in first_change_ids
        }

    def includes_change(self, change: Change) -> bool:
        """Return whether the program must have read the file after `change`."""
        history, first_change_ids = self._history, self._history.first_change_ids
        if any(first_change_ids[row] == change.id and row in self.rows for row in change.added):
            return True
        if change.is_append:  # Is one of its rows still there, with its label cleared or changed?
            keys = (key for row in change.added for key in (row.key, Annotation(row.node, "").key))
            return not self._edited_keys.isdisjoint(keys)
        previous = history.changes.get(change.id - 1)
        if change.kind == "external" and previous and previous.kind != "overwrite":
            # A copy from before this edit would have the older rows that it deleted.
            return any(
                row not in self.rows and first_change_ids.get(row, 0) <= self._newest_change_id
                for row in change.removed
            )
        return change.kind == "import"


def _find_base(
    history: History, expected: Collection[Annotation], saved: _SavedFile
) -> tuple[dict[Annotation, None], list[Change]]:
    """Return the past state with the fewest differences from `saved`, and the later changes."""
    state = set(expected)
    distance = best_distance = len(state.symmetric_difference(saved.rows))
    visited: list[Change] = []
    best_count = 0
    for change in reversed(history.changes.values()):
        if saved.includes_change(change):
            break
        for row in {*change.added} ^ {*change.removed}:
            state ^= {row}
            distance += 1 if (row in state) != (row in saved.rows) else -1
        visited.append(change)
        if distance < best_distance:
            best_distance, best_count = distance, len(visited)
    base = dict.fromkeys(expected)
    for change in visited[:best_count]:
        for row in change.added:
            base.pop(row, None)
        base.update(dict.fromkeys(change.removed))
    return base, visited[:best_count]


def _compute_difference(
    kind: ChangeKind, before: Collection[Annotation], after: Collection[Annotation]
) -> Change:
    return Change(
        kind,
        added=tuple(row for row in after if row not in before),
        removed=tuple(row for row in before if row not in after),
    )


def build_initial_changes(label_path: Path, saved_rows: Sequence[Annotation]) -> list[Change]:
    """Return the first changes of a new history.

    Version 0.2 stored every answer in a hidden backup, in order. Its rows become answers in the
    history, so that those lost from the label file can still be restored. The backup remains.

    Args:
        label_path: A label file without a history.
        saved_rows: The rows that it holds.
    """
    backup_rows = read_sidecar_rows(label_path.with_name(f".{label_path.name}.backup"))
    backup = [
        Annotation(row[0], row[1], row[2], bool(row[3])) for row in backup_rows if len(row) == 4
    ]
    if not backup:
        return [Change("import", added=tuple(dict.fromkeys(saved_rows)))]
    answers = [Change("answer", row.annotator, added=(row,)) for row in dict.fromkeys(backup)]
    return [Change("import"), *answers]
