"""`Table` and `Source`: what the readers return."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from alenv.io import names as conventions
from alenv.io.names import INDEX, make_unique_names, normalize_name
from alenv.io.options import NO_COLUMN
from alenv.io.schema import UNUSED_ROLE, TableSchema
from alenv.io.values import MISSING_MARKERS, coerce_numbers, map_distinct, to_text
from alenv.utils.errors import InputError
from alenv.utils.text import format_list

_FLOAT_ID = re.compile(r"(-?\d+\.0)?")


class Dialect(NamedTuple):
    """The layout of delimited text or a worksheet.

    Attributes:
        separator: Field separator; empty for a worksheet.
        columns: Every column of the file in order, including unnamed empty ones.
        comment_line_count: Number of leading lines that are not CSV.
        title_rows: Rows between those lines and the table.
    """

    separator: str
    columns: Sequence[str]
    comment_line_count: int = 0
    title_rows: Sequence[Sequence[str]] = ()


@dataclass(frozen=True, eq=False)
class Table:
    """A data frame with its origin and schema.

    Attributes:
        name: File stem, sheet name, table name or dict key.
        origin: How messages refer to the table.
        frame: The cells, with the source's types. Text files have only strings, with "" for an
            empty cell. The index holds row numbers, unless the source has an index.
        schema: What the source declares, completed by inference or replaced by a stored schema.
        has_header: False if the columns are only numbered.
        dialect: Layout of delimited text or a worksheet.
        unit: What messages call a row.
        unread: Parts of the source that are not in `frame`, each with the reason.
        index_column: Column that holds the source's index, possibly `INDEX`.
        declared_key: Columns of the primary key that a database declares.
        in_memory: Whether ids and classes keep their Python types. Those in files are text.
        path: File that the table came from.
        raw: The same grid with its first row as data, if `with_header` applies.
    """

    name: str
    origin: str
    frame: pd.DataFrame
    schema: TableSchema = field(default_factory=TableSchema)
    has_header: bool = True
    dialect: Dialect | None = None
    unit: str = "row"
    unread: dict[str, str] = field(default_factory=dict)
    index_column: str | None = None
    declared_key: Sequence[str] = ()
    in_memory: bool = False
    path: Path | None = None
    raw: Table | None = None
    _cache: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.frame)

    @cached_property
    def columns(self) -> list[str]:
        """The column names in order."""
        return self.frame.columns.tolist()

    @property
    def key(self) -> str:
        """The column of ids: the primary key, or else `INDEX`."""
        return self.schema.primary_key or INDEX

    @property
    def node_type(self) -> str:
        """The name by which foreign keys refer to this table."""
        return self.schema.node_type or self._default_node_type

    @cached_property
    def _default_node_type(self) -> str:
        id_space = conventions.get_id_space(self.find_column([":id"]) or "")
        return id_space or conventions.get_table_subject(self.name) or conventions.DEFAULT_NODE_TYPE

    @property
    def prefers_decimal_comma(self) -> bool:
        """Spreadsheets separate fields by semicolons in locales that use decimal commas."""
        if self.schema.decimal_comma is not None:
            return self.schema.decimal_comma
        return bool(self.dialect and self.dialect.separator == ";")

    @property
    def first_row(self) -> list[str]:
        """The cells that are or may be the header."""
        return self.raw.get_text_rows(1)[0] if self.raw else self.columns

    def get_series(self, column: str) -> pd.Series:
        """Return a column, or the index for `INDEX`."""
        return self.frame.index.to_series() if column == INDEX else self.frame[column]

    def get_text(self, column: str) -> np.ndarray:
        """Return a column as an object array of strings, with "" for missing values."""
        if column not in self._cache:
            series = self.get_series(column)
            is_text = self.dialect and series.dtype == object
            is_text = is_text and pd.api.types.infer_dtype(series, skipna=False) == "string"
            self._cache[column] = series.to_numpy() if is_text else map_distinct(series, to_text)
        return self._cache[column]

    def get_text_rows(self, count: int) -> list[list[str]]:
        """Return the first `count` rows as text."""
        return [[*map(to_text, row)] for row in self.frame.head(count).to_numpy(object)]

    def get_ids(self, column: str) -> np.ndarray:
        """Like `get_text`, without the `.0` that pandas writes for integers with gaps."""
        values = self.get_text(column)
        if all(map(_FLOAT_ID.fullmatch, values)):
            return map_distinct(values, lambda cell: cell.removesuffix(".0"))
        return values

    def get_distinct(self, column: str) -> set[str]:
        """Return the distinct ids in a column, without missing-value markers."""
        if (column,) not in self._cache:
            self._cache[column,] = set(self.get_ids(column)) - MISSING_MARKERS - {""}
        return self._cache[column,]

    def get_numbers(self, column: str) -> tuple[np.ndarray, np.ndarray]:
        """Return a column as floats with NaN, and a mask of the cells that hold other text."""
        if (column, float) not in self._cache:
            cells = self.get_text(column)
            self._cache[column, float] = coerce_numbers(cells, self.prefers_decimal_comma)
        return self._cache[column, float]

    def is_unique(self, column: str) -> bool:
        """Whether every row has a distinct non-empty value."""
        return len(set(self.get_text(column)) - {""}) == len(self)

    @cached_property
    def _by_normalized_name(self) -> dict[str, str]:
        return {normalize_name(name): name for name in reversed(self.columns)}

    def find_columns(self, normalized_names: Iterable[str]) -> list[str]:
        """Return the columns with these names, in the order of `normalized_names`."""
        return [*filter(None, map(self._by_normalized_name.get, normalized_names))]

    def find_column(self, normalized_names: Iterable[str]) -> str | None:
        """Return the column with the first of `normalized_names` that the table has."""
        return next(iter(self.find_columns(normalized_names)), None)

    def find_column_pair(self, pairs: Iterable[Sequence[str]]) -> list[str]:
        """Return the columns of the first pair of normalized names that the table has, or []."""
        return next((columns for columns in map(self.find_columns, pairs) if len(columns) == 2), [])

    def resolve_column(self, name: str | None, defaults: Iterable[str] = ()) -> str | None:
        """Return the column that a user means by `name`, or one of `defaults` if it is None."""
        if name is None or name == NO_COLUMN:
            return None if name else self.find_column(defaults)
        return name if name in self.frame else self.find_column([normalize_name(name)])

    def resolve_columns(self, names: Iterable[str]) -> list[str]:
        """Return the columns that a user means by `names`, skipping those that the table lacks."""
        return [*filter(None, map(self.resolve_column, names))]

    def locate_row(self, position: int | np.integer) -> str:
        """Describe a row for a message."""
        return f"{self.origin}, {self.unit} {self.frame.index[position]}"

    def validate_filled(self, is_empty: np.ndarray, description: str, advice: str = "") -> None:
        """Raise `InputError` for the first row in the mask `is_empty`."""
        for position in np.flatnonzero(is_empty)[:1]:
            raise InputError(
                f"{self.locate_row(position)}: the {description} is empty. "
                f"Fill it in or delete the {self.unit}{advice}."
            )

    def select_rows(self, rows: np.ndarray) -> Table:
        """Return the rows at the positions or mask `rows`."""
        return replace(self, frame=self.frame.iloc[rows], raw=None)

    def drop_columns(self, columns: Iterable[str]) -> Table:
        """Return the table without these columns, which need not exist."""
        dropped = {*columns}
        positions = [index for index, name in enumerate(self.columns) if name not in dropped]
        frame = self.frame.take(positions, axis=1) if dropped else self.frame
        table = replace(self, frame=frame, raw=None)
        table._cache.update(self._cache)
        return table

    def with_column(self, name: str, cells: np.ndarray) -> Table:
        """Return the table with a text column added or replaced."""
        frame = self.frame.copy(deep=False)
        frame[name] = pd.Series(cells, frame.index, dtype=object)
        return replace(self, frame=frame, raw=None)

    def with_composite(self, parts: Sequence[str]) -> tuple[Table, str]:
        """Return the table with one column for the key `parts`, and that column's name."""
        if len(parts) == 1:
            return self, parts[0]
        cells = reduce(
            lambda a, b: np.where((a == "") | (b == ""), "", a + "/" + b), map(self.get_ids, parts)
        )
        self.schema.composite_columns[name := "/".join(parts)] = list(parts)
        return self.with_column(name, cells), name

    def with_header(self, has_header: bool) -> Table:
        """Return a grid with its first row as column names or as data; other tables unchanged."""
        if (raw := self.raw) is None or raw.dialect is None:
            return self
        self.schema.header = has_header
        first_row = self.first_row if has_header else [""] * len(raw.columns)
        names = make_unique_names(first_row) if has_header else raw.columns
        frame = raw.frame.iloc[int(has_header) :].set_axis(names, axis=1)
        is_used = [
            bool(name) or any(raw.get_text(column))
            for name, column in zip(first_row, raw.columns, strict=True)
        ]
        frame = frame if all(is_used) else frame.loc[:, is_used]
        frame = frame if raw.dialect.separator else frame.convert_dtypes()
        dialect = raw.dialect._replace(columns=names)
        return replace(self, frame=frame, has_header=has_header, dialect=dialect)


