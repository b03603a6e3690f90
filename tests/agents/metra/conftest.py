import gymnasium
import numpy as np
import pytest

import alenv
from alenv_agents.metra import MetRA
from alenv_agents.metra.network import StandardisedQNetwork
from alenv_agents.metra.replay import Transitions, concatenate_transitions


@pytest.fixture(scope="session")
def make_env(small_graph):
    def make(graph=small_graph, **arguments):
        defaults = {"initial_labels": 4, "batch_size": 4, "budget": 16, "classifier": "bayes-lite"}
        return gymnasium.make(MetRA.environment, graph=graph, **defaults | arguments)

    return make


@pytest.fixture(scope="session")
def view(make_env):
    env = make_env()
    env.reset(seed=0)
    return env.unwrapped.view


@pytest.fixture(scope="session")
def checkpoint_directory(make_env, tmp_path_factory):
    agent, directory = MetRA(adapt_updates=10), tmp_path_factory.mktemp("metra")
    agent.learn([make_env()], episodes=24)
    agent.save(directory)
    return directory


@pytest.fixture
def trained(checkpoint_directory):
    return MetRA.load(checkpoint_directory)


@pytest.fixture(scope="session")
def collect_queries():
    def collect(agent, env, seed=0):
        _, *rounds = alenv.rollout(env, agent, seed)
        assert rounds[-1].info["replaced"] == 0
        return [each.picks.tolist() for each in rounds]

    return collect


@pytest.fixture(scope="session")
def make_network():
    return lambda rng: StandardisedQNetwork(rng.normal(size=(9, 5)).astype(np.float32))


@pytest.fixture(scope="session")
def make_transition():
    """One transition with random inputs, and random sizes unless they are given."""

    def make(rng, query_count=None, path_count=None, **fields):
        query_count = query_count or int(rng.integers(1, 5))
        path_count, candidate_count = path_count or int(rng.integers(1, 4)), int(rng.integers(4, 9))
        values = {
            "query_inputs": rng.normal(size=(query_count, path_count, 8)),
            "candidate_inputs": rng.normal(size=(candidate_count, path_count, 8)),
            "query_counts": query_count,
            "candidate_counts": candidate_count,
            "path_counts": path_count,
            "next_round_sizes": rng.integers(0, 4),
            "source_indices": 0,
            "label_counts": 0,
            "rewards": rng.normal(),
        }
        return Transitions(**{name: np.array([[v]]) for name, v in (values | fields).items()})

    return make


@pytest.fixture(scope="session")
def make_group():
    """One round whose group consists of the given single transitions."""

    def make(transitions):
        return Transitions(*(f.swapaxes(0, 1) for f in concatenate_transitions(transitions)))

    return make
