import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence

import alenv

pytest.importorskip("pettingzoo")

from pettingzoo.test import api_test, parallel_api_test, parallel_seed_test
from pettingzoo.utils import parallel_to_aec

from alenv.integrations.pettingzoo import parallel_env


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_passes_pettingzoo_api_tests(arguments):
    parallel_api_test(parallel_env(**arguments))
    parallel_seed_test(lambda: parallel_env(**arguments))
    api_test(parallel_to_aec(parallel_env(**arguments)), num_cycles=20)


def test_steps_equal_the_batch_environment(arguments, make_env):
    parallel, batch = (
        parallel_env(**arguments, render_mode="ansi"),
        make_env(True, render_mode="ansi"),
    )
    parallel.reset(seed=4)
    batch.reset(seed=4)
    rounds = 0
    while parallel.agents:
        agent_names, nodes = parallel.agents, batch.unwrapped.view.pool[[0, 1, 1, 2]]
        outcome, expected = (
            parallel.step(dict(zip(agent_names, nodes, strict=True))),
            batch.step(nodes),
        )
        for part, shared in zip(outcome, expected, strict=True):
            assert data_equivalence(part, dict.fromkeys(agent_names, shared), exact=True)
        assert np.array_equal(parallel.state(), expected[0]["nodes"])
        rounds += 1
    assert (rounds, expected[4]["labels"], expected[4]["replaced"]) == (3, 13, 2)
    assert parallel.render() == batch.render()


def test_missing_action_is_named(arguments):
    parallel = parallel_env(**arguments)
    parallel.reset(seed=0)
    with pytest.raises(alenv.InputError, match="picker_1, picker_3"):
        parallel.step({"picker_0": 1, "picker_2": 2})
