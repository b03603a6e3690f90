"""Clusters of matching records, consistent with the answers given."""

from collections import defaultdict
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from alenv.graph import Graph
from alenv.graph.pair_set import MATCH
from alenv.utils.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

VOTE_PER_LINK, MAX_EXPECTED_LINKS = 0.1, 10
"""Two parts of one true cluster have candidate pairs from each record to about ten others. Asking
for this much support from each keeps one wrong pair from joining two large clusters."""


def cluster_records(
    graph: Graph, probabilities: np.ndarray, is_answered: np.ndarray
) -> "pd.DataFrame":
    """Give each record of a match graph a cluster id.

    Pairs are merged in descending order of probability, answers first. A merge is skipped if it
    would join two records whose pair was answered False or, for a predicted pair, if the candidate
    pairs between the two clusters give too little support, sum(p - 1/2). So an answer
    True is left out only where the answers contradict each other.

    Args:
        graph: A graph from `build_match_graph`, with N pairs.
        probabilities: Probability that each pair matches, of shape (N,).
        is_answered: Boolean mask of the pairs whose probability is an answer.

    Returns:
        A frame with one row for each record, including those without a match, and the columns
        `table` (`left` or `right`), `id` and `cluster`. Clusters are numbered from 0.

    Raises:
        InputError: If `graph` is not a match graph, or an array does not have shape (N,).
    """
    import pandas as pd

    pairs = graph.pair_set
    if pairs is None or pairs.kind != MATCH:
        raise InputError(f"cluster_records needs a graph from build_match_graph; got {graph.name}.")
    probabilities, is_answered = np.asarray(probabilities, float), np.asarray(is_answered, bool)
    if not probabilities.shape == is_answered.shape == (graph.num_nodes,):
        raise InputError(
            f"probabilities and is_answered must have shape ({graph.num_nodes},); "
            f"got {probabilities.shape} and {is_answered.shape}."
        )
    sides = {"left": pairs.left} | ({} if pairs.has_one_node_type else {"right": pairs.right})
    frames = [pd.DataFrame({"table": side, "id": end.ids}) for side, end in sides.items()]
    records = pd.concat(frames, ignore_index=True)
    right_offset = len(records) - len(pairs.right.ids)
    endpoints = np.stack([pairs.left_rows, pairs.right_rows + right_offset])
    roots = _merge_records(len(records), endpoints, probabilities, is_answered)
    return records.assign(cluster=pd.factorize(roots)[0])


def _merge_records(
    record_count: int, endpoints: np.ndarray, probabilities: np.ndarray, is_answered: np.ndarray
) -> np.ndarray:
    """Return a representative record of each record's cluster."""
    from scipy.cluster.hierarchy import DisjointSet
    from scipy.sparse.csgraph import connected_components

    is_match = probabilities > 0.5
    matches = sparse.coo_array(
        (probabilities[is_match], endpoints[:, is_match]), (record_count,) * 2
    )
    components = connected_components(matches, directed=False)[1]
    # Only pairs within one component of the matches can affect a merge.
    (relevant,) = np.nonzero(components[endpoints[0]] == components[endpoints[1]])
    relevant = relevant[np.lexsort((-probabilities[relevant], ~is_answered[relevant]))]
    votes = np.where(is_answered & ~is_match, -np.inf, probabilities - 0.5)

    # vote_sums[a][b] is the sum of the votes between the clusters whose roots are a and b.
    vote_sums: dict[int, dict[int, float]] = defaultdict(dict)
    pairs = endpoints[:, relevant].T.tolist()
    for (left, right), vote in zip(pairs, votes[relevant].tolist(), strict=True):
        vote_sums[left][right] = vote_sums[right][left] = vote
    clusters = DisjointSet(vote_sums)
    for (left, right), pair in zip(pairs, relevant, strict=True):
        left, right = clusters[left], clusters[right]
        smaller, larger = sorted(map(clusters.subset_size, (left, right)))
        expected_links = smaller * min(larger, MAX_EXPECTED_LINKS)
        threshold = -np.inf if is_answered[pair] else VOTE_PER_LINK * (expected_links - 1)
        if left == right or not is_match[pair] or vote_sums[left][right] <= threshold:
            continue
        clusters.merge(left, right)
        root, merged = (left, right) if clusters[left] == left else (right, left)
        for other, vote in vote_sums.pop(merged).items():
            del vote_sums[other][merged]
            if other != root:
                total = vote_sums[root].get(other, 0) + vote
                vote_sums[root][other] = vote_sums[other][root] = total
    roots = np.arange(record_count)
    roots[list(clusters)] = [clusters[record] for record in clusters]
    return roots
