from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import average_precision_score, r2_score, recall_score

import alenv
from alenv.core.estimators import compute_wilson_interval

EXAMPLE_DIRECTORY = Path(__file__).parents[2] / "examples/labelling"


def build_noisy_graph(rng, labels, std):
    count = len(labels)
    points = rng.normal(size=(labels.max() + 1, 60))[labels] + std * rng.normal(size=(count, 60))
    edges = {("n", "e", "n"): rng.integers(count, size=(2, count))}
    return alenv.build_graph({"n": count}, edges, features=points)


def test_wilson_interval_matches_scipy():
    expected = stats.binomtest(17, 20).proportion_ci(0.9, "wilson")
    assert compute_wilson_interval(17 / 20, 20) == pytest.approx(tuple(expected))


def measure_accuracy(learner, labels):
    return (learner.predict(refine=False) == labels)[learner.view.mask].mean()


def test_interval_coverage_on_easy_hard_and_many_class_graphs():
    covered, errors = [], []
    for seed, (classes, std) in enumerate([(2, 3), (2, 12), (4, 4), (4, 30), (40, 2), (40, 4)]):
        rng = np.random.default_rng(seed)
        labels = rng.integers(classes, size=500)
        learner = alenv.ActiveLearner(build_noisy_graph(rng, labels, std))
        for batch_size in (20, 30, 70):
            learner.teach(nodes := learner.query(batch_size), labels[nodes])
            if batch_size > 20:
                truth, estimate = measure_accuracy(learner, labels), learner.estimate()
                covered.append(estimate.low <= truth <= estimate.high)
                errors.append(abs(estimate.value - truth))
    assert np.mean(covered) >= 0.8
    assert np.mean(errors) < 0.08


def test_interval_covers_on_grouped_rows_when_it_first_reads_95_percent(grouped_problem):
    graph, labels = grouped_problem
    learner, covered = alenv.ActiveLearner(graph), []
    # Few groups have many labels, which predict each other.
    learner.teach(range(150), labels[:150])
    for _ in range(8):
        estimate, accuracy = learner.estimate(), measure_accuracy(learner, labels)
        covered.append(estimate.low <= accuracy)
        if estimate.value >= 0.95:
            break
        learner.teach(nodes := learner.query(30), labels[nodes])
    assert estimate.value >= 0.95 and accuracy > 0.9
    assert covered[0] and covered[-1]


def test_lower_limit_covers_random_label_noise_on_separable_clusters():
    covered = []
    for rng in map(np.random.default_rng, range(5)):
        clusters = rng.integers(4, size=1000)
        labels = (clusters + (rng.random(1000) < 0.1) * rng.integers(1, 4, 1000)) % 4
        learner = alenv.ActiveLearner(build_noisy_graph(rng, clusters, 0.5))
        for _ in range(3):
            learner.teach(nodes := learner.query(90), labels[nodes])
        covered.append(learner.estimate().low <= measure_accuracy(learner, labels))
    assert sum(covered) >= 4


def test_duplicate_rows_count_once():
    rng = np.random.default_rng(0)
    records = np.append(np.arange(500), np.arange(40).repeat(2))
    labels, features = rng.integers(2, size=500)[records], rng.normal(size=(500, 20))[records]
    edges = {("n", "e", "n"): rng.integers(len(records), size=(2, len(records)))}
    learner = alenv.ActiveLearner(alenv.build_graph({"n": len(records)}, edges, features=features))
    learner.teach(nodes := np.flatnonzero(records < 40), labels[nodes])
    estimate = learner.estimate()
    assert estimate.sample_size == 40
    assert estimate.low <= measure_accuracy(learner, labels) and estimate.value < 0.7


def test_sorted_and_shuffled_labels_give_equal_estimates():
    rng = np.random.default_rng(0)
    labels = rng.integers(10, size=1200)
    graph, estimate = build_noisy_graph(rng, labels, 2.5), []
    for nodes in (np.arange(100), np.argsort(labels[:100])):
        learner = alenv.ActiveLearner(graph)
        learner.teach(nodes, labels[nodes])
        estimate.append(learner.estimate())
    assert estimate[1].value == pytest.approx(estimate[0].value, abs=0.01)
    assert estimate[1].low == pytest.approx(estimate[0].low, abs=0.02)


def test_recall_reveals_a_missed_minority_class():
    rng = np.random.default_rng(0)
    labels = (rng.random(1500) < 0.05).astype(int)
    learner = alenv.ActiveLearner(build_noisy_graph(rng, labels, 100), classes=[1, 0, 2])
    learner.teach(range(200), labels[:200])
    estimate = learner.estimate()
    recalls = recall_score(labels[200:], learner.predict()[200:], average=None)
    assert list(estimate.recalls) == [1, 0, 2]
    assert [estimate.recalls[0], estimate.recalls[1]] == pytest.approx(recalls, abs=0.05)
    assert estimate.recalls[1] < 0.1
    assert estimate.majority == pytest.approx(0.95, abs=0.04)
    assert estimate.value == pytest.approx(estimate.majority, abs=0.01)


def test_classifier_without_loo_predictions_is_cross_validated(small_graph):
    labels = np.random.default_rng(0).permutation(small_graph.labels)
    learner = alenv.ActiveLearner(small_graph, classifier="sgc(weight_decay=1e-6)")
    learner.teach(range(80), labels[:80])
    assert learner.predict_proba()[80:].max(axis=1).mean() > 0.55
    estimate = learner.estimate()
    assert estimate.low < (learner.predict() == labels)[80:].mean() < estimate.high < 0.55


