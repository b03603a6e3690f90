"""Real processes that are killed, run concurrently or out of disk space."""

import os
import secrets
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import joblib
import pandas as pd
import psutil
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import alenv
from alenv import InputError
from alenv.cli import main
from alenv.experiments.workers import open_worker_pool

resource = pytest.importorskip("resource")
GRAPH, SEEDS = "synthetic(nodes=600)", 8


def build_command(*agents):
    flags = [
        "--graph",
        GRAPH,
        "--classifier",
        "plugins:NearestMean",
        "--seeds",
        SEEDS,
        "--out",
        "out",
    ]
    return ["evaluate", *flags, *(part for agent in agents for part in ("--agent", agent))]


def evaluate(*agents, out="out", workers=1, **options):
    return alenv.evaluate(
        agents, GRAPH, "plugins:NearestMean", seeds=SEEDS, out=out, workers=workers, **options
    )


def assert_equals_uninterrupted_run(workspace, *agents):
    evaluate(*agents, out="uninterrupted")
    pd.testing.assert_frame_equal(
        workspace.read_scores("out"), workspace.read_scores("uninterrupted"), check_exact=True
    )
    for name in ("queries.csv", "summary.txt"):
        assert (workspace.directory / "out" / name).read_text() == (
            workspace.directory / "uninterrupted" / name
        ).read_text()


def count_episodes(workspace):
    path = workspace.directory / "out/episodes.jsonl"
    return path.read_text().count("]]}") if path.exists() else 0


def start_blocked_run(workspace, workers, *flags):
    """A run in which three episodes have finished, and each worker waits in another."""
    (workspace.directory / "block").touch()
    agent = workspace.get_logging_agent(unblocked_count=3)
    process = workspace.start_command(
        *build_command(agent), "--workers", workers, *flags, start_new_session=True
    )
    workspace.wait_until(
        lambda: (count_episodes(workspace), len(workspace.read_log())) == (3, 3 + workers), process
    )
    return agent, process


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_resume_after_kill_skips_completed_episodes(workspace, monkeypatch):
    (scratch := workspace.directory / "scratch").mkdir()
    with monkeypatch.context() as patch:
        patch.setenv("TMPDIR", str(scratch))
        patch.setenv("OPENBLAS_NUM_THREADS", "2")
        agent, process = start_blocked_run(workspace, 2)
    with pytest.raises(InputError, match="Another run"):
        evaluate(agent)
    children = psutil.Process(process.pid).children(recursive=True)
    if psutil.LINUX:
        mapped = psutil.Process(workspace.read_log()[-1]["pid"]).memory_maps()
        assert any(region.path.startswith(str(scratch)) for region in mapped)
    process.kill()
    workspace.wait_until(lambda: process.poll() and all(map(has_exited, children)))
    assert not list(scratch.iterdir())
    assert {entry["threads"] for entry in workspace.read_log()} == {1}
    finished, started = count_episodes(workspace), len(workspace.read_log())
    (workspace.directory / "block").unlink()
    evaluate(agent)
    assert len(workspace.read_log()) - started == SEEDS - finished
    assert_equals_uninterrupted_run(workspace, agent)


def test_keyboard_interrupt_prints_no_traceback(workspace):
    _, process = start_blocked_run(workspace, 2)
    os.killpg(process.pid, signal.SIGINT)
    workspace.wait_for_exit(process, 130)


def test_killed_worker_loses_no_episode(workspace):
    agent = workspace.get_logging_agent(unblocked_count=3)
    (workspace.directory / "block").touch()

    def kill_worker():
        try:
            workspace.wait_until(lambda: len(workspace.read_log()) == 5)
            os.kill(workspace.read_log()[-1]["pid"], signal.SIGKILL)
        finally:
            (workspace.directory / "block").unlink()

    with ThreadPoolExecutor() as executor:
        killer = executor.submit(kill_worker)
        evaluate(agent, workers=2)
        killer.result()
    assert_equals_uninterrupted_run(workspace, agent)


