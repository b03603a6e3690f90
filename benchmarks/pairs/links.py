"""Missing links found by 500 queries, beside fixed rankings; and the signs of edges."""

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.preprocessing import normalize

import alenv
from benchmarks.formatting import print_table_header, print_table_row
from benchmarks.pairs.simulation import get_data_path, label_until

QUERY_COUNT, BATCH_SIZE, HIDDEN_FRACTION = 500, 10, 0.2


def measure_links(seed_count: int, is_quick: bool) -> None:
    columns = "Data", "alenv", "Without answers", "Fixed rankings", "Ratio"
    print_table_header("Missing links", f"Hidden edges found by {QUERY_COUNT} queries.", *columns)
    for name in ("cora",) if is_quick else ("cora", "citeseer", "lastfm_artists"):
        counts = pd.DataFrame([count_found_links(name, seed) for seed in range(seed_count)]).mean()
        fixed = counts[2:]
        rankings = ", ".join(f"{ranking} {count:.0f}" for ranking, count in fixed.items())
        ratio = f"{counts['alenv'] / fixed.max():.2f}"
        print_table_row(f"`{name}`", *(f"{count:.0f}" for count in counts[:2]), rankings, ratio)


def count_found_links(name: str, seed: int) -> dict[str, int]:
    if is_bipartite := name == "lastfm_artists":
        files = {
            ("user", "plays", "artist"): "user_artist",
            ("user", "friend", "user"): "user_user",
            ("artist", "has", "tag"): "artist_tag",
        }
        edges = {
            key: np.loadtxt(get_data_path(f"pairs/{name}/{stem}.dat.gz"), int, usecols=(0, 1)).T
            for key, stem in files.items()
        }
        relation, features = ("user", "plays", "artist"), None
        sizes = {"user": 0, "artist": 0, "tag": 0}
        for (source, _, destination), rows in edges.items():
            for node_type, end in zip((source, destination), rows, strict=True):
                sizes[node_type] = max(sizes[node_type], end.max() + 1)
    else:
        source_graph, relation = alenv.load_graph(name), ("node", "cites", "node")
        features, sizes = source_graph.features, {"node": source_graph.num_nodes}
        edges = {relation: np.stack(sparse.triu(source_graph.untyped()[0]).nonzero())}
    is_hidden = np.random.default_rng(seed).random(edges[relation].shape[1]) < HIDDEN_FRACTION
    hidden_rows, edges[relation] = edges[relation][:, is_hidden], edges[relation][:, ~is_hidden]
    shape = sizes[relation[0]], sizes[relation[2]]
    known, hidden = (
        sparse.csr_array((np.ones(rows.shape[1], np.float32), rows), shape)
        for rows in (edges[relation], hidden_rows)
    )

    base = alenv.build_graph(sizes, edges, relation[0], features=features, weighted=False)
    graph = alenv.build_link_graph(base, relation[1])
    labels = hidden[graph.pairs["left"].to_numpy(), graph.pairs["right"].to_numpy()] > 0
    learner = alenv.ActiveLearner(graph, task="search", seed=seed)
    counts = {"alenv": 0, "prior": labels[graph.rows(learner.query(QUERY_COUNT))].sum()}
    label_until(learner, labels, QUERY_COUNT, BATCH_SIZE)
    counts["alenv"] = sum(learner.labels.values())

    if is_bipartite:
        items = normalize(known, axis=0)
        rankings = {
            "popularity": np.tile(known.sum(axis=0), (shape[0], 1)),
            "item neighbours": (known @ items.T).toarray() @ items,
        }
    else:
        known, unit_features = known + known.T, normalize(sparse.csr_array(features))
        weights = sparse.diags_array(1 / np.log(known.sum(axis=0).clip(min=2)))
        rankings = {
            "common neighbours": (known @ known).toarray(),
            "Adamic-Adar": (known @ weights @ known).toarray(),
            "feature cosine": (unit_features @ unit_features.T).toarray(),
        }
    for ranking, scores in rankings.items():
        scores = (scores if is_bipartite else np.triu(scores, 1)) * (known.toarray() == 0)
        best = alenv.top(scores.ravel(), QUERY_COUNT, np.random.default_rng(seed))
        counts[ranking] = hidden[np.unravel_index(best, shape)].sum()
    return counts


def measure_edges(seed_count: int, is_quick: bool) -> None:
    columns = "Agent", "Labels", "AUC", "Macro-F1"
    print_table_header("Edge labels", "The signs of `bitcoin_otc`, in percent.", *columns)
    path = get_data_path("wild/bitcoin_otc/ratings.csv.gz")
    graph = alenv.build_edge_graph(path, label_column="sign")
    labels = np.array(graph.classes)[graph.labels]
    for agent in ("default", "random"):
        scores = []
        for seed in range(seed_count):
            learner = alenv.ActiveLearner(graph, agent, classes=graph.classes, seed=seed)
            for count in (100,) if is_quick else (100, 500):
                label_until(learner, labels, count, 25)
                is_unlabelled = ~np.isin(graph.ids, list(learner.labels))
                expected, positive = (
                    graph.labels[is_unlabelled],
                    learner.predict_proba()[is_unlabelled, 1],
                )
                macro_f1 = f1_score(expected, positive > 0.5, average="macro")
                scores.append((count, roc_auc_score(expected, positive), macro_f1))
        for count, row in pd.DataFrame(scores).groupby(0).mean().iterrows():
            print_table_row(f"`{agent}`", count, *(100 * row).round(1))
