import os
import runpy
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from alenv import InputError, build_graph
from alenv.graph import cache

ARRAY = np.arange(3000, dtype=np.float32).reshape(100, 30)
PRELUDE = """
import os, resource, signal, sys, time, numpy as np
from alenv.graph import cache
cache.MIN_STORED_COMPUTE_SECONDS = -1
"""


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.setenv("ALENV_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "MIN_STORED_COMPUTE_SECONDS", -1)
    return tmp_path / "cache" / "derived"


def fail_if_called():
    raise AssertionError("computed again")


def start_process(code):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", PRELUDE + code], text=True, **pipes)


def make_graph(last=1):
    return build_graph({"n": 3}, {("n", "e", "n"): ([0], [last])})


def test_entries_are_keyed_by_graph_and_recipe():
    calls = []

    def compute():
        calls.append(None)
        return ARRAY + len(calls)

    make_graph().derived("mine-v1", compute)
    stored = make_graph().derived("mine-v1", compute)
    assert np.array_equal(stored, ARRAY + 1)
    assert not stored.flags.writeable and not stored.flags.owndata
    assert make_graph().derived("mine-v2", compute)[0, 0] == 2
    assert make_graph(2).derived("mine-v1", compute)[0, 0] == 3


def test_different_code_gets_a_separate_entry():
    def make_scaler(factor):
        return lambda: ARRAY * factor

    assert make_graph().derived("mine", make_scaler(2))[0, 1] == 2
    assert make_graph().derived("mine", make_scaler(3))[0, 1] == 3
    assert make_graph().derived("mine", lambda: ARRAY - 1)[0, 1] == 0


def test_edit_to_an_imported_module_invalidates_the_entry(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    namespace = {"__name__": "notebook", "np": np, "runpy": runpy}
    # The import is never executed, so that no version of the module stays loaded.
    code = "def compute():\n    return np.full(2, runpy.run_module('smoothing')['HOPS'])\n"
    exec(code + "    import smoothing", namespace)
    values = []
    for source in ("HOPS = 2", "HOPS = 2  # A comment.", "HOPS = 30"):
        (tmp_path / "smoothing.py").write_text(source)
        values.append(make_graph().derived("mine", namespace["compute"])[0])
    assert values == [2, 2, 30]
    assert len(list(tmp_path.glob("cache/derived/*.npy"))) == 2


def test_entry_is_computed_on_one_thread():
    def get_thread_counts():
        return np.array([pool["num_threads"] for pool in threadpool_info()])

    with threadpool_limits(2):
        before = get_thread_counts()
        assert set(make_graph().derived("threads", get_thread_counts)) == {1}
        assert np.array_equal(get_thread_counts(), before) and 2 in before


@pytest.fixture
def limit_to_three_entries(monkeypatch):
    monkeypatch.setenv("ALENV_CACHE_GB", str(3.5 * ARRAY.nbytes / 1e9))


def store_entries(*names):
    return [cache.load_or_store(name, lambda: ARRAY) for name in names]


def list_entries(directory):
    return "".join(sorted(path.stem for path in directory.glob("*.npy")))


def test_least_recently_used_entry_is_evicted_first(directory, limit_to_three_entries):
    store_entries(*"abc")
    cache.load_or_store("a", fail_if_called)
    store_entries("d")
    assert list_entries(directory) == "acd"
    cache.load_or_store("e", lambda: np.tile(ARRAY, 2))
    assert list_entries(directory) == "de"


def test_oversized_array_is_returned_without_eviction(directory, limit_to_three_entries):
    store_entries("a")
    assert cache.load_or_store("b", lambda: np.tile(ARRAY, 4)).shape == (100, 120)
    assert list_entries(directory) == "a"


def test_evicted_array_stays_valid_for_readers_and_workers(directory, limit_to_three_entries):
    first, *_ = store_entries(*"abcd")
    assert list_entries(directory) == "bcd"
    assert np.array_equal(first, ARRAY)
    sums = joblib.Parallel(2)(joblib.delayed(np.sum)(first) for _ in range(2))
    assert sums == [ARRAY.sum()] * 2


def test_eviction_skips_an_undeletable_entry(directory, limit_to_three_entries, monkeypatch):
    def unlink_like_windows(path, missing_ok=False, unlink=Path.unlink):
        if path.name == "a.npy":
            raise PermissionError("mapped by another process")
        unlink(path, missing_ok)

    monkeypatch.setattr(Path, "unlink", unlink_like_windows)
    store_entries(*"abcd")
    assert list_entries(directory) == "acd"


def test_eviction_removes_stale_temporary_files_but_no_download(directory, limit_to_three_entries):
    directory.mkdir(parents=True)
    old = [directory / "x.lock", directory / ".0123.x.npy", directory.parent / "cora.npy"]
    for path in old:
        path.touch()
        os.utime(path, (0, 0))
    (temporary_path := directory / ".4567.y.npy").touch()
    store_entries(*"abcd")
    assert [path.exists() for path in (*old, temporary_path)] == [False, False, True, True]


def test_concurrent_eviction_returns_correct_arrays(directory, limit_to_three_entries):
    code = """
for key in np.random.default_rng({seed}).integers(6, size=150):
    assert (cache.load_or_store(str(key), lambda: np.full(1500, key)) == key).all()
print("right")
"""
    processes = [start_process(code.format(seed=seed)) for seed in range(3)]
    assert [process.communicate()[0] for process in processes] == ["right\n"] * 3
    assert 0 < len(list_entries(directory)) <= 3


@pytest.mark.parametrize("limit", ["5GB", "-1", "nan"])
def test_invalid_size_limit_raises(monkeypatch, limit):
    monkeypatch.setenv("ALENV_CACHE_GB", limit)
    with pytest.raises(InputError, match="ALENV_CACHE_GB must be a number"):
        store_entries("a")


@pytest.mark.parametrize("array", [np.zeros((0, 3)), np.eye(3, 2, dtype=bool), ARRAY.T])
def test_any_array_layout_round_trips(array):
    cache.load_or_store("key", lambda: array)
    np.testing.assert_array_equal(cache.load_or_store("key", fail_if_called), array, strict=True)


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[:5000],
        lambda content: content[:-4],
        lambda content: content[:5000] + b"\xff" + content[5001:],
        lambda content: content.replace(b"(100, 30)", b"(30, 100)"),
        lambda content: content.replace(b"<f4", b"<i4"),
        lambda content: content.replace(b"False", b"True "),
        lambda content: content.replace(b"{", b"(", 1),
    ],
)
def test_corrupt_entry_is_recomputed(directory, damage):
    cache.load_or_store("key", lambda: ARRAY)
    (directory / "key.npy").write_bytes(damage((directory / "key.npy").read_bytes()))
    assert np.array_equal(cache.load_or_store("key", lambda: ARRAY), ARRAY)
    assert np.array_equal(cache.load_or_store("key", fail_if_called), ARRAY)


