"""A report as Markdown, in which no name becomes a link, a tag, a formula or a new cell."""

import re
from collections.abc import Mapping

from alenv.reporting.tables import Document
from alenv.utils.text import make_printable

# The colon and the dot would make a link of a bare address, or an emoji of a word.
_MARKUP = re.compile(r"[\\`*_{}\[\]<>|&~#$@^]|:(?=\S)|(?<=www)\.", re.IGNORECASE)
_LIST_MARKER = re.compile(r"^(\d*)([-+.)])")


def render_markdown(document: Document, images: Mapping[str, str]) -> str:
    """Render a report. `images` maps file names to captions."""
    blocks = [f"# {document.title}", escape_markdown(document.settings)]
    for section in document.sections:
        blocks += [f"## {section.heading}", escape_markdown(section.explanation)]
        blocks += map(_render_table, section.tables)
    if document.remarks:
        items = (
            _LIST_MARKER.sub(r"\1\\\2", escape_markdown(remark).strip())
            for remark in document.remarks
        )
        blocks += ["## Remarks", "\n".join(f"- {item}" for item in items)]
    blocks += ["## Plots", *(f"![{caption}]({name})" for name, caption in images.items())]
    return "\n\n".join(blocks) + "\n"


def escape_markdown(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", make_printable(text))


def _render_table(rows: list[list[str]]) -> str:
    header, *body = ("| " + " | ".join(map(escape_markdown, row)) + " |" for row in rows)
    return "\n".join([header, "|---|" + "--:|" * (len(rows[0]) - 1), *body])
