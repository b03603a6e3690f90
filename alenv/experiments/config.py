"""From the arguments of `train` and `evaluate`, and a suite, to a validated configuration.

Building a configuration finds most input errors, and writes nothing.
"""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from os import PathLike
from typing import Any

from alenv.core.agent import Trainable
from alenv.core.registry import AgentLike
from alenv.core.tasks import Task
from alenv.envs.protocols import get_protocol
from alenv.experiments import inputs
from alenv.experiments.agent_specs import AgentSpec, build_agent_specs
from alenv.experiments.columns import TEST, VALIDATION
from alenv.experiments.episode import AgentKey, EvaluationContext
from alenv.experiments.identity import (
    PluginFingerprint,
    describe,
    describe_as_stored,
    describe_classifier,
)
from alenv.experiments.manifest import ENTRIES, Manifest, ManifestEntry
from alenv.experiments.suites import read_suite
from alenv.experiments.training import Training
from alenv.graph import Graph
from alenv.io.options import format_option
from alenv.utils import defaults
from alenv.utils.errors import InputError, make_unknown_name_error, validate_integer

DEFAULT_SEED_COUNT, MAX_SEED_COUNT, MAX_TRAIN_SEED_COUNT = 20, 100_000, 100
TRAINING_KEYS = ("sources", "episodes", "train_seeds")


@dataclass
class RunSettings:
    """A call's arguments over those of its suite, over the defaults, with the graphs loaded."""

    targets: dict[str, Graph]
    sources: dict[str, Graph]
    sources_by_target: dict[str, tuple[str, ...]]
    """The sources for each target that does not use all of them."""
    classifier: Any
    is_default_classifier: bool
    """Whether `classifier` is the protocol's, since neither the call nor its suite names one."""
    seeds: int | Iterable[int]
    train_seeds: int
    episodes: int | None
    env_arguments: dict[str, Any]
    suites: dict[str, Any]
    """The suite's version and overridden keys, by its name; empty without a suite."""
    explicit_keys: set[str]
    """The arguments that the caller passed."""

    @property
    def task(self) -> Task:
        return inputs.get_task(self.env_arguments)

    def select_training_classifier(self, agent: Trainable, classifier: object) -> object:
        """An agent's own choice takes precedence over the protocol's default only."""
        if self.is_default_classifier:
            return agent.env_arguments.get("classifier", classifier)
        return classifier

    def get_sources(self, names: tuple[str, ...]) -> dict[str, Graph]:
        """Select source graphs by name; all of them if `names` is empty."""
        return {name: self.sources[name] for name in names or self.sources}


def resolve_settings(
    arguments: Mapping[str, Any],
    suite_spec: str | PathLike[str] | None = None,
    graph_options: Mapping[str, Mapping[str, Any] | None] | None = None,
    *,
    is_training: bool = False,
    verbose: bool = False,
) -> RunSettings:
    """Merge a call's arguments with its suite, and load the graphs.

    Args:
        arguments: The keys of a suite and environment arguments; None where not passed.
        suite_spec: The name or path of a suite.
        graph_options: For `sources` or `targets`, keywords of `load_graph`.
        is_training: Whether the call is `train`, which needs one set of source graphs.
        verbose: Whether to list on standard error what loading leaves unused.
    """
    explicit = {key: value for key, value in arguments.items() if value is not None}
    if isinstance(explicit.get("sources"), list | tuple) and not explicit["sources"]:
        del explicit["sources"]
    suite = None if suite_spec is None else read_suite(suite_spec)
    merged = {
        "protocol": defaults.PROTOCOL,
        **(suite.fill_settings(explicit, verbose) if suite else explicit),
    }
    graphs = {role: merged.pop(role, None) for role in ("sources", "targets")}
    if is_training and suite and "sources_by_target" in suite.settings:
        if "sources" not in explicit:
            raise InputError(
                f"The suite {suite.name} has different sources for each target. Pass the source "
                "graph, or evaluate on the suite, which trains an agent for each target."
            )
        del graphs["targets"]  # Each of its sources is also the target of another.
    if is_training and graphs["sources"] is None:
        raise InputError("Training requires a source graph, or a suite that has sources.")
    is_default_classifier = "classifier" not in merged
    settings = RunSettings(
        targets={},
        sources={},
        sources_by_target=merged.pop("sources_by_target", {}),
        classifier=merged.pop("classifier", get_protocol(merged["protocol"]).classifier),
        is_default_classifier=is_default_classifier,
        seeds=merged.pop("seeds", DEFAULT_SEED_COUNT),
        train_seeds=merged.pop("train_seeds", 1),
        episodes=merged.pop("episodes", None),
        env_arguments=inputs.validate_env_arguments(merged),
        suites=suite.describe_overrides(explicit) if suite else {},
        explicit_keys=set(explicit),
    )
    for role, items in graphs.items():
        options = (graph_options or {}).get(role)
        if options and role not in explicit:
            raise InputError(
                f"{format_option(next(iter(options)))} applies to graphs that are passed "
                "explicitly, and there are none. In a suite, write it in brackets after the "
                "graph's name."
            )
        if items is not None:
            setattr(settings, role, inputs.load_graphs(items, settings.task, options, verbose))
    if suite:
        _validate_disjoint(settings)
    return settings


