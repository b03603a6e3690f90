"""The optional keys of the observation, in every environment."""

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy.spatial.distance import pdist

import alenv

ALL_KEYS = ["probabilities", "embeddings", "metapath_neighbours"]


@pytest.fixture(params=["alenv/ActiveLearning-v0", alenv.SAMPLED_ENV_ID])
def env_id(request):
    return request.param


def test_optional_keys_hold_padded_view_arrays(make_env, step_round):
    env = make_env(observation_keys=ALL_KEYS)
    env.reset(seed=0)
    observation, view = step_round(env)[0], env.view
    assert observation in env.observation_space
    for key, expected in ("probabilities", view.probabilities), ("embeddings", view.embeddings):
        padding = (0, 0), (0, 64 - expected.shape[1])
        np.testing.assert_allclose(observation[key], np.pad(expected, padding), atol=1e-6)
    neighbours, operators = observation["metapath_neighbours"], view.graph.operators
    assert (neighbours[len(operators) :] == -1).all() and len(operators) > 1
    for path_neighbours, operator in zip(neighbours, operators, strict=False):
        rows, columns = np.nonzero(path_neighbours >= 0)
        pairs = set(zip(rows, path_neighbours[rows, columns], strict=True))
        assert len(pairs) == len(rows) > env.num_nodes
        assert operator.count(np.eye(env.num_nodes))[rows, path_neighbours[rows, columns]].all()
    check_env(env, skip_render_check=True)


@pytest.mark.parametrize("arguments", [{"classifier": "sgc"}, {"task": "regression"}], ids=str)
def test_widths_do_not_depend_on_graph_classifier_or_task(make_env, arguments):
    graph = "synthetic(nodes=150, classes=6, features=8)"
    env = make_env(graph=graph, observation_keys=ALL_KEYS, **arguments)
    observation = env.reset(seed=0)[0]
    assert observation in env.observation_space
    node_count = env.num_nodes
    expected = [(node_count, 64), (node_count, 64), (4, node_count, 8)]
    assert [observation[key].shape for key in ALL_KEYS] == expected


def test_wide_embeddings_are_projected_with_similar_distances(make_env):
    env = make_env(observation_keys={"embeddings": 16})
    embeddings = env.reset(seed=0)[0]["embeddings"]
    assert embeddings.shape[1] == 16 < env.view.embeddings.shape[1]
    assert np.corrcoef(pdist(embeddings), pdist(env.view.embeddings))[0, 1] > 0.4


def test_empty_states_omit_nodes_key(make_env, step_round):
    env = make_env(states=[])
    env.reset(seed=0)
    observation = step_round(env)[0]
    assert set(observation) == {"action_mask", "progress"} and observation in env.observation_space


def test_batch_graph_is_disjoint_union_of_induced_subgraphs(small_graph):
    plain_graph = alenv.load_graph("synthetic(nodes=150)", metapaths=["item-item"])
    sources = [small_graph, plain_graph]
    envs = gymnasium.make_vec(alenv.SAMPLED_ENV_ID, 6, graphs=sources, nodes=30, budget=20)
    source_indices = envs.reset(seed=0)[1]["source"]
    assert set(source_indices) == {0, 1} and envs.view.graph.num_nodes == 180
    neighbours = envs.view.get_metapath_neighbours(3)
    for path, union in enumerate(envs.view.graph.operators):
        expected = np.zeros((180, 180), bool)
        for episode, source in enumerate(sources[index] for index in source_indices):
            block, rows = (
                slice(30 * episode, 30 * episode + 30),
                envs.view.episode(episode).graph.ids,
            )
            if path < len(source.operators):
                counts = source.operators[path].count(np.eye(source.num_nodes))
                expected[block, block] = (counts[np.ix_(rows, rows)] > 0) & ~np.eye(30, dtype=bool)
            nodes, columns = np.nonzero(neighbours[episode, path] >= 0)
            assert expected[block, block][nodes, neighbours[episode, path, nodes, columns]].all()
        assert np.array_equal(union.count(np.eye(180)) > 0, expected)
