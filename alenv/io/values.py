"""Parse cells as text, numbers, dates, durations, vectors and lists."""

import ast
import csv
import json
import re
import shlex
import unicodedata
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

MISSING_MARKERS = frozenset(
    {"NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "NAN", "NULL", "null", "None"}
    | {r"\N", "?", "-", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!"}
)
"""What R, pandas, databases and spreadsheets write for a missing value."""
IDEOGRAPHS = "\u3040-\u30ff\u3400-\u9fff"
WORD_PATTERN = rf"[{IDEOGRAPHS}]|[^\W_{IDEOGRAPHS}]{{2,}}"
"""Chinese and Japanese are written without spaces, so each character counts as a word."""
UNIT_PATTERN = re.compile(r"(?<=\d) ?((?:[^\W\d_]|°)[\w/°]{0,11}?)s?\.?$")
MAGNITUDES = {"k": "e3", "m": "e6", "b": "e9", "bn": "e9"}
"""The suffixes of a column whose unit is `k`, as in `950`, `1.2k` and `3M`."""

_MISSING = re.compile(r"|-|\?|\[\]|\\n|<na>|n/?a|na[nt]|null|none|[+-]?inf(inity)?|#[a-z/0]+[!?]?")
BOOLEANS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
_CURRENCY = re.compile(r"(?<![^-(])([a-z]{0,2}[$€£¥₹]|usd|eur|gbp|chf|jpy) ?| ?[$€£¥₹%]$")
_DIGITS = r"[+-]?(\d{1,3}(%s\d{3})+|\d*)(%s\d*)?(e[+-]?\d+)?"
_POINT_NUMBER = re.compile(_DIGITS % ("[, ']", r"\."))
_COMMA_NUMBER = re.compile(_DIGITS % ("[. ']", ","))
_DATE = r"^(\d{4}-\d\d$|(?:\d{1,4}|[a-z]{3,9})[-/. ]+(?:\d\d?|[a-z]{3,9})[-/., ]+\d{1,4})"
_DATE += r"(?:[ t,]+(.*))?$"
_DATE_FORMATS = ("%Y %m %d", "%Y %m", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")
_DURATION = (
    r"^(?=.*(?::|day))(?:(-?\d+) days?,? ?\+?)?(?:(\d+):(\d\d)(?::(\d\d(?:\.\d+)?))?)? ?([ap]m)?"
    r" ?(?:z|utc|[+-][\d:]+)?$"
)
_SPELLED_DURATION = (
    r"p(\d+d)?t[\d.hms]+|([\d.]+ ?(days?|h(ours?)?|m(in(utes?)?)?|s(ec(onds?)?)?) ?)+"
)
_VECTOR_SEPARATORS = str.maketrans("[]{}(),;\n", " " * 9)


def to_text(value: Any) -> str:
    """Convert a cell to text, such that 7, 7.0 and "7" are equal and a missing value is ""."""
    if isinstance(value, str):
        return value.strip()
    if type(value) is int:  # The commonest type of id.
        return str(value)
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, float):
        return "" if value != value else str(int(value) if value.is_integer() else value)
    if isinstance(value, list | tuple | set):
        return json.dumps(list(value), ensure_ascii=False, default=to_text)
    if isinstance(value, bytes):
        return value.decode().strip() if is_ascii_text(value) else value.hex()
    return "" if value is None else str(value)


def is_ascii_text(value: bytes) -> bool:
    """Whether bytes are printable ASCII, as are the strings of HDF5, ARFF and Impala."""
    return value.isascii() and value.decode().isprintable()


def to_text_array(values: Iterable[str]) -> np.ndarray:
    """Collect strings in an object array."""
    return np.fromiter(values, dtype=object)


def map_distinct(values: Any, function: Callable[[Any], str]) -> np.ndarray:
    """Apply `function` once per distinct value of an array or series. Missing values give ""."""
    try:
        codes, distinct = pd.factorize(values)
    except TypeError, NotImplementedError:  # Lists are not hashable.
        pairs = zip(values.tolist(), pd.isna(values), strict=True)
        return to_text_array("" if is_missing else function(value) for value, is_missing in pairs)
    return to_text_array([*map(function, distinct.tolist()), ""])[codes]


def normalize_text(values: np.ndarray) -> np.ndarray:
    """Fold case and Unicode compatibility forms."""
    return map_distinct(values, lambda value: unicodedata.normalize("NFKC", value).casefold())


def are_numbers(values: Iterable[str]) -> bool:
    """Whether every value is empty or a plain number."""
    return all(re.fullmatch(r"([+-]?(\d+[.,]?\d*|\.\d+)(e[+-]?\d+)?)?", v, re.I) for v in values)


def find_present(text: np.ndarray) -> np.ndarray:
    """Return a mask of the normalized cells that are neither empty nor a missing-value marker."""
    return np.array([not _MISSING.fullmatch(value) for value in text], bool)


def parse_plain_numbers(text: np.ndarray) -> np.ndarray | None:
    """Return floats with NaN for empty cells, or None unless `float` accepts every cell."""
    with suppress(ValueError):
        if not any("_" in value for value in text[:100]):  # `float` accepts 2020_01.
            return np.where(text == "", "nan", text).astype(float)
    return None


def parse_numbers(text: np.ndarray, decimal_comma: bool, unit: str = "") -> np.ndarray:
    """Parse normalized cells such as `$1,200`, `(2)`, `52.3 kg` or `yes`; NaN for the rest."""
    pattern = _COMMA_NUMBER if decimal_comma else _POINT_NUMBER
    marks = str.maketrans(",", ".", ". '") if decimal_comma else str.maketrans("", "", ", '")
    exponents = MAGNITUDES if unit == "k" else {unit: ""}

    def strip_number(cell: str) -> str:
        if unit and (suffix := UNIT_PATTERN.search(cell)) and suffix[1] in exponents:
            cell = cell[: suffix.start()] + exponents[suffix[1]]
        cell = BOOLEANS.get(cell) or _CURRENCY.sub("", cell.replace("\N{MINUS SIGN}", "-"))
        cell = re.sub(r"^\((.+)\)$|^(.+)-$", r"-\1\2", cell)
        return cell.translate(marks) if pattern.fullmatch(cell) else ""

    stripped = to_text_array(strip_number(cell) if len(cell) < 60 else "" for cell in text)
    return pd.to_numeric(stripped, errors="coerce").astype(float)


def detect_decimal_comma(text: np.ndarray, default: bool, unit: str = "") -> bool:
    """Whether more cells parse with a decimal comma than with a point. `default` breaks a tie."""
    if not any("," in cell for cell in text):
        return False
    points, commas = (np.isfinite(parse_numbers(text, flag, unit)).sum() for flag in (False, True))
    return bool(commas + default / 2 > points)


def coerce_numbers(cells: np.ndarray, decimal_comma: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Return the numbers in `cells` (NaN if none), and a mask of the cells that hold other text.

    `decimal_comma` applies only if the cells fit both notations equally well.
    """
    codes, distinct = pd.factorize(cells)
    numbers, failed = parse_plain_numbers(distinct), np.zeros(len(distinct), bool)
    if numbers is None:
        text = normalize_text(distinct)
        numbers = parse_numbers(text, detect_decimal_comma(text, decimal_comma))
        failed = np.isnan(numbers) & find_present(text)
    return np.where(np.isinf(numbers), np.nan, numbers)[codes], failed[codes]


def parse_durations(text: np.ndarray) -> np.ndarray:
    """Parse cells such as `14:30`, `2:30 pm`, `1 days 02:00:00` or `1h 5m` as seconds."""
    parts = (cells := pd.Series(text, dtype=object)).str.extract(_DURATION)
    numbers = parts[[0, 1, 2, 3]].astype(float)
    numbers[1] = numbers[1].where(parts[4].isna(), numbers[1] % 12 + 12 * (parts[4] == "pm"))
    seconds = (numbers * [86_400, 3_600, 60, 1]).sum(axis=1, min_count=1)
    spelled = cells[seconds.isna() & cells.str.fullmatch(_SPELLED_DURATION)]
    spelled = spelled.mask(spelled.str.startswith("p"), spelled.str.upper())  # ISO 8601
    return seconds.fillna(pd.to_timedelta(spelled, errors="coerce").dt.total_seconds()).to_numpy()


def parse_dates(text: np.ndarray, day_first: bool) -> np.ndarray:
    """Parse normalized dates, each in any usual format, as fractional local days since 1970."""
    parts = pd.Series(text, dtype=object).str.extract(_DATE).fillna("")
    codes, written = pd.factorize(parts[0])
    dates, days = written.str.replace(r"[-/., ]+", " ", regex=True), np.full(len(written), np.nan)
    order = "%d %m" if day_first else "%m %d"
    for date_format in (*_DATE_FORMATS, f"{order} %Y", f"{order} %y"):
        # A version such as 1.2.10 is not a date with a two-digit year.
        rows = np.isnan(days) & (written.str.contains("/") | (date_format != f"{order} %y"))
        parsed = pd.to_datetime(dates[rows], format=date_format, errors="coerce")
        days[rows] = (parsed.to_numpy("M8[s]") - np.datetime64(0, "s")) / np.timedelta64(1, "D")
    return days[codes] + np.nan_to_num(parse_durations(parts[1].to_numpy())) / 86_400


def parse_vectors(text: np.ndarray) -> np.ndarray:
    """Parse equally long lists of numbers into shape (cell_count, width); all NaN on failure."""
    present = find_present(text)
    lines = [cell.replace("null", "nan").translate(_VECTOR_SEPARATORS) for cell in text[present]]
    with suppress(ValueError):
        rows = np.loadtxt([line.strip() or "-" for line in lines] or ["-"], comments=None, ndmin=2)
        vectors = np.full((len(text), rows.shape[1]), np.nan)
        vectors[present] = rows
        return vectors
    return np.full((len(text), 1), np.nan)


def is_bracketed(cell: str) -> bool:
    """Whether the cell is written as a list, set, tuple of strings or object."""
    return cell[:1] + cell[-1:] in ("[]", "{}") or cell[:2] + cell[-1:] in ("(')", '(")')


def split_cell(cell: str, separators: str = "|;") -> list[str]:
    """Return the items of `a|b`, or of a JSON, Python, NumPy or PostgreSQL list.

    An object with one list, such as Label Studio's `{"choices": ["a", "b"]}`, gives that list.
    Any other object or nested list is a single item.
    """
    items: Any = _parse_list(cell) if is_bracketed(cell) else re.split(f"[{separators}]", cell)
    if isinstance(items, list) and len(items) == 1 and isinstance(items[0], dict):
        items = items[0]
    if isinstance(items, dict):
        lists = [value for value in items.values() if isinstance(value, list)]
        items = lists[0] if len(lists) == 1 else [cell] * bool(items)
    if any(isinstance(item, list | dict) for item in items):
        return [cell]
    return [*filter(None, map(to_text, sorted(items, key=str) if type(items) is set else items))]


def _parse_list(cell: str) -> Any:
    body = cell[1:-1]
    # NumPy writes no commas, and Python would concatenate its adjacent strings.
    if re.fullmatch(r"""[-\d.\s]*|\s*(('[^']*'|"[^"]*")(\s+|$))+""", body):
        return shlex.split(body)
    for parse in (json.loads, ast.literal_eval):
        with (
            suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError),
            warnings.catch_warnings(action="ignore"),
        ):
            if isinstance(parsed := parse(cell), list | tuple | set | dict):
                return parsed
    return next(csv.reader([" ".join(body.splitlines())], skipinitialspace=True))
