import gymnasium
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

import alenv
from alenv.classifiers.pairs import fit_logistic
from alenv.datasets import load_source


def test_candidates_hold_the_matches_and_are_a_small_part_of_all_pairs(records, match_graph):
    left, right, matches = records
    pairs = list(match_graph.pairs.itertuples(index=False, name=None))
    true_pairs = set(matches.itertuples(index=False, name=None))
    assert [pair in true_pairs for pair in pairs] == match_graph.labels.tolist()
    assert true_pairs <= set(pairs) and len(set(pairs)) == len(pairs) < len(left) * len(right) / 5
    assert match_graph.classes == (False, True)


def test_columns_are_paired_by_name_and_by_content(records, match_graph):
    assert match_graph.pair_set.column_pairs == (("name", "Title"), ("price", "PRICE"))
    explicit = alenv.build_match_graph(*records[:2], columns={"name": "PRICE"})
    assert explicit.pair_set.column_pairs == (("name", "PRICE"),)


def test_true_matches_do_not_reach_the_features(records, match_graph):
    assert alenv.build_match_graph(*records[:2]).fingerprint == match_graph.fingerprint


def test_labels_improve_on_the_prior_and_on_random_queries(record_factory, run_labelling):
    scores = []
    for seed in range(3):
        left, right, matches = record_factory(120, seed)
        graph = alenv.build_match_graph(left, right, matches=matches)
        predictions = [
            run_labelling(graph, 40, agent=name).predict() for name in ("default", "random")
        ]
        scores.append([f1_score(graph.labels, p) for p in (*predictions, graph.features[:, 0] > 0)])
    selected, random, prior = np.mean(scores, axis=0)
    assert selected > max(random, prior) + 0.05


def test_files_give_the_graph_of_their_frames(records, match_graph, tmp_path):
    paths = [tmp_path / name for name in ("a.csv", "b.csv", "matches.csv")]
    for frame, path, separator in zip(records, paths, ";\t,", strict=True):
        frame.to_csv(path, sep=separator, decimal="," if separator == ";" else ".", index=False)
    result = load_source(paths[0], pairs="match", right=paths[1], matches=paths[2])
    assert result.graph.fingerprint == match_graph.fingerprint
    assert result.graph.ids.tolist() == match_graph.ids.tolist()
    assert result.graph.labels.tolist() == match_graph.labels.tolist()
    assert "96 of the 96 true pairs" in result.table_descriptions[-1]


def test_duplicates_within_one_table_are_clustered(records, run_labelling):
    left, right, matches = records
    table = pd.concat([left, right.set_axis(left.columns, axis=1)]).astype({"id": str})
    graph = alenv.build_match_graph(table, matches=matches)
    assert (graph.pair_set.left_rows < graph.pair_set.right_rows).all()
    learner = run_labelling(graph, 60)
    is_answered = np.isin(graph.ids, list(learner.labels))
    clusters = alenv.cluster_records(graph, learner.predict_proba()[:, 1], is_answered)
    entities = clusters["id"].str.removeprefix("r").to_numpy()
    same_cluster = np.equal.outer(*[clusters["cluster"].to_numpy()] * 2)
    upper = np.triu_indices(len(table), 1)
    assert f1_score(np.equal.outer(entities, entities)[upper], same_cluster[upper]) > 0.8


@given(seed=st.integers(0, 999))
def test_clusters_agree_with_consistent_answers_whatever_is_predicted(match_graph, seed):
    rng, pairs = np.random.default_rng(seed), match_graph.pairs
    is_answered = rng.random(len(pairs)) < 0.3
    probabilities = np.where(is_answered, match_graph.labels, rng.random(len(pairs)) ** 0.3)
    clusters = alenv.cluster_records(match_graph, probabilities, is_answered)
    cluster_of = clusters.set_index("id")["cluster"]
    is_joined = cluster_of[pairs["left"]].to_numpy() == cluster_of[pairs["right"]].to_numpy()
    np.testing.assert_array_equal(is_joined[is_answered], match_graph.labels[is_answered])
    assert is_joined[~is_answered].any() and len(clusters) == 120 + 96


