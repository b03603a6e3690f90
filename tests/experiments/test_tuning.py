"""Validation scores, sweeps, and the plug-ins that training and evaluation share."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import alenv
from alenv import InputError
from alenv.experiments import compare, summary_text, write_page
from alenv.experiments.agent_specs import expand_agents
from alenv.utils import specs

TASK = alenv.make_task("classify")
SMALL_RUN = {"budget": 25, "workers": 1}


def test_validation_scores_match_the_environment_and_ignore_test_labels(small_graph, workspace):
    env = gymnasium.make("alenv/BatchActiveLearning-v0", graph=small_graph, budget=25)
    rounds = alenv.rollout(env, alenv.make_agent("margin"), 0)
    expected = [step.info["val_accuracy"] for step in rounds]
    labels = small_graph.labels.copy()
    labels[env.unwrapped.split.test] = 0
    tables = [
        alenv.evaluate("margin", graph, seeds=1, score_on="validation", out=out, **SMALL_RUN)
        for out, graph in (("a", small_graph), ("b", replace(small_graph, labels=labels)))
    ]
    assert tables[0].micro_f1.tolist() == pytest.approx(expected)
    pd.testing.assert_frame_equal(workspace.read_scores("a"), workspace.read_scores("b"))
    assert "on validation nodes" in summary_text(tables[0])
    assert "Micro-F1 on validation nodes" in write_page("a/results.csv", "page.md")
    tested = alenv.evaluate("random", small_graph, seeds=1, **SMALL_RUN)
    with pytest.raises(InputError, match="mixes test and validation"):
        compare(pd.concat([tables[0], tested]))


VALUES = st.one_of(
    st.integers(), st.none(), st.text("a|,)'= "), st.lists(st.text("a|"), max_size=2)
)


@given(st.lists(VALUES, min_size=1, max_size=3), st.lists(VALUES, min_size=1, max_size=3))
def test_sweep_expands_to_every_combination(first, second):
    spec = f"runs/a(x={'|'.join(map(repr, first))}, y = {' | '.join(map(repr, second))})"
    assert list(map(specs.parse_spec, expand_agents(spec, TASK))) == [
        ("runs/a", {"x": x, "y": y}) for x in first for y in second
    ]


def test_swept_agents_equal_listed_agents(small_graph):
    listed = {"mine(threshold=0.01)": "rim", "mine(threshold=0.2)": "rim(threshold=0.2)"}
    swept, plain = (
        alenv.evaluate(agents, small_graph, seeds=1, **SMALL_RUN).drop(columns="seconds")
        for agents in ({"mine": "rim(accuracy=1, threshold=0.01|0.2)"}, listed)
    )
    pd.testing.assert_frame_equal(swept, plain)
    values = "|".join(map(str, range(40)))
    with pytest.raises(InputError, match="1,600 combinations"):
        expand_agents(f"a(x={values}, y={values})", TASK)


def test_all_lists_each_supported_agent_once():
    agents = expand_agents("all", TASK)
    assert agents[0] == "random"
    assert set(alenv.list_agent_names()) - set(agents) == {"greedy", "explore", "scout", "broker"}
    assert len({specs.get_entry_points("alenv.agents")[name] for name in agents}) == len(agents)


class Bonus(gymnasium.RewardWrapper):
    def __init__(self, env, bonus):
        super().__init__(env)
        self.bonus = bonus

    def reward(self, reward):
        return reward + self.bonus


def test_training_and_evaluation_share_reward_states_and_wrappers(small_graph, workspace):
    received = []

    class RewardAgent(alenv.Trainable):
        uses_reward, default_episodes = True, 1
        settings = arrays = staticmethod(dict)

        def learn(self, envs, episodes=None, seed=0, progress=None):
            observation, _ = envs[0].reset(seed=0)
            received.append(("trained", observation["nodes"].max(), envs[0].step(range(15))[1]))

        def select(self, view, n):
            return view.pool[:n]

        def observe(self, reward):
            received.append(reward)

        def restore(self, arrays):
            pass

    plugins = {
        "reward": lambda probabilities, labels: 1.0,
        "states": lambda view: np.full(len(view.mask), 0.25),
        "wrappers": [partial(Bonus, bonus=2), lambda env: Bonus(env, 5)],
    }
    alenv.train(RewardAgent, small_graph, **plugins, **SMALL_RUN)
    trained, received[:] = received[:], []
    alenv.evaluate(RewardAgent, "digits", sources=small_graph, seeds=1, **plugins, **SMALL_RUN)
    assert received == [*trained, 7] and trained[-1] == ("trained", pytest.approx(0.25), 7)


def test_wrapper_that_changes_the_action_space_is_rejected(small_graph):
    def wrapper(env):
        env = gymnasium.Wrapper(env)
        env.action_space = gymnasium.spaces.Discrete(3)
        return env

    with pytest.raises(InputError, match="must not change the action space"):
        alenv.evaluate("random", small_graph, wrappers=wrapper, **SMALL_RUN)


@pytest.mark.filterwarnings("error::alenv.workflows.FailureWarning")
@pytest.mark.usefixtures("skip_holdout")
@pytest.mark.parametrize("agent", ["metra(adapt=False)", "ppo"])
def test_built_in_learners_accept_a_state_function(small_graph, workspace, agent):
    node_counts = []

    def state(view):
        node_counts.append(len(view.mask))
        return view.state("margin")

    options = {"states": ["entropy", state], "episodes": 2, **SMALL_RUN}
    for seeds in (1, 2):  # The second call loads what the first has trained.
        node_counts.clear()
        alenv.evaluate(
            agent, small_graph, seeds=seeds, sources="synthetic(nodes=99)", **options, out="out"
        )
        assert 300 in node_counts
    with pytest.raises(InputError, match="top level of a module"):
        alenv.train(agent, small_graph, out="run", **options)
    assert not Path("run").exists()
