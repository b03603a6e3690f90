"""An edit to a plug-in's module or its imports invalidates its results, which are archived."""

import importlib
import sys
from functools import cache
from pathlib import Path

import pandas as pd
import pytest

import alenv
from alenv import InputError
from alenv.utils import source_code

pytestmark = pytest.mark.usefixtures("skip_holdout")
GRAPH = "synthetic(nodes=200)"
SMALL_RUN = {"classifier": "bayes-lite", "budget": 25, "workers": 1}


# Each plug-in has a module of its own, and reaches `kit/deep.py` only when it runs.
MODULES = {
    "kit/__init__.py": "",
    "kit/deep.py": "SHIFT = 0\n",
    "kit/tools.py": "def shift():\n    from .deep import SHIFT\n    return SHIFT\n",
    "unrelated.py": "",
    "my_agent.py": """
import alenv
class Agent(alenv.Agent):
    def select(self, view, n):
        from kit import tools
        return view.pool[tools.shift():][:n]
""",
    "my_learner.py": """
import importlib, alenv, numpy as np
class Learner(alenv.Trainable):
    default_episodes = 1
    def __init__(self):
        self.start = np.zeros(1, int)
    def learn(self, envs, episodes=None, seed=0, progress=None):
        self.start += 1 + importlib.import_module("kit.tools").shift()
    def select(self, view, n):
        return view.pool[self.start[0]:][:n]
    def settings(self):
        return {}
    def arrays(self):
        return {"start": self.start}
    def restore(self, arrays):
        self.start = arrays["start"]
""",
    "my_parts.py": """
import alenv, kit.tools, numpy as np
from alenv.core.oracle import PerfectOracle
class Oracle(PerfectOracle):
    pass
class Classifier(alenv.Classifier):
    def prepare(self, graph):
        self.x = np.array(graph.features, np.float32)
    def fit(self, nodes, soft_labels, weights, rng):
        return alenv.Prediction(alenv.softmax(self.x @ self.x[nodes].T @ soft_labels), self.x)
def reward(probabilities, labels):
    return float(kit.tools.shift())
def wrapper(env):
    return env
def state(view):
    return view.state("entropy")
""",
}


class Project:
    """A user's modules. `restart` unloads them, as a new process would."""

    def __init__(self, directory):
        self.directory = directory
        for name, text in MODULES.items():
            self.write(name, text)

    def write(self, name, text):
        (self.directory / name).parent.mkdir(parents=True, exist_ok=True)
        (self.directory / name).write_text(text)
        importlib.invalidate_caches()

    def restart(self):
        for name, module in list(sys.modules.items()):
            if str(vars(module).get("__file__") if module else "").startswith(str(self.directory)):
                del sys.modules[name]

    def edit(self, name="kit/deep.py", text="SHIFT = 5\n"):
        self.write(name, text)
        self.restart()


