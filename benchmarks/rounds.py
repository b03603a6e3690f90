"""A round beside plain PyG, and one label beside GraphLearning."""

from importlib.util import find_spec
from time import perf_counter

import numpy as np

import alenv
from benchmarks.formatting import format_duration, format_ratio, print_table_header
from benchmarks.harness import Harness, Measurements, SkippedError
from benchmarks.measurements import make_batch_env, sample_nodes, time_environment, time_learner

PYG_EPOCHS = 100


def compare_with_pyg(harness: Harness) -> None:
    epochs, episodes = (1, 1) if harness.is_quick else (5, 10)
    print_table_header(
        "A round of 15 labels",
        f"`step` on the batch environment (reveal, refit, state, reward): the mean over {episodes} "
        "episodes from 10 to 85 labels. Plain PyG is the `hgnn` model with `GCNConv` on explicit, "
        f"pre-normalised CSR meta-path graphs: {PYG_EPOCHS} full epochs, scaled from {epochs}.",
        *("Graph", "Plain PyG", "`hgnn`", "Faster by", "`bayes`", "Faster by"),
    )
    for name in ["acm"] if harness.is_quick else ["acm", "dblp", "aminer"]:
        with harness.print_row(name) as cells:
            graph = harness.get_graph(name)
            pyg_seconds = harness.measure(_time_pyg_round, graph, epochs)["round"]
            cells.append(format_duration(pyg_seconds))
            for classifier in ("hgnn", "bayes"):
                timing = harness.measure(_time_steps, graph, classifier, episodes)["round"]
                cells += [format_duration(timing), format_ratio(pyg_seconds / timing)]


def _time_pyg_round(source: str, epochs: int) -> Measurements:
    from benchmarks.plain_pyg import time_epoch

    graph = alenv.load_graph(source)
    return {"round": PYG_EPOCHS * time_epoch(graph, sample_nodes(graph, 55), epochs)}


def _time_steps(source: str, classifier: str, episodes: int) -> Measurements:
    env, rng, times = make_batch_env(source, classifier), np.random.default_rng(0), []
    for seed in range(episodes):
        env.reset(seed=seed)
        while count := env.unwrapped.round_size:
            nodes = rng.choice(env.unwrapped.view.pool, count, replace=False)
            start_time = perf_counter()
            env.step(nodes)
            times.append(perf_counter() - start_time)
    return {"round": np.mean(times)}


def compare_with_graphlearning(harness: Harness) -> None:
    initial_count, query_count = 14, 5 if harness.is_quick else 126
    print_table_header(
        "One label on Cora",
        f"Selection and refit: the mean from {initial_count} to {initial_count + query_count} "
        "labels. GraphLearning runs Laplace learning with `model_change_var_opt` on 50 "
        "eigenvectors, as in its manual; alenv runs `variance` under `bayes`. Preparation is left "
        "out on both sides.",
        *("Route", "One label", "Faster by"),
    )
    reference_seconds = None
    with harness.print_row("GraphLearning") as cells:
        if not find_spec("graphlearning"):
            raise SkippedError("needs pip install 'alenv[benchmark]'")
        reference_seconds = harness.measure(
            _time_graphlearning, harness.get_graph("cora"), initial_count, query_count
        )["round"]
        cells += [format_duration(reference_seconds), format_ratio(1)]
    for route, function, labels in [
        ("environment", time_environment, initial_count + query_count),
        ("`ActiveLearner`", time_learner, initial_count),
    ]:
        with harness.print_row(f"alenv, {route}") as cells:
            timing = harness.measure(
                function, harness.get_graph("cora"), "variance", "bayes", labels, 1, query_count
            )
            cells += [
                format_duration(timing["round"]),
                format_ratio(reference_seconds / timing["round"]) if reference_seconds else "",
            ]


def _time_graphlearning(source: str, initial_count: int, query_count: int) -> Measurements:
    import graphlearning
    from scipy import sparse

    graph = alenv.load_graph(source)
    labels = np.asarray(graph.labels)
    model = graphlearning.ssl.laplace(sparse.csr_matrix(graph.operators[0].hops[0], dtype=float))
    values, vectors = model.graph.eigen_decomp(normalization="normalized", k=50)
    # It needs a label of every class to start from.
    first = np.concatenate(
        [
            np.flatnonzero(labels == c)[: initial_count // len(graph.classes)]
            for c in np.unique(labels)
        ]
    )
    learner = graphlearning.active_learning.active_learner(
        model,
        graphlearning.active_learning.model_change_var_opt,
        first,
        labels[first],
        C=np.diag(1 / (values + 1e-11)),
        V=vectors,
    )
    start_time = perf_counter()
    for _ in range(query_count):
        nodes = learner.select_queries()
        learner.update(nodes, labels[nodes])
    return {"round": (perf_counter() - start_time) / query_count}
