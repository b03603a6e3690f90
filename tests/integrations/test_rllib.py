"""The RLlib example on a real local Ray. `.ci/rllib` installs what it needs."""

import ipaddress
import runpy
from importlib.util import find_spec
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest

from alenv.integrations.ray import local_ray

EXAMPLE = Path(__file__).parents[2] / "examples" / "rllib_ppo.py"
pytestmark = pytest.mark.skipif(
    not all(map(find_spec, ["ray", "tree", "lz4", "ormsgpack"])),
    reason="RLlib's dependencies are missing: pip install '.[rllib]'",
)


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        # RLlib makes a results directory in the home directory.
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        with local_ray(num_cpus=2):
            yield runpy.run_path(str(EXAMPLE))


def test_example_trains_on_the_true_reward(example):
    (row,) = example["train"](example["make_env"], iterations=1)
    assert row["return"] > 0.1 and np.isfinite(row["loss"])


def test_example_learns_a_planted_reward(example):
    make_env = example["make_env"]

    class FirstHalfReward(gymnasium.Wrapper):
        def step(self, action):
            observation, _, *rest = self.env.step(action)
            return observation, float(action < 16) - 0.5, *rest

    rows = list(example["train"](lambda: FirstHalfReward(make_env()), iterations=6))
    assert rows[-1]["return"] > rows[0]["return"] + 8


def test_ray_binds_only_to_loopback(example):
    children = psutil.Process().children(recursive=True)
    sockets = [each for child in children if child.is_running() for each in child.net_connections()]
    addresses = {ipaddress.ip_address(each.laddr.ip) for each in sockets}
    assert addresses
    assert all((getattr(each, "ipv4_mapped", None) or each).is_loopback for each in addresses)
