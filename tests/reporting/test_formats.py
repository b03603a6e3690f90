"""Whatever the agents and graphs are called, the names stay text in every file."""

import shutil
import string
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.image import imread

from alenv.experiments import write_report
from alenv.reporting import latex, markdown
from alenv.reporting.tables import Document, Section
from alenv.utils.text import make_printable

NAMES = [
    "random",
    string.punctuation,
    r"\input{nowhere}\end{document}",
    "[2cm] a|b & 100% $x^2$",
    "*star* _under_ `code`",
    "<b>bold</b> [link](x) www.example.org",
    "=cmd()",
    "1. a--b ''c'' !`d",
    "- new\n\nparagraph\x1b[31m^^M",
    "Gödel ą λ=1 名前 🙂",
    "long" * 80,
    "long" * 81,
]
GRAPH = "my_graph & #1 {$"


@pytest.fixture(scope="module")
def report(build_table, tmp_path_factory):
    rng, out = np.random.default_rng(0), tmp_path_factory.mktemp("report")
    table = build_table({(GRAPH, name): np.sort(rng.random((3, 3))) for name in NAMES})
    table.attrs["notes"] = dict.fromkeys(NAMES[1:], "is odd")
    with warnings.catch_warnings(action="error", category=UserWarning):
        output = write_report(table, out, baseline=NAMES[2])
    return out, output


def require_program(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def compile_latex(source, directory):
    (directory / "report.tex").write_text(source, encoding="ascii")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "report.tex"]
    run = subprocess.run(command, cwd=directory, capture_output=True, text=True, errors="replace")
    assert run.returncode == 0, run.stdout[-2000:]
    log = (directory / "report.log").read_text(errors="replace")
    assert "Missing character" not in log
    return log


@require_program("pdflatex")
@require_program("pdftotext")
def test_latex_compiles_fits_the_page_and_shows_the_names(report, tmp_path):
    assert "Overfull" not in compile_latex((report[0] / "report.tex").read_text(), tmp_path)
    pdf = subprocess.run(["pdftotext", "-raw", "report.pdf", "-"], cwd=tmp_path, stdout=-1).stdout
    text = "".join(pdf.decode().split())
    for name in NAMES[2], NAMES[3], NAMES[5], "a--b", "[U+540D]":
        assert "".join(name.split()) in text


@require_program("pdflatex")
def test_latex_compiles_with_any_character(tmp_path):
    codes = [*range(0x500), *range(0x1E00, 0x2200), 0xD800, 0xFEFF, sys.maxunicode]
    names = ["".join(map(chr, codes[start : start + 20])) for start in range(0, len(codes), 20)]
    names += [sign + "x" for sign in string.punctuation]
    rows = [["Agent", "Area"], *([name, name[:2]] for name in names)]
    document = Document("Title", "", [Section("Heading", "", [rows])], names)
    assert r"Overfull \vbox" not in compile_latex(latex.render_latex(document), tmp_path)


@pytest.fixture(scope="module")
def parser():
    return pytest.importorskip("markdown_it").MarkdownIt().enable(["table", "strikethrough"])


def extract_plain_texts(parser, source):
    """The text of each heading, paragraph and cell that holds no markup."""
    inlines = [token.children for token in parser.parse(source) if token.type == "inline"]
    return [parts[0].content for parts in inlines if [part.type for part in parts] == ["text"]]


def test_markdown_shows_each_name_as_text(report, parser):
    texts = extract_plain_texts(parser, (report[0] / "report.md").read_text(encoding="utf-8"))
    for name in NAMES[1:]:
        assert texts.count(make_printable(name)) == 3
        assert make_printable(f"{name} is odd.") in texts
    assert texts.count(GRAPH) == 2


@given(st.text(string.punctuation + " a1", min_size=1, max_size=8))
def test_any_text_survives_markdown(parser, start):
    name = (start + "x").strip()
    document = Document("Title", "", [Section("Heading", "", [[["Agent"], [name]]])], [name])
    assert extract_plain_texts(parser, markdown.render_markdown(document, {})).count(name) == 2


def test_csv_has_no_formula_and_terminal_output_no_control_code(report):
    out, output = report
    for name in "report.csv", "report-graphs.csv":
        agents = set(pd.read_csv(out / name)["agent"])
        assert len(agents) == len(NAMES)
        assert {"'=cmd()", NAMES[9]} <= agents
    assert output.replace("\n", "").isprintable()


@pytest.mark.parametrize("name", ["gains", "curves", "gain-curves"])
def test_plots_are_coloured_and_linked(report, name):
    pixels = imread(report[0] / f"report-{name}.png")[..., :3]
    assert (np.ptp(pixels, axis=2) > 0.3).mean() > 0.002
    assert max(pixels.shape) < 2000
    assert f"(report-{name}.png)" in (report[0] / "report.md").read_text(encoding="utf-8")
