"""Candidate missing edges of one relation, ranked by a model trained on the known edges."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.preprocessing import StandardScaler, normalize

from alenv.graph import Graph, Hop
from alenv.graph.pair_set import LINK, PairEndpoint, PairSet
from alenv.pairs.construction import build_pair_graph, encode_membership
from alenv.pairs.link_scores import build_link_scores, compute_link_features, find_link_candidates
from alenv.pairs.search import Vectors
from alenv.pairs.text_vectors import compute_tf_idf
from alenv.utils.arrays import sample_rows
from alenv.utils.errors import InputError

PRETRAINING_FRACTION = 0.15
"""Known edges that are hidden in each round of pretraining, for the model to recover."""
PRETRAINING_EDGES, MAX_PRETRAINING_ROUNDS = 3000, 5
"""Rounds are repeated until this many edges have been hidden, since small graphs give few."""
MAX_PRETRAINING_PAIRS = 500_000
MIN_EDGES = 10


def build_candidate_graph(
    graph: Graph,
    relation: Hop,
    endpoints: Mapping[str, PairEndpoint],
    candidate_count: int,
    hidden_fraction: float,
    seed: int,
) -> Graph:
    """Build the pair graph of the candidate missing edges of `relation`.

    Args:
        graph: The graph with the known edges. Its node labels are not read.
        relation: A key of `graph.relations`, or its reverse. Its sources are the left ends.
        endpoints: The ids and display columns of each node type.
        candidate_count: Candidates for each left node under each score.
        hidden_fraction: Fraction of the edges to remove first and to use as true labels.
        seed: Seed of the choice of those edges.

    Returns:
        The link graph, which has labels only if `hidden_fraction` is positive.

    Raises:
        InputError: If the relation has too few edges, or no candidate is found.
    """
    is_symmetric = relation.source == relation.destination
    adjacency = sparse.csr_array(graph.adjacency(relation), dtype=np.float32)
    adjacency, hidden = _hide_edges(adjacency, hidden_fraction, is_symmetric, seed)
    if (edge_count := adjacency.nnz // (1 + is_symmetric)) < MIN_EDGES:
        raise InputError(
            f"Finding missing links needs at least {MIN_EDGES} known edges; got {edge_count}."
        )
    others = {hop: m for hop, m in graph.relations.items() if not relation.traverses(hop)}
    other_graph = replace(graph, relations=others)
    left_profiles = _build_profiles(other_graph, relation.source)
    right_profiles = None if is_symmetric else _build_profiles(other_graph, relation.destination)

    def propose_pairs(known: sparse.csr_array) -> tuple[PairSet, np.ndarray]:
        scores = build_link_scores(known, left_profiles, right_profiles)
        rows = find_link_candidates(known, scores, candidate_count, is_symmetric)
        pair_set = PairSet(LINK, endpoints[relation.source], endpoints[relation.destination], *rows)
        return pair_set, compute_link_features(known, scores, *rows, is_symmetric)

    pair_set, features = propose_pairs(adjacency)
    if not len(features):
        raise InputError("No two unlinked nodes share a neighbour or a feature: no candidates.")
    round_count = np.ceil(PRETRAINING_EDGES / (PRETRAINING_FRACTION * edge_count))
    inputs, targets = [], []
    for index in range(int(min(round_count, MAX_PRETRAINING_ROUNDS))):
        known, held_out = _hide_edges(
            adjacency, PRETRAINING_FRACTION, is_symmetric, [seed, index, 1]
        )
        training_pairs, training_features = propose_pairs(known)
        if len(training_features):
            inputs.append(training_features)
            targets.append(np.asarray(encode_membership(training_pairs, held_out).values))
    prior = _predict_log_odds(inputs, targets, features)

    if is_symmetric and (table := pair_set.left.table) is not None:
        pair_set = replace(pair_set, column_pairs=tuple((name, name) for name in table))
    return build_pair_graph(
        pair_set,
        np.column_stack([prior, features]),
        name=f"{graph.name}-links",
        labels=encode_membership(pair_set, hidden) if hidden_fraction else None,
    )


def _hide_edges(
    adjacency: sparse.csr_array, fraction: float, is_symmetric: bool, seed: int | list[int]
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Split the edges at random into the remaining and the hidden ones."""
    hidden = sparse.csr_array(sparse.triu(adjacency) if is_symmetric else adjacency, copy=True)
    hidden.data[np.random.default_rng(seed).permutation(hidden.nnz) >= fraction * hidden.nnz] = 0
    hidden = hidden + hidden.T if is_symmetric else hidden
    hidden.eliminate_zeros()
    return sparse.csr_array(adjacency - hidden), sparse.csr_array(hidden)


def _build_profiles(graph: Graph, node_type: str) -> list[Vectors]:
    """Describe the nodes of one type by their features, and by their neighbours in `graph`."""
    features = graph.features if node_type == graph.target else graph.other_features.get(node_type)
    profiles: list[Vectors] = []
    if features is not None:
        if features.min() >= 0 and (features != 0).sum() < np.prod(features.shape) / 2:
            profiles.append(compute_tf_idf(sparse.csr_array(features), is_sublinear=False))
        else:
            scaler = StandardScaler(with_mean=not sparse.issparse(features))
            profiles.append(normalize(scaler.fit_transform(features)))
    for relation in graph.relations:
        hop = relation if relation.source == node_type else relation.reversed()
        if hop.source == node_type:
            neighbours = graph.adjacency(hop)
            if hop.destination == node_type:
                neighbours = neighbours + sparse.eye_array(neighbours.shape[0], dtype=np.float32)
            profiles.append(compute_tf_idf(sparse.csr_array(neighbours)))
    return profiles


def _predict_log_odds(
    inputs: list[np.ndarray], targets: list[np.ndarray], features: np.ndarray
) -> np.ndarray:
    """Fit boosted trees that tell hidden edges from other candidates, and score `features`."""
    if not sum(part.sum() for part in targets) or all(part.all() for part in targets):
        return np.zeros(len(features))
    rows = sample_rows(sum(map(len, targets)), MAX_PRETRAINING_PAIRS)
    model = HistGradientBoostingClassifier(
        learning_rate=0.06,
        max_iter=120,
        max_leaf_nodes=12,
        l2_regularization=10,
        max_features=0.3,
        early_stopping=False,
        random_state=0,
    )
    model.fit(np.concatenate(inputs)[rows], np.concatenate(targets)[rows])
    return model.decision_function(features)
