"""Merge the graph's label column, label files and files of model answers into one snapshot."""

from bisect import insort
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from operator import attrgetter
from pathlib import Path

from alenv.graph.build import convert_label_kind
from alenv.io.label_files import MODEL_PREFIX, Annotation, read_labels, select_known_nodes
from alenv.io.label_values import validate_class_count
from alenv.io.load_result import LoadResult
from alenv.io.options import LoadOptions, format_option
from alenv.labelling.class_registry import ClassRegistry, Renames
from alenv.labelling.formats import CellError, ClassFormat
from alenv.labelling.history import History
from alenv.labelling.label_file import LabelFile
from alenv.labelling.snapshot import LabelSnapshot, format_annotations
from alenv.labelling.store import find_external_changes
from alenv.utils.errors import InputError
from alenv.utils.text import format_list

MAX_LISTED_DISPUTES = 5


class LabelSources:
    """Every source of labels for one graph.

    Args:
        load_result: The graph and how it was read.
        row_by_node: The row of each node id as text.
        label_format: How labels are parsed.
        declared_classes: Classes that exist before any label has them.
        use_graph_labels: Whether the graph's labels count. None means that they do if they
            come from the user's file and some node has none.

    Attributes:
        files: The label files, in order of precedence.
        model_files: Files whose labels all count as model-labelled.
        histories: The history of each of `files`.
        registry: The classes as of the last `read`.
    """

    def __init__(
        self,
        load_result: LoadResult,
        row_by_node: Mapping[str, int],
        label_format: ClassFormat,
        declared_classes: Sequence[str],
        use_graph_labels: bool | None,
    ) -> None:
        self._load_result, self._row_by_node, self._format = load_result, row_by_node, label_format
        self._options = LoadOptions(**load_result.label_options)
        self._declared_classes = declared_classes
        self.files: list[LabelFile] = []
        self.model_files: list[LabelFile] = []
        self.histories: dict[LabelFile, History] = {}
        self._graph_annotations, self._graph_message = self._read_graph_labels(use_graph_labels)
        self.registry = ClassRegistry((), {})
        self._snapshot = LabelSnapshot()
        self._snapshot_inputs: Sequence[object] = ()
        self._annotated: LabelSnapshot | None = None  # Without the skips and the classes.
        self._versions: dict[LabelFile, int] = {}
        self._parsed: dict[LabelFile, tuple[int, list[Annotation]]] = {}
        self._rows_by_source: dict[LabelFile | None, dict[int, Annotation]] = {}
        self._pending_renames: dict[LabelFile, Renames] = {}

    def _create_file(self, path: Path) -> LabelFile:
        """Return a `LabelFile` that is read with the graph's settings."""
        parse = partial(
            read_labels,
            node_ids=self._row_by_node,
            label_column=self._load_result.label_column,
            options=self._options,
        )
        return LabelFile(path, parse, self._options.encoding)

    def add_file(self, path: Path, is_model_labelled: bool = False) -> LabelFile:
        """Add a source, which need not exist yet, and return it."""
        file = self._create_file(path)
        if is_model_labelled:
            self.model_files.append(file)
        else:
            self.files.append(file)
            self.histories[file] = History(path)
        return file

    def read(self) -> LabelSnapshot:
        """Return the current labels; the previous object if no file has changed.

        Raises:
            InputError: If a file is invalid.
        """
        labels = self._read_annotations()
        skip_lists = [file.skip_list.read() for file in self.files]
        inputs = [labels, *skip_lists]
        if list(map(id, inputs)) != list(map(id, self._snapshot_inputs)):
            skipped = {
                node: None
                for node in chain(*skip_lists)
                if node in self._row_by_node and node not in labels.labelled
            }
            classes = self._format.complete_classes(tuple(self.registry.classes))
            self._snapshot = replace(labels, skipped=skipped, classes=classes)
            self._snapshot_inputs = inputs
        return self._snapshot

    def _read_annotations(self) -> LabelSnapshot:
        files = self.files + self.model_files
        for file in files:
            file.refresh()
        renames = sorted(
            (change.time, *change.renamed)
            for history in self.histories.values()
            for change in history.renames.values()
            if change.renamed and change.id > (history.reset.id if history.reset else 0)
        )
        versions = {file: file.version for file in files}
        changed_files = [file for file in files if file.version != self._versions.get(file)]
        labels = self._annotated
        if labels and (renames != labels.renames or len(changed_files) > 1):
            labels = None
        if labels and changed_files:
            labels = self._apply_edit(labels, *changed_files)
        self._annotated, self._versions = labels or self._build_snapshot(renames), versions
        return self._annotated

    def _apply_edit(self, previous: LabelSnapshot, file: LabelFile) -> LabelSnapshot | None:
        """Update a snapshot by the rows of one write, or return None if it must be rebuilt."""
        edit = file.last_edit
        if not edit or file in self.model_files or self._versions.get(file) != file.version - 1:
            return None
        rows, known_nodes = self._rows_by_source[file], self._row_by_node
        added = [row for row in edit.rows.values() if row and row.label and row.node in known_nodes]
        parsed = self._format.parse_cells({row.label: None for row in added}, file.cells)
        register = partial(self.registry.register, renames=self._pending_renames[file])
        labels = {cell: self._format.map_classes(text, register) for cell, text in parsed.items()}
        old_rows = [rows[position] for position in edit.rows if position in rows]
        new_rows = {row.position: row for row in _replace_labels(added, labels)}
        for position in edit.rows.keys() - new_rows.keys():
            rows.pop(position, None)
        rows.update(new_rows)
        annotations = tuple(chain(*map(dict.values, self._rows_by_source.values())))
        if self._has_unused_class(old_rows, annotations):
            return None
        by_node = {
            node: [
                row
                for row in previous.by_node.get(node, ())
                if row.origin != str(file.path) or row.position not in edit.rows
            ]
            for node in dict.fromkeys(row.node for row in (*old_rows, *added))
        }
        ranks = {str(f.path): rank for rank, f in enumerate(self.files + self.model_files, 1)}
        for row in new_rows.values():
            insort(by_node[row.node], row, key=lambda r: (ranks.get(r.origin, 0), r.position))
        return previous.update(annotations, by_node)

    def _has_unused_class(self, rows: list[Annotation], annotations: Sequence[Annotation]) -> bool:
        """Return whether an undeclared class of `rows` occurs in none of `annotations`."""
        list_classes = self._format.list_classes
        names = {name for label in {row.label for row in rows} for name in list_classes(label)}
        names.difference_update(self._declared_classes)
        for label in dict.fromkeys(map(attrgetter("label"), annotations)) if names else ():
            names.difference_update(list_classes(label))
            if not names:
                break
        return bool(names)

    def _build_snapshot(self, timed_renames: list[tuple[str, str, str]]) -> LabelSnapshot:
        renames = [(old_name, new_name) for _, old_name, new_name in timed_renames]
        class_names, is_binary = self._load_result.class_names, self._format.is_binary
        registry = ClassRegistry(self._declared_classes, class_names, renames, is_binary)
        graph_rows = self._register_classes(self._graph_annotations, registry, renames)
        rows_by_source: dict[LabelFile | None, dict[int, Annotation]] = {
            None: dict(enumerate(graph_rows))
        }
        for file in self.files + self.model_files:
            # A rename rewrites one file. It applies to the other sources as they are read.
            history = self.histories.get(file)
            applied = {change.renamed for change in history.renames.values()} if history else ()
            pending = self._pending_renames[file] = [r for r in renames if r not in applied]
            rows = self._register_classes(self._parse_file(file), registry, pending)
            rows_by_source[file] = {row.position: row for row in rows}
        validate_class_count(len(registry.classes), "The labelling session")
        self.registry, self._rows_by_source = registry, rows_by_source
        annotations = chain(*map(dict.values, rows_by_source.values()))
        return replace(LabelSnapshot.create(annotations), renames=timed_renames)

    def _register_classes(
        self, rows: list[Annotation], registry: ClassRegistry, renames: Renames
    ) -> list[Annotation]:
        """Return the rows with each class as the registry spells it."""
        register = partial(registry.register, renames=renames)
        labels: dict[str, str] = {}
        for row in (row for row in rows if row.label not in labels):
            try:
                labels[row.label] = self._format.map_classes(row.label, register)
            except InputError as error:
                raise InputError(f"{row.location}: {error}") from None
        return _replace_labels(rows, labels)

    def _parse_file(self, file: LabelFile) -> list[Annotation]:
        if file in self._parsed and self._parsed[file][0] == file.version:
            return self._parsed[file][1]
        if file.table and not file.last_edit:
            file.table.validate_not_predictions()
        drop_unknown = self._options.unknown_ids == "drop"
        rows = select_known_nodes(
            [r for r in file.rows if r.label], self._row_by_node, drop_unknown
        )
        cells = [row.label for row in rows]
        try:
            labels = self._format.parse_column(cells, len(cells) >= len(self._row_by_node))
        except CellError as error:
            raise InputError(f"{rows[cells.index(error.cell)].location}: {error}") from None
        if file in self.model_files:
            rows = [
                row._replace(annotator=MODEL_PREFIX + row.source_name.removeprefix(MODEL_PREFIX))
                for row in rows
            ]
        self._parsed[file] = file.version, _replace_labels(rows, labels)
        return self._parsed[file][1]

    def _read_graph_labels(self, is_requested: bool | None) -> tuple[list[Annotation], str]:
        graph, origin = self._load_result.graph, self._load_result.label_origin
        if graph.labels is None and is_requested:
            raise InputError(
                f"The graph has no labels. Name their column with {format_option('label_column')}."
            )
        if graph.labels is None or is_requested is False or not (is_requested or origin):
            return [], ""
        origin = origin or graph.name
        if not (is_requested or self._format.accepts_graph_labels(graph)):
            return (
                [],
                f"{origin} holds numbers, which only {format_option('task', 'regression')} uses.",
            )
        graph = convert_label_kind(graph, self._format.label_kind)
        nodes = map(str, graph.ids[graph.has_label].tolist())
        annotations = [
            Annotation(node, label, origin=origin)
            for node, label in zip(nodes, self._format.list_graph_labels(graph), strict=True)
            if label not in self._options.unlabelled
        ]
        if is_requested is None and len(annotations) == graph.num_nodes:
            return [], (
                f"Every node has a value in {origin}, so these are not used. If one of them means "
                f"no label, name it, as in {format_option('unlabelled', 'NA')}."
            )
        return annotations, f"Using {len(annotations):,} labels from {origin}."

    def describe(self) -> Iterator[str]:
        """Yield what the user should know about the sources as last read."""
        if self._graph_message:
            yield self._graph_message
        for file in self.files + self.model_files:
            if file.table and (message := file.table.describe_header()):
                yield message
            if unknown := [
                r.node for r in file.rows if r.label and r.node not in self._row_by_node
            ]:
                yield (
                    f"{file.path}: the labels of {format_list(unknown, 5)} stay in the file but "
                    "are not used, because the graph has no such nodes."
                )
        snapshot = self._snapshot
        if model_count := sum(annotation.is_model_labelled for annotation in snapshot.annotations):
            yield f"Weighing {model_count:,} model-labelled answers, which may be wrong."
        yield from _describe_disputes(snapshot)
        if spellings := self.registry.merged_spellings:
            pairs = format_list((f"{old!r} as {new!r}" for old, new in spellings.items()), 5)
            yield f"Reading {pairs}. To keep them apart, name both with {format_option('classes')}."
        for first_name, second_name in self.registry.find_similar_pairs():
            yield (
                f"{first_name!r} and {second_name!r} count as two classes. If they are one, merge "
                "them with `alenv rename-class`."
            )

    def describe_lost_labels(self, files: Sequence[LabelFile]) -> Iterator[str]:
        """Yield a warning for each of `files` that an older copy was saved over."""
        for file in files:
            changes = find_external_changes(file, self.histories[file])
            if changes and changes[-1].kind == "restore":
                yield (
                    f"An older copy seems to have been saved over {file.path}: it lacks the last "
                    f"changes to {len(changes[-1].nodes):,} nodes. `alenv label` restores them."
                )


def _describe_disputes(snapshot: LabelSnapshot) -> Iterator[str]:
    if count := len(snapshot.disputed):
        yield (
            f"Labels disagree on {count:,} node{'s' * (count > 1)}, so they are weighed. Settle "
            "that in `alenv serve`, or in the review sheet of `alenv predict`."
        )
        for node in list(snapshot.disputed)[:MAX_LISTED_DISPUTES]:
            yield f"  {node}: {format_annotations(snapshot.disputed[node])}"
        if count > MAX_LISTED_DISPUTES:
            yield f"  and {count - MAX_LISTED_DISPUTES:,} more"


def _replace_labels(rows: list[Annotation], labels: Mapping[str, str]) -> list[Annotation]:
    return [
        row if labels[row.label] == row.label else row._replace(label=labels[row.label])
        for row in rows
    ]
