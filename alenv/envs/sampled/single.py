"""One sampled episode at a time."""

from typing import Any, Unpack

import numpy as np

from alenv.core.problem import LabelWeights
from alenv.envs.sampled.config import SampledArguments, SampledConfig
from alenv.envs.sampled.sampler import ProblemSampler
from alenv.envs.simulation import Simulation
from alenv.envs.single import SingleQueryEnv
from alenv.utils import specs
from alenv.utils.counter_rng import hash_counters, to_int64


class SampledEnv(SingleQueryEnv):
    """Sample a new problem on every reset.

    Args:
        **arguments: The fields of `SampledConfig`.

    Attributes:
        source_names: The names of the sources. `info["source"]` is an index into them.
    """

    def __init__(self, **arguments: Unpack[SampledArguments]) -> None:
        config = specs.call_with_settings(SampledConfig, "The sampled environment", arguments)
        self._sampler = ProblemSampler(config)
        self.arguments, self.source_names = dict(vars(config)), self._sampler.source_names
        self.task = self._sampler.task
        self._stream_rng: np.random.Generator | None = None
        self._stream_key = self._problem_count = 0
        self._configure(self._sampler.settings, self._sampler.node_count)

    def _start_simulation(self, label_weights: LabelWeights | None) -> Simulation:
        if self.np_random is not self._stream_rng:
            # The key is the seed, as in the vector environment. It is -1 for an assigned generator.
            seed = self.np_random_seed
            self._stream_key = to_int64(seed if seed >= 0 else int(self.np_random.integers(2**63)))
            self._stream_rng, self._problem_count = self.np_random, 0
        seeds = hash_counters(np.array([self._stream_key]), np.array([self._problem_count]))
        self._problem_count += 1
        return self._sampler.create_simulation(seeds, label_weights, unbatched=True)

    def _get_info(self) -> dict[str, Any]:
        return super()._get_info() | {"source": int(self._sampler.get_source_indices(self.view))}