def _validate_disjoint(settings: RunSettings) -> None:
    for target, target_graph in settings.targets.items():
        sources = settings.get_sources(settings.sources_by_target.get(target, ()))
        for source, source_graph in sources.items():
            if inputs.hash_structure(source_graph) == inputs.hash_structure(target_graph):
                raise InputError(
                    f"The target {target} is the same graph as the source {source}, and in a "
                    "suite a target is never a source. Remove one of them."
                )


class EvaluationConfig:
    """The agents, graphs, classifiers, seeds and trainings of one call of `evaluate`."""

    def __init__(
        self,
        agents: inputs.OneOrMany[AgentLike],
        settings: RunSettings,
        *,
        first_seed: int,
        adapt: bool,
        score_on: str,
        baseline: str | None,
    ) -> None:
        self.settings, self.score_on, self.baseline = settings, score_on, baseline
        self.seeds = _list_seeds(settings.seeds, first_seed)
        self.agents = build_agent_specs(agents, adapt, settings.env_arguments)
        self.classifiers = inputs.build_named(
            "classifier", settings.classifier, lambda spec: spec, _get_classifier_name
        )
        self._validate()
        self._source_sets = list(dict.fromkeys([(), *settings.sources_by_target.values()]))
        self.trainings = {
            key: self._build_training(key, agent)
            for key in self._list_agent_keys()
            if self.agents[key.agent].needs_training
            and isinstance(agent := self.agents[key.agent].agent, Trainable)
        }

    @cached_property
    def fingerprints(self) -> dict[tuple[str | None, str | None], PluginFingerprint]:
        """By classifier and agent name. None omits that part, leaving the environment's code."""
        fingerprints = {}
        for classifier, agent in [*product(self.classifiers, [*self.agents, None]), (None, None)]:
            training = self.trainings.get(AgentKey(classifier or "", agent or ""))
            fingerprints[classifier, agent] = (
                training.fingerprint
                if training
                else PluginFingerprint(
                    None if agent is None else self.agents[agent].agent,
                    None if classifier is None else self.classifiers[classifier],
                    self.settings.env_arguments,
                )
            )
        return fingerprints

    def find_seen_targets(self, agent: str) -> list[str]:
        """List the target graphs that an agent was or will be trained on, under any name."""
        spec, settings, seen = self.agents[agent], self.settings, []
        for name, graph in settings.targets.items():
            history = repr(spec.training_record) if spec.training_record else ""
            if spec.needs_training:
                sources = settings.get_sources(settings.sources_by_target.get(name, ()))
                history = " ".join(map(inputs.hash_structure, sources.values()))
            # A training record of format 1 has only the fingerprints of its sources.
            if history and (
                graph.fingerprint in history or inputs.hash_structure(graph) in history
            ):
                seen.append(name)
        return seen

    def build_context(self) -> EvaluationContext:
        """Build what episodes need, with the agents as they are before any training."""
        settings = self.settings
        has_user_code = any(fingerprint.has_user_code for fingerprint in self.fingerprints.values())
        return EvaluationContext(
            inputs.drop_derived_arrays(settings.targets) if has_user_code else settings.targets,
            self.classifiers,
            {key: self.agents[key.agent].agent for key in self._list_agent_keys()},
            settings.sources_by_target,
            settings.env_arguments,
            self.score_on,
        )

    def build_manifest(self) -> Manifest:
        """Describe this call as `settings.json` stores it."""
        graphs, env_arguments = self.settings.targets, self.settings.env_arguments
        answers = inputs.hash_recorded_answers(env_arguments.get("oracle"), graphs)
        manifest = {
            "suites": self.settings.suites,
            "agents": {name: spec.agent for name, spec in self.agents.items()},
            "graphs": {
                name: describe(graph) | ({"answers": answers[name]} if name in answers else {})
                for name, graph in graphs.items()
            },
            "classifiers": {name: describe_classifier(c) for name, c in self.classifiers.items()},
            "environment": dict(sorted(env_arguments.items())),
            "score_on": self.score_on,
            "baseline": self.baseline,
            "schedules": {
                name: inputs.compute_schedule(graph, env_arguments)._asdict()
                for name, graph in graphs.items()
            },
            "notes": {name: self._list_notes(name, spec) for name, spec in self.agents.items()},
            "seeds": self.seeds,
            ENTRIES: [self._build_entry(*pair) for pair in product(self.classifiers, self.agents)],
        }
        return describe_as_stored(manifest)

    def _validate(self) -> None:
        settings, task = self.settings, self.settings.task
        if not settings.targets:
            raise InputError("evaluate() requires graphs or a suite.")
        if self.score_on not in (TEST, VALIDATION):
            raise make_unknown_name_error("score_on", self.score_on, [TEST, VALIDATION])
        if self.score_on == VALIDATION and task.main_score == task.info_key:
            raise InputError(
                f"The task {task.name} is scored on the selected nodes, so it has no validation "
                "score. Tune on other graphs or other seeds."
            )
        validate_integer("train_seeds", settings.train_seeds, 1)
        if settings.train_seeds > MAX_TRAIN_SEED_COUNT:
            raise InputError(f"train_seeds must be at most {MAX_TRAIN_SEED_COUNT}.")
        untrained = [name for name, spec in self.agents.items() if spec.needs_training]
        if untrained and not settings.sources:
            raise InputError(
                f"{untrained[0]} must be trained first. Pass a checkpoint written by "
                "`alenv train`, or source graphs to train it on."
            )
        # With a suite, the same command line must serve every agent.
        for key in () if untrained or settings.suites else TRAINING_KEYS:
            if key in settings.explicit_keys:
                raise InputError(
                    f"{key} applies only to training. Name a trainable agent, such as metra, and "
                    "not its checkpoint."
                )
        graphs = [*settings.targets.values(), *(settings.sources.values() if untrained else ())]
        inputs.validate_answer_files(settings.env_arguments.get("oracle"), graphs)

    def _list_agent_keys(self) -> list[AgentKey]:
        return [
            AgentKey(classifier, name, train_seed, sources)
            for classifier, (name, spec) in product(self.classifiers, self.agents.items())
            for train_seed in range(self.settings.train_seeds if spec.needs_training else 1)
            for sources in self._source_sets
        ]

    def _build_training(self, key: AgentKey, agent: Trainable) -> Training:
        return Training(
            deepcopy(agent),
            self.settings.get_sources(key.sources),
            self.settings.select_training_classifier(agent, self.classifiers[key.classifier]),
            self.settings.env_arguments,
            self.settings.episodes,
            key.train_seed,
        )

    def _build_entry(self, classifier: str, agent: str) -> ManifestEntry:
        training = self.trainings.get(AgentKey(classifier, agent))
        training_settings = dict(training.settings) if training else {}
        if training and self.settings.sources_by_target:
            training_settings["sources_by_target"] = self.settings.sources_by_target
        return ManifestEntry(
            classifier=classifier,
            agent=agent,
            training=training_settings,
            train_seeds=int(self.settings.train_seeds) if training else 1,
            code=self.fingerprints[classifier, agent].checksum,
            classifier_code=self.fingerprints[classifier, None].checksum,
            environment_code=self.fingerprints[None, None].checksum,
            modules=self.fingerprints[classifier, agent].modules,
        )

    def _list_notes(self, name: str, spec: AgentSpec) -> list[str]:
        """List what a reader must know about an agent's results."""
        notes = ["uses validation labels"] if spec.agent.uses_reward else []
        requested = self.settings.env_arguments.get("oracle")
        oracle = inputs.select_oracle(spec.agent, requested)
        if spec.agent.oracle and oracle is not requested:
            notes.append(f"asks the {oracle} oracle")
        if spec.is_adaptation_disabled:
            notes.append("does not adapt")
        if seen := self.find_seen_targets(name):
            notes.append(f"was trained on {', '.join(seen)}")
        return notes


def _get_classifier_name(spec: object, _: object) -> str:
    return spec if isinstance(spec, str) else getattr(spec, "__name__", type(spec).__name__)


def _list_seeds(seeds: int | Iterable[int], first_seed: int) -> list[int]:
    validate_integer("first_seed", first_seed, 0)
    if not isinstance(seeds, Iterable):
        validate_integer("seeds", seeds, 1)
        seeds = range(first_seed, first_seed + seeds)
    elif first_seed:
        raise InputError("first_seed requires seeds to be a count, not a list.")
    distinct: dict[int, None] = {}
    for seed in seeds:
        validate_integer("A seed", seed, 0)
        distinct[int(seed)] = None
        if len(distinct) > MAX_SEED_COUNT:
            raise InputError(f"An evaluation takes at most {MAX_SEED_COUNT:,} seeds.")
    if not distinct:
        raise InputError("At least one seed is required.")
    return list(distinct)
