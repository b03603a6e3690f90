"""Infer primary and foreign keys.

Declared and requested keys are kept. Otherwise a column references a table if its name points
there and its values agree.
"""

from collections import defaultdict
from collections.abc import Sequence, Set
from functools import cached_property, lru_cache

import numpy as np

from alenv.io import names
from alenv.io.inference.columns import infer_column
from alenv.io.names import INDEX, get_entity_name, is_id_name, is_same_noun, normalize_name
from alenv.io.options import LoadOptions, format_option
from alenv.io.schema import REQUESTED, ForeignKey
from alenv.io.table import Table, format_columns
from alenv.io.values import are_numbers, split_cell
from alenv.utils.errors import InputError

_PARENT_WORDS = {"parent", "manager", "supervisor", "boss", "mentor", "referrer", "reply"}
"""Words for another row of the same table."""
_ROLE_WORDS = _PARENT_WORDS | {
    *("friend", "follower", "followee", "followed", "following", "follows", "contact", "child"),
    *("neighbor", "neighbour", "cited", "citing", "other", "related", "sender", "receiver"),
    *("recipient", "payer", "payee", "source", "target", "from", "to", "src", "dst"),
    *("origin", "destination", "reports"),
}
"""Words for a node's role in a link, which are not the name of a type."""
_ENTITY_WORDS = {"user", "item", "product", "customer", "author", "paper", "movie", "film", "tag"}
"""Words that are the name of a type even if no table lists it."""
_ATTRIBUTE_TABLE_NAMES = ("label", "feature", "attribute", "target")


class _Parent:
    """A table that foreign keys can reference, possibly in several parts."""

    def __init__(self, tables: Sequence[Table]) -> None:
        self.tables, self.node_type, self.key = tables, tables[0].node_type, tables[0].key

    @cached_property
    def _ids(self) -> set[str]:
        return {node for table in self.tables for node in table.get_ids(table.key)}

    def compute_overlap(self, values: Set[str]) -> float:
        return len(values & self._ids) / max(len(values), 1)

    def is_named_by(self, column: str) -> bool:
        is_key = normalize_name(self.key) == normalize_name(column) not in names.ID_NAMES
        return is_key or _is_named_after(column, self.node_type)


def infer_keys(tables: list[Table], options: LoadOptions) -> None:
    """Complete the keys in each table's schema. Tables that gain a composite key are replaced."""
    for table in tables:
        if not table.schema.primary_key and (key := _find_primary_key(table, tables, options)):
            table.schema.assign("named like an id, or the first unique column", primary_key=key)
    _infer_composite_keys(tables)
    for link in options.links:
        apply_link(link, tables)
    groups = defaultdict(list)
    for table in tables:
        has_no_ids = table.schema.role != "edges" and not any(map(is_id_name, table.columns))
        if table.schema.primary_key or (table.index_column == INDEX and has_no_ids):
            groups[table.node_type].append(table)
    parents = [*map(_Parent, groups.values())]
    has_nodes = any(table.schema.primary_key or table.schema.role == "nodes" for table in tables)
    for table in tables:
        _infer_foreign_keys(table, parents, len(tables) > 1 and not has_nodes, options)


def find_named_endpoints(table: Table, options: LoadOptions) -> list[str]:
    """Return the two columns that the options or a conventional header name as endpoints, or []."""
    requested = table.resolve_columns(filter(None, (options.from_column, options.to_column)))
    pair = requested if len(requested) == 2 else table.find_column_pair(names.ENDPOINT_NAMES)
    # Optional columns of a link table, such as `origin_id` in GTFS, may be entirely empty.
    is_empty = len(table.schema.foreign_keys) > 1 and not any(map(table.get_distinct, pair))
    return [] if is_empty else pair


def are_endpoints(table: Table, columns: Sequence[str], tables: Sequence[Table]) -> bool:
    """Whether columns with the names of endpoints hold node ids.

    They do not in `visits(user_id, source, target)`, if no other table has any of their values.
    """
    values = {value for column in columns for value in table.get_distinct(column)}
    others = [other for other in tables if other.node_type != table.node_type]
    id_columns = [name for name in table.columns if is_id_name(name) and name not in columns]
    is_linked = any(_is_named_after(c, other.node_type) for c in id_columns for other in others)
    if not is_linked and table.schema.foreign_keys.keys() <= {*columns}:
        return bool(values)
    return any(values & other.get_distinct(name) for other in others for name in other.columns)


