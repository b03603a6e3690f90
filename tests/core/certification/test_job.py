import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import alenv
from alenv import ActiveLearner, InputError
from alenv.core.certification.state import GraphIdentity
from alenv.utils.threads import limit_threads
from benchmarks.tasks.simulated_jobs import (
    CONFIDENCE,
    MAX_ERROR,
    NODE_COUNT,
    SCENARIOS,
    LeastSquares,
    create_problem,
    simulate_job,
)

GRAPH, CLASSES, _ = create_problem(0, hard_fraction=0.08)
NAMES = np.array(["a", "b", "c"])[CLASSES]


def create_learner(graph=GRAPH, **settings):
    return ActiveLearner(graph, "random", LeastSquares(), **{"max_error": 0.15} | settings)


def label_until(learner, *stages, labels=NAMES):
    while len(nodes := learner.query(20)) and learner.get_progress().stage not in stages:
        learner.teach(nodes, labels[nodes])
    return learner


def restart(learner, graph=GRAPH, **settings):
    restarted = create_learner(graph, **settings)
    notices = restarted.set_audit_state(json.loads(json.dumps(learner.get_audit_state())))
    restarted.teach(learner.labels, learner.labels.values())
    return restarted, notices


@pytest.fixture(scope="module")
def finished():
    return label_until(create_learner())


def test_bound_fails_no_more_often_than_allowed_in_500_jobs():
    scenarios = list(SCENARIOS.values())
    with limit_threads():  # Otherwise every query sets and restores the thread counts.
        results = [simulate_job(scenarios[seed % len(scenarios)], seed) for seed in range(500)]
    certificates = [result.certificate for result in results if result.certificate]
    assert len(certificates) > 490
    assert max(certificate.error_bound for certificate in certificates) <= MAX_ERROR
    failure_count = sum(result.has_failed for result in results)
    # The scenarios are worst cases, whose rate is near the allowed one. So the upper limit is a
    # binomial quantile, and the lower limit shows that an invalid bound would be noticed.
    assert 20 < failure_count <= stats.binom.ppf(0.95, len(results), 1 - CONFIDENCE)
    assert np.mean([result.label_count for result in results]) < 0.8 * NODE_COUNT


def test_default_classifier_is_certified_with_a_fraction_of_the_labels():
    graph = alenv.load_graph("synthetic", nodes=1500, classes=3, features=16, homophily=0.85)
    learner, stages = ActiveLearner(graph, max_error=0.1), []
    while len(nodes := learner.query(25)):
        assert learner.get_certificate() is None
        learner.teach(nodes, graph.labels[nodes])
        stages.append(learner.get_progress().stage)
        if len(stages) == 2:
            forecast = learner.forecast_label_count()
    certificate = learner.get_certificate()
    assert [*dict.fromkeys(stages)][:2] == ["training", "audit"] and stages[-1] == "done"
    assert (learner.predict() != graph.labels).mean() <= certificate.error_bound <= 0.1
    assert forecast.low <= len(learner.labels) - 50 <= forecast.high
    assert len(learner.labels) < 450 and learner.forecast_label_count() == (0, 0, 0)
    assert certificate.audit_size == learner.is_audit_sample().sum()
    assert f"90% confidence (audit of {certificate.audit_size} " in str(certificate)


def test_forecast_counts_one_label_for_each_group(grouped_problem):
    graph, labels = grouped_problem
    learner = ActiveLearner(graph, max_error=0.08)
    for _ in range(2):
        learner.teach(nodes := learner.query(40), labels[nodes])
    forecast = learner.forecast_label_count()
    while len(nodes := learner.query(30)):
        learner.teach(nodes, labels[nodes])
    assert 0.4 < forecast.value / (len(learner.labels) - 80) < 2


def test_restart_on_shuffled_rows_keeps_certificate_and_predictions(finished):
    order = np.random.default_rng(0).permutation(NODE_COUNT)
    edges = {
        ("row", "link", "row"): np.array(
            next(iter(GRAPH.relations.values()))[order][:, order].nonzero()
        )
    }
    graph = alenv.build_graph({"row": NODE_COUNT}, edges, features=GRAPH.features[order], ids=order)
    restarted, notices = restart(finished, graph)
    assert not notices and not len(restarted.query(5)) and restarted.audit_revision == 0
    assert restarted.get_certificate() == finished.get_certificate()
    assert np.array_equal(restarted.predict(), finished.predict()[order])


def test_predictions_stay_frozen_and_statuses_follow_the_stage():
    learner = create_learner()
    assert set(learner.get_row_statuses()) == {"review"} and learner.get_audit_state() is None
    frozen = label_until(learner, "audit").predict()
    is_unlabelled = label_until(learner).get_row_statuses() == "accepted"
    assert is_unlabelled.sum() == NODE_COUNT - len(learner.labels) > 0
    assert np.array_equal(learner.predict()[is_unlabelled], frozen[is_unlabelled])
    assert np.array_equal(learner.predict()[~is_unlabelled], NAMES[~is_unlabelled])


