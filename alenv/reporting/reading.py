"""Reading one evaluation's `results.csv` and `settings.json`, in every released format."""

import json
import re
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from alenv.experiments.columns import (
    EPISODE_COLUMNS,
    METRICS,
    SCORED_ON,
    TEST,
    TRAIN_SEED,
    VALIDATION,
    Metric,
)
from alenv.experiments.manifest import Manifest, parse_manifest
from alenv.experiments.output_directory import SETTINGS_FILE, validate_header
from alenv.experiments.result_store import RESULTS_FILE
from alenv.io.single_table import read_table
from alenv.utils.errors import InputError
from alenv.utils.text import format_list, make_printable, truncate_text

REQUIRED_COLUMNS = [*EPISODE_COLUMNS, "labels", "replaced", "seconds"]
KEY_COLUMNS = [*EPISODE_COLUMNS, TRAIN_SEED, "labels"]
"""The columns that identify a row."""
ALL_COLUMNS = [*KEY_COLUMNS, *METRICS, "replaced", "seconds", SCORED_ON]
NAME_SECTIONS = {"graph": "graphs", "classifier": "classifiers", "agent": "agents"}
"""For each column of names, the section of the manifest that describes them."""
# Three decimals are rejected, since 1.000 may mean one thousand.
_INTEGER = re.compile(r"([0-9]{1,30})([.,]00?)?")
_DECIMAL = re.compile(r"-?[0-9]*[.,]?[0-9]+([eE][+-]?[0-9]+)?")


class StoredRun(NamedTuple):
    path: Path
    results: pd.DataFrame
    manifest: Manifest | None
    """None for a table without its directory."""


def read_run(path: Path) -> StoredRun:
    """Read a results directory, or a file with the columns of `results.csv`."""
    hint = "Pass a directory that `alenv evaluate` wrote"
    if not path.exists():
        raise InputError(f"{path} does not exist. {hint}.")
    if not path.is_dir():
        return StoredRun(path, _read_results_file(path, None), None)
    manifest = _read_manifest(path / SETTINGS_FILE) if (path / SETTINGS_FILE).exists() else None
    if not (path / RESULTS_FILE).exists():
        raise InputError(
            f"{path} has no {RESULTS_FILE}. {'Finish that evaluation' if manifest else hint}."
        )
    return StoredRun(path, _read_results_file(path / RESULTS_FILE, manifest), manifest)


def _read_manifest(path: Path) -> Manifest:
    def build_error(problem: object) -> InputError:
        return InputError(f"{path} {problem}. Restore it, or pass the file {RESULTS_FILE} alone.")

    try:
        settings = json.loads(path.read_bytes(), parse_constant=str)
    except ValueError as error:
        raise build_error(f"is not JSON ({error})") from None
    if not isinstance(settings, dict) or "format_version" not in settings:
        raise build_error("was not written by alenv")
    validate_header(settings, path.parent, "evaluate")
    try:
        return parse_manifest(settings)
    except ValueError as error:
        raise build_error(error) from None


def _read_results_file(path: Path, manifest: Manifest | None) -> pd.DataFrame:
    table = read_table(path, header=True, expected_columns=ALL_COLUMNS)
    headers = {column: header for column in ALL_COLUMNS if (header := table.resolve_column(column))}
    missing = [column for column in REQUIRED_COLUMNS if column not in headers]
    if missing or not headers.keys() & METRICS:
        names = ", ".join(missing) or "of scores"
        raise InputError(f"{path} lacks the columns {names}. Restore its header row.")
    if not len(table):
        raise InputError(f"{path} holds no scores. If episodes failed, see failures.txt.")
    parsers: dict[str, Callable[[str], object]] = {
        **dict.fromkeys(["replaced", "seconds"], _parse_decimal),
        **dict.fromkeys(["seed", TRAIN_SEED, "labels"], _parse_integer),
        **{column: partial(_parse_score, metric) for column, metric in METRICS.items()},
        **{
            c: _make_name_parser(manifest[s]) if manifest else str for c, s in NAME_SECTIONS.items()
        },
        SCORED_ON: _parse_split,
    }
    columns: dict[str, list[object]] = {column: [] for column in headers}
    for column, header in headers.items():
        for index, text in enumerate(table.get_text(header)):
            try:
                columns[column].append(parsers[column](text))
            except ValueError as error:
                raise InputError(
                    f"{table.locate_row(index)}: {header} is {truncate_text(text, 60)!r}, {error}. "
                    "Restore the cell; a spreadsheet may have changed it."
                ) from None
    return pd.DataFrame(columns)


def _parse_integer(text: str) -> int:
    if not (match := _INTEGER.fullmatch(text)):
        raise ValueError("not a plain integer")
    return int(match[1])


def _parse_decimal(text: str) -> float:
    if not _DECIMAL.fullmatch(text):
        raise ValueError("not a plain number")
    return float(text.replace(",", "."))


def _parse_score(metric: Metric, text: str) -> float:
    if not metric.minimum <= (score := _parse_decimal(text)) <= metric.maximum:
        raise ValueError(f"not between {metric.minimum:g} and {metric.maximum:g}")
    return score


def _parse_split(text: str) -> str:
    if text.lower() not in (TEST, VALIDATION):
        raise ValueError(f"neither {TEST} nor {VALIDATION}")
    return text.lower()


def _make_name_parser(names: Collection[str]) -> Callable[[str], str]:
    """A table preserves neither the spaces around a name nor the style of its line breaks."""

    def normalise(name: str) -> str:
        return " ".join(make_printable(name).split())

    names_by_key = {normalise(name): name for name in names}

    def parse_name(text: str) -> str:
        if text not in names and normalise(text) not in names_by_key:
            raise ValueError(f"but {SETTINGS_FILE} has only {format_list(names)}")
        return text if text in names else names_by_key[normalise(text)]

    return parse_name
