"""The environment of one fixed graph. Its two subclasses differ only in their action spaces."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from alenv.classifiers import (
    Classifier,
    ClassifierLike,
    Prediction,
    make_classifier,
    resolve_classifier,
)
from alenv.core.oracle import OracleLike
from alenv.core.problem import LabelWeights, WholeGraphProblem
from alenv.core.tasks import Task, make_task
from alenv.core.view import View
from alenv.core.view_caches import StateSpec
from alenv.datasets import GraphLike, load_graph
from alenv.envs.episode import EpisodeEnv
from alenv.envs.inductive import InductiveClassifiers, get_seen_rows, validate_inductive
from alenv.envs.observation import ObservationKeys, ObservationSpec
from alenv.envs.oracles import make_oracle
from alenv.envs.protocols import Split, get_protocol
from alenv.envs.settings import EnvSettings, RewardSpec
from alenv.envs.simulation import GroundTruth, Simulation, start_simulation
from alenv.utils import defaults
from alenv.utils.batches import box_object
from alenv.utils.errors import InputError


class WholeGraphEnv(EpisodeEnv):
    """Split the same graph into a pool, validation nodes and test nodes in each episode.

    Args:
        graph: Anything that `load_graph` takes, with labels.
        classifier: A name with settings, a `Classifier` or a PyG module; by default the protocol's.
        protocol: The split, and the defaults of the next three arguments.
        initial_labels: The number of random labels at reset.
        batch_size: The number of queries in a round.
        budget: The total cost of an episode, the initial labels included.
        oracle: The annotator: a name with settings, an `Oracle` class or an instance.
        states: The columns of the observation's `nodes`. An empty list leaves that key out.
        reward: The validation metric whose gain is the reward, or a weight for each of several.
        invalid_action: "replace" an invalid query by a random valid one, or "raise".
        inductive: Whether the agent and the classifier get the graph without its validation and
            test nodes. All rows, except those of `split`, are then rows of that subgraph.
        device: The classifier's PyTorch device.
        render_mode: "ansi", "rgb_array" or None.
        neighbours: The width of the observation's `neighbours`; 0 leaves that key out.
        task: What is predicted: a name with settings, or a `Task`.
        observation_keys: Further keys of the observation: "probabilities", "embeddings" and
            "metapath_neighbours", as a list or with a width for each.

    Attributes:
        split: The rows of the pool, validation and test nodes in the current episode.

    Raises:
        InputError: An argument is invalid, or does not suit the graph or the task.
    """

    split: Split

    def __init__(
        self,
        graph: GraphLike = "synthetic",
        classifier: ClassifierLike | None = None,
        protocol: str = defaults.PROTOCOL,
        initial_labels: int | None = None,
        batch_size: int | None = None,
        budget: int | None = None,
        oracle: OracleLike = defaults.ORACLE,
        states: StateSpec | Sequence[StateSpec] = defaults.STATES,
        reward: RewardSpec = None,
        invalid_action: str = defaults.INVALID_ACTION,
        inductive: bool = False,
        device: str = defaults.DEVICE,
        render_mode: str | None = None,
        neighbours: int = 0,
        task: str | Task = defaults.TASK,
        observation_keys: ObservationKeys = (),
    ) -> None:
        arguments = {name: value for name, value in locals().items() if name != "self"}
        task = make_task(task)
        observation = ObservationSpec(task, states, neighbours, observation_keys)
        settings = EnvSettings(task, observation, reward, invalid_action, render_mode)
        if inductive not in (True, False):
            raise InputError(f"inductive must be True or False; got {inductive!r}.")
        self.inductive, self._device, self._oracle = inductive, device, make_oracle(oracle, task)
        self.protocol = get_protocol(protocol)
        self.unprepared_classifier = resolve_classifier(
            self.protocol.classifier if classifier is None else classifier, task.output
        )
        self._graph = load_graph(graph, label_kind=task.label_kind)
        self.arguments = arguments | {"graph": self._graph}
        self.task, self._labels = task.bind_to_graph(self._graph)
        self.num_classes = self.task.classes
        observation.validate_widths(self.num_classes, len(self._graph.metapaths))
        self.initial_labels, self.batch_size, self.budget = self.protocol.resolve_graph_schedule(
            self._graph, initial_labels, batch_size, budget, task=task
        )
        self._recorded = self._oracle.load_recorded_answers(self._graph)
        if self._recorded is not None:
            self._recorded = self.task.bind_to_graph(replace(self._graph, labels=self._recorded))[1]

        self._classifier: Classifier | None = None
        self._inductive_classifiers: InductiveClassifiers | None = None
        example_split = self.protocol.split(self._graph, np.random.default_rng(0), task)
        if inductive:
            validate_inductive(self.unprepared_classifier, self._graph, self._oracle)
            self._configure(settings, len(get_seen_rows(self._graph, example_split)))
        else:
            self._prepare_classifier(example_split)
            self._configure(settings, self._graph.num_nodes)

    def test_scores(self) -> dict[str, float]:
        """Score the current prediction on the test nodes.

        This is for reports only: test labels reach no reward, observation or `info`.

        Returns:
            A score for each name in `task.columns`.
        """
        prediction, rows = self._predict_whole_graph(self.view), self.split.test
        std = None if prediction.std is None else prediction.std[rows]
        scores = self.task.compute_scores(
            prediction.get_probabilities(rows), std, self._labels[rows], self.view.soft_labels
        )
        scores |= self._simulation.count_tallies()
        return {name: float(scores[name]) for name in self.task.columns}

    def _start_simulation(self, label_weights: LabelWeights | None) -> Simulation:
        episode_rng = np.random.default_rng(int(self.np_random.integers(2**63)))
        # The fourth stream is unused. It keeps the oracle's stream as stored results had it.
        split_rng, initial_rng, fit_rng, _, oracle_rng = episode_rng.spawn(5)
        self.split = self.protocol.split(self._graph, split_rng, self.task)
        classifier = self._prepare_classifier(self.split)
        pool, oracle = self.split.pool, self._oracle
        rows: np.ndarray | slice = slice(None)
        if self._inductive_classifiers:
            rows = self._inductive_classifiers.seen_rows
            pool = np.searchsorted(rows, pool)
        labels = self._labels[rows]
        recorded = None if self._recorded is None else self._recorded[rows]
        oracle.start_episode(self.task, labels, oracle_rng, recorded)
        problem = WholeGraphProblem(
            task=self.task,
            pool=np.bincount(pool, minlength=self.num_nodes) > 0,
            batch_size=self.batch_size,
            budget=self.budget,
            price=oracle.price,
            prices=oracle.prices,
            noisy_annotator_count=oracle.noisy_annotator_count,
            seed=int(fit_rng.integers(2**63)),
            label_weights=label_weights,
            classifier=classifier,
        )
        truth = GroundTruth(labels, self._labels[self.split.validation], box_object(oracle))
        initial = self.task.select_initial_nodes(pool, labels, self.initial_labels, initial_rng)
        return start_simulation(self._settings, self._predict_validation, truth, problem, initial)

    def _prepare_classifier(self, split: Split) -> Classifier:
        """Return the classifier for `split`, prepared again only if its graph has changed."""
        unprepared, output = self.unprepared_classifier, self.task.output
        if not self.inductive:
            if self._classifier is None:
                self._classifier = make_classifier(
                    unprepared, self._graph, self._device, output=output
                )
            return self._classifier
        seen_rows, pair = get_seen_rows(self._graph, split), self._inductive_classifiers
        if pair is None or not np.array_equal(pair.seen_rows, seen_rows):
            pair = self._inductive_classifiers = InductiveClassifiers(
                unprepared, self._graph, seen_rows, self._device, self.protocol.public_split, output
            )
        return pair.training_classifier

    def _predict_validation(self, view: View) -> np.ndarray:
        return self._predict_whole_graph(view).get_probabilities(self.split.validation)

    def _predict_whole_graph(self, view: View) -> Prediction:
        pair = self._inductive_classifiers
        return pair.predict_whole_graph(view.prediction) if pair else view.prediction

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the prepared arrays: a copy maps them from the disk cache, and refits."""
        graph, simulation = replace(self._graph), self._active_simulation
        if simulation:
            problem = replace(simulation.problem, classifier=None)  # type: ignore[call-arg]
            aggregated = simulation.state.aggregated and replace(
                simulation.state.aggregated, model=None
            )
            state = replace(simulation.state, model=None, aggregated=aggregated)
            simulation = replace(simulation, problem=problem, state=state)
        return vars(self) | {
            "arguments": {**self.arguments, "graph": graph},
            "_graph": graph,
            "_classifier": None,
            "_inductive_classifiers": None,
            "_active_simulation": simulation,
        }

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        if simulation := self._active_simulation:
            classifier = self._prepare_classifier(self.split)
            problem = replace(simulation.problem, classifier=classifier)  # type: ignore[call-arg]
            state = replace(
                simulation.state, model=problem.fit_model(simulation.state.training_labels)
            )
            self._active_simulation = replace(simulation, problem=problem, state=state)
