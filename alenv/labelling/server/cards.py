"""The JSON that the page renders as the card of a node."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from alenv.io.names import DISPLAY_NAMES, normalize_name
from alenv.labelling.neighbours import Neighbour, NodeContext
from alenv.labelling.server.prefetch import Explanation, NodePrediction
from alenv.labelling.session import LabellingSession
from alenv.utils.errors import InputError

type Json = dict[str, Any]

MAX_ATTRIBUTE_LENGTH = 20_000
MAX_NAME_LENGTH = 120
MAX_NEIGHBOUR_COUNT = 8
"""In a graph of one relation; in any other, half as many for each."""
MAX_GROUP_CHOICE_COUNT = 2
MAX_GROUP_FRACTION = 0.25
"""A larger group is a category, such as a file format, and rarely shares one label."""


class CardBuilder:
    """Convert a session's nodes and labels to JSON. Each label becomes a list of strings.

    Attributes:
        context: The nodes' attributes, groups and neighbours.
    """

    def __init__(self, session: LabellingSession) -> None:
        self._session, self.context = session, NodeContext(session, ids=False)

    def split_label(self, label: str) -> list[str] | None:
        """Return the classes of a label or its one number, or None for the empty label."""
        return list(self._session.label_format.split_label(label)) if label else None

    def build_card(self, node: str, prediction: NodePrediction | None = None) -> Json:
        """Return a node's attributes and neighbourhood, without its labels."""
        session, context, row = self._session, self.context, self._session.row_by_node[node]
        attributes = [(n, value[:MAX_ATTRIBUTE_LENGTH]) for n, value in context.get_attributes(row)]
        has_title = attributes and normalize_name(attributes[0][0]) in DISPLAY_NAMES
        title = attributes.pop(0)[1] if has_title else ""
        group_names = [(g.heading, name) for g, name in context.get_group_names(row, 1000)]
        neighbour_count = MAX_NEIGHBOUR_COUNT // (2 if len(session.graph.relations) > 1 else 1)
        relations = [
            sample._asdict() | {"neighbours": list(map(self._convert_neighbour, sample.neighbours))}
            for sample in context.sample_relations(row, neighbour_count, MAX_NAME_LENGTH)
        ]
        return {
            "node": node,
            "node_type": session.graph.target,
            "title": title,
            "attributes": [] if session.graph.pair_set else group_names + attributes,
            "pair": self._convert_pair(row),
            "relations": relations,
            "groups": list(self._list_group_choices(node))[:MAX_GROUP_CHOICE_COUNT],
            "prediction": self._convert_prediction(node, prediction),
        }

    def build_labelled_card(self, node: str) -> Json:
        """Return a node's card with its label and every answer about it."""
        annotations = self._session.labels.by_node.get(node, ())
        if self._is_blind(node):
            annotations = ()  # Only a model has answered.
        return self.build_card(node) | {
            "label": self.split_label(self.context.get_label(self._session.row_by_node[node])),
            "answers": [(a.source_name, self.split_label(a.label)) for a in annotations],
        }

    def convert_explanation(self, node: str, explanation: Explanation) -> Json:
        """Return a prediction with the labelled nodes that weigh most in it."""
        prediction, attributions = self._convert_prediction(node, explanation.prediction), []
        for row, weight in explanation.attributions if prediction else ():
            # The explanation may be older than an undo.
            if annotations := self._session.labels.by_node.get(self._session.node_ids[row]):
                name = self.context.get_name(row, max_length=MAX_NAME_LENGTH)
                label = self.context.get_label(row) or annotations[0].label
                attributions.append(
                    {"name": name, "label": self.split_label(label), "weight": weight}
                )
        return {"prediction": prediction, "attributions": attributions}

    def list_group_members(self, node: str, group_index: int) -> list[str]:
        """Return the other unlabelled nodes that share a group with `node`.

        Audit samples are left out, since each must be examined separately.

        Raises:
            InputError: If the node has no group under `groupings[group_index]`.
        """
        session, groupings = self._session, self.context.groupings
        row = session.row_by_node[node]
        if not 0 <= group_index < len(groupings) or groupings[group_index].group_rows[row] < 0:
            raise InputError(f"Node {node!r} has no group with group_index={group_index}.")
        group_rows = groupings[group_index].group_rows
        members = session.node_ids[group_rows == group_rows[row]]
        members = [m for m in members if m != node and m not in session.labels.labelled]
        return [member for member in members if not session.is_audit_sample(member)]

    def _list_group_choices(self, node: str) -> Iterator[Json]:
        session, row, sizes = self._session, self._session.row_by_node[node], {0}
        if not session.labels.is_open(node) or session.is_audit_sample(node):
            return
        for index, grouping in enumerate(self.context.groupings):
            group_row = grouping.group_rows[row]
            if group_row < 0 or np.mean(grouping.group_rows == group_row) > MAX_GROUP_FRACTION:
                continue
            # An artist with one album is the same choice as that album.
            if (size := len(self.list_group_members(node, index))) not in sizes:
                sizes.add(size)
                name = self.context.get_name(group_row, grouping.node_type)
                yield {"index": index, "heading": grouping.heading, "name": name, "size": size}

    def _is_blind(self, node: str) -> bool:
        """An auditor who sees a prediction tends to confirm it, which would void the bound."""
        return node not in self._session.labels.labelled and self._session.is_audit_sample(node)

    def _convert_prediction(self, node: str, prediction: NodePrediction | None) -> Json | None:
        labels = self._session.labels
        if prediction is None or node in labels.labelled or self._is_blind(node):
            return None
        classes = self._session.label_format.list_classes(prediction.label)
        if not set(labels.classes).issuperset(classes):
            return None  # The prediction is older than a rename.
        return prediction._asdict() | {"label": self.split_label(prediction.label)}

    def _convert_pair(self, row: int) -> Json | None:
        if (pair_set := self._session.graph.pair_set) is None:
            return None
        (_, left_id, right_id), *fields = pair_set.describe(row)
        return {
            "kind": pair_set.kind,
            "left": f"{pair_set.left.node_type} {left_id}",
            "right": f"{pair_set.right.node_type} {right_id}",
            "columns": [
                (name, left[:MAX_ATTRIBUTE_LENGTH], right[:MAX_ATTRIBUTE_LENGTH])
                for name, left, right in fields
                if left or right
            ],
        }

    def _convert_neighbour(self, neighbour: Neighbour) -> Json:
        return neighbour._asdict() | {
            "label": self.split_label(neighbour.label),
            "neighbours": list(map(self._convert_neighbour, neighbour.neighbours)),
        }
