"""The sampled environment, MetRA's training, and an evaluation grid on one worker and on two."""

from time import perf_counter
from typing import Any

import gymnasium
import numpy as np
from joblib.externals.loky import get_reusable_executor

import alenv
from alenv.utils.arrays import move_to_device_of
from benchmarks.formatting import format_duration, format_ratio, format_size, print_table_header
from benchmarks.harness import Harness, Measurements

SELF_TRAINING_CLASSIFIER = "bayes-lite(self_training=2)"
STEPS_PER_EPISODE = 31
"""30 refits, and the step that resets."""
GRID_AGENTS = ["random", "entropy", "coreset", "pretrained"]


def measure_sampled_env(harness: Harness) -> None:
    print_table_header(
        "Refits in the sampled environment",
        "One random query a round from 10 to 40 labels, with observation, reward and resets. The "
        "sampled environment steps 64 episodes of 256 nodes.",
        *("Environment", "One refit", "Refits a second", "Faster by"),
    )
    rates = []
    for title, graphs, arguments in (
        ("`ActiveLearning-v0` on Cora", ["cora"], None),
        ("sampled from Cora and DBLP", ["cora", "dblp"], {}),
        ("the same, in groups of 8", ["cora", "dblp"], {"group": 8}),
        (
            "the same, with self-training",
            ["cora", "dblp"],
            {"group": 8, "classifier": SELF_TRAINING_CLASSIFIER},
        ),
    ):
        with harness.print_row(title) as cells:
            sources, episodes = list(map(harness.get_graph, graphs)), 1 if harness.is_quick else 15
            rates.append(harness.measure(time_refits, sources, arguments, episodes)["rate"])
            cells += [
                format_duration(1 / rates[-1]),
                f"{rates[-1]:,.0f}",
                format_ratio(rates[-1] / rates[0]),
            ]


def time_refits(
    graphs: list[str], arguments: dict[str, Any] | None, episodes: int, num_envs: int = 64
) -> Measurements:
    """Measure refits a second after a warm-up; without `arguments`, on a whole graph."""
    schedule: dict[str, Any] = {"batch_size": 1, "budget": 40}
    if arguments is None:
        envs = gymnasium.make_vec("alenv/ActiveLearning-v0", graph=graphs[0], **schedule)
    else:
        envs = gymnasium.make_vec(
            alenv.SAMPLED_ENV_ID, num_envs, graphs=graphs, **schedule, **arguments
        )
    mask = envs.reset(seed=0)[0]["action_mask"]
    priorities = 1 + np.random.default_rng(0).random((STEPS_PER_EPISODE, mask.shape[1]), np.float32)
    priorities = move_to_device_of(priorities, mask)

    def time_episodes(count: int) -> float:
        nonlocal mask
        start_time = perf_counter()
        for step in range(STEPS_PER_EPISODE * count):
            actions = (mask * priorities[step % STEPS_PER_EPISODE]).argmax(1)
            mask = envs.step(actions)[0]["action_mask"]
        mask.sum().item()  # Waits for the device.
        return perf_counter() - start_time

    time_episodes(1)
    return {"rate": (STEPS_PER_EPISODE - 1) * episodes * envs.num_envs / time_episodes(episodes)}


def measure_metra_training(harness: Harness) -> None:
    episodes = 2 if harness.is_quick else 1000
    print_table_header(
        "MetRA's training on DBLP",
        f"`alenv.train` for {episodes} episodes on one worker, from an empty cache.",
        *("Classifier", "Time", "Peak memory"),
    )
    for classifier in ("bayes", "hgnn"):
        with harness.print_row(f"`{classifier}`") as cells:
            harness.use_cache(f"metra-{classifier}")
            result = harness.measure(time_training, harness.get_graph("dblp"), classifier, episodes)
            cells += [format_duration(result["seconds"]), format_size(result["peak"])]


def time_training(source: str, classifier: str, episodes: int, device: str = "cpu") -> Measurements:
    start_time = perf_counter()
    alenv.train("metra", source, classifier, episodes=episodes, workers=1, device=device)
    return {"seconds": perf_counter() - start_time}


def measure_workers(harness: Harness) -> None:
    seeds, classifier = (1, "bayes-lite") if harness.is_quick else (40, "hgnn")
    print_table_header(
        "Two workers against one",
        f"`alenv.evaluate` of {', '.join(GRID_AGENTS)} on ACM and DBLP under `{classifier}`, "
        f"{seeds} seeds, with a warm cache. Starting the workers is included.",
        *("Workers", "Time", "Faster by", "Same scores"),
    )
    runs = []
    for count in (1, 2):
        with harness.print_row(str(count)) as cells:
            graphs = {name: harness.get_graph(name) for name in ("acm", "dblp")}
            runs.append(harness.measure(_time_evaluation, graphs, classifier, seeds, count))
            first, last = runs[0], runs[-1]
            cells += [
                format_duration(last["seconds"]),
                format_ratio(first["seconds"] / last["seconds"]),
            ]
            cells.append("yes" if first["scores"] == last["scores"] else "no")


def _time_evaluation(
    graphs: dict[str, str], classifier: str, seeds: int, count: int
) -> Measurements:
    alenv.evaluate(GRID_AGENTS, graphs, classifier, seeds=1, workers=1)
    start_time = perf_counter()
    results = alenv.evaluate(GRID_AGENTS, graphs, classifier, seeds=seeds, workers=count)
    seconds = perf_counter() - start_time
    if count > 1:  # A multiprocessing child would wait at exit until idle workers time out.
        get_reusable_executor(reuse=True).shutdown()
    return {"seconds": seconds, "scores": results["micro_f1"].tolist()}
