"""The one rule for whether two labels name the same class."""

import re
import unicodedata

_INTEGER_WITH_ZERO_FRACTION = re.compile(r"(-?(?:0|[1-9]\d*))\.0+")
_BOOLEAN_KEYS = {"false": "0", "true": "1"}


def get_label_key(label: object) -> str:
    """Return text that is equal for two labels exactly if they name the same class.

    Tools change how a value is written: pandas saves 1 as `1.0` in a column with gaps, and a
    spreadsheet saves True as `TRUE`. So `1`, `1.0`, `"1"`, `"1.0"`, `True` and `"TRUE"` have one
    key. Other text is compared as written, up to Unicode normalisation: `"007"` is not `"7"`,
    `"1.10"` is not `"1.1"`, and `"A"` is not `"a"`.

    Args:
        label: A class as a number, a boolean or text.
    """
    if isinstance(label, float) and label.is_integer():
        return str(int(label))
    text = unicodedata.normalize("NFC", str(label))
    if match := _INTEGER_WITH_ZERO_FRACTION.fullmatch(text):
        return match[1]
    return _BOOLEAN_KEYS.get(text.lower(), text)