@pytest.mark.parametrize("task", ["regression", "multi-label"])
def test_regression_and_multi_label_use_their_own_metric(small_graph, task):
    rng = np.random.default_rng(0)
    values = small_graph.labels + rng.normal(size=300) / 2
    flags = np.stack([values > 0.5, values > 1.5], axis=1)
    learner = alenv.ActiveLearner(small_graph, task=task)
    if task == "regression":
        learner.teach(range(120), values[:120])
        truth = r2_score(values[120:], learner.predict()[120:])
    else:
        learner.teach(range(120), [np.flatnonzero(row).tolist() for row in flags[:120]])
        truth = average_precision_score(flags[120:], learner.predict_proba()[120:], average="micro")
    estimate = learner.estimate()
    assert estimate.majority < estimate.low < truth < estimate.high


def test_estimate_requires_a_label_and_is_wide_with_one(small_graph):
    learner = alenv.ActiveLearner(small_graph)
    with pytest.raises(alenv.InputError, match="at least one label"):
        learner.estimate()
    learner.teach([0], ["a"])
    assert learner.estimate().low < 0.4


def test_lone_noisy_answers_are_not_evidence(small_graph):
    labels, learner = small_graph.labels, alenv.ActiveLearner(small_graph)
    learner.teach(range(150), (labels[:150] + 1) % 3, by="model")
    assert (learner.predict() == labels)[200:].mean() < 0.2
    assert learner.estimate().low < 0.25
    learner.teach(range(150, 170), labels[150:170])
    estimate = learner.estimate()
    assert estimate.low < (learner.predict() == labels)[170:].mean() < estimate.high


@pytest.mark.parametrize("label_count", [30, 200])
def test_declared_class_without_labels_lowers_the_estimate(label_count):
    rng = np.random.default_rng(0)
    labels = rng.integers(4, size=800)
    learner = alenv.ActiveLearner(build_noisy_graph(rng, labels, 1), classes=range(4))
    nodes = np.flatnonzero(labels < 3)[:label_count]
    learner.teach(nodes, labels[nodes])
    estimate = learner.estimate()
    assert estimate.low <= measure_accuracy(learner, labels) < 0.76 and estimate.value < 0.85
    assert estimate.recalls[3] < 0.05 and estimate.recall_intervals[3][0] == 0


def test_declared_class_lowers_the_estimate_on_weak_evidence():
    graph, estimates = alenv.load_graph(EXAMPLE_DIRECTORY / "library"), []
    answers = pd.read_csv(EXAMPLE_DIRECTORY / "answers.csv", dtype=str).set_index("node").label
    initial_labels = answers[answers != "sailing"][:30]
    for classes in set(initial_labels), set(answers):
        learner = alenv.ActiveLearner(graph, classes=sorted(classes))
        learner.teach(initial_labels.index, initial_labels)
        estimates.append(learner.estimate())
    assert estimates[1].value < estimates[0].value - 0.04 and estimates[1].low < 0.59


def test_declared_class_that_does_not_occur_costs_little():
    values = []
    for rng in map(np.random.default_rng, range(3)):
        labels = rng.integers(3, size=500)
        learner = alenv.ActiveLearner(build_noisy_graph(rng, labels, 1), classes=range(4))
        learner.teach(range(200), labels[:200])
        values.append(learner.estimate().value)
    assert np.median(values) > 0.95


@pytest.mark.parametrize("purity", [0.6, 0])
def test_first_queries_on_mixed_clusters_do_not_inflate_the_interval(purity):
    is_too_high = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        clusters = rng.integers(4, size=250)
        labels = np.where(rng.random(250) < purity, clusters, rng.integers(4, size=250))
        learner = alenv.ActiveLearner(build_noisy_graph(rng, clusters, 0.3))
        for _ in range(2):
            learner.teach(nodes := learner.query(10), labels[nodes])
            is_too_high.append(learner.estimate().low > measure_accuracy(learner, labels))
    assert np.mean(is_too_high) <= 0.1


def test_recall_intervals_cover_and_narrow_with_more_labels():
    covered, widths = [], {}
    for seed, count in product(range(2), (40, 200)):
        rng = np.random.default_rng(seed)
        labels = rng.choice(4, 1000, p=[0.5, 0.25, 0.15, 0.1])
        learner = alenv.ActiveLearner(build_noisy_graph(rng, labels, 4), classes=range(4))
        learner.teach(range(count), labels[:count])
        recalls = recall_score(labels[count:], learner.predict(refine=False)[count:], average=None)
        low, high = np.transpose([*learner.estimate().recall_intervals.values()])
        covered.append((low <= recalls) & (recalls <= high))
        widths[count] = (high - low).mean()
    assert np.mean(covered) >= 0.8 and widths[200] < min(widths[40], 0.45)


def test_nodes_with_several_annotators_are_evidence(small_graph):
    rng = np.random.default_rng(0)
    values = small_graph.labels + rng.normal(size=300) / 2
    learner = alenv.ActiveLearner(small_graph, task="regression")
    learner.teach(range(100), values[:100] + rng.normal(size=100) / 10, by="first")
    with pytest.raises(alenv.InputError, match="two annotators"):
        learner.estimate()
    learner.teach(range(100), values[:100] + rng.normal(size=100) / 10, by="second")
    estimate = learner.estimate()
    assert estimate.sample_size == 100
    assert estimate.low < r2_score(values[100:], learner.predict()[100:]) < estimate.high


def test_estimate_for_a_subset_follows_its_difficulty(small_graph):
    learner = alenv.ActiveLearner(small_graph)
    learner.teach(range(60), small_graph.labels[:60])
    hard, easy = np.split(60 + learner.predict_proba()[60:].max(axis=1).argsort(), 2)
    assert learner.estimate(hard).value < learner.estimate().value < learner.estimate(easy).value
    with pytest.raises(alenv.InputError, match="unlabelled node"):
        learner.estimate(range(60))
