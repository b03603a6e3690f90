"""CSV output that is safe from formula injection in spreadsheets."""

import csv
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from alenv.utils.files import write_atomically

if TYPE_CHECKING:
    import pandas as pd

# Text with apostrophes before such a sign gets one more, so that the step can be undone.
_FORMULA = re.compile(r"'*\s*[=+\-@]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def escape_formula(value: Any) -> Any:
    """Prefix a string that starts like a formula with an apostrophe. Return other values as is."""
    is_formula = isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value)
    return "'" + value if is_formula else value


def unescape_formula(text: str) -> str:
    """Invert `escape_formula`."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def write_csv(frame: "pd.DataFrame", path: Path) -> None:
    """Write `format_csv(frame)` to `path` atomically."""
    with write_atomically(Path(path)) as temporary_path:
        temporary_path.write_bytes(format_csv(frame).encode())


def format_csv(frame: "pd.DataFrame") -> str:
    """Format `frame` as CSV text, without its index and with formulas escaped."""
    import pandas as pd

    safe = frame.rename(columns=escape_formula)
    has_return = False
    for position, dtype in enumerate(frame.dtypes):
        if dtype.kind == "O":
            values = [escape_formula(value) for value in frame.iloc[:, position].tolist()]
            has_return |= any(isinstance(value, str) and "\r" in value for value in values)
            safe.isetitem(position, pd.Series(values, frame.index, dtype=object))
    # The csv module leaves a lone carriage return unquoted, where it would start a new row.
    quoting = csv.QUOTE_NONNUMERIC if has_return else csv.QUOTE_MINIMAL
    return safe.to_csv(index=False, lineterminator="\n", quoting=quoting)
