"""How long annotators who share `alenv serve` wait for their next question."""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener
from uuid import uuid4

import numpy as np

import alenv
from benchmarks.formatting import format_duration, print_table_header
from benchmarks.harness import Harness, Measurements, SkippedError

DIRECT_OPENER = build_opener(ProxyHandler({}))
REPORT_ROUTES = ("progress", "estimate", "curve", "map")
POLL_SECONDS = 2
"""The page's polling interval."""


class Job(NamedTuple):
    """One server. Its workloads run in order, so each adds to the labels of the next."""

    graph: str
    initial_label_count: int


class Workload(NamedTuple):
    """Simulated annotators. `timed_action` follows each answer, unless it is the answer itself."""

    job: Job
    annotator_count: int
    answers_per_annotator: int
    mean_pause_seconds: float = 1
    loads_reports: bool = False
    timed_action: Literal["answer", "undo", "rename"] = "answer"


NEW_JOB, MEDIUM_JOB = Job("pubmed", 0), Job("pubmed", 2_000)
LARGE_JOB = Job("sources/coauthor_physics.npz", 20_000)
WORKLOADS = {
    "One annotator": Workload(NEW_JOB, 1, 15),
    "Five annotators": Workload(NEW_JOB, 5, 10),
    "Five who never pause": Workload(NEW_JOB, 5, 20, mean_pause_seconds=0),
    "Five, after 2,000 labels": Workload(MEDIUM_JOB, 5, 10),
    "The same, with Progress loading": Workload(MEDIUM_JOB, 5, 10, loads_reports=True),
    "One, after 20,000 labels": Workload(LARGE_JOB, 1, 20),
    "Five, after 20,000 labels": Workload(LARGE_JOB, 5, 10),
    "Undo, after 20,000 labels": Workload(LARGE_JOB, 1, 10, timed_action="undo"),
    "Renaming a class, after 20,000 labels": Workload(LARGE_JOB, 1, 10, timed_action="rename"),
}
QUICK_WORKLOADS = {
    "Two annotators": Workload(NEW_JOB, 2, 3, 0, timed_action="undo"),
    "Renaming a class": Workload(NEW_JOB, 1, 2, 0, timed_action="rename"),
}


def measure_serving(harness: Harness) -> None:
    print_table_header(
        "The next question in a browser",
        "Each annotator answers once a second on average, on PubMed or, with 20,000 labels, on "
        "Coauthor Physics. The latency is from sending an answer to having the next question, and "
        "includes the write to disk.",
        *("Workload", "Answers", "Median", "95th percentile", "Longest"),
    )
    workloads = QUICK_WORKLOADS if harness.is_quick else WORKLOADS
    latencies: Measurements = {}
    for name, workload in workloads.items():
        with harness.print_row(name) as cells:
            if not find_spec("fastapi"):
                raise SkippedError("needs pip install 'alenv[serve]'")
            if name not in latencies:
                job, path = workload.job, harness.directory / f"{uuid4().hex}.csv"
                job_workloads = {n: other for n, other in workloads.items() if other.job == job}
                job = job._replace(graph=harness.get_graph(job.graph))
                latencies |= harness.measure(measure_job, job, path, job_workloads)
            cells.append(str(len(latencies[name])))
            cells += map(format_duration, np.quantile(latencies[name], [0.5, 0.95, 1]))


def measure_job(job: Job, label_path: Path, workloads: dict[str, Workload]) -> Measurements:
    """Start a server, and return the latencies of each workload by its name."""
    labels = np.asarray(alenv.load_graph(job.graph).labels).astype(str)
    nodes = np.random.default_rng(0).permutation(len(labels))[: job.initial_label_count]
    label_path.write_text("node,label\n" + "".join(f"{node},{labels[node]}\n" for node in nodes))
    command = [sys.executable, "-m", "alenv", "serve", job.graph, "--labels", str(label_path)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as server:
        try:
            assert server.stdout
            url = server.stdout.readline().strip()
            return {name: _run_workload(url, labels, entry) for name, entry in workloads.items()}
        finally:
            server.kill()


def _run_workload(url: str, labels: np.ndarray, workload: Workload) -> np.ndarray:
    """Time each answer of annotators who make the page's requests."""

    def annotate(seed: int) -> list[float]:
        name, rng, latencies = str(seed), np.random.default_rng(seed), []
        response = _call_api(url, "question", name=name)
        max_pause_seconds = 2 * workload.mean_pause_seconds
        for pause_seconds in rng.uniform(0, max_pause_seconds, workload.answers_per_annotator):
            node = response["question"]["node"]
            pool.submit(_call_api, url, "explanation", name=name, node=node)
            time.sleep(pause_seconds)
            answer = {"name": name, "node": node, "label": [labels[int(node)]]}
            seconds, response = ACTION_TIMERS[workload.timed_action](url, answer)
            latencies.append(seconds)
        return latencies

    with ThreadPoolExecutor(2 * workload.annotator_count + len(REPORT_ROUTES)) as pool:
        annotators = [pool.submit(annotate, seed) for seed in range(workload.annotator_count)]
        while workload.loads_reports and not all(future.done() for future in annotators):
            list(pool.map(lambda route: _call_api(url, route, name="0"), REPORT_ROUTES))
            wait(annotators, POLL_SECONDS)
        return np.concatenate([future.result() for future in annotators])


def _time_answer(url: str, answer: dict[str, Any]) -> tuple[float, Any]:
    return _time_request(url, "answer", answer)


def _time_undo(url: str, answer: dict[str, Any]) -> tuple[float, Any]:
    change_id = _call_api(url, "answer", answer)["status"]["undo"]["id"]
    return _time_request(url, "history/undo", {"name": answer["name"], "change_id": change_id})


def _time_rename(url: str, answer: dict[str, Any]) -> tuple[float, Any]:
    _call_api(url, "answer", answer)
    name, (label,) = answer["name"], answer["label"]
    rename = {"name": name, "old_name": label, "new_name": "renamed"}
    rename_seconds, _ = _time_request(url, "rename-class", rename)
    question_seconds, response = _time_request(url, "question", name=name)
    # The next answer may need the old name.
    _call_api(url, "rename-class", rename | {"old_name": "renamed", "new_name": label})
    return rename_seconds + question_seconds, response


ACTION_TIMERS = {"answer": _time_answer, "undo": _time_undo, "rename": _time_rename}
"""Each sends an answer, and returns its action's latency and the next question's response."""


def _time_request(
    url: str, route: str, body: dict[str, Any] | None = None, **query: str
) -> tuple[float, Any]:
    start_time = time.perf_counter()
    response = _call_api(url, route, body, **query)
    return time.perf_counter() - start_time, response


def _call_api(url: str, route: str, body: dict[str, Any] | None = None, **query: str) -> Any:
    url = f"{url.replace('?', f'api/{route}?')}&{urlencode(query)}"
    data = json.dumps(body).encode() if body else None
    with DIRECT_OPENER.open(Request(url, data, {"content-type": "application/json"})) as response:
        return json.load(response)
