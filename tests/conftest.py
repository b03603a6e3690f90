import gc
import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

# Each xdist worker has one core, where a thread pool for every core would only spin.
if "PYTEST_XDIST_WORKER" in os.environ:
    for library in ("OMP", "OPENBLAS", "MKL"):
        os.environ.setdefault(f"{library}_NUM_THREADS", "1")

import alenv

settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
# A background shell job ignores Ctrl-C, and the processes that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    """Exclude the objects of the imported libraries from every later garbage collection."""
    gc.freeze()


def pytest_unconfigure():
    """Extension modules report objects that are still frozen at exit as leaks."""
    gc.unfreeze()


@pytest.fixture(scope="session", autouse=True)
def isolate_environment(tmp_path_factory):
    """Use a temporary cache directory, and disable Ray's usage statistics."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ALENV_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("ALENV_CACHE_GB", raising=False)
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        yield


@pytest.fixture(scope="session")
def data():
    """The directory of real graphs."""
    if not os.environ.get("ALENV_DATA"):
        pytest.skip("ALENV_DATA does not name a directory of real graphs")
    return Path(os.environ["ALENV_DATA"]).resolve()


@pytest.fixture(params=["cpu:0", "cuda"])
def torch_device(request):
    """`cpu:0` runs the tensor code of a GPU, but cannot detect a tensor on the wrong device."""
    import torch

    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return request.param


@pytest.fixture(scope="session")
def small_graph():
    return alenv.load_graph("synthetic", nodes=300, classes=3, features=16, homophily=0.7)
