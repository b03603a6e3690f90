"""The audit of a session with an error bound, stored beside the label file."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from alenv.core.certification.state import AuditState
from alenv.labelling.label_file import FileSignature, create_lock, get_signature
from alenv.utils.errors import InputError
from alenv.utils.files import copy_permissions, write_atomically

AUDIT_FILE_FORMAT = 1


@dataclass(frozen=True, eq=False)
class AuditRecord:
    """The content of an audit file.

    Attributes:
        state: The result of `ActiveLearner.get_audit_state`; None before the first audit.
        time: When `state` was saved, in ISO 8601. Later class renames must be applied to it.
        sample_nodes: The nodes that the audits drew.
        certified_error: The last `max_error` that was proven with this state, if any.
    """

    state: AuditState | None = None
    time: str = ""
    sample_nodes: frozenset[str] = field(default_factory=frozenset)
    certified_error: float | None = None


class AuditFile:
    """The file `.LABELS.audit`. Any thread may use it.

    Args:
        label_paths: The label files. The audit is beside the first that has one, or else beside
            the first that exists, so that their order may change between commands.
        is_writable: Whether the first label file will be created if it is missing.

    Attributes:
        label_path: The label file beside which the audit is stored.
        reset_time: When that file was last deleted to start afresh. An older audit is ignored.
    """

    def __init__(self, label_paths: Sequence[Path], is_writable: bool = False) -> None:
        paths = {
            path.resolve().with_name(f".{path.resolve().name}.audit"): path for path in label_paths
        }
        self.path = max(
            paths, key=lambda p: (p.exists(), is_writable or paths[p].exists()), default=None
        )
        self.label_path = self.path and paths[self.path]
        self.reset_time = ""
        self._cache: tuple[FileSignature, AuditRecord] = None, AuditRecord()

    def read(self) -> AuditRecord:
        """Return the content, which is cached until the file changes.

        Raises:
            InputError: If the file is damaged or has another format.
        """
        signature, cache = get_signature(self.path) if self.path else None, self._cache
        if self.path and signature != cache[0]:
            cache = self._cache = signature, _read_record(self.path) if signature else AuditRecord()
        return cache[1] if cache[1].time > self.reset_time else AuditRecord()

    def write(self, record: AuditRecord) -> None:
        """Replace the content. The caller holds `acquire_lock`."""
        assert self.path and self.label_path
        content = asdict(record) | {"sample_nodes": sorted(record.sample_nodes)}
        with write_atomically(self.path) as temporary_path:
            temporary_path.write_text(json.dumps({"format": AUDIT_FILE_FORMAT} | content))
            copy_permissions(self.label_path, temporary_path)

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Wait until no other thread or process can start an audit.

        Raises:
            InputError: If the session has no label file.
        """
        if self.path is None:
            raise InputError("max_error needs a label file, beside which the audit is stored.")
        with create_lock(self.path):
            yield


def _read_record(path: Path) -> AuditRecord:
    try:
        content = json.loads(path.read_bytes())
        if content.pop("format") == AUDIT_FILE_FORMAT:
            return AuditRecord(**content | {"sample_nodes": frozenset(content["sample_nodes"])})
    except ValueError, TypeError, KeyError, AttributeError:
        pass
    raise InputError(
        f"{path} is damaged, or a newer version of alenv wrote it. Delete it to start a new audit; "
        "no label is lost."
    )
