"""The stored state of a job, as plain JSON values.

Rows are stored as their ranks in the order of node ids, so reordering a file changes nothing.
"""

from typing import Any, TypedDict

import numpy as np
from scipy import sparse

from alenv.core.certification.bound import Audit, Look
from alenv.graph import Graph
from alenv.graph.cache import compute_digest
from alenv.graph.label_keys import get_label_key
from alenv.graph.order import hash_neighbourhoods
from alenv.utils.errors import InputError

STATE_FORMAT = 1
PROBABILITY_DIGITS = 5
MAXIMUM_TOLERANCE = 1e-3
"""A feature within this fraction of its column's maximum counts as equal to it."""


class AuditState(TypedDict):
    """A job's latest audit. Fields without a docstring are those of `Audit`."""

    format: int
    audit_count: int
    """The audits drawn so far, each of which has spent its share of the failure probability."""
    sample_ids: list[str]
    """The node ids of the samples of all those audits."""
    graph_fingerprint: str
    node_ranks: list[int]
    """`Audit.rows`, as ranks among the sorted node ids."""
    label_codes: list[int]
    label_keys: list[list[str]]
    error_probabilities: list[float]
    draws: list[int]
    error_limit: int
    looks: list[list[int]]
    look_index: int


class GraphIdentity:
    """What a stored state knows about a graph.

    Attributes:
        ids: Shape (N,): each row's node id as text.
        sorted_rows: Shape (N,): the rows in the order of `ids`.
        fingerprint: A digest of the ids, the edges and the target nodes' features.
    """

    def __init__(self, graph: Graph) -> None:
        self.ids = np.array(list(map(str, graph.ids.tolist())), object)
        self.sorted_rows = np.argsort(self.ids, kind="stable")
        parts = [self.ids[self.sorted_rows].tolist(), hash_neighbourhoods(graph)[self.sorted_rows]]
        if graph.features is not None:
            parts += _compute_checksums(graph.features[self.sorted_rows].astype(np.float64))
        self.fingerprint = compute_digest(parts)


def _compute_checksums(features: np.ndarray | sparse.csr_array) -> list[np.ndarray]:
    """Return checksums of `features` (N, D) that ignore the column order and rounding errors."""
    from pandas.util import hash_array

    row_sums = [values.sum(axis=1) for values in (features, features * features)]
    # Another category leaves a row's sums unchanged, but not the rows at each column's maximum.
    maxima = features.max(axis=0)
    maxima = maxima.toarray() if sparse.issparse(maxima) else maxima
    scaled = features * (1 / np.where(maxima > 0, maxima, np.inf))
    rows, columns = (scaled > 1 - MAXIMUM_TOLERANCE).nonzero()
    column_sums = np.zeros(len(maxima), np.uint64)
    np.add.at(column_sums, columns, hash_array(rows.astype(np.int64) + 1))
    return [*(np.arcsinh(sums).round(2) + 0.0 for sums in row_sums), np.sort(column_sums)]


def encode_state(audit: Audit, identity: GraphIdentity, previous: AuditState | None) -> AuditState:
    """Return the state after drawing `audit` in a job whose state was `previous`."""
    sample_ids = identity.ids[audit.rows[audit.sample]].tolist()
    return AuditState(
        format=STATE_FORMAT,
        audit_count=previous["audit_count"] + 1 if previous else 1,
        sample_ids=previous["sample_ids"] + sample_ids if previous else sample_ids,
        graph_fingerprint=identity.fingerprint,
        node_ranks=np.argsort(identity.sorted_rows)[audit.rows].tolist(),
        label_codes=audit.label_codes.tolist(),
        label_keys=audit.label_keys,
        error_probabilities=audit.error_probabilities.round(PROBABILITY_DIGITS).tolist(),
        draws=audit.draws.tolist(),
        error_limit=audit.error_limit,
        looks=list(map(list, audit.looks)),
        look_index=audit.look_index,
    )


