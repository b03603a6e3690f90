"""Simple graph convolution (Wu et al. 2019): logistic regression on propagated features.

Once propagation is done the problem is small and convex, so it is solved to its optimum, which
takes less time than a few epochs of autograd and needs no PyTorch.
"""

from dataclasses import dataclass

import numpy as np

from alenv.classifiers.base import Prediction
from alenv.classifiers.neural.backbone import Backbone
from alenv.graph import Graph
from alenv.utils.arrays import Array, softmax, unit_rows
from alenv.utils.errors import validate_integer, validate_range

STEPS_PER_ROOT_CONDITION = 5


@dataclass
class SGC(Backbone[Array]):
    """Logistic regression on propagated features.

    Args:
        hops: GCN propagation steps.
        weight_decay: L2 penalty on the mean loss.
    """

    hops: int = 2
    weight_decay: float = 5e-4

    def __post_init__(self) -> None:
        validate_integer("hops", self.hops, 0)
        validate_range("weight_decay", self.weight_decay, 1e-7, 1e3)

    def prepare(self, graph: Graph) -> None:
        def propagate_inputs() -> np.ndarray:
            x = self.compute_inputs()
            for _ in range(self.hops):
                x = graph.propagate(x)
            return unit_rows(x)

        self._inputs = self.device.put(self.get_or_compute(f"sgc-{self.hops}", propagate_inputs))

    def train(
        self,
        nodes: np.ndarray,
        soft_labels: np.ndarray,
        weights: np.ndarray,
        rng: np.random.Generator,
    ) -> Array:
        """Return coefficients of shape (C, width), by Nesterov's accelerated gradient method."""
        put = self.device.put
        model = put(np.zeros((soft_labels.shape[1], self._inputs.shape[1])))
        if not weights.sum() > 0:
            return model
        rows, targets = self._inputs[nodes.tolist()], put(soft_labels.T)
        weighted = put(weights / weights.sum())[:, None] * rows
        # The softmax's curvature is at most 1/2, and the Frobenius norm bounds the spectral one.
        curvature = float(((weighted.T @ rows) ** 2).sum()) ** 0.5 / 2 + self.weight_decay
        root_condition = (curvature / self.weight_decay) ** 0.5
        momentum = (root_condition - 1) / (root_condition + 1)
        weighted /= curvature
        lookahead, decay = model, 1 - self.weight_decay / curvature
        for _ in range(int(STEPS_PER_ROOT_CONDITION * root_condition)):
            errors = softmax(lookahead @ rows.T, 0) - targets
            previous, model = model, decay * lookahead - errors @ weighted
            lookahead = model + momentum * (model - previous)
        return model

    def predict(self, model: Array) -> Prediction:
        logits, get = self._inputs @ model.T, self.device.get
        probabilities = softmax(np.ascontiguousarray(get(logits).T), 0).T
        return Prediction(probabilities, get(logits), model=model)
