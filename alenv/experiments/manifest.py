"""The manifest of an evaluation, stored as `settings.json`, and how a later call extends it.

An entry is one agent under one classifier. The tables of a results directory hold the episodes of
every entry that any call has named, as long as the code that ran them is unchanged.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypedDict

from alenv.experiments.columns import TEST
from alenv.experiments.episode import EpisodeKey
from alenv.utils.fingerprint import are_modules_unchanged
from alenv.utils.source_code import compute_checksum

type Manifest = dict[str, Any]
"""The sections of `_SECTION_TYPES`, with `score_on` and `baseline`."""
type EntryKey = tuple[str, str]
"""The names of a classifier and an agent."""

ENTRIES = "players"
"""The key under which format 2 stores the entries."""


class ManifestEntry(TypedDict):
    classifier: str
    agent: str
    training: dict[str, Any]
    """The settings of its training; empty if the evaluation does not train it."""
    train_seeds: int
    code: str
    """The fingerprint of the agent, classifier and environment together."""
    classifier_code: str
    environment_code: str
    modules: dict[str, str]
    """The checksums of the user's modules that `code` covers."""


_SECTION_TYPES: dict[str, tuple[type, type]] = {
    **dict.fromkeys(["graphs", "agents", "schedules", "suites"], (dict, dict)),
    **dict.fromkeys(["classifiers", "environment"], (dict, object)),
    "notes": (dict, list),
    "seeds": (list, int),
    **dict.fromkeys([ENTRIES, "training"], (list, dict)),
}
"""The type of each section, and of its items."""
_FORMAT_DEFAULTS: Manifest = {
    **{ENTRIES: [], "suites": {}, "score_on": TEST, "baseline": None},
    "training": [],  # Only format 1 lists its trainings here, without their agents.
}


def parse_manifest(settings: Mapping[str, Any]) -> Manifest:
    """Validate the stored settings of any format, and add the sections that the format lacks.

    Raises:
        ValueError: Naming the damaged section.
    """
    manifest = _FORMAT_DEFAULTS | dict(settings)
    for name, (section_type, item_type) in _SECTION_TYPES.items():
        section: Any = manifest.get(name)
        items = section.values() if isinstance(section, dict) else section
        if not (isinstance(section, section_type) and all(isinstance(i, item_type) for i in items)):
            raise ValueError(f"has an invalid section {name!r}")
    for field, annotation in ManifestEntry.__annotations__.items():
        field_type: Any = getattr(annotation, "__origin__", annotation)
        if not all(isinstance(entry.get(field), field_type) for entry in manifest[ENTRIES]):
            raise ValueError(f"has an invalid section {ENTRIES!r}")
    return manifest


def index_entries(manifest: Manifest) -> dict[EntryKey, ManifestEntry]:
    return {(entry["classifier"], entry["agent"]): entry for entry in manifest[ENTRIES]}


def compute_episode_checksums(manifest: Manifest) -> dict[EpisodeKey, str]:
    """List every episode that the manifest covers, with a checksum of all that it depends on."""
    entries, checksums = index_entries(manifest), {}
    shared = [manifest["environment"], manifest["score_on"]]
    for graph, graph_settings in manifest["graphs"].items():
        for classifier, classifier_settings in manifest["classifiers"].items():
            for agent, agent_settings in manifest["agents"].items():
                if (entry := entries.get((classifier, agent))) is None:
                    continue
                parts = [graph_settings, classifier, classifier_settings, agent, agent_settings]
                prefix = compute_checksum([*parts, entry["code"], entry["training"], *shared])
                for train_seed in range(entry["train_seeds"]):
                    for seed in manifest["seeds"]:
                        key = EpisodeKey(graph, classifier, agent, seed, train_seed)
                        checksums[key] = f"{prefix}-{seed}-{train_seed}"
    return checksums


def find_current_entries(old: Manifest, new: Manifest) -> dict[EntryKey, ManifestEntry]:
    """Select the entries of `old` whose code is unchanged. No module is imported to check it."""
    new_entries = index_entries(new)

    def is_current(key: EntryKey, entry: ManifestEntry) -> bool:
        if key in new_entries:
            return new_entries[key]["code"] == entry["code"]
        return are_modules_unchanged(entry["modules"]) and all(
            other["environment_code"] == entry["environment_code"]
            and (
                other["classifier"] != key[0]
                or other["classifier_code"] == entry["classifier_code"]
            )
            for other in new_entries.values()
        )

    return {key: entry for key, entry in index_entries(old).items() if is_current(key, entry)}


