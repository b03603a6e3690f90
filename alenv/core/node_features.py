"""The built-in states: features from 0 to 1 for each node, on a graph of any size or classes.

Each function maps a view to shape (*batch, node_count), in NumPy or in PyTorch.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from alenv.classifiers import LookaheadProtocol
from alenv.core.snapshot import Snapshot
from alenv.core.tasks import Task
from alenv.core.tasks.search import POSITIVE
from alenv.core.view_caches import StateSpec
from alenv.utils import specs
from alenv.utils.arrays import (
    Array,
    argmax_by_column,
    dot_rows,
    gather_rows,
    get_namespace,
    move_to_device_of,
    percentile,
)

HALF_SATURATION_LABELS_PER_CLASS = 5
"""The state `progress` is one half at this many labels for each class."""
MIN_CLASS_SHARE = 0.01
"""Added to a class's share before dividing by it, so that no class outweighs all others."""


def compute_entropy(view: Snapshot) -> Array:
    """Return the task's uncertainty; for classes, the entropy over log C."""
    return view.task.compute_uncertainty(view.probabilities, view.prediction.std)


def compute_pagerank(view: Snapshot) -> Array:
    """Return the percentile of PageRank on the untyped graph."""
    return move_to_device_of(view.problem.get_centrality(), view.prediction.embeddings)


def compute_distance(view: Snapshot) -> Array:
    """Return the percentile of the embedding distance to the nearest labelled or pending node."""
    return percentile(view.nearest_distances.distances)


def compute_variance(view: Snapshot) -> Array:
    """Return the posterior variance, relative to the largest."""
    return _divide_by_max(view.get_pending_lookahead(_create_variance_lookahead).variance)


def compute_reduction(view: Snapshot) -> Array:
    """Return the score of the `variance` agent, relative to the largest."""
    return _divide_by_max(view.get_pending_lookahead(Snapshot.compute_lookahead).reduction)


def compute_balanced_reduction(view: Snapshot) -> Array:
    """Return `reduction` with each node weighted by 1 / the share of its predicted class."""
    return _divide_by_max(view.get_pending_lookahead(_create_balanced_lookahead).reduction)


def compute_margin(view: Snapshot) -> Array:
    """Return the task's certainty; for classes, the largest probability minus the second."""
    return view.task.compute_certainty(view.probabilities)


def compute_class_share(view: Snapshot) -> Array:
    """Return the predicted size of the predicted class: one half if all are equally large."""
    odds = view.probabilities.mean(axis=-2) * _to_column(view, view.num_classes)
    return _select_predicted_class(view, odds / (1 + odds))


def compute_label_share(view: Snapshot) -> Array:
    """Return the label count of the predicted class: one half if in proportion to its size."""
    counts = move_to_device_of(view.soft_labels.sum(axis=-2), view.probabilities)
    total = _to_column(view, view.episode_state.annotations.current.counts)
    odds = (counts + 1) / (view.probabilities.mean(axis=-2) * total + 1)
    return _select_predicted_class(view, odds / (1 + odds))


def compute_agreement(view: Snapshot) -> Array:
    """Return the probability that the node and a random neighbour have the same class."""
    return dot_rows(view.probabilities, view.problem.neighbour_mean(view.probabilities))


def compute_trust(view: Snapshot) -> Array:
    """Return how well the graph predicts the labels so far; equal for all nodes."""
    return _broadcast_to_nodes(view, view.posterior.trust)


def compute_progress(view: Snapshot) -> Array:
    """Return a saturating function of the cost spent for each class; equal for all nodes."""
    half_saturation = HALF_SATURATION_LABELS_PER_CLASS * view.num_classes
    return _broadcast_to_nodes(view, view.spent / (view.spent + half_saturation))


def compute_chance(view: Snapshot) -> Array:
    """Return the probability of the positive class, relative to the pool's largest."""
    in_pool = move_to_device_of(view.mask, view.probabilities)
    return _divide_by_max(view.probabilities[..., POSITIVE] * in_pool)


def compute_price(view: Snapshot) -> Array:
    """Return c / (1 + c) for the cost c of the node's next query."""
    return move_to_device_of(view.prices / (1 + view.prices), view.probabilities)


