"""The finished episodes of an evaluation, and the tables that are written from them."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from alenv.experiments import manifest as manifests
from alenv.experiments.columns import SCORED_ON, TEST, TRAIN_SEED
from alenv.experiments.episode import AgentKey, EpisodeKey, EpisodeResult, Failure
from alenv.experiments.manifest import Manifest
from alenv.experiments.output_directory import SETTINGS_FILE, OutputDirectory
from alenv.utils.csv_text import write_csv
from alenv.utils.errors import InputError
from alenv.utils.files import write_atomically
from alenv.utils.outputs import make_file_names
from alenv.utils.source_code import compute_checksum
from alenv.utils.text import make_printable

if TYPE_CHECKING:
    import pandas as pd

RESULTS_FILE, EPISODE_LOG, TRAINED_DIRECTORY = "results.csv", "episodes.jsonl", "trained"
TABLE_FILES = (RESULTS_FILE, "queries.csv", "failures.txt")
SUMMARY_FILES = ("summary.csv", "summary.txt", "curves-*.png")
"""`alenv.reporting` writes these."""
EMPTY_TABLE_COLUMNS = ["labels", "micro_f1", "macro_f1", "replaced", "seconds"]


class ResultStore:
    """Episode results by checksum, in memory and, given a directory, in an append-only log.

    The checksum covers the graph, settings and code, so a stale result is never looked up.

    Attributes:
        directory: The output directory, if any.
        manifest: The call's manifest, merged with the one in the directory.
    """

    def __init__(self, path: Path | None, manifest: Manifest) -> None:
        patterns = (EPISODE_LOG, TRAINED_DIRECTORY, *TABLE_FILES, *SUMMARY_FILES)
        self.directory = None if path is None else OutputDirectory(path, "evaluate", patterns)
        self._requested_manifest = manifest
        self._requested = manifests.compute_episode_checksums(manifest)
        self.load()

    def load(self) -> None:
        """Read the directory, without changing it.

        Raises:
            InputError: If it holds foreign files, or results with other settings.
        """
        self.manifest = new = self._requested_manifest
        self._results: dict[str, EpisodeResult] = {}
        self._previous: dict[EpisodeKey, EpisodeResult] = {}
        self._is_format_1 = False
        if not self.directory or (settings := self.directory.read_previous_settings()) is None:
            return
        try:
            old = manifests.parse_manifest(settings)
        except ValueError as error:
            raise InputError(
                f"{self.directory.path / SETTINGS_FILE} {error}. Restore it, or choose another "
                "output directory."
            ) from None
        self._results = _read_episode_log(self.directory.path / EPISODE_LOG)
        self._previous = self._look_up(manifests.compute_episode_checksums(old))
        self._is_format_1 = not old[manifests.ENTRIES]
        current = manifests.find_current_entries(old, new)
        if conflicts := dict.fromkeys(manifests.find_conflicts(old, new, current.values())):
            is_code_changed = self._is_format_1 or len(current) < len(old[manifests.ENTRIES])
            raise self.directory.build_mismatch_error(conflicts, is_code_changed)
        with_results = {(key.classifier, key.agent) for key in self._previous}
        retained = {key: entry for key, entry in current.items() if key in with_results}
        self.manifest = manifests.merge_manifests(old, new, retained)

    @property
    def requested_count(self) -> int:
        return len(self._requested)

    def list_missing_episodes(self) -> list[EpisodeKey]:
        """List the episodes of this call that have no result yet."""
        return [key for key, checksum in self._requested.items() if checksum not in self._results]

    def list_dropped_agents(self) -> list[str]:
        """List the agents of earlier calls whose code has changed, and that this call omits."""
        entries = manifests.index_entries(self.manifest)
        dropped = (key for key in self._previous if (key.classifier, key.agent) not in entries)
        return list(dict.fromkeys(key.agent for key in dropped))

    def archive_stale_files(self, stale_trainings: Sequence[Path]) -> None:
        """Archive the tables if they would lose a row, then store the merged manifest."""
        assert self.directory
        results = self._look_up(manifests.compute_episode_checksums(self.manifest))
        is_stale = self._is_format_1 or any(
            results.get(k) is not r for k, r in self._previous.items()
        )
        patterns = (*TABLE_FILES, *SUMMARY_FILES) if is_stale else ()
        tables = [path for pattern in patterns for path in self.directory.path.glob(pattern)]
        self.directory.archive_files([*tables, *stale_trainings])
        self.directory.write_settings(self.manifest)

    def get_training_directory(self, key: AgentKey) -> Path | None:
        """Its name depends on no other agent, since later calls may add some."""
        if not self.directory:
            return None
        parts = [key.classifier, key.agent, *(("from", *key.sources) if key.sources else ())]
        (name,) = make_file_names([parts])
        if name != "-".join(parts):
            name += f"-{compute_checksum(parts)[:6]}"
        suffix = f"_{key.train_seed}" if key.train_seed else ""
        return self.directory.path / TRAINED_DIRECTORY / f"{name}{suffix}"

    def add_result(self, key: EpisodeKey, result: EpisodeResult) -> None:
        checksum = self._requested[key]
        if self.directory:
            line = json.dumps({"cell": key, "key": checksum, **result._asdict()})
            with (self.directory.path / EPISODE_LOG).open("a", encoding="utf-8") as file:
                # The line break comes first, to separate this line from a truncated one.
                file.write(("\n" if file.tell() else "") + line)
        self._results[checksum] = result

    def build_requested_table(self, failures: Mapping[EpisodeKey, Failure]) -> "pd.DataFrame":
        """Build the rows of `results.csv` for this call's episodes."""
        return self._build_table(self._look_up(self._requested), failures)

    def write_tables(self, failures: Mapping[EpisodeKey, Failure]) -> "pd.DataFrame":
        """Write `TABLE_FILES` with the episodes of all calls, and return `results.csv`."""
        assert self.directory
        path = self.directory.path
        results = self._look_up(manifests.compute_episode_checksums(self.manifest))
        table = self._build_table(results, failures)
        write_csv(table, path / RESULTS_FILE)
        queries = [
            (*key, round_index, node)
            for key, result in results.items()
            for round_index, nodes in enumerate(result.queries)
            for node in nodes
        ]
        write_csv(_build_frame(queries, ["round", "node"]), path / "queries.csv")
        reports = (
            f"{make_printable(k)}\n{v.traceback}\n" for k, v in _group_failures(failures).items()
        )
        write_text_or_delete(path / "failures.txt", "\n".join(reports))
        return table

    def _look_up(self, checksums: Mapping[EpisodeKey, str]) -> dict[EpisodeKey, EpisodeResult]:
        return {key: self._results[c] for key, c in checksums.items() if c in self._results}

    def _build_table(
        self, results: Mapping[EpisodeKey, EpisodeResult], failures: Mapping[EpisodeKey, Failure]
    ) -> "pd.DataFrame":
        rows = [(*key, *scores) for key, result in results.items() for scores in result.scores]
        columns = next(iter(results.values())).columns if results else EMPTY_TABLE_COLUMNS
        table, manifest = _build_frame(rows, columns), self.manifest
        if manifest["score_on"] != TEST:
            table[SCORED_ON] = manifest["score_on"]
        notes = {agent: "; ".join(parts) for agent, parts in manifest["notes"].items() if parts}
        table.attrs = {"notes": notes, "failures": list(_group_failures(failures))}
        table.attrs |= {key: manifest[key] for key in ("baseline", "suites") if manifest[key]}
        return table


