import csv

import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from alenv.io.single_table import read_table
from alenv.utils.csv_text import escape_formula, unescape_formula, write_csv

awkward = st.text("ab1 ,;\t|\"'=+-@#%\né{}", min_size=1, max_size=8).map(str.strip).filter(bool)


def test_formulas_are_escaped_and_numbers_are_not(tmp_path):
    frame = pd.DataFrame({"=a": ["=1+1", "@x", "-2+3", "-5", "a\r=b"], "n": [-1.5, 2, 3, 4, 5]})
    write_csv(frame, tmp_path / "t.csv")
    with (tmp_path / "t.csv").open(newline="") as file:
        rows = list(csv.reader(file))
    assert [row[0] for row in rows] == ["'=a", "'=1+1", "'@x", "'-2+3", "-5", "a\r=b"]
    assert rows[1][1] == "-1.5"


@given(st.text("'=+-@ \t1.a"))
def test_escaping_can_be_undone(text):
    assert unescape_formula(escape_formula(text)) == text


@settings(max_examples=60)
@given(st.lists(st.tuples(awkward, awkward), min_size=1, max_size=6))
def test_written_tables_read_back_the_same(tmp_path_factory, rows):
    path = tmp_path_factory.mktemp("csv") / "t.csv"
    write_csv(pd.DataFrame(rows, columns=["node", "label"]), path)
    columns = read_table(path).frame
    assert list(zip(columns["node"], columns["label"], strict=True)) == rows
