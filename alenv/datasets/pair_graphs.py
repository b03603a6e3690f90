"""The public constructors of pair graphs, whose target nodes are pairs of other nodes."""

from collections.abc import Mapping, Sequence
from typing import Unpack

from alenv.datasets import load_graph
from alenv.datasets.arguments import EdgeGraphArguments, GraphLike, LinkGraphArguments, TableSource
from alenv.graph import Graph
from alenv.pairs import LINK_CANDIDATE_COUNT, MATCH_CANDIDATE_COUNT


def build_match_graph(
    left: TableSource,
    right: TableSource | None = None,
    *,
    matches: TableSource | None = None,
    columns: Mapping[str, str] | None = None,
    candidate_count: int = MATCH_CANDIDATE_COUNT,
    id_column: str | None = None,
    ignore: Sequence[str] = (),
    text_model: str | None = None,
    encoding: str = "utf-8",
) -> Graph:
    """Build the graph of candidate matches between two tables, or of duplicates within one.

    Args:
        left: A table file or a frame, with one record in each row.
        right: The second table. Without it, the pairs are within `left`.
        matches: Every true pair, as two columns of ids. It gives the graph labels for simulations.
        columns: Left column names mapped to the right ones to compare them with. Other columns
            are paired by name, then by content.
        candidate_count: Nearest right records to consider for each left record.
        id_column: Column of record ids. The default is `id`, or else the row numbers.
        ignore: Columns not to compare.
        text_model: Name or directory of a sentence model that also compares the text.
        encoding: Encoding of text files.

    Returns:
        A graph with the classes False and True, whose `pairs` lists the candidates.

    Raises:
        InputError: If a table is unreadable, an id is missing or repeated, a column is unknown, or
            no two records are similar.
    """
    return load_graph(
        left,
        pairs="match",
        right=right,
        matches=matches,
        columns=columns,
        candidate_count=candidate_count,
        id_column=id_column,
        ignore=ignore,
        text_model=text_model,
        encoding=encoding,
    )


def build_link_graph(
    graph: GraphLike,
    relation: str | Sequence[str] | None = None,
    *,
    candidate_count: int = LINK_CANDIDATE_COUNT,
    hidden_fraction: float = 0.0,
    seed: int = 0,
    **options: Unpack[LinkGraphArguments],
) -> Graph:
    """Build the graph of the likeliest missing edges of one relation.

    Args:
        graph: A `Graph`, or any source of `load_graph`.
        relation: The relation's name, `"user-artist"` or (source type, name, destination type).
            Optional if there is only one. Candidates are found for each node of the source type.
        candidate_count: Candidates for each node under each of several scores.
        hidden_fraction: Fraction of the known edges to remove and use as labels, for simulations.
        seed: Seed of the choice of those edges.
        **options: Passed to `load_graph`.

    Returns:
        A graph with the classes False and True, whose `pairs` lists the candidates.

    Raises:
        InputError: If `relation` is unknown or ambiguous, or has fewer than ten edges.
    """
    return load_graph(
        graph,
        pairs="link",
        relation=relation,
        seed=seed,
        candidate_count=candidate_count,
        hidden_fraction=hidden_fraction,
        **options,
    )


def build_edge_graph(
    source: GraphLike,
    relation: str | Sequence[str] | None = None,
    label_column: str | None = None,
    **options: Unpack[EdgeGraphArguments],
) -> Graph:
    """Build the graph whose target nodes are the existing edges of one relation.

    An edge's features are its columns and those of its ends. The label column, and any column
    that copies it or of which it is a threshold, reaches no feature, weight or relation.

    Args:
        source: A `Graph`, or any source of `load_graph`.
        relation: As for `build_link_graph`.
        label_column: Column of the edge table with the labels. `"sign"` and `"weight"` refer to
            the edges' weights if no column has that name.
        **options: Passed to `load_graph`.

    Returns:
        A graph with one target node for each edge row, whose `pairs` lists the ends.

    Raises:
        InputError: If `relation` or `label_column` is unknown, or `relation` is ambiguous.
    """
    return load_graph(source, pairs="edge", relation=relation, label_column=label_column, **options)
