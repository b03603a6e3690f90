"""Checkpoints and results of version 0.1.0, stored in `format_1/`, load completely."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

import alenv
from alenv.experiments import read_results, summarise

FIXTURES = Path(__file__).parent / "format_1"
AGENTS = ["metra", "metra-greedy", "ppo", "maskable-ppo", "dqn", "evolution"]
TARGET = "synthetic(nodes=200, classes=3, features=8, seed=1)"
SCHEDULE = {"initial_labels": 4, "batch_size": 6, "budget": 28, "workers": 1}


@pytest.mark.parametrize("name", AGENTS)
def test_checkpoint_arrays_survive_load_and_save(name, tmp_path):
    stored = load_file(next((FIXTURES / name).glob("*.safetensors")))
    alenv.make_agent(FIXTURES / name).save(tmp_path)
    arrays = alenv.make_agent(tmp_path).arrays()
    for key, array in stored.items():
        if not key.startswith("replay."):
            assert np.array_equal(arrays[key], array)
    if "replay.reward" in stored:
        used_mask = arrays["replay.num_chosen"] > 0
        for key in ("replay.reward", "replay.chosen", "replay.candidates"):
            assert np.array_equal(np.sort(arrays[key][used_mask], None), np.sort(stored[key], None))


@pytest.mark.parametrize("name", ["metra(adapt=False)", *AGENTS[1:]])
def test_checkpoint_selects_the_recorded_nodes(name, ridge, tmp_path):
    alenv.evaluate(
        str(FIXTURES / name), TARGET, seeds=2, classifier=ridge, out=tmp_path, **SCHEDULE
    )
    expected, actual = pd.read_csv(FIXTURES / "picks.csv"), pd.read_csv(tmp_path / "queries.csv")
    # Rounding settles ties in covering, and ties advance the stream that draws random lists.
    if name in ("metra(adapt=False)", "maskable-ppo"):
        expected, actual = expected[expected["round"] < 2], actual[actual["round"] < 2]
    assert actual["node"].tolist() == expected[expected["agent"] == name]["node"].tolist()


def test_metra_adapts_and_resumes_from_the_stored_replay_buffer(tmp_path):
    adapting = f"{FIXTURES / 'metra'}(adapt_rate=0.1)"
    table = alenv.evaluate([adapting, FIXTURES / "metra"], TARGET, seeds=2, **SCHEDULE)
    first, second = (rows["macro_f1"].tolist() for _, rows in table.groupby("agent"))
    assert first != second
    shutil.copytree(FIXTURES / "metra", tmp_path / "old")
    assert alenv.train(tmp_path / "old", TARGET, episodes=20, **SCHEDULE).episodes_done == 20


def test_results_reproduce_the_stored_summary():
    actual = summarise(read_results(FIXTURES / "results"))
    expected = pd.read_csv(FIXTURES / "results" / "summary.csv")
    for column in ("micro_f1", "macro_f1_gain", "micro_f1_ci"):
        np.testing.assert_allclose(actual[column], expected[column], atol=1e-4)
