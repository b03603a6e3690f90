"""Whether a training learns: its gain over random selection on problems it is not trained on."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import gymnasium
import joblib
import numpy as np

from alenv.core.agent import Agent, Trainable
from alenv.core.rollout import rollout
from alenv.core.view import View
from alenv.envs.sampled.training import SAMPLED_ENV_ID, sampled_arguments
from alenv.experiments.inputs import make_env
from alenv.experiments.reporter import GainEstimator

EVALUATION_FRACTIONS = (1 / 16, 1 / 4, 1 / 2, 1)
"""The fractions of a training after which it is evaluated, besides once before it starts."""
MIN_EPISODES_BEFORE_EVALUATION = 20
EPISODES_PER_PROBLEM = 80
"""A holdout problem is run alone, at about eight times the cost of an episode in a batch."""
MIN_PROBLEM_COUNT, MAX_PROBLEM_COUNT = 2, 150
MIN_EARLY_PROBLEM_COUNT = 10
"""The early evaluations of a long training use this many, which still gives a usable interval."""
RANDOM_REPEATS = 4
"""Random selection varies far more than a policy, so each problem gets the mean of several runs."""
FIRST_SEED = 2**63
"""Training episodes draw their seeds below this."""

type EnvFactory = Callable[[], Sequence[gymnasium.Env]]


class HoldoutEvaluator:
    """Evaluates an agent on the source graphs, with separate seeds and environments.

    Args:
        make_envs: Creates one environment for each source graph.
        episodes: The numbers of the training's episodes.
        estimate_gain: Computes the gain and its interval from paired scores.
        use_workers: Whether to split the problems among the joblib workers.

    Attributes:
        evaluation_episodes: The episodes after which the training should call `measure_gain`.
    """

    def __init__(
        self,
        make_envs: EnvFactory,
        episodes: range,
        estimate_gain: GainEstimator,
        use_workers: bool,
    ) -> None:
        counts = (round(fraction * len(episodes)) for fraction in EVALUATION_FRACTIONS)
        self.evaluation_episodes = {
            episodes.stop - 1,
            *(episodes[count - 1] for count in counts if count >= MIN_EPISODES_BEFORE_EVALUATION),
        }
        self._make_envs, self._episodes, self._use_workers = make_envs, episodes, use_workers
        self._estimate_gain, self._random_scores = estimate_gain, np.empty(0)

    def measure_gain(self, agent: Trainable, episode: int) -> dict[str, float]:
        """Return the `gain` in validation score after `episode`, and half its 95% interval."""
        # A copy leaves the training undisturbed. Adaptation would take most of the time.
        settings = agent.settings()
        copy = type(agent)(**settings | {"adapt": False} if "adapt" in settings else settings)
        copy.restore({name: np.array(array) for name, array in agent.arrays().items()})
        copy.device = agent.device
        problems = np.arange(self._count_problems(episode))
        scores = self._score_agent(copy, problems)
        if len(new_problems := problems[len(self._random_scores) :]):
            repeats = [
                self._score_agent(_RandomAgent(i), new_problems) for i in range(RANDOM_REPEATS)
            ]
            self._random_scores = np.append(self._random_scores, np.mean(repeats, axis=0))
        gain, half_width = self._estimate_gain(scores, self._random_scores[problems])
        return {"gain": gain, "gain_ci": half_width}

    def _count_problems(self, episode: int) -> int:
        """The count grows with the episodes done, so that evaluation never dominates the time."""
        done_count, total_count = episode - self._episodes.start + 1, len(self._episodes)
        count = max(done_count // EPISODES_PER_PROBLEM, MIN_EARLY_PROBLEM_COUNT)
        count = min(count, total_count // EPISODES_PER_PROBLEM, MAX_PROBLEM_COUNT)
        return max(count, MIN_PROBLEM_COUNT)

    @cached_property
    def _envs(self) -> Sequence[gymnasium.Env]:
        return _make_holdout_envs(self._make_envs)

    def _score_agent(self, agent: Agent, problems: np.ndarray) -> np.ndarray:
        if not self._use_workers:
            return _score_problems(self._envs, agent, problems)
        chunks = np.array_split(problems, joblib.effective_n_jobs(None))
        task = joblib.delayed(_score_problems_in_worker)
        return np.concatenate(joblib.Parallel()(task(self._make_envs, agent, c) for c in chunks))


class _RandomAgent(Agent):
    def __init__(self, stream_index: int) -> None:
        self.stream_index = stream_index

    def reset(self, view: View, rng: np.random.Generator) -> None:
        self.rng = rng.spawn(RANDOM_REPEATS)[self.stream_index]

    def select(self, view: View, n: int) -> np.ndarray:
        return self.rng.choice(view.pool, n, replace=False)


def _make_holdout_envs(make_envs: EnvFactory) -> Sequence[gymnasium.Env]:
    envs = make_envs()
    arguments = sampled_arguments(envs)
    return [make_env(SAMPLED_ENV_ID, **arguments | {"states": []})] if arguments else envs


def _score_problems_in_worker(
    make_envs: EnvFactory, agent: Agent, problems: np.ndarray
) -> np.ndarray:
    return _score_problems(_make_holdout_envs(make_envs), agent, problems)


def _score_problems(envs: Sequence[Any], agent: Agent, problems: np.ndarray) -> np.ndarray:
    def score_problem(problem: int) -> float:
        env = envs[problem % len(envs)]
        infos = [step.info for step in rollout(env, agent, FIRST_SEED + problem)]
        scores = [info[env.unwrapped.task.info_key] for info in infos[1:]]
        # Weighted by cost, or the rounds of cheap answers would dominate.
        return float(np.average(scores, weights=np.diff([info["spent"] for info in infos])))

    return np.array(list(map(score_problem, problems.tolist())))
