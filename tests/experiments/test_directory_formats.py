"""Results and training directories of an older or a newer format."""

import json
import shutil
from pathlib import Path

import pytest

import alenv
from alenv import InputError

pytestmark = pytest.mark.usefixtures("skip_holdout")
GRAPH = "synthetic(nodes=200)"
SMALL_RUN = {"classifier": "bayes-lite", "budget": 25, "workers": 1}
FORMAT_1 = Path(__file__).with_name("format_1")


def test_format_1_results_are_archived_and_recomputed(workspace, count_new_episodes, read_files):
    shutil.copytree(FORMAT_1 / "results", "out")
    assert count_new_episodes(classifier="bayes") == 1
    archived = read_files("out/earlier-1") | {
        Path("episodes.jsonl"): Path("out/episodes.jsonl").read_bytes()
    }
    for name, content in read_files(FORMAT_1 / "results").items():
        assert archived[name].startswith(content)
    assert json.loads(Path("out/settings.json").read_text())["format_version"] == 2
    assert count_new_episodes(classifier="bayes") == 0


def test_format_1_training_is_left_unchanged_and_evaluates(
    workspace, count_new_episodes, read_files
):
    shutil.copytree(FORMAT_1 / "training", "run")
    with pytest.raises(InputError, match="Choose another output directory"):
        alenv.train("metra", GRAPH, episodes=2, out="run", **SMALL_RUN)
    assert count_new_episodes("run") == 1
    assert alenv.train("run", GRAPH, episodes=3, out="more", **SMALL_RUN).episodes_done == 3
    assert read_files("run") == read_files(FORMAT_1 / "training")


def test_newer_format_is_rejected(workspace, count_new_episodes):
    count_new_episodes()
    settings = Path("out/settings.json")
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"format_version": 3}))
    with pytest.raises(InputError, match="has format 3"):
        count_new_episodes()
