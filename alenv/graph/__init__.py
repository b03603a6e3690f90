"""One graph type for typed and plain graphs, and the operators over it."""

from alenv.graph.build import build_graph
from alenv.graph.graph import FeatureBlock, Graph
from alenv.graph.metapaths import Hop, Metapath
from alenv.graph.operators import PathOperator

__all__ = ["FeatureBlock", "Graph", "Hop", "Metapath", "PathOperator", "build_graph"]