def test_undo_voids_the_certificate_until_the_labels_return(finished):
    learner, nodes = restart(finished)[0], list(finished.labels)[:30]
    learner.forget(nodes)
    assert learner.get_certificate() is None
    assert set(learner.get_row_statuses(nodes)) == {"review"}
    assert set(learner.query(5)) <= set(nodes)
    learner.teach(nodes, NAMES[nodes])
    assert learner.get_certificate() == finished.get_certificate()


def test_corrected_audit_labels_void_the_certificate(finished):
    learner, samples = restart(finished)[0], np.flatnonzero(finished.is_audit_sample())
    learner.teach(samples, np.roll(NAMES[samples], 1))
    assert learner.get_certificate() is None


def test_outstanding_questions_are_not_repeated_and_noisy_answers_prove_nothing():
    learner = label_until(create_learner(), "audit")
    outstanding = learner.query(10)
    assert learner.is_audit_sample(outstanding).all()
    while learner.is_audit_sample(nodes := learner.query(50, exclude=outstanding)).any():
        assert not set(nodes) & set(outstanding)
        learner.teach(nodes, NAMES[nodes])
    progress = learner.get_progress()
    assert progress.stage == "audit" and progress.audit_size - progress.audit_answered_count == 10
    learner.teach(outstanding, NAMES[outstanding], by="model")
    assert learner.get_progress() == progress


def test_skipped_samples_count_as_errors(finished):
    samples = np.flatnonzero(finished.is_audit_sample())[:15]
    skipped, wrong = restart(finished)[0], restart(finished)[0]
    skipped.forget(samples)
    skipped.skip(samples)
    frozen = skipped.predict(samples)
    wrong.teach(samples, np.where(frozen == "a", "b", "a"))
    assert skipped.get_progress().audit_skipped_count == 15
    assert skipped.get_progress().error_bound >= wrong.get_progress().error_bound > 0.15
    assert not set(skipped.query(NODE_COUNT)) & set(samples)


def test_too_many_skips_block_the_job_until_they_are_reopened():
    learner = create_learner()
    learner.skip(range(100))
    assert learner.get_progress().stage == "blocked" and not len(learner.query(5))
    learner.unskip(range(90))
    assert len(learner.query(5)) == 5 and learner.skipped == list(range(90, 100))


def test_changed_graph_voids_the_audit_and_the_next_pays_a_smaller_share(finished):
    features = np.array(GRAPH.features)
    features[7] += 1
    learner, notices = restart(finished, replace(GRAPH, features=features))
    assert "graph has changed" in notices[0] and learner.get_certificate() is None
    state = label_until(learner).get_audit_state()
    sample_size, tolerated = state["looks"][0]
    errors = state["error_limit"] + tolerated + 1
    distribution = stats.hypergeom(len(state["node_ranks"]), errors, sample_size)
    assert state["audit_count"] == 2
    assert distribution.cdf(tolerated) <= 0.0025
    assert learner.is_audit_sample()[finished.is_audit_sample()].all()


@pytest.mark.parametrize("convert", [np.array, sparse.csr_array])
def test_fingerprint_detects_exchanged_categories_and_ignores_the_column_order(convert):
    def compute_fingerprint(categories, columns, scale=1.0):
        features = scale * np.eye(3, dtype=np.float32)[categories][:, columns]
        return GraphIdentity(replace(GRAPH, features=convert(features))).fingerprint

    exchanged, first = CLASSES.copy(), [np.argmax(code == CLASSES) for code in (0, 1)]
    exchanged[first] = 1, 0
    expected = compute_fingerprint(CLASSES, [0, 1, 2])
    assert compute_fingerprint(CLASSES, [2, 0, 1], scale=1 + 1e-6) == expected
    assert compute_fingerprint(exchanged, [0, 1, 2]) != expected


def test_unlucky_sample_is_extended_instead_of_reviewing_most_rows():
    graph = alenv.load_graph("synthetic", nodes=3000, classes=2, features=4, seed=0)
    labels = (graph.features[:, 0] > np.median(graph.features[:, 0])).astype(int)
    learner = ActiveLearner(graph, "random", LeastSquares(200), max_error=0.1)
    learner.teach(range(300), labels[:300])
    samples, labels = learner.query(3000), learner.predict()
    state = learner.get_audit_state()
    (first_size, tolerated), (second_size, _) = state["looks"]
    # The only errors are the most confident samples, one more than the first look tolerates.
    wrong = samples[np.argsort(state["draws"][:first_size])[-tolerated - 1 :]]
    labels[wrong] = 1 - labels[wrong]
    learner.teach(samples, labels[samples])
    assert learner.get_certificate() is None
    assert learner.forecast_label_count().value < 500
    assert learner.is_audit_sample(learner.query(1)).all() and learner.audit_revision == 2
    restarted, notices = restart(learner, graph, max_error=0.1)
    certificate = label_until(restarted, labels=labels).get_certificate()
    assert not notices and restarted.get_audit_state()["audit_count"] == 1
    assert certificate.audit_size == second_size == restarted.is_audit_sample().sum()
    assert len(restarted.labels) <= 300 + second_size


