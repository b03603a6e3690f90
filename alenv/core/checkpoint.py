"""Checkpoints: a directory with `agent.json` and one safetensors file. Nothing is pickled.

The manifest names the agent, and its settings may name functions. Importing a module runs it, so a
checkpoint from another machine may name only installed agents unless the user passes `trust=True`.

| Format | Change |
|---|---|
| 1 | `kind` holds the import path of the agent's class. |
| 2 | Some agents store other settings and arrays. |
| 3 | `agent` replaces `kind`, and holds the registered name if the class has one. |

A trainable agent converts its own older settings in `migrate_format_1` and `migrate_format_2`.
"""

import hashlib
import json
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from safetensors import SafetensorError
from safetensors import numpy as safetensors

from alenv.utils import specs
from alenv.utils.errors import InputError
from alenv.utils.files import get_cache_directory, write_atomically

FORMAT_VERSION = 3
MANIFEST = "agent.json"
AGENT_GROUP = "alenv.agents"
LEGACY_AGENT_NAMES = {
    "alenv_agents.gpa.agent:GPA": "gpa",
    "alenv_agents.learnt.broker:Broker": "broker",
    "alenv_agents.learnt.scout:Scout": "scout",
    "alenv_agents.metra.agent:MetRA": "metra",
    "alenv_agents.pretrained.evolution:Evolution": "evolution",
    "alenv_agents.sb3.algorithms:DQN": "dqn",
    "alenv_agents.sb3.algorithms:MaskablePPO": "maskable-ppo",
    "alenv_agents.sb3.algorithms:PPO": "ppo",
}
"""The registered name for each import path that formats 1 and 2 stored for a built-in agent."""


type SettingsAndArrays = tuple[dict[str, Any], dict[str, np.ndarray]]


class Restorable(Protocol):
    """The part of `Trainable` that loading a checkpoint uses."""

    def restore(self, arrays: dict[str, np.ndarray]) -> None: ...

    @classmethod
    def migrate_format_1(
        cls, settings: dict[str, Any], arrays: dict[str, np.ndarray]
    ) -> SettingsAndArrays: ...

    @classmethod
    def migrate_format_2(
        cls, settings: dict[str, Any], arrays: dict[str, np.ndarray]
    ) -> SettingsAndArrays: ...


