"""A label file on disk: cached reads, verified writes, its lock and its skip list."""

import csv
import io
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from filelock import BaseFileLock, FileLock, Timeout

from alenv.io.label_files import Annotation, LabelTable
from alenv.io.readers.files import is_plain_text
from alenv.labelling.csv_editor import CsvEditor, RowEdit
from alenv.utils.csv_text import escape_formula, unescape_formula
from alenv.utils.errors import InputError
from alenv.utils.files import copy_permissions, write_atomically


class FileStatus(NamedTuple):
    """The fields of `os.stat` that a write changes."""

    mtime_ns: int
    ctime_ns: int
    size: int
    inode: int


type FileSignature = FileStatus | None


def get_signature(path: Path) -> FileSignature:
    """Return a value that changes whenever the file is written, or None if it does not exist."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return FileStatus(status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino)


def create_lock(path: Path) -> BaseFileLock:
    """Return the lock for a file. The lock file is empty and remains, so any user may open it."""
    path = path.resolve()
    return FileLock(path.with_name(f".{path.name}.lock"), mode=0o666)


class LabelFile:
    """A label file that other programs may edit. Every write starts from what is on disk.

    Args:
        path: The file, which need not exist.
        parse: Reads a label file from a path.
        encoding: The text encoding for writing.

    Attributes:
        table: The result of the last parse, or None if the file does not exist.
        version: Incremented by each parse and each write.
        last_edit: The write that gave `version`, or None if a parse did.
        cells: The number of rows with each non-empty cell of the label column.
        skip_list: The nodes skipped while labelling into this file.
    """

    table: LabelTable | None
    last_edit: RowEdit | None
    cells: Counter[str]
    _signature: FileSignature
    _editor: CsvEditor | None
    _content: bytes

    def __init__(
        self, path: Path, parse: Callable[[Path], LabelTable], encoding: str = "utf-8"
    ) -> None:
        self.path, self._parse, self._encoding = path, parse, encoding
        self.skip_list = SkipList(path)
        self.version = 0
        self._set_table(None, None)

    @property
    def rows(self) -> Collection[Annotation]:
        """Every row, with or without a label."""
        if self._editor:
            return self._editor.rows.values()
        return self.table.rows if self.table else ()

    @property
    def has_columns(self) -> bool:
        return self.table is not None and bool(self.table.table.columns)

    @property
    def mtime_ns(self) -> int:
        return self._signature.mtime_ns if self._signature else 0

    def list_contents(self) -> list[Annotation]:
        """Return the labelled rows without their locations."""
        return [row.content for row in self.rows if row.label]

    def refresh(self) -> None:
        """Parse the file if it has changed, and again if it was saved during the parse.

        Raises:
            InputError: If it is not a valid label file.
        """
        while (signature := get_signature(self.path)) != self._signature:
            self._set_table(signature and self._parse(self.path), signature)

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Exclude other alenv processes. The system releases the lock if the process is killed.

        Raises:
            InputError: If the file is not writable text, or another process holds the lock.
        """
        path = self.path
        if not is_plain_text(path):
            raise InputError(
                f"Cannot write labels to {path}: it is not a CSV file. Pass one first."
            )
        if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
            raise InputError(f"{path} is not a writable file. Pass another label file first.")
        lock = create_lock(path)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise InputError(
                f"Another alenv command is writing to {path}. Quit that one, use a separate label "
                "file, or label together with `alenv serve`."
            ) from None
        try:
            yield
        finally:
            lock.release()

    def prepare_write(self) -> CsvEditor:
        """Write the header if the file has no table, and return the editor of its text."""
        self.refresh()
        if not self.has_columns:
            comments = self.path.read_text(self._encoding) if self.table else ""
            separator = "\t" if self.path.suffix.lower() == ".tsv" else ","
            text = f"{comments.strip('\ufeff \t\n')}\nnode{separator}label\n".lstrip()
            self._parse_expecting(text, [])
            self._save_text(text, b"")
            self._signature = None
            self.refresh()
        if self._editor is None:
            assert self.table
            self._content = self.path.read_bytes()
            self._editor = CsvEditor(self.table, self._content.decode(self._encoding))
        return self._editor

    def write(
        self,
        added: Sequence[Annotation],
        removed: Sequence[Annotation] = (),
        extra_cells: Mapping[str, str] | None = None,
    ) -> RowEdit:
        """Add and remove rows, all or none. Other rows and columns keep their bytes.

        At most the head of the file is parsed again, however long the file is.

        Args:
            added: New rows. Each replaces the removed row with the same key, or else fills its
                node's empty row, or else is appended.
            removed: Rows to remove.
            extra_cells: Further cells of each added row, by column name.

        Raises:
            InputError: If the result would not read back as written.
            OSError: If the write fails.
        """
        if not (added or removed):
            return RowEdit({}, [], [])
        editor = self.prepare_write()
        previous_head = editor.get_head()
        try:
            edit = editor.apply(added, removed, extra_cells or {})
            if (head := editor.get_head()) != previous_head and not editor.is_plain_append(edit):
                editor.set_layout(self._parse_expecting(*head))
            self._save_text(editor.format_text(), self._content)
        except BaseException:
            self._set_table(None, None)  # The editor is ahead of the file.
            raise
        self.cells.update(row.label for row in edit.rows.values() if row and row.label)
        for cell in (row.label for row in edit.old_rows if row.label):
            self.cells[cell] -= 1
            if not self.cells[cell]:
                del self.cells[cell]
        self.version, self.last_edit = self.version + 1, edit
        return edit

    def _parse_expecting(self, text: str, expected_rows: Iterable[Annotation]) -> LabelTable:
        """Parse `text` as this file, or raise `InputError` unless that gives `expected_rows`."""
        content = self._encode(text)
        with TemporaryDirectory() as directory, suppress(InputError):
            (path := Path(directory, self.path.name)).write_bytes(content)
            table = self._parse(path)
            if [r.cells for r in table.annotations] == [r.cells for r in expected_rows if r.label]:
                return table
        raise InputError(
            f"{self.path} would not read back as written. Save it as CSV whose first row is "
            "node,label."
        )

    def _save_text(self, text: str, previous_content: bytes) -> None:
        """Append if the text extends `previous_content`, and otherwise replace the file."""
        content = self._encode(text)
        if previous_content and content.startswith(previous_content):
            self._validate_unchanged()
            append_bytes(self.path, content[len(previous_content) :], line_ending=b"")
        else:
            with write_atomically(self.path) as temporary_path:
                temporary_path.write_bytes(content)
                self._validate_unchanged()
        self._content, signature = content, get_signature(self.path)
        # Another size means that another program has saved since, so the file needs a parse.
        self._signature = signature if signature and signature.size == len(content) else None

    def _validate_unchanged(self) -> None:
        if get_signature(self.path) != self._signature:
            raise InputError(f"Another program saved {self.path} at the same time. Try again.")

    def _set_table(self, table: LabelTable | None, signature: FileSignature) -> None:
        self.table, self._signature = table, signature
        self._editor = self.last_edit = None
        self.cells = Counter(row.label for row in self.rows if row.label)
        self.version += 1

    def _encode(self, text: str) -> bytes:
        try:
            return text.encode(self._encoding)
        except UnicodeEncodeError as error:
            character = error.object[error.start]
            raise InputError(f"The encoding {self._encoding} has no {character!r}.") from None


