from pathlib import Path

import pytest

from alenv.cli.graph_options import format_flag
from alenv.datasets import load_source
from alenv.graph import Hop
from alenv.io.options import option_formatter


@pytest.fixture
def write_files(tmp_path, monkeypatch):
    """Write text or bytes by file name into a new working directory."""
    monkeypatch.chdir(tmp_path)

    def write_files(files):
        for name, content in files.items():
            Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())

    return write_files


@pytest.fixture
def load(write_files):
    """Write the files into a directory and load it, or `source` within it."""

    def load(files, source=".", **options):
        write_files(files)
        return load_source(source, **options)

    return load


@pytest.fixture
def get_edges():
    """The edges among target nodes, as sorted pairs of ids."""

    def get_edges(result):
        graph = result.graph
        adjacency, targets = graph.untyped()
        pairs = zip(*adjacency[targets, targets].nonzero(), strict=True)
        return sorted({tuple(sorted(graph.ids[[a, b]])) for a, b in pairs})

    return get_edges


@pytest.fixture
def get_neighbours():
    """The edges from the target nodes to one other type, as the set of neighbours of each id."""

    def get_neighbours(result, node_type):
        graph = result.graph
        matrix = graph.adjacency(Hop(graph.target, None, node_type)).toarray()
        names = [caption.split()[0] for caption in result.captions[node_type]]
        return {
            node: {names[column] for column in row.nonzero()[0]}
            for node, row in zip(graph.ids.tolist(), matrix, strict=True)
        }

    return get_neighbours


@pytest.fixture
def list_neighbours(get_neighbours):
    return lambda result, node_type: [*map(sorted, get_neighbours(result, node_type).values())]


@pytest.fixture(autouse=True)
def flag_messages():
    """Spell options in messages as the command line does."""
    with option_formatter.set(format_flag):
        yield
