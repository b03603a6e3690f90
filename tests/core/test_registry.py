import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from alenv import Agent, InputError, list_agent_names, make_agent, top
from alenv.core.registry import get_display_name


class FirstNodesAgent(Agent):
    def __init__(self):
        self.seen = []

    def select(self, view, n):
        return view.pool[:n]


def test_every_registered_name_builds_an_agent():
    assert {"random", "metra", "doctor", "default"} <= set(list_agent_names())
    assert all(isinstance(make_agent(name.upper()), Agent) for name in list_agent_names())


def test_object_is_copied_and_class_is_instantiated():
    agent = FirstNodesAgent()
    make_agent(agent).seen.append(1)
    assert agent.seen == make_agent(FirstNodesAgent).seen == []
    assert get_display_name(agent) == get_display_name(FirstNodesAgent) == "FirstNodesAgent"


def test_module_in_working_directory_is_importable(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [directory for directory in sys.path if directory])
    (tmp_path / "unpackaged.py").write_text(
        "from alenv_agents.heuristics.simple import Random as Mine"
    )
    assert type(make_agent("unpackaged:Mine")) is type(make_agent("random"))


def test_registered_name_takes_precedence_over_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "random").mkdir()
    assert type(make_agent("random")).__name__ == "Random"
    with pytest.raises(InputError, match="not a checkpoint"):
        make_agent("./random")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("randon", "Did you mean 'random'"),
        ("", "Unknown agent"),
        ("random(size=3)", "Its settings: none"),
        ("runs/absent", "not a checkpoint"),
        ("absent_module:Mine", "Cannot import"),
        ("math:pi", "neither a class nor a function"),
        ("fractions:Fraction", "is not an agent"),
        (3, "is not an agent"),
    ],
)
def test_invalid_spec_raises_input_error(spec, message):
    with pytest.raises(InputError, match=message):
        make_agent(spec)


@given(st.lists(st.sampled_from([0, 1, 2, np.inf, np.nan]), min_size=1), st.data())
def test_top_matches_sort_with_nan_last(scores, data):
    scores, n = np.array(scores, float), data.draw(st.integers(0, len(scores)))
    best = top(scores, n, np.random.default_rng(0))
    assert len(set(best)) == n
    np.testing.assert_array_equal(scores[best], -np.sort(-scores)[:n])


def test_top_breaks_ties_uniformly():
    rng = np.random.default_rng(0)
    selected = [top(np.array([1.0, 0, 1, 1]), 1, rng)[0] for _ in range(900)]
    assert np.bincount(selected) == pytest.approx([300, 0, 300, 300], rel=0.15)
