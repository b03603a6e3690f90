"""The sampled environment and its vector form."""

from itertools import cycle

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers.vector import RecordEpisodeStatistics
from hypothesis import given
from hypothesis import strategies as st

import alenv
from alenv import SAMPLED_ENV_ID, InputError
from alenv.envs.sampled.synthetic import make_random_graph

GRAPHS = ["synthetic(nodes=200, classes=5, features=8)", "synthetic(nodes=300, classes=2, seed=1)"]
DEFAULTS = {"graphs": GRAPHS, "nodes": 40, "initial_labels": 3, "batch_size": 3, "budget": 10}


def make_vector_env(count=4, **arguments):
    return gymnasium.make_vec(SAMPLED_ENV_ID, count, **DEFAULTS | arguments)


def make_single_env(**arguments):
    return gymnasium.make(SAMPLED_ENV_ID, **DEFAULTS | arguments).unwrapped


def sample_valid_actions(observation, rng):
    return (observation["action_mask"] * (1 + rng.random(observation["action_mask"].shape))).argmax(
        -1
    )


class RandomCostOracle(alenv.Oracle):
    """Its random costs end episodes at different times."""

    price = 0.5

    def ask(self, nodes, view):
        costs = self.rng.choice([0.5, 2], len(nodes))
        return alenv.Answer.exact(self.labels[nodes], self.num_classes, costs)


def compute_confidence(view):
    return view.probabilities.max(axis=1) * (view.graph.operators[0].degrees > 0)


@pytest.mark.filterwarnings("ignore:.*were replaced")
@pytest.mark.parametrize(
    ("arguments", "mode"),
    list(
        zip(
            [
                {"states": "rich", "neighbours": 10, "reward": "soft_macro_f1"},
                {"protocol": "per-class", "initial_labels": None, "batch_size": None},
                {"classifier": "bayes-lite(self_training=2)", "reward": "soft_accuracy"},
                {"oracle": "yes-no", "states": "rich", "initial_labels": 25, "budget": 28},
                {
                    "oracle": RandomCostOracle,
                    "states": ["basic", compute_confidence],
                    "reward": lambda p, y: p[:, -1].mean(),
                },
                {"classifier": "bayes", "states": "rich", "oracle": RandomCostOracle},
                {"classifier": "hgnn(epochs=3)", "states": ["entropy", "variance"]},
            ],
            cycle(["NextStep", "SameStep"]),
            strict=False,
        )
    ),
)
def test_batch_equals_single_environments(arguments, mode):
    batch = make_vector_env(autoreset_mode=mode, **arguments)
    singles = gymnasium.make_vec(
        SAMPLED_ENV_ID, 4, "sync", vector_kwargs={"autoreset_mode": mode}, **DEFAULTS | arguments
    )
    assert batch.observation_space == singles.observation_space
    batch.action_space.seed(0)
    actual, expected, termination_count = batch.reset(seed=5), singles.reset(seed=5), 0
    for _ in range(12):
        assert actual[0] in batch.observation_space
        # Rounding may swap two ranks among the 40 nodes.
        for key, part in actual[0].items():
            np.testing.assert_allclose(part, expected[0][key], atol=0.03)
            assert np.abs(part - expected[0][key]).mean() < 2e-4
        for key in ("val_accuracy", "labels", "spent", "round", "replaced", "source"):
            np.testing.assert_allclose(actual[-1][key], expected[-1][key], err_msg=key)
        actions = batch.action_space.sample()
        actual, expected = batch.step(actions), singles.step(actions)
        np.testing.assert_allclose(actual[1], expected[1], atol=1e-5)
        assert np.array_equal(actual[2:4], expected[2:4])
        for index in np.flatnonzero(actual[2] & (mode == "SameStep")):
            masks = (step[4]["final_obs"][index]["action_mask"] for step in (actual, expected))
            assert np.array_equal(*masks)
        termination_count += actual[2].sum()
    assert termination_count >= 4


@pytest.mark.parametrize("oracle", ["perfect", "noisy"])
def test_torch_device_matches_numpy(oracle, torch_device):
    arguments = {
        "states": ["rich", compute_confidence],
        "reward": "soft_macro_f1",
        "oracle": oracle,
    }
    arguments["classifier"] = "bayes-lite(self_training=1)"
    envs, rng = (
        [make_vector_env(device=d, group=2, **arguments) for d in ("cpu", torch_device)],
        np.random.default_rng(0),
    )
    steps = [env.reset(seed=0) for env in envs]
    for _ in range(9):
        queries = sample_valid_actions(steps[0][0], rng)
        steps = [env.step(queries) for env in envs]
        assert np.abs(steps[0][0]["nodes"] - steps[1][0]["nodes"]).mean() < 2e-4
        np.testing.assert_allclose(steps[0][1], steps[1][1], atol=1e-4)
        steps = [env.fork() for env in envs]
    assert type(envs[1].view.probabilities).__name__ == "Tensor"


