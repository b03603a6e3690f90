"""Sphinx configuration. Build with `sphinx-build -W docs build/docs`."""

import re

from sphinx.application import Sphinx

project = "alenv"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_title = "alenv"
html_show_copyright = False

# Docstrings mark code with single backticks, as Markdown does.
default_role = "code"
myst_heading_anchors = 3
autodoc_member_order = "bysource"
autodoc_default_options = {"members": True, "show-inheritance": True}
autodoc_preserve_defaults = True
napoleon_use_ivar = True
python_use_unqualified_type_names = True
python_maximum_signature_line_length = 100


def escape_markup(*arguments: object) -> None:
    """Keep `*batch` in shapes and the bars of norms literal, outside code spans."""
    lines = arguments[-1]
    assert isinstance(lines, list)
    lines[:] = [re.sub(r"(`[^`]*`)|(?<!\\)(\*(?=batch)|\|)", _escape_match, line) for line in lines]


def _escape_match(match: re.Match[str]) -> str:
    return match[1] or "\\" + match[2]


def setup(app: Sphinx) -> None:
    app.connect("autodoc-process-docstring", escape_markup)
