import gymnasium
import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist

import alenv
from alenv.classifiers.posterior import LOOKAHEAD_NOISE


def make_env(graph, **arguments):
    env = gymnasium.make("alenv/BatchActiveLearning-v0", graph=graph, **arguments)
    return env.reset(seed=0)[0], env.unwrapped.view


@pytest.fixture(scope="module")
def view(small_graph):
    return make_env(small_graph, initial_labels=20)[1]


def test_states_match_formulas(view):
    p = view.probabilities.astype(float)
    ordered, predictions = np.sort(p, axis=1), p.argmax(axis=1)
    nearest = cdist(view.embeddings, view.embeddings[view.labelled]).min(axis=1)
    mean = view.graph.neighbour_mean(np.eye(len(p), dtype=np.float32))
    sizes = 3 * p.mean(axis=0)
    labels = (np.bincount(view.labels, minlength=3) + 1) / (20 * p.mean(axis=0) + 1)
    basis = view.posterior.basis
    variance = np.diag(basis.T @ view.posterior.covariance @ basis)

    def compute_reduction(emphasis):
        importance = (1.001 - ordered[:, -1] + ordered[:, -2]) * emphasis
        kernel = basis.T @ view.posterior.covariance @ basis
        reduction = importance @ kernel**2 / (variance + LOOKAHEAD_NOISE)
        return reduction / reduction.max()

    expected = {
        "entropy": stats.entropy(p, axis=1) / np.log(3),
        "distance": (stats.rankdata(nearest) - 1) / (len(p) - 1),
        "margin": ordered[:, -1] - ordered[:, -2],
        "agreement": (mean * (p @ p.T)).sum(axis=1),
        "class_share": (sizes / (1 + sizes))[predictions],
        "label_share": (labels / (1 + labels))[predictions],
        "variance": variance / variance.max(),
        "progress": 20 / 35,
        "reduction": compute_reduction(1.0),
        "balanced_reduction": compute_reduction(1 / (p.mean(axis=0)[predictions] + 0.01)),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(view.state(name), values, atol=5e-3, err_msg=name)


@pytest.mark.parametrize("classifier", ["bayes", "hgnn"])
@pytest.mark.parametrize("initial_labels", [0, 12])
def test_rich_states_have_constant_width_and_range(small_graph, classifier, initial_labels):
    for graph in (small_graph, "synthetic(nodes=150, classes=6, features=0)"):
        observation, _ = make_env(
            graph, classifier=classifier, states="rich", initial_labels=initial_labels, budget=30
        )
        assert observation["nodes"].shape[1] == 2 * len(alenv.STATE_SETS["rich"])
        assert 0 <= observation["nodes"].min() <= observation["nodes"].max() <= 1


def test_distance_and_variance_reflect_pending_queries(view):
    queries = view.pool[[5, 50, 7]]
    incremental = view
    for query in queries:
        incremental = incremental.assuming(query)
        incremental.columns("rich")
    known = np.concatenate([view.labelled, queries])
    nearest = cdist(view.embeddings, view.embeddings[known]).min(axis=1)
    basis = view.posterior.basis.astype(float)
    kernel = basis.T @ view.posterior.covariance @ basis
    among = kernel[np.ix_(queries, queries)] + LOOKAHEAD_NOISE * np.eye(3)
    variance = np.diag(kernel - kernel[:, queries] @ np.linalg.solve(among, kernel[queries]))
    for later in (incremental, view.assuming(queries)):
        assert later.state("distance") == pytest.approx(
            (stats.rankdata(nearest) - 1) / 299, abs=5e-3
        )
        assert later.state("variance") == pytest.approx(variance / variance.max(), abs=1e-3)
        assert np.array_equal(later.state("entropy"), view.state("entropy"))
        assert set(view.pool) - set(later.pool) == set(queries)
    other = view.assuming(queries[1])
    assert other.state("distance")[queries[0]] > 0.05 > other.state("distance")[queries[1]]
    assert other.state("variance")[queries[0]] > incremental.state("variance")[queries[0]]


def test_assuming_rejects_nodes_outside_pool(view):
    for nodes in (view.labelled[0], [view.pool[0]] * 2, 300):
        with pytest.raises(alenv.InputError):
            view.assuming(nodes)


def test_out_of_range_state_raises(view):
    with pytest.raises(alenv.InputError, match="from 0 to 1"):
        view.state(lambda view: np.arange(len(view.mask)))
