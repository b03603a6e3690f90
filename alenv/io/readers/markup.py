"""Read GraphML, GEXF and GML as an edge table and a node table."""

import html
import re
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from alenv.io.names import DIRECTION
from alenv.io.readers import files
from alenv.io.readers.frames import read_records
from alenv.io.table import Table
from alenv.io.values import map_distinct
from alenv.utils.errors import InputError
from alenv.utils.memory import validate_memory

_BYTES_PER_EDGE = 400
_GRAPHML_ATTRIBUTES = {"id", "source", "target", "directed", "sourceport", "targetport"}
_GRAPHML_ATTRIBUTES |= {"parse.indegree", "parse.outdegree", "yfiles.foldertype"}
_GRAPHML_FLATTENED = {
    "graph//graph": {"nesting": "inner nodes are ordinary nodes"},
    ".//hyperedge": {"hyperedges": "each pair of their nodes has an edge"},
    ".//port": {"ports": "an edge ends at the port's node"},
}
_GML_TOKEN = re.compile(r'"[^"]*"|#.*|[\[\]]|[^\s\[\]"]+|"')
_GML_KEY = re.compile(r"[^\W\d]\w*")
_GML_ENTITY = re.compile(r"&#?\w+;")


class Records(NamedTuple):
    """Nodes (with `~id`), edges (with `~from` and `~to`), and unread parts with their reasons."""

    nodes: list[dict[str, Any]]
    edges: list[dict[str, Any]]
    unread: dict[str, str]


def read_markup(path: Path, encoding: str) -> tuple[Table, Table]:
    """Return the edge table, with `~from` and `~to`, and the node table, with `~id`."""
    node_records, edge_records, unread = _parse_markup(path, encoding)
    listed = {node["~id"] for node in node_records}
    endpoints = dict.fromkeys(edge[end] for edge in edge_records for end in ("~from", "~to"))
    node_records += [{"~id": node} for node in endpoints if node not in listed]
    if not node_records:
        raise InputError(f"{path} lists no nodes. Export it again.")
    nodes = read_records(node_records, "nodes", str(path), "node")
    edges = read_records(edge_records or [{"~from": "", "~to": ""}], "edges", str(path), "edge")
    edges.schema.role, nodes.schema.role = "edges", "nodes"
    return edges, replace(nodes.drop_columns(unread), unread=nodes.unread | unread, path=path)


def replace_ids(edges: Table, nodes: Table) -> list[Table]:
    """Return both tables with the primary key of `nodes` in place of the file's ids."""
    if nodes.key == "~id" or nodes.key not in nodes.frame:
        return [edges, nodes]
    ids = nodes.get_text(nodes.key)
    nodes.validate_filled(ids == "", f"id in {nodes.key!r}")
    new_ids = dict(zip(nodes.get_text("~id"), ids, strict=True)) | {"": ""}
    for end in ("~from", "~to"):
        edges = edges.with_column(end, map_distinct(edges.get_text(end), new_ids.__getitem__))
    return [edges, nodes.drop_columns(["~id"])]


def _parse_markup(path: Path, encoding: str) -> Records:
    format_name = {".gml": "GML", ".gexf": "GEXF"}.get(files.get_suffix(path), "GraphML")
    if format_name == "GML" or encoding != "utf-8":
        content: Any = files.read_text(path, encoding)
    else:  # XML declares its encoding.
        with files.open_file(path) as file:
            content = file.read()
    try:
        if format_name == "GML":
            return _parse_gml(content)
        root = ElementTree.fromstring(content.lstrip())
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2]
        return _parse_gexf(root) if root.tag == "gexf" else _parse_graphml(root)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        reason = f"an element lacks its {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(
            f"Cannot read {path} as {format_name}: {reason[:200]}. Export it again."
        ) from None


def _parse_graphml(root: Element) -> Records:
    if root.tag != "graphml":
        raise ValueError(f"it begins with <{root.tag}>")
    if root.find(".//locator") is not None:
        raise ValueError("part of the graph is in another file, behind a <locator>")
    if len(root.findall("graph")) > 1:
        raise ValueError("it holds several graphs, and alenv takes one for each file")
    keys = {key.get("id"): key.attrib for key in root.findall("key")}
    defaults: dict[str, dict[str, Any]] = {"node": {}, "edge": {}, "graph": {}}
    for key in root.findall("key[default]"):
        for tag in {"node", "edge"} if key.get("for", "all") == "all" else {key.attrib["for"]}:
            defaults.get(tag, {}).update(_parse_data(key.attrib, key.findall("default")[0]))

    def parse_attributes(element: Element) -> dict[str, Any]:
        # Neo4j writes a node's types and an edge's relation as XML attributes.
        extra = {k: v for k, v in element.attrib.items() if k not in _GRAPHML_ATTRIBUTES}
        record = defaults[element.tag] | extra
        for data in element.findall("data"):
            record |= _parse_data(keys.get(data.get("key")) or {"id": data.attrib["key"]}, data)
        if element.tag == "edge" and "label" in extra:
            record["~label"] = record.pop("label")
        return record

    nodes, edges, unread = records = Records([], [], {})
    for graph in root.iter("graph"):
        nodes += [{"~id": n.attrib["id"], **parse_attributes(n)} for n in graph.findall("node")]
        for edge in graph.findall("edge"):
            is_directed = edge.get("directed", str(graph.get("edgedefault") == "directed"))
            direction = "directed" if is_directed.lower() in ("true", "1") else "undirected"
            edges.append(_get_endpoints(edge) | parse_attributes(edge) | {DIRECTION: direction})
        for edge in graph.findall("hyperedge"):
            members = [end.attrib["node"] for end in edge.findall("endpoint")]
            validate_memory(
                _BYTES_PER_EDGE * len(members) ** 2 / 2, "A hyperedge", "Make it a node."
            )
            pairs = combinations(members, 2)
            edges += [{"~from": a, "~to": b, DIRECTION: "undirected"} for a, b in pairs]
        names = parse_attributes(graph).keys() - graph.attrib
        unread |= {f"graph {name}": "about the whole graph" for name in sorted(names)}
    for pattern, description in _GRAPHML_FLATTENED.items():
        unread |= description if root.find(pattern) is not None else {}
    return records


