"""Each rule against a dense or brute-force version of itself."""

from types import SimpleNamespace

import networkx as nx
import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist, pdist
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import alenv
from alenv.testing import collect_queries, make_environment
from alenv_agents._shared import get_two_hop_features
from alenv_agents.published import _influence, diffusal, grain
from alenv_agents.published._kmeans import compute_density
from alenv_agents.published.geem import OneVsRestLogistic
from alenv_agents.published.graphpart import get_partition

LINK = ("node", "to", "node")


@pytest.fixture(scope="module")
def homogeneous_graph():
    rng = np.random.default_rng(0)
    labels = np.arange(150) % 3
    features = rng.standard_normal((150, 6)) + 2 * np.eye(3, 6)[labels]
    edges = {LINK: rng.integers(145, size=(2, 170))}
    return alenv.build_graph({"node": 150}, edges, features=features, labels=labels)


@pytest.fixture(params=["homogeneous_graph", "small_graph"])
def graph(request):
    return request.getfixturevalue(request.param)


def start_episode(spec, graph, initial_labels=6):
    agent = alenv.make_agent(spec)
    env = make_environment(
        agent, graph, "sgc", initial_labels=initial_labels, batch_size=5, budget=30
    )
    env.reset(seed=0)
    agent.reset(env.view, np.random.default_rng(0))
    return agent, env


def compute_two_step_walk(graph):
    """Entry (i, j): the probability that a walk from j ends at i."""
    steps = []
    for path in graph.metapaths:
        counts = np.eye(graph.num_nodes)
        for hop in path:
            counts = counts @ graph.adjacency(hop).toarray()
        counts += np.eye(graph.num_nodes)
        steps.append(counts / counts.sum(axis=0))
    return np.linalg.matrix_power(np.mean(steps, axis=0), 2)


def assert_greedy(queries, pool, score, tolerance=1e-4):
    """Each query has the best `score(selected, node)` of the nodes left."""
    for index, query in enumerate(queries):
        selected = list(queries[:index])
        best = max(score(selected, node) for node in pool if node not in selected)
        assert score(selected, query) >= best - tolerance


def make_cliques(sizes):
    """Separate cliques, whose features point along one axis each."""
    group = np.repeat(np.arange(len(sizes)), sizes)
    noise = np.random.default_rng(0).normal(0, 0.01, (len(group), len(sizes)))
    edges = {LINK: np.nonzero(group[:, None] == group)}
    features = np.eye(len(sizes))[group] + noise
    return alenv.build_graph({"node": len(group)}, edges, features=features, labels=group)


def test_random_is_uniform_over_the_pool(homogeneous_graph):
    agent, env = start_episode("random", homogeneous_graph)
    queries = np.concatenate([agent.select(env.view, 5) for _ in range(1000)])
    assert stats.chisquare(np.bincount(queries, minlength=150)[env.view.pool]).pvalue > 0.001


def test_centrality_matches_networkx_pagerank(graph):
    agent, env = start_episode("centrality", graph)
    rank = nx.pagerank(nx.from_scipy_sparse_array(graph.untyped()[0]), tol=1e-10, max_iter=500)
    assert_greedy(agent.select(env.view, 5), env.view.pool, lambda _, node: rank[node], 1e-6)


def test_entropy_matches_scipy(homogeneous_graph):
    agent, env = start_episode("entropy", homogeneous_graph)
    entropy = stats.entropy(env.view.probabilities, axis=1)
    assert_greedy(agent.select(env.view, 5), env.view.pool, lambda _, node: entropy[node])


def test_coreset_is_greedy_k_centre(homogeneous_graph):
    agent, env = start_episode("coreset", homogeneous_graph)
    view = env.view
    distances = cdist(view.embeddings, view.embeddings)
    assert_greedy(
        agent.select(view, 5),
        view.pool,
        lambda selected, node: distances[node, [*view.labelled, *selected]].min(),
    )


@pytest.mark.parametrize("arm", range(3))
def test_bandit_weights_the_rewarded_arm_highest(homogeneous_graph, arm):
    agent, env = start_episode("mab", homogeneous_graph)
    view, rng = env.view, np.random.default_rng(0)
    for _ in range(100):
        states = {name: rng.random(150) for name in alenv.STATE_SETS["basic"]}
        queries = agent.select(SimpleNamespace(state=states.get, pool=view.pool), 1)
        agent.observe(list(states.values())[arm][queries].mean() - 0.85)
    assert agent.compute_arm_weights().argmax() == arm


def test_two_hop_features_match_dense_cosine_similarities(homogeneous_graph):
    links = homogeneous_graph.untyped()[0].toarray() + np.eye(150)
    step = links / np.sqrt(np.outer(links.sum(axis=0), links.sum(axis=0)))
    rows = alenv.unit_rows(step @ step @ alenv.node_inputs(homogeneous_graph))
    rows, actual = rows - rows.mean(axis=0), get_two_hop_features(homogeneous_graph)
    np.testing.assert_allclose(actual @ actual.T, 1 - cdist(rows, rows, "cosine"), atol=1e-4)


