"""Measure how the CPU time and memory of `load_graph` grow with rows, tables and columns."""

import sqlite3
import time
import tracemalloc
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import alenv
from benchmarks.arguments import make_parser
from benchmarks.formatting import (
    format_duration,
    format_ratio,
    format_size,
    print_table_header,
    print_table_row,
)

BASE_SIZES = {"rows": 20_000, "tables": 20, "columns": 100}
"""The smaller size of each part. The larger is ten times that."""


def generate_tables(rows: int = 500, tables: int = 3, columns: int = 3) -> dict[str, pd.DataFrame]:
    """Return a labelled table `item`, and tables that each reference it."""
    rng, ids = np.random.default_rng(0), np.arange(rows)
    items = {f"x{index}": rng.normal(size=rows).round(4) for index in range(columns)}
    labels = np.where(ids < rows / 10, rng.choice(["a", "b"], rows), None)
    frames = {"item": pd.DataFrame({"id": ids, "label": labels, **items})}
    for index in range(tables - 1):
        name = "part_" + "".join("abcdefghij"[int(digit)] for digit in str(index))
        cells = {"id": ids, "item_id": rng.integers(rows, size=rows), "size": rng.normal(size=rows)}
        frames[name] = pd.DataFrame(cells)
    return frames


def write_source(frames: dict[str, pd.DataFrame], file_format: str, directory: Path) -> Path:
    if file_format == "sqlite":
        with closing(sqlite3.connect(directory / "data.sqlite")) as connection:
            for name, frame in frames.items():
                frame.to_sql(name, connection, index=False)
        return directory / "data.sqlite"
    for name, frame in frames.items():
        getattr(frame, f"to_{file_format}")(directory / f"{name}.{file_format}", index=False)
    return directory


def measure_loading(file_format: str, **sizes: int) -> tuple[float, int]:
    """Return CPU seconds, and from a second run the peak bytes that Python and NumPy allocate."""
    with TemporaryDirectory() as directory:
        source = write_source(generate_tables(**sizes), file_format, Path(directory))
        start_time = time.process_time()
        alenv.load_graph(source, target="item")
        seconds = time.process_time() - start_time
        tracemalloc.start()
        alenv.load_graph(source, target="item")
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return seconds, peak_bytes


def main(arguments: list[str] | None = None) -> None:
    options = make_parser("benchmarks.loading", __doc__, BASE_SIZES).parse_args(arguments)
    columns = ("Size", "Format", "CPU time", "Growth", "Memory", "Growth")
    print_table_header("Loading", "Growth is relative to a tenth of the size.", *columns)
    for file_format in ("csv", "parquet", "sqlite"):
        measure_loading(file_format, rows=50)  # Imports the reader.
        for part in options.parts:
            size = 2 if options.quick else BASE_SIZES[part]
            small, large = (measure_loading(file_format, **{part: n}) for n in (size, 10 * size))
            cells = [f"{10 * size:,} {part}", file_format, format_duration(large[0])]
            cells += [format_ratio(large[0] / small[0]), format_size(large[1])]
            print_table_row(*cells, format_ratio(large[1] / small[1]))


if __name__ == "__main__":
    main()
