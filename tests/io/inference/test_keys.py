"""Tables joined by id columns, which load alike from a directory, frames and SQLite."""

import io
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from alenv import InputError, load_graph
from alenv.datasets import load_source
from alenv.graph.metapaths import format_metapath
from alenv.labelling.summary import format_summary

BOOKS = {
    "books": "id,pages,shelf_id,categoryId\n1,90,1,1\n2,120,2,2\n3,80,,1\n4,300,1,2\n",
    "shelves": "id,floor\n1,1\n2,1\n3,2\n",
    "categories": "id,name\n1,Sailing\n2,Cooking\n",
    "readers": "reader_id,age\n1,30\n2,41\n",
    "loans": "id,reader_id,book_id,day\n1,1,1,5\n2,1,3,5\n3,2,3,9\n",
    "settings": "option,value\ncolour,on\nsound,off\n",
}
in_every_format = pytest.mark.parametrize("file_format", ["directory", "frames", "SQLite"])


@pytest.fixture
def file_format():
    return "directory"


@pytest.fixture
def load_tables(file_format, load):
    def load_tables(texts, **options):
        if file_format == "directory":
            return load({f"{name}.csv": text for name, text in texts.items()}, **options)
        frames = {name: pd.read_csv(io.StringIO(text)) for name, text in texts.items()}
        if file_format == "frames":
            return load_source(frames, **options)
        with closing(sqlite3.connect("base.sqlite")) as connection:
            connection.execute("pragma synchronous = off")
            for name, frame in frames.items():
                frame.to_sql(name, connection, index=False, if_exists="replace")
        return load({}, "base.sqlite", **options)

    return load_tables


@in_every_format
def test_foreign_keys_become_relations(load_tables, list_neighbours):
    result = load_tables(BOOKS, target="book")
    assert list_neighbours(result, "shelves") == [["1"], ["2"], [], ["1"]]
    assert list_neighbours(result, "readers") == [["1"], [], ["1", "2"], []]
    assert list_neighbours(result, "categories") == [["1"], ["2"], ["1"], ["2"]]
    assert list(result.feature_columns[result.graph.target]) == ["pages"]
    report = format_summary(result).partition("Unused")[2]
    assert all(name in report for name in ("settings", "day"))
    assert result.graph.other_features["readers"].tolist() == [[30], [41]]
    assert "of shelves: floor: number" in format_summary(result)


@pytest.mark.parametrize("target", ["books", None])
def test_foreign_key_label_is_not_a_relation(load_tables, target):
    result = load_tables(BOOKS, target=target, label_column="category_id")
    assert result.graph.labels.tolist() == [0, 1, 0, 1]
    assert set(result.graph.node_counts) == {"books", "shelves", "readers"}
    assert "(the link to categories): it is the label" in format_summary(result)


def test_all_links_to_class_table_are_removed(load_tables):
    texts = BOOKS | {"shelves": "id,category_id\n1,1\n2,2\n"}
    texts["reader_categories"] = "reader_id,category_id\n1,1\n2,1\n"
    result = load_tables(texts, target="books", label_column="categoryId")
    assert set(result.graph.node_counts) == {"books", "shelves", "readers"}
    assert "(the link to categories): it leads to the classes" in format_summary(result)


def test_relation_that_copies_label_is_excluded(load_tables):
    rows = "".join(f"{n},{'abc'[n % 3]},{n % 3},{n % 4}\n" for n in range(30))
    texts = {
        "films": "id,label,genre_id,studio_id\n" + rows,
        "genres": "id\n0\n1\n2\n",
        "studios": "id\n0\n1\n2\n3\n",
    }
    result = load_tables(texts)
    assert list(map(format_metapath, result.graph.metapaths)) == ["films-studios-films"]
    assert "from films to genres: a copy of the labels" in format_summary(result)


def test_rows_of_a_link_table_can_be_classified(load_tables, list_neighbours):
    assert list_neighbours(load_tables(BOOKS, target="loans"), "books") == [["1"], ["3"], ["3"]]


@in_every_format
def test_type_needs_no_table(load_tables, list_neighbours):
    texts = {
        "users": "user_id,label\n0,a\n1,a\n2,b\n",
        "user_tags": "user_id,tag_id,n\n0,1,5\n2,1,7\n",
    }
    assert list_neighbours(load_tables(texts), "tag") == [["1"], [], ["1"]]