def is_class_table(table: Table) -> bool:
    """Whether a table called `labels` lists the classes, and does not assign them to nodes."""
    is_lookup = table.find_column(["id", "labelid"]) and table.find_column(["name", "title"])
    is_named = names.get_table_role(table.name) == "labels"
    return is_named and bool(is_lookup) and not table.find_column(["label"])


def is_natural_key(table: Table, column: str) -> bool:
    """Whether a column holds unique names or codes, as opposed to sentences or measurements."""
    if not table.is_unique(column):
        return False
    cells = table.get_text(column)[:1000]
    if is_id_name(column) or normalize_name(column) in ("name", "title"):
        return True
    if are_numbers(cells):
        is_integer = all(map(str.isdigit, cells))
        return is_integer and (len(table) < 20 or infer_column(table, column).type != "number")
    mean_word_count = np.mean([len(cell.split()) for cell in cells])
    return bool(mean_word_count < 3) or is_same_noun(column, table.name)


def get_first_column(table: Table) -> str:
    """Return the first column after any saved row index, or ""."""
    return next((name for name in table.columns if name not in names.SAVED_INDEX_NAMES), "")


def _has_role_word(column: str) -> bool:
    return not _ROLE_WORDS.isdisjoint(names.split_words(column))


@lru_cache(maxsize=2**16)
def _get_nouns(column: str) -> tuple[set[str], set[str]]:
    """Return the types that a column may be named after, and the same with their plurals."""
    words = [w for w in names.split_words(column) if w not in ("id", "uuid", "guid", "key", "fk")]
    suffixes = {"".join(words[start:]) for start in range(len(words) if is_id_name(column) else 1)}
    nouns = {*suffixes, get_entity_name(column)} - {""}
    return nouns, {plural for noun in nouns for plural in names.get_plurals(noun)}


def _is_named_after(column: str, node_type: str) -> bool:
    """Whether a column is named after a type, as `billing_address_id` is after `addresses`."""
    nouns, plurals = _get_nouns(column)
    return normalize_name(node_type) in plurals or not nouns.isdisjoint(
        names.get_plurals(node_type)
    )


def _is_attribute_table(table: Table) -> bool:
    is_named = any(is_same_noun(table.name, name) for name in _ATTRIBUTE_TABLE_NAMES)
    return is_named and not is_class_table(table)


def _find_primary_key(table: Table, tables: Sequence[Table], options: LoadOptions) -> str | None:
    if table.schema.role == "edges" or (_is_attribute_table(table) and len(tables) > 1):
        return None
    other_types = {other.node_type for other in tables} - {table.node_type}
    key_candidates = [
        name
        for name in table.columns
        if name not in table.schema.foreign_keys
        if is_same_noun(get_entity_name(name), table.node_type)
        or not any(_is_named_after(name, other) for other in other_types)
    ]
    requested = table.resolve_column(options.id_column)
    if requested and (requested in key_candidates or table.schema.role == "nodes"):
        return requested
    conventional = table.find_columns(names.DECLARED_ID_NAMES)
    conventional += [name for name in table.find_columns(names.ID_NAMES) if name in key_candidates]
    if conventional and (not table.declared_key or table.is_unique(conventional[0])):
        return conventional[0]
    named = [name for name in key_candidates if _is_named_after(name, table.node_type)]
    if len(table.columns) == 2 and all(map(is_id_name, table.columns)):
        # Two id columns are a link, even if one of them happens to be unique.
        return next((c for c in named if table.is_unique(c) and not _has_role_word(c)), None)
    candidates = [name for name in key_candidates if name == table.index_column]
    candidates += sorted(named, key=lambda name: not is_id_name(name))
    if (first := get_first_column(table)) in key_candidates and table.has_header:
        sharing = {t: c for t in tables if t is not table and (c := t.resolve_column(first))}
        is_key = is_id_name(first) and not _has_role_word(first)
        is_key = is_key or bool(sharing or (options.links and is_natural_key(table, first)))
        # Of two tables with the same unique column, the longer one lists the nodes.
        rivals = (
            t
            for t, c in sharing.items()
            if (len(t), table.name) >= (len(table), t.name) and t.is_unique(c)
        )
        candidates += [first] if is_key and next(rivals, None) is None else []
    return next(filter(table.is_unique, candidates), None)


