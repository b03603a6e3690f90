"""Sanitising user text for terminals, reports and plots."""

from collections.abc import Iterable
from pathlib import Path


def make_printable(value: object) -> str:
    """Convert `value` to one line without control characters."""
    return "".join(c if c.isprintable() else " " if c.isspace() else "?" for c in str(value))


def truncate_text(value: object, max_length: int) -> str:
    """Convert `value` to one printable line of at most `max_length` characters."""
    text = str(value)
    return make_printable(text if len(text) <= max_length else text[: max_length - 3] + "...")


def format_list(items: Iterable[object], max_count: int = 8) -> str:
    """Join the first `max_count` items with commas, and count the rest."""
    shown = [str(item) if isinstance(item, Path) else str(item)[:200] for item in items]
    rest = f" and {len(shown) - max_count:,} more" if len(shown) > max_count else ""
    return ", ".join(shown[:max_count]) + rest
