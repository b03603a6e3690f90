"""The types of the sources and keywords that `load_graph` and its related functions take."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal, TypedDict

from numpy.typing import ArrayLike
from scipy import sparse

from alenv.graph import Graph
from alenv.graph.metapaths import MetapathSpec
from alenv.graph.relations import MatrixLike
from alenv.io.options import TableSource
from alenv.io.schema import Schema

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd
    from torch_geometric.data import Data, Dataset, HeteroData

type GraphLike = (
    TableSource
    | Mapping[str, pd.DataFrame]
    | Graph
    | Data
    | HeteroData
    | Dataset
    | nx.Graph
    | sparse.sparray
    | sparse.spmatrix
)
"""Any `source` of `load_graph`."""
type SchemaLike = Schema | str | os.PathLike[str]
"""A `Schema`, or the path of its TOML file."""
type Names = str | Sequence[str]


class TableArguments(TypedDict, total=False):
    """The keywords that override an inferred schema. As a column name, "none" disables a role."""

    nodes: TableSource | Sequence[TableSource] | int
    """Node tables. For `synthetic`, the number of nodes."""
    from_column: str | None
    """The column with one endpoint of each edge. It requires `to_column`."""
    to_column: str | None
    """The column with the other endpoint."""
    relation_column: str | None
    """The column with the relation of each edge."""
    weight_column: str | None
    """The column with the weight of each edge."""
    id_column: str | None
    """The column with the node ids that the edges use."""
    type_column: str | None
    """The column with the type of each node."""
    features: Names | MatrixLike
    """The only columns to use as features. For a matrix, the features, of shape
    (node_count, width). For `synthetic`, their width."""
    ignore: Names
    """Columns to leave out."""
    links: Names
    """Foreign keys, such as `"orders.buyer=customers"`."""
    unlabelled: Names
    """The cells that stand for no label."""
    header: bool | None
    """Whether an edge list has a header row."""
    layout: Literal["edges", "adjacency", "matrix"] | None
    """What a row of the edge table holds."""
    bipartite: bool
    """Whether the two endpoint columns are two node types."""
    unknown_ids: Literal["refuse", "keep", "drop"] | None
    """What to do with edges to nodes that no table lists."""
    encoding: str
    """The encoding of text files; by default UTF-8."""
    text_model: str | None
    """The name or directory of a sentence model that encodes the text columns."""


class EdgeGraphArguments(TableArguments, total=False):
    """The keywords of `load_graph` with which `build_edge_graph` loads its source."""

    target: str | None
    metapaths: Sequence[MetapathSpec] | None
    label_kind: str | None
    schema: SchemaLike | None


class LinkGraphArguments(EdgeGraphArguments, total=False):
    """The keywords of `load_graph` with which `build_link_graph` loads its source."""

    label_column: Names | None


class LoadArguments(TableArguments, total=False):
    """The further keywords of `load_graph`. One that does not apply to the source is an error."""

    label_column: Names | None
    """The column with the labels, or one 0/1 column for each class."""
    label: str | None
    """For PyG and networkx, the attribute with the labels."""
    labels: ArrayLike | None
    """For a matrix, one label for each node."""

    classes: int
    """This and the next five are settings of `synthetic`."""
    degree: int
    homophily: float
    imbalance: float
    signal: float
    seed: int

    pairs: Literal["match", "link", "edge"] | None
    """Builds a pair graph. `seed` and the keywords below are then the arguments of
    `build_match_graph`, `build_link_graph` or `build_edge_graph`."""
    right: TableSource | None
    matches: TableSource | None
    columns: Mapping[str, str] | None
    candidate_count: int
    relation: Names | None
    hidden_fraction: float
