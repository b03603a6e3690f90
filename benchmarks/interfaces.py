"""Steps a second through each interface, and what each wrapper or adapter adds to a round.

    python -m benchmarks.interfaces cora aminer

Every route runs the same episode, the routes take turns, and each step's best time counts.
"""

import argparse
import os
import time
import timeit
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from tempfile import TemporaryDirectory
from typing import Any

import gymnasium
import numpy as np
from threadpoolctl import threadpool_limits

from alenv.integrations.rllib import FlatMasked
from alenv.integrations.rounds import RoundAsEpisode
from alenv.integrations.shortlist import Shortlist

SINGLE_ENV_ID, BATCH_ENV_ID = "alenv:alenv/ActiveLearning-v0", "alenv:alenv/BatchActiveLearning-v0"
ENV_COUNT = 2
# The episode's last round is left out: some vector environments reset within that step.
ROUNDS, QUERIES_PER_ROUND = 4, 15


@dataclass
class Route:
    name: str
    env: Any
    actions: list[Any]
    base_route: str | None
    """The route that this one wraps."""
    env_count: int = 1

    def __post_init__(self) -> None:
        self._best = [np.inf] * len(self.actions)

    @property
    def best_seconds(self) -> float:
        return sum(self._best) / self.env_count

    def run_episode(self) -> None:
        if hasattr(self.env, "env_method"):
            self.env.seed(0)
            self.env.reset()
        else:
            self.env.reset(seed=0)
        for step, action in enumerate(self.actions):
            start_time = time.perf_counter()
            self.env.step(action)
            self._best[step] = min(self._best[step], time.perf_counter() - start_time)


class AutoReset(gymnasium.Wrapper):
    """Resets where `RoundAsEpisode` ends an episode, as its user must."""

    def step(self, action: Any) -> Any:
        return self.env.reset() if self.env.step(action)[2] else None


def build_routes(arguments: dict[str, Any], use_workers: bool) -> Iterator[Route]:
    import minari
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import SubprocVecEnv

    from alenv.integrations.pettingzoo import parallel_env

    def make_env(name: str = SINGLE_ENV_ID) -> Any:
        return gymnasium.make(name, **arguments)

    batch = make_env(BATCH_ENV_ID).unwrapped
    by_seed = np.empty((ROUNDS, ENV_COUNT, QUERIES_PER_ROUND), np.int64)
    for seed in range(ENV_COUNT):
        batch.reset(seed=seed)
        by_seed[:, seed] = batch.view.pool[: ROUNDS * QUERIES_PER_ROUND].reshape(
            ROUNDS, QUERIES_PER_ROUND
        )
    queries, rounds, vector_actions = list(by_seed[:, 0].flat), list(by_seed[:, 0]), list(by_seed)
    positions = list(range(QUERIES_PER_ROUND)) * ROUNDS
    yield Route("batch, unwrapped", batch, rounds, None)
    yield Route("batch", make_env(BATCH_ENV_ID), rounds, "batch, unwrapped")
    parallel = parallel_env(**arguments)
    joint_actions = [dict(zip(parallel.possible_agents, each, strict=True)) for each in rounds]
    yield Route("PettingZoo", parallel, joint_actions, "batch, unwrapped")
    yield Route("single, unwrapped", make_env().unwrapped, queries, None)
    yield Route("single", make_env(), queries, "single, unwrapped")
    yield Route("Shortlist", Shortlist(make_env()), positions, "single")
    yield Route("RoundAsEpisode", AutoReset(RoundAsEpisode(make_env())), queries, "single")
    yield Route("FlatMasked", FlatMasked(make_env()), queries, "single")
    yield Route(
        "FlatMasked on Shortlist", FlatMasked(Shortlist(make_env())), positions, "Shortlist"
    )
    yield Route("Minari's collector", minari.DataCollector(make_env(BATCH_ENV_ID)), rounds, "batch")

    modes: dict[str, dict[str, str]] = {"sync": {}}
    vec_env_classes: dict[str, type | None] = {"DummyVecEnv": None}
    if use_workers:
        modes["async"], vec_env_classes["SubprocVecEnv"] = {"context": "spawn"}, SubprocVecEnv
    for mode, options in modes.items():
        vector = gymnasium.make_vec(
            BATCH_ENV_ID, ENV_COUNT, mode, vector_kwargs=options, **arguments
        )
        yield Route(f"make_vec, {mode}", vector, vector_actions, "batch", ENV_COUNT)
    for name, vec_env_class in vec_env_classes.items():
        workers = make_vec_env(
            BATCH_ENV_ID, ENV_COUNT, env_kwargs=arguments, vec_env_cls=vec_env_class
        )
        yield Route(name, workers, vector_actions, "batch", ENV_COUNT)


def time_microseconds(run: Callable[[], Any], setup: Callable[[], Any], repeats: int) -> float:
    return (
        1e6
        * min(timeit.repeat(run, setup, number=QUERIES_PER_ROUND - 1, repeat=repeats))
        / (QUERIES_PER_ROUND - 1)
    )


def compare_query_with_copy(arguments: dict[str, Any], repeats: int) -> str:
    env: Any = gymnasium.make(SINGLE_ENV_ID, **arguments).unwrapped
    observation, pool = env.reset(seed=0)[0], list[int]()

    def reset() -> None:
        env.reset(seed=0)
        pool[:] = env.view.pool[:QUERIES_PER_ROUND].tolist()

    query = time_microseconds(lambda: env.step(pool.pop()), reset, repeats)
    copy = time_microseconds(lambda: {k: v.copy() for k, v in observation.items()}, reset, repeats)
    return f"A query within a round: {query:.1f} µs. Copying the observation: {copy:.1f} µs."


def print_report(arguments: dict[str, Any], repeats: int, use_workers: bool) -> None:
    with ExitStack() as stack:
        routes_by_name = {route.name: route for route in build_routes(arguments, use_workers)}
        for route in routes_by_name.values():
            stack.enter_context(closing(route.env))
        for _ in range(repeats):
            for route in routes_by_name.values():
                route.run_episode()
    print(f"\n{', '.join(arguments.values())}\n")
    print("| Route | Steps a second | Round, ms | Added | To |\n|---|--:|--:|--:|---|")
    for name, route in routes_by_name.items():
        added = (
            f"{route.best_seconds / routes_by_name[route.base_route].best_seconds - 1:+.0%}"
            if route.base_route
            else ""
        )
        rate = len(route.actions) / route.best_seconds
        milliseconds = 1e3 * route.best_seconds / ROUNDS
        print(f"| {name} | {rate:,.0f} | {milliseconds:.2f} | {added} | {route.base_route or ''} |")
    print(f"\n{compare_query_with_copy(arguments, repeats)}")


def main(command_line: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("graphs", nargs="*", default=["synthetic"])
    parser.add_argument("--classifier", default="bayes")
    parser.add_argument("--states", default="basic")
    parser.add_argument("--repeats", type=int, default=30)
    parser.add_argument(
        "--no-workers", action="store_true", help="skip routes that start processes"
    )
    options = parser.parse_args(command_line)
    with TemporaryDirectory() as datasets, threadpool_limits(1):
        os.environ.update(MINARI_DATASETS_PATH=datasets, OMP_NUM_THREADS="1")
        for graph in options.graphs:
            arguments = {"graph": graph, "classifier": options.classifier, "states": options.states}
            print_report(arguments, options.repeats, not options.no_workers)


if __name__ == "__main__":
    main()