def test_stricter_settings_void_what_no_longer_holds(finished):
    learner, notices = restart(finished, confidence=0.99)
    assert "too small" in notices[0] and learner.get_certificate() is None
    learner, notices = restart(finished, max_error=0.05)
    assert not notices and learner.get_certificate() is None
    assert label_until(learner).get_certificate().error_bound <= 0.05


def test_bad_frozen_predictions_are_replaced_by_a_new_audit():
    graph = alenv.load_graph("synthetic", nodes=3000, classes=2, features=4, seed=0)
    labels = (graph.features[:, 0] > np.median(graph.features[:, 0])).astype(int)
    learner = ActiveLearner(graph, "random", LeastSquares(200), max_error=0.1)
    learner.teach(range(40), 1 - labels[:40])
    assert len(learner.query(1)) and learner.audit_revision == 1
    learner.teach(range(40), labels[:40])
    assert label_until(learner, labels=labels).get_audit_state()["audit_count"] > 1
    assert len(learner.labels) < 1000 and (learner.predict() != labels).mean() <= 0.1


def test_renamed_class_keeps_the_certificate_and_an_unknown_class_is_not_accepted(finished):
    learner = restart(finished)[0]
    learner.rename_class("a", "z")
    assert learner.audit_revision == 1
    assert learner.get_certificate() == finished.get_certificate()
    assert np.array_equal(learner.predict() == "z", finished.predict() == "a")
    learner.set_audit_state(finished.get_audit_state())
    assert learner.get_certificate() is None and "a" not in learner.predict()


def test_tiny_graph_is_certified_by_labelling_enough_rows():
    graph = alenv.load_graph("synthetic", nodes=12, classes=2, features=2)
    learner = label_until(create_learner(graph, max_error=0.01), labels=graph.labels)
    assert learner.get_certificate() == alenv.Certificate(0, 0.9, 0) and len(learner.labels) == 12


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_error": 5}, "max_error must be a fraction"),
        ({"max_error": float("nan")}, "max_error must be a fraction"),
        ({"max_error": 0.05, "confidence": 1.0}, "confidence must be a fraction"),
        ({"max_error": 0.05, "task": "regression"}, "classify or multi-label"),
        ({"max_error": 0.05, "task": "search(positive=1)"}, "classify or multi-label"),
        ({"max_error": 0.05}, "at least one label"),
        ({}, "created with max_error"),
    ],
)
def test_invalid_use_is_refused(small_graph, settings, message):
    with pytest.raises(InputError, match=message):
        ActiveLearner(small_graph, **settings).forecast_label_count()


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("format", 2),
        ("draws", [0, 0]),
        ("draws", []),
        ("draws", [NODE_COUNT]),
        ("looks", [[5, 1], [4, 3]]),
        ("looks", [[5]]),
        ("look_index", 2),
        ("node_ranks", None),
        ("label_keys", ["a"]),
        ("error_limit", -1),
        ("error_probabilities", [0.5]),
    ],
)
def test_corrupt_state_is_refused(finished, field, value):
    with pytest.raises(InputError, match=field):
        create_learner().set_audit_state(finished.get_audit_state() | {field: value})


def test_pairs_are_certified_by_precision_and_recall():
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("abcdefghijklmnop"), 5)) for _ in range(60)]
    names = [rng.choice(words, 4) for _ in range(150)]
    left = pd.DataFrame({"id": range(150), "name": [" ".join(name) for name in names]})
    right = left.assign(name=[" ".join([*name[:3], rng.choice(words)]) for name in names])
    graph = alenv.build_match_graph(left, right, matches=pd.DataFrame({"a": left.id, "b": left.id}))
    truth, learner = graph.labels == 1, ActiveLearner(graph, max_error=0.1)
    while len(nodes := learner.query(40)):
        learner.teach(nodes, truth[graph.rows(nodes)])
    certificate, estimate = learner.get_certificate(), learner.estimate()
    predicted = learner.predict()
    precision, recall = ((predicted & truth).sum() / mask.sum() for mask in (predicted, truth))
    assert certificate.metric == "precision and recall" and "candidate pairs" in str(certificate)
    assert min(precision, recall) >= 1 - certificate.error_bound >= 0.9
    # The error limit is a fraction of the matches, not of all candidates.
    assert learner.get_audit_state()["error_limit"] <= 0.1 * truth.sum()
    assert len(learner.labels) < 0.7 * graph.num_nodes
    assert estimate.metric == "precision" and estimate.low <= precision <= estimate.high
    assert estimate.recall.low <= recall <= estimate.recall.high
