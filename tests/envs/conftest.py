from functools import cache

import gymnasium
import numpy as np
import pytest

import alenv

load_graph_once = cache(alenv.load_graph)


@pytest.fixture(autouse=True)
def share_named_graphs(monkeypatch):
    """Environments with equal graph names share one graph, and so its prepared arrays."""

    def load_graph(source, **options):
        return (load_graph_once if isinstance(source, str) else alenv.load_graph)(source, **options)

    for module in ("base", "sampled.config"):
        monkeypatch.setattr(f"alenv.envs.{module}.load_graph", load_graph)


@pytest.fixture(params=["alenv/ActiveLearning-v0", "alenv/BatchActiveLearning-v0"])
def env_id(request):
    return request.param


@pytest.fixture
def make_env(env_id, small_graph):
    """Each environment, with two rounds of four and a last one of two."""
    defaults = {"graph": small_graph, "initial_labels": 3, "batch_size": 4, "budget": 13}
    return lambda **arguments: gymnasium.make(env_id, **defaults | arguments).unwrapped


@pytest.fixture
def step_round():
    """Step through one round, by default with the first nodes of the pool; return the last step."""

    def run(env, nodes=None):
        nodes = np.array(env.view.pool[: env.round_size] if nodes is None else nodes)
        if isinstance(env.action_space, gymnasium.spaces.MultiDiscrete):
            return env.step(nodes)
        return [env.step(node) for node in nodes][-1]

    return run


@pytest.fixture
def run_episode(step_round):
    """Run an episode and return the last step of each round."""

    def run(env, seed=0):
        env.reset(seed=seed)
        steps = [step_round(env)]
        while not steps[-1][2]:
            steps.append(step_round(env))
        return steps

    return run