def test_crashing_agent_loses_no_other_result(workspace, run_command):
    command = build_command("plugins:CrashingAgent", "plugins:RaisingAgent", "random")
    output = run_command(*command, "--workers", 2, status=1)
    assert "plugins:CrashingAgent failed" in output and "worker process died" in output
    assert "plugins:RaisingAgent failed" in output and "no idea ?[31m" in output
    evaluate("random", out="alone")
    pd.testing.assert_frame_equal(workspace.read_scores("out"), workspace.read_scores("alone"))


@pytest.mark.parametrize(("limit", "finished"), [(4_000, range(1, SEEDS)), (12_000, [SEEDS])])
def test_full_disk_loses_no_episode(workspace, limit, finished, monkeypatch, capsys):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # The limit would truncate it.
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, original_limits[1]))
    try:
        with pytest.raises(SystemExit, match="2"):
            main([*map(str, build_command("coreset")), "--workers", "1"])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)
    assert "the same command resumes" in capsys.readouterr().err
    assert count_episodes(workspace) in finished
    assert not (workspace.directory / "out/queries.csv").exists()
    evaluate("coreset")
    assert count_episodes(workspace) == SEEDS
    assert_equals_uninterrupted_run(workspace, "coreset")


SAVE_EVERY_BATCH = """
import alenv.cli, alenv.experiments.training
alenv.experiments.training.SAVE_INTERVAL_SECONDS = 0
alenv.cli.main()
"""


def test_killed_training_resumes_to_the_same_agent_and_log(workspace):
    agent = "metra(group=2, problems=2, warm_up=2, states='basic')"
    classifier = "plugins:NearestMean(pause_file='pause', until_file='run/agent.json')"
    flags = ["--agent", agent, "--graph", GRAPH, "--classifier", classifier, "--out", "run"]
    flags += ["--episodes", 12, "--budget", 25, "--workers", 1]
    (workspace.directory / "pause").touch()
    process = workspace.start_python("-c", SAVE_EVERY_BATCH, "train", *flags)
    workspace.wait_until((workspace.directory / "run/agent.json").exists, process)
    process.kill()
    process.communicate()
    (workspace.directory / "pause").unlink()
    assert 0 < alenv.make_agent("run").episodes_done < 12
    with pytest.raises(InputError, match="has not finished"):
        evaluate("run")
    for out in ("run", "uninterrupted"):
        alenv.train(agent, GRAPH, classifier, episodes=12, budget=25, workers=1, out=out)
    for name in ("agent.json", "training.csv"):  # The first holds the checksum of the arrays.
        assert (workspace.directory / "run" / name).read_text() == (
            workspace.directory / "uninterrupted" / name
        ).read_text()


def test_short_evaluation_runs_in_process_and_restores_threads(workspace, monkeypatch):
    monkeypatch.setattr("alenv.experiments.workers.WORKER_START_SECONDS", 1e6)
    evaluate("random", out=None)  # Loads every library.
    with threadpool_limits(2):
        before = threadpool_info(), dict(os.environ)
        evaluate(workspace.get_logging_agent(), workers=None)
        assert (threadpool_info(), dict(os.environ)) == before
    assert {(entry["pid"], entry["threads"]) for entry in workspace.read_log()} == {
        (os.getpid(), 1)
    }


def test_long_evaluation_moves_to_workers_with_a_local_class(workspace, monkeypatch):
    class Local(alenv.Scorer):
        def score(self, view):
            return view.state("distance")

    monkeypatch.setattr("alenv.experiments.workers.WORKER_START_SECONDS", 0)
    monkeypatch.setattr("joblib._parallel_backends.cpu_count", lambda: 2)
    evaluate(workspace.get_logging_agent(), Local(), workers=None)
    assert [entry["pid"] == os.getpid() for entry in workspace.read_log()] == [True] + [False] * (
        SEEDS - 1
    )
    assert_equals_uninterrupted_run(workspace, workspace.get_logging_agent(), Local())


