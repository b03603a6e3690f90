"""Whole jobs on a GPU. Those of single parts are the other users of `torch_device`."""

import numpy as np
import pytest
import torch

import alenv
from alenv.core.tasks import make_task
from alenv.testing import get_default_task

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
SHORT = {"initial_labels": 4, "batch_size": 4, "budget": 12, "workers": 1}
TRAINABLE = [
    "metra",
    "ppo",
    "maskable-ppo",
    "dqn",
    "gpa",
    "evolution",
    "group-ppo",
    "scout",
    "broker",
]
CLASSIFIERS = ["bayes", "bayes-lite", "hgnn", "sgc", "gcn", "appnp", "sage", "han"]


@pytest.mark.parametrize("name", TRAINABLE)
def test_agent_trained_on_gpu_runs_on_both_devices(name, small_graph, tmp_path):
    task = get_default_task(alenv.make_agent(name))
    episodes = 8 if name == "broker" else 200
    alenv.train(
        name, small_graph, task=task, episodes=episodes, out=tmp_path, device="cuda", **SHORT
    )
    for device in ("cpu", "cuda"):
        results = alenv.evaluate(
            [tmp_path], {"small": small_graph}, task=task, seeds=1, device=device, **SHORT
        )
        assert results["labels"].max() >= 12


@pytest.mark.parametrize(
    ("classifier", "inductive"), [*((name, False) for name in CLASSIFIERS), ("gcn", True)]
)
def test_classifier_on_gpu_matches_cpu_and_is_repeatable(classifier, inductive, small_graph):
    arguments = {"seeds": 4, "initial_labels": 30, "budget": 60, "inductive": inductive}
    graphs = {"small": small_graph}
    cpu, gpu, again = (
        alenv.evaluate("random", graphs, classifier, device=on, workers=1, **arguments)["micro_f1"]
        for on in ("cpu", "cuda", "cuda")
    )
    # Dropout draws other numbers on a GPU.
    assert gpu.mean() == pytest.approx(cpu.mean(), abs=0.03)
    np.testing.assert_allclose(again, gpu, atol=0.01)


@pytest.mark.parametrize("classifier", ["bayes", "bayes-lite"])
@pytest.mark.parametrize("task", ["classify", "search", "regression", "multi-label"])
def test_default_agent_on_gpu_matches_cpu(task, classifier):
    kind = make_task(task).label_kind
    graphs = {"small": alenv.load_graph("synthetic", nodes=300, label_kind=kind)}
    cpu, gpu = (
        alenv.evaluate("default", graphs, classifier, task=task, seeds=2, device=on, **SHORT)
        .select_dtypes("number")
        .drop(columns="seconds", errors="ignore")
        for on in ("cpu", "cuda")
    )
    np.testing.assert_allclose(gpu, cpu, atol=0.02)


@pytest.mark.parametrize("classifier", CLASSIFIERS)
def test_learner_on_gpu_returns_numpy(classifier, small_graph):
    learner = alenv.ActiveLearner(small_graph, classifier=classifier, device="cuda")
    for _ in range(3):
        nodes = learner.query(10)
        learner.teach(nodes, small_graph.labels[nodes])
    assert isinstance(learner.predict_proba(), np.ndarray)
    accuracy = (learner.predict() == small_graph.labels).mean()
    assert accuracy > 0.6
    assert learner.estimate().value == pytest.approx(accuracy, abs=0.3)
