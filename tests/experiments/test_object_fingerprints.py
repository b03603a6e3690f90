"""Changes that no plug-in file shows, such as closures and notebook cells, invalidate results."""

from pathlib import Path

import pandas as pd
import pytest

import alenv
from alenv.utils import source_code

pytestmark = pytest.mark.usefixtures("skip_holdout")


CELL = """
import alenv
SHIFT, CALLS = 0, []
def shift():
    return SHIFT
class Agent(alenv.Agent):
    step = 1
    def select(self, view, n):
        CALLS.append(self.rng)
        return view.pool[shift() :: self.step][:n]
"""


def test_changed_reward_invalidates_unnamed_agents(workspace, count_new_episodes):
    def make_reward(factor):
        return lambda probabilities, labels: factor * probabilities.mean()

    count_new_episodes("mab", reward=make_reward(1))
    count_new_episodes("random", reward=make_reward(2))
    assert set(pd.read_csv("out/results.csv").agent) == {"random"}


@pytest.mark.parametrize(
    "edit", [("= 0", "= 3"), ("return SHIFT", "return SHIFT + 3"), ("step = 1", "step = 2")]
)
def test_notebook_code_and_globals_are_fingerprinted(workspace, edit, count_new_episodes):
    def run(cell):
        namespace = {"__name__": "notebook", "rng": object(), "pool": cell}
        exec(cell, namespace)
        return count_new_episodes(namespace["Agent"]), count_new_episodes(namespace["Agent"])

    assert run(CELL) == (1, 0)
    assert run("\n\n" + CELL) == (0, 0)
    assert run(CELL.replace(*edit)) == (1, 0)


def test_closures_are_distinguished_and_an_open_file_stays_open(workspace, count_new_episodes):
    def make_reward(factor):
        def reward(probabilities, labels):
            print(factor, file=log)
            return factor * probabilities.mean()

        return reward

    with Path("log").open("w") as log:
        assert [count_new_episodes(reward=make_reward(factor)) for factor in (1, 1, 2)] == [1, 0, 1]


def test_derived_arrays_of_different_code_are_not_reused(workspace, small_graph):
    def make_scorer(sign):
        class Degree(alenv.Scorer):
            def score(self, view):
                return view.graph.derived("mine", lambda: sign * view.graph.operators[0].degrees)

        return Degree

    options = {"classifier": "bayes-lite", "seeds": 2, "budget": 25, "workers": 1}
    first, second = (alenv.evaluate(make_scorer(sign), small_graph, **options) for sign in (1, -1))
    assert first.macro_f1.tolist() != second.macro_f1.tolist()


def test_edit_to_alenv_invalidates_episodes_unless_it_is_a_docstring(
    workspace, monkeypatch, count_new_episodes
):
    package, content = source_code._ALENV_FILES["alenv.core.metrics"]
    counts = []
    for suffix in (b"", b'"""A docstring."""  # A comment.', b"EDITED = True"):
        monkeypatch.setitem(
            source_code._ALENV_FILES, "alenv.core.metrics", (package, content + suffix)
        )
        source_code._parse_alenv_file.cache_clear()
        counts.append(count_new_episodes())
    source_code._parse_alenv_file.cache_clear()
    assert counts == [1, 0, 1]
