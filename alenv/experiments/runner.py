"""Running an evaluation: train the agents, run the missing episodes, and write the tables."""

from contextlib import ExitStack, closing
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

from alenv.experiments.config import EvaluationConfig
from alenv.experiments.episode import AgentKey, EpisodeKey, Failure
from alenv.experiments.reporter import Reporter
from alenv.experiments.result_store import ResultStore
from alenv.experiments.training import make_progress_bar
from alenv.experiments.workers import WorkerPool, open_worker_pool, run_episodes
from alenv.utils.errors import InputError, make_unknown_name_error

if TYPE_CHECKING:
    import pandas as pd


class ExperimentRunner:
    """Runs the episodes of a configuration that its result store lacks.

    Args:
        config: What to evaluate.
        output_directory: Where to store and resume the results; None keeps them in memory.
        reporter: Writes the summary, and the plot of each training that the evaluation runs.
        show_progress: Whether to draw progress bars on standard error.

    Raises:
        InputError: If the directory cannot be extended by this configuration.
    """

    def __init__(
        self,
        config: EvaluationConfig,
        output_directory: Path | None,
        reporter: Reporter,
        show_progress: bool,
    ) -> None:
        self._config, self._context = config, config.build_context()
        self._reporter, self._show_progress = reporter, show_progress
        self._store = ResultStore(output_directory, config.build_manifest())
        self._validate_manifest()

    def run(self, workers: int | None, ray_address: str | None) -> "pd.DataFrame":
        """Run the evaluation, and return this call's rows of `results.csv`."""
        store = self._store
        with ExitStack() as stack:
            pool = stack.enter_context(open_worker_pool(workers, ray_address))
            for fingerprint in self._config.fingerprints.values():
                stack.enter_context(fingerprint.ignore_side_effects())
            self._prepare_environments()
            if store.directory:
                stack.enter_context(store.directory.acquire_lock())
                store.load()  # Another run may have added results before the lock was acquired.
                self._validate_manifest()
                store.archive_stale_files(self._find_stale_trainings())
            failures = self._run_missing_episodes(pool)
            if store.directory:
                self._reporter.write_summary(store.write_tables(failures), store.directory.path)
        results = store.build_requested_table(failures)
        results.attrs["dropped_agents"] = store.list_dropped_agents()
        return results

    def _validate_manifest(self) -> None:
        """The baseline and the suite may come from an earlier call in the same directory."""
        manifest = self._store.manifest
        if manifest["baseline"] not in (None, *manifest["agents"]):
            raise make_unknown_name_error("baseline", manifest["baseline"], manifest["agents"])
        for name in self._config.agents if manifest["suites"] else ():
            for target in self._config.find_seen_targets(name):
                raise InputError(
                    f"{name} was trained on {target}, and in a suite a target is never a source. "
                    "Train it on the suite's sources, or use another directory and no suite."
                )

    def _prepare_environments(self) -> None:
        """Fill the graph cache for the workers, and raise any input error before writing a file."""
        missing = self._store.list_missing_episodes()
        representatives = {(key.graph, key.classifier, key.agent): key for key in missing}.values()
        for agent_key in dict.fromkeys(map(self._context.get_agent_key, representatives)):
            if training := self._config.trainings.get(agent_key):
                training.prepare()
        previous_env = None
        # In reverse, so that the environments which the context keeps are needed first.
        for key in reversed(representatives):
            if (env := self._context.get_env(key)) is not previous_env:
                env.reset(seed=key.seed)
            previous_env = env

    def _find_stale_trainings(self) -> list[Path]:
        return [
            path
            for key, training in self._config.trainings.items()
            if (path := self._store.get_training_directory(key)) and training.find_differences(path)
        ]

    def _run_missing_episodes(self, pool: WorkerPool) -> dict[EpisodeKey, Failure]:
        context, missing = self._context, self._store.list_missing_episodes()
        agent_keys = {key: context.get_agent_key(key) for key in missing}
        untrained = self._train_agents(set(agent_keys.values()))
        failures = {
            key: untrained[agent] for key, agent in agent_keys.items() if agent in untrained
        }
        pending = [key for key in missing if key not in failures]
        # Seed by seed, so that the first episodes predict the total time.
        order = {pair: i for i, pair in enumerate(product(context.graphs, context.classifiers))}
        pending.sort(key=lambda key: (order[key.graph, key.classifier], key.seed))
        total = self._store.requested_count
        with (
            make_progress_bar(
                "Evaluating", total, total - len(pending), self._show_progress
            ) as bar,
            closing(run_episodes(context, pending, pool)) as outcomes,
        ):
            for key, outcome in outcomes:
                if isinstance(outcome, Failure):
                    failures[key] = outcome
                else:
                    self._store.add_result(key, outcome)
                bar.update()
        return {key: failures[key] for key in missing if key in failures}

    def _train_agents(self, required: set[AgentKey]) -> dict[AgentKey, Failure]:
        """Put the trained agents into the context, and return the trainings that failed."""
        failures = {}
        for key, training in self._config.trainings.items():
            if key in required:
                directory = self._store.get_training_directory(key)
                try:
                    self._context.agents[key] = training.run(
                        directory, self._reporter, show_progress=self._show_progress
                    )
                except OSError:
                    raise
                except Exception as error:
                    failures[key] = Failure.from_exception(error)
        return failures