def _parse_data(key: dict[str, str], data: Element) -> dict[str, Any]:
    name = key.get("attr.name") or key.get("yfiles.type") or key["id"]
    if len(data):
        label = data.findtext(".//NodeLabel", "").strip()  # Written by yEd.
        return {name: {}} | ({"label": label} if label else {})
    return {name: _normalize_value(data.text or "", key.get("attr.type", ""))}


def _normalize_value(text: str, value_type: str) -> str:
    text = text.strip()
    if value_type == "boolean":
        return {"1": "True", "0": "False"}.get(text, text.capitalize())
    return "" if value_type in ("float", "double") and text.lower() == "nan" else text


def _get_endpoints(edge: Element) -> dict[str, Any]:
    return {"~from": edge.attrib["source"].strip(), "~to": edge.attrib["target"].strip()}


def _parse_gexf(root: Element) -> Records:
    records = Records([], [], {})
    direction = next(root.iter("graph"), root).get("defaultedgetype", "undirected")
    for tag, rows in (("node", records.nodes), ("edge", records.edges)):
        declared = root.findall(f"graph/attributes[@class='{tag}']/attribute")
        keys = {a.get("id"): a.attrib for a in declared}
        defaults = {a.get("id"): text for a in declared if (text := a.findtext("default"))}
        for element in root.iter(tag):
            row = _get_endpoints(element) if tag == "edge" else {"~id": element.attrib["id"]}
            row |= {k: v for k, v in element.attrib.items() if k not in ("id", "source", "target")}
            row |= {DIRECTION: row.pop("type", direction)} if tag == "edge" else {}
            row |= {child.tag: {} for child in element if child.tag != "attvalues"}
            entries = element.findall("attvalues/attvalue")
            values = {entry.get("for", entry.get("id")): entry.attrib["value"] for entry in entries}
            if len(values) < len(entries):
                records.unread["values over time"] = "the last of each is used"
            for key, text in (defaults | values).items():
                attribute = keys.get(key, {})
                name = attribute.get("title") or str(key)
                row[name] = _normalize_value(text, attribute.get("type", ""))
            rows.append(row)
    return records


def _parse_gml(text: str) -> Records:
    """Parse GML as igraph, networkx, Gephi and yEd write it.

    The parser of networkx reads igraph's `1e-05` as 1 and a key `e`, and rejects its infinities,
    line breaks in strings and repeated edges.
    """
    graphs = _parse_gml_tree(text).get("graph", [])
    if len(graphs) != 1 or not isinstance(graph := graphs[0], dict):
        raise ValueError(f"it holds {len(graphs)} graphs, and alenv takes one for each file")
    direction = {DIRECTION: "directed" if graph.get("directed") == ["1"] else "undirected"}
    others = [key for key in graph if key not in ("node", "edge", "directed", "multigraph")]
    nodes = [_make_gml_record(node, id="~id") for node in graph.get("node", [])]
    edges = [_make_gml_record(e, source="~from", target="~to") for e in graph.get("edge", [])]
    unread = {f"graph {key}": "about the whole graph" for key in others}
    return Records(nodes, [edge | direction for edge in edges], unread)


def _parse_gml_tree(text: str) -> dict[str, list[Any]]:
    """Map each key to all of its values, which are text or further trees."""
    stack: list[dict[str, list[Any]]] = [{}]
    key = None
    for match in _GML_TOKEN.finditer(text):
        if (token := match[0])[0] == "#":
            continue
        if key is None and token == "]" and len(stack) > 1:
            stack.pop()
        elif key is None and _GML_KEY.fullmatch(token):
            key = token
        elif key is None or token in ("]", '"'):
            line = text.count("\n", 0, match.start()) + 1
            raise ValueError(f"line {line} has an unexpected {token[:30]!r}")
        else:
            value = {} if token == "[" else _parse_gml_value(token)
            stack[-1].setdefault(key, []).append(value)
            stack += [value] if isinstance(value, dict) else []
            key = None
    if len(stack) > 1 or key:
        raise ValueError("it ends too early")
    return stack[0]


def _parse_gml_value(token: str) -> str:
    if token[0] == '"':
        return _GML_ENTITY.sub(lambda entity: html.unescape(entity[0]), token[1:-1]).strip()
    return "" if token.lower().lstrip("+-") == "nan" else token


def _make_gml_record(tree: Any, **required: str) -> dict[str, Any]:
    if not isinstance(tree, dict) or not all(key in tree for key in required):
        raise ValueError(f"a node or an edge lacks its {' or '.join(required)}")
    return {(required.get(key) or key): _merge_gml_values(values) for key, values in tree.items()}


def _merge_gml_values(values: list[Any]) -> Any:
    """A repeated key is a list."""
    if any(isinstance(value, dict) for value in values):
        return {}
    items = [value or "nan" for value in values if value != "_networkx_list_start"]
    return values[0] if len(values) == 1 else f"[{', '.join(items)}]"
