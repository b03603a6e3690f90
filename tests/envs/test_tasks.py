"""Every task in every environment."""

import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from sklearn import metrics as reference

import alenv
from alenv import InputError

IDS = [name for name in gymnasium.registry if name.startswith("alenv/")]
OTHER_TASKS = ["search", "regression", "multi-label"]
CASES = [*({"task": task} for task in OTHER_TASKS), {"oracle": "assisted(price=0.25)"}]
SMALL = {"graph": "synthetic(nodes=300,homophily=0.8)", "initial_labels": 3, "batch_size": 4}


def make_env(name="alenv/BatchActiveLearning-v0", **arguments):
    return gymnasium.make(name, **SMALL | {"budget": 15} | arguments).unwrapped


@pytest.mark.parametrize("case", CASES, ids=str)
@pytest.mark.parametrize("name", IDS[1:])
def test_contract_holds_and_rewards_sum_to_gain(name, case):
    arguments = case | {"render_mode": "ansi", "states": ["compact", "reduction", "price"]}
    check_env(make_env(name, **arguments, classifier="bayes-lite"), skip_render_check=True)
    env = make_env(name, **arguments)
    rounds, key = list(alenv.rollout(env, alenv.make_agent("default"), 1)), env.task.info_key
    gain = rounds[-1].info[key] - rounds[0].info[key]
    assert sum(result.reward for result in rounds) == pytest.approx(gain) and gain
    assert env.render().startswith(f"round {len(rounds) - 1}")
    assert np.allclose(
        pickle.loads(pickle.dumps(env)).view.probabilities, env.view.probabilities, atol=1e-4
    )


@pytest.mark.parametrize("case", CASES, ids=str)
def test_sampled_batch_equals_single_episodes(case):
    arguments = SMALL | {"budget": 11, "nodes": 64, "states": ["compact", "price"]} | case
    envs = gymnasium.make_vec(alenv.SAMPLED_ENV_ID, num_envs=3, **arguments)
    singles = [gymnasium.make(alenv.SAMPLED_ENV_ID, **arguments) for _ in range(3)]
    observations, _ = envs.reset(seed=5)
    for index, env in enumerate(singles):
        env.reset(seed=5 + index)
    for _ in range(8):
        queries = observations["action_mask"].argmax(axis=1)
        observations, rewards, *_ = envs.step(queries)
        for index, env in enumerate(singles):
            observation, reward, *_ = env.step(queries[index])
            assert reward == pytest.approx(rewards[index], abs=1e-3)
            np.testing.assert_allclose(
                observation["nodes"][:, 0], observations["nodes"][index, :, 0], atol=1e-3
            )


def test_search_reward_counts_positives():
    env = make_env(task="search(positive=2)", initial_labels=1, batch_size=8, budget=41)
    positive = alenv.load_graph(SMALL["graph"]).labels == 2
    first, *rounds = alenv.rollout(env, alenv.make_agent("greedy"), 0)
    assert first.info["found"] == 1
    assert [result.reward for result in rounds] == [positive[r.picks].sum() for r in rounds]
    assert env.test_scores()["found"] == positive[np.concatenate(env.queries)].sum() > 15


def test_test_scores_match_scikit_learn():
    for task, name, score in (
        ("regression", "r2", reference.r2_score),
        ("regression", "rmse", reference.root_mean_squared_error),
        (
            "multi-label",
            "average_precision",
            lambda y, p: reference.average_precision_score(y, p, average="micro"),
        ),
    ):
        env = make_env(task=task, batch_size=37, budget=40)
        list(alenv.rollout(env, alenv.make_agent("random"), 0))
        truth, rows = env.arguments["graph"].labels, env.split.test
        assert list(env.test_scores()) == list(env.task.columns)
        assert env.test_scores()[name] == pytest.approx(
            score(truth[rows], env.view.probabilities[rows]), abs=1e-5
        )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"task": "regression", "oracle": "noisy"}, "noisy does not support the task regression"),
        ({"task": "regression", "classifier": "hgnn"}, "hgnn does not support"),
        ({"task": "regression", "reward": "accuracy"}, "Choose from: r2"),
        ({"task": "multi-label", "states": "rich"}, "class_share does not support"),
        ({"reward": "found"}, "Unknown reward"),
        ({"task": "search(positive='fraud')"}, "fraud"),
    ],
)
@pytest.mark.parametrize("name", [IDS[0], alenv.SAMPLED_ENV_ID])
def test_arguments_unsupported_by_task_raise_in_constructor(name, arguments, message):
    with pytest.raises(InputError, match=message):
        make_env(name, **arguments)