BUILT_IN_STATES: dict[StateSpec, Callable[[Snapshot], Array]] = {
    "entropy": compute_entropy,
    "pagerank": compute_pagerank,
    "distance": compute_distance,
    "variance": compute_variance,
    "reduction": compute_reduction,
    "margin": compute_margin,
    "class_share": compute_class_share,
    "label_share": compute_label_share,
    "agreement": compute_agreement,
    "trust": compute_trust,
    "progress": compute_progress,
    "balanced_reduction": compute_balanced_reduction,
    "chance": compute_chance,
    "price": compute_price,
}
_BASIC = ("entropy", "pagerank", "distance")
_POSTERIOR = ("variance", "reduction", "margin", "class_share", "label_share", "agreement")
STATE_SETS = {
    "basic": _BASIC,
    "compact": (*_BASIC, "variance"),
    "rich": (*_BASIC, *_POSTERIOR, "trust", "progress"),
}
"""Names that stand for several states."""
FIXED_IN_EPISODE = {"pagerank"}
FIXED_IN_ROUND = {
    *("entropy", "margin", "class_share", "label_share", "agreement", "trust", "progress", "price")
}
"""All other states are computed again after each pending query."""
SUPPORTED_TASKS: dict[StateSpec, tuple[str, ...]] = {
    **dict.fromkeys(
        ("class_share", "label_share", "agreement", "balanced_reduction"), ("classify", "search")
    ),
    "chance": ("search",),
}
"""The tasks of those states that do not support all."""


def expand_states(names: StateSpec | Sequence[StateSpec]) -> tuple[StateSpec, ...]:
    """Return the states that names, names of `STATE_SETS` and functions stand for."""
    listed: Any = names if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    states: list[StateSpec] = []
    for name in listed:
        if not isinstance(name, str):
            states.append(name)
        elif name.lower() in BUILT_IN_STATES:
            states.append(name.lower())
        else:
            states.extend(STATE_SETS.get(name, [name]))
    return tuple(states)


def resolve_state(state: StateSpec) -> Callable[[Any], Array]:
    """Return the function of a built-in state, of `module:function`, or `state` if it is one."""
    if callable(state):
        return state
    if state in BUILT_IN_STATES:
        return BUILT_IN_STATES[state]
    paths = {str(name): f"{__name__}:compute_{name}" for name in BUILT_IN_STATES}
    return specs.resolve_plugin("state", state, paths)


def validate_state(state: StateSpec, task: Task) -> None:
    """Raise `InputError` if `state` is unknown or does not support `task`."""
    resolve_state(state)
    task.validate_supported(SUPPORTED_TASKS.get(state), f"The state {state}")


def _create_variance_lookahead(view: Snapshot) -> LookaheadProtocol:
    return view.posterior.lookahead(None, None)


def _create_balanced_lookahead(view: Snapshot) -> LookaheadProtocol:
    shares = _select_predicted_class(view, view.probabilities.mean(axis=-2))
    return view.compute_lookahead(emphasis=1 / (shares + MIN_CLASS_SHARE))


def _divide_by_max(values: Array) -> Array:
    largest = get_namespace(values).amax(values, axis=-1, keepdims=True)
    return values.clip(min=0) / largest.clip(1e-30)


def _to_column(view: Snapshot, number: Array | float) -> Array:
    """Convert a per-episode number to float32 of shape (*batch, 1), on the prediction's device."""
    xp = get_namespace(number)
    return move_to_device_of(xp.asarray(number, dtype=xp.float32)[..., None], view.probabilities)


def _broadcast_to_nodes(view: Snapshot, number: Array | float) -> Array:
    column = _to_column(view, number)
    return get_namespace(column).broadcast_to(column, view.mask.shape)


def _select_predicted_class(view: Snapshot, values: Array) -> Array:
    """Give each node the entry of `values` (*batch, class_count) for its predicted class."""
    classes = view.get_or_compute(argmax_by_column, lambda: argmax_by_column(view.probabilities.mT))
    return gather_rows(values, classes)
