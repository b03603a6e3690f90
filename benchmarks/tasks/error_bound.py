"""Jobs with `max_error`: how often the bound fails, and how many labels it costs."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

import alenv
from benchmarks.tasks.simulated_jobs import SCENARIOS, simulate_job
from benchmarks.tasks.study import MATCH_GRAPHS, Study, Table

JOBS_PER_SEED = 50
"""For each scenario."""
MAX_ERROR = 0.05
NODE_GRAPHS = ("cora", "acm", "dblp", "photo", "pubmed", "chinook", "physics")
MIN_BATCH_SIZE, BATCH_FRACTION = 10, 0.05
FORECAST_LABEL_COUNT = 100
SAMPLES_PER_TRAINING = 100
"""The cost varies far more with the audit's sample than with the training, and needs no refit."""


def measure_failure_rate(study: Study) -> Table:
    """Simulated jobs that may fail 10% of the time, with classifiers that misjudge their errors."""
    job_count = 1 if study.quick else JOBS_PER_SEED * study.seed_count
    results = {
        name: [simulate_job(scenario, index * job_count + job) for job in range(job_count)]
        for index, (name, scenario) in enumerate(SCENARIOS.items())
    }
    results["all"] = [result for jobs in results.values() for result in jobs]
    return {
        name: {
            "jobs": f"{len(jobs):,}",
            "certified": f"{np.mean([job.certificate is not None for job in jobs]):.1%}",
            "bound failed": f"{np.mean([job.has_failed for job in jobs]):.1%}",
            "mean error": f"{np.mean([job.error_rate for job in jobs]):.1%}",
        }
        for name, jobs in results.items()
    }


def measure_label_cost(study: Study) -> Table:
    """Mean labels until at most 5% of all rows are wrong with 90% confidence, audit included."""
    return {name: _summarise_jobs(study, name) for name in study.select(NODE_GRAPHS)}


def measure_pair_label_cost(study: Study) -> Table:
    """Mean labels until precision and recall over the candidates are proven to be 95%."""
    return {name: _summarise_jobs(study, name) for name in study.select(MATCH_GRAPHS)}


def _summarise_jobs(study: Study, name: str) -> dict[str, str]:
    graph, sample_count = study.load_graph(name), 2 if study.quick else SAMPLES_PER_TRAINING
    jobs = pd.DataFrame(
        [job for seed in range(study.seed_count) for job in _run_jobs(graph, seed, sample_count)]
    )
    means, by_seed = jobs.mean(), jobs.groupby("seed")["labels"].mean()
    return {
        "rows": f"{graph.num_nodes:,}",
        "labels": f"{means['labels']:,.0f}",
        "by seed": ", ".join(f"{mean:,.0f}" for mean in by_seed),
        "90% of jobs": " to ".join(f"{x:,.0f}" for x in jobs["labels"].quantile([0.05, 0.95])),
        "training": f"{means['training']:,.0f}",
        "audit": f"{means['audit']:,.0f}",
        "mean error": f"{means['error']:.1%}",
        "bound failed": f"{means['failed']:.1%}",
        f"forecast at {FORECAST_LABEL_COUNT} labels": f"{means['forecast']:,.0f}",
        "its interval held": f"{means['forecast held']:.0%}",
    }


def _run_jobs(graph: alenv.Graph, seed: int, sample_count: int) -> Iterator[dict[str, float]]:
    """Train once, and finish the job from the same frozen predictions with many audit samples."""
    assert graph.labels is not None
    truth, rng = np.array(graph.classes)[graph.labels], np.random.default_rng(seed)
    learner = alenv.ActiveLearner(graph, seed=seed, max_error=MAX_ERROR)
    training_count, forecast = 0, np.full(3, np.nan)
    while len(nodes := learner.query(max(MIN_BATCH_SIZE, int(BATCH_FRACTION * training_count)))):
        if learner.get_audit_state():
            break
        learner.teach(nodes, truth[graph.rows(nodes)])
        training_count += len(nodes)
        if training_count >= FORECAST_LABEL_COUNT and np.isnan(forecast).all():
            forecast = training_count + np.array(learner.forecast_label_count())
    state, training_nodes = learner.get_audit_state(), set(learner.labels)
    for _ in range(sample_count):
        learner.forget(learner.labels.keys() - training_nodes)
        if state:
            draws = rng.choice(len(state["node_ranks"]), len(state["draws"]), replace=False)
            learner.set_audit_state(state | {"draws": draws.tolist()})
        # After training, `query` returns no more rows than the current stage needs.
        while len(nodes := learner.query(max(MIN_BATCH_SIZE, training_count // 4))):
            learner.teach(nodes, truth[graph.rows(nodes)])
        predicted, certificate = learner.predict(), learner.get_certificate()
        assert certificate is not None
        label_count, error = len(learner.labels), np.mean(predicted != truth)
        if graph.default_classes:
            error = 1 - (predicted & truth).sum() / max(predicted.sum(), truth.sum())
        yield {
            "seed": seed,
            "labels": label_count,
            "training": training_count,
            "audit": certificate.audit_size,
            "error": error,
            "failed": error > certificate.error_bound,
            "forecast": forecast[0],
            "forecast held": forecast[1] <= label_count <= forecast[2],
        }