@pytest.fixture
def project(workspace, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # Python misses edits within a second.
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    project = Project(workspace.directory)
    yield project
    project.restart()


def read_queries(out="out"):
    return pd.read_csv(Path(out, "queries.csv")).node.tolist()


def import_attribute(module, name):
    return getattr(importlib.import_module(module), name)


PLUGINS = {
    "agent by name": lambda: {"agents": "my_agent:Agent"},
    "agent as class": lambda: {"agents": import_attribute("my_agent", "Agent")},
    "agent as object": lambda: {"agents": import_attribute("my_agent", "Agent")()},
    "learn": lambda: {"agents": "my_learner:Learner", "sources": GRAPH},
    "classifier by name": lambda: {"classifier": "my_parts:Classifier"},
    "classifier as object": lambda: {"classifier": import_attribute("my_parts", "Classifier")()},
    "oracle by name": lambda: {"oracle": "my_parts:Oracle"},
    "oracle as class": lambda: {"oracle": import_attribute("my_parts", "Oracle")},
    "reward by name": lambda: {"reward": "my_parts:reward"},
    "reward as function": lambda: {"reward": import_attribute("my_parts", "reward")},
    "wrapper by name": lambda: {"wrappers": "my_parts:wrapper"},
    "state as function": lambda: {"states": ["entropy", import_attribute("my_parts", "state")]},
    "state in settings": lambda: {
        "agents": "metra(states=['my_parts:state'], adapt=False)",
        "sources": GRAPH,
        "episodes": 2,
    },
}


@pytest.mark.parametrize("plugin", PLUGINS.values(), ids=PLUGINS)
def test_edit_to_a_transitive_import_invalidates_episodes(project, plugin, count_new_episodes):
    assert count_new_episodes(**plugin()) == 1
    project.edit("unrelated.py")
    assert count_new_episodes(**plugin()) == 0
    project.edit()
    assert count_new_episodes(**plugin()) == 1


@pytest.mark.parametrize("plugin", ["agent by name", "classifier by name"])
def test_unnamed_entries_are_kept_only_while_their_code_is_unchanged(
    project, plugin, count_new_episodes
):
    def count_entries(directory="out"):
        return len(pd.read_csv(f"{directory}/results.csv").groupby(["classifier", "agent"]))

    count_new_episodes(**PLUGINS[plugin]())
    project.restart()
    assert (count_new_episodes(), count_entries()) == (1, 2)
    assert not {"my_agent", "my_parts"} & sys.modules.keys()
    project.edit()
    assert (count_new_episodes(), count_entries(), count_entries("out/earlier-1")) == (0, 1, 2)
    project.edit(text=MODULES["kit/deep.py"])
    assert (count_new_episodes(**PLUGINS[plugin]()), count_entries()) == (0, 2)


def test_edit_to_a_default_setting_retrains(project, count_new_episodes):
    options = {"agents": "my_learner:Learner", "sources": GRAPH}
    count_new_episodes(**options)
    project.edit("my_learner.py", MODULES["my_learner.py"].replace("np.zeros", "np.ones"))
    assert count_new_episodes(**options) == 1
    assert read_queries() != read_queries("out/earlier-1")


def test_checkpoint_class_and_settings_are_fingerprinted(project, count_new_episodes):
    alenv.train("my_learner:Learner", GRAPH, out="learner", **SMALL_RUN)
    metra = "metra(states=['my_parts:state'], adapt=False)"
    alenv.train(metra, GRAPH, out="run", episodes=2, **SMALL_RUN)
    agents = ["learner", "run", "random"]
    assert (count_new_episodes(agents), count_new_episodes(agents)) == (3, 0)
    project.edit()
    assert count_new_episodes(agents) == 2


def test_stale_training_is_archived_and_repeated(project, count_new_episodes, read_files):
    options = {"agents": ["my_learner:Learner", "metra"], "sources": GRAPH, "episodes": 2}
    count_new_episodes(**options)
    before = read_files("out")
    project.edit()
    assert count_new_episodes(**options) == 1
    count_new_episodes(out="fresh", **options)
    assert read_queries() == read_queries("fresh") != read_queries("out/earlier-1")
    expected = {
        name: content
        for name, content in before.items()
        if name.name != "episodes.jsonl" and "bayes-lite-metra" not in name.parts
    }
    assert read_files("out/earlier-1") == expected


@pytest.mark.parametrize(
    "options",
    [
        {"agent": "my_learner:Learner"},
        {"agent": "metra", "reward": "my_parts:reward"},
        {"agent": "metra", "oracle": "my_parts:Oracle"},
        {"agent": "metra", "classifier": "my_parts:Classifier"},
        {"agent": "metra(states=['my_parts:state'])"},
    ],
)
def test_training_by_different_code_is_rejected_and_left_unchanged(project, options, read_files):
    def train():
        alenv.train(graphs=GRAPH, episodes=2, out="run", **SMALL_RUN | options)

    train()
    before = read_files("run")
    project.restart()
    train()
    project.edit()
    with pytest.raises(InputError, match="written by other code"):
        train()
    assert read_files("run") == before


@pytest.mark.parametrize("entry_points", ["[alenv.agents]\nmine = my_agent:Agent\n", ""])
def test_installed_plugin_and_its_library_are_fingerprinted(
    project, monkeypatch, entry_points, count_new_episodes
):
    def install(name, file, release, entry_points=""):
        project.write(f"{name}-1.dist-info/METADATA", f"Name: {name}\nVersion: 1\n")
        project.write(f"{name}-1.dist-info/RECORD", f"{file},sha256={release},1\n")
        project.write(f"{name}-1.dist-info/entry_points.txt", entry_points)
        source_code.find_library_releases.cache_clear()
        alenv.utils.specs.get_entry_points.cache_clear()

    monkeypatch.setattr(
        "alenv.utils.specs.get_entry_points", cache(alenv.utils.specs.get_entry_points.__wrapped__)
    )
    if entry_points:
        install("mine", "my_agent.py", "a", entry_points)
    agent = "mine" if entry_points else "my_agent:Agent"
    install("kit", "kit/deep.py", "a")
    assert (count_new_episodes(agent), count_new_episodes(agent)) == (1, 0)
    install("kit", "kit/deep.py", "b")
    assert count_new_episodes(agent) == 1
    project.edit("my_agent.py", MODULES["my_agent.py"] + "EDITED = True\n")
    assert count_new_episodes(agent) == 1


@pytest.mark.parametrize("name", ["my_agent.py", "kit/deep.py"])
def test_edited_module_without_reload_differs_from_the_reloaded_one(
    project, name, count_new_episodes
):
    count_new_episodes("my_agent:Agent")
    old = read_queries()
    project.write(name, MODULES[name].replace("= 0", "= 5").replace("shift():]", "shift() + 5:]"))
    count_new_episodes("my_agent:Agent")
    project.restart()
    assert count_new_episodes("my_agent:Agent") == 1
    assert read_queries() != old


def test_long_import_cycle_is_followed_completely(project, count_new_episodes):
    length = sys.getrecursionlimit()
    for number in range(length):
        link = f"def import_next():\n    from . import link{(number + 1) % length}\n"
        project.write(f"kit/link{number}.py", link)
    project.write("kit/__init__.py", "from . import link0\n")
    assert (count_new_episodes("my_agent:Agent"), count_new_episodes("my_agent:Agent")) == (1, 0)
    project.edit(f"kit/link{length - 1}.py")
    assert count_new_episodes("my_agent:Agent") == 1


def test_workers_reload_an_edited_module(project):
    def compute_scores(workers):
        table = alenv.evaluate("my_agent:Agent", GRAPH, seeds=4, **SMALL_RUN | {"workers": workers})
        return table.macro_f1.tolist()

    before = compute_scores(2)
    project.edit()
    assert before != compute_scores(2) == compute_scores(1)


def test_data_read_by_an_oracle_constructor_is_fingerprinted(project, count_new_episodes):
    reads = "    def __init__(self):\n        self.answers = str(np.loadtxt('a.txt', str))"
    project.write("my_parts.py", MODULES["my_parts.py"].replace("    pass", reads))
    counts = []
    for answers in ("ab", "ab", "ba"):
        project.write("a.txt", answers)
        counts.append(count_new_episodes(oracle="my_parts:Oracle"))
    assert counts == [1, 0, 1]


def test_torch_module_attributes_count_but_not_its_weights(project, count_new_episodes):
    project.write("my_net.py", NETWORK)
    counts = [
        count_new_episodes(classifier=import_attribute("my_net", "Net")(share))
        for share in (0.5, 0.5, 0.1)
    ]
    assert counts == [1, 0, 1]


NETWORK = """
import torch
class Net(torch.nn.Module):
    def __init__(self, share):
        super().__init__()
        self.share, self.linear = share, torch.nn.LazyLinear(4)
    def forward(self, x, edge_index):
        return self.share * self.linear(x)
"""


def test_docstring_edit_to_a_plugin_keeps_its_training_and_episodes(project, count_new_episodes):
    options = {"agents": "my_learner:Learner", "sources": GRAPH}
    assert count_new_episodes(**options) == 1
    documented = MODULES["my_learner.py"].replace("n):\n", 'n):\n        """A docstring."""\n')
    project.edit("my_learner.py", "# A comment.\n" + documented)
    project.edit("kit/deep.py", "SHIFT = 0  # A comment.\n")
    assert count_new_episodes(**options) == 0
    assert not Path("out/earlier-1").exists()
