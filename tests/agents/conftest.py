from copy import deepcopy
from functools import cache

import pytest

from alenv.testing import make_trained_agent


@pytest.fixture(scope="session")
def copy_trained_agent():
    """Maps a name to a copy of that agent, which is trained at most once in a session."""
    train = cache(lambda name: make_trained_agent(name, "bayes-lite"))
    return lambda name: deepcopy(train(name))