class SkipList:
    """The nodes skipped while labelling into one label file. The user may delete the list."""

    def __init__(self, label_path: Path) -> None:
        self._label_path = label_path
        self.path = label_path.with_name(f"{label_path.name}.skipped")
        self._signature: FileSignature = None
        self._nodes: dict[str, None] = {}

    def read(self) -> dict[str, None]:
        """Return the nodes as an ordered set. It is the same object until the list changes."""
        if (signature := get_signature(self.path)) != self._signature:
            self._nodes = dict.fromkeys(row[0] for row in read_sidecar_rows(self.path))
            self._signature = signature
        return self._nodes

    def update(self, skipped: Collection[str], reopened: Collection[str]) -> None:
        """Add and remove nodes. An empty list has no file."""
        if not (skipped or reopened):
            return
        removed = set(reopened)
        nodes = {node: None for node in (*self.read(), *skipped) if node not in removed}
        if not nodes:
            self.path.unlink(missing_ok=True)
        elif reopened:
            with write_atomically(self.path) as temporary_path:
                temporary_path.write_bytes(_format_nodes(nodes))
        else:
            append_bytes(self.path, _format_nodes(skipped), permissions_from=self._label_path)
        self._nodes, self._signature = nodes, get_signature(self.path)


def _format_nodes(nodes: Iterable[str]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows([escape_formula(node)] for node in nodes)
    return text.getvalue().encode()


def read_sidecar_rows(path: Path) -> list[list[str]]:
    """Return the rows of a CSV file that alenv wrote beside a label file; none if it is missing."""
    if not path.exists():
        return []
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        return [[*map(unescape_formula, row)] for row in csv.reader(file) if row]


def append_bytes(
    path: Path, content: bytes, line_ending: bytes = b"\n", permissions_from: Path | None = None
) -> None:
    """Append lines durably. If the write fails, the file keeps its previous content.

    Args:
        path: The file.
        content: The bytes to append.
        line_ending: Written first if the last line of the file is unterminated.
        permissions_from: The label file that `path` belongs to. If `path` is missing or not
            writable, it is created again with that file's permissions.
    """
    if permissions_from and not os.access(path, os.W_OK):
        # The file is missing, or another user created it before the label file was shared.
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(path.read_bytes() if path.exists() else b"")
        copy_permissions(permissions_from, path)
    with path.open("a+b", buffering=0) as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - 1, 0))
        content = content if file.read(1) in b"\r\n" else line_ending + content
        try:
            while content:
                content = content[file.write(content) :]
            os.fsync(file.fileno())
        except BaseException:
            file.truncate(size)
            raise