def test_age_mixes_three_percentiles_with_a_random_weight(homogeneous_graph):
    agent, env = start_episode("age(decay=0.9)", homogeneous_graph)
    view, weights = env.view, []

    class RecordingGenerator(np.random.Generator):
        def beta(self, a, b):
            assert (a, b) == (1, pytest.approx(1.005 - 0.9 ** (6 + len(weights))))
            weights.append(super().beta(a, b))
            return weights[-1]

    agent.rng = RecordingGenerator(np.random.PCG64(0))
    dense = compute_density(view.probabilities, 3, np.random.default_rng(0))
    uncertainty = (stats.rankdata(stats.entropy(view.probabilities, axis=1)) - 1) / 149

    def score(selected, node):
        weight = weights[len(selected)]
        return (
            weight * view.state("pagerank")[node] + (1 - weight) * (dense + uncertainty)[node] / 2
        )

    assert_greedy(agent.select(view, 5), view.pool, score, 0.005)


def test_featprop_selects_one_node_per_unlabelled_cluster():
    graph = make_cliques([30] * 6)
    agent, env = start_episode("featprop", graph, initial_labels=3)
    missing = sorted(set(range(6)) - set(env.view.labels))
    assert sorted(graph.labels[agent.select(env.view, len(missing))]) == missing


def test_graphpart_allocates_queries_by_part_size():
    graph = make_cliques([90, 60, 30])
    assert len(set(zip(get_partition(graph, 3), graph.labels, strict=True))) == 3
    agent, env = start_episode("graphpart", graph, initial_labels=0)
    collect_queries(agent, env, seed=0)
    assert np.bincount(env.view.labels).tolist() == [15, 10, 5]


def test_influence_matches_two_step_walk_when_chunked(graph, monkeypatch):
    monkeypatch.setattr(_influence, "CHUNK_ENTRIES", 7 * graph.num_nodes)
    nodes = np.random.default_rng(0).permutation(graph.num_nodes)[:30]
    rows = _influence.compute_influence(graph, nodes).toarray()
    np.testing.assert_allclose(rows, compute_two_step_walk(graph)[nodes], atol=1e-6)


def test_influence_rows_stay_sparse_at_hubs(small_graph, monkeypatch):
    monkeypatch.setattr(_influence, "MAX_ROW_ENTRIES", 40)
    rows = _influence.compute_influence(small_graph, np.arange(300)).toarray()
    exact = compute_two_step_walk(small_graph)
    assert np.count_nonzero(rows, axis=1).max() <= 40 < np.count_nonzero(exact, axis=1).mean()
    assert (rows <= exact + 1e-6).all()
    assert (rows.argmax(axis=1) == exact.argmax(axis=1)).mean() > 0.9


def test_alg_maximises_coverage_within_class_quotas(homogeneous_graph):
    agent, env = start_episode("alg", homogeneous_graph)
    previous_probabilities = env.view.probabilities
    env.step(agent.select(env.view, 5))
    view, fields = env.view, compute_two_step_walk(homogeneous_graph) > 0
    queries = agent.select(view, 5)
    consensus = (previous_probabilities + view.probabilities) / 2
    divergence = sum(
        stats.entropy(p, consensus, axis=1) for p in (previous_probabilities, view.probabilities)
    )
    early = np.cos(np.pi / 2 * 11 / 30)
    typical = compute_density(get_two_hop_features(homogeneous_graph), 3, np.random.default_rng(0))
    weights = agent.compute_node_weights(view)
    expected = early * typical + (1 - early) * alenv.percentile(divergence)
    np.testing.assert_allclose(weights, expected, atol=0.02)
    predictions = view.probabilities.argmax(axis=1)

    def score(selected, node):
        below_quota = [*view.labels, *predictions[selected]].count(predictions[node]) < 16 / 3
        return 1000 * below_quota + fields[[*view.labelled, *selected, node]].any(axis=0) @ weights

    assert_greedy(queries, view.pool, score)


@pytest.mark.parametrize("accuracy", [1, 0.7])
def test_rim_maximises_activated_nodes(graph, accuracy):
    agent, env = start_episode(f"rim(accuracy={accuracy}, threshold=0.0123)", graph)
    view, walk = env.view, compute_two_step_walk(graph)
    reliability = np.full(graph.num_nodes, float(accuracy))
    reliability[view.labelled] = agent.label_weights(graph, view.labelled, view.soft_labels)
    active = walk * reliability[:, None] > 0.0123
    assert_greedy(
        agent.select(view, 5),
        view.pool,
        lambda selected, node: active[[*view.labelled, *selected, node]].any(axis=0).sum(),
    )


