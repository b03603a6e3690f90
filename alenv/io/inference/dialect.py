"""Infer which files and sheets are tables, and the separator and title rows of each.

Only fields that the table's schema leaves unset are inferred.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from alenv.io.load_result import ALENV_OUTPUT
from alenv.io.names import get_table_role, is_known_header
from alenv.io.options import LoadOptions
from alenv.io.readers import files, grids
from alenv.io.schema import REQUESTED
from alenv.io.table import Table
from alenv.utils.errors import InputError

NOT_A_TABLE = "not a table"
_SAMPLE_LINE_COUNT = 200
_MAX_TITLE_ROWS = 20
_TITLE_REASON = "rows above the first that fits the table"
_PROSE_NAME = re.compile(r"read ?me.*|(licen[cs]e.*|notes?)\.txt", re.IGNORECASE)
_QUOTED = re.compile(r'(?<![^\s,;|])"(?:[^"]|"")*+(?:"|\Z)')
_NETWORKX_EDGE = re.compile(r"([^\s,;]+ [^\s,;]+) \{.*\}\s*")
"""networkx follows each edge with its attributes in braces."""


def find_skip_reason(path: Path, stems: Sequence[str]) -> str:
    """Return why a table file in a directory with these `stems` is not read, or ""."""
    stem, suffix = files.get_stem(path), files.get_suffix(path)
    if _PROSE_NAME.fullmatch(stem + suffix):
        return NOT_A_TABLE
    if suffix in files.WORKBOOK_SUFFIXES and stems.count(stem) > 1:
        return "another table has the same name"
    # Predictions are UTF-8 whatever the encoding of the other files.
    is_output = files.has_signature(path, b"node,label,confidence\n") and stem != "nodes"
    return ALENV_OUTPUT if is_output else ""


def select_sheets(sheets: Sequence[Table], path: Path) -> list[Table]:
    """Mark sheets of prose as unused. If only one sheet remains, it is named after the file."""
    for sheet in sheets:
        rows = [[*filter(None, row)] for row in sheet.get_text_rows(_SAMPLE_LINE_COUNT)]
        is_prose = max(map(len, rows)) == 1 and any(x.count(" ") > 2 for row in rows for x in row)
        if not sheet.schema.role and (is_prose or _PROSE_NAME.fullmatch(sheet.name)):
            sheet.schema.assign(NOT_A_TABLE, role="unused")
    is_single = sum(not sheet.schema.role for sheet in sheets) == 1
    return [
        replace(sheet, name=files.get_stem(path), origin=str(path))
        if is_single and not sheet.schema.role
        else sheet
        for sheet in sheets
    ]


def infer_sheet_titles(sheet: Table, options: LoadOptions) -> None:
    """Set `title_rows` in the schema of a worksheet."""
    rows = [row if any(row) else [] for row in sheet.get_text_rows(_MAX_TITLE_ROWS)]
    title_count = _count_title_rows(rows, "", options.expected_columns)
    sheet.schema.assign_default(_TITLE_REASON, title_rows=title_count)


def infer_markup_id(nodes: Table, options: LoadOptions) -> None:
    """Set `primary_key` in the schema of the node table of a GraphML, GEXF or GML file."""
    # networkx numbers the nodes of a GML file and stores their ids as `label`.
    is_numbered = nodes.get_text("~id").tolist() == [*map(str, range(len(nodes)))]
    is_gml = files.get_suffix(Path(nodes.origin)) == ".gml"
    if options.id_column:
        nodes.schema.assign(REQUESTED, primary_key=nodes.resolve_column(options.id_column) or "~id")
    elif is_numbered and is_gml and "label" in nodes.frame and nodes.is_unique("label"):
        nodes.schema.assign_default("where networkx writes the ids", primary_key="label")
    nodes.schema.assign_default("declared in the file", primary_key="~id")


def infer_dialect(table: Table, text: str, suffix: str, options: LoadOptions) -> None:
    """Set `layout`, `separator` and `title_rows` in the schema of a text file."""
    schema, expected = table.schema, options.expected_columns
    if schema.separator is not None and not re.fullmatch(r"[\t !#-~]", schema.separator):
        problem = f"must be one ASCII character other than a double quote; got {schema.separator!r}"
        raise InputError(f"The separator of {table.origin} in the schema {problem}.")
    comments, body = grids.split_comments(text)
    lines = [*islice(grids.iterate_lines(body), _SAMPLE_LINE_COUNT)] or [""]
    role = schema.role or get_table_role(table.name)
    has_known_header = is_known_header(re.split(r"[,;\t|]", lines[0]), expected)
    if options.layout == "adjacency" and (role == "edges" or not (role or has_known_header)):
        schema.assign(REQUESTED, layout="sif" if suffix == ".sif" else "adjacency")
    elif suffix in files.ADJACENCY_LAYOUTS:
        schema.assign_default("from the file's suffix", layout=files.ADJACENCY_LAYOUTS[suffix])
    elif edge := _NETWORKX_EDGE.fullmatch(lines[0]):
        schema.assign_default("attributes in braces follow each edge", layout="networkx")
        lines = [edge[1]]
    if schema.layout in files.ADJACENCY_LAYOUTS.values():
        _infer_adjacency_dialect(table, text, options)
    elif body:
        sample = "".join(lines)
        schema.assign_default("it divides the rows most evenly", separator=_find_separator(sample))
        separator = str(schema.separator)
        rows = [*islice(grids.split_rows(sample, separator), _MAX_TITLE_ROWS)]
        title_count = _count_title_rows(rows, separator, expected)
        schema.assign_default(_TITLE_REASON, title_rows=title_count)
        names, first_row = grids.split_comment_header(comments, separator), rows[title_count]
        fits = len({*names}) == len(first_row) + (schema.layout == "networkx")
        if fits and is_known_header(names, expected) and not is_known_header(first_row, expected):
            schema.assign_default("the last comment has conventional names", header="comment")


def _find_separator(sample: str) -> str:
    """Return the separator that occurs in most lines, and most evenly."""
    lines = [line.strip(" ") for line in _QUOTED.sub("x", sample).split("\n") if line.strip()]
    delimited = [line for line in lines if re.search(r"[,;\t|]", line)]
    spaced_count = sum(" " in line for line in lines if line not in delimited)
    if spaced_count > len(delimited) and lines[-1] not in delimited:
        return " "

    def score_separator(separator: str) -> tuple[int, int]:
        counts = Counter(line.count(separator) for line in delimited if separator in line)
        mode, frequency = max(counts.items(), key=lambda item: item[::-1], default=(0, 0))
        return counts.total() + frequency, mode

    # In a tie, commas that all stand between digits are decimal commas.
    order = "\t,;|" if re.search(r"\.|\D,|,\D", sample) else "\t;,|"
    return max(order, key=score_separator) if delimited else ","


def _count_title_rows(rows: list[list[str]], separator: str, expected: Sequence[str]) -> int:
    """Count the rows above the table: titles, notes, and names for groups of columns."""
    filled = [sum(map(bool, row)) for row in rows]
    usual_width = Counter(len(row) for row in reversed(rows) if row).most_common(1)[0][0]
    for index, row in enumerate(rows):
        if not row:
            continue
        fits = len(row) >= min(usual_width, 2)
        if separator == " " and not re.search(r"\d", row[0]):
            fits = len(row) == usual_width
        is_header = is_known_header(row, expected) and (fits or separator != " ")
        if is_header and (filled[index] > 1 or not row[0] or max(filled) == 1):
            return index
        wider = (rows[i] for i in range(index + 1, len(rows)) if filled[i] > filled[index])
        is_data = fits and filled[index] >= min(max(filled), 2) and not row[0].endswith(":")
        if is_data and not is_known_header(next(wider, ()), expected):
            return index
    return 0


def _infer_adjacency_dialect(table: Table, text: str, options: LoadOptions) -> None:
    schema, lines = table.schema, grids.list_adjacency_lines(text)
    schema.assign_default("an adjacency list", role="edges")
    sample = [_QUOTED.sub("x", line) for line in islice(lines.values(), _SAMPLE_LINE_COUNT)]
    signs = "\t" if schema.layout == "sif" else ",;\t| "
    counts = {sign: sum(sign in line for line in sample) for sign in signs}
    separator = max(counts, key=lambda sign: counts[sign] / (1 + (sign == " ")))
    schema.assign_default("most lines have it", separator=separator if counts[separator] else " ")
    rows = grids.split_adjacency_lines(lines, str(schema.separator))
    title_count = 0 if options.header is False else _count_adjacency_titles(rows)
    schema.assign_default("leading lines whose words are not ids", title_rows=title_count)
    if options.header is not None:
        schema.assign(REQUESTED, header=options.header)
    first_row = next(islice(rows.values(), schema.title_rows, None), [])
    schema.assign_default("whether it has conventional names", header=is_known_header(first_row))


def _count_adjacency_titles(rows: dict[int, list[str]]) -> int:
    """Count the leading lines whose words occur nowhere else and do not look like ids."""

    def get_shape(cell: str) -> str:
        return re.sub(r"[a-z]+", "a", re.sub(r"[A-Z]+", "A", re.sub(r"\d+", "0", cell)))

    numbers = list(rows)
    occurrences = Counter(cell for cells in rows.values() for cell in set(cells))
    ids = [cell for cell, count in occurrences.items() if count > 1]
    ids += [cell for number in numbers[len(numbers) // 2 :] for cell in rows[number]]
    shapes, max_length, title_count = set(map(get_shape, ids)), max(map(len, ids), default=0), 0
    for index, number in enumerate(numbers[: min(_MAX_TITLE_ROWS, len(numbers) // 2)]):
        words = [cell for cell in rows[number] if not cell.isdigit()]
        # In a phrase, a number may equal an id by chance.
        cells = words if len(words) > 1 else rows[number]
        if is_known_header(cells) or any(occurrences[cell] > 1 for cell in cells):
            break
        is_unlike = any(get_shape(word) not in shapes for word in words)
        is_long = any(len(word) > max_length for word in words)
        is_set_off = numbers[index + 1] > number + 1
        if (is_set_off and (is_unlike or is_long)) or (is_unlike and len(shapes) == 1):
            title_count = index + 1
    return title_count
