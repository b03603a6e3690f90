"""A random graph, written in each format by another library or from its manual, reads back."""

import sqlite3
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from torch_geometric.utils import from_networkx

from alenv import infer_schema, load_graph

SPELLINGS = ["n{}", "{}", "00{}", "é {}", 'a,"{}";&']


def generate_graph(seed):
    rng = np.random.default_rng(seed)
    count = int(rng.integers(8, 30))
    network = nx.gnm_random_graph(count, int(rng.integers(count, 2 * count)), seed=seed)
    ids = [SPELLINGS[seed % len(SPELLINGS)].format(n) for n in rng.permutation(100)[:count]]
    nodes = pd.DataFrame(
        {
            "id": ids,
            "score": rng.uniform(1, 2, count) * rng.choice([1e-7, 1, -1]),
            "class": np.resize(["red", "sky blue", "red", None], count),
        }
    )
    edges = pd.DataFrame([(ids[a], ids[b]) for a, b in network.edges], columns=["source", "target"])
    for node, row in zip(network, nodes.to_dict("records"), strict=True):
        network.nodes[node].update({k: v for k, v in row.items() if k != "id" and pd.notna(v)})
    named = nx.relabel_nodes(network, dict(enumerate(ids)))
    return SimpleNamespace(nodes=nodes, edges=edges, network=named, numbered=network)


def load_csv_directory(sample, **style):
    sample.nodes.to_csv("nodes.csv", index=False, **style)
    sample.edges.to_csv("edges.csv", index=False, **style)
    return load_graph(".", encoding=style.get("encoding", "utf-8"))


def load_parquet(sample):
    for name in ("nodes", "edges"):
        getattr(sample, name).to_parquet(f"{name}.parquet.gzip", compression="gzip")
    return load_graph(".")


def load_workbook(sample):
    with pd.ExcelWriter("g.xlsx") as writer:
        sample.nodes.to_excel(writer, sheet_name="People", index=False, startrow=2, startcol=1)
        sample.edges.to_excel(writer, sheet_name="Knows", index=False)
    return load_graph("g.xlsx")


def load_neo4j(sample):
    Path("people-header.csv").write_text("pid:ID(P){label:Person},score:double,class:string\n")
    Path("knows_header.csv").write_text(":START_ID(P),:END_ID(P)\n")
    sample.nodes[:5].to_csv("people-part1.csv", index=False, header=False)
    sample.nodes[5:].to_csv("people-part2.csv.gz", index=False, header=False)
    sample.edges.to_csv("knows.csv", index=False, header=False)
    return load_graph(".", target="Person")


def load_apoc(sample):
    nodes = sample.nodes.rename(columns={"id": "_id"}).assign(_labels=":Person")
    edges = sample.edges.set_axis(["_start", "_end"], axis=1).assign(_type="KNOWS", since=2020)
    pd.concat([nodes, edges]).to_csv("all.csv", index=False)
    return load_graph("all.csv")


def load_database(sample):
    with closing(sqlite3.connect("g.db")) as connection:
        connection.execute('create table "my people" (id text primary key, score real, class text)')
        connection.execute(
            'create table knows (a references "my people", b references "my people")'
        )
        connection.executemany(
            'insert into "my people" values (?, ?, ?)', sample.nodes.to_numpy().tolist()
        )
        connection.executemany("insert into knows values (?, ?)", sample.edges.to_numpy().tolist())
        connection.commit()
    return load_graph("g.db")


def make_markup_loader(suffix):
    def read(sample):
        getattr(nx, f"write_{suffix}")(sample.network, f"g.{suffix}")
        return load_graph(f"g.{suffix}")

    return read


def load_matrix(sample):
    nx.to_pandas_adjacency(sample.network, dtype=int).to_csv("g.csv")
    sample.nodes.to_csv("people.csv", index=False)
    return load_graph("g.csv", nodes="people.csv")


def load_adjacency_list(sample):
    rows = [dict(enumerate([node, *sample.network[node]])) for node in sample.network]
    pd.DataFrame(rows).to_csv("g.csv", index=False, header=False)
    return load_graph("g.csv", nodes=sample.nodes, layout="adjacency")


def load_sif(sample):
    lines = (
        "\t".join([n, "pp", *others] if others else [n]) for n, others in sample.network.adjacency()
    )
    Path("g.sif").write_text("\n".join(lines), encoding="utf-8")
    return load_graph("g.sif", nodes=sample.nodes)


