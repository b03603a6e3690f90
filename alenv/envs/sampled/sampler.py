"""From the arguments of the sampled environment to a batch of new episodes."""

from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from alenv.classifiers import IncrementalClassifier, make_classifier, resolve_classifier
from alenv.core.metrics import BUILT_IN_METRICS
from alenv.core.node_features import BUILT_IN_STATES
from alenv.core.oracle import PerfectOracle
from alenv.core.problem import LabelWeights
from alenv.core.tasks import make_task
from alenv.core.view import View
from alenv.envs.assisted import AssistedOracle
from alenv.envs.observation import ObservationSpec
from alenv.envs.oracles import PricedOracle, make_oracle
from alenv.envs.protocols import get_protocol
from alenv.envs.sampled.config import DEFAULT_CLASSIFIER, SampledConfig, get_usable_rows
from alenv.envs.sampled.label_samplers import LABEL_SAMPLERS, LabelMix
from alenv.envs.sampled.node_sampler import NodeSampler
from alenv.envs.sampled.problem import IncrementalProblem, RefittedProblem, SampledProblem
from alenv.envs.sampled.sources import SourceGraphs
from alenv.envs.settings import EnvSettings
from alenv.envs.simulation import GroundTruth, Simulation, start_simulation
from alenv.utils.arrays import PADDING, Array, gather_rows, get_namespace, make_range
from alenv.utils.batches import index_batch
from alenv.utils.counter_rng import CounterRng
from alenv.utils.device import Device
from alenv.utils.errors import InputError


