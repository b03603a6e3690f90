"""The exception for invalid user input, and validators of arguments."""

from collections.abc import Iterable
from difflib import get_close_matches
from numbers import Integral, Real


class InputError(ValueError):
    """Bad input. The message names the cause and the fix; the command line prints it alone."""


def make_unknown_name_error(kind: str, name: object, valid_names: Iterable[object]) -> InputError:
    """Build the error for a `name` that is not in `valid_names`, with the closest match."""
    names = sorted(map(str, valid_names))
    suggestions = get_close_matches(str(name).lower(), names, n=1)
    hint = f" Did you mean {suggestions[0]!r}?" if suggestions else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(names[:40])}.")


def validate_integer(name: str, value: object, minimum: int) -> None:
    """Check an integer argument.

    Args:
        name: Parameter name for the error message.
        value: Value to check.
        minimum: Smallest valid value.

    Raises:
        InputError: If `value` is not an integer of at least `minimum`.
    """
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} must be an integer of at least {minimum}, not {value!r}.")


def validate_boolean(name: str, value: object) -> None:
    """Check a boolean argument.

    Args:
        name: Parameter name for the error message.
        value: Value to check.

    Raises:
        InputError: If `value` is neither True nor False.
    """
    if not isinstance(value, bool):
        raise InputError(f"{name} must be True or False, not {value!r}.")


def validate_range(name: str, value: object, low: float, high: float) -> None:
    """Check a numeric argument.

    Args:
        name: Parameter name for the error message.
        value: Value to check.
        low: Smallest valid value.
        high: Largest valid value.

    Raises:
        InputError: If `value` is not a number in [`low`, `high`].
    """
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= float(value) <= high:
        raise InputError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}.")
