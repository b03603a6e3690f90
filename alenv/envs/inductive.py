"""The inductive setting: validation and test nodes are removed from the graph until scoring."""

from typing import cast

import numpy as np

from alenv.classifiers import Classifier, Inductive, Prediction, make_classifier
from alenv.core.oracle import Oracle
from alenv.envs.oracles import PricedOracle
from alenv.envs.protocols import Split
from alenv.graph import Graph
from alenv.graph.graph import TransientGraph
from alenv.utils.errors import InputError


def validate_inductive(classifier: Classifier, graph: Graph, oracle: Oracle) -> None:
    """Raise `InputError` unless all three support the inductive setting."""
    if not isinstance(classifier, Inductive):
        raise InputError(
            f"{type(classifier).__name__} embeds all nodes together, so it cannot score nodes "
            "unseen in training. With inductive, use sgc, gcn, appnp, sage, han or a PyG module."
        )
    if graph.features is None:
        raise InputError(
            f"{graph.name} has no features, and the eigenvectors that replace them do not "
            "extend to unseen nodes. Give it features, or leave inductive off."
        )
    if isinstance(oracle, PricedOracle):
        raise InputError(
            "The priced oracle's costs are by row, and inductive renumbers the rows. Write an "
            "oracle that looks costs up by view.graph.ids, or leave inductive off."
        )


class InductiveClassifiers:
    """A classifier that trains on a subgraph, and a copy that predicts for the whole graph.

    Args:
        classifier: An unprepared `Inductive` classifier.
        graph: The whole graph.
        seen_rows: The rows of the subgraph, in ascending order.
        device: The PyTorch device of both.
        use_disk_cache: Whether the subgraph recurs, so that its derived arrays are worth storing.
        output: The task's `output`.
    """

    def __init__(
        self,
        classifier: Classifier,
        graph: Graph,
        seen_rows: np.ndarray,
        device: str,
        use_disk_cache: bool,
        output: str,
    ) -> None:
        self.seen_rows = seen_rows
        subgraph = graph.subgraph(seen_rows, Graph if use_disk_cache else TransientGraph)
        self.training_classifier = make_classifier(classifier, subgraph, device, output=output)
        self._predictor = cast(
            Inductive, make_classifier(classifier, graph, device, seen_rows, output)
        )
        self._last_call: tuple[Prediction, Prediction] | None = None

    def predict_whole_graph(self, prediction: Prediction) -> Prediction:
        """Apply the model behind the subgraph's `prediction` to every node of the whole graph."""
        if self._last_call is None or self._last_call[0] is not prediction:
            self._last_call = prediction, self._predictor.predict(prediction.model)
        return self._last_call[1]


def get_seen_rows(graph: Graph, split: Split) -> np.ndarray:
    """Return the rows that are neither validation nor test nodes, in ascending order."""
    return np.delete(np.arange(graph.num_nodes), np.concatenate([split.validation, split.test]))
