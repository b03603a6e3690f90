"""SQLite behaviour, checked against the database's own `foreign_key_check` where possible."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from alenv import InputError

POSTS = "create table posts (id integer primary key, parent references posts, label text);"


@pytest.fixture
def load_script(load):
    def load_script(script, **options):
        with closing(sqlite3.connect("g.db")) as connection:
            connection.executescript(script)
            assert not connection.execute("pragma foreign_key_check").fetchall()
        return load({}, "g.db", **options)

    return load_script


def test_nullable_64_bit_keys_are_exact(load_script, get_edges):
    first, second = 2**62 + 1, 2**62 + 2
    result = load_script(
        f"{POSTS} insert into posts values ({first}, null, 'a'), ({second}, {first}, 'b')"
    )
    assert get_edges(result) == [(str(first), str(second))]


@pytest.mark.parametrize("encoding", ["UTF-8", "UTF-16be"])
def test_encoding_option_does_not_apply(load_script, encoding):
    script = f"pragma encoding = '{encoding}'; {POSTS}"
    script += "insert into posts values (1, null, 'thé'), (2, 1, 'café')"
    assert load_script(script, encoding="cp1252", label_column="label").graph.classes == (
        "café",
        "thé",
    )


def test_names_are_case_insensitive_in_ascii_only(load_script, get_neighbours):
    script = """
        create table "Ärzte" (nr integer primary key);
        create table "ärzte" (nr integer primary key);
        create table visit (nr integer primary key, arzt references "ÄRZTE" (NR));
        insert into "Ärzte" values (1), (2); insert into "ärzte" values (7);
        insert into visit values (1, 2)"""
    assert get_neighbours(load_script(script, target="visit"), "Ärzte") == {"1": {"2"}}


@pytest.mark.parametrize(
    ("key_type", "key", "reference"),
    [
        ("text collate nocase", "'Ab'", "'aB'"),
        ("int", "7", "'007'"),
        ("blob", "x'00ff'", "x'00ff'"),
    ],
)
def test_keys_match_by_affinity_and_collation(load_script, key_type, key, reference):
    script = f"""create table owner (code {key_type} primary key);
        create table pet (nr integer primary key, keeper references owner);
        insert into owner values ({key}); insert into pet values (1, {reference})"""
    assert list(load_script(script, target="pet").graph.edge_counts.values()) == [1]


def test_generated_columns_are_read_and_shadow_tables_are_not(load_script):
    script = """create table doc (id integer primary key, parent references doc, twice as (id * 2));
        create virtual table search using fts5 (body);
        create table search_log (id integer primary key, doc references doc);
        insert into doc values (1, null), (2, 1); insert into search_log values (1, 2)"""
    graph = load_script(script, target="doc").graph
    assert graph.node_counts == {"doc": 2, "search_log": 1}
    assert graph.features.ravel().tolist() == [2, 4]


def test_wal_database_in_read_only_directory(load, monkeypatch):
    with closing(sqlite3.connect("live.db", autocommit=True)) as connection:
        connection.executescript(f"pragma journal_mode = wal; {POSTS}")
        connection.execute("insert into posts values (1, null, 'a'), (2, 1, 'b')")
        files = {f"g.db{part}": Path(f"live.db{part}").read_bytes() for part in ("", "-wal")}
        assert load({}, "live.db").graph.num_nodes == 2
    monkeypatch.setattr(os, "access", lambda *_, **__: False)  # Root may write anywhere.
    assert load(files, "g.db").graph.num_nodes == 2
    assert not Path("g.db-shm").exists()


def test_composite_primary_key_gives_the_ids(load_script):
    script = f"""{POSTS} insert into posts values (1, null, 'a'), (2, 1, 'b');
        create table draft (id, version, post references posts, size, primary key (id, version));
        insert into draft values (1, 1, 1, 0.5), (1, 2, 2, 2.5), (2, 1, 2, 1.5)"""
    assert load_script(script, target="draft").graph.ids.tolist() == ["1/1", "1/2", "2/1"]


def test_rowids_are_stable_ids_of_a_table_without_a_key(load_script):
    script = """create table sale (price, buyer);
        insert into sale values (1.5, 'a'), (2.5, 'a'), (3.5, 'b');
        delete from sale where price = 1.5"""
    assert load_script(script, links="buyer").graph.ids.tolist() == ["2", "3"]


def test_referenced_unique_column_may_hold_nulls(load_script, get_neighbours):
    script = """create table tag (code text unique, size);
        create table pet (nr integer primary key, tag references tag (code));
        insert into tag values (null, 1), (null, 2), ('b', 4); insert into pet values (7, 'b')"""
    assert get_neighbours(load_script(script, target="pet"), "tag") == {"7": {"3"}}


def test_foreign_key_to_a_missing_column_is_reported(load):
    with closing(sqlite3.connect("g.db")) as connection:
        connection.executescript(
            """create table pet (nr integer primary key, mother references pet,
                other references pet (gone));
            insert into pet values (1, null, 8), (2, 1, 9)"""
        )
    assert "the foreign key other" in load({}, "g.db").summarize_unused()


def test_edges_that_use_rowids_need_the_advised_option(load, load_script, get_edges):
    script = """create table person (age); create table edges ("index", a, b);
        insert into person (rowid, age) values (5, 30), (9, 40);
        insert into edges values (0, 5, 9)"""
    with pytest.raises(InputError, match=r"rowids.*--id-column '?\(index\)"):
        load_script(script)
    assert get_edges(load({}, "g.db", id_column="(index)")) == [("5", "9")]


def test_declared_key_named_total_is_no_footer(load_script):
    script = """create table plan (code primary key, base references plan);
        insert into plan values ('basic', null), ('total', 'basic')"""
    assert load_script(script).graph.num_nodes == 2


def test_empty_edge_table_gives_a_graph_without_edges(load_script):
    graph = load_script(
        """create table nodes (id integer primary key, x real, label text);
        insert into nodes values (1, 0.5, 'a'), (2, 0.7, 'b'), (3, 0.1, 'a');
        create table Edges (source, target);"""
    ).graph
    assert (graph.num_nodes, graph.classes, graph.relations) == (3, ("a", "b"), {})
