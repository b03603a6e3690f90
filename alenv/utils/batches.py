"""Operations on values whose arrays have a leading batch axis, with one entry for each episode.

A value is an array, a tensor or a dataclass of values. Any other field is shared by all episodes,
so whatever differs between episodes is stored in arrays, of dtype object if necessary.
"""

from collections.abc import Callable, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np

from alenv.utils.arrays import PADDING, Array, get_namespace, is_tensor, to_numpy

SHARED = {"shared": True}
"""The metadata of a dataclass field that has no batch axis, although it may hold arrays."""
BLOCK_EPISODES = 8
"""For so many episodes, intermediate results stay in the processor's cache."""


def index_batch[Value](batch: Value, episodes: int | slice | Array) -> Value:
    """Select episodes by indices or a slice, or one episode, without the batch axis, by an int."""
    return _map_arrays(lambda arrays: arrays[0][episodes, ...], [batch])


def stack_batch[Value](values: Sequence[Value]) -> Value:
    """Stack single episodes into a batch, padding their arrays to equal shapes."""
    return _map_arrays(lambda arrays: get_namespace(arrays[0]).stack(_pad(arrays, 0)), values)


def concatenate_batches[Value](batches: Sequence[Value]) -> Value:
    """Join batches along the batch axis, padding their arrays to equal shapes."""
    if len(batches) == 1:
        return batches[0]
    return _map_arrays(lambda arrays: get_namespace(arrays[0]).concat(_pad(arrays, 1)), batches)


def map_in_blocks[Value](function: Callable[..., Value], first: Array, *others: Any) -> Value:
    """Return `function(first, *others)`. A batch of CPU tensors is computed in blocks of episodes.

    Args:
        function: Treats each episode independently. Its results are padded to equal shapes.
        first: A matrix or a batch of matrices, whose device and shape determine the blocks.
        *others: Values with the batch axis of `first`.
    """
    if not (is_tensor(first) and first.is_cpu and first.ndim > 2):
        return function(first, *others)
    blocks = (slice(i, i + BLOCK_EPISODES) for i in range(0, len(first), BLOCK_EPISODES))
    return concatenate_batches(
        [function(*(index_batch(value, block) for value in (first, *others))) for block in blocks]
    )


def replace_in_batch[Value](batch: Value, mask: Array, replacements: Value) -> Value:
    """Replace the episodes of `batch` where `mask` is true.

    Args:
        batch: The value to copy.
        mask: Boolean array of shape (batch,).
        replacements: For a NumPy mask, one episode for each true entry. For a tensor, whose true
            entries are not counted on the host, one episode for each entry.
    """
    if is_tensor(mask):

        def select(arrays: list[Array]) -> Array:
            old, new = _pad(arrays, 1)
            return new.where(mask.reshape(-1, *[1] * (new.ndim - 1)), old)

        return _map_arrays(select, [batch, replacements])
    if mask.all():
        return replacements
    indices = np.where(mask, len(mask) + mask.cumsum() - 1, np.arange(len(mask)))
    return index_batch(concatenate_batches([batch, replacements]), indices)


def move_to_host[Value](value: Value) -> Value:
    """Return `value` with NumPy arrays in place of its tensors."""
    return _map_arrays(lambda arrays: to_numpy(arrays[0]), [value])


def box_object(value: object) -> np.ndarray:
    """Wrap one episode's object in a 0-d array, which can be stacked. `box[()]` unwraps it."""
    box = np.empty((), object)
    box[()] = value
    return box


def _map_arrays(combine: Callable[[list[Array]], Array], values: Sequence[Any]) -> Any:
    """Apply `combine` to the corresponding arrays of `values`. Other fields come from the first."""
    first = values[0]
    if isinstance(first, np.ndarray | np.generic) or is_tensor(first):
        return combine(list(values))
    if not is_dataclass(first) or isinstance(first, type):
        return first
    names = (field.name for field in fields(first) if field.init and field.metadata != SHARED)
    changes = {name: _map_arrays(combine, [getattr(v, name) for v in values]) for name in names}
    return replace(first, **changes)


def _pad(arrays: list[Array], first_axis: int) -> list[Array]:
    """Pad `arrays` to equal lengths on the axes from `first_axis` on."""
    shapes = {tuple(array.shape[first_axis:]) for array in arrays}
    if len(shapes) == 1:
        return arrays
    xp, lengths, padded = get_namespace(arrays[0]), np.max(list(shapes), axis=0).tolist(), []
    for array in arrays:
        fill_value = PADDING if array.dtype == xp.int64 else 0
        shape = (*array.shape[:first_axis], *lengths)
        padded.append(xp.full(shape, fill_value, dtype=array.dtype, device=array.device))
        padded[-1][tuple(map(slice, array.shape))] = array
    return padded