def load_flat_table(sample):
    friends = sample.edges.rename(columns={"source": "id", "target": "friend"})
    sample.nodes.merge(friends, how="left").to_csv("people.csv", index=False)
    return load_graph("people.csv", links="friend")


NAMED = {
    "CSV": load_csv_directory,
    "German Excel": lambda m: load_csv_directory(m, sep=";", decimal=",", encoding="cp1252"),
    "Unicode text": lambda m: load_csv_directory(m, sep="\t", encoding="utf-16"),
    "Parquet": load_parquet,
    "workbook": load_workbook,
    "Neo4j": load_neo4j,
    "APOC": load_apoc,
    "SQLite": load_database,
    **{suffix: make_markup_loader(suffix) for suffix in ("graphml", "gml", "gexf")},
    "matrix": load_matrix,
    "adjacency list": load_adjacency_list,
    "SIF": load_sif,
    "flat table": load_flat_table,
    "frames": lambda sample: load_graph(sample.edges, nodes=sample.nodes),
    "indexed frame": lambda sample: load_graph(
        sample.edges[::-1], nodes=sample.nodes.set_index("id")
    ),
    "dict": lambda sample: load_graph({"people": sample.nodes, "knows": sample.edges}),
    "matrix frame": lambda m: load_graph(nx.to_pandas_adjacency(m.network), nodes=m.nodes),
    "networkx": lambda sample: load_graph(sample.network),
}


def assert_same(graph, network, classes):
    ids = graph.ids.tolist()
    assert sorted(ids) == sorted(network)
    assert np.array_equal(graph.untyped()[0].toarray(), nx.to_numpy_array(network, ids))
    scores = [network.nodes[node]["score"] for node in ids]
    np.testing.assert_allclose(graph.features.ravel(), scores, rtol=1e-6)
    labels = [graph.classes[code] if code >= 0 else None for code in graph.labels]
    assert labels == [classes[network.nodes[node].get("class")] for node in ids]


@pytest.mark.parametrize("seed", [2, 4], ids=["leading zeros", "punctuation"])
@pytest.mark.parametrize("file_format", NAMED)
def test_round_trip_with_ids(tmp_path, monkeypatch, file_format, seed):
    monkeypatch.chdir(tmp_path)
    sample = generate_graph(seed)
    assert_same(
        NAMED[file_format](sample), sample.network, {c: c for c in ("red", "sky blue", None)}
    )


@pytest.mark.parametrize("file_format", [name for name in NAMED if name != "networkx"])
def test_round_trip_through_a_schema_file(tmp_path, monkeypatch, file_format):
    def load_through_schema(source, load_graph=load_graph, **options):
        infer_schema(source, **options).write(".schema.toml")
        frames = {key: value for key, value in options.items() if isinstance(value, pd.DataFrame)}
        return load_graph(source, schema=".schema.toml", **frames)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(globals(), "load_graph", load_through_schema)
    sample = generate_graph(1)
    classes = {name: name for name in ("red", "sky blue", None)}
    assert_same(NAMED[file_format](sample), sample.network, classes)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("file_format", ["CSR", "edges", "edge_index", "PyG"])
def test_round_trip_with_row_numbers(tmp_path, file_format, seed):
    sample, codes = generate_graph(seed), {"red": 0, "sky blue": 1, None: None}
    x = sample.nodes[["score"]].to_numpy()
    y = sample.nodes["class"].map(codes).fillna(-1).to_numpy(int)
    adjacency, pairs = (
        sparse.csr_array(nx.to_numpy_array(sample.numbered)),
        [*sample.numbered.edges],
    )
    parts = {f"adj_{p}": getattr(adjacency, p) for p in ("data", "indices", "indptr", "shape")}
    arrays = {
        "CSR": parts | {"attr_matrix": x, "labels": y},
        "edges": {"edges": pairs, "node_features": x, "node_labels": y},
        "edge_index": {"edge_index": np.transpose(pairs), "x": x, "y": y},
    }
    if file_format == "PyG":
        source = from_networkx(nx.from_scipy_sparse_array(adjacency))
        source.x, source.y = torch.tensor(x), torch.tensor(y)
    else:
        np.savez(source := tmp_path / "g.npz", **arrays[file_format])
    assert_same(load_graph(source), sample.numbered, codes)
