"""Keyword arguments of `load_graph` for tables, and their spelling in messages."""

import codecs
import os
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from alenv.utils.errors import InputError, make_unknown_name_error

if TYPE_CHECKING:
    import pandas as pd

type TableSource = str | os.PathLike[str] | pd.DataFrame
"""The path of a table file, or a frame."""

NO_COLUMN = "none"
"""Passed as a column name, disables the detection of that column."""
option_formatter: ContextVar[Callable[[str, object], str]] = ContextVar("option_formatter")
"""Set by the command line, so that messages name its flags instead of keywords."""
_CHOICES = {"unknown_ids": ("refuse", "keep", "drop"), "layout": ("edges", "adjacency", "matrix")}


def format_option(name: str, value: object = None) -> str:
    """Spell the keyword `name`, with `value` if given, as the caller's interface accepts it."""
    if formatter := option_formatter.get(None):
        return formatter(name, value)
    return f"{name}={'' if value is None else repr(value)}"


@dataclass
class LoadOptions:
    """Overrides for the inferred schema, documented in `TableArguments`. None means "infer"."""

    nodes: Sequence[Any] = ()
    from_column: str | None = None
    to_column: str | None = None
    relation_column: str | None = None
    weight_column: str | None = None
    id_column: str | None = None
    type_column: str | None = None
    label_column: Sequence[str] = ()
    unlabelled: Sequence[str] = ()
    features: Sequence[str] = ()
    ignore: Sequence[str] = ()
    links: Sequence[str] = ()
    header: bool | None = None
    layout: str | None = None
    bipartite: bool = False
    unknown_ids: Literal["refuse", "keep", "drop"] | None = None
    encoding: str = "utf-8"
    text_model: str | None = None
    label_kind: str | None = None
    target: str | None = None

    def __post_init__(self) -> None:
        self.nodes = [self.nodes] if hasattr(self.nodes, "iloc") else _to_list(self.nodes)
        for name in ("label_column", "unlabelled", "features", "ignore", "links"):
            setattr(self, name, [*dict.fromkeys(map(str, _to_list(getattr(self, name))))])
        for name, value in vars(self).items():
            if name.endswith(("_column", "_model")) and not isinstance(value, list | None):
                setattr(self, name, str(value))
            elif name in _CHOICES and value not in (None, *_CHOICES[name]):
                raise make_unknown_name_error(name, value, _CHOICES[name])
        if (self.from_column is None) != (self.to_column is None):
            both = " and ".join(map(format_option, ("from_column", "to_column")))
            raise InputError(f"Pass both {both}.")
        try:
            "a".encode(self.encoding)
        except LookupError, TypeError, ValueError:
            examples = ("utf-8", "utf-16", "cp1252", "latin-1", "gbk", "shift_jis")
            raise make_unknown_name_error("encoding", self.encoding, examples) from None
        self.encoding = codecs.lookup(self.encoding).name

    @property
    def expected_columns(self) -> list[str]:
        """Column names in the options, which identify a header row."""
        names = [self.from_column, self.to_column, self.id_column, *self.label_column]
        names += [link.partition("=")[0] for link in self.links]
        return [name for name in names if name and not name.isdigit() and name != NO_COLUMN]


def _to_list(value: Any) -> list[Any]:
    is_single = isinstance(value, str | dict) or hasattr(value, "columns")
    if is_single or not hasattr(value, "__iter__"):
        return [] if value is None else [value]
    return list(value)
