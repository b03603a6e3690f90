"""Compare predictions with an earlier output of `predict`."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd

from alenv.io.label_files import LabelTable
from alenv.io.single_table import read_table
from alenv.io.values import to_text
from alenv.labelling.formats import CellError
from alenv.labelling.outputs import SQLITE_SUFFIXES, SQLITE_TABLE
from alenv.labelling.progress import format_interval
from alenv.labelling.session import LabellingSession
from alenv.labelling.tables import make_unique_name
from alenv.utils.errors import InputError
from alenv.utils.text import format_list


def read_previous_labels(path: Path, session: LabellingSession) -> dict[str, str]:
    """Return the label of each node in an output of `predict`, in any of its formats.

    Raises:
        InputError: If the file is missing, lacks the columns `node` and `label`, or has a label
            that does not suit the session's task.
    """
    is_database = path.suffix.lower() in SQLITE_SUFFIXES and path.is_file()
    cells = _read_database_cells(path) if is_database else _read_table_cells(path, session)
    if cells is None:
        raise InputError(
            f"{path} is not an output of `alenv predict`, which has the columns node and label."
        )
    distinct_cells = set(cells.values())
    try:
        labels = session.label_format.parse_cells(distinct_cells, distinct_cells)
    except CellError as error:
        raise InputError(f"{path}: {error}") from None
    return {node: labels[cell] for node, cell in cells.items()}


def _read_database_cells(path: Path) -> dict[str, str] | None:
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as database:
            rows = database.execute(f"select node, label from {SQLITE_TABLE} where label != ''")
            return {to_text(node): to_text(label) for node, label in rows}
    except sqlite3.Error:
        return None


def _read_table_cells(path: Path, session: LabellingSession) -> dict[str, str] | None:
    table = read_table(path, header=True)
    if not (columns := table.find_column_pair([("node", "label")])):
        return None
    labels = LabelTable(table, str(path), columns[0], columns[1], session.row_by_node, ())
    return {row.node: row.label for row in labels.annotations}


class PredictionComparison:
    """The new, removed and changed rows of a prediction table.

    A row is changed if its label differs. A renamed class does not count as a difference, nor does
    a previous number that lies within the new interval.

    Args:
        session: The session that gave the table.
        table: The result of `build_prediction_table`.
        previous_labels: The result of `read_previous_labels`.
    """

    def __init__(
        self, session: LabellingSession, table: pd.DataFrame, previous_labels: dict[str, str]
    ) -> None:
        self._session, self._table = session, table
        self._previous = np.array([previous_labels.get(node) for node in session.node_ids], object)
        self._removed_nodes = [node for node in previous_labels if node not in session.row_by_node]
        is_new = pd.isna(self._previous)
        get_current_name = session.sources.registry.get_current_name
        is_same = session.label_format.mark_unchanged(self._previous, table, get_current_name)
        self._changes = np.select([is_new, is_same], ["new", "unchanged"], "changed")

    def add_columns(self) -> pd.DataFrame:
        """Return the table with the columns `change` and `previous_label`."""
        columns = {"change": self._changes, "previous_label": self._previous}
        used_names = self._table.columns
        return self._table.assign(
            **{make_unique_name(name, used_names, "previous"): v for name, v in columns.items()}
        )

    def describe(self) -> Iterator[str]:
        """Yield the counts, and the estimate for the new rows."""
        session = self._session
        new_nodes = session.node_ids[self._changes == "new"]
        changed_count = np.count_nonzero(self._changes == "changed")
        yield (
            f"Since the previous predictions: {len(new_nodes):,} new, "
            f"{len(self._removed_nodes):,} removed and {changed_count:,} changed rows."
        )
        if self._removed_nodes:
            yield f"Removed: {format_list(self._removed_nodes)}."
        nodes = [node for node in new_nodes if node not in session.labels.labelled]
        if nodes and (estimate := session.model.estimate(nodes, refine=True)):
            yield (
                f"Estimated {estimate.metric} on the {len(nodes):,} new rows without a label: "
                f"{format_interval(estimate)}."
            )
