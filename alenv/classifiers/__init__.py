"""Classifiers by name. Each is imported on first use: most runs never need PyTorch."""

import sys
from collections.abc import Callable
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from alenv.classifiers.base import (
    CLASSES,
    Classifier,
    IncrementalClassifier,
    Inductive,
    LookaheadProtocol,
    PosteriorProtocol,
    Prediction,
    TrainingLabels,
)
from alenv.graph import Graph
from alenv.utils import defaults, specs
from alenv.utils.device import Device
from alenv.utils.errors import InputError
from alenv.utils.threads import limit_threads

if TYPE_CHECKING:
    from torch.nn import Module

__all__ = [
    "CLASSIFIERS",
    "Classifier",
    "ClassifierLike",
    "IncrementalClassifier",
    "Inductive",
    "LookaheadProtocol",
    "PosteriorProtocol",
    "Prediction",
    "TrainingLabels",
    "get_surrogate_classifier",
    "make_classifier",
    "resolve_classifier",
]

type ClassifierLike = str | Classifier | Module | Callable[..., Classifier | Module]
"""A name with settings, a `Classifier` or a PyG module, or a class or function that creates one."""

CLASSIFIERS = {
    "bayes": "alenv.classifiers.bayes:Bayes",
    "bayes-lite": "alenv.classifiers.lite:BayesLite",
    "bayes-batch": "alenv.classifiers.batched:BayesBatch",
    "hgnn": "alenv.classifiers.neural.hgnn:HGNN",
    "han": "alenv.classifiers.neural.han:HAN",
    "sgc": "alenv.classifiers.neural.sgc:SGC",
    "gcn": "alenv.classifiers.neural.convolutions:GCN",
    "appnp": "alenv.classifiers.neural.convolutions:APPNP",
    "sage": "alenv.classifiers.neural.convolutions:SAGE",
}
PAIR_CLASSIFIER = "alenv.classifiers.pairs:PairClassifier"
"""The form of `bayes` on match and link graphs, where neighbours are rivals and not alike."""


@limit_threads()
def make_classifier(
    spec: object,
    graph: Graph,
    device: str = defaults.DEVICE,
    seen: np.ndarray | None = None,
    output: str = CLASSES,
) -> Classifier:
    """Create a classifier and prepare it for a graph.

    Args:
        spec: See `resolve_classifier`. An instance is copied.
        graph: The graph. Its labels are removed.
        device: `cpu` or a PyTorch device name.
        seen: Sets `Inductive.seen`.
        output: `CLASSES`, `FLAGS` or `NUMBERS`.

    Returns:
        The prepared classifier.

    Raises:
        InputError: If `spec` is invalid or does not support `output`.
    """
    classifier = copy(resolve_classifier(spec, output))
    if graph.default_classes and output == CLASSES and _is_bayes(classifier):
        classifier = specs.resolve_plugin("classifier", PAIR_CLASSIFIER, {})()
    vars(classifier).pop("_surrogate", None)
    classifier.output = output
    classifier.graph, classifier.device = graph.without_labels(), Device(device)
    if isinstance(classifier, Inductive):
        classifier.seen = seen
    classifier.prepare(classifier.graph)
    return classifier


def _is_bayes(classifier: Classifier) -> bool:
    return type(classifier) is specs.resolve_plugin("classifier", "bayes", CLASSIFIERS)


def get_surrogate_classifier(classifier: Classifier) -> Classifier:
    """Return `bayes` on the same graph, for a classifier without posterior or held-out outputs.

    It is cached on `classifier`, since it builds its kernels lazily.
    """
    if "_surrogate" not in (attributes := vars(classifier)):
        spec, graph = "bayes(self_training=0)", classifier.graph
        attributes["_surrogate"] = make_classifier(spec, graph, output=classifier.output)
    return attributes["_surrogate"]


def resolve_classifier(spec: object, output: str = CLASSES) -> Classifier:
    """Turn a specification into an unprepared classifier.

    Args:
        spec: A name with optional settings, a `Classifier` class or instance, or a PyG module.
        output: `CLASSES`, `FLAGS` or `NUMBERS`.

    Returns:
        The classifier.

    Raises:
        InputError: If `spec` is invalid or does not support `output`.
    """
    classifier: Any = spec
    name = getattr(spec, "__name__", "")
    settings: dict[str, Any] = {}
    if isinstance(spec, str):
        name, settings = specs.parse_spec(spec)
        classifier = specs.resolve_plugin("classifier", name, CLASSIFIERS)
    if _is_module(classifier):
        classifier = partial(classifier, **settings) if settings else classifier
    elif callable(classifier) and not isinstance(classifier, Classifier):
        classifier = specs.call_with_settings(classifier, name, settings)
    if _is_module(classifier):
        from alenv.classifiers.module import PyGModule

        classifier = PyGModule(classifier)
    if not isinstance(classifier, Classifier):
        raise InputError(
            f"{spec!r} is not a classifier; pass a name, an alenv.Classifier or a PyG module."
        )
    if output not in classifier.supported_outputs:
        raise InputError(
            f"The classifier {name or type(classifier).__name__} does not support this task: "
            f"it outputs {' or '.join(classifier.supported_outputs)}, not {output}. "
            "Use bayes or bayes-lite."
        )
    return classifier


def _is_module(value: object) -> bool:
    """Test for a PyTorch module or module class, without importing PyTorch."""
    value = value.func if isinstance(value, partial) else value
    value_type = value if isinstance(value, type) else type(value)
    return "torch" in sys.modules and issubclass(value_type, sys.modules["torch"].nn.Module)
