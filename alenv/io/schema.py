"""`Schema`: every decision about how tables become a graph, and its TOML form."""

import os
import tomllib
from dataclasses import dataclass, field, is_dataclass
from pathlib import Path
from typing import Any, Literal

from alenv.utils.errors import InputError
from alenv.utils.files import write_atomically
from alenv.utils.text import make_printable

SCHEMA_FORMAT = 1
REQUESTED = "as requested"
"""The reason for a decision that an option made."""
UNUSED_ROLE = 'its role is "unused"'
_INFERRED_IF_OMITTED = ("header", "title_rows", "decimal_comma")
_PREAMBLE = """How alenv reads this data. Edit any field; comments give the reason for each value.
Table roles: nodes, edges, attributes (more columns for a node table), classes, labels, unused.
Column roles: feature, display (shown to annotators only), ignored.
Column types: number, date, duration, vector, category, text."""

type LabelSeparator = Literal["|", ";", ","]


class _Strict:
    """Makes pydantic reject misspelled fields."""

    __pydantic_config__: Any = {"extra": "forbid"}  # noqa: RUF012


@dataclass
class ColumnSchema(_Strict):
    """How one column of a node type is used.

    Attributes:
        role: `feature`, `display` (shown to annotators only) or `ignored`.
        type: How a feature is parsed and encoded.
        decimal_comma: Whether `1,200` is 1.2.
        day_first: Whether `01/02/2024` is in February.
        unit: Suffix to strip from numbers, such as `kg`.
        reason: Why inference chose these values.
    """

    role: Literal["feature", "display", "ignored"] = "feature"
    type: Literal["number", "date", "duration", "vector", "category", "text"] | None = None
    decimal_comma: bool = False
    day_first: bool = False
    unit: str = ""
    reason: str = field(default="", compare=False)


@dataclass
class ForeignKey(_Strict):
    """A column whose values identify nodes.

    Attributes:
        references: Node type. If no table has that type, the values become its nodes.
        column: Referenced column, if it is not the primary key.
        multiple: Whether a cell may list several values, as in `Ann|Bo`.
        weight_column: Weights of the edges, in a node table.
        reason: Why inference chose these values.
    """

    references: str
    column: str | None = None
    multiple: bool = False
    weight_column: str | None = None
    reason: str = field(default="", compare=False)


@dataclass
class TableSchema(_Strict):
    """The role and the keys of one table.

    Attributes:
        role: `nodes`; `edges`; `attributes`, with at most one row for each row of the table that
            its foreign key references; `classes`, which the label references; `labels`,
            a label file; or `unused`.
        separator: Character between the cells of delimited text. A space means any whitespace.
        title_rows: Number of rows to skip in text or a worksheet, after any leading comments.
        header: Whether the next row holds column names, or `comment` if the last comment does.
        layout: `adjacency`, `sif`, `networkx` or `matrix`, if it is not a plain list of `edges`.
        matrix_ids: Where a matrix has its node ids: `both` the first row and the first column, the
            `header` row, or `none`, so that they count from 0.
        decimal_comma: Whether `1,200` is 1.2 in weights and numeric labels that fit both notations.
        node_type: Type of the rows of a node table, and its name in foreign keys.
        primary_key: Column of ids. `(index)` means a frame's index or a file's row numbers.
        type_column: Column with the node type of each row.
        preferred_type: Type to choose where a cell of `type_column` lists several.
        referenced_by: Label column that references a table of classes.
        name_column: Column with the class names, in a table of classes.
        row_per_link: Whether a node has one row for each link. Columns that differ between its
            rows are then not attributes.
        endpoints: Columns of an edge table. Each pair of them gives an edge in each row.
        endpoint_type_columns: Columns with the node types of the first two endpoints.
        relation: Relation of the rows without a value in `relation_column`.
        relation_column: Column with the relation of each edge.
        weight_column: Column with the weight of each edge. In a node table it weights the edges
            between two foreign keys to the same type.
        direction_columns: Columns that say `directed` or `undirected`.
        unknown_ids: `refuse`, `keep` or `drop` ids that no node table lists.
        literal_ids: Missing-value markers, such as `NA`, that are node ids in this table.
        composite_columns: Columns to add, each joining the listed columns with `/`.
        foreign_keys: Foreign key for each column that has one.
        reasons: Why inference chose each field.
    """

    role: Literal["nodes", "edges", "attributes", "classes", "labels", "unused"] | None = None
    separator: str | None = None
    title_rows: int | None = None
    header: bool | Literal["comment"] | None = None
    layout: Literal["edges", "adjacency", "sif", "networkx", "matrix"] | None = None
    matrix_ids: Literal["both", "header", "none"] | None = None
    decimal_comma: bool | None = None
    node_type: str = ""
    primary_key: str | None = None
    type_column: str | None = None
    preferred_type: str | None = None
    referenced_by: str | None = None
    name_column: str | None = None
    row_per_link: bool = False
    endpoints: list[str] = field(default_factory=list)
    endpoint_type_columns: list[str] = field(default_factory=list)
    relation: str = ""
    relation_column: str | None = None
    weight_column: str | None = None
    direction_columns: list[str] = field(default_factory=list)
    unknown_ids: Literal["refuse", "keep", "drop"] | None = None
    literal_ids: list[str] = field(default_factory=list)
    composite_columns: dict[str, list[str]] = field(default_factory=dict)
    foreign_keys: dict[str, ForeignKey] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict, compare=False)

    def assign(self, reason: str, **values: object) -> None:
        """Set the fields in `values`, and record `reason` for the first."""
        vars(self).update(values)
        self.reasons[next(iter(values))] = reason

    def assign_default(self, reason: str, **value: object) -> None:
        """Like `assign` with `reason` and one `value`, unless that field is set already."""
        if getattr(self, *value) is None:
            self.assign(reason, **value)

    @property
    def key_columns(self) -> list[str]:
        """The columns that identify, type or link rows, none of which is an attribute."""
        names = [self.primary_key, self.type_column, self.relation_column, *self.endpoints]
        names += [*self.endpoint_type_columns, *self.direction_columns, *self.composite_columns]
        return [*filter(None, names), *self.foreign_keys]