def test_ambiguous_numeric_key_raises(load_tables, list_neighbours):
    texts = {"users": "id,age\n0,5\n1,7\n2,9\n", "pairs": "user_id,pal_id\n0,1\n0,2\n"}
    with pytest.raises(InputError, match="--link pal_id=users or --link pal_id=pal"):
        load_tables(texts)
    assert list_neighbours(load_tables(texts, links="pal_id=users"), "users") == [
        ["1", "2"],
        ["0"],
        ["0"],
    ]
    assert load_tables(texts, links="pal_id=pal").graph.node_counts == {"users": 3, "pal": 2}


@pytest.mark.parametrize(
    "extra",
    [
        {"friends": "user_id,friend_id\n1,2\n2,3\n"},
        {"follows": "id,follower_id,followee_id,since\n1,1,2,2020\n2,3,2,2021\n"},
        {"calls": "user1_id,user2_id,minutes\n1,2,4\n2,3,4\n"},
        {"mail": "from,to\n1,2\n2,3\n"},
        {"knows": "a,b\n1,2\n2,3\n"},
        {"users": "id,age,manager_id\n1,5,2\n2,7,\n3,9,2\n"},
    ],
    ids=lambda extra: next(iter(extra)),
)
def test_links_within_one_table(load_tables, extra):
    graph = load_tables({"users": "id,age\n1,5\n2,7\n3,9\n"} | extra).graph
    assert graph.untyped()[0].toarray().tolist() == [[0, 1, 0], [1, 0, 1], [0, 1, 0]]
    assert graph.features.ravel().tolist() == [5, 7, 9]


@in_every_format
def test_keys_that_share_a_name(load_tables, list_neighbours):
    texts = {"stock": "isbn,pages\nx1,5\nx2,7\n", "sales": "no,isbn,shop_id\n1,x2,1\n2,x2,2\n"}
    texts["shops"] = "id\n1\n2\n"
    assert list_neighbours(load_tables(texts, target="stock"), "shops") == [[], ["1", "2"]]


def test_numeric_column_named_like_table_is_a_feature(load_tables):
    texts = {
        "films": "id,rating\n1,2\n2,3\n3,2\n",
        "users": "id\n1\n2\n",
        "ratings": "id,film_id,user_id\n1,1,1\n2,2,1\n3,3,2\n",
    }
    assert load_tables(texts, target="films").graph.features.ravel().tolist() == [2, 3, 2]


@in_every_format
def test_one_to_one_table_is_joined(load_tables):
    texts = {
        "users": "id,boss_id\n1,\n2,1\n3,1\n",
        "profiles": "user_id,age\n3,9\n1,5\n",
        "labels": "id,label\n2,b\n3,a\n",
    }
    graph = load_tables(texts).graph
    assert graph.features.ravel().tolist() == [5, 7, 9]
    assert graph.labels.tolist() == [-1, 1, 0]
    with pytest.raises(InputError, match=r"the id '8' is not in .*users"):
        load_tables(texts | {"profiles": "user_id,age\n3,9\n8,5\n"})


def test_dangling_key_in_target_table_raises(load_tables, list_neighbours):
    texts = BOOKS | {"shelves": "id,floor\n1,1\n"}
    with pytest.raises(InputError, match=r"the id '2' is not in .*shelves.*--unknown-ids drop"):
        load_tables(texts, target="books")
    dropped = load_tables(texts, target="books", unknown_ids="drop")
    assert list_neighbours(dropped, "shelves") == [["1"], [], [], ["1"]]


def test_unlinked_tables_raise(load_tables):
    with pytest.raises(InputError, match="--link"):
        load_tables(
            {"cats": "id,age,kilos\n1,5,4\n2,3,4\n", "dogs": "id,age,kilos\n1,5,9\n2,3,9\n"}
        )


