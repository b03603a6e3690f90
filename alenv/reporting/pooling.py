"""Several evaluations as one table, if they measured the same thing in the same way."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from alenv.envs.protocols import Schedule
from alenv.experiments import manifest as manifests
from alenv.experiments.columns import EPISODE_COLUMNS, TRAIN_SEED, find_metric_columns
from alenv.experiments.manifest import Manifest
from alenv.experiments.output_directory import SETTINGS_FILE
from alenv.reporting.curves import add_train_seed_column
from alenv.reporting.reading import KEY_COLUMNS, StoredRun, read_run
from alenv.utils.errors import InputError
from alenv.utils.text import format_list, truncate_text

type ResultPaths = str | PathLike[str] | Iterable[str | PathLike[str]]

ENVIRONMENT_DEFAULTS = {"oracle": "perfect", "inductive": False}
"""Omitting one of these equals passing it."""
SCORE_TOLERANCE = 1e-6
"""A spreadsheet drops a score's last digits; one test node changes it by far more."""


def read_results(paths: ResultPaths) -> pd.DataFrame:
    """Read and pool stored evaluations. An episode that several of them hold counts once.

    Args:
        paths: One or more directories that `evaluate` wrote, or a single `results.csv`.

    Returns:
        The rows of `results.csv`, with `notes`, `remarks` and the settings in `attrs`.

    Raises:
        InputError: If a file is damaged, or the directories differ in settings or scores.
    """
    paths = list(paths) if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths]
    if not paths or not all(isinstance(path, str | PathLike) for path in paths):
        raise InputError("Pass the table that evaluate() returns, or results directories.")
    runs = [read_run(Path(path)) for path in paths]
    has_train_seeds = any(TRAIN_SEED in run.results for run in runs)
    runs = [run._replace(results=add_train_seed_column(run.results)) for run in runs]
    for first, second in combinations(runs, 2):
        _validate_same_settings(first, second)
        _validate_same_scores(first, second)
    table = runs[0].results
    for run in runs[1:]:
        keys, known_keys = (pd.MultiIndex.from_frame(t[KEY_COLUMNS]) for t in (run.results, table))
        table = pd.concat([table, run.results[~keys.isin(known_keys)]], ignore_index=True)
    table = table if has_train_seeds else table.drop(columns=TRAIN_SEED)
    stored = [run.manifest for run in runs if run.manifest]
    table.attrs = {
        "notes": _merge_notes(stored),
        "remarks": list(_list_remarks(runs, stored)),
        "environment": _get_environment(stored[0]) if stored else {},
        "suites": manifests.merge_suites(stored),
        "baseline": next((m["baseline"] for m in stored if m["baseline"]), None),
    }
    return table


def _validate_same_settings(first: StoredRun, second: StoredRun) -> None:
    if first.manifest is None or second.manifest is None:
        raise InputError(
            f"{(second if first.manifest else first).path} has no {SETTINGS_FILE}, so it cannot "
            "be pooled. Pass whole results directories, or report it alone."
        )
    if differences := list(_find_differences(first.manifest, second.manifest)):
        raise InputError(
            f"{first.path} and {second.path} are not pooled, since they differ in "
            f"{'; '.join(differences)}. Report each alone, or evaluate again with equal settings."
        )


def _find_differences(first: Manifest, second: Manifest) -> Iterator[str]:
    environments = [ENVIRONMENT_DEFAULTS | _get_environment(m) for m in (first, second)]
    for key in environments[0] | environments[1]:
        one, other = (environment.get(key, "the default") for environment in environments)
        if one != other and not (key in Schedule._fields and _is_same_schedule(key, first, second)):
            yield f"{key} ({truncate_text(one, 60)} against {truncate_text(other, 60)})"
    if first["score_on"] != second["score_on"]:
        yield f"the nodes scored ({first['score_on']} against {second['score_on']})"
    yield from manifests.find_suite_conflicts(first, second)
    if first["classifiers"] != second["classifiers"]:
        one, other = format_list(first["classifiers"]), format_list(second["classifiers"])
        yield f"classifier ({one} against {other})"
    for name, graph in first["graphs"].items():
        if second["graphs"].get(name, graph) != graph:
            yield f"the content of the graph {name}"
        elif name not in second["graphs"] and graph in second["graphs"].values():
            yield f"the name of the graph {name}"
    for name in filter(second["agents"].__contains__, first["agents"]):
        if not _is_same_agent(name, first, second):
            yield f"the settings or weights of the agent {name}"
        elif "settings" in first["agents"][name]:
            one, other = _list_trainings(first, name), _list_trainings(second, name)
            if not (one <= other or other <= one):
                yield f"the training of {name}"


