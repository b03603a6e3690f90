"""The two ends of each target node of a pair graph."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

MATCH, LINK, EDGE = PAIR_KINDS = ("match", "link", "edge")


class PairEndpoint(NamedTuple):
    """The nodes that one side of the pairs refers to."""

    node_type: str
    ids: np.ndarray
    """The user's id of every node of that type, including nodes in no pair."""
    table: "pd.DataFrame | None" = None
    """Columns to display, with one row for each id."""


@dataclass(frozen=True, eq=False)
class PairSet:
    """The ends of N pairs, in the row order of the graph."""

    kind: str
    """`match`, `link` or `edge`."""
    left: PairEndpoint
    right: PairEndpoint
    left_rows: np.ndarray
    """Indices into `left.ids`, of shape (N,)."""
    right_rows: np.ndarray
    """Indices into `right.ids`, of shape (N,)."""
    column_pairs: tuple[tuple[str, str], ...] = ()
    """Columns of `left.table` and `right.table` that correspond."""
    table: "pd.DataFrame | None" = None
    """The pairs' own columns to display, with N rows."""

    @property
    def has_one_node_type(self) -> bool:
        """Whether both ends refer to the same nodes, as for duplicates within one table."""
        return self.left.node_type == self.right.node_type

    @cached_property
    def frame(self) -> "pd.DataFrame":
        """The ids of the ends, in the columns `left` and `right`."""
        import pandas as pd

        left_ids, right_ids = self.left.ids[self.left_rows], self.right.ids[self.right_rows]
        return pd.DataFrame({"left": left_ids, "right": right_ids}).infer_objects()

    def select_rows(self, rows: np.ndarray) -> PairSet:
        """Return the pairs at `rows`."""
        table = None if self.table is None else self.table.iloc[rows].reset_index(drop=True)
        left_rows, right_rows = self.left_rows[rows], self.right_rows[rows]
        return replace(self, left_rows=left_rows, right_rows=right_rows, table=table)

    def join_columns(self) -> "pd.DataFrame":
        """Return `frame` with the columns of the pairs and their ends, such as `left name`."""
        import pandas as pd

        parts = [self.frame, self.table]
        for side, end, rows in (
            ("left", self.left, self.left_rows),
            ("right", self.right, self.right_rows),
        ):
            if end.table is not None:
                parts.append(end.table.iloc[rows].reset_index(drop=True).add_prefix(f"{side} "))
        table = pd.concat(parts, axis=1)
        # Corresponding columns are adjacent, so that a reader can compare them.
        paired = [name for a, b in self.column_pairs for name in (f"left {a}", f"right {b}")]
        return table[list(dict.fromkeys(["left", "right", *paired, *table]))]

    def describe(self, row: int) -> list[tuple[str, str, str]]:
        """List the fields of one pair for display.

        Args:
            row: Row of the pair in the graph.

        Returns:
            (field name, left text, right text) for the ids, then for each pair of corresponding
            columns, then for the columns of one end only. The pair's own are on the left.
        """
        left_row, right_row = self.left_rows[row], self.right_rows[row]
        left = _format_row(self.left.table, left_row)
        right = _format_row(self.right.table, right_row)
        fields = [("id", str(self.left.ids[left_row]), str(self.right.ids[right_row]))]
        for left_name, right_name in self.column_pairs:
            name = left_name if left_name == right_name else f"{left_name} / {right_name}"
            fields.append((name, left[left_name], right[right_name]))
        for left_name, right_name in self.column_pairs:
            left.pop(left_name, None)
            right.pop(right_name, None)
        pair_fields = {f"edge {name}": text for name, text in _format_row(self.table, row).items()}
        fields += [(name, text, "") for name, text in (*pair_fields.items(), *left.items())]
        return fields + [(name, "", text) for name, text in right.items()]


def _format_row(table: "pd.DataFrame | None", row: int) -> dict[str, str]:
    if table is None:
        return {}
    return table.iloc[[row]].astype("string").fillna("").iloc[0].to_dict()
