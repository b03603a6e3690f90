"""The sampled vector environment with `output_format="torch"`."""

from contextlib import contextmanager

import gymnasium
import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import alenv
from alenv import SAMPLED_ENV_ID, InputError

GRAPHS = ["synthetic(nodes=200, classes=5, features=8)", "synthetic(nodes=300, classes=2, seed=1)"]
DEFAULTS = {"graphs": GRAPHS, "nodes": 40, "initial_labels": 3, "batch_size": 2, "budget": 8}
ALL_KEYS = ["probabilities", "embeddings", "metapath_neighbours"]
MIXED_REWARD = {"soft_macro_f1": 0.5, "balanced_accuracy": 0.25, "log_likelihood": 0.1}
CASES = {
    "all features": {
        "states": ["rich", "balanced_reduction", "price"],
        "neighbours": 10,
        "observation_keys": ALL_KEYS,
        "reward": MIXED_REWARD,
        "classifier": "bayes-lite(self_training=1)",
        "group": 2,
    },
    "same step": {"autoreset_mode": "SameStep", "batch_size": 1, "initial_labels": 0, "budget": 4},
    "schedule by class count": {
        "protocol": "planetoid",
        "initial_labels": None,
        "batch_size": None,
    },
    "search": {"task": "search", "states": ["entropy", "chance"]},
    "regression": {"task": "regression", "states": ["entropy", "reduction"]},
    "multi-label": {"task": "multi-label", "reward": {"average_precision": 1, "soft": 1}},
}
pytestmark = pytest.mark.filterwarnings("ignore:.*were replaced")


def make_envs(**arguments):
    return gymnasium.make_vec(SAMPLED_ENV_ID, 4, **DEFAULTS | arguments)


def assert_equal_results(tensors, arrays, device):
    """Compare the results of `reset`, `step` or `fork` in the two output formats."""
    for actual, expected in zip(tensors, arrays, strict=True):
        if not isinstance(expected, dict):
            actual, expected = {"value": actual}, {"value": expected}
        for key in expected.keys() - {"final_obs", "final_info"}:
            assert actual[key].device.type == torch.device(device).type
            errors = np.abs(actual[key].numpy(force=True).astype(float) - expected[key])
            # Rounding may swap two ranks among the 40 nodes.
            assert errors.max() < (0.03 if key == "nodes" else 1e-4), key
            assert errors.mean() < 2e-4, key


@pytest.mark.parametrize("case", CASES)
def test_episodes_equal_those_in_numpy(case, torch_device):
    envs = make_envs(output_format="torch", device=torch_device, **CASES[case])
    reference = make_envs(**CASES[case])
    assert envs.is_device_resident
    assert_equal_results(envs.reset(seed=3), reference.reset(seed=3), torch_device)
    rng, termination_count, replaced_count = np.random.default_rng(0), 0, 0
    for step in range(8):
        actions = rng.integers(40, size=4)
        if step == 0:  # One query is invalid.
            actions[0] = reference.action_masks()[0].argmin()
        results, expected = (
            envs.step(torch.tensor(actions, device=torch_device)),
            reference.step(actions),
        )
        assert_equal_results(results, expected, torch_device)
        if "final_obs" in expected[4]:
            final_masks = [observation["action_mask"] for observation in expected[4]["final_obs"]]
            assert np.array_equal(results[4]["final_obs"]["action_mask"].cpu(), final_masks)
        termination_count += expected[2].sum()
        replaced_count += expected[4]["replaced"].sum()
        if step % 3 == 0:
            assert_equal_results(envs.fork(), reference.fork(), torch_device)
    assert termination_count >= 4 and replaced_count > 0


def test_masked_resets_and_forks_equal_those_in_numpy(torch_device):
    arguments = {"group": 2, "autoreset_mode": "Disabled"}
    envs = make_envs(output_format="torch", device=torch_device, **arguments)
    reference, rng = make_envs(**arguments), np.random.default_rng(1)
    calls = {
        1: lambda env: env.reset(options={"reset_mask": torch.tensor([False, True, False, False])}),
        3: lambda env: env.fork([False, True]),
        6: lambda env: env.reset(),
        7: lambda env: env.fork(),
    }
    assert_equal_results(envs.reset(seed=0), reference.reset(seed=0), torch_device)
    for step in range(13):
        actions = rng.integers(40, size=4)
        assert_equal_results(envs.step(actions), reference.step(actions), torch_device)
        if step in calls:
            assert_equal_results(calls[step](envs), calls[step](reference), torch_device)
    assert not envs.round_size.any()