def write_text_or_delete(path: Path, text: str) -> None:
    """Write a text file atomically, or delete it if `text` is empty."""
    if not text:
        path.unlink(missing_ok=True)
        return
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text + "\n", encoding="utf-8", errors="replace")


def _read_episode_log(path: Path) -> dict[str, EpisodeResult]:
    results = {}
    for line in path.read_bytes().splitlines() if path.exists() else []:
        # A kill or a full disk may have truncated a line. That episode is run again.
        with suppress(ValueError, KeyError, TypeError):
            entry = json.loads(line)
            results[entry["key"]] = EpisodeResult(*(entry[name] for name in EpisodeResult._fields))
    return results


def _build_frame(rows: Sequence[tuple[object, ...]], columns: Sequence[str]) -> "pd.DataFrame":
    import pandas as pd

    frame = pd.DataFrame(rows, columns=[*EpisodeKey._fields, *columns])
    return frame if frame[TRAIN_SEED].any() else frame.drop(columns=TRAIN_SEED)


def _group_failures(failures: Mapping[EpisodeKey, Failure]) -> dict[str, Failure]:
    """Map one message for each agent and graph to its first failure."""
    groups = defaultdict(list)
    for key, failure in failures.items():
        groups[key.graph, key.classifier, key.agent].append((key.seed, failure))
    messages = {}
    for (graph, classifier, agent), [(seed, first), *others] in groups.items():
        seeds = f"seed {seed}" + (f" and {len(others)} more" if others else "")
        messages[f"{agent} failed on {graph} with {classifier}, {seeds}. {first.message}"] = first
    return messages
