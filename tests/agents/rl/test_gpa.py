import gymnasium
import numpy as np
import pytest
import torch
from scipy import stats
from torch_geometric.nn import GCNConv

import alenv
from alenv_agents.rl.gpa import GPA, network


@pytest.fixture(scope="module")
def view():
    rng = np.random.default_rng(0)
    endpoints = np.column_stack([rng.integers(60, size=(2, 150)), [[0] * 25, range(1, 26)]])
    edges = {("n", "to", "n"): endpoints[:, endpoints[0] != endpoints[1]]}
    graph = alenv.build_graph(
        {"n": 62}, edges, features=rng.random((62, 4)), labels=np.arange(62) % 3
    )
    env = gymnasium.make("alenv/BatchActiveLearning-v0", graph=graph).unwrapped
    env.reset(seed=0)
    return env.view.assuming(env.view.pool[:2])


def test_states_match_sums_over_edges(view):
    edges, p = view.graph.untyped()[0].toarray(), view.probabilities.astype(float)
    degrees, kl = edges.sum(axis=1), stats.entropy(p[:, None], p[None], axis=-1)
    means = [(edges * array).sum(axis=1) / (degrees + 1) for array in (kl, kl.T)]
    expected = [
        np.minimum(degrees / 20, 1),
        stats.entropy(p, base=3, axis=1),
        *(array / array.max() for array in means),
        np.isin(range(62), [*view.labelled, *view.pending]),
    ]
    actual = network.build_states(view, network.get_scaled_degrees(view.graph))
    np.testing.assert_allclose(actual, np.transpose(expected), atol=1e-3)


def test_logits_match_two_pyg_gcn_layers(view):
    rng = np.random.default_rng(1)
    shapes = network.initialise_weights(8, rng)
    weights = {
        name: rng.normal(size=array.shape).astype(np.float32) for name, array in shapes.items()
    }
    inputs = rng.random((62, 5), np.float32)
    hidden, edges = torch.tensor(inputs), view.graph.to_pyg().edge_index
    for layer in (weights["first"], weights["second"]):
        convolution = GCNConv(*layer.shape, bias=False)
        convolution.lin.weight.data = torch.tensor(layer.T)
        hidden = convolution(torch.cat([hidden, torch.ones(62, 1)], 1), edges).relu()
    expected = hidden.numpy(force=True) @ weights["head"]
    np.testing.assert_allclose(network.compute_logits(weights, view, inputs), expected, atol=1e-4)


def test_training_beats_untrained_and_random_policies_on_another_graph(measure_accuracy):
    schedule = {"initial_labels": 4, "budget": 16}
    source = alenv.load_graph("synthetic(nodes=600, homophily=0.8)", metapaths=["item-item"])
    env = gymnasium.make(GPA.environment, graph=source, **GPA().env_arguments, **schedule)
    trained, untrained = [], []
    for seed in range(3):
        for agents, learning_rate, episodes in (trained, 0.04, 64), (untrained, 0, 1):
            agents.append(GPA(problems=2, learning_rate=learning_rate))
            agents[-1].learn([env], episodes, seed)
    baselines = untrained, [alenv.make_agent("random")] * 3
    assert measure_accuracy(trained) > max(map(measure_accuracy, baselines)) + 0.01


@pytest.mark.parametrize("options", [{"protocol": "per-class"}, {"wrappers": gymnasium.Wrapper}])
def test_seed_determines_training_and_checkpoint_continues(options, small_graph, tmp_path):
    def train(agent, episodes, seed=0):
        schedule = {"budget": 14, "batch_size": 3, "workers": 1, "classifier": "bayes-lite"}
        return alenv.train(agent, small_graph, episodes=episodes, seed=seed, **schedule, **options)

    first, repeated, other = (train("gpa(group=2)", 2, seed) for seed in (0, 0, 1))
    first.save(tmp_path)
    continued = train(tmp_path, 4)
    assert continued.episodes_done == 4
    is_equal = [
        np.array_equal(first.weights["head"], a.weights["head"])
        for a in (repeated, other, continued)
    ]
    assert is_equal == [True, False, False]