def test_incremental_update_equals_full_fit():
    env = make_single_env(budget=30, classifier="bayes-lite(self_training=2)")
    list(alenv.rollout(env, alenv.make_agent("entropy"), seed=0))
    problem = env.view.problem
    refitted = problem.predict(problem.fit_model(env.view.episode_state.annotations))
    np.testing.assert_allclose(env.view.prediction.probabilities, refitted.probabilities, atol=1e-4)


@pytest.mark.parametrize("oracle", ["perfect", RandomCostOracle])
def test_groups_share_problems_and_fork_from_first_episode(oracle):
    envs, reference, rng = (
        make_vector_env(6, group=3, oracle=oracle),
        make_single_env(oracle=oracle),
        np.random.default_rng(0),
    )
    observation, _ = envs.reset(seed=2)
    reference.reset(seed=5)
    assert np.array_equal(observation["nodes"][0], observation["nodes"][2])
    assert not np.array_equal(observation["nodes"][2], observation["nodes"][3])
    for step in range(20):
        queries = sample_valid_actions(observation, rng)
        observation, rewards, *_ = envs.step(queries)
        expected = reference.step(queries[3]) if reference.round_size else (reference.reset()[0], 0)
        assert rewards[3] == pytest.approx(expected[1])
        if step % 3 == 2:
            observation, info = envs.unwrapped.fork()
            assert len(set(info["val_accuracy"][3:])) == 1
            for member in (3, 4, 5):
                assert np.array_equal(
                    observation["action_mask"][member], expected[0]["action_mask"]
                )
                assert observation["nodes"][member] == pytest.approx(expected[0]["nodes"], abs=0.03)


def test_fork_and_reset_apply_only_to_their_masks():
    envs = make_vector_env(group=2, autoreset_mode="Disabled")
    observation, _ = envs.reset(seed=0)
    before = envs.step(sample_valid_actions(observation, np.random.default_rng(0)))[0][
        "action_mask"
    ]
    assert np.array_equal(envs.fork([False, True])[0]["action_mask"], before[[0, 1, 2, 2]])
    after, _ = envs.reset(options={"reset_mask": np.array([False, True, False, False])})
    assert after["action_mask"].sum(axis=1).tolist() == [36, 37, 36, 36]


def test_episode_statistics_wrapper_records_validation_gain():
    envs, rng = RecordEpisodeStatistics(make_vector_env()), np.random.default_rng(0)
    observation, start = envs.reset(seed=0)
    for _ in range(7):
        observation, _, terminated, _, info = envs.step(sample_valid_actions(observation, rng))
    assert terminated.all()
    assert info["episode"]["r"] == pytest.approx(info["val_accuracy"] - start["val_accuracy"])


def test_soft_reward_has_lower_variance():
    def compute_std(reward):
        envs = make_vector_env(64, group=64, batch_size=1, reward=reward, graphs=GRAPHS[:1])
        stds, rng = [], np.random.default_rng(0)
        for seed in range(4):
            rewards = envs.step(sample_valid_actions(envs.reset(seed=seed)[0], rng))[1]
            stds.append(rewards.std())
        return np.mean(stds)

    assert compute_std("soft_accuracy") < compute_std("accuracy")


@pytest.fixture(scope="module")
def sampled_env():
    graph = alenv.load_graph("synthetic", nodes=600, classes=12, features=8)
    labels = np.where(np.arange(600) % 7 == 0, -1, graph.labels)
    edges = {tuple(hop): matrix.nonzero() for hop, matrix in graph.relations.items()}
    split = {"validation": np.arange(50), "test": np.arange(100, 200)}
    graph = alenv.build_graph(graph.node_counts, edges, "item", labels=labels, split=split)
    return graph, make_single_env(graphs=[graph], classes=4)


@given(seed=st.integers(0, 2**64 - 1))
def test_problem_is_induced_subgraph_without_test_nodes(sampled_env, seed):
    graph, env = sampled_env
    env.reset(seed=seed)
    problem, truth = env.view.problem, env._simulation.truth
    rows = np.concatenate([env.view.graph.ids, problem.validation_rows])
    codes = np.concatenate([truth.labels, truth.validation_labels])
    assert len(set(rows)) == len(rows) and (graph.labels[rows] >= 0).all()
    assert not np.isin(rows, graph.split["test"]).any()
    assert 2 <= env.view.num_classes <= 4 and codes.max() < env.view.num_classes
    assert len(set(zip(graph.labels[rows], codes, strict=True))) == len(set(graph.labels[rows]))
    whole = graph.neighbour_mean(np.eye(600))[np.ix_(rows[:40], rows[:40])]
    assert (whole[env.view.graph.neighbour_mean(np.eye(40)) > 0] > 0).all()


