"""The modules at the top of the package."""

import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_info, threadpool_limits

import alenv
from alenv import Device, InputError
from alenv.utils import files, memory, specs
from alenv.utils.threads import limit_threads

LITERALS = st.none() | st.integers() | st.text() | st.lists(st.floats(-9, 9), max_size=3)


@given(st.dictionaries(st.sampled_from(["a", "b_2", "path"]), LITERALS))
def test_settings_read_back(settings):
    written = ", ".join(f"{key}={value!r}" for key, value in settings.items())
    assert specs.parse_spec(f" my.module:Name({written})") == ("my.module:Name", settings)


@pytest.mark.parametrize("name", ["doctor", "runs/copy (2)", "runs/a(1)/b"])
def test_brackets_without_settings_are_part_of_the_name(name):
    assert specs.parse_spec(name) == (name, {})


@pytest.mark.parametrize(
    "spec",
    ["a(b=text)", "a(b=print(1))", "a(b=1, 2)", "a(b=1, *[2])", "a(b=1)(c=2)", "a(b={[]: 1})"],
)
def test_only_literal_settings_are_read(spec):
    with pytest.raises(InputError, match="Write them as"):
        specs.parse_spec(spec)


@pytest.mark.parametrize("value", [0, 1.0, "1", True, None, np.array([1, 2])])
def test_validate_integer_rejects_other_values(value):
    alenv.validate_integer("n", np.int8(1), 1)
    with pytest.raises(InputError, match="n must be an integer of at least 1"):
        alenv.validate_integer("n", value, 1)


@given(st.lists(st.integers(0, 5), min_size=2))
def test_percentile_equals_scipys_ranks(values):
    expected = (stats.rankdata(values) - 1) / (len(values) - 1)
    np.testing.assert_allclose(alenv.percentile(np.array(values)), expected, atol=1e-6)


@given(points=st.integers(0, 9), centres=st.integers(0, 9))
def test_nearest_squared_distance_equals_cdist(points, centres):
    a, b = np.split(np.random.default_rng(0).normal(size=(points + centres, 3)), [points])
    expected = cdist(a, b, "sqeuclidean").min(axis=1, initial=np.inf)
    np.testing.assert_allclose(alenv.compute_nearest_squared_distance(a, b), expected, atol=1e-5)


def test_softmax_and_unit_rows_survive_extremes():
    rows = np.array([[3000.0, 4000], [0, 0], [1e-9, 0]])
    np.testing.assert_allclose(alenv.softmax(rows), special.softmax(rows, axis=1))
    np.testing.assert_allclose(alenv.unit_rows(rows), [[0.6, 0.8], [0, 0], [0, 0]])


@pytest.mark.parametrize("name", ["cpu", "cpu:0"])
def test_arrays_return_from_a_device(name):
    device, array = Device(name), np.arange(6, dtype=np.float32).reshape(2, 3)[::-1]
    array.flags.writeable = False
    np.testing.assert_array_equal(device.get(device.put(array)), array, strict=True)


@pytest.mark.parametrize("name", ["gpu", "cuda:99", "hpu"])
def test_a_missing_device_gives_a_message(name):
    with pytest.raises(InputError, match="Try cpu"):
        Device(name)


def test_validate_memory_reports_the_remedy():
    memory.validate_memory(1000, "A little", "")
    with pytest.raises(InputError, match=r"A lot needs about 1,000,000.0 GB.* free. Ask for less"):
        memory.validate_memory(1e15, "A lot", "Ask for less.")


MB = 10**6
NO_LIMIT = 9223372036854771712


def write_cgroup_v2(limit, usage, stat=""):
    return {"memory.max": limit, "memory.current": usage, "memory.stat": stat}


def write_cgroup_v1(limit, usage, stat=""):
    return {"memory.limit_in_bytes": limit, "memory.usage_in_bytes": usage, "memory.stat": stat}


