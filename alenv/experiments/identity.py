"""Descriptions of settings and fingerprints of code, which tell whether two runs are the same."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from types import ModuleType
from typing import Any

import gymnasium
import numpy as np

from alenv.core.agent import Agent, Trainable
from alenv.envs.oracles import make_oracle
from alenv.graph import Graph
from alenv.graph.cache import compute_digest
from alenv.utils import specs
from alenv.utils.errors import InputError
from alenv.utils.fingerprint import Fingerprint, fingerprint_plugins
from alenv.utils.source_code import ALENV_PACKAGES, compute_checksum, get_edit_count

_checksums_before_run: dict[str, str] = {}
"""Maps the checksum that plug-ins had after a run in this process to the one before it."""


def describe(value: Any, ancestors: tuple[int, ...] = ()) -> Any:
    """Convert a value to JSON data that is equal in every process, which a pickle is not.

    Args:
        value: Anything. Arrays and opaque objects become checksums, and code becomes its name.
        ancestors: The ids of the enclosing values, which end a reference cycle.
    """
    if value is None or isinstance(value, str | int | float):
        return value
    if id(value) in ancestors:
        return "..."
    recurse = partial(describe, ancestors=(*ancestors, id(value)))
    if isinstance(value, Graph):
        checksum = compute_digest(
            [value.fingerprint, value.labels, value.ids.tolist(), recurse(value.split)]
        )
        return {"nodes": value.num_nodes, "fingerprint": value.fingerprint, "checksum": checksum}
    if isinstance(value, ModuleType):
        return value.__name__
    if hasattr(value, "__qualname__"):
        return f"{getattr(value, '__module__', '')}:{value.__qualname__}"
    if hasattr(value, "detach") and hasattr(value, "cpu"):  # An open file has `detach`, too.
        with suppress(ValueError, RuntimeError, TypeError):  # A lazy layer has no weights yet.
            return recurse(value.detach().cpu().numpy())
        return None
    if isinstance(value, np.ndarray | np.generic):
        is_numeric_array = value.ndim and value.dtype != object
        return compute_digest([value]) if is_numeric_array else recurse(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): recurse(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [recurse(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(recurse, value), key=repr)
    if isinstance(value, bytes):
        return compute_digest([value])
    class_name = recurse(type(value))
    if isinstance(value, Trainable):
        checksum = compute_digest([recurse(dict(sorted(value.arrays().items())))])
        return {"kind": class_name, "settings": recurse(value.settings()), "checksum": checksum}
    state = None
    with suppress(TypeError):  # Such as a lock or an open file.
        state = [list(p) if isinstance(p, Iterator) else p for p in value.__reduce_ex__(4)[1:]]
    return {"kind": class_name, "checksum": compute_digest([recurse(state)])}


def describe_as_stored(value: object) -> Any:
    """Describe a value exactly as reading it back from a JSON file would give it."""
    return json.loads(json.dumps(describe(value)), parse_constant=str)  # NaN is unequal to itself.


def describe_classifier(classifier: object) -> Any:
    """Describe a classifier. A PyTorch module is refitted, so its random weights do not count."""
    return repr(classifier) if _is_torch_module(classifier) else describe(classifier)


def _is_torch_module(value: object) -> bool:
    return hasattr(value, "state_dict") and not isinstance(value, type)


class PluginFingerprint:
    """The fingerprint of an agent with the classifier and environment arguments that it runs with.

    Attributes:
        checksum: Covers their code, its imports and alenv.
        modules: The checksum of each user module and library among those imports.
        has_user_code: Whether any code is neither alenv's nor a numerical library's.
    """

    def __init__(
        self, agent: Agent | None, classifier: Any, env_arguments: Mapping[str, Any]
    ) -> None:
        plugins = [classifier, *(env_arguments[name] for name in sorted(env_arguments))]
        if isinstance(agent, Trainable):
            env_spec = gymnasium.registry.get(agent.environment)
            plugins += [agent.settings(), agent.env_arguments, env_spec and env_spec.entry_point]
        self._plugins = [agent, *plugins, *_import_named([agent and agent.oracle, *plugins])]
        # A PyTorch module's `repr` omits its plain attributes.
        self._attributes: list[dict[str, Any]] = [
            {
                name: value
                for name, value in vars(layer).items()
                if isinstance(value, str | float | int)
            }
            for layer in (classifier.modules() if _is_torch_module(classifier) else ())
        ]
        if isinstance(oracle := env_arguments.get("oracle"), str):
            # Its name does not show what its constructor reads, such as recorded answers.
            self._attributes.append({"oracle": describe(make_oracle(oracle))})
        checksum, self.modules, self.has_user_code = self._compute_fingerprint()
        self.checksum = _checksums_before_run.get(checksum, checksum)

    @contextmanager
    def ignore_side_effects(self) -> Iterator[None]:
        """Do not count as an edit what the plug-ins do to their own globals in this block."""
        edit_count = get_edit_count()
        try:
            yield
        finally:
            if self.has_user_code:
                checksum_after_run = self._compute_fingerprint().checksum
                if get_edit_count() == edit_count:
                    _checksums_before_run[checksum_after_run] = self.checksum

    def _compute_fingerprint(self) -> Fingerprint:
        fingerprint = fingerprint_plugins(self._plugins, _describe_or_name)
        checksum = compute_checksum([fingerprint.checksum, self._attributes])
        return fingerprint._replace(checksum=checksum)


def _import_named(settings: list[Any]) -> Iterator[object]:
    """Import each `module:name`. An invalid one is reported where it is used."""
    for path in specs.find_import_paths(settings):
        if path.partition(":")[0].partition(".")[0] not in ALENV_PACKAGES:
            with suppress(InputError):
                yield specs.resolve_plugin("plug-in", path, {})


def _describe_or_name(value: object) -> object:
    """A global can be any object, whose inspection may raise any exception."""
    try:
        return describe(value)
    except Exception:
        return describe(type(value))
