"""The context that identifies a node to an annotator: its attributes, groups and neighbours."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from alenv.graph import Hop
from alenv.io.names import DISPLAY_NAMES, normalize_name
from alenv.labelling.session import LabellingSession
from alenv.utils.text import truncate_text

MAX_ATTRIBUTE_COUNT = 12
MAX_SUMMARY_LABEL_COUNT = 3
DEFAULT_NEIGHBOUR_COUNT = 5
DEFAULT_NAME_LENGTH = 60


class Neighbour(NamedTuple):
    """A node next to the one that is shown.

    Attributes:
        name: Its display name.
        is_target: Whether it is of the target type.
        label: Its resolved label, if it has one.
        summary: For a node of another type, the commonest labels of its target nodes.
        direction: "out" or "in" if the edge runs one way.
        neighbours: Some of its other neighbours of the target type; past a target node, only
            labelled ones.
    """

    name: str
    is_target: bool
    label: str = ""
    summary: str = ""
    direction: str = ""
    neighbours: tuple[Neighbour, ...] = ()


class RelationSample(NamedTuple):
    """Some neighbours along one relation: labelled ones first, then those next to a label."""

    heading: str
    neighbours: list[Neighbour]
    total_count: int


class NodeGroups(NamedTuple):
    """A many-to-one path from the target type, such as from a track to its album's artist.

    Attributes:
        heading: The name of the last hop.
        node_type: The type at the end of the path.
        hop_count: The length of the path, 1 or 2.
        group_rows: For each target node, the row of its group or -1; shape (node_count,).
    """

    heading: str
    node_type: str
    hop_count: int
    group_rows: np.ndarray


class NodeContext:
    """Describe target nodes for the terminal, the browser and prompts.

    Args:
        session: The session that holds the graph and its current labels.
        ids: Whether a node that has a name or text is also shown with its id.

    Attributes:
        attributes: The target type's columns as text: names, then other text, then numbers.
    """

    def __init__(self, session: LabellingSession, ids: bool = True) -> None:
        self._session, self._graph, self._shows_ids = session, session.graph, ids
        self._labelled_mask = np.zeros(self._graph.num_nodes, bool)
        self._masked_nodes: frozenset[str] = frozenset()
        self._name_columns: dict[str, np.ndarray | None] = {}
        pair_set = self._graph.pair_set
        endpoints = (pair_set.left, pair_set.right) if pair_set else ()
        self._pair_endpoints = {end.node_type: end for end in endpoints}
        self.attributes = self._get_ranked_columns(self._graph.target)
        hops = self._list_hops(self._graph.target)
        self._adjacency = {hop: self._graph.adjacency(hop).tocsr() for hop in hops}
        self._reverse_adjacency = {
            hop: self._adjacency[hop].T.tocsr() for hop in hops if hop.destination != hop.source
        }
        self._hops = sorted(hops, key=self._rank_hop)

    @cached_property
    def groupings(self) -> list[NodeGroups]:
        """The many-to-one paths of one or two hops, those with the smallest groups first."""
        groupings: list[NodeGroups] = []
        if self._pair_endpoints:  # Pairs that share an end are rivals, and do not share a label.
            return groupings
        for hop in filter(self._reverse_adjacency.__contains__, self._hops):
            if (first_rows := _get_only_neighbours(self._adjacency[hop])) is None:
                continue
            groupings.append(NodeGroups(self._format_heading(hop), hop.destination, 1, first_rows))
            for second in self._list_hops(hop.destination):
                if second.destination in (hop.source, hop.destination):
                    continue
                second_rows = _get_only_neighbours(self._graph.adjacency(second).tocsr())
                if second_rows is not None:
                    rows = np.where(first_rows < 0, -1, second_rows[first_rows])
                    heading = self._format_heading(second)
                    groupings.append(NodeGroups(heading, second.destination, 2, rows))
        return sorted(groupings, key=lambda grouping: -len(np.unique(grouping.group_rows)))

    def get_name_column(self, node_type: str) -> np.ndarray | None:
        """Return the names of a type's nodes, or else its first text column, if it has either."""
        if node_type not in self._name_columns:
            self._name_columns[node_type] = self._find_name_column(node_type)
        return self._name_columns[node_type]

    def get_name(
        self, row: int, node_type: str | None = None, max_length: int = DEFAULT_NAME_LENGTH
    ) -> str:
        """Return the display name of a node of `node_type`, by default the target type."""
        node_type = node_type or self._graph.target
        if node_type == self._graph.target:
            node_id = self._session.node_ids[row]
        elif node_type in self._pair_endpoints:
            node_id = str(self._pair_endpoints[node_type].ids[row])
        else:
            node_ids = self._session.load_result.node_ids.get(node_type)
            node_id = str(row) if node_ids is None else node_ids[row]
        column = self.get_name_column(node_type)
        name = "" if column is None else column[row][: max_length + 1].strip()
        if self._shows_ids and name not in ("", node_id):
            name = f"{node_id} {name}"
        return truncate_text(name or node_id, max_length)

    def get_attributes(self, row: int) -> list[tuple[str, str]]:
        """Return the column name and text of each attribute that the node has."""
        return [(name, values[row]) for name, values in self.attributes.items() if values[row]]

    def get_group_names(self, row: int, max_length: int) -> list[tuple[NodeGroups, str]]:
        """Return each grouping in which the node has a group, with the name of that group."""
        return [
            (grouping, self.get_name(grouping.group_rows[row], grouping.node_type, max_length))
            for grouping in self.groupings
            if grouping.group_rows[row] >= 0
        ]

    def get_label(self, row: int) -> str:
        """Return the node's resolved label, or "" if it has none."""
        annotation = self._session.labels.resolved.get(self._session.node_ids[row])
        return annotation.label if annotation else ""

    def sample_relations(self, row: int, max_count: int, max_length: int) -> list[RelationSample]:
        """Return up to `max_count` neighbours for each relation, the most informative first."""
        is_labelled = self._update_labelled_mask().copy()
        is_labelled[row] = False
        samples = []
        for hop in self._hops:
            if not len(rows := _get_neighbour_rows(self._adjacency[hop], row)):
                continue
            if hop in self._reverse_adjacency:
                label_counts = self._reverse_adjacency[hop][rows] @ is_labelled
                order, describe = np.argsort(-label_counts, kind="stable"), self._describe_other
            else:
                lacks_labels = self._adjacency[hop][rows] @ is_labelled == 0
                order = np.lexsort((lacks_labels, ~is_labelled[rows]))
                describe = self._describe_peer
            shown_rows = rows[order[:max_count]]
            neighbours = [describe(hop, row, r, is_labelled, max_length) for r in shown_rows]
            samples.append(RelationSample(self._format_heading(hop), neighbours, len(rows)))
        return samples

    def format_neighbours(
        self, row: int, max_length: int = DEFAULT_NAME_LENGTH
    ) -> Iterator[tuple[str, str]]:
        """Yield a heading and a line of neighbours for each relation, with labels in brackets."""
        for sample in self.sample_relations(row, DEFAULT_NEIGHBOUR_COUNT, max_length):
            entries = []
            for neighbour in sample.neighbours:
                labels = truncate_text(neighbour.label or neighbour.summary, max_length)
                entries.append(f"{neighbour.name} [{labels}]" if labels else neighbour.name)
            if hidden_count := sample.total_count - len(entries):
                entries.append(f"and {hidden_count:,} more")
            yield sample.heading, "; ".join(entries)
        for grouping, name in self.get_group_names(row, max_length):
            if grouping.hop_count == 2:
                yield grouping.heading, name

    def _update_labelled_mask(self) -> np.ndarray:
        """Update only the entries that changed since the last call."""
        if (labelled_nodes := self._session.labels.labelled) is not self._masked_nodes:
            for node in labelled_nodes ^ self._masked_nodes:
                self._labelled_mask[self._session.row_by_node[node]] = node in labelled_nodes
            self._masked_nodes = labelled_nodes
        return self._labelled_mask

    def _find_name_column(self, node_type: str) -> np.ndarray | None:
        load_result, pair_set = self._session.load_result, self._graph.pair_set
        if pair_set and node_type == self._graph.target:
            left, right = (
                self.get_name_column(e.node_type) for e in (pair_set.left, pair_set.right)
            )
            if left is None or right is None:
                return None
            left = np.array([truncate_text(name, DEFAULT_NAME_LENGTH) for name in left], object)
            return left[pair_set.left_rows] + " ~ " + right[pair_set.right_rows]
        if end := self._pair_endpoints.get(node_type):
            if end.table is None or end.table.empty:
                return None
            name = min(end.table, key=lambda name: normalize_name(name) not in DISPLAY_NAMES)
            return end.table[name].astype("string").fillna("").to_numpy(object)
        if node_type in load_result.node_names:
            return load_result.node_names[node_type]
        types = load_result.feature_columns.get(node_type, {})
        columns = load_result.get_display_columns(node_type)
        return next((columns[n] for n in columns if types.get(n, "").startswith("text")), None)

    def _describe_target(self, row: int, max_length: int) -> Neighbour:
        return Neighbour(self.get_name(row, max_length=max_length), True, self.get_label(row))

    def _describe_peer(
        self, hop: Hop, start_row: int, row: int, is_labelled: np.ndarray, max_length: int
    ) -> Neighbour:
        adjacency = self._adjacency[hop]
        rows = _get_neighbour_rows(adjacency, row)
        rows = rows[is_labelled[rows] & ~np.isin(rows, _get_neighbour_rows(adjacency, start_row))]
        rows = rows[: 0 if is_labelled[row] else 1]
        return self._describe_target(row, max_length)._replace(
            direction=self._get_direction(hop, start_row, row),
            neighbours=tuple(self._describe_target(other, max_length) for other in rows),
        )

    def _describe_other(
        self, hop: Hop, start_row: int, row: int, is_labelled: np.ndarray, max_length: int
    ) -> Neighbour:
        rows = _get_neighbour_rows(self._reverse_adjacency[hop], row)
        rows = rows[rows != start_row]
        counts = Counter(filter(None, map(self.get_label, rows[is_labelled[rows]])))
        summary = (
            f"{self._session.label_format.format_display(label)} ({count})"
            for label, count in counts.most_common(MAX_SUMMARY_LABEL_COUNT)
        )
        shown_rows = rows[np.argsort(~is_labelled[rows], kind="stable")[:2]]
        neighbours = [self._describe_target(other, max_length) for other in shown_rows]
        for index, pair_row in enumerate(shown_rows if self._pair_endpoints else ()):
            name = self._get_other_endpoint_name(pair_row, hop.destination, row, max_length)
            neighbours[index] = neighbours[index]._replace(name=name)
        return Neighbour(
            self.get_name(row, hop.destination, max_length),
            is_target=False,
            summary=", ".join(summary),
            neighbours=tuple(neighbours),
        )

    def _get_other_endpoint_name(
        self, pair_row: int, node_type: str, row: int, max_length: int
    ) -> str:
        pair_set = self._graph.pair_set
        assert pair_set
        left_row, right_row = pair_set.left_rows[pair_row], pair_set.right_rows[pair_row]
        if (pair_set.left.node_type, left_row) == (node_type, row):
            return self.get_name(right_row, pair_set.right.node_type, max_length)
        return self.get_name(left_row, pair_set.left.node_type, max_length)

    def _get_direction(self, hop: Hop, row: int, other_row: int) -> str:
        if (weights := self._graph.weights.get(hop)) is None:
            return ""
        is_outgoing = other_row in _get_neighbour_rows(weights, row)
        is_incoming = row in _get_neighbour_rows(weights, other_row)
        return "" if is_outgoing == is_incoming else "out" if is_outgoing else "in"

    def _list_hops(self, node_type: str) -> list[Hop]:
        hops = (hop if hop.source == node_type else hop.reversed() for hop in self._graph.relations)
        return [hop for hop in hops if hop.source == node_type]

    def _rank_hop(self, hop: Hop) -> tuple[bool, float]:
        """A relation says most about a node if its ends have names and few nodes share each."""
        if hop not in self._reverse_adjacency:
            return False, 0.0
        sizes = np.diff(self._reverse_adjacency[hop].indptr).astype(float)
        return self.get_name_column(hop.destination) is None, sizes @ sizes / max(sizes.sum(), 1)

    def _format_heading(self, hop: Hop) -> str:
        hops = self._list_hops(hop.source)
        if len(hops) == 1 and hop.destination == hop.source:
            return "neighbours"
        is_only_relation = sum(other.destination == hop.destination for other in hops) == 1
        repeats_type = hop.destination.lower() in str(hop.relation).lower()
        if hop.relation in ("edge", None) or (repeats_type and is_only_relation):
            return hop.destination
        return f"{hop.relation} {hop.destination}"

    def _get_ranked_columns(self, node_type: str) -> Mapping[str, np.ndarray]:
        columns = self._session.load_result.get_display_columns(node_type)
        types = self._session.load_result.feature_columns.get(node_type, {})

        def rank_column(name: str) -> int:
            if normalize_name(name) in DISPLAY_NAMES:
                return 0
            return 2 if types.get(name, "").startswith(("number", "vector")) else 1

        return {n: columns[n] for n in sorted(columns, key=rank_column)[:MAX_ATTRIBUTE_COUNT]}


def _get_neighbour_rows(matrix: sparse.csr_array, row: int) -> np.ndarray:
    return matrix.indices[matrix.indptr[row] : matrix.indptr[row + 1]]


def _get_only_neighbours(matrix: sparse.csr_array) -> np.ndarray | None:
    """Return each row's neighbour or -1, or None if some row has several."""
    degrees = np.diff(matrix.indptr)
    if degrees.max(initial=0) > 1:
        return None
    neighbours = np.full(len(degrees), -1)
    neighbours[degrees == 1] = matrix.indices
    return neighbours
