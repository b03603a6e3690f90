import gzip

import numpy as np
import pandas as pd
import pytest

from alenv import InputError
from alenv.io.readers import files

EDGES = "source,target\n007,7\n7,NA\nNA,8\n"
LINKS = [("007", "7"), ("7", "NA"), ("8", "NA")]
BODY = EDGES.partition("\n")[2]
NODES = "id,size,colour,class\n007,1.5,red,a\n7,2.5,red,\nNA,-3,blue,b\n8,4,blue,\n"

DIALECTS = {
    "clean": lambda text: text,
    "semicolons": lambda text: text.replace(",", ";"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "mixed line ends": lambda text: text.replace("\n", "\r\n", 2),
    "capitals": lambda text: text.partition("\n")[0].upper() + "\n" + text.partition("\n")[2],
    "empty rows": lambda text: text.replace("\n", "\n\n", 2) + ",\n \n",
    "title": lambda text: "My export\n\n" + text,
    "padded title": lambda text: "My export,\n,\n" + text,
    "details": lambda text: "Exported:,2024-01-01\n" + text,
    "comments": lambda text: "# one, two, three\n% four\n" + text,
    "sep line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "spaces after commas": lambda text: text.replace(",", ", "),
    "trailing separator": lambda text: text.replace("\n", ",\n"),
}


@pytest.mark.parametrize("transform", DIALECTS.values(), ids=DIALECTS)
def test_csv_dialects(load, get_edges, transform):
    clean = load({"edges.csv": EDGES, "nodes.csv": NODES}).graph
    result = load({"edges.csv": transform(EDGES), "nodes.csv": transform(NODES)})
    assert get_edges(result) == LINKS
    assert result.graph.ids.tolist() == ["007", "7", "NA", "8"]
    assert result.graph.labels.tolist() == [0, -1, 1, -1]
    assert np.array_equal(result.graph.features, clean.features)


@pytest.mark.parametrize(
    "text",
    [
        BODY,
        "from,to\n" + BODY,
        "follower,followee\n" + BODY,
        "user1,user2\n" + BODY,
        ":START_ID,:END_ID\n" + BODY,
        "Weight,Target,Source,Type\n1,7,007,Directed\n1,7,NA,Undirected\n1,NA,8,Directed\n",
        BODY.replace(",", "   "),
        "# A graph\n# FromNodeId\tToNodeId\n" + BODY.replace(",", "\t"),
        "007 7 0.5\n7 NA 1\nNA 8 2\n",
        "007 7 {'a': 1, 'b': 2}\n7 NA {}\nNA 8 {'a': 1}\n",
    ],
)
def test_edge_list_variants(load, get_edges, text):
    result = load({"g.txt": text}, "g.txt")
    assert get_edges(result) == LINKS
    assert len(result.graph.relations) == 1


def test_endpoint_and_header_options(load, get_edges):
    files = {"g.csv": "when,payer,payee\n1,a,b\n2,b,c\n", "h.csv": "0,1\n5,6\n"}
    with pytest.raises(InputError, match="--from-column and --to-column, from: when, payer"):
        load(files, "g.csv")
    assert get_edges(load({}, "g.csv", from_column="Payer", to_column="payee")) == [
        ("a", "b"),
        ("b", "c"),
    ]
    assert get_edges(load({}, "h.csv")) == [("0", "1"), ("5", "6")]
    assert get_edges(load({}, "h.csv(header=True)")) == [("5", "6")]


def test_ids_that_look_like_comments(load, get_edges):
    assert get_edges(load({"g.csv": "#a,#b\n#b,#c\n"}, "g.csv")) == [("#a", "#b"), ("#b", "#c")]


def test_gzip_and_parquet(load, get_edges):
    vectors = [[1.0, 2.0], [0.0, 1.0], [3.0, 1.0], [2.0, 2.0]]
    nodes = {"id": ["007", "7", "NA", "8"], "class": [1.0, None, 2.0, 1.0], "vector": vectors}
    pd.DataFrame(nodes).to_parquet("nodes.parquet")
    result = load({"edges.csv.gz": gzip.compress(EDGES.encode())})
    assert get_edges(result) == LINKS
    assert result.graph.classes == ("1", "2")
    assert result.graph.features.tolist() == [[1, 2], [0, 1], [3, 1], [2, 2]]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_file_name_is_not_a_glob(load, get_edges, tmp_path, suffix):
    for name, end in (("g1", "other"), ("expected", "b")):
        write = getattr(pd.DataFrame({"src": ["a"], "dst": [end]}), f"to_{suffix}")
        write(f"{name}.{suffix}", index=False)
    (tmp_path / f"expected.{suffix}").rename(f"g[1].{suffix}")
    assert get_edges(load({}, f"g[1].{suffix}")) == [("a", "b")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("g.csv", "", "is empty"),
        ("g.csv", "source,target\n", "lists no edges"),
        ("g.csv", "# note\nsource,target\n\na,b\nTotal,\n", "g.csv, row 5: 'Total' is not a node"),
        ("g.csv", "# note\nTitle\nsource,target\n\na,b\nc,d,e\n", "g.csv, row 6: 3 cells"),
        ("g.csv", 'source,target\na,b\nc,"d\ne,f\n', "row 3: a double quote is never closed"),
        ("g.csv", "source,target\né,b\n".encode("cp1252"), "Save it as UTF-8"),
        ("g.csv", EDGES.encode("utf-16"), "Save it as UTF-8"),
        ("g.csv", "id,name\n1,a\n", "is not an edge list"),
        ("g.csv.gz", gzip.compress(EDGES.encode())[:-9], "Cannot decompress"),
        ("g.parquet", "text", "as Parquet"),
        ("g.xlsx", "PK", "as a workbook"),
        ("g.graphml", "<graphml", "as GraphML"),
        ("g.gml", "graph [ node [", "as GML"),
        ("g.npz", "text", "Cannot read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "bytes",
)
def test_malformed_files_raise(load, name, content, message):
    with pytest.raises(InputError, match=message):
        load({name: content}, name)


def test_size_limits(load, tmp_path, monkeypatch):
    with (tmp_path / "huge.graphml").open("wb") as file:
        file.truncate(files.MAX_MARKUP_BYTES + 1)
    with pytest.raises(InputError, match="more than 100 MB"):
        load({}, "huge.graphml")
    monkeypatch.setattr(files, "MAX_TABLE_BYTES", 1000)
    with pytest.raises(InputError, match="the limit for this format"):
        load({"g.csv.gz": gzip.compress(b"1,2\n" * 1000)}, "g.csv.gz")
