"""The history, external edits, older copies and files of version 0.2."""

import os
import shutil
import stat
from pathlib import Path

import pytest

from alenv.io.label_files import LabelTable
from alenv.labelling.csv_editor import HEAD_ROW_COUNT
from alenv.labelling.history import get_history_path
from alenv.utils.errors import InputError

RELEASED_DIRECTORY = Path(__file__).parents[1] / "compatibility/format_2/labels"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "labels.csv"


@pytest.fixture
def session(create_session, path):
    """An open session with the label `a` for the nodes 001 to 005."""
    session = create_session(path)
    with session.open_store():
        for number in range(1, 6):
            session.annotate(f"00{number}", "a")
        yield session


def format_file(cells):
    """Expand "1a 2b" to a label file with the rows 001,a and 002,b."""
    return "node,label\n" + "".join(f"00{cell[0]},{cell[1:]}\n" for cell in cells.split())


def get_cells(session):
    session.refresh()
    return " ".join(sorted(row.node[2] + row.label for row in session.labels.annotations))


@pytest.mark.parametrize(
    "edited",
    ["2a 3a 4a 5a", "1a 2a 3a 4a", "1a 5a", "1a 2b 3a 4a 5a", "1a 2a 3a 5b", "1a 3a 4a 5a 9c"],
)
def test_external_edit_stands_and_is_reversible(session, path, edited):
    path.write_text(format_file(edited))
    assert get_cells(session) == edited
    assert path.read_text() == format_file(edited)
    (notice,) = session.notices
    assert notice.describe().startswith("An edit in another program")
    session.revert(notice.id)
    assert (get_cells(session), session.notices) == ("1a 2a 3a 4a 5a", [])
    session.undo()
    assert get_cells(session) == edited


@pytest.mark.parametrize(
    ("older_copy", "expected"),
    [
        ("1a 2a", "1a 2a 3a 4a 5a"),
        ("", "1a 2a 3a 4a 5a"),
        ("1b 2a 9c", "1b 2a 3a 4a 5a 9c"),
        ("2a 3a", "2a 3a 4a 5a"),
        ("1a 2a 4c", "1a 2a 3a 4c 5a"),
        ("1a 2a 3a 4a 9c", "1a 2a 3a 4a 5a 9c"),
    ],
)
def test_older_copy_is_merged_and_reversible(session, path, older_copy, expected):
    path.write_text(format_file(older_copy))
    assert get_cells(session) == expected
    assert session.notices[-1].describe().startswith("An older copy seems")
    session.revert(session.notices[-1].id)
    assert get_cells(session) == older_copy


@pytest.mark.parametrize(
    ("edited_rows", "expected"),
    [
        ("001,a,Ann\n002,,Ann\n003,,Ann\n", "1a"),
        ("001,a,Ann\n002,,\n003,,\n", "1a"),
        ("003,b,Ann\n", "3b"),
        ("", ""),
    ],
    ids=["cleared labels", "cleared answers", "corrected last row", "only the new column"],
)
def test_deletion_of_newest_rows_stands_if_file_has_trace(
    create_session, path, edited_rows, expected
):
    with (session := create_session(path)).open_store():
        for node in ("001", "002", "003"):
            session.annotate(node, "a", "Ann")
        path.write_text(f"node,label,by\n{edited_rows}")
        assert get_cells(session) == expected


def test_older_copy_of_sheet_with_blank_rows_is_restored(create_session, path):
    path.write_text(sheet := format_file("1a 2 3"))
    with (session := create_session(path)).open_store():
        session.annotate("002", "b")
        session.annotate("003", "b")
        path.write_text(sheet)
        assert get_cells(session) == "1a 2b 3b"


@pytest.mark.parametrize(
    ("saved_files", "expected"),
    [
        (["2a 3a 4a 5a", "2a 3a"], "2a 3a"),
        (["1a 2a 3a", "1a 2a 3a"], "1a 2a 3a"),
        (["1a 2a 3a 4a", "1a 2a"], "1a 2a 3a 4a"),
        (["2a 3a", "2a 3a"], "2a 3a 4a 5a"),
    ],
    ids=["saved with them before", "deleted again", "copy from before", "edited copy saved twice"],
)
def test_earlier_save_tells_deletion_from_older_copy(session, path, saved_files, expected):
    for cells in saved_files:
        path.write_text(format_file(cells))
        session.refresh()
    assert get_cells(session) == expected


def test_copy_with_older_timestamp_is_restored(session, path):
    path.write_text(format_file("1a 2a 3a 4a"))
    os.utime(path, (0, 0))
    assert get_cells(session) == "1a 2a 3a 4a 5a"