def _is_same_agent(name: str, first: Manifest, second: Manifest) -> bool:
    one, other = first["agents"][name], second["agents"][name]
    if _is_same_release(first, second):
        return one == other
    # Another release may move a class, rename its attributes or add a setting.
    if "settings" not in one or "settings" not in other:
        return ("settings" in one) == ("settings" in other)
    shared_keys = one["settings"].keys() & other["settings"].keys()
    is_same_settings = all(one["settings"][key] == other["settings"][key] for key in shared_keys)
    return is_same_settings and one.get("checksum") == other.get("checksum")


def _is_same_release(first: Manifest, second: Manifest) -> bool:
    return all(first.get(key) == second.get(key) for key in ("alenv", "format_version"))


def _list_trainings(manifest: Manifest, agent: str) -> set[str]:
    """Format 1 records neither structure hashes nor a training's agent, so there all count."""
    trainings = [e["training"] for e in manifest[manifests.ENTRIES] if e["agent"] == agent]
    settings = map(manifests.get_training_settings, trainings or manifest["training"])
    return {json.dumps(item | {"shapes": None}, sort_keys=True) for item in settings if item}


def _get_environment(manifest: Manifest) -> dict[str, Any]:
    """The device is omitted, since it changes no result beyond rounding."""
    environment = {key: value for key, value in manifest["environment"].items() if key != "device"}
    return environment | {"protocol": str(environment.get("protocol")).lower()}


def _is_same_schedule(key: str, first: Manifest, second: Manifest) -> bool:
    """A budget may have been passed in one run, and left to the protocol in the other."""
    one, other = ({item.get(key) for item in m["schedules"].values()} for m in (first, second))
    return one == other


def _validate_same_scores(first: StoredRun, second: StoredRun) -> None:
    shared = first.results.merge(second.results, on=KEY_COLUMNS, suffixes=("", "_second"))
    for metric in find_metric_columns(first.results.columns.intersection(second.results.columns)):
        is_different = (shared[metric] - shared[f"{metric}_second"]).abs() > SCORE_TOLERANCE
        for row in shared[is_different].head(1).itertuples():
            raise InputError(
                f"{first.path} and {second.path} are not pooled, since they have different scores "
                f"for the same episode ({row.agent} on {row.graph}, seed {row.seed}): the code or "
                "a table has changed. Report each alone, or evaluate again."
            )


def _merge_notes(stored: Sequence[Manifest]) -> dict[str, str]:
    notes: dict[str, dict[str, None]] = {}
    for manifest in stored:
        for agent, parts in manifest["notes"].items():
            notes.setdefault(agent, {}).update(dict.fromkeys(map(str, parts)))
    return {agent: "; ".join(parts) for agent, parts in notes.items() if parts}


def _list_remarks(runs: Sequence[StoredRun], stored: Sequence[Manifest]) -> Iterator[str]:
    for path, results, manifest in runs:
        if manifest:
            expected = (
                len(manifest["graphs"]) * len(manifest["classifiers"]) * len(manifest["seeds"])
            )
            counts = results.drop_duplicates(EPISODE_COLUMNS)["agent"].value_counts()
            for agent in manifest["agents"]:
                if (missing := expected - counts.get(agent, 0)) > 0:
                    yield f"{agent} lacks {missing} of its {expected} episodes in {path.name}."
    if not all(_is_same_code(*pair) for pair in combinations(stored, 2)):
        yield "The directories record different code, which may account for some differences."


def _is_same_code(first: Manifest, second: Manifest) -> bool:
    one, other = manifests.index_entries(first), manifests.index_entries(second)
    is_same_entries = all(
        one[key]["code"] == other[key]["code"] for key in one.keys() & other.keys()
    )
    return _is_same_release(first, second) and is_same_entries
