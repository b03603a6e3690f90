"""The label store: a label file, its skip list and its history, changed together."""

from collections.abc import Sequence
from dataclasses import replace

from alenv.io.label_files import Annotation
from alenv.labelling.history import Change, ChangeKind, History
from alenv.labelling.label_file import LabelFile
from alenv.labelling.reconciliation import build_initial_changes, compute_reconciliation


class LabelStore:
    """Apply changes to a label file and record them. The caller holds the file's lock.

    The label file is written before the history. After a crash between the two, the change is in
    the file and is recorded as an external edit.

    Attributes:
        file: The label file.
        history: Its history.
        notices: The external edits and restorations found so far, less those reverted.
    """

    def __init__(self, file: LabelFile) -> None:
        self.file, self.history = file, History(file.path)
        self.notices: list[Change] = []
        self._reconciled_version: int | None = None
        self._inverses: dict[tuple[ChangeKind, str], Change | None] = {}
        self._inverse_inputs: tuple[int, object] = (0, None)
        file.refresh()
        if not self.history.changes:
            self._record(build_initial_changes(file.path, file.list_contents()))
        self.reconcile()
        file.prepare_write()  # Any problem with writing shows before the first question.

    def reconcile(self) -> None:
        """Record what another program did to the file, and restore what an older copy discarded.

        Raises:
            InputError: If the file cannot be parsed.
        """
        self.file.refresh()
        if self.file.version == self._reconciled_version:
            return
        changes = find_external_changes(self.file, self.history)
        if changes and changes[-1].kind == "restore":
            self.file.write(changes[-1].added, changes[-1].removed)
        self.notices += [change for change in self._record(changes) if change.kind != "overwrite"]
        self._reconciled_version = self.file.version

    def apply(self, change: Change) -> Change:
        """Write a change to disk, and return it with its id.

        Raises:
            InputError: If the file would not read back as written. Nothing is changed.
            OSError: If a write fails.
        """
        self.reconcile()
        self._reconciled_version = None
        edit = self.file.write(change.added, change.removed)
        self.file.skip_list.update(change.skipped, change.reopened)
        is_append = bool(edit.rows) and not edit.old_rows
        (recorded,) = self._record(
            [replace(change, is_append=is_append, new_columns=tuple(edit.new_columns))]
        )
        self._reconciled_version = self.file.version
        self.notices = [notice for notice in self.notices if notice.id != change.target_id]
        return recorded

    def find_inverse(self, kind: ChangeKind, annotator: str) -> Change | None:
        """Return the annotator's next "undo" or "redo" step that still has an effect."""
        # Every poll of a page asks, and the inverse of a bulk answer takes as long as the answer.
        last_id, skipped_nodes = self.history.last_id, self.file.skip_list.read()
        if last_id != self._inverse_inputs[0] or skipped_nodes is not self._inverse_inputs[1]:
            self._inverses, self._inverse_inputs = {}, (last_id, skipped_nodes)
        if (kind, annotator) not in self._inverses:
            self._inverses[kind, annotator] = self._compute_inverse(kind, annotator)
        return self._inverses[kind, annotator]

    def _compute_inverse(self, kind: ChangeKind, annotator: str) -> Change | None:
        stacks = self.history.undo_stacks if kind == "undo" else self.history.redo_stacks
        inverses = (self.invert(change, kind, annotator) for change in reversed(stacks[annotator]))
        if inverse := next((inverse for inverse in inverses if not inverse.is_empty), None):
            return inverse
        if kind == "undo":
            # Answers from before the history began are undone in reverse file order.
            for row in reversed(self.history.imported_rows):
                if row.annotator == annotator and row in self.history.get_rows(row.key):
                    return Change(kind, annotator, removed=(row,), target_id=-self.history.last_id)
        return None

    def invert(self, change: Change, kind: ChangeKind, annotator: str) -> Change:
        """Return the change that reverses what remains of `change` in the file.

        A single answer is removed even if its label was edited since. Of a change to many rows,
        those edited since are left as they are.
        """
        get_rows, is_single = self.history.get_rows, len(change.nodes) == 1 and not change.renamed
        removed: dict[Annotation, None] = {}
        superseded_keys = set()
        for row in change.added:
            current_rows = get_rows(row.key)
            if row in current_rows:
                removed[row] = None
            elif is_single and current_rows:
                removed[current_rows[-1]] = None
            else:
                superseded_keys.add(row.key)
        added = [
            row
            for row in change.removed
            if row.key not in superseded_keys
            and all(other in removed for other in get_rows(row.key))
        ]
        unchanged = removed.keys() & added
        skipped_nodes = self.file.skip_list.read()
        return Change(
            kind,
            annotator,
            added=tuple(row for row in added if row not in unchanged),
            removed=tuple(row for row in removed if row not in unchanged),
            skipped=tuple(node for node in change.reopened if node not in skipped_nodes),
            reopened=tuple(node for node in change.skipped if node in skipped_nodes),
            renamed=change.renamed and (change.renamed[1], change.renamed[0]),
            target_id=change.id,
        )

    def _record(self, changes: Sequence[Change]) -> list[Change]:
        stamped = [replace(change, file_mtime_ns=self.file.mtime_ns) for change in changes]
        return self.history.append(stamped) if changes else []


def find_external_changes(file: LabelFile, history: History) -> list[Change]:
    """Compare a refreshed label file with its history, as `compute_reconciliation` does.

    A deleted or headerless file is not an older copy: its labels were removed on purpose.
    """
    if file.has_columns:
        return compute_reconciliation(history, file)
    rows = tuple(history.list_rows())
    return [Change("external", removed=rows)] if rows else []
