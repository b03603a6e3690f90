"""Read typed tables: pandas frames, Parquet files and lists of records."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from alenv.io.names import INDEX, is_id_name, make_unique_names
from alenv.io.readers import files
from alenv.io.table import Table
from alenv.io.values import is_ascii_text, to_text
from alenv.utils.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa

MAX_PARQUET_CELLS = 100_000_000


def read_dataframe(frame: pd.DataFrame, name: str, origin: str) -> Table:
    """Wrap a frame without changing it. Named index levels become columns."""
    is_matrix = len(frame) == frame.shape[1] > 1 and list(frame.index) == list(frame.columns)
    has_header = list(frame.columns) != list(range(frame.shape[1]))
    levels = [level for level in frame.index.names if level not in (None, "", *frame.columns)]
    index_column: str | None = INDEX if frame.index.name is None else to_text(frame.index.name)
    if frame.index.nlevels > 1:
        frame, index_column = frame.reset_index(levels or None), None
    elif levels or (is_matrix and has_header):
        frame = frame.reset_index(names=levels or "column 1")
    elif not frame.index.is_unique:  # As after `concat`. Such an index cannot hold ids.
        frame, index_column = frame.reset_index(drop=True), None
    frame = frame.set_axis(make_unique_names(map(to_text, frame.columns)), axis=1)
    return Table(
        name, origin, frame, has_header=has_header, index_column=index_column, in_memory=True
    )


def read_parquet(path: Path) -> Table:
    """Read a Parquet file or directory with its types, and with the index that pandas stored."""
    import pyarrow as pa

    try:
        data = _read_arrow_table(path)
        # pandas cannot parse its metadata for nested Arrow types unless they are mapped.
        dtypes = {t: pd.ArrowDtype(t) for t in data.schema.types if pa.types.is_nested(t)}
        # Without `integer_object_nulls`, nullable integers are rounded to float64.
        frame = data.to_pandas(integer_object_nulls=True, types_mapper=dtypes.get)
        for position, dtype in enumerate(frame.dtypes):
            if isinstance(dtype, pd.ArrowDtype) and dtype.pyarrow_dtype in dtypes:
                cells = pa.array(frame.iloc[:, position]).to_numpy(zero_copy_only=False)
                frame.isetitem(position, cells)
    except (pa.ArrowException, OSError, TypeError) as error:
        raise InputError(f"Cannot read {path} as Parquet: {error} Export it again.") from None
    table = read_dataframe(frame, files.get_stem(path), str(path))
    if table.index_column != INDEX or not (data.schema.pandas_metadata or {}).get("index_columns"):
        index_column = table.index_column if table.index_column != INDEX else None
        frame = table.frame.set_axis(range(1, len(frame) + 1))  # Rows of files count from 1.
        table = replace(table, frame=frame, index_column=index_column)
    return drop_opaque_columns(replace(table, in_memory=False, path=path))


def _read_arrow_table(path: Path) -> pa.Table:
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    def validate_cell_count(cell_count: int) -> None:
        if cell_count > MAX_PARQUET_CELLS:
            limit = f"more than {MAX_PARQUET_CELLS:,} cells, the limit for Parquet"
            raise InputError(f"{path} holds {limit}. {files.SIZE_ADVICE}")

    if not path.is_dir():
        with files.open_file(path) as file:
            # In nanoseconds, the INT96 timestamps of Spark overflow after the year 2262.
            parquet = ParquetFile(file, coerce_int96_timestamp_unit="us")
            validate_cell_count(parquet.metadata.num_rows * parquet.metadata.num_columns)
            return parquet.read(use_threads=False)
    from pyarrow.dataset import dataset

    parts = dataset(path, partitioning="hive")
    size = sum(Path(name).stat().st_size for name in parts.files)
    files.validate_size(path, size, files.MAX_TABLE_BYTES)
    # By default, the columns and types of the first part would apply to all.
    schemas = [parts.schema, *(part.physical_schema for part in parts.get_fragments())]
    schema = pa.unify_schemas(schemas, promote_options="permissive")
    validate_cell_count(parts.count_rows() * len(schema))
    return dataset(path, schema, partitioning="hive").to_table(use_threads=False)


def read_records(records: Sequence[Mapping[Any, Any]], name: str, origin: str, unit: str) -> Table:
    """Make a table with one row for each record."""
    keys = dict.fromkeys(key for record in records for key in record)
    columns = {str(key): [record.get(key) for record in records] for key in keys}
    frame = pd.DataFrame(columns, range(1, len(records) + 1), dtype=object)
    return drop_opaque_columns(Table(name, origin, frame, unit=unit))


def drop_opaque_columns(table: Table) -> Table:
    """Move columns of dicts, and of bytes that are neither keys nor text, to `Table.unread`."""
    unread = {}
    for name, series in table.frame.items():
        types = set(map(type, series.tolist())) if series.dtype == object else set()
        if dict in types:
            unread[name] = "nested data"
        elif bytes in types and name not in table.schema.key_columns and not is_id_name(name):
            is_text = all(is_ascii_text(cell) for cell in series if type(cell) is bytes)
            unread |= {} if is_text else {name: "binary data"}
    return replace(table.drop_columns(unread), unread=table.unread | unread)