def _infer_composite_keys(tables: list[Table]) -> None:
    """The first two or three columns are a key if they are unique and another table has them."""
    for position, width in np.ndindex(len(tables), 2):
        table, parts = tables[position], tables[position].columns[: width + 2]
        if table.schema.primary_key or table.schema.role == "edges" or not table.has_header:
            continue
        is_link = all(is_id_name(c) and not _is_named_after(c, table.node_type) for c in parts)
        children = [i for i, other in enumerate(tables) if {*parts} <= {*other.columns}]
        children = [i for i in children if tables[i].node_type != table.node_type]
        if is_link or not children or table.frame.duplicated(parts).any():
            continue
        keys = set(zip(*map(table.get_ids, parts), strict=True))
        for index in children:
            child = tables[index]
            rows = set(filter(all, zip(*map(child.get_ids, parts), strict=True)))
            is_parent = rows > keys and len(rows) == len(child) and not child.schema.primary_key
            if len(rows & keys) > len(rows) / 2 and not is_parent:
                tables[position], name = tables[position].with_composite(parts)
                tables[index], _ = child.with_composite(parts)
                table.schema.assign("the first columns are unique together", primary_key=name)
                key = ForeignKey(table.node_type, reason="it has the columns of that table's key")
                child.schema.foreign_keys.setdefault(name, key)


def apply_link(link: str, tables: Sequence[Table]) -> None:
    """Add the foreign keys for a link such as `director` or `orders.buyer=customers`."""
    name, _, node_type = link.partition("=")
    owner, _, short_name = name.rpartition(".")
    children = {t: t.resolve_column(name) for t in tables if name in t.frame or not owner}
    children |= {t: t.resolve_column(short_name) for t in tables if is_same_noun(owner, t.name)}
    if not any(children.values()):
        raise InputError(
            f"{format_option('links', link)}: no such column. {format_columns(tables)}"
        )
    for table, column in children.items():
        if column:
            key = _resolve_link(table, column, node_type, tables)
            is_one_to_one = node_type and key.column and key.references != table.node_type
            if column != table.schema.primary_key or is_one_to_one:
                table.schema.foreign_keys[column] = key


def _resolve_link(table: Table, column: str, node_type: str, tables: Sequence[Table]) -> ForeignKey:
    """Find the table that a requested link means, by name or else by values."""
    cells = table.get_distinct(column)
    items = {item for cell in cells for item in split_cell(cell)}

    def compute_overlap(parent: Table, key: str) -> tuple[float, bool]:
        """Return the share of values found in `key`, and whether cells must be split for it."""
        ids = set(parent.get_ids(key))
        whole, split = (len(values & ids) / max(len(values), 1) for values in (cells, items))
        return max(whole, split), split > whole

    tables = [other for other in tables if other.schema.role != "edges"]
    keyed = [other for other in tables if other.schema.primary_key]
    parents = [other for other in tables if _is_named_after(node_type or column, other.node_type)]
    if node_type:
        parents += [other for other in tables if is_same_noun(other.name, node_type)]
        parents += [other for other in keyed if _is_named_after(other.key, node_type)]
    elif not parents and (not are_numbers(cells) or _has_role_word(column)):
        parents = [other for other in keyed if compute_overlap(other, other.key)[0] > 0.5]
    for parent in parents:
        keys = [*filter(None, [parent.schema.primary_key])]
        if not keys or compute_overlap(parent, keys[0])[0] <= 0.5:  # Another column may fit better.
            keys += filter(None, [parent.index_column])
            keys += [
                c for c in parent.columns if (parent, c) != (table, column) and parent.is_unique(c)
            ]
        if keys:
            key = max(keys, key=lambda name: compute_overlap(parent, name)[0])
            if not parent.schema.primary_key:
                parent.schema.assign("referenced by a requested link", primary_key=key)
            return ForeignKey(
                parent.node_type, key, compute_overlap(parent, key)[1], reason=REQUESTED
            )
    return ForeignKey(node_type or get_entity_name(column), multiple=True, reason=REQUESTED)


def _infer_foreign_keys(
    table: Table, parents: Sequence[_Parent], are_all_links: bool, options: LoadOptions
) -> None:
    schema, keys = table.schema, table.schema.foreign_keys
    excluded = table.resolve_columns((*options.ignore, *options.features))
    if table.has_header and not (schema.role == "edges" and find_named_endpoints(table, options)):
        for column in table.columns:
            is_open = column not in keys and column not in (*excluded, schema.primary_key)
            if is_open and (parent := _find_parent(table, column, parents)):
                keys[column] = ForeignKey(
                    parent.node_type, parent.key, reason="name and values fit"
                )
        if len(keys) == 1 and not schema.primary_key and schema.role != "nodes":
            keys |= _find_other_endpoint(table, parents, options)
            if len(keys) == 1 and schema.role != "edges" and not table.is_unique(*keys):
                schema.assign("several rows for each row of another table", primary_key=INDEX)
        if (keys and schema.primary_key and schema.role != "nodes") or are_all_links:
            keys = _find_implicit_types(table) | keys
    schema.foreign_keys = {c: keys[c] for c in table.columns if c in keys and c not in excluded}


