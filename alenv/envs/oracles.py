"""The built-in oracles, and `make_oracle`."""

from copy import copy, deepcopy
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from alenv.core.oracle import Answer, Oracle, OracleLike, YesNoQuestion
from alenv.core.tasks import Task
from alenv.core.view import View
from alenv.utils import specs
from alenv.utils.errors import InputError

ORACLES = {
    "perfect": "alenv.core.oracle:PerfectOracle",
    "noisy": "alenv.envs.oracles:NoisyOracle",
    "yes-no": "alenv.envs.oracles:YesNoOracle",
    "priced": "alenv.envs.oracles:PricedOracle",
    "assisted": "alenv.envs.assisted:AssistedOracle",
}


class NoisyOracle(Oracle):
    """Give the true class with probability `accuracy`, and otherwise any other class.

    Args:
        accuracy: From 0 to 1.

    Raises:
        InputError: `accuracy` is out of range.
    """

    def __init__(self, accuracy: float = 0.7) -> None:
        if not (isinstance(accuracy, Real) and 0 <= accuracy <= 1):
            raise InputError(f"noisy: accuracy must be between 0 and 1; got {accuracy!r}.")
        self.accuracy: float = accuracy

    def ask(self, nodes: np.ndarray, view: View) -> Answer:
        # The stream never advances, so every agent gets the same answer for a node.
        rng, node_count = deepcopy(self.rng), len(self.labels)
        is_wrong = rng.random(node_count)[nodes] >= self.accuracy
        shift = rng.integers(1, self.num_classes, node_count)[nodes]
        answers = (self.labels[nodes] + is_wrong * shift) % self.num_classes
        return Answer.exact(answers, self.num_classes)


class YesNoOracle(Oracle):
    """Answer only whether the predicted class is correct, at 1 / (C - 1) of a label's cost.

    After a no, the soft label is the prediction over the remaining classes, and the node stays
    in the pool while there are two or more.
    """

    @property
    def price(self) -> float:
        return 1 / (self.num_classes - 1)

    def ask(self, nodes: np.ndarray, view: View) -> Answer:
        question = YesNoQuestion.about(view, nodes)
        is_yes = question.if_yes.argmax(axis=1) == self.labels[nodes]
        soft_labels = np.where(is_yes[:, None], question.if_yes, question.if_no)
        return Answer(soft_labels, self.price, np.count_nonzero(soft_labels, axis=1) == 1)


class PricedOracle(Oracle):
    """Give the true label at a cost that depends on the node.

    Args:
        costs: Shape (node_count,): positive costs, in the order of the graph's rows.

    Raises:
        InputError: A cost is not a positive number.
    """

    tasks = None

    def __init__(self, costs: ArrayLike) -> None:
        costs = np.array(costs)
        is_numeric = costs.ndim == 1 and costs.dtype.kind in "iuf"
        if not (is_numeric and (np.isfinite(costs) & (costs > 0)).all()):
            raise InputError("priced: costs must be a list of finite numbers above zero.")
        self.costs = costs

    @property
    def price(self) -> float:
        if len(self.costs) != len(self.labels):
            raise InputError(
                f"priced: give {len(self.labels)} costs, one for each node, not {len(self.costs)}."
            )
        return float(self.costs.min())

    @property
    def prices(self) -> np.ndarray:
        return self.costs[:, None].astype(np.float64)

    def ask(self, nodes: np.ndarray, view: View) -> Answer:
        return self.get_true_answer(nodes, self.costs[nodes])


def make_oracle(spec: OracleLike, task: Task | None = None) -> Oracle:
    """Create an oracle.

    Args:
        spec: A name with settings, a class, or an instance, which is copied.
        task: If given, the oracle must support it.

    Returns:
        An oracle whose episode has not started.

    Raises:
        InputError: `spec` is not an oracle, or the oracle does not support `task`.
    """
    name = spec if isinstance(spec, str) else None
    if isinstance(spec, str):
        spec = specs.build_plugin("oracle", spec, ORACLES)
    oracle = spec() if isinstance(spec, type) else copy(spec)
    if not isinstance(oracle, Oracle):
        raise InputError(f"{spec!r} is not an oracle. Pass a name or an alenv.Oracle.")
    if task:
        task.validate_supported(oracle.tasks, f"The oracle {name or type(oracle).__name__}")
    return oracle