def test_sqlite_declared_keys(load, list_neighbours):
    with closing(sqlite3.connect("a #1?.db")) as connection:
        connection.executescript(
            """
            create table "Or""der" (no integer primary key autoincrement, buyer, land, zip, scan,
                foreign key (buyer) references PEOPLE (mail),
                foreign key (land, zip) references place);
            create table people (number integer primary key, mail text unique);
            create table place (country, code, primary key (country, code));
            create table spare (id);
            create view recent as select * from people;
            insert into people values (1, 'a@x'), (2, 'b@x');
            insert into place values ('no', 1), ('se', 1);
            insert into "Or""der" values (1, 'b@x', 'se', 1, x'00ff'), (2, null, 'no', 1, null);
            """
        )
    before = Path("a #1?.db").read_bytes()
    result = load({}, "a #1?.db", target='Or"der')
    assert list_neighbours(result, "people") == [["2"], []]
    assert list_neighbours(result, "place") == [["se/1"], ["no/1"]]
    report = format_summary(result)
    assert all(part in report for part in ("spare: empty", "recent: a view", "(scan): binary data"))
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == {"a #1?.db": before}


def test_real_relational_data(data, monkeypatch):
    # Encoding the text would take most of the time, and `test_features.py` covers it.
    monkeypatch.setattr("alenv.io.build.encode_features", lambda *_: (None, ()))
    shop = load_graph(data / "wild/chinook.sqlite", target="Track", label_column="GenreId")
    with closing(
        sqlite3.connect(f"{(data / 'wild/chinook.sqlite').as_uri()}?mode=ro", uri=True)
    ) as connection:
        genres = dict(
            connection.execute("select cast(TrackId as text), cast(GenreId as text) from Track")
        )
        listings = connection.execute("select count(*) from PlaylistTrack").fetchone()[0]
    assert dict(zip(shop.ids, np.array(shop.classes)[shop.labels], strict=True)) == genres
    assert {hop.relation: n for hop, n in shop.edge_counts.items()}["PlaylistTrack"] == listings
    assert "Genre" not in shop.node_counts
    for name, path in (
        ("cora_authors", "authors-papers-authors"),
        ("weibo", "users-hashtag-users"),
    ):
        assert list(map(format_metapath, load_graph(data / "wild" / name).metapaths)) == [path]


@pytest.mark.parametrize(
    "purchases",
    ["user_id,item_id\n1,1\n2,1\n3,2\n", "id,user_id,item_id,sum\n7,1,1,5\n8,2,1,5\n9,3,2,5\n"],
)
def test_node_type_without_table_from_link_table(load_tables, list_neighbours, purchases):
    result = load_tables({"users": "id,age\n1,5\n2,7\n3,9\n", "bought": purchases})
    assert list_neighbours(result, "item") == [["1"], ["1"], ["2"]]


@in_every_format
def test_link_tables_alone(load_tables):
    texts = {"wrote": "author_id,paper_id\n1,1\n2,2\n", "shown": "paper_id,venue_id\n1,1\n2,1\n"}
    assert load_tables(texts, target="author").graph.node_counts == {
        "author": 2,
        "paper": 2,
        "venue": 1,
    }


@in_every_format
def test_table_of_labels_may_list_the_classes(load_tables):
    texts = {
        "posts": "id,label_id,parent_id\n1,2,\n2,2,1\n3,1,1\n",
        "labels": "id,name\n1,x\n2,y\n",
    }
    assert load_tables(texts, target="posts").graph.labels is None
    assert load_tables(texts, label_column="label_id").graph.labels.tolist() == [1, 1, 0]


@in_every_format
def test_tables_with_similar_names(load_tables, list_neighbours):
    texts = {
        "groups": "group_id,size\n1,5\n2,7\n",
        "sub_groups": "sub_group_id,group_id\n1,2\n2,2\n3,1\n",
        "tier_1": "id,sub_group_id\n1,3\n",
        "tier_2": "id,group_id,size\n1,1,4\n",
        "counts": "rank,visits\n1,2\n2,1\n",
    }
    result = load_tables(texts, target="sub_groups")
    assert list_neighbours(result, "groups") == [["2"], ["2"], ["1"]]
    assert result.graph.node_counts == {"groups": 2, "sub_groups": 3, "tier_1": 1, "tier_2": 1}
    assert "counts" in result.summarize_unused()


def test_primary_key_that_is_a_foreign_key(load):
    with closing(sqlite3.connect("g.db")) as connection:
        connection.executescript(
            """
            create table users (id integer primary key, sponsor references users);
            create table details (user_id integer primary key references users, age);
            insert into users values (1, null), (2, 1);
            insert into details values (2, 30), (1, 50);
            """
        )
    assert load({}, "g.db", target="users").graph.features.ravel().tolist() == [50, 30]


