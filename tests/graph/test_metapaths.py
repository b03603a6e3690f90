import pytest

from alenv import InputError, build_graph, load_graph
from alenv.graph.metapaths import MAX_DISCOVERED_METAPATHS, format_metapath


def build_typed_graph(target, *edge_types):
    """Each relation has an edge of its own, so that none is taken for another's reverse."""
    counts = {kind: 40 for a, _, b in edge_types for kind in (a, b)}
    return build_graph(counts, {e: ([0], [i + 1]) for i, e in enumerate(edge_types)}, target)


def format_metapaths(graph):
    return [format_metapath(path) for path in graph.metapaths]


DBLP = build_typed_graph(
    "author", *(("paper", "has", kind) for kind in ("author", "term", "venue"))
)
SHOP = build_typed_graph(
    "user",
    ("user", "buys", "shop-item"),
    ("user", "views", "shop-item"),
    ("user", "knows", "user"),
    ("shop-item", "fits", "shop-item"),
)


def test_dblp_discovery_gives_the_published_metapaths():
    assert DBLP.metapaths == load_graph(DBLP, metapaths=["APA", "APTPA", "APVPA"]).metapaths
    assert format_metapaths(DBLP)[2] == "author-paper-venue-paper-author"


def test_parallel_relations_and_links_within_a_type_are_found():
    assert format_metapaths(SHOP) == [
        "user-user",
        "user-[buys]-shop-item-[buys]-user",
        "user-[views]-shop-item-[views]-user",
        "user-[buys]-shop-item-shop-item-[buys]-user",
        "user-[views]-shop-item-shop-item-[views]-user",
    ]


def test_a_large_schema_keeps_the_shortest():
    near = [("t", "r", f"near{i}") for i in range(MAX_DISCOVERED_METAPATHS)]
    graph = build_typed_graph("t", ("near0", "r", "far"), *near)
    assert [len(path) for path in graph.metapaths] == [2] * MAX_DISCOVERED_METAPATHS


@pytest.mark.parametrize("graph", [DBLP, SHOP])
def test_formatted_metapaths_parse_back(graph):
    assert load_graph(graph, metapaths=format_metapaths(graph)).metapaths == graph.metapaths


@pytest.mark.parametrize(
    "written",
    [
        "APA",
        "apa",
        "A-P-A",
        " author -> Paper -> author ",
        "author,paper,author",
        ["author", "paper", "author"],
        [("author", "paper"), ("paper", "author")],
        [("author", "rev_has", "paper"), ("paper", "has", "author")],
    ],
)
def test_equivalent_specs_parse_equally(written):
    assert format_metapaths(load_graph(DBLP, metapaths=[written, "APA"])) == ["author-paper-author"]


def test_other_metapaths_make_another_fingerprint():
    assert load_graph(DBLP, metapaths="APA").fingerprint != DBLP.fingerprint


@pytest.mark.parametrize(
    ("graph", "written", "reason"),
    [
        (DBLP, "APCPA", "'C' stands for no node type"),
        (DBLP, "APT", "back to it"),
        (DBLP, "PAP", "back to it"),
        (DBLP, "", "back to it"),
        (DBLP, "author", "back to it"),
        (DBLP, "ATA", "no relation author-term"),
        (DBLP, [("author", "paper"), ("term", "author")], "start where"),
        (DBLP, [("author", "paper"), 3], "not an edge type"),
        (DBLP, 3, "give text"),
        (SHOP, "user-[rates]-shop-item-user", "no relation user-.rates."),
        (build_typed_graph("paper", ("paper", "by", "person")), "PPP", "paper and person"),
    ],
)
def test_bad_metapaths_name_the_cause_and_the_schema(graph, written, reason):
    with pytest.raises(InputError, match=f"{reason}.*The graph links"):
        load_graph(graph, metapaths=[written])