def test_ids_that_contain_the_separator_stay_distinct():
    left = pd.DataFrame({"id": ["a~b", "a"], "name": ["red chair", "red chairs"]})
    right = pd.DataFrame({"id": ["c", "b~c"], "name": ["red chair", "a red chair"]})
    assert len(set(alenv.build_match_graph(left, right).ids)) == 4


@pytest.mark.parametrize(
    ("left", "options", "message"),
    [
        ({"id": [1, 1], "name": ["ab", "cd"]}, {}, "record 2 repeats the id '1'"),
        ({"id": [1, None], "name": ["ab", "cd"]}, {}, "record 2 has no id"),
        ({}, {}, "no values to compare"),
        ({"id": [1, 2]}, {}, "no values to compare"),
        ({"name": ["zzzz", "yyyy"]}, {}, "No two records share"),
        ({"name": ["ab", "cd"]}, {"columns": {"nam": "name"}}, "Did you mean 'name'"),
        ({"name": ["ab", "cd"]}, {"matches": pd.DataFrame([[0, 7]])}, "id '7', which the right"),
    ],
)
def test_invalid_records_raise_an_error_that_names_the_cause(left, options, message):
    with pytest.raises(alenv.InputError, match=message):
        alenv.build_match_graph(pd.DataFrame(left), pd.DataFrame({"name": ["ab"]}), **options)


def test_logistic_fit_equals_scikit_learn():
    rng = np.random.default_rng(0)
    inputs, weights = rng.standard_normal((80, 5)), rng.uniform(0.5, 2, 80)
    targets = inputs[:, 0] + rng.standard_normal(80) > 0
    expected = LogisticRegression(alpha=0.25, fit_intercept=False, tol=1e-8)
    expected.fit(inputs, targets, weights)
    actual = fit_logistic(inputs, targets * 1.0, weights, np.zeros(5), np.full(5, 2.0))
    np.testing.assert_allclose(actual.mean, expected.coef_[0], atol=1e-3)


@pytest.mark.parametrize("name", ["variance", "coreset", "badge", "doctor", "age", "pretrained"])
def test_agents_run_on_pairs_in_the_environment(match_graph, name):
    env = gymnasium.make("alenv/BatchActiveLearning-v0", graph=match_graph, budget=25)
    *_, last = alenv.rollout(env, alenv.make_agent(name), seed=0)
    assert (last.info["labels"], last.info["replaced"]) == (25, 0)


def test_pair_graphs_are_sources_and_targets_of_training(match_graph):
    settings = {"budget": 14, "workers": 1}
    agent = alenv.train("evolution", match_graph, episodes=2, **settings)
    results = alenv.evaluate([agent, "default"], match_graph, seeds=2, **settings)
    assert not results.attrs["failures"] and results["agent"].nunique() == 2
    assert results.query("labels == 14")["macro_f1"].min() > 0.6


def test_text_model_adds_a_similarity_that_sees_synonyms(monkeypatch):
    meanings = {"sofa": 0, "couch": 0, "lamp": 1, "light": 1}

    def encode(texts):
        return np.eye(2)[[meanings[text.split()[1]] for text in texts]]

    monkeypatch.setattr("alenv.pairs.loading.TextModel", lambda name: encode)
    left, right = (
        pd.DataFrame({"name": n}) for n in (["red sofa", "red lamp"], ["red couch", "red light"])
    )
    expected = np.array([1, 0, 0, 1], np.float32)
    for text_model, is_present in ((None, False), ("stub", True)):
        features = alenv.build_match_graph(left, right, text_model=text_model).features
        assert any((column == expected).all() for column in features.T) == is_present


def test_one_wrong_pair_does_not_join_two_large_clusters():
    names = ["red kettle"] * 11 + ["blue toaster"] * 11 + ["red kettle blue toaster"]
    graph = alenv.build_match_graph(pd.DataFrame({"name": names}))
    left, right = (graph.pairs[side].to_numpy() for side in ("left", "right"))
    is_within = (left < 11) == ((right < 11) | (right == 22))
    probabilities = np.where(is_within, 0.95, 0.5)
    probabilities[np.flatnonzero(~is_within)[0]] = 0.9
    clusters = alenv.cluster_records(graph, probabilities, np.zeros(len(left), bool))
    assert clusters["cluster"].tolist() == [0] * 11 + [1] * 11 + [0]
