"""The output directory of a training or evaluation: one command, and one process at a time."""

import json
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from alenv.utils.errors import InputError
from alenv.utils.files import write_json
from alenv.utils.outputs import validate_replaceable

FORMAT_VERSION = 2
"""Format 1 has no code fingerprints, so its contents are readable but always count as stale."""
SETTINGS_FILE = "settings.json"
HEADER_KEYS = ("format_version", "alenv", "command")


@dataclass(frozen=True)
class OutputDirectory:
    """A directory whose `settings.json` marks the files matching `file_patterns` as alenv's."""

    path: Path
    command: str
    file_patterns: Sequence[str]

    def read_previous_settings(self) -> dict[str, Any] | None:
        """Read the settings of an earlier run; None if there was none, or it wrote nothing.

        Raises:
            InputError: If the run would replace other files, or those of another command.
        """
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file; the output must be a directory.")
        settings = self._read_settings()
        outputs = [path for pattern in self.file_patterns for path in self.path.glob(pattern)]
        if settings is None:
            for path in (self.path / SETTINGS_FILE, *outputs):
                validate_replaceable(path)
            return None
        validate_header(settings, self.path, self.command)
        return settings if outputs else None

    def build_mismatch_error(self, differences: Iterable[str], is_code_changed: bool) -> InputError:
        # Another release may describe the same settings differently.
        other_cause = " or from other code" if is_code_changed else ""
        return InputError(
            f"{self.path} holds a run with other settings ({', '.join(differences)}; see its "
            f"{SETTINGS_FILE}){other_cause}. Choose another output directory, or delete this one."
        )

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Create and lock the directory, and remove the temporary files of a killed run."""
        self.read_previous_settings()
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".alenv.lock", timeout=0).acquire()
        except Timeout:
            raise InputError(
                f"Another run is writing to {self.path}. Wait for it, or choose another directory."
            ) from None
        with lock:
            for pattern in (SETTINGS_FILE, *self.file_patterns):
                for temporary_path in self.path.glob(f".{'[0-9a-f]' * 12}.{pattern}"):
                    temporary_path.unlink()
            yield

    def write_settings(self, settings: Mapping[str, Any]) -> None:
        header = dict(
            zip(HEADER_KEYS, (FORMAT_VERSION, version("alenv"), self.command), strict=True)
        )
        content = header | {key: value for key, value in settings.items() if key not in header}
        if content != self._read_settings():
            write_json(self.path / SETTINGS_FILE, content)

    def archive_files(self, paths: Sequence[Path]) -> None:
        """Move files into a new subdirectory `earlier-N`, with a copy of the settings."""
        if not paths:
            return
        candidates = (self.path / f"earlier-{number}" for number in count(1))
        archive = next(path for path in candidates if not path.exists())
        archive.mkdir()
        shutil.copy(self.path / SETTINGS_FILE, archive)
        for path in paths:
            destination = archive / path.relative_to(self.path)
            destination.parent.mkdir(exist_ok=True)
            path.rename(destination)

    def _read_settings(self) -> dict[str, Any] | None:
        try:
            settings = json.loads((self.path / SETTINGS_FILE).read_bytes())
        except FileNotFoundError, ValueError:
            return None
        return settings if isinstance(settings, dict) and "alenv" in settings else None


def validate_header(settings: Mapping[str, Any], directory: Path, command: str) -> None:
    """Check that `settings.json` has a known format and was written by `alenv <command>`."""
    if settings.get("format_version") not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{directory} has format {settings.get('format_version')}; this release reads formats "
            f"up to {FORMAT_VERSION}. Upgrade alenv."
        )
    if settings.get("command") != command:
        raise InputError(
            f"{directory} holds the output of `alenv {settings.get('command')}`, not of "
            f"`alenv {command}`. Choose another directory."
        )
