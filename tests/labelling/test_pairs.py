"""The commands on a match graph."""

import re
from pathlib import Path

import pytest

ARGUMENTS = "a.csv --pairs match --right b.csv --labels l.csv"


@pytest.fixture(autouse=True)
def write_tables(true_labels, read_rows):
    """Record aN of one table matches bN of the other."""
    books = read_rows("library/nodes.csv")[:20]
    for prefix in "ab":
        rows = (f"{prefix}{n},{book['title']} {book['keywords']}\n" for n, book in enumerate(books))
        Path(f"{prefix}.csv").write_text("id,name\n" + "".join(rows))


def test_terminal_shows_both_records_and_accepts_yes_and_no(run_cli, read_rows):
    output = run_cli(f"label {ARGUMENTS}", ["Y", "0", "maybe", "1", "no", "y", "u"]).out
    assert "Removed 'Yes' for" in output
    assert re.search(r"name +< \w.*\n +> \w", output)
    assert "Not saved: A pair's label must be yes or no" in output
    assert [row["label"] for row in read_rows("l.csv")] == ["True", "False"] * 2


def test_predict_writes_ends_and_clusters(run_cli, read_rows, write_labels):
    run_cli(f"suggest {ARGUMENTS} -n 20 --out next.csv")
    nodes = [row["node"] for row in read_rows("next.csv")]
    labels = {n: "match" if re.fullmatch(r"a(\d+)~b\1", n) else "NO" for n in nodes}
    write_labels("l.csv", labels)
    assert "p.clusters.csv" in run_cli(f"predict {ARGUMENTS} --with-columns --out p.csv").err
    rows = read_rows("p.csv")
    assert list(rows[0])[3:6] == ["left", "right", "left name"]
    matches = {(row["left"], row["right"]) for row in rows if row["label"] == "True"}
    assert matches == {(f"a{n}", f"b{n}") for n in range(20)}
    clusters = {row["id"]: row["cluster"] for row in read_rows("p.clusters.csv")}
    assert len(set(clusters.values())) == 20
    assert all(clusters[left] == clusters[right] for left, right in matches)
    write_labels("l.csv", labels | {nodes[0]: "unsure"})
    assert "l.csv, row 2: A pair's" in run_cli(f"predict {ARGUMENTS}", exit_code=2).err
