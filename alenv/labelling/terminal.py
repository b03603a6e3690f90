"""The terminal loop of `alenv label`."""

import numpy as np

from alenv.io.label_values import normalize_class
from alenv.labelling.history import Change
from alenv.labelling.model import REFRESH_FRACTION
from alenv.labelling.neighbours import NodeContext
from alenv.labelling.progress import describe_quality, format_counts
from alenv.labelling.session import LabellingSession
from alenv.utils.errors import InputError
from alenv.utils.text import make_printable, truncate_text

PROMPT = "label> "
MAX_NAME_LENGTH, MAX_VALUE_LENGTH = 24, 500
_COMMANDS = {word[:length]: word for word in ("skip", "undo", "quit") for length in (1, 4)}
_COMMANDS |= {word: word for word in ("redo", "revert", "reopen", "help")}
_COMMANDS |= {"exit": "quit", "?": "help", "": "help"}
_NODE_COMMANDS = ("label", "skip")
_CLOSING_HELP = "No question is left. u undoes, `edit ID` corrects a label, and Enter quits."
_MORE_HELP = (
    "redo reverses an undo; `edit ID` corrects the label of any node; reopen returns the skipped "
    "nodes to the pool; revert reverses the last edit that came from another program."
)


class TerminalLoop:
    """Ask about one node at a time on standard input and output.

    Args:
        session: A session whose store is open.
        annotator: The name to record with each answer.
    """

    def __init__(self, session: LabellingSession, annotator: str = "") -> None:
        self._session, self._annotator = session, annotator
        self._context = NodeContext(session)
        self._menu: list[str] = []
        self._change_ids: set[int | None] = set()
        self._last_notice_id = 0
        self._node: str | None = None
        self._edited_node: str | None = None
        self._quality_cache: tuple[int, list[str]] | None = None

    def run(self) -> None:
        """Loop until the user quits. After the last question, answers can still be corrected."""
        session = self._session
        self._print_help()
        try:
            self._print_notices()
            self._node = self._select_node()
            while self._handle_input():
                pass
        except EOFError, KeyboardInterrupt:
            print()
        session.refresh()
        self._print_notices()
        if self._node is not None:
            self._print_completion()
        label_count = len(session.labels.labelled)
        _print_lines(f"{label_count:,} labels in all. Your answers are in {session.label_path}.")
        if session.labels.skipped:
            skip_path = session.sources.files[0].skip_list.path
            _print_lines(f"To be asked about skipped nodes again, delete {skip_path}.")

    def _print_completion(self) -> None:
        if not self._session.get_unlabelled_mask().any():
            print("Every node has a label.")
        if status := self._session.model.get_certification():
            _print_lines(*status.describe())

    def _print_help(self) -> None:
        session = self._session
        label_format = session.label_format
        print(f"Type {label_format.input_help}; s skips, u undoes, q quits, ? helps.")
        print(f"{label_format.quoting_help}Each answer is saved at once.")
        guidelines = session.guidelines
        _print_lines(*guidelines.text.splitlines())
        _print_lines(*(f"  {name}: {text}" for name, text in guidelines.descriptions.items()))

    def _print_notices(self) -> None:
        for notice in self._session.notices:
            if notice.id > self._last_notice_id:
                _print_lines(
                    f"{self._session.describe_change(notice)} Type revert to reverse that."
                )
                self._last_notice_id = notice.id

    def _select_node(self) -> str | None:
        rows = self._session.model.select_rows(1)
        return self._session.node_ids[rows[0]] if len(rows) else None

    def _handle_input(self) -> bool:
        """Show the current node and read input until a command succeeds. Return False to quit."""
        if self._node is None:
            print()
            self._print_completion()
            print(_CLOSING_HELP)
        else:
            self._print_question(self._node)
        while True:
            text = normalize_class(input(PROMPT).strip())
            command = self._parse_command(text)
            needs_node = command in _NODE_COMMANDS or not text
            if command == "quit" or (needs_node and self._node is None):
                return False
            if command == "help":
                self._print_help()
                print(_MORE_HELP)
                continue
            try:
                self._session.refresh()
            except (InputError, OSError) as error:
                _print_lines(f"{error} Correct the file and answer again.")
                continue
            if command != "revert":
                self._print_notices()
            try:
                next_node = self._run_command(command, text, self._node)
            except (InputError, OSError) as error:
                _print_lines(f"Not saved: {error}")
                continue
            self._print_notices()
            self._node = next_node or self._select_node()
            return True

    def _parse_command(self, text: str) -> str:
        if text in self._menu:
            return "label"
        word, _, argument = text.partition(" ")
        # A new class such as "edit war" stays a class; a mistyped id such as "edit 7" is reported.
        if word == "edit" and (argument in self._session.row_by_node or argument.isdecimal()):
            return "edit"
        return _COMMANDS.get(text.lower() if len(text) > 1 else text, "label")

    def _run_command(self, command: str, text: str, node: str | None) -> str | None:
        """Return the node to show next, or None to let the model select one."""
        session, annotator = self._session, self._annotator
        next_node = None
        match command:
            case "label" if node is not None:
                change = self._record_answer(node, text)
            case "skip" if node is not None:
                change = session.skip(node, annotator)
            case "edit":
                session.validate_node(node := text.partition(" ")[2])
                self._edited_node = node
                return node
            case "undo":
                if (change := self._undo_change()) is None:
                    return node
                next_node = change.nodes[0] if len(change.nodes) == 1 else None
            case "redo":
                change = session.redo(annotator)
            case "reopen":
                change = session.reopen(session.labels.skipped, annotator)
            case _:
                if not session.notices:
                    raise InputError("There is no edit from another program to revert.")
                change = session.revert(session.notices[-1].id, annotator)
        self._edited_node = None
        if change:
            self._change_ids.add(change.id)
            if command not in _NODE_COMMANDS:
                _print_lines(session.describe_change(change))
        return next_node if next_node and next_node not in session.labels.labelled else None

    def _record_answer(self, node: str, text: str) -> Change | None:
        session = self._session
        parts = session.label_format.split_input(text)
        label = session.parse_input([self._resolve_menu_entry(part) for part in parts])
        if node == self._edited_node:
            change = session.correct([node], [label], self._annotator)
        elif node in session.labels.labelled:
            _print_lines(
                f"{node} was labelled {self._format_labels(node)} in the meantime, and stays so."
            )
            return None
        else:
            change = session.annotate(node, label, self._annotator)
        classes = session.label_format.list_classes(label)
        _print_lines(*(f"New class {name!r}." for name in classes if name not in self._menu))
        return change

    def _undo_change(self) -> Change | None:
        """Undo the last change. One from an earlier run needs confirmation."""
        if (preview := self._session.get_undo(self._annotator)) is None:
            print("There is nothing to undo.")
            return None
        if preview.target_id not in self._change_ids:
            effect = self._session.describe_change(preview)
            question = f"Undo a change from an earlier run? The result would be: {effect}"
            if input(f"{make_printable(question)} [y/N] ").strip().lower() not in ("y", "yes"):
                return None
        return self._session.undo(self._annotator, preview.target_id)

    def _format_labels(self, node: str) -> str:
        labels, quote_label = self._session.labels, self._session.label_format.quote_label
        annotations = labels.disputed.get(node) or [labels.resolved[node]]
        return " and ".join(dict.fromkeys(quote_label(row.label) for row in annotations))

    def _print_question(self, node: str) -> None:
        session, row = self._session, self._session.row_by_node[node]
        fields = self._list_fields(row)
        if node in session.labels.labelled:
            fields.append(("label", self._format_labels(node)))
        elif not session.is_audit_sample(node):
            predictions = session.model.predict(np.array([row]))
            if predictions.labels[0]:
                label, certainty = predictions.format_row(0)
                label = session.label_format.format_display(label)
                fields.append(("guess", f"{label} ({certainty})"))
        _print_lines("", *self._describe_progress(), f"{session.graph.target} {node}")
        width = min(max((len(name) for name, _ in fields), default=0), MAX_NAME_LENGTH)
        for name, value in fields:
            name = truncate_text(name, MAX_NAME_LENGTH)
            print(f"  {name:<{width}}  {truncate_text(value, MAX_VALUE_LENGTH)}")
        # A class keeps its number when others appear.
        classes = dict.fromkeys(session.labels.classes)
        self._menu = list(dict.fromkeys([*(c for c in self._menu if c in classes), *classes]))
        _print_lines(*session.label_format.describe_menu(self._menu))

    def _list_fields(self, row: int) -> list[tuple[str, str]]:
        if (pair_set := self._session.graph.pair_set) is None:
            return [*self._context.get_attributes(row), *self._context.format_neighbours(row)]
        # The two ends are on adjacent lines, where differences are easy to see.
        fields = []
        for name, left_text, right_text in pair_set.describe(row):
            fields += [(name, f"< {left_text}"), ("", f"> {right_text}")][: 2 if right_text else 1]
        return fields

    def _describe_progress(self) -> list[str]:
        session, label_count = self._session, len(self._session.labels.labelled)
        cache = self._quality_cache
        if not cache or abs(label_count - cache[0]) > REFRESH_FRACTION * label_count:
            cache = self._quality_cache = label_count, describe_quality(session.model)
        first_line, *other_lines = cache[1]
        status = session.model.get_certification()
        return [
            format_counts(session) + first_line,
            *other_lines,
            *(status.describe() if status else ()),
        ]

    def _resolve_menu_entry(self, text: str) -> str:
        if text not in self._menu and len(text) > 2 and text[0] == text[-1] == '"':
            return text[1:-1]
        if not (text.isdecimal() and self._session.label_format.is_menu_numbered(self._menu)):
            return text
        if len(text) > 4 or not 1 <= int(text) <= len(self._menu):
            raise InputError(f'There is no class number {text}. For such a class, type "{text}".')
        return self._menu[int(text) - 1]


def _print_lines(*lines: str) -> None:
    for line in lines:
        print(make_printable(line))