PLAYERS = "playerID,height\np1,70\np2,72\np3,75\n"


@pytest.mark.parametrize("options", [{}, {"links": "pay.playerID=people"}])
def test_fact_table_is_linked(load_tables, list_neighbours, options):
    pay = "yearID,teamID,playerID,salary\n1,A,p1,5\n1,B,p2,6\n2,A,p1,8\n2,B,p2,9\n"
    result = load_tables({"people": PLAYERS, "pay": pay}, target="people", **options)
    assert [*map(len, list_neighbours(result, "pay"))] == [2, 2, 0]
    assert result.graph.other_features["pay"].ravel().tolist() == [5, 6, 8, 9]
    assert result.graph.node_counts["team"] == 2


@in_every_format
def test_requested_link_finds_the_referenced_column(load_tables, list_neighbours):
    texts = {"people": "id,mail\n1,a@x\n2,b@x\n", "posts": "id,by,words\n7,b@x,5\n8,a@x|b@x,9\n"}
    result = load_tables(texts, target="posts", links="by=people")
    assert list_neighbours(result, "people") == [["2"], ["1", "2"]]


@in_every_format
def test_dangling_key_outside_target_table_is_dropped(load_tables, list_neighbours):
    texts = BOOKS | {"readers": "reader_id,age,shelf_id\n1,30,1\n2,41,99\n"}
    result = load_tables(texts, target="books")
    assert any("'99'" in warning and "Dropped 1" in warning for warning in result.warnings)
    with pytest.raises(InputError, match="the id '99'"):
        load_tables(texts, target="books", unknown_ids="refuse")


@in_every_format
def test_foreign_key_label_has_class_names(load_tables):
    texts = BOOKS | {"categories": BOOKS["categories"] + "3,Law\n4,law\n"}
    result = load_tables(texts, target="books", label_column="categoryId")
    assert result.class_names == {"1": "Sailing", "2": "Cooking", "3": "Law (3)", "4": "law (4)"}


def test_header_without_conventional_names_is_detected(load):
    files = {
        "stops.txt": "stop_id,stop_name\nMILL,Old Mill\nPARK,City Park\nPIER,The Pier\n",
        "lines.txt": "code,colour,length\nRED,red,4.5\nBLUE,blue,2\n",
        "calls.txt": "code,stop_id\nRED,MILL\nRED,PARK\nBLUE,PARK\n",
    }
    assert load(files, target="stops").graph.node_counts == {"stops": 3, "lines": 2}


def test_more_than_fifty_tables_load():
    part = pd.DataFrame({"id": [1, 2], "item_id": [1, 2]})
    tables = {f"part_{a}{b}": part for a in "abcde" for b in "klmnopqrtu"}
    graph = load_graph(tables | {"items": pd.DataFrame({"id": [1, 2]})}, target="items")
    assert len(graph.node_counts) == 51


def test_few_dangling_ids_in_one_to_one_table_are_dropped_unless_labelled():
    users = pd.DataFrame({"id": range(8), "boss_id": 0})
    profiles = pd.DataFrame({"user_id": [*range(7), 99], "team": list("ab") * 4})
    assert load_graph({"users": users, "profiles": profiles}).features.shape[0] == 8
    with pytest.raises(InputError, match="the id '99'"):
        load_graph({"users": users, "profiles": profiles}, "users", label_column="team")


@pytest.mark.parametrize("other_column", ["shop_id", "minutes"])
def test_attributes_named_like_endpoints(load_tables, list_neighbours, other_column):
    texts = {
        "users": "id,label\n1,a\n2,a\n",
        "shops": "id\n5\n6\n",
        "visits": f"id,user_id,{other_column},from,to\n7,1,5,ad,home\n8,1,6,mail,cart\n",
    }
    node_type = "shops" if other_column == "shop_id" else "visits"
    assert [*map(len, list_neighbours(load_tables(texts), node_type))] == [2, 0]


def test_table_called_notes_is_read(load):
    files = {"users.csv": "id,label\n1,a\n2,a\n", "notes.csv": "id,user_id\n7,1\n8,1\n"}
    assert load(files | {"notes.txt": "To do"}).graph.node_counts == {"users": 2, "notes": 2}
