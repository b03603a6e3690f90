"""The contract test for agents, for use in their own tests: `check_agent("my:Agent")`."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import gymnasium
import numpy as np

from alenv.classifiers import ClassifierLike
from alenv.core.agent import Agent, Trainable
from alenv.core.registry import AgentLike, get_display_name, make_agent, needs_training
from alenv.core.rollout import rollout
from alenv.core.tasks import Task, make_task
from alenv.core.view import View
from alenv.datasets.synthetic import synthetic
from alenv.graph import Graph, build_graph
from alenv.graph.cache import compute_digest
from alenv.utils import defaults

TRAINING_EPISODES = 2


def check_agent(
    spec: AgentLike,
    classifier: ClassifierLike = defaults.CLASSIFIER,
    task: str | Task | None = None,
) -> None:
    """Run an agent on small graphs with edge cases, such as ties and zero labels.

    One agent object runs every episode, as in an evaluation.

    Args:
        spec: Anything that `make_agent` takes. The name or class of a trainable agent is trained
            for two episodes first.
        classifier: The classifier of the episodes.
        task: By default the first task that the agent supports.

    Raises:
        AssertionError: If the agent raises, returns invalid queries, modifies the view, or
            gives two results for one seed.
    """
    task = task or get_default_task(make_agent(spec))
    agent = make_trained_agent(spec, classifier, task)
    for case, graph, schedule in _generate_cases(make_task(task).label_kind):
        try:
            env = make_environment(agent, graph, classifier, task=task, **schedule)
            _assert(
                collect_queries(agent, env, seed=1) == collect_queries(agent, env, seed=1),
                "the same seed gave other queries the second time. Draw from self.rng alone, "
                "and clear what an episode leaves behind in reset.",
            )
        except Exception as error:
            cause = error if isinstance(error, AssertionError) else repr(error)
            raise AssertionError(f"{get_display_name(spec)}, on {case}: {cause}") from error


def get_default_task(agent: Agent) -> str:
    """Return the first task that `agent` supports."""
    return agent.tasks[0] if agent.tasks else defaults.TASK


def make_trained_agent(
    spec: AgentLike,
    classifier: ClassifierLike = defaults.CLASSIFIER,
    task: str | Task | None = None,
) -> Agent:
    """Create an agent, and train it for two episodes if it needs training."""
    agent = make_agent(spec, task=task)
    task = task or get_default_task(agent)
    if needs_training(spec, agent):
        assert isinstance(agent, Trainable)
        source = synthetic(
            nodes=100, classes=2, features=6, seed=1, label_kind=make_task(task).label_kind
        )
        arguments: dict[str, Any] = {
            "graph": source,
            "task": task,
            "classifier": classifier,
            "oracle": agent.oracle or defaults.ORACLE,
        }
        arguments = agent.env_arguments | arguments | _make_schedule(2, 3, 11)
        agent.learn([gymnasium.make(agent.environment, **arguments)], TRAINING_EPISODES, seed=0)
    return agent


def make_environment(
    agent: Agent, graph: Graph, classifier: ClassifierLike = defaults.CLASSIFIER, **arguments: Any
) -> Any:
    """Create the unwrapped batch environment with the oracle and task that `agent` needs."""
    arguments = {"classifier": classifier, "oracle": agent.oracle or defaults.ORACLE} | arguments
    arguments.setdefault("task", get_default_task(agent))
    return gymnasium.make("alenv/BatchActiveLearning-v0", graph=graph, **arguments).unwrapped


def collect_queries(agent: Agent, env: Any, seed: int) -> list[list[int]]:
    """Run one episode of a batch environment, and return each round's validated queries."""
    return [step.picks.tolist() for step in rollout(env, _ValidatingAgent(agent), seed)][1:]


class _ValidatingAgent(Agent):
    def __init__(self, agent: Agent) -> None:
        self.agent, self.uses_reward = agent, agent.uses_reward
        self.tasks = agent.tasks
        vars(self).update(observe=agent.observe, label_weights=agent.label_weights)

    def reset(self, view: View, rng: np.random.Generator) -> None:
        with _assert_view_unchanged(view):
            self.agent.reset(view, rng)

    def select(self, view: View, n: int) -> np.ndarray:
        with _assert_view_unchanged(view):
            nodes = np.asarray(self.agent.select(view, n))
        _assert_valid_queries(nodes, view, n)
        return nodes


@contextmanager
def _assert_view_unchanged(view: View) -> Iterator[None]:
    before = _compute_view_digests(view)
    yield
    changed = [name for name, value in _compute_view_digests(view).items() if value != before[name]]
    _assert(not changed, f"the agent changed the view's {', '.join(changed)}. Copy first.")


def _assert_valid_queries(nodes: np.ndarray, view: View, n: int) -> None:
    call = f"select(view, {n}) in round {view.round} gave {nodes!r}"
    _assert(nodes.shape == (n,) and nodes.dtype.kind in "iu", f"{call}, not {n} integers.")
    _assert(len(set(nodes.tolist())) == n, f"{call}, which repeats a node.")
    _assert(
        np.isin(nodes, view.pool).all(),
        f"{call}, not all in view.pool. Return node rows, not positions in the pool.",
    )


def _compute_view_digests(view: View) -> dict[str, str]:
    arrays = ("probabilities", "embeddings", "labelled", "soft_labels", "mask", "pool")
    return {name: compute_digest([getattr(view, name)]) for name in arrays} | {
        "features": compute_digest([view.graph.features]),
        "edges": compute_digest(view.graph.relations.values()),
    }


def _assert(condition: object, message: str) -> None:
    # Not `assert`, which `python -O` would drop.
    if not condition:
        raise AssertionError(message)


def _generate_cases(label_kind: str) -> Iterator[tuple[str, Graph, dict[str, int]]]:
    heterogeneous, homogeneous, ring = _build_graphs(label_kind)
    yield "a typed graph with a short last batch", heterogeneous, _make_schedule(4, 4, 14)
    yield "a typed graph from zero labels", heterogeneous, _make_schedule(0, 3, 6)
    yield (
        "a featureless plain graph with classes yet unlabelled",
        homogeneous,
        _make_schedule(1, 1, 3),
    )
    yield "a ring where all nodes tie, until the pool is empty", ring, _make_schedule(0, 5, 12)


def _make_schedule(initial_labels: int, batch_size: int, budget: int) -> dict[str, int]:
    return {"initial_labels": initial_labels, "batch_size": batch_size, "budget": budget}


@cache
def _build_graphs(label_kind: str) -> tuple[Graph, Graph, Graph]:
    relation = ("node", "to", "node")
    # The last ten nodes of the plain graph are isolated.
    edges = np.random.default_rng(0).integers(70, size=(2, 120))
    ring = np.arange(30)
    return (
        synthetic(nodes=120, classes=3, features=8, label_kind=label_kind),
        build_graph(
            {"node": 80}, {relation: edges}, **_make_label_arguments(np.arange(80) % 4, label_kind)
        ),
        build_graph(
            {"node": 30},
            {relation: (ring, np.roll(ring, 1))},
            features=np.ones((30, 3)),
            **_make_label_arguments(ring % 2, label_kind),
        ),
    )


def _make_label_arguments(classes: np.ndarray, label_kind: str) -> dict[str, Any]:
    labels = np.eye(classes.max() + 1, dtype=int)[classes] if label_kind == "sets" else classes
    return {"labels": labels, "label_kind": label_kind}
