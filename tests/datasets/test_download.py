"""Downloads from a loopback server, and the readers that only a download could feed."""

import gzip
import hashlib
import pickle
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from scipy import sparse

from alenv import InputError, load_graph
from alenv.datasets import download, heco, large, planetoid

AMINER = {"pa.txt": b"0 0\n1 0\n2 1\n", "pr.txt": b"0 0\n2 0\n"}
FEATURES = np.arange(8, dtype=np.float32).reshape(4, 2) / 4


class Handler(SimpleHTTPRequestHandler):
    def log_request(self, *_):
        self.server.requests.append(self.path)

    def copyfile(self, source, output):
        output.write(source.read(self.server.cut_after))


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves `server.root` in place of every upstream address."""
    root = tmp_path / "upstream"
    root.mkdir()
    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=root)) as server:
        server.root, server.requests, server.cut_after = root, [], -1
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(heco, "BASE_URL", address)
        monkeypatch.setattr(planetoid, "BASE_URL", f"{address}/cora")
        monkeypatch.setattr(large, "REDDIT_URL", f"{address}/reddit.zip")
        monkeypatch.setattr(large, "ARXIV_URL", f"{address}/arxiv.zip")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("ALENV_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("ALENV_DATA", str(tmp_path / "data"))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def aminer(server, monkeypatch):
    directory = server.root / "aminer"
    directory.mkdir()
    np.save(directory / "labels.npy", [0, 1, 1])
    for name, content in AMINER.items():
        (directory / name).write_bytes(content)
    for path in directory.iterdir():
        monkeypatch.setitem(download.CHECKSUMS, f"aminer/{path.name}", sha256(path))
    return directory


@pytest.fixture
def reddit(server, tmp_path):
    directory = tmp_path / "unpacked"
    directory.mkdir()
    parts = {"feature": FEATURES, "label": [0, 1, 2, 1], "node_types": [1, 2, 3, 3]}
    np.savez(directory / "reddit_data.npz", **parts)
    edges = sparse.coo_matrix(([1, 1, 1, 1], ([0, 1, 1, 3], [1, 0, 3, 1])), shape=(4, 4))
    sparse.save_npz(directory / "reddit_graph.npz", edges)
    shutil.make_archive(server.root / "reddit", "zip", directory)
    return server.root / "reddit.zip"


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def list_files(directory):
    return sorted(p.name for p in directory.rglob("*") if p.is_file() and p.suffix != ".lock")


def assert_small_graph(graph):
    assert np.argwhere(np.triu(graph.untyped()[0].toarray())).tolist() == [[0, 1], [1, 3]]
    assert np.array_equal(graph.features, FEATURES)
    assert graph.labels.tolist() == [0, 1, 2, 1]
    assert (graph.split["validation"].tolist(), graph.split["test"].tolist()) == ([1], [2, 3])


def test_files_are_downloaded_once_with_progress(server, aminer, tmp_path, capsys):
    assert load_graph("aminer").node_counts == {"paper": 3, "author": 2, "reference": 1}
    assert capsys.readouterr().err.count("100%") >= 3
    load_graph("aminer")
    assert len(server.requests) == 3
    assert list_files(tmp_path / "cache") == list_files(aminer)


def test_damaged_copy_is_downloaded_again(server, aminer, tmp_path):
    fingerprint = load_graph("aminer").fingerprint
    (tmp_path / "cache/aminer/pa.txt").write_text("2 5\n")
    assert load_graph("aminer").fingerprint == fingerprint
    assert server.requests[3:] == ["/aminer/pa.txt"]


def test_wrong_checksum_is_refused_and_not_kept(aminer, tmp_path):
    (aminer / "pa.txt").write_text("2 5\n")
    with pytest.raises(InputError, match=r"pa\.txt .its checksum is wrong"):
        load_graph("aminer")
    assert list_files(tmp_path / "cache") == ["labels.npy"]


def test_failed_download_suggests_alenv_data(server):
    with pytest.raises(InputError, match=r"Cannot download.*acm/ and set ALENV_DATA"):
        load_graph("acm")


def test_alenv_data_comes_first_and_is_never_written(server, aminer, tmp_path):
    local = shutil.copytree(aminer, tmp_path / "data" / "aminer")
    load_graph("aminer")
    assert not server.requests
    (local / "pr.txt").unlink()
    load_graph("aminer")
    assert len(server.requests) == 3
    assert list_files(tmp_path / "data") == ["labels.npy", "pa.txt"]


@pytest.mark.parametrize("file", ["pa.txt", "labels.npy"])
def test_damaged_local_file_gives_a_message(aminer, tmp_path, file):
    (shutil.copytree(aminer, tmp_path / "data" / "aminer") / file).write_text("<html>")
    with pytest.raises(InputError, match="is damaged"):
        load_graph("aminer")


def test_shipped_checksums_match_the_real_files(data):
    assert {name: sha256(data / name) for name in download.CHECKSUMS} == download.CHECKSUMS


@pytest.mark.parametrize(("name", "nodes"), [("dblp", 4057), ("cora", 2708)])
def test_real_files_download(data, server, name, nodes):
    (server.root / name).symlink_to(data / name)
    assert load_graph(name).num_nodes == nodes
    assert server.requests


def test_planetoid_unpickler_rejects_other_globals(server, tmp_path):
    class Calls:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    directory = tmp_path / "data" / "cora"
    directory.mkdir(parents=True)
    for part in ("allx", "ally", "tx", "ty", "graph", "test.index"):
        (directory / f"ind.cora.{part}").write_bytes(pickle.dumps(Calls()))
    with pytest.raises(InputError, match="not a Planetoid file"):
        load_graph("cora")
    assert not (tmp_path / "ran").exists()


def test_reddit_is_downloaded_once_by_two_readers(server, reddit, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        for graph in pool.map(load_graph, ["reddit"] * 2):
            assert_small_graph(graph)
    assert server.requests == ["/reddit.zip"]
    assert list_files(tmp_path / "cache") == ["reddit_data.npz", "reddit_graph.npz"]


def test_ogbn_arxiv(server, tmp_path):
    for part, text in {
        "raw/edge": "1,0\n1,3\n",
        "raw/node-feat": "0,0.25\n0.5,0.75\n1,1.25\n1.5,1.75\n",
        "raw/node-label": "0\n1\n2\n1\n",
        "split/time/train": "0\n",
        "split/time/valid": "1\n",
        "split/time/test": "2\n3\n",
    }.items():
        path = tmp_path / "arxiv" / f"{part}.csv.gz"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(text.encode()))
    shutil.make_archive(server.root / "arxiv", "zip", tmp_path, "arxiv")
    assert_small_graph(load_graph("ogbn-arxiv"))


@pytest.mark.parametrize("fault", ["cut off", "no archive", "flipped bytes"])
def test_broken_archive_is_not_kept(server, reddit, tmp_path, fault):
    whole = reddit.read_bytes()
    if fault == "cut off":
        server.cut_after = 100
    else:
        reddit.write_bytes(
            b"<html>" if fault == "no archive" else whole[:60] + bytes(9) + whole[69:]
        )
    with pytest.raises(InputError, match="ownload"):
        load_graph("reddit")
    assert "reddit.zip" not in list_files(tmp_path / "cache")
    server.cut_after = -1
    reddit.write_bytes(whole)
    assert_small_graph(load_graph("reddit"))
