"""Encoding of labels: a class, a number or a set of classes for each node."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from alenv.utils import memory
from alenv.utils.arrays import make_read_only
from alenv.utils.errors import InputError, make_unknown_name_error

CLASSES, NUMBERS, SETS = LABEL_KINDS = ("classes", "numbers", "sets")
UNLABELLED = -1
MAX_CLASSES = 1_000
_MAX_MISSING_MARKERS = 2
"""Up to this many negative values, such as -1 and -100, mark missing labels. More imply numbers."""
_COLLECTIONS = (list, tuple, set, frozenset)


class EncodedLabels(NamedTuple):
    """The fields `labels`, `classes` and `label_kind` of a `Graph`."""

    values: np.ndarray | None = None
    classes: tuple[Any, ...] = ()
    kind: str = CLASSES

    @property
    def known(self) -> np.ndarray:
        """Boolean mask of the nodes that have a label."""
        assert self.values is not None
        if self.kind == NUMBERS:
            return ~np.isnan(self.values)
        return (self.values[:, 0] if self.kind == SETS else self.values) != UNLABELLED


class InvalidLabelsError(InputError):
    """The values are not valid labels for any task. A reader may then ignore the column."""


def is_missing(label: Any) -> bool:
    """Return whether `label` is None, NaN, pandas' NA or an empty string."""
    try:
        return bool(label is None or label != label or label == "")
    except TypeError:  # pandas' NA is neither equal to itself nor different.
        return True


def sort_classes(labels: Iterable[Any]) -> tuple[Any, ...]:
    """Return the distinct labels in ascending order, numbers before strings."""
    return tuple(sorted(set(labels), key=lambda label: (isinstance(label, str), label)))


def validate_label_kind(kind: str | None) -> None:
    """Raise `InputError` unless `kind` is None or one of `LABEL_KINDS`."""
    if kind is not None and kind not in LABEL_KINDS:
        raise make_unknown_name_error("kind of label", kind, LABEL_KINDS)


def encode_labels(labels: Any, count: int, kind: str | None = None) -> EncodedLabels:
    """Encode one label for each of `count` nodes as `kind`, which is inferred if None."""
    validate_label_kind(kind)
    encoded = (
        labels
        if isinstance(labels, EncodedLabels)
        else _infer_and_encode(labels, count, kind == NUMBERS)
    )
    return convert_labels(encoded, kind)


def _infer_and_encode(labels: Any, count: int, as_numbers: bool) -> EncodedLabels:
    if labels is None:
        return EncodedLabels()
    if sparse.issparse(labels):
        memory.validate_memory(9 * count * labels.shape[-1], "The labels", "Give fewer classes.")
        labels = labels.toarray()
    is_array = hasattr(labels, "shape") or not hasattr(labels, "__iter__")
    array = np.asarray(labels) if is_array else np.fromiter(labels, dtype=object)
    if array.shape[:1] != (count,):
        raise InputError(f"Labels have shape {array.shape}; give one to each of {count} nodes.")
    if array.size != count:
        return encode_indicators(array)
    values = (array.astype(str) if array.dtype.kind == "S" else array).ravel().tolist()
    if array.dtype == object:
        values = [_to_python_label(label) for label in values]
        if all(label is None or (type(label) is list and len(label) == 1) for label in values):
            values = [label and _to_python_label(label[0]) for label in values]
        if any(isinstance(label, _COLLECTIONS) for label in values):
            return encode_lists(values)
    return _encode_scalars(values, as_numbers)


def _to_python_label(label: Any) -> Any:
    label = label.tolist() if hasattr(label, "tolist") else label
    return None if is_missing(label) else label


def _encode_scalars(values: Sequence[Any], as_numbers: bool) -> EncodedLabels:
    if not set(map(type, values)) <= {int, float, bool, str, type(None)}:
        raise InvalidLabelsError(
            "A label must be a class (an integer or text), a number or a list."
        )
    present = [label for label in set(values) if not is_missing(label)]
    numbers = [label for label in present if not isinstance(label, str)]
    has_fractions = any(label % 1 for label in numbers)
    if numbers and len(numbers) == len(present):
        is_numeric = (
            len(numbers) > MAX_CLASSES or sum(n < 0 for n in numbers) > _MAX_MISSING_MARKERS
        )
        if as_numbers or has_fractions or is_numeric:
            return encode_numbers(np.array([None if v == "" else v for v in values], dtype=float))
    if has_fractions:
        raise InvalidLabelsError("Labels hold both text and fractions. Give classes or numbers.")
    return _encode_classes(values)


def _encode_classes(values: Sequence[Any]) -> EncodedLabels:
    present = (label for label in set(values) if not is_missing(label))
    normalised = {int(label) if isinstance(label, float) else label for label in present}
    # Negative values mark missing labels, except on a scale such as -1/+1 or -2 to 2.
    is_scale = normalised == {-1, 1} or {-2, -1, 1, 2} <= normalised
    classes = sort_classes(x for x in normalised if is_scale or isinstance(x, str) or x >= 0)
    if not classes:
        return EncodedLabels()
    class_indices = {label: index for index, label in enumerate(classes)}
    return EncodedLabels(
        make_read_only(np.array([class_indices.get(label, UNLABELLED) for label in values])),
        classes,
    )


