"""Ask a language model about one node after another."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from tqdm import tqdm

from alenv.io.label_files import MODEL_PREFIX, Annotation
from alenv.labelling.annotators import validate_annotator
from alenv.labelling.llm.endpoint import Endpoint, RequestError
from alenv.labelling.llm.prompts import PromptBuilder
from alenv.labelling.llm.replies import ReplyParser
from alenv.labelling.outputs import validate_table_suffix
from alenv.labelling.session import LabellingSession
from alenv.utils.errors import InputError
from alenv.utils.outputs import is_same_file
from alenv.utils.text import truncate_text

BATCH_SIZE = 25
"""Nodes selected together, before their answers influence the next selection."""
MAX_CONSECUTIVE_FAILURES = 3
"""After this many, the cause is not the prompt."""
MAX_STORED_REPLY_LENGTH, MAX_MODEL_NAME_LENGTH = 200, 300


class LLMAnnotator:
    """Write a row for each reply as it arrives. The row of an abstention has no label.

    Args:
        session: The session, to which the output is added as a source.
        output_path: The CSV file for the answers. Its rows count toward `node_count`.
        model_name: The model's name, which is recorded with each answer.
        instructions: What the classes or the number mean.
        node_count: The total number of nodes to ask about.

    Raises:
        InputError: If the output is an input, or holds rows that are not model-labelled.
    """

    def __init__(
        self,
        session: LabellingSession,
        output_path: Path,
        model_name: str,
        instructions: str,
        node_count: int,
    ) -> None:
        validate_table_suffix(output_path)
        if any(is_same_file(output_path, path) for path in session.input_paths):
            raise InputError(f"{output_path} is an input of this command. Choose another output.")
        self._session, self._node_count = session, node_count
        self._annotator = MODEL_PREFIX + validate_annotator(model_name, MAX_MODEL_NAME_LENGTH)
        self._prompts = PromptBuilder(session, instructions)
        self._parser = ReplyParser(session.label_format, session.labels.classes)
        self._failed_nodes: list[str] = []
        self._file = session.sources.add_file(output_path, is_model_labelled=True)
        self._file.refresh()
        if not all(row.is_model_labelled for row in self._file.rows):
            raise InputError(f"{output_path} has rows that no model gave. Choose another output.")
        session.refresh()

    def preview_prompts(self) -> Iterator[tuple[str, str]]:
        """Yield each node that would be sent, with its prompt."""
        selected_nodes: list[str] = []
        while nodes := self._select_nodes(selected_nodes):
            selected_nodes += nodes
            yield from ((node, self._prompts.build_prompt(node)) for node in nodes)

    def describe_preview(self) -> str:
        """Return the closing message of a dry run."""
        has_later_batches = self._node_count - len(self._list_rows()) > BATCH_SIZE
        caveat = f" After the first {BATCH_SIZE}, the answers will lead to other nodes."
        return "Nothing was sent." + caveat * has_later_batches

    def run(self, endpoint: Endpoint) -> None:
        """Ask until `node_count` is reached. A failed node has no row, so the next run retries it.

        Raises:
            InputError: If any request failed; at once if the failures are consecutive.
        """
        failure_count, last_error = 0, None
        progress = tqdm(
            total=self._node_count, initial=len(self._list_rows()), disable=None, leave=False
        )
        with progress, self._file.acquire_lock():
            self._file.prepare_write()
            while nodes := self._select_nodes(self._failed_nodes):
                for node in nodes:
                    try:
                        prompt = self._prompts.build_prompt(node)
                        self._record_reply(
                            node, endpoint.request_reply(prompt, self._prompts.schema)
                        )
                        failure_count = 0
                    except RequestError as error:
                        self._failed_nodes.append(node)
                        failure_count, last_error = failure_count + 1, error
                        if failure_count == MAX_CONSECUTIVE_FAILURES:
                            raise
                    progress.update()
        if last_error:
            raise last_error

    @property
    def label_count(self) -> int:
        """The number of this model's rows that have a label."""
        return sum(bool(row.label) for row in self._list_rows())

    def describe_results(self) -> Iterator[str]:
        """Yield the counts of labels, abstentions and failures."""
        label_count = self.label_count
        abstention_count = len(self._list_rows()) - label_count
        yield (
            f"{self._file.path} has {label_count:,} model-labelled nodes and "
            f"{abstention_count:,} abstentions."
        )
        if abstention_count > label_count:
            yield "Its column reply shows what the model said. Instructions may help."
        if self._failed_nodes:
            yield f"{len(self._failed_nodes):,} requests failed. The same command retries them."

    def _list_rows(self) -> list[Annotation]:
        return [row for row in self._file.rows if row.annotator == self._annotator]

    def _select_nodes(self, unrecorded_nodes: Sequence[str]) -> list[str]:
        """Return the next batch. `unrecorded_nodes` have no row, but count toward the limit."""
        session = self._session
        session.refresh()
        asked_nodes = [*(row.node for row in self._list_rows()), *unrecorded_nodes]
        if (count := min(BATCH_SIZE, self._node_count - len(asked_nodes))) <= 0:
            return []
        excluded = [node for node in asked_nodes if node in session.row_by_node]
        return session.node_ids[session.model.select_rows(count, excluded)].tolist()

    def _record_reply(self, node: str, reply: str) -> None:
        if label := self._parser.parse_reply(reply):
            label = self._session.label_format.format_cells([label], self._file.cells)[label]
        encoding = self._session.load_options.encoding
        excerpt = truncate_text(reply.strip(), MAX_STORED_REPLY_LENGTH)
        cells = {"reply": excerpt.encode(encoding, "replace").decode(encoding)}
        self._file.write([Annotation(node, label, self._annotator)], extra_cells=cells)
