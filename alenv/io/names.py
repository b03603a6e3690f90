"""Conventional column and table names, in the spelling of `normalize_name`."""

import re
from collections.abc import Iterable
from functools import lru_cache

_PAIRS = """:startid/:endid ~from/~to _start/_end source/target from/to src/dst src/dest src/tgt
    source/destination source/dest origin/destination startnode/endnode head/tail subject/object
    node1/node2 nodea/nodeb id1/id2"""
_ENDPOINTS = [pair.split("/") for pair in _PAIRS.split()]
ENDPOINT_NAMES = [(a + s, b + s) for s in ("", "id", "node", "nodeid") for a, b in _ENDPOINTS]
ENDPOINT_NAMES.append(("startid", "endid"))
ENDPOINT_TYPE_NAMES = [(a + "type", b + "type") for a, b in _ENDPOINTS]
RELATION_NAMES: tuple[str, ...]
RELATION_NAMES = (":type", "~label", "_type", "labele", "relationshiptype", "relation")
RELATION_NAMES += ("relationship", "edgetype", "predicate", "type", "kind")
WEIGHT_NAMES = (
    *("weight", "weights", "edgeweight", "w", "strength", "rating", "sign", "count", "frequency"),
    *("freq", "similarity", "score", "combinedscore", "amount", "quantity", "value"),
)
"""Excludes distances and costs, for which a larger value means a weaker link."""
DECLARED_ID_NAMES = (":id", "~id", "_id")
ID_NAMES = (*DECLARED_ID_NAMES, "node", "nodeid", "id", "vertex", "vertexid", "idn")
DECLARED_TYPE_NAMES = (":label", "~label", "_labels", "labelv", "nodelabels", "labelsn")
LABEL_NAMES = ("label", "class", "classlabel", "labels", "y", "target", "groundtruth", "gt")
DISPLAY_NAMES = ("name", "title", "label", "displayname", "desc", "description")
INDEX = "(index)"
"""Virtual column with a frame's index, or else the row numbers of a file."""
SAVED_INDEX_NAMES = ("column 1", "Unnamed: 0", "__index_level_0__")
"""Names that the row index of pandas or R has after saving."""
DIRECTION = "~direction"
"""Column in which a graph format's reader writes `directed` or `undirected`."""
DEFAULT_NODE_TYPE, DEFAULT_RELATION = "node", "edge"

_OPTIONS = r"(?:\s*\{(?P<options>.*)\})?"
_NEO4J_FIELD = re.compile(
    rf".*?:(?P<role>id|start_id|end_id|label|type|ignore)(?:\((?P<space>[^)]*)\))?{_OPTIONS}"
    r"(?: \(\d+\))?",
    re.IGNORECASE,
)
_VALUE_TYPE = re.compile(
    r":(string|int|long|short|byte|float|double|bool|boolean|char|point|vector|duration|date"
    rf"|(local)?(date)?time)(\(\w+\))?(\[\])?{_OPTIONS}$",
    re.IGNORECASE,
)
_ID_WORD = re.compile(r"(?i:(^|[\W_])(id|uuid|guid|uid)([\W_]|\d*$))|[a-z\d](Id|ID)\d*$")
_IRREGULAR_PLURALS = {"person": "people", "child": "children", "vertex": "vertices"}
_ROLE_WORDS = {
    "edges": {"edge", "edges", "edgelist", "link", "links", "rels", "relations", "relationships"},
    "labels": {"label", "labels"},
    "nodes": {"node", "nodes", "nodelist", "vertex", "vertices"},
}


def strip_value_type(name: str) -> str:
    """Remove a Neo4j or Neptune value type, as in `age:int`."""
    return _VALUE_TYPE.sub("", name)


@lru_cache(maxsize=2**16)
def normalize_name(name: str) -> str:
    """Remove case, spacing and punctuation, except a leading `:`, `~` or `_`."""
    if field := _NEO4J_FIELD.fullmatch(name):
        return ":" + field["role"].lower().replace("_", "")
    prefix = name[:1] if name[:1] in ("~", "_") else ""
    return prefix + re.sub(r"[\W_]", "", strip_value_type(name).casefold())


@lru_cache(maxsize=2**16)
def split_words(name: str) -> tuple[str, ...]:
    """Split `billingAddressID` or `billing_address_id2` into `billing`, `address` and `id`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", strip_value_type(name))
    return tuple(re.findall(r"[^\W\d_]+", spaced.casefold()))


@lru_cache(maxsize=2**16)
def get_plurals(name: str) -> frozenset[str]:
    """Return the normalized name and its possible plurals."""
    key = normalize_name(name)
    regular = (key + "s", key + "es", key[:-1] + "ies", key.rstrip("fe") + "ves")
    return frozenset((key, _IRREGULAR_PLURALS.get(key, key), *regular))


def is_same_noun(first: str, second: str) -> bool:
    """Whether two names differ at most in case and number, as `City` and `cities` do."""
    return normalize_name(first) in get_plurals(second) or normalize_name(second) in get_plurals(
        first
    )


@lru_cache(maxsize=2**16)
def get_id_space(name: str) -> str:
    """Return `Person` for Neo4j's `:ID(Person)`."""
    field = _NEO4J_FIELD.fullmatch(name)
    return (field and field["space"]) or ""


def get_declared_type(name: str) -> str:
    """Return `Actor` for Neo4j's `:ID(Person){label:Actor}`, or else the id space."""
    label = re.search(r"\{.*\blabel\s*:\s*['\"]?([^,'\"}]+)", name)
    return label[1].strip() if label else get_id_space(name)


@lru_cache(maxsize=2**16)
def is_id_name(name: str) -> bool:
    """Whether a column is named like an identifier: `id`, `user_id`, `uuid`."""
    return normalize_name(name) in ID_NAMES or bool(_ID_WORD.search(strip_value_type(name)))


def get_entity_name(column: str) -> str:
    """Return `author` for the column `Author` or `author_id`."""
    name = normalize_name(column)
    return (name.removesuffix("id") if is_id_name(column) else name) or name


def get_table_role(name: str) -> str | None:
    """Return `edges`, `labels` or `nodes` if a table's name contains a word for it."""
    words = set(re.findall("[a-z]+", name.lower()))
    return next((role for role, role_words in _ROLE_WORDS.items() if words & role_words), None)


@lru_cache(maxsize=2**16)
def get_table_subject(name: str) -> str:
    """Return `paper` for the table `paper`, `nodes_paper` or `paper-2`, and "" for `nodes`."""
    words = "|".join(_ROLE_WORDS["edges"] | _ROLE_WORDS["nodes"])
    name = re.sub(r"(?i)[\W_]+(part[\W_]*)?\d+$", "", name)
    return re.sub(rf"(?i)^(.*\.)?({words})([\W_]+|\d*$)|[\W_]+({words})$", "", name)


def is_known_header(cells: Iterable[str], expected_columns: Iterable[str] = ()) -> bool:
    """Whether `cells` contain a conventional column name or one of `expected_columns`."""
    keys = set(map(normalize_name, cells))
    known = {*ID_NAMES, "label", *map(normalize_name, expected_columns)}
    return bool(keys & known) or any({*pair} <= keys for pair in ENDPOINT_NAMES)


def make_unique_names(cells: Iterable[str]) -> list[str]:
    """Name empty header cells by their position, and number repeated ones."""
    names: dict[str, None] = {}
    for number, cell in enumerate(cells, start=1):
        name = cell or f"column {number}"
        names[f"{name} ({number})" if name in names else name] = None
    return list(names)
