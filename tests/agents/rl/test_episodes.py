"""The episode runners that MetRA and GPA share."""

import gymnasium
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import alenv
from alenv_agents.rl.episodes import SampledRunner, WholeGraphRunner

SCHEDULE = {"initial_labels": 2, "batch_size": 3, "budget": 9, "classifier": "bayes-lite"}


class RecordingActor:
    """Queries at random, and records each episode's label count after a round."""

    def __init__(self):
        self.rng, self.mask_types = np.random.default_rng(0), set()

    def begin_episodes(self, view, source_indices):
        pass

    def select_query(self, view, is_active):
        self.mask_types.add(type(view.mask))
        return (alenv.to_numpy(view.mask) * (1 + self.rng.random(view.mask.shape))).argmax(axis=-1)

    def finish_round(self, view, next_round_size, is_finished):
        return alenv.to_numpy(view.known_mask).sum(axis=-1).reshape(-1)


@pytest.fixture(scope="module")
def env(small_graph):
    return gymnasium.make(alenv.Trainable.environment, graph=small_graph, reward="soft", **SCHEDULE)


@pytest.mark.parametrize("device", [None, "cpu", "cpu:0"])
def test_runners_arrange_rounds_by_group(env, device):
    arguments, actor = alenv.sampled_arguments([env]), RecordingActor()
    runner = SampledRunner(arguments, 1, 4, device) if device else WholeGraphRunner([env], 4)
    batches = list(runner.run(actor, 0, np.random.default_rng(0)))
    records = np.concatenate([np.concatenate(each.records)[each.indices] for each in batches])
    assert records.tolist() == [[count] * 4 for count in (5, 8, 9)]
    assert np.concatenate([each.label_counts for each in batches])[:, 0].tolist() == [2, 5, 8]
    assert_allclose(np.concatenate([each.rewards for each in batches]).sum(0), runner.returns, 1e-5)
    assert len(set(runner.returns)) == 4
    assert actor.mask_types == {torch.Tensor if device == "cpu:0" else np.ndarray}


@pytest.mark.parametrize(
    "spec", ["metra(group=4, updates=2)", "metra-paper(whole_graphs=False)", "gpa(problems=1)"]
)
def test_tensor_path_runs_the_episodes_of_the_numpy_path(env, spec, torch_device):
    logs = {"cpu": [], torch_device: []}
    for device, rows in logs.items():
        alenv.make_agent(spec, device).learn([env], episodes=4, progress=rows.append)
    expected, actual = ([row["return"] for row in rows] for rows in logs.values())
    assert_allclose(actual, expected, atol=1e-3)
