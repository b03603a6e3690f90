"""A random relational database gives the expected graph as CSV, Parquet, SQLite and frames."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pytest

from alenv import infer_schema, load_graph
from alenv.datasets import load_source

NAMES = ["customer", "store", "product", "region", "supplier"]
KEY_STYLES = [lambda n: n + 1, lambda n: 2**60 + 7 * n, lambda n: f"00{n}", lambda n: f"k-é{n}"]


@dataclass
class Database:
    frames: dict = field(default_factory=dict)
    constraints: dict = field(default_factory=dict)
    edges: set = field(default_factory=set)
    """Pairs of (table, row), without direction."""
    features: dict = field(default_factory=dict)


def draw_rows(rng, parent_count, count, may_dangle):
    """Parent rows, with None for a null key and -1 for a dangling one."""
    rows = rng.integers(parent_count, size=count).tolist()
    for position in rng.choice(np.arange(2, count), 3, replace=False):
        rows[position] = rng.choice([rows[position], None, -1 if may_dangle else None])
    return rows


def generate_database(seed):
    """The first table is the target. Each other one shares a foreign key with an earlier one."""
    rng, database = np.random.default_rng(seed), Database()
    names = rng.permutation(NAMES)[: rng.integers(2, 6)].tolist()
    columns, keys, unknown_keys = {}, {}, {}
    for name in names:
        count, style = int(rng.integers(8, 18)), KEY_STYLES[rng.integers(len(KEY_STYLES))]
        keys[name] = {f"{name}_id": [*map(style, rng.permutation(count).tolist())]}
        if name != names[0] and rng.random() < 0.4:
            keys[name] = {
                f"{name}_zone": ["ab"[n % 2] for n in range(count)],
                f"{name}_no": [n // 2 for n in range(count)],
            }
        unknown_keys[name] = [style(99)] if len(keys[name]) == 1 else ["z", 99]
        database.features[name] = [rng.uniform(size=count).round(3)]
        columns[name] = keys[name] | {
            "name": ["same"] * count,
            f"{name}_size": database.features[name][0],
        }
        database.constraints[name] = [f"primary key ({', '.join(keys[name])})"]

    def add_foreign_key(child, parent, rows):
        for (column, values), unknown in zip(
            keys[parent].items(), unknown_keys[parent], strict=True
        ):
            columns[child][column] = [None if r is None else [*values, unknown][r] for r in rows]
        database.constraints[child].append(
            f"foreign key ({', '.join(keys[parent])}) references {parent}"
        )

    def get_count(name):
        return len(database.features[name][0])

    for position, name in enumerate(names[1:], start=1):
        other = names[rng.integers(position)]
        child, parent = (
            (name, other) if len(keys[name]) == 1 and rng.random() < 0.5 else (other, name)
        )
        rows = draw_rows(rng, get_count(parent), get_count(child), may_dangle=child != names[0])
        if len(keys[child]) == len(keys[parent]) == 1 and rng.random() < 0.4:
            link, pairs = f"{child}_to_{parent}", [(n // 2, row) for n, row in enumerate(rows)]
            columns[link], database.constraints[link] = {}, []
            add_foreign_key(link, child, [a for a, _ in pairs])
            add_foreign_key(link, parent, rows)
        else:
            add_foreign_key(child, parent, rows)
            pairs = enumerate(rows)
        database.edges |= {
            frozenset({(child, a), (parent, b)}) for a, b in pairs if b not in (None, -1)
        }
    if rng.random() < 0.6:  # A one-to-one table, in another row order.
        order, extra = (
            rng.permutation(get_count(names[0])),
            rng.uniform(size=get_count(names[0])).round(3),
        )
        columns["details"], database.constraints["details"] = {}, []
        add_foreign_key("details", names[0], order.tolist())
        columns["details"]["depth"] = extra[order]
        database.features[names[0]].append(extra)
    database.frames = {
        name: pd.DataFrame({column: pd.array(values) for column, values in table_columns.items()})
        for name, table_columns in columns.items()
    }
    return database, names[0]


def write_sqlite(database, path, declares_keys):
    with closing(sqlite3.connect(path, autocommit=True)) as connection:
        connection.execute("pragma synchronous = off")
        for name, frame in database.frames.items():
            definitions = [*frame.columns, *database.constraints[name] * declares_keys]
            connection.execute(f"create table {name} ({', '.join(definitions)})")
            rows = [list(row.values()) for row in frame.to_dict("records")]
            connection.executemany(
                f"insert into {name} values ({', '.join('?' * frame.shape[1])})", rows
            )
    return path


@pytest.mark.parametrize("seed", range(5))
def test_every_format_gives_the_generated_graph(tmp_path, seed):
    database, target = generate_database(seed)
    for suffix in ("csv", "parquet"):
        (tmp_path / suffix).mkdir()
        for name, frame in database.frames.items():
            getattr(frame, f"to_{suffix}")(tmp_path / suffix / f"{name}.{suffix}", index=False)
    databases = [write_sqlite(database, tmp_path / f"{flag}.db", flag) for flag in (True, False)]
    fingerprints = set()
    for source in (database.frames, tmp_path / "parquet", *databases, tmp_path / "csv"):
        result = load_source(source, target)
        graph = result.graph
        edges = {
            frozenset({(hop.source, a), (hop.destination, b)})
            for hop, matrix in graph.relations.items()
            for a, b in np.transpose(matrix.nonzero()).tolist()
        }
        assert edges == database.edges, source
        assert graph.node_counts == {
            name: len(table_columns[0]) for name, table_columns in database.features.items()
        }
        for name, columns in database.features.items():
            matrix = (graph.other_features | {target: graph.features})[name]
            assert all(np.isclose(matrix.T, column).all(axis=1).any() for column in columns)
        fingerprints.add(graph.fingerprint)
    infer_schema(source, target).write(tmp_path / "schema.toml")
    assert fingerprints == {load_graph(source, schema=tmp_path / "schema.toml").fingerprint}
