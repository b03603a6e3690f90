"""F1 of matching over all pairs of records, beside Splink on the same candidates and answers."""

import numpy as np
import pandas as pd

import alenv
from benchmarks.formatting import print_table_header, print_table_row
from benchmarks.pairs.simulation import get_data_path, label_until
from benchmarks.pairs.splink_matcher import make_splink_matcher

LABEL_COUNTS, BATCH_SIZE = (50, 100, 300, 900), 10
TWO_TABLES = ("abt_buy", "amazon_google", "dblp_acm")


def measure_matching(seed_count: int, is_quick: bool) -> None:
    label_counts = LABEL_COUNTS[:1] if is_quick else LABEL_COUNTS
    columns = ["Data", "Candidates", "Recall", "Method", *(f"{n} labels" for n in label_counts)]
    print_table_header("Matching", "F1 in percent over all pairs of records.", *columns)
    for name in TWO_TABLES[:1] if is_quick else (*TWO_TABLES, "cora_dedup"):
        directory = get_data_path("pairs") / name
        if name in TWO_TABLES:
            tables = [directory / f"table{side}.csv.gz" for side in "AB"]
            matches = pd.read_csv(directory / "matches.csv.gz", header=None)
        else:
            tables = [directory / "cora.csv.gz"]
            matches = pd.read_csv(directory / "cora_gt.csv.gz", header=None, sep="|")
        graph = alenv.build_match_graph(*tables, matches=matches)
        labels, scores = graph.labels == 1, []
        predict_with_splink = make_splink_matcher(graph)
        for seed in range(seed_count):
            learner = alenv.ActiveLearner(graph, seed=seed)
            for count in label_counts:
                label_until(learner, labels, count, BATCH_SIZE)
                is_answered = np.isin(graph.ids, list(learner.labels))
                predictions = {"alenv": learner.predict()}
                if seed == 0:  # Splink is deterministic given the answers, and slow.
                    predictions["Splink"] = predict_with_splink(is_answered)
                for method, predicted in predictions.items():
                    f1 = 2 * (predicted & labels).sum() / (predicted.sum() + len(matches))
                    scores.append((method, count, f1))
                clusters = alenv.cluster_records(graph, learner.predict_proba()[:, 1], is_answered)
                scores.append(("alenv, clusters", count, compute_cluster_f1(clusters, matches)))
        means = pd.DataFrame(scores).pivot_table(2, 0, 1, sort=False)
        for method, row in means.iterrows():
            recall = f"{labels.sum() / len(matches):.1%}"
            print_table_row(f"`{name}`", f"{len(labels):,}", recall, method, *(100 * row).round(1))


def compute_cluster_f1(clusters: pd.DataFrame, matches: pd.DataFrame) -> float:
    """Score every pair of records in one cluster as a predicted match."""
    sides = [rows.astype({"id": int}) for _, rows in clusters.groupby("table")]
    pairs = sides[0].merge(sides[-1], on="cluster")[["id_x", "id_y"]].to_numpy()
    expected = matches.to_numpy()
    if len(sides) == 1:
        pairs, expected = pairs[pairs[:, 0] < pairs[:, 1]], np.sort(expected)
    hits = set(map(tuple, pairs)) & set(map(tuple, expected))
    return 2 * len(hits) / (len(pairs) + len(expected))
