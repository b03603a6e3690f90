"""The prompt that asks a language model about one node."""

from alenv.io.options import format_option
from alenv.labelling.neighbours import NodeContext
from alenv.labelling.session import LabellingSession
from alenv.utils.errors import InputError
from alenv.utils.text import truncate_text

MAX_NAME_LENGTH, MAX_ATTRIBUTE_LENGTH, MAX_NEIGHBOUR_LENGTH = 60, 1_500, 150
"""In characters. With these limits a prompt has at most a few thousand tokens."""


class PromptBuilder:
    """Build prompts from a node's attributes, its neighbours and the session's guidelines.

    Args:
        session: The session, whose current classes are the choices.
        instructions: What the classes or the number mean, besides the guidelines.

    Attributes:
        schema: The JSON schema of a reply.

    Raises:
        InputError: If the nodes have no text, or the question would not be defined.
    """

    def __init__(self, session: LabellingSession, instructions: str = "") -> None:
        self._session, self._context = session, NodeContext(session, ids=False)
        guidelines, label_format = session.guidelines, session.label_format
        classes = session.labels.classes
        self._instructions = "\n\n".join(filter(None, [guidelines.text, instructions]))
        has_text = any(map(session.load_result.get_display_columns, session.graph.node_counts))
        if not has_text and all(node.isdigit() for node in session.node_ids):
            raise InputError(
                f"The nodes have no text to send. Add a table of it with {format_option('nodes')}."
            )
        label_format.validate_question(classes, self._instructions)
        self._item = "item" if session.graph.target == "node" else session.graph.target
        descriptions = [f"{name}: {text}" for name, text in guidelines.descriptions.items() if text]
        self._descriptions = "\n".join(["The classes:", *descriptions]) if descriptions else ""
        options = "".join(f"\n- {name}" for name in classes)
        self._question = label_format.question.format(item=self._item, options=options)
        self.schema = {
            "type": "object",
            "properties": {"label": label_format.build_json_schema(classes)},
            "required": ["label"],
            "additionalProperties": False,
        }

    def build_prompt(self, node: str) -> str:
        """Return the prompt for a node. The question is last, which suits small models."""
        row = self._session.row_by_node[node]
        attributes = [
            f"{truncate_text(name, MAX_NAME_LENGTH)}: {truncate_text(text, MAX_ATTRIBUTE_LENGTH)}"
            for name, text in self._context.get_attributes(row) or [("id", node)]
        ]
        neighbours = self._context.format_neighbours(row, MAX_NEIGHBOUR_LENGTH)
        links = [f"{name}: {text}" for name, text in neighbours]
        sections = [
            "\n".join([f"The {self._item}:", *attributes]),
            "\n".join(["It is linked to:", *links]) if links else "",
            self._instructions,
            self._descriptions,
            self._question,
        ]
        return "\n\n".join(filter(None, sections))
