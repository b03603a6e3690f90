import gymnasium
import pytest

SMALL = "synthetic(nodes=120, classes=3, features=8)"


@pytest.fixture(scope="session")
def arguments():
    """JSON-able arguments for episodes of 10 queries, in rounds of 4, 4 and 2."""
    schedule = {"initial_labels": 3, "batch_size": 4, "budget": 13}
    return {"graph": SMALL, "classifier": "bayes-lite", **schedule}


@pytest.fixture(scope="session")
def make_env(arguments):
    def make_env(batch=False, **changes):
        name = "alenv:alenv/BatchActiveLearning-v0" if batch else "alenv:alenv/ActiveLearning-v0"
        return gymnasium.make(name, **arguments | changes)

    return make_env