def test_repeated_saves_keep_undo_and_correction(session, path):
    session.undo()
    session.correct(["001"], ["b"])
    session.annotate("006", "b")
    path.write_text(format_file("1a 2a 3a 4a 5a 9c"))
    assert get_cells(session) == "1b 2a 3a 4a 6b 9c"
    session.annotate("007", "b")
    path.write_text(format_file("1a 2a 3a 4a 5a 9c 8c"))
    assert get_cells(session) == "1b 2a 3a 4a 6b 7b 8c 9c"


def test_removing_externally_added_rows_stands(session, path):
    for cells in ("1a 2a 3a 4a 5a 8c 9c", "1a 2a 3a 4a 5a"):
        path.write_text(format_file(cells))
        assert get_cells(session) == cells


def test_undo_after_external_edit_reports_actual_effect(session, path):
    path.write_text(format_file("1a 2a 3a 5b"))
    assert session.undo().describe() == "Removed 'b' for 005."
    assert session.undo().describe() == "Removed 'a' for 003."
    assert get_cells(session) == "1a 2a"


def test_deleted_file_starts_afresh_and_is_recoverable(create_session, path):
    with (session := create_session(path)).open_store():
        session.correct(["001", "002"], ["a", "b"])
    history = get_history_path(path).read_bytes()
    path.unlink()
    with (session := create_session(path)).open_store():
        assert get_cells(session) == ""
        session.revert(session.notices[0].id)
        assert get_cells(session) == "1a 2b"
    assert get_history_path(path).read_bytes().startswith(history)


def test_truncated_history_line_loses_no_label(session, create_session, path, tmp_path):
    copy = shutil.copy(path, tmp_path / "copy.csv")
    get_history_path(copy).write_bytes(get_history_path(path).read_bytes()[:-20])
    with (resumed := create_session(copy)).open_store():
        resumed.annotate("006", "b")
    with (resumed := create_session(copy)).open_store():
        assert (get_cells(resumed), resumed.notices) == ("1a 2a 3a 4a 5a 6b", [])


def test_newer_history_format_is_refused(create_session, path):
    get_history_path(path).write_text('{"format": 2}\n')
    with pytest.raises(InputError, match="has format 2"):
        create_session(path)


def test_history_gets_label_file_permissions(create_session, path):
    path.write_text(format_file("1a"))
    path.chmod(0o660)
    with create_session(path).open_store():
        assert stat.S_IMODE(get_history_path(path).stat().st_mode) == 0o660


def test_history_of_another_user_is_continued(session, path, monkeypatch):
    history_path = get_history_path(path)
    content = history_path.read_bytes()
    path.chmod(0o666)
    monkeypatch.setattr("os.access", lambda checked_path, mode: checked_path != history_path)
    session.annotate("006", "b")
    assert history_path.read_bytes().startswith(content + b"{")
    assert stat.S_IMODE(history_path.stat().st_mode) == 0o666


@pytest.mark.parametrize("saved_row_count", [4, 1])
def test_released_label_file_and_backup_open(create_session, tmp_path, saved_row_count):
    path = shutil.copytree(RELEASED_DIRECTORY, tmp_path / "released") / "labels.csv"
    content = path.read_text()
    path.write_text("".join(content.splitlines(keepends=True)[: 1 + saved_row_count]))
    with (session := create_session(path)).open_store():
        assert path.read_text() == content
        assert list(session.labels.skipped) == ["015", "033"]
        assert session.undo("first").describe() == "Removed 'gardening' for 042."
    assert path.with_name(".labels.csv.backup").exists()


def test_changes_to_long_file_parse_nothing(create_session, path, monkeypatch):
    rows = "".join(f"001,a,p{index}\n" for index in range(HEAD_ROW_COUNT))
    path.write_text(f"node,label,by\n{rows}")
    with (session := create_session(path)).open_store():
        inode = path.stat().st_ino
        with monkeypatch.context() as patch:
            patch.setattr(LabelTable, "__init__", None)
            patch.setattr(session.sources, "_build_snapshot", None)
            session.annotate("002", "b", "Ann")
            session.skip("003", "Ann")
            session.annotate("004", "b", "Ann")
            assert path.stat().st_ino == inode
            session.correct(["002"], ["a"], "Ann")
            session.annotate("005", "a", "Ann")
            session.undo("Ann")
        assert path.read_text().endswith("\n002,a,Ann\n004,b,Ann\n")
        fresh_labels = create_session(path).labels
        assert session.labels.annotations == fresh_labels.annotations
        assert session.labels.classes == fresh_labels.classes == ("a", "b")