def test_rim_reliability_follows_agreement_of_similar_nodes():
    graph = make_cliques([10] * 4)
    nodes, labels = np.array([0, 1, 2, 10, 20]), np.eye(4)[[0, 0, 0, 0, 2]]
    weights = alenv.make_agent("rim(accuracy=0.7)").label_weights(graph, nodes, labels)
    assert weights[:3].min() > 0.85
    assert weights[3] < 0.1
    assert weights[4] == pytest.approx(0.7)
    assert (alenv.make_agent("rim").label_weights(graph, nodes, labels) == 1).all()


def test_igp_maximises_expected_entropy_reduction(graph):
    agent, env = start_episode("igp(candidates=300)", graph)
    wrong = env.view.probabilities.argmax(axis=1) != graph.labels
    env.step(np.flatnonzero(wrong & env.view.mask)[:5])
    view, walk = env.view, compute_two_step_walk(graph)
    assert view.mask[view.labelled].any()
    labels = np.full((graph.num_nodes, 3), 1 / 3)
    labels[view.labelled] = view.soft_labels
    belief = view.probabilities * (labels > 0)
    belief /= belief.sum(axis=1, keepdims=True)

    def score(selected, node):
        def compute_entropy_after(answer):
            label_matrix = labels.copy()
            label_matrix[selected], label_matrix[node] = belief[selected], answer / answer.sum()
            return stats.entropy(walk.T @ label_matrix, axis=1).sum()

        yes, p_yes = np.eye(3)[belief[node].argmax()], belief[node].max()
        return -p_yes * compute_entropy_after(yes) - (1 - p_yes) * compute_entropy_after(
            belief[node] * (1 - yes)
        )

    assert_greedy(agent.select(view, 3), view.pool, score, 1e-3)


def predict_with_sklearn(inputs, labels, rows):
    fits = [
        LogisticRegression(alpha=0.1, fit_intercept=False, solver="newton-cholesky").fit(
            inputs, labels == y
        )
        for y in range(3)
    ]
    scores = expit(rows @ np.concatenate([fit.coef_ for fit in fits]).T)
    return scores / scores.sum(axis=1, keepdims=True)


def test_geem_approximates_exact_refits(homogeneous_graph):
    agent, env = start_episode("geem", homogeneous_graph, initial_labels=15)
    view = env.view
    inputs = np.pad(get_two_hop_features(homogeneous_graph), ((0, 0), (0, 1)), constant_values=1)
    candidates, rest = view.pool[:25], np.delete(inputs, view.labelled, axis=0)
    probabilities = predict_with_sklearn(inputs[view.labelled], view.labels, inputs)

    def compute_risk(node, label):
        known = inputs[[*view.labelled, node]], np.append(view.labels, label)
        return 1 - predict_with_sklearn(*known, rest).max(axis=1).mean()

    exact = np.array(
        [sum(probabilities[k, y] * compute_risk(k, y) for y in range(3)) for k in candidates]
    )
    model = OneVsRestLogistic(inputs[view.labelled], view.soft_labels, 0.1)
    scores = expit(inputs @ model.weights.T)
    np.testing.assert_allclose(scores / scores.sum(axis=1, keepdims=True), probabilities, atol=2e-3)
    actual = model.compute_expected_risks(inputs[candidates], rest)
    np.testing.assert_allclose(actual, exact, atol=0.01)
    assert np.corrcoef(actual, exact)[0, 1] > 0.95
    queries = agent.select(view.with_mask(np.isin(np.arange(150), candidates)), 2)
    assert queries[0] in candidates[exact.argsort()[:2]]


def test_margin_selects_the_smallest_margin(homogeneous_graph):
    agent, env = start_episode("margin", homogeneous_graph)
    *_, second, first = np.sort(env.view.probabilities).T
    assert_greedy(agent.select(env.view, 5), env.view.pool, lambda _, v: second[v] - first[v], 1e-6)


def test_badge_samples_by_squared_gradient_distance(homogeneous_graph):
    agent, env = start_episode("badge", homogeneous_graph)
    view, draw_probabilities = env.view, []

    class RecordingGenerator(np.random.Generator):
        def choice(self, count, p):
            draw_probabilities.append(p)
            return super().choice(count, p=p)

    agent.rng = RecordingGenerator(np.random.PCG64(0))
    queries = agent.select(view, 5)
    residuals = view.probabilities - np.eye(3)[view.probabilities.argmax(axis=1)]
    gradients = np.array([np.kron(*pair) for pair in zip(residuals, view.embeddings, strict=True)])
    assert queries[0] == view.pool[np.linalg.norm(gradients[view.pool], axis=1).argmax()]
    distances = cdist(gradients[queries[:-1]], gradients[view.pool], "sqeuclidean")
    nearest = np.minimum.accumulate(distances)
    np.testing.assert_allclose(
        draw_probabilities, nearest / nearest.sum(axis=1, keepdims=True), atol=1e-7
    )


