"""Parsing of meta-path specs, and discovery of meta-paths from a graph's relations."""

import re
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from scipy import sparse

from alenv.utils.errors import InputError

MAX_DISCOVERED_METAPATHS = 24
"""Each meta-path costs time and memory. A relation of the target type has one in any case."""


class Hop(NamedTuple):
    """A step between two node types; with no `relation`, along every relation between them."""

    source: str
    relation: str | None
    destination: str

    def reversed(self) -> Hop:
        """Return the same hop in the opposite direction."""
        return Hop(self.destination, self.relation, self.source)

    def traverses(self, relation: Hop) -> bool:
        """Return whether this hop traverses `relation`, in either direction."""
        has_same_types = {self.source, self.destination} == {relation.source, relation.destination}
        return has_same_types and self.relation in (None, relation.relation)


Metapath = tuple[Hop, ...]
type MetapathSpec = str | Sequence[str] | Sequence[Sequence[str | None]]
"""Text such as `"APA"`, a list of node types, or a list of edge types."""


def format_metapath(path: Metapath) -> str:
    """Format a meta-path as `parse_metapath` reads it, such as `author-[writes]-paper-author`."""
    steps = (f"-[{hop.relation}]-" if hop.relation else "-" for hop in path)
    return path[0].source + "".join(s + hop.destination for s, hop in zip(steps, path, strict=True))


def reverse_metapath(path: Metapath) -> Metapath:
    """Return the meta-path traversed from its last node to its first."""
    return tuple(hop.reversed() for hop in reversed(path))


def discover_metapaths(
    relations: Mapping[Hop, sparse.csr_array], target: str
) -> tuple[Metapath, ...]:
    """List the symmetric meta-paths that reach at most two hops from the `target` type.

    Beyond `MAX_DISCOVERED_METAPATHS`, those whose second hop has the fewest edges are dropped.
    """

    def count_edges(hop: Hop) -> int:
        return sum(matrix.nnz for relation, matrix in relations.items() if hop.traverses(relation))

    def list_hops(node_type: str) -> list[Hop]:
        hops = [r if r.source == node_type else r.reversed() for r in relations]
        hops = [hop for hop in hops if hop.source == node_type]
        destinations = [hop.destination for hop in hops]
        return [
            h if destinations.count(h.destination) > 1 else h._replace(relation=None) for h in hops
        ]

    paths: list[Metapath] = []
    for first in list_hops(target):
        if first.destination == target:
            paths.append((first,))
            continue
        paths.append((first, first.reversed()))
        for second in list_hops(first.destination):
            if second.destination == first.destination:
                paths.append((first, second, first.reversed()))
            elif second.destination != target:
                paths.append((first, second, *reverse_metapath((first, second))))
    short_paths = [path for path in paths if len(path) <= 2]
    long_paths = sorted(
        (path for path in paths if len(path) > 2), key=lambda path: -count_edges(path[1])
    )
    selected = short_paths + long_paths[: max(MAX_DISCOVERED_METAPATHS - len(short_paths), 0)]
    selected.sort(key=lambda path: (len(path), format_metapath(path)))
    return tuple(selected) or ((Hop(target, None, target),),)


def _parse_edge_types(spec: str, types: Collection[str]) -> list[tuple[str, str | None, str]]:
    """Split `spec` into edge types. Full type names match first, since they may contain a dash."""
    names = "|".join(map(re.escape, sorted(types, key=len, reverse=True)))
    step = rf"(?:\[([^\]]*)\][-,>\s]*)?((?:{names})(?![^-,>\s])|[^-,>\s]+)"
    matches = re.findall(step, spec, re.IGNORECASE)
    if len(matches) == 1 and matches[0][1] not in types:
        matches = [("", letter) for letter in matches[0][1]]
    return [(a, relation or None, b) for (_, a), (relation, b) in pairwise(matches)]


def parse_metapath(
    spec: MetapathSpec, relations: Collection[Hop], types: Collection[str], target: str
) -> Metapath:
    """Read `"APA"`, `"author-[writes]-paper-author"`, or a list of types or of PyG edge types."""

    def make_error(reason: str) -> InputError:
        schema = ", ".join(
            sorted({format_metapath((r._replace(relation=None),)) for r in relations})
        )
        schema = schema or "nothing"
        return InputError(f"Bad meta-path {spec!r}: {reason}. The graph links {schema}.")

    def find_node_type(type_spec: object) -> str:
        name = str(type_spec)
        matches = [t for t in types if t == name]
        matches = matches or [t for t in types if t.lower() == name.lower()]
        matches = matches or [t for t in types if t[:1].lower() == name.lower()]
        if len(matches) != 1:
            raise make_error(f"{name!r} stands for {' and '.join(matches) or 'no node type'}")
        return matches[0]

    def parse_hop(edge_type: object) -> Hop:
        if not isinstance(edge_type, tuple | list) or len(edge_type) not in (2, 3):
            raise make_error(f"{edge_type!r} is not an edge type")
        hop = Hop(find_node_type(edge_type[0]), None, find_node_type(edge_type[-1]))
        relation_names = [relation.relation for relation in relations if hop.traverses(relation)]
        if len(edge_type) == 2 or edge_type[1] is None or len(relation_names) == 1:
            return hop
        name = str(edge_type[1])
        return hop._replace(relation=name if name in relation_names else name.removeprefix("rev_"))

    steps = _parse_edge_types(spec, types) if isinstance(spec, str) else spec
    if not isinstance(steps, Sequence):
        raise make_error("give text, a list of node types or a list of edge types")
    if all(isinstance(step, str) for step in steps):
        path = tuple(Hop(a, None, b) for a, b in pairwise(map(find_node_type, steps)))
    else:
        path = tuple(map(parse_hop, steps))
    if not path or path[0].source != target or path[-1].destination != target:
        raise make_error(f"it must lead from the target type {target!r} back to it")
    if any(a.destination != b.source for a, b in pairwise(path)):
        raise make_error("each step must start where the one before ends")
    for hop in path:
        if not any(hop.traverses(relation) for relation in relations):
            raise make_error(f"no relation {format_metapath((hop,))} exists")
    return path
