import os
import stat
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from alenv.io.label_files import Annotation, read_labels
from alenv.labelling.csv_editor import HEAD_ROW_COUNT
from alenv.labelling.label_file import LabelFile, SkipList
from alenv.utils.errors import InputError

NODES = ["007", "7", "=x", "a,b", "c d", "# e", 'f"', "g;h|i"]
SHEET = '\ufeffMy labels;;\r\n\r\nNote;Node;Label\r\n"two\r\nlines; ""odd""";007;\r\n ask Bo ;7;b'


def create_file(directory, text=""):
    (path := directory / "labels.csv").write_bytes(text.encode())
    return LabelFile(path, partial(read_labels, node_ids=NODES))


def test_other_records_keep_their_bytes(tmp_path):
    file = create_file(tmp_path, SHEET)
    rows = [Annotation("007", "a"), Annotation("=x", "c;d")]
    file.write(rows)
    expected = SHEET.replace(";007;", ";007;a") + '\r\n;\'=x;"c;d"\r\n'
    assert file.path.read_bytes().decode() == expected
    file.write([], rows)
    assert file.path.read_bytes().decode() == SHEET + "\r\n"


def test_correction_keeps_position_and_other_cells(tmp_path):
    file = create_file(tmp_path, "node,label,note\n7,a,unsure\n007,b,\n")
    file.write([Annotation("7", "c")], [Annotation("7", "a")])
    assert file.path.read_text() == "node,label,note\n7,c,unsure\n007,b,\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("node,label\n7,a\n", "node,label,by\n7,a,\n007,b,Ann\n"),
        ("7,a\r\n", "node,label,by\r\n7,a,\r\n007,b,Ann\r\n"),
        ("By;id;class\nBo;7;a", "By;id;class\nBo;7;a\nAnn;007;b\n"),
    ],
)
def test_first_annotator_adds_column(tmp_path, text, expected):
    file = create_file(tmp_path, text)
    file.write([Annotation("007", "b", "Ann")])
    assert file.path.read_bytes().decode() == expected


texts = st.text("ab1 ,;|\"'=-#{}", min_size=1, max_size=6).map(str.strip).filter(bool)
annotations = st.tuples(
    st.sampled_from(NODES), texts, st.just("") | texts, st.booleans(), st.sampled_from(["", "b1"])
).map(lambda cells: Annotation(*cells))
headers = st.sampled_from(["", "node;label\r\n", "id\tclass\tnote\n", "node label\n", "# Mine\n"])


@settings(max_examples=20)
@given(headers, st.booleans(), st.lists(st.none() | annotations, max_size=6))
def test_file_matches_list_model(tmp_path_factory, header, is_long, steps):
    file = create_file(tmp_path_factory.mktemp("labels"), header)
    initial_rows = [Annotation(f"n{i}", "a") for i in range(HEAD_ROW_COUNT * is_long)]
    file.write(initial_rows)
    expected = []
    for row in steps:
        if row is None and expected:
            file.write([], [expected.pop(-is_long)])
        elif row and row not in expected:
            file.write([row])
            expected.append(row)
        stored_rows = [row.content for row in read_labels(file.path, NODES).annotations]
        assert stored_rows == file.list_contents()
        assert sorted(stored_rows) == sorted(initial_rows + expected)


@pytest.mark.parametrize("row_count", [1, HEAD_ROW_COUNT])
def test_full_disk_leaves_file_intact(tmp_path, monkeypatch, row_count):
    text = "node,label\n" + "7,a\n" * row_count
    file = create_file(tmp_path, text)

    def fail_sync(descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr("os.fsync", fail_sync)
    with pytest.raises(OSError, match="No space"):
        file.write([Annotation("007", "b")])
    assert file.path.read_text() == text


def test_skip_list_round_trip(tmp_path):
    skip_list = SkipList(tmp_path / "labels.csv")
    for node in NODES:
        skip_list.update([node], [])
    skip_list.update([], ["7"])
    assert list(SkipList(tmp_path / "labels.csv").read()) == [n for n in NODES if n != "7"]


def test_lock_is_exclusive_and_open_to_other_users(tmp_path):
    file, previous_umask = create_file(tmp_path), os.umask(0o077)
    try:
        with file.acquire_lock(), pytest.raises(InputError, match="Another alenv command"):
            create_file(tmp_path).acquire_lock().__enter__()
    finally:
        os.umask(previous_umask)
    assert stat.S_IMODE((tmp_path / ".labels.csv.lock").stat().st_mode) == 0o666
