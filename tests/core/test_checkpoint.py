import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from alenv import InputError, make_agent
from alenv.core.checkpoint import LEGACY_AGENT_NAMES, Checkpoint
from alenv.core.registry import get_display_name, needs_training

AGENT = """
from pathlib import Path
import numpy as np
import alenv

Path("imported").touch()

class Mine(alenv.Trainable):
    def __init__(self, width=2, states="basic"):
        self.width, self.states, self.weights = width, states, np.zeros(width)
    def select(self, view, n):
        return view.pool[:n]
    def learn(self, envs, episodes=None, seed=0, progress=None):
        self.weights += 1
    def settings(self):
        return {"width": self.width, "states": self.states}
    def arrays(self):
        return {"weights": self.weights}
    def restore(self, arrays):
        self.weights[:] = arrays["weights"]
"""


@pytest.fixture
def checkpoint_directory(tmp_path, monkeypatch):
    """The checkpoint of a user's own agent, as a new process would find it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ALENV_CACHE", str(tmp_path / "cache"))
    monkeypatch.syspath_prepend(tmp_path)
    Path("my_agent.py").write_text(AGENT)
    agent = make_agent("my_agent:Mine(width=3)")
    agent.learn([])
    agent.save("run", {"episodes": 1})
    del sys.modules["my_agent"]
    Path("imported").unlink()
    yield Path("run")
    sys.modules.pop("my_agent", None)


def edit_manifest(directory, **changes):
    manifest = directory / "agent.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | changes))


def test_round_trip_through_json_and_safetensors(checkpoint_directory):
    assert sorted(path.suffix for path in checkpoint_directory.iterdir()) == [
        ".json",
        ".safetensors",
    ]
    assert Checkpoint.read(checkpoint_directory).training == {"episodes": 1}
    for spec in (checkpoint_directory, "run", "./run/", "run(states='rich')"):
        agent = make_agent(spec)
        assert agent.weights.tolist() == [1, 1, 1]
        assert not needs_training(spec, agent)
    assert agent.states == "rich"
    assert type(agent).load(checkpoint_directory).states == "basic"
    assert needs_training("my_agent:Mine", agent)
    assert get_display_name("./run/") == "run"


def test_arrays_of_any_memory_layout_round_trip(tmp_path):
    arrays = {"t": np.arange(6).reshape(2, 3).T, "one": np.float32(2), "none": np.zeros(0, bool)}
    Checkpoint("alenv_agents.metra:MetRA", {}, arrays, {}).write(tmp_path)
    for name, array in Checkpoint.read(tmp_path).arrays.items():
        np.testing.assert_array_equal(array, arrays.pop(name), strict=True)
    assert not arrays


@pytest.mark.parametrize("pattern", ["*.json", "*.safetensors"])
@pytest.mark.parametrize(
    "corrupt",
    [
        Path.unlink,
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(b"[]"),
        lambda path: path.write_bytes(path.read_bytes()[:-9]),
        lambda path: path.write_bytes(path.read_bytes()[:-1] + b"\xff"),
    ],
)
def test_corrupt_file_raises_input_error(checkpoint_directory, pattern, corrupt):
    corrupt(next(checkpoint_directory.glob(pattern)))
    with pytest.raises(InputError, match=r"damaged|not a checkpoint"):
        make_agent(checkpoint_directory)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 4}, "Upgrade alenv"),
        ({"sha256": "../../elsewhere"}, "damaged"),
        ({"settings": 3}, "damaged"),
        ({"settings": {"width": 5}}, "does not fit"),
        ({"settings": {"depth": 5}}, "Its settings: width, states"),
        ({"agent": "pathlib:Path"}, "not a trainable agent"),
        ({"agent": "no_such_module:Mine"}, "Cannot import"),
        ({"agent": "uninstalled-plugin"}, "Unknown agent"),
    ],
)
def test_invalid_manifest_raises_input_error(checkpoint_directory, changes, message):
    edit_manifest(checkpoint_directory, **changes)
    with pytest.raises(InputError, match=message):
        make_agent("run(trust=True)")


def test_foreign_checkpoint_imports_nothing_unless_trusted(checkpoint_directory):
    shutil.rmtree("cache")
    for spec in ("run", "run(trust='no')"):
        with pytest.raises(InputError, match=r"would run 'my_agent:Mine'.*trust=True"):
            make_agent(spec)
    assert not Path("imported").exists()
    assert make_agent("run(trust=True)").weights.tolist() == [1, 1, 1]
    assert make_agent("run").width == 3, "a class that the user has imported needs no trust"


def test_manifest_cannot_grant_trust(checkpoint_directory):
    edit_manifest(checkpoint_directory, settings={"width": 3, "trust": True}, is_local=True)
    with pytest.raises(InputError, match="would run"):
        make_agent(checkpoint_directory)


@pytest.mark.parametrize("states", ["my_agent:f", ["basic", "my_agent:f"], "x(y={'z': 'a' ':f'})"])
def test_foreign_settings_cannot_name_code(checkpoint_directory, states):
    edit_manifest(checkpoint_directory, agent="metra", settings={"states": states})
    with pytest.raises(InputError, match="would run"):
        make_agent(checkpoint_directory)
    assert not Path("imported").exists()


@pytest.mark.parametrize("name", ["metra", "alenv_agents.metra.agent:MetRA"])
def test_installed_agent_needs_no_trust(checkpoint_directory, monkeypatch, name):
    Checkpoint(name, {"states": "basic"}, {}, {}).write(checkpoint_directory)
    shutil.rmtree("cache")
    monkeypatch.delitem(sys.modules, "alenv_agents.metra.agent", raising=False)
    checkpoint = Checkpoint.read(checkpoint_directory)
    checkpoint.validate_trust({})
    assert not checkpoint.is_local


@pytest.mark.parametrize("successful_writes", [0, 1])
def test_interrupted_write_keeps_the_previous_checkpoint(
    checkpoint_directory, monkeypatch, successful_writes
):
    def replace(temporary_path, path):
        if path.parent.name == "run" and next(write_numbers) == successful_writes:
            raise OSError("No space left on device")
        return original(temporary_path, path)

    agent, write_numbers, original = make_agent(checkpoint_directory), iter(range(9)), Path.replace
    agent.learn([])
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(Path, "replace", replace)
        agent.save(checkpoint_directory)
    assert make_agent(checkpoint_directory).weights[0] == 1
    agent.learn([])
    agent.save(checkpoint_directory)
    assert make_agent(checkpoint_directory).weights[0] == 3
    assert len(list(checkpoint_directory.iterdir())) == 2


def test_unserialisable_settings_change_no_file(checkpoint_directory):
    before = set(checkpoint_directory.iterdir())
    with pytest.raises(TypeError):
        Checkpoint("a:B", {"states": len}, {"new": np.ones(1)}, {}).write(checkpoint_directory)
    assert set(checkpoint_directory.iterdir()) == before


def test_manifest_stores_the_registered_name_or_else_the_import_path(checkpoint_directory):
    class Subclass(type(make_agent("gpa"))):
        pass

    make_agent("gpa").save("registered")
    Subclass().save("subclass")
    manifest = json.loads(Path("registered/agent.json").read_text())
    assert (manifest["format_version"], manifest["agent"]) == (3, "gpa")
    assert Checkpoint.read(Path("subclass")).agent_name.endswith(".Subclass")
    assert Checkpoint.read(checkpoint_directory).agent_name == "my_agent:Mine"


@pytest.mark.parametrize(
    ("import_path", "name"), [("my_agent:Mine", "my_agent:Mine"), *LEGACY_AGENT_NAMES.items()]
)
def test_format_2_import_path_loads_as_the_same_agent(checkpoint_directory, import_path, name):
    agent = make_agent(name)
    agent.save(checkpoint_directory)
    edit_manifest(checkpoint_directory, format_version=2, kind=import_path, agent=None)
    assert type(make_agent(checkpoint_directory)) is type(agent)
    assert type(agent).__name__ == import_path.partition(":")[2]