@dataclass
class Schema(_Strict):
    """How a set of tables becomes a graph. `infer_schema` returns one.

    Attributes:
        format: Version of the TOML form.
        target: Node type to label.
        label_columns: Column of the target type with its labels, or one 0/1 column per class.
        label_kind: `classes`, `numbers` or `sets`.
        label_separator: Character between the classes in a set of labels.
        unlabelled: Cell values that mean "no label".
        encoding: Encoding of text files, if not UTF-8.
        node_files: Node tables outside the source.
        text_model: Sentence model for text features.
        excluded_relations: (source type, relation, destination type) triples to leave out.
        tables: Schema of each table, by name.
        columns: For each node type, the schema of each attribute column.
        reasons: Why inference chose each field.
    """

    format: int = SCHEMA_FORMAT
    target: str | None = None
    label_columns: list[str] = field(default_factory=list)
    label_kind: Literal["classes", "numbers", "sets"] | None = None
    label_separator: LabelSeparator | None = None
    unlabelled: list[str] = field(default_factory=list)
    encoding: str | None = None
    node_files: list[str] = field(default_factory=list)
    text_model: str | None = None
    excluded_relations: list[tuple[str, str, str]] = field(default_factory=list)
    tables: dict[str, TableSchema] = field(default_factory=dict)
    columns: dict[str, dict[str, ColumnSchema]] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict, compare=False)

    def write(self, path: str | os.PathLike[str]) -> None:
        """Replace the file at `path` with the schema as commented TOML."""
        import tomlkit

        preamble = "".join(f"# {line}\n" for line in _PREAMBLE.splitlines())
        text = tomlkit.dumps(_to_toml(self, tomlkit.document()))
        with write_atomically(Path(path)) as temporary_path:
            temporary_path.write_text(f"{preamble}\n{text}", encoding="utf-8")

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Schema:
        """Read the TOML file at `path`.

        Returns:
            The schema, with its values validated.

        Raises:
            InputError: If the file is missing or malformed, or has a newer format.
        """
        from pydantic import TypeAdapter, ValidationError

        try:
            content = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
            if content.get("format", SCHEMA_FORMAT) == SCHEMA_FORMAT:
                return TypeAdapter(cls).validate_python(content)
            problem = f"it has format {content['format']!r}; this release reads {SCHEMA_FORMAT}"
        except ValidationError as error:
            first = error.errors()[0]
            message = first["msg"].replace("Unexpected keyword argument", "no such field")
            problem = f"{'.'.join(map(str, first['loc']))}: {message}"
        except (OSError, ValueError) as error:
            problem = str(error)
        raise InputError(f"Cannot read the schema {path}: {problem}.")


def _to_toml(value: Any, container: Any) -> Any:
    """Add the non-empty fields of a dataclass or dict to a tomlkit container."""
    import tomlkit

    for name, child in (vars(value) if is_dataclass(value) else value).items():
        # In these fields of a table, an omitted value means "infer", not False or 0.
        is_explicit = isinstance(value, TableSchema) and name in _INFERRED_IF_OMITTED
        is_empty = child is None or not (child or is_explicit)
        if is_empty or (is_dataclass(value) and name in ("reason", "reasons")):
            continue
        if isinstance(child, ColumnSchema | ForeignKey):
            item = _to_toml(child, tomlkit.inline_table())
        elif isinstance(child, dict | TableSchema):
            item = _to_toml(child, tomlkit.table())
        else:
            item = tomlkit.item(child)
        if reason := getattr(child, "reason", "") or getattr(value, "reasons", {}).get(name):
            item.comment(make_printable(reason))
        container.add(name, item)
    return container
