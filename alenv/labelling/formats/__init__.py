"""Labels as text. Each task has a format, which holds all that depends on the label type.

A file holds a cell. A label is the cell's canonical text, and a value is what a learner takes.
"""

from collections.abc import Collection

from alenv.core.tasks import Search, Task
from alenv.graph import Graph
from alenv.io.label_values import find_multilabel_cell
from alenv.io.values import to_text
from alenv.labelling.formats.classes import BinaryFormat, CellError, ClassFormat, SearchFormat
from alenv.labelling.formats.numbers import NumberFormat
from alenv.labelling.formats.sets import SetFormat

__all__ = ["CellError", "ClassFormat", "NumberFormat", "SetFormat"]

LABEL_FORMATS = {cls.label_kind: cls for cls in (ClassFormat, NumberFormat, SetFormat)}


def create_label_format(task: Task, graph: Graph, unlabelled: Collection[str]) -> ClassFormat:
    """Return the format for a task on a graph. `unlabelled` are the cells that mean no label.

    Raises:
        InputError: If the task's settings do not suit a labelling session.
    """
    task = task.with_defaults_of(graph)
    task.validate_classes(None)
    format_class, positive_class = LABEL_FORMATS[task.label_kind], None
    if isinstance(task, Search):
        format_class, positive_class = SearchFormat, to_text(task.positive)
    if task.is_single_label and graph.default_classes:
        format_class = BinaryFormat
    return format_class(unlabelled, positive_class)


def infer_class_format(
    task: Task, cells: Collection[str], unlabelled: Collection[str]
) -> ClassFormat:
    """Return the format of a label file without its graph: sets, if `task` or `cells` say so."""
    has_sets = task.is_multi_label or find_multilabel_cell(cells)
    return (SetFormat if has_sets else ClassFormat)(unlabelled)
