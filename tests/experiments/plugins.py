"""A user's module of plug-ins that log, block or crash the run."""

import json
import os
import time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_info

import alenv


class NearestMean(alenv.Classifier):
    """While `pause_file` exists it is slow, and it blocks once `until_file` exists too."""

    def __init__(self, pause_file=None, until_file=None):
        self.pause_file, self.until_file = pause_file, until_file

    def prepare(self, graph):
        self.x = graph.propagate(np.array(graph.features, np.float32))

    def fit(self, nodes, soft_labels, weights, rng):
        while self.pause_file and Path(self.pause_file).exists():
            time.sleep(0.05)
            if not Path(self.until_file).exists():
                break
        means = soft_labels.T @ self.x[nodes] / (soft_labels.sum(axis=0)[:, None] + 1)
        return alenv.Prediction(alenv.softmax(self.x @ means.T, 1), self.x)


class LoggingAgent(alenv.Agent):
    """Selects at random and logs each episode. Later ones wait while the file `block` exists."""

    def __init__(self, directory, unblocked_count=10**6):
        self.directory, self.unblocked_count = Path(directory), unblocked_count

    def reset(self, view, rng):
        super().reset(view, rng)
        entry = {
            "episode": int(rng.integers(2**62)),
            "pid": os.getpid(),
            "threads": max(pool["num_threads"] for pool in threadpool_info()),
            "module": __file__,
        }
        line = json.dumps(entry)
        with (self.directory / "log").open("a") as log:
            log.write(line + "\n")
        if (self.directory / "log").read_text().split("\n").index(line) >= self.unblocked_count:
            while (self.directory / "block").exists():
                time.sleep(0.02)

    def select(self, view, n):
        return self.rng.choice(view.pool, n, replace=False)


class OffsetAgent(alenv.Trainable):
    """Learns an offset into the pool, which depends on the training's seed."""

    default_episodes = 1

    def __init__(self, step=1):
        self.step, self.start = step, np.zeros(1, int)

    def learn(self, envs, episodes=None, seed=0, progress=None):
        with Path("trainings").open("a") as log:
            print(seed, *(env.unwrapped.num_nodes for env in envs), file=log)
        self.start += 10 * (seed + 1)

    def select(self, view, n):
        return view.pool[self.start[0] :: self.step][:n]

    def settings(self):
        return {"step": self.step}

    def arrays(self):
        return {"start": self.start}

    def restore(self, arrays):
        self.start = arrays["start"]


class SizeAgent(OffsetAgent):
    """Its offset also depends on the size of the source graph."""

    def learn(self, envs, episodes=None, seed=0, progress=None):
        super().learn(envs, episodes, seed, progress)
        self.start += envs[0].unwrapped.num_nodes // 50


class RaisingAgent(alenv.Agent):
    def select(self, view, n):
        raise RuntimeError("no idea \x1b[31m")


class CrashingAgent(alenv.Agent):
    def select(self, view, n):
        os._exit(1)