@dataclass
class Source:
    """Everything that was read for one graph.

    Attributes:
        name: Name of the graph.
        tables: The tables in reading order.
        schemas: The schema of each table, skipped ones included, by a unique name.
        files: Files that were read and are not the path of any table.
        unread: Other files, sheets and database objects, each with the reason.
        label_files: Label files in the source's directory.
        is_directory: Whether the source is a directory.
    """

    name: str
    tables: list[Table] = field(default_factory=list)
    schemas: dict[str, TableSchema] = field(default_factory=dict)
    files: list[Path] = field(default_factory=list)
    unread: dict[str, str] = field(default_factory=dict)
    label_files: list[Path] = field(default_factory=list)
    is_directory: bool = False

    def remove_skipped_tables(self) -> None:
        """Move the tables whose role is `labels` or `unused` out of `tables`."""
        self.label_files += [t.path for t in filter_tables(self.tables, "labels") if t.path]
        for table in filter_tables(self.tables, "unused"):
            self.unread[table.origin] = table.schema.reasons.get("role", UNUSED_ROLE)
        self.tables = [t for t in self.tables if t.schema.role not in ("labels", "unused")]


def filter_tables(tables: Iterable[Table], *roles: str | None) -> list[Table]:
    """Return the tables that have one of `roles`."""
    return [table for table in tables if table.schema.role in roles]


def format_columns(tables: Iterable[Table]) -> str:
    """Return a sentence that lists the columns of `tables`."""
    return f"Choose from: {format_list(dict.fromkeys(c for t in tables for c in t.columns), 30)}."