def encode_numbers(numbers: np.ndarray) -> EncodedLabels:
    """Encode regression targets. NaN and infinite values, such as log(0), are missing."""
    known = np.isfinite(numbers)
    values = make_read_only(np.where(known, numbers.astype(float), np.nan))
    return EncodedLabels(values, (), NUMBERS) if known.any() else EncodedLabels()


def encode_indicators(flags: np.ndarray, classes: Sequence[Any] = ()) -> EncodedLabels:
    """Encode a (node_count, class_count) matrix of 0 and 1, or of -1 and 1, as label sets.

    In a matrix of 0 and 1, a row that contains -1 or NaN is a missing label.
    """
    with suppress(ValueError, TypeError):
        flags = flags.astype(float) if flags.dtype == object else flags
    is_matrix = flags.ndim == 2 and flags.size and flags.dtype.kind in "biuf"
    if not (is_matrix and (np.isin(flags, (-1, 0, 1)) | np.isnan(flags)).all()):
        raise InvalidLabelsError("Labels with several values for each node must be flags: 0 or 1.")
    is_signs = not (flags == 0).any() and ((flags == 1).any(1) & (flags == -1).any(1)).any()
    known = flags.min(axis=1) >= (-1 if is_signs else 0)
    values = np.where(known[:, None], (flags == 1).astype(np.int8), np.int8(UNLABELLED))
    names = tuple(classes or range(flags.shape[1]))
    return EncodedLabels(make_read_only(values), names, SETS) if known.any() else EncodedLabels()


def encode_lists(lists: Sequence[Any]) -> EncodedLabels:
    """Encode a list of classes, one class or None for each node as label sets.

    Lists of equal length that hold only -1, 0 and 1 are read as indicator rows.
    """
    rows = [row if row is None or isinstance(row, _COLLECTIONS) else {row} for row in lists]
    present_rows = [row for row in rows if row is not None]
    items = [_to_python_label(item) for row in present_rows for item in row]
    if not all(type(i) in (int, bool, str) or (type(i) is float and not i % 1) for i in items):
        raise InvalidLabelsError("The classes in a node's list must be integers or text.")
    widths = {len(row) if isinstance(row, list | tuple) else 0 for row in present_rows}
    if len(widths) == 1 and (width := widths.pop()) > 1 and {*items} <= {-1, 0, 1}:
        return encode_indicators(
            np.array([[np.nan] * width if row is None else row for row in rows])
        )
    classes = sort_classes(int(item) if type(item) is float else item for item in items)
    if len(classes) > MAX_CLASSES:
        raise InvalidLabelsError(
            f"The lists hold {len(classes):,} classes; the limit is {MAX_CLASSES:,}."
        )
    class_indices = {label: index for index, label in enumerate(classes)}
    flags = np.zeros((len(rows), len(classes)), np.int8)
    row_indices = np.repeat(np.arange(len(rows)), [len(row or ()) for row in rows])
    flags[row_indices, [class_indices[item] for item in items]] = 1
    flags[[row is None for row in rows]] = UNLABELLED
    return EncodedLabels(make_read_only(flags), classes, SETS) if classes else EncodedLabels()


def convert_labels(labels: EncodedLabels, kind: str | None) -> EncodedLabels:
    """Convert labels to another `kind`. Raise `InputError` if that would lose information."""
    if labels.values is None or kind in (None, labels.kind):
        return labels
    codes, classes, _ = labels = _convert_to_classes(labels)
    if codes is None or kind == CLASSES:
        return labels
    if kind == SETS:
        flags = np.where(codes[:, None] < 0, UNLABELLED, codes[:, None] == np.arange(len(classes)))
        return EncodedLabels(make_read_only(flags.astype(np.int8)), classes, SETS)
    numbers = []
    for label in classes:
        try:
            numbers.append(float(label))
        except ValueError:
            raise InputError(
                f"Regression needs numbers as labels, but one is {label[:60]!r}. Name another "
                "label column, or use the task classify."
            ) from None
    return encode_numbers(np.array([*numbers, np.nan])[codes])


def _convert_to_classes(labels: EncodedLabels) -> EncodedLabels:
    values, known = np.asarray(labels.values), labels.known
    if labels.kind == SETS:
        if (values[known].sum(axis=1) != 1).any():
            raise InputError(
                "The labels are sets: a node may have several classes, or none. Use the "
                "multi-label task (--task multi-label)."
            )
        return EncodedLabels(
            make_read_only(np.where(known, values.argmax(axis=1), UNLABELLED)), labels.classes
        )
    if labels.kind == NUMBERS:
        distinct = np.unique(values[known])
        if (distinct % 1).any() or len(distinct) > MAX_CLASSES:
            description = (
                "fractions" if (distinct % 1).any() else f"{len(distinct):,} different numbers"
            )
            raise InputError(
                f"The labels hold {description}, so they are not classes. Use the regression task "
                "(--task regression)."
            )
        return _encode_classes(values.tolist())
    return labels