@pytest.mark.parametrize(
    ("free", "growth", "workers"), [(64e9, 0, 16), (2.1e9, 0, 5), (8e9, 2e9, 3), (1e8, 0, 1)]
)
def test_default_worker_count_fits_in_memory(monkeypatch, free, growth, workers):
    monkeypatch.setattr("joblib._parallel_backends.cpu_count", lambda: 16)
    monkeypatch.setattr("alenv.utils.memory.get_available_memory", lambda: free)
    monkeypatch.setattr("alenv.utils.memory.track_peak_memory", lambda: nullcontext(lambda: growth))
    with open_worker_pool() as pool:
        assert pool.count_workers() == joblib.effective_n_jobs(None) == workers
    with open_worker_pool(7) as pool:
        assert pool.count_workers() == 7


def test_long_evaluation_runs_in_process_if_no_worker_fits(workspace, monkeypatch):
    monkeypatch.setattr("alenv.experiments.workers.WORKER_START_SECONDS", 0)
    monkeypatch.setattr("joblib._parallel_backends.cpu_count", lambda: 2)
    monkeypatch.setattr("alenv.utils.memory.get_available_memory", lambda: 5e8)
    evaluate(workspace.get_logging_agent(), workers=None)
    assert [entry["pid"] for entry in workspace.read_log()] == [os.getpid()] * SEEDS


CHILD_SCRIPT = """
import multiprocessing, alenv

def evaluate_twice():
    for _ in range(2):
        arguments = "random", "synthetic(nodes=200)", "plugins:NearestMean"
        print(len(alenv.evaluate(*arguments, seeds=2, budget=25, workers=2)))
    print(multiprocessing.active_children())

if __name__ == "__main__":
    multiprocessing.Process(target=evaluate_twice).start()
"""


def test_multiprocessing_child_stops_its_workers(workspace):
    (workspace.directory / "child.py").write_text(CHILD_SCRIPT)
    assert workspace.wait_for_exit(workspace.start_python("child.py")).startswith("4\n4\n[]\n")


# In a process of its own, since Ray keeps a process's first token and address for good.
CLUSTER_SCRIPT = """
import sys, alenv, ray
from alenv.integrations.ray import local_ray
with local_ray(num_cpus=2):
    print(address := ray.get_runtime_context().gcs_address, flush=True)
    sys.stdin.read()
    agents = ["coreset", "default"]
    table = alenv.evaluate(agents, "synthetic(nodes=200)", seeds=2, ray_address=address)
    table.to_csv("joined.csv", index=False)
"""


def test_ray_gives_the_same_results_when_workers_are_killed(workspace, monkeypatch):
    pytest.importorskip("ray")
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Keeps the client on loopback.
    cluster = workspace.start_python("-c", CLUSTER_SCRIPT, stdin=subprocess.PIPE)
    address = next(line.strip() for line in cluster.stdout if line.startswith("127.0.0.1:"))
    agent, process = start_blocked_run(workspace, 2, "--ray-address", address)
    # From here on, new workers are as on another machine: the user's module is not on their disk.
    (workspace.directory / "plugins.py").rename("elsewhere")
    killed = workspace.read_log()[-2:]
    for entry in killed:
        os.kill(entry["pid"], signal.SIGKILL)
    (workspace.directory / "block").unlink()
    workspace.wait_for_exit(process)
    workspace.wait_for_exit(cluster)
    (workspace.directory / "elsewhere").rename("plugins.py")
    local = alenv.evaluate(["coreset", "default"], "synthetic(nodes=200)", seeds=2, workers=1)
    remote = pd.read_csv("joined.csv")
    pd.testing.assert_frame_equal(remote.drop(columns="seconds"), local.drop(columns="seconds"))
    log = workspace.read_log()
    assert {entry["episode"] for entry in killed} <= {entry["episode"] for entry in log[5:]}
    assert len(log) == SEEDS + 2
    assert process.pid not in {entry["pid"] for entry in log}
    assert str(workspace.directory / "plugins.py") not in {entry["module"] for entry in log[5:]}
    assert_equals_uninterrupted_run(workspace, agent)


def test_unreachable_ray_address_is_rejected(workspace):
    pytest.importorskip("ray")
    with socket.socket() as closed_socket, pytest.raises(InputError, match="Cannot reach Ray"):
        closed_socket.bind(("127.0.0.1", 0))
        evaluate("random", ray_address=f"127.0.0.1:{closed_socket.getsockname()[1]}")
    assert not (workspace.directory / "out").exists()
