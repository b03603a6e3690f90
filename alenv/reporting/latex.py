"""A report as LaTeX in plain ASCII, which needs only LaTeX's standard packages and fonts."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import accumulate
from math import ceil

from alenv.reporting.tables import Document
from alenv.utils.text import make_printable

PREAMBLE = r"""\documentclass{article}
\usepackage[a4paper, margin=2cm]{geometry}
\usepackage{array}
\setlength{\parskip}{0.4em}
\setlength{\extrarowheight}{1.5pt}
\raggedright
\begin{document}"""
MAX_LINES_PER_TABLE = 36
"""As many as fit on a page."""
MAX_NAME_LENGTH, MAX_HEADING_LENGTH = 24, 16
"""The characters that fit the first column and the others. Longer text is wrapped."""
NAME_WIDTH, HEADING_WIDTH = "4.2cm", "2.7cm"

_LETTERS = {"ß": "ss", "ø": "o", "Ø": "O", "æ": "ae", "Æ": "AE", "œ": "oe", "ł": "l", "Ł": "L"}
_SYMBOLS = {
    **{symbol: "\\" + symbol for symbol in "&%#_"},
    # The roman font has other glyphs at these code points; the typewriter font has all of ASCII.
    **{symbol: rf"\texttt{{\symbol{{{ord(symbol)}}}}}" for symbol in '\\{}$^~"`|'},
    **{symbol: f"${symbol}$" for symbol in "<>"},
    # After the end of a row, these two would be read as its options.
    **{symbol: f"{{{symbol}}}" for symbol in "[*"},
    **{symbol: rf"\{name}{{}}" for symbol, name in _LETTERS.items()},
}
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)
_GREEK = re.compile(r"GREEK SMALL LETTER (?!OMICRON)([A-Z]+)")
_GREEK_ALPHABET = range(0x3B1, 0x3CA)
# A long word may break after a symbol, or after twelve characters.
_WORD_SEGMENT = re.compile(r"[A-Za-z0-9]{1,12}[^A-Za-z0-9]?|.")
_LIGATURE = re.compile(r"([-'])(?=\1)")
_MINUS = re.compile(r"(?<![^ (])-(?=\d)")


def render_latex(document: Document) -> str:
    blocks = [PREAMBLE, rf"\section*{{{document.title}}}", escape_latex(document.settings)]
    for section in document.sections:
        blocks += [rf"\subsection*{{{section.heading}}}", escape_latex(section.explanation)]
        blocks += [part for table in section.tables for part in _render_tables(table)]
    if document.remarks:
        blocks += [r"\subsection*{Remarks}", *map(escape_latex, document.remarks)]
    return "\n\n".join([*blocks, r"\end{document}"]) + "\n"


def escape_latex(text: str) -> str:
    """Escape text. A character that the fonts lack is shown by its code point, to stay distinct."""
    words = map(_escape_word, unicodedata.normalize("NFC", make_printable(text)).split(" "))
    return _MINUS.sub("$-$", _LIGATURE.sub(r"\1{}", " ".join(words)))


def _escape_word(word: str) -> str:
    is_long = _count_lines(word, MAX_HEADING_LENGTH) > 1
    segments = _WORD_SEGMENT.findall(word) if is_long else [word]
    return r"\allowbreak{}".join("".join(map(_escape_character, segment)) for segment in segments)


def _escape_character(character: str) -> str:
    if character.isascii() or character in _SYMBOLS:
        return _SYMBOLS.get(character, character)
    base, *marks = list(unicodedata.normalize("NFD", character))
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return rf"\{_ACCENTS[marks[0]]}{{{base}}}"
    greek = _GREEK.fullmatch(unicodedata.name(character, ""))
    if greek and ord(character) in _GREEK_ALPHABET:
        # Unicode spells lambda without the b.
        return "$\\" + greek[1].lower().replace("lamda", "lambda") + "$"
    return f"{{[}}U+{ord(character):04X}]"


def _render_tables(rows: list[list[str]]) -> Iterator[str]:
    """Render one table for each page that the rows fill."""
    header, *body = rows
    heights = [_count_lines(row[0], MAX_NAME_LENGTH) for row in body]
    columns = [rf">{{\raggedright}}p{{{NAME_WIDTH}}}" if max(heights) > 1 else "l"]
    wrapped = rf">{{\raggedleft\arraybackslash}}p{{{HEADING_WIDTH}}}"
    columns += [
        wrapped if _count_lines(heading, MAX_HEADING_LENGTH) > 1 else "r" for heading in header[1:]
    ]
    opening = [r"\begin{center}\small", rf"\begin{{tabular}}{{{''.join(columns)}}}"]
    pages = [(lines - 1) // MAX_LINES_PER_TABLE for lines in accumulate(heights)]
    for page in dict.fromkeys(pages):
        page_rows = [
            _render_row(row) for row, number in zip(body, pages, strict=True) if number == page
        ]
        lines = [r"\hline", _render_row(header), r"\hline", *page_rows, r"\hline"]
        yield "\n".join([*opening, *lines, r"\end{tabular}", r"\end{center}"])


def _render_row(cells: list[str]) -> str:
    return " & ".join(map(escape_latex, cells)) + r" \\"


def _count_lines(text: str, width: int) -> int:
    characters = sum(
        len("[U+0000]") if "U+" in _escape_character(character) else 1 for character in text
    )
    return max(ceil(characters / width), 1)
