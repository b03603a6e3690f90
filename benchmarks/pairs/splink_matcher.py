"""Splink's Fellegi-Sunter model, on the candidates and answers of a match graph."""

from collections.abc import Callable
from copy import deepcopy

import numpy as np
import pandas as pd
from sklearn.metrics import precision_recall_curve
from splink import DuckDBAPI, Linker, SettingsCreator, comparison_level_library, comparison_library

import alenv


def make_splink_matcher(graph: alenv.Graph) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function from a mask of answered candidates to the predicted matches."""
    pairs, labels, api = graph.pair_set, graph.labels == 1, DuckDBAPI()
    names = [f"c{index}" for index in range(len(pairs.column_pairs))]
    tables = []
    sides = (pairs.left, pairs.left_rows), (pairs.right, pairs.right_rows)
    for side, (end, rows) in enumerate(sides):
        table = end.table[[columns[side] for columns in pairs.column_pairs]].set_axis(names, axis=1)
        table = table.astype("string").assign(unique_id=np.arange(len(table)))
        table["candidates"] = pd.Series(np.arange(len(rows))).groupby(rows).agg(list)
        table = table.dropna(subset="candidates")
        tables.append(api.register(table, dataset_display_name="ab"[side]))

    def compare_words(name: str) -> comparison_library.CustomComparison:
        left, right = (f"list_distinct(string_split({name}_{side}, ' '))" for side in "lr")
        dice = f"2 * len(list_intersect({left}, {right})) / (len({left}) + len({right}))"
        levels = comparison_level_library
        return comparison_library.CustomComparison(
            [
                levels.NullLevel(name),
                levels.ExactMatchLevel(name),
                *(levels.CustomLevel(f"{dice} >= {limit}") for limit in (0.8, 0.6, 0.4, 0.2)),
                levels.CustomLevel(f"jaro_winkler_similarity({name}_l, {name}_r) >= 0.8"),
                levels.ElseLevel(),
            ],
            name,
        )

    rule = {"blocking_rule": "l.candidates = r.candidates", "arrays_to_explode": ["candidates"]}
    settings = SettingsCreator("link_only", list(map(compare_words, names)), [rule])
    linker = Linker(tables, settings, log_level="CRITICAL")
    linker.training.estimate_u_using_random_sampling(max_pairs=5e4, seed=0)
    untrained = linker.misc.save_model_to_json()

    def predict_matches(is_answered: np.ndarray) -> np.ndarray:
        """Fit the m probabilities on the answers. Splink is given its best threshold for free."""
        linker = Linker(tables, deepcopy(untrained), log_level="CRITICAL")
        keys = pd.DataFrame({"unique_id_l": pairs.left_rows, "unique_id_r": pairs.right_rows})
        positives = keys[is_answered & labels].assign(source_dataset_l="a", source_dataset_r="b")
        linker.training.estimate_m_from_pairwise_labels(api.register(positives))
        scored = linker.inference.predict().as_pandas_dataframe()
        weights = keys.merge(scored, how="left")["match_weight"].to_numpy()
        precision, recall, thresholds = precision_recall_curve(
            labels[~is_answered], weights[~is_answered]
        )
        threshold = thresholds[(precision * recall / (precision + recall + 1e-9))[:-1].argmax()]
        return np.where(is_answered, labels, weights >= threshold)

    return predict_matches
