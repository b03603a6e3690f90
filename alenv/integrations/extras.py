"""Import optional dependencies."""

from importlib import import_module
from typing import Any


def import_extra(module: str, extra: str) -> Any:
    """Import `module`, or raise `ModuleNotFoundError` naming the `extra` that installs it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{error}. This needs the {extra} extra: pip install 'alenv[{extra}]'", name=error.name
        ) from error
