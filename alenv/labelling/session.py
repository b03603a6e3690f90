"""A labelling session: its model, and every action that changes its labels."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from uuid import uuid4

from alenv.io.label_files import Annotation
from alenv.io.label_values import validate_class_count
from alenv.labelling.history import Change, ChangeKind
from alenv.labelling.model import SessionModel
from alenv.labelling.renaming import build_rename, resolve_rename
from alenv.labelling.session_state import SessionState
from alenv.labelling.store import LabelStore
from alenv.utils.errors import InputError


class LabellingSession(SessionState):
    """The session that the terminal, the browser and the batch commands share.

    It takes the arguments of `SessionState`. A session is not thread-safe, but its `labels` may be
    passed to any thread. Actions write to the first label file and require `open_store`. Each
    returns the recorded `Change`, or None if there was nothing to change.
    """

    _store: LabelStore | None = None

    @property
    def notices(self) -> list[Change]:
        """The external edits and restorations since `open_store` that were not reverted."""
        return self._store.notices if self._store else []

    @property
    def model(self) -> SessionModel:
        """The session's model, fitted to `labels`."""
        return self._model.fit(self.labels)

    @cached_property
    def _model(self) -> SessionModel:
        return self.create_model()

    def create_model(self) -> SessionModel:
        """Return a new, unfitted model, for use on another thread."""
        return SessionModel(self)

    @contextmanager
    def open_store(self) -> Iterator[None]:
        """Lock the first label file, create it if necessary, and reconcile it with its history.

        Raises:
            InputError: If the file is not writable, or another process holds its lock.
        """
        file = self.sources.files[0]
        with file.acquire_lock():
            self._store = LabelStore(file)
            try:
                self.sources.histories[file] = self._store.history
                self.refresh()
                yield
            finally:
                self._store = None

    def refresh(self) -> None:
        """Read the files that have changed, and restore answers that an older copy discarded.

        Raises:
            InputError: While a label file is invalid. `labels` keeps its value.
        """
        if self._store:
            self._store.reconcile()
        self._update_labels()

    def annotate(
        self, node: str, label: str, annotator: str = "", settles: bool = False
    ) -> Change | None:
        """Record an answer. It replaces the annotator's earlier answer for the node.

        Args:
            node: The node id.
            label: A result of `parse_input`.
            annotator: Who answers.
            settles: Whether the label overrules the node's other labels.

        Raises:
            InputError: If the node is unknown, or the label cannot be stored.
        """
        self.refresh()
        self.validate_node(node)
        replaced = [
            row
            for row in self._list_writable_rows(node)
            if (row.settles and settles) or row.key == (node, annotator, settles)
        ]
        if [row.label for row in replaced] == [label]:
            return None
        return self._write_answers(
            [Annotation(node, label, annotator, settles)], replaced, annotator
        )

    def correct(
        self, nodes: Sequence[str], labels: Sequence[str], annotator: str = ""
    ) -> Change | None:
        """Make each label the final one of its node, in one undo step.

        The annotator's earlier answer is replaced. Other people's answers stay in the file and are
        overruled. Several nodes form a bulk answer, which counts as one piece of evidence. It
        leaves out unlabelled audit samples, because the error bound needs each to be examined.

        Raises:
            InputError: If a node is unknown, or a label cannot be stored.
        """
        self.refresh()
        labels_by_node = dict(zip(nodes, labels, strict=True))
        bulk_id = f"bulk-{uuid4().hex[:8]}" if len(labels_by_node) > 1 else ""
        audit_nodes = self.audit_file.read().sample_nodes if bulk_id else frozenset()
        answers, replaced = [], []
        for node, label in labels_by_node.items():
            self.validate_node(node)
            final_annotation = self.labels.resolved.get(node)
            if final_annotation and final_annotation.label == label:
                continue
            if node in audit_nodes and node not in self.labels.labelled:
                continue
            replaceable_rows = self._list_writable_rows(node)
            replaceable_rows = [
                row for row in replaceable_rows if row.settles or row.annotator == annotator
            ]
            annotations = self.labels.by_node.get(node, ())
            settles = sum(not row.is_model_labelled for row in annotations) > len(replaceable_rows)
            answers.append(Annotation(node, label, annotator, settles, bulk_id))
            replaced += [row for row in replaceable_rows if row.settles or not settles]
        return self._write_answers(answers, replaced, annotator)

    def remove(self, nodes: Iterable[str], annotator: str = "") -> Change | None:
        """Remove every label that the first label file has for these nodes."""
        self.refresh()
        rows = [row for node in dict.fromkeys(nodes) for row in self._list_writable_rows(node)]
        return self._apply(Change("remove", annotator, removed=self._get_stored_rows(rows)))

    def skip(self, node: str, annotator: str = "") -> Change | None:
        """Stop asking about an unlabelled node."""
        self.refresh()
        self.validate_node(node)
        return self._apply(Change("skip", annotator, skipped=(node,) * self.labels.is_open(node)))

    def reopen(self, nodes: Iterable[str], annotator: str = "") -> Change | None:
        """Allow questions about skipped nodes again."""
        skipped_nodes = self._get_store().file.skip_list.read()
        reopened = tuple(node for node in dict.fromkeys(nodes) if node in skipped_nodes)
        return self._apply(Change("reopen", annotator, reopened=reopened))

    def rename_class(self, old: str, new: str, annotator: str = "") -> Change | None:
        """Rename a class, or merge it into `new` if that exists.

        The first label file is rewritten. The other sources are not; the rename applies to them
        whenever they are read together with that file.

        Raises:
            InputError: If `old` is unknown or fixed by the task, or `new` is invalid.
        """
        self.refresh()
        renamed = resolve_rename(self.sources.registry, old, new)
        if renamed[0] == renamed[1]:
            return None
        self.label_format.validate_rename(renamed[0])
        file = self._get_store().file
        return self._apply(
            build_rename(file, self.label_format, self.find_class, renamed, annotator)
        )

    def get_undo(self, annotator: str = "") -> Change | None:
        """Return the change that `undo` would apply."""
        return self._get_store().find_inverse("undo", annotator)

    def get_redo(self, annotator: str = "") -> Change | None:
        """Return the change that `redo` would apply."""
        return self._get_store().find_inverse("redo", annotator)

    def undo(self, annotator: str = "", target_id: int | None = None) -> Change:
        """Reverse the annotator's last change, also one from an earlier run.

        Raises:
            InputError: If there is none, or `target_id` is given and is not its id.
        """
        return self._apply_inverse("undo", annotator, target_id)

    def redo(self, annotator: str = "", target_id: int | None = None) -> Change:
        """Reverse the annotator's last undo.

        Raises:
            InputError: If there is none, or `target_id` is given and is not its id.
        """
        return self._apply_inverse("redo", annotator, target_id)

    def revert(self, change_id: int, annotator: str = "") -> Change:
        """Reverse one of `notices`. The reversal can be undone.

        Raises:
            InputError: If there is no such notice, or nothing of it remains to reverse.
        """
        self.refresh()
        store = self._get_store()
        notice = next((notice for notice in store.notices if notice.id == change_id), None)
        if not notice or (inverse := store.invert(notice, "revert", annotator)).is_empty:
            raise InputError("That change has been reversed or superseded already.")
        return self._apply(inverse) or inverse

    def _apply_inverse(self, kind: ChangeKind, annotator: str, target_id: int | None) -> Change:
        self.refresh()
        if (inverse := self._get_store().find_inverse(kind, annotator)) is None:
            raise InputError(f"There is nothing to {kind}.")
        if target_id not in (None, inverse.target_id):
            raise InputError(f"That is no longer the next change to {kind}.")
        return self._apply(inverse) or inverse

    def _write_answers(
        self, answers: list[Annotation], replaced: list[Annotation], annotator: str
    ) -> Change | None:
        if not answers:
            return None
        labels = dict.fromkeys(answer.label for answer in answers)
        classes = {name for label in labels for name in self.label_format.list_classes(label)}
        validate_class_count(len(classes.union(self.labels.classes)), "The labelling session")
        cells = self.label_format.format_cells(labels, self._get_store().file.cells)
        audit_nodes = self.audit_file.read().sample_nodes
        added = tuple(
            answer._replace(label=cells[answer.label], is_audit_sample=answer.node in audit_nodes)
            for answer in answers
        )
        kind: ChangeKind = "bulk" if answers[0].bulk_id else "answer"
        return self._apply(Change(kind, annotator, added, self._get_stored_rows(replaced)))

    def _apply(self, change: Change) -> Change | None:
        if change.is_empty:
            return None
        change = self._get_store().apply(change)
        self._update_labels()
        return change

    def _list_writable_rows(self, node: str) -> list[Annotation]:
        origin = str(self.label_path)
        return [row for row in self.labels.by_node.get(node, ()) if row.origin == origin]

    def _get_stored_rows(self, rows: Iterable[Annotation]) -> tuple[Annotation, ...]:
        """Return the rows with their keys as the file spells them."""
        history = self._get_store().history
        return tuple(
            r for key in dict.fromkeys(row.key for row in rows) for r in history.get_rows(key)
        )

    def _get_store(self) -> LabelStore:
        if self._store is None:
            raise RuntimeError("This action requires `with session.open_store():`.")
        return self._store