def test_typiclust_selects_densest_node_of_largest_unlabelled_clusters():
    rng, group = np.random.default_rng(0), np.repeat(np.arange(5), [30, 60, 50, 40, 20])
    features = 30 * np.eye(5)[group] + rng.standard_normal((200, 5))
    graph = alenv.build_graph({"node": 200}, {LINK: [[0], [1]]}, features=features, labels=group)
    learner = alenv.ActiveLearner(graph, "typiclust(neighbours=4)")
    learner.teach([30, 199], group[[30, 199]])
    points = get_two_hop_features(graph)
    mean_distances = np.sort(cdist(points, points))[:, 1:5].mean(axis=1)
    densest = [np.where(group == cluster, mean_distances, np.inf).argmin() for cluster in (2, 3, 0)]
    assert learner.query(3).tolist() == densest


def compute_dense_diffusion(graph):
    step = graph.propagate(np.eye(graph.num_nodes))
    ranks = [a * np.linalg.inv(np.eye(len(step)) - (1 - a) * step) for a in (0.05, 0.1, 0.2)]
    return sum(rank / rank.sum(axis=1, keepdims=True) for rank in ranks)


def test_diffusal_multiplies_entropy_importance_and_diversity(graph):
    agent, env = start_episode("diffusal", graph)
    view, diffusion = env.view, compute_dense_diffusion(graph)
    exact, actual = diffusion @ alenv.node_inputs(graph), diffusal.get_diffused_features(graph)
    np.testing.assert_allclose(cdist(actual, actual), cdist(exact, exact), atol=0.02)
    np.testing.assert_allclose(diffusal.get_importance(graph), diffusion.sum(axis=0), rtol=2e-3)
    base_scores = stats.entropy(view.probabilities, axis=1) * diffusion.sum(axis=0)
    clusters = diffusal.get_clusters(graph, 6)

    def score(selected, node):
        return base_scores[node] * np.mean(clusters[[*view.labelled, *selected]] != clusters[node])

    assert_greedy(agent.select(view, 12), view.pool, score, 2e-3)


def test_diffusal_starts_with_one_node_per_cluster():
    graph = make_cliques([30] * 5)
    agent, env = start_episode("diffusal", graph, initial_labels=0)
    assert sorted(graph.labels[agent.select(env.view, 5)]) == [0, 1, 2, 3, 4]


def test_grain_maximises_influence_and_ball_coverage(graph, monkeypatch):
    monkeypatch.setattr(grain, "CHUNK_ENTRIES", 7 * graph.num_nodes)
    agent, env = start_episode("grain(threshold=0.0312, ball=0.02)", graph)
    view, active, points = (
        env.view,
        compute_two_step_walk(graph) > 0.0312,
        get_two_hop_features(graph),
    )
    near = cdist(points, points) < np.quantile(pdist(points), 0.02)
    assert (grain.get_balls(graph, 0.02).toarray() != near).sum() <= 2

    def score(selected, node):
        activated = active[[*view.labelled, *selected, node]].any(axis=0)
        return activated.mean() + near[activated].any(axis=0).mean()

    assert_greedy(agent.select(view, 5), view.pool, score)


def test_grain_samples_ball_members_on_large_graphs(small_graph, monkeypatch):
    monkeypatch.setattr(grain, "MAX_POINTS", 100)
    near = grain.get_balls(small_graph, 0.05)
    assert near.shape == (300, 100)
    assert near.mean() == pytest.approx(0.05, abs=0.015)


@pytest.mark.parametrize("name", ["grain", "diffusal", "typiclust", "badge", "margin"])
def test_queries_are_valid_when_labelled_nodes_stay_in_the_pool(name, small_graph):
    table = alenv.evaluate(name, small_graph, seeds=1, budget=30, oracle="yes-no", workers=1)
    assert table["labels"].max() == 30
    assert not table["replaced"].any()


@pytest.mark.parametrize(
    "spec",
    [
        "grain(threshold=0)",
        "grain(ball=0.5)",
        "diffusal(clusters=0)",
        "typiclust(neighbours=1.5)",
        "age(decay=2)",
        "alg(committee=1)",
        "rim(accuracy=70)",
        "rim(threshold='low')",
        "igp(candidates=0)",
        "graphpart(parts=0)",
        "geem(penalty=0)",
        "geem(evaluated=0.5)",
    ],
)
def test_invalid_setting_is_named_in_the_error(spec):
    with pytest.raises(alenv.InputError, match=spec.split("(")[1].split("=")[0]):
        alenv.make_agent(spec)
