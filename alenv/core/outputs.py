"""The predictions that a user gets: the classifier's, calibrated by the task.

With `refine`, they come from `Prediction.refine`, which is more accurate and can take seconds.
"""

import numpy as np

from alenv.classifiers import Prediction
from alenv.core.label_aggregation import AggregatedLabels, reaggregate_labels
from alenv.core.problem import WholeGraphProblem
from alenv.core.tasks.base import Calibration
from alenv.core.view import View
from alenv.utils.arrays import sample_rows

POPULATION_SAMPLE_SIZE = 20_000
FOLD_COUNT = 5


def get_prediction(view: View, refine: bool) -> Prediction:
    """Return the classifier's prediction."""
    return view.prediction.refine() if refine else view.prediction


def predict_rows(view: View, rows: np.ndarray, refine: bool) -> np.ndarray:
    """Predict `rows` in the task's named columns, without overriding the labelled ones."""
    predicted = view.task.trim_columns(get_prediction(view, refine).get_probabilities(rows))
    return view.task.select_named_columns(np.array(calibrate(view, predicted, refine), np.float64))


def predict_with_answers(view: View, rows: np.ndarray, refine: bool) -> np.ndarray:
    """As `predict_rows`, but rows with answers get their trusted or aggregated label."""
    log, predictions = view.episode_state.annotations, predict_rows(view, rows, refine)
    # A task's calibration already covers the most confident rows.
    if refine and not _get_calibration(view, refine):
        predictions = get_prediction(view, refine).correct_confidence(rows, predictions)
    overrides = [(log.nodes[log.settled], log.values[log.settled])]
    if view.verdict:
        overrides.insert(0, (view.labelled, get_final_aggregation(view).beliefs))
    for nodes, values in overrides:
        indices = np.full(len(view.mask), -1)
        indices[nodes] = np.arange(len(nodes))
        has_answer = indices[rows] >= 0
        predictions[has_answer] = view.task.select_named_columns(values[indices[rows][has_answer]])
    return predictions


def calibrate(view: View, predicted: np.ndarray, refine: bool) -> np.ndarray:
    """Apply `Task.fit_calibration` to predictions of shape (row_count, C)."""
    calibration = _get_calibration(view, refine)
    return calibration(predicted) if calibration else predicted


def _get_calibration(view: View, refine: bool) -> Calibration | None:
    def get_inputs() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rows, held_out = sample_rows(len(view.mask), POPULATION_SAMPLE_SIZE), get_loo(view, refine)
        unlabelled = get_prediction(view, refine).get_probabilities(rows[~view.known_mask[rows]])
        population = np.concatenate([unlabelled, held_out[np.isin(view.labelled, rows)]])
        return population, held_out, view.soft_labels

    if not len(view.labelled):
        return None
    key = "calibration", refine
    return view.get_or_compute(key, lambda: view.task.fit_calibration(get_inputs))


def get_loo(view: View, refine: bool = False) -> np.ndarray:
    """Return leave-one-out predictions of shape (L, C): the classifier's, or its surrogate's."""
    if (held_out := get_prediction(view, refine).loo_predictions) is not None:
        return held_out
    labels = view.episode_state.training_labels
    return view.get_or_compute("loo", lambda: view.problem.compute_loo_predictions(labels)[0])


def predict_held_out(view: View, refine: bool = False) -> np.ndarray:
    """Return held-out predictions of shape (L, C), by cross-validation if the fit has none."""
    if (held_out := get_prediction(view, refine).loo_predictions) is not None:
        return held_out
    return view.get_or_compute("cross-validation", lambda: _cross_validate(view))


def _cross_validate(view: View) -> np.ndarray:
    problem, rng = view.problem, np.random.default_rng(0)
    assert isinstance(problem, WholeGraphProblem)
    nodes, values, weights, _ = problem.get_training_labels(view.episode_state.training_labels)
    folds, predictions = rng.permutation(len(nodes)) % FOLD_COUNT, np.empty(values.shape)
    for fold in np.unique(folds):
        is_training = folds != fold
        fit = problem.classifier.fit(
            nodes[is_training], values[is_training], weights[is_training], rng
        )
        predictions[~is_training] = fit.get_probabilities(nodes[~is_training])
    return predictions


def get_final_aggregation(view: View) -> AggregatedLabels:
    """Aggregate the noisy answers again, with the classifier that was fitted to them."""
    previous, annotations = view.verdict, view.episode_state.annotations
    assert previous is not None
    return view.get_or_compute(
        "final aggregation",
        lambda: reaggregate_labels(view.problem, annotations, previous, get_loo(view)),
    )