def encode_next_look(audit: Audit, identity: GraphIdentity, state: AuditState) -> AuditState:
    """Return a copy of `state`, the encoding of `audit`, whose sample is that of the next look."""
    added = audit.draws[len(audit.sample) : audit.looks[audit.look_index + 1].sample_size]
    sample_ids = state["sample_ids"] + identity.ids[audit.rows[added]].tolist()
    return state | {"look_index": audit.look_index + 1, "sample_ids": sample_ids}


def decode_state(state: AuditState, identity: GraphIdentity) -> Audit | None:
    """Return the stored audit, or None if it was drawn on a different graph.

    Raises:
        InputError: If `state` has another format or inconsistent fields.
    """
    if not isinstance(state, dict) or state.get("format") != STATE_FORMAT:
        raise InputError(
            f"The audit state must be a dict with format={STATE_FORMAT}, as get_audit_state() "
            "returns it. A higher format requires a newer alenv."
        )
    _validate_fields(state)
    if state["graph_fingerprint"] != identity.fingerprint:
        return None
    if max(state["node_ranks"]) >= len(identity.ids):
        raise InputError("The audit state is corrupt: field 'node_ranks' is invalid.")
    return Audit(
        identity.sorted_rows[state["node_ranks"]],
        np.array(state["label_codes"]),
        state["label_keys"],
        np.array(state["error_probabilities"], np.float64),
        np.array(state["draws"]),
        state["error_limit"],
        tuple(Look(*look) for look in state["looks"]),
        state["look_index"],
    )


def _validate_fields(state: Any) -> None:
    def check(name: str, is_valid: bool) -> None:
        if not is_valid:
            raise InputError(f"The audit state is corrupt: field {name!r} is invalid.")

    def is_list(values: object, *types: type) -> bool:
        return isinstance(values, list) and set(map(type, values)) <= set(types)

    def check_indices(name: str, limit: float, are_distinct: bool) -> None:
        values = state[name]
        check(name, is_list(values, int) and 0 <= min(values, default=-1) <= max(values) < limit)
        check(name, not are_distinct or len(set(values)) == len(values))

    for name in AuditState.__annotations__:
        check(name, name in state)
    for name, minimum in ("audit_count", 1), ("error_limit", 0), ("look_index", 0):
        check(name, type(state[name]) is int and state[name] >= minimum)
    check("sample_ids", is_list(state["sample_ids"], str))
    keys, probabilities = state["label_keys"], state["error_probabilities"]
    check("label_keys", is_list(keys, list) and all(is_list(names, str) for names in keys))
    check_indices("node_ranks", np.inf, are_distinct=True)
    size = len(state["node_ranks"])
    check_indices("draws", size, are_distinct=True)
    check_indices("label_codes", len(keys), are_distinct=False)
    check("label_codes", len(state["label_codes"]) == size)
    check("error_probabilities", is_list(probabilities, float, int) and len(probabilities) == size)
    check("error_probabilities", all(0 <= value <= 1 for value in probabilities))
    looks = state["looks"]
    check("looks", is_list(looks, list) and len(looks) in (1, 2))
    check("looks", all(is_list(look, int) and len(look) == 2 for look in looks))
    check("looks", bool((np.diff([[0, -1], *looks], axis=0) > 0).all()))
    check("looks", looks[-1][0] == len(state["draws"]))
    check("look_index", state["look_index"] < len(looks))
    check("error_limit", state["error_limit"] + looks[-1][1] < size)


def rename_class_in_state(state: AuditState, old: object, new: object) -> AuditState:
    """Return a copy of `state` whose predictions of the class `old` are `new`."""
    old_key, new_key = get_label_key(old), get_label_key(new)
    renamed = state.copy()
    renamed["label_keys"] = [
        sorted({new_key if key == old_key else key for key in keys}) for keys in state["label_keys"]
    ]
    return renamed