def _find_implicit_types(table: Table) -> dict[str, ForeignKey]:
    """Find id columns that are named after types without a table, and whose values repeat."""
    key = table.schema.primary_key
    columns = [
        name
        for name in table.columns
        if is_id_name(name) and normalize_name(name) not in names.ID_NAMES and name != key
        if not _has_role_word(name) and not any(map(str.isdigit, name))
        if not key or 1 < len(table.get_distinct(name)) <= 0.8 * (table.get_text(name) != "").sum()
    ]
    columns, reason = columns if key or len(columns) > 1 else [], "an id without a table"
    return {c: ForeignKey(get_entity_name(c), multiple=True, reason=reason) for c in columns}


def _find_parent(table: Table, column: str, parents: Sequence[_Parent]) -> _Parent | None:
    others = [parent for parent in parents if parent.node_type != table.node_type]
    named = [parent for parent in others if parent.is_named_by(column)]
    is_id, has_role = is_id_name(column), _has_role_word(column)
    if not (named or is_id or has_role):
        return None
    values = table.get_distinct(column)
    for parent in sorted(named, key=lambda parent: -len(parent.node_type)):
        if is_id or parent.tables[0].resolve_column(column):
            min_overlap = 0.0  # Values that the parent lacks are reported later.
        else:  # A film's `rating` is not a key to the table `ratings`, which references the films.
            is_child = any(_is_named_after(c, table.node_type) for c in parent.tables[0].columns)
            min_overlap = 1 if table.schema.primary_key and is_child else 0.9
        if parent.compute_overlap(values) > min_overlap:
            return parent
    # The name points to no table, so exactly one table must contain all values.
    is_link, words = has_role or not are_numbers(values), set(names.split_words(column))
    if not table.schema.primary_key:
        is_link |= _is_attribute_table(table) and [*filter(is_id_name, table.columns)] == [column]
    elif (is_id and words & _PARENT_WORDS) or normalize_name(column).startswith("reportsto"):
        others = [parent for parent in parents if parent.node_type == table.node_type]
    else:
        is_link = (is_id and is_link) or column in table.find_column_pair(names.ENDPOINT_NAMES)
    matches = [parent for parent in others if is_link and parent.compute_overlap(values) == 1]
    return matches[0] if len(matches) == 1 else None


def _find_other_endpoint(
    table: Table, parents: Sequence[_Parent], options: LoadOptions
) -> dict[str, ForeignKey]:
    """In a link table with one known endpoint, find the other: of the same type, or a new one."""
    ((key_column, key),) = table.schema.foreign_keys.items()
    key_columns = (
        key_column,
        *table.schema.composite_columns.get(key_column, ()),
        *names.SAVED_INDEX_NAMES,
    )
    other_columns = [name for name in table.columns if name not in key_columns]
    ids = [
        name
        for name in other_columns
        if is_id_name(name) and normalize_name(name) not in names.ID_NAMES
    ]
    parent = next((parent for parent in parents if parent.node_type == key.references), None)
    if len(ids or other_columns) != 1 or not parent:
        return {}
    (column,) = ids or other_columns
    values, new_type = table.get_distinct(column), get_entity_name(column)
    fits = parent.compute_overlap(values) > 0.5 and not options.bipartite
    if fits and (_has_role_word(column) or not are_numbers(values)):
        return {column: ForeignKey(key.references, key.column, reason="its values fit")}
    if not (ids or options.bipartite) and table.schema.role != "edges":
        if are_numbers(values) or table.is_unique(key_column):
            return {}
    elif fits and new_type not in _ENTITY_WORDS and new_type not in normalize_name(table.name):
        choices = [format_option("links", f"{column}={x}") for x in (parent.node_type, new_type)]
        raise InputError(
            f"{table.origin}: the numbers in {column!r} could be ids of {parent.node_type} or of "
            f"another type. Pass {' or '.join(choices)}."
        )
    return {column: ForeignKey(new_type, reason="the other end of a link table")}