def test_resets_sample_new_problems_without_cache_writes(tmp_path, monkeypatch):
    monkeypatch.setenv("ALENV_CACHE", str(tmp_path))
    generated_seeds = []

    def generate_graph(rng):
        generated_seeds.append(int(rng.integers(2**31)))
        return f"synthetic(nodes=150, features=4, seed={generated_seeds[-1]})"

    env = make_single_env(graphs={"mine": generate_graph, "other": GRAPHS[0]}, variants=2, budget=6)
    env.reset(seed=0)
    stored, problems, sources = sorted(tmp_path.rglob("*")), set(), set()
    for seed in range(8):
        *_, last = alenv.rollout(env, alenv.make_agent("featprop"), seed)
        problems.add(frozenset(env.view.graph.ids))
        sources.add(env.source_names[last.info["source"]])
    assert (len(problems), len(set(generated_seeds)), sources) == (8, 2, {"mine", "other"})
    assert sorted(tmp_path.rglob("*")) == stored


def test_seed_list_and_assigned_generator_determine_problems():
    envs, env = make_vector_env(group=2), make_single_env()
    nodes = envs.reset(seed=[7, 0, 2**64 - 1, 0])[0]["nodes"]
    for episode, seed in (1, 7), (3, 2**64 - 1):
        np.testing.assert_allclose(nodes[episode], env.reset(seed=seed)[0]["nodes"], atol=0.03)
    rows = []
    for seed in 0, 0, 1:
        env.np_random = np.random.default_rng(seed)
        env.reset()
        rows.append(env.view.graph.ids.tolist())
    assert rows[0] == rows[1] != rows[2]


def test_class_weights_set_sampling_probabilities(small_graph):
    """In a search, the share of positives is log-uniform from 4% to 25%."""
    envs = make_vector_env(256, graphs=[small_graph], task="search", states=[])
    info = envs.reset(seed=0)[1]
    truth, expected = envs._simulation.truth, (0.25 - 0.04) / np.log(0.25 / 0.04)
    assert truth.labels.mean() == pytest.approx(expected, abs=0.03)
    assert np.array_equal(info["found"] > 0, truth.labels.any(axis=1))


def test_default_sources_vary():
    envs = gymnasium.make_vec(SAMPLED_ENV_ID, 32, variants=2)
    assert envs.reset(seed=0)[0]["nodes"].shape == (32, 256, 6)
    assert len(set(envs.view.num_classes)) > 2
    graphs = [make_random_graph(np.random.default_rng(seed)) for seed in range(16)]
    assert len({graph.metapaths for graph in graphs}) > 2
    assert {graph.features is None for graph in graphs} == {True, False}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"group": 3}, "multiple of group"),
        ({"nodes": 200}, "Try nodes=140"),
        ({"graphs": []}, "at least one graph"),
        ({"graph": GRAPHS[0]}, "not both"),
        ({"inductive": True}, "inductive"),
        ({"oracle": "priced(costs=[1])"}, "by row"),
        ({"autoreset_mode": "never"}, "Disabled"),
        ({"classes": 1}, "at least 2"),
        ({"output_format": "jax"}, "numpy, torch"),
        ({"task": "search(known_positives=4)"}, "known_positives=4"),
    ],
)
def test_invalid_arguments_raise(arguments, message):
    with pytest.raises(InputError, match=message):
        make_vector_env(**arguments)


def test_invalid_calls_raise_and_leave_state_unchanged():
    envs = make_vector_env(invalid_action="raise")
    with pytest.raises(gymnasium.error.ResetNeeded):
        envs.step(np.zeros(4, int))
    mask = envs.reset(seed=0)[0]["action_mask"]
    for call in (
        lambda: envs.step([1, 2]),
        lambda: envs.step([0, 0, 0, 40]),
        lambda: envs.step(mask.argmin(axis=1)),
        lambda: envs.fork([True]),
        lambda: envs.reset(options={"nodes": 3}),
    ):
        with pytest.raises(InputError):
            call()
    assert np.array_equal(envs.action_masks(), mask)


def test_sampled_arguments_keeps_settings_or_returns_none(small_graph):
    def make_env(**arguments):
        return gymnasium.make("alenv/ActiveLearning-v0", graph=small_graph, **arguments)

    settings = {
        "budget": 30,
        "reward": "macro_f1",
        "oracle": "noisy",
        "classifier": "bayes(columns=8)",
    }
    arguments = alenv.sampled_arguments([make_env(**settings), make_env(**settings)])
    assert [arguments[key] for key in ("budget", "reward", "oracle")] == [30, "macro_f1", "noisy"]
    assert arguments["classifier"].columns == 8
    assert isinstance(
        alenv.sampled_arguments([make_env()])["classifier"], alenv.IncrementalClassifier
    )
    for envs in (
        [make_env(), make_env(budget=30)],
        [gymnasium.wrappers.ClipReward(make_env(), 0, 1)],
        [make_env(classifier="sgc", inductive=True)],
        [make_env(oracle=RandomCostOracle)],
        [make_env(states=["basic", compute_confidence])],
    ):
        assert alenv.sampled_arguments(envs) is None