@pytest.mark.parametrize(
    ("membership", "groups", "free"),
    [
        ("0::/", {"": write_cgroup_v2(90 * MB, 20 * MB)}, 70),
        ("0::/", {"": write_cgroup_v2(90 * MB, 95 * MB)}, 0),
        (
            "0::/",
            {"": write_cgroup_v2(90 * MB, 80 * MB, f"inactive_file {30 * MB}\nactive_file {MB}\n")},
            41,
        ),
        (
            "0::/job:7/step",
            {"job:7": write_cgroup_v2(50 * MB, 30 * MB), "job:7/step": write_cgroup_v2("max", MB)},
            20,
        ),
        ("3:cpu:/\n2:memory:/docker/abc\n0::/", {"memory": write_cgroup_v1(60 * MB, 10 * MB)}, 50),
        (
            "2:blkio,memory:/job",
            {
                "memory": write_cgroup_v1(NO_LIMIT, 900 * MB),
                "memory/job": write_cgroup_v1(60 * MB, 50 * MB, f"total_inactive_file {5 * MB}\n"),
            },
            15,
        ),
        (
            "2:memory:/pod/box",
            {"memory": write_cgroup_v1(NO_LIMIT, MB, f"hierarchical_memory_limit {9 * MB}\n")},
            8,
        ),
        ("0::/", {"": write_cgroup_v2("max", MB)}, 1000),
        ("2:memory:/", {"memory": write_cgroup_v1(NO_LIMIT, MB)}, 1000),
        (None, {}, 1000),
    ],
)
def test_available_memory_is_the_minimum_of_host_and_cgroup(
    tmp_path, monkeypatch, membership, groups, free
):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=1000 * MB))
    monkeypatch.setattr(memory, "CGROUP_MEMBERSHIP_PATH", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)
    if membership:
        memory.CGROUP_MEMBERSHIP_PATH.write_text(membership + "\n")
    for name, contents in groups.items():
        (tmp_path / name).mkdir(parents=True, exist_ok=True)
        for file, content in contents.items():
            (tmp_path / name / file).write_text(str(content))
    assert memory.get_available_memory() == free * MB


def test_memory_tracker_reports_the_peak():
    with memory.track_peak_memory() as growth:
        array = np.ones(100 * MB, np.uint8)
        growth()
        del array
        assert 90 * MB < growth() < 150 * MB


def test_limit_threads_blocks_may_overlap():
    def get_thread_counts():
        return {pool["num_threads"] for pool in threadpool_info()}

    with threadpool_limits(2):
        before, first, second = get_thread_counts(), limit_threads(), limit_threads()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert get_thread_counts() == {1}
        second.__exit__(None, None, None)
        assert get_thread_counts() == before != {1}


def test_library_loaded_under_limit_threads_gets_the_default_count():
    code = """
import numpy, threadpoolctl
from alenv.utils.threads import limit_threads
threadpoolctl.threadpool_limits(2)
with limit_threads():
    import torch
    print(torch.get_num_threads())
print(torch.get_num_threads())
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["1", "2"]


def test_failed_write_keeps_the_content_and_removes_temporary_files(tmp_path):
    path = tmp_path / "new" / "file.json"
    files.write_json(path, [1], indent=None)
    with pytest.raises(KeyboardInterrupt), files.write_atomically(path) as scratch:
        scratch.write_text("[2")
        raise KeyboardInterrupt
    assert path.read_text() == "[1]\n"
    assert list(path.parent.iterdir()) == [path]


def test_atomic_write_keeps_links_and_permissions(tmp_path):
    private, link = tmp_path / "private", tmp_path / "link"
    private.touch(0o600)
    link.symlink_to(private)
    files.write_json(link, 1)
    assert link.is_symlink()
    assert (private.read_text(), private.stat().st_mode & 0o777) == ("1\n", 0o600)


def test_only_a_regular_file_is_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="not a regular file"):
        files.write_json(tmp_path / "pipe", 1)
    assert (tmp_path / "pipe").is_fifo()
