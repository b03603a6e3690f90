"""The tables that `suggest` and `predict` write."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd

from alenv.io.label_files import AUDIT_COLUMN, OPTIONAL_COLUMNS, SETTLES_COLUMN
from alenv.io.names import normalize_name
from alenv.labelling.model import SessionModel
from alenv.labelling.neighbours import NodeContext
from alenv.labelling.review import ReviewCase
from alenv.labelling.session import LabellingSession
from alenv.labelling.snapshot import format_annotations
from alenv.utils.text import truncate_text

MAX_HEADER_LENGTH, MAX_CELL_LENGTH = 60, 1000


def build_suggestion_table(session: LabellingSession, count: int) -> pd.DataFrame:
    """Return a sheet to fill in, with up to `count` nodes. Audit samples show no prediction."""
    rows = session.model.select_rows(count)
    nodes = set(session.node_ids[rows])
    blank_nodes = {row.node for file in session.sources.files for row in file.rows if not row.label}
    if 0 < len(nodes) < count and nodes <= blank_nodes:
        # A sheet has no skip, so audit samples that nobody can label must not hold up the review.
        rows = np.append(rows, session.model.select_rows(count - len(rows), nodes))
    columns = session.model.predict(rows).build_columns(2, {})
    columns = {"guess": columns.pop("label"), **columns}
    is_audit_sample = np.array([session.is_audit_sample(n) for n in session.node_ids[rows]], bool)
    if is_audit_sample.any():
        for values in columns.values():
            values[is_audit_sample] = np.nan
        columns[AUDIT_COLUMN] = np.where(is_audit_sample, "yes", "")
    return _build_sheet(session, rows, columns)


def build_review_table(session: LabellingSession, cases: Sequence[ReviewCase]) -> pd.DataFrame:
    """Return a sheet in which a label that is filled in overrules the node's other labels."""
    probabilities = (case.error_probability for case in cases)
    columns = {
        "guess": [case.suggested_label for case in cases],
        "given": [format_annotations(case.annotations) for case in cases],
        "reason": ["disagreement" if p is None else f"{p:.0%} likely wrong" for p in probabilities],
        SETTLES_COLUMN: ["yes"] * len(cases),
    }
    rows = np.array([session.row_by_node[case.node] for case in cases], np.int64)
    return _build_sheet(session, rows, columns)


def _build_sheet(
    session: LabellingSession, rows: np.ndarray, model_columns: Mapping[str, Collection[object]]
) -> pd.DataFrame:
    columns = {"node": session.node_ids[rows], "label": [""] * len(rows), **model_columns}
    reserved_names = set(map(normalize_name, (*columns, "neighbours", *OPTIONAL_COLUMNS)))
    context = NodeContext(session)
    for name, values in context.attributes.items():
        suffix = " (graph)" if normalize_name(name) in reserved_names else ""
        cells = [truncate_text(value, MAX_CELL_LENGTH) for value in values[rows]]
        columns[truncate_text(name, MAX_HEADER_LENGTH) + suffix] = cells
    columns["neighbours"] = [
        " / ".join(
            text if name == "neighbours" else f"{truncate_text(name, MAX_HEADER_LENGTH)}: {text}"
            for name, text in context.format_neighbours(row)
        )
        for row in rows
    ]
    return pd.DataFrame(columns)


def build_prediction_table(
    model: SessionModel, include_probabilities: bool = False
) -> pd.DataFrame:
    """Return the final label of every node, in graph order.

    Args:
        model: A fitted model.
        include_probabilities: Whether to add a column for each class.

    Returns:
        The columns `node`, `label` and `confidence` (for numbers `low` and `high`); `left` and
        `right` for pairs; `status` with an error bound; and `label_key` if the label is a foreign
        key.
    """
    session, predictions = model.session, model.predict(refine=True)
    human_labels = {session.row_by_node[n]: row.label for n, row in model.labels.resolved.items()}
    columns = {"node": session.node_ids, **predictions.build_columns(4, human_labels)}
    if (pairs := session.graph.pairs) is not None:
        columns |= {name: pairs[name].to_numpy() for name in pairs}
    if session.max_error is not None:
        columns["status"] = model.learner.get_row_statuses()
    if class_names := session.load_result.class_names:
        # After a merge, the key of the class that remains takes precedence.
        keys = {session.find_class(key): key for key in class_names}
        keys |= {name: key for key, name in class_names.items()}
        columns["label_key"] = np.array([keys.get(label) for label in columns["label"]], object)
    for index, name in enumerate(predictions.classes if include_probabilities else ()):
        column = make_unique_name(name, columns, "class")
        columns[column] = predictions.probabilities[:, index].round(6)
    return pd.DataFrame(columns)


def build_cluster_table(model: SessionModel, table: pd.DataFrame) -> pd.DataFrame:
    """Return the cluster of each record of a match graph, given its prediction table."""
    from alenv.pairs.clusters import cluster_records

    # A frozen label may have a low confidence, yet the clusters must follow it.
    confidence = table["confidence"].to_numpy().clip(min=np.nextafter(0.5, 1))
    probabilities = np.where(table["label"] == "True", confidence, 1 - confidence)
    is_answered = table["node"].isin(model.labels.resolved.keys()).to_numpy()
    return cluster_records(model.session.graph, probabilities, is_answered)


def add_input_columns(table: pd.DataFrame, input_table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` followed by the columns of `input_table`, whose rows are in the same order."""
    column_names = list(table.columns)
    for name in input_table.columns:
        column_names.append(make_unique_name(str(name), column_names, "input"))
    combined = pd.concat([table, input_table.reset_index(drop=True)], axis=1)
    return combined.set_axis(column_names, axis=1)


def make_unique_name(name: str, used_names: Collection[str], suffix: str) -> str:
    """Append " (suffix)" until the name is unused. SQLite ignores case in column names."""
    used_names = {used_name.lower() for used_name in used_names}
    while name.lower() in used_names:
        name += f" ({suffix})"
    return name
