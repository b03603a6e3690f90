"""Time and memory of a match graph as its two tables grow."""

import time

import numpy as np
import pandas as pd

import alenv
from alenv.utils.memory import track_peak_memory
from benchmarks.formatting import format_duration, format_size, print_table_header, print_table_row
from benchmarks.pairs.simulation import label_until

VOCABULARY_SIZE = 50_000


def make_tables(row_count: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Generate products with Zipf-distributed words, and a copy with a fifth of them changed."""
    rng = np.random.default_rng(0)
    letters = rng.choice(list("abcdefghijklmnopqrstuvwxyz"), (VOCABULARY_SIZE, 7))
    vocabulary = np.array(list(map("".join, letters)), object)
    frequencies = 1 / np.arange(1, VOCABULARY_SIZE + 1)

    def draw_words() -> np.ndarray:
        return rng.choice(vocabulary, (row_count, 20), p=frequencies / frequencies.sum())

    def make_table(words: np.ndarray, prices: np.ndarray) -> pd.DataFrame:
        spans = {"name": words[:, :6], "brand": words[:, 6:7], "description": words[:, 7:]}
        texts = {name: list(map(" ".join, span)) for name, span in spans.items()}
        return pd.DataFrame({"id": range(row_count), **texts, "price": prices.round(2)})

    words, prices = draw_words(), rng.lognormal(4, 1, row_count)
    changed = np.where(rng.random(words.shape) < 0.2, draw_words(), words)
    return make_table(words, prices), make_table(changed, prices * rng.lognormal(0, 0.1, row_count))


def measure_scale(seed_count: int, is_quick: bool) -> None:
    columns = "Rows in each table", "Candidates", "Recall", "Build", "Round", "Peak memory", "F1"
    print_table_header("Scale", "Times are CPU time.", *columns)
    for row_count in (200,) if is_quick else (10_000, 100_000):
        tables = make_tables(row_count)
        with track_peak_memory() as get_peak_bytes:
            start = time.process_time()
            graph = alenv.build_match_graph(*tables)
            built = time.process_time()
            labels = (graph.pairs["left"] == graph.pairs["right"]).to_numpy()
            learner = alenv.ActiveLearner(graph)
            label_until(learner, labels, 100, 10)
            round_seconds, predicted = (time.process_time() - built) / 10, learner.predict()
            f1 = 2 * (predicted & labels).sum() / (predicted.sum() + row_count)
            print_table_row(
                *(f"{row_count:,}", f"{len(labels):,}", f"{labels.sum() / row_count:.1%}"),
                *map(format_duration, (built - start, round_seconds)),
                *(format_size(get_peak_bytes()), f"{100 * f1:.1f}"),
            )
