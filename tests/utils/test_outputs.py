import pytest
from hypothesis import given
from hypothesis import strategies as st

from alenv import InputError
from alenv.utils.outputs import OverwriteError, make_file_names, validate_replaceable, write_outputs


@pytest.fixture(params=["cache", "checksum file"])
def checksum_file(request, tmp_path, monkeypatch):
    monkeypatch.setenv("ALENV_CACHE", str(tmp_path / "cache"))
    return None if request.param == "cache" else tmp_path / ".checksums"


def test_own_outputs_are_replaced_and_an_edited_file_blocks_all_writes(tmp_path, checksum_file):
    first, second = tmp_path / "first", tmp_path / "second"
    first.touch()
    for content in (b"old", b"new"):
        write_outputs({first: content, second: content}, checksum_file)
    second.write_bytes(b"edited")
    with pytest.raises(OverwriteError, match="second was edited"):
        write_outputs({first: b"newer", second: b"newer"}, checksum_file)
    assert (first.read_bytes(), second.read_bytes()) == (b"new", b"edited")
    write_outputs({second: b"newer"}, checksum_file, overwrite=True)
    assert second.read_bytes() == b"newer"


def test_inputs_and_directories_are_rejected(tmp_path):
    (link := tmp_path / "link").symlink_to(tmp_path / "input")
    with pytest.raises(InputError, match="is an input"):
        validate_replaceable(link, [tmp_path / "input"])
    with pytest.raises(InputError, match="not a regular file"):
        write_outputs({tmp_path: b"content"}, overwrite=True)


@given(st.lists(st.tuples(st.text("aA./\\ é-2", max_size=4), st.just("c")), max_size=8))
def test_file_names_are_safe_and_distinct(keys):
    names = make_file_names(keys)
    assert len({name.lower() for name in names}) == len(keys)
    assert all(set(name) <= set("acé-0123456789") for name in names)
