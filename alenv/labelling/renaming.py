"""Rename or merge classes in a label file."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from alenv.core.tasks import Task
from alenv.io.label_files import read_labels
from alenv.io.options import LoadOptions
from alenv.labelling.class_registry import ClassRegistry, validate_class_name
from alenv.labelling.formats import ClassFormat, infer_class_format
from alenv.labelling.history import Change, History
from alenv.labelling.label_file import LabelFile
from alenv.labelling.store import LabelStore
from alenv.utils.errors import InputError, make_unknown_name_error


def build_rename(
    file: LabelFile,
    label_format: ClassFormat,
    find_class: Callable[[str], str | None],
    renamed: tuple[str, str],
    annotator: str,
) -> Change:
    """Return the change that renames a class in every row of a file.

    Args:
        file: The refreshed label file.
        label_format: How its cells are parsed.
        find_class: Returns the class for any of its spellings.
        renamed: The old and the new name.
        annotator: Who renames the class.

    Raises:
        InputError: If the new name cannot be written to the file.
    """
    old_name, new_name = renamed
    new_labels, cells = {}, set(file.cells)
    for cell, label in label_format.parse_column(file.cells).items():
        new_label = label_format.map_classes(
            label, lambda name: new_name if find_class(name) == old_name else name
        )
        if new_label != label:
            new_labels[cell] = new_label
    cells -= new_labels.keys()
    new_cells = label_format.format_cells(new_labels.values(), cells)
    rows = [row for row in dict.fromkeys(file.list_contents()) if row.label in new_labels]
    added = (row._replace(label=new_cells[new_labels[row.label]]) for row in rows)
    return Change("rename", annotator, tuple(dict.fromkeys(added)), tuple(rows), renamed=renamed)


def resolve_rename(registry: ClassRegistry, old_text: str, new_text: str) -> tuple[str, str]:
    """Return the existing class to rename, and the new name or the class to merge it into.

    Raises:
        InputError: If the old class does not exist, or the new name is invalid.
    """
    if (old_name := registry.find(old_text)) is None:
        raise make_unknown_name_error("class", old_text, registry.classes)
    existing = registry.find(new_text)
    if existing and existing != old_name:
        return old_name, existing
    return old_name, validate_class_name(new_text)


def rename_class_in_file(
    path: Path, old_text: str, new_text: str, options: LoadOptions, task: Task
) -> list[Change]:
    """Rename a class in a label file without loading the graph, and record that in its history.

    Args:
        path: An existing CSV label file.
        old_text: The class, in any letter case.
        new_text: Its new name. If that class exists, the two are merged.
        options: The file's encoding and the cells that stand for no label.
        task: With multi-label, cells are sets of classes even if each holds only one.

    Returns:
        Any external edits and restorations that were found, then the rename.

    Raises:
        InputError: If the file is locked or invalid, or has no such class.
    """
    node_ids = {row.node for row in History(path).list_rows()}
    file = LabelFile(
        path, partial(read_labels, node_ids=node_ids, options=options), options.encoding
    )
    with file.acquire_lock():
        store = LabelStore(file)
        label_format = infer_class_format(task, file.cells, options.unlabelled)
        labels = label_format.parse_column(row.label for row in file.rows if row.label).values()
        names = dict.fromkeys(name for label in labels for name in label_format.list_classes(label))
        registry = ClassRegistry([n for n in names if n in (old_text, new_text)], {})
        for name in names:
            registry.register(name)
        renamed = resolve_rename(registry, old_text, new_text)
        if renamed[0] == renamed[1]:
            raise InputError(f"The class is already named {renamed[1]!r}.")
        change = store.apply(build_rename(file, label_format, registry.find, renamed, ""))
        return [*store.notices, change]