class ProblemSampler:
    """Sample episodes. A problem is a function of its seed, on any device and in any batch.

    Args:
        config: The environment's arguments.
        tensor_device: A PyTorch device to store whole episodes on, if nothing needs the host.

    Attributes:
        is_device_resident: Whether all arrays of an episode are tensors on `tensor_device`.
            Otherwise they are NumPy arrays, except for the classifier's on `config.device`.
        schedules: The distinct schedules of all problems.
        to_device: Moves a NumPy array to the device that stores the episodes.
    """

    def __init__(self, config: SampledConfig, tensor_device: Device | None = None) -> None:
        self.task = task = make_task(config.task)
        config.validate_sampling(task)
        observation = ObservationSpec(
            task, config.states, config.neighbours, config.observation_keys
        )
        self.settings = EnvSettings(
            task, observation, config.reward, config.invalid_action, config.render_mode
        )
        self._oracle = make_oracle(config.oracle, task)
        if isinstance(self._oracle, PricedOracle):
            raise InputError(
                "The priced oracle's costs are by row, and each problem has other rows. Write an "
                "oracle that looks costs up by view.graph.ids."
            )
        classifier_spec = DEFAULT_CLASSIFIER if config.classifier is None else config.classifier
        classifier = resolve_classifier(classifier_spec, task.output)
        is_incremental = isinstance(classifier, IncrementalClassifier)
        self._problem_class = IncrementalProblem if is_incremental else RefittedProblem
        protocol = get_protocol(config.protocol)
        if not is_incremental or self._needs_host():
            tensor_device = None
        self.is_device_resident = tensor_device is not None
        self.to_device = partial((tensor_device or Device("cpu")).put, dtype=None)

        self.source_names, families = config.load_sources(task.label_kind)
        graphs = [graph for family in families for graph in family]
        family_sizes = np.array([len(family) for family in families])
        self._family_sizes = self.to_device(family_sizes)
        self._family_starts = self.to_device(family_sizes.cumsum() - family_sizes)
        self._family_indices = self.to_device(np.arange(len(families)).repeat(family_sizes))
        self.node_count, validation_count = config.resolve_sizes(graphs, task)
        if isinstance(self._oracle, AssistedOracle):
            self._oracle.validate_answer_files(graphs)
        self._recorded = [self._oracle.load_recorded_answers(graph) for graph in graphs]

        device = tensor_device.name if tensor_device else config.device
        self._sources = sources = SourceGraphs(
            [make_classifier(classifier, graph, device, output=task.output) for graph in graphs],
            [get_usable_rows(graph, task) for graph in graphs],
            observation.neighbours,
        )
        self._label_sampler = LABEL_SAMPLERS[task.name](
            graphs, sources.slot_rows, task, config.classes, config.imbalance, self.to_device
        )
        self._node_sampler = NodeSampler(
            sources, self._label_sampler.strata, self.node_count, validation_count, self.to_device
        )
        self._class_counts = self._label_sampler.class_counts
        observation.validate_widths(self._class_counts[-1], sources.max_metapath_count)

        overrides = config.initial_labels, config.batch_size, config.budget
        schedules = [
            protocol.resolve_schedule("each problem", self.node_count, class_count, *overrides)
            for class_count in self._class_counts
        ]
        self.schedules, self._schedule_table = set(schedules), self.to_device(np.array(schedules))
        # The task checks that the fewest initial labels can hold those that it requires.
        nodes, rng = np.arange(self.node_count), np.random.default_rng(0)
        task.select_initial_nodes(nodes, 0 * nodes, min(schedules).initial_labels, rng)

    def create_simulation(
        self, seeds: Array, label_weights: LabelWeights | None, unbatched: bool = False
    ) -> Simulation:
        """Sample problems and fit their initial labels.

        Args:
            seeds: Shape (batch,): int64 keys, one for each problem.
            label_weights: An agent's method of that name.
            unbatched: Whether to drop the batch axis, for a single seed.
        """
        if label_weights and self.is_device_resident:
            raise InputError('The option label_weights requires output_format="numpy".')
        xp, rng = get_namespace(seeds), CounterRng(seeds)
        family = rng.sample_integers(len(self.source_names))
        source = self._family_starts[family] + rng.sample_integers(self._family_sizes[family])
        mix = self._label_sampler.sample(source, rng)
        nodes = self._node_sampler.sample(source, mix.weights, mix.acceptance, rng.sample_keys())
        labels = self._label_sampler.get_labels(mix, nodes.slots)
        validation_labels = self._label_sampler.get_labels(mix, nodes.validation_slots)
        schedule = self._schedule_table[mix.class_counts - self._class_counts[0]]
        problem: SampledProblem = self._problem_class(
            task=self.task.with_size(mix.class_counts, self._class_counts[-1]),
            pool=xp.ones_like(nodes.slots, dtype=xp.bool),
            batch_size=schedule[:, 1],
            budget=schedule[:, 2],
            price=xp.ones_like(seeds, dtype=xp.float64),
            noisy_annotator_count=self._oracle.noisy_annotator_count,
            seed=rng.sample_keys(),
            label_weights=label_weights,
            sources=self._sources,
            source=source,
            nodes=nodes,
        )
        initial_nodes = self._sample_initial_nodes(labels, schedule[:, 0], rng)
        truth = GroundTruth(labels, validation_labels, None)
        if type(self._oracle) is not PerfectOracle:
            problem, truth = self._start_oracles(problem, truth, mix, rng.sample_keys())
        if unbatched:
            problem, truth = index_batch(problem, 0), index_batch(truth, 0)
            initial_nodes = initial_nodes[0, : schedule[0, 0]]
        return start_simulation(self.settings, _predict_validation, truth, problem, initial_nodes)

    def get_source_indices(self, view: View) -> Array:
        """Return the index in `source_names` of what each episode was sampled from."""
        return self._family_indices[cast(SampledProblem, view.problem).source]

    def _needs_host(self) -> bool:
        """Return whether the oracle, a state or the reward is Python code for single episodes."""
        metrics = [m for m, _ in self.settings.reward_terms if not isinstance(m, str)]
        return (
            type(self._oracle) is not PerfectOracle
            or any(state not in BUILT_IN_STATES for state in self.settings.observation.states)
            or any(metric not in BUILT_IN_METRICS for metric in metrics)
        )

    def _sample_initial_nodes(self, labels: Array, counts: Array, rng: CounterRng) -> Array:
        """Return (batch, max_count) random nodes, led by those that the task requires."""
        xp = get_namespace(labels)
        # The pool is shuffled already, but a policy must not find the labels always in front.
        order = xp.argsort(rng.sample_uniform(self.node_count), stable=False)
        is_required = self.task.mark_required_initial(gather_rows(labels, order))
        if is_required is not None:
            order = gather_rows(order, xp.argsort(xp.astype(~is_required, xp.int8), stable=True))
        max_count = max(self.schedules).initial_labels
        return xp.where(
            make_range(max_count, order) < counts[:, None], order[:, :max_count], PADDING
        )

    def _start_oracles(
        self, problem: SampledProblem, truth: GroundTruth, mix: LabelMix, seeds: np.ndarray
    ) -> tuple[SampledProblem, GroundTruth]:
        """Give each episode a separate oracle, and the problem their prices."""
        oracles = np.empty(len(seeds), object)
        for index, seed in enumerate(seeds.tolist()):
            if (recorded := self._recorded[problem.source[index]]) is not None:
                episode_mix = index_batch(mix, np.array([index]))
                recorded = recorded[None, problem.rows[index]]
                recorded = self._label_sampler.map_labels(episode_mix, recorded)[0]
            oracles[index] = oracle = deepcopy(self._oracle)
            task, rng = index_batch(problem.task, index), np.random.default_rng(seed)
            oracle.start_episode(task, truth.labels[index], rng, recorded)
        price = np.array([oracle.price for oracle in oracles], np.float64)
        prices = None if oracles[0].prices is None else np.stack([o.prices for o in oracles])
        return replace(problem, price=price, prices=prices), replace(truth, oracles=oracles)


def _predict_validation(view: View) -> Array:
    return cast(SampledProblem, view.problem).predict_validation(view.episode_state.model)
