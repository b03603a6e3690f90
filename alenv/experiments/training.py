"""One training run: its settings, log, checkpoints and resumption."""

import sys
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium
from tqdm import tqdm

from alenv.core.agent import Trainable
from alenv.core.checkpoint import MANIFEST, Checkpoint
from alenv.experiments import inputs
from alenv.experiments.agent_specs import apply_states
from alenv.experiments.holdout import HoldoutEvaluator
from alenv.experiments.identity import (
    PluginFingerprint,
    describe,
    describe_as_stored,
    describe_classifier,
)
from alenv.experiments.output_directory import HEADER_KEYS, OutputDirectory
from alenv.experiments.reporter import Reporter
from alenv.graph import Graph
from alenv.utils.csv_text import write_csv
from alenv.utils.errors import InputError, validate_integer

if TYPE_CHECKING:
    import pandas as pd

LOG_FILE, PLOT_FILE = "training.csv", "training.png"
FILE_PATTERNS = (MANIFEST, "arrays-*.safetensors", LOG_FILE, PLOT_FILE, "tensorboard")
SAVE_INTERVAL_SECONDS = 3.0
MAX_SAVE_TIME_FRACTION = 0.03

type LogRow = dict[str, Any]


class Training:
    """One training of one agent. Construction and `prepare` validate it, and write nothing.

    Args:
        agent: The agent, which is trained in place.
        graphs: The source graphs by name.
        classifier: Anything that the environment accepts as a classifier.
        env_arguments: Passed to the environments, over the agent's own.
        episodes: The total number of episodes; None for the agent's default.
        seed: Determines the whole training.

    Attributes:
        settings: What the checkpoint records about the training.
        fingerprint: Of the code that it runs.
    """

    def __init__(
        self,
        agent: Trainable,
        graphs: Mapping[str, Graph],
        classifier: object,
        env_arguments: Mapping[str, Any],
        episodes: int | None,
        seed: int,
    ) -> None:
        if episodes is not None:
            validate_integer("episodes", episodes, agent.episodes_done + 1)
        validate_integer("seed", seed, 0)
        self._agent = agent = apply_states(agent, env_arguments.get("states"))
        self._requested_episodes, self._seed = episodes, int(seed)
        oracle = inputs.select_oracle(agent, env_arguments.get("oracle"))
        arguments = {**agent.env_arguments, **dict(sorted(env_arguments.items()))}
        if "states" in env_arguments:
            arguments["states"] = agent.settings().get("states", env_arguments["states"])
        for graph in graphs.values():
            inputs.compute_schedule(graph, arguments)
        inputs.validate_answer_files(oracle, list(graphs.values()))
        self._env_arguments = arguments = arguments | {"classifier": classifier, "oracle": oracle}
        settings = {
            "graphs": list(graphs.items()),
            "shapes": list(map(inputs.hash_structure, graphs.values())),
            **arguments,
            "classifier": describe_classifier(classifier),
            "episodes": episodes,
            "seed": seed,
        }
        if answers := inputs.hash_recorded_answers(oracle, graphs):
            settings["answers"] = answers
        self.settings: dict[str, Any] = describe(settings)
        self.fingerprint = PluginFingerprint(agent, classifier, arguments)
        self._stored_settings = describe_as_stored(
            {"code": self.fingerprint.checksum, "agent": agent, **self.settings}
        )
        self._graphs = (
            inputs.drop_derived_arrays(graphs) if self.fingerprint.has_user_code else graphs
        )
        self._make_envs = partial(
            _make_envs, agent.environment, [*self._graphs.values()], arguments
        )
        self._envs: list[gymnasium.Env] = []

    def find_differences(self, directory: Path) -> list[str]:
        """List the settings in which the training stored in `directory` differs from this one."""
        if (stored := _open_directory(directory).read_previous_settings()) is None:
            return []
        keys = [key for key in self._stored_settings | stored if key not in HEADER_KEYS]
        return [key for key in keys if self._stored_settings.get(key) != stored.get(key)]

    def validate_directory(self, directory: Path) -> None:
        """Check that `directory` is free, or holds this same training."""
        differences = self.find_differences(directory)
        if settings := [key for key in differences if key not in ("code", "shapes")]:
            raise _open_directory(directory).build_mismatch_error(settings, "code" in differences)
        if differences:
            raise InputError(
                f"{directory} was written by other code: a plug-in, one of its imports or alenv "
                "has changed. Choose another output directory, or delete this one."
            )

    def prepare(self) -> None:
        """Create the environments, and determine the number of episodes."""
        self._envs = self._make_envs()
        self._episodes = int(
            self._agent.resolve_episode_count(self._requested_episodes, self._envs)
        )
        validate_integer("episodes", self._episodes, self._agent.episodes_done + 1)
        self.settings["episodes"] = self._episodes

    def run(
        self,
        directory: Path | None,
        reporter: Reporter,
        *,
        show_progress: bool = False,
        tensorboard: bool = False,
        use_workers: bool = False,
    ) -> Trainable:
        """Train, or resume the training stored in `directory`, and return the agent.

        Args:
            directory: Receives the checkpoint and the log; None writes nothing.
            reporter: Estimates the holdout gain, and draws the finished log.
            show_progress: Whether to draw a progress bar on standard error.
            tensorboard: Whether to write TensorBoard events too.
            use_workers: Whether the holdout evaluation runs on the joblib workers.
        """
        if not self._envs:
            self.prepare()
        learn = partial(
            self._learn, reporter=reporter, show_progress=show_progress, use_workers=use_workers
        )
        if directory is None:
            learn([], _ignore_row)
        else:
            with _open_directory(directory).acquire_lock():
                if (log := self._restore_checkpoint(directory)) is not None:
                    with self._save_periodically(directory, log, tensorboard) as on_row:
                        learn(log, on_row)
                    main_score = inputs.get_task(self._env_arguments).main_score
                    reporter.plot_training_log(
                        _write_log(log, directory), directory / PLOT_FILE, main_score
                    )
                    self._agent.save(directory, {**self.settings, "finished": True})
        self._envs = []
        self._agent.training_record = self.settings  # type: ignore[attr-defined]
        return self._agent

    def _restore_checkpoint(self, directory: Path) -> list[LogRow] | None:
        """Load any stored progress, and return its log; None if the training has finished."""
        self.validate_directory(directory)
        _open_directory(directory).write_settings(self._stored_settings)
        if not (directory / MANIFEST).exists():
            return []
        checkpoint, agent = Checkpoint.read(directory), self._agent
        # A checkpoint stores only the name of a state function.
        states = {key: value for key, value in agent.settings().items() if key == "states"}
        self._agent = checkpoint.build(type(agent), states)
        self._agent.device = agent.device
        return None if checkpoint.training.get("finished") else checkpoint.training.get("log", [])

    def _learn(
        self,
        log: list[LogRow],
        on_row: Callable[[LogRow], None],
        reporter: Reporter,
        show_progress: bool,
        use_workers: bool,
    ) -> None:
        agent, source_names = self._agent, list(self._graphs)
        episodes = range(agent.episodes_done - len(log) + 1, self._episodes + 1)
        holdout = HoldoutEvaluator(
            self._make_envs, episodes, reporter.estimate_paired_gain, use_workers
        )
        with make_progress_bar(
            "Training", self._episodes, agent.episodes_done, show_progress
        ) as bar:
            initial_gain = {} if log else _measure_gain(holdout, agent, episodes.start - 1)

            def append_row(values: Mapping[str, float]) -> None:
                row: LogRow = {"episode": episodes.start + len(log)}
                if "source" in values or len(source_names) == 1:
                    row["source"] = source_names[int(values.get("source", 0))]
                row |= {key: float(value) for key, value in values.items() if key not in row}
                if row["episode"] in holdout.evaluation_episodes:
                    row |= _measure_gain(holdout, agent, row["episode"])
                log.append(row if log else row | initial_gain)
                bar.update()
                on_row(log[-1])

            agent.learn(self._envs, self._episodes, self._seed, append_row)

    @contextmanager
    def _save_periodically(
        self, directory: Path, log: list[LogRow], tensorboard: bool
    ) -> Iterator[Callable[[LogRow], None]]:
        """Yield the callback that saves a resumable checkpoint, and logs to TensorBoard."""
        next_save_time, writer = time.monotonic() + SAVE_INTERVAL_SECONDS, None
        if tensorboard:
            first_episode = self._agent.episodes_done + 1
            writer = import_summary_writer()(
                directory / "tensorboard", purge_step=first_episode, flush_secs=2
            )

        def on_row(row: LogRow) -> None:
            nonlocal next_save_time
            if writer:
                for key in row.keys() - {"episode", "source"}:
                    writer.add_scalar(key, row[key], row["episode"])
            if self._agent.resumable_now and (start_time := time.monotonic()) >= next_save_time:
                # The checkpoint holds the log, so that the two stay consistent after a crash.
                self._agent.save(directory, {**self.settings, "finished": False, "log": log})
                _write_log(log, directory)
                interval = (time.monotonic() - start_time) / MAX_SAVE_TIME_FRACTION
                next_save_time = time.monotonic() + max(SAVE_INTERVAL_SECONDS, interval)

        try:
            yield on_row
        finally:
            if writer:
                writer.close()


