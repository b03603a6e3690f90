"""Training and evaluation: configuration, runner, result store and training.

This is also the documented import path of `alenv.workflows` and `alenv.reporting`. Both build on
this package, so their names are loaded on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from alenv.reporting import (
        compare,
        mean_gains,
        plot_curves,
        read_results,
        summarise,
        summary_text,
        write_page,
        write_report,
    )
    from alenv.workflows import FailureWarning, evaluate, explain, train

__all__ = [
    "FailureWarning",
    "compare",
    "evaluate",
    "explain",
    "mean_gains",
    "plot_curves",
    "read_results",
    "summarise",
    "summary_text",
    "train",
    "write_page",
    "write_report",
]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    workflows = import_module("alenv.workflows")
    return getattr(
        workflows if hasattr(workflows, name) else import_module("alenv.reporting"), name
    )
