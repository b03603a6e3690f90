"""Timed uses of alenv through its public interface. Each runs in a process of its own."""

from pathlib import Path
from time import perf_counter
from typing import Any

import gymnasium
import numpy as np

import alenv
from benchmarks.harness import Measurements

BATCH_SIZE = 15


def time_environment(
    source: str,
    agent_spec: str,
    classifier: str,
    budget: int = 85,
    batch_size: int = BATCH_SIZE,
    rounds: int = 3,
    device: str = "cpu",
) -> Measurements:
    """Time the last `rounds` of the budget, which are the slowest, selection included.

    Preparation includes the round before them, because agents prepare on their first selection.
    """
    start_time = perf_counter()
    graph = alenv.load_graph(source)
    load_end = perf_counter()
    agent = alenv.make_agent(agent_spec)
    env = make_batch_env(
        graph,
        classifier,
        oracle=agent.oracle or "perfect",
        initial_labels=budget - (rounds + 1) * batch_size,
        batch_size=batch_size,
        budget=budget,
        device=device,
    )
    env.reset(seed=0, options={"label_weights": agent.label_weights})
    agent.reset(env.unwrapped.view, np.random.default_rng(0))
    run_round(env, agent)
    preparation_end = perf_counter()
    for _ in range(rounds):
        run_round(env, agent)
    round_seconds = (perf_counter() - preparation_end) / rounds
    return {
        "load": load_end - start_time,
        "preparation": preparation_end - load_end,
        "round": round_seconds,
    }


def make_batch_env(graph: Any, classifier: str, **arguments: Any) -> Any:
    name = "alenv/BatchActiveLearning-v0"
    return gymnasium.make(name, graph=graph, classifier=classifier, **arguments)


def run_round(env: Any, agent: alenv.Agent) -> None:
    reward = env.step(agent.select(env.unwrapped.view, env.unwrapped.round_size))[1]
    if agent.uses_reward:
        agent.observe(reward)


def time_learner(
    source: str,
    agent: str,
    classifier: str,
    label_count: int,
    batch_size: int = BATCH_SIZE,
    rounds: int = 3,
) -> Measurements:
    """Time rounds of `teach` and `query`, after `label_count` random labels and a first query."""
    graph = alenv.load_graph(source)
    learner = alenv.ActiveLearner(graph, agent, classifier, classes=range(len(graph.classes)))
    labels, nodes = np.asarray(graph.labels), sample_nodes(graph, label_count)
    learner.teach(nodes, labels[nodes])
    nodes = learner.query(batch_size)
    start_time = perf_counter()
    for _ in range(rounds):
        learner.teach(nodes, labels[nodes])
        nodes = learner.query(batch_size)
    return {"round": (perf_counter() - start_time) / rounds}


def sample_nodes(graph: alenv.Graph, count: int) -> np.ndarray:
    return np.random.default_rng(0).choice(graph.num_nodes, count, replace=False)


def prepare_agent(name: str, directory: Path) -> Measurements:
    """Return its `spec`, after a brief training if needed, and whether it needs a simulator."""
    from alenv.core.registry import needs_training

    agent = alenv.make_agent(name)
    if needs_training(name, agent):
        if not (directory / name).exists():
            alenv.train(name, "synthetic(nodes=300)", episodes=20, out=directory / name, workers=1)
        name = str(directory / name)
    return {"spec": name, "simulated_only": bool(agent.uses_reward or agent.oracle)}
