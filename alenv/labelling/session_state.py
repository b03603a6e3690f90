"""What a labelling session reads: its graph, label files, classes and guidelines."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from alenv.core.tasks import Task, make_task
from alenv.io.load_result import LoadResult
from alenv.io.options import LoadOptions, format_option
from alenv.io.values import to_text_array
from alenv.labelling.audit_file import AuditFile
from alenv.labelling.class_registry import validate_class_name
from alenv.labelling.formats import create_label_format
from alenv.labelling.guidelines import (
    Guidelines,
    find_guidelines_path,
    read_guidelines,
    write_guidelines,
)
from alenv.labelling.history import Change
from alenv.labelling.label_sources import LabelSources
from alenv.labelling.snapshot import LabelSnapshot
from alenv.utils import defaults
from alenv.utils.errors import InputError


class ModelSettings(NamedTuple):
    """The arguments of the same names of `ActiveLearner`."""

    task: str | Task = defaults.TASK
    agent: str = defaults.AGENT
    classifier: str = defaults.CLASSIFIER
    seed: int = 0
    max_error: float | None = None
    confidence: float = 0.9


class SessionState:
    """The graph, the label sources and the guidelines of a `LabellingSession`.

    Nodes are addressed by their ids as text.

    Args:
        load_result: The graph and how it was read.
        label_paths: Label files, in order of precedence. They need not exist.
        settings: The task, the model and the error bound.
        model_label_paths: Files of labels that may be wrong.
        use_graph_labels: Whether the graph's labels count. By default they do if they come
            from the user's file and some node has none.
        classes: Classes to offer before any label has them.
        guidelines_path: A guidelines file; by default the one beside a label file.
        is_writable: Whether answers will be added to the first label file.

    Attributes:
        labels: The current annotations; a new object after every change.
        node_ids: The node ids as text, shape (N,).
        label_format: All that depends on the label type.

    Raises:
        InputError: If a file or a setting is invalid.
    """

    def __init__(
        self,
        load_result: LoadResult,
        label_paths: Sequence[Path] = (),
        settings: ModelSettings | None = None,
        *,
        model_label_paths: Sequence[Path] = (),
        use_graph_labels: bool | None = None,
        classes: Sequence[str] = (),
        guidelines_path: Path | None = None,
        is_writable: bool = False,
    ) -> None:
        self.load_result, self.graph = load_result, load_result.graph
        self.settings = settings or ModelSettings()
        self.max_error = self.settings.max_error
        self.node_ids = to_text_array(map(str, self.graph.ids.tolist()))
        self.row_by_node = {node: row for row, node in enumerate(self.node_ids)}
        self.load_options = LoadOptions(**load_result.label_options)
        self.label_format = create_label_format(
            make_task(self.settings.task), self.graph, self.load_options.unlabelled
        )
        self.writable_origin = str(label_paths[0]) if is_writable else None
        self.audit_file = AuditFile(label_paths, is_writable)
        self._guidelines_path = guidelines_path or find_guidelines_path(label_paths)
        self._guidelines = Guidelines()
        if self._guidelines_path and self._guidelines_path.exists():
            self._guidelines = read_guidelines(self._guidelines_path)
        declared = [*map(validate_class_name, (*classes, *self._guidelines.descriptions))]
        classes = self.label_format.list_initial_classes(declared, load_result.class_names.values())
        self.has_declared_classes = bool(classes)
        self.sources = LabelSources(
            load_result, self.row_by_node, self.label_format, classes, use_graph_labels
        )
        for path in label_paths:
            self.sources.add_file(path)
        for path in model_label_paths:
            self.sources.add_file(path, is_model_labelled=True)
        self._update_labels()

    @property
    def label_path(self) -> Path:
        """The first label file."""
        return self.sources.files[0].path

    @property
    def input_paths(self) -> list[Path]:
        """Every data file that the session reads."""
        files = self.sources.files + self.sources.model_files
        return [*self.load_result.files, *(file.path for file in files)]

    @property
    def messages(self) -> list[str]:
        """What the user should know about the graph and the label sources."""
        used_paths = {path.resolve() for path in self.input_paths}
        unused_paths = [p for p in self.load_result.label_files if p.resolve() not in used_paths]
        read_only_files = self.sources.files[1 if self.writable_origin else 0 :]
        messages = [
            *self.load_result.warnings,
            self.load_result.summarize_unused(),
            *(
                f"Not using the labels in {p}: add it with {format_option('labels')}."
                for p in unused_paths
            ),
            *self.sources.describe_lost_labels(read_only_files),
            *self.sources.describe(),
        ]
        return [message for message in messages if message]

    @property
    def guidelines(self) -> Guidelines:
        """The guidelines, with the descriptions under the current class names."""
        return self._guidelines.rename_classes(self.sources.registry.get_current_name)

    def set_guidelines(self, guidelines: Guidelines) -> None:
        """Save new guidelines to the guidelines file."""
        assert self._guidelines_path
        write_guidelines(self._guidelines_path, guidelines)
        self._guidelines = guidelines

    def describe_change(self, change: Change) -> str:
        """Return a sentence about a change, with its labels as the annotator sees them."""
        return change.describe(self.label_format.quote_label)

    def validate_node(self, node: str) -> None:
        """Raise `InputError` unless `node` is the id of a target node."""
        if node not in self.row_by_node:
            raise InputError(f"{node[:80]!r} is not among the nodes to label.")

    def get_unlabelled_mask(self, labels: LabelSnapshot | None = None) -> np.ndarray:
        """Return a mask (N,) of the nodes without a person's label, now or in `labels`."""
        mask = np.ones(len(self.node_ids), bool)
        mask[[self.row_by_node[node] for node in (labels or self.labels).labelled]] = False
        return mask

    def is_audit_sample(self, node: str) -> bool:
        """Return whether an audit drew the node. Annotators must not see its prediction."""
        return node in self.audit_file.read().sample_nodes

    def find_class(self, text: str) -> str | None:
        """Return the existing class that the text names, in any letter case or by its key."""
        return self.sources.registry.find(text)

    def parse_input(self, parts: Sequence[str]) -> str:
        """Return the label for a person's input: one class, one number or any classes.

        Raises:
            InputError: If the input is not a valid label for the task.
        """
        return self.label_format.parse_input(parts, self.sources.registry.resolve_input)

    def _update_labels(self) -> None:
        self.labels = self.sources.read()
        for file, history in self.sources.histories.items():
            if file.path == self.audit_file.label_path:
                self.audit_file.reset_time = history.reset.time if history.reset else ""
