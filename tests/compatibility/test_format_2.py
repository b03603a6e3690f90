"""Checkpoints, results and behaviour of version 0.2.0, stored in `format_2/`."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

import alenv
from alenv.experiments import read_results, summarise

FIXTURES = Path(__file__).parent / "format_2"
TARGET = "synthetic(nodes=120, classes=3, features=8, seed=1)"
CHECKPOINTS = sorted(path.name for path in FIXTURES.glob("checkpoints/*"))
QUERIES = json.loads((FIXTURES / "queries.json").read_text())
PREDICTIONS = load_file(FIXTURES / "predictions.safetensors")


def collect_queries(name, classifier):
    agent = alenv.make_agent(FIXTURES / "checkpoints" / name if name in CHECKPOINTS else name)
    env = gymnasium.make(
        "alenv/BatchActiveLearning-v0",
        graph=TARGET,
        classifier=classifier,
        task=agent.tasks[0] if agent.tasks else "classify",
        oracle=agent.oracle or "perfect",
        initial_labels=4,
        batch_size=4,
        budget=12,
    )
    return [node for step in alenv.rollout(env, agent, seed=0) for node in step.picks.tolist()]


def compute_probabilities(classifier):
    graph = alenv.load_graph(TARGET)
    learner = alenv.ActiveLearner(graph, "random", classifier)
    learner.teach(range(20), graph.labels[:20])
    return learner.predict_proba(range(20, 60))


@pytest.mark.parametrize("name", QUERIES)
def test_agent_selects_the_recorded_nodes(name, ridge):
    assert collect_queries(name, ridge) == QUERIES[name]


@pytest.mark.parametrize("name", PREDICTIONS)
def test_classifier_gives_the_recorded_probabilities(name):
    np.testing.assert_allclose(compute_probabilities(name), PREDICTIONS[name], atol=2e-3)


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_checkpoint_arrays_survive_load_and_save(name, tmp_path):
    directory = FIXTURES / "checkpoints" / name
    stored = load_file(next(directory.glob("*.safetensors")))
    alenv.make_agent(directory).save(tmp_path)
    arrays = alenv.make_agent(tmp_path).arrays()
    assert stored
    for key, array in stored.items():
        np.testing.assert_array_equal(arrays[key], array, err_msg=key)


def test_results_reproduce_the_stored_summary():
    actual = summarise(read_results(FIXTURES / "results"))
    expected = pd.read_csv(FIXTURES / "results" / "summary.csv")
    for column in ("micro_f1", "macro_f1_gain", "micro_f1_ci"):
        np.testing.assert_allclose(actual[column], expected[column], atol=1e-4)
