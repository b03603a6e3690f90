"""Sentence models against TF-IDF: `python -m benchmarks.text_models TABLE COLUMN MODEL...`.

The table needs a column `label`. Logistic regression on the text alone keeps the graph and
alenv's classifiers out of the comparison.
"""

import argparse
import os
import time

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from alenv import load_graph

LABEL_COUNTS, SEED_COUNT = (50, 200), 20


def embed_texts(texts: pd.DataFrame, model: str | None) -> tuple[np.ndarray, float]:
    """Return the features, and the CPU seconds that they took."""
    edges, start_time = pd.DataFrame({"source": [0], "target": [1]}), time.process_time()
    graph = load_graph(edges, nodes=texts, features=list(texts), text_model=model)
    return np.asarray(graph.features), time.process_time() - start_time


def compute_accuracy(features: np.ndarray, labels: np.ndarray, count: int, seed: int) -> float:
    train_rows, test_rows = np.split(np.random.default_rng(seed).permutation(len(labels)), [count])
    # Models differ in how far apart they put texts, which must not act as a regularisation.
    points = features - features.mean(axis=0)
    points /= np.linalg.norm(points, axis=1).mean()
    model = LogisticRegression(alpha=0.1).fit(points[train_rows], labels[train_rows])
    return model.score(points[test_rows], labels[test_rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table")
    parser.add_argument("column")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--rows", type=int, default=1500, help="the size of a random sample")
    options = parser.parse_args()
    os.environ["ALENV_CACHE_GB"] = "0"
    table = pd.read_csv(options.table).dropna(subset="label")
    table = table.sample(min(options.rows, len(table)), random_state=0, ignore_index=True)
    texts, labels = table[[options.column]], table["label"].to_numpy(str)
    embed_texts(texts[:2], options.models[0])  # Imports are no part of the times.
    print("| Model |", *(f"{count} labels |" for count in LABEL_COUNTS), "CPU seconds |")
    for model in (None, *options.models):
        features, seconds = embed_texts(texts, model)
        scores = [
            [compute_accuracy(features, labels, n, seed) for seed in range(SEED_COUNT)]
            for n in LABEL_COUNTS
        ]
        cells = (f"{100 * np.mean(values):.1f} |" for values in scores)
        print(f"| {model or 'TF-IDF'} |", *cells, f"{seconds:.1f} |", flush=True)


if __name__ == "__main__":
    main()
