"""Supported file formats, size limits, and decompression."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from alenv.io.options import format_option
from alenv.utils.errors import InputError
from alenv.utils.memory import validate_memory

ADJACENCY_LAYOUTS = {".sif": "sif", ".adjlist": "adjacency"}
PARQUET_SUFFIXES = (".parquet", ".pq", ".parq")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
TABLE_SUFFIXES: tuple[str, ...]
TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".dat", ".edges", ".edgelist", ".nodes")
TABLE_SUFFIXES += (*ADJACENCY_LAYOUTS, *PARQUET_SUFFIXES, *WORKBOOK_SUFFIXES)
MARKUP_SUFFIXES = (".graphml", ".gml", ".gexf", ".xml")
SQLITE_SUFFIXES = (".sqlite", ".sqlite3", ".db")
_UNSUPPORTED = {
    **dict.fromkeys(
        (".pkl", ".pickle", ".gpickle", ".pt"),
        "a pickle, which could run code. Load it yourself and pass the object to load_graph",
    ),
    **dict.fromkeys(
        (".net", ".paj", ".gdf", ".dl", ".dot", ".gv", ".vna", ".tlp", ".gephi", ".mtx", ".json"),
        "in a format that alenv does not read. Export it as GraphML or as a CSV edge list",
    ),
    **dict.fromkeys(
        (".jsonl", ".feather", ".arrow", ".npy", ".mat", ".h5"),
        "in a format that alenv does not read. Save it as CSV, Parquet or npz",
    ),
    **dict.fromkeys((".zip", ".tar", ".tgz", ".7z", ".zst"), "an archive. Unpack it"),
}
_DECOMPRESSORS: dict[str, Callable[[Path], Any]]
_DECOMPRESSORS = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}

MAX_TABLE_BYTES = 1_000_000_000
MAX_MARKUP_BYTES = 100_000_000
_MEMORY_PER_BYTE = 10
_NEGLIGIBLE_BYTES = 100_000
"""Reading a smaller file is faster than finding out how much memory is free."""
SIZE_ADVICE = "Remove columns or rows, or save the graph as npz."


def _strip_compression(path: Path) -> Path:
    # The pandas manual has names such as df.parquet.gzip, where the compression is internal.
    is_parquet = Path(path.stem).suffix.lower() in PARQUET_SUFFIXES
    return Path(path.stem) if is_parquet or path.suffix.lower() in _DECOMPRESSORS else path


def get_suffix(path: Path) -> str:
    """Return the lower-case suffix of the format: `.csv` for `edges.csv.gz`."""
    return _strip_compression(path).suffix.lower()


def get_stem(path: Path) -> str:
    """Return `edges` for `edges.csv.gz`."""
    return _strip_compression(path).stem.removesuffix(".snappy")


def has_signature(path: Path, signature: bytes) -> bool:
    """Whether `path` is a file that starts with `signature`."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(signature)) == signature


def is_parquet(path: Path) -> bool:
    """Whether `path` is a Parquet file, or a directory with the parts of one Parquet table."""
    if not path.is_dir():
        return get_suffix(path) in PARQUET_SUFFIXES
    names = sorted(entry.name for entry in path.glob("[!._]*"))
    if not names or get_suffix(path) in PARQUET_SUFFIXES:
        return bool(names)
    # Spark, Dask and pyarrow number parts from 0, and name partitions as in `year=2024`.
    are_parts = re.match(r"part[-.]0", names[0]) and all(n.endswith(".parquet") for n in names)
    return bool(are_parts or (all("=" in name for name in names) and any(path.rglob("*.parquet"))))


def is_table(path: Path) -> bool:
    """Whether `path` holds one table, or is a workbook."""
    return (path.is_file() and get_suffix(path) in TABLE_SUFFIXES) or is_parquet(path)


def is_plain_text(path: Path) -> bool:
    """Whether CSV text may be written under this name."""
    binary = (*PARQUET_SUFFIXES, *WORKBOOK_SUFFIXES, *SQLITE_SUFFIXES, *_UNSUPPORTED, ".npz")
    return path.suffix.lower() not in _DECOMPRESSORS and get_suffix(path) not in binary


def validate_format(path: Path) -> None:
    """Raise `InputError` for a known format that alenv does not read."""
    if get_suffix(path) in _UNSUPPORTED:
        raise InputError(f"{path} is {_UNSUPPORTED[get_suffix(path)]}.")


def validate_size(path: Path, size: int, max_bytes: int) -> None:
    """Raise `InputError` if `size` uncompressed bytes exceed the limit or the free memory."""
    if size > max_bytes:
        limit = f"more than {max_bytes // 10**6:,} MB, the limit for this format"
        raise InputError(f"{path} holds {limit}. {SIZE_ADVICE}")
    if size > _NEGLIGIBLE_BYTES:
        validate_memory(_MEMORY_PER_BYTE * size, f"Reading {path}", SIZE_ADVICE)


@contextmanager
def open_file(path: Path) -> Iterator[IO[bytes]]:
    """Yield the decompressed bytes. Decompression errors inside the block become `InputError`."""
    validate_format(path)
    if not path.is_file():
        raise InputError(f"{path} is not a file. Check the name.")
    max_bytes = MAX_MARKUP_BYTES if get_suffix(path) in MARKUP_SUFFIXES else MAX_TABLE_BYTES
    decompress = None if has_signature(path, b"PAR1") else _DECOMPRESSORS.get(path.suffix.lower())
    try:
        with decompress(path) if decompress else path.open("rb") as file:
            size = file.seek(max_bytes + 1) if decompress else path.stat().st_size
            validate_size(path, size, max_bytes)
            file.seek(0)
            yield file
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        if not decompress:
            raise
        raise InputError(f"Cannot decompress {path}: {error}. Export or copy it again.") from None


def read_text(path: Path, encoding: str) -> str:
    """Return the decompressed text of a file, without a byte-order mark."""
    codec = "utf-8-sig" if encoding == "utf-8" else encoding
    with open_file(path) as file, io.TextIOWrapper(file, codec) as stream, suppress(UnicodeError):
        if "\0" not in (text := stream.read()):  # pandas would silently cut a cell there.
            return text
    examples = " or ".join(format_option("encoding", name) for name in ("cp1252", "utf-16"))
    raise InputError(
        f'{path} is not {encoding.upper()} text. Save it as UTF-8 ("CSV UTF-8" in a '
        f"spreadsheet), or name its encoding, as in {examples}."
    )
