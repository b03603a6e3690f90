"""The replay buffer. It stores a few input rows for each transition, and no graph."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..rl.episodes import RoundGroups

FORMAT_1_INITIAL_LABELS = 10
"""Format 1 counted rounds, not labels. Its default protocol began with this many labels."""


class RoundRecord(NamedTuple):
    """The first fields of `Transitions`, with one leading axis of episodes."""

    query_inputs: np.ndarray
    candidate_inputs: np.ndarray
    query_counts: np.ndarray
    candidate_counts: np.ndarray
    path_counts: np.ndarray
    next_round_sizes: np.ndarray


class Transitions(NamedTuple):
    """T rounds, each run by a group of G episodes. Axes are padded to their largest size.

    Attributes:
        query_inputs: Inputs of the queried nodes, of shape (T, G, b, K, input_count).
        candidate_inputs: Inputs of the M nodes that represent the pool of the next state, of
            shape (T, G, M, K, input_count).
        query_counts: The unpadded b, of shape (T, G), as have all further fields.
        candidate_counts: The unpadded M.
        path_counts: The unpadded K.
        next_round_sizes: Queries in the next round; 0 after the last.
        source_indices: Index of the source graph.
        label_counts: Labels acquired before the round.
        rewards: The reward of the round.
    """

    query_inputs: np.ndarray
    candidate_inputs: np.ndarray
    query_counts: np.ndarray
    candidate_counts: np.ndarray
    path_counts: np.ndarray
    next_round_sizes: np.ndarray
    source_indices: np.ndarray
    label_counts: np.ndarray
    rewards: np.ndarray

    @classmethod
    def from_rounds(cls, groups: RoundGroups[RoundRecord]) -> Transitions:
        """Arrange the records of an `EpisodeRunner` by round and episode."""
        fields = map(_concatenate_padded, zip(*groups.records, strict=True))
        recorded = (_gather_rows(field, groups.indices) for field in fields)
        return cls._make([*recorded, groups.source_indices, groups.label_counts, groups.rewards])

    @property
    def is_valid(self) -> np.ndarray:
        """False for padding, of shape (T, G)."""
        return self.query_counts > 0

    @property
    def path_weights(self) -> np.ndarray:
        """The weights of the mean over meta-paths, of shape (T, G, 1, K)."""
        weights = compute_mean_weights(self.path_counts, self.query_inputs.shape[-2])
        return weights[..., None, :]

    def take(self, rows: np.ndarray | slice) -> Transitions:
        """Index the axis of rounds."""
        return Transitions(*(field[rows] for field in self))


STORED_KEYS = (
    "replay.chosen",
    "replay.candidates",
    "replay.num_chosen",
    "replay.num_candidates",
    "replay.num_paths",
    "replay.next_picks",
    "replay.source",
    "replay.labels",
    "replay.reward",
)
"""The checkpoint key of each field of `Transitions`."""


def concatenate_transitions(parts: Sequence[Transitions]) -> Transitions:
    """Concatenate along the axis of rounds, padding all other axes with zeros."""
    return Transitions(*map(_concatenate_padded, zip(*parts, strict=True)))


def compute_mean_weights(counts: np.ndarray, width: int) -> np.ndarray:
    """Return weights of shape (*counts.shape, width) that average the first `counts` entries."""
    counts = counts[..., None]
    return ((np.arange(width) < counts) / np.maximum(counts, 1)).astype(np.float32)


def migrate_format_1_replay(
    arrays: Mapping[str, np.ndarray], group_size: int
) -> dict[str, np.ndarray]:
    """Group the transitions of a format 1 checkpoint, which had no group axis.

    Returns:
        The arrays under `STORED_KEYS`.
    """
    sources, round_numbers = arrays["replay.source"], arrays["replay.round"]
    label_counts, groups = np.zeros_like(round_numbers), []
    for source, round_number in np.unique(np.stack([sources, round_numbers], 1), axis=0):
        rows = np.flatnonzero((sources == source) & (round_numbers == round_number))
        batch_size = arrays["replay.num_chosen"][sources == source].max()
        label_counts[rows] = FORMAT_1_INITIAL_LABELS + round_number * batch_size
        # Rounds that began at a similar accuracy are the closest thing to a shared state.
        rows = rows[np.argsort(arrays["replay.accuracy"][rows], kind="stable")]
        padded = np.pad(rows, (0, -len(rows) % group_size), constant_values=-1)
        groups.append(padded.reshape(-1, group_size))
    fields = {**arrays, "replay.labels": label_counts}
    return {key: _gather_rows(fields[key], np.concatenate(groups)) for key in STORED_KEYS}


def _gather_rows(array: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return `array[indices]`, with zeros where the index is -1."""
    rows = array[indices]
    rows[indices < 0] = 0
    return rows


def _concatenate_padded(arrays: Sequence[np.ndarray]) -> np.ndarray:
    widths = np.max([array.shape for array in arrays], axis=0)[1:]
    result = np.zeros((sum(map(len, arrays)), *widths), arrays[0].dtype)
    start = 0
    for array in arrays:
        result[start : start + len(array), *map(slice, array.shape[1:])] = array
        start += len(array)
    return result
