"""Small jobs with `max_error`, under classifiers and annotators that try to break the bound."""

import json
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import expit

import alenv

MAX_ERROR, CONFIDENCE = 0.12, 0.9
NODE_COUNT, CLASS_COUNT, INITIAL_LABEL_COUNT = 240, 3, 60
HARD_FRACTION = 0.15
"""Above `MAX_ERROR`, so that every job must stop at the limit and can fail."""


@dataclass
class LeastSquares(alenv.Classifier):
    """A linear classifier whose confidence is set by hand. It claims to have no held-out error."""

    sharpness: float = 6.0
    inverted: bool = False
    """Whether it is most confident on the rows nearest to a decision boundary."""

    supported_outputs = ("classes", "flags")

    def fit(
        self,
        nodes: np.ndarray,
        soft_labels: np.ndarray,
        weights: np.ndarray,
        rng: np.random.Generator,
    ) -> alenv.Prediction:
        inputs = np.column_stack([self.graph.features, np.ones(self.graph.num_nodes)])
        scores = inputs @ np.linalg.lstsq(inputs[nodes], soft_labels)[0]
        if self.inverted:
            scores /= np.diff(np.sort(scores)[:, -2:]) ** 2 + 1e-9
        probabilities = alenv.softmax(self.sharpness * scores)
        if self.output == "flags":
            probabilities = expit(self.sharpness * (scores - 0.5))
        return alenv.Prediction(probabilities, inputs, loo_predictions=soft_labels)


class Scenario(NamedTuple):
    sharpness: float = 6.0
    inverted: bool = False
    task: str = "classify"
    skip_probability: float = 0.0
    """Of each row whose features are those of another class."""
    is_interrupted: bool = False
    """Whether the first round of an audit or of a second look ends in an undo and a restart."""


SCENARIOS = {
    "calibrated": Scenario(),
    "overconfident": Scenario(sharpness=200),
    "most confident where wrong": Scenario(sharpness=20, inverted=True),
    "overconfident, hard rows skipped": Scenario(sharpness=200, skip_probability=0.3),
    "overconfident, undo and restarts": Scenario(sharpness=200, is_interrupted=True),
    "overconfident, label sets": Scenario(sharpness=200, task="multi-label"),
}


class JobResult(NamedTuple):
    certificate: alenv.Certificate | None
    error_rate: float
    label_count: int

    @property
    def has_failed(self) -> bool:
        return self.certificate is not None and self.error_rate > self.certificate.error_bound


@cache
def create_problem(index: int, hard_fraction: float) -> tuple[alenv.Graph, np.ndarray, np.ndarray]:
    """Return a graph, its classes, and the rows whose class the features do not predict."""
    rng = np.random.default_rng(index)
    clusters = rng.integers(CLASS_COUNT, size=NODE_COUNT)
    is_hard = rng.random(NODE_COUNT) < hard_fraction
    features = np.eye(CLASS_COUNT)[clusters] + rng.normal(0, 0.35, (NODE_COUNT, CLASS_COUNT))
    edges = {("row", "link", "row"): rng.integers(NODE_COUNT, size=(2, NODE_COUNT))}
    graph = alenv.build_graph({"row": NODE_COUNT}, edges, features=features)
    return graph, (clusters + is_hard) % CLASS_COUNT, is_hard


def simulate_job(scenario: Scenario, seed: int) -> JobResult:
    """Run one job to its end, and compare all predictions with the truth."""
    graph, classes, is_hard = create_problem(seed % 10, HARD_FRACTION)
    rng = np.random.default_rng(seed)

    def create_learner() -> alenv.ActiveLearner:
        classifier = LeastSquares(scenario.sharpness, scenario.inverted)
        settings = {"seed": seed, "max_error": MAX_ERROR, "confidence": CONFIDENCE}
        return alenv.ActiveLearner(graph, "random", classifier, task=scenario.task, **settings)

    learner = create_learner()
    nodes = rng.choice(NODE_COUNT, INITIAL_LABEL_COUNT, replace=False)
    while len(nodes):
        is_skipped = is_hard[nodes] & (rng.random(len(nodes)) < scenario.skip_probability)
        learner.skip(nodes[is_skipped])
        learner.teach(nodes[~is_skipped], classes[nodes[~is_skipped]])
        if scenario.is_interrupted and learner.audit_revision == 1:
            learner.forget(rng.choice(list(learner.labels), min(3, len(nodes) // 2)))
            labels, state = learner.labels, json.dumps(learner.get_audit_state())
            learner = create_learner()
            learner.set_audit_state(json.loads(state))
            learner.teach(labels, labels.values())
        nodes = learner.query(40 if learner.get_audit_state() is None else NODE_COUNT)
    predictions = zip(learner.predict().tolist(), classes.tolist(), strict=True)
    error_rate = np.mean([predicted not in (true, [true]) for predicted, true in predictions])
    return JobResult(learner.get_certificate(), float(error_rate), len(learner.labels))
