"""The edges among the nodes of sampled problems."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from alenv.envs.sampled.node_sampler import NodeSample
from alenv.envs.sampled.sources import SourceGraphs, compute_induced_adjacency
from alenv.graph import Graph, Hop, PathOperator
from alenv.graph.graph import TransientGraph
from alenv.utils.arrays import (
    PADDING,
    Array,
    compact_indices,
    gather_rows,
    get_namespace,
    make_range,
    move_to_device_of,
    scatter,
)


def find_sampled_neighbours(
    sources: SourceGraphs, source: Array, nodes: NodeSample, table_name: str
) -> Array:
    """Translate a neighbour table of `sources` to indices among each problem's nodes.

    Returns:
        Shape (*batch, node_count, ...), as the table's rows; -1 where a neighbour was not sampled.
    """
    xp, slots, window_length = get_namespace(nodes.slots), nodes.slots, nodes.max_window_slots
    slot_counts = sources.look_up("slot_count", source)[..., None]

    def to_window_offsets(slots: Array) -> Array:
        offsets = slots - nodes.window_start[..., None]
        offsets += (offsets < 0) * slot_counts
        return xp.where((slots < 0) | (offsets >= window_length), PADDING, offsets)

    # The last entry stays -1, for the offset -1.
    shape = (*slots.shape[:-1], window_length + 1)
    index_by_offset = xp.full(shape, PADDING, dtype=xp.int64, device=slots.device)
    indices = xp.broadcast_to(make_range(slots.shape[-1], slots), slots.shape)
    index_by_offset = scatter(index_by_offset, to_window_offsets(slots), indices)
    neighbours = sources.look_up(table_name, slots)
    offsets = to_window_offsets(neighbours.reshape(*slots.shape[:-1], -1))
    return gather_rows(index_by_offset, offsets).reshape(neighbours.shape)


def select_first_neighbours(neighbours: Array, count: int) -> Array:
    """Return the first `count` entries along the last axis that are not -1, padded with -1."""
    xp = get_namespace(neighbours)
    found = compact_indices(neighbours.reshape(-1, neighbours.shape[-1]))[:, :count]
    selected = xp.full((len(found), count), PADDING, dtype=xp.int64, device=neighbours.device)
    selected[:, : found.shape[-1]] = found
    return selected.reshape(*neighbours.shape[:-1], count)


class SparseNeighbourMean:
    """The mean over each node and those joined to it in either direction, with SciPy.

    Args:
        neighbours: NumPy array of shape (*batch, node_count, count), padded with -1.
    """

    def __init__(self, neighbours: np.ndarray) -> None:
        # The episodes are the components of one graph.
        flat, (node_count, count) = neighbours.reshape(-1), neighbours.shape[-2:]
        entries = np.flatnonzero(flat >= 0)
        starts = entries // count
        destinations = starts - starts % node_count + flat[entries]
        coordinates = np.concatenate([starts, destinations]), np.concatenate([destinations, starts])
        ones = np.ones(2 * len(starts), np.float32)
        edges = sparse.csr_array((ones, coordinates), shape=(len(flat) // count,) * 2)
        edges.data[:] = 1
        # With so few edges for each node, the COO product is several times faster than CSR's.
        self._operator = PathOperator([edges.tocoo()])

    def __call__(self, x: Array) -> Array:
        return self._operator.mean(x.reshape(-1, x.shape[-1])).reshape(x.shape)


class TensorNeighbourMean:
    """The same mean with static shapes, since counting the edges would be a host read.

    Args:
        neighbours: Tensor of shape (batch, node_count, count), padded with -1.
    """

    def __init__(self, neighbours: Array) -> None:
        # Nodes run along the last axis, where gathering and summing are fastest.
        targets = neighbours.mT.contiguous()
        node_count, flat_targets = targets.shape[-1], targets.clip(min=0).flatten(1)
        nodes, is_unused = make_range(node_count, targets), targets < 0
        for column in targets.unbind(dim=1):
            is_unused = is_unused | (column.gather(1, flat_targets).view_as(targets) == nodes)
        # A node receives from those that it lists, and sends to those that do not list it.
        # Unused entries point to a second, zero-filled set of nodes.
        self._senders = targets.where(targets >= 0, node_count).flatten(1)[:, None]
        self._receivers = targets.where(~is_unused, node_count + nodes).flatten(1)[:, None]
        self._sizes = self._sum(targets.new_ones(len(targets), 1, node_count).float())

    def __call__(self, x: Array) -> Array:
        means = self._sum(move_to_device_of(x, self._sizes).mT) / self._sizes
        return move_to_device_of(means.mT, x)

    def _sum(self, x: Array) -> Array:
        """Sum `x` (batch, width, node_count) over each node and its neighbours."""
        xp, (_, width, node_count) = get_namespace(x), x.shape
        senders, receivers = (i.expand(-1, width, -1) for i in (self._senders, self._receivers))
        extended = xp.concat([x, xp.zeros_like(x)], axis=-1)
        received = extended.gather(2, senders).unflatten(2, (-1, node_count)).sum(dim=2)
        sent = x.repeat(1, 1, senders.shape[-1] // node_count)
        return received + extended.scatter_add(2, receivers, sent)[..., :node_count]


def build_problem_graph(graphs: Sequence[Graph], rows: np.ndarray) -> Graph:
    """Build the disjoint union of the subgraphs that sampled problems induce.

    Args:
        graphs: The source of each problem.
        rows: Shape (problem_count, node_count): each problem's rows in its source.

    Returns:
        A graph with one node type, whose relation "metapath_i" joins the pairs that meta-path i of
        their source joins. It has features if all problems share a source.
    """
    first, node_type, relations = graphs[0], graphs[0].target, {}
    no_edges = sparse.csr_array((rows.shape[1],) * 2, dtype=np.float32)
    for path in range(max(len(graph.metapaths) for graph in graphs)):
        blocks = [
            compute_induced_adjacency(graph.operators[path], graph_rows)
            if path < len(graph.metapaths)
            else no_edges
            for graph, graph_rows in zip(graphs, rows, strict=True)
        ]
        relations[Hop(node_type, f"metapath_{path}", node_type)] = sparse.block_diag(blocks, "csr")
    has_features = first.features is not None and all(graph is first for graph in graphs)
    return TransientGraph(
        name=first.name if len(graphs) == 1 else "sampled",
        node_counts={node_type: rows.size},
        relations=relations,
        target=node_type,
        metapaths=tuple((hop,) for hop in relations),
        features=first.features[rows.ravel()] if has_features else None,  # type: ignore[index]
        ids=first.ids[rows[0]] if len(graphs) == 1 else np.arange(rows.size),
    )