class RejectHostTensors(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        inputs = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        # A Python scalar becomes a kernel argument, not a copy.
        assert not any(leaf.is_cpu and leaf.ndim for leaf in inputs), f"{function} uses the host"
        return function(*args, **kwargs or {})


@contextmanager
def forbid_host_access(device):
    """On `meta`, tensors have no values, so any read raises. On a GPU, PyTorch detects it."""
    if device == "cuda":
        torch.cuda.set_sync_debug_mode("error")
    try:
        with RejectHostTensors():
            yield
    finally:
        if device == "cuda":
            torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("case", CASES)
def test_steps_autoresets_and_forks_make_no_host_access(case, torch_device):
    device = "cuda" if torch_device == "cuda" else "meta"
    envs = make_envs(output_format="torch", device=device, **CASES[case] | {"budget": 6})
    observation, _ = envs.reset(seed=0)
    with forbid_host_access(device):
        for _ in range(4):
            observation, rewards, *_ = envs.step(observation["action_mask"].argmax(dim=1))
        alenv.advantages(rewards.reshape(2, 2))
        observation, _ = envs.fork()
    assert observation["action_mask"].device.type == device


def test_host_access_is_detected():
    envs = make_envs(output_format="torch", device="meta", invalid_action="raise")
    actions = envs.reset(seed=0)[0]["action_mask"].argmax(dim=1)
    with pytest.raises(RuntimeError, match="meta"):
        envs.step(actions)
    with pytest.raises(AssertionError, match="uses the host"), forbid_host_access("meta"):
        torch.ones(3).to("meta")


def test_python_oracle_runs_on_the_host_and_returns_tensors():
    envs, reference = make_envs(output_format="torch", oracle="noisy"), make_envs(oracle="noisy")
    assert not envs.is_device_resident
    assert_equal_results(envs.reset(seed=0), reference.reset(seed=0), "cpu")
    for node in range(3):
        actions = torch.full((4,), node)
        assert_equal_results(envs.step(actions), reference.step(actions), "cpu")


def test_view_of_one_episode_has_numpy_arrays():
    envs, reference = (
        make_envs(output_format="torch", render_mode="ansi"),
        make_envs(render_mode="ansi"),
    )
    for env in envs, reference:
        env.reset(seed=0)
        env.step(
            env.action_masks().argmax(1) if env is reference else env.action_masks().int().argmax(1)
        )
    view, expected = envs.view.episode(2), reference.view.episode(2)
    assert isinstance(view.probabilities, np.ndarray)
    assert np.array_equal(view.pool, expected.pool)
    np.testing.assert_allclose(view.columns("compact"), expected.columns("compact"), atol=0.03)
    assert envs.render() == reference.render()
    for name in "known_mask", "asked", "pending", "labels":
        assert np.array_equal(getattr(envs.view, name), getattr(reference.view, name)), name


def test_outputs_belong_to_the_caller_in_any_autograd_mode():
    envs, reference = make_envs(output_format="torch"), make_envs()
    with torch.inference_mode():
        for result in envs.reset(seed=0):
            for tensor in result.values():
                tensor.zero_()
    reference.reset(seed=0)
    for node in range(2):
        actions = np.full(4, node)
        assert_equal_results(envs.step(actions), reference.step(actions), "cpu")


@pytest.mark.parametrize("actions", [[0, 0, 0, 40], [0, 0, 0, -1], [0.0] * 4, [True] * 4, [0, 0]])
def test_invalid_tensor_actions_raise_and_change_nothing(actions):
    envs = make_envs(output_format="torch", batch_size=1, budget=4)
    mask = envs.reset(seed=0)[0]["action_mask"]
    with pytest.raises(InputError):
        envs.step(torch.tensor(actions))
    assert envs.step(mask.argmax(dim=1))[2].all()
