import pytest

from alenv.utils import specs


@pytest.mark.parametrize(
    "path",
    [r"data\nodes.csv", r"C:\Users\ann\a.csv", r"\\host\tables\x1.csv", r"old\rows", "data\\"],
)
def test_windows_paths_keep_their_backslashes(path):
    for written in (f"'{path}'", f'"{path}"', repr(path)):
        assert specs.parse_spec(f"g.csv(nodes=[{written}], n='a')")[1] == {
            "nodes": [path],
            "n": "a",
        }


def test_raw_strings_and_quotes():
    assert specs.parse_spec(r"""g(a=r'x\n.csv', b='it\'s')""")[1] == {"a": r"x\n.csv", "b": "it's"}


def test_a_factory_may_annotate_with_a_name_that_is_never_imported():
    def factory(width: OnlyForCheckers = 1):  # noqa: F821
        return width

    assert specs.call_with_settings(factory, "factory", {"width": 3}) == 3