def make_progress_bar(title: str, total: int, completed: int, is_shown: bool) -> tqdm:
    """Create a progress bar on standard error that counts episodes."""
    # A log file keeps every redraw, so it gets fewer.
    interval = 0.2 if is_shown and sys.stderr.isatty() else 10
    return tqdm(
        desc=title,
        total=total,
        initial=completed,
        unit="episode",
        disable=not is_shown,
        smoothing=0.05,
        mininterval=interval,
    )


def import_summary_writer() -> Any:
    """Import TensorBoard's `SummaryWriter`, or raise an `InputError` that names the extra."""
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError:
        raise InputError("TensorBoard logs require: pip install 'alenv[tensorboard]'.") from None
    return SummaryWriter


def _make_envs(
    env_id: str, graphs: list[Graph], arguments: Mapping[str, Any]
) -> list[gymnasium.Env]:
    return [inputs.make_env(env_id, graph=graph, **arguments) for graph in graphs]


def _open_directory(path: Path) -> OutputDirectory:
    return OutputDirectory(path, "train", FILE_PATTERNS)


def _measure_gain(holdout: HoldoutEvaluator, agent: Trainable, episode: int) -> LogRow:
    try:
        return holdout.measure_gain(agent, episode)
    except Exception as error:  # Some agents cannot select until their training has finished.
        warnings.warn(f"The holdout gain is missing from the log: {error!r}.", stacklevel=2)
        return {}


def _write_log(log: list[LogRow], directory: Path) -> "pd.DataFrame":
    import pandas as pd

    table = pd.DataFrame(log) if log else pd.DataFrame(columns=["episode", "return"])
    write_csv(table, directory / LOG_FILE)
    return table


def _ignore_row(row: LogRow) -> None:
    pass