def test_unwritable_cache_still_returns_the_result(directory):
    # A file at the directory's path stops root too, which permissions would not.
    directory.parent.write_text("a file")
    assert np.array_equal(cache.load_or_store("key", lambda: ARRAY), ARRAY)


def test_failed_computation_stores_nothing(directory):
    with pytest.raises(OSError, match="mine"):
        cache.load_or_store("key", lambda: (_ for _ in ()).throw(OSError("mine")))
    assert not list(directory.glob("*.npy"))


def test_full_disk_returns_the_result_and_leaves_no_file(directory):
    process = start_process("""
import sys; sys.dont_write_bytecode = True
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
print(cache.load_or_store("key", lambda: np.ones(9000)).sum())
""")
    assert process.communicate()[0] == "9000.0\n"
    assert not list(directory.glob("*.npy"))


def test_killed_writer_leaves_no_lock_or_temporary_file(directory):
    start_process("""
os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
cache.load_or_store("key", lambda: np.zeros(3))
""").communicate()
    assert len(list(directory.glob(".*.key.npy"))) == 1
    assert np.array_equal(cache.load_or_store("key", lambda: ARRAY), ARRAY)
    assert [path.name for path in directory.glob("*.npy")] == ["key.npy"]


def test_only_one_of_two_processes_computes():
    code = """
def compute():
    print("computed")
    time.sleep(0.3)
    return np.full(100_000, os.getpid())
print("ready", flush=True)
input()
print(np.unique(cache.load_or_store("key", compute)))
"""
    processes = [start_process(code), start_process(code)]
    assert [process.stdout.readline() for process in processes] == ["ready\n"] * 2
    for process in processes:
        print(file=process.stdin, flush=True)
    waiter, worker = sorted((process.communicate()[0] for process in processes), key=len)
    assert worker == "computed\n" + waiter