def find_conflicts(old: Manifest, new: Manifest, current: Iterable[ManifestEntry]) -> Iterator[str]:
    """Name the settings that prevent `new` from extending `old`, given its `current` entries."""
    for name in sorted({*old["environment"], *new["environment"]}):
        if old["environment"].get(name) != new["environment"].get(name):
            yield name
    if old["score_on"] != new["score_on"]:
        yield "score_on"
    trainings = [(entry["agent"], get_training_settings(entry["training"])) for entry in current]
    current_agents = {agent for agent, _ in trainings}
    for section in ("agents", "graphs", "classifiers"):
        for name, settings in new[section].items():
            old_settings = old[section].get(name, settings)
            if old_settings == settings or (section == "agents" and name not in current_agents):
                continue
            is_same_graph = (
                section == "graphs" and old_settings.get("checksum") == settings["checksum"]
            )
            yield f"the oracle's answers about {name}" if is_same_graph else f"{section}: {name}"
    yield from find_suite_conflicts(old, new)
    new_trainings = {e["agent"]: get_training_settings(e["training"]) for e in new[ENTRIES]}
    for agent, training in trainings:
        if new_trainings.get(agent, training) != training:
            yield f"the training of {agent}"


def find_suite_conflicts(first: Manifest, second: Manifest) -> Iterator[str]:
    for name, suite in first["suites"].items():
        if second["suites"].get(name, suite).get("version") != suite.get("version"):
            yield f"the version of the suite {name}"


def get_training_settings(training: Mapping[str, Any]) -> dict[str, Any]:
    """Return the training settings that all classifiers of one agent must share."""
    return {name: value for name, value in training.items() if name != "classifier"}


def merge_manifests(
    old: Manifest, new: Manifest, retained: Mapping[EntryKey, ManifestEntry]
) -> Manifest:
    """Extend `new` by the `retained` entries of `old`, with their graphs, seeds and notes."""
    if not retained:
        return new
    entries = index_entries(new)
    for key in retained.keys() & entries.keys():
        train_seeds = max(retained[key]["train_seeds"], entries[key]["train_seeds"])
        entries[key] = entries[key] | {"train_seeds": train_seeds}
    # A graph's name in the results can depend on the other graphs of the call.
    repeated = {name for name, graph in old["graphs"].items() if graph in new["graphs"].values()}
    graphs = old["graphs"].keys() - (repeated - new["graphs"].keys())
    agents = {agent for _, agent in retained}
    retained_names = {
        **dict.fromkeys(["agents", "notes"], agents),
        **dict.fromkeys(["graphs", "schedules"], graphs),
        "classifiers": {classifier for classifier, _ in retained},
    }
    merged = new | {
        section: _merge_dicts({k: v for k, v in old[section].items() if k in names}, new[section])
        for section, names in retained_names.items()
    }
    merged[ENTRIES] = list(_merge_dicts(retained, entries).values())
    for agent in agents:
        notes = [*old["notes"].get(agent, []), *new["notes"].get(agent, [])]
        merged["notes"][agent] = list(dict.fromkeys(notes))
    if set(old["seeds"]) - set(new["seeds"]):
        merged["seeds"] = sorted({*old["seeds"], *new["seeds"]})
    if new["baseline"] is None and old["baseline"] in merged["agents"]:
        merged["baseline"] = old["baseline"]
    return merged | {"suites": merge_suites([old, new])}


def merge_suites(manifests: Iterable[Manifest]) -> dict[str, Any]:
    """Collect each suite's version, and the settings that any call overrode."""
    suites: dict[str, Any] = {}
    for name, suite in (item for manifest in manifests for item in manifest["suites"].items()):
        changed = {*suites.get(name, suite).get("changed", ()), *suite.get("changed", ())}
        suites[name] = suite | {"changed": sorted(changed)}
    return suites


def _merge_dicts[Key, Value](
    old: Mapping[Key, Value], new: Mapping[Key, Value]
) -> dict[Key, Value]:
    """A call that names everything gives the order that it would give in an empty directory."""
    return dict(new) if old.keys() <= new.keys() else {**old, **new}