@dataclass(frozen=True)
class Checkpoint:
    """The contents of a checkpoint directory.

    Attributes:
        agent_name: The registered name of the agent's class, or else its `module:qualname`.
        settings: The constructor arguments of the agent.
        arrays: Its learned state.
        training: A record of how it was trained.
        is_local: Whether this user's cache records that the checkpoint was written here.
        version: The format that it was read from.
    """

    agent_name: str
    settings: dict[str, Any]
    arrays: dict[str, np.ndarray]
    training: dict[str, Any]
    is_local: bool = False
    version: int = FORMAT_VERSION

    def write(self, directory: Path) -> None:
        """Write the current format. The arrays' file is named by its checksum, so it is atomic."""
        content = safetensors.save({k: np.array(v, order="C") for k, v in self.arrays.items()})
        checksum = hashlib.sha256(content).hexdigest()
        manifest = {
            "format_version": FORMAT_VERSION,
            "agent": self.agent_name,
            "settings": self.settings,
            "training": self.training,
            "sha256": checksum,
        }
        text = (json.dumps(manifest, indent=2) + "\n").encode()
        if not _is_installed_agent(self.agent_name) or specs.find_import_paths(self.settings):
            with suppress(OSError), write_atomically(_get_marker_path(text)) as temporary_path:
                temporary_path.touch()
        arrays_path = _get_arrays_path(directory, checksum)
        for path, data in ((arrays_path, content), (directory / MANIFEST, text)):
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(data)
        # The second pattern matches the temporary files of a killed writer.
        for pattern in ("arrays-*.safetensors", ".*.arrays-*.safetensors"):
            for stale_path in set(directory.glob(pattern)) - {arrays_path}:
                stale_path.unlink(missing_ok=True)

    @classmethod
    def read(cls, directory: Path) -> Checkpoint:
        """Read a checkpoint of any format up to the current one. Nothing is imported.

        Raises:
            InputError: If it is missing, corrupt or of a later format.
        """
        if not (directory / MANIFEST).is_file():
            raise InputError(f"{directory} is not a checkpoint: it has no {MANIFEST}.")
        try:
            text = (directory / MANIFEST).read_bytes()
            manifest = json.loads(text)
            version = manifest["format_version"]
            if version in range(1, FORMAT_VERSION + 1):
                content = _get_arrays_path(directory, manifest["sha256"]).read_bytes()
                if hashlib.sha256(content).hexdigest() != manifest["sha256"]:
                    raise ValueError("its arrays do not match their checksum")
                name = str(manifest["kind" if version < 3 else "agent"])
                return cls(
                    agent_name=LEGACY_AGENT_NAMES.get(name, name),
                    settings=dict(manifest["settings"]),
                    arrays=safetensors.load(content),
                    training=dict(manifest["training"]),
                    is_local=os.access(_get_marker_path(text), os.F_OK),
                    version=version,
                )
        except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
            raise InputError(
                f"The checkpoint {directory} is damaged ({error}). Copy or train it again."
            ) from None
        raise InputError(
            f"The checkpoint {directory} has format {version}; this release reads formats "
            f"up to {FORMAT_VERSION}. Upgrade alenv."
        )

    def validate_trust(self, changes: Mapping[str, object]) -> None:
        """Raise `InputError` if a foreign checkpoint names code and `changes` lacks `trust`."""
        import_paths, name = specs.find_import_paths(self.settings), self.agent_name
        module, separator, _ = name.partition(":")
        if separator and not _is_installed_agent(name) and module not in sys.modules:
            import_paths.append(name)
        if import_paths and not self.is_local and changes.get("trust") is not True:
            raise InputError(
                "This checkpoint was not written on this machine and would run "
                f"{', '.join(map(repr, import_paths))}. "
                "If you trust that code, give it as 'DIRECTORY(trust=True)'."
            )

    def build[T: Restorable](self, agent_class: type[T], changes: Mapping[str, object]) -> T:
        """Create the stored agent as an instance of `agent_class`, with `changes` to its settings.

        Raises:
            InputError: If the checkpoint is untrusted, or its arrays do not fit the settings.
        """
        self.validate_trust(changes)
        changes = {key: value for key, value in changes.items() if key != "trust"}
        try:
            settings, arrays = self.settings, self.arrays
            if self.version == 1:
                settings, arrays = agent_class.migrate_format_1(settings, arrays)
            if self.version <= 2:
                settings, arrays = agent_class.migrate_format_2(settings, arrays)
            agent = specs.call_with_settings(agent_class, self.agent_name, settings | changes)
            agent.restore(arrays)
        except InputError:
            raise
        except (LookupError, ValueError, RuntimeError) as error:
            reason = " ".join(str(error).split())[:200]
            raise InputError(f"The checkpoint does not fit its settings: {reason}") from None
        return agent


def get_agent_name(agent_class: type) -> str:
    """Return the registered name of exactly this class, or else its `module:qualname`."""
    for name, import_path in sorted(specs.get_entry_points(AGENT_GROUP).items()):
        module, _, attribute = import_path.partition(":")
        # A class in use has been imported, so no other plug-in needs to be.
        if getattr(sys.modules.get(module), attribute, None) is agent_class:
            return name
    return f"{agent_class.__module__}:{agent_class.__qualname__}"


def _is_installed_agent(name: str) -> bool:
    """Return whether `name` is registered, or is a path in or below an entry point's module."""
    entry_points, module = specs.get_entry_points(AGENT_GROUP), name.partition(":")[0]
    roots = (path.partition(":")[0] for path in entry_points.values())
    is_below_root = "__" not in module and any(f"{module}.".startswith(f"{r}.") for r in roots)
    return name in entry_points or is_below_root


def _get_marker_path(manifest: bytes) -> Path:
    return get_cache_directory() / "checkpoints" / hashlib.sha256(manifest).hexdigest()


def _get_arrays_path(directory: Path, checksum: str) -> Path:
    return directory / f"arrays-{int(checksum[:12], 16):012x}.safetensors"
